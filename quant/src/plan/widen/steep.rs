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
use tflc_ir::op::{Activation, Binary, Scales, Unary};
use tflc_ir::{Graph, GraphId, Node, Op, ValueId};

/// A value on the way back from a steep function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Lead {
    value: ValueId,
    to_log: bool,
    /// The way has passed a square or a layer, and goes on only through linear operators.
    only_linear: bool,
}

impl Editor<'_> {
    /// Widens each such function, and what leads to it from the last square or weighted layer.
    ///
    /// A logarithm spans so many octaves that a filter bank before it needs the bits too.
    pub(super) fn steep_functions(&mut self, id: GraphId, observed: Observations) {
        let graph = self.module.graph(id);
        let steep: Vec<_> =
            graph.nodes().filter_map(|node| Some((node, self.steep_operand(id, node, observed)?))).collect();
        let (mut pending, mut seen) = (Vec::new(), HashSet::new());
        for (node, value) in steep {
            self.widen(id, node, Reason::Steep);
            pending.push(Lead { value, to_log: node.op == Unary::Log.into(), only_linear: false });
        }
        while let Some(lead) = pending.pop() {
            let Some(node) = graph.producer(lead.value).filter(|_| seen.insert(lead)) else { continue };
            let entry = &self.plan[id][node.id];
            if entry.locked || self.plan[id][lead.value].pinned || (lead.only_linear && !is_linear(graph, node)) {
                continue;
            }
            match entry.scheme {
                Scheme::Integer(_, format) if is_weighted(&node.op) => {
                    self.set(id, node, Scheme::Integer(IntType::Int16, format), Reason::Steep);
                }
                _ if self.is_free(id, node) => self.widen(id, node, Reason::Steep),
                _ => {}
            }
            let is_source = is_weighted(&node.op) || is_square(node);
            if !has_small_results(node) && (lead.to_log || !is_source) {
                let only_linear = lead.only_linear || is_source;
                pending.extend(data_operands(graph, node).map(|(_, value)| Lead { value, only_linear, ..lead }));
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

fn is_square(node: &Node) -> bool {
    matches!(node.op, Op::Unary(Unary::Square) | Op::Binary(Binary::SquaredDifference, _))
        || (node.op == Op::MUL && node.inputs[0] == node.inputs[1])
}

/// Whether a node's small results come from operands that are not small, and so need no more bits.
fn has_small_results(node: &Node) -> bool {
    node.op == Unary::Exp.into() || matches!(node.op.facts().scales, Scales::FixedRange { .. })
}

fn is_linear(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Binary(Binary::Mul, Activation::None) => node.inputs.iter().any(|&value| graph.constant(value).is_some()),
        Op::Unary(Unary::Neg) => true,
        Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::FullyConnected(_) => node.op.activation() == Activation::None,
        _ => only_selects(&node.op),
    }
}
