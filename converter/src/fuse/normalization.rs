//! Recognises normalizations along the last axis.

use tflc_ir::op::{Binary, Reduce, Unary};
use tflc_ir::{Graph, Node, Op, ValueId};

use super::matching::*;
use crate::rewrite::{Patch, Skip};

/// The builtin divides by `max(norm, 1e-6)`, so only this floor on the squared norm gives the same result.
const L2_EPSILON: f64 = 1e-12;

/// The input of `value`, if that reduces just the last axis and keeps it.
fn reduced_row(graph: &Graph, value: ValueId, kind: Reduce) -> Option<ValueId> {
    let operands = made_by(graph, value, Op::Reduce { kind, keep_dims: true })?;
    let last = graph.shape(operands[0]).rank()? as i64 - 1;
    matches!(ints(graph, operands[1])?[..], [axis] if axis == last || axis == -1).then_some(operands[0])
}

/// `x * rsqrt(max(sum(x²), 1e-12))`, or the same as a division.
pub fn l2_normalization(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let (root_kind, orders) = if root.op == Op::MUL { (Unary::Rsqrt, 2) } else { (Unary::Sqrt, 1) };
    (root.op == Op::MUL || root.op == Op::DIV).or_skip()?;
    let recognise = |(x, norm)| {
        let floored =
            graph.producer(made_by(graph, norm, root_kind)?[0]).filter(|node| node.op == Binary::Maximum.into())?;
        let (sum, epsilon) = with_constant(graph, floored)?;
        let squares = cubic(graph, reduced_row(graph, sum, Reduce::Sum)?, x)?;
        let matches = near(number_beside(graph, epsilon, sum)?, L2_EPSILON) && squares == [0.0, 0.0, 1.0, 0.0];
        (matches && graph.shape(x).rank()? <= 4).then(|| Patch::apply(Op::L2Normalization, [x]))
    };
    either_order(&root.inputs).into_iter().take(orders).find_map(recognise).or_skip()
}

/// `e / sum(e)` with `e = exp(x - max(x))`.
pub fn softmax(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let exponentials = root.inputs[0];
    (root.op == Op::DIV && reduced_row(graph, root.inputs[1], Reduce::Sum) == Some(exponentials)).or_skip()?;
    let shifted = made_by(graph, made_by(graph, exponentials, Unary::Exp).or_skip()?[0], Op::SUB).or_skip()?;
    (reduced_row(graph, shifted[1], Reduce::Max) == Some(shifted[0])).or_skip()?;
    Ok(Patch::apply(Op::Softmax { beta: 1.0 }, [shifted[0]]))
}
