//! Builds an image's normalization and order of colours into the model, as a 1x1 convolution.
//!
//! MediaPipe applies only one mean and one deviation to all channels, always feeds RGB, and gives a
//! uint8 input the pixels as they are. A model that takes plain pixels suits all of that.

use serde::{Deserialize, Serialize};
use tflc_ir::op::{Conv, Padding};
use tflc_ir::tflite::metadata::Normalization;
use tflc_ir::{DType, Graph, Module, Op, Origin, Tensor, ValueId};

use crate::data::ImageLayout;
use crate::{Error, Result};

/// The metadata entry that records what was folded, as JSON. With it, a comparison can give the
/// source model the same first layer.
pub const ENTRY: &str = "tflc_folded_normalization";

/// What the source model expects to have been done to an image.
#[derive(Serialize, Deserialize)]
pub struct Preprocessing {
    /// Its lists are in the order of the model's channels.
    pub normalization: Normalization,
    pub is_bgr: bool,
}

pub fn is_folded(module: &Module) -> bool {
    module.metadata_entry(ENTRY).is_some()
}

/// Folds into `target` what was folded into `folded`.
pub fn copy(folded: &Module, target: &mut Module) -> Result<()> {
    if is_folded(target) {
        return Ok(());
    }
    let Some(record) = folded.metadata_entry(ENTRY) else {
        return Ok(());
    };
    let preprocessing: Preprocessing = serde_json::from_slice(record).map_err(|cause| {
        Error::model(format!("the metadata entry `{ENTRY}` is damaged: {cause}"))
    })?;
    preprocessing.fold_into(target)
}

impl Preprocessing {
    pub fn fold_into(&self, module: &mut Module) -> Result<()> {
        let graph = module.graph_mut(tflc_quant::entry(module));
        let Some((input, channels)) = image_input(graph) else {
            let cause = "a normalization can be folded only into a model whose one input is a \
                         float image of the shape batch x height x width x channels";
            return Err(Error::usage(cause).help("an ONNX model gets one with --layout nhwc"));
        };
        self.insert_convolution(graph, input, channels)?;
        let record = serde_json::to_vec(self).map_err(Error::model)?;
        module.set_metadata_entry(ENTRY, record);
        Ok(())
    }

    /// Each output channel has one weight that is not zero, so quantizing the weights loses nothing.
    fn insert_convolution(&self, graph: &mut Graph, input: ValueId, channels: usize) -> Result<()> {
        let mut weights = vec![0.0f32; channels * channels];
        let mut bias = Vec::new();
        for channel in 0..channels {
            let (mean, std) = self.normalization.of_channel(channel);
            let is_swapped = self.is_bgr && channels >= 3 && channel < 3;
            let colour = if is_swapped { 2 - channel } else { channel };
            weights[channel * channels + colour] = 1.0 / std;
            bias.push(-mean / std);
        }
        let weights = Tensor::from_vec(&[channels, 1, 1, channels], weights);
        let weights = graph.add_constant(weights.map_err(Error::model)?);
        let bias = graph.add_constant(Tensor::vector(bias));
        let node = graph.add_node(
            Op::Conv2d(Conv::new(Padding::Valid, [1, 1])),
            &[input, weights, bias],
            vec![graph.ty(input).clone()],
            Origin::new("folded_normalization"),
        );
        graph.replace_uses(input, graph.node(node).outputs[0]);
        // Replacing the uses has also redirected the new node's own operand.
        graph.set_input(node, 0, input);
        Ok(())
    }
}

/// The graph's only input and its number of channels, if a convolution can take it.
fn image_input(graph: &Graph) -> Option<(ValueId, usize)> {
    let [port] = graph.inputs() else {
        return None;
    };
    let ty = graph.ty(port.value);
    let layout = ImageLayout::of_type(ty)?;
    let channels = ty.shape.size(-1)?;
    (ty.dtype == DType::F32 && layout.is_nhwc()).then_some((port.value, channels))
}
