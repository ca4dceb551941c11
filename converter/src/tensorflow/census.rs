//! Counts a model's operators, in its graph and in the functions and StableHLO programs that the
//! graph calls.

use std::collections::{BTreeMap, HashSet};

use tflc_schema::tensorflow::MetaGraphDef;

use super::graph::Library;
use super::proto;
use crate::frontend::OperatorCounts;
use crate::stablehlo;

/// Counts the nodes of each function once, however often it is called.
pub fn count_operators(meta: &MetaGraphDef) -> OperatorCounts {
    let library = Library::new(meta);
    let mut counts = BTreeMap::<&str, usize>::new();
    let mut seen_functions = HashSet::new();
    let mut bodies: Vec<_> = meta.graph_def.iter().map(|graph| &graph.node[..]).collect();
    let mut programs = Vec::new();
    while let Some(nodes) = bodies.pop() {
        for node in nodes {
            *counts.entry(&node.op).or_default() += 1;
            if let Some(bytecode) = proto::stablehlo_program(node) {
                programs.push(bytecode);
            }
            for callee in library.callees(node) {
                if seen_functions.insert(callee) {
                    bodies.push(library.nodes(callee));
                }
            }
        }
    }
    let mut all_counts = OperatorCounts::new();
    all_counts.extend(counts.into_iter().map(|(op, count)| (op.to_owned(), count)));
    for (op, count) in programs.into_iter().flat_map(stablehlo::count_operators) {
        *all_counts.entry(op).or_default() += count;
    }
    all_counts
}
