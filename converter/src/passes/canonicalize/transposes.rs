//! Merges transposes, and turns those that move no data into reshapes.
//!
//! A permutation is called an `order`: axis `i` of the result is axis `order[i]` of the input.

use tflc_ir::shape::product;
use tflc_ir::{Dim, Graph, Node, Op, Shape, Tensor};

use super::reshapes::reshaped;
use crate::rewrite::matching::{permutation, single_use_producer};
use crate::rewrite::{OrSkip, Patch, Skip, require};

/// `transpose(transpose(x))` becomes one TRANSPOSE, and one that keeps the order becomes `x`.
pub fn merge(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let outer_order = permutation(graph, root).or_skip()?;
    if outer_order.is_sorted() {
        return Ok(root.inputs[0].into());
    }
    let inner = graph.producer(root.inputs[0]).or_skip()?;
    let inner_order = permutation(graph, inner).or_skip()?;
    let composed: Vec<usize> = outer_order.iter().map(|&axis| inner_order[axis]).collect();
    Ok(transposed(inner.inputs[0].into(), &composed))
}

/// A TRANSPOSE that only moves axes of size 1 becomes a RESHAPE.
pub fn to_reshape(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let x = root.inputs[0];
    let order = permutation(graph, root).or_skip()?;
    require(moves_no_data(graph.shape(x), &order))?;
    reshaped(graph, x, graph.shape(root.outputs[0]))
}

/// `shape(transpose(x))` becomes the reordered shape of `x`, if only SHAPE needs the transpose.
pub fn shape_without_transpose(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let transpose = single_use_producer(graph, root.inputs[0]).or_skip()?;
    let order = permutation(graph, transpose).or_skip()?;
    let gather = Op::Gather {
        axis: 0,
        batch_dims: 0,
    };
    let shape = Patch::copy(root).with_operand(0, transpose.inputs[0]);
    Ok(shape.then(gather, axes_tensor(&order)))
}

/// `transpose(x, order)`, or `x` itself for the identity permutation.
pub fn transposed(x: Patch, order: &[usize]) -> Patch {
    if order.is_sorted() {
        return x;
    }
    x.then(Op::Transpose, axes_tensor(order))
}

pub fn axes_tensor(axes: &[usize]) -> Tensor {
    Tensor::vector(axes.iter().map(|&axis| axis as i32).collect())
}

/// Whether transposing a tensor of this shape only moves axes of size 1.
pub fn moves_no_data(shape: &Shape, order: &[usize]) -> bool {
    let Some(dims) = shape.dims() else {
        return false;
    };
    let long_axes = order.iter().filter(|&&axis| !dims[axis].is_one());
    long_axes.is_sorted()
}

/// A transpose without axes of size 1, in which axes that stay neighbours are merged.
///
/// For example, sizes `[2, 3, 4, 5]` with the order `[0, 2, 3, 1]` become sizes `[2, 3, 20]` with
/// the order `[0, 2, 1]`.
#[derive(PartialEq)]
pub struct MinimalTranspose {
    pub input_dims: Vec<Dim>,
    pub order: Vec<usize>,
}

impl MinimalTranspose {
    pub fn new(dims: &[Dim], mut full_order: Vec<usize>) -> Self {
        full_order.retain(|&axis| !dims[axis].is_one());

        // A run is a sequence of axes that are neighbours both in the input and in the result.
        let result_runs: Vec<&[usize]> = full_order
            .chunk_by(|&a, &b| a < b && dims[a + 1..b].iter().all(|dim| dim.is_one()))
            .collect();
        let mut input_runs = result_runs.clone();
        input_runs.sort_unstable();

        let mut input_dims = Vec::new();
        for run in &input_runs {
            input_dims.push(product(&dims[run[0]..=run[run.len() - 1]]));
        }
        let mut order = Vec::new();
        for run in &result_runs {
            order.push(input_runs.partition_point(|other| other < run));
        }
        Self { input_dims, order }
    }
}
