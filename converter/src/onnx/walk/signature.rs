//! Translates the model's graph into its one signature, with the inputs and outputs of an entry.

use std::collections::HashMap;
use std::rc::Rc;

use tflc_ir::{Origin, Shape, Type, ValueId};
use tflc_schema::onnx::ValueInfoProto;

use super::calls::standard_opset;
use super::frame::{Call, Frame, Item};
use super::{Body, Walker};
use crate::builder::blockers::{Failure, Result};
use crate::builder::lstm::LstmForm;
use crate::builder::module::{
    FailedNode, FrontEnd, InputInfo, ModuleBuilder, Value, build_signatures, in_scratch_graph,
};
use crate::frontend::{ImportError, ImportOptions, Translation, literal};
use crate::onnx::entry::{Entry, Feed, Pinned, SIGNATURE_KEY, true_inputs};
use crate::onnx::{OnnxModel, tensors};

/// What messages call the source of an input or an output, in place of an operator.
const INPUT: &str = "input";
const OUTPUT: &str = "output";

/// The types of the tensors at which the graph is cut.
#[derive(Default)]
struct CutTypes<'m> {
    declared: HashMap<&'m str, &'m ValueInfoProto>,
    /// What shape inference found in the middle of the graph.
    probed: HashMap<&'m str, Type>,
}

pub fn translate<'m>(
    model: &'m OnnxModel,
    entry: &Entry<'m>,
    options: &ImportOptions,
) -> Result<Translation, ImportError> {
    let mut functions = HashMap::new();
    for function in &model.functions {
        let key = [&*function.domain, &*function.name, &*function.overload];
        functions.insert(key, function);
    }
    let mut walker = Walker {
        module: ModuleBuilder::new(options),
        model,
        functions,
        lstm_form: LstmForm::for_options(options),
        visited_nodes: 0,
        nesting: 0,
        meanings: Default::default(),
    };
    build_signatures(&mut walker, &[SIGNATURE_KEY], |walker, _| {
        walker.translate_entry(entry)
    })
}

impl<'m> Walker<'m> {
    fn translate_entry(&mut self, entry: &Entry<'m>) -> Result<(), ImportError> {
        let types = self.cut_types(entry)?;
        let mut frame = self.main_frame()?;
        for feed in &entry.feeds {
            let input = self.add_input(feed, &types)?;
            frame.bind(feed.port.tensor, input);
        }
        for pinned in &entry.pinned {
            let constant = self.add_pinned_constant(pinned, &types)?;
            frame.bind(pinned.port.tensor, constant);
        }

        let mut body = Body::of_graph(&self.model.graph);
        body.outputs = entry.outputs.iter().map(|output| output.tensor).collect();
        let results = self.evaluate(&body, frame)?;
        for (output, result) in entry.outputs.iter().zip(results) {
            self.builder().origin = Origin::new(output.key);
            let tensor = self.tensor_of(&result);
            self.module.add_output(output.key, OUTPUT, tensor)?;
        }

        let mut inputs = Vec::new();
        for feed in &entry.feeds {
            inputs.push(InputInfo {
                name: feed.port.key,
                op: INPUT,
                is_required: feed.is_required,
            });
        }
        self.module.require_input_ranks(&inputs);
        Ok(())
    }

    fn main_frame(&self) -> Result<Frame<'m>, ImportError> {
        let model = self.model;
        let Some(opset) = standard_opset(&model.opsets)? else {
            let error = ImportError::invalid("the model does not say which opset it uses");
            return Err(error.with_help("export, download or copy it again"));
        };
        let mut frame = Frame::new(Rc::new(Call {
            prefix: String::new(),
            opset,
            attributes: Vec::new(),
        }));
        frame.bind_initializers(&model.graph);
        Ok(frame)
    }

    fn cut_types(&mut self, entry: &Entry<'m>) -> Result<CutTypes<'m>, ImportError> {
        let graph = &self.model.graph;
        let mut types = CutTypes::default();
        for input in &graph.input {
            types.declared.insert(&input.name, input);
        }
        let mut body = Body::of_graph(graph);
        body.outputs = entry.cuts().collect();
        body.outputs
            .retain(|name| !types.declared.contains_key(name));
        if body.outputs.is_empty() {
            return Ok(types);
        }
        for info in graph.value_info.iter().chain(&graph.output) {
            types.declared.entry(&info.name).or_insert(info);
        }

        // The uncut graph is translated up to the cuts, only to learn the types there.
        let mut frame = self.main_frame()?;
        in_scratch_graph(self, |walker| {
            for input in true_inputs(graph) {
                let tensor = walker.declared_type(input).ok();
                let tensor = tensor.map(|ty| walker.builder().graph.add_input(&input.name, ty));
                frame.bind(&input.name, tensor.map_or(Item::Absent, Item::from));
            }
            // What lies before a cut need not be convertible, or even well-formed.
            let items = walker.evaluate(&body, frame).unwrap_or_default();
            for (&name, item) in body.outputs.iter().zip(items) {
                if let Ok(tensor) = walker.tensor_of(&item) {
                    let ty = walker.builder().graph.ty(tensor).without_symbols();
                    types.probed.insert(name, ty);
                }
            }
        });
        Ok(types)
    }

    fn declared_type(&mut self, info: &ValueInfoProto) -> Result<Type> {
        let Some(declared) = tensors::tensor_type(info) else {
            return Err(Failure::unsupported(
                "is no tensor, and TFLite has no other kind of input",
                "export a model that takes tensors",
            ));
        };
        self.note_changed_precision(declared.elem_type);
        let shape = tensors::shape(declared);
        shape.check_limits()?;
        Ok(Type::new(tensors::dtype(declared.elem_type)?, shape))
    }

    fn type_at_cut(&mut self, name: &str, types: &CutTypes) -> Result<Type> {
        if let Some(ty) = types.probed.get(name) {
            return Ok(ty.clone());
        }
        match types.declared.get(name) {
            Some(info) => self.declared_type(info),
            None => Err(Failure::unsupported(
                "has a type that neither the graph nor shape inference can tell",
                "record the types with onnx.shape_inference.infer_shapes",
            )),
        }
    }

    fn add_input(&mut self, feed: &Feed, types: &CutTypes) -> Result<Item<'m>, ImportError> {
        let name = feed.port.key;
        match self.input_type(feed, types) {
            Ok(ty) => Ok(self.builder().graph.add_input(name, ty).into()),
            Err(failure) => {
                let node = FailedNode {
                    name,
                    op: INPUT,
                    operands: &[],
                    help_if_unknown: None,
                };
                let poison = self.module.record_failure(node, failure)?;
                Ok(Item::Value(Value::Poison(poison)))
            }
        }
    }

    fn input_type(&mut self, feed: &Feed, types: &CutTypes) -> Result<Type> {
        let ty = self.type_at_cut(feed.port.tensor, types)?;
        let requested = feed.requested_shape.as_ref();
        let shape = self.module.input_shape(feed.port.key, &ty.shape, requested);
        Ok(ty.with_shape(shape?))
    }

    fn add_pinned_constant(
        &mut self,
        pinned: &Pinned,
        types: &CutTypes,
    ) -> Result<ValueId, ImportError> {
        let natural = Type::new(literal::natural_dtype(pinned.value), Shape::UNRANKED);
        let ty = self.type_at_cut(pinned.port.tensor, types);
        let ty = ty.unwrap_or(natural);
        let tensor = literal::to_tensor(pinned.value, ty.dtype, &ty.shape).map_err(|cause| {
            ImportError::invalid(format!("--constant {}: {cause}", pinned.port.key))
        })?;
        Ok(self.builder().constant(tensor))
    }
}
