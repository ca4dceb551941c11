//! Removes the transpose before a dense layer that flattens a channels-first image.
//!
//! `dense(flatten(transpose(x)), W)` becomes `dense(flatten(x), W')`, where `W'` has its columns
//! in the order in which `x` has its elements.

use tflc_ir::shape::product;
use tflc_ir::{Dim, Graph, Node, Op, ValueId};

use super::inverse;
use super::weights::{Pointwise, Shuffle, Weights};
use crate::rewrite::matching::permutation;
use crate::rewrite::{OrSkip, Patch, Skip, require};

pub fn transpose_into_weights(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let pointwise = Pointwise::ending_in(graph, root.inputs[0]);
    let flatten = graph.producer(pointwise.input).or_skip()?;
    require(flatten.op == Op::Reshape && feeds_only_dense_layers(graph, pointwise.input))?;
    let transpose = graph.producer(flatten.inputs[0]).or_skip()?;
    let order = permutation(graph, transpose).or_skip()?;
    require(graph.has_one_use(flatten.inputs[0]))?;

    // The axes from `first` on make up one row of the layer's input. The others have to stay.
    let dims = graph.shape(flatten.inputs[0]).dims().or_skip()?;
    let depth = Dim::Known(graph.shape(root.inputs[1]).size(1).or_skip()?);
    let first = (0..dims.len()).find(|&axis| product(&dims[axis..]) == depth);
    let first = first.or_skip()?;
    require((0..first).all(|axis| order[axis] == axis))?;

    let row_order: Vec<usize> = order[first..].iter().map(|axis| axis - first).collect();
    let shuffle = Shuffle {
        axis: 1,
        sizes: dims[first..].iter().filter_map(|dim| dim.known()).collect(),
        order: inverse(&row_order),
    };
    let weights = Weights::shuffled(graph, root.inputs[1], &shuffle).or_skip()?;
    let rows = Patch::copy(flatten).with_operand(0, transpose.inputs[0]);
    Ok(Patch::copy(root)
        .with_operand(0, pointwise.applied_to(rows.named_as(flatten)))
        .with_operand(1, weights))
}

/// Whether the transpose will be gone once the rule has been applied to every user of `rows`.
fn feeds_only_dense_layers(graph: &Graph, rows: ValueId) -> bool {
    const MAX_LAYERS: usize = 16;
    if graph.has_one_use(rows) {
        return true;
    }
    let uses = graph.uses(rows);
    let mut users = uses.iter().map(|at| graph.node(at.node));
    !graph.is_output(rows)
        && uses.len() <= MAX_LAYERS
        && users.all(|user| {
            matches!(user.op, Op::FullyConnected(_))
                && graph.has_one_use(user.inputs[1])
                && Weights::of(graph, user.inputs[1]).is_some()
        })
}
