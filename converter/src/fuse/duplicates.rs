//! Computes once what several nodes compute alike.

use std::collections::HashMap;

use tflc_ir::{DType, Graph, Node, NodeId, ValueId};

/// Constants up to this size, such as axes and shapes, are compared by content.
const SMALL_BYTES: usize = 256;

/// Bounds the search among nodes that differ only in their options.
const MAX_VARIANTS: usize = 8;

#[derive(PartialEq, Eq, Hash)]
enum Operand {
    Value(ValueId),
    Small(DType, Vec<usize>, Vec<u8>),
}

fn key(graph: &Graph, node: &Node) -> (String, Vec<Operand>) {
    let operand = |&value: &ValueId| match graph.constant(value) {
        Some(tensor)
            if tensor.byte_len() <= SMALL_BYTES
                && tensor.dtype() != DType::String
                && graph.ty(value).quant.is_none() =>
        {
            Operand::Small(tensor.dtype(), tensor.shape().to_vec(), tensor.bytes().into_owned())
        }
        _ => Operand::Value(value),
    };
    (node.op.name().to_owned(), node.inputs.iter().map(operand).collect())
}

pub fn merge(graph: &mut Graph) {
    let mut seen: HashMap<_, Vec<NodeId>> = HashMap::new();
    for id in graph.schedule() {
        let node = graph.node(id);
        if !node.op.is_pure() || node.outputs.iter().any(|&value| graph.ty(value).quant.is_some()) {
            continue;
        }
        let variants = seen.entry(key(graph, node)).or_default();
        match variants.iter().find(|&&other| graph.node(other).op == node.op) {
            Some(&first) => {
                for (old, new) in node.outputs.clone().into_iter().zip(graph.node(first).outputs.clone()) {
                    graph.replace_uses(old, new);
                }
                graph.remove_node(id);
            }
            None if variants.len() < MAX_VARIANTS => variants.push(id),
            None => {}
        }
    }
}
