//! Translates a TensorFlow graph into a [`ModuleBuilder`], by walking back from its outputs.
//!
//! A node is translated only when something needs it. So the nodes that serve training, or lie in a
//! branch that a constant rules out, are never looked at. A call is inlined by walking the callee.
//! The walk keeps its own stacks, and recurses only into conditionals and loops.

mod calls;
mod control;
mod custom;
mod doubles;
mod frame;
mod hints;
mod lists;
mod looped;
mod operators;
mod own_operators;
mod signatures;
mod site;
mod state;
mod xla_call;

use frame::Frame;
pub(super) use signatures::translate;
use site::Site;
use state::Resources;
use tflc_ir::limits::{MAX_CONTROL_FLOW_NESTING, MAX_INLINED_NODES};
use tflc_ir::{Origin, ValueId};
use tflc_schema::tensorflow::NodeDef;

use super::graph::{Edge, Input, Library};
use crate::builder::blockers::{Failure, Poison, Result};
use crate::builder::module::{FailedNode, FrontEnd, ModuleBuilder, Value};
use crate::frontend::{Blocker, ImportError, ImportOptions};

/// The TensorFlow front end.
struct Walker<'m> {
    module: &'m mut ModuleBuilder,
    options: &'m ImportOptions,
    library: Library<'m>,
    resources: Resources<'m>,
    phase: Phase,
    /// Counts a function's nodes at each call, and is held to a limit.
    visited_nodes: usize,
    /// How many conditionals and loops lie around the current node.
    nesting: usize,
}

/// Which part of the graph is being walked. It decides what an assignment means.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The initializers and the restore operator. An assignment gives a variable its initial value.
    Restore,
    /// What TensorFlow runs after the restore. An assignment replaces the restored value.
    MainOp,
    /// The nodes before a cut, to infer the type of the tensor there. Assignments are ignored.
    Probe,
    /// A signature. An assignment becomes part of the model.
    Convert,
}

impl Phase {
    /// Whether TensorFlow runs these nodes once, when it loads the model.
    fn is_loading(self) -> bool {
        matches!(self, Self::Restore | Self::MainOp)
    }
}

/// What came of visiting a node.
enum Step<'m> {
    /// These inputs have to be evaluated first.
    Wait(Vec<Input>),
    /// The node's results are those of this frame.
    Call(Box<Frame<'m>>),
    /// The node's results are recorded in its frame.
    Done,
}

impl FrontEnd for Walker<'_> {
    fn module(&mut self) -> &mut ModuleBuilder {
        self.module
    }

    fn tensor(&mut self, value: &Value) -> Result<ValueId> {
        match *value {
            Value::Tensor(tensor) => Ok(tensor),
            // Any operator can read a TensorFlow 1 variable directly.
            Value::Variable(id) if self.resources.is_reference_variable(id) => {
                self.read_variable(id)
            }
            _ => Err(value.mismatch("a tensor")),
        }
    }
}

impl<'m> Walker<'m> {
    /// Translates what the frame's goals depend on, and returns their values.
    fn evaluate(&mut self, frame: Frame<'m>) -> Result<Vec<Value>, ImportError> {
        if self.nesting > MAX_CONTROL_FLOW_NESTING {
            return Err(ImportError::nests_too_deep());
        }
        let origin = self.builder().origin.clone();
        self.nesting += 1;
        let values = self.run(frame);
        self.nesting -= 1;
        self.builder().origin = origin;
        values
    }

    /// A depth-first search. `callers` holds the frames that wait for an inlined call.
    fn run(&mut self, mut frame: Frame<'m>) -> Result<Vec<Value>, ImportError> {
        let mut callers = Vec::new();
        loop {
            let step = match frame.current_node() {
                Some(node) if frame.is_finished(node) => Step::Done,
                Some(node) => self.visit(&mut frame, node)?,
                None if !frame.are_ready(&frame.goals) => Step::Wait(frame.goals.clone()),
                None => {
                    let results = self.values(&frame, frame.results());
                    let Some(caller) = callers.pop() else {
                        return Ok(results);
                    };
                    frame = caller;
                    if let Some(call) = frame.current_node() {
                        frame.finish(call, results);
                    }
                    Step::Done
                }
            };
            match step {
                Step::Wait(inputs) => frame.wait_for(&inputs)?,
                Step::Call(callee) => callers.push(std::mem::replace(&mut frame, *callee)),
                Step::Done => frame.leave_current_node(),
            }
        }
    }

    fn visit(&mut self, frame: &mut Frame<'m>, node: usize) -> Result<Step<'m>, ImportError> {
        let body = frame.body.clone();
        // These end a conditional or a loop of TensorFlow 1, which decides what they depend on.
        let ends_region = matches!(body.plain_op(node), "Merge" | "Exit");
        let mut operands = Vec::new();
        if !ends_region {
            if !operators::needed_inputs(&body, node).all(|input| frame.is_ready(input)) {
                return Ok(Step::Wait(operators::needed_inputs(&body, node).collect()));
            }
            let edges = operators::needed_inputs(&body, node).filter_map(Input::edge);
            operands = self.values(frame, edges);
        }
        self.visited_nodes += 1;
        if self.visited_nodes > MAX_INLINED_NODES {
            return Err(ImportError::too_many_nodes());
        }

        let site = Site::new(&body.nodes[node], frame.node_name(node), operands);
        self.builder().origin = Origin::new(&*site.name);
        let step = if ends_region {
            self.translate_region(frame, node, &site)
        } else {
            self.translate_node(frame, node, &site)
        };
        match step {
            Ok(step) => Ok(step),
            Err(failure) => {
                frame.fail(node, self.record_failure(&site, failure)?);
                Ok(Step::Done)
            }
        }
    }

    fn translate_node(
        &mut self,
        frame: &mut Frame<'m>,
        node: usize,
        site: &Site<'m>,
    ) -> Result<Step<'m>> {
        // The attributes of a direct call belong to the function, and are not the operator's.
        if self.library.contains(site.op()) {
            // Old graphs use a function's name as the operator.
            return self.translate_call(frame, node, site, site.op());
        }
        self.note_precisions(site);
        let translated = if own_operators::contains(site.op()) {
            self.check_attributes(site.node, &site.name)?;
            if let Some(callee) = calls::callee_name(site)? {
                return self.translate_call(frame, node, site, callee);
            }
            self.translate_own_operator(site)
        } else {
            self.translate_stateless(site)
        };
        let results = match translated {
            Ok(results) => results,
            Err(failure) => self.fall_back_to_custom(frame, node, site, failure)?,
        };
        frame.finish(node, results);
        Ok(Step::Done)
    }

    /// Refuses one of the walk's own operators if it has an unknown attribute.
    fn check_attributes(&mut self, node: &NodeDef, name: &str) -> Result<()> {
        let Err(refusal) = own_operators::check_attributes(node) else {
            return Ok(());
        };
        // A call or a loop may assign variables, so it blocks even if nothing reads its results.
        // The blockers of the main op are not kept, so there the import has to end.
        if self.phase == Phase::MainOp {
            return Err(ImportError::invalid(format!("`{name}` ({}) {refusal}", node.op)).into());
        }
        let failed = FailedNode {
            name,
            op: &node.op,
            operands: &[],
            help_if_unknown: None,
        };
        let poison = self.module.record_failure(failed, refusal.into())?;
        self.module.blockers.raise(poison);
        Err(Failure::Poisoned(poison))
    }

    fn values(&mut self, frame: &Frame<'m>, edges: impl Iterator<Item = Edge>) -> Vec<Value> {
        edges.map(|edge| self.value(frame, edge)).collect()
    }

    /// The value on an edge whose node is finished.
    fn value(&mut self, frame: &Frame<'m>, edge: Edge) -> Value {
        if let Some(value) = frame.value(edge) {
            return value;
        }
        Value::Poison(self.module.blockers.add(Blocker {
            node: frame.node_name(edge.node),
            op: frame.body.op(edge.node).to_owned(),
            cause: Some(format!(
                "has no output {} that can be converted",
                edge.output
            )),
            help: None,
        }))
    }

    /// The node's operand at `index`, as a tensor.
    fn tensor_operand(&mut self, site: &Site, index: usize) -> Result<ValueId> {
        self.tensor(site.operand(index)?)
    }

    fn tensor_operands(&mut self, site: &Site) -> Result<Vec<ValueId>> {
        site.operands
            .iter()
            .map(|value| self.tensor(value))
            .collect()
    }

    fn record_failure(&mut self, site: &Site, failure: Failure) -> Result<Poison, ImportError> {
        let is_unknown = matches!(failure, Failure::UnknownOperator);
        let node = FailedNode {
            name: &site.name,
            op: site.op(),
            operands: &site.operands,
            help_if_unknown: is_unknown.then(|| hints::for_unknown_operator(site)),
        };
        let poison = self.module.record_failure(node, failure)?;
        // A write to state matters even if nothing reads its result, which would carry the poison.
        if state::may_write(site) {
            self.record_failed_write(site, poison);
        }
        Ok(poison)
    }
}
