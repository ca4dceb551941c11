//! Builds the loops with which the builder's own operations repeat a step on plain tensors.

use tflc_ir::{Op, ValueId};

use super::{LoopArgument, LoopGraphs, while_loop};
use crate::builder::blockers::Result;
use crate::builder::expr::{Context, Val};
use crate::builder::module::{FrontEnd, Value};
use crate::builder::{self, Builder};

/// Emits a nested graph: given its arguments, it returns its results.
pub type EmitTensors<'a, F> = dyn Fn(&mut F, &[ValueId]) -> Result<Vec<ValueId>> + 'a;

/// Builds a formula of these operands, and returns its results.
pub fn formula(
    builder: &mut Builder,
    operands: &[ValueId],
    build: impl for<'a> FnOnce(&[Val<'a>]) -> builder::Result<Vec<Val<'a>>>,
) -> Result<Vec<ValueId>> {
    let cx = Context::new(builder);
    let values: Vec<_> = operands.iter().map(|&id| cx.value(id)).collect();
    Ok(cx.finish(build(&values))?)
}

/// The condition and the body take the state, and then the shared tensors.
pub struct TensorLoop<'t> {
    pub state: &'t [ValueId],
    pub shared: &'t [ValueId],
    pub condition: for<'a> fn(&[Val<'a>]) -> Val<'a>,
}

/// `body` gives the next state. Returns the last one.
pub fn tensor_loop<F: FrontEnd>(
    front_end: &mut F,
    spec: &TensorLoop,
    body: &EmitTensors<F>,
) -> Result<Vec<ValueId>> {
    let state_length = spec.state.len();
    let mut arguments = Vec::new();
    for (position, &tensor) in spec.state.iter().chain(spec.shared).enumerate() {
        arguments.push(LoopArgument {
            value: tensor.into(),
            may_change: position < state_length,
        });
    }
    let graphs = LoopGraphs {
        condition: &|front_end: &mut F, values| {
            let tensors = to_tensors(front_end, &values)?;
            let results = formula(front_end.builder(), &tensors, |values| {
                Ok(vec![(spec.condition)(values)])
            })?;
            Ok(vec![results[0].into()])
        },
        body: &|front_end: &mut F, values| {
            let tensors = to_tensors(front_end, &values)?;
            let next = [&body(front_end, &tensors)?, &tensors[state_length..]].concat();
            Ok(next.into_iter().map(Value::Tensor).collect())
        },
    };
    let values = while_loop(front_end, arguments, graphs)?;
    to_tensors(front_end, &values[..state_length])
}

fn to_tensors(front_end: &mut impl FrontEnd, values: &[Value]) -> Result<Vec<ValueId>> {
    values.iter().map(|value| front_end.tensor(value)).collect()
}

/// A loop over a batch of dynamic size, for an operation whose kernel takes a single example.
pub struct RowLoop<'a> {
    /// The operands that have a row for each example.
    pub batched: &'a [ValueId],
    /// The operands that all examples share.
    pub shared: &'a [ValueId],
    /// For each result, a tensor of its type and shape, whose rows the loop overwrites. There is at
    /// least one.
    pub blanks: &'a [ValueId],
}

/// `emit` takes a batch of one row of each batched operand, and then the shared operands. It gives
/// a batch of one row of each result.
pub fn map_rows<F: FrontEnd>(
    front_end: &mut F,
    rows: &RowLoop,
    emit: &EmitTensors<F>,
) -> Result<Vec<ValueId>> {
    // The state is the index of the next row, and then the results.
    let state = [&[front_end.builder().int(0)], rows.blanks].concat();
    let spec = TensorLoop {
        state: &state,
        shared: &[rows.batched, rows.shared].concat(),
        condition: |values| values[0].less(values[1].size(0)),
    };
    let mut end = tensor_loop(front_end, &spec, &|front_end: &mut F, arguments| {
        let (state, operands) = arguments.split_at(state.len());
        let (batched, shared) = operands.split_at(rows.batched.len());
        let example = formula(
            front_end.builder(),
            &[&state[..1], batched].concat(),
            take_row,
        )?;
        let row = emit(front_end, &[&example, shared].concat())?;
        formula(front_end.builder(), &[state, &row].concat(), put_row)
    })?;
    Ok(end.split_off(1))
}

/// Takes an index, and then the tensors to read.
fn take_row<'a>(values: &[Val<'a>]) -> builder::Result<Vec<Val<'a>>> {
    let indices = values[0].expand_dims(0);
    Ok(values[1..].iter().map(|x| x.gather(indices, 0)).collect())
}

/// Takes the state of [`map_rows`], and then a row for each result. Gives the next state.
fn put_row<'a>(values: &[Val<'a>]) -> builder::Result<Vec<Val<'a>>> {
    let index = values[0];
    let cx = index.cx;
    let (results, row) = values[1..].split_at(values.len() / 2);
    let mut next = vec![index + 1];
    for (&result, &update) in results.iter().zip(row) {
        let mut start = vec![index];
        start.resize(result.rank()?, cx.int(0));
        next.push(cx.op(Op::DynamicUpdateSlice, &[result, update, cx.vector(&start)]));
    }
    Ok(next)
}
