//! Recognizes LEAKY_RELU and PRELU, which are `x` for positive `x` and `alpha * x` otherwise.
//!
//! In LEAKY_RELU `alpha` is a scalar, and in PRELU it is a tensor.

use tflc_ir::op::{Activation, Binary, Compare, Unary};
use tflc_ir::{Graph, Node, Op, Tensor, ValueId};

use super::algebra::{Cubic, scaled_forms};
use super::clamps::Clamp;
use crate::rewrite::matching::{
    all_floats, both_orders, is_float, keeps_shape, operand_orders, produced_by, scalar_operand,
    split_constant,
};
use crate::rewrite::{OrSkip, Patch, Skip, require};

/// `max(x, alpha * x)` becomes LEAKY_RELU, for `alpha` from 0 to 1.
pub fn from_maximum(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(is_float(graph, root))?;
    for [x, scaled] in both_orders(&root.inputs) {
        if let Some(alpha) = slope(graph, scaled, x)
            && (0.0..=1.0).contains(&alpha)
        {
            return Ok(Patch::apply(Op::LeakyRelu { alpha }, [x]));
        }
    }
    Err(Skip::NoMatch)
}

/// `where(x > 0, x, alpha * x)` and `where(x < 0, alpha * x, x)` become LEAKY_RELU or PRELU.
pub fn from_select(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(is_float(graph, root))?;
    let &[condition, if_true, if_false] = &root.inputs[..] else {
        return Err(Skip::NoMatch);
    };
    let comparison = graph.producer(condition).or_skip()?;
    let [x, scaled] = match comparison.op {
        Op::Compare(Compare::Greater | Compare::GreaterEqual) => [if_true, if_false],
        Op::Compare(Compare::Less | Compare::LessEqual) => [if_false, if_true],
        _ => return Err(Skip::NoMatch),
    };
    require(comparison.inputs[0] == x)?;
    require(scalar_operand(graph, comparison.inputs[1], x) == Some(0.0))?;
    if let Some(alpha) = slope(graph, scaled, x) {
        require(alpha.is_finite())?;
        return Ok(Patch::apply(Op::LeakyRelu { alpha }, [x]));
    }
    let product = graph.producer(scaled).or_skip()?;
    require(product.op == Op::MUL)?;
    let operands = split_constant(graph, product).or_skip()?;
    require(operands.input == x)?;
    let slopes = prelu_slopes(graph, x, operands.constant).or_skip()?;
    Ok(Patch::from(x).then(Binary::Prelu, slopes))
}

/// The `alpha` for which `value` is `alpha * x`, if `value` is not `x` itself.
fn slope(graph: &Graph, value: ValueId, x: ValueId) -> Option<f32> {
    let multiple = scaled_forms(graph, value)
        .skip(1)
        .find(|scaled| scaled.value == x)?;
    Some(multiple.factor as f32)
}

/// `relu(x) + alpha * min(x, 0)` becomes PRELU or LEAKY_RELU.
pub fn from_sum(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(is_float(graph, root) && root.op.activation() == Activation::None)?;
    let sign = if root.op == Op::ADD { 1.0 } else { -1.0 };
    operand_orders(root)
        .find_map(|[positive, negative]| match_sum(graph, positive, negative, sign))
        .or_skip()
}

/// Matches `positive + sign * negative`.
fn match_sum(graph: &Graph, positive: ValueId, negative: ValueId, sign: f64) -> Option<Patch> {
    let x = produced_by(graph, positive, Unary::Relu)?[0];
    if let Some(factor) = negative_part_factor(graph, negative, x) {
        let alpha = (sign * factor) as f32;
        return Some(Patch::apply(Op::LeakyRelu { alpha }, [x]));
    }

    // Otherwise, look for `factor * slopes * min(x, 0)` with a constant tensor of slopes.
    for outer in scaled_forms(graph, negative) {
        if let Some(product) = graph.producer(outer.value)
            && product.op == Op::MUL
            && let Some(operands) = split_constant(graph, product)
            && let Some(inner_factor) = negative_part_factor(graph, operands.input, x)
        {
            let slopes = prelu_slopes(graph, x, operands.constant)?;
            let factor = sign * (outer.factor * inner_factor);
            let alpha = Patch::from(slopes).then(Op::MUL, Tensor::scalar(factor as f32));
            return Some(Patch::from(x).then(Binary::Prelu, alpha));
        }
    }
    None
}

/// The factor for which `value` is `factor * min(x, 0)`.
fn negative_part_factor(graph: &Graph, value: ValueId, x: ValueId) -> Option<f64> {
    for scaled in scaled_forms(graph, value) {
        if let Some(node) = graph.producer(scaled.value)
            && let Some(factor) = match_negative_part(graph, node, x)
        {
            return Some(scaled.factor * factor);
        }
    }
    None
}

/// Knows three multiples of `min(x, 0)`, and returns the factor of the one that `node` computes.
fn match_negative_part(graph: &Graph, node: &Node, x: ValueId) -> Option<f64> {
    match node.op {
        // relu(-x) = -min(x, 0)
        Op::Unary(Unary::Relu) => {
            let operand = Cubic::of(graph, node.inputs[0], x)?;
            (operand == Cubic::linear(0.0, -1.0)).then_some(-1.0)
        }
        // x - |x| = 2 * min(x, 0)
        Op::Binary(Binary::Sub, Activation::None) => {
            let abs_operand = produced_by(graph, node.inputs[1], Unary::Abs)?[0];
            (node.inputs[0] == x && abs_operand == x).then_some(2.0)
        }
        _ => {
            let clamp = Clamp::of(graph, node)?;
            let is_minimum_with_zero = clamp.low == f64::NEG_INFINITY && clamp.high == 0.0;
            (clamp.input == x && is_minimum_with_zero).then_some(1.0)
        }
    }
}

/// The slopes without their leading axes of size 1, if they are finite and keep the shape of `x`.
fn prelu_slopes(graph: &Graph, x: ValueId, slopes: ValueId) -> Option<Tensor> {
    let tensor = graph.constant(slopes)?;
    if !all_floats(tensor, f32::is_finite) || !keeps_shape(graph, x, slopes) {
        return None;
    }
    let leading_ones = tensor.shape().iter().take_while(|&&size| size == 1).count();
    tensor.reshaped(&tensor.shape()[leading_ones..]).ok()
}
