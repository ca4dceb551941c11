//! A set of activations whose channels can be scaled together without changing the model.

use tflc_ir::op::{Activation, Unary};
use tflc_ir::{Graph, GraphId, Node, NodeId, Op, ValueId};

use super::channel_map::ChannelMap;
use super::ties::{Edit, Side};
use crate::methods::support::geometry::EditableLayer;
use crate::plan::GraphPlan;
use crate::roles::{mark_equalized, readers};
use crate::statistics::Channels;
use crate::{Result, Statistics};

/// Values that share one factor for each channel.
#[derive(Clone, Default)]
pub struct Group {
    pub channels: usize,
    pub values: Vec<ValueId>,
    /// The layers that compute the values. If there is none, added operators apply the factors.
    pub producers: Vec<EditableLayer>,
    /// The layers that read the values. If there is none, added operators undo the factors.
    pub consumers: Vec<EditableLayer>,
    /// Whether each channel may also be shifted.
    pub may_shift: bool,
    /// Whether the channels go into a GELU or come out of one, as a transformer's neurons do.
    pub are_neurons: bool,
}

impl Group {
    /// The changes to weights that make the group's values hold their mapped form.
    pub fn edits(&self, graph: GraphId) -> Vec<Edit> {
        let mut edits = Edit::all(graph, &self.producers, Side::Output);
        edits.extend(Edit::all(graph, &self.consumers, Side::Input));
        edits
    }

    /// Whether layers are on both sides, so that no operators have to be added.
    pub fn is_between_layers(&self) -> bool {
        !self.producers.is_empty() && !self.consumers.is_empty()
    }

    /// Does what is left to do once the [`edits`](Self::edits) are made.
    pub fn finish(&self, graph: &mut Graph, map: &ChannelMap) -> Result<()> {
        if self.producers.is_empty() {
            let mapped = map.apply_to(graph, self.values[0])?;
            for layer in &self.consumers {
                graph.set_input(layer.id, graph.node(layer.id).op.facts().data, mapped);
            }
            return Ok(());
        }
        let changed: Vec<NodeId> = self
            .values
            .iter()
            .filter_map(|&value| Some(graph.producer(value)?.id))
            .collect();
        if self.consumers.is_empty() {
            map.undo_for_users(graph, self.values[0])?;
        }
        for node in changed {
            mark_equalized(graph, node);
        }
        Ok(())
    }
}

/// A place in a graph where a group with this many channels is looked for.
pub struct Site<'a> {
    pub graph: &'a Graph,
    pub plan: &'a GraphPlan,
    pub channels: usize,
}

impl Site<'_> {
    /// The node as a layer, if it has integer activations and weights that may be changed.
    fn integer_layer(&self, node: &Node) -> Option<EditableLayer> {
        let layer = EditableLayer::of(self.graph, node)?;
        self.plan[node.id].scheme.int().is_some().then_some(layer)
    }

    /// The node as a layer that can apply a factor to each channel of its result.
    pub fn producer(&self, node: &Node) -> Option<EditableLayer> {
        self.integer_layer(node).filter(|layer| !layer.is_lstm)
    }

    /// The node as a layer that can undo a factor on each of the group's channels.
    pub fn consumer(&self, node: &Node) -> Option<EditableLayer> {
        self.integer_layer(node)
            .filter(|layer| layer.geometry.input_channels == self.channels)
    }

    /// The nodes that read a value's elements.
    pub fn users(&self, value: ValueId) -> impl Iterator<Item = &Node> {
        readers(self.graph, value)
    }

    /// Whether a value has to keep its scale, because the app or a rule relies on it.
    pub fn is_fixed(&self, value: ValueId) -> bool {
        self.graph.is_output(value) || self.plan[value].pinned
    }
}

/// Whether `activation(s * x) = s * activation(x)` for `s > 0`. ReLU6 counts too, since that holds
/// for the channels that stay below 6 before and after.
pub fn commutes_with_scaling(activation: Activation) -> bool {
    activation != Activation::ReluN1To1
}

pub fn is_relu6(node: &Node) -> bool {
    node.op.activation() == Activation::Relu6 || node.op == Op::Unary(Unary::Relu6)
}

/// A group, and what is known of the graph that it lies in.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub graph: &'a Graph,
    pub plan: &'a GraphPlan,
    pub statistics: ChannelStatistics<'a>,
    pub group: &'a Group,
}

/// The per-channel statistics of one graph's values.
#[derive(Clone, Copy)]
pub struct ChannelStatistics<'a> {
    statistics: &'a Statistics,
    graph: GraphId,
}

impl<'a> ChannelStatistics<'a> {
    pub fn new(statistics: &'a Statistics, graph: GraphId) -> Self {
        Self { statistics, graph }
    }

    pub fn get(self, value: ValueId) -> Option<&'a Channels> {
        self.statistics.get(self.graph, value)?.channels.as_ref()
    }

    /// The statistics of a value, if they are usable and have this many channels.
    pub fn with_count(self, value: ValueId, count: usize) -> Option<&'a Channels> {
        self.get(value).filter(|channels| channels.describes(count))
    }
}
