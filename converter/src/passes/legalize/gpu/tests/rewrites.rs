//! Snapshots of the IR before and after the rewrites for the GPU.

use insta::assert_snapshot;
use tflc_ir::contract::{Target, gpu};
use tflc_ir::op::{Binary, Compare, Conv, Padding, Reduce, Unary};
use tflc_ir::{DType, GraphId, Module, Op, Shape, Type, ValueId};

use crate::passes::int32_ports::narrow_ports;
use crate::passes::legalize::LEGALIZE;
use crate::passes::legalize::gpu::{PLACE, PLACE_QUANTIZED, PREPARE};
use crate::passes::testing::{
    Net, assert_same_results, before_and_after, gather, matmul, module, operators, pool, run_pass,
};

fn convert(before: &Module) -> Module {
    let mut after = before.clone();
    for pass in [PREPARE, LEGALIZE, PLACE] {
        after = run_pass(pass, &after, Target::Gpu.into());
    }
    after
}

/// The operators that are not on the GPU.
fn left_out(module: &Module) -> Vec<String> {
    let violations = gpu::violations(module, &Default::default());
    violations
        .into_iter()
        .filter_map(|found| found.op)
        .collect()
}

/// Checks that all of a module is placed and gives the same results. Returns the snapshot's text.
#[track_caller]
fn placed(before: Module) -> String {
    let after = convert(&before);
    assert!(left_out(&after).is_empty(), "{after}");
    assert_same_results(&before, &after);
    before_and_after(&before, &after)
}

/// Int32 indices from 0 to 2 that depend on `x`.
fn indices_from(net: &mut Net, x: ValueId) -> ValueId {
    let whole = net.cast(x, DType::I32);
    net.with_scalar(Binary::FloorMod, whole, 3.0)
}

#[test]
fn tensors_of_rank_5_disappear() {
    assert_snapshot!(placed(module(&[2, 24], |net, x| {
        let blocks = net.reshape(x, &[2, 2, 3, 2, 2]);
        let shuffled = net.transpose(blocks, &[0, 3, 1, 4, 2]);
        let scaled = net.with_weights(Op::MUL, shuffled, &[2, 1, 1, 3]);
        net.reshape(scaled, &[2, 24])
    })));
}

#[test]
fn constant_matrix_is_broadcast_with_four_axes() {
    assert_snapshot!(placed(module(&[3, 2], |net, x| {
        net.with_weights(Op::SUB, x, &[3, 2])
    })));
}

#[test]
fn gather_with_batch_dimensions() {
    assert_snapshot!(placed(module(&[2, 3], |net, x| {
        let indices = indices_from(net, x);
        let op = Op::Gather {
            axis: 1,
            batch_dims: 1,
        };
        net.op(op, &[x, indices])
    })));
}

#[test]
fn update_at_a_computed_position() {
    assert_snapshot!(placed(module(&[2], |net, x| {
        let starts = indices_from(net, x);
        let whole = net.weights(&[3, 4]);
        let update = net.reshape(x, &[1, 2]);
        net.op(Op::DynamicUpdateSlice, &[whole, update, starts])
    })));
}

#[test]
fn broadcast_batches_of_a_matrix_product() {
    assert_snapshot!(placed(module(&[2, 1, 3, 2], |net, x| {
        net.with_weights(matmul(false, false), x, &[3, 2, 2])
    })));
}

#[test]
fn transposed_convolution_is_cropped() {
    assert_snapshot!(placed(module(&[1, 5, 5, 1], |net, x| {
        let sizes = net.ints(&[1, 10, 10, 1]);
        let weights = net.weights(&[1, 3, 3, 1]);
        let conv = Conv::new(Padding::Same, [2, 2]);
        net.op(Op::TransposeConv(conv), &[sizes, weights, x])
    })));
}

#[test]
fn integer_cumsum() {
    assert_snapshot!(placed(module(&[2, 3], |net, x| {
        let whole = net.cast(x, DType::I32);
        let axis = net.builder.int(1);
        let op = Op::Cumsum {
            exclusive: true,
            reverse: true,
        };
        net.op(op, &[whole, axis])
    })));
}

#[test]
fn spectrum_by_dense_layers() {
    assert_snapshot!(placed(module(&[3, 1, 6], |net, x| {
        let spectrum = net.with_ints(Op::Rfft2d, x, &[&[1, 8]]);
        let rows = net.reshape(spectrum, &[3, 5]);
        let magnitude = net.op(Unary::ComplexAbs, &[rows]);
        let imaginary = net.op(Unary::Imag, &[rows]);
        net.op(Op::ADD, &[magnitude, imaginary])
    })));
}

#[test]
fn padding_is_kept_from_merging_into_a_pool() {
    assert_snapshot!(placed(module(&[1, 3, 3, 1], |net, x| {
        let padded = net.pad(x, &[0, 0, 1, 1, 1, 1, 0, 0]);
        net.op(Op::MaxPool(pool(Padding::Valid, [2, 2], 1)), &[padded])
    })));
}

#[test]
fn bounded_int64_becomes_int32() {
    assert_snapshot!(placed(module(&[2, 4], |net, x| {
        let axis = net.builder.int(1);
        let best = net.op(Op::ArgMax(DType::I64), &[x, axis]);
        let next = net.with_scalar(Op::ADD, best, 1.0);
        let wrapped = net.with_scalar(Binary::FloorMod, next, 4.0);
        net.op(gather(1), &[x, wrapped])
    })));
}

#[test]
fn int64_that_may_not_fit_stays() {
    let before = module(&[4], |net, x| {
        let narrow = net.cast(x, DType::I32);
        let wide = net.cast(narrow, DType::I64);
        let product = net.with_scalar(Op::MUL, wide, 2e9);
        net.cast(product, DType::F32)
    });
    let after = convert(&before);
    assert_eq!(left_out(&after), ["CAST", "MUL", "CAST"]);
    assert_same_results(&before, &after);
}

#[test]
fn int64_ports_stay_unless_they_are_narrowed() {
    let mut net = Net::new(1);
    let ids = net
        .builder
        .graph
        .add_input("ids", Type::new(DType::I64, Shape::fixed(&[1, 3])));
    let table = net.weights(&[5, 4]);
    let rows = net.op(gather(0), &[table, ids]);
    let axis = net.builder.int(2);
    let best = net.op(Op::ArgMax(DType::I64), &[rows, axis]);
    let mut before = net.finish(&[best]);
    assert_eq!(left_out(&convert(&before)), ["CAST", "CAST"]);

    narrow_ports(&mut before);
    let after = convert(&before);
    assert!(left_out(&after).is_empty());
    assert_snapshot!(after.to_string());
}

#[test]
fn operators_of_the_cpu_come_first() {
    let mut net = Net::new(1);
    let x = net.input(&[2, 2]);
    let cache = net.input(&[2, 1, 1, 1, 2]);
    let hidden = net.op(Unary::Tanh, &[x]);
    let rows = net.reshape(cache, &[2, 2]);
    let sum = net.op(Op::ADD, &[hidden, rows]);
    let after = run_pass(PLACE_QUANTIZED, &net.finish(&[sum]), Target::Gpu.into());
    assert_eq!(operators(&after), "RESHAPE TANH ADD");
}

/// A loop that keeps a running maximum of the rows of `x`, and collects it. `limit` gives the
/// number of steps.
fn running_maximum(limit: impl FnOnce(&mut Net, ValueId) -> ValueId) -> Module {
    let mut main = Net::new(1);
    let x = main.input(&[3, 2]);
    let counter = main.builder.int(0);
    let steps = limit(&mut main, x);
    let state = main.splat(&[2], 0.0);
    let collected = main.splat(&[3, 2], 0.0);
    let variables = [counter, steps, x, state, collected];
    let types = variables.map(|value| main.builder.graph.ty(value).clone());
    let op = Op::While {
        condition: GraphId(1),
        body: GraphId(2),
        effects: false,
    };
    let results = main
        .builder
        .declare(op, &variables, types.to_vec())
        .unwrap();
    let mut module = main.finish(&[results[4]]);

    let mut condition = Net::new(1);
    let [counter, steps, ..] = types
        .clone()
        .map(|ty| condition.builder.graph.add_input("", ty));
    let goes_on = condition.op(Compare::Less, &[counter, steps]);
    module.graphs.extend(condition.finish(&[goes_on]).graphs);

    let mut body = Net::new(1);
    let [counter, steps, x, state, collected] =
        types.map(|ty| body.builder.graph.add_input("", ty));
    let row = body.op(gather(0), &[x, counter]);
    let state = body.op(Binary::Maximum, &[state, row]);
    let update = body.reshape(state, &[1, 2]);
    let zero = body.builder.int(0);
    let starts = body.op(Op::Pack { axis: 0 }, &[counter, zero]);
    let collected = body.op(Op::DynamicUpdateSlice, &[collected, update, starts]);
    let next = body.with_scalar(Op::ADD, counter, 1.0);
    module
        .graphs
        .extend(body.finish(&[next, steps, x, state, collected]).graphs);
    module
}

#[test]
fn loop_of_fixed_length_is_unrolled() {
    assert_snapshot!(placed(running_maximum(|net, _| net.builder.int(3))));
}

#[test]
fn loop_whose_length_depends_on_data_stays() {
    let before = running_maximum(|net, x| {
        let sum = net.reduce(Reduce::Sum, x, &[0, 1]);
        indices_from(net, sum)
    });
    let after = convert(&before);
    assert!(operators(&after).contains("WHILE"));
    assert_same_results(&before, &after);
}
