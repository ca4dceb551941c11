//! One node at the moment when it is translated.

use std::borrow::Cow;
use std::collections::HashSet;
use std::rc::Rc;

use tflc_ir::ValueId;
use tflc_schema::onnx::NodeProto;

use super::frame::{Call, Frame, Item};
use crate::builder::expr::{Context, Val};
use crate::builder::module::Value;
use crate::builder::{Builder, Result};
use crate::frontend::ImportError;
use crate::onnx::model::operator;
use crate::onnx::ops::{Attributes, Node, NodeFacts, Operands};
use crate::onnx::schedule::{captured_names, node_name};

pub struct Site<'m> {
    pub node: &'m NodeProto,
    /// The node's name, after those of the calls around it.
    pub name: String,
    pub op: Cow<'m, str>,
    pub call: Rc<Call<'m>>,
    pub operands: Vec<Item<'m>>,
    /// What the node's nested graphs read from the graph around it.
    pub captures: Vec<Capture<'m>>,
    pub attributes: Attributes<'m>,
    /// For each result, whether anything reads it.
    pub wanted: Vec<bool>,
}

pub struct Capture<'m> {
    name: &'m str,
    item: Item<'m>,
}

impl<'m> Site<'m> {
    pub fn new(
        node: &'m NodeProto,
        frame: &Frame<'m>,
        needed: &HashSet<&str>,
    ) -> Result<Self, ImportError> {
        let mut operands = Vec::new();
        for name in &node.input {
            operands.push(look_up(frame, node, name)?);
        }
        let mut captures = Vec::new();
        for name in captured_names(node) {
            let item = look_up(frame, node, name)?;
            captures.push(Capture { name, item });
        }
        let outputs = node.output.iter();
        Ok(Self {
            node,
            name: format!("{}{}", frame.call.prefix, node_name(node)),
            op: operator(node),
            call: frame.call.clone(),
            operands,
            captures,
            attributes: Attributes::new(node, &frame.call.attributes),
            wanted: outputs.map(|name| needed.contains(&**name)).collect(),
        })
    }

    pub fn operand(&self, index: usize) -> &Item<'m> {
        self.operands.get(index).unwrap_or(&Item::Absent)
    }

    /// The frame that a nested graph starts with, if it is inlined into the current graph.
    pub fn inlined_frame(&self) -> Frame<'m> {
        let mut frame = Frame::new(self.call.clone());
        for capture in &self.captures {
            frame.bind(capture.name, capture.item.clone());
        }
        frame
    }

    /// The values to pass to a nested graph that becomes a graph of its own.
    pub fn captured_values(&self) -> Vec<Value> {
        let items = self.captures.iter().map(|capture| &capture.item);
        items.flat_map(Item::values).collect()
    }

    /// The frame that such a graph starts with, given its copies of [`Self::captured_values`].
    pub fn nested_frame(&self, values: impl IntoIterator<Item = Value>) -> Frame<'m> {
        let mut values = values.into_iter();
        let mut frame = Frame::new(self.call.clone());
        for capture in &self.captures {
            frame.bind(capture.name, capture.item.with_values(&mut values));
        }
        frame
    }

    /// Runs a lowering on this node's attributes and on `operands`, all of which it has to read.
    pub fn lower(
        &self,
        builder: &mut Builder,
        operands: &[ValueId],
        lowering: impl for<'a> FnOnce(Node<'a>) -> Result<Vec<Val<'a>>>,
    ) -> Result<Vec<ValueId>> {
        let operands = Operands::new(operands);
        let facts = NodeFacts {
            op: &self.op,
            opset: self.call.opset,
            operands: &operands,
            attributes: &self.attributes,
            wanted: &self.wanted,
        };
        let cx = Context::new(builder);
        let results = cx.finish(lowering(Node::new(&cx, facts)))?;
        operands.ensure_all_read(&self.node.input)?;
        Ok(results)
    }
}

fn look_up<'m>(frame: &Frame<'m>, node: &NodeProto, name: &str) -> Result<Item<'m>, ImportError> {
    if name.is_empty() {
        return Ok(Item::Absent);
    }
    frame.items.get(name).cloned().ok_or_else(|| {
        let node = node_name(node);
        ImportError::invalid(format!(
            "`{node}` reads `{name}`, which is not in the graph"
        ))
    })
}
