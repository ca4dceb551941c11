//! What lies on the way to and from attention's products, which decides whether their operands may
//! be shifted.

use std::collections::HashSet;

use tflc_ir::{Graph, Node, NodeId, Op, ValueId};

use super::labels::{is_scalar_product, rearranges};
use super::sample_shapes::SizedGraph;
use crate::roles::{mark_equalized, readers};

/// Marks a layer, and what follows it up to the softmax or the next layer.
pub fn mark_until_restored(graph: &mut Graph, layer: NodeId) {
    let mut pending = vec![layer];
    let mut seen = HashSet::new();
    while let Some(id) = pending.pop() {
        mark_equalized(graph, id);
        for &result in &graph.node(id).outputs {
            for usage in graph.uses(result) {
                let op = &graph.node(usage.node).op;
                let keeps_map =
                    rearranges(op) || matches!(op, Op::BatchMatMul { .. } | Op::Binary(..));
                if keeps_map && seen.insert(usage.node) {
                    pending.push(usage.node);
                }
            }
        }
    }
}

/// Whether a factor lies between a value and the layer or product that it comes from.
pub fn is_scaled(graph: &Graph, mut value: ValueId) -> bool {
    while let Some(node) = graph.producer(value) {
        if !rearranges(&node.op) {
            return node.op == Op::MUL;
        }
        // SPLIT takes its axis first.
        let data = if matches!(node.op, Op::Split { .. }) {
            1
        } else {
            0
        };
        value = node.inputs[data];
    }
    false
}

fn is_reshape_that_keeps_rows(sized: SizedGraph, node: &Node) -> bool {
    if node.op != Op::Reshape {
        return false;
    }
    let ends = [node.inputs[0], node.outputs[0]];
    let declared = ends.map(|value| sized.graph.shape(value).size(-1));
    let sampled = ends.map(|value| sized.sizes(value)?.last().copied());
    declared[0] == declared[1] && sampled[0].is_some() && sampled[0] == sampled[1]
}

/// Whether adding a number to a whole row of `value` changes nothing that follows.
pub fn only_feeds_softmax(sized: SizedGraph, mut value: ValueId) -> bool {
    let graph = sized.graph;
    while let Some(node) = sole_reader(graph, value) {
        if matches!(node.op, Op::Softmax { .. }) {
            return true;
        }
        let keeps_row_offset = node.op == Op::ADD
            || node.op == Op::SUB
            || is_scalar_product(graph, node)
            || is_reshape_that_keeps_rows(sized, node);
        if !keeps_row_offset {
            return false;
        }
        value = node.outputs[0];
    }
    false
}

/// The node that reads a value's elements, if there is only one and the caller does not.
fn sole_reader(graph: &Graph, value: ValueId) -> Option<&Node> {
    let mut readers = readers(graph, value);
    let first = readers.next()?;
    (readers.next().is_none() && !graph.is_output(value)).then_some(first)
}

/// Whether each row of a value is the result of a softmax.
pub fn sums_to_one(sized: SizedGraph, mut value: ValueId) -> bool {
    while let Some(node) = sized.graph.producer(value) {
        if !is_reshape_that_keeps_rows(sized, node) {
            return matches!(node.op, Op::Softmax { .. });
        }
        value = node.inputs[0];
    }
    false
}
