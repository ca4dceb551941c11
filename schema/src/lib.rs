//! The file schemas of TensorFlow, ONNX and TFLite, cut down to what tflc reads and writes.

#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod metadata_generated;
pub mod onnx;
pub mod tensorflow;
#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod tflite_generated;

/// The metadata inside a TFLite file, generated from `metadata.fbs` by `regenerate.sh`.
pub use metadata_generated::metadata;
/// The TFLite flatbuffer, generated from `tflite.fbs` by `regenerate.sh`.
pub use tflite_generated::tflite;
