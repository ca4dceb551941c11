//! Elementwise arithmetic, and casts.

use tflc_ir::op::{Binary, Unary};
use tflc_ir::{DType, Op, Tensor};

use tflc_schema::onnx::tensor_proto::DataType;

use super::Node;
use super::integers::without_widening;
use super::lowering::{Lowering, binary, one, unary, variadic};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::logic::is_infinite;
use crate::builder::ops::{arithmetic, elementary};
use crate::onnx::tensors;
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    binary("Add", |x, y| x + y),
    binary("Sub", |x, y| x - y),
    binary("Mul", |x, y| x * y),
    binary("Div", |x, y| x / y),
    binary("Pow", pow),
    one("Mod", modulo),
    variadic("Sum", |x, y| x + y),
    variadic("Max", |x, y| x.max(y)),
    variadic("Min", |x, y| x.min(y)),
    one("Mean", mean),
    unary("Abs", |x| x.abs()),
    unary("Neg", |x| -x),
    unary("Sign", |x| x.sign()),
    unary("Reciprocal", |x| 1.0 / x),
    unary("Sqrt", |x| x.sqrt()),
    unary("Exp", |x| x.exp()),
    unary("Log", |x| x.log()),
    unary("Expm1", elementary::expm1),
    unary("Log1p", elementary::log1p),
    unary("Erf", |x| x.unary(Unary::Erf)),
    unary("Floor", |x| arithmetic::round(x, Unary::Floor)),
    unary("Ceil", |x| arithmetic::round(x, Unary::Ceil)),
    unary("Round", |x| arithmetic::round(x, Unary::Round)),
    unary("Sin", |x| x.sin()),
    unary("Cos", |x| x.cos()),
    unary("Tan", elementary::tan),
    unary("Asin", elementary::asin),
    unary("Acos", elementary::acos),
    unary("Atan", elementary::atan),
    unary("Sinh", elementary::sinh),
    unary("Cosh", elementary::cosh),
    unary("Asinh", elementary::asinh),
    unary("Acosh", elementary::acosh),
    unary("Atanh", elementary::atanh),
    binary("BitwiseAnd", arithmetic::bitwise_and),
    binary("BitwiseOr", arithmetic::bitwise_or),
    binary("BitwiseXor", |x, y| x.binary(Binary::BitwiseXor, y)),
    unary("BitwiseNot", arithmetic::bitwise_not),
    one("BitShift", bit_shift),
    one("Cast CastLike", cast),
    one("BitCast", bit_cast),
];

/// The exponent may have another type than the base, whose type the result has.
fn pow<'a>(x: Val<'a>, exponent: Val<'a>) -> Val<'a> {
    if exponent.dtype().is_float() {
        return arithmetic::pow(x.to_f32(), exponent).cast(x.dtype());
    }
    arithmetic::pow(x, exponent.cast(x.dtype()))
}

fn modulo(node: Node) -> Result<Val> {
    let [x, y] = node.inputs();
    let has_sign_of_dividend = node.attr("fmod", false);
    if !has_sign_of_dividend {
        return Ok(x.floor_mod(y));
    }
    let remainder = arithmetic::truncate_mod(x, y);
    if x.dtype().is_float() && y.constant().is_none() {
        return Ok(x.when(is_infinite(y) & x.abs().less(y.abs()), remainder));
    }
    Ok(remainder)
}

fn mean(node: Node) -> Result<Val> {
    let terms = node.all_inputs();
    let sum = terms[1..].iter().fold(terms[0], |sum, &term| sum + term);
    Ok(sum / terms.len())
}

fn bit_shift(node: Node) -> Result<Val> {
    let [x, count] = node.inputs();
    if node.choice("direction", &[("RIGHT", true), ("LEFT", false)])? {
        return Ok(x.binary(Binary::RightShift, count));
    }
    // The powers of two come from a table, because POW takes few integer types.
    let powers = (0..8 * x.dtype().size().min(8)).map(|bit| 1i64 << bit);
    let powers = node.cx.constant(Tensor::vector(powers.collect()));
    let factor = powers.gather(count.to_i32(), 0);
    Ok((x.cast(DType::I64) * factor).cast(x.dtype()))
}

fn cast(node: Node) -> Result<Val> {
    // These apply only to the 8-bit floats, which are refused.
    node.ignore(&["saturate", "round_mode"]);
    let x = without_widening(node.input(0));
    let dtype = match node.op {
        // It would be held as uint8, which does not wrap around at 16.
        "Cast" if node.optional("to") == Some(DataType::Uint4 as i32) => DType::I4,
        "Cast" => tensors::dtype(node.required("to")?)?,
        _ => node.input(1).dtype(),
    };
    if dtype == x.dtype() {
        return Ok(x);
    }
    match (x.dtype(), dtype) {
        (DType::String, _) | (_, DType::String | DType::I4) => {
            let cause = format!("casts {} to {dtype}, which TFLite cannot", x.dtype());
            Err(Refusal::unsupported_without_help(cause))
        }
        (_, DType::Bool) => Ok(x.not_equal(0)),
        _ => Ok(x.cast(dtype)),
    }
}

fn bit_cast(node: Node) -> Result<Val> {
    let x = node.input(0);
    let code = node.required("to")?;
    let dtype = tensors::dtype(code)?;
    if tensors::changed_precision(code).is_some() || dtype.size() != x.dtype().size() {
        let cause = "reads the bits of a float type that is converted to float32";
        return Err(Refusal::unsupported(cause, "export the model in float32"));
    }
    Ok(x.unary(Op::Bitcast(dtype)))
}
