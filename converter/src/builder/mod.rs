//! Builds TFLite graphs for the front ends and the passes. It knows no source format.
//!
//! [`Builder`] adds one operator at a time: it checks the operands, infers the types of the
//! results, and folds what is constant. On top of it, [`expr`] offers values with arithmetic and
//! shape arithmetic, and [`ops`] offers whole operations such as convolutions, with plain specs.
//!
//! A front end starts from [`module`], which builds whole models and relies on the rest:
//!
//! | Module | Offers |
//! |---|---|
//! | [`control`] | IF and WHILE, from closures |
//! | [`state`] | Variables and lookup tables |
//! | [`lists`] | Tensor lists |
//! | [`blockers`] | One report of all that cannot be converted, traced back to the inputs |
//! | [`lstm`] | Recognition of LSTM loops, and their fused and unrolled forms |
//! | [`beam_search`] | CTC decoding with a beam, as a loop |
//! | [`cleanup`] | Removal of dead code, unused variables and duplicate signatures |

pub mod beam_search;
pub mod blockers;
pub mod cleanup;
pub mod control;
pub mod expr;
mod facts;
pub mod flexbuffer;
mod fold;
pub mod lists;
pub mod lstm;
pub mod module;
pub mod ops;
pub mod scope;
mod shorthand;
pub mod state;

use facts::ConstantFacts;
use fold::{FoldBudget, FoldCache};
use tflc_ir::infer::Inferred;
use tflc_ir::{Dim, Graph, Op, Origin, Shape, Tensor, Type, ValueId};

use crate::refusal::Refusal;

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

pub struct Builder {
    pub graph: Graph,
    /// The source nodes that every added node is attributed to.
    pub origin: Origin,
    pub facts: ConstantFacts,
    folds: FoldCache,
    budget: FoldBudget,
}

impl Builder {
    pub fn new(graph: Graph) -> Self {
        Self {
            graph,
            origin: Origin::default(),
            facts: ConstantFacts::default(),
            folds: FoldCache::default(),
            budget: FoldBudget::default(),
        }
    }

    /// Lends `edit` a builder for a graph that lives elsewhere.
    pub fn edit<T>(graph: &mut Graph, edit: impl FnOnce(&mut Self) -> T) -> T {
        let mut builder = Self::new(std::mem::replace(graph, Graph::new("")));
        let result = edit(&mut builder);
        *graph = builder.graph;
        result
    }

    /// Adds `op` and returns its results. No node is added if `op` does nothing, or if its results
    /// can be computed now.
    pub fn emit(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        let op = op.into();
        let Some(results) = self.graph.infer(&op, inputs)? else {
            let cause = format!("{} has to declare its results", op.name());
            return Err(Refusal::Invalid(cause));
        };
        if self.changes_nothing(&op, inputs, &results) {
            return Ok(vec![inputs[0]]);
        }
        if let Some(constants) = self.fold(&op, inputs, &results)? {
            return Ok(constants);
        }
        self.facts.ensure_no_folded_nan(inputs)?;
        let inputs = self.with_constant_shape(&op, inputs, &results);
        let node = self
            .graph
            .add_inferred(op, &inputs, results, self.origin.clone());
        Ok(self.graph.node(node).outputs.to_vec())
    }

    /// [`Self::emit`] for an operator with one result.
    pub fn op(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        let first = self.emit(op, inputs)?.first().copied();
        first.ok_or_else(|| Refusal::Invalid("the operator has no result".into()))
    }

    /// Adds a node whose result types cannot be inferred: IF, WHILE, READ_VARIABLE or a custom one.
    pub fn declare(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        results: Vec<Type>,
    ) -> Result<Vec<ValueId>> {
        self.graph.infer(&op, inputs)?;
        self.facts.ensure_no_folded_nan(inputs)?;
        let node = self
            .graph
            .add_node(op, inputs, results, self.origin.clone());
        Ok(self.graph.node(node).outputs.to_vec())
    }

    /// Records more about a computed value's shape than inference could tell.
    pub fn refine(&mut self, value: ValueId, shape: &Shape) -> Result<()> {
        let ty = self.graph.ty(value);
        let Some(unified) = ty.shape.unify(shape) else {
            return Err(Refusal::Invalid(format!(
                "a value of shape {} is said to have shape {shape}",
                ty.shape
            )));
        };
        let refined = ty.with_shape(unified);
        refined.shape.check_limits()?;
        self.graph.set_type(value, refined);
        Ok(())
    }

    /// Whether the result of `op` is its first operand.
    fn changes_nothing(&self, op: &Op, inputs: &[ValueId], results: &[Inferred]) -> bool {
        match op {
            Op::Cast(dtype) | Op::Bitcast(dtype) => *dtype == self.dtype(inputs[0]),
            Op::Reshape | Op::Squeeze { .. } | Op::BroadcastTo | Op::Tile => {
                self.shape(inputs[0]).same_as(&results[0].ty.shape)
            }
            Op::Concat { .. } => inputs.len() == 1,
            Op::SplitV { count } => *count == 1,
            _ => false,
        }
    }

    /// Replaces the computed shape of a RESHAPE by a constant, if one gives the inferred shape.
    fn with_constant_shape(
        &mut self,
        op: &Op,
        inputs: &[ValueId],
        results: &[Inferred],
    ) -> Vec<ValueId> {
        let mut inputs = inputs.to_vec();
        if *op == Op::Reshape
            && self.graph.constant(inputs[1]).is_none()
            && let Some(sizes) = reshape_operand(&results[0].ty.shape)
        {
            inputs[1] = self.constant(sizes);
        }
        inputs
    }
}

/// The constant that makes RESHAPE give this shape, if at most one dimension is dynamic.
pub fn reshape_operand(shape: &Shape) -> Option<Tensor> {
    let dims = shape.dims()?;
    let dynamic_count = dims.iter().filter(|dim| dim.known().is_none()).count();
    // RESHAPE finds the size for a -1 by dividing by the other sizes, so none of them may be zero.
    let is_ambiguous = dynamic_count > 1 || (dynamic_count == 1 && dims.contains(&Dim::Known(0)));
    if is_ambiguous {
        return None;
    }
    let sizes = dims
        .iter()
        .map(|dim| dim.known().map_or(-1, |size| size as i32));
    Some(Tensor::vector(sizes.collect()))
}
