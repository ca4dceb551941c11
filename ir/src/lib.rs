//! The graph of TFLite operators that tflc works on.
