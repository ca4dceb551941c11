//! A StableHLO program in a file of its own, and the choice of its inputs and outputs.
//!
//! The inputs are the arguments of `main` and the outputs are its results, unless the user names
//! other tensors. Those may be the results of any operation outside branches and loops.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use tflc_ir::{GraphId, Shape, Type};

use super::names::{annotation, input_names, output_names};
use super::program::{Function, Program, ValueIndex};
use super::walk::{Item, Named, Walker};
use super::{bytecode, exported};
use crate::builder::blockers::Failure;
use crate::builder::cleanup;
use crate::builder::lstm::LstmForm;
use crate::builder::module::{InputInfo, ModuleBuilder, build_signatures, in_scratch_graph};
use crate::frontend::names::{did_you_mean, note_on_further_inputs, quoted_list};
use crate::frontend::{
    ImportError, ImportOptions, OperatorCounts, SourceModel, Translation, literal,
};
use crate::refusal::Refusal;

const SIGNATURE: &str = "serving_default";

type Result<T> = std::result::Result<T, ImportError>;

pub struct StableHloModel {
    file: Bytes,
    program: Program,
}

/// Whether a file is MLIR bytecode, or a serialized `jax.export.Exported`.
pub fn is_stablehlo(file: &[u8]) -> bool {
    file.starts_with(bytecode::MAGIC) || exported::program_in(file).is_some()
}

impl StableHloModel {
    pub fn decode(file: Bytes) -> Result<Self> {
        let program = match exported::program_in(&file) {
            Some(inner) => bytecode::read(&file.slice_ref(inner))?,
            None => bytecode::read(&file)?,
        };
        Ok(Self { file, program })
    }
}

impl SourceModel for StableHloModel {
    fn framework(&self) -> &'static str {
        "StableHLO"
    }

    fn format(&self) -> &'static str {
        if self.file.starts_with(bytecode::MAGIC) {
            "StableHLO bytecode"
        } else {
            "JAX export"
        }
    }

    fn translate(&self, options: &ImportOptions) -> Result<Translation> {
        check_options(options)?;
        let entry = Entry::new(&self.program, options)?;
        let mut module = ModuleBuilder::new(options);
        let mut translation =
            build_signatures(&mut module, &[SIGNATURE], |module, _| entry.emit(module))?;
        if translation.blockers.is_empty() {
            let lstm_form = LstmForm::for_options(options);
            cleanup::finish(
                &mut translation.module,
                &[entry.required_inputs()],
                lstm_form,
            );
            let graph = translation.module.graph(GraphId::MAIN);
            translation
                .notes
                .extend(note_on_further_inputs(graph, options));
        }
        Ok(translation)
    }

    fn operator_counts(&self, _: &ImportOptions) -> Result<OperatorCounts> {
        Ok(self.program.operator_counts())
    }

    fn bytes(&self) -> &Bytes {
        &self.file
    }
}

fn check_options(options: &ImportOptions) -> Result<()> {
    if let Some(key) = options.signatures.iter().find(|key| *key != SIGNATURE) {
        let error = ImportError::invalid(format!("there is no signature `{key}`"));
        return Err(error.with_help(format!("a StableHLO program has only `{SIGNATURE}`")));
    }
    if options.checkpoint.is_some() || !options.tags.is_empty() {
        let error = ImportError::invalid("a StableHLO program has neither a checkpoint nor tags");
        return Err(error.with_help("leave out --checkpoint and --tags"));
    }
    Ok(())
}

/// The function `main`, with the names that the user's options can refer to.
struct Entry<'a> {
    program: &'a Program,
    main: &'a Function,
    options: &'a ImportOptions,
    /// The name of each argument. A token or a platform index has none.
    argument_names: Vec<Option<String>>,
    /// The positions of the results that are no tokens.
    results: Vec<usize>,
    result_names: Vec<String>,
}

impl<'a> Entry<'a> {
    fn new(program: &'a Program, options: &'a ImportOptions) -> Result<Self> {
        let main = program.main()?;
        let mut argument_names = Vec::new();
        for (index, name) in input_names(main).into_iter().enumerate() {
            let role = annotation(&main.argument_attributes, index, "jax.global_constant");
            let is_hidden = role == Some("_platform_index")
                || program.is_token(main.body.arguments[index].value);
            argument_names.push((!is_hidden).then_some(name));
        }
        let mut results = Vec::from_iter(0..main.body.results.len());
        results.retain(|&index| !program.is_token(main.body.results[index]));
        Ok(Self {
            program,
            main,
            options,
            argument_names,
            result_names: output_names(main, &results),
            results,
        })
    }

    fn arguments(&self) -> impl Iterator<Item = (&str, ValueIndex)> {
        let pairs = self.argument_names.iter().zip(&self.main.body.arguments);
        pairs.filter_map(|(name, argument)| Some((name.as_deref()?, argument.value)))
    }

    /// The tensors that the user feeds or pins.
    fn cuts(&self) -> impl Iterator<Item = &'a str> {
        let inputs = self.options.inputs.iter().map(|input| &*input.name);
        inputs.chain(self.options.constants.iter().map(|(name, _)| &**name))
    }

    fn required_inputs(&self) -> HashSet<&str> {
        let mut required: HashSet<&str> = self.cuts().collect();
        if required.is_empty() && self.options.outputs.is_empty() {
            required.extend(self.arguments().map(|(name, _)| name));
        }
        required
    }

    fn emit(&self, module: &mut ModuleBuilder) -> Result<()> {
        let types = self.named_values(module)?;
        let replaced = self.add_inputs(module, &types)?;
        let mut visited = 0;
        let mut walker = Walker::new(module, self.program, &mut visited);
        walker.named = Named::new(replaced, self.has_inner_names());
        let results = self.run(&mut walker)?;

        let mut chosen = &self.options.outputs;
        if chosen.is_empty() {
            chosen = &self.result_names;
        }
        let mut by_name = BTreeMap::new();
        for (name, &index) in self.result_names.iter().zip(&self.results) {
            by_name.insert(name, &results[index]);
        }
        for name in chosen {
            let inner = walker.named.get(name);
            let Some(item) = by_name.get(name).copied().or(inner).cloned() else {
                return Err(self.unknown_name(name, &types));
            };
            walker.add_output(name, &item)?;
        }

        let inputs = self.arguments().map(|(name, _)| InputInfo {
            name,
            op: "argument",
            is_required: false,
        });
        module.require_input_ranks(&Vec::from_iter(inputs));
        Ok(())
    }

    /// Whether the options name any tensor but the arguments and results of `main`.
    fn has_inner_names(&self) -> bool {
        let arguments: HashSet<&str> = self.arguments().map(|(name, _)| name).collect();
        let mut outputs = self.options.outputs.iter();
        self.cuts().any(|name| !arguments.contains(name))
            || outputs.any(|name| !self.result_names.contains(name))
    }

    /// The values that the options can name. The names inside functions depend on the calls, so
    /// finding those takes a translation of its own.
    fn named_values(&self, module: &mut ModuleBuilder) -> Result<BTreeMap<String, ValueIndex>> {
        let mut values = BTreeMap::new();
        if self.has_inner_names() {
            values = in_scratch_graph(module, |module| self.inner_values(module))?;
        }
        values.extend(
            self.arguments()
                .map(|(name, value)| (name.to_owned(), value)),
        );
        Ok(values)
    }

    fn inner_values(&self, module: &mut ModuleBuilder) -> Result<BTreeMap<String, ValueIndex>> {
        let mut inputs = BTreeMap::new();
        for (name, value) in self.arguments() {
            inputs.insert(name.to_owned(), self.add_input(module, name, value, None)?);
        }
        let mut visited = 0;
        let mut walker = Walker::new(module, self.program, &mut visited);
        walker.named = Named::new(inputs, true);
        self.run(&mut walker)?;
        Ok(walker.named.into_values())
    }

    /// Adds the inputs in the user's order, and then the other arguments. It returns what stands
    /// for each of those tensors, and for each pinned one.
    fn add_inputs(
        &self,
        module: &mut ModuleBuilder,
        values: &BTreeMap<String, ValueIndex>,
    ) -> Result<BTreeMap<String, Item>> {
        let mut seen = HashSet::new();
        for name in self.cuts() {
            if !values.contains_key(name) {
                return Err(self.unknown_name(name, values));
            }
            if !seen.insert(name) {
                return Err(ImportError::invalid(format!("`{name}` is given twice")));
            }
        }

        let mut items = BTreeMap::new();
        for input in &self.options.inputs {
            let shape = input.requested_shape();
            let item = self.add_input(module, &input.name, values[&input.name], shape)?;
            items.insert(input.name.clone(), item);
        }
        for (name, json) in &self.options.constants {
            let ty = self.declared_type(name, values[name])?;
            let tensor = literal::to_tensor(json, ty.dtype, &ty.shape);
            let tensor =
                tensor.map_err(|cause| about(name, format!("cannot be pinned: {cause}")))?;
            items.insert(name.clone(), module.scope.builder.constant(tensor).into());
        }
        for (name, value) in self.arguments() {
            if !seen.contains(name) {
                items.insert(name.to_owned(), self.add_input(module, name, value, None)?);
            }
        }
        Ok(items)
    }

    fn add_input(
        &self,
        module: &mut ModuleBuilder,
        name: &str,
        value: ValueIndex,
        requested: Option<Shape>,
    ) -> Result<Item> {
        let declared = self.declared_type(name, value)?;
        let mut shape = declared.shape.clone();
        if let Some(requested) = &requested {
            // The sizes of a static dimension are also in the program's constants and attributes.
            shape = requested.unify(&declared.shape).ok_or_else(|| {
                let cause = format!("was exported with the shape {shape}, not {requested}");
                about(name, cause).with_help("export it with that shape, or with a symbolic one")
            })?;
        }
        let shape = module.input_shape(name, &shape, None);
        let shape = shape.map_err(|error| about(name, format!("has no valid shape: {error}")))?;
        let graph = &mut module.scope.builder.graph;
        Ok(graph.add_input(name, declared.with_shape(shape)).into())
    }

    fn declared_type(&self, name: &str, value: ValueIndex) -> Result<Type> {
        let ty = self.program.ty(value).converted();
        ty.map_err(|refusal| refused(name, refusal))
    }

    fn run(&self, walker: &mut Walker<'_>) -> Result<Vec<Item>> {
        let mut arguments = Vec::new();
        for (name, argument) in self.argument_names.iter().zip(&self.main.body.arguments) {
            let given = name.as_ref().and_then(|name| walker.named.get(name));
            let item = match given.map(Item::to_value) {
                Some(value) => walker.argument(argument.value, &value),
                None if self.program.is_token(argument.value) => Ok(Item::Token),
                // The platforms differ only in how they spell the same computation.
                None => walker.platform_index(argument.value, 0),
            };
            arguments.push(item.map_err(|failure| match failure {
                Failure::Fatal(error) => error,
                Failure::Refused(refusal) => refused("main", refusal),
                _ => about("main", "has an argument that is not a tensor".into()),
            })?);
        }
        walker.run(&self.main.body, "", arguments)
    }

    fn unknown_name(&self, name: &str, values: &BTreeMap<String, ValueIndex>) -> ImportError {
        let known = values.keys().chain(&self.result_names).map(String::as_str);
        let help = did_you_mean(name, known).unwrap_or_else(|| {
            let inputs = quoted_list(self.arguments().map(|(name, _)| name));
            let outputs = quoted_list(&self.result_names);
            format!("its inputs are {inputs}, and its outputs are {outputs}")
        });
        ImportError::invalid(format!("the program has no tensor `{name}`")).with_help(help)
    }
}

fn about(name: &str, cause: String) -> ImportError {
    ImportError::invalid(format!("`{name}` {cause}"))
}

fn refused(name: &str, refusal: Refusal) -> ImportError {
    match refusal {
        Refusal::Unsupported {
            cause,
            help: Some(help),
        } => about(name, cause).with_help(help),
        Refusal::Invalid(cause) => about(name, format!("is invalid: {cause}")),
        other => about(name, other.to_string()),
    }
}
