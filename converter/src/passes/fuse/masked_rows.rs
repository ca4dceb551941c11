//! Removes the guard against fully masked rows from an attention that has no such rows.
//!
//! PyTorch exports `where(isnan(p), 0, p)` for `p = softmax(scores + mask)`, because a row of minus
//! infinities gives NaN. Neither XNNPACK nor the integer kernels take the guard.

use tflc_ir::op::Compare;
use tflc_ir::{Graph, Node, Op, ValueId};

use crate::rewrite::matching::{has_result_shape, produced_by, split_constant};
use crate::rewrite::{OrSkip, Patch, Skip, require};

pub fn remove_needless_guard(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let shares = root.inputs[2];
    let compared = produced_by(graph, root.inputs[0], Compare::NotEqual).or_skip()?;
    require(compared == [shares, shares] && has_result_shape(graph, root, shares))?;
    let softmax = graph.producer(shares).or_skip()?;
    require(matches!(softmax.op, Op::Softmax { .. }))?;

    let mut scores = softmax.inputs[0];
    let producer = graph.producer(scores).or_skip()?;
    if producer.op == Op::ADD {
        let operands = split_constant(graph, producer).or_skip()?;
        require(leaves_every_row_open(graph, operands.constant) == Some(true))?;
        scores = operands.input;
    }
    let product = graph.producer(scores).or_skip()?;
    require(matches!(product.op, Op::BatchMatMul { .. }))?;
    Ok(shares.into())
}

/// Whether each row of a constant mask has a finite element, and none that gives NaN.
fn leaves_every_row_open(graph: &Graph, mask: ValueId) -> Option<bool> {
    let tensor = graph.constant(mask)?;
    let row_length = tensor.shape().last().copied().unwrap_or(1).max(1);
    let values = tensor.values::<f32>().ok()?;
    let is_mask = values.iter().all(|&value| value < f32::INFINITY);
    let mut rows = values.chunks(row_length);
    Some(is_mask && rows.all(|row| row.iter().any(|value| value.abs() < f32::MAX / 2.0)))
}
