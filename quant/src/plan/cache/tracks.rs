//! Follows the entries of a cache through one graph, for as long as they keep their values.

use crate::Range;
use crate::roles::{computed_operands, is_real, is_weighted, real_results, weight_operands};
use crate::statistics::Observations;
use std::collections::BTreeSet;
use tflc_ir::{Graph, Node, Op, ValueId};

/// Where the elements of one input or output go.
#[derive(Default)]
pub(super) struct Track {
    /// The values that hold them.
    pub values: BTreeSet<ValueId>,
    /// The new entries that join them.
    pub entries: Vec<ValueId>,
    /// Whether a product of two activations reads them, perhaps after a constant factor.
    pub feeds_product: bool,
    /// Whether one of the values is itself the second operand of such a product.
    pub is_second_operand: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Tracker<'a> {
    pub graph: &'a Graph,
    pub observed: Observations<'a>,
}

impl Tracker<'_> {
    pub(super) fn follow(self, start: ValueId) -> Track {
        let graph = self.graph;
        let mut track = Track::default();
        let mut pending = vec![start];
        while let Some(value) = pending.pop() {
            if !track.values.insert(value) {
                continue;
            }
            for usage in graph.uses(value) {
                let node = graph.node(usage.node);
                if self.keeps_elements(node, usage.operand) {
                    pending.extend(real_results(graph, node));
                    if node.op != Op::MUL {
                        track.entries.extend(computed_operands(graph, node));
                    }
                } else if is_product(graph, node) {
                    track.feeds_product = true;
                    track.is_second_operand |= usage.operand == 1;
                } else {
                    track.feeds_product |= scales_for_product(graph, node);
                }
            }
        }
        track.entries.retain(|entry| !track.values.contains(entry));
        track
    }

    /// Whether each element of an operand is either passed on as it is, or dropped.
    fn keeps_elements(self, node: &Node, operand: usize) -> bool {
        // `cache * (1 - mask) + entry * mask` writes in place with arithmetic.
        if node.op == Op::MUL {
            self.is_mask(node.inputs[1 - operand])
        } else if node.op == Op::ADD {
            self.is_sparse(node.inputs[1 - operand])
        } else {
            node.op.only_selects()
        }
    }

    /// Whether calibration saw only zeros and ones in a value.
    fn is_mask(self, value: ValueId) -> bool {
        self.observed.get(value).is_some_and(|observed| {
            let range = observed.range();
            !observed.varied && range.max == 1.0 && Range::new(0.0, 1.0).contains(range)
        })
    }

    /// Whether a value is zero apart from the places that it is meant for.
    fn is_sparse(self, value: ValueId) -> bool {
        self.graph.producer(value).is_some_and(|node| {
            let is_masked = node.op == Op::MUL && node.inputs.iter().any(|&it| self.is_mask(it));
            is_masked || node.op == Op::ScatterNd
        })
    }
}

fn is_product(graph: &Graph, node: &Node) -> bool {
    is_weighted(&node.op) && weight_operands(graph, node).is_empty()
}

/// PyTorch multiplies the keys by the root of attention's scale. A product with ones repeats heads.
fn scales_for_product(graph: &Graph, node: &Node) -> bool {
    let mut pending = vec![node];
    let mut seen = BTreeSet::new();
    while let Some(node) = pending.pop() {
        if is_product(graph, node) {
            return true;
        }
        let is_scaling = node.op == Op::MUL && computed_operands(graph, node).count() == 1;
        if (is_scaling || node.op.only_selects()) && seen.insert(node.id) {
            let results = node.outputs.iter().filter(|&&it| is_real(graph, it));
            let uses = results.flat_map(|&result| graph.uses(result));
            pending.extend(uses.map(|usage| graph.node(usage.node)));
        }
    }
    false
}
