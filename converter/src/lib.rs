//! Import, legalization and fusion for tflc.
//!
//! This crate is internal to tflc. The stable API is the `tflc` crate.

mod builder;
mod fuse;
mod refusal;
mod rewrite;
