//! Divides large values by powers of two, and multiplies back where the results are small again.
//!
//! A layer norm's `rsqrt(mean((x - m)²) + ε)` overflows in the square. With a factor `s` it becomes
//! `rsqrt(mean((x/s - m/s)²) + ε/s²) / s`. That works for every operator through which a factor
//! passes, and it is exact in float32, because a power of two changes only the exponent.

use std::collections::HashMap;

use tflc_ir::op::{Activation, Binary, Reduce, Unary};
use tflc_ir::{DType, Graph, Node, Op, ValueId};

use super::ranges::Range;
use crate::builder::Builder;

/// Values are kept under this, which leaves a factor of 4 for data that the samples do not show.
const LIMIT: f32 = 16_384.0;

/// Beyond this power of two, the rest of a tensor would vanish beside its peak.
const MAX_SHIFT: i32 = 40;

/// The largest power of two whose inverse is a normal float16 too.
const MAX_STEP: i32 = 14;

/// A tensor whose peak is under this has few digits left in float16.
const MIN_PEAK: f32 = 1.0 / 1024.0;

/// A value of the model is `stored * 2^shift`.
#[derive(Clone, Copy)]
struct Scaled {
    stored: ValueId,
    shift: i32,
}

/// The shifts with which a node computes.
struct Shifts {
    /// One for each operand. It is 0 for those that are no floats.
    operands: Vec<i32>,
    results: i32,
}

/// Returns whether anything was rescaled.
pub fn rescale(graph: &mut Graph, ranges: &[Range]) -> bool {
    Builder::edit(graph, |builder| {
        let mut rescaler = Rescaler {
            builder,
            peaks: ranges.iter().map(|range| range.peak).collect(),
            scaled: HashMap::new(),
            copies: HashMap::new(),
        };
        let mut has_changed = false;
        for id in rescaler.builder.graph.schedule() {
            let node = rescaler.builder.graph.node(id).clone();
            has_changed |= rescaler.rescale_node(&node).is_some();
        }
        has_changed
    })
}

struct Rescaler<'a> {
    builder: &'a mut Builder,
    /// The largest magnitude of each value of the model, by its index.
    peaks: Vec<f32>,
    /// How the values that are multiplied back were stored before that.
    scaled: HashMap<ValueId, Scaled>,
    copies: HashMap<(ValueId, i32), ValueId>,
}

impl Rescaler<'_> {
    fn rescale_node(&mut self, node: &Node) -> Option<()> {
        let graph = &self.builder.graph;
        let mut values = node.inputs.iter().chain(&node.outputs);
        let is_large = values.clone().any(|&value| self.needed_shift(value) > 0);
        if !is_large || values.any(|&value| graph.ty(value).quant.is_some()) {
            return None;
        }
        let shifts = self.choose_shifts(node)?;
        if shifts.operands.iter().all(|&shift| shift == 0) || !self.keeps_digits(node, &shifts) {
            return None;
        }

        self.builder.origin = node.origin.clone();
        let mut inputs = Vec::new();
        for (&input, &shift) in node.inputs.iter().zip(&shifts.operands) {
            inputs.push(self.shifted(input, shift)?);
        }
        let results = self.builder.emit(node.op.clone(), &inputs).ok()?;
        for (&old, mut stored) in node.outputs.iter().zip(results) {
            if node.op == Op::Unary(Unary::Log) {
                let offset = f64::from(shifts.operands[0]) * std::f64::consts::LN_2;
                stored = self.builder.with_scalar(Op::ADD, stored, offset).ok()?;
            }
            let shift = if self.is_float(old) {
                shifts.results
            } else {
                0
            };
            // The next large node takes `stored` itself, and then this product is never used.
            let restored = self.multiply(stored, shift)?;
            let peak = self.peak(old);
            self.peaks.resize(self.builder.graph.value_slots(), 0.0);
            self.peaks[restored.index()] = peak;
            self.scaled.insert(restored, Scaled { stored, shift });
            self.builder.graph.replace_uses(old, restored);
        }
        Some(())
    }

    /// `None` if no factor passes through the operator.
    fn choose_shifts(&self, node: &Node) -> Option<Shifts> {
        if !matches!(node.op.activation(), Activation::None | Activation::Relu) {
            return None;
        }
        let own: Vec<i32> = node.inputs.iter().map(|&x| self.needed_shift(x)).collect();
        let operands = *own.iter().max()?;
        let results = node.outputs.iter().map(|&y| self.needed_shift(y)).max()?;

        let shifts = match node.op {
            _ if is_square(node) => {
                let shift = operands.max(half_up(results));
                self.common_shift(node, shift, 2 * shift)
            }
            Op::Unary(Unary::Sqrt) => {
                self.common_shift(node, 2 * half_up(operands), half_up(operands))
            }
            Op::Unary(Unary::Rsqrt) => {
                self.common_shift(node, 2 * half_up(operands), -half_up(operands))
            }
            Op::Unary(Unary::Log) | Op::Compare(_) | Op::ArgMax(_) => {
                self.common_shift(node, operands, 0)
            }
            Op::Binary(Binary::Mul, _) | Op::BatchMatMul { .. } => {
                let mut operands = own;
                let larger = usize::from(self.peak(node.inputs[1]) > self.peak(node.inputs[0]));
                operands[larger] += (results - operands[0] - operands[1]).max(0);
                let results = operands[0] + operands[1];
                Shifts { operands, results }
            }
            Op::Binary(Binary::Div, _) => {
                let mut operands = own;
                if results > 0 {
                    operands[0] = operands[0].max(results + operands[1]);
                }
                let results = operands[0] - operands[1];
                Shifts { operands, results }
            }
            Op::Conv2d(_)
            | Op::DepthwiseConv2d(_)
            | Op::TransposeConv(_)
            | Op::FullyConnected(_) => {
                // The input and the bias take the factor, and the weights stay as they are.
                let shift = operands.max(results);
                let mut shifts = self.common_shift(node, shift, shift);
                shifts.operands[1] = 0;
                shifts
            }
            _ if is_proportional(&node.op) => {
                let shift = operands.max(results);
                self.common_shift(node, shift, shift)
            }
            _ => return None,
        };
        let is_moderate = shifts.operands.iter().all(|&shift| shift <= MAX_SHIFT);
        is_moderate.then_some(shifts)
    }

    fn common_shift(&self, node: &Node, shift: i32, results: i32) -> Shifts {
        let mut operands = vec![0; node.inputs.len()];
        for (operand, value) in node.operands() {
            if self.is_float(value) {
                operands[operand] = shift;
            }
        }
        Shifts { operands, results }
    }

    /// A small tensor beside a huge one, such as logits beside a mask, would be flushed to 0.
    fn keeps_digits(&self, node: &Node, shifts: &Shifts) -> bool {
        for (&value, &shift) in node.inputs.iter().zip(&shifts.operands) {
            let is_computed = self.builder.graph.constant(value).is_none();
            if is_computed && shift > 0 && self.peak(value) < MIN_PEAK * 2_f32.powi(shift) {
                return false;
            }
        }
        true
    }

    /// `value / 2^shift`, made from the form in which the value is stored.
    fn shifted(&mut self, value: ValueId, shift: i32) -> Option<ValueId> {
        if let Some(&copy) = self.copies.get(&(value, shift)) {
            return Some(copy);
        }
        let copy = match self.scaled.get(&value) {
            Some(&scaled) if shift != 0 => self.multiply(scaled.stored, scaled.shift - shift)?,
            _ => self.multiply(value, -shift)?,
        };
        self.copies.insert((value, shift), copy);
        Some(copy)
    }

    /// `x * 2^exponent`, in steps whose factors float16 holds.
    fn multiply(&mut self, mut x: ValueId, mut exponent: i32) -> Option<ValueId> {
        while exponent != 0 {
            let step = exponent.clamp(-MAX_STEP, MAX_STEP);
            x = self
                .builder
                .with_scalar(Op::MUL, x, 2_f64.powi(step))
                .ok()?;
            exponent -= step;
        }
        Some(x)
    }

    fn is_float(&self, value: ValueId) -> bool {
        self.builder.dtype(value) == DType::F32
    }

    fn peak(&self, value: ValueId) -> f32 {
        self.peaks.get(value.index()).copied().unwrap_or(0.0)
    }

    /// The least power of two that brings a value under the limit.
    fn needed_shift(&self, value: ValueId) -> i32 {
        (self.peak(value) / LIMIT).log2().ceil().max(0.0) as i32
    }
}

fn is_square(node: &Node) -> bool {
    match node.op {
        Op::Unary(Unary::Square) | Op::Binary(Binary::SquaredDifference, _) => true,
        Op::Binary(Binary::Mul, _) => node.inputs[0] == node.inputs[1],
        _ => false,
    }
}

fn half_up(shift: i32) -> i32 {
    (shift + 1) / 2
}

/// Whether multiplying all float operands by a positive factor multiplies the results by it.
fn is_proportional(op: &Op) -> bool {
    op.only_moves_data()
        || matches!(
            op,
            Op::Unary(Unary::Abs | Unary::Neg | Unary::Relu)
                | Op::Binary(
                    Binary::Add | Binary::Sub | Binary::Maximum | Binary::Minimum,
                    _
                )
                | Op::Reduce {
                    kind: Reduce::Sum | Reduce::Mean | Reduce::Max | Reduce::Min,
                    ..
                }
                | Op::LeakyRelu { .. }
                | Op::AddN
                | Op::Select
                | Op::SelectV2
                | Op::Cumsum { .. }
                | Op::MaxPool(_)
                | Op::AveragePool(_)
                | Op::ResizeBilinear(_)
                | Op::ResizeNearest(_)
        )
}
