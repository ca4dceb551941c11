//! Moves the factor on attention's queries or keys up to their projection, which then absorbs it.
//!
//! In an integer model the product would be one more operator, and one more rounding.

use tflc_ir::op::Activation;
use tflc_ir::{Graph, Node, Op, Tensor};

use crate::rewrite::matching::{is_float, scalar_operand, single_use_producer, split_constant};
use crate::rewrite::{OrSkip, Patch, Skip, require};

/// A split into heads takes a reshape and a transpose, and perhaps one more of each.
const MAX_MOVES: usize = 4;

/// `transpose(reshape(dense(x))) * scalar` becomes `transpose(reshape(dense(x) * scalar))`.
pub fn hoist_scale(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::MUL && is_float(graph, root))?;
    let operands = split_constant(graph, root).or_skip()?;
    let factor = scalar_operand(graph, operands.constant, operands.input).or_skip()?;

    let mut moves = Vec::new();
    let mut source = single_use_producer(graph, operands.input).or_skip()?;
    while (source.op.is_reshape() || source.op == Op::Transpose) && moves.len() < MAX_MOVES {
        moves.push(source);
        source = single_use_producer(graph, source.inputs[0]).or_skip()?;
    }
    let Op::FullyConnected(dense) = source.op else {
        return Err(Skip::NoMatch);
    };
    require(!moves.is_empty() && dense.activation == Activation::None)?;
    // Shared weights would need a scaled copy.
    let weights = source.inputs[1];
    require(graph.constant(weights).is_some() && graph.has_one_use(weights))?;

    let scaled = Patch::from(source.outputs[0]).then(Op::MUL, Tensor::scalar(factor as f32));
    let mut patch = scaled.named_as(root);
    for node in moves.into_iter().rev() {
        patch = Patch::copy(node).with_operand(0, patch);
    }
    Ok(patch)
}
