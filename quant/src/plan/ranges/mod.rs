//! Gives each real value the range that its quantized type has to cover.
//!
//! A forward pass finds the *full range* of each value, from QAT, calibration or interval
//! arithmetic. A backward pass then clamps it to the limits beyond which no consumer can tell a
//! difference. For example, the input of a sigmoid needs no more than about ±6 in 8 bits.

mod lengths;
mod masks;
mod saturation;

pub(crate) use saturation::LOG_SOFTMAX_DEPTH;

use super::{GraphPlan, Plan, bounds, qat};
use crate::roles::{all_values, data_inputs, data_operands, is_real, real_results, scheduled};
use crate::statistics::Observations;
use crate::value_map::ValueMap;
use crate::{Range, Recipe, Statistics};
use lengths::Lengths;
use masks::Masks;
use saturation::Saturation;
use tflc_ir::op::{Lstm, Unary};
use tflc_ir::{Graph, Module, Node, Op, ValueId};

pub(super) fn assign(
    plan: &mut Plan,
    module: &Module,
    recipe: &Recipe,
    statistics: Option<&Statistics>,
) {
    let allows_float = plan.kernels.allows_float();
    for id in module.graph_ids() {
        let graph = module.graph(id);
        let order = scheduled(graph);
        let mut ranges = Ranges {
            graph,
            plan: &mut plan[id],
            observed: Observations::of(statistics, id),
            full: ValueMap::new(graph, Range::ALL),
        };
        ranges.find_full_ranges(&order, allows_float);
        ranges.clamp_to_consumers(&order);
        ranges.finish(recipe.default_range);
    }
}

/// The work on one graph's ranges.
struct Ranges<'a> {
    graph: &'a Graph,
    plan: &'a mut GraphPlan,
    observed: Observations<'a>,
    /// All that each value can hold. It is unbounded where nothing is known.
    full: ValueMap<Range>,
}

impl Ranges<'_> {
    /// The range of a node's results that follows from the full ranges of its operands.
    fn bound(&self, node: &Node) -> Range {
        bounds::results(self.graph, node, |value| self.full[value])
    }

    /// The range that QAT, a rule or calibration gives.
    fn known(&self, value: ValueId) -> Option<Range> {
        if self.plan[value].pinned {
            return Some(self.plan[value].range);
        }
        Some(self.observed.get(value)?.range())
    }

    fn find_full_ranges(&mut self, order: &[&Node], allows_float: bool) {
        let graph = self.graph;
        self.measure_constants();
        for port in graph.inputs() {
            self.full[port.value] = self.known(port.value).unwrap_or(Range::ALL);
        }
        let mut lengths = Lengths::new(graph, self.observed);
        let mut masks = Masks::new(graph, order);
        masks.extend_inputs(self);
        let mut saturated = ValueMap::new(graph, false);
        for node in order {
            let bound = self.bound(node);
            self.find_ranges_of_results(node, bound);
            lengths.extend_results(node, self);
            masks.extend_results(node, self);

            // An integer root narrows its results, and so those of the nodes that follow it.
            let limits = match self.limits_of_integer_root(node) {
                Some(limits) if !allows_float => limits,
                _ if saturated.any(data_inputs(graph, node)) => bound,
                _ => Range::ALL,
            };
            self.saturate(node, limits, &mut saturated);
        }
    }

    /// Measures the constants that are used as data. Weights get their scales elsewhere.
    fn measure_constants(&mut self) {
        let graph = self.graph;
        let data = graph.nodes().flat_map(|node| data_inputs(graph, node));
        let outputs = graph.outputs().iter().map(|port| port.value);
        let mut measured = ValueMap::new(graph, false);
        for value in data.chain(outputs) {
            if let Some(tensor) = graph.constant(value)
                && !measured[value]
            {
                measured[value] = true;
                let range = Range::of_many(&tensor.values().unwrap_or_default());
                self.full[value] = if range.is_empty() { Range::ZERO } else { range };
            }
        }
    }

    /// Gives each result its known range, or else the `bound` that follows from the operands.
    fn find_ranges_of_results(&mut self, node: &Node, bound: Range) {
        if let Op::FakeQuant(params) = &node.op
            && params.scales.len() == 1
            && !self.plan[node.outputs[0]].pinned
        {
            self.plan[node.outputs[0]] = qat::value_plan(params);
        }
        if let Op::Lstm(_) = node.op {
            let cell = node.inputs[Lstm::CELL_STATE];
            self.full[cell] = self.known(cell).unwrap_or(Range::ALL);
        }
        // The samples reach only some rows of a table, but the range has to cover all of them.
        let ignores_samples = reads_table(self.graph, node);
        for result in real_results(self.graph, node) {
            self.full[result] = if ignores_samples && !self.plan[result].pinned {
                bound
            } else {
                self.known(result).unwrap_or(bound)
            };
        }
    }

    /// Clamps the full ranges of a node's results to `limits`, and marks those that this narrows.
    fn saturate(&mut self, node: &Node, limits: Range, saturated: &mut ValueMap<bool>) {
        for result in real_results(self.graph, node) {
            if !self.plan[result].pinned {
                saturated[result] = !limits.contains(self.full[result]);
                self.full[result] = self.full[result].clamped_to(limits);
            }
        }
    }

    /// What SQRT or RSQRT can give for operands of at least one 16-bit step.
    ///
    /// Smaller operands round to zero anyway. Without this limit, the inverse root of a blank
    /// sample's variance would set its own scale, and the scales of the products that follow.
    fn limits_of_integer_root(&self, node: &Node) -> Option<Range> {
        let Op::Unary(kind @ (Unary::Sqrt | Unary::Rsqrt)) = node.op else {
            return None;
        };
        let scale = self.full[node.inputs[0]].max / f32::from(i16::MAX);
        if scale <= 0.0 || !scale.is_finite() {
            return None;
        }
        Some(match kind {
            Unary::Sqrt => Range::at_least(scale.sqrt()),
            _ => Range::at_most(scale.powf(-0.5)),
        })
    }

    /// Sets each value's range, and the limits of each node's operands, from the outputs backward.
    fn clamp_to_consumers(&mut self, order: &[&Node]) {
        let graph = self.graph;
        // For each value, the hull of its consumers' limits.
        let mut limits = ValueMap::new(graph, Range::EMPTY);
        limits.set_all(graph.outputs().iter().map(|port| port.value), Range::ALL);
        for node in order.iter().rev() {
            let saturation = self.clamp_results(node, &limits);
            let mut operand_limits = vec![Range::ALL; node.inputs.len()];
            for (operand, value) in data_operands(graph, node) {
                operand_limits[operand] = saturation.limits_of(operand);
                limits[value] = limits[value].hull(operand_limits[operand]);
            }
            self.plan[node.id].operand_limits = operand_limits;
        }
        for value in all_values(graph) {
            if graph.producer(value).is_none() {
                self.set_range(value, limits[value]);
            }
        }
    }

    /// Sets the ranges of a node's results, and returns what gives the limits of its operands.
    fn clamp_results<'s>(&'s mut self, node: &'s Node, limits: &ValueMap<Range>) -> Saturation<'s> {
        let mut result_range = Range::EMPTY;
        let mut result_limits = Range::EMPTY;
        for result in real_results(self.graph, node) {
            let limits = match node.op {
                // An LSTM reads its own result back.
                Op::Lstm(_) => Range::ALL,
                _ => limits[result],
            };
            self.set_range(result, limits);
            if !limits.is_empty() {
                result_range = result_range.hull(self.plan[result].range);
                result_limits = result_limits.hull(limits);
            }
        }
        if let Op::FakeQuant(_) = node.op {
            result_range = self.plan[node.outputs[0]].range;
        }
        Saturation {
            graph: self.graph,
            node,
            full: &self.full,
            observed: self.observed,
            int: self.plan[node.id].scheme.int(),
            result_limits,
            result_range,
        }
    }

    fn set_range(&mut self, value: ValueId, limits: Range) {
        if !self.plan[value].pinned {
            self.plan[value].range = self.full[value].clamped_to(limits);
        }
    }

    /// Records what calibration saw, and gives the recipe's default to values without a range.
    fn finish(&mut self, default_range: Option<Range>) {
        for value in all_values(self.graph) {
            if !is_real(self.graph, value) {
                continue;
            }
            let entry = &mut self.plan[value];
            if let Some(observed) = self.observed.get(value) {
                entry.extent = entry.extent.hull(observed.range());
            } else if let Some(default) = default_range
                && !entry.range.is_bounded()
            {
                entry.range = default.clamped_to(entry.range);
            }
        }
    }
}

fn reads_table(graph: &Graph, node: &Node) -> bool {
    node.op.only_selects() && data_inputs(graph, node).all(|value| graph.constant(value).is_some())
}
