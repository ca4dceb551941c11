//! Logic on booleans, and the bitwise operators on integers.
//!
//! TFLite's ordinary operators have only XOR and the right shift. Its AND is a `STABLEHLO_`
//! operator that few runtimes have, so the others are built from those two and arithmetic.

use tflc_ir::op::{Binary, Reduce, Unary};
use tflc_ir::{DType, Op, Tensor};

use super::Lower::{OfOne, OfTwo};
use super::arithmetic::beside_scalar;
use super::{Lowering, row};
use crate::builder::expr::Val;
use crate::builder::ops::logic;

pub const TABLE: &[Lowering] = &[
    row("and", OfTwo(and)),
    row("or", OfTwo(or)),
    row("xor", OfTwo(xor)),
    row("not", OfOne(not)),
    row("shift_left", OfTwo(shift_left)),
    row("shift_right_arithmetic", OfTwo(shift_right_arithmetic)),
    row("shift_right_logical", OfTwo(shift_right_logical)),
    row("popcnt", OfOne(count_ones)),
    row("count_leading_zeros", OfOne(count_leading_zeros)),
];

/// The signed and the unsigned integer type of each width.
const TYPE_PAIRS: [[DType; 2]; 4] = [
    [DType::I8, DType::U8],
    [DType::I16, DType::U16],
    [DType::I32, DType::U32],
    [DType::I64, DType::U64],
];

fn types_as_wide_as(x: Val) -> [DType; 2] {
    let dtype = x.dtype();
    let pair = TYPE_PAIRS.into_iter().find(|pair| pair.contains(&dtype));
    pair.unwrap_or([dtype; 2])
}

fn signed(x: Val) -> Val {
    x.unary(Op::Bitcast(types_as_wide_as(x)[0]))
}

fn unsigned(x: Val) -> Val {
    x.unary(Op::Bitcast(types_as_wide_as(x)[1]))
}

fn in_type_of<'a>(bits: Val<'a>, original: Val<'a>) -> Val<'a> {
    bits.unary(Op::Bitcast(original.dtype()))
}

fn width(x: Val) -> usize {
    8 * x.dtype().size().max(1)
}

pub fn and<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    if x.dtype() == DType::Bool {
        return beside_scalar(x, y, 1.0).unwrap_or_else(|| x & y);
    }
    in_type_of(and_of_signed(signed(x), signed(y)), x)
}

/// `a + b = (a ^ b) + 2 * (a & b)`. That is applied to all but the lowest bits, so that the sum
/// cannot overflow.
fn and_of_signed<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    let a = x.binary(Binary::RightShift, 1);
    let b = y.binary(Binary::RightShift, 1);
    let lowest_bit = (x - a * 2) * (y - b * 2);
    a + b - xor(a, b) + lowest_bit
}

pub fn or<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    if x.dtype() == DType::Bool {
        return beside_scalar(x, y, 0.0).unwrap_or_else(|| x | y);
    }
    xor(xor(x, y), and(x, y))
}

fn xor<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    if x.dtype() == DType::Bool {
        return x.not_equal(y);
    }
    x.binary(Binary::BitwiseXor, y)
}

pub fn not(x: Val) -> Val {
    if x.dtype() == DType::Bool {
        return x.unary(Unary::LogicalNot);
    }
    in_type_of(-1.0 - signed(x), x)
}

/// The distance of a shift, from 0 to the width. Any other shifts all bits out, as the width does.
fn limited(distance: Val) -> Val {
    let distance = signed(distance);
    let width = distance.scalar(width(distance) as f64);
    logic::select(distance.less(0), width, distance.min(width))
}

/// Multiplies by a power of two, which wraps around.
fn shift_left<'a>(x: Val<'a>, distance: Val<'a>) -> Val<'a> {
    let mut powers: Vec<i64> = (0..width(x).min(64)).map(|bit| 1 << bit).collect();
    powers.push(0);
    let powers =
        x.cx.constant(Tensor::vector(powers))
            .cast(signed(x).dtype());
    let factor = powers.gather(limited(distance).to_i32(), 0);
    in_type_of(signed(x) * factor, x)
}

fn shift_right_arithmetic<'a>(x: Val<'a>, distance: Val<'a>) -> Val<'a> {
    let distance = limited(distance).min(width(x) - 1);
    in_type_of(signed(x).binary(Binary::RightShift, distance), x)
}

fn shift_right_logical<'a>(x: Val<'a>, distance: Val<'a>) -> Val<'a> {
    let distance = limited(distance);
    let within_width = unsigned(distance.min(width(x) - 1));
    let shifted = in_type_of(unsigned(x).binary(Binary::RightShift, within_width), x);
    logic::select(distance.less(width(x)), shifted, x.scalar(0.0))
}

/// `x` after each distance of a logical right shift, along a new first axis.
fn all_shifts(x: Val) -> Val {
    let rank = x.shape().rank().unwrap_or_default();
    let distances = x.cx.size(width(x)).iota().along_axis(0, rank + 1);
    let x = unsigned(x);
    signed(x.binary(Binary::RightShift, distances.cast(x.dtype())))
}

fn count_ones(x: Val) -> Val {
    let lowest_bits = all_shifts(x).floor_mod(2).to_i32();
    lowest_bits.reduce(Reduce::Sum, &[0]).cast(x.dtype())
}

fn count_leading_zeros(x: Val) -> Val {
    all_shifts(x).equal(0).count_true(0).cast(x.dtype())
}
