//! Calibration in shards, on several threads, and from files.

use crate::model::{Model, bytes, recipe, two_layers, unwatched};
use std::ops::{ControlFlow, Range};
use tflc_quant::{Calibration, Mode, QuantError, Statistics, calibrate, quantize};

fn shard(model: &Model, samples: Range<usize>) -> Statistics {
    let statistics = calibrate(model.module(), &model.samples[samples].to_vec(), &unwatched).unwrap();
    Statistics::from_bytes(&statistics.to_bytes()).unwrap()
}

#[test]
fn shards_give_the_model_of_one_pass() {
    let (model, recipe) = (two_layers(1), recipe(Mode::Int8));
    let mut merged = shard(&model, 4..6);
    merged.merge(&shard(&model, 0..4)).unwrap();
    assert_eq!(merged.to_bytes(), shard(&model, 0..6).to_bytes());
    let (from_shards, _) = quantize(model.module(), &recipe, Calibration::Statistics(&merged), &unwatched).unwrap();
    assert!(bytes(&from_shards) == bytes(&model.quantize(&recipe).unwrap().0));
}

#[test]
fn the_number_of_threads_changes_no_byte() {
    let model = two_layers(2);
    let on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| (bytes(&model.quantize(&recipe(Mode::Int8)).unwrap().0), shard(&model, 0..6).to_bytes()))
    };
    assert!(on(1) == on(3));
}

#[test]
fn statistics_of_other_weights_are_refused() {
    let (model, mut other) = (two_layers(1), shard(&two_layers(2), 0..2));
    let outcome = quantize(model.module(), &recipe(Mode::Int8), Calibration::Statistics(&other), &unwatched);
    assert!(matches!(outcome, Err(QuantError::OtherModel)));
    assert!(matches!(other.merge(&shard(&model, 0..2)), Err(QuantError::OtherModel)));
}

#[test]
fn a_newer_or_broken_file_is_refused_with_its_cause() {
    let text = String::from_utf8(shard(&two_layers(1), 0..1).to_bytes()).unwrap();
    let message = |text: &str| Statistics::from_bytes(text.as_bytes()).unwrap_err().to_string();
    assert!(message(&text.replace("\"version\":1", "\"version\":7")).contains("have version 7"));
    assert!(message(&text[..text.len() / 2]).contains("not a file of statistics"));
}

#[test]
fn calibration_can_be_cancelled() {
    let model = two_layers(1);
    let stop = |_: &str, done, _| if done < 2 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    assert!(matches!(calibrate(model.module(), &model.samples, &stop), Err(QuantError::Cancelled)));
}
