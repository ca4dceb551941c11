//! Gives elementwise operators the shapes and operands that the GPU delegate computes rightly.
//!
//! With four axes, the delegate's layout of every operand agrees with broadcasting.

use tflc_ir::contract::gpu::MAX_RANK;
use tflc_ir::op::{Binary, Compare, Unary};
use tflc_ir::{DType, Node, Op, ValueId};

use super::{computed_copy, with_leading_ones};
use crate::passes::legalize::legalizer::{Legalizer, Replacement};

/// Raises both operands to four axes. If that is not enough, a constant becomes a computed tensor.
pub fn binary(ctx: &mut Legalizer, node: &Node) -> Replacement {
    if ctx.rank(node.outputs[0])? > MAX_RANK {
        return None;
    }
    let mut operands = Vec::new();
    for input in distinct(ctx, &node.inputs)? {
        operands.push(ctx.raise_rank(input, MAX_RANK)?);
    }
    let mut result = ctx.attempt(|ctx| ctx.op(node.op.clone(), &operands));
    if result.is_none() {
        let constant = operands
            .iter_mut()
            .find(|operand| ctx.is_constant(**operand))?;
        *constant = computed_copy(&mut ctx.builder.graph, *constant);
        result = ctx.op(node.op.clone(), &operands);
    }
    ctx.reshape_to_result(result?, node)
}

/// Gives SELECT_V2 values that are scalars or have the result's shape, and a condition of its rank.
pub fn select(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let sizes = ctx.sizes(node.outputs[0])?;
    if sizes.len() > MAX_RANK {
        return None;
    }
    let mut operands = distinct(ctx, &node.inputs)?;
    for value in &mut operands[1..] {
        if ctx.shape(*value).elements() == Some(1) {
            *value = ctx.reshape(*value, [0_usize; 0])?;
        } else {
            *value = ctx.broadcast(*value, &sizes)?;
        }
    }
    let condition_sizes = with_leading_ones(&ctx.sizes(operands[0])?, sizes.len());
    operands[0] = ctx.reshape(operands[0], condition_sizes)?;
    ctx.emit(Op::SelectV2, &operands)
}

/// The operands, with a copy wherever a computed one comes again.
pub fn distinct(ctx: &mut Legalizer, operands: &[ValueId]) -> Option<Vec<ValueId>> {
    let mut found = Vec::new();
    for &operand in operands {
        let mut value = operand;
        while found.contains(&value) && !ctx.is_constant(value) {
            value = copy(ctx, value)?;
        }
        found.push(value);
    }
    Some(found)
}

fn copy(ctx: &mut Legalizer, x: ValueId) -> Option<ValueId> {
    if ctx.dtype(x) != DType::Bool {
        return ctx.with_scalar(Op::MUL, x, 1.0);
    }
    let negated = ctx.op(Unary::LogicalNot, &[x])?;
    ctx.op(Unary::LogicalNot, &[negated])
}

/// `pow(|x|, y)`, negated where `x` is negative and `y` is odd.
pub fn signed_power(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let &[base, exponent] = &node.inputs[..] else {
        return None;
    };
    if ctx.dtype(base) != DType::F32 {
        return None;
    }
    // The contract knows that a base is not negative by the ABS that comes directly before.
    let mut raised = ctx.raise_rank(base, MAX_RANK)?;
    if ctx.is_constant(raised) {
        raised = computed_copy(&mut ctx.builder.graph, raised);
    }
    let magnitude = ctx.op(Unary::Abs, &[raised])?;
    let mut exponent = ctx.raise_rank(exponent, MAX_RANK)?;
    if ctx.is_constant(exponent) {
        exponent = computed_copy(&mut ctx.builder.graph, exponent);
    }
    let power = ctx.op(Binary::Pow, &[magnitude, exponent])?;

    let parity = ctx.with_scalar(Binary::FloorMod, exponent, 2.0)?;
    let is_odd = ctx.with_scalar(Compare::Equal, parity, 1.0)?;
    let is_negative = ctx.with_scalar(Compare::Less, raised, 0.0)?;
    let flips = ctx.op(Binary::LogicalAnd, &[is_odd, is_negative])?;
    let negated = ctx.op(Unary::Neg, &[power])?;
    let result = ctx.op(Op::SelectV2, &[flips, negated, power])?;
    ctx.reshape_to_result(result, node)
}

/// Wraps integers into a byte's range by arithmetic, and then casts them by way of float.
pub fn wrapping_cast(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let Op::Cast(to @ (DType::I8 | DType::U8)) = node.op else {
        return None;
    };
    let x = node.inputs[0];
    if !ctx.dtype(x).is_integer() {
        return None;
    }
    let (lowest, _) = to.integer_range()?;
    let wide = ctx.cast(x, DType::I32)?;
    let shifted = ctx.with_scalar(Op::SUB, wide, lowest as f64)?;
    let remainder = ctx.with_scalar(Binary::FloorMod, shifted, 256.0)?;
    let wrapped = ctx.with_scalar(Op::ADD, remainder, lowest as f64)?;
    let real = ctx.cast(wrapped, DType::F32)?;
    ctx.emit(Op::Cast(to), &[real])
}

/// Runs an operator on int8 or uint8 in int32, for which the delegate has constants and more kernels.
pub fn bytes_as_int32(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let dtype = ctx.dtype(node.input(node.op.facts().data)?);
    let is_exact = node.op.only_selects() || matches!(node.op, Op::Binary(..) | Op::Compare(_));
    if !matches!(dtype, DType::I8 | DType::U8) || !is_exact {
        return None;
    }
    let mut inputs = node.inputs.clone();
    for (operand, value) in node.operands() {
        if ctx.dtype(value) == dtype {
            inputs[operand] = ctx.cast(value, DType::I32)?;
        }
    }
    let mut results = ctx.emit(node.op.clone(), &inputs)?;
    for (result, &original) in results.iter_mut().zip(&node.outputs) {
        *result = ctx.cast(*result, ctx.dtype(original))?;
    }
    Some(results)
}
