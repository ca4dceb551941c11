//! Dispatches a node by its operator, and translates constants and the operators that only pass
//! values on.

use tflc_ir::{Shape, ValueId};
use tflc_schema::tensorflow::attr_value::Value as Attribute;

use super::{Failure, FrontEnd, Result, Site, Value, Walker, doubles};
use crate::builder::scope::ConstantKey;
use crate::refusal::Refusal;
use crate::tensorflow::graph::{Body, Input};
use crate::tensorflow::ops;
use crate::tensorflow::proto;

/// The inputs of `node` that have to be evaluated before it can be translated.
pub(super) fn needed_inputs<'a>(body: &'a Body, node: usize) -> impl Iterator<Item = Input> + 'a {
    let needed_operands = match body.plain_op(node) {
        // These are dropped, so what they check or print need not be convertible.
        "Assert" | "PrintV2" => 0,
        "Print" => 1,
        // The Merge evaluates the predicate, and decides which side of a Switch is wanted.
        "Switch" => 1,
        // The remaining operands are ordering tokens.
        "CollectiveReduceV2" => 4,
        _ => usize::MAX,
    };
    let inputs = body.inputs(node).iter().enumerate();
    inputs.filter_map(move |(position, &input)| {
        (position < needed_operands || input.edge().is_none()).then_some(input)
    })
}

impl<'m> Walker<'m> {
    pub(super) fn translate_own_operator(&mut self, site: &Site<'m>) -> Result<Vec<Value>> {
        let op = site.op();
        match op.strip_prefix("Ref").unwrap_or(op) {
            "Const" | "HostConst" => Ok(vec![self.translate_constant(site)?]),
            "NoOp" | "Assert" | "PrintV2" | "ControlTrigger" => Ok(Vec::new()),
            // These pass on a reference to a variable without reading it.
            "Identity" if op == "RefIdentity" => Ok(site.operands.clone()),
            "Enter" | "NextIteration" | "LoopCond" => Ok(site.operands.clone()),
            "Switch" => Ok(vec![site.operand(0)?.clone(); 2]),
            "Identity" | "IdentityN" | "Print" | "Snapshot" | "StopGradient" => {
                self.snapshots(&site.operands)
            }
            "Placeholder" | "PlaceholderV2" => Err(Failure::invalid("nothing can feed it here")),
            "PlaceholderWithDefault" => {
                self.module.notes.insert(format!(
                    "`{}` keeps its default; --input-node or --constant would set it",
                    site.name
                ));
                self.snapshots(&site.operands)
            }
            "If" | "StatelessIf" => self.translate_if(site),
            "CTCBeamSearchDecoder" => self.translate_beam_search(site),
            "Case" | "StatelessCase" => self.translate_case(site),
            "While" | "StatelessWhile" => self.translate_while(site),
            "XlaCallModule" => self.translate_xla_call(site),
            "AddN" | "ZerosLike" if matches!(site.operand(0)?, Value::List(_)) => {
                self.translate_tensor_list(site)
            }
            "AddN" | "ZerosLike" => self.translate_stateless(site),
            _ if op.starts_with("TensorList") || op == "EmptyTensorList" => {
                self.translate_tensor_list(site)
            }
            _ if op.starts_with("TensorArray") => self.translate_tensor_array(site),
            _ => self.translate_stateful(site),
        }
    }

    /// Tells the user about each of the node's element types that is converted.
    pub(super) fn note_precisions(&mut self, site: &Site) {
        for entry in &site.node.attr {
            if let Some(Attribute::Type(code)) = proto::attribute_value(entry) {
                self.note_changed_precision(*code);
            }
        }
    }

    /// Tells the user if the TensorFlow type `code` is converted to another precision.
    pub(super) fn note_changed_precision(&mut self, code: i32) {
        if let Some(original) = proto::changed_precision(code)
            && let Ok(converted) = proto::dtype(code)
        {
            let note = format!("{original} values are held and computed as {converted}");
            self.module.notes.insert(note);
        }
    }

    fn translate_constant(&mut self, site: &Site<'m>) -> Result<Value> {
        let literal = site.literal("value")?;
        // A function's node has the same address in every call, so the calls share the constant.
        let key = ConstantKey::Literal(std::ptr::from_ref(site.node).addr());
        let constant = self.module.scope.shared_constant(key, &site.name, || {
            proto::tensor(literal).map_err(Refusal::Invalid)
        })?;
        if let Some(number) = doubles::of_literal(literal) {
            self.builder().facts.set_double(constant, number);
        }
        Ok(constant.into())
    }

    /// Returns `values`, with each TensorFlow 1 variable replaced by its current value.
    pub(super) fn snapshots(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        let mut snapshots = Vec::with_capacity(values.len());
        for value in values {
            snapshots.push(match *value {
                Value::Variable(id) if self.resources.is_reference_variable(id) => {
                    self.read_variable(id)?.into()
                }
                _ => value.clone(),
            });
        }
        Ok(snapshots)
    }

    pub(super) fn translate_stateless(&mut self, site: &Site) -> Result<Vec<Value>> {
        // An unknown operator is reported even if its operands have failed.
        if ops::lookup(site.op()).is_none() {
            return Err(Failure::UnknownOperator);
        }
        let operands = self.tensor_operands(site)?;
        let results = if self.needs_loop_over_images(site, &operands) {
            self.lower_per_image(site, &operands)?
        } else {
            self.lower_as(site.op(), site, &operands)?
        };
        let builder = self.builder();
        if let Some(number) = doubles::of_operator(builder, site.node, &operands) {
            builder.facts.set_double(results[0], number);
        }
        for (output, &result) in results.iter().enumerate() {
            // Where shape inference loses even the rank, the graph may have recorded it.
            if builder.shape(result).rank().is_none()
                && let Some(rank) = proto::output_shape(site.node, "_output_shapes", output).rank()
                && builder.graph.producer(result).is_some()
            {
                builder.refine(result, &Shape::dynamic(rank))?;
            }
        }
        Ok(results.into_iter().map(Value::Tensor).collect())
    }

    /// Lowers the stateless operator `op`, with the attributes of the node at `site`.
    pub(super) fn lower_as(
        &mut self,
        op: &str,
        site: &Site,
        operands: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let lowering = ops::lookup(op).ok_or(Failure::UnknownOperator)?;
        Ok(lowering.apply(self.builder(), site.node, operands)?)
    }
}
