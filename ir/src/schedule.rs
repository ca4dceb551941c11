//! The order in which a graph's nodes run, and the removal of those that need not.

use crate::{Graph, Node, NodeId, ValueId};

impl Graph {
    /// Every node after its producers, and otherwise in the order of creation.
    pub fn schedule(&self) -> Vec<NodeId> {
        let mut order = Vec::new();
        let mut seen = vec![false; self.node_slots()];
        let mut stack: Vec<(&Node, usize)> = Vec::new();
        for root in self.nodes() {
            if !std::mem::replace(&mut seen[root.id.index()], true) {
                stack.push((root, 0));
            }
            while let Some((node, next)) = stack.pop() {
                let Some(&input) = node.inputs.get(next) else {
                    order.push(node.id);
                    continue;
                };
                stack.push((node, next + 1));
                if let Some(producer) = self.producer(input)
                    && !std::mem::replace(&mut seen[producer.id.index()], true)
                {
                    stack.push((producer, 0));
                }
            }
        }
        order
    }

    /// Whether a node has no effect and nothing takes its results.
    pub fn is_dead(&self, node: &Node) -> bool {
        !node.op.has_effect() && node.outputs.iter().all(|&value| !self.is_used(value))
    }

    /// Removes the nodes and frees the constants that no output or effect depends on.
    pub fn prune(&mut self) {
        for id in self.schedule().into_iter().rev() {
            if self.is_dead(self.node(id)) {
                self.remove_node(id);
            }
        }
        for index in 0..self.value_slots() {
            self.release_if_unused(ValueId(index as u32));
        }
    }
}
