//! Measures of how far a tensor is from its reference.
//!
//! - [`Noise`] gives the signal-to-quantization-noise ratio (SQNR) of any two arrays.
//! - [`WorstPart`] is the SQNR of the part of a model's output that suffered most.
//! - [`Closeness`] holds both, with the top-1 agreement and the largest absolute error.
//! - [`Answers`] lists the class that a classifier picks for each sample.
//!
//! Each is a running sum: measure one sample at a time, and merge the results.

mod answers;
mod closeness;
mod elements;
mod noise;
mod worst_part;

use tflc_ir::{Tensor, Type};
use tflc_runtime::dequantize;

pub use answers::{Answer, AnswerForm, Answers, Choice};
pub use closeness::Closeness;
pub use noise::{EXACT_DB, Noise, brief, decibels};
pub use worst_part::{DEFAULT_FLOOR_DB, OutputKind, Part, PartSums, WorstPart};

/// The real values of a tensor of this type: dequantized to float32 if it is quantized, and
/// otherwise the tensor itself.
pub fn real(tensor: &Tensor, ty: &Type) -> tflc_runtime::Result<Tensor> {
    if is_quantized(ty) && tensor.dtype() == ty.dtype {
        dequantize(tensor, ty)
    } else {
        Ok(tensor.clone())
    }
}

/// Whether a type holds quantized integers. Some converters leave scales on float tensors, where
/// they mean nothing.
pub fn is_quantized(ty: &Type) -> bool {
    ty.quant.is_some() && ty.dtype.is_integer()
}
