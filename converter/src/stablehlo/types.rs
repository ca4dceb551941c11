//! StableHLO's types, and the element types that hold their values in the converted model.

use std::sync::Arc;

use tflc_ir::{DType, Shape};

use crate::builder::Result;
use crate::refusal::Refusal;

#[derive(Clone, PartialEq)]
pub enum Type {
    Tensor(TensorType),
    /// An element type by itself.
    Element(Element),
    Token,
    /// A tuple, a function, or a type of another dialect.
    Other,
}

#[derive(Clone, PartialEq)]
pub struct TensorType {
    pub element: Element,
    pub shape: Shape,
}

#[derive(Clone, PartialEq)]
pub enum Element {
    /// A type that the converted model has too.
    Native(DType),
    Float16,
    Bfloat16,
    Float64,
    Complex128,
    /// An integer of 2 or 4 bits, which is held in a byte.
    SmallInt {
        bits: u32,
        signed: bool,
    },
    /// It is held as the real number that it stands for.
    Quantized(Arc<Quantization>),
    /// Holds what a message calls it.
    Unsupported(&'static str),
}

/// `real = scale * (stored - zero_point)`.
#[derive(PartialEq)]
pub struct Quantization {
    pub storage: Element,
    /// One scale, or one for each index along `axis`.
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
    pub axis: Option<usize>,
    pub min: i64,
    pub max: i64,
}

impl Type {
    pub fn tensor(&self) -> Result<&TensorType> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            _ => Err(Refusal::unsupported_without_help(
                "has an operand or a result that is not a tensor",
            )),
        }
    }

    /// The type of the tensor that holds such a value in the converted model.
    pub fn converted(&self) -> Result<tflc_ir::Type> {
        let tensor = self.tensor()?;
        Ok(tflc_ir::Type::new(
            tensor.element.dtype()?,
            tensor.shape.clone(),
        ))
    }

    pub fn quantization(&self) -> Option<&Quantization> {
        match &self.tensor().ok()?.element {
            Element::Quantized(quantization) => Some(quantization),
            _ => None,
        }
    }
}

impl Element {
    pub fn dtype(&self) -> Result<DType> {
        Ok(match self {
            Self::Native(dtype) => *dtype,
            Self::Float16 | Self::Bfloat16 | Self::Float64 | Self::Quantized(_) => DType::F32,
            Self::Complex128 => DType::Complex64,
            Self::SmallInt { signed: true, .. } => DType::I8,
            Self::SmallInt { signed: false, .. } => DType::U8,
            Self::Unsupported(name) => {
                return Err(Refusal::unsupported(
                    format!("uses {name}, which TFLite does not have"),
                    "export the model in float32, and let tflc quantize it",
                ));
            }
        })
    }

    /// What the user should know if this type is computed in another precision.
    pub fn note_on_precision(&self) -> Option<&'static str> {
        Some(match self {
            Self::Float16 => "float16 values are held and computed as float32",
            Self::Bfloat16 => "bfloat16 values are held and computed as float32",
            Self::Float64 => "float64 values are held and computed as float32",
            Self::Complex128 => "complex128 values are held and computed as complex64",
            _ => return None,
        })
    }
}
