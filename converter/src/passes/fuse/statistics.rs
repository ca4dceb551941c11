//! Recognizes means and variances, from which normalization layers are built.

use tflc_ir::infer::Entry;
use tflc_ir::op::{Binary, Reduce, Unary};
use tflc_ir::shape::{product, resolve_axis};
use tflc_ir::{DType, Dim, Graph, Node, Op, ValueId};

use crate::rewrite::matching::{
    both_orders, constant_ints, has_result_shape, is_float, keeps_shape, produced_by,
    scalar_operand, single_use_producer, split_constant,
};
use crate::rewrite::{OrSkip, Patch, Skip, require};

/// `sum(x) / n` becomes MEAN, if each sum has `n` terms.
pub fn mean(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::DIV && is_float(graph, root))?;
    let sum = single_use_producer(graph, root.inputs[0]).or_skip()?;
    let Op::Reduce {
        kind: Reduce::Sum,
        keep_dims,
    } = sum.op
    else {
        return Err(Skip::NoMatch);
    };
    require(divides_by_count(graph, root, sum) == Some(true))?;
    let kind = Reduce::Mean;
    Ok(Patch::copy(sum).with_op(Op::Reduce { kind, keep_dims }))
}

/// Whether the divisor is the number of elements that `sum` adds up for each result.
fn divides_by_count(graph: &Graph, division: &Node, sum: &Node) -> Option<bool> {
    let dims = graph.shape(sum.inputs[0]).dims()?;
    let mut factors = vec![Dim::Known(1); dims.len()];
    for axis in constant_ints(graph, sum.inputs[1])? {
        let axis = resolve_axis(axis, dims.len()).ok()?;
        factors[axis] = dims[axis];
    }
    let divisor = division.inputs[1];
    match product(&factors) {
        Dim::Known(0) => None,
        Dim::Known(count) => {
            Some(scalar_operand(graph, divisor, division.inputs[0])? == count as f64)
        }
        Dim::Symbol(symbol) => {
            let size = produced_by(graph, divisor, Op::Cast(DType::F32))?[0];
            let is_count = graph.value(size).partial.as_deref()? == [Entry::Size(symbol)];
            Some(is_count && graph.shape(size).rank() == Some(0))
        }
    }
}

fn mean_producing(graph: &Graph, value: ValueId) -> Option<&Node> {
    let node = graph.producer(value)?;
    matches!(
        node.op,
        Op::Reduce {
            kind: Reduce::Mean,
            ..
        }
    )
    .then_some(node)
}

/// `mean(x²) - mean(x)²` becomes `mean((x - mean(x))²)`.
///
/// Flax and Keras use the first form. It subtracts two large numbers, which quantization would
/// round before their small difference is taken.
pub fn centered_variance(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::SUB && is_float(graph, root))?;
    let mean_of_squares = mean_producing(graph, root.inputs[0]).or_skip()?;
    let x = produced_by(graph, mean_of_squares.inputs[0], Unary::Square).or_skip()?[0];
    let squared = produced_by(graph, root.inputs[1], Unary::Square).or_skip()?[0];
    let mean = mean_producing(graph, squared).or_skip()?;
    let axes = constant_ints(graph, mean.inputs[1]).or_skip()?;
    require(mean.op == mean_of_squares.op && mean.inputs[0] == x)?;
    require(constant_ints(graph, mean_of_squares.inputs[1]) == Some(axes))?;
    // If `x` is centred already, `simplify_variance` drops the second term altogether.
    let subtrahend = produced_by(graph, x, Op::SUB).map(|operands| operands[1]);
    require(
        subtrahend
            .and_then(|value| mean_producing(graph, value))
            .is_none(),
    )?;

    let center = Patch::copy(mean).with_op(Op::Reduce {
        kind: Reduce::Mean,
        keep_dims: true,
    });
    let squares = Patch::from(x).then(Binary::SquaredDifference, center.named_as(mean));
    Ok(Patch::copy(mean_of_squares).with_operand(0, squares))
}

/// `relu(mean((x - y)²))` becomes the mean itself, which cannot be negative.
pub fn remove_variance_clamp(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Unary::Relu.into() && is_float(graph, root))?;
    let mean = mean_producing(graph, root.inputs[0]).or_skip()?;
    produced_by(graph, mean.inputs[0], Binary::SquaredDifference).or_skip()?;
    Ok(root.inputs[0].into())
}

/// `d * (rsqrt(v) * gamma)` becomes `d * rsqrt(v) * gamma`, if the inner product is as large as `d`.
///
/// That is as much work. But its intermediate result is the normalized tensor, whose range is
/// small, and a constant that comes last can merge with what follows.
pub fn scale_last(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::MUL && is_float(graph, root))?;
    for [centered, factor] in both_orders(&root.inputs) {
        if let Some(product) = single_use_producer(graph, factor)
            && product.op == Op::MUL
            && let Some(factors) = split_constant(graph, product)
            && produced_by(graph, factors.input, Unary::Rsqrt).is_some()
            && has_result_shape(graph, root, factor)
            && keeps_shape(graph, centered, factor)
        {
            let normalized = Patch::from(centered).then(Op::MUL, factors.input);
            return Ok(normalized.then(Op::MUL, factors.constant));
        }
    }
    Err(Skip::NoMatch)
}
