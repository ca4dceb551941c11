//! The `tflc` binary, used as people use it.

mod bad_input;
mod check;
mod convert;
mod data;
mod debug;
mod diff;
mod faults;
mod sandbox;
mod tflite_convert;
