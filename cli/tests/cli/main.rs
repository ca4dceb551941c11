//! The `tflc` binary, used as people use it.

mod bad_input;
mod convert;
mod data;
mod sandbox;
mod tflite_convert;
