//! The `tflc` binary, used as people use it.
//!
//! `sandbox`, `faults` and `graphs` are what the tests share. Each other module tests one topic.

mod bad_input;
mod check;
mod convert;
mod data;
mod debug;
mod decoders;
mod diff;
mod faults;
mod gpu;
mod graphs;
mod help;
mod images;
mod inspect;
mod labels;
mod library;
mod metadata;
mod micro;
mod onnx_quantized;
mod outputs;
mod sandbox;
mod signatures;
mod tflite_convert;
mod tflite_input;
