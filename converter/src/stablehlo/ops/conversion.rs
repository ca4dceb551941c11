//! Conversions between element types.

use tflc_ir::op::Binary;
use tflc_ir::{DType, Op, ensure};

use super::Lower::{Elementwise, OfOne, One};
use super::{Lowering, Node, quantized, row};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::complex::Complex;
use crate::refusal::Refusal;
use crate::stablehlo::types::Element;

pub const TABLE: &[Lowering] = &[
    row("convert", Elementwise(convert)),
    row("bitcast_convert", One(bitcast)),
    row("reduce_precision", Elementwise(reduce_precision)),
    // A quantized tensor is held as real numbers, and is rounded to its type as any result is.
    row("uniform_quantize", One(quantize)),
    row("uniform_dequantize", OfOne(|x| x)),
];

fn convert<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let [mut x] = node.sources();
    let element = &node.result_type(0)?.element;
    let dtype = element.dtype()?;
    if x.dtype() == DType::Complex64 && dtype != DType::Complex64 {
        x = Complex::of(x).re;
    }
    if let Element::SmallInt { bits, signed } = *element {
        return Ok(to_small_integer(x, bits, signed).cast(dtype));
    }
    Ok(match dtype {
        _ if dtype == x.dtype() => x,
        DType::Bool => x.not_equal(0),
        DType::Complex64 => {
            let re = x.to_f32();
            let im = re.scalar(0.0);
            Complex { re, im }.joined()
        }
        _ if x.dtype().is_float() => saturated(x, dtype).cast(dtype),
        _ => x.cast(dtype),
    })
}

/// XLA converts a float outside an integer type's range to the nearest end of it. That matters in
/// practice only for the narrow and the unsigned types, such as the pixels of an image.
fn saturated(x: Val, dtype: DType) -> Val {
    match dtype.integer_range() {
        Some((lowest, highest)) if dtype.size() < size_of::<i32>() => x.clamp(lowest, highest),
        Some((0, _)) => x.max(0),
        _ => x,
    }
}

/// A float saturates, and an integer wraps around.
fn to_small_integer(x: Val, bits: u32, signed: bool) -> Val {
    let count = 1_i32 << bits;
    let lowest = if signed { -count / 2 } else { 0 };
    if x.dtype().is_float() {
        return x.clamp(lowest, lowest + count - 1);
    }
    (x.to_i32() - lowest).floor_mod(count) + lowest
}

pub fn bitcast<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let x = node.input(0);
    match (
        &node.operand_type(0)?.tensor()?.element,
        &node.result_type(0)?.element,
    ) {
        (Element::Native(_), Element::Native(dtype)) => Ok(x.unary(Op::Bitcast(*dtype))),
        (from, to) if from == to => Ok(x),
        (from, Element::Quantized(to)) if *from == to.storage => quantized::to_real(x, to),
        (Element::Quantized(from), to) if from.storage == *to => quantized::to_stored(x, from),
        _ => Err(Refusal::unsupported(
            "reads the bits of a type that the converted model holds in another form",
            "export the model in float32",
        )),
    }
}

fn quantize<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    match &node.result_type(0)?.element {
        Element::Quantized(quantization) => quantized::round_if_wide(node.input(0), quantization),
        _ => Err(Refusal::Invalid("its result is not quantized".into())),
    }
}

/// Rounds to a narrower float format, which has no subnormal numbers.
fn reduce_precision<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    const EXPONENT_BITS: usize = 8;
    const MANTISSA_BITS: usize = 23;
    let [mut x] = node.sources();
    let exponent_bits = node.size("exponent_bits")?;
    ensure!(exponent_bits > 0, "it needs a bit for the exponent");
    let dropped_bits = MANTISSA_BITS.saturating_sub(node.size("mantissa_bits")?);
    if dropped_bits > 0 {
        // Adding just under half a step, and one more to an odd number, takes ties to even.
        let bits = x.unary(Op::Bitcast(DType::I32));
        let is_odd = bits.binary(Binary::RightShift, dropped_bits).floor_mod(2);
        let raised = bits + is_odd + ((1_i32 << (dropped_bits - 1)) - 1);
        let rounded = raised.binary(Binary::RightShift, dropped_bits) * (1_i32 << dropped_bits);
        x = rounded.unary(Op::Bitcast(DType::F32)).when(x.equal(x), x);
    }
    if exponent_bits < EXPONENT_BITS {
        let bias = (1_i32 << (exponent_bits - 1)) - 1;
        let overflows = x.abs().greater_equal(2_f64.powi(bias + 1));
        let underflows = x.abs().less(2_f64.powi(1 - bias));
        // LiteRT's MUL clamps its result to the finite floats, so the infinities are selected.
        let infinity = x
            .scalar(f64::INFINITY)
            .when(x.greater(0), f64::NEG_INFINITY);
        x = infinity.when(overflows, x.scalar(0.0).when(underflows, x));
    }
    Ok(x)
}
