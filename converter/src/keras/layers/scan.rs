//! Runs a cell over a sequence, unrolled or as a WHILE.
//!
//! A standard LSTM with a static batch size always becomes a WHILE here. The builder recognizes it
//! later, and gives it the form that suits the target.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::Compare;
use tflc_ir::{DType, ValueId};

use super::cells::{Cell, state_count};
use crate::builder::control::{LoopArgument, LoopGraphs, while_loop};
use crate::builder::expr::Val;
use crate::builder::lists::List;
use crate::builder::lstm::is_worth_unrolling;
use crate::builder::module::{FrontEnd, ModuleBuilder, Value};
use crate::builder::{Result, blockers};
use crate::keras::call::{Call, Site};
use crate::keras::walk::Walker;

/// Sequences and masks have their time steps first, in the order in which they are run.
#[derive(Clone)]
pub struct Scan {
    pub sequence: ValueId,
    pub mask: Option<ValueId>,
    /// The state before the first step. If it is empty, it is zeros.
    pub state: Vec<ValueId>,
    /// Whether the output of a masked step is zero. Otherwise it repeats the one before.
    pub has_zero_output: bool,
    pub returns_sequence: bool,
    pub asks_to_unroll: bool,
}

pub struct Scanned {
    /// The outputs of all steps, or that of the last.
    pub output: ValueId,
    pub state: Vec<ValueId>,
}

/// A scan with its state filled in, and the choice of its form.
struct Plan {
    scan: Scan,
    /// Whether `scan.sequence` holds the cell's projections, and not its inputs.
    is_projected: bool,
    unrolled_steps: Option<usize>,
    /// The last output and then the state, before the first step.
    carried: Vec<ValueId>,
}

pub fn run(walker: &mut Walker, cell: &Site, scan: Scan) -> blockers::Result<Scanned> {
    let mut limit = MAX_UNROLLED_STEPS.saturating_sub(walker.unrolled_steps);
    if walker.options.keep_lstm_loops {
        limit = 0;
    }
    let plan = cell.formula(walker.builder(), |call| Plan::new(call, scan, limit))?;
    let Some(steps) = plan.unrolled_steps else {
        return as_loop(&mut walker.module, cell, &plan);
    };
    walker.unrolled_steps += steps;
    Ok(cell.formula(walker.builder(), |call| unrolled(call, &plan, steps))?)
}

impl Plan {
    fn new(call: Call, mut scan: Scan, step_limit: usize) -> Result<Self> {
        let cell = Cell::new(call)?;
        let x = call.cx.value(scan.sequence);
        let projected = cell.project(x)?;
        let zeros = cell.zero_state(projected)?.id;
        let count = state_count(&call.layer.class);
        if scan.state.is_empty() {
            scan.state = vec![zeros; count];
        }
        tflc_ir::ensure!(scan.state.len() == count, "its state has {count} tensors");

        let has_static_batch = x.shape().size(1).is_some();
        let is_recognized = cell.is_standard_lstm() && scan.mask.is_none() && has_static_batch;
        let steps = x.shape().size(0).filter(|&steps| {
            (1..=step_limit).contains(&steps)
                && (scan.asks_to_unroll || is_worth_unrolling(steps, cell.recurrent_bytes()))
        });
        if !is_recognized {
            scan.sequence = projected.id;
        }
        Ok(Self {
            is_projected: !is_recognized,
            unrolled_steps: steps.filter(|_| !is_recognized),
            carried: [&[zeros], &scan.state[..]].concat(),
            scan,
        })
    }

    /// One step from `carried`, which a masked step leaves as it is.
    fn advance<'a>(
        &self,
        cell: &Cell<'a>,
        mut x: Val<'a>,
        is_valid: Option<Val<'a>>,
        carried: &[Val<'a>],
    ) -> Result<Vec<Val<'a>>> {
        if !self.is_projected {
            x = cell.project(x)?;
        }
        let mut next = cell.step(x, &carried[1..])?;
        next.insert(0, next[0]);
        let Some(mut is_valid) = is_valid else {
            return Ok(next);
        };
        for _ in is_valid.rank()?..next[0].rank()? {
            is_valid = is_valid.expand_dims(-1);
        }
        let mut kept = carried.to_vec();
        if self.scan.has_zero_output {
            kept[0] = x.cx.float(0.0);
        }
        let pairs = next.into_iter().zip(kept);
        Ok(pairs.map(|(new, old)| new.when(is_valid, old)).collect())
    }
}

fn unrolled(call: Call, plan: &Plan, steps: usize) -> Result<Scanned> {
    let cx = call.cx;
    let cell = Cell::new(call)?;
    let inputs = cx.value(plan.scan.sequence).unstack(0, steps)?;
    let mut carried: Vec<Val> = plan.carried.iter().map(|&id| cx.value(id)).collect();
    let mut outputs = Vec::new();
    for (index, x) in (0..).zip(inputs) {
        let mask = plan.scan.mask.map(|mask| cx.value(mask));
        let is_valid = mask.map(|mask| mask.element(index));
        carried = plan.advance(&cell, x, is_valid, &carried)?;
        outputs.push(carried[0]);
    }
    let mut output = carried[0];
    if plan.scan.returns_sequence {
        output = cx.stack(&outputs, 0);
    }
    Ok(Scanned {
        output: output.id,
        state: carried[1..].iter().map(|value| value.id).collect(),
    })
}

// The positions of the loop's variables. The carried tensors follow them.
const COUNTER: usize = 0;
const STEPS: usize = 1;
const SEQUENCE: usize = 2;
const MASK: usize = 3;
const OUTPUTS: usize = 4;
const CARRIED: usize = 5;

fn as_loop(module: &mut ModuleBuilder, cell: &Site, plan: &Plan) -> blockers::Result<Scanned> {
    let scan = &plan.scan;
    let steps = cell.formula(module.builder(), |call| {
        Ok(call.cx.value(scan.sequence).size(0).id)
    })?;
    let mut values = vec![Value::Token; CARRIED];
    values[COUNTER] = module.builder().int(0).into();
    values[STEPS] = steps.into();
    values[SEQUENCE] = scan.sequence.into();
    if let Some(mask) = scan.mask {
        values[MASK] = mask.into();
    }
    if scan.returns_sequence {
        let element = module.builder().shape(plan.carried[0]).clone();
        values[OUTPUTS] = List::new(DType::F32, element, steps).into();
    }
    values.extend(plan.carried.iter().map(|&id| Value::from(id)));
    let arguments = values
        .into_iter()
        .enumerate()
        .map(|(position, value)| LoopArgument {
            may_change: !matches!(position, STEPS | SEQUENCE | MASK) && value != Value::Token,
            value,
        });
    let graphs = LoopGraphs {
        condition: &has_more_steps,
        body: &|module, values| loop_body(module, cell, plan, values),
    };
    let results = while_loop(module, arguments.collect(), graphs)?;

    let carried = tensors(module, &results[CARRIED..])?;
    let output = match &results[OUTPUTS] {
        Value::List(list) => list.stack(module.builder())?,
        // Without a mask, the last output is the hidden state, and needs no variable of its own.
        _ => carried[usize::from(scan.mask.is_none())],
    };
    Ok(Scanned {
        output,
        state: carried[1..].to_vec(),
    })
}

fn tensors(module: &mut ModuleBuilder, values: &[Value]) -> blockers::Result<Vec<ValueId>> {
    values.iter().map(|value| module.tensor(value)).collect()
}

fn has_more_steps(module: &mut ModuleBuilder, values: Vec<Value>) -> blockers::Result<Vec<Value>> {
    let operands = tensors(module, &values[COUNTER..=STEPS])?;
    Ok(vec![module.builder().op(Compare::Less, &operands)?.into()])
}

fn loop_body(
    module: &mut ModuleBuilder,
    cell: &Site,
    plan: &Plan,
    mut values: Vec<Value>,
) -> blockers::Result<Vec<Value>> {
    let counter = module.tensor(&values[COUNTER])?;
    let sequence = module.tensor(&values[SEQUENCE])?;
    let mask = module.tensor(&values[MASK]).ok();
    let carried = tensors(module, &values[CARRIED..])?;
    let next: Vec<ValueId> = cell.formula(module.builder(), |call| {
        let cx = call.cx;
        let x = cx.value(sequence).gather(cx.value(counter), 0);
        let is_valid = mask.map(|mask| cx.value(mask).gather(cx.value(counter), 0));
        let carried: Vec<Val> = carried.iter().map(|&id| cx.value(id)).collect();
        let next = plan.advance(&Cell::new(call)?, x, is_valid, &carried)?;
        Ok(next.iter().map(|value| value.id).collect())
    })?;
    let builder = module.builder();
    if let Value::List(list) = &values[OUTPUTS] {
        values[OUTPUTS] = list.with_element(builder, counter, next[0])?.into();
    }
    values[COUNTER] = builder.with_scalar(tflc_ir::Op::ADD, counter, 1.0)?.into();
    let first_needed = usize::from(mask.is_none());
    for (position, &tensor) in next.iter().enumerate().skip(first_needed) {
        values[CARRIED + position] = tensor.into();
    }
    Ok(values)
}
