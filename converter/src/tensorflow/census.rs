//! Counts a model's operators, in its graph and in the functions that the graph calls.

use std::collections::{BTreeMap, HashSet};

use tflc_schema::tensorflow::MetaGraphDef;

use super::graph::Library;
use crate::frontend::OperatorCounts;

/// Counts the nodes of each function once, however often it is called.
pub fn count_operators(meta: &MetaGraphDef) -> OperatorCounts {
    let library = Library::new(meta);
    let mut counts = BTreeMap::<&str, usize>::new();
    let mut seen_functions = HashSet::new();
    let mut bodies: Vec<_> = meta.graph_def.iter().map(|graph| &graph.node[..]).collect();
    while let Some(nodes) = bodies.pop() {
        for node in nodes {
            *counts.entry(&node.op).or_default() += 1;
            for callee in library.callees(node) {
                if seen_functions.insert(callee) {
                    bodies.push(library.nodes(callee));
                }
            }
        }
    }
    counts
        .into_iter()
        .map(|(op, count)| (op.to_owned(), count))
        .collect()
}
