//! The interpreter of tflc.
