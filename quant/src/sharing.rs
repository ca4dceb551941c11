//! Finds the layers that share their weights, within a graph or across graphs.
//!
//! The file stores equal constants once. So whatever changes shared weights has to change them in
//! the same way for all their users, or the file would grow.
//!
//! Fusion folds each user's own batch norm or constant factor into its copy of the weights. Such
//! copies differ only in their scales once they are quantized, so they still count as shared.

use std::cmp::Ordering;
use std::collections::HashMap;

use tflc_ir::op::Scales;
use tflc_ir::{Graph, Module, Node, Tensor};

use crate::boundary::ModuleNode;
use crate::roles::weight_operands;
use crate::weights::{Grouping, Layout};

/// Tensors are compared in full only if this many elements, spread over them, have the same signs.
const PROBED_ELEMENTS: usize = 64;
/// A tensor is compared with this many others at most, which keeps the time linear.
const MAX_COMPARED: usize = 256;
/// Channels with fewer weights than this may be proportional by chance.
const MIN_FAN_IN: usize = 4;
/// The relative error that a few roundings to float32 can leave between proportional weights.
const TOLERANCE: f32 = 2e-6;

/// The nodes that have weights, in sets that share them. Most sets have one member.
pub(crate) struct SharedWeights {
    sets: Vec<Vec<ModuleNode>>,
    set_of: HashMap<ModuleNode, usize>,
}

impl SharedWeights {
    pub(crate) fn find(module: &Module) -> Self {
        let mut found = Self {
            sets: Vec::new(),
            set_of: HashMap::new(),
        };
        let mut candidates: HashMap<Vec<Option<Ordering>>, Vec<usize>> = HashMap::new();
        for id in module.graph_ids() {
            let graph = module.graph(id);
            for node in graph.nodes() {
                let weights = weights_of(graph, node);
                let Some(first) = weights.first() else {
                    continue;
                };
                let user = ModuleNode::new(id, node.id);
                let alike = candidates.entry(probe(first)).or_default();
                let same = alike.iter().copied().take(MAX_COMPARED).find(|&set| {
                    let other = found.sets[set][0];
                    have_equal_weights(module, user, other)
                        || channel_factors(module, other, user).is_some()
                });
                let set = same.unwrap_or(found.sets.len());
                if same.is_none() {
                    alike.push(set);
                    found.sets.push(Vec::new());
                }
                found.sets[set].push(user);
                found.set_of.insert(user, set);
            }
        }
        found
    }

    /// The users of each tensor of weights, in the order of graphs and nodes.
    pub(crate) fn all(&self) -> &[Vec<ModuleNode>] {
        &self.sets
    }

    /// All users of a node's weights, the node among them. There are none if it has no weights.
    pub(crate) fn users_with(&self, node: ModuleNode) -> &[ModuleNode] {
        self.set_of.get(&node).map_or(&[], |&set| &self.sets[set])
    }
}

fn weights_of<'a>(graph: &'a Graph, node: &Node) -> Vec<&'a Tensor> {
    let operands = weight_operands(graph, node);
    operands.iter().map(|it| it.tensor(graph, node)).collect()
}

/// Reads bytes, because weights in a mapped file may be unaligned, and would be copied as floats.
fn probe(weights: &Tensor) -> Vec<Option<Ordering>> {
    let bytes = weights.bytes();
    let step = weights.len().div_ceil(PROBED_ELEMENTS).max(1);
    let mut signs = Vec::new();
    for &element in bytes.as_chunks().0.iter().step_by(step) {
        signs.push(f32::from_le_bytes(element).partial_cmp(&0.0));
    }
    signs
}

pub(crate) fn have_equal_weights(module: &Module, left: ModuleNode, right: ModuleNode) -> bool {
    let [left, right] = [left, right].map(|at| {
        let graph = module.graph(at.graph);
        weights_of(graph, graph.node(at.node))
    });
    // The steps of an unrolled loop read the very same constant.
    let mut pairs = left.iter().zip(&right);
    left.len() == right.len() && pairs.all(|(&a, &b)| std::ptr::eq(a, b) || a == b)
}

/// The positive factor on each output channel that turns one layer's weights into another's, if
/// there are such factors.
pub(crate) fn channel_factors(
    module: &Module,
    from: ModuleNode,
    to: ModuleNode,
) -> Option<Vec<f32>> {
    let (source, axis) = layer_weights(module, from)?;
    let (target, target_axis) = layer_weights(module, to)?;
    let fan_in = source.len() / source.shape()[axis];
    if source.shape() != target.shape() || axis != target_axis || fan_in < MIN_FAN_IN {
        return None;
    }
    let layout = Layout::new(source.shape(), axis, Grouping::Channel);
    let source = source.values::<f32>().ok()?;
    let target = target.values::<f32>().ok()?;
    let mut factors = layout.magnitudes(&target)?;
    for (factor, magnitude) in factors.iter_mut().zip(layout.magnitudes(&source)?) {
        *factor = if *factor == magnitude {
            1.0
        } else {
            *factor / magnitude
        };
    }
    let runs = source.chunks(layout.run).zip(target.chunks(layout.run));
    let are_proportional = runs
        .zip(factors.iter().cycle())
        .all(|((from, to), factor)| {
            let mut pairs = from.iter().zip(to);
            factor.is_normal() && pairs.all(|(a, b)| (a * factor - b).abs() <= TOLERANCE * b.abs())
        });
    are_proportional.then_some(factors)
}

/// The weights of a convolution or dense layer, and the axis of their output channels.
fn layer_weights(module: &Module, at: ModuleNode) -> Option<(&Tensor, usize)> {
    let graph = module.graph(at.graph);
    let node = graph.node(at.node);
    let Scales::Weighted { .. } = node.op.facts().scales else {
        return None;
    };
    let weights = *weight_operands(graph, node).first()?;
    Some((weights.tensor(graph, node), weights.axis))
}
