//! The delegate's rules for convolutions, matrix products, and operators along one axis.

use super::layout::{self, CHANNEL_GROUP};
use super::{
    MAX_RANK, Verdict, computes_if, is_computed, is_constant, result_sizes, sizes, takes_if,
};
use crate::contract::Site;
use crate::op::{Activation, Conv};
use crate::{DType, Op};

const WEIGHTS: usize = 1;
const BIAS: usize = 2;

pub fn convolution(site: Site) -> Verdict {
    constant_bias(site, BIAS)?;
    if !matches!(site.op(), Op::Conv2d(_)) || !site.is_grouped_conv() {
        return Ok(());
    }
    let [_, _, _, channels] = layout::of_tensor(&sizes(site, 0));
    let [filters, _, _, group_channels] = layout::of_tensor(&sizes(site, WEIGHTS));
    let group_filters = filters * group_channels / channels;
    let is_depthwise = group_channels == 1 && group_filters == 1;
    let is_aligned =
        group_channels.is_multiple_of(CHANNEL_GROUP) && group_filters.is_multiple_of(CHANNEL_GROUP);
    computes_if(
        is_depthwise || is_aligned,
        "groups whose channels are no multiple of 4",
    )
}

fn constant_bias(site: Site, bias: usize) -> Verdict {
    takes_if(
        !is_computed(site, WEIGHTS) || !is_computed(site, bias),
        "both its weights and its bias are computed",
    )?;
    computes_if(!is_computed(site, bias), "a computed bias")
}

pub fn transposed_convolution(site: Site, conv: Conv) -> Verdict {
    constant_bias(site, 3)?;
    computes_if(conv.activation == Activation::None, "a fused activation")?;
    let input = layout::of_tensor(&sizes(site, 2));
    let kernel = layout::of_tensor(&sizes(site, WEIGHTS));
    let result = layout::of_tensor(&result_sizes(site));
    for axis in [1, 2] {
        // The delegate derives the padding from the input's size, instead of the result's.
        let stride = conv.stride[axis - 1];
        let [taken, _] = conv.padding.amounts(input[axis], kernel[axis], stride);
        let [needed, _] = conv.padding.amounts(result[axis], kernel[axis], stride);
        computes_if(taken == needed, "SAME padding at this size and stride")?;
    }
    Ok(())
}

pub fn dense(site: Site) -> Verdict {
    let weights = site.weights();
    takes_if(weights.dtype != DType::U8, "its weights are uint8")?;
    computes_if(!weights.is_blockwise(), "blockwise weights")?;
    constant_bias(site, BIAS)?;
    computes_if(
        is_constant(site, WEIGHTS) || site.node.input(BIAS).is_none(),
        "computed weights with a bias",
    )?;
    // Only with float weights does the delegate reshape the result from the input's layout.
    let [rows @ .., channels] = layout::of_tensor(&sizes(site, 0));
    let keeps_rows = rows == layout::of_tensor(&result_sizes(site))[..3];
    computes_if(
        sizes(site, WEIGHTS).last() == Some(&channels) && (keeps_rows || weights.quant.is_none()),
        "an input that it has to reshape to rows",
    )
}

pub fn matmul(site: Site, has_adjoint: bool) -> Verdict {
    let left = sizes(site, 0);
    let right = sizes(site, 1);
    if is_constant(site, 1) && right.len() == 2 {
        return computes_if(!has_adjoint, "a constant matrix with an adjoint");
    }
    computes_if(
        layout::right_aligned(&left)[..2] == layout::right_aligned(&right)[..2],
        "batches that are broadcast",
    )?;
    // A batch over 1 is reshaped first, which makes two tensors of one.
    let inputs = &site.node.inputs;
    computes_if(
        inputs[0] != inputs[1] || layout::of_tensor(&left)[0] > 1,
        "one tensor in two places",
    )
}

pub fn softmax(site: Site, beta: f32) -> Verdict {
    takes_if(beta == 1.0, "its beta is not 1")?;
    computes_if(sizes(site, 0).len() > 1, "a vector")
}

/// The zeros that fill up the last group of channels take part, and win over negative values.
pub fn arg_max(site: Site) -> Verdict {
    let input = sizes(site, 0);
    let [_, _, _, channels] = layout::of_tensor(&input);
    let axes = site.ints(1).unwrap_or_default();
    let is_on_channels = axes
        .iter()
        .any(|&axis| layout::is_channel_axis(axis, input.len()));
    computes_if(
        !is_on_channels || channels.is_multiple_of(CHANNEL_GROUP),
        "negative values along a last axis whose size is no multiple of 4",
    )
}

pub fn cumsum(site: Site, is_exclusive_or_reverse: bool) -> Verdict {
    computes_if(!is_exclusive_or_reverse, "an exclusive or reverse sum")?;
    // The delegate counts this operator's axis from the right, but lays the first out as the batch.
    let input = sizes(site, 0);
    let is_found = match site.ints(1).as_deref() {
        Some([0]) => input.len() == MAX_RANK || input.first() == Some(&1),
        Some([axis]) => *axis > 0,
        _ => false,
    };
    computes_if(is_found, "a negative axis, or the first of under 4 axes")
}

pub fn top_k(site: Site) -> Verdict {
    let length = sizes(site, 0).last().copied();
    computes_if(
        length.is_some_and(|length| length.is_multiple_of(CHANNEL_GROUP)),
        "a last axis whose size is no multiple of 4",
    )
}
