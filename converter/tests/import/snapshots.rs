//! The IR that recorded programs are translated to, before any fusion.
//!
//! `testdata/generate/record_programs.py` has the TensorFlow source of each. After an intended
//! change, `INSTA_UPDATE=always cargo test --test import` rewrites the files in `snapshots/`.

use insta::assert_snapshot;
use tflc_converter::import::{ImportOptions, ModelFile, import};
use tflc_ir::Module;

use crate::record::Record;

fn translate_with(program: &str, adjust: impl FnOnce(&mut ImportOptions)) -> Module {
    let record = Record::load(program);
    let mut options = record.options();
    adjust(&mut options);
    let ModelFile::Source(model) = record.open().unwrap() else {
        panic!("{program} is no TensorFlow model");
    };
    import(model.as_ref(), &options).unwrap().module
}

fn translate(program: &str) -> Module {
    translate_with(program, |_| {})
}

#[test]
fn functional_if() {
    assert_snapshot!(translate("cond_two_results"));
}

#[test]
fn switch_and_merge_become_an_if() {
    assert_snapshot!(translate("cond_two_results_v1"));
}

#[test]
fn case_becomes_nested_ifs() {
    assert_snapshot!(translate("case_with_default"));
}

#[test]
fn nested_frames_become_nested_whiles() {
    assert_snapshot!(translate("loop_nested_v1"));
}

#[test]
fn loop_variable_that_grows() {
    assert_snapshot!(translate("loop_grows"));
}

#[test]
fn ragged_tensor_array() {
    assert_snapshot!(translate("array_ragged"));
}

#[test]
fn variables_in_control_flow() {
    assert_snapshot!(translate("state_in_control_flow"));
}

#[test]
fn variables_that_no_output_needs_are_removed() {
    assert_snapshot!(translate("state_that_no_output_needs"));
}

#[test]
fn signatures_that_share_a_variable() {
    assert_snapshot!(translate("signatures_share_state"));
}

#[test]
fn lookup_tables() {
    assert_snapshot!(translate("tables"));
}

#[test]
fn lstm_as_a_loop() {
    let module = translate_with("dynamic_rnn_basic_lstm", |options| {
        options.keep_lstm_loops = true
    });
    assert_snapshot!(module);
}

#[test]
fn lstm_unrolled() {
    assert_snapshot!(translate("dynamic_rnn_basic_lstm"));
}

#[test]
fn lstm_fused() {
    assert_snapshot!(translate_with("keras3_lstm_stacked", |options| options
        .fuse_lstm =
        true));
}

#[test]
fn only_signatures_that_are_the_same_function_share_a_graph() {
    let options = ImportOptions::default();
    let same = Record::load("keras3_export").convert(&options).unwrap();
    assert_eq!(same.signatures.len(), 2);
    assert_eq!(same.signature_graphs().len(), 1);

    let different = Record::load("signatures_share_state")
        .convert(&options)
        .unwrap();
    assert_eq!(different.signature_graphs().len(), 2);
}
