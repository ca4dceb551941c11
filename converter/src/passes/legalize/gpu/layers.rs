//! Gives layers, matrix products and operators along one axis the forms that the GPU delegate has.

use tflc_ir::contract::gpu::{CHANNEL_GROUP, MAX_RANK};
use tflc_ir::op::{Activation, Binary, Conv, Padding};
use tflc_ir::{DType, Node, Op, ValueId};

use super::elementwise::distinct;
use super::movement::pad_axis_by_concat;
use super::with_leading_ones;
use crate::passes::legalize::emit::ISOLATED_AXIS;
use crate::passes::legalize::legalizer::{Legalizer, Replacement};
use crate::passes::legalize::slices::{self, AxisRange};

const BIAS: usize = 2;

/// Makes the bias an ADD of its own, if it or the weights are computed.
pub fn separate_bias(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let bias = node.input(BIAS)?;
    let is_dense = matches!(node.op, Op::FullyConnected(_));
    if ctx.is_constant(bias) && (!is_dense || ctx.is_constant(node.inputs[1])) {
        return None;
    }
    let plain_op = node.op.with_activation(Activation::None)?;
    let product = ctx.op(plain_op, &node.inputs[..BIAS])?;
    let add = Op::Binary(Binary::Add, node.op.activation());
    ctx.emit(add, &[product, bias])
}

/// Computes a transposed convolution without padding, and then crops what SAME leaves out.
pub fn crop_transposed_convolution(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let Op::TransposeConv(conv) = node.op else {
        return None;
    };
    if conv.padding != Padding::Same {
        return None;
    }
    let kernel = ctx.sizes(node.inputs[1])?;
    let mut full_sizes = ctx.sizes(node.outputs[0])?;
    let mut crop = AxisRange::whole(&full_sizes);
    for axis in [1, 2] {
        let stride = conv.stride[axis - 1];
        let [before, after] = conv.padding.amounts(full_sizes[axis], kernel[axis], stride);
        crop[axis].start = before;
        full_sizes[axis] += before + after;
    }
    let mut inputs = node.inputs.clone();
    inputs[0] = ctx.ints(full_sizes)?;
    let valid = Conv {
        padding: Padding::Valid,
        ..conv
    };
    let full = ctx.op(Op::TransposeConv(valid), &inputs)?;
    Some(vec![slices::slice(ctx, full, &crop)?])
}

/// Gives both operands of a BATCH_MATMUL the shape `[1, batches, rows, columns]`.
pub fn matmul(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let Op::BatchMatMul { adj_x, .. } = node.op else {
        return None;
    };
    let result = ctx.sizes(node.outputs[0])?;
    let batch = &result[..result.len() - 2];
    let left = ctx.sizes(node.inputs[0])?;
    let right = ctx.sizes(node.inputs[1])?;
    let (right_batch, right_matrix) = right.split_at(right.len() - 2);

    let mut operands = Vec::new();
    if !adj_x && right_batch.iter().all(|&size| size == 1) {
        // One matrix serves all batches, so they are just more rows.
        let (&depth, rows) = left.split_last()?;
        operands.push(ctx.reshape(node.inputs[0], [1, 1, rows.iter().product(), depth])?);
        operands.push(ctx.reshape(node.inputs[1], with_leading_ones(right_matrix, MAX_RANK))?);
    } else {
        for &input in &node.inputs {
            let sizes = ctx.sizes(input)?;
            let matrix = &sizes[sizes.len() - 2..];
            let repeated = ctx.broadcast(input, &[batch, matrix].concat())?;
            let batches = batch.iter().product();
            operands.push(ctx.reshape(repeated, [1, batches, matrix[0], matrix[1]])?);
        }
    }
    if ctx.is_constant(operands[0]) {
        operands[0] = super::computed_copy(&mut ctx.builder.graph, operands[0]);
    }
    let operands = distinct(ctx, &operands)?;
    let product = ctx.op(node.op.clone(), &operands)?;
    ctx.reshape_to_result(product, node)
}

pub fn scale_before_softmax(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let Op::Softmax { beta } = node.op else {
        return None;
    };
    if beta == 1.0 {
        return None;
    }
    let scaled = ctx.with_scalar(Op::MUL, node.inputs[0], beta.into())?;
    ctx.emit(Op::Softmax { beta: 1.0 }, &[scaled])
}

/// Searches along the width, which unlike the channels is not filled up with zeros.
pub fn arg_max(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let x = node.inputs[0];
    let axis = *ctx.listed_axes(x, node.inputs[1])?.first()?;
    let isolated = ctx.isolate_axis(x, axis)?;
    let width = ctx.builder.int(ISOLATED_AXIS as i32);
    let indices = ctx.op(node.op.clone(), &[isolated, width])?;
    ctx.reshape_to_result(indices, node)
}

/// Expresses every CUMSUM in an inclusive, forward one along the width.
pub fn cumsum(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let Op::Cumsum { exclusive, reverse } = node.op else {
        return None;
    };
    let axis = *ctx.listed_axes(node.inputs[0], node.inputs[1])?.first()?;
    let mut x = ctx.isolate_axis(node.inputs[0], axis)?;
    let axes = ctx.ints([ISOLATED_AXIS])?;
    if reverse {
        x = ctx.op(Op::Reverse, &[x, axes])?;
    }
    if exclusive {
        x = shift(ctx, x, 1)?;
    }
    x = running_sum(ctx, x)?;
    if reverse {
        x = ctx.op(Op::Reverse, &[x, axes])?;
    }
    ctx.reshape_to_result(x, node)
}

fn running_sum(ctx: &mut Legalizer, mut x: ValueId) -> Option<ValueId> {
    if ctx.dtype(x) == DType::F32 {
        let plain = Op::Cumsum {
            exclusive: false,
            reverse: false,
        };
        let width = ctx.builder.int(ISOLATED_AXIS as i32);
        return ctx.op(plain, &[x, width]);
    }
    // The kernel has no integers, so these take the log2(n) steps of the Hillis-Steele scan.
    let length = ctx.sizes(x)?[ISOLATED_AXIS];
    let mut distance = 1;
    while distance < length {
        let shifted = shift(ctx, x, distance)?;
        x = ctx.op(Op::ADD, &[x, shifted])?;
        distance *= 2;
    }
    Some(x)
}

/// Moves the elements forward along the isolated axis, and fills the gap with zeros.
fn shift(ctx: &mut Legalizer, x: ValueId, distance: usize) -> Option<ValueId> {
    let ranges = AxisRange::whole(&ctx.sizes(x)?);
    let zero = ctx.scalar_like(x, 0.0)?;
    let padded = pad_axis_by_concat(ctx, x, ISOLATED_AXIS, [distance, 0], zero)?;
    slices::slice(ctx, padded, &ranges)
}

/// Runs TOPK_V2 on a matrix whose rows are filled up to whole groups of channels.
pub fn top_k(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let x = node.inputs[0];
    if ctx.dtype(x) != DType::F32 {
        return None;
    }
    let sizes = ctx.sizes(x)?;
    let (&length, leading) = sizes.split_last()?;
    let rows = ctx.reshape(x, [leading.iter().product(), length])?;
    let missing = length.next_multiple_of(CHANNEL_GROUP) - length;
    let lowest = ctx.scalar_like(x, f64::NEG_INFINITY)?;
    let padded = pad_axis_by_concat(ctx, rows, 1, [0, missing], lowest)?;
    let mut results = ctx.emit(Op::TopK, &[padded, node.inputs[1]])?;
    for (result, &original) in results.iter_mut().zip(&node.outputs) {
        *result = ctx.reshape(*result, ctx.dims(original)?)?;
    }
    Some(results)
}
