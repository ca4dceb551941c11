//! The inputs and outputs of a signature's graph.

use std::collections::HashSet;

use tflc_ir::{DType, Dim, Graph, Port, Shape, Type, ValueId};

use super::{FailedNode, ModuleBuilder};
use crate::builder::blockers::{Result, flags};
use crate::frontend::{Blocker, ImportError, note_on_unused_batch};

/// What a front end knows about one of a signature's inputs.
pub struct InputInfo<'a> {
    pub name: &'a str,
    /// The operator that gives the tensor in the source model.
    pub op: &'a str,
    /// Whether it stays an input even if nothing reads it.
    pub is_required: bool,
}

impl ModuleBuilder {
    /// Chooses an input's shape, from the one that the model declares and the user's request.
    pub fn input_shape(
        &mut self,
        name: &str,
        declared: &Shape,
        requested: Option<&Shape>,
    ) -> tflc_ir::Result<Shape> {
        let shape = requested.unwrap_or(declared);
        shape.check_limits()?;
        if shape.unify(declared).is_none() {
            self.notes.insert(format!(
                "`{name}` is given the shape {shape}, but the graph was built for {declared}"
            ));
        }
        if let Some(batch) = self.batch {
            self.notes.extend(note_on_unused_batch(name, shape, batch));
        }
        let Some([Dim::Symbol(_), rest @ ..]) = shape.dims() else {
            return Ok(shape.clone());
        };
        if let Some(batch) = self.batch {
            let fixed: Shape = [&[Dim::Known(batch.get())], rest].concat().into();
            fixed.check_limits()?;
            return Ok(fixed);
        }
        // Fixing the batch size before the translation also gives loops and variables static
        // shapes, and lets LSTMs be fused.
        if self.target.needs_static_shapes() {
            let fixed: Shape = [&[Dim::Known(1)], rest].concat().into();
            self.notes.insert(format!(
                "the target needs static shapes, so the shape {shape} of `{name}` becomes {fixed}"
            ));
            return Ok(fixed);
        }
        Ok(shape.clone())
    }

    /// Makes `result` an output of the signature. If it has failed, its blockers are raised.
    pub fn add_output(
        &mut self,
        name: &str,
        op: &str,
        result: Result<ValueId>,
    ) -> Result<(), ImportError> {
        let checked = result.and_then(|tensor| {
            self.scope.builder.facts.ensure_no_folded_nan(&[tensor])?;
            Ok(tensor)
        });
        let tensor = match checked {
            Ok(tensor) => tensor,
            Err(failure) => {
                let node = FailedNode {
                    name,
                    op,
                    operands: &[],
                    help_if_unknown: None,
                };
                let poison = self.record_failure(node, failure)?;
                self.blockers.raise(poison);
                // A placeholder keeps the output in the list that `tflc inspect` prints.
                let unknown = Type::new(DType::F32, Shape::UNRANKED);
                self.scope.builder.graph.add_state(unknown)
            }
        };
        self.scope.builder.graph.add_output(name, tensor);
        Ok(())
    }

    /// Raises a blocker for each input of unknown rank, which a `.tflite` file cannot describe.
    ///
    /// Call this after the outputs have been added.
    pub fn require_input_ranks(&mut self, inputs: &[InputInfo]) {
        let graph = &self.scope.builder.graph;
        let mut unranked: Vec<&Port> = graph.inputs().iter().collect();
        unranked.retain(|port| graph.shape(port.value).rank().is_none());
        if unranked.is_empty() {
            return;
        }
        let live = live_values(graph);
        let earlier_blockers = self.blockers.report();
        for port in unranked {
            let Some(input) = inputs.iter().find(|input| input.name == port.name) else {
                continue;
            };
            // An input that looks unused may be read by one of the nodes that failed.
            let may_be_needed =
                input.is_required || live.contains(&port.value) || !earlier_blockers.is_empty();
            if may_be_needed && !asks_for_input(&earlier_blockers, input.name) {
                let poison = self.blockers.add(Blocker {
                    node: input.name.to_owned(),
                    op: input.op.to_owned(),
                    cause: Some("has no shape".to_owned()),
                    help: Some(help_for_unranked(graph, port)),
                });
                self.blockers.raise(poison);
            }
        }
    }
}

/// Whether some blocker already suggests a flag for this input.
fn asks_for_input(blockers: &[Blocker], name: &str) -> bool {
    let mention = format!(" {name}=");
    let mut helps = blockers.iter().flat_map(|blocker| &blocker.help);
    helps.any(|help| help.contains(&mention))
}

fn help_for_unranked(graph: &Graph, input: &Port) -> String {
    let shape_flag = flags::shape_flag(graph, input);
    // An input that no layer reads may be a setting rather than data.
    if flags::likely_dims(graph, input.value).is_none()
        && let Some(constant_flag) = flags::constant_flag(graph, input)
    {
        return format!("add {shape_flag} or {constant_flag}");
    }
    format!("add {shape_flag}")
}

/// The values that the graph's outputs and side effects depend on.
fn live_values(graph: &Graph) -> HashSet<ValueId> {
    let mut live: HashSet<_> = graph.outputs().iter().map(|port| port.value).collect();
    for node in graph.nodes().rev() {
        if node.op.has_effect() || node.outputs.iter().any(|value| live.contains(value)) {
            live.extend(&node.inputs);
        }
    }
    live
}
