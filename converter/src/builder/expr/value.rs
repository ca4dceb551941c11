//! A value of the graph under construction, and what is known of it at conversion time.
//!
//! A method with a `role` fails if the fact is known only at run time. The role names the operand
//! in the error, as in "needs the value of its axis".

use tflc_ir::infer::Entry;
use tflc_ir::shape::resolve_axis;
use tflc_ir::{DType, Op, Shape, Tensor, ValueId};

use super::Cx;
use crate::builder::lists::known_elements;
use crate::builder::{Builder, Result};
use crate::refusal::{Need, Refusal};

#[derive(Clone, Copy)]
pub struct Val<'a> {
    pub cx: Cx<'a>,
    pub id: ValueId,
}

/// The node that computes a value.
pub struct Producer<'a> {
    pub op: Op,
    pub inputs: Vec<Val<'a>>,
    /// Which of the node's results the value is.
    pub result_index: usize,
}

impl<'a> Val<'a> {
    fn read<T>(self, read: impl FnOnce(&Builder) -> T) -> T {
        read(&self.cx.builder.borrow())
    }

    pub fn dtype(self) -> DType {
        self.read(|builder| builder.dtype(self.id))
    }

    pub fn shape(self) -> Shape {
        self.read(|builder| builder.shape(self.id).clone())
    }

    pub fn rank(self) -> Result<usize> {
        self.read(|builder| builder.rank(self.id, "input"))
    }

    /// The position of an axis, which is counted from the end if it is negative.
    pub fn axis(self, axis: i64) -> Result<usize> {
        Ok(resolve_axis(axis, self.rank()?)?)
    }

    /// The size of an axis that must not be dynamic.
    pub fn static_size(self, axis: i64, role: &str) -> Result<usize> {
        let position = self.axis(axis)?;
        let size = self.shape().size(position as i64);
        size.ok_or_else(|| Refusal::needs(Need::Shape, self.id, role))
    }

    /// The number of elements of a list that has at most one element for each axis of a tensor.
    pub fn length(self, role: &str) -> Result<usize> {
        let sizes = self.read(|builder| builder.sizes(self.id, role))?;
        let length = sizes.iter().product();
        // The limit on ranks bounds the list. The cap keeps the check itself from allocating much.
        Shape::dynamic(usize::min(length, 1 << 10)).check_limits()?;
        Ok(length)
    }

    pub fn constant(self) -> Option<Tensor> {
        self.read(|builder| builder.graph.constant(self.id).cloned())
    }

    /// The number in a constant whose elements are all equal.
    pub fn uniform(self) -> Option<f64> {
        self.constant()?.uniform()
    }

    /// As [`Self::uniform`], but a float64 scalar keeps the digits that float32 has rounded away.
    pub fn uniform_unrounded(self) -> Option<f64> {
        let double = self.read(|builder| builder.facts.double(self.id));
        double.or_else(|| self.uniform())
    }

    /// The elements of a short constant list.
    pub fn ints(self, role: &str) -> Result<Vec<i64>> {
        let tensor = self.read(|builder| builder.tensor(self.id, role))?;
        self.length(role)?;
        Ok(tensor.to_i64s()?)
    }

    /// What is known of each element of a short integer tensor, if anything is.
    pub fn entries(self) -> Option<Vec<Entry>> {
        let entries = self.read(|builder| known_elements(builder, self.id));
        let knows_some = entries.iter().any(|&entry| entry != Entry::Unknown);
        (knows_some && self.dtype().is_integer()).then_some(entries)
    }

    /// The only element of a constant.
    pub fn int(self, role: &str) -> Result<i64> {
        match self.ints(role)?[..] {
            [number] => Ok(number),
            _ => Err(Refusal::Invalid(format!("its {role} must be one number"))),
        }
    }

    pub fn producer(self) -> Option<Producer<'a>> {
        self.read(|builder| {
            let node = builder.graph.producer(self.id)?;
            Some(Producer {
                op: node.op.clone(),
                inputs: node.inputs.iter().map(|&id| self.cx.value(id)).collect(),
                result_index: node.outputs.iter().position(|&id| id == self.id)?,
            })
        })
    }

    /// Records what an operator's definition says of the shape, beyond what inference can tell.
    pub fn refined(self, shape: &Shape) -> Self {
        self.cx.build(|builder| {
            builder.refine(self.id, shape)?;
            Ok(self.id)
        })
    }
}
