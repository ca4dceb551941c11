//! Operators that read or write elements by their indices. A negative index counts from the end.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, ensure};

use super::Node;
use super::integers::{to_int32, wrap_negative};
use super::lowering::{Lowering, many, one};
use super::reductions::reverse_order;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::gather::{self, GatherSpec, OutOfBounds};
use crate::builder::ops::logic::nonzero;
use crate::builder::ops::scatter::{ScatterKind, ScatterSpec, invert_permutation, scatter};
use crate::builder::ops::search::top_k;
use crate::builder::ops::segment::segment_reduce;

pub const TABLE: &[Lowering] = &[
    one("Gather", gather),
    one("GatherElements", gather_elements),
    one("GatherND", gather_nd),
    one("Scatter ScatterElements", scatter_elements),
    one("ScatterND", scatter_nd),
    one("TensorScatter", tensor_scatter),
    one("NonZero", |node| {
        Ok(nonzero(node.input(0)).transpose(&[1, 0]))
    }),
    one("Compress", compress),
    many("Unique", unique),
];

fn gather(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs();
    let axis = x.axis(node.attr("axis", 0))?;
    let indices = wrap_negative(indices, x.size(axis as i32));
    // More runtimes and delegates take a slice than a GATHER.
    if indices.shape().elements() == Some(1) && indices.constant().is_some() {
        let mut y = x.narrow(axis, indices.reshape(&[]), 1)?;
        if indices.rank()? == 0 {
            return Ok(y.squeeze(vec![axis as i32]));
        }
        for _ in 1..indices.rank()? {
            y = y.expand_dims(axis as i32);
        }
        return Ok(y);
    }
    let spec = GatherSpec {
        axis: Some(axis as i64),
        batch_dims: 0,
    };
    gather::gather(x, indices, spec)
}

/// The row-major position in `x` of the element that each index picks along `axis`.
fn element_positions<'a>(x: Val<'a>, indices: Val<'a>, axis: usize) -> Result<Val<'a>> {
    let sizes = x.sizes()?;
    ensure!(
        indices.rank()? == sizes.len(),
        "its input and its indices differ in rank"
    );
    let mut positions = wrap_negative(indices, sizes[axis]) * x.cx.product(&sizes[axis + 1..]);
    for other in 0..sizes.len() {
        if other != axis && indices.shape().size(other as i64) != Some(1) {
            let stride = x.cx.product(&sizes[other + 1..]);
            positions = positions + indices.indices_along(other)? * stride;
        }
    }
    Ok(positions)
}

fn gather_elements(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs();
    let positions = element_positions(x, indices, x.axis(node.attr("axis", 0))?)?;
    Ok(x.flatten().gather(positions, 0))
}

/// The coordinates in the last axis of `indices` as int32, for the axes of `x` from `first` on.
fn coordinates<'a>(x: Val<'a>, indices: Val<'a>, first: usize) -> Result<Val<'a>> {
    let depth = indices.static_size(-1, "indices")?;
    let sizes = x.sizes()?;
    ensure!(
        depth > 0 && first + depth <= sizes.len(),
        "indices of length {depth} do not fit the shape {}",
        x.shape()
    );
    Ok(wrap_negative(
        indices,
        x.cx.vector(&sizes[first..first + depth]),
    ))
}

fn gather_nd(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs();
    let batch_rank = node.attr("batch_dims", 0usize);
    ensure!(batch_rank < indices.rank()?, "it has too many batch axes");
    let own = coordinates(x, indices, batch_rank)?;
    // GATHER_ND has no batch axes, so each index also gets its own coordinates on those.
    let column = own.narrow(own.axis(-1)?, 0, 1)?.shape_vector();
    let mut columns = Vec::new();
    for axis in 0..batch_rank {
        columns.push(own.indices_along(axis)?.binary(Op::BroadcastTo, column));
    }
    columns.push(own);
    gather::gather_nd(x, node.cx.concat(&columns, -1), OutOfBounds::Error)
}

/// Writes `updates` as the node's `reduction` says.
fn write<'a>(node: Node<'a>, x: Val<'a>, indices: Val<'a>, updates: Val<'a>) -> Result<Val<'a>> {
    let kinds = [
        ("none", Some(ScatterKind::Replace)),
        ("add", Some(ScatterKind::Add)),
        ("mul", Some(ScatterKind::Mul)),
        ("max", Some(ScatterKind::Max)),
        ("min", Some(ScatterKind::Min)),
        ("mean", None),
    ];
    let kind = node.choice("reduction", &kinds)?;
    let spec = ScatterSpec {
        kind: kind.unwrap_or(ScatterKind::Add),
        out_of_bounds: OutOfBounds::Error,
    };
    let combined = scatter(x, indices, updates, spec)?;
    if kind.is_some() {
        return Ok(combined);
    }
    // The mean includes the element's old value.
    let one = x.scalar(1.0);
    let counts = scatter(one.fill_like(x), indices, one.fill_like(updates), spec)?;
    Ok(if x.dtype().is_float() {
        combined / counts
    } else {
        combined.floor_div(counts)
    })
}

fn scatter_elements(node: Node) -> Result<Val> {
    let [x, indices, updates] = node.inputs();
    let positions = element_positions(x, indices, x.axis(node.attr("axis", 0))?)?;
    let flat = write(node, x.flatten(), positions.flatten(), updates.flatten())?;
    Ok(flat.reshape_like(x))
}

fn scatter_nd(node: Node) -> Result<Val> {
    let [x, indices, updates] = node.inputs();
    let coordinates = coordinates(x, indices, 0)?;
    if coordinates.rank()? == 1 {
        return write(node, x, coordinates.expand_dims(0), updates.expand_dims(0));
    }
    write(node, x, coordinates, updates)
}

/// Writes each sample's new keys or values into its cache, from that sample's write index on.
fn tensor_scatter(node: Node) -> Result<Val> {
    let [cache, update] = node.inputs();
    let axis = cache.axis(node.attr("axis", -2))?;
    let mut indices = update.indices_along(axis)?;
    if let Some(starts) = node.optional_input(2) {
        indices = indices + to_int32(starts).along_axis(0, cache.rank()?);
    }
    if node.choice("mode", &[("linear", false), ("circular", true)])? {
        indices = indices.floor_mod(cache.size(axis as i32));
    }
    let indices = indices.binary(Op::BroadcastTo, update.shape_vector());
    let positions = element_positions(cache, indices, axis)?.flatten();
    let flat = write(node, cache.flatten(), positions, update.flatten())?;
    Ok(flat.reshape_like(cache))
}

fn compress(node: Node) -> Result<Val> {
    let [x, condition] = node.inputs();
    let kept = nonzero(condition).flatten();
    Ok(match node.optional("axis") {
        Some(axis) => x.gather(kept, x.axis(axis)? as i32),
        None => x.flatten().gather(kept, 0),
    })
}

/// Gives the distinct elements, where each first occurs, which of them each element is, and how
/// often each occurs.
fn unique(node: Node) -> Result<Vec<Val>> {
    // Only a vector's axis may be named, since the kernel compares no slices.
    if node.input(0).rank()? == 1 {
        node.ignore(&["axis"]);
    }
    let x = node.input(0).flatten();
    let found = node.cx.emit(Op::Unique(DType::I32), &[x])?;
    let mut values = found[0];
    let mut inverse = found[1];
    let count = values.size(0);
    if node.attr("sorted", true) {
        let order = top_k(reverse_order(values), count)?.indices;
        values = values.gather(order, 0);
        inverse = invert_permutation(order).gather(inverse, 0);
    }
    let firsts = segment_reduce(Reduce::Min, x.size(0).iota(), inverse, count);
    let counts = segment_reduce(Reduce::Sum, node.cx.int(1).fill_like(x), inverse, count);
    let [firsts, inverse, counts] = [firsts, inverse, counts].map(|list| list.cast(DType::I64));
    Ok(vec![values, firsts, inverse, counts])
}
