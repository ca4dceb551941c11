//! Gathers in their general form, which all become one GATHER along one axis.

use tflc_ir::ensure;

use super::Lower::Move;
use super::addressing::{Addressing, AttributeNames, Axis, Labelled, as_index, is_same_size};
use super::{Lowering, Node, Operand, row};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::gather::{self, GatherSpec};

pub const TABLE: &[Lowering] = &[
    row(
        "gather",
        Move(|node| gather(node, &node.list("slice_sizes", node.input(0).rank()?)?)),
    ),
    row(
        "dynamic_gather",
        Move(|node| gather(node, &node.input_list(2, node.input(0).rank()?)?)),
    ),
    row("torch_index_select", Move(index_select)),
];

const NAMES: AttributeNames = AttributeNames {
    window_axes: "offset_dims",
    collapsed_axes: "collapsed_slice_dims",
    operand_batch_axes: "operand_batching_dims",
    index_batch_axes: "start_indices_batching_dims",
    indexed_axes: "start_index_map",
};

/// `window` has the size of a window along each axis of the operand.
fn gather<'a>(node: &Node<'a>, window: &[Val<'a>]) -> Result<Operand<'a>> {
    let [mut x, indices] = node.inputs();
    let mut addressing = Addressing::read(node, indices, &NAMES)?;
    addressing.clamp(x, window);

    let mut indexed = Vec::new();
    let mut others = Vec::new();
    for (axis, start) in addressing.starts.iter().enumerate() {
        if start.is_some() {
            indexed.push(axis);
            continue;
        }
        if !is_same_size(window[axis], x.size(axis as i32)) {
            x = x.narrow(axis, 0, window[axis])?;
        }
        others.push(axis);
    }

    // The indexed axes are merged where the first of them is, which often spares a transpose.
    let merged_axis = indexed.first().copied().unwrap_or_default();
    let (before, after) = others.split_at(merged_axis);
    let mut rows = x.transpose(&[before, &indexed, after].concat());
    if indexed.len() != 1 {
        let mut sizes = rows.sizes()?;
        ensure!(
            sizes.len() == window.len(),
            "its operand has the wrong rank"
        );
        let merged: Vec<_> = sizes
            .drain(merged_axis..merged_axis + indexed.len())
            .collect();
        sizes.insert(merged_axis, node.cx.product(&merged));
        rows = rows.reshape_to(&sizes);
    }

    let positions = addressing.positions(x, &indexed, window);
    let mut axes: Vec<_> = others.iter().copied().map(Axis::Window).collect();
    axes.splice(merged_axis..merged_axis, positions.axes);
    let gathered = Labelled {
        value: rows.gather(positions.value, merged_axis as i32),
        axes,
    };
    let ordered = gathered.ordered_as(&addressing.layout);
    if gathered.axes == addressing.layout {
        return Ok(ordered.into());
    }
    Ok(ordered
        .reshape_to(&addressing.sizes_of(&addressing.layout, window))
        .into())
}

fn index_select<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let [x, indices] = node.inputs();
    let axis = node.axis("dim", x)?;
    let spec = GatherSpec {
        axis: Some(axis as i64),
        batch_dims: node.size("batch_dims")? as i32,
    };
    let indices = as_index(indices);
    let last = (x.size(axis as i32) - 1).cast(indices.dtype());
    Ok(gather::gather(x, indices.clamp(0, last), spec)?.into())
}
