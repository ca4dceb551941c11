//! Arithmetic and comparison on two quantized operands.

use tflc_ir::op::{Activation, Binary, Compare};
use tflc_ir::{DType, Tensor, ensure};

use super::{Code, codes, from_codes};
use crate::call::Call;
use crate::fixed::functions::reciprocal;
use crate::fixed::{Multiplier, high_product};
use crate::kernels::binary::{judge, pairing};
use crate::kernels::float_clamp;
use crate::{Kernels, Result};

pub fn run(call: &Call, kind: Binary, activation: Activation) -> Result<Tensor> {
    let (a, b, to) = (call.code(0)?, call.code(1)?, call.result_code()?);
    let (left, right) = (codes(call.input(0))?, codes(call.input(1))?);
    let (clamp, mut out) = (to.clamp(float_clamp(activation)), vec![0; call.shape.iter().product()]);
    let (lowest, highest) = (clamp.min - to.zero_point, clamp.max - to.zero_point);
    // `$steps` takes and gives steps from zero.
    macro_rules! zip {
        ($steps:expr) => {{
            let steps = $steps;
            pairing(call).zip(&left, &right, &mut out, move |x, y| {
                let steps: i32 = steps(i32::from(x) - a.zero_point, i32::from(y) - b.zero_point);
                (steps.max(lowest).min(highest) + to.zero_point) as i16
            })
        }};
    }
    // Micro forms these factors in f64, and LiteRT in f32.
    let ratio = |first: f32, second: f32| match call.context.kernels {
        Kernels::Litert => Multiplier::new(first * second / to.scale),
        Kernels::Micro => Multiplier::new(f64::from(first) * f64::from(second) / f64::from(to.scale)),
    };
    match kind {
        Binary::Add | Binary::Sub => {
            let bits = if a.dtype == DType::I16 { 15 } else { 20 };
            let (step, [first, second]) = common_scale(a, b, bits);
            let (rescale, sign) =
                (Multiplier::new(step / f64::from(to.scale)), if kind == Binary::Add { 1 } else { -1 });
            zip!(move |x: i32, y: i32| rescale.apply(first.apply(x << bits) + sign * second.apply(y << bits)));
        }
        Binary::Mul => {
            let rescale = ratio(a.scale, b.scale);
            zip!(move |x: i32, y: i32| rescale.apply(x.wrapping_mul(y)));
        }
        Binary::Maximum | Binary::Minimum => {
            let greatest = kind == Binary::Maximum;
            pairing(call).zip(&left, &right, &mut out, move |x, y| if greatest { x.max(y) } else { x.min(y) });
        }
        _ => {
            let rare: Box<dyn Fn(i32, i32) -> i32 + Sync> = match kind {
                Binary::SquaredDifference => squared_difference(a, b, to),
                Binary::Prelu => {
                    let (positive, negative) = (ratio(a.scale, 1.0), ratio(a.scale, b.scale));
                    Box::new(
                        move |x, slope| if x >= 0 { positive.apply(x) } else { negative.apply(x.wrapping_mul(slope)) },
                    )
                }
                Binary::Div => {
                    ensure!(right.iter().all(|&code| i32::from(code) != b.zero_point), "a divisor is zero");
                    let rescale = Multiplier::new(a.scale / (b.scale * to.scale));
                    Box::new(move |x, y| divide(x * y.signum(), y.abs(), rescale))
                }
                _ => return Err(call.unsupported()),
            };
            zip!(rare);
        }
    }
    from_codes(to.dtype, call.shape, out)
}

/// A scale with `bits` more precision than either, and the factors that bring each operand there after a shift by `bits`.
fn common_scale(a: Code, b: Code, bits: i32) -> (f64, [Multiplier; 2]) {
    let twice_largest = 2.0 * f64::from(a.scale.max(b.scale));
    (twice_largest / f64::from(1 << bits), [a, b].map(|code| Multiplier::new(f64::from(code.scale) / twice_largest)))
}

fn squared_difference(a: Code, b: Code, to: Code) -> Box<dyn Fn(i32, i32) -> i32 + Sync> {
    let bits = if a.dtype == DType::I16 { 0 } else { 7 };
    let (step, [first, second]) = common_scale(a, b, bits);
    let rescale = Multiplier::new(step * step / f64::from(to.scale));
    Box::new(move |x, y| rescale.apply((first.apply(x << bits) - second.apply(y << bits)).wrapping_pow(2)))
}

fn divide(dividend: i32, divisor: i32, rescale: Multiplier) -> i32 {
    let (inverse, shift) = reciprocal(divisor, 31);
    let headroom = (dividend ^ (dividend >> 31)).leading_zeros() - 1;
    rescale.shifted(-shift - headroom as i32).apply(high_product(dividend << headroom, inverse))
}

/// Both sides are rounded to steps of 1/256, so close values can count as equal.
pub fn compare(call: &Call, kind: Compare) -> Result<Tensor> {
    let rounded = |operand: usize| -> Result<Vec<i32>> {
        let code = call.code(operand)?;
        let rescale = Multiplier::new(code.scale);
        Ok(codes(call.input(operand))?.iter().map(|&x| rescale.apply((i32::from(x) - code.zero_point) << 8)).collect())
    };
    let (left, right) = (rounded(0)?, rounded(1)?);
    judge(call, kind, &|a, b| left[a].partial_cmp(&right[b]))
}
