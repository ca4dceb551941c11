//! Quantizing and dequantizing whole tensors, with per-tensor, per-axis or blockwise scales.
//!
//! ```text
//! quantized = clamp(round(real / scale) + zero_point)
//! real      = (quantized - zero_point) * scale
//! ```
//!
//! These follow `reference/quantize.h` and `reference/dequantize.h` in LiteRT's
//! `tflite/kernels/internal`.

use tflc_ir::{DType, Quant, Tensor, Type, ensure};

use super::cast::cast;
use super::numbers::Number;
use super::params::{fits_i16, to_i16s, type_range};
use super::shape::AxisSplit;
use crate::error::Result;
use crate::math::FLOAT_TO_INT_BIAS;
use crate::math::vector::{Truncate, map};

/// The quantization parameters of a tensor in memory order, whatever their granularity.
///
/// Each scale and zero point applies to `run_len` consecutive elements, and the lists repeat.
pub struct ScaleRuns {
    pub run_len: usize,
    pub scales: Vec<f32>,
    pub zero_points: Vec<i32>,
}

impl ScaleRuns {
    pub fn new(quant: &Quant, shape: &[usize]) -> Result<Self> {
        let len: usize = shape.iter().product();
        let mut runs = Self {
            run_len: len,
            scales: quant.scales().to_vec(),
            zero_points: quant.zero_points().to_vec(),
        };
        let count = match quant {
            Quant::PerTensor { .. } => 1,
            Quant::PerAxis { axis, .. } => {
                ensure!(
                    *axis < shape.len(),
                    "a tensor of rank {} has scales along axis {axis}",
                    shape.len()
                );
                runs.run_len = AxisSplit::new(shape, *axis).inner;
                shape[*axis]
            }
            Quant::Blockwise { block_size, scales } => {
                ensure!(
                    *block_size > 0 && len.is_multiple_of(*block_size),
                    "blocks of {block_size} do not divide shape {shape:?}"
                );
                runs.run_len = *block_size;
                runs.scales = cast(scales, DType::F32)?.values()?.into_owned();
                runs.zero_points = vec![0; runs.scales.len()];
                len / block_size
            }
        };
        ensure!(
            runs.scales.len() == count && runs.zero_points.len() == count,
            "shape {shape:?} needs {count} scales, not {}",
            runs.scales.len()
        );
        // An empty tensor has no runs, but slices cannot be cut into chunks of zero.
        runs.run_len = runs.run_len.max(1);
        Ok(runs)
    }

    fn dequantize<T: Copy + Into<i32>>(&self, values: &[T], reals: &mut [f32]) {
        self.for_each(values, reals, |run, out, scale, zero_point| {
            map(run, out, move |value| {
                value.into().wrapping_sub(zero_point) as f32 * scale
            });
        });
    }

    /// `T` has the width of `dtype`.
    fn quantize<T: Truncate>(&self, reals: &[f32], dtype: DType) -> Vec<T> {
        let range = type_range(dtype);
        let mut values = vec![T::zeroed(); reals.len()];
        self.for_each(reals, &mut values, |run, out, scale, zero_point| {
            map(run, out, move |real| {
                let rounded = (real / scale).round() + zero_point as f32;
                let clamped = rounded.max(range.min as f32).min(range.max as f32);
                // Reading the low bits of the sum vectorizes, which a saturating cast does not.
                T::truncate((clamped + FLOAT_TO_INT_BIAS).to_bits() as i32)
            });
        });
        values
    }

    /// Calls `convert` with each run of the input and of the output, its scale and its zero point.
    fn for_each<T, U>(
        &self,
        input: &[T],
        out: &mut [U],
        convert: impl Fn(&[T], &mut [U], f32, i32),
    ) {
        let runs = input.chunks(self.run_len).zip(out.chunks_mut(self.run_len));
        let params = self.scales.iter().zip(&self.zero_points).cycle();
        for ((input, out), (&scale, &zero_point)) in runs.zip(params) {
            convert(input, out, scale, zero_point);
        }
    }
}

/// The real values of a tensor of this type, as float32. For a type without scales this is a cast.
pub fn dequantize(tensor: &Tensor, ty: &Type) -> Result<Tensor> {
    to_floats(tensor, ty.quant.as_deref())
}

/// As [`dequantize`], given only the quantization parameters.
pub fn to_floats(tensor: &Tensor, quant: Option<&Quant>) -> Result<Tensor> {
    let quant = match quant {
        Some(quant) if tensor.dtype().is_integer() => quant,
        _ => return cast(tensor, DType::F32),
    };
    let runs = ScaleRuns::new(quant, tensor.shape())?;
    let mut reals = vec![0.0; tensor.len()];
    if tensor.dtype() == DType::I8 {
        runs.dequantize(&tensor.values::<i8>()?, &mut reals);
    } else if fits_i16(tensor.dtype()) {
        runs.dequantize(&to_i16s(tensor)?, &mut reals);
    } else {
        // A bias has more bits than an `f32` holds.
        runs.for_each(
            &tensor.to_f64s()?,
            &mut reals,
            |run, out, scale, zero_point| {
                for (out, value) in out.iter_mut().zip(run) {
                    *out = ((value - f64::from(zero_point)) * f64::from(scale)) as f32;
                }
            },
        );
    }
    Ok(Tensor::from_vec(tensor.shape(), reals)?)
}

/// Rounds a float32 tensor to this type, with ties away from zero. For a type without scales this
/// is a cast.
pub fn quantize(tensor: &Tensor, ty: &Type) -> Result<Tensor> {
    match ty.quant.as_deref() {
        Some(quant) => from_floats(tensor, ty.dtype, quant),
        None => cast(tensor, ty.dtype),
    }
}

/// As [`quantize`], given the element type and the quantization parameters.
pub fn from_floats(tensor: &Tensor, dtype: DType, quant: &Quant) -> Result<Tensor> {
    let runs = ScaleRuns::new(quant, tensor.shape())?;
    let reals = tensor.values::<f32>()?;
    if !fits_i16(dtype) {
        let mut values = vec![0; reals.len()];
        runs.for_each(&reals, &mut values, |run, out, scale, zero_point| {
            for (out, &real) in out.iter_mut().zip(run) {
                let centered = (f64::from(real) / f64::from(scale)).round();
                *out = i128::from_real(centered + f64::from(zero_point), dtype);
            }
        });
        return i128::write(dtype, tensor.shape(), &values);
    }

    if dtype.size() == 1 {
        let values = runs.quantize::<u8>(&reals, dtype);
        return Ok(Tensor::from_raw(dtype, tensor.shape(), values)?);
    }
    let values = runs.quantize::<i16>(&reals, dtype);
    Ok(Tensor::from_raw(dtype, tensor.shape(), values)?)
}
