//! Takes nodes out of the mode's integers where those cannot work, or would destroy a value.

use super::{Plan, Reason, Scheme};
use crate::boundary::{Boundary, Site, boundaries, is_entry};
use crate::roles::{data_operands, is_boundary, is_numeric, is_weighted, only_selects, real_operands, real_results};
use crate::statistics::Observations;
use crate::weights::WeightFormat;
use crate::{IntType, IoType, Range, Statistics};
use std::collections::{HashMap, HashSet};
use tflc_ir::contract::Target;
use tflc_ir::op::Binary;
use tflc_ir::{Graph, GraphId, Module, Node, Op};

/// A part of a concatenation counts as erased if it spans fewer steps than this.
const FEW_STEPS: f32 = 16.0;
/// The longest row that cannot overflow the sum of the fixed-point 8-bit softmax.
const SAFE_SOFTMAX_ROW: usize = 512;

pub(super) fn fragile_nodes(plan: &mut Plan, module: &Module, statistics: Option<&Statistics>) {
    let mut editor = Editor { plan, module };
    for id in module.graph_ids() {
        editor.unbounded(id, Observations::of(statistics, id));
        editor.uneven_concatenations(id);
    }
    if editor.plan.kernels.allows_float() {
        editor.exact_prologues();
        module.graph_ids().for_each(|id| editor.needless_round_trips(id));
    }
}

struct Editor<'a> {
    plan: &'a mut Plan,
    module: &'a Module,
}

impl Editor<'_> {
    fn int(&self, id: GraphId, node: &Node) -> Option<IntType> {
        self.plan[id][node.id].scheme.int()
    }

    /// Whether a node computes in integers, and may be told not to.
    fn is_free(&self, id: GraphId, node: &Node) -> bool {
        let stays = is_weighted(&node.op) || is_boundary(&node.op) || matches!(node.op, Op::FakeQuant(_));
        self.int(id, node).is_some() && !self.plan[id][node.id].locked && !stays
    }

    fn set(&mut self, id: GraphId, node: &Node, wanted: Scheme, reason: Reason) {
        let scheme = self.plan.kernels.fit(self.module.graph(id), node, wanted).0;
        let entry = &mut self.plan[id][node.id];
        if scheme != entry.scheme {
            (entry.scheme, entry.reason) = (scheme, Some(reason));
        }
    }

    fn widen(&mut self, id: GraphId, node: &Node, reason: Reason) {
        let kernels = self.plan.kernels;
        if kernels.allows_float() {
            self.set(id, node, Scheme::Float, reason);
        } else if kernels.fit(self.module.graph(id), node, Scheme::INT16).0.int() == Some(IntType::Int16) {
            self.set(id, node, Scheme::INT16, reason);
        }
    }

    /// Leaves the nodes in float that lack a range, or whose integer kernel would fail.
    fn unbounded(&mut self, id: GraphId, observed: Observations) {
        let graph = self.module.graph(id);
        let mut infinite = HashSet::new();
        for value in (0..graph.value_slots() as u32).map(tflc_ir::ValueId) {
            let range = self.plan[id][value].range;
            if let Some(finite) =
                observed.get(value).and_then(|observed| observed.finite).filter(|_| !range.is_bounded())
            {
                let or = |end: f32, finite: f32| if end.is_finite() { end } else { finite };
                self.plan[id][value].range = Range::of(&[or(range.min, finite.min), or(range.max, finite.max)]);
                infinite.insert(value);
            }
        }
        for node in graph.nodes().filter(|node| !is_boundary(&node.op)) {
            let (plan, Some(int)) = (&self.plan[id], self.int(id, node)) else { continue };
            let seen =
                |(operand, value): (usize, tflc_ir::ValueId)| plan[value].range.clamped_to(plan[node.id].sees(operand));
            let mut ranges =
                data_operands(graph, node).map(seen).chain(real_results(graph, node).map(|value| plan[value].range));
            let long_row = graph.shape(node.outputs[0]).size(-1).is_none_or(|size| size > SAFE_SOFTMAX_ROW);
            let sees_infinity = data_operands(graph, node)
                .any(|(at, value)| infinite.contains(&value) && plan[node.id].sees(at) == Range::ALL);
            if !ranges.all(Range::is_bounded) {
                let weights = plan[node.id].scheme.weights().unwrap_or(WeightFormat::INT8);
                let constant =
                    data_operands(graph, node).any(|at| graph.constant(at.1).is_some() && !seen(at).is_bounded());
                self.set(
                    id,
                    node,
                    Scheme::WeightOnly(weights),
                    if constant { Reason::Infinite } else { Reason::NoRange },
                );
            } else if matches!(node.op, Op::Binary(Binary::Div, _))
                && graph.constant(node.inputs[1]).is_none()
                && crosses_zero(plan[node.inputs[1]].range)
            {
                self.set(id, node, Scheme::Float, Reason::DivisorNearZero);
            } else if matches!(node.op, Op::Softmax { .. })
                && self.plan.kernels.platform.target == Target::Micro
                && int != IntType::Int16
                && long_row
            {
                self.set(id, node, Scheme::INT16, Reason::LongSoftmax);
            } else if (sees_infinity || node.outputs.iter().any(|value| infinite.contains(value)))
                && self.is_free(id, node)
                && self.plan.kernels.allows_float()
            {
                self.set(id, node, Scheme::Float, Reason::Infinite);
            }
        }
    }

    /// Widens a concatenation of very different ranges, from there to where it is cut up again or leaves the model.
    fn uneven_concatenations(&mut self, id: GraphId) {
        let graph = self.module.graph(id);
        let order = graph.schedule();
        let (mut cut, mut leaves) = (vec![false; graph.value_slots()], vec![false; graph.value_slots()]);
        graph.outputs().iter().for_each(|port| leaves[port.value.index()] = is_entry(self.module, id));
        for node in order.iter().rev().map(|&node| graph.node(node)).filter(|node| only_selects(&node.op)) {
            let any = |flags: &[bool]| node.outputs.iter().any(|value| flags[value.index()]);
            let (is_cut, does_leave) = (cuts(&node.op) || any(&cut), any(&leaves));
            for (_, value) in real_operands(graph, node) {
                cut[value.index()] |= is_cut;
                leaves[value.index()] |= does_leave;
            }
        }
        let float_outputs = self.plan.output_type == IoType::Float32;
        let matters = |value: tflc_ir::ValueId| cut[value.index()] || (leaves[value.index()] && float_outputs);
        let mut mixed = vec![false; graph.value_slots()];
        for node in order.iter().map(|&node| graph.node(node)).filter(|node| only_selects(&node.op)) {
            let uneven = self.unevenness(id, node);
            let inherits = real_operands(graph, node).any(|(_, value)| mixed[value.index()]);
            if (uneven.is_some() || inherits) && self.is_free(id, node) && (cuts(&node.op) || matters(node.outputs[0]))
            {
                self.widen(id, node, Reason::UnevenParts);
                // A cut may still hold both kinds of part.
                node.outputs.iter().for_each(|&value| mixed[value.index()] = matters(value));
            }
            if let Some(ratio) = uneven.filter(|_| leaves[node.outputs[0].index()]) {
                let outcome = match self.int(id, node) {
                    None if float_outputs => "It stays in float, as one scale would erase the smaller ones",
                    _ => "One scale has to serve them all, and the smaller ones lose precision",
                };
                self.plan.warnings.push(format!(
                    "`{}` joins parts whose ranges differ {ratio:.0}-fold into a model output. {outcome}; separate outputs would avoid that",
                    node.origin.name()
                ));
            }
        }
    }

    /// How many times a concatenation's range exceeds that of a part which it would erase.
    fn unevenness(&self, id: GraphId, node: &Node) -> Option<f32> {
        let (plan, int) = (&self.plan[id], self.int(id, node)?);
        let (Op::Concat { .. } | Op::Pack { .. }) = node.op else { return None };
        let spans = node.inputs.iter().map(|&part| plan[part].range.span());
        let ratio = plan[node.outputs[0]].range.span() / spans.filter(|span| *span > 0.0).reduce(f32::min)?;
        (ratio * FEW_STEPS > int.steps()).then_some(ratio)
    }

    /// Keeps in float what leads from the model's inputs to an operator that needs exact values.
    ///
    /// Sizes, indices, masks and audio front ends are computed that way. Behind an integer layer
    /// the values are rounded already, so the search stops there.
    fn exact_prologues(&mut self) {
        let module = self.module;
        let boundaries = boundaries(module);
        let rounded = self.rounded_values(&boundaries);
        let crossing: HashMap<Site, &Boundary> =
            boundaries.iter().flat_map(|b| b.leaving.iter().map(move |&site| (site, b))).collect();
        let mut pending: Vec<(Site, Reason)> = Vec::new();
        for id in module.graph_ids() {
            let graph = module.graph(id);
            for node in graph.nodes().filter(|node| is_numeric(graph, node) && !is_boundary(&node.op)) {
                let exact = |(_, value): (usize, tflc_ir::ValueId)| !rounded.contains(&(id, value));
                if self.is_free(id, node) && matches!(node.op, Op::Compare(_)) && real_operands(graph, node).all(exact)
                {
                    self.set(id, node, Scheme::Float, Reason::FeedsFloat);
                } else if self.is_free(id, node) && self.cancels(id, node, &rounded) {
                    self.set(id, node, Scheme::Float, Reason::Cancellation);
                }
                let entry = &self.plan[id][node.id];
                if entry.scheme == Scheme::Float && !entry.locked {
                    let reason =
                        entry.reason.filter(|reason| *reason == Reason::Cancellation).unwrap_or(Reason::FeedsFloat);
                    pending.extend(real_operands(graph, node).map(|(_, value)| ((id, value), reason)));
                }
            }
        }
        let mut seen = rounded;
        while let Some((site @ (id, value), reason)) = pending.pop() {
            let graph = module.graph(id);
            if !seen.insert(site) {
                continue;
            }
            if let Some(boundary) = crossing.get(&site) {
                self.plan[id][value].exact = true;
                pending.extend(boundary.entering.iter().map(|&(site, _)| (site, reason)));
            } else if let Some(node) = graph.producer(value).filter(|node| self.is_free(id, node)) {
                self.set(id, node, Scheme::Float, reason);
                pending.extend(real_operands(graph, node).map(|(_, value)| ((id, value), reason)));
            }
        }
    }

    /// Whether a sum has an exact term so much larger than itself that the term's step would drown it.
    fn cancels(&self, id: GraphId, node: &Node, rounded: &HashSet<Site>) -> bool {
        let (plan, Some(int)) = (&self.plan[id], self.int(id, node)) else { return false };
        let (Op::Binary(Binary::Add | Binary::Sub, _), sum) = (&node.op, plan[node.outputs[0]].range.span()) else {
            return false;
        };
        let span = |operand: usize| plan[node.inputs[operand]].range.clamped_to(plan[node.id].sees(operand)).span();
        let drowns =
            |operand| span(operand) * FEW_STEPS > sum * int.steps() && !rounded.contains(&(id, node.inputs[operand]));
        sum > 0.0 && (drowns(0) || drowns(1))
    }

    /// The real values that depend on a weighted layer in integers, or on a trained range.
    fn rounded_values(&self, boundaries: &[Boundary]) -> HashSet<Site> {
        let mut crossings: HashMap<Site, Vec<&Boundary>> = HashMap::new();
        for boundary in boundaries {
            boundary.entering.iter().for_each(|&(site, _)| crossings.entry(site).or_default().push(boundary));
        }
        let mut pending = Vec::new();
        for id in self.module.graph_ids() {
            let rounds = |node: &&Node| {
                self.int(id, node).is_some() && (is_weighted(&node.op) || matches!(node.op, Op::FakeQuant(_)))
            };
            pending.extend(self.module.graph(id).nodes().filter(rounds).map(|node| (id, node.outputs[0])));
        }
        let (mut rounded, mut visited) = (HashSet::new(), HashSet::new());
        while let Some(site @ (id, value)) = pending.pop() {
            let graph = self.module.graph(id);
            if rounded.insert(site) {
                let users = graph.uses(value).iter().map(|at| graph.node(at.node));
                for user in users.filter(|user| !is_boundary(&user.op) && visited.insert((id, user.id))) {
                    pending.extend(real_results(graph, user).map(|value| (id, value)));
                }
                pending.extend(crossings.get(&site).into_iter().flatten().flat_map(|boundary| &boundary.leaving));
            }
        }
        rounded
    }

    /// Leaves data movement in float where it would be quantized only to be dequantized again.
    fn needless_round_trips(&mut self, id: GraphId) {
        let graph = self.module.graph(id);
        let order = graph.schedule();
        let mut after_float = vec![false; graph.node_slots()];
        for node in order.iter().map(|&node| graph.node(node)) {
            let moves = self.is_free(id, node) && only_selects(&node.op);
            after_float[node.id.index()] = match moves {
                true => all_producers(graph, node, |producer| after_float[producer.id.index()]),
                false => self.int(id, node).is_none(),
            };
        }
        let float_outputs = is_entry(self.module, id) && self.plan.output_type == IoType::Float32;
        for node in order.iter().rev().map(|&node| graph.node(node)) {
            let to_float = |value| {
                (float_outputs || !graph.is_output(value))
                    && graph.uses(value).iter().all(|at| self.int(id, graph.node(at.node)).is_none())
            };
            if after_float[node.id.index()] && self.is_free(id, node) && real_results(graph, node).all(to_float) {
                self.set(id, node, Scheme::Float, Reason::BetweenFloats);
            }
        }
    }
}

/// Whether a node has computed real operands, and `test` holds for all their producers.
fn all_producers(graph: &Graph, node: &Node, test: impl Fn(&Node) -> bool) -> bool {
    let mut computed = real_operands(graph, node).filter(|&(_, value)| graph.constant(value).is_none()).peekable();
    computed.peek().is_some() && computed.all(|(_, value)| graph.producer(value).is_some_and(&test))
}

fn crosses_zero(range: Range) -> bool {
    range.min < 0.0 && range.max > 0.0
}

/// Whether an operator takes a part of its operand.
fn cuts(op: &Op) -> bool {
    use Op::*;
    matches!(op, Slice | StridedSlice(_) | Split { .. } | SplitV { .. } | Unpack { .. } | Gather { .. } | GatherNd)
}
