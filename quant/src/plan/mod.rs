//! The plan: a scheme for every node, and a range for every real value.
//!
//! A float module, a recipe and statistics go in. [`Plan::new`] takes all the decisions, and
//! changes no graph. The accuracy methods may then edit the plan. [`Plan::apply`] yields a legal
//! model from whatever it holds, provided that each node's scheme came from
//! [`Kernels::nearest_scheme`] and that the values of integer nodes have bounded ranges.

mod biases;
pub(crate) mod bounds;
pub(crate) mod cache;
mod estimate;
mod explicit;
mod precision;
mod qat;
mod ranges;
mod schemes;
mod ties;

pub use crate::scheme::{Reason, Scheme};
pub(crate) use ranges::LOG_SOFTMAX_DEPTH;
pub(crate) use schemes::survives_float16;

use crate::kernels::Kernels;
use crate::prepare::QatParams;
use crate::{Affine, IntType, IoType, Range, Recipe, Result, Statistics};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use tflc_ir::{Graph, GraphId, Module, Node, NodeId, ValueId};

/// How to quantize one float module. Index it by [`GraphId`].
#[derive(Debug, Clone)]
pub struct Plan {
    pub graphs: Vec<GraphPlan>,
    pub kernels: Kernels,
    pub input_type: IoType,
    pub output_type: IoType,
    /// Lines for the summary.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// How to quantize one graph. Index it by [`NodeId`] or [`ValueId`].
#[derive(Debug, Clone, Default)]
pub struct GraphPlan {
    nodes: Vec<NodePlan>,
    values: Vec<ValuePlan>,
}

#[derive(Debug, Clone, Default)]
pub struct NodePlan {
    pub scheme: Scheme,
    /// Why the scheme is not the mode's.
    pub reason: Option<Reason>,
    /// A rule chose the scheme, so nothing may change it for the sake of accuracy.
    pub locked: bool,
    /// For each operand, the limits to which it can be clamped without changing the result.
    pub operand_limits: Vec<Range>,
    /// Replaces min/max scales and rounding to nearest. LSTMs and uint8 layers ignore it.
    pub weights: Option<Arc<Weights>>,
    /// The same for the matrices of an LSTM, by their operands.
    pub gate_weights: BTreeMap<usize, Arc<Weights>>,
    /// Its weights are optimized on recorded inputs, or not at all, since it may share them.
    pub is_recorded: bool,
    /// Replaces the bias of a convolution or dense layer, or gives it one.
    pub bias: Option<Vec<f32>>,
    /// That bias as it was when it made up only for the layer's own `weights`. GPTQ counts on this
    /// much, whatever precision the other layers have.
    pub bias_for_weights: Option<Vec<f32>>,
    /// Makes a convolution or dense layer compute each output channel on its own scale. Float
    /// operators then restore the values.
    pub channel_scaling: Option<Arc<ChannelScaling>>,
    /// Makes a dense layer average several int8 runs, in place of one with 16-bit activations.
    pub is_dithered: bool,
}

/// The range of each output channel of a layer, as `centre ± half_width`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ChannelScaling {
    pub centres: Vec<f32>,
    pub half_widths: Vec<f32>,
}

/// A layer's weights in the format of its scheme.
#[derive(Debug, Clone, PartialEq)]
pub struct Weights {
    /// One for each group of the [`Layout`](crate::weights::Layout).
    pub scales: Vec<f32>,
    /// In the order of the float weights. Without them, each weight is rounded to nearest.
    pub quantized: Option<Vec<i8>>,
}

#[derive(Debug, Clone, Copy)]
pub struct ValuePlan {
    /// The real values that the quantized type has to cover. Unbounded if nothing is known.
    ///
    /// The result of an operator that shares its operand's scale takes that scale, so to clip a
    /// value, narrow the range where it is computed.
    pub range: Range,
    /// The unclipped range that calibration saw, with what a mask could add. Empty without data.
    pub extent: Range,
    /// QAT or a rule gave the range. It is used as it is, and is not merged with others.
    pub pinned: bool,
    /// The value holds a decoder's keys or values, and is pinned to the range of that cache.
    pub is_cache: bool,
    /// The scale that QAT gave.
    pub qat_scale: Option<f32>,
    /// The value comes out of a loop, branch or variable, which has to hold it in float, or in 16
    /// bits where float is not allowed.
    pub higher_precision: bool,
    /// The range has room for other input lengths than calibration saw, so it must not be clipped.
    pub extrapolated: bool,
    /// That room is so large that 8 bits would be too coarse for inputs like the calibration data.
    pub mostly_unused: bool,
}

impl Default for ValuePlan {
    fn default() -> Self {
        Self {
            range: Range::ALL,
            extent: Range::EMPTY,
            pinned: false,
            is_cache: false,
            qat_scale: None,
            higher_precision: false,
            extrapolated: false,
            mostly_unused: false,
        }
    }
}

impl ValuePlan {
    /// The scale and zero point that the value would have if it shared them with no other.
    pub fn params(&self, int: IntType) -> Affine {
        self.qat_scale
            .and_then(|scale| Affine::with_scale(int, self.range, scale))
            .unwrap_or_else(|| Affine::covering(int, self.range, 0.0))
    }
}

impl NodePlan {
    /// The limits to which an operand can be clamped without changing the result.
    pub fn limits_of(&self, operand: usize) -> Range {
        let limits = self.operand_limits.get(operand);
        limits.copied().unwrap_or(Range::ALL)
    }

    /// The bias that the plan gives a layer, or else the constant in its bias `operand`.
    pub(crate) fn bias_of<'a>(
        &'a self,
        graph: &'a Graph,
        layer: &Node,
        operand: usize,
    ) -> Option<Cow<'a, [f32]>> {
        if let Some(bias) = &self.bias {
            return Some(Cow::from(bias));
        }
        graph.constant(layer.input(operand)?)?.values().ok()
    }
}

impl GraphPlan {
    /// Makes room for nodes and values that were added to the graph.
    pub fn grow_to(&mut self, graph: &Graph) {
        self.nodes
            .resize_with(graph.node_slots(), NodePlan::default);
        self.values
            .resize_with(graph.value_slots(), ValuePlan::default);
    }

    /// The part of an operand's range that makes a difference to the node.
    pub(crate) fn effective_range(&self, node: &Node, operand: usize) -> Range {
        let range = self[node.inputs[operand]].range;
        range.clamped_to(self[node.id].limits_of(operand))
    }
}

impl Plan {
    /// The plan of min/max calibration, with higher precision where the mode's type cannot work.
    pub(crate) fn new(
        module: &Module,
        recipe: &Recipe,
        qat: &QatParams,
        statistics: Option<&Statistics>,
    ) -> Result<Self> {
        let mut plan = Self::without_ranges(module, recipe, qat)?;
        if !qat.any {
            ties::follow_layers(&mut plan, module);
        }
        if recipe.needs_ranges() {
            ranges::assign(&mut plan, module, recipe, statistics);
            if !recipe.follows_source {
                cache::pin_ranges(&mut plan, module, statistics);
            }
            estimate::fill_missing_ranges(&mut plan, module, statistics);
            if recipe.follows_source {
                precision::avoid_kernel_failures(&mut plan, module, statistics);
            } else {
                precision::raise_where_needed(&mut plan, module, statistics);
            }
            biases::clamp_saturating(&mut plan, module);
        }
        qat::keep_weight_scales(&mut plan, module, qat)?;
        Ok(plan)
    }

    /// The plan with the schemes that the recipe asks for, and only the ranges of its rules.
    pub(crate) fn without_ranges(
        module: &Module,
        recipe: &Recipe,
        qat: &QatParams,
    ) -> Result<Self> {
        let mut plan = Self::empty(module, recipe);
        schemes::assign(&mut plan, module, recipe, qat)?;
        Ok(plan)
    }

    /// The plan that leaves every node in float.
    pub(crate) fn empty(module: &Module, recipe: &Recipe) -> Self {
        let mut graphs = vec![GraphPlan::default(); module.graphs.len()];
        for (plan, graph) in graphs.iter_mut().zip(&module.graphs) {
            plan.grow_to(graph);
        }
        Self {
            graphs,
            kernels: Kernels::new(recipe),
            input_type: recipe.input_type,
            output_type: recipe.output_type,
            notes: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Gives a node the scheme nearest to `wanted`, and records `reason` if that is a change.
    pub(crate) fn reassign(
        &mut self,
        module: &Module,
        id: GraphId,
        node: &Node,
        wanted: Scheme,
        reason: Reason,
    ) {
        let scheme = self.kernels.nearest_scheme(module.graph(id), node, wanted);
        let entry = &mut self[id][node.id];
        if scheme != entry.scheme {
            entry.scheme = scheme;
            entry.reason = Some(reason);
        }
    }
}

macro_rules! impl_index {
    ($owner:ident[$id:ty] -> $item:ty, in $field:ident) => {
        impl Index<$id> for $owner {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$field[id.index()]
            }
        }

        impl IndexMut<$id> for $owner {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$field[id.index()]
            }
        }
    };
}

impl_index!(Plan[GraphId] -> GraphPlan, in graphs);
impl_index!(GraphPlan[NodeId] -> NodePlan, in nodes);
impl_index!(GraphPlan[ValueId] -> ValuePlan, in values);
