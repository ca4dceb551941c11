//! The file schemas of TensorFlow, ONNX and TFLite, cut down to what tflc reads and writes.

// The generated owned types name their vectors and strings through this crate.
extern crate alloc;

#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod mediapipe_generated;
#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod metadata_generated;
pub mod onnx;
pub mod tensorflow;
#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod tflite_generated;

/// MediaPipe's part of the metadata, generated from `mediapipe.fbs` by `regenerate.sh`.
pub use mediapipe_generated::mediapipe;
/// The metadata inside a TFLite file, generated from `metadata.fbs` by `regenerate.sh`.
pub use metadata_generated::metadata;
/// The TFLite flatbuffer, generated from `tflite.fbs` by `regenerate.sh`.
pub use tflite_generated::tflite;
