//! The interpreter of tflc.

pub mod math;
