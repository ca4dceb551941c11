//! Import, legalization and fusion for tflc.
