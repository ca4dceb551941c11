//! Recognizes L2 normalization and softmax, and shortens the arithmetic of layer normalization.

use tflc_ir::op::{Binary, Reduce, Unary};
use tflc_ir::shape::resolve_axis;
use tflc_ir::{Graph, Node, Op, ValueId};

use super::algebra::{Cubic, is_close};
use crate::passes::canonicalize::transposes::transposed;
use crate::rewrite::matching::{
    both_orders, constant_ints, has_result_shape, is_float, operand_orders, produced_by,
    scalar_operand, split_constant,
};
use crate::rewrite::{OrSkip, Patch, Skip, require};

/// L2_NORMALIZATION divides by `max(norm, 1e-6)`, so the squared norm must have this lower bound.
const L2_EPSILON: f64 = 1e-12;

/// The highest rank that L2_NORMALIZATION takes.
const MAX_L2_RANK: usize = 4;

/// The operands of a reduction with `keep_dims`.
#[derive(PartialEq)]
struct Reduction {
    input: ValueId,
    axes: Vec<i64>,
}

fn reduction(graph: &Graph, value: ValueId, kind: Reduce) -> Option<Reduction> {
    // A scalar broadcasts as it would with its axes kept.
    let keep_dims = graph.shape(value).rank() != Some(0);
    let operands = produced_by(graph, value, Op::Reduce { kind, keep_dims })?;
    Some(Reduction {
        input: operands[0],
        axes: constant_ints(graph, operands[1])?,
    })
}

/// The input of the reduction that produces `value`, if that reduces only the last axis.
fn last_axis_reduction(graph: &Graph, value: ValueId, kind: Reduce) -> Option<ValueId> {
    let Reduction { input, axes } = reduction(graph, value, kind)?;
    let last_axis = graph.shape(input).rank()? as i64 - 1;
    (axes == [last_axis] || axes == [-1]).then_some(input)
}

/// `x * rsqrt(max(sum(x²), 1e-12))` and `x / sqrt(max(sum(x²), 1e-12))` become L2_NORMALIZATION.
pub fn l2_normalization(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::MUL || root.op == Op::DIV)?;
    let square_root = if root.op == Op::MUL {
        Unary::Rsqrt
    } else {
        Unary::Sqrt
    };
    for [x, norm] in operand_orders(root) {
        if let Some(&[squared_norm]) = produced_by(graph, norm, square_root)
            && summed_terms(graph, squared_norm, x) == Some(Cubic([0.0, 0.0, 1.0, 0.0]))
            && graph
                .shape(x)
                .rank()
                .is_some_and(|rank| rank <= MAX_L2_RANK)
        {
            return Ok(Patch::apply(Op::L2Normalization, [x]));
        }
    }
    Err(Skip::NoMatch)
}

/// The polynomial `p` for which `value` is `max(sum(p(x)), 1e-12)`, summed over the last axis.
fn summed_terms(graph: &Graph, value: ValueId, x: ValueId) -> Option<Cubic> {
    let maximum = graph.producer(value)?;
    if maximum.op != Binary::Maximum.into() {
        return None;
    }
    let operands = split_constant(graph, maximum)?;
    let epsilon = scalar_operand(graph, operands.constant, operands.input)?;
    if !is_close(epsilon, L2_EPSILON) {
        return None;
    }
    let terms = last_axis_reduction(graph, operands.input, Reduce::Sum)?;
    Cubic::of(graph, terms, x)
}

/// `e / sum(e)` with `e = exp(x - max(x))` becomes SOFTMAX.
pub fn softmax(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::DIV)?;
    let exponentials = root.inputs[0];
    let shifted = produced_by(graph, exponentials, Unary::Exp).or_skip()?[0];
    let sum = reduction(graph, root.inputs[1], Reduce::Sum).or_skip()?;
    require(sum.input == exponentials)?;
    on_logits(graph, Op::Softmax { beta: 1.0 }, shifted, &sum.axes)
}

/// `s - log(sum(exp(s)))` with `s = x - max(x)` becomes LOG_SOFTMAX.
pub fn log_softmax(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::SUB)?;
    let shifted = root.inputs[0];
    let total = produced_by(graph, root.inputs[1], Unary::Log).or_skip()?[0];
    let sum = reduction(graph, total, Reduce::Sum).or_skip()?;
    require(produced_by(graph, sum.input, Unary::Exp) == Some(&[shifted]))?;
    on_logits(graph, Op::LogSoftmax, shifted, &sum.axes)
}

/// Applies `op` to the `x` for which `shifted` is `x - max(x)`, along the only one of `axes`.
fn on_logits(graph: &Graph, op: Op, shifted: ValueId, axes: &[i64]) -> Result<Patch, Skip> {
    let Some(&[x, maximum]) = produced_by(graph, shifted, Op::SUB) else {
        return Err(Skip::NoMatch);
    };
    let maximum = reduction(graph, maximum, Reduce::Max).or_skip()?;
    require(maximum.input == x && maximum.axes == axes && axes.len() == 1)?;

    // The kernels work along the last axis.
    let rank = graph.shape(x).rank().or_skip()?;
    let mut order = Vec::from_iter(0..rank);
    order.swap(resolve_axis(axes[0], rank).ok().or_skip()?, rank - 1);
    let rows = transposed(x.into(), &order);
    Ok(transposed(Patch::apply(op, [rows]), &order))
}

/// `x * k + (beta - mean * k)` with `k = rstd * gamma` becomes `(x - mean) * rstd * gamma + beta`.
///
/// TensorFlow uses the first form for every normalization. It suits a batch norm, where `k` is a
/// small tensor. In a layer norm `k` is as large as `x`, so the second form is less work. It also
/// avoids subtracting two large products.
pub fn center_layer_norm(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::ADD && is_float(graph, root))?;
    for [scaled, shift] in both_orders(&root.inputs) {
        let Some(factors) = produced_by(graph, scaled, Op::MUL) else {
            continue;
        };
        if !graph.has_one_use(scaled) || !graph.has_one_use(shift) {
            continue;
        }
        for [x, k] in both_orders(factors) {
            if let Some(patch) = centered_form(graph, root, x, k, shift) {
                return Ok(patch);
            }
        }
    }
    Err(Skip::NoMatch)
}

/// Rewrites `x * k + shift`, which is the result of `root`.
fn centered_form(
    graph: &Graph,
    root: &Node,
    x: ValueId,
    k: ValueId,
    shift: ValueId,
) -> Option<Patch> {
    let product = graph.producer(k)?;
    if product.op != Op::MUL || graph.uses(k).len() != 2 {
        return None;
    }
    let factors = split_constant(graph, product)?;
    let rstd = factors.input;
    let gamma = factors.constant;
    if !has_result_shape(graph, root, k) || has_result_shape(graph, root, rstd) {
        return None;
    }
    let Shift { mean, beta } = match_shift(graph, shift, k)?;
    let normalized = Patch::from(x)
        .then(Op::SUB, mean)
        .then(Op::MUL, rstd)
        .then(Op::MUL, gamma);
    match beta {
        Some(beta) => Some(normalized.then(Op::ADD, beta)),
        None => Some(normalized),
    }
}

/// `beta - mean * k`.
struct Shift {
    mean: ValueId,
    beta: Option<ValueId>,
}

/// Reads `shift` as `beta - mean * k`, as `-mean * k + beta`, or as `-mean * k`.
fn match_shift(graph: &Graph, shift: ValueId, k: ValueId) -> Option<Shift> {
    if let Some(&[beta, product]) = produced_by(graph, shift, Op::SUB) {
        return Some(Shift {
            mean: other_factor(graph, product, k)?,
            beta: Some(beta),
        });
    }
    let Some(terms) = produced_by(graph, shift, Op::ADD) else {
        let mean = negated_factor(graph, shift, k)?;
        return Some(Shift { mean, beta: None });
    };
    for [product, beta] in both_orders(terms) {
        if let Some(mean) = negated_factor(graph, product, k) {
            let beta = Some(beta);
            return Some(Shift { mean, beta });
        }
    }
    None
}

/// The `a` for which `product` is `a * k`.
fn other_factor(graph: &Graph, product: ValueId, k: ValueId) -> Option<ValueId> {
    for [a, b] in both_orders(produced_by(graph, product, Op::MUL)?) {
        if b == k {
            return Some(a);
        }
    }
    None
}

/// The `a` for which `product` is `-a * k`.
fn negated_factor(graph: &Graph, product: ValueId, k: ValueId) -> Option<ValueId> {
    let negated = other_factor(graph, product, k)?;
    Some(produced_by(graph, negated, Unary::Neg)?[0])
}

/// `relu(mean(d²) - mean(d)²)` with `d = x - mean(x)` becomes `mean(d²)`.
///
/// The mean of `d` is zero but for rounding error, so the correction term does nothing.
pub fn simplify_variance(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Unary::Relu.into() && is_float(graph, root))?;
    let Some(&[variance, correction]) = produced_by(graph, root.inputs[0], Op::SUB) else {
        return Err(Skip::NoMatch);
    };
    let residual = produced_by(graph, correction, Unary::Square).or_skip()?[0];
    let Reduction { input: d, axes } = reduction(graph, residual, Reduce::Mean).or_skip()?;

    // All three means have to run over the same axes.
    let mean_of_squares = reduction(graph, variance, Reduce::Mean).or_skip()?;
    let squared = produced_by(graph, mean_of_squares.input, Unary::Square).or_skip()?[0];
    require(squared == d && mean_of_squares.axes == axes)?;
    let Some(&[x, mean]) = produced_by(graph, d, Op::SUB) else {
        return Err(Skip::NoMatch);
    };
    require(reduction(graph, mean, Reduce::Mean) == Some(Reduction { input: x, axes }))?;
    Ok(variance.into())
}
