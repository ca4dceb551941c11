//! Converts a sample to the type of the input that it feeds, and checks its values.

use std::ops::RangeInclusive;

use tflc_ir::{Bool, DType, Tensor, Type};

use crate::{Error, Result};

/// Converts a sample to the type of the input. Nothing is lost but a float's precision.
///
/// A quantized input takes integers of its own type as they are, and quantizes any other numbers.
pub fn to_input_type(sample: Tensor, input: &Type) -> Result<Tensor> {
    let from = sample.dtype();
    let to = input.dtype;
    if from == to {
        return Ok(sample);
    }
    let shape = sample.shape();
    let values = sample.to_f64s().map_err(|_| wrong_type(from, to))?;
    let converted = match to {
        DType::F32 => Tensor::from_vec(shape, values.iter().map(|&value| value as f32).collect()),
        DType::F64 => Tensor::from_vec(shape, values),
        DType::F16 => {
            Tensor::from_vec(shape, values.into_iter().map(half::f16::from_f64).collect())
        }
        DType::Complex64 => {
            let parts = values.iter().flat_map(|&real| [real as f32, 0.0]);
            Tensor::from_bytes(to, shape, parts.flat_map(f32::to_le_bytes).collect())
        }
        DType::Bool => {
            check_integers(&values, 0..=1, to)?;
            let flags = values.iter().map(|&value| Bool::from(value != 0.0));
            Tensor::from_vec(shape, flags.collect())
        }
        _ => {
            // The integers are known to be in range, so their low bytes hold them.
            let mut bytes = Vec::with_capacity(values.len() * to.size());
            for integer in to_integers(&sample, &values, input)? {
                bytes.extend_from_slice(&integer.to_le_bytes()[..to.size()]);
            }
            Tensor::from_bytes(to, shape, bytes.into())
        }
    };
    converted.map_err(|_| wrong_type(from, to))
}

/// The elements for an integer input. `values` are those of `sample`.
fn to_integers(sample: &Tensor, values: &[f64], input: &Type) -> Result<Vec<i64>> {
    let Some((min, max)) = input.dtype.integer_range() else {
        return Err(wrong_type(sample.dtype(), input.dtype));
    };
    if let Some((scale, zero_point)) = input.per_tensor() {
        return quantize(values, scale, zero_point, min..=max);
    }
    check_integers(values, min..=max, input.dtype)?;
    // Integers are taken from the sample itself, because a float64 does not hold every int64.
    match sample.to_i64s() {
        Ok(integers) => Ok(integers),
        Err(_) => Ok(values.iter().map(|&value| value as i64).collect()),
    }
}

fn check_integers(values: &[f64], range: RangeInclusive<i64>, to: DType) -> Result<()> {
    let range = *range.start() as f64..=*range.end() as f64;
    for value in values {
        if value.fract() != 0.0 || !range.contains(value) {
            let cause = format!("it holds {value}, but the input takes {to}");
            return Err(Error::data(cause));
        }
    }
    Ok(())
}

/// Computes `np.round(x / scale) + zero_point` in float32, as applications that feed a model do.
fn quantize(
    values: &[f64],
    scale: f32,
    zero_point: i32,
    range: RangeInclusive<i64>,
) -> Result<Vec<i64>> {
    if values.iter().any(|value| value.is_nan()) {
        return Err(Error::data(
            "it holds NaN, which a quantized input cannot take",
        ));
    }
    let quantized = values.iter().map(|&value| {
        let rounded = (value as f32 / scale).round_ties_even() as i64;
        let shifted = rounded.saturating_add(zero_point.into());
        shifted.clamp(*range.start(), *range.end())
    });
    Ok(quantized.collect())
}

fn wrong_type(from: DType, to: DType) -> Error {
    Error::data(format!("it holds {from} values, but the input takes {to}"))
}

/// Refuses NaN and infinity.
pub fn check_finite(sample: &Tensor) -> Result<()> {
    let Ok(values) = sample.values::<f32>() else {
        return Ok(());
    };
    if tflc_runtime::all_finite(&values) {
        return Ok(());
    }
    let has_nan = values.iter().any(|value| value.is_nan());
    let found = if has_nan { "NaN" } else { "infinity" };
    Err(Error::data(format!("it holds {found}"))
        .help("remove the sample, or fix the code that prepares it"))
}

#[cfg(test)]
mod tests {
    use tflc_ir::{Quant, Shape};

    use super::*;

    #[test]
    fn conversions_lose_nothing() {
        let input = Type::new(DType::I16, Shape::UNRANKED);
        let converted = to_input_type(Tensor::vector(vec![-3.0, 300.0]), &input).unwrap();
        assert_eq!(converted, Tensor::vector(vec![-3i16, 300]));

        for no_int16 in [
            Tensor::scalar(0.5f32),
            Tensor::scalar(f32::NAN),
            Tensor::scalar(40_000i64),
        ] {
            let error = to_input_type(no_int16, &input).unwrap_err();
            assert!(error.to_string().contains("the input takes int16"));
        }
    }

    #[test]
    fn a_quantized_input_takes_real_or_quantized_values() {
        let quant = Quant::PerTensor {
            scale: 0.5,
            zero_point: 3,
        };
        let input = Type::quantized(DType::I8, Shape::UNRANKED, quant);
        let real = Tensor::vector(vec![1.25f32, 1e30, -99.0]);
        let quantized = Tensor::vector(vec![5i8, 127, -128]);
        assert_eq!(to_input_type(real, &input).unwrap(), quantized);
        assert_eq!(to_input_type(quantized.clone(), &input).unwrap(), quantized);
    }
}
