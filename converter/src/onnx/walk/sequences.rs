//! Translates sequences of tensors.
//!
//! A sequence whose length is known is just its elements, and leaves nothing in the model. One that
//! passes through an IF or a WHILE, or is read at a computed position, becomes a tensor list.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::shape::resolve_axis;
use tflc_ir::{DType, Op, Shape, ValueId, ensure};
use tflc_schema::onnx::GraphProto;

use super::frame::Sequence;
use super::{Item, Site, Walker, sizes};
use crate::builder::blockers::{Failure, Result};
use crate::builder::lists::List;
use crate::builder::module::{FrontEnd, Value};
use crate::onnx::ops::{move_axis, split_to_sequence, wrap_negative};

pub const OPERATORS: &[&str] = &[
    "ConcatFromSequence",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceInsert",
    "SequenceLength",
    "SplitToSequence",
];

impl<'m> Walker<'m> {
    pub(super) fn translate_sequence(&mut self, site: &Site<'m>) -> Result<Item<'m>> {
        match &*site.op {
            "SequenceEmpty" => Ok(Item::Sequence(Sequence {
                dtype: site.attributes.get("dtype")?.unwrap_or(DType::F32),
                elements: [].into(),
            })),
            "SequenceConstruct" => {
                let elements = site.operands.iter().map(|item| self.tensor_of(item));
                let elements = elements.collect::<Result<_>>()?;
                self.sequence_of(elements)
            }
            "SplitToSequence" => {
                let operands = self.tensors(&site.operands)?;
                let elements = site.lower(self.builder(), &operands, split_to_sequence)?;
                self.sequence_of(elements)
            }
            _ => match site.operand(0) {
                Item::Sequence(sequence) => self.translate_on_elements(site, sequence),
                _ => self.translate_on_list(site),
            },
        }
    }

    fn translate_on_elements(&mut self, site: &Site<'m>, sequence: &Sequence) -> Result<Item<'m>> {
        let mut elements = sequence.elements.to_vec();
        let length = elements.len();
        let position = match site.operand(1) {
            _ if site.op == "SequenceInsert" => self.constant_position(site.operand(2), length)?,
            Item::Absent => Some(-1),
            operand => self.constant_position(operand, length)?,
        };
        match (&*site.op, position) {
            ("SequenceLength", _) => {
                let length = self.builder().int(length as i32);
                return Ok(sizes::widen_result(self.builder(), length)?);
            }
            ("ConcatFromSequence", _) => {
                let axis = site.attributes.required("axis")?;
                let op = match site.attributes.get("new_axis")? {
                    Some(true) => Op::Pack { axis },
                    _ => Op::Concat { axis },
                };
                return Ok(self.builder().op(op, &elements)?.into());
            }
            (_, None) => return self.translate_on_list(site),
            ("SequenceAt", Some(position)) => {
                return Ok(elements[resolve_axis(position, length)?].into());
            }
            ("SequenceErase", Some(position)) => {
                elements.remove(resolve_axis(position, length)?);
            }
            (_, Some(position)) => {
                ensure!(
                    length < MAX_UNROLLED_STEPS,
                    "its sequence is longer than the limit of {MAX_UNROLLED_STEPS}"
                );
                let element = self.tensor_of(site.operand(1))?;
                if position == length as i64 {
                    elements.push(element);
                } else {
                    elements.insert(resolve_axis(position, length)?, element);
                }
            }
        }
        Ok(Item::Sequence(Sequence {
            dtype: sequence.dtype,
            elements: elements.into(),
        }))
    }

    /// The position that an operand holds, if it is a constant. A missing one gives `default`.
    fn constant_position(&mut self, item: &Item<'m>, default: usize) -> Result<Option<i64>> {
        if matches!(item, Item::Absent) {
            return Ok(Some(default as i64));
        }
        let tensor = self.tensor_of(item)?;
        let constant = self.builder().graph.constant(tensor);
        Ok(constant.and_then(|tensor| Some(tensor.uniform()? as i64)))
    }

    fn translate_on_list(&mut self, site: &Site<'m>) -> Result<Item<'m>> {
        let list = self.list_of(site.operand(0))?;
        match &*site.op {
            "SequenceLength" => {
                let length = list.length(self.builder())?;
                Ok(sizes::widen_result(self.builder(), length)?)
            }
            "SequenceAt" => {
                let position = self.tensor_of(site.operand(1))?;
                let length = list.length(self.builder())?;
                let index = self.compute(|cx| {
                    Ok(wrap_negative(cx.value(position), cx.value(length)).reshape(&[]))
                })?;
                Ok(list.element(self.builder(), index)?.into())
            }
            "SequenceInsert" if matches!(site.operand(2), Item::Absent) => {
                let element = self.tensor_of(site.operand(1))?;
                Ok(Item::Value(list.pushed(self.builder(), element)?.into()))
            }
            "ConcatFromSequence" => Ok(self.concatenate_list(site, &list)?.into()),
            _ => Err(dynamic_length()),
        }
    }

    fn concatenate_list(&mut self, site: &Site<'m>, list: &List) -> Result<ValueId> {
        let axis: i64 = site.attributes.required("axis")?;
        let is_new_axis = site.attributes.get("new_axis")?.unwrap_or(false);
        if axis == 0 && !is_new_axis {
            return Ok(list.concatenate(self.builder())?.tensor);
        }
        let stack = list.stack(self.builder())?;
        self.compute(|cx| {
            let stack = cx.value(stack);
            if is_new_axis {
                return move_axis(stack, 0, axis);
            }
            let axis = resolve_axis(axis, stack.rank()?.saturating_sub(1))?;
            let moved = move_axis(stack, 0, axis as i64)?;
            let mut sizes = moved.sizes()?;
            let length = sizes.remove(axis);
            sizes[axis] = sizes[axis] * length;
            Ok(moved.reshape_to(&sizes))
        })
    }

    /// Applies the node's graph to each element. An operand that is a tensor goes to every call.
    pub(super) fn translate_sequence_map(&mut self, site: &Site<'m>) -> Result<Vec<Item<'m>>> {
        let graph: &GraphProto = site.attributes.required("body")?;
        let Item::Sequence(first) = site.operand(0) else {
            self.list_of(site.operand(0))?;
            return Err(dynamic_length());
        };
        let mut outputs = vec![Vec::new(); graph.output.len()];
        for index in 0..first.elements.len() {
            let mut arguments = site.operands.clone();
            for argument in &mut arguments {
                if let Item::Sequence(sequence) = argument {
                    let element = sequence.elements.get(index).copied();
                    *argument = element.map_or(Item::Absent, Item::from);
                }
            }
            let results = self.evaluate_graph(graph, site.inlined_frame(), arguments)?;
            for (elements, result) in outputs.iter_mut().zip(&results) {
                elements.push(self.tensor_of(result)?);
            }
        }
        let outputs = outputs.into_iter();
        outputs.map(|elements| self.sequence_of(elements)).collect()
    }

    fn sequence_of(&mut self, elements: Vec<ValueId>) -> Result<Item<'m>> {
        ensure!(!elements.is_empty(), "it makes a sequence of no tensors");
        Ok(Item::Sequence(Sequence {
            dtype: self.builder().dtype(elements[0]),
            elements: elements.into(),
        }))
    }

    /// Reads an item as a tensor list.
    pub(super) fn list_of(&mut self, item: &Item<'m>) -> Result<List> {
        let sequence = match item {
            Item::Sequence(sequence) => sequence,
            Item::Value(Value::List(list)) => return Ok((**list).clone()),
            Item::Value(other) => return Err(other.mismatch("a sequence")),
            _ => return Err(Failure::invalid("it takes a sequence")),
        };
        let builder = self.builder();
        let mut list = List::new(sequence.dtype, Shape::UNRANKED, builder.int(0));
        for &element in sequence.elements.iter() {
            list = list.pushed(builder, element)?;
        }
        Ok(list)
    }
}

fn dynamic_length() -> Failure {
    Failure::unsupported(
        "rearranges a sequence in a way that is only known at run time",
        "give the inputs static shapes with --input-node, or only append to the list",
    )
}
