//! The limits to which a node's operand can be clamped without changing the node's result.
//!
//! A mask of minus one billion before a softmax, a padding value before a maximum, and the flat
//! tail of a sigmoid can all be clamped, and so need not stretch a scale. The limits of an operand
//! follow from the operator, and from the limits that the node's own consumers have.

use crate::plan::bounds::{activation_limits, clamp_of};
use crate::plan::precision::FEW_STEPS;
use crate::roles::reads_only_shape;
use crate::statistics::Observations;
use crate::value_map::ValueMap;
use crate::{IntType, Range};
use tflc_ir::contract::integer_kernels::LOG_SOFTMAX_MIN;
use tflc_ir::op::{Binary, Unary};
use tflc_ir::{Graph, Node, Op, ValueId};

/// Beyond this input, float32 cannot tell a sigmoid from its limit.
const FLOAT_TAIL: f32 = 17.0;
/// How far below zero a LOG_SOFTMAX may go and still lose little to the kernel's fixed limit.
pub(crate) const LOG_SOFTMAX_DEPTH: f32 = 1.0 - LOG_SOFTMAX_MIN;
/// The row length assumed for a softmax over a dynamic dimension.
const DYNAMIC_ROW_LENGTH: usize = 4096;

/// One node, with what is known of its operands and results.
pub(super) struct Saturation<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
    /// All that each value can hold.
    pub full: &'a ValueMap<Range>,
    pub observed: Observations<'a>,
    /// The type that the node computes in, unless it is float.
    pub int: Option<IntType>,
    /// The limits to which the consumers allow the results to be clamped.
    pub result_limits: Range,
    /// What the results hold within those limits.
    pub result_range: Range,
}

impl Saturation<'_> {
    /// Limits to which the operand can be clamped while all other operands are clamped to theirs.
    pub(super) fn limits_of(&self, operand: usize) -> Range {
        if reads_only_shape(&self.node.op) {
            return Range::EMPTY;
        }
        let limits = self.limits_by_operator(operand);
        let holds_finite_values = limits.min <= limits.max
            && limits.min < f32::INFINITY
            && limits.max > f32::NEG_INFINITY;
        if holds_finite_values {
            limits
        } else {
            Range::ALL
        }
    }

    fn limits_by_operator(&self, operand: usize) -> Range {
        match &self.node.op {
            Op::Unary(kind) => self.unary(*kind),
            Op::Binary(Binary::Add, _) => self.term(self.full_range(1 - operand)),
            Op::Binary(Binary::Sub, _) if operand == 0 => self.term(self.full_range(1).negated()),
            Op::Binary(Binary::Sub, _) => self.term(self.full_range(0)).negated(),
            Op::Binary(Binary::Mul, _) => self.factor(operand),
            Op::Compare(_) => self.comparison(operand),
            Op::Softmax { beta } if *beta > 0.0 => self.softmax(*beta),
            Op::LogSoftmax if self.int.is_some() && self.result_range.min >= -LOG_SOFTMAX_DEPTH => {
                self.below_row_maxima(LOG_SOFTMAX_DEPTH)
            }
            // Ties among clamped values would change the indices, so leave ample room.
            Op::ArgMax(_) if self.reduces_last_axis() => {
                self.below_row_maxima(8.0 * self.span_of_row_maxima())
            }
            Op::TopK if self.full_range(0).span() > 8.0 * self.result_range.span() => {
                Range::at_least(self.result_range.min - self.result_range.span())
            }
            Op::TopK | Op::Unique(_) => Range::ALL,
            Op::FakeQuant(_) => self.result_range,
            op if op.only_selects() => self.result_range,
            _ => Range::ALL,
        }
    }

    fn full_range(&self, operand: usize) -> Range {
        self.full[self.node.inputs[operand]]
    }

    fn limits_before_activation(&self) -> Range {
        self.result_limits
            .clamped_to(activation_limits(&self.node.op))
    }

    fn tail(&self) -> f32 {
        self.int.map_or(FLOAT_TAIL, tail_of)
    }

    /// The inputs beyond which a function is flat to half a step, or gives what nothing needs.
    fn unary(&self, kind: Unary) -> Range {
        let Range { min, max } = self.result_range;
        match kind {
            // A sigmoid with such small results is later raised to int16, which resolves more
            // of its tail.
            Unary::Logistic if self.int.is_some() && max < FEW_STEPS / IntType::Int8.steps() => {
                Range::around_zero(tail_of(IntType::Int16))
            }
            Unary::Logistic => Range::around_zero(self.tail()),
            Unary::Tanh => Range::around_zero(self.tail() / 2.0 + 0.1),
            Unary::Elu => Range::at_least(-self.tail()),
            Unary::HardSwish => Range::at_least(-3.0),
            // GELU's tail falls as exp(-x^2 / 2).
            Unary::Gelu | Unary::GeluTanh => Range::at_least(-(2.0 * self.tail()).sqrt() - 0.5),
            Unary::Neg => self.result_limits.negated(),
            Unary::Exp if self.int.is_some() => Range::new(max.ln() - self.tail() - 1.0, max.ln()),
            Unary::Log => Range::new(min.exp(), max.exp()),
            Unary::Sqrt => Range::new(0.0, max * max),
            Unary::Rsqrt => Range::at_least(0.0),
            _ => match clamp_of(kind) {
                Some(clamp) => self.result_limits.clamped_to(clamp),
                None => Range::ALL,
            },
        }
    }

    /// The limits of one term of a sum, given the range of the other term.
    fn term(&self, other: Range) -> Range {
        let sum = self.limits_before_activation();
        Range::new(sum.min - other.max, sum.max - other.min).with_finite_ends_or(Range::ALL)
    }

    /// The limits of one factor of a product.
    ///
    /// Dividing the product's limits is safe only if the other factor is a scalar or a mask.
    fn factor(&self, operand: usize) -> Range {
        let own = self.node.inputs[operand];
        let other = self.node.inputs[1 - operand];
        if self.is_sigmoid_of(other, own) {
            // Swish, `x * sigmoid(x)`, approaches zero a little more slowly than the sigmoid does.
            return Range::at_least(-self.tail() - 3.0);
        }
        let other_range = self.full[other];
        let magnitude = other_range.magnitude();
        // Of a mask and a scalar, only the larger is clamped.
        let is_smaller = self.is_mask(own) && self.full[own].magnitude() <= magnitude;
        if !self.is_mask(other) || is_smaller || !magnitude.is_normal() {
            return Range::ALL;
        }
        let product = if other_range.min == other_range.max {
            self.limits_before_activation()
        } else {
            // A mask's zeros discard elements, so the result's own range says more than its limits.
            self.result_range
        };
        let product = product.hull(Range::ZERO);
        let mut limits = Range::EMPTY;
        for end in [other_range.min, other_range.max] {
            if end != 0.0 {
                limits = limits.hull(product.scaled(end.signum() / magnitude));
            }
        }
        limits
    }

    fn is_sigmoid_of(&self, value: ValueId, input: ValueId) -> bool {
        self.graph
            .producer(value)
            .is_some_and(|node| node.op == Unary::Logistic.into() && node.inputs[0] == input)
    }

    /// Whether all non-zero elements of a value have the same magnitude.
    fn is_mask(&self, value: ValueId) -> bool {
        let range = self.full[value];
        if range.min == range.max {
            return true;
        }
        let Some(tensor) = self.graph.constant(value) else {
            return self.observed.get(value).is_some_and(|seen| !seen.varied);
        };
        let Ok(elements) = tensor.values::<f32>() else {
            return false;
        };
        elements
            .iter()
            .all(|&element| element == 0.0 || element.abs() == range.magnitude())
    }

    /// A comparison with constants depends only on their neighbourhood.
    fn comparison(&self, operand: usize) -> Range {
        if self.graph.constant(self.node.inputs[1 - operand]).is_none() {
            return Range::ALL;
        }
        let thresholds = self.full_range(1 - operand);
        let magnitude = if thresholds == Range::ZERO {
            self.full_range(operand).magnitude().min(1.0)
        } else {
            thresholds.magnitude()
        };
        let margin = magnitude / 16.0;
        Range::new(thresholds.min - margin, thresholds.max + margin)
    }

    fn softmax(&self, beta: f32) -> Range {
        let row = self.graph.shape(self.node.inputs[0]).size(-1);
        let row_length = row.unwrap_or(DYNAMIC_ROW_LENGTH).max(1) as f32;
        // A whole row of logits this far down adds up to less than half a step.
        let negligible = (self.tail() + row_length.ln()) / beta;
        // However coarse the scale gets, a masked logit has to stay some steps below the others.
        let some_steps = self.span_of_row_maxima() / 64.0;
        self.below_row_maxima(some_steps.max(negligible))
    }

    fn least_row_maximum(&self) -> Option<f32> {
        self.observed.get(self.node.inputs[0])?.lowest_peak
    }

    /// Limits that keep all values within `depth` of their row's maximum.
    fn below_row_maxima(&self, depth: f32) -> Range {
        match self.least_row_maximum() {
            Some(maximum) => Range::at_least(maximum - depth),
            None => Range::ALL,
        }
    }

    fn span_of_row_maxima(&self) -> f32 {
        let least = self.least_row_maximum().unwrap_or(0.0);
        Range::new(least, self.full_range(0).max).span().max(1.0)
    }

    fn reduces_last_axis(&self) -> bool {
        let axis = self.graph.constant(self.node.inputs[1]);
        let Some(axis) = axis.and_then(|axis| axis.uniform()) else {
            return false;
        };
        let rank = self.graph.shape(self.node.inputs[0]).rank();
        axis == -1.0 || (axis >= 0.0 && rank == Some(axis as usize + 1))
    }
}

/// The `t` at which `exp(-t)` is half a quantization step of a result in `[0, 1]`.
fn tail_of(int: IntType) -> f32 {
    (2.0 * int.steps()).ln()
}
