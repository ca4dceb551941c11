//! A snapshot of each fast form, which has to give the results of the plain one.
//!
//! `testdata/oracle/test_fast_forms.py` runs the same forms in LiteRT.

use std::ops::ControlFlow;

use insta::assert_snapshot;
use tflc_ir::contract::accumulator::GreatestSums;
use tflc_ir::contract::{self, Platform, RuntimeVersion, Target};
use tflc_ir::op::{Conv, Padding, SliceMasks};
use tflc_ir::{DType, Module, Op, ValueId};
use tflc_quant::{Calibration, Recipe};

use super::FAST_FORMS;
use crate::passes::testing::{DYNAMIC, Net, module, operators, rewritten, run_pass};

/// Every activation gets the same range, so no snapshot depends on how a processor rounds a sum.
fn quantized(float: Module, options: &str) -> Module {
    let text = format!("effort = \"low\"\ndefault-range = [-24.0, 40.0]\n{options}");
    let recipe = Recipe::parse(&text).unwrap();
    let result = tflc_quant::quantize(float, &recipe, Calibration::None, &|_, _, _| {
        ControlFlow::Continue(())
    });
    result.unwrap().0
}

fn in_int8(float: Module) -> Module {
    quantized(float, "quantize = \"int8\"")
}

fn in_16x8(float: Module) -> Module {
    quantized(float, "quantize = \"int16x8\"")
}

fn depthwise(net: &mut Net, x: ValueId, window: usize, outputs: usize) -> ValueId {
    let weights = net.weights(&[1, window, window, outputs]);
    let bias = net.weights(&[outputs]);
    let op = Op::DepthwiseConv2d(Conv::new(Padding::Same, [1, 1]));
    net.op(op, &[x, weights, bias])
}

fn upsampled(window: usize, stride: usize, outputs: usize) -> Module {
    module(&[1, 24, 20, 4], |net, x| {
        let shape = net.ints(&[1, 24 * stride, 20 * stride, outputs].map(|size| size as i32));
        let weights = net.weights(&[outputs, window, window, 4]);
        let op = Op::TransposeConv(Conv::new(Padding::Same, [stride; 2]));
        net.op(op, &[shape, weights, x])
    })
}

fn first_layer(batch: usize) -> Module {
    module(&[batch, 40, 40, 1], |net, x| {
        net.conv(x, [5, 5], 4, Padding::Same, 1)
    })
}

/// A dense layer whose weights all have the greatest magnitude.
fn deep_layer(depth: usize) -> Module {
    module(&[1, depth], |net, x| {
        let weights = net.splat(&[2, depth], 1.0 / 64.0);
        let bias = net.weights(&[2]);
        net.op(Op::FullyConnected(Default::default()), &[x, weights, bias])
    })
}

fn bias_types(module: &Module) -> Vec<DType> {
    let biases = contract::sites(module).filter_map(|site| site.bias());
    biases.map(|bias| bias.dtype).collect()
}

#[test]
fn a_narrow_convolution_is_folded() {
    assert_snapshot!(rewritten(FAST_FORMS, in_int8(first_layer(DYNAMIC))));
}

#[test]
fn folding_keeps_the_results_of_any_window_stride_and_padding() {
    for (window, stride, padding, width) in [
        (3, 2, Padding::Same, 64),
        (3, 2, Padding::Valid, 66),
        (4, 3, Padding::Same, 95),
        (2, 2, Padding::Valid, 129),
        (7, 1, Padding::Valid, 38),
    ] {
        let float = module(&[2, 62, width - 3, 1], |net, x| {
            let padded = net.pad(x, &[0, 0, 2, 0, 1, 2, 0, 0]);
            net.conv(padded, [window, window], 1, padding, stride)
        });
        rewritten(FAST_FORMS, in_int8(float));
    }
}

#[test]
fn a_transposed_convolution_becomes_depth_to_space() {
    assert_snapshot!(rewritten(FAST_FORMS, in_int8(upsampled(4, 2, 3))));
}

#[test]
fn depth_to_space_keeps_the_results_of_any_window_and_stride() {
    for (window, stride, outputs) in [(2, 2, 1), (3, 2, 2), (5, 2, 2), (3, 3, 1), (8, 4, 1)] {
        let after = rewritten(FAST_FORMS, in_int8(upsampled(window, stride, outputs)));
        assert!(after.contains("DEPTH_TO_SPACE"), "{after}");
    }
}

#[test]
fn a_large_depthwise_window_gets_groups() {
    let float = module(&[1, 12, 12, 4], |net, x| depthwise(net, x, 7, 8));
    assert_snapshot!(rewritten(FAST_FORMS, in_int8(float)));
}

#[test]
fn a_16x8_depthwise_convolution_becomes_dense() {
    let float = module(&[1, 17, 17, 16], |net, x| depthwise(net, x, 3, 16));
    assert_snapshot!(rewritten(FAST_FORMS, in_16x8(float)));
}

#[test]
fn slow_copies_become_gathers() {
    for symmetric in [false, true] {
        let float = module(&[1, 16, 16, 32], |net, x| {
            let amounts = net.pairs(&[0, 0, 2, 1, 0, 3, 0, 0]);
            let padded = net.op(Op::MirrorPad { symmetric }, &[x, amounts]);
            let bounds: [&[i32]; 3] = [&[0, 1, 17], &[1, 19, 2], &[1, 2, -1]];
            let slice = net.with_ints(Op::StridedSlice(SliceMasks::default()), padded, &bounds);
            net.conv(slice, [1, 1], 16, Padding::Valid, 1)
        });
        let name = format!("gathers_symmetric_{symmetric}");
        assert_snapshot!(name, rewritten(FAST_FORMS, in_int8(float)));
    }
}

#[test]
fn int16_is_requantized_through_float() {
    let float = module(&[16, 16], |net, x| net.dense(x, 16));
    let before = quantized(float, "quantize = \"int16x8\"\ninput-type = \"int8\"");
    let after = run_pass(FAST_FORMS, &before, Platform::default());
    assert!(operators(&before).starts_with("QUANTIZE<I16>"));
    assert!(operators(&after).starts_with("DEQUANTIZE QUANTIZE<I16>"));
}

#[test]
fn a_bias_is_narrowed_only_where_no_sum_can_overflow() {
    for (depth, is_narrowed, is_clamped) in [
        (500, true, false),
        (520, true, true),
        (2000, true, true),
        (2100, false, false),
    ] {
        let after = run_pass(FAST_FORMS, &in_16x8(deep_layer(depth)), Platform::default());
        assert_eq!(bias_types(&after) == [DType::I32], is_narrowed, "{depth}");
        assert_eq!(operators(&after).contains("MINIMUM"), is_clamped, "{depth}");
        let layer = contract::sites(&after).find(|site| site.bias().is_some());
        let sums = GreatestSums::of(layer.unwrap()).unwrap();
        assert_eq!(sums.fit_in_int32(), is_narrowed, "{depth}");
    }
}

#[test]
fn float_models_other_targets_and_old_releases_keep_their_forms() {
    let float = first_layer(1);
    let after = run_pass(FAST_FORMS, &float, Platform::default());
    assert_eq!(after.to_string(), float.to_string());

    let old_release = Platform {
        target: Target::Litert,
        runtime_version: Some(RuntimeVersion::new(2, 8)),
    };
    let others = [Target::Micro, Target::EthosU, Target::Gpu].map(Platform::from);
    for before in [in_int8(float.clone()), in_16x8(float)] {
        for platform in others.into_iter().chain([old_release]) {
            let after = run_pass(FAST_FORMS, &before, platform);
            assert_eq!(after.to_string(), before.to_string());
        }
    }
}
