//! Gives the terms and the result of a residual sum one scale, so that the sum is not rounded.
//!
//! A term is a whole number of its steps. If both terms and the result have the same step, the sum
//! is a whole number of steps too. The finer ones of those values become coarser for it, so a chain
//! of sums gets one scale only if that adds less noise than rounding each sum does.

use tflc_ir::op::Binary;
use tflc_ir::{Graph, Node, Op, ValueId};

use crate::methods::candidate::{Candidate, count_note};
use crate::methods::pass::{FallbackStep, Need, Pass};
use crate::methods::settings::Settings;
use crate::plan::{GraphPlan, Plan};
use crate::roles::{is_weighted, scheduled, shares_scale, users};
use crate::{IntType, Range, Statistics};

/// This keeps the time linear in the length of a chain.
const MAX_RUN: usize = 32;

pub struct ExactSums;

impl Pass for ExactSums {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::PostTraining, Need::IntegerActivations]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        Some(FallbackStep::Clipping)
    }

    fn edit_ranges(
        &self,
        candidate: &Candidate,
        _: &Statistics,
        plan: &mut Plan,
    ) -> Option<String> {
        let mut count = 0;
        for id in candidate.module.graph_ids() {
            let graph = candidate.module.graph(id);
            for chain in chains(graph, &plan[id]) {
                count += share_scales(graph, &mut plan[id], &chain);
            }
        }
        count_note("sums without rounding", count)
    }
}

/// Runs of 8-bit sums, in which each has the result of the one before it as a term.
fn chains<'a>(graph: &'a Graph, plan: &GraphPlan) -> Vec<Vec<&'a Node>> {
    let mut chains: Vec<Vec<&Node>> = Vec::new();
    let mut chain_ending_in: Vec<Option<usize>> = vec![None; graph.value_slots()];
    for node in scheduled(graph) {
        if !is_free_sum(graph, plan, node) {
            continue;
        }
        let mut terms = node.inputs.iter();
        let earlier = terms.find_map(|term| chain_ending_in[term.index()].take());
        let index = earlier.unwrap_or(chains.len());
        if earlier.is_none() {
            chains.push(Vec::new());
        }
        chains[index].push(node);
        chain_ending_in[node.outputs[0].index()] = Some(index);
    }
    chains
}

fn is_free_sum(graph: &Graph, plan: &GraphPlan, node: &Node) -> bool {
    let mut values = node.inputs.iter().chain(&node.outputs);
    matches!(node.op, Op::Binary(Binary::Add, _))
        && is_8_bit(plan, node)
        && values.all(|&value| source_of_scale(graph, plan, value).is_some())
}

fn is_8_bit(plan: &GraphPlan, node: &Node) -> bool {
    let int = plan[node.id].scheme.int();
    int.is_some_and(|int| int != IntType::Int16)
}

/// The result of the layer or sum whose range gives a value its scale, if that range may change.
fn source_of_scale(graph: &Graph, plan: &GraphPlan, mut value: ValueId) -> Option<ValueId> {
    loop {
        let producer = graph.producer(value)?;
        let entry = &plan[value];
        let is_free = !entry.pinned && entry.range.is_bounded() && !graph.is_output(value);
        let mut users = users(graph, value);
        let suits_users = users.all(|user| is_8_bit(plan, user) && !rounds_to_same_scale(user));
        if !is_free || !suits_users || !is_8_bit(plan, producer) {
            return None;
        }
        match producer.op {
            Op::Binary(Binary::Add, _) => return Some(value),
            Op::Lstm(_) => return None,
            Op::MaxPool(_) | Op::Pad | Op::Reshape => value = producer.inputs[0],
            _ => return is_weighted(&producer.op).then_some(value),
        }
    }
}

/// Whether a node rounds new values to its operand's scale, and so would lose by a coarser one.
fn rounds_to_same_scale(node: &Node) -> bool {
    let only_picks = node.op.only_selects() || matches!(node.op, Op::MaxPool(_));
    matches!(node.op, Op::Concat { .. }) || (shares_scale(&node.op, 0) && !only_picks)
}

/// Gives one scale to each run of sums that gains by it, and returns how many sums those have.
fn share_scales(graph: &Graph, plan: &mut GraphPlan, chain: &[&Node]) -> usize {
    let mut count = 0;
    let mut start = 0;
    while start < chain.len() {
        let runs = (start + 1..=chain.len().min(start + MAX_RUN)).map(|end| &chain[start..end]);
        let gains = runs.map(|run| (gain(graph, plan, run, chain.len() - start), run));
        match gains.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((gain, run)) if gain > 0.0 => {
                let values = values_of(graph, plan, run);
                let span = widest_span(plan, &values);
                for value in values {
                    let range = plan[value].range.hull(Range::ZERO);
                    plan[value].range = range.scaled(span / range.span());
                }
                count += run.len();
                // The next sum reads this run's last result, whose scale is settled.
                start += run.len() + 1;
            }
            _ => start += 1,
        }
    }
    count
}

fn values_of(graph: &Graph, plan: &GraphPlan, run: &[&Node]) -> Vec<ValueId> {
    let all = run
        .iter()
        .flat_map(|sum| sum.inputs.iter().chain(&sum.outputs));
    let mut values: Vec<ValueId> = all
        .filter_map(|&value| source_of_scale(graph, plan, value))
        .collect();
    values.sort();
    values.dedup();
    values
}

fn widest_span(plan: &GraphPlan, values: &[ValueId]) -> f32 {
    let spans = values.iter().map(|&value| plan[value].range.span());
    spans.fold(0.0, f32::max)
}

/// The noise that one scale takes out of a run, in squared spans. The layers after each sum read
/// all that was added before, so a value's noise counts once for each sum that is `left` in its
/// chain.
fn gain(graph: &Graph, plan: &GraphPlan, run: &[&Node], left: usize) -> f32 {
    let widest = widest_span(plan, &values_of(graph, plan, run));
    let mut gain = 0.0;
    for (position, sum) in run.iter().enumerate() {
        let readers = (left - position) as f32;
        gain += readers * plan[sum.outputs[0]].range.span().powi(2);
        for &term in &sum.inputs {
            if position > 0 && term == run[position - 1].outputs[0] {
                continue;
            }
            let Some(source) = source_of_scale(graph, plan, term) else {
                return 0.0;
            };
            let span = plan[source].range.span();
            if !span.is_normal() {
                return 0.0;
            }
            let own_readers = (graph.uses(term).len() - 1) as f32;
            gain -= (readers + own_readers) * (widest.powi(2) - span.powi(2));
        }
    }
    gain
}
