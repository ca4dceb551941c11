//! Operators that read and write elements by their indices.

use tflc_ir::Op;

use super::lowering::{Lowering, many, one, unary};
use super::movement::read_slice_spec;
use super::node::Node;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::gather::{self, GatherSpec, OutOfBounds};
use crate::builder::ops::scatter::{self, ScatterKind, ScatterSpec};
use crate::builder::ops::slice::update_strided_slice;

pub const TABLE: &[Lowering] = &[
    one(
        "GatherV2 Gather ResourceGather",
        "GATHER. The axis must be constant.",
        gather,
    ),
    one("GatherNd ResourceGatherNd", "GATHER_ND", |node| {
        gather::gather_nd(node.input(0), node.input(1), read_policy(node)?)
    }),
    one("ScatterNd", "SCATTER_ND", |node| {
        let [indices, updates, shape] = node.inputs();
        scatter::scatter_nd(indices, updates, shape.to_i32(), read_policy(node)?)
    }),
    one(
        "TensorScatterAdd ScatterNdNonAliasingAdd",
        "SCATTER_ND and ADD",
        |node| scatter(node, ScatterKind::Add),
    ),
    one("TensorScatterSub", "SCATTER_ND and SUB", |node| {
        scatter(node, ScatterKind::Sub)
    }),
    one(
        "TensorScatterUpdate",
        "CONCATENATION and GATHER. Of several writes to an element, the last wins.",
        |node| scatter(node, ScatterKind::Replace),
    ),
    one(
        "TensorScatterMax",
        "CONCATENATION and UNSORTED_SEGMENT_MAX",
        |node| scatter(node, ScatterKind::Max),
    ),
    one(
        "TensorScatterMin",
        "CONCATENATION and UNSORTED_SEGMENT_MIN",
        |node| scatter(node, ScatterKind::Min),
    ),
    one(
        "ResourceScatterMul ScatterMul",
        "UNSORTED_SEGMENT_PROD, MUL and ASSIGN_VARIABLE",
        |node| scatter(node, ScatterKind::Mul),
    ),
    one(
        "ResourceScatterDiv ScatterDiv",
        "UNSORTED_SEGMENT_PROD, DIV and ASSIGN_VARIABLE",
        |node| scatter(node, ScatterKind::Div),
    ),
    one(
        "TensorStridedSliceUpdate ResourceStridedSliceAssign StridedSliceAssign",
        "As TensorScatterUpdate",
        |node| update_strided_slice(node.input(0), node.input(4), &read_slice_spec(node)),
    ),
    one("XlaDynamicUpdateSlice", "DYNAMIC_UPDATE_SLICE", |node| {
        let [x, update, start] = node.inputs();
        let operands = [x, update, start.to_i32()];
        Ok(node.cx.op(Op::DynamicUpdateSlice, &operands))
    }),
    one("SparseToDense", "SPARSE_TO_DENSE", |node| {
        let [indices, shape, values, default] = node.inputs();
        scatter::sparse_to_dense(indices, shape, values, default)
    }),
    unary(
        "InvertPermutation",
        "SCATTER_ND",
        scatter::invert_permutation,
    ),
    many(
        "DynamicPartition",
        "WHERE and GATHER_ND for each part",
        partition,
    ),
    one(
        "DynamicStitch ParallelDynamicStitch",
        "As TensorScatterUpdate",
        stitch,
    ),
];

fn gather(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs();
    let mut spec = GatherSpec {
        axis: None,
        batch_dims: node.attr("batch_dims", 0),
    };
    if let Some(axis) = node.optional_input(2) {
        spec.axis = Some(axis.to_i32().int("axis")?);
    }
    gather::gather(x, indices, spec)
}

fn read_policy(node: Node) -> Result<OutOfBounds> {
    match node.choice("bad_indices_policy", &["DEFAULT", "ERROR", "IGNORE", ""])? {
        "IGNORE" => Ok(OutOfBounds::Ignore),
        _ => Ok(OutOfBounds::Error),
    }
}

fn scatter(node: Node, kind: ScatterKind) -> Result<Val> {
    let [x, indices, updates] = node.inputs();
    let spec = ScatterSpec {
        kind,
        out_of_bounds: read_policy(node)?,
    };
    scatter::scatter(x, indices, updates, spec)
}

fn partition(node: Node) -> Result<Vec<Val>> {
    let [x, parts] = node.inputs();
    gather::partition(x, parts, node.required("num_partitions")?)
}

/// The operands are all the indices, and then all the values.
fn stitch(node: Node) -> Result<Val> {
    let inputs = node.all_inputs();
    let (indices, values) = inputs.split_at(inputs.len() / 2);
    scatter::stitch(indices, values)
}
