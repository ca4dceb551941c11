//! Gives higher precision to the nodes at which the mode's integer type would fail.
//!
//! A plan with schemes and ranges goes in. Each module here finds one kind of node for which 8 bits
//! cannot work, and *raises* it: to float where that is allowed, and otherwise to 16 bits. Weighted
//! layers are raised only to 16x8, because they do most of the work. The summary names the
//! [`Reason`] for each such node.

mod concatenations;
mod kernel_failures;
mod near_zero;
mod normalization;
mod output_channels;
mod outputs;
mod resolution;
mod round_trips;
mod searches;
mod state;
mod unrounded;

use super::schemes::is_big_table;
use super::{Plan, Reason, Scheme};
use crate::roles::{Postprocessing, data_inputs, is_boundary, is_entry, is_weighted, real_results};
use crate::statistics::Observations;
use crate::weights::WeightFormat;
use crate::{IntType, IoType, Statistics};
use tflc_ir::{GraphId, Module, Node, Op};

/// A value counts as lost to rounding if it spans fewer quantization steps than this.
pub(super) const FEW_STEPS: f32 = 16.0;

/// The number of steps below which a part of an output counts as lost. 32 steps give about 23 dB.
fn fewest_output_steps(int: IntType) -> f32 {
    if int == IntType::Int16 { 256.0 } else { 32.0 }
}

/// The order matters: later steps look at which nodes the earlier ones have made float.
pub(super) fn raise_where_needed(
    plan: &mut Plan,
    module: &Module,
    statistics: Option<&Statistics>,
) {
    let mut editor = Editor { plan, module };
    for id in module.graph_ids() {
        let observed = Observations::of(statistics, id);
        editor.avoid_kernel_failures(id, observed);
        editor.raise_functions_near_zero(id, observed);
        editor.raise_mostly_unused_ranges(id);
        if editor.allows_float() {
            editor.leave_searches_in_float(id);
        }
    }
    editor.raise_recurrent_state();
    for id in module.graph_ids() {
        let postprocessing = Postprocessing::of(module, id);
        if is_entry(module, id) {
            editor.raise_uneven_outputs(id, &postprocessing, Observations::of(statistics, id));
        }
        editor.raise_uneven_concatenations(id);
        editor.raise_coarse_operands(id, &postprocessing);
    }
    editor.keep_inputs_unrounded();
    if editor.allows_float() {
        for id in module.graph_ids() {
            editor.avoid_round_trips(id);
        }
    }
}

/// For a model whose author has weighed its accuracy, this raises only what would not work.
pub(super) fn avoid_kernel_failures(
    plan: &mut Plan,
    module: &Module,
    statistics: Option<&Statistics>,
) {
    let mut editor = Editor { plan, module };
    for id in module.graph_ids() {
        editor.avoid_kernel_failures(id, Observations::of(statistics, id));
        editor.avoid_round_trips(id);
    }
}

/// A plan that is being edited, and the module that it is for.
struct Editor<'a> {
    plan: &'a mut Plan,
    module: &'a Module,
}

impl Editor<'_> {
    fn allows_float(&self) -> bool {
        self.plan.kernels.allows_float()
    }

    /// Whether the model's outputs have more than 8 bits, and so can show a gain in precision.
    fn has_precise_outputs(&self) -> bool {
        matches!(self.plan.output_type, IoType::Float32 | IoType::Int16)
    }

    /// The type that a node computes in, unless it is float.
    fn int_type(&self, id: GraphId, node: &Node) -> Option<IntType> {
        self.plan[id][node.id].scheme.int()
    }

    /// Whether a node computes in integers, and nothing demands that it keeps doing so.
    fn may_raise(&self, id: GraphId, node: &Node) -> bool {
        let must_stay = is_weighted(&node.op)
            || is_boundary(&node.op)
            || matches!(node.op, Op::FakeQuant(_))
            || self.plan[id][node.id].locked;
        self.int_type(id, node).is_some() && !must_stay
    }

    fn set_scheme(&mut self, id: GraphId, node: &Node, mut wanted: Scheme, reason: Reason) {
        if is_big_table(self.module.graph(id), node) {
            // An embedding table stays in 8 bits. With float results, each row gets its own scale.
            if wanted.int().is_some() {
                return;
            }
            wanted = Scheme::WeightOnly(WeightFormat::INT8);
        }
        self.plan.reassign(self.module, id, node, wanted, reason);
    }

    /// Moves a node to float where that is allowed, and otherwise to 16 bits if it runs in those.
    fn raise(&mut self, id: GraphId, node: &Node, reason: Reason) {
        if self.int_type(id, node).is_none() || self.allows_float() {
            self.set_scheme(id, node, Scheme::Float, reason);
            return;
        }
        let graph = self.module.graph(id);
        let nearest = self.plan.kernels.nearest_scheme(graph, node, Scheme::INT16);
        if nearest.int() == Some(IntType::Int16) {
            self.set_scheme(id, node, Scheme::INT16, reason);
        }
    }

    fn raise_if_allowed(&mut self, id: GraphId, node: &Node, reason: Reason) {
        if self.may_raise(id, node) {
            self.raise(id, node, reason);
        }
    }

    fn raise_from_8_bits(&mut self, id: GraphId, node: &Node, reason: Reason) {
        if self.int_type(id, node) != Some(IntType::Int16) {
            self.raise_if_allowed(id, node, reason);
        }
    }

    /// Gives a weighted layer 16-bit activations, unless a rule has chosen its scheme.
    fn raise_layer(&mut self, id: GraphId, layer: &Node, reason: Reason) {
        let entry = &self.plan[id][layer.id];
        if let Scheme::Integer(IntType::Int8 | IntType::Uint8, format) = entry.scheme
            && !entry.locked
        {
            self.set_scheme(id, layer, Scheme::Integer(IntType::Int16, format), reason);
        }
    }

    /// Raises the nodes whose ranges are mostly room for inputs of other lengths.
    fn raise_mostly_unused_ranges(&mut self, id: GraphId) {
        let graph = self.module.graph(id);
        for node in graph.nodes() {
            let mut values = data_inputs(graph, node).chain(real_results(graph, node));
            if !values.any(|value| self.plan[id][value].mostly_unused) {
                continue;
            }
            if is_weighted(&node.op) {
                self.raise_layer(id, node, Reason::OtherLengths);
            } else {
                self.raise_from_8_bits(id, node, Reason::OtherLengths);
            }
        }
    }
}
