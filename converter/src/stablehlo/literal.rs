//! Decodes the elements of a constant.
//!
//! A file stores them in little-endian order, or stores one element that stands for all. Booleans
//! are packed eight to a byte. A quantized constant is decoded to the integers that it stores.

use half::{bf16, f16};
use tflc_ir::{DType, Tensor, ensure};

use super::program::Literal;
use super::types::Element;
use crate::builder::Result;
use crate::refusal::Refusal;

/// Whether a literal stores more than any one element takes, and so is no splat.
pub fn is_large(literal: &Literal) -> bool {
    literal.data.len() > size_of::<[f64; 2]>()
}

pub fn decode(literal: &Literal) -> Result<Tensor> {
    let ty = literal.ty.tensor()?;
    let Some(sizes) = ty.shape.sizes() else {
        return Err(Refusal::Invalid("a constant has a dynamic shape".into()));
    };
    let element = match &ty.element {
        Element::Quantized(quantization) => &quantization.storage,
        other => other,
    };
    let dtype = element.dtype()?;
    let count: usize = sizes.iter().product();
    if count == 0 {
        return Ok(Tensor::full(dtype, &sizes, 0.0)?);
    }
    if dtype == DType::Bool {
        return booleans(&literal.data, &sizes);
    }

    let is_splat = literal.data.len() == stored_width(element, dtype);
    if is_splat {
        return Ok(numbers(literal, element, &[])?.splat(&sizes)?);
    }
    numbers(literal, element, &sizes)
}

/// The bytes that one element takes in the file.
fn stored_width(element: &Element, dtype: DType) -> usize {
    match element {
        Element::Float16 | Element::Bfloat16 => 2,
        Element::Float64 | Element::Complex128 => 2 * dtype.size(),
        _ => dtype.size(),
    }
}

fn numbers(literal: &Literal, element: &Element, sizes: &[usize]) -> Result<Tensor> {
    let dtype = element.dtype()?;
    let data = &literal.data;
    let tensor = match *element {
        Element::Float16 => {
            let floats = to_floats(data, |bytes| f16::from_le_bytes(bytes).to_f32());
            Tensor::from_raw(dtype, sizes, floats)
        }
        Element::Bfloat16 => {
            let floats = to_floats(data, |bytes| bf16::from_le_bytes(bytes).to_f32());
            Tensor::from_raw(dtype, sizes, floats)
        }
        Element::Float64 | Element::Complex128 => {
            let floats = to_floats(data, |bytes| f64::from_le_bytes(bytes) as f32);
            Tensor::from_raw(dtype, sizes, floats)
        }
        Element::SmallInt { bits, signed } => {
            let widened = data.iter().map(|&byte| widen(byte, bits, signed));
            Tensor::from_raw(dtype, sizes, widened.collect())
        }
        _ => Tensor::from_bytes(dtype, sizes, data.clone()),
    };
    Ok(tensor?)
}

fn to_floats<const N: usize>(data: &[u8], convert: impl Fn([u8; N]) -> f32) -> Vec<f32> {
    let (elements, _) = data.as_chunks::<N>();
    elements.iter().map(|&bytes| convert(bytes)).collect()
}

/// Extends the low `bits` of a byte over all of it.
fn widen(byte: u8, bits: u32, signed: bool) -> u8 {
    let unused = u8::BITS - bits;
    let at_top = byte << unused;
    if signed {
        (at_top.cast_signed() >> unused).cast_unsigned()
    } else {
        at_top >> unused
    }
}

fn booleans(data: &[u8], sizes: &[usize]) -> Result<Tensor> {
    let count: usize = sizes.iter().product();
    let is_packed = data.len() == count.div_ceil(8);
    if let [byte] = *data
        && (!is_packed || count == 1)
    {
        return Ok(Tensor::full(DType::Bool, sizes, byte.into())?);
    }

    // Some releases of StableHLO wrote a byte for each element.
    ensure!(
        is_packed || data.len() == count,
        "{count} booleans cannot take {} bytes",
        data.len()
    );
    let elements: Vec<u8> = if is_packed {
        (0..count).map(|i| data[i / 8] >> (i % 8) & 1).collect()
    } else {
        data.iter().map(|&byte| u8::from(byte != 0)).collect()
    };
    Ok(Tensor::from_raw(DType::Bool, sizes, elements)?)
}
