//! Logarithms, roots and divisions whose operand comes close to zero.
//!
//! There, one quantization step of the operand is a large part of the result. A spectrogram before
//! its logarithm and the variance of a normalization are such operands. The function is raised, and
//! so are the nodes that compute its operand.

use super::Editor;
use super::normalization::{LONGEST_PATH, exponent};
use crate::plan::{LOG_SOFTMAX_DEPTH, Reason, Scheme};
use crate::roles::{computed_operands, data_inputs, is_row_peak, is_weighted};
use crate::statistics::Observations;
use crate::{IntType, Range};
use std::collections::HashSet;
use tflc_ir::op::{Activation, Binary, Scales, Unary};
use tflc_ir::{Graph, GraphId, Node, Op, ValueId};

/// The steps of an operand's range. The 16-bit kernels interpolate a table that is no finer.
const TABLE_STEPS: f32 = 255.0;

/// How far upstream of a function the values need higher precision.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Upstream {
    /// To the last square, or to the result of the last layer.
    ToLayer,
    /// That layer too.
    ThroughLayer,
    /// A logarithm spans so many octaves that a filter bank before it needs the bits as well.
    ThroughFilterBank,
    /// Within that filter bank, as long as the operators are linear.
    WhileLinear,
}

/// A value whose small elements have to be precise.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Demand {
    value: ValueId,
    upstream: Upstream,
}

/// Where and how a function magnifies rounding.
struct Singularity {
    operand: usize,
    /// Within this many steps of zero, rounding costs over a tenth of the result.
    steps: f32,
    upstream: Upstream,
}

impl Editor<'_> {
    pub(super) fn raise_functions_near_zero(&mut self, id: GraphId, observed: Observations) {
        let graph = self.module.graph(id);
        let mut functions = HashSet::new();
        let mut pending = Vec::new();
        for node in graph.nodes() {
            if let Some(demand) = self.demand_of_function(id, node, observed) {
                self.raise_if_allowed(id, node, Reason::NearZero);
                functions.insert(node.id);
                pending.push(demand);
            }
        }
        let mut visited = HashSet::new();
        while let Some(demand) = pending.pop() {
            if let Some(producer) = graph.producer(demand.value)
                && visited.insert(demand)
                && let Some(upstream) = self.raise_producer(id, producer, demand)
            {
                let operands = data_inputs(graph, producer);
                pending.extend(operands.map(|value| Demand { value, upstream }));
            }
        }
        self.raise_normalizations(id, &functions);
    }

    /// Raises the producer of a demanded value, and returns what to demand of its operands.
    fn raise_producer(&mut self, id: GraphId, node: &Node, demand: Demand) -> Option<Upstream> {
        let mut upstream = demand.upstream;
        if upstream == Upstream::WhileLinear && node.op == Unary::Sqrt.into() {
            // After a square and its root, values are as small as before both.
            upstream = Upstream::ThroughFilterBank;
        }
        if upstream == Upstream::WhileLinear && !is_linear(self.module.graph(id), node) {
            return None;
        }
        let entry = &self.plan[id][node.id];
        let is_locked = entry.locked && entry.scheme.int().is_some();
        if is_locked || self.plan[id][demand.value].pinned {
            return None;
        }

        if let Scheme::Integer(_, format) = entry.scheme
            && is_weighted(&node.op)
            && upstream != Upstream::ToLayer
        {
            let wanted = Scheme::Integer(IntType::Int16, format);
            self.set_scheme(id, node, wanted, Reason::NearZero);
        } else {
            self.raise_if_allowed(id, node, Reason::NearZero);
        }
        if is_square(node) {
            self.raise_centring(id, node);
        }
        demand_on_operands(node, upstream)
    }

    /// What a node demands of its operand, if it is a function that comes near its singularity.
    fn demand_of_function(
        &self,
        id: GraphId,
        node: &Node,
        observed: Observations,
    ) -> Option<Demand> {
        let singularity = self.singularity(id, node)?;
        let value = node.inputs[singularity.operand];
        let range = self.plan[id].effective_range(node, singularity.operand);
        let distance_from_zero = range.clamp(0.0).abs();
        // A variance that is `mean(x²) - mean(x)²` is no finer than the terms of that difference.
        let mut span = range.span();
        for term in terms_of_difference(self.module.graph(id), value) {
            span = span.max(self.plan[id][term].range.hull(Range::ZERO).span());
        }
        let comes_near = distance_from_zero * TABLE_STEPS < singularity.steps * span;
        // A function that is float already gains nothing from that while its operand is rounded.
        let can_gain = self.may_raise(id, node) || self.int_type(id, node).is_none();
        let is_calibrated = !self.plan[id][value].pinned && observed.get(value).is_some();
        (comes_near && can_gain && is_calibrated).then_some(Demand {
            value,
            upstream: singularity.upstream,
        })
    }

    fn singularity(&self, id: GraphId, node: &Node) -> Option<Singularity> {
        const ROOT: Singularity = Singularity {
            operand: 0,
            steps: 2.5,
            upstream: Upstream::ToLayer,
        };
        Some(match node.op {
            Op::Unary(Unary::Log) => Singularity {
                operand: 0,
                steps: 2.0,
                upstream: Upstream::ThroughFilterBank,
            },
            Op::Unary(Unary::Sqrt) if self.int_type(id, node) != Some(IntType::Int16) => ROOT,
            Op::Binary(Binary::Pow, _) if exponent(self.module.graph(id), node)? < 1.0 => ROOT,
            Op::Unary(Unary::Rsqrt) => Singularity {
                upstream: Upstream::ThroughLayer,
                ..ROOT
            },
            // The rounding errors of a row are small against its own peak.
            Op::Binary(Binary::Div, _) if is_row_peak(self.module.graph(id), node.inputs[1]) => {
                Singularity {
                    operand: 1,
                    steps: 10.0,
                    upstream: Upstream::ToLayer,
                }
            }
            Op::Binary(Binary::Div, _) => Singularity {
                operand: 1,
                steps: 10.0,
                upstream: Upstream::ThroughLayer,
            },
            // Its probabilities come closer to zero than the kernel's fixed range can tell.
            Op::LogSoftmax if self.plan[id][node.outputs[0]].range.min < -LOG_SOFTMAX_DEPTH => {
                Singularity {
                    operand: 0,
                    steps: TABLE_STEPS,
                    upstream: Upstream::ToLayer,
                }
            }
            _ => return None,
        })
    }
}

/// The operands of the SUB that gives `value`, perhaps by way of a clamp and an epsilon.
fn terms_of_difference(graph: &Graph, mut value: ValueId) -> Vec<ValueId> {
    for _ in 0..LONGEST_PATH {
        let Some(node) = graph.producer(value) else {
            break;
        };
        let operands: Vec<ValueId> = computed_operands(graph, node).collect();
        match (&node.op, &operands[..]) {
            (Op::Binary(Binary::Sub, _), [_, _]) => return operands,
            (Op::Binary(Binary::Add, _), &[only]) => value = only,
            (op, &[only]) if op.only_selects() => value = only,
            _ => break,
        }
    }
    Vec::new()
}

fn demand_on_operands(node: &Node, upstream: Upstream) -> Option<Upstream> {
    // The small results of an exponential or a sigmoid come from operands that are not small.
    let has_fixed_range = matches!(node.op.facts().scales, Scales::FixedRange { .. });
    if has_fixed_range || node.op == Unary::Exp.into() {
        return None;
    }
    if !is_weighted(&node.op) && !is_square(node) {
        return Some(upstream);
    }
    match upstream {
        Upstream::ThroughFilterBank | Upstream::WhileLinear => Some(Upstream::WhileLinear),
        Upstream::ToLayer | Upstream::ThroughLayer => None,
    }
}

fn is_square(node: &Node) -> bool {
    match node.op {
        Op::Unary(Unary::Square) | Op::Binary(Binary::SquaredDifference, _) => true,
        _ => node.op == Op::MUL && node.inputs[0] == node.inputs[1],
    }
}

fn is_linear(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Binary(Binary::Mul, Activation::None) => node
            .inputs
            .iter()
            .any(|&value| graph.constant(value).is_some()),
        Op::Unary(Unary::Neg) => true,
        Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::FullyConnected(_) => {
            node.op.activation() == Activation::None
        }
        _ => node.op.only_selects(),
    }
}
