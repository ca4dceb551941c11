//! The arithmetic of one step of an LSTM, a GRU or a plain RNN.

use super::{Activation, Cell, Layer, Tensors, plus, present};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::matmul::dense;

/// One step of one direction.
pub struct CellStep<'s, 'a> {
    pub layer: &'s Layer,
    pub activations: &'s [Activation],
    pub tensors: &'s Tensors<'a>,
    pub projected: Val<'a>,
    pub hidden: Val<'a>,
}

impl<'a> CellStep<'_, 'a> {
    pub fn next_states(&self, states: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
        Ok(match self.layer.cell {
            Cell::Lstm => self.lstm(states[1])?,
            Cell::Gru => vec![self.gru()?],
            Cell::Plain => vec![self.activate(0, self.projected + self.recurrent_sums())],
        })
    }

    fn activate(&self, which: usize, sum: Val<'a>) -> Val<'a> {
        let clipped = self.layer.clip.map_or(sum, |clip| sum.clamp(-clip, clip));
        self.activations[which].apply(clipped)
    }

    fn recurrent_sums(&self) -> Val<'a> {
        let product = dense(self.hidden, self.tensors.recurrent_weights);
        plus(product, self.tensors.recurrent_bias)
    }

    fn lstm(&self, cell: Val<'a>) -> Result<Vec<Val<'a>>> {
        let sums = (self.projected + self.recurrent_sums()).split(1, 4)?;
        let input = self.lstm_gate(&sums, 0, cell)?;
        let forget = if self.layer.couples_gates {
            1.0 - input
        } else {
            self.lstm_gate(&sums, 2, cell)?
        };
        let cell = forget * cell + input * self.activate(1, sums[3]);
        let output = self.lstm_gate(&sums, 1, cell)?;
        Ok(vec![output * self.activations[2].apply(cell), cell])
    }

    fn lstm_gate(&self, sums: &[Val<'a>], gate: usize, cell: Val<'a>) -> Result<Val<'a>> {
        let mut sum = sums[gate];
        if let Some(peepholes) = present(self.tensors.peepholes) {
            sum = sum + cell * peepholes.split(0, 3)?[gate];
        }
        Ok(self.activate(0, sum))
    }

    fn gru(&self) -> Result<Val<'a>> {
        let units = self.hidden.size(1);
        let weights = self.tensors.recurrent_weights;
        let [own_gates, own_candidate] = split_off_candidate(self.projected, 1, units)?;
        let (update, recurrent_candidate) = if self.layer.resets_after_product {
            let [gates, candidate] = split_off_candidate(self.recurrent_sums(), 1, units)?;
            let gates = self.activate(0, own_gates + gates).split(1, 2)?;
            (gates[0], gates[1] * candidate)
        } else {
            let [gate_weights, candidate_weights] = split_off_candidate(weights, 0, units)?;
            let sums = own_gates + dense(self.hidden, gate_weights);
            let gates = self.activate(0, sums).split(1, 2)?;
            (gates[0], dense(gates[1] * self.hidden, candidate_weights))
        };
        let candidate = self.activate(1, own_candidate + recurrent_candidate);
        Ok((self.hidden - candidate) * update + candidate)
    }
}

/// Splits a GRU's three gates into the first two and the last.
fn split_off_candidate<'a>(all: Val<'a>, axis: usize, units: Val<'a>) -> Result<[Val<'a>; 2]> {
    // XNNPACK takes slices, but no SPLIT_V.
    let gates = all.narrow(axis, 0, units * 2)?;
    let candidate = all.narrow(axis, units * 2, units)?;
    Ok([gates, candidate])
}
