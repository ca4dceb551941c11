//! Recurrent state: a value that is updated from its own value, step after step.
//!
//! In `cell = forget * cell + input * candidate`, each step adds its rounding error to all earlier
//! ones, and an update of under half a quantization step is lost. So the update and its gates are
//! raised from 8 bits. So is the path on which the state reaches the next step, whether that is a
//! loop, a variable, or an output that the caller feeds back. The layers stay as they are.

mod cell;

use super::Editor;
use crate::boundary::{Boundaries, Boundary, ModuleValue};
use crate::plan::{GraphPlan, Reason};
use crate::roles::{is_boundary, is_entry, is_weighted};
use crate::{IntType, Range};
use cell::{Cell, path_from_source};
use std::collections::{BTreeMap, HashSet};
use tflc_ir::contract::integer_kernels::LSTM_MAX_CELL_MAGNITUDE;
use tflc_ir::{GraphId, Module, Node, Op, ValueId};

/// A 16-bit cell saturates where that of the fused LSTM does, so that a unit which never forgets
/// leaves the others a fine scale. Its tanh is flat long before.
const CELL_LIMITS: Range = Range::around_zero(LSTM_MAX_CELL_MAGNITUDE);

impl Editor<'_> {
    pub(super) fn raise_recurrent_state(&mut self) {
        let module = self.module;
        let boundaries = Boundaries::find(module);
        // The values that carry state from one step to the next.
        let mut carried = HashSet::new();
        for boundary in boundaries.all() {
            if is_variable(module, boundary) {
                carried.extend(arithmetic_cycle(module, &boundaries, boundary));
            }
        }

        let moved_to_outputs = boundaries.upstream(model_outputs(module), Op::only_selects);
        for id in module.graph_ids() {
            let graph = module.graph(id);
            let cells: Vec<Cell> = graph
                .nodes()
                .filter_map(|node| Cell::ending_in(graph, &self.plan[id], node))
                .collect();
            self.share_ranges_between_steps(id, &cells);
            for cell in &cells {
                carried.extend(self.raise_cell(id, cell, &boundaries, &moved_to_outputs));
            }
        }

        for at in &carried {
            if let Some(producer) = at.producer(module) {
                self.raise_from_8_bits(at.graph, producer, Reason::State);
            }
        }
        for boundary in boundaries.all() {
            self.raise_boundary(boundary, &carried);
        }
    }

    /// Raises the operators of a cell, and returns the values that carry its state.
    fn raise_cell(
        &mut self,
        id: GraphId,
        cell: &Cell,
        boundaries: &Boundaries,
        moved_to_outputs: &HashSet<ModuleValue>,
    ) -> HashSet<ModuleValue> {
        let old_state = ModuleValue::new(id, cell.state);
        let new_state = ModuleValue::new(id, cell.update.outputs[0]);
        let mut path = boundaries.upstream([old_state], Op::only_selects);
        let onward = boundaries.downstream([new_state], Op::only_selects);
        path.extend(onward.intersection(moved_to_outputs));
        // A state that the caller sees has to keep its true values.
        if !moved_to_outputs.contains(&new_state) {
            self.saturate(id, cell, &path);
        }
        for node in cell.nodes(self.module.graph(id)) {
            self.raise_from_8_bits(id, node, Reason::State);
        }
        path
    }

    /// Gives the steps of an unrolled loop one range at each layer, as the loop would have had.
    ///
    /// One step alone shows too little: a sound may start there that started later in every sample.
    fn share_ranges_between_steps(&mut self, id: GraphId, cells: &[Cell]) {
        let graph = self.module.graph(id);
        let mut layers_by_weights: BTreeMap<ValueId, Vec<&Node>> = BTreeMap::new();
        let nodes = cells.iter().flat_map(|cell| cell.nodes(graph));
        for sum in nodes.filter(|node| node.op == Op::ADD) {
            for &term in &sum.inputs {
                if let Some(layer) = path_from_source(graph, term).pop()
                    && let Op::FullyConnected(_) = layer.op
                {
                    let weights = layer.inputs[1];
                    layers_by_weights.entry(weights).or_default().push(layer);
                }
            }
        }
        for layers in layers_by_weights.values() {
            let inputs: Vec<ValueId> = layers.iter().map(|layer| layer.inputs[0]).collect();
            let results: Vec<ValueId> = layers.iter().map(|layer| layer.outputs[0]).collect();
            share_range(&mut self.plan[id], &inputs);
            share_range(&mut self.plan[id], &results);
        }
    }

    /// Clamps the ranges of an LSTM's cell to [`CELL_LIMITS`], if it is going to have 16 bits.
    fn saturate(&mut self, id: GraphId, cell: &Cell, path: &HashSet<ModuleValue>) {
        let will_be_float =
            self.allows_float() && self.int_type(id, cell.update) != Some(IntType::Int16);
        if will_be_float || !cell.feeds_tanh(self.module.graph(id)) {
            return;
        }
        let own_nodes = cell.arithmetic.iter().chain([&cell.update]);
        let own_values = own_nodes.map(|node| ModuleValue::new(id, node.outputs[0]));
        for at in own_values.chain(path.iter().copied()) {
            let entry = &mut self.plan[at.graph][at.value];
            if !entry.pinned && entry.range.is_bounded() {
                entry.range = entry.range.clamped_to(CELL_LIMITS);
            }
        }
    }

    /// Gives higher precision to an 8-bit loop variable or variable that holds carried state.
    fn raise_boundary(&mut self, boundary: &Boundary, carried: &HashSet<ModuleValue>) {
        for owner in &boundary.owners {
            let entry = &self.plan[owner.graph][owner.node];
            let has_8_bits = matches!(entry.scheme.int(), Some(IntType::Int8 | IntType::Uint8));
            if entry.locked || !has_8_bits {
                return;
            }
        }
        for at in &boundary.leaving {
            if carried.contains(at) {
                let entry = &mut self.plan[at.graph][at.value];
                entry.higher_precision = !entry.pinned;
            }
        }
    }
}

fn model_outputs(module: &Module) -> Vec<ModuleValue> {
    let mut outputs = Vec::new();
    for id in module.graph_ids().filter(|&id| is_entry(module, id)) {
        for port in module.graph(id).outputs() {
            outputs.push(ModuleValue::new(id, port.value));
        }
    }
    outputs
}

fn share_range(plan: &mut GraphPlan, values: &[ValueId]) {
    let ranges = values.iter().map(|&value| plan[value].range);
    let shared = ranges.fold(Range::EMPTY, Range::hull);
    for &value in values {
        if shared.is_bounded() && !plan[value].pinned {
            plan[value].range = shared;
        }
    }
}

fn is_variable(module: &Module, boundary: &Boundary) -> bool {
    let mut owners = boundary.owners.iter();
    owners.any(|owner| owner.get(module).op == Op::ReadVariable)
}

/// The values by which a variable feeds itself without passing a layer, as a running mean does.
///
/// A buffer that is only shifted has none, since moving data adds no error.
fn arithmetic_cycle(
    module: &Module,
    boundaries: &Boundaries,
    variable: &Boundary,
) -> Vec<ModuleValue> {
    let from_reads = boundaries.downstream(variable.leaving.iter().copied(), is_plain_operator);
    let to_writes = boundaries.upstream(variable.entering_values(), is_plain_operator);
    let cycle: Vec<ModuleValue> = from_reads.intersection(&to_writes).copied().collect();
    let computes = cycle
        .iter()
        .filter_map(|at| at.producer(module))
        .any(|node| !node.op.only_selects() && !is_boundary(&node.op));
    if computes { cycle } else { Vec::new() }
}

fn is_plain_operator(op: &Op) -> bool {
    !is_weighted(op) && !is_boundary(op)
}
