//! Recognizes the WHILE loops that compute an LSTM, and replaces each by a faster form.
//!
//! A loop is recognized by what it computes, and not by its names. So the same code finds the LSTMs
//! of Keras 2, Keras 3 and `dynamic_rnn`. A loop with a mask or other activations stays a loop.
//!
//! ```text
//! c = σ(f)·c + σ(i)·tanh(g)      where each gate is  W·x + R·h + b
//! h = σ(o)·tanh(c)
//! ```

mod cell;
mod fused;
mod gates;
mod loop_view;
mod unrolled;

use cell::Cell;
use loop_view::LoopView;
use tflc_ir::{Dim, GraphId, Module, NodeId, Op, Origin, Shape, Tensor, ValueId};
pub use unrolled::is_worth_unrolling;

use super::{Builder, Result};
use crate::frontend::ImportOptions;

/// The form to try first. An LSTM that cannot take it falls back to the next in this list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LstmForm {
    /// One UNIDIRECTIONAL_SEQUENCE_LSTM.
    Fused,
    /// Plain operators for each time step.
    Unrolled,
    Loop,
}

impl LstmForm {
    pub fn for_options(options: &ImportOptions) -> Self {
        if options.keep_lstm_loops {
            Self::Loop
        } else if options.fuse_lstm || options.target.is_microcontroller() {
            Self::Fused
        } else {
            // LiteRT's CompiledModel loads no file that has the fused operator's variable tensors.
            Self::Unrolled
        }
    }
}

/// An LSTM, and its connections to the graph around its loop.
struct Layer {
    cell: Cell,
    origin: Origin,
    /// Has the shape `[steps, batch, depth]`.
    input: ValueId,
    steps: Dim,
    batch: usize,
    /// The state before the first step, or `None` if that is all zeros.
    initial_state: Option<State>,
    used_results: Vec<LoopResult>,
}

/// Both tensors have the shape `[batch, units]`.
#[derive(Clone, Copy)]
struct State {
    hidden: ValueId,
    cell: ValueId,
}

struct LoopResult {
    value: ValueId,
    role: Role,
}

/// What a result of the loop means to the LSTM.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The hidden states of all steps.
    Sequence,
    LastHidden,
    /// The last hidden state, as a list of one element.
    LastHiddenAsRow,
    LastCell,
}

/// The values that replace the loop's results.
struct Outputs {
    /// Has the shape `[steps, batch, units]`.
    sequence: ValueId,
    last_hidden: ValueId,
    /// The fused operator does not return its cell state.
    last_cell: Option<ValueId>,
}

/// Rewrites the LSTM loops at the top level of a graph.
pub fn rewrite_loops(module: &mut Module, id: GraphId, form: LstmForm) {
    if form == LstmForm::Loop {
        return;
    }
    let nodes = module.graph(id).nodes();
    let pure_loops = nodes.filter(|node| matches!(node.op, Op::While { effects: false, .. }));
    let pure_loops: Vec<_> = pure_loops.map(|node| node.id).collect();
    for node in pure_loops {
        rewrite_loop(module, id, node, form);
    }
}

fn rewrite_loop(module: &mut Module, id: GraphId, node: NodeId, form: LstmForm) {
    let Some(layer) = LoopView::new(module, id, node).and_then(|view| recognize(&view)) else {
        return;
    };
    let emit = if form == LstmForm::Fused && fused::can_compute(&layer) {
        fused::emit
    } else if unrolled::is_worthwhile(&layer) {
        unrolled::emit
    } else {
        return;
    };
    let replaced = Builder::edit(module.graph_mut(id), |builder| {
        builder.origin = layer.origin.clone();
        let outputs = emit(builder, &layer)?;
        replace_results(builder, &layer, &outputs)
    });
    // If a limit stops the rewrite, the loop stays, and it computes the same.
    if replaced.is_ok() {
        module.graph_mut(id).remove_node(node);
    }
}

fn recognize(view: &LoopView) -> Option<Layer> {
    let cell = view
        .variables()
        .find_map(|hidden| Cell::find(view, hidden))?;
    let input = view.initial(cell.sequence_variable);
    let &[steps, Dim::Known(batch), _] = view.outer.shape(input).dims()? else {
        return None;
    };
    if batch == 0 || !view.has_trip_count(steps) {
        return None;
    }

    let state_shape = Shape::fixed(&[batch, cell.units]);
    let mut starts_from_zero = true;
    for variable in [cell.hidden_variable, cell.cell_variable] {
        if *view.body.shape(view.argument(variable)) != state_shape {
            return None;
        }
        let initial = view.outer.constant(view.initial(variable));
        starts_from_zero &= initial.and_then(Tensor::uniform) == Some(0.0);
    }
    let initial_state = State {
        hidden: view.initial(cell.hidden_variable),
        cell: view.initial(cell.cell_variable),
    };

    let mut used_results = Vec::new();
    for variable in view.variables() {
        let value = view.result(variable);
        if view.outer.is_used(value) {
            let role = role_of(view, &cell, variable, steps)?;
            used_results.push(LoopResult { value, role });
        }
    }
    Some(Layer {
        cell,
        origin: view.node.origin.clone(),
        input,
        steps,
        batch,
        initial_state: (!starts_from_zero).then_some(initial_state),
        used_results,
    })
}

/// Returns `None` for a loop variable that is no output of an LSTM.
fn role_of(view: &LoopView, cell: &Cell, variable: usize, steps: Dim) -> Option<Role> {
    let next = view.next(variable);
    let next_hidden = view.next(cell.hidden_variable);
    if next == next_hidden {
        Some(Role::LastHidden)
    } else if next == view.next(cell.cell_variable) {
        Some(Role::LastCell)
    } else if view.element_of_row(next) == Some(next_hidden) {
        Some(Role::LastHiddenAsRow)
    } else if view.collected_value(variable, steps) == Some(next_hidden) {
        Some(Role::Sequence)
    } else {
        None
    }
}

fn replace_results(builder: &mut Builder, layer: &Layer, outputs: &Outputs) -> Result<()> {
    let row_shape = [1, layer.batch as i32, layer.cell.units as i32];
    let last_hidden_as_row = builder.reshape(outputs.last_hidden, &row_shape)?;
    for result in &layer.used_results {
        let replacement = match result.role {
            Role::Sequence => outputs.sequence,
            Role::LastHidden => outputs.last_hidden,
            Role::LastHiddenAsRow => last_hidden_as_row,
            Role::LastCell => outputs
                .last_cell
                .expect("a layer whose cell state is used is not fused"),
        };
        builder.graph.replace_uses(result.value, replacement);
    }
    Ok(())
}
