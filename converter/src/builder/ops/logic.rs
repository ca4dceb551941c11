//! Tests of floats, and selection by a condition.

use tflc_ir::{DType, Op};

use crate::builder::expr::Val;

pub fn is_nan(x: Val) -> Val {
    x.not_equal(x)
}

/// The largest magnitude of `x` that counts as finite.
///
/// Without XNNPACK, LiteRT's DIV clamps an infinite result to the largest float. So for a quotient
/// that number counts as infinite too.
pub fn largest_finite(x: Val) -> f32 {
    match x.producer() {
        Some(producer) if producer.op == Op::DIV => f32::MAX.next_down(),
        _ => f32::MAX,
    }
}

pub fn is_infinite(x: Val) -> Val {
    x.abs().greater(largest_finite(x))
}

pub fn is_positive_infinity(x: Val) -> Val {
    x.greater(largest_finite(x))
}

pub fn is_negative_infinity(x: Val) -> Val {
    x.less(-largest_finite(x))
}

pub fn is_finite(x: Val) -> Val {
    x.abs().less_equal(largest_finite(x))
}

/// Chooses elementwise, and broadcasts all three operands.
pub fn select<'a>(condition: Val<'a>, then: Val<'a>, otherwise: Val<'a>) -> Val<'a> {
    let selected = then.when(condition, otherwise);
    match constant_choice(condition, then, otherwise) {
        Some(side) if side.shape().same_as(&selected.shape()) => side,
        _ => selected,
    }
}

/// Chooses between values of the same shape. A condition that is a vector chooses whole slices of
/// the first axis.
pub fn select_rows<'a>(condition: Val<'a>, then: Val<'a>, otherwise: Val<'a>) -> Val<'a> {
    // The node is emitted even for a constant condition, because that checks the operands.
    let selected = condition.cx.op(Op::Select, &[condition, then, otherwise]);
    constant_choice(condition, then, otherwise).unwrap_or(selected)
}

/// A constant condition, such as a training flag, leaves only one side in the graph.
fn constant_choice<'a>(condition: Val<'a>, then: Val<'a>, otherwise: Val<'a>) -> Option<Val<'a>> {
    let is_true = condition.uniform()? != 0.0;
    Some(if is_true { then } else { otherwise })
}

/// The coordinates of the elements that are true or not zero: `[count, rank]`, as int64.
pub fn nonzero(x: Val) -> Val {
    if x.dtype() == DType::Bool {
        return x.unary(Op::Where);
    }
    x.not_equal(0).unary(Op::Where)
}
