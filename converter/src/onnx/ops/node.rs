//! The node that is being lowered, with its operands and attributes.

use std::cell::Cell;

use tflc_ir::{Tensor, ValueId};

use super::attributes::{Attributes, FromAttribute};
use crate::builder::Result;
use crate::builder::expr::{Cx, Val};
use crate::refusal::Refusal;

/// A node's operands, and which of them were read. One that is left out is [`ValueId::ABSENT`].
pub struct Operands {
    ids: Vec<ValueId>,
    was_read: Vec<Cell<bool>>,
}

impl Operands {
    pub fn new(ids: &[ValueId]) -> Self {
        Self {
            ids: ids.to_vec(),
            was_read: vec![Cell::new(false); ids.len()],
        }
    }

    fn get(&self, index: usize) -> Option<ValueId> {
        self.was_read.get(index)?.set(true);
        Some(self.ids[index]).filter(|&id| id != ValueId::ABSENT)
    }

    /// An operand that was not read may change the result, so it is a blocker.
    pub fn ensure_all_read(&self, names: &[String]) -> Result<()> {
        for ((&id, was_read), name) in self.ids.iter().zip(&self.was_read).zip(names) {
            if id != ValueId::ABSENT && !was_read.get() {
                let cause = format!("has the input `{name}`, which tflc cannot convert");
                return Err(Refusal::unsupported(cause, "export the model without it"));
            }
        }
        Ok(())
    }
}

/// All that a lowering can learn of its node.
#[derive(Clone, Copy)]
pub struct NodeFacts<'a> {
    /// The operator, after its domain unless that is the standard one.
    pub op: &'a str,
    /// The version of the standard operators.
    pub opset: i64,
    pub operands: &'a Operands,
    pub attributes: &'a Attributes<'a>,
    /// For each result, whether anything reads it.
    pub wanted: &'a [bool],
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub cx: Cx<'a>,
    pub op: &'a str,
    pub opset: i64,
    facts: NodeFacts<'a>,
}

impl<'a> Node<'a> {
    pub fn new(cx: Cx<'a>, facts: NodeFacts<'a>) -> Self {
        Self {
            cx,
            op: facts.op,
            opset: facts.opset,
            facts,
        }
    }

    /// A missing operand fails the lowering when it ends, like any other step of a formula.
    pub fn input(self, index: usize) -> Val<'a> {
        self.optional_input(index).unwrap_or_else(|| {
            let cause = format!("its input {index} is missing");
            self.cx.fail(Refusal::Invalid(cause));
            self.cx.absent()
        })
    }

    pub fn optional_input(self, index: usize) -> Option<Val<'a>> {
        Some(self.cx.value(self.facts.operands.get(index)?))
    }

    /// An optional operand that exporters also leave out by giving an empty tensor.
    pub fn nonempty_input(self, index: usize) -> Option<Val<'a>> {
        let input = self.optional_input(index)?;
        (input.shape().elements() != Some(0)).then_some(input)
    }

    /// The first `N` operands.
    pub fn inputs<const N: usize>(self) -> [Val<'a>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    /// All operands, of which there is at least one.
    pub fn all_inputs(self) -> Vec<Val<'a>> {
        let count = self.facts.operands.ids.len().max(1);
        (0..count).map(|index| self.input(index)).collect()
    }

    /// A list of integers that early opsets have as an attribute, and later ones as an operand.
    pub fn ints_or_input(self, name: &'static str, index: usize) -> Option<Val<'a>> {
        match self.optional::<Vec<i64>>(name) {
            Some(numbers) => Some(self.cx.constant(Tensor::vector(numbers))),
            None => self.optional_input(index),
        }
    }

    /// As [`Self::ints_or_input`], for a list that has no default.
    pub fn ints_or_required_input(self, name: &'static str, index: usize) -> Val<'a> {
        let list = self.ints_or_input(name, index);
        list.unwrap_or_else(|| self.input(index))
    }

    /// A number that early opsets have as an attribute, and later ones as an operand.
    pub fn float_or_input(self, name: &'static str, index: usize) -> Option<Val<'a>> {
        match self.optional(name) {
            Some(number) => Some(self.cx.float(number)),
            None => Some(self.nonempty_input(index)?.reshape(&[])),
        }
    }

    /// How many results the node lists, including those that nothing reads.
    pub fn output_count(self) -> usize {
        self.facts.wanted.len()
    }

    pub fn wants_output(self, index: usize) -> bool {
        self.facts.wanted.get(index) == Some(&true)
    }

    /// An attribute, read as the type of its default.
    pub fn attr<T: FromAttribute<'a>>(self, name: &'static str, default: T) -> T {
        self.optional(name).unwrap_or(default)
    }

    pub fn optional<T: FromAttribute<'a>>(self, name: &'static str) -> Option<T> {
        self.facts.attributes.get(name).unwrap_or_else(|error| {
            self.cx.fail(error);
            None
        })
    }

    /// An attribute that has no default.
    pub fn required<T: FromAttribute<'a>>(self, name: &'static str) -> Result<T> {
        self.facts.attributes.required(name)
    }

    /// The meaning of a text attribute. The first of the `choices` is the default.
    pub fn choice<T: Copy>(self, name: &'static str, choices: &[(&str, T)]) -> Result<T> {
        self.facts.attributes.choice(name, choices)
    }

    /// Refuses the node unless these integer attributes are missing or have their `default`.
    pub fn expect_defaults(self, names: &[&'static str], default: i64) -> Result<()> {
        for name in names {
            let value = self.attr(name, default);
            if value != default {
                let cause = format!("has {name} = {value}, which tflc cannot convert");
                return Err(Refusal::unsupported(cause, "export the model without it"));
            }
        }
        Ok(())
    }

    /// Declares that these attributes have no effect on this node's results.
    pub fn ignore(self, names: &[&'static str]) {
        self.facts.attributes.ignore(names);
    }
}
