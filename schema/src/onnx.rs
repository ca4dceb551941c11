//! ONNX's protobuf messages, generated from `proto/onnx/` at build time.
//!
//! Decode from a [`bytes::Bytes`], so that tensor contents stay views of it.

include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
