//! Emits an LSTM as plain operators, one time step after another.
//!
//! One FULLY_CONNECTED projects the inputs of all steps. Each step then computes
//!
//! ```text
//! i, f, g, o = split(projected[t] + R·h)
//! c          = σ(f)·c + σ(i)·tanh(g)
//! h          = σ(o)·tanh(c)
//! ```

use tflc_ir::op::{Dense, Unary};
use tflc_ir::{Op, Origin, Tensor, ValueId};

use super::{Layer, Outputs, State};
use crate::builder::{Builder, Result};

const GATE_COUNT: usize = 4;

/// Each step adds twelve operators to the file.
const MAX_STEPS: usize = 32;

/// XNNPACK packs its own copy of the recurrent weights for each step. Once the copies outgrow the
/// cache, a loop is faster.
const MAX_PACKED_BYTES: usize = 2 << 20;

pub(super) fn is_worthwhile(layer: &Layer) -> bool {
    let Some(steps) = layer.steps.known() else {
        return false;
    };
    let recurrent_bytes = GATE_COUNT * layer.cell.units * layer.cell.units * size_of::<f32>();
    is_worth_unrolling(steps, recurrent_bytes)
}

/// Whether a recurrent layer of at least one step is faster unrolled than as a loop.
pub fn is_worth_unrolling(steps: usize, recurrent_bytes: usize) -> bool {
    steps <= MAX_STEPS && (steps - 1) * recurrent_bytes <= MAX_PACKED_BYTES
}

/// The weights of the four gates, one below the other.
struct Weights {
    input: ValueId,
    recurrent: ValueId,
    bias: ValueId,
}

pub(super) fn emit(builder: &mut Builder, layer: &Layer) -> Result<Outputs> {
    let steps = builder.sizes(layer.input, "input")?[0];
    let weights = stack_weights(builder, layer)?;
    let name = layer.origin.name();

    builder.origin = Origin::new(format!("{name}/input_projection"));
    let projection = Op::FullyConnected(Dense::default());
    let projected = builder.op(projection, &[layer.input, weights.input, weights.bias])?;
    builder.origin = Origin::new(format!("{name}/steps"));
    let projected_steps = split(builder, projected, 0, steps)?;

    let mut state = layer.initial_state;
    let mut hidden_states = Vec::new();
    for (index, projected) in projected_steps.into_iter().enumerate() {
        let mut step = Step {
            builder,
            prefix: format!("{name}/step_{index}"),
        };
        let next = step.emit(projected, weights.recurrent, state)?;
        hidden_states.push(next.hidden);
        state = Some(next);
    }
    let last = state.expect("a recognized loop has at least one step");

    builder.origin = layer.origin.clone();
    let joined = builder.op(Op::Concat { axis: 0 }, &hidden_states)?;
    let shape = [steps, layer.batch, layer.cell.units].map(|size| size as i32);
    Ok(Outputs {
        sequence: builder.reshape(joined, &shape)?,
        last_hidden: last.hidden,
        last_cell: Some(last.cell),
    })
}

fn stack_weights(builder: &mut Builder, layer: &Layer) -> Result<Weights> {
    let mut input = Vec::new();
    let mut recurrent = Vec::new();
    let mut bias = Vec::new();
    for gate in &layer.cell.gates {
        input.extend_from_slice(&gate.input_weights);
        recurrent.extend_from_slice(&gate.recurrent_weights);
        bias.extend_from_slice(&gate.bias);
    }
    let rows = GATE_COUNT * layer.cell.units;
    Ok(Weights {
        input: builder.matrix(rows, input)?,
        recurrent: builder.matrix(rows, recurrent)?,
        bias: builder.constant(Tensor::vector(bias)),
    })
}

fn split(builder: &mut Builder, value: ValueId, axis: i32, count: usize) -> Result<Vec<ValueId>> {
    if count == 1 {
        return Ok(vec![value]);
    }
    let axis = builder.int(axis);
    builder.emit(Op::Split { count }, &[axis, value])
}

/// Emits one time step. Each node gets its own name, so that reports and recipes can refer to it.
struct Step<'a> {
    builder: &'a mut Builder,
    prefix: String,
}

impl Step<'_> {
    /// No `previous` state means zeros, and the terms that they would cancel are left out.
    fn emit(
        &mut self,
        projected_input: ValueId,
        recurrent_weights: ValueId,
        previous: Option<State>,
    ) -> Result<State> {
        let mut gates = projected_input;
        if let Some(previous) = previous {
            let projection = Op::FullyConnected(Dense::default());
            let operands = [previous.hidden, recurrent_weights];
            let projected_hidden = self.op("recurrent_projection", projection, &operands)?;
            gates = self.op("gates", Op::ADD, &[projected_input, projected_hidden])?;
        }
        self.name_next_node("split");
        let gates = split(self.builder, gates, 1, GATE_COUNT)?;

        let input_gate = self.op("input_gate", Unary::Logistic, &[gates[0]])?;
        let candidate = self.op("candidate", Unary::Tanh, &[gates[2]])?;
        let mut cell = self.op("added", Op::MUL, &[input_gate, candidate])?;
        if let Some(previous) = previous {
            let forget_gate = self.op("forget_gate", Unary::Logistic, &[gates[1]])?;
            let kept = self.op("kept", Op::MUL, &[forget_gate, previous.cell])?;
            cell = self.op("cell", Op::ADD, &[kept, cell])?;
        }
        let output_gate = self.op("output_gate", Unary::Logistic, &[gates[3]])?;
        let cell_tanh = self.op("cell_tanh", Unary::Tanh, &[cell])?;
        let hidden = self.op("output", Op::MUL, &[output_gate, cell_tanh])?;
        Ok(State { hidden, cell })
    }

    fn op(&mut self, name: &str, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        self.name_next_node(name);
        self.builder.op(op, inputs)
    }

    fn name_next_node(&mut self, name: &str) {
        self.builder.origin = Origin::new(format!("{}/{name}", self.prefix));
    }
}
