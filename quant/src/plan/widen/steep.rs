//! Logarithms, roots and divisions whose operand comes close to zero.
//!
//! There, one step of the operand is a large part of the result. A spectrogram before its logarithm
//! and the variance of a normalization are such operands.

use super::Editor;
use crate::IntType;
use crate::plan::{Reason, Scheme};
use crate::roles::{data_operands, is_weighted, only_selects};
use crate::statistics::Observations;
use std::collections::HashSet;
use tflc_ir::op::{Binary, Scales, Unary};
use tflc_ir::{GraphId, Node, Op, ValueId};

impl Editor<'_> {
    /// Widens each such function, and what leads to it from the last square or weighted layer.
    pub(super) fn steep_functions(&mut self, id: GraphId, observed: Observations) {
        let graph = self.module.graph(id);
        let steep: Vec<_> =
            graph.nodes().filter_map(|node| Some((node, self.steep_operand(id, node, observed)?))).collect();
        let (mut pending, mut seen) = (Vec::new(), HashSet::new());
        for (node, operand) in steep {
            self.widen(id, node, Reason::Steep);
            pending.push((operand, false));
        }
        while let Some((value, behind_layer)) = pending.pop() {
            let Some(node) = graph.producer(value).filter(|_| seen.insert((value, behind_layer))) else { continue };
            let entry = &self.plan[id][node.id];
            let (Scheme::Integer(_, format), false) = (entry.scheme, entry.locked) else { continue };
            let is_layer = is_weighted(&node.op);
            if self.plan[id][value].pinned || (behind_layer && !only_selects(&node.op)) {
                continue;
            } else if is_layer {
                self.set(id, node, Scheme::Integer(IntType::Int16, format), Reason::Steep);
            } else if self.is_free(id, node) {
                self.widen(id, node, Reason::Steep);
            }
            if !makes_small_values(node) {
                pending.extend(data_operands(graph, node).map(|(_, value)| (value, behind_layer || is_layer)));
            }
        }
    }

    fn steep_operand(&self, id: GraphId, node: &Node, observed: Observations) -> Option<ValueId> {
        // The number of steps from zero within which rounding costs over a tenth of the result.
        let (operand, steps) = match node.op {
            Op::Unary(Unary::Log) => (0, 2.0),
            Op::Unary(Unary::Sqrt | Unary::Rsqrt) => (0, 2.5),
            Op::Binary(Binary::Div, _) => (1, 10.0),
            _ => return None,
        };
        let (int, value) = (self.int(id, node)?, node.inputs[operand]);
        let plan = &self.plan[id][value];
        let range = plan.range.clamped_to(self.plan[id][node.id].sees(operand));
        let nearest = range.clamp(0.0).abs();
        let is_steep = nearest * int.steps() < steps * range.span();
        (is_steep && self.is_free(id, node) && !plan.pinned && observed.get(value).is_some()).then_some(value)
    }
}

/// Whether a node's small results come from operands that are not small, and so need no more bits.
fn makes_small_values(node: &Node) -> bool {
    match node.op {
        Op::Unary(Unary::Square | Unary::Exp) | Op::Binary(Binary::SquaredDifference, _) => true,
        Op::Binary(Binary::Mul, _) => node.inputs[0] == node.inputs[1],
        _ => matches!(node.op.facts().scales, Scales::FixedRange { .. }),
    }
}
