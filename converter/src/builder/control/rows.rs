//! Builds a WHILE that applies an operation to one row of a batch at a time.
//!
//! This serves operations whose kernels take a single example, when the batch size is dynamic.

use tflc_ir::{Op, ValueId};

use super::{LoopArgument, LoopGraphs, while_loop};
use crate::builder::Builder;
use crate::builder::blockers::Result;
use crate::builder::expr::Context;
use crate::builder::module::{FrontEnd, Value};

pub struct RowLoop<'a> {
    /// The operands that have a row for each example. There is at least one.
    pub batched: &'a [ValueId],
    /// The operands that all examples share.
    pub shared: &'a [ValueId],
    /// For each result, a tensor of its type and shape, whose rows the loop overwrites.
    pub blanks: &'a [ValueId],
}

/// Given a batch of one row of each batched operand, and then the shared operands, this returns a
/// batch of one row of each result.
pub type EmitRow<'a, F> = dyn Fn(&mut F, &[ValueId]) -> Result<Vec<ValueId>> + 'a;

/// The loop's arguments, in their order.
struct Arguments<'a> {
    index: ValueId,
    results: &'a [ValueId],
    batched: &'a [ValueId],
    shared: &'a [ValueId],
}

impl RowLoop<'_> {
    fn arguments<'t>(&self, tensors: &'t [ValueId]) -> Arguments<'t> {
        let (results, operands) = tensors[1..].split_at(self.blanks.len());
        let (batched, shared) = operands.split_at(self.batched.len());
        Arguments {
            index: tensors[0],
            results,
            batched,
            shared,
        }
    }
}

pub fn map_rows<F: FrontEnd>(
    front_end: &mut F,
    rows: &RowLoop,
    emit: &EmitRow<F>,
) -> Result<Vec<ValueId>> {
    let first_index = front_end.builder().int(0);
    let initial = [&[first_index], rows.blanks, rows.batched, rows.shared].concat();
    let mut arguments = Vec::new();
    for (position, tensor) in initial.into_iter().enumerate() {
        arguments.push(LoopArgument {
            value: tensor.into(),
            may_change: position <= rows.blanks.len(),
        });
    }
    let graphs = LoopGraphs {
        condition: &|front_end: &mut F, values| {
            let tensors = to_tensors(front_end, &values)?;
            has_next(front_end.builder(), &rows.arguments(&tensors))
        },
        body: &|front_end: &mut F, values| {
            let tensors = to_tensors(front_end, &values)?;
            let arguments = rows.arguments(&tensors);
            let operands = take_row(front_end.builder(), &arguments)?;
            let row = emit(front_end, &operands)?;
            put_row(front_end.builder(), &arguments, &row)
        },
    };
    let values = while_loop(front_end, arguments, graphs)?;
    let tensors = to_tensors(front_end, &values)?;
    Ok(rows.arguments(&tensors).results.to_vec())
}

fn to_tensors(front_end: &mut impl FrontEnd, values: &[Value]) -> Result<Vec<ValueId>> {
    values.iter().map(|value| front_end.tensor(value)).collect()
}

fn has_next(builder: &mut Builder, arguments: &Arguments) -> Result<Vec<Value>> {
    let cx = Context::new(builder);
    let count = cx.value(arguments.batched[0]).size(0);
    let results = cx.finish(Ok(vec![cx.value(arguments.index).less(count)]))?;
    Ok(vec![results[0].into()])
}

fn take_row(builder: &mut Builder, arguments: &Arguments) -> Result<Vec<ValueId>> {
    let cx = Context::new(builder);
    let indices = cx.value(arguments.index).expand_dims(0);
    let batched = arguments.batched.iter();
    let rows = batched.map(|&tensor| cx.value(tensor).gather(indices, 0));
    let rows = cx.finish(Ok(rows.collect()))?;
    Ok([&rows, arguments.shared].concat())
}

/// Returns the arguments of the next iteration.
fn put_row(builder: &mut Builder, arguments: &Arguments, row: &[ValueId]) -> Result<Vec<Value>> {
    let cx = Context::new(builder);
    let index = cx.value(arguments.index);
    let mut next = vec![index + 1];
    for (&result, &update) in arguments.results.iter().zip(row) {
        let result = cx.value(result);
        let mut start = vec![index];
        start.resize(result.rank()?, cx.int(0));
        let operands = [result, cx.value(update), cx.vector(&start)];
        next.push(cx.op(Op::DynamicUpdateSlice, &operands));
    }
    let next = [&cx.finish(Ok(next))?, arguments.batched, arguments.shared].concat();
    Ok(next.into_iter().map(Value::Tensor).collect())
}
