//! Nodes that lack a range, or whose integer kernel would fail on the values that they meet.

use super::{Editor, FEW_STEPS};
use crate::apply::cast::WHOLE_NUMBERS;
use crate::plan::{Reason, Scheme};
use crate::roles::{data_operands, is_boundary, real_results};
use crate::statistics::Observations;
use crate::weights::WeightFormat;
use crate::{Affine, IntType, Range};
use std::collections::HashSet;
use tflc_ir::contract::Target;
use tflc_ir::op::{Binary, Scales};
use tflc_ir::{DType, GraphId, Node, Op, ValueId};

/// The longest row that cannot overflow the sum of the fixed-point 8-bit softmax.
const SAFE_SOFTMAX_ROW: usize = 512;

impl Editor<'_> {
    pub(super) fn unsound_kernels(&mut self, id: GraphId, observed: Observations) {
        let infinite = self.cut_off_infinities(id, observed);
        for node in self.module.graph(id).nodes().filter(|node| !is_boundary(&node.op)) {
            let Some(int) = self.int(id, node) else { continue };
            if let Some((scheme, reason)) = self.remedy(id, node, int, &infinite) {
                self.set(id, node, scheme, reason);
            }
        }
    }

    /// Gives the values that were infinite the range of their finite elements, and returns them.
    fn cut_off_infinities(&mut self, id: GraphId, observed: Observations) -> HashSet<ValueId> {
        let mut infinite = HashSet::new();
        for value in (0..self.module.graph(id).value_slots() as u32).map(ValueId) {
            let range = &mut self.plan[id][value].range;
            if let Some(finite) = observed.get(value).and_then(|seen| seen.finite).filter(|_| !range.is_bounded()) {
                let or = |end: f32, finite: f32| if end.is_finite() { end } else { finite };
                *range = Range::of(&[or(range.min, finite.min), or(range.max, finite.max)]);
                infinite.insert(value);
            }
        }
        infinite
    }

    fn remedy(&self, id: GraphId, node: &Node, int: IntType, infinite: &HashSet<ValueId>) -> Option<(Scheme, Reason)> {
        let (graph, plan) = (self.module.graph(id), &self.plan[id]);
        let entry = &plan[node.id];
        let unbounded = |&(at, value): &(usize, ValueId)| !plan[value].range.clamped_to(entry.sees(at)).is_bounded();
        let unbounded: Vec<_> = data_operands(graph, node).filter(unbounded).collect();
        if !unbounded.is_empty() || real_results(graph, node).any(|value| !plan[value].range.is_bounded()) {
            let constant = unbounded.iter().any(|&(_, value)| graph.constant(value).is_some());
            let scheme = Scheme::WeightOnly(entry.scheme.weights().unwrap_or(WeightFormat::INT8));
            return Some((scheme, if constant { Reason::Infinite } else { Reason::NoRange }));
        }
        let result = plan[node.outputs[0]].range;
        let sees_infinity = |(at, value): (usize, ValueId)| infinite.contains(&value) && entry.sees(at) == Range::ALL;
        let meets_infinity =
            data_operands(graph, node).any(sees_infinity) || node.outputs.iter().any(|value| infinite.contains(value));
        let (narrow, free) = (int != IntType::Int16, self.is_free(id, node));
        match (&node.op, node.op.facts().scales) {
            (Op::Binary(Binary::Div, _), _)
                if graph.constant(node.inputs[1]).is_none() && plan[node.inputs[1]].range.min < 0.0 =>
            {
                Some((Scheme::Float, Reason::NegativeDivisor))
            }
            (Op::Cast(_), _)
                if graph.dtype(node.inputs[0]) != DType::Bool && !WHOLE_NUMBERS.range().contains(result) =>
            {
                Some((Scheme::Float, Reason::LargeIntegers))
            }
            (Op::Softmax { .. }, _) if narrow && self.has_long_rows(id, node) => {
                Some((Scheme::INT16, Reason::LongSoftmax))
            }
            (_, Scales::FixedRange { min, max }) if narrow && free && result != Range::ZERO => {
                let step = Affine::fixed(int, Range::new(min, max)).scale;
                (result.span() < FEW_STEPS * step).then_some((Scheme::INT16, Reason::SmallResults))
            }
            _ => (meets_infinity && free && self.plan.kernels.allows_float())
                .then_some((Scheme::Float, Reason::Infinite)),
        }
    }

    /// LiteRT's usual kernels do not abort, so there a rule or an open length may keep 8 bits.
    fn has_long_rows(&self, id: GraphId, node: &Node) -> bool {
        let row = self.module.graph(id).shape(node.outputs[0]).size(-1);
        match self.plan.kernels.platform.target {
            Target::Micro => row.is_none_or(|size| size > SAFE_SOFTMAX_ROW),
            _ => self.is_free(id, node) && row.is_some_and(|size| size > SAFE_SOFTMAX_ROW),
        }
    }
}
