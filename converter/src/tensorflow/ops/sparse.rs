//! Operators on sparse tensors, which TensorFlow passes as their indices, values and shape.

use tflc_ir::op::{Binary, Reduce};
use tflc_ir::{DType, ensure};

use super::lowering::{Lowering, many, one};
use super::node::Node;
use super::segments::count_values;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::ctc::{self, GreedySpec};
use crate::builder::ops::gather::OutOfBounds;
use crate::builder::ops::matmul::MatMulSpec;
use crate::builder::ops::scatter::{ScatterKind, ScatterSpec, scatter};
use crate::builder::ops::segment::Rows;
use crate::builder::ops::sparse::{self, Sparse};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    many("SparseReshape", "Arithmetic on the indices", reshape),
    many("SparseReorder", "TOPK_V2 and GATHER", |node| {
        let sorted = sparse::reorder(read_sparse(node))?;
        Ok(vec![sorted.indices, sorted.values])
    }),
    many(
        "SparseFillEmptyRows",
        "CONCATENATION, TOPK_V2 and GATHER",
        |node| {
            let filled = sparse::fill_empty_rows(read_sparse(node), node.input(3))?;
            let indices = filled.indices;
            Ok(vec![
                indices,
                filled.values,
                filled.was_empty,
                filled.new_positions,
            ])
        },
    ),
    many(
        "SparseSplit",
        "As SparseSlice. The axis must be constant.",
        split,
    ),
    many(
        "SparseAdd",
        "As SparseConcat, then UNIQUE and UNSORTED_SEGMENT_SUM",
        |node| {
            let sum = sparse::add(read_sparse(node), read_sparse_from(node, 3), node.input(6))?;
            Ok(results(sum))
        },
    ),
    one(
        "SparseSoftmax",
        "UNIQUE, segment reductions and EXP",
        |node| sparse::softmax(read_sparse(node)),
    ),
    many("SparseSlice", "WHERE and GATHER", |node| {
        let [start, sizes] = node.inputs_from(3);
        Ok(results(sparse::slice(read_sparse(node), start, sizes)))
    }),
    many(
        "SparseConcat",
        "CONCATENATION, then as SparseReorder",
        concat,
    ),
    one(
        "SparseTensorDenseMatMul",
        "GATHER, MUL and UNSORTED_SEGMENT_SUM",
        matmul,
    ),
    one("SparseTensorDenseAdd", "SCATTER_ND and ADD", add_to_dense),
    one("SparseDenseCwiseAdd", "GATHER_ND and ADD", |node| {
        sparse::combine_with_dense(Binary::Add, read_sparse(node), node.input(3))
    }),
    one("SparseDenseCwiseMul", "GATHER_ND and MUL", |node| {
        sparse::combine_with_dense(Binary::Mul, read_sparse(node), node.input(3))
    }),
    one("SparseDenseCwiseDiv", "GATHER_ND and DIV", |node| {
        sparse::combine_with_dense(Binary::Div, read_sparse(node), node.input(3))
    }),
    one(
        "SparseReduceSum",
        "UNSORTED_SEGMENT_SUM. The axes must be constant.",
        |node| reduce(node, Reduce::Sum),
    ),
    one(
        "SparseReduceMax",
        "UNSORTED_SEGMENT_MAX. The axes must be constant.",
        |node| reduce(node, Reduce::Max),
    ),
    one("SparseBincount", "UNSORTED_SEGMENT_SUM", bincount),
    many(
        "CTCGreedyDecoder",
        "ARG_MAX, comparisons, WHERE and GATHER",
        ctc_greedy_decode,
    ),
];

/// The tensor in the first three operands.
fn read_sparse(node: Node) -> Sparse {
    read_sparse_from(node, 0)
}

fn read_sparse_from(node: Node, first: usize) -> Sparse {
    let [indices, values, shape] = node.inputs_from(first);
    Sparse {
        indices,
        values,
        shape,
    }
}

pub fn results(x: Sparse) -> Vec<Val> {
    vec![x.indices, x.values, x.shape]
}

/// This operator neither takes nor gives the values.
fn reshape(node: Node) -> Result<Vec<Val>> {
    let [indices, shape, new_shape] = node.inputs();
    let x = Sparse {
        indices,
        values: node.cx.absent(),
        shape,
    };
    let reshaped = sparse::reshape(x, new_shape)?;
    Ok(vec![reshaped.indices, reshaped.shape])
}

/// The results are in the same order as the operands of [`concat`].
fn split(node: Node) -> Result<Vec<Val>> {
    let axis = node.input(0).int("axis")?;
    let parts = sparse::split(read_sparse_from(node, 1), axis, node.required("num_split")?)?;
    Ok(sparse::by_component(&parts))
}

/// The operands are all the indices, then all the values, and then all the shapes.
fn concat(node: Node) -> Result<Vec<Val>> {
    let count = node.all_inputs().len() / 3;
    let mut parts = Vec::new();
    for part in 0..count {
        parts.push(Sparse {
            indices: node.input(part),
            values: node.input(count + part),
            shape: node.input(2 * count + part),
        });
    }
    let joined = sparse::concat(&parts, node.required("concat_dim")?)?;
    Ok(results(joined))
}

fn matmul(node: Node) -> Result<Val> {
    if node.input(3).dtype() == DType::Complex64 {
        let cause = "its matrices hold complex values";
        return Err(Refusal::unsupported(cause, "use real matrices"));
    }
    let spec = MatMulSpec {
        transpose_a: node.attr("adjoint_a", false),
        transpose_b: node.attr("adjoint_b", false),
    };
    sparse::matmul(read_sparse(node), node.input(3), spec)
}

fn add_to_dense(node: Node) -> Result<Val> {
    let x = read_sparse(node);
    let spec = ScatterSpec {
        kind: ScatterKind::Add,
        out_of_bounds: OutOfBounds::Error,
    };
    scatter(node.input(3), x.indices, x.values, spec)
}

fn reduce(node: Node, kind: Reduce) -> Result<Val> {
    let axes = node.input(3).ints("axes")?;
    sparse::reduce(
        kind,
        read_sparse(node),
        &axes,
        node.attr("keep_dims", false),
    )
}

fn bincount(node: Node) -> Result<Val> {
    let x = read_sparse(node);
    let rank = x.shape.length("shape")?;
    ensure!(matches!(rank, 1 | 2), "it takes a vector or a matrix");
    let [bins, weights] = node.inputs_from(3);
    let rows = (rank == 2).then(|| Rows {
        ids: x.coordinates(0),
        count: x.shape.element(0).to_i32(),
    });
    count_values(node, [x.values, bins, weights], rows)
}

/// The last result is the negated score.
fn ctc_greedy_decode(node: Node) -> Result<Vec<Val>> {
    let spec = GreedySpec {
        blank: node.attr("blank_index", -1),
        merge_repeats: node.attr("merge_repeated", false),
    };
    let decoded = ctc::greedy_decode(node.input(0), node.input(1), spec)?;
    Ok([results(decoded.labels), vec![-decoded.score]].concat())
}
