//! SmoothQuant: finds activations at the edges of a transformer's higher-precision region.
//!
//! The outlier channels of such an activation are scaled down, and the layer's weights take up the
//! difference. See Xiao et al., "SmoothQuant: Accurate and Efficient Post-Training Quantization for
//! Large Language Models", 2023. Channels are also centred, as in Wei et al., "Outlier
//! Suppression+", 2023. A MUL and an ADD in higher precision are the other side of the map.

use tflc_ir::op::{Activation, Unary};
use tflc_ir::{Node, Op, ValueId};

use super::group::{Group, Site, commutes_with_scaling};
use crate::IntType;
use crate::methods::passes::vocabulary::is_vocabulary_layer;
use crate::methods::support::geometry::EditableLayer;
use crate::plan::Reason;
use crate::roles::is_weighted;

/// The result of a node in the region, if layers read it.
pub fn before_layers(site: &Site, node: &Node) -> Option<Group> {
    let value = node.outputs[0];
    if !is_in_region(site, node) || site.plan[value].pinned {
        return None;
    }
    let mut consumers: Vec<EditableLayer> = site
        .users(value)
        .filter_map(|user| site.consumer(user))
        .collect();
    if consumers.is_empty() {
        return None;
    }
    consumers.sort_by_key(|layer| layer.id);
    let may_shift = consumers.iter().all(EditableLayer::takes_offsets);
    Some(Group {
        consumers,
        may_shift,
        ..single_value(site, value)
    })
}

/// The result of an 8-bit layer, if only nodes in the region read it.
pub fn after_layer(site: &Site, layer: EditableLayer) -> Option<Group> {
    let node = site.graph.node(layer.id);
    let value = node.outputs[0];
    let activation = node.op.activation();
    let is_8_bit = site.plan[layer.id].scheme.int() != Some(IntType::Int16);
    let only_feeds_region = site.users(value).next().is_some()
        && site.users(value).all(|user| is_in_region(site, user));
    if !is_8_bit || !only_feeds_region || site.is_fixed(value) || !commutes_with_scaling(activation)
    {
        return None;
    }
    // Calibration shows few of the words at their likeliest, so it tells nothing of their ranges.
    if is_vocabulary_layer(site.graph, node) {
        return None;
    }
    Some(Group {
        producers: vec![layer],
        // A transposed convolution may have no bias, and would need a later runtime for one.
        may_shift: activation == Activation::None && !layer.geometry.is_transposed,
        ..single_value(site, value)
    })
}

/// Whether the method `transformers` has raised this node's precision.
fn is_in_region(site: &Site, node: &Node) -> bool {
    !is_weighted(&node.op) && site.plan[node.id].reason == Some(Reason::Transformer)
}

fn single_value(site: &Site, value: ValueId) -> Group {
    let mut neighbours = site.users(value).chain(site.graph.producer(value));
    Group {
        channels: site.channels,
        values: vec![value],
        are_neurons: neighbours
            .any(|node| matches!(node.op, Op::Unary(Unary::Gelu | Unary::GeluTanh))),
        ..Group::default()
    }
}
