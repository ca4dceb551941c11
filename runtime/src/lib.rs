//! The interpreter of tflc. It folds constants, runs models for calibration, and predicts what
//! LiteRT and TFLite Micro compute.
//!
//! Each module uses only those below it in this table.
//!
//! | Module | Holds |
//! |---|---|
//! | `session` | Running graphs: control flow, variables, samples on several threads |
//! | `program` | A module prepared for running: its schedule and its packed weights |
//! | `kernels`, `defer` | One kernel for each operator, and lazy forms of two of them |
//! | `call` | What a kernel receives: checked operands and the types of its results |
//! | `weights` | The weights of a layer, rearranged for the matrix kernels |
//! | `values` | Reading, writing, casting and quantizing the elements of tensors |
//! | `fixed` | The fixed-point arithmetic of the runtimes |
//! | `math` | Tuned loops on plain slices |
//!
//! This crate is internal to tflc. The stable API is the `tflc` crate.

mod call;
mod defer;
mod error;
mod fixed;
mod flavor;
mod kernels;
mod math;
mod program;
mod session;
mod values;
mod weights;

pub use defer::defer;
pub use error::{BoxError, Error, Result};
pub use flavor::Kernels;
pub use kernels::evaluate;
pub use math::FLOAT_TO_INT_BIAS;
pub use math::gemm::{Matrix, Wanted, matmul};
pub use math::memory::Memory;
pub use math::simd::{vectorized, widely_vectorized};
pub use math::transpose::transpose_values;
pub use math::vector::{all_finite, map, min_max};
pub use program::Program;
pub use session::{Observer, Samples, Session};
pub use values::buffer::OutputBuffer;
pub use values::quantize::{dequantize, quantize};
