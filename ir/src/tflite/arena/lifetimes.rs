//! When each tensor and scratch buffer is alive, as `micro_allocation_info.cc` counts it.
//!
//! The clock ticks once for each operator and once on entering a subgraph. So the tensors of a
//! subgraph share the arena's head with those of its callers.

use tflc_schema::tflite::BuiltinOperator as Builtin;

use super::kernels::Needs;
use super::planner::{Buffer, Lifetime};
use super::stored::{StoredModel, TensorId};
use crate::limits::{MAX_CONTROL_FLOW_NESTING, MAX_PLANNED_BUFFERS, MAX_PLANNED_OPERANDS};
use crate::{Error, Result, ensure};

/// What Micro hands to its memory planner, in that order.
pub struct Buffers {
    /// The buffers of the tensors come first, and then the scratch buffers.
    pub all: Vec<Buffer>,
    /// The tensor of each of the first buffers.
    pub tensors: Vec<TensorId>,
}

pub fn buffers(model: &StoredModel, needs: &[Needs]) -> Result<Buffers> {
    let mut walk = Walk {
        model,
        tensors: vec![Lifetime::NEVER; model.tensors.len()],
        operators: vec![Lifetime::NEVER; model.operators.len()],
        now: 0,
        visited_operands: 0,
    };
    walk.subgraph(0, 0)?;

    let mut all = Vec::new();
    let tensors = planned_tensors(model);
    for &id in &tensors {
        let tensor = &model.tensors[id];
        all.push(Buffer::new(tensor.bytes(), walk.tensors[id], tensor.offset));
    }
    for (needs, &lifetime) in needs.iter().zip(&walk.operators) {
        for &bytes in &needs.scratch {
            all.push(Buffer::new(bytes, lifetime, None));
        }
    }
    if all.len() > MAX_PLANNED_BUFFERS {
        let what = "the number of buffers in the arena";
        return Err(Error::limit(what, MAX_PLANNED_BUFFERS));
    }
    Ok(Buffers { all, tensors })
}

fn planned_tensors(model: &StoredModel) -> Vec<TensorId> {
    let mut is_planned = Vec::new();
    for tensor in &model.tensors {
        is_planned.push(if tensor.is_variable {
            tensor.offset.is_some()
        } else {
            !tensor.is_constant && tensor.bytes() > 0
        });
    }
    // A VAR_HANDLE keeps its result among its own data.
    for operator in &model.operators {
        if operator.builtin == Builtin::VAR_HANDLE {
            for &handle in &operator.outputs {
                is_planned[handle] = false;
            }
        }
    }
    (0..is_planned.len()).filter(|&id| is_planned[id]).collect()
}

struct Walk<'m> {
    model: &'m StoredModel<'m>,
    tensors: Vec<Lifetime>,
    operators: Vec<Lifetime>,
    now: i32,
    /// A subgraph is walked again at each call, so nested calls could take exponential time.
    visited_operands: usize,
}

impl Walk<'_> {
    fn subgraph(&mut self, index: i32, depth: usize) -> Result<()> {
        let subgraphs = &self.model.subgraphs;
        ensure!(
            (index as usize) < subgraphs.len(),
            "subgraph {index} is missing"
        );
        if depth > MAX_CONTROL_FLOW_NESTING {
            let what = "the nesting of control flow";
            return Err(Error::limit(what, MAX_CONTROL_FLOW_NESTING));
        }
        let subgraph = &subgraphs[index as usize];
        self.write(&subgraph.inputs)?;
        for operator in subgraph.operators.clone() {
            self.operator(operator, depth)?;
        }
        self.write(&subgraph.outputs)
    }

    fn operator(&mut self, index: usize, depth: usize) -> Result<()> {
        let operator = &self.model.operators[index];
        self.now += 1;
        self.operators[index].include(self.now);
        self.write(&operator.outputs)?;
        for callee in operator.callees() {
            self.now += 1;
            self.subgraph(callee, depth + 1)?;
        }
        self.count(operator.inputs.len())?;
        for &input in operator.inputs.iter().flatten() {
            self.tensors[input].last = self.now;
        }
        self.operators[index].include(self.now);
        self.write(&operator.outputs)
    }

    fn write(&mut self, tensors: &[TensorId]) -> Result<()> {
        for &tensor in tensors {
            self.tensors[tensor].include(self.now);
        }
        self.count(tensors.len())
    }

    fn count(&mut self, operands: usize) -> Result<()> {
        self.visited_operands += 1 + operands;
        if self.visited_operands > MAX_PLANNED_OPERANDS {
            let what = "the number of operands, with a subgraph's counted at each call,";
            return Err(Error::limit(what, MAX_PLANNED_OPERANDS));
        }
        Ok(())
    }
}
