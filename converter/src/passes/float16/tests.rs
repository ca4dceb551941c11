//! Snapshots of the rewrites for float16. `testdata/oracle/test_gpu.py` runs such models on the GPU.

use std::ops::ControlFlow;

use insta::assert_snapshot;
use tflc_ir::op::{Binary, Compare, Reduce, Unary};
use tflc_ir::{DType, Module, Op, Tensor, ValueId, verify};
use tflc_quant::Calibration;

use super::{NO_SAMPLES, keep_in_range};
use crate::passes::testing::{Net, assert_same_results_on, before_and_after, module};

const SOFTMAX: Op = Op::Softmax { beta: 1.0 };

struct Outcome {
    module: Module,
    warnings: Vec<String>,
}

/// Runs the pass on a model whose input is 2x3, and checks that its results stay the same.
#[track_caller]
fn run(before: &Module, values: [f32; 6], is_calibrated: bool) -> Outcome {
    let inputs = vec![Tensor::from_vec(&[2, 3], values.to_vec()).unwrap()];
    let samples = vec![inputs.clone()];
    let calibration = if is_calibrated {
        Calibration::Data(&samples)
    } else {
        Calibration::None
    };
    let mut module = before.clone();
    let warnings = keep_in_range(&mut module, calibration, &|_, _, _| {
        ControlFlow::Continue(())
    });
    verify::module(&module).unwrap();
    assert_same_results_on(before, &module, &inputs);
    let warnings = warnings.unwrap();
    Outcome { module, warnings }
}

const LARGE: [f32; 6] = [900.0, -700.0, 30.0, 2.0, 5.0, -1.0];

/// The second row is wholly masked.
const LOGITS: [f32; 6] = [1.0, -2.0, 3.0, -1.0, -2.0, -3.0];

fn layer_norm(net: &mut Net, x: ValueId) -> ValueId {
    let mean = net.reduce_keeping_dims(Reduce::Mean, x, &[1]);
    let squares = net.op(Binary::SquaredDifference, &[x, mean]);
    let variance = net.reduce_keeping_dims(Reduce::Mean, squares, &[1]);
    let padded = net.with_scalar(Op::ADD, variance, 1e-3);
    let inverse = net.op(Unary::Rsqrt, &[padded]);
    net.op(Op::MUL, &[x, inverse])
}

#[test]
fn variance_is_rescaled() {
    let before = module(&[2, 3], layer_norm);
    let after = run(&before, LARGE, true);
    assert_eq!(after.warnings, [""; 0]);
    assert_snapshot!(before_and_after(&before, &after.module));
}

#[test]
fn small_values_are_left_alone() {
    let before = module(&[2, 3], layer_norm);
    assert_eq!(
        run(&before, LOGITS, true).module.to_string(),
        before.to_string()
    );
}

#[test]
fn logarithm_of_a_large_layer_is_rescaled() {
    let before = module(&[2, 3], |net, x| {
        let power = net.op(Op::MUL, &[x, x]);
        let bands = net.dense(power, 2);
        let magnitude = net.op(Unary::Abs, &[bands]);
        net.op(Unary::Log, &[magnitude])
    });
    let after = run(&before, LARGE, true);
    assert_eq!(after.warnings, [""; 0]);
    assert_snapshot!(before_and_after(&before, &after.module));
}

#[test]
fn an_output_that_overflows_is_named() {
    let before = module(&[2, 3], |net, x| net.op(Unary::Square, &[x]));
    let warnings = run(&before, LARGE, true).warnings;
    assert!(warnings[0].contains("overflow float16"), "{warnings:?}");
}

#[test]
fn mask_is_shrunk_without_samples() {
    let before = module(&[2, 3], |net, x| {
        let is_hidden = net.with_scalar(Compare::Less, x, 0.0);
        let mask = net.cast(is_hidden, DType::F32);
        let penalty = net.with_scalar(Op::MUL, mask, -1e9);
        let logits = net.op(Op::ADD, &[x, penalty]);
        net.op(SOFTMAX, &[logits])
    });
    let after = run(&before, LOGITS, false);
    assert_eq!(after.warnings, [NO_SAMPLES]);
    assert_snapshot!(before_and_after(&before, &after.module));
}

#[test]
fn selected_mask_is_shrunk() {
    let before = module(&[2, 3], |net, x| {
        let is_hidden = net.with_scalar(Compare::Less, x, 0.0);
        let lowest = net.splat(&[], f32::MIN.into());
        let logits = net.op(Op::SelectV2, &[is_hidden, lowest, x]);
        net.op(SOFTMAX, &[logits])
    });
    let after = run(&before, LOGITS, true);
    assert_eq!(after.warnings, [""; 0]);
    assert_snapshot!(before_and_after(&before, &after.module));
}

#[test]
fn a_fraction_times_a_huge_constant_is_no_mask() {
    let before = module(&[2, 3], |net, x| {
        let sharpened = net.with_scalar(Op::MUL, x, -1e6);
        net.op(SOFTMAX, &[sharpened])
    });
    let distances = [1e-6, 2e-6, 3e-6, 0.7, 0.8, 0.9];
    let warnings = run(&before, distances, true).warnings;
    assert!(warnings[0].contains("overflow float16"), "{warnings:?}");
}
