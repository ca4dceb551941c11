//! Replaces a loop that computes an LSTM by UNIDIRECTIONAL_SEQUENCE_LSTM.
//!
//! The loop is recognised by what it computes, not by the names that Keras gives it. So it is found in Keras 2,
//! Keras 3 and `dynamic_rnn` alike, and a mask, another activation or a given state leaves it a loop.

mod cell;
mod steps;

use cell::Cell;
use steps::Loop;
use tflc_ir::op::{Lstm, SliceMasks};
use tflc_ir::{DType, Dim, GraphId, Module, Node, Op, Shape, Tensor, Type, ValueId};

use crate::builder::{Builder, Result};

/// What a result of the loop is to the LSTM.
#[derive(Clone, Copy)]
enum Role {
    Sequence,
    Last,
    /// The last output, as a list of one.
    LastAsRow,
}

struct Found {
    cell: Cell,
    /// `[time, batch, depth]`.
    input: ValueId,
    batch: usize,
    results: Vec<(ValueId, Role)>,
}

/// Fuses the loops of the main graph, and tells whether there were any.
///
/// The operator keeps its state from one call to the next, and runtimes only reset that of the main graph.
pub(super) fn fuse(module: &mut Module) -> bool {
    let nodes = module.graph(GraphId::MAIN).nodes();
    let loops: Vec<_> = nodes.filter(|node| matches!(node.op, Op::While { effects: false, .. })).cloned().collect();
    let mut fused = false;
    for node in loops {
        // An earlier fusion may have changed its operands.
        let node = module.graph(GraphId::MAIN).node(node.id).clone();
        if let Some(found) = Loop::new(module, &node).as_ref().and_then(recognise) {
            fused |= Builder::edit(module.graph_mut(GraphId::MAIN), |b| replace(b, &node, found)).is_ok();
        }
    }
    fused
}

fn recognise(repeat: &Loop) -> Option<Found> {
    let cell = repeat.variables().find_map(|hidden| Cell::find(repeat, hidden))?;
    let input = repeat.initial(cell.sequence);
    let &[time, Dim::Known(batch), _] = repeat.outer.shape(input).dims()? else { return None };
    let state = Shape::fixed(&[batch, cell.units]);
    let starts_at_zero = |variable| {
        let start = repeat.outer.constant(repeat.initial(variable));
        *repeat.body.shape(repeat.argument(variable)) == state && start.and_then(Tensor::uniform) == Some(0.0)
    };
    if !(repeat.runs(time) && starts_at_zero(cell.hidden) && starts_at_zero(cell.memory)) {
        return None;
    }
    let output = repeat.next(cell.hidden);
    let role = |variable| match repeat.next(variable) {
        next if next == output => Some(Role::Last),
        next if repeat.row_of(next) == Some(output) => Some(Role::LastAsRow),
        _ => (repeat.collects(variable, time) == Some(output)).then_some(Role::Sequence),
    };
    let used = repeat.variables().filter(|&variable| repeat.outer.is_used(repeat.result(variable)));
    let results = used.map(|variable| Some((repeat.result(variable), role(variable)?))).collect::<Option<_>>()?;
    Some(Found { cell, input, batch, results })
}

fn replace(b: &mut Builder, node: &Node, Found { cell, input, batch, results }: Found) -> Result<()> {
    const SWAP: [usize; 3] = [1, 0, 2];
    b.origin = node.origin.clone();
    // Keras turns its input to time-major order and back, which the operator can do without.
    let is_swap = |order| b.graph.constant(order).and_then(|order| order.to_i64s().ok()) == Some(vec![1, 0, 2]);
    let turned = b.graph.producer(input).filter(|turn| turn.op == Op::Transpose && is_swap(turn.inputs[1]));
    let (input, time_major) = turned.map_or((input, true), |turn| (turn.inputs[0], false));

    let mut operands = vec![ValueId::ABSENT; 24];
    operands[0] = input;
    for (position, gate) in cell.gates.into_iter().enumerate() {
        for (first, tensor) in [1, 5, 12].into_iter().zip(gate.into_tensors()?) {
            operands[first + position] = b.constant(tensor);
        }
    }
    for state in &mut operands[Lstm::OUTPUT_STATE..=Lstm::CELL_STATE] {
        *state = b.graph.add_state(Type::new(DType::F32, Shape::fixed(&[batch, cell.units])));
    }
    let output = b.op(Op::Lstm(Lstm { time_major, ..Lstm::default() }.into()), &operands)?;
    let (sequence, last) = if time_major {
        (output, last_step(b, output, 0)?)
    } else {
        (b.transpose(output, &SWAP)?, last_step(b, output, 1)?)
    };
    let last_as_row = b.reshape(last, &[1, batch as i32, cell.units as i32])?;
    for (old, role) in results {
        let new = match role {
            Role::Sequence => sequence,
            Role::Last => last,
            Role::LastAsRow => last_as_row,
        };
        b.graph.replace_uses(old, new);
    }
    b.graph.remove_node(node.id);
    Ok(())
}

fn last_step(b: &mut Builder, sequence: ValueId, axis: usize) -> Result<ValueId> {
    let mut begin = [0; 3];
    begin[axis] = -1;
    let (shrink, others) = (1 << axis, 0b111 ^ (1 << axis));
    let operands = [sequence, b.ints(&begin), b.ints(&[0; 3]), b.ints(&[1; 3])];
    b.op(Op::StridedSlice(SliceMasks { begin: others, end: others, shrink, ..SliceMasks::default() }), &operands)
}
