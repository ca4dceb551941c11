//! Turns the JSON value of `--constant NAME=JSON` into a tensor.

use serde_json::Value as Json;
use tflc_ir::{DType, Shape, Tensor};

/// A float such as `3.0` counts as an integer up to this magnitude, below which it is exact.
const MAX_WHOLE_FLOAT: f64 = 1e15;

/// The element type for a value whose tensor has no declared type.
pub fn natural_dtype(value: &Json) -> DType {
    match value {
        Json::Array(items) => items.first().map_or(DType::F32, natural_dtype),
        Json::Bool(_) => DType::Bool,
        Json::String(_) => DType::String,
        _ if value.is_i64() => DType::I32,
        _ => DType::F32,
    }
}

/// Converts nested lists that have the `expected` shape, or one scalar that fills all of it.
pub fn to_tensor(value: &Json, dtype: DType, expected: &Shape) -> Result<Tensor, String> {
    let (shape, elements) = flatten(value)?;
    let tensor = encode_elements(&shape, &elements, dtype)?;
    if expected.admits(&shape) {
        return Ok(tensor);
    }
    match expected.sizes() {
        Some(sizes) if shape.is_empty() => tensor.splat(&sizes).map_err(|error| error.to_string()),
        _ => Err(format!(
            "the value has shape {}, and the tensor {expected}",
            Shape::fixed(&shape)
        )),
    }
}

/// Returns the shape of nested lists, and their elements in row-major order.
pub fn flatten(value: &Json) -> Result<(Vec<usize>, Vec<&Json>), String> {
    let mut shape = Vec::new();
    let mut level = vec![value];
    while let Some(Json::Array(first)) = level.first() {
        let length = first.len();
        let mut next_level = Vec::new();
        for list in level {
            match list.as_array() {
                Some(items) if items.len() == length => next_level.extend(items),
                _ => return Err("its lists differ in length".to_owned()),
            }
        }
        shape.push(length);
        level = next_level;
    }
    Ok((shape, level))
}

fn encode_elements(shape: &[usize], elements: &[&Json], dtype: DType) -> Result<Tensor, String> {
    let tensor = if dtype == DType::String {
        let mut strings = Vec::new();
        for element in elements {
            let text = element.as_str().ok_or_else(|| wrong_type(element, dtype))?;
            strings.push(text.to_owned().into());
        }
        Tensor::from_strings(shape, strings)
    } else {
        let mut bytes = Vec::new();
        for element in elements {
            let bits = number_bits(element, dtype).ok_or_else(|| wrong_type(element, dtype))?;
            // In little-endian order, a narrower type is the first bytes.
            bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        }
        Tensor::from_raw(dtype, shape, bytes)
    };
    tensor.map_err(|error| error.to_string())
}

fn wrong_type(element: &Json, dtype: DType) -> String {
    format!("{element} is not a value of type {dtype}")
}

/// The bits of `element` as a `dtype`, or `None` if that type cannot hold it.
fn number_bits(element: &Json, dtype: DType) -> Option<i64> {
    match (dtype, element) {
        // A complex number gets an imaginary part of zero from the upper bits.
        (DType::F32 | DType::Complex64, _) => Some((element.as_f64()? as f32).to_bits().into()),
        (DType::Bool, Json::Bool(flag)) => Some(i64::from(*flag)),
        (DType::Bool, _) => as_integer(element).filter(|number| (0..=1).contains(number)),
        _ => {
            let (min, max) = dtype.integer_range()?;
            as_integer(element).filter(|number| (min..=max).contains(number))
        }
    }
}

fn as_integer(element: &Json) -> Option<i64> {
    if let Some(integer) = element.as_i64() {
        return Some(integer);
    }
    let float = element.as_f64()?;
    (float.fract() == 0.0 && float.abs() < MAX_WHOLE_FLOAT).then_some(float as i64)
}
