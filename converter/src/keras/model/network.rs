//! The graph of a Sequential or functional model.

use tflc_ir::{DType, Dim, Shape, Type};

use super::{Arguments, Layer, Result, operand_index, operand_indices};
use crate::frontend::ImportError;
use crate::keras::json::{self, Json};
use crate::keras::limits::{MAX_CALLS, MAX_NAME_BYTES};

#[derive(Clone, Default)]
pub struct Network {
    /// Each call comes after those that it reads.
    pub calls: Vec<LayerCall>,
    /// The calls of the input layers, in the order of the model's inputs.
    pub inputs: Vec<usize>,
    pub outputs: Vec<Source>,
}

/// One use of a layer. Keras calls it a node.
#[derive(Clone)]
pub struct LayerCall {
    /// The layer's name, and `name@1`, `name@2` for the later calls of a shared layer.
    pub name: String,
    /// An index into the model's inner layers.
    pub layer: usize,
    pub arguments: Arguments,
    /// Where each tensor among the arguments comes from.
    pub sources: Vec<Source>,
}

/// One result of a call.
#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    pub call: usize,
    pub output: usize,
}

/// Reads a list of sizes, in which null is a dynamic dimension. Anything else has no known rank.
fn read_shape(json: &Json) -> Shape {
    let Some(sizes) = json.as_array() else {
        return Shape::UNRANKED;
    };
    let sizes = sizes.iter().map(Json::as_u64);
    sizes
        .map(|size| size.map_or(Dim::DYNAMIC, |size| Dim::Known(size as usize)))
        .collect()
}

/// How large a model is once each call of a nested model is written out.
#[derive(Clone, Copy, Default)]
struct InlinedSize {
    calls: u64,
    name_bytes: u64,
}

impl Layer {
    /// The graph of a layer that is known to be a model.
    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the layer is a model")
    }

    /// What an input layer declares.
    pub fn input_type(&self) -> Result<Type> {
        let name = &self.name;
        if self.flag("ragged", false) || self.flag("sparse", false) {
            let cause =
                format!("input `{name}` is ragged or sparse, which TFLite's inputs are not");
            return Err(ImportError::invalid(cause).with_help("build the model with a dense input"));
        }
        let dtype = match self.setting("dtype") {
            Json::Null => DType::F32,
            given => json::dtype(given).ok_or_else(|| {
                ImportError::invalid(format!("input `{name}` has the unsupported type {given}"))
            })?,
        };
        let shape = match self.setting("batch_shape") {
            Json::Null => read_shape(self.setting("batch_input_shape")),
            sizes => read_shape(sizes),
        };
        Ok(Type::new(dtype, shape))
    }

    /// For each input of a model, the operand in `given` that it gets.
    pub fn match_inputs(&self, given: &Json) -> Vec<usize> {
        let network = self.network();
        let mut by_name = Vec::new();
        for &input in &network.inputs {
            by_name.extend(operand_index(&given[&network.calls[input].name]));
        }
        if by_name.len() == network.inputs.len() {
            return by_name;
        }
        operand_indices(given)
    }

    /// Refuses a model whose nested models are called so often that inlining would not end.
    pub fn check_inlined_size(&self) -> Result<()> {
        self.inlined_size().map(drop)
    }

    fn inlined_size(&self) -> Result<InlinedSize> {
        let mut sizes = Vec::new();
        for inner in &self.inner {
            sizes.push(inner.inlined_size()?);
        }
        let mut total = InlinedSize::default();
        for (name, layer) in self.inner_calls() {
            let calls = 1 + sizes[layer].calls;
            total.calls += calls;
            total.name_bytes += calls * name.len() as u64 + sizes[layer].name_bytes;
            if total.calls > MAX_CALLS || total.name_bytes > MAX_NAME_BYTES {
                return Err(ImportError::invalid(format!(
                    "with its nested models inlined, the model passes the limit of {MAX_CALLS} \
                     calls of layers, or of {MAX_NAME_BYTES} bytes for their names"
                )));
            }
        }
        Ok(total)
    }

    /// The name of each call that this layer makes, with the index of the inner layer.
    fn inner_calls(&self) -> Vec<(&str, usize)> {
        match &self.network {
            Some(network) => {
                let calls = network.calls.iter();
                calls.map(|call| (&*call.name, call.layer)).collect()
            }
            None => (0..self.inner.len()).map(|index| ("", index)).collect(),
        }
    }

    /// The name of every call. Within a nested model, it starts with the name of that model's call.
    pub fn call_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for call in self.network.iter().flat_map(|network| &network.calls) {
            names.push(call.name.clone());
            for inner in self.inner[call.layer].call_names() {
                names.push(format!("{}/{inner}", call.name));
            }
        }
        names
    }
}
