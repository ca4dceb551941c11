//! The order in which a graph's nodes run, and the removal of those that need not run.

use super::{Graph, Node};
use crate::{NodeId, Source};

/// A node whose producers are being scheduled.
struct Visit<'a> {
    node: &'a Node,
    next_operand: usize,
}

impl<'a> Visit<'a> {
    fn start(node: &'a Node) -> Self {
        Self {
            node,
            next_operand: 0,
        }
    }
}

impl Graph {
    /// A topological order: every node after its producers, and otherwise in the order of creation.
    pub fn schedule(&self) -> Vec<NodeId> {
        let mut order = Vec::new();
        let mut seen = vec![false; self.node_slots()];
        // The depth-first search has its own stack, because a graph may be very deep.
        let mut stack = Vec::new();
        for root in self.nodes() {
            if seen[root.id.index()] {
                continue;
            }
            seen[root.id.index()] = true;
            stack.push(Visit::start(root));
            while let Some(visit) = stack.last_mut() {
                let Some(&input) = visit.node.inputs.get(visit.next_operand) else {
                    order.push(visit.node.id);
                    stack.pop();
                    continue;
                };
                visit.next_operand += 1;
                if let Some(producer) = self.producer(input)
                    && !seen[producer.id.index()]
                {
                    seen[producer.id.index()] = true;
                    stack.push(Visit::start(producer));
                }
            }
        }
        order
    }

    /// Makes `order`, a topological order of all the nodes, the schedule. The nodes get new ids.
    pub fn reorder(&mut self, order: &[NodeId]) {
        let mut new_ids = vec![NodeId(0); self.node_slots()];
        let mut nodes = Vec::new();
        for (position, &old) in (0..).zip(order) {
            let id = NodeId(position);
            new_ids[old.index()] = id;
            let node = self.node(old).clone();
            nodes.push(Node { id, ..node });
        }
        self.nodes = nodes;
        for value in &mut self.values {
            if let Source::Node(producer) = &mut value.source {
                *producer = new_ids[producer.index()];
            }
            for at in &mut value.uses {
                at.node = new_ids[at.node.index()];
            }
        }
    }

    /// Whether a node has no effect and nothing takes its results.
    pub fn is_dead(&self, node: &Node) -> bool {
        !node.op.has_effect() && node.outputs.iter().all(|&value| !self.is_used(value))
    }

    /// Removes the nodes and frees the constants that no output or effect depends on.
    pub fn prune(&mut self) {
        // Users go first, so one pass also removes the nodes that only they used.
        for id in self.schedule().into_iter().rev() {
            if self.is_dead(self.node(id)) {
                self.remove_node(id);
            }
        }
        for value in self.value_ids() {
            self.release_if_unused(value);
        }
    }
}
