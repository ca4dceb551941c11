//! Resolves the names on the command line to tensors of the model.
//!
//! A tensor is named by its layer: `dense`, `lstm:1` for a later result, `dense@1` for the second
//! call of a shared layer, and `backbone/conv` inside a nested model.

use std::collections::{BTreeSet, HashSet};

use tflc_ir::Shape;

use super::json::Json;
use super::model::{Layer, Network};
use crate::frontend::names::{did_you_mean, quoted_list};
use crate::frontend::{ImportError, ImportOptions};

pub const SIGNATURE_KEY: &str = "serving_default";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TensorName {
    pub call: String,
    pub output: usize,
}

pub struct Output {
    pub name: String,
    pub tensor: TensorName,
}

/// A tensor that the model does not compute.
pub struct Cut {
    pub name: String,
    pub tensor: TensorName,
    pub requested_shape: Option<Shape>,
    /// The value of `--constant`. Without one, the tensor is an input.
    pub value: Option<Json>,
    /// Whether it stays an input even if nothing reads it.
    pub is_required: bool,
}

pub struct Entry {
    /// Those on the command line come first, and then the model's other inputs.
    pub cuts: Vec<Cut>,
    pub outputs: Vec<Output>,
}

impl Entry {
    pub fn new(root: &Layer, options: &ImportOptions) -> Result<Self, ImportError> {
        check_signature(options)?;
        let network = root.network();
        let calls = BTreeSet::from_iter(root.call_names());
        let mut entry = Self {
            cuts: Vec::new(),
            outputs: own_outputs(root, network),
        };
        for input in &options.inputs {
            entry.cuts.push(Cut {
                requested_shape: input.requested_shape(),
                ..Cut::new(&input.name, find(&input.name, &calls)?, true)
            });
        }
        for (name, value) in &options.constants {
            entry.cuts.push(Cut {
                value: Some(value.clone()),
                ..Cut::new(name, find(name, &calls)?, false)
            });
        }
        entry.add_own_inputs(network, options)?;
        if !options.outputs.is_empty() {
            entry.choose_outputs(&options.outputs, &calls)?;
        }
        Ok(entry)
    }

    fn add_own_inputs(
        &mut self,
        network: &Network,
        options: &ImportOptions,
    ) -> Result<(), ImportError> {
        let mut taken = BTreeSet::new();
        for cut in &self.cuts {
            if !taken.insert(cut.tensor.clone()) {
                return Err(named_twice(&cut.name));
            }
        }
        let is_whole_model = self.cuts.is_empty() && options.outputs.is_empty();
        for &input in &network.inputs {
            let name = &network.calls[input].name;
            let tensor = TensorName::first_of(name);
            if taken.insert(tensor.clone()) {
                self.cuts.push(Cut::new(name, tensor, is_whole_model));
            }
        }
        Ok(())
    }

    /// A key of the signature wins over a layer of the same name.
    fn choose_outputs(
        &mut self,
        names: &[String],
        calls: &BTreeSet<String>,
    ) -> Result<(), ImportError> {
        let own = std::mem::take(&mut self.outputs);
        for name in names {
            if self.outputs.iter().any(|output| output.name == *name) {
                return Err(named_twice(name));
            }
            let tensor = match own.iter().find(|output| output.name == *name) {
                Some(output) => output.tensor.clone(),
                None => find(name, calls)?,
            };
            let name = name.clone();
            self.outputs.push(Output { name, tensor });
        }
        Ok(())
    }
}

impl TensorName {
    pub fn first_of(call: &str) -> Self {
        Self {
            call: call.to_owned(),
            output: 0,
        }
    }
}

impl Cut {
    fn new(name: &str, tensor: TensorName, is_required: bool) -> Self {
        Self {
            name: name.to_owned(),
            tensor,
            requested_shape: None,
            value: None,
            is_required,
        }
    }
}

/// As in Keras 2, several outputs of one layer are `name`, `name_1` and so on.
fn own_outputs(root: &Layer, network: &Network) -> Vec<Output> {
    let mut outputs = Vec::new();
    let mut taken = HashSet::new();
    let mut counts = vec![0; root.inner.len()];
    for source in &network.outputs {
        let call = &network.calls[source.call];
        let layer = &root.inner[call.layer].name;
        let mut name = layer.clone();
        while !taken.insert(name.clone()) {
            counts[call.layer] += 1;
            name = format!("{layer}_{}", counts[call.layer]);
        }
        let tensor = TensorName {
            call: call.name.clone(),
            output: source.output,
        };
        outputs.push(Output { name, tensor });
    }
    outputs
}

fn find(name: &str, calls: &BTreeSet<String>) -> Result<TensorName, ImportError> {
    if calls.contains(name) {
        return Ok(TensorName::first_of(name));
    }
    if let Some((call, index)) = name.rsplit_once(':')
        && let Ok(output) = index.parse()
        && calls.contains(call)
    {
        let call = call.to_owned();
        return Ok(TensorName { call, output });
    }
    let help = did_you_mean(name, calls.iter().map(String::as_str))
        .unwrap_or_else(|| format!("its layers are {}", quoted_list(calls)));
    Err(ImportError::invalid(format!("the model has no layer `{name}`")).with_help(help))
}

fn check_signature(options: &ImportOptions) -> Result<(), ImportError> {
    if let Some(key) = options.signatures.iter().find(|key| *key != SIGNATURE_KEY) {
        let cause = format!("the model has no signature `{key}`");
        let help = format!("a Keras model has only `{SIGNATURE_KEY}`");
        return Err(ImportError::invalid(cause).with_help(help));
    }
    if options.checkpoint.is_some() {
        let cause = "--checkpoint does not apply to a Keras file, which holds its own weights";
        return Err(ImportError::invalid(cause).with_help(super::SAVE_WHOLE_MODEL));
    }
    Ok(())
}

fn named_twice(name: &str) -> ImportError {
    ImportError::invalid(format!("`{name}` is named twice"))
}
