//! Decodes ONNX's element types, shapes and tensors.

use bytes::Bytes;
use half::{bf16, f16};
use tflc_ir::limits::MAX_DECODED_GROWTH;
use tflc_ir::shape::element_count;
use tflc_ir::{DType, Dim, Shape, Tensor, ensure};
use tflc_schema::onnx::tensor_proto::DataType;
use tflc_schema::onnx::tensor_shape_proto::dimension::Value as Size;
use tflc_schema::onnx::{SparseTensorProto, TensorProto, ValueInfoProto, type_proto};

use super::external::{ExternalFiles, is_external};
use crate::builder::blockers::{Failure, Result};
use crate::refusal::Refusal;

fn data_type(code: i32) -> DataType {
    DataType::try_from(code).unwrap_or(DataType::Undefined)
}

/// The type that holds the elements of the ONNX type `code`. All floats become float32.
pub fn dtype(code: i32) -> Result<DType, Refusal> {
    Ok(match data_type(code) {
        DataType::Float | DataType::Float16 | DataType::Bfloat16 | DataType::Double => DType::F32,
        DataType::Int4 => DType::I4,
        DataType::Int8 => DType::I8,
        DataType::Int16 => DType::I16,
        DataType::Int32 => DType::I32,
        DataType::Int64 => DType::I64,
        DataType::Uint4 | DataType::Uint8 => DType::U8,
        DataType::Uint16 => DType::U16,
        DataType::Uint32 => DType::U32,
        DataType::Uint64 => DType::U64,
        DataType::Bool => DType::Bool,
        DataType::String => DType::String,
        DataType::Undefined => {
            return Err(Refusal::Invalid(format!("{code} is no element type")));
        }
        other => {
            let name = other.as_str_name().to_lowercase();
            let cause = format!("has elements of type {name}, which TFLite cannot compute in");
            return Err(Refusal::unsupported(cause, "export the model in float32"));
        }
    })
}

/// The name of a float type that is converted to float32.
pub fn changed_precision(code: i32) -> Option<&'static str> {
    match data_type(code) {
        DataType::Float16 => Some("float16"),
        DataType::Bfloat16 => Some("bfloat16"),
        DataType::Double => Some("float64"),
        _ => None,
    }
}

/// What a graph declares of a value, unless that is a sequence, a map or an optional.
pub fn tensor_type(info: &ValueInfoProto) -> Option<&type_proto::Tensor> {
    info.r#type.as_ref()?.tensor_type.as_ref()
}

/// Every dynamic dimension is unrelated to the others. Exporters reuse names such as `None` for
/// sizes that differ, and ONNX Runtime lets them.
pub fn shape(declared: &type_proto::Tensor) -> Shape {
    let Some(shape) = &declared.shape else {
        return Shape::UNRANKED;
    };
    let dims = shape.dim.iter().map(|dim| match dim.value {
        // Some exporters write -1 or 0 for a dynamic dimension.
        Some(Size::DimValue(size)) if size > 0 => Dim::Known(size as usize),
        _ => Dim::DYNAMIC,
    });
    dims.collect()
}

/// Raw elements of a type that TFLite has stay a view of the file.
pub fn decode(proto: &TensorProto, files: &ExternalFiles) -> Result<Tensor> {
    let dtype = dtype(proto.data_type)?;
    let sizes = sizes(&proto.dims)?;
    if dtype == DType::String {
        return Ok(Tensor::from_strings(&sizes, proto.string_data.clone())?);
    }
    let stored_type = data_type(proto.data_type);
    let bits = stored_bits(stored_type, dtype);
    let count = element_count(&sizes)?;
    let needed = (count * bits).div_ceil(8);
    let bytes = if is_external(proto) {
        files.content(proto, needed)?
    } else if proto.raw_data.is_empty() {
        listed_bytes(proto, bits.div_ceil(8))
    } else {
        proto.raw_data.clone()
    };
    ensure!(
        bytes.len() == needed,
        "a tensor of shape {sizes:?} needs {needed} bytes, but has {}",
        bytes.len()
    );
    let floats = match stored_type {
        DataType::Float16 => to_floats(&bytes, |bits| f16::from_le_bytes(bits).to_f32()),
        DataType::Bfloat16 => to_floats(&bytes, |bits| bf16::from_le_bytes(bits).to_f32()),
        DataType::Double => to_floats(&bytes, |bits| f64::from_le_bytes(bits) as f32),
        DataType::Int4 | DataType::Uint4 => {
            let elements = unpack_nibbles(&bytes, count, dtype == DType::I4);
            return Ok(Tensor::from_raw(dtype, &sizes, elements)?);
        }
        _ => return Ok(Tensor::from_bytes(dtype, &sizes, bytes)?),
    };
    Ok(Tensor::from_vec(&sizes, floats)?)
}

/// The dense form of a sparse tensor.
pub fn decode_sparse(proto: &SparseTensorProto, files: &ExternalFiles) -> Result<Tensor> {
    let (Some(values), Some(indices)) = (&proto.values, &proto.indices) else {
        return Err(Failure::invalid("a sparse tensor lacks values or indices"));
    };
    let sizes = sizes(&proto.dims)?;
    let values = decode(values, files)?;
    let indices = decode(indices, files)?;
    let width = values.dtype().size();
    let byte_count = element_count(&sizes)? * width;
    ensure!(
        byte_count <= MAX_DECODED_GROWTH && values.dtype() != DType::String,
        "a sparse tensor may stand for at most {MAX_DECODED_GROWTH} bytes of numbers"
    );
    let flat_size = [byte_count / width];
    let indexed_sizes = if indices.rank() == 1 {
        &flat_size[..]
    } else {
        &sizes
    };
    ensure!(
        !indexed_sizes.is_empty() && indices.len() == values.len() * indexed_sizes.len(),
        "a sparse tensor needs one index for each value"
    );

    let mut dense = vec![0u8; byte_count];
    let indices = indices.to_i64s()?;
    let rows = indices.chunks(indexed_sizes.len());
    for (coordinates, value) in rows.zip(values.bytes().chunks(width)) {
        let mut position = 0;
        for (&coordinate, &size) in coordinates.iter().zip(indexed_sizes) {
            ensure!(
                (0..size as i64).contains(&coordinate),
                "the index {coordinate} lies outside its sparse tensor"
            );
            position = position * size + coordinate as usize;
        }
        dense[position * width..][..width].copy_from_slice(value);
    }
    Ok(Tensor::from_raw(values.dtype(), &sizes, dense)?)
}

fn sizes(dims: &[i64]) -> Result<Vec<usize>> {
    let sizes = dims.iter().map(|&size| usize::try_from(size));
    let sizes = sizes.collect::<Result<_, _>>();
    sizes.map_err(|_| Failure::invalid("a tensor has a negative size"))
}

fn stored_bits(stored_type: DataType, dtype: DType) -> usize {
    match stored_type {
        DataType::Int4 | DataType::Uint4 => 4,
        DataType::Float16 | DataType::Bfloat16 => 16,
        DataType::Double => 64,
        _ => 8 * dtype.size(),
    }
}

/// The raw form of elements that are given as a list of numbers, each of which has `width` bytes.
fn listed_bytes(proto: &TensorProto, width: usize) -> Bytes {
    let mut bytes = Vec::new();
    bytes.extend_from_slice(bytemuck::cast_slice(&proto.float_data));
    bytes.extend_from_slice(bytemuck::cast_slice(&proto.double_data));
    bytes.extend_from_slice(bytemuck::cast_slice(&proto.int64_data));
    // In little-endian order, a narrower type is the first bytes.
    for &number in &proto.int32_data {
        bytes.extend_from_slice(&i64::from(number).to_le_bytes()[..width]);
    }
    for number in &proto.uint64_data {
        bytes.extend_from_slice(&number.to_le_bytes()[..width]);
    }
    bytes.into()
}

fn to_floats<const WIDTH: usize>(bytes: &[u8], convert: impl Fn([u8; WIDTH]) -> f32) -> Vec<f32> {
    let (elements, _) = bytes.as_chunks();
    elements.iter().map(|&element| convert(element)).collect()
}

/// One byte for each of `count` four-bit integers. The low half of a byte comes first.
fn unpack_nibbles(bytes: &[u8], count: usize, is_signed: bool) -> Vec<u8> {
    let mut elements = Vec::with_capacity(2 * bytes.len());
    for &byte in bytes {
        for high_half in [byte << 4, byte] {
            elements.push(if is_signed {
                (high_half as i8 >> 4) as u8
            } else {
                high_half >> 4
            });
        }
    }
    elements.truncate(count);
    elements
}
