//! Loops that keep the best few of their candidates at each step, as a beam search does.
//!
//! Scores add up over the steps, and a rounding error that changes their order changes all that
//! follows. Without a weighted layer, such a loop also has nothing to gain from integers.

use super::Editor;
use crate::plan::{Reason, Scheme};
use crate::roles::{is_boundary, is_weighted, real_results, users};
use std::collections::HashSet;
use tflc_ir::{GraphId, Module, Node, Op};

impl Editor<'_> {
    pub(super) fn leave_searches_in_float(&mut self, id: GraphId) {
        let module = self.module;
        for node in module.graph(id).nodes() {
            if !matches!(node.op, Op::While { .. }) {
                continue;
            }
            let inner = nodes_within(module, node);
            let picks_best = inner.iter().any(|(_, node)| node.op == Op::TopK);
            if picks_best && !inner.iter().any(|(_, node)| is_weighted(&node.op)) {
                self.leave_in_float_with_readers(id, node);
                for (id, node) in inner {
                    self.leave_in_float(id, node);
                }
            }
        }
    }

    /// The final scores hold a huge negative number for each candidate that does not exist.
    fn leave_in_float_with_readers(&mut self, id: GraphId, search: &Node) {
        let graph = self.module.graph(id);
        let mut visited = HashSet::new();
        let mut pending = vec![search];
        while let Some(node) = pending.pop() {
            if !is_weighted(&node.op) && visited.insert(node.id) {
                self.leave_in_float(id, node);
                pending.extend(real_results(graph, node).flat_map(|value| users(graph, value)));
            }
        }
    }

    fn leave_in_float(&mut self, id: GraphId, node: &Node) {
        let is_free_boundary = is_boundary(&node.op) && !self.plan[id][node.id].locked;
        if is_free_boundary || self.may_raise(id, node) {
            self.set_scheme(id, node, Scheme::Float, Reason::Search);
        }
    }
}

/// The nodes of the graphs that a node runs, at any depth.
fn nodes_within<'a>(module: &'a Module, node: &Node) -> Vec<(GraphId, &'a Node)> {
    let mut nodes = Vec::new();
    let mut visited = HashSet::new();
    let mut pending = node.op.graphs();
    while let Some(id) = pending.pop() {
        if visited.insert(id) {
            for inner in module.graph(id).nodes() {
                pending.extend(inner.op.graphs());
                nodes.push((id, inner));
            }
        }
    }
    nodes
}
