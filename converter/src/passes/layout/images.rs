//! Finds the inputs and outputs of a graph that are channels-first images, of any rank.
//!
//! A shape alone does not tell: `1x3x80x80` may be an image or the cache of three attention heads.
//! So each axis is followed through the graph, to see whether a convolution, a pool or a resize
//! takes it as its channels or slides along it.

use tflc_ir::{Dim, Graph, Node, Op, ValueId};

use super::network::Network;
use super::permuted;

/// What the image operators make of one axis.
#[derive(Clone, Copy, Default, PartialEq)]
struct Role {
    is_channels: bool,
    is_spatial: bool,
}

pub struct Images<'a> {
    graph: &'a Graph,
    network: Network,
    /// The role of each axis of each of the network's tensors.
    roles: Vec<Vec<Role>>,
    has_image_operators: bool,
}

impl<'a> Images<'a> {
    pub fn find(graph: &'a Graph) -> Self {
        let network = Network::of(graph);
        let tensors = network.tensors.iter();
        let mut images = Self {
            graph,
            roles: tensors
                .map(|tensor| vec![Role::default(); tensor.dims.len()])
                .collect(),
            network,
            has_image_operators: false,
        };
        for image in graph.nodes().filter_map(channels_last_values).flatten() {
            images.has_image_operators = true;
            let Some(view) = images.network.view(image).cloned() else {
                continue;
            };
            for (position, &axis) in view.order.iter().enumerate().skip(1) {
                let is_channels = position + 1 == view.order.len();
                let is_spatial = !is_channels;
                images.spread(
                    view.tensor,
                    axis,
                    Role {
                        is_channels,
                        is_spatial,
                    },
                );
            }
        }
        images
    }

    /// Whether the graph shows that `value` has its channels on axis 1.
    pub fn is_channels_first(&self, value: ValueId) -> bool {
        let Some(dims) = self.graph.shape(value).dims() else {
            return false;
        };
        if !(3..=5).contains(&dims.len()) || self.is_channels_last(value) {
            return false;
        }
        let roles = self.roles_of(value);
        let second = roles.get(1).copied().unwrap_or_default();
        let last = roles.last().copied().unwrap_or_default();
        let has_later_channels = roles.iter().skip(2).any(|role| role.is_channels);
        if has_later_channels && !second.is_channels {
            return false;
        }
        if last.is_spatial && (second.is_channels || dims[1].is_one()) {
            return true;
        }
        // A reshape that splits or merges an axis ends its trail, as a pixel shuffle does.
        let looks_like_picture = matches!(dims, [_, Dim::Known(1 | 3), _, _])
            && dims[3].known().is_none_or(|width| width > 4)
            && self.has_image_operators
            && !second.is_spatial;
        (dims.len() > 3 && second.is_channels) || looks_like_picture
    }

    pub fn is_channels_last(&self, value: ValueId) -> bool {
        self.roles_of(value)
            .last()
            .is_some_and(|role| role.is_channels)
    }

    fn roles_of(&self, value: ValueId) -> Vec<Role> {
        match self.network.view(value) {
            Some(view) => permuted(&self.roles[view.tensor], &view.order),
            None => Vec::new(),
        }
    }

    /// Gives the role to an axis, and to all axes that some node passes it on to unchanged.
    fn spread(&mut self, tensor: usize, axis: usize, role: Role) {
        let network = &self.network;
        let mut pending = vec![(tensor, axis)];
        while let Some((tensor, axis)) = pending.pop() {
            let known = &mut self.roles[tensor][axis];
            let before = *known;
            known.is_channels |= role.is_channels;
            known.is_spatial |= role.is_spatial;
            if *known == before {
                continue;
            }
            for &link in &network.tensors[tensor].links {
                let link = &network.links[link];
                let node_axis = link.axes.iter().position(|axes| *axes == [axis]);
                let (Some(node), Some(node_axis)) = (link.node, node_axis) else {
                    continue;
                };
                for &other in network.nodes[node].links.iter().flatten() {
                    let other = &network.links[other];
                    if let [other_axis] = other.axes[node_axis][..] {
                        pending.push((other.tensor, other_axis));
                    }
                }
            }
        }
    }
}

/// The input and the result of an operator that works on channels-last images.
fn channels_last_values(node: &Node) -> Option<[ValueId; 2]> {
    let input = match node.op {
        Op::TransposeConv(_) | Op::Conv3dTranspose(_) => 2,
        Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::Conv3d(_) | Op::Lrn(_) => 0,
        Op::MaxPool(_) | Op::AveragePool(_) | Op::L2Pool(_) => 0,
        Op::ResizeBilinear(_) | Op::ResizeNearest(_) => 0,
        Op::SpaceToDepth { .. } | Op::DepthToSpace { .. } => 0,
        _ => return None,
    };
    Some([node.inputs[input], node.outputs[0]])
}
