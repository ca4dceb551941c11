//! An orthogonal matrix that spreads each of 32 channels evenly over all of them, and the ways to
//! apply it: to constant rows, and with operators.

use rayon::prelude::*;
use tflc_ir::op::Dense;
use tflc_ir::{DType, Graph, NodeId, Op, Origin, Tensor, ValueId};
use tflc_runtime::{Matrix, Wanted, matmul};

use crate::Result;
use crate::roles::add_named;
use crate::weights::PARALLEL_CHUNK;

/// A larger block would spread an outlier further, but costs more multiply-adds for each element.
pub const BLOCK: usize = 32;
/// Random signs for the channels. Without them, an offset on all channels would gather in one.
const SIGNS: u32 = 0x9E37_79B9;

/// The matrix `R` of Sylvester's construction, with [`SIGNS`] on its rows. A row `x` becomes `x R`.
fn entry(row: usize, column: usize) -> f32 {
    let flips = (row & column).count_ones() + (SIGNS >> row & 1);
    let magnitude = (BLOCK as f32).sqrt().recip();
    if flips.is_multiple_of(2) {
        magnitude
    } else {
        -magnitude
    }
}

fn matrix(direction: Direction) -> Vec<f32> {
    let indices = 0..BLOCK * BLOCK;
    let entries = indices.map(|index| match direction {
        // A dense layer multiplies by the transpose of its weights.
        Direction::Forward => entry(index % BLOCK, index / BLOCK),
        Direction::Back => entry(index / BLOCK, index % BLOCK),
    });
    entries.collect()
}

#[derive(Clone, Copy)]
pub enum Direction {
    Forward,
    Back,
}

/// Rotates each block of consecutive values.
pub fn rotate(values: &mut [f32]) {
    let weights = matrix(Direction::Forward);
    values.par_chunks_mut(PARALLEL_CHUNK).for_each(|chunk| {
        let blocks = chunk.to_vec();
        let left = Matrix::new(&blocks, blocks.len() / BLOCK, BLOCK);
        let right = Matrix::new(&weights, BLOCK, BLOCK).transposed();
        matmul(left, right, Wanted::All, chunk);
    });
}

/// The operators that rotate a value.
pub struct Rotated {
    pub layer: NodeId,
    pub result: ValueId,
}

/// Adds a dense layer that rotates each block of a value, and a reshape to the value's shape.
pub fn add_rotation(
    graph: &mut Graph,
    value: ValueId,
    direction: Direction,
    name: String,
) -> Result<Rotated> {
    let weights = graph.add_constant(Tensor::from_vec(&[BLOCK, BLOCK], matrix(direction))?);
    // Without `keep_dims`, the layer reads its input as rows of one block each.
    let dense = Op::FullyConnected(Dense::default());
    let operands = [value, weights, ValueId::ABSENT];
    let layer = graph.apply(dense, &operands, Origin::new(format!("{name}/blocks")))?;
    let operands = [
        graph.node(layer).outputs[0],
        add_shape(graph, value, &name)?,
    ];
    let types = vec![graph.ty(value).clone()];
    let reshape = graph.add_node(Op::Reshape, &operands, types, Origin::new(name));
    Ok(Rotated {
        layer,
        result: graph.node(reshape).outputs[0],
    })
}

/// The shape of a value. XNNPACK takes only a constant, which can leave one size open.
fn add_shape(graph: &mut Graph, value: ValueId, name: &str) -> Result<ValueId> {
    if let Some(dims) = graph.shape(value).dims()
        && dims.iter().filter(|dim| dim.known().is_none()).count() <= 1
    {
        let sizes = dims
            .iter()
            .map(|dim| dim.known().map_or(-1, |size| size as i32));
        let sizes = Tensor::vector(sizes.collect());
        return Ok(graph.add_constant(sizes));
    }
    add_named(
        graph,
        Op::Shape(DType::I32),
        &[value],
        format!("{name}/shape"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_is_spread_evenly_and_keeps_its_power() {
        let mut values = [0.0; 2 * BLOCK];
        values[BLOCK + 5] = 8.0;
        rotate(&mut values);
        assert_eq!(values[..BLOCK], [0.0; BLOCK]);
        assert!(values[BLOCK..].iter().all(|x| (x * x - 2.0).abs() < 1e-5));
    }
}
