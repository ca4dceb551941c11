//! Tests of the importer on whole models. `programs.rs` is a test target of its own.

mod attributes;
mod bad_files;
mod blockers;
mod limits;
mod lstms;
mod mutations;
mod onnx_files;
mod onnx_graph;
mod onnx_graphs;
#[expect(
    dead_code,
    reason = "only the `programs` target checks the recorded operators"
)]
mod record;
mod snapshots;
mod support;
mod text_graph;
