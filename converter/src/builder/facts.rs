//! What a builder knows of its constants, beyond their elements.

use std::collections::HashMap;

use tflc_ir::{Tensor, ValueId};

use super::Result;
use crate::refusal::Refusal;

#[derive(Default)]
pub struct ConstantFacts {
    /// The constants in which folding made a NaN, each with the name of the node that made it.
    nan_sources: HashMap<ValueId, String>,
    /// The numbers that float64 scalars had before they became float32.
    doubles: HashMap<ValueId, f64>,
    /// The constants that are transposes of other constants.
    pub(super) transpositions: HashMap<ValueId, Transposition>,
}

pub(super) struct Transposition {
    pub source: ValueId,
    pub permutation: Vec<usize>,
}

impl ConstantFacts {
    /// The number that a float64 scalar had before it became float32.
    pub fn double(&self, value: ValueId) -> Option<f64> {
        self.doubles.get(&value).copied()
    }

    pub fn set_double(&mut self, value: ValueId, number: f64) {
        self.doubles.insert(value, number);
    }

    /// Gives `copy` the facts that `other` has of `original`, a constant in another graph.
    pub fn inherit(&mut self, copy: ValueId, other: &Self, original: ValueId) {
        if let Some(source) = other.nan_sources.get(&original) {
            self.set_nan_source(copy, source.clone());
        }
        if let Some(number) = other.double(original) {
            self.set_double(copy, number);
        }
    }

    /// Refuses values that would bring a NaN made by folding into the model.
    ///
    /// Making a NaN is no error by itself, because a later fold may select it away, as in
    /// `where(x > 0, log(x), 0)`.
    pub fn ensure_no_folded_nan(&self, values: &[ValueId]) -> Result<()> {
        let Some(source) = self.nan_source(values) else {
            return Ok(());
        };
        let cause = format!(
            "would put NaN into the model, which `{source}` computes from constants that have none"
        );
        let help = format!(
            "correct the constants or weights that `{source}` takes, such as a negative variance"
        );
        Err(Refusal::unsupported(cause, help))
    }

    fn nan_source(&self, values: &[ValueId]) -> Option<&String> {
        values.iter().find_map(|value| self.nan_sources.get(value))
    }

    /// The node to blame if `result` has a NaN that the source model did not have. `node` has just
    /// folded it from `inputs`, whose contents are `operands`.
    pub(super) fn blame_for_nan(
        &self,
        node: &str,
        inputs: &[ValueId],
        operands: &[Option<Tensor>],
        result: &Tensor,
    ) -> Option<String> {
        if let Some(earlier_node) = self.nan_source(inputs) {
            return has_nan(result).then(|| earlier_node.clone());
        }
        // Reading deferred weights would compute them. They are only transposed or scaled, which
        // makes no NaN unless a factor is infinite.
        let mut factors = operands.iter().skip(1).flatten();
        if result.deferred().is_some() && !factors.any(has_infinity) {
            return None;
        }
        let is_new = has_nan(result) && !operands.iter().flatten().any(has_nan);
        is_new.then(|| node.to_owned())
    }

    pub(super) fn set_nan_source(&mut self, value: ValueId, source: String) {
        self.nan_sources.insert(value, source);
    }
}

fn has_nan(tensor: &Tensor) -> bool {
    has_float(tensor, f32::is_nan)
}

fn has_infinity(tensor: &Tensor) -> bool {
    has_float(tensor, f32::is_infinite)
}

fn has_float(tensor: &Tensor, test: impl Fn(f32) -> bool) -> bool {
    // Testing a splat's one element avoids expanding it.
    let element = if tensor.is_splat() {
        tensor.uniform_element()
    } else {
        None
    };
    let values = element.as_ref().unwrap_or(tensor).values::<f32>();
    values.is_ok_and(|values| values.iter().any(|&value| test(value)))
}
