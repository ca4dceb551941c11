//! Tests of the importer on whole models. `programs.rs` is a test target of its own.

mod attributes;
mod bad_files;
mod blockers;
mod limits;
mod lstms;
mod mutations;
#[expect(
    dead_code,
    reason = "only the `programs` target checks the recorded operators"
)]
mod record;
mod snapshots;
mod support;
mod text_graph;
