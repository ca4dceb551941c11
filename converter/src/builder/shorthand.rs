//! Short forms for reading values, adding constants and emitting the commonest operators.
//!
//! They work on plain [`ValueId`]s. Longer formulas are easier to write with [`super::expr`].

use tflc_ir::{DType, Dim, Op, Shape, Tensor, ValueId};

use super::facts::Transposition;
use super::{Builder, Result};
use crate::refusal::{Need, Refusal};

/// What is known at conversion time. `role` names the operand in the error, as in "needs the rank
/// of its filter".
impl Builder {
    pub fn dtype(&self, value: ValueId) -> DType {
        self.graph.dtype(value)
    }

    pub fn shape(&self, value: ValueId) -> &Shape {
        self.graph.shape(value)
    }

    pub fn dims(&self, value: ValueId, role: &str) -> Result<Vec<Dim>> {
        match self.shape(value).dims() {
            Some(dims) => Ok(dims.to_vec()),
            None => Err(Refusal::needs(Need::Rank, value, role)),
        }
    }

    pub fn rank(&self, value: ValueId, role: &str) -> Result<usize> {
        let rank = self.shape(value).rank();
        rank.ok_or_else(|| Refusal::needs(Need::Rank, value, role))
    }

    /// The sizes of a value whose shape has to be static.
    pub fn sizes(&self, value: ValueId, role: &str) -> Result<Vec<usize>> {
        self.shape(value)
            .sizes()
            .ok_or_else(|| Refusal::needs(Need::Shape, value, role))
    }

    /// The contents of a value that has to be constant.
    pub fn tensor(&self, value: ValueId, role: &str) -> Result<Tensor> {
        self.graph
            .constant(value)
            .cloned()
            .ok_or_else(|| Refusal::needs(Need::Value, value, role))
    }
}

/// Constants.
impl Builder {
    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.graph.add_constant(tensor)
    }

    pub fn int(&mut self, value: i32) -> ValueId {
        self.constant(Tensor::scalar(value))
    }

    /// An int32 vector.
    pub fn ints(&mut self, values: &[i32]) -> ValueId {
        self.constant(Tensor::vector(values.to_vec()))
    }

    pub fn float(&mut self, value: f32) -> ValueId {
        self.constant(Tensor::scalar(value))
    }

    /// A float matrix with this many rows, which must not be 0.
    pub fn matrix(&mut self, rows: usize, values: Vec<f32>) -> Result<ValueId> {
        let columns = values.len() / rows;
        Ok(self.constant(Tensor::from_vec(&[rows, columns], values)?))
    }

    /// A scalar with the element type of `like`.
    pub fn scalar_like(&mut self, like: ValueId, value: f64) -> Result<ValueId> {
        Ok(self.constant(Tensor::full(self.dtype(like), &[], value)?))
    }
}

/// Operators.
impl Builder {
    pub fn add(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.op(Op::ADD, &[a, b])
    }

    pub fn sub(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.op(Op::SUB, &[a, b])
    }

    pub fn mul(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.op(Op::MUL, &[a, b])
    }

    /// A binary operator with a number as its second operand.
    pub fn with_scalar(&mut self, op: impl Into<Op>, x: ValueId, number: f64) -> Result<ValueId> {
        let number = self.scalar_like(x, number)?;
        self.op(op, &[x, number])
    }

    pub fn cast(&mut self, x: ValueId, dtype: DType) -> Result<ValueId> {
        self.op(Op::Cast(dtype), &[x])
    }

    /// One size may be -1, which stands for whatever remains.
    pub fn reshape(&mut self, x: ValueId, sizes: &[i32]) -> Result<ValueId> {
        let sizes = self.ints(sizes);
        self.op(Op::Reshape, &[x, sizes])
    }

    pub fn transpose(&mut self, x: ValueId, permutation: &[usize]) -> Result<ValueId> {
        if permutation.iter().copied().eq(0..permutation.len()) {
            return Ok(x);
        }
        // Transposed weights are computed when they are read, which works only from stored ones.
        if let Some(earlier) = self.facts.transpositions.get(&x)
            && self.graph.constant(earlier.source).is_some()
            && let Some(both) = compose(&earlier.permutation, permutation)
        {
            return self.transpose(earlier.source, &both);
        }
        let axes: Vec<_> = permutation.iter().map(|&axis| axis as i32).collect();
        let axes = self.ints(&axes);
        let transposed = self.op(Op::Transpose, &[x, axes])?;
        if self
            .graph
            .constant(transposed)
            .is_some_and(|tensor| tensor.deferred().is_some())
        {
            let transposition = Transposition {
                source: x,
                permutation: permutation.to_vec(),
            };
            self.facts.transpositions.insert(transposed, transposition);
        }
        Ok(transposed)
    }
}

/// The permutation that does `first` and then `second`, if those fit each other.
fn compose(first: &[usize], second: &[usize]) -> Option<Vec<usize>> {
    if first.len() != second.len() {
        return None;
    }
    second
        .iter()
        .map(|&axis| first.get(axis).copied())
        .collect()
}
