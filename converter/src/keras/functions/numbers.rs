//! The less common functions of single elements, and tests of membership.

use std::f64::consts::{LN_2, LN_10, PI};

use tflc_ir::op::{Binary, Reduce, Unary};
use tflc_ir::{DType, ensure};

use super::elementwise::{is_close, truth};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::search::{Side, in_top_k, search_sorted};
use crate::builder::ops::{arithmetic, elementary, logic, special};
use crate::keras::call::{Call, promote};
use crate::keras::lowering::{Lowering, binary, one, unary};

pub const TABLE: &[Lowering] = &[
    binary("ops.Fmax", |x, y| skipping_nan(x.max(y), x, y)),
    binary("ops.Fmin", |x, y| skipping_nan(x.min(y), x, y)),
    unary("ops.Signbit", has_sign_bit),
    binary("ops.Copysign", |x, y| {
        let magnitude = x.to_f32().abs();
        (-magnitude).when(has_sign_bit(y), magnitude)
    }),
    unary("ops.Isposinf", |x| logic::is_positive_infinity(x.to_f32())),
    unary("ops.Isneginf", |x| logic::is_negative_infinity(x.to_f32())),
    unary("ops.Sinc", |x| {
        let angle = x.to_f32() * PI;
        (angle.sin() / angle).when(angle.not_equal(0), 1)
    }),
    unary("ops.Erfinv", |x| special::inverse_erf(x.to_f32())),
    unary("ops.I0", |x| special::bessel_i0(x.to_f32())),
    binary("ops.FloatPower", |x, y| {
        arithmetic::pow(x.to_f32(), y.to_f32())
    }),
    binary("ops.Ldexp", |x, y| x.to_f32() * power_of_two(y)),
    binary("ops.LeftShift ops.BitwiseLeftShift", |x, y| {
        x * power_of_two(y).round().cast(DType::I64).cast(x.dtype())
    }),
    binary("ops.Logaddexp2", |x, y| {
        let gap = (x - y).to_f32().abs();
        x.max(y).to_f32() + elementary::log1p((-gap * LN_2).exp()) / LN_2
    }),
    // No function that tflc converts gives a complex tensor, so the inputs of these are real.
    unary("ops.Real ops.Conj ops.Conjugate", |x| x),
    unary("ops.Imag", |x| x.scalar(0.0).fill_like(x)),
    unary("ops.Isreal", |x| truth(x.cx.int(1)).fill_like(x)),
    unary("ops.Angle", |x| x.less(0).to_f32() * PI),
    one("ops.AllClose", |call| {
        Ok(is_close(call)?.reduce_all(Reduce::All))
    })
    .takes("x y"),
    one("ops.PSNR", |call| {
        let [x, y] = call.pair("x", "y").map(Val::to_f32);
        let noise = (x - y).square().reduce_all(Reduce::Mean);
        let peak = call.tensor("max_val").to_f32().square();
        Ok((peak.log() - noise.log()) * (10.0 / LN_10))
    })
    .takes("x y"),
    one("ops.Select", select).takes("condlist choicelist default"),
    one("ops.IsIn", is_in).takes("x y").ignores("assume_unique"),
    one("ops.InTopK", |call| {
        let k = call.cx.size(call.required("k")?);
        Ok(in_top_k(call.tensor("y"), call.input().to_i32(), k))
    })
    .takes("x y"),
    one("ops.SearchSorted", |call| {
        let [sorted, values] = call.pair("x", "y");
        ensure!(sorted.rank()? == 1, "its sorted sequence is no vector");
        let side = match call.choice("side", &["left", "right"])? {
            "left" => Side::Left,
            _ => Side::Right,
        };
        let places = search_sorted(sorted.expand_dims(0), values.reshape(&[1, -1]), side);
        Ok(places.reshape_like(values))
    })
    .takes("x y"),
];

/// `result`, unless one operand is NaN. Then it is the other.
fn skipping_nan<'a>(result: Val<'a>, x: Val<'a>, y: Val<'a>) -> Val<'a> {
    result.when(x.equal(x), y).when(y.equal(y), x)
}

/// The reciprocal tells -0 from 0.
fn has_sign_bit(x: Val) -> Val {
    let x = x.to_f32();
    x.less(0) | (1.0 / x).less(0)
}

fn power_of_two(exponent: Val) -> Val {
    exponent
        .cx
        .float(2.0)
        .binary(Binary::Pow, exponent.to_f32())
}

/// The first condition that holds decides.
fn select(call: Call) -> Result<Val> {
    let conditions = call.tensors("condlist");
    let mut choices = call.tensors("choicelist");
    ensure!(
        conditions.len() == choices.len(),
        "it has not one choice for each condition"
    );
    choices.push(call.optional_tensor("default").unwrap_or(call.cx.int(0)));
    let choices = promote(&choices);
    let mut y = choices[conditions.len()];
    for (condition, choice) in conditions.into_iter().zip(choices).rev() {
        y = logic::select(truth(condition), choice, y);
    }
    Ok(y)
}

fn is_in(call: Call) -> Result<Val> {
    let [x, members] = call.pair("x", "y");
    let matches = x.expand_dims(-1).equal(members.flatten());
    let is_member = matches.reduce(Reduce::Any, &[x.rank()?]);
    if call.get("invert", false) {
        return Ok(is_member.unary(Unary::LogicalNot));
    }
    Ok(is_member)
}
