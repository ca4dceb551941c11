//! Unrolls the loops whose number of steps is fixed, such as recurrent layers over a fixed length.
//!
//! The condition and the body are copied into the caller step by step. The builder folds the
//! counter, so the condition of such a loop comes out as a constant each time.

use std::collections::HashMap;

use tflc_ir::contract::entry_graphs;
use tflc_ir::limits::MAX_CONTROL_FLOW_NESTING;
use tflc_ir::{GraphId, Module, Node, Op, Origin, ValueId};

use crate::builder::Builder;

/// The most operators that are copied for one loop, including those that fold away.
const MAX_COPIED_NODES: usize = 100_000;

/// The most operators that one loop may leave. The delegate compiles a shader for each.
const MAX_ADDED_NODES: usize = 20_000;

/// Returns whether any loop was unrolled.
pub fn unroll_loops(module: &mut Module) -> bool {
    let original = module.clone();
    let mut has_changed = false;
    for id in entry_graphs(module) {
        Builder::edit(module.graph_mut(id), |builder| {
            for node in builder.graph.schedule() {
                let node = builder.graph.node(node).clone();
                if matches!(node.op, Op::While { effects: false, .. }) {
                    has_changed |= unroll(&original, builder, &node).is_some();
                }
            }
        });
    }
    // This also removes the steps of the loops that turned out not to be fixed.
    module.prune();
    has_changed
}

fn unroll(module: &Module, builder: &mut Builder, node: &Node) -> Option<()> {
    let mut inliner = Inliner {
        module,
        max_slots: builder.graph.node_slots() + MAX_ADDED_NODES,
        builder,
        constants: HashMap::new(),
        steps: Vec::new(),
        nesting: 0,
        copied: 0,
    };
    let results = inliner.copy_node(&node.op, &node.inputs)?;
    for (&old, &new) in node.outputs.iter().zip(&results) {
        let shape = builder.graph.shape(old).clone();
        builder.refine(new, &shape.without_symbols()).ok()?;
    }
    for (&old, new) in node.outputs.iter().zip(results) {
        builder.graph.replace_uses(old, new);
    }
    Some(())
}

struct Inliner<'a> {
    module: &'a Module,
    builder: &'a mut Builder,
    /// The copy of each nested graph's constant, which all steps share.
    constants: HashMap<(GraphId, ValueId), ValueId>,
    /// The current step of each loop that is being unrolled, outermost first.
    steps: Vec<usize>,
    nesting: usize,
    copied: usize,
    max_slots: usize,
}

impl Inliner<'_> {
    fn copy_node(&mut self, op: &Op, inputs: &[ValueId]) -> Option<Vec<ValueId>> {
        match *op {
            Op::While {
                condition, body, ..
            } => self.copy_loop(condition, body, inputs.to_vec()),
            Op::If {
                then, otherwise, ..
            } => {
                let branch = if self.holds(inputs[0])? {
                    then
                } else {
                    otherwise
                };
                self.copy_graph(branch, &inputs[1..])
            }
            _ if op.is_pure() => self.builder.emit(op.clone(), inputs).ok(),
            _ => None,
        }
    }

    fn copy_loop(
        &mut self,
        condition: GraphId,
        body: GraphId,
        mut variables: Vec<ValueId>,
    ) -> Option<Vec<ValueId>> {
        for step in 0.. {
            let goes_on = *self.copy_graph(condition, &variables)?.first()?;
            if !self.holds(goes_on)? {
                break;
            }
            self.steps.push(step);
            variables = self.copy_graph(body, &variables)?;
            self.steps.pop();
        }
        Some(variables)
    }

    /// The value of a condition, if it is a constant.
    fn holds(&self, condition: ValueId) -> Option<bool> {
        Some(self.builder.graph.constant(condition)?.uniform()? != 0.0)
    }

    fn copy_graph(&mut self, id: GraphId, arguments: &[ValueId]) -> Option<Vec<ValueId>> {
        let graph = self.module.graph(id);
        self.copied += 1 + graph.node_slots();
        let is_too_large =
            self.copied > MAX_COPIED_NODES || self.builder.graph.node_slots() > self.max_slots;
        if is_too_large || self.nesting == MAX_CONTROL_FLOW_NESTING {
            return None;
        }
        self.nesting += 1;

        let mut copies = HashMap::from([(ValueId::ABSENT, ValueId::ABSENT)]);
        for (port, &argument) in graph.inputs().iter().zip(arguments) {
            copies.insert(port.value, argument);
        }
        for node in graph.schedule() {
            let node = graph.node(node);
            let mut inputs = Vec::new();
            for &input in &node.inputs {
                inputs.push(self.copy_value(id, input, &copies)?);
            }
            // The builder would drop the scales of a quantized result.
            if node
                .outputs
                .iter()
                .any(|&value| graph.ty(value).quant.is_some())
            {
                return None;
            }
            self.builder.origin = self.origin_in_step(node);
            let results = self.copy_node(&node.op, &inputs)?;
            copies.extend(node.outputs.iter().copied().zip(results));
        }

        self.nesting -= 1;
        let outputs = graph.outputs().iter();
        outputs
            .map(|port| self.copy_value(id, port.value, &copies))
            .collect()
    }

    fn copy_value(
        &mut self,
        id: GraphId,
        value: ValueId,
        copies: &HashMap<ValueId, ValueId>,
    ) -> Option<ValueId> {
        let graph = self.module.graph(id);
        let Some(tensor) = graph.constant(value) else {
            return copies.get(&value).copied();
        };
        if graph.ty(value).quant.is_some() {
            return None;
        }
        let copy = self.constants.entry((id, value));
        Some(*copy.or_insert_with(|| self.builder.constant(tensor.clone())))
    }

    /// Each copy gets its own name, so that reports and recipes can refer to it.
    fn origin_in_step(&self, node: &Node) -> Origin {
        let mut name = node.origin.name().to_owned();
        for step in &self.steps {
            name += &format!("/step_{step}");
        }
        Origin::new(name)
    }
}
