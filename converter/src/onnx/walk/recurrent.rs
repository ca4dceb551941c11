//! Translates LSTM, GRU and RNN: the steps of each direction, and the order of the axes.

use tflc_ir::{DType, ValueId};

use super::repetition::{Iteration, Repetition, Step};
use super::{Item, Site, Walker};
use crate::builder::blockers::Result;
use crate::builder::expr::{Context, Val};
use crate::builder::lstm::{LstmForm, is_worth_unrolling};
use crate::builder::module::FrontEnd;
use crate::onnx::ops::recurrent::{Cell, Direction, Layer, Tensors};

impl<'m> Walker<'m> {
    pub(super) fn translate_recurrent(&mut self, site: &Site<'m>) -> Result<Vec<Item<'m>>> {
        let operands = self.tensors(&site.operands)?;
        let layer = Layer::read(&site.op, &site.attributes)?;
        let mut directions = Vec::new();
        for direction in &layer.directions {
            let flat = site.lower(self.builder(), &operands, |node| {
                Ok(layer.tensors(node, direction)?.to_vec())
            })?;
            directions.push(self.run_direction(&layer, direction, &flat)?);
        }

        let mut results = Vec::new();
        for position in 0..=layer.cell.state_count() {
            let joined = self.compute(|cx| {
                let parts = directions.iter().map(|one| cx.value(one[position]));
                Ok(layer.join_directions(&Vec::from_iter(parts), position == 0))
            })?;
            results.push(joined.into());
        }
        Ok(results)
    }

    /// Returns the hidden states of all steps, and then the last states. `flat` holds [`Tensors`].
    fn run_direction(
        &mut self,
        layer: &Layer,
        direction: &Direction,
        flat: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let cx = Context::new(self.builder());
        let tensors = Tensors::from_ids(&cx, flat);
        let steps = tensors.x.shape().size(0);
        let recurrent_bytes = tensors.recurrent_bytes();
        // The other forms of an LSTM are made from its loop, once the graph is complete.
        let wants_loop = layer.cell == Cell::Lstm && self.lstm_form != LstmForm::Unrolled;
        let mut results = match steps {
            Some(steps @ 1..) if !wants_loop && is_worth_unrolling(steps, recurrent_bytes) => {
                let cx = Context::new(self.builder());
                let tensors = Tensors::from_ids(&cx, flat);
                cx.finish(layer.unrolled(direction, &tensors, steps))?
            }
            _ => self.run_in_loop(layer, direction, flat)?,
        };
        results[0] = self.compute(|cx| {
            let tensors = Tensors::from_ids(cx, flat);
            Ok(direction.order_steps(cx.value(results[0]), tensors.lengths))
        })?;
        Ok(results)
    }

    fn run_in_loop(
        &mut self,
        layer: &Layer,
        direction: &Direction,
        flat: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let states = &flat[flat.len() - 2..][..layer.cell.state_count()];
        let present = flat.iter().filter(|&&id| id != ValueId::ABSENT);
        let repetition = Repetition {
            count: self.compute(|cx| Ok(cx.value(flat[0]).size(0)))?,
            condition: None,
            carried: states.iter().map(|&state| state.into()).collect(),
            captured: present.map(|&id| id.into()).collect(),
            collected_types: vec![DType::F32],
            max_unrolled: 0,
        };
        let results = self.repeat(&repetition, &|walker, iteration| {
            walker.emit_recurrent_step(layer, direction, flat, iteration)
        })?;
        let mut results = self.tensors(&results)?;
        results.rotate_right(1);
        Ok(results)
    }

    fn emit_recurrent_step(
        &mut self,
        layer: &Layer,
        direction: &Direction,
        outer: &[ValueId],
        iteration: Iteration<'m>,
    ) -> Result<Step<'m>> {
        let mut flat = outer.to_vec();
        let present = flat.iter_mut().filter(|id| **id != ValueId::ABSENT);
        for (id, value) in present.zip(&iteration.captured) {
            *id = self.tensor(value)?;
        }
        let states = self.tensors(&iteration.carried)?;

        let cx = Context::new(self.builder());
        let tensors = Tensors::from_ids(&cx, &flat);
        let states: Vec<Val> = states.iter().map(|&id| cx.value(id)).collect();
        let index = cx.value(iteration.index);

        let projected = tensors.project(tensors.x.gather(index, 0));
        let results = cx.finish(layer.step(direction, &tensors, projected, index, &states))?;
        Ok(Step {
            condition: Item::Absent,
            collected: vec![results[0].into()],
            carried: results[1..].iter().map(|&state| state.into()).collect(),
        })
    }
}
