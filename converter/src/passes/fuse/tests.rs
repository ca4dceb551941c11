//! A snapshot of the IR before and after each fusion. The pipeline's tests have the near misses.

use std::f64::consts::SQRT_2;

use insta::assert_snapshot;
use tflc_ir::contract::Target;
use tflc_ir::op::Padding::{Same, Valid};
use tflc_ir::op::{Binary, Compare, Dense, Reduce, Ties, Unary};
use tflc_ir::{DType, Op, Tensor};

use super::{INTO_FLOAT_LAYERS, INTO_LAYERS, PATTERNS};
use crate::passes::testing::{
    DYNAMIC, assert_same_results, before_and_after, matmul, module, operators, pool, rewritten,
    run_pass,
};

#[test]
fn gelu() {
    let module = module(&[2, 4], |net, x| {
        let half = net.with_scalar(Op::MUL, x, 0.5);
        let scaled = net.with_scalar(Op::DIV, x, SQRT_2);
        let erf = net.op(Unary::Erf, &[scaled]);
        let gate = net.with_scalar(Op::ADD, erf, 1.0);
        net.op(Op::MUL, &[half, gate])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn hard_swish() {
    let module = module(&[2, 4], |net, x| {
        let shifted = net.with_scalar(Op::ADD, x, 3.0);
        let ramp = net.op(Unary::Relu6, &[shifted]);
        let product = net.op(Op::MUL, &[x, ramp]);
        net.with_scalar(Op::DIV, product, 6.0)
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn clamps_to_activation() {
    let module = module(&[2, 4], |net, x| {
        let capped = net.with_scalar(Binary::Minimum, x, 6.0);
        net.with_scalar(Binary::Maximum, capped, 0.0)
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn leaky_relu_from_maximum() {
    let module = module(&[2, 4], |net, x| {
        let scaled = net.with_scalar(Op::MUL, x, 0.25);
        net.op(Binary::Maximum, &[x, scaled])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn leaky_relu_from_select() {
    let module = module(&[2, 4], |net, x| {
        let is_positive = net.with_scalar(Compare::Greater, x, 0.0);
        let scaled = net.with_scalar(Op::MUL, x, 0.25);
        net.op(Op::SelectV2, &[is_positive, x, scaled])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn prelu_from_select() {
    let module = module(&[2, 4], |net, x| {
        let is_positive = net.with_scalar(Compare::Greater, x, 0.0);
        let scaled = net.with_weights(Op::MUL, x, &[4]);
        net.op(Op::Select, &[is_positive, x, scaled])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn prelu_from_sum() {
    let module = module(&[2, 4], |net, x| {
        let positive = net.op(Unary::Relu, &[x]);
        let negative = net.with_scalar(Binary::Minimum, x, 0.0);
        let scaled = net.with_weights(Op::MUL, negative, &[4]);
        net.op(Op::ADD, &[positive, scaled])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn l2_normalization() {
    let module = module(&[2, 4], |net, x| {
        let squares = net.op(Unary::Square, &[x]);
        let sum = net.reduce_keeping_dims(Reduce::Sum, squares, &[-1]);
        let bounded = net.with_scalar(Binary::Maximum, sum, 1e-12);
        let inverse_norm = net.op(Unary::Rsqrt, &[bounded]);
        net.op(Op::MUL, &[x, inverse_norm])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn softmax() {
    let module = module(&[2, 4], |net, x| {
        let maximum = net.reduce_keeping_dims(Reduce::Max, x, &[1]);
        let shifted = net.op(Op::SUB, &[x, maximum]);
        let exponentials = net.op(Unary::Exp, &[shifted]);
        let sum = net.reduce_keeping_dims(Reduce::Sum, exponentials, &[1]);
        net.op(Op::DIV, &[exponentials, sum])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn center_layer_norm() {
    let module = module(&[2, 4], |net, x| {
        let mean = net.input(&[2, 1]);
        let rstd = net.input(&[2, 1]);
        let k = net.with_weights(Op::MUL, rstd, &[4]);
        let scaled = net.op(Op::MUL, &[x, k]);
        let scaled_mean = net.op(Op::MUL, &[mean, k]);
        let beta = net.weights(&[4]);
        let shift = net.op(Op::SUB, &[beta, scaled_mean]);
        net.op(Op::ADD, &[scaled, shift])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn simplify_variance() {
    let module = module(&[2, 4], |net, x| {
        let mean = net.reduce_keeping_dims(Reduce::Mean, x, &[1]);
        let centered = net.op(Op::SUB, &[x, mean]);
        let squares = net.op(Unary::Square, &[centered]);
        let variance = net.reduce_keeping_dims(Reduce::Mean, squares, &[1]);
        let residual = net.reduce_keeping_dims(Reduce::Mean, centered, &[1]);
        let correction = net.op(Unary::Square, &[residual]);
        let corrected = net.op(Op::SUB, &[variance, correction]);
        net.op(Unary::Relu, &[corrected])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn squared_difference() {
    let module = module(&[2, 4], |net, x| {
        let difference = net.with_scalar(Op::SUB, x, 2.0);
        net.op(Unary::Square, &[difference])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn rsqrt() {
    let module = module(&[2, 4], |net, x| {
        let positive = net.with_scalar(Op::ADD, x, 10.0);
        let root = net.op(Unary::Sqrt, &[positive]);
        let one = net.splat(&[], 1.0);
        net.op(Op::DIV, &[one, root])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn dilated_convolution() {
    let module = module(&[1, 5, 5, 2], |net, x| {
        let block = net.ints(&[2, 2]);
        let paddings = net.pairs(&[2, 3, 2, 3]);
        let crops = net.pairs(&[0, 1, 0, 1]);
        let batched = net.op(Op::SpaceToBatch, &[x, block, paddings]);
        let convolved = net.conv(batched, [3, 3], 2, Valid, 1);
        net.op(Op::BatchToSpace, &[convolved, block, crops])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn dilated_1d_convolution() {
    let module = module(&[1, 12, 2], |net, x| {
        let block = net.ints(&[2]);
        let causal_padding = net.pairs(&[4, 0]);
        let crops = net.pairs(&[0, 0]);
        let batched = net.op(Op::SpaceToBatch, &[x, block, causal_padding]);
        let image = net.reshape(batched, &[2, 1, 8, 2]);
        let convolved = net.conv(image, [1, 3], 3, Valid, 1);
        let sequence = net.reshape(convolved, &[2, 6, 3]);
        net.op(Op::BatchToSpace, &[sequence, block, crops])
    });
    assert_snapshot!(rewritten(PATTERNS, module));
}

#[test]
fn invert_constants() {
    let module = module(&[2, 4], |net, x| {
        let centered = net.with_scalar(Op::SUB, x, 3.0);
        net.with_scalar(Op::DIV, centered, 4.0)
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn merge_constants() {
    let module = module(&[2, 4], |net, x| {
        let scaled = net.with_scalar(Op::MUL, x, 2.0);
        let shifted = net.with_scalar(Op::ADD, scaled, 3.0);
        let scaled_again = net.with_scalar(Op::MUL, shifted, 5.0);
        net.with_scalar(Op::ADD, scaled_again, 7.0)
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn fold_bias() {
    let module = module(&[2, 3], |net, x| {
        let y = net.dense(x, 2);
        net.with_scalar(Op::ADD, y, 0.5)
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn fold_scale() {
    let module = module(&[1, 4, 4, 2], |net, x| {
        let y = net.conv(x, [1, 1], 2, Same, 1);
        net.with_scalar(Op::MUL, y, 10.0)
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn fold_scale_into_qat_weights() {
    let module = module(&[2, 3], |net, x| {
        let weights = net.weights(&[2, 3]);
        let qat_weights = net.fake_quant(weights, 0, Ties::Up);
        let y = net.op(Op::FullyConnected(Dense::default()), &[x, qat_weights]);
        let factors = net.builder.constant(Tensor::vector(vec![2.0_f32, -4.0]));
        net.op(Op::MUL, &[y, factors])
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn fold_input_scale() {
    let module = module(&[2, 3], |net, x| {
        let scaled = net.with_scalar(Op::MUL, x, 10.0);
        net.dense(scaled, 2)
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn fold_input_channels() {
    let before = module(&[2, 3], |net, x| {
        let scaled = net.with_weights(Op::MUL, x, &[3]);
        let shifted = net.with_weights(Op::ADD, scaled, &[3]);
        net.dense(shifted, 2)
    });
    let for_litert = run_pass(INTO_FLOAT_LAYERS, &before, Target::Litert.into());
    assert_eq!(operators(&for_litert), operators(&before));
    let after = run_pass(INTO_FLOAT_LAYERS, &before, Target::Micro.into());
    assert_same_results(&before, &after);
    assert_snapshot!(before_and_after(&before, &after));
}

#[test]
fn fuse_activation() {
    let module = module(&[2, 3], |net, x| {
        let y = net.dense(x, 2);
        net.op(Unary::Relu6, &[y])
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn hoist_above_reshape() {
    let module = module(&[2, 3], |net, x| {
        let y = net.dense(x, 2);
        let reshaped = net.reshape(y, &[1, 2, 2]);
        net.op(Unary::Relu, &[reshaped])
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn hoist_scale_of_heads() {
    let module = module(&[3, 2], |net, x| {
        let queries = net.dense(x, 4);
        let split = net.reshape(queries, &[3, 2, 2]);
        let heads = net.transpose(split, &[1, 0, 2]);
        net.with_scalar(Op::MUL, heads, 0.25)
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn absorb_pad_into_convolution() {
    let module = module(&[1, DYNAMIC, 4, 2], |net, x| {
        let padded = net.pad(x, &[0, 0, 1, 1, 1, 1, 0, 0]);
        net.conv(padded, [3, 3], 2, Valid, 1)
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn absorb_pad_into_max_pool() {
    let module = module(&[1, 4, 4, 2], |net, x| {
        let activated = net.op(Unary::Relu, &[x]);
        let padded = net.pad(activated, &[0, 0, 0, 1, 0, 1, 0, 0]);
        net.op(Op::MaxPool(pool(Valid, [3, 3], 2)), &[padded])
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn raise_pool_padding() {
    let module = module(&[1, 4, 4, 2], |net, x| {
        let activated = net.op(Unary::Relu, &[x]);
        let paddings = net.pairs(&[0, 0, 1, 1, 1, 1, 0, 0]);
        let lowest = net.builder.float(f32::MIN);
        let padded = net.op(Op::PadV2, &[activated, paddings, lowest]);
        net.op(Op::MaxPool(pool(Valid, [3, 3], 2)), &[padded])
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn only_a_fully_masked_row_needs_a_guard() {
    const MASKED: f32 = f32::NEG_INFINITY;
    for (mask, has_guard) in [
        ([0.0, MASKED, 0.0, 0.0], false),
        ([MASKED, MASKED, 0.0, 0.0], true),
    ] {
        let module = module(&[2, 3], |net, x| {
            let scores = net.op(matmul(false, true), &[x, x]);
            let mask = Tensor::from_vec(&[2, 2], mask.to_vec()).unwrap();
            let mask = net.builder.constant(mask);
            let masked = net.op(Op::ADD, &[scores, mask]);
            let shares = net.op(Op::Softmax { beta: 1.0 }, &[masked]);
            let is_nan = net.op(Compare::NotEqual, &[shares, shares]);
            let zero = net.builder.float(0.0);
            net.op(Op::SelectV2, &[is_nan, zero, shares])
        });
        let after = run_pass(PATTERNS, &module, Default::default());
        assert_eq!(operators(&after).contains("SELECT_V2"), has_guard);
    }
}

#[test]
fn reshape_before_dense() {
    let module = module(&[2, 5, 3], |net, x| {
        let rows = net.reshape(x, &[10, 3]);
        net.dense(rows, 4)
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn reshape_after_dense() {
    let module = module(&[2, 5, 3], |net, x| {
        let rows = net.dense(x, 4);
        net.reshape(rows, &[2, 5, 4])
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn reshape_after_reduction() {
    let module = module(&[2, 5, 3], |net, x| {
        let mean = net.reduce(Reduce::Mean, x, &[1]);
        net.reshape(mean, &[2, 1, 3])
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn transpose_before_matmul() {
    let module = module(&[2, 5, 3], |net, x| {
        let keys = net.input(&[2, 4, 3]);
        let transposed = net.transpose(keys, &[0, 2, 1]);
        net.op(matmul(false, false), &[x, transposed])
    });
    assert_snapshot!(rewritten(INTO_LAYERS, module));
}

#[test]
fn integer_weights_take_up_no_scale() {
    let module = module(&[2, 3], |net, x| {
        let integers = net.cast(x, DType::I32);
        let doubled = net.with_scalar(Op::MUL, integers, 2.0);
        let weights = net
            .builder
            .constant(Tensor::from_vec(&[1, 3], vec![1_i32, 2, 3]).unwrap());
        net.op(Op::FullyConnected(Dense::default()), &[doubled, weights])
    });
    let after = run_pass(INTO_LAYERS, &module, Default::default());
    assert_eq!(operators(&after), operators(&module));
}

#[test]
fn a_fusion_that_would_fold_to_nan_is_declined() {
    let module = module(&[1, 4, 4, 2], |net, x| {
        let weights = net.weights(&[1, 1, 1, 2]);
        let bias = net.splat(&[1], f64::INFINITY);
        let y = net.op(
            Op::Conv2d(tflc_ir::op::Conv::new(Same, [1, 1])),
            &[x, weights, bias],
        );
        net.with_scalar(Op::MUL, y, 0.0)
    });
    let after = run_pass(INTO_LAYERS, &module, Default::default());
    assert_eq!(operators(&after), "CONV_2D<Same> MUL");
}
