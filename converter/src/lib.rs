//! Converts a model from its source format to the IR of a `.tflite` file.
//!
//! | Module | Job |
//! |---|---|
//! | [`import`] | Detects a file's format, and calls that format's front end |
//! | `tensorflow` | The TensorFlow front end |
//! | `keras` | The Keras front end |
//! | `onnx` | The ONNX front end |
//! | `stablehlo` | The StableHLO front end, for JAX and PyTorch/XLA |
//! | `tflite` | Takes a `.tflite` file as the source of a conversion |
//! | `frontend` | The options, errors and file access that all front ends share |
//! | `builder` | Builds the IR for a front end or a pass, and knows no source format |
//! | `passes`, `rewrite` | Canonicalize, fuse and legalize the IR |
//! | `pipeline` | Runs the phases of a conversion in order |
//!
//! This crate is internal to tflc. The stable API is the `tflc` crate.

mod builder;
mod error;
mod frontend;
pub mod import;
mod keras;
mod onnx;
mod passes;
mod pipeline;
mod refusal;
mod rewrite;
mod stablehlo;
mod tensorflow;
mod tflite;

pub use error::Error;
pub use onnx::lowered_operators as lowered_onnx_operators;
pub use passes::fuse::{Declined, explain as explain_fusions};
pub use passes::int32_ports::narrow_ports;
pub use passes::layout::MovedPorts;
pub use pipeline::{Phase, Pipeline};
pub use tensorflow::ops::lowered_operators;
