//! Translates an ONNX graph into a [`ModuleBuilder`], node by node.
//!
//! Only the nodes that the outputs need are looked at. A call of a local function is inlined, and
//! so is the taken branch of an If whose condition is a constant.

mod calls;
mod conditionals;
mod constants;
mod frame;
mod loops;
mod quantized;
mod recurrent;
mod repetition;
mod sequences;
mod signature;
mod site;
mod sizes;

use std::collections::HashMap;

use frame::{Frame, Item};
pub(super) use signature::translate;
use site::Site;
use tflc_ir::limits::{MAX_CONTROL_FLOW_NESTING, MAX_INLINED_NODES};
use tflc_ir::{Origin, Shape, ValueId};
use tflc_schema::onnx::{FunctionProto, GraphProto, NodeProto};

use super::quantized::Meanings;
use super::schedule::Schedule;
use super::{OnnxModel, ops, tensors};
use crate::builder::blockers::{Failure, Result};
use crate::builder::expr::{Context, Cx, Val};
use crate::builder::lstm::LstmForm;
use crate::builder::module::{FailedNode, FrontEnd, ModuleBuilder, Value};
use crate::frontend::ImportError;

/// The ONNX front end.
struct Walker<'m> {
    module: ModuleBuilder,
    model: &'m OnnxModel,
    /// The local functions by their domain, name and overload.
    functions: HashMap<[&'m str; 3], &'m FunctionProto>,
    lstm_form: LstmForm,
    /// Counts a function's nodes at each call, and is held to a limit.
    visited_nodes: usize,
    /// How many calls, conditionals and loops lie around the current node.
    nesting: usize,
    /// What the tensors of the current body stand for, if the model is quantized.
    meanings: Meanings,
}

/// The nodes of a graph or of a function, and which of their results are wanted.
struct Body<'m> {
    nodes: &'m [NodeProto],
    outputs: Vec<&'m str>,
    /// The ranks that the graph declares for its tensors.
    ranks: HashMap<&'m str, usize>,
}

impl<'m> Body<'m> {
    fn of_graph(graph: &'m GraphProto) -> Self {
        let mut ranks = HashMap::new();
        for info in graph.value_info.iter().chain(&graph.output) {
            let shape = tensors::tensor_type(info).map(tensors::shape);
            if let Some(rank) = shape.and_then(|shape| shape.rank()) {
                ranks.insert(&*info.name, rank);
            }
        }
        Self {
            nodes: &graph.node,
            outputs: graph.output.iter().map(|output| &*output.name).collect(),
            ranks,
        }
    }
}

impl FrontEnd for Walker<'_> {
    fn module(&mut self) -> &mut ModuleBuilder {
        &mut self.module
    }
}

impl<'m> Walker<'m> {
    /// Translates what the body's outputs depend on, and returns them.
    fn evaluate(
        &mut self,
        body: &Body<'m>,
        frame: Frame<'m>,
    ) -> Result<Vec<Item<'m>>, ImportError> {
        if self.nesting > MAX_CONTROL_FLOW_NESTING {
            return Err(ImportError::invalid(format!(
                "functions, conditionals and loops nest deeper than the limit of \
                 {MAX_CONTROL_FLOW_NESTING}"
            )));
        }
        self.visited_nodes += 1 + body.nodes.len() + body.ranks.len() + frame.items.len();
        if self.visited_nodes > MAX_INLINED_NODES {
            return Err(ImportError::too_many_nodes());
        }
        let origin = self.builder().origin.clone();
        self.nesting += 1;
        let outer_meanings = std::mem::take(&mut self.meanings);
        let results = self.run(body, frame);
        self.meanings = outer_meanings;
        self.nesting -= 1;
        self.builder().origin = origin;
        results
    }

    fn run(&mut self, body: &Body<'m>, mut frame: Frame<'m>) -> Result<Vec<Item<'m>>, ImportError> {
        let schedule = Schedule::new(body.nodes, &body.outputs, |name| {
            frame.items.contains_key(name)
        })?;
        for &node in &schedule.nodes {
            let site = Site::new(node, &frame, &schedule.needed)?;
            self.builder().origin = Origin::new(&*site.name);
            let results = match self.translate_node(&site) {
                Ok(results) => results,
                Err(failure) => vec![self.record_failure(&site, failure)?; node.output.len()],
            };
            for (name, result) in node.output.iter().zip(results) {
                self.apply_declared_rank(&result, body.ranks.get(name.as_str()));
                // A tensor at which the user cuts the graph keeps the value that they gave it.
                frame.items.entry(name).or_insert(result);
            }
        }

        let mut results = Vec::new();
        for name in &body.outputs {
            let Some(item) = frame.items.get(name) else {
                let cause = format!("no node gives the output `{name}`");
                return Err(ImportError::invalid(cause));
            };
            results.push(item.clone());
        }
        Ok(results)
    }

    fn translate_node(&mut self, site: &Site<'m>) -> Result<Vec<Item<'m>>> {
        if site.op == "com.microsoft.DynamicQuantizeLSTM" {
            return self.translate_quantized_lstm(site);
        }
        let results = match self.callee(site.node) {
            Some(function) => self.translate_call(site, function)?,
            None => {
                let results = self.translate_operator(site)?;
                site.attributes.ensure_all_read()?;
                results
            }
        };
        if let Some(last) = site.wanted.iter().rposition(|&is_wanted| is_wanted)
            && last >= results.len()
        {
            let name = &site.node.output[last];
            let cause = format!("has the output `{name}`, which cannot be converted");
            return Err(Failure::unsupported(
                cause,
                "export the model for inference",
            ));
        }
        Ok(results)
    }

    fn translate_operator(&mut self, site: &Site<'m>) -> Result<Vec<Item<'m>>> {
        if let Some(code) = site.attributes.peek_int("to") {
            self.note_changed_precision(code as i32);
        }
        if let Some(lowering) = super::quantized::lookup(&site.op) {
            return self.translate_quantized(site, lowering);
        }
        match &*site.op {
            "Constant" => Ok(vec![self.translate_constant(site)?]),
            "ConstantOfShape" => Ok(vec![self.translate_constant_of_shape(site)?]),
            "Identity" => Ok(vec![site.operand(0).clone()]),
            "Optional" | "OptionalGetElement" | "OptionalHasElement" => {
                Ok(vec![self.translate_optional(site)?])
            }
            "If" => self.translate_if(site),
            "Loop" => self.translate_loop(site),
            "Scan" => self.translate_scan(site),
            "LSTM" | "GRU" | "RNN" => self.translate_recurrent(site),
            "SequenceMap" => self.translate_sequence_map(site),
            op if sequences::OPERATORS.contains(&op) => Ok(vec![self.translate_sequence(site)?]),
            _ => self.translate_plain(site),
        }
    }

    /// Translates an operator that takes and gives tensors.
    fn translate_plain(&mut self, site: &Site<'m>) -> Result<Vec<Item<'m>>> {
        // An unknown operator is reported even if its operands have failed.
        let lowering = ops::lookup(&site.op).ok_or(Failure::UnknownOperator)?;
        let mut operands = self.tensors(&site.operands)?;
        let gives_sizes = sizes::narrow_operands(self.builder(), site, &mut operands)?;
        let results = self.lower_plain(site, lowering, &operands)?;
        let mut items = Vec::new();
        for (index, result) in results.into_iter().enumerate() {
            items.push(if gives_sizes || sizes::holds_positions(&site.op, index) {
                sizes::widen_result(self.builder(), result)?
            } else {
                result.into()
            });
        }
        Ok(items)
    }

    /// Reads an item as a tensor.
    fn tensor_of(&mut self, item: &Item<'m>) -> Result<ValueId> {
        match item {
            Item::Value(value) => self.tensor(value),
            Item::Sizes(tensor) => Ok(*tensor),
            Item::Stored(stored) => self.load(*stored),
            Item::Sequence(_) => Err(Failure::unsupported(
                "has a sequence where only a tensor can be converted",
                "stack or concatenate the list before the export",
            )),
            Item::Absent => Err(Failure::invalid("one of its inputs is missing")),
        }
    }

    /// Reads operands as tensors. Those that are left out become [`ValueId::ABSENT`].
    fn tensors(&mut self, items: &[Item<'m>]) -> Result<Vec<ValueId>> {
        let mut tensors = Vec::new();
        for item in items {
            tensors.push(match item {
                Item::Absent => ValueId::ABSENT,
                _ => self.tensor_of(item)?,
            });
        }
        Ok(tensors)
    }

    /// Emits a formula with one result into the current graph.
    fn compute(
        &mut self,
        formula: impl for<'a> FnOnce(Cx<'a>) -> crate::builder::Result<Val<'a>>,
    ) -> Result<ValueId> {
        let cx = Context::new(self.builder());
        let result = formula(&cx);
        Ok(cx.finish(result.map(|value| vec![value]))?[0])
    }

    /// Where shape inference loses even the rank, the graph may have recorded it.
    fn apply_declared_rank(&mut self, item: &Item, rank: Option<&usize>) {
        let builder = self.builder();
        if let (&Item::Value(Value::Tensor(tensor)), Some(&rank)) = (item, rank)
            && builder.shape(tensor).rank().is_none()
            && builder.graph.producer(tensor).is_some()
        {
            // A rank beyond the limit is left unknown.
            let _ = builder.refine(tensor, &Shape::dynamic(rank));
        }
    }

    /// Tells the user if the ONNX type `code` is converted to another precision.
    fn note_changed_precision(&mut self, code: i32) {
        if let Some(original) = tensors::changed_precision(code) {
            let note = format!("{original} values are held and computed as float32");
            self.module.notes.insert(note);
        }
    }

    fn record_failure(&mut self, site: &Site, failure: Failure) -> Result<Item<'m>, ImportError> {
        let operands: Vec<_> = site.operands.iter().flat_map(Item::values).collect();
        let node = FailedNode {
            name: &site.name,
            op: &site.op,
            operands: &operands,
            help_if_unknown: Some(help_for_unknown(site.node).to_owned()),
        };
        let poison = self.module.record_failure(node, failure)?;
        Ok(Item::Value(Value::Poison(poison)))
    }
}

fn help_for_unknown(node: &NodeProto) -> &'static str {
    match &*node.domain {
        "com.microsoft" | "com.microsoft.nchwc" => {
            "convert the model as it was before ONNX Runtime optimized it"
        }
        _ => "export the model without it, or cut it off with --input-node or --output-node",
    }
}
