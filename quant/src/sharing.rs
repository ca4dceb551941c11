//! Finds the layers that share their weights, within a graph or across graphs.
//!
//! The file stores equal constants once. So whatever changes shared weights has to change them in
//! the same way for all their users, or the file would grow.

use std::collections::HashMap;

use tflc_ir::{Graph, Module, Node, Tensor};

use crate::boundary::ModuleNode;
use crate::roles::weight_operands;

/// Tensors are compared in full only if this many elements, spread over them, are equal.
const PROBED_ELEMENTS: usize = 16;

/// The nodes that have weights, in sets with equal weights. Most sets have one member.
pub(crate) struct SharedWeights {
    sets: Vec<Vec<ModuleNode>>,
    set_of: HashMap<ModuleNode, usize>,
}

impl SharedWeights {
    pub(crate) fn find(module: &Module) -> Self {
        let mut found = Self {
            sets: Vec::new(),
            set_of: HashMap::new(),
        };
        let mut candidates: HashMap<Vec<u32>, Vec<usize>> = HashMap::new();
        for id in module.graph_ids() {
            let graph = module.graph(id);
            for node in graph.nodes() {
                let weights = weights_of(graph, node);
                let Some(first) = weights.first() else {
                    continue;
                };
                let alike = candidates.entry(probe(first)).or_default();
                let same = alike.iter().copied().find(|&set| {
                    let other = found.sets[set][0];
                    let graph = module.graph(other.graph);
                    are_equal(&weights, &weights_of(graph, graph.node(other.node)))
                });
                let set = same.unwrap_or(found.sets.len());
                if same.is_none() {
                    alike.push(set);
                    found.sets.push(Vec::new());
                }
                let user = ModuleNode::new(id, node.id);
                found.sets[set].push(user);
                found.set_of.insert(user, set);
            }
        }
        found
    }

    /// The users of each tensor of weights, in the order of graphs and nodes.
    pub(crate) fn all(&self) -> &[Vec<ModuleNode>] {
        &self.sets
    }

    /// All users of a node's weights, the node among them. There are none if it has no weights.
    pub(crate) fn users_with(&self, node: ModuleNode) -> &[ModuleNode] {
        self.set_of.get(&node).map_or(&[], |&set| &self.sets[set])
    }
}

fn weights_of<'a>(graph: &'a Graph, node: &Node) -> Vec<&'a Tensor> {
    let operands = weight_operands(graph, node);
    operands.iter().map(|it| it.tensor(graph, node)).collect()
}

fn probe(weights: &Tensor) -> Vec<u32> {
    let values = weights.values::<f32>().unwrap_or_default();
    let step = values.len().div_ceil(PROBED_ELEMENTS).max(1);
    values.iter().step_by(step).map(|x| x.to_bits()).collect()
}

fn are_equal(left: &[&Tensor], right: &[&Tensor]) -> bool {
    // The steps of an unrolled loop read the very same constant.
    let mut pairs = left.iter().zip(right);
    left.len() == right.len() && pairs.all(|(&a, &b)| std::ptr::eq(a, b) || a == b)
}
