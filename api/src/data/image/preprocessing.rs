//! Infers the range of pixels that a model takes from its first operators.

use std::collections::HashSet;

use tflc_converter::import::{self, ImportOptions, ModelFile};
use tflc_ir::op::{Activation, Binary};
use tflc_ir::tflite::metadata::Normalization;
use tflc_ir::{Graph, Module, Node, Op, ValueId};

use crate::Model;
use crate::model::entry_graph;

/// Calibration may have clipped this many of the 256 levels at either end of an input's range.
const TOLERANCE_IN_LEVELS: f32 = 8.0;

/// A pixel becomes `(pixel - mean) / std`.
struct UsualScaling {
    mean: f32,
    std: f32,
}

/// These give the ranges 0 to 255, 0 to 1, and -1 to 1.
const USUAL_SCALINGS: [UsualScaling; 3] = [
    UsualScaling {
        mean: 0.0,
        std: 1.0,
    },
    UsualScaling {
        mean: 0.0,
        std: 255.0,
    },
    UsualScaling {
        mean: 127.5,
        std: 127.5,
    },
];

/// Whether the model itself normalizes pixels of 0 to 255, as Keras's `Rescaling(1 / 255)` does.
pub fn normalizes_pixels(model: &Model, loaded: &Module) -> bool {
    let ModelFile::Source(source) = &model.file else {
        return begins_by_normalizing(loaded);
    };
    // Fusion has folded such arithmetic into the first layer's weights, so this imports the graph
    // again, without fusing it.
    for options in model.options_matching(loaded) {
        let options = ImportOptions {
            allow_custom_ops: true,
            allow_flex_ops: true,
            ..options
        };
        if let Ok(imported) = import::import(source.as_ref(), &options) {
            return begins_by_normalizing(&imported.module);
        }
    }
    false
}

/// Follows the input to the first layers that compute with it. All have to get normalized pixels.
fn begins_by_normalizing(module: &Module) -> bool {
    let graph = entry_graph(module);
    let [input] = graph.inputs() else {
        return false;
    };
    let mut pending = vec![(input.value, Affine::IDENTITY)];
    let mut seen = HashSet::new();
    let mut has_reached_a_layer = false;
    while let Some((value, pixels)) = pending.pop() {
        if !seen.insert(value) {
            continue;
        }
        let mut is_consumed = graph.is_output(value);
        for usage in graph.uses(value) {
            let node = graph.node(usage.node);
            if matches!(node.op, Op::Shape(_) | Op::Rank) {
                continue;
            }
            match pixels.after(graph, node, usage.operand) {
                Some(changed) => pending.extend(node.outputs.iter().map(|&next| (next, changed))),
                None => is_consumed = true,
            }
        }
        if is_consumed && !pixels.is_normalization() {
            return false;
        }
        has_reached_a_layer |= is_consumed;
    }
    has_reached_a_layer
}

/// Says that a tensor holds `gain * pixel + offset`, on average over its channels.
#[derive(Clone, Copy)]
struct Affine {
    gain: f64,
    offset: f64,
}

impl Affine {
    const IDENTITY: Self = Self {
        gain: 1.0,
        offset: 0.0,
    };

    /// What the node's results hold, if it only moves, scales or shifts this operand.
    fn after(self, graph: &Graph, node: &Node, operand: usize) -> Option<Self> {
        if keeps_pixel_range(&node.op) {
            return Some(self);
        }
        let Op::Binary(arithmetic, Activation::None) = node.op else {
            return None;
        };
        let constant = mean_of_constant(graph, node.inputs[1 - operand])?;
        let pixels_are_left = operand == 0;
        let Self {
            mut gain,
            mut offset,
        } = self;
        match arithmetic {
            Binary::Add => offset += constant,
            Binary::Sub if pixels_are_left => offset -= constant,
            Binary::Sub => {
                gain = -gain;
                offset = constant - offset;
            }
            Binary::Mul => {
                gain *= constant;
                offset *= constant;
            }
            Binary::Div if pixels_are_left => {
                gain /= constant;
                offset /= constant;
            }
            _ => return None,
        }
        Some(Self { gain, offset })
    }

    fn is_normalization(self) -> bool {
        // The usual schemes divide by 255, by 127.5, or by a standard deviation near 58.
        let divisor = self.gain.abs().recip();
        let is_scaled = (40.0..=300.0).contains(&divisor) && self.offset.abs() <= 4.0;
        // Caffe's scheme only subtracts a mean.
        let is_centred = (self.gain - 1.0).abs() < 0.01 && (-140.0..=-90.0).contains(&self.offset);
        is_scaled || is_centred
    }
}

/// Whether the operator only moves, resamples or converts pixels.
fn keeps_pixel_range(op: &Op) -> bool {
    matches!(
        op,
        Op::Reshape
            | Op::Squeeze { .. }
            | Op::ExpandDims
            | Op::Transpose
            | Op::Reverse
            | Op::Slice
            | Op::StridedSlice(_)
            | Op::Gather { .. }
            | Op::Split { .. }
            | Op::SplitV { .. }
            | Op::Unpack { .. }
            | Op::Concat { .. }
            | Op::Pack { .. }
            | Op::Tile
            | Op::Pad
            | Op::PadV2
            | Op::MirrorPad { .. }
            | Op::ResizeBilinear(_)
            | Op::ResizeNearest(_)
            | Op::Cast(_)
            | Op::Quantize(_)
            | Op::Dequantize
    )
}

fn mean_of_constant(graph: &Graph, mut value: ValueId) -> Option<f64> {
    // A float16 model dequantizes its constants.
    if let Some(node) = graph.producer(value)
        && node.op == Op::Dequantize
    {
        value = node.inputs[0];
    }
    let constant = tflc_quant::metrics::real(graph.constant(value)?, graph.ty(value)).ok()?;
    if let Some(number) = constant.uniform() {
        return Some(number);
    }
    let numbers = constant.to_f64s().ok()?;
    Some(numbers.iter().sum::<f64>() / numbers.len() as f64)
}

/// The scaling whose range the input is quantized to, if that is 0 to 255, 0 to 1 or -1 to 1.
pub fn scaling_of_quantized_input(graph: &Graph, input: ValueId) -> Option<Normalization> {
    // A float input has its parameters on the QUANTIZE node that follows it.
    let mut quantized = input;
    if let [only_use] = graph.uses(input) {
        let node = graph.node(only_use.node);
        if matches!(node.op, Op::Quantize(_)) {
            quantized = node.outputs[0];
        }
    }
    let ty = graph.ty(quantized);
    let (scale, zero_point) = ty.per_tensor()?;
    let (min, max) = ty.dtype.integer_range()?;
    // A 16-bit range is symmetric, so it cannot tell 0 to 1 from -1 to 1.
    if max - min != 255 {
        return None;
    }
    let lowest = scale * (min - i64::from(zero_point)) as f32;
    let highest = scale * (max - i64::from(zero_point)) as f32;
    for UsualScaling { mean, std } in USUAL_SCALINGS {
        let black = lowest * std + mean;
        let white = highest * std + mean;
        if black.abs() <= TOLERANCE_IN_LEVELS && (white - 255.0).abs() <= TOLERANCE_IN_LEVELS {
            return Some(Normalization {
                mean: vec![mean],
                std: vec![std],
            });
        }
    }
    None
}
