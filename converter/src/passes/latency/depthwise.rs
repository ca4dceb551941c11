//! Writes a slow depthwise convolution as a CONV_2D whose weights are mostly zeros.
//!
//! Channels are taken in groups, and each filter gets zeros for the other channels of its group.
//! The sums stay the same, and the weights grow by the size of a group.
//!
//! - With a large window, XNNPACK runs its matrix kernel on one channel at a time. That kernel
//!   takes no longer for a group of up to 8.
//! - In 16x8, only a convolution with one group has an optimized kernel.

use tflc_ir::contract::accumulator::has_optimized_16x8_kernel;
use tflc_ir::contract::xnnpack::MAX_DEPTHWISE_TAPS;
use tflc_ir::contract::{Platform, RuntimeVersion, Site};
use tflc_ir::{DType, Graph, Node, Op, Quant, Tensor};
use tflc_quant::costs;

use crate::passes::edit::find_nodes;

/// The first release with grouped convolutions in XNNPACK and in LiteRT's own kernels.
const GROUPS_SINCE: RuntimeVersion = RuntimeVersion::new(2, 9);
/// The sizes of a group for a large window. The first that fits is enough to outrun float.
const GROUP_SIZES: [usize; 2] = [2, 3];
/// A zero is worth its byte in the file only if it serves at least this many pixels.
const MIN_PIXELS: f64 = 64.0;
/// A rewrite has to save this share of a 16x8 layer's time.
const MIN_SAVING: f64 = 0.5;

pub fn to_convolutions(graph: &mut Graph, platform: Platform) {
    for id in find_nodes(graph, |site| matches!(site.op(), Op::DepthwiseConv2d(_))) {
        let node = graph.node(id).clone();
        if let Some(group) = group_size(Site { graph, node: &node }, platform) {
            to_convolution(graph, &node, group);
        }
    }
}

/// The number of input channels in each group of a faster convolution, if there is one.
fn group_size(site: Site, platform: Platform) -> Option<usize> {
    let Op::DepthwiseConv2d(options) = *site.op() else {
        return None;
    };
    let &[_, height, width, outputs] = site.constant(1)?.shape() else {
        return None;
    };
    let channels = site.data().shape.size(3)?;
    let pixels = costs::elements(site.graph, site.node.outputs[0]) / outputs as f64;
    if site.weights().dtype != DType::I8 || pixels < MIN_PIXELS {
        return None;
    }
    match site.data().dtype {
        DType::I8 if height * width > MAX_DEPTHWISE_TAPS && platform.has(GROUPS_SINCE) => {
            let mut sizes = GROUP_SIZES.into_iter();
            sizes.find(|&size| channels.is_multiple_of(size))
        }
        DType::I16 if has_optimized_16x8_kernel(&Op::Conv2d(options), platform) => {
            let before = outputs as f64 * costs::of_16x8_depthwise_tap();
            let after = channels as f64 * costs::of_optimized_16x8_term(outputs);
            (after <= (1.0 - MIN_SAVING) * before).then_some(channels)
        }
        _ => None,
    }
}

fn to_convolution(graph: &mut Graph, node: &Node, group: usize) -> Option<()> {
    let Op::DepthwiseConv2d(options) = node.op else {
        return None;
    };
    let old = node.inputs[1];
    let channels = graph.shape(node.inputs[0]).size(3)?;
    let filters = spread(graph.constant(old)?, channels, group)?;
    let mut quant = graph.ty(old).quant.as_deref()?.clone();
    if let Quant::PerAxis { axis, .. } = &mut quant {
        *axis = 0;
    }
    let new = graph.add_quantized_constant(filters, quant);
    graph.set_name(new, graph.origin_of(old));
    graph.set_op(node.id, Op::Conv2d(options));
    graph.set_input(node.id, 1, new);
    Some(())
}

/// Turns weights `[1, height, width, outputs]` into `[outputs, height, width, group]`.
fn spread(weights: &Tensor, channels: usize, group: usize) -> Option<Tensor> {
    let &[_, height, width, outputs] = weights.shape() else {
        return None;
    };
    let taps = height * width;
    let multiplier = outputs.checked_div(channels).filter(|&it| it > 0)?;
    let values = weights.values::<i8>().ok()?;
    let mut filters = vec![0_i8; outputs * taps * group];
    for output in 0..outputs {
        let position = output / multiplier % group;
        for tap in 0..taps {
            filters[(output * taps + tap) * group + position] = values[tap * outputs + output];
        }
    }
    Tensor::from_vec(&[outputs, height, width, group], filters).ok()
}
