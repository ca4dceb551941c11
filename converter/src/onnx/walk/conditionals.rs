//! Translates If, and evaluates the graphs that are nested in a node.

use tflc_ir::ensure;
use tflc_schema::onnx::GraphProto;

use super::{Body, Frame, Item, Site, Walker};
use crate::builder::blockers::Result;
use crate::builder::control::{Branches, conditional, constant_predicate};
use crate::builder::module::{FrontEnd, Value};

impl<'m> Walker<'m> {
    pub(super) fn translate_if(&mut self, site: &Site<'m>) -> Result<Vec<Item<'m>>> {
        let then: &GraphProto = site.attributes.required("then_branch")?;
        let otherwise: &GraphProto = site.attributes.required("else_branch")?;
        let condition = match site.operand(0) {
            // The branches of a failed condition are still searched for blockers.
            Item::Value(failed @ Value::Poison(_)) => failed.clone(),
            operand => {
                let tensor = self.tensor_of(operand)?;
                let scalar = self.builder().reshape(tensor, &[])?;
                if let Some(holds) = constant_predicate(self.builder(), scalar) {
                    let taken = if holds { then } else { otherwise };
                    return self.evaluate_graph(taken, site.inlined_frame(), Vec::new());
                }
                scalar.into()
            }
        };
        let branches = Branches {
            then: &|walker: &mut Self, values| walker.emit_branch(then, site.nested_frame(values)),
            otherwise: &|walker: &mut Self, values| {
                walker.emit_branch(otherwise, site.nested_frame(values))
            },
        };
        let results = conditional(self, &condition, &site.captured_values(), branches)?;
        Ok(results.into_iter().map(Item::Value).collect())
    }

    fn emit_branch(&mut self, graph: &'m GraphProto, frame: Frame<'m>) -> Result<Vec<Value>> {
        let results = self.evaluate_graph(graph, frame, Vec::new())?;
        self.run_time_values(&results)
    }

    /// Translates a nested graph. `frame` holds what it captures.
    pub(super) fn evaluate_graph(
        &mut self,
        graph: &'m GraphProto,
        mut frame: Frame<'m>,
        arguments: Vec<Item<'m>>,
    ) -> Result<Vec<Item<'m>>> {
        ensure!(
            arguments.len() == graph.input.len(),
            "its graph takes {} inputs, but is given {}",
            graph.input.len(),
            arguments.len()
        );
        // One branch may define a name that the other takes from outside.
        for name in graph.node.iter().flat_map(|node| &node.output) {
            frame.items.remove(name.as_str());
        }
        frame.bind_initializers(graph);
        for (input, argument) in graph.input.iter().zip(arguments) {
            frame.bind(&input.name, argument);
        }
        Ok(self.evaluate(&Body::of_graph(graph), frame)?)
    }

    /// Items in the form in which they can enter or leave an IF or a WHILE.
    pub(super) fn run_time_values(&mut self, items: &[Item<'m>]) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for item in items {
            values.push(match item {
                Item::Value(value) => value.clone(),
                Item::Sequence(_) => self.list_of(item)?.into(),
                _ => self.tensor_of(item)?.into(),
            });
        }
        Ok(values)
    }
}
