//! Builds IF and WHILE from closures that emit their branches, conditions and bodies.
//!
//! A closure is given its arguments as values of the nested graph, and returns its results. It
//! must not use any other tensor of the outer graph, so whatever it captures is passed among the
//! arguments. It may be called several times, or not at all.
//!
//! ```text
//! let branches = Branches { then: &negate, otherwise: &keep };
//! let results = control::conditional(front_end, &is_negative, &[x], branches)?;
//! ```

mod conditional;
mod loops;
mod tensor_loops;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

pub use conditional::{Branches, conditional, switch};
pub use loops::{LoopArgument, LoopGraphs, while_loop};
pub use tensor_loops::{RowLoop, TensorLoop, formula, map_rows, tensor_loop};
use tflc_ir::op::Compare;
use tflc_ir::{Bool, DType, Dim, Tensor, ValueId};

use super::Builder;
use super::blockers::{Failure, Result};
use super::module::{FrontEnd, Value};
use super::scope::Scope;
use crate::refusal::{Need, Refusal};

/// Emits one nested graph: given its arguments, it returns its results.
pub type EmitGraph<'a, F> = dyn Fn(&mut F, Vec<Value>) -> Result<Vec<Value>> + 'a;

/// Converts a condition to a boolean scalar, as Python would.
///
/// A number is true unless it is zero. A tensor of higher rank is true unless it is empty.
fn to_predicate(front_end: &mut impl FrontEnd, condition: &Value) -> Result<ValueId> {
    let condition = front_end.tensor(condition)?;
    let builder = front_end.builder();
    let dims = builder.dims(condition, "condition")?;
    if !dims.is_empty() {
        // Emptiness is decided now, so the shape has to be static.
        builder.sizes(condition, "condition")?;
        let has_elements = !dims.contains(&Dim::Known(0));
        return Ok(builder.constant(Tensor::scalar(Bool::from(has_elements))));
    }
    match builder.dtype(condition) {
        DType::Bool => Ok(condition),
        DType::String => Err(Refusal::needs(Need::Value, condition, "condition").into()),
        _ => Ok(builder.with_scalar(Compare::NotEqual, condition, 0.0)?),
    }
}

/// The value of a predicate, if it is a constant.
pub fn constant_predicate(builder: &Builder, predicate: ValueId) -> Option<bool> {
    let number = builder.graph.constant(predicate)?.uniform()?;
    Some(number != 0.0)
}

/// Makes `values` of the `outer` graph available in `nested`. Each tensor is captured once.
fn capture(nested: &mut Scope, outer: &Builder, values: &[Value]) -> Vec<Value> {
    let mut inner_tensors = HashMap::new();
    let mut captured = Vec::new();
    for value in values {
        captured.push(value.map_tensors(|tensor| {
            *inner_tensors
                .entry(tensor)
                .or_insert_with(|| nested.capture(outer, tensor))
        }));
    }
    captured
}

/// The operands to pass for the inputs that [`capture`] adds for `values`, in the same order.
fn captured_operands(outer: &Builder, values: &[Value]) -> Vec<ValueId> {
    let mut seen = HashSet::new();
    let mut operands = Vec::new();
    for tensor in values.iter().flat_map(Value::tensors) {
        if outer.graph.constant(tensor).is_none() && seen.insert(tensor) {
            operands.push(tensor);
        }
    }
    operands
}

/// The failure of a result whose kind or element type depends on the path that is taken.
fn inconsistent_result(path: &str, first: impl Display, second: impl Display) -> Failure {
    let cause = format!("has a result that is {first} or {second}, depending on {path}");
    Refusal::unsupported_without_help(cause).into()
}
