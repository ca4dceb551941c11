//! Converts TensorFlow graphs to quantized TFLite models.
