//! Cross-layer equalization: finds activations that only layers compute and only layers read.
//!
//! A factor on such an activation's channel can go into the producers' weights, and its inverse
//! into the consumers', at no cost at run time. See Nagel et al., "Data-Free Quantization Through
//! Weight Equalization and Bias Correction", 2019. Here a group also extends through every operator
//! that treats channels apart and commutes with scaling, such as residual additions and pooling.

use tflc_ir::op::{Binary, Reduce, Unary};
use tflc_ir::{Graph, Node, Op, ValueId};

use super::group::{Group, Site, commutes_with_scaling};
use crate::roles::real_operands;

/// The group that holds `start`, unless something other than a layer would see its factors. The
/// group's values are marked as visited either way.
pub fn group_of(site: &Site, start: ValueId, is_visited: &mut [bool]) -> Option<Group> {
    let mut group = Group {
        channels: site.channels,
        ..Group::default()
    };
    let mut pending = vec![start];
    let mut is_closed = true;
    while let Some(value) = pending.pop() {
        if is_visited[value.index()] {
            continue;
        }
        is_visited[value.index()] = true;
        group.values.push(value);
        is_closed &= !site.is_fixed(value);

        match site.graph.producer(value) {
            Some(producer) => match site.producer(producer) {
                Some(layer) if commutes_with_scaling(producer.op.activation()) => {
                    group.producers.push(layer)
                }
                _ => is_closed &= extend_through(site, producer, &mut pending),
            },
            None => is_closed = false,
        }
        for user in site.users(value) {
            match site.consumer(user) {
                Some(layer) => group.consumers.push(layer),
                None => is_closed &= extend_through(site, user, &mut pending),
            }
        }
    }
    (is_closed && !group.consumers.is_empty()).then_some(group)
}

/// Adds a node's operands and result to the group, and returns true, if factors pass through it.
fn extend_through(site: &Site, node: &Node, pending: &mut Vec<ValueId>) -> bool {
    if !treats_channels_apart(site.graph, node) || !commutes_with_scaling(node.op.activation()) {
        return false;
    }
    let mut values: Vec<ValueId> = real_operands(site.graph, node)
        .map(|(_, value)| value)
        .collect();
    values.push(node.outputs[0]);
    let keeps_channels = values
        .iter()
        .all(|&value| site.graph.shape(value).size(-1) == Some(site.channels));
    if keeps_channels {
        pending.extend(values);
    }
    keeps_channels
}

/// Whether scaling a channel of all operands scales that channel of the result, and no other.
fn treats_channels_apart(graph: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::Binary(Binary::Add | Binary::Sub, _) => true,
        Op::Unary(Unary::Relu | Unary::Relu6) | Op::LeakyRelu { .. } => true,
        Op::MaxPool(_) | Op::AveragePool(_) | Op::ResizeBilinear(_) | Op::ResizeNearest(_) => true,
        Op::Pad | Op::MirrorPad { .. } | Op::Reshape | Op::Squeeze { .. } | Op::ExpandDims => true,
        Op::Reduce {
            kind: Reduce::Mean | Reduce::Sum | Reduce::Max,
            ..
        } => keeps_last_axis(graph, node),
        _ => false,
    }
}

fn keeps_last_axis(graph: &Graph, reduction: &Node) -> bool {
    let rank = graph.shape(reduction.inputs[0]).rank().unwrap_or(0) as i64;
    let axes = graph
        .constant(reduction.inputs[1])
        .and_then(|axes| axes.to_i64s().ok());
    axes.is_some_and(|axes| !axes.contains(&-1) && !axes.contains(&(rank - 1)))
}
