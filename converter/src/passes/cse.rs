//! Common subexpression elimination: keeps one of the pure nodes that compute the same value.
//!
//! Two nodes are duplicates if they have the same operator and the same operands. The nodes are
//! visited in the order of the data flow, so whole chains of duplicates go in one sweep.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use tflc_ir::{DType, Graph, Node, NodeId, ValueId};

use super::Pass;

pub const CSE: Pass = Pass {
    name: "cse",
    run: |module, _| {
        for graph in &mut module.graphs {
            merge_duplicates(graph);
        }
        Ok(())
    },
};

/// Constants up to this size, such as axes and shapes, are compared by content.
const MAX_COMPARED_BYTES: usize = 256;

/// Bounds the search among nodes that differ only in their options.
const MAX_PROBES: u64 = 8;

pub fn merge_duplicates(graph: &mut Graph) {
    let mut table = NodeTable::default();
    for id in graph.schedule() {
        let node = graph.node(id);
        // Quantized results may differ in their scales even if the operands are the same.
        let is_quantized = node
            .outputs
            .iter()
            .any(|&value| graph.ty(value).quant.is_some());
        if is_quantized || !node.op.is_pure() {
            continue;
        }
        let Some(original) = table.find_or_insert(graph, node) else {
            continue;
        };
        let duplicate_results = node.outputs.clone();
        let original_results = graph.node(original).outputs.clone();
        for (old, new) in duplicate_results.into_iter().zip(original_results) {
            graph.replace_uses(old, new);
        }
        graph.remove_node(id);
    }
}

/// Makes all users of equal small constants share one value, and so one tensor in the file.
pub fn merge_equal_constants(graph: &mut Graph) {
    let mut first_with_key = HashMap::new();
    let mut duplicates = Vec::new();
    for value in graph.value_ids() {
        if graph.constant(value).is_some() && graph.is_used(value) && !graph.is_output(value) {
            let first = *first_with_key
                .entry(operand_key(graph, value))
                .or_insert(value);
            duplicates.push([value, first]);
        }
    }
    for [duplicate, first] in duplicates {
        graph.replace_uses(duplicate, first);
    }
}

/// The nodes seen so far, by the hash of their operator's name and their operands.
///
/// Nodes with equal hashes go under the following numbers, as in linear probing. The keys are plain
/// numbers because keys that own memory are freed in hash order, which fragments the heap.
#[derive(Default)]
struct NodeTable {
    hashing: RandomState,
    nodes: HashMap<u64, NodeId>,
}

impl NodeTable {
    /// Returns an earlier node that computes the same as `node`, or else records `node`.
    fn find_or_insert(&mut self, graph: &Graph, node: &Node) -> Option<NodeId> {
        let hash = self.hash(graph, node);
        for probe in 0..MAX_PROBES {
            let id = *self
                .nodes
                .entry(hash.wrapping_add(probe))
                .or_insert(node.id);
            if id == node.id {
                return None;
            }
            let earlier = graph.node(id);
            if earlier.op == node.op && operand_keys(graph, earlier).eq(operand_keys(graph, node)) {
                return Some(id);
            }
        }
        None
    }

    fn hash(&self, graph: &Graph, node: &Node) -> u64 {
        let mut hasher = self.hashing.build_hasher();
        node.op.name().hash(&mut hasher);
        for key in operand_keys(graph, node) {
            key.hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// What an operand is compared by.
#[derive(PartialEq, Eq, Hash)]
enum OperandKey<'a> {
    Identity(ValueId),
    Content {
        dtype: DType,
        shape: &'a [usize],
        bytes: Cow<'a, [u8]>,
    },
}

fn operand_keys<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = OperandKey<'a>> {
    node.inputs.iter().map(|&value| operand_key(graph, value))
}

fn operand_key(graph: &Graph, value: ValueId) -> OperandKey<'_> {
    if let Some(tensor) = graph.constant(value)
        && tensor.byte_len() <= MAX_COMPARED_BYTES
        && tensor.dtype() != DType::String
        && graph.ty(value).quant.is_none()
    {
        return OperandKey::Content {
            dtype: tensor.dtype(),
            shape: tensor.shape(),
            bytes: tensor.bytes(),
        };
    }
    OperandKey::Identity(value)
}
