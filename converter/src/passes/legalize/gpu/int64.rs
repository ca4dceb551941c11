//! Computes in int32 what a graph computes in int64, wherever that gives the same results.
//!
//! Sums, products and moved data have the same low 32 bits in either type, which is all that an
//! index or a cast to int32 reads. Other operators are narrowed only if a bound on their operands
//! shows that these fit. The graph's own inputs and outputs keep their types.

use std::collections::HashMap;

use tflc_ir::op::{Binary, Reduce, Unary};
use tflc_ir::{DType, Graph, Node, Op, ValueId};

use crate::builder::Builder;

/// The low 32 bits of an int64 value.
#[derive(Clone, Copy)]
struct Narrow {
    low_bits: ValueId,
    /// No element of the int64 value has a larger magnitude.
    bound: f64,
}

/// Stands for all of int32, whose own negative limit is one further out.
const INT32_BOUND: f64 = i32::MAX as f64;

pub fn narrow(graph: &mut Graph) {
    Builder::edit(graph, |builder| {
        let mut narrower = Narrower {
            builder,
            known: HashMap::new(),
        };
        for id in narrower.builder.graph.schedule() {
            let node = narrower.builder.graph.node(id).clone();
            narrower.narrow_node(&node);
        }
    });
    graph.prune();
}

struct Narrower<'a> {
    builder: &'a mut Builder,
    known: HashMap<ValueId, Narrow>,
}

impl Narrower<'_> {
    fn narrow_node(&mut self, node: &Node) -> Option<()> {
        let graph = &self.builder.graph;
        let mut values = node.inputs.iter().chain(&node.outputs);
        let has_int64 = values
            .clone()
            .any(|&value| graph.dtype(value) == DType::I64);
        let is_quantized = values.any(|&value| graph.ty(value).quant.is_some());
        if !has_int64 || is_quantized || !node.op.is_pure() {
            return None;
        }
        let op = narrow_op(&node.op)?;
        self.builder.origin = node.origin.clone();

        let mut inputs = node.inputs.to_vec();
        let mut bounds = Vec::new();
        for (operand, value) in node.operands() {
            let is_index = node.op.facts().indices.contains(&operand);
            if self.builder.dtype(value) != DType::I64 {
                continue;
            }
            let narrow = self.narrow_value(value)?;
            // The end of a slice may be far beyond its axis. Other indices are not.
            if is_index && narrow.bound > INT32_BOUND && matches!(op, Op::StridedSlice(_)) {
                return None;
            }
            inputs[operand] = narrow.low_bits;
            if !is_index {
                bounds.push(narrow.bound);
            }
        }
        let all_fit = bounds.iter().all(|&bound| bound <= INT32_BOUND);
        if !all_fit && !keeps_low_bits(&op) {
            return None;
        }
        let bound = self.result_bound(node, &bounds);
        let results = self.builder.emit(op, &inputs).ok()?;
        for (&old, new) in node.outputs.iter().zip(results) {
            self.replace(old, new, bound)?;
        }
        Some(())
    }

    fn replace(&mut self, mut old: ValueId, new: ValueId, bound: f64) -> Option<()> {
        if self.builder.dtype(old) == self.builder.dtype(new) {
            self.builder.graph.replace_uses(old, new);
            return Some(());
        }
        if bound <= INT32_BOUND {
            let widened = self.builder.cast(new, DType::I64).ok()?;
            self.builder.graph.replace_uses(old, widened);
            old = widened;
        }
        let low_bits = new;
        self.known.insert(old, Narrow { low_bits, bound });
        Some(())
    }

    fn narrow_value(&mut self, value: ValueId) -> Option<Narrow> {
        if let Some(&narrow) = self.known.get(&value) {
            return Some(narrow);
        }
        let bound = match self.builder.graph.constant(value) {
            Some(tensor) => largest(&tensor.to_f64s().ok()?),
            None => f64::INFINITY,
        };
        let low_bits = self.builder.cast(value, DType::I32).ok()?;
        let narrow = Narrow { low_bits, bound };
        self.known.insert(value, narrow);
        Some(narrow)
    }

    /// A bound on a value of another type, from that type or from what computes the value.
    fn bound_before_cast(&self, mut value: ValueId) -> f64 {
        let graph = &self.builder.graph;
        let Some((_, highest)) = graph.dtype(value).integer_range() else {
            let is_boolean = graph.dtype(value) == DType::Bool;
            return if is_boolean { 1.0 } else { f64::INFINITY };
        };
        while let Some(node) = graph.producer(value) {
            let is_index = matches!(node.op, Op::ArgMax(_) | Op::ArgMin(_))
                || (node.op == Op::TopK && node.outputs[1] == value);
            if is_index && let Some(count) = graph.shape(node.inputs[0]).elements() {
                return count as f64;
            }
            if !node.op.is_reshape() {
                break;
            }
            value = node.inputs[0];
        }
        match graph.dtype(value) {
            DType::I32 => INT32_BOUND,
            _ => highest as f64 + 1.0,
        }
    }

    /// A bound on the int64 results of a node, from those on its int64 data.
    fn result_bound(&self, node: &Node, bounds: &[f64]) -> f64 {
        let input = self.builder.graph.ty(node.inputs[0]);
        let count = input
            .shape
            .elements()
            .map_or(INT32_BOUND, |count| count as f64);
        match &node.op {
            Op::ArgMax(_) | Op::ArgMin(_) => count,
            Op::Shape(_) => INT32_BOUND,
            Op::Cast(_) => self.bound_before_cast(node.inputs[0]),
            Op::Binary(Binary::Add | Binary::Sub, _) | Op::AddN => bounds.iter().sum(),
            Op::Binary(Binary::Mul, _) => bounds.iter().product(),
            Op::Cumsum { .. } => count * largest(bounds),
            Op::Reduce { kind, .. } => match kind {
                Reduce::Sum => count * largest(bounds),
                Reduce::Prod => f64::INFINITY,
                _ => largest(bounds),
            },
            _ => largest(bounds),
        }
    }
}

fn largest(numbers: &[f64]) -> f64 {
    numbers.iter().fold(0.0, |most, x| x.abs().max(most))
}

/// The operator for int32, if [`Narrower::result_bound`] knows it.
fn narrow_op(op: &Op) -> Option<Op> {
    use Binary::{Add, Div, FloorDiv, FloorMod, Maximum, Minimum, Mul, Sub};
    match op {
        Op::ArgMax(_) => Some(Op::ArgMax(DType::I32)),
        Op::ArgMin(_) => Some(Op::ArgMin(DType::I32)),
        Op::Shape(_) => Some(Op::Shape(DType::I32)),
        Op::Cast(DType::I64) => Some(Op::Cast(DType::I32)),
        Op::Cast(_)
        | Op::Compare(_)
        | Op::Binary(Add | Sub | Mul | Div | FloorDiv | FloorMod | Maximum | Minimum, _)
        | Op::Unary(Unary::Abs | Unary::Neg)
        | Op::AddN
        | Op::Cumsum { .. }
        | Op::Reduce { .. }
        | Op::OneHot { .. }
        | Op::Select
        | Op::SelectV2 => Some(op.clone()),
        _ => op.only_moves_data().then(|| op.clone()),
    }
}

/// Whether the low 32 bits of the results follow from those of the operands.
fn keeps_low_bits(op: &Op) -> bool {
    op.only_moves_data()
        || [Op::ADD, Op::SUB, Op::MUL, Op::Cast(DType::I32)].contains(op)
        || matches!(op, Op::Select | Op::SelectV2 | Op::AddN | Op::Cumsum { .. })
}
