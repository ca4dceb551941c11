//! The interpreter of tflc. It folds constants, calibrates, and predicts what LiteRT and TFLite Micro compute.
//!
//! This crate is internal to tflc. The stable API is the `tflc` crate.

mod call;
mod defer;
mod draft;
mod error;
mod fixed;
mod kernels;
mod math;
mod numbers;
mod program;
mod resources;
mod samples;
mod session;

pub use defer::defer;
pub use error::{BoxError, Error, Result};
pub use kernels::{dequantize, evaluate, quantize};
pub use math::gemm::{Matrix, matmul};
pub use math::simd::vectorized;
pub use math::vector::min_max;
pub use program::{Kernels, Program};
pub use samples::Samples;
pub use session::{Observer, Session};
