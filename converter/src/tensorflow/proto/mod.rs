//! Decodes TensorFlow's element types, shapes, attributes and tensor literals.
//!
//! Every real float type becomes float32, and a quantized type becomes the integer that it stores.

mod tensors;

use bytes::Bytes;
pub use tensors::tensor;
pub(super) use tensors::{from_bytes, from_strings};
use tflc_ir::{DType, Dim, Shape};
use tflc_schema::tensorflow::attr_value::Value;
use tflc_schema::tensorflow::{AttrEntry, DataType, NodeDef, TensorShapeProto};

type Result<T> = std::result::Result<T, String>;

/// TensorFlow 1 adds this to a type's code to mark a reference to a variable.
const REFERENCE_OFFSET: i32 = 100;

/// The TensorFlow type with this code. A reference counts as the type that it refers to.
pub fn data_type(code: i32) -> DataType {
    let code = if code > REFERENCE_OFFSET {
        code - REFERENCE_OFFSET
    } else {
        code
    };
    DataType::try_from(code).unwrap_or_default()
}

/// The element type that the TensorFlow type with this code is converted to.
pub fn dtype(code: i32) -> Result<DType> {
    use DataType::*;
    Ok(match data_type(code) {
        DtFloat | DtDouble | DtHalf | DtBfloat16 => DType::F32,
        DtComplex64 | DtComplex128 => DType::Complex64,
        DtInt8 | DtQint8 => DType::I8,
        DtInt16 | DtQint16 => DType::I16,
        DtInt32 | DtQint32 => DType::I32,
        DtInt64 => DType::I64,
        DtUint8 | DtQuint8 => DType::U8,
        DtUint16 | DtQuint16 => DType::U16,
        DtUint32 => DType::U32,
        DtUint64 => DType::U64,
        DtBool => DType::Bool,
        DtString => DType::String,
        other => {
            return Err(format!(
                "the element type {} has no TFLite form",
                other.as_str_name()
            ));
        }
    })
}

/// The name of the type, if [`dtype`] converts it to another precision.
pub fn changed_precision(code: i32) -> Option<&'static str> {
    match data_type(code) {
        DataType::DtHalf => Some("float16"),
        DataType::DtBfloat16 => Some("bfloat16"),
        DataType::DtDouble => Some("float64"),
        DataType::DtComplex128 => Some("complex128"),
        _ => None,
    }
}

/// The bytes that one element takes in a TensorFlow file.
pub(super) fn stored_element_size(code: i32) -> Result<usize> {
    Ok(match data_type(code) {
        DataType::DtHalf | DataType::DtBfloat16 => 2,
        DataType::DtDouble => 8,
        DataType::DtComplex128 => 16,
        _ => dtype(code)?.size(),
    })
}

/// A negative size is a dynamic dimension.
pub fn shape(proto: &TensorShapeProto) -> Shape {
    if proto.unknown_rank {
        return Shape::UNRANKED;
    }
    let sizes = proto.dim.iter().map(|dim| usize::try_from(dim.size));
    sizes
        .map(|size| size.map_or(Dim::DYNAMIC, Dim::Known))
        .collect()
}

/// The shape of a stored tensor, which has to be static and within the limits.
pub(super) fn static_shape(proto: Option<&TensorShapeProto>) -> Result<Vec<usize>> {
    let shape = proto.map_or(Shape::SCALAR, shape);
    shape.check_limits().map_err(|error| error.to_string())?;
    shape
        .sizes()
        .ok_or_else(|| format!("a stored tensor cannot have the dynamic shape {shape}"))
}

pub fn attribute<'a>(attributes: &'a [AttrEntry], name: &str) -> Option<&'a Value> {
    attribute_value(attributes.iter().find(|entry| entry.key == name)?)
}

pub fn attribute_value(entry: &AttrEntry) -> Option<&Value> {
    entry.value.as_ref()?.value.as_ref()
}

/// The shape that the attribute `name` gives to one of the node's outputs.
pub(super) fn output_shape(node: &NodeDef, name: &str, output: usize) -> Shape {
    shape_in_attribute(attribute(&node.attr, name), output)
}

/// Reads an attribute that holds one shape, or a list of shapes from which `index` picks.
pub(super) fn shape_in_attribute(attribute: Option<&Value>, index: usize) -> Shape {
    let proto = match attribute {
        Some(Value::Shape(proto)) => Some(proto),
        Some(Value::List(list)) => list.shape.get(index),
        _ => None,
    };
    proto.map_or(Shape::UNRANKED, shape)
}

/// The bytecode in an `XlaCallModule` node.
pub fn stablehlo_program(node: &NodeDef) -> Option<&Bytes> {
    match attribute(&node.attr, "module")? {
        Value::S(bytecode) if node.op == "XlaCallModule" => Some(bytecode),
        _ => None,
    }
}
