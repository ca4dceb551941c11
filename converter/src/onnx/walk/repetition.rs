//! Runs a body many times, for Loop, Scan and the recurrent layers.
//!
//! A short loop whose trip count is a constant is unrolled, so that its sizes and indices are
//! constants too. Any other becomes a WHILE.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::{Binary, Compare};
use tflc_ir::{Bool, DType, Op, Shape, Tensor, ValueId, ensure};

use super::frame::Sequence;
use super::{Item, Walker};
use crate::builder::blockers::Result;
use crate::builder::control::{LoopArgument, LoopGraphs, constant_predicate, while_loop};
use crate::builder::lists::List;
use crate::builder::module::{FrontEnd, Value};

pub struct Repetition<'m> {
    /// The most iterations, as an int32 scalar.
    pub count: ValueId,
    /// Whether the first iteration runs, as a boolean scalar. Without it, the body cannot stop the
    /// loop.
    pub condition: Option<ValueId>,
    /// The first values of the variables.
    pub carried: Vec<Item<'m>>,
    /// The values that the body reads, but does not change.
    pub captured: Vec<Value>,
    /// The element type of each output that is collected from every iteration.
    pub collected_types: Vec<DType>,
    /// The greatest trip count that is unrolled.
    pub max_unrolled: usize,
}

/// What the body is given.
pub struct Iteration<'m> {
    /// An int32 scalar that counts from 0.
    pub index: ValueId,
    pub carried: Vec<Item<'m>>,
    pub captured: Vec<Value>,
}

/// What the body gives.
pub struct Step<'m> {
    /// Whether to go on. It is read only if the loop has a condition.
    pub condition: Item<'m>,
    pub carried: Vec<Item<'m>>,
    pub collected: Vec<Item<'m>>,
}

pub type EmitStep<'a, 'm> = dyn Fn(&mut Walker<'m>, Iteration<'m>) -> Result<Step<'m>> + 'a;

/// The state between two iterations.
struct State<'m> {
    done: usize,
    condition: ValueId,
    carried: Vec<Item<'m>>,
    collected: Vec<Vec<ValueId>>,
}

impl<'m> Walker<'m> {
    /// Returns the last values of the variables, and then each collected output, stacked along a
    /// new first axis.
    pub(super) fn repeat(
        &mut self,
        repetition: &Repetition<'m>,
        body: &EmitStep<'_, 'm>,
    ) -> Result<Vec<Item<'m>>> {
        let always = self.builder().constant(Tensor::scalar(Bool::from(true)));
        let mut state = State {
            done: 0,
            condition: repetition.condition.unwrap_or(always),
            carried: repetition.carried.clone(),
            collected: vec![Vec::new(); repetition.collected_types.len()],
        };
        if !self.unroll(repetition, &mut state, body)? {
            return self.emit_while(repetition, state, body);
        }
        let mut results = state.carried;
        for elements in state.collected {
            let stacked = self.builder().op(Op::Pack { axis: 0 }, &elements)?;
            results.push(stacked.into());
        }
        Ok(results)
    }

    /// Emits the iterations that are certain to run. Returns whether there were some, and no more
    /// can follow.
    fn unroll(
        &mut self,
        repetition: &Repetition<'m>,
        state: &mut State<'m>,
        body: &EmitStep<'_, 'm>,
    ) -> Result<bool> {
        let count = self.builder().graph.constant(repetition.count);
        let limit = repetition.max_unrolled.min(MAX_UNROLLED_STEPS) as f64;
        let Some(count) = count.and_then(Tensor::uniform).filter(|&n| n <= limit) else {
            return Ok(false);
        };
        while state.done < count as usize {
            match constant_predicate(self.builder(), state.condition) {
                Some(true) => {}
                Some(false) => break,
                None => return Ok(false),
            }
            let iteration = Iteration {
                index: self.builder().int(state.done as i32),
                carried: std::mem::take(&mut state.carried),
                captured: repetition.captured.clone(),
            };
            let step = body(self, iteration)?;
            ensure_complete(&step, repetition)?;
            if repetition.condition.is_some() {
                let condition = self.tensor_of(&step.condition)?;
                state.condition = self.builder().reshape(condition, &[])?;
            }
            for (elements, item) in state.collected.iter_mut().zip(&step.collected) {
                elements.push(self.tensor_of(item)?);
            }
            state.carried = step.carried;
            state.done += 1;
        }
        Ok(state.done > 0)
    }

    /// The variables of the WHILE are the index, the condition, the carried values and the lists of
    /// collected ones. The trip count and the captured values follow them.
    fn emit_while(
        &mut self,
        repetition: &Repetition<'m>,
        state: State<'m>,
        body: &EmitStep<'_, 'm>,
    ) -> Result<Vec<Item<'m>>> {
        let index = self.builder().int(state.done as i32);
        let mut values = vec![index.into(), state.condition.into()];
        values.extend(self.run_time_values(&state.carried)?);
        for (elements, &dtype) in state.collected.into_iter().zip(&repetition.collected_types) {
            let list = match repetition.condition {
                // The length is known in advance, so the list need not grow.
                None => List::new(dtype, Shape::UNRANKED, repetition.count),
                Some(_) => {
                    let elements = elements.into();
                    self.list_of(&Item::Sequence(Sequence { dtype, elements }))?
                }
            };
            values.push(list.into());
        }
        let variable_count = values.len();
        values.push(repetition.count.into());
        values.extend_from_slice(&repetition.captured);

        let mut arguments = Vec::new();
        for (position, value) in values.into_iter().enumerate() {
            let is_fixed_condition = position == 1 && repetition.condition.is_none();
            let may_change = position < variable_count && !is_fixed_condition;
            arguments.push(LoopArgument { value, may_change });
        }
        let graphs = LoopGraphs {
            condition: &|walker: &mut Self, values| walker.emit_condition(&values, variable_count),
            body: &|walker: &mut Self, values| walker.emit_body(repetition, values, body),
        };
        let values = while_loop(self, arguments, graphs)?;

        let (carried, lists) = values[2..variable_count].split_at(repetition.carried.len());
        let mut results = Vec::from_iter(carried.iter().cloned().map(Item::Value));
        for list in lists {
            let list = self.list_of(&Item::Value(list.clone()))?;
            results.push(list.stack(self.builder())?.into());
        }
        Ok(results)
    }

    fn emit_condition(&mut self, values: &[Value], count_position: usize) -> Result<Vec<Value>> {
        let index = self.tensor(&values[0])?;
        let condition = self.tensor(&values[1])?;
        let count = self.tensor(&values[count_position])?;
        let builder = self.builder();
        let mut goes_on = builder.op(Compare::Less, &[index, count])?;
        if constant_predicate(builder, condition) != Some(true) {
            goes_on = builder.op(Binary::LogicalAnd, &[goes_on, condition])?;
        }
        Ok(vec![goes_on.into()])
    }

    fn emit_body(
        &mut self,
        repetition: &Repetition<'m>,
        mut values: Vec<Value>,
        body: &EmitStep<'_, 'm>,
    ) -> Result<Vec<Value>> {
        let carried = 2..2 + repetition.carried.len();
        let lists = carried.end..carried.end + repetition.collected_types.len();
        let index = self.tensor(&values[0])?;
        let carried_values = values[carried.clone()].iter().cloned();
        let iteration = Iteration {
            index,
            carried: carried_values.map(Item::Value).collect(),
            captured: values[lists.end + 1..].to_vec(),
        };
        let step = body(self, iteration)?;
        ensure_complete(&step, repetition)?;

        values[0] = self.builder().with_scalar(Op::ADD, index, 1.0)?.into();
        if repetition.condition.is_some() {
            let condition = self.tensor_of(&step.condition)?;
            values[1] = self.builder().reshape(condition, &[])?.into();
        }
        values[carried].clone_from_slice(&self.run_time_values(&step.carried)?);
        for (value, item) in values[lists].iter_mut().zip(&step.collected) {
            let list = self.list_of(&Item::Value(value.clone()))?;
            let element = self.tensor_of(item)?;
            let list = match repetition.condition {
                None => list.with_element(self.builder(), index, element)?,
                Some(_) => list.pushed(self.builder(), element)?,
            };
            *value = list.into();
        }
        Ok(values)
    }
}

fn ensure_complete(step: &Step, repetition: &Repetition) -> Result<()> {
    ensure!(
        step.carried.len() == repetition.carried.len()
            && step.collected.len() == repetition.collected_types.len(),
        "its body has too few outputs"
    );
    Ok(())
}
