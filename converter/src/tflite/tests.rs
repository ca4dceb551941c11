//! Snapshots of what normalization does to the graphs that other converters write.

use insta::assert_snapshot;
use tflc_ir::{DType, Module, Op, Origin, Tensor, ValueId};

use super::normalize::normalize;
use crate::passes::testing::{Net, assert_same_results, before_and_after, matmul, module};

fn normalized(before: Module) -> String {
    let mut after = before.clone();
    normalize(&mut after, true);
    assert_same_results(&before, &after);
    before_and_after(&before, &after)
}

/// Adds a node as the reader of files does, without folding it.
fn stored(net: &mut Net, op: Op, inputs: &[ValueId]) -> ValueId {
    let graph = &mut net.builder.graph;
    let node = graph.apply(op, inputs, Origin::default()).unwrap();
    graph.node(node).outputs[0]
}

#[test]
fn constant_weights_make_dense_layers() {
    assert_snapshot!(normalized(module(&[2, 3, 4], |net, x| {
        let halves = net
            .builder
            .constant(Tensor::full(DType::F16, &[1, 5, 4], 0.5).unwrap());
        let weights = stored(net, Op::Dequantize, &[halves]);
        let x = stored(net, matmul(false, true), &[x, weights]);
        // Each example has its own weights here, so this product stays.
        let weights = net.weights(&[2, 5, 4]);
        stored(net, matmul(false, false), &[x, weights])
    })));
}
