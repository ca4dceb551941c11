//! The TensorFlow and TFLite file schemas of tflc.
