//! Uniform quantized types.
//!
//! StableHLO defines an operator on quantized tensors as: dequantize, compute, and quantize to the
//! result's type. So such a tensor is held as floats behind a `FakeQuant` operator, from which the
//! quantizer takes the scales, as it does after quantization-aware training (QAT).

use std::sync::Arc;

use tflc_ir::op::{FakeQuantParams, Purpose, Ties};
use tflc_ir::{Op, Tensor};

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::stablehlo::types::Quantization;

/// Whether the type is that of a bias or a sum of products, which no TFLite activation has.
fn is_wide(quantization: &Quantization) -> bool {
    quantization.max - quantization.min > i64::from(u16::MAX)
}

/// Rounds real numbers to those that the type can hold.
///
/// A wide type is left alone. Its steps are those of the products that it sums, and a range there
/// would keep the bias and the layer's own rounding from fusing.
pub fn round<'a>(x: Val<'a>, quantization: &Quantization) -> Result<Val<'a>> {
    if is_wide(quantization) {
        return Ok(x);
    }
    let scales = quantization.scales.iter();
    let zero_points = quantization.zero_points.iter();
    Ok(x.unary(Op::FakeQuant(Arc::new(FakeQuantParams {
        scales: scales.map(|&scale| scale as f32).collect(),
        zero_points: zero_points.map(|&point| point as i32).collect(),
        axis: quantization.axis,
        quant_min: quantization.min as i32,
        quant_max: quantization.max as i32,
        ties: Ties::Even,
        block_size: None,
        purpose: Purpose::Training,
    }))))
}

/// Does the rounding that [`round`] leaves out.
pub fn round_if_wide<'a>(x: Val<'a>, quantization: &Quantization) -> Result<Val<'a>> {
    if !is_wide(quantization) {
        return Ok(x);
    }
    to_real(to_whole_floats(x, quantization)?, quantization)
}

pub fn to_real<'a>(stored: Val<'a>, quantization: &Quantization) -> Result<Val<'a>> {
    let parameters = Parameters::of(quantization, stored)?;
    Ok((stored.to_f32() - parameters.zero_point) * parameters.scale)
}

pub fn to_stored<'a>(real: Val<'a>, quantization: &Quantization) -> Result<Val<'a>> {
    Ok(to_whole_floats(real, quantization)?.cast(quantization.storage.dtype()?))
}

fn to_whole_floats<'a>(real: Val<'a>, quantization: &Quantization) -> Result<Val<'a>> {
    let parameters = Parameters::of(quantization, real)?;
    let rounded = (real / parameters.scale).round() + parameters.zero_point;
    Ok(rounded.clamp(quantization.min, quantization.max))
}

/// Float constants that broadcast against the quantized tensor.
struct Parameters<'a> {
    scale: Val<'a>,
    zero_point: Val<'a>,
}

impl<'a> Parameters<'a> {
    fn of(quantization: &Quantization, x: Val<'a>) -> Result<Self> {
        let scales = quantization.scales.iter().map(|&scale| scale as f32);
        let zero_points = quantization.zero_points.iter().map(|&point| point as f32);
        Ok(Self {
            scale: along(scales.collect(), quantization.axis, x)?,
            zero_point: along(zero_points.collect(), quantization.axis, x)?,
        })
    }
}

fn along(numbers: Vec<f32>, axis: Option<usize>, x: Val) -> Result<Val> {
    let vector = x.cx.constant(Tensor::vector(numbers));
    match axis {
        Some(axis) => Ok(vector.along_axis(x.axis(axis as i64)?, x.rank()?)),
        None => Ok(vector.reshape(&[])),
    }
}
