//! Equalizes the queries, keys and values of attention, `softmax(Q Kᵀ) V`.
//!
//! - A factor on a query's channel cancels against its inverse on the key's.
//! - A shift of the keys adds one number to a whole row of scores, which the softmax ignores.
//! - The softmax's weights sum to one, so a map of the values passes through to the output
//!   projection. Centred values also make it harmless that small weights round to zero.

use std::collections::{BTreeMap, HashMap};

use tflc_ir::op::Activation;
use tflc_ir::{Node, NodeId, Op, Tensor, ValueId};

use super::attention_paths::{is_scaled, only_feeds_softmax, sums_to_one};
use super::channel_map::ChannelMap;
use super::labels::{self, Destination, one_to_one};
use super::sample_shapes::SizedGraph;
use super::shared_attention::{Change, PooledStatistics};
use super::ties::{Edit, Side};
use crate::boundary::ModuleNode;
use crate::methods::support::geometry::EditableLayer;
use crate::plan::GraphPlan;
use crate::statistics::Channels;
use crate::{IntType, Range};

/// The least extent of a channel against its layer's widest, which bounds the factors.
const MIN_RELATIVE_EXTENT: f32 = 1.0 / 32.0;

/// For each product that can be equalized, the changes to the layers around it.
pub fn propose(
    sized: SizedGraph,
    plan: &GraphPlan,
    statistics: PooledStatistics,
) -> Vec<Vec<Change>> {
    let graph = sized.graph;
    let products: Vec<&Node> = graph
        .nodes()
        .filter(|node| is_8_bit_product(plan, node))
        .collect();
    if products.is_empty() {
        return Vec::new();
    }
    let mut attention = Attention {
        sized,
        statistics,
        projections: BTreeMap::new(),
        operands: HashMap::new(),
    };
    for node in graph.nodes() {
        if node
            .outputs
            .first()
            .is_some_and(|&result| !plan[result].pinned)
        {
            attention.add_projection(node);
        }
    }
    let mut balanced = Vec::new();
    for product in products {
        let scores = attention.balance_scores(product);
        let scores = scores.or_else(|| attention.centre_keys(product));
        balanced.extend(scores.or_else(|| attention.balance_values(product)));
    }
    // One layer may compute queries, keys and values, so its map is complete only now.
    let proposals = balanced.into_iter();
    proposals.map(|it| attention.changes(it)).collect()
}

pub fn is_8_bit_product(plan: &GraphPlan, node: &Node) -> bool {
    matches!(node.op, Op::BatchMatMul { .. })
        && plan[node.id]
            .scheme
            .int()
            .is_some_and(|int| int != IntType::Int16)
}

struct Attention<'a> {
    sized: SizedGraph<'a>,
    statistics: PooledStatistics<'a>,
    projections: BTreeMap<NodeId, Projection>,
    /// Where the operands of products come from, by the product and the operand's position.
    operands: HashMap<(NodeId, usize), Operand>,
}

/// The layers around one product whose operands have got factors.
struct Balanced {
    projections: Vec<NodeId>,
    /// The change to the layer that reads mapped values, and has to undo the map.
    output_projection: Option<Change>,
}

/// A dense layer all of whose results go into products of two activations.
struct Projection {
    layer: EditableLayer,
    observed: Channels,
    map: ChannelMap,
}

struct Operand {
    projection: NodeId,
    /// The projection's channel that each element comes from.
    channels: Tensor,
}

/// The projection behind an operand, and its channel for each feature of each head.
struct Features {
    projection: NodeId,
    channels: Vec<i32>,
}

impl Attention<'_> {
    /// Records a node if it is a projection.
    fn add_projection(&mut self, node: &Node) -> Option<()> {
        if !matches!(node.op, Op::FullyConnected(_)) || node.op.activation() != Activation::None {
            return None;
        }
        let graph = self.sized.graph;
        let layer = EditableLayer::of(graph, node)?;
        let channels = layer.geometry.output_channels;
        let destinations = labels::follow(self.sized, node.outputs[0], |index| {
            (index % channels) as i32
        })?;

        // A channel that goes into two operands would need two factors.
        let mut destination_of = vec![None; channels];
        for Destination { usage, labels } in &destinations {
            if !matches!(graph.node(usage.node).op, Op::BatchMatMul { .. }) {
                return None;
            }
            for &channel in labels.values::<i32>().ok()?.iter() {
                if *destination_of[channel as usize].get_or_insert(*usage) != *usage {
                    return None;
                }
            }
        }
        let at = ModuleNode::new(self.sized.id, node.id);
        let observed = self.statistics.of(at, Side::Output, channels)?;
        for Destination { usage, labels } in destinations {
            let operand = Operand {
                projection: node.id,
                channels: labels,
            };
            self.operands.insert((usage.node, usage.operand), operand);
        }
        let map = ChannelMap::identity(channels);
        self.projections.insert(
            node.id,
            Projection {
                layer,
                observed,
                map,
            },
        );
        Some(())
    }

    /// The features of an operand, if all tokens agree on them. The last two axes of the operand
    /// are tokens and features, in either order.
    fn features(&self, product: &Node, operand: usize, are_last: bool) -> Option<Features> {
        let shape = self.sized.graph.shape(product.inputs[operand]);
        let operand = self.operands.get(&(product.id, operand))?;
        let &[.., rows, columns] = operand.channels.shape() else {
            return None;
        };
        // A sample with one token does not show whether more would agree.
        let (token_axis, tokens) = if are_last { (-2, rows) } else { (-1, columns) };
        if tokens == 1 && shape.size(token_axis).is_none() {
            return None;
        }
        let mut channels = Vec::new();
        for head in operand
            .channels
            .values::<i32>()
            .ok()?
            .chunks(rows * columns)
        {
            let mut rows = head.chunks(columns);
            let tokens_agree = if are_last {
                channels.extend(&head[..columns]);
                rows.all(|row| row == &head[..columns])
            } else {
                channels.extend(head.iter().step_by(columns));
                rows.all(|row| row.iter().all(|&channel| channel == row[0]))
            };
            if !tokens_agree {
                return None;
            }
        }
        Some(Features {
            projection: operand.projection,
            channels,
        })
    }

    /// Gives each channel of the queries the same extent as its partner in the keys, if this
    /// product is `Q Kᵀ`.
    fn balance_scores(&mut self, product: &Node) -> Option<Balanced> {
        let Op::BatchMatMul { adj_x, adj_y, .. } = product.op else {
            return None;
        };
        let queries = self.features(product, 0, !adj_x)?;
        let keys = self.features(product, 1, adj_y)?;
        if batch_sizes(self.sized, product.inputs[0]) != batch_sizes(self.sized, product.inputs[1])
        {
            return None;
        }
        let may_shift = only_feeds_softmax(self.sized, product.outputs[0]);
        for (query, key) in one_to_one(&queries.channels, &keys.channels)? {
            let key_projection = &self.projections[&keys.projection];
            let centre = if may_shift {
                key_projection.observed.mean(key)
            } else {
                0.0
            };
            let key_extent = key_projection.extent(key, centre);
            let query_extent = self.projections[&queries.projection].extent(query, 0.0);
            let factor = (key_extent / query_extent).sqrt();
            self.projections
                .get_mut(&queries.projection)?
                .map
                .set(query, 0.0, factor);
            self.projections
                .get_mut(&keys.projection)?
                .map
                .set(key, centre, factor.recip());
        }
        Some(Balanced {
            projections: vec![queries.projection, keys.projection],
            output_projection: None,
        })
    }

    /// Only centres the keys, if this product is `Q Kᵀ` and no layer gives its queries. A
    /// detector's learned queries are constants.
    fn centre_keys(&mut self, product: &Node) -> Option<Balanced> {
        let Op::BatchMatMul { adj_y, .. } = product.op else {
            return None;
        };
        if !only_feeds_softmax(self.sized, product.outputs[0]) {
            return None;
        }
        let keys = self.features(product, 1, adj_y)?;
        let projection = self.projections.get_mut(&keys.projection)?;
        for channel in keys.channels {
            let centre = projection.observed.mean(channel as usize);
            projection.map.set(channel as usize, centre, 1.0);
        }
        Some(Balanced {
            projections: vec![keys.projection],
            output_projection: None,
        })
    }

    /// Evens out the channels of the values, if this product is `weights · V` and one layer reads
    /// it.
    fn balance_values(&mut self, product: &Node) -> Option<Balanced> {
        let graph = self.sized.graph;
        let Op::BatchMatMul {
            adj_x: false,
            adj_y,
            ..
        } = product.op
        else {
            return None;
        };
        let values = self.features(product, 1, !adj_y)?;
        let destination = sole_destination(self.sized, product, &values.channels)?;
        let consumer = graph.node(destination.usage.node);
        let layer = EditableLayer::of(graph, consumer).filter(EditableLayer::takes_offsets)?;
        let inputs = layer.geometry.input_channels;
        let at = ModuleNode::new(self.sized.id, layer.id);
        let mixed = self.statistics.of(at, Side::Input, inputs)?;
        let input_channels: Vec<i32> = (0..destination.labels.len())
            .map(|index| (index % inputs) as i32)
            .collect();
        let pairs = one_to_one(&destination.labels.values().ok()?, &input_channels)?;

        // A factor on the way to the consumer would also scale the shift.
        let may_shift = sums_to_one(self.sized, product.inputs[0])
            && !is_scaled(graph, product.inputs[1])
            && !is_scaled(graph, layer.input);
        let projection = self.projections.get_mut(&values.projection)?;
        let mut input_map = ChannelMap::identity(inputs);
        for (channel, input) in pairs {
            let centre = if may_shift { mixed.mean(input) } else { 0.0 };
            // The square root moves half of the unevenness into the consumer's weights.
            let factor = (projection.widest() / projection.extent(channel, centre)).sqrt();
            projection.map.set(channel, centre, factor);
            input_map.set(input, centre, factor);
        }
        Some(Balanced {
            projections: vec![values.projection],
            output_projection: Some(self.change(layer, Side::Input, input_map)),
        })
    }

    fn changes(&self, balanced: Balanced) -> Vec<Change> {
        let mut changes = Vec::new();
        for id in balanced.projections {
            let Projection { layer, map, .. } = &self.projections[&id];
            changes.push(self.change(*layer, Side::Output, map.clone()));
        }
        changes.extend(balanced.output_projection);
        changes
    }

    fn change(&self, layer: EditableLayer, side: Side, map: ChannelMap) -> Change {
        let graph = self.sized.id;
        let edit = Edit { graph, layer, side };
        Change { edit, map }
    }
}

impl Projection {
    fn widest(&self) -> f32 {
        self.observed.hull().magnitude().max(1e-20)
    }

    /// How far a channel gets from a centre.
    fn extent(&self, channel: usize, centre: f32) -> f32 {
        let Range { min, max } = self.observed.range(channel);
        (max - centre)
            .max(centre - min)
            .max(MIN_RELATIVE_EXTENT * self.widest())
    }
}

/// The first operand of the one node that reads the product `weights · V`, labelled with the
/// channels of the values' projection.
fn sole_destination(sized: SizedGraph, product: &Node, features: &[i32]) -> Option<Destination> {
    let sizes = sized.sizes(product.outputs[0])?;
    let &[.., tokens, width] = &sizes[..] else {
        return None;
    };
    let hides_tokens = tokens == 1 && sized.graph.shape(product.outputs[0]).size(-2).is_none();
    if hides_tokens || features.len() * tokens != sizes.iter().product::<usize>() {
        return None;
    }
    let mut destinations = labels::follow(sized, product.outputs[0], |index| {
        let head = index / (tokens * width);
        features[head * width + index % width]
    })?;
    let destination = destinations.pop()?;
    (destinations.is_empty() && destination.usage.operand == 0).then_some(destination)
}

/// The sizes of an operand's axes before its matrices.
fn batch_sizes(sized: SizedGraph, operand: ValueId) -> Option<Vec<usize>> {
    let sizes = sized.sizes(operand)?;
    Some(sizes[..sizes.len() - 2].to_vec())
}
