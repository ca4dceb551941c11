//! A snapshot of the IR before and after each canonicalization rule, and one of CSE.

use insta::assert_snapshot;
use tflc_ir::op::{Binary, Compare, Reduce, Ties, Unary};
use tflc_ir::{DType, Op, Tensor};

use super::{CANONICALIZE, TRANSPOSES_TO_RESHAPES};
use crate::passes::cse::CSE;
use crate::passes::testing::{DYNAMIC, gather, module, operators, rewritten, run_pass};

#[test]
fn remove_identity() {
    let module = module(&[2, 3], |net, x| {
        let sum = net.with_scalar(Op::ADD, x, 0.0);
        let quotient = net.with_scalar(Op::DIV, sum, 1.0);
        net.op(Unary::Tanh, &[quotient])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn remove_broadcast() {
    let module = module(&[2, 3], |net, x| {
        let row = net.input(&[3]);
        let rows = net.with_ints(Op::BroadcastTo, row, &[&[2, 3]]);
        net.op(Op::MUL, &[x, rows])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn simplify_add_n() {
    let module = module(&[2, 3], |net, x| {
        let zeros = net.splat(&[2, 3], 0.0);
        let y = net.input(&[2, 3]);
        net.op(Op::AddN, &[x, zeros, y])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn resolve_select() {
    let module = module(&[2, 3], |net, x| {
        let never = net
            .builder
            .constant(Tensor::full(DType::Bool, &[], 0.0).unwrap());
        let negated = net.op(Unary::Neg, &[x]);
        net.op(Op::SelectV2, &[never, x, negated])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn remove_inactive_dropout() {
    let module = module(&[DYNAMIC, 3], |net, x| {
        let shape = net.op(Op::Shape(DType::I32), &[x]);
        let random = net.op(Op::RandomUniform { seeds: [1, 2] }, &[shape]);
        let is_kept = net.with_scalar(Compare::GreaterEqual, random, 0.0);
        let mask = net.cast(is_kept, DType::F32);
        let dropped = net.op(Op::MUL, &[x, mask]);
        net.op(Unary::Tanh, &[dropped])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn simplify_power() {
    let module = module(&[2, 3], |net, x| {
        let same = net.with_scalar(Binary::Pow, x, 1.0);
        net.with_scalar(Binary::Pow, same, 2.0)
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn reduction_to_reshape() {
    let module = module(&[2, 1, 3], |net, x| net.reduce(Reduce::Sum, x, &[1]));
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn merge_reshapes() {
    let module = module(&[2, 3, 4], |net, x| {
        let rows = net.reshape(x, &[6, 4]);
        net.reshape(rows, &[2, 12])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn remove_empty_operands() {
    let module = module(&[2, 3], |net, x| {
        let empty = net.splat(&[2, 0], 0.0);
        net.op(Op::Concat { axis: 1 }, &[x, empty, x])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn pad_v2_to_pad() {
    let module = module(&[2, 3], |net, x| {
        let paddings = net.pairs(&[0, 0, 1, 1]);
        let zero = net.splat(&[], 0.0);
        net.op(Op::PadV2, &[x, paddings, zero])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn merge_transposes() {
    let module = module(&[2, 3, 4], |net, x| {
        let once = net.transpose(x, &[1, 2, 0]);
        net.transpose(once, &[1, 2, 0])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn transpose_to_reshape() {
    let module = module(&[1, 5, 1, 3], |net, x| net.transpose(x, &[1, 0, 3, 2]));
    assert_snapshot!(rewritten(TRANSPOSES_TO_RESHAPES, module));
}

#[test]
fn fold_transpose_of_qat_weights() {
    let module = module(&[2, 3], |net, x| {
        let weights = net.weights(&[3, 2]);
        let qat_weights = net.fake_quant(weights, 1, Ties::Up);
        let transposed = net.transpose(qat_weights, &[1, 0]);
        net.op(Op::MUL, &[x, transposed])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn fold_reshape_of_qat_weights() {
    let module = module(&[1, 6], |net, x| {
        let weights = net.weights(&[3, 2]);
        let qat_weights = net.fake_quant(weights, 1, Ties::Up);
        let reshaped = net.reshape(qat_weights, &[1, 6]);
        net.op(Op::MUL, &[x, reshaped])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn merge_duplicates() {
    let module = module(&[2, 3], |net, x| {
        let first = net.with_scalar(Op::MUL, x, 2.0);
        let second = net.with_scalar(Op::MUL, x, 2.0);
        net.op(Op::ADD, &[first, second])
    });
    assert_snapshot!(rewritten(CSE, module));
}

#[test]
fn reshapes_stay_apart_if_merging_them_shows_a_shape_error() {
    let module = module(&[2, 3], |net, x| {
        let sizes = net.input(&[2]);
        let sizes = net.cast(sizes, DType::I32);
        let dynamic = net.op(Op::Reshape, &[x, sizes]);
        net.reshape(dynamic, &[7])
    });
    let after = run_pass(CANONICALIZE, &module, Default::default());
    assert_eq!(operators(&after), operators(&module));
}

#[test]
fn spell_out_sizes() {
    let module = module(&[2, 5], |net, x| {
        net.with_ints(Op::Slice, x, &[&[0, 1], &[-1, 3]])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}

#[test]
fn operators_along_an_axis_of_size_one() {
    let module = module(&[1, 5], |net, x| {
        let reversed = net.with_ints(Op::Reverse, x, &[&[0]]);
        let gathered = net.with_ints(gather(0), reversed, &[&[0]]);
        net.op(Op::Unpack { axis: 0, count: 1 }, &[gathered])
    });
    assert_snapshot!(rewritten(CANONICALIZE, module));
}
