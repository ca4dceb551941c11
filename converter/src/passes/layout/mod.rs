//! Layout assignment: orders the axes of every tensor so that transposes move the least data.
//!
//! A front end puts a pair of transposes around each channels-first convolution. Most operators
//! between two convolutions can work in any order of axes, and once they work channels-last, the
//! transposes cancel. The same holds for the transposes that a model has of its own.
//!
//! An *order* is a permutation as TRANSPOSE takes it: axis `i` in memory is axis `order[i]` of the
//! tensor as the source model has it.
//!
//! | Module | Does |
//! |---|---|
//! | `axis_map`, `operators`, `reshape_groups` | Say which nodes can work in another order |
//! | `network` | States the graph as a problem: an order for each node, a cost for each tensor |
//! | `search` | Lowers the cost of the whole graph by minimum cuts, and never raises it |
//! | `apply` | Rewrites the nodes whose order has changed |
//! | `flatten`, `shuffles`, `focus` | Move what remains into weights, or into a builtin |
//! | `interface`, `images` | Give the model's own inputs and outputs their channels last |

mod apply;
mod axis_map;
mod flatten;
mod focus;
mod images;
mod interface;
mod network;
mod operators;
mod reshape_groups;
mod search;
mod shuffles;
#[cfg(test)]
mod tests;
mod weights;

pub use interface::{MovedPorts, move_channels_last};
use network::Network;
use tflc_ir::{Graph, Op};

use super::canonicalize::{canonical_forms, transposes};
use super::{Pass, PassResult, cse, fuse};
use crate::rewrite::{Rule, rewrite, rewrite_module};

/// This follows the search for patterns, because it may put a transpose in the middle of one.
pub const ASSIGN: Pass = Pass {
    name: "assign-layouts",
    run: |module, _| module.graphs.iter_mut().try_for_each(assign),
};

/// This follows the fusion into layers, which leaves a layer right next to the transpose.
pub const ABSORB_TRANSPOSES: Pass = Pass {
    name: "absorb-transposes",
    run: |module, _| Ok(rewrite_module(module, absorptions)?),
};

fn assign(graph: &mut Graph) -> PassResult {
    if !graph.nodes().any(|node| node.op == Op::Transpose) {
        return Ok(());
    }
    graph.prune();
    let mut network = Network::of(graph);
    search::lower_cost(&mut network, graph);
    let has_changed = apply::apply(graph, &network);
    rewrite(graph, cancellations)?;
    cse::merge_duplicates(graph);
    graph.prune();
    rewrite(graph, leftovers)?;
    if has_changed {
        // A softmax or an L2 normalization over the channels now works along the last axis.
        rewrite(graph, canonical_forms)?;
        rewrite(graph, fuse::patterns)?;
    }
    Ok(())
}

fn cancellations(op: &Op) -> &'static [Rule] {
    match op {
        Op::Transpose => &[transposes::merge],
        _ => &[],
    }
}

/// The rules for the transposes that did not cancel, but need not move any data.
fn leftovers(op: &Op) -> &'static [Rule] {
    match op {
        Op::Shape(_) => &[transposes::shape_without_transpose],
        _ => super::canonicalize::transposes_to_reshapes(op),
    }
}

fn absorptions(op: &Op) -> &'static [Rule] {
    match op {
        Op::FullyConnected(_) => &[flatten::transpose_into_weights],
        Op::Reshape => &[shuffles::depth_to_space, shuffles::space_to_depth],
        Op::Gather {
            axis: 3,
            batch_dims: 0,
        } => &[shuffles::gather_into_convolution],
        Op::Conv2d(_) => &[
            shuffles::pixel_unshuffle_before_convolution,
            focus::space_to_depth,
        ],
        _ => &[],
    }
}

/// The order that undoes `order`.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    for (position, &axis) in order.iter().enumerate() {
        inverse[axis] = position;
    }
    inverse
}

/// The items at these positions, as in `items[order]` of NumPy.
fn permuted<T: Copy>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&position| items[position]).collect()
}

fn identity(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}
