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
use tflc_ir::contract::{Platform, Site};
use tflc_ir::{DType, Graph, Node, Op, Tensor};
use tflc_quant::costs::{self, Convolution};

use super::{Bar, Change, filters};
use crate::passes::edit::find_nodes;

/// The sizes of a group for a large window. The first that fits is enough to outrun float.
const GROUP_SIZES: [usize; 2] = [2, 3];

pub fn to_convolutions(graph: &mut Graph, platform: Platform, bar: Bar) {
    for id in find_nodes(graph, |site| matches!(site.op(), Op::DepthwiseConv2d(_))) {
        let node = graph.node(id).clone();
        if let Some(group) = group_size(Site { graph, node: &node }, platform, bar) {
            to_convolution(graph, &node, group);
        }
    }
}

/// The number of input channels in each group of a faster convolution, if there is one.
fn group_size(site: Site, platform: Platform, bar: Bar) -> Option<usize> {
    let Op::DepthwiseConv2d(options) = *site.op() else {
        return None;
    };
    let weights = site.constant(1).filter(|it| it.dtype() == DType::I8)?;
    let &[_, height, width, outputs] = weights.shape() else {
        return None;
    };
    let channels = site.data().shape.size(3)?;
    let time_before = costs::of_stored_node(site, platform);
    let group;
    let time_after;
    match site.data().dtype {
        DType::I8 if height * width > MAX_DEPTHWISE_TAPS => {
            let mut sizes = GROUP_SIZES.into_iter();
            group = sizes.find(|&size| channels.is_multiple_of(size))?;
            time_after = time_before / group as f64;
        }
        DType::I16 if has_optimized_16x8_kernel(&Op::Conv2d(options), platform) => {
            group = channels;
            let convolution = Convolution {
                pixels: costs::elements(site.graph, site.node.outputs[0]) / outputs as f64,
                taps: height * width,
                inputs: channels,
                outputs,
            };
            time_after = convolution.time(DType::I16);
        }
        _ => return None,
    }
    let change = Change {
        time_before,
        time_after,
        added_bytes: weights.len().checked_mul(group.checked_sub(1)?)?,
    };
    bar.is_cleared_by(change).then_some(group)
}

fn to_convolution(graph: &mut Graph, node: &Node, group: usize) -> Option<()> {
    let Op::DepthwiseConv2d(options) = node.op else {
        return None;
    };
    let channels = graph.shape(node.inputs[0]).size(3)?;
    let spread = spread(graph.constant(node.inputs[1])?, channels, group)?;
    let weights = filters::replace(graph, node.inputs[1], spread, 1)?;
    graph.set_op(node.id, Op::Conv2d(options));
    graph.set_input(node.id, 1, weights);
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
    let mut spread = vec![0_i8; outputs * taps * group];
    for output in 0..outputs {
        let position = output / multiplier % group;
        for tap in 0..taps {
            spread[(output * taps + tap) * group + position] = values[tap * outputs + output];
        }
    }
    Tensor::from_vec(&[outputs, height, width, group], spread).ok()
}
