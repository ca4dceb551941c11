//! Calibration and quantization for tflc.
