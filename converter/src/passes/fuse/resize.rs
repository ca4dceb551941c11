//! Recognizes the enlargement of channels-last images, which JAX writes one axis at a time: as a
//! gather for the nearest pixel, and as a matrix product for linear interpolation.

use tflc_ir::op::{Activation, Resize};
use tflc_ir::{Graph, Node, Op, Tensor, ValueId};

use crate::passes::canonicalize::transposes::transposed;
use crate::rewrite::matching::{constant_ints, is_float, permutation, single_use_producer};
use crate::rewrite::{OrSkip, Patch, Skip, require};

const HALF_PIXEL: Resize = Resize {
    align_corners: false,
    half_pixel_centers: true,
};

/// Larger weights are not compared with an interpolation matrix, because that would read them.
const MAX_MATRIX_ELEMENTS: usize = 1 << 17;
/// How far a weight may be off. JAX computes the positions of the pixels in float32.
const TOLERANCE: f64 = 5e-5;

/// The height and the width of a channels-last image.
fn image_size(graph: &Graph, image: ValueId) -> Option<[usize; 2]> {
    let shape = graph.shape(image);
    (shape.rank() == Some(4)).then_some([shape.size(1)?, shape.size(2)?])
}

fn size_operand(size: [usize; 2]) -> Tensor {
    Tensor::vector(size.map(|size| size as i32).to_vec())
}

/// Two gathers that repeat the rows and the columns become RESIZE_NEAREST_NEIGHBOR.
pub fn nearest(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(is_float(graph, root))?;
    let first = single_use_producer(graph, root.inputs[0]).or_skip()?;
    let axes = [first, root].map(|node| repeated_axis(graph, node));
    require(matches!(axes, [Some(1), Some(2)] | [Some(2), Some(1)]))?;
    let size = image_size(graph, root.outputs[0]).or_skip()?;
    Ok(Patch::from(first.inputs[0]).then(Op::ResizeNearest(HALF_PIXEL), size_operand(size)))
}

/// The axis of a GATHER that takes every element the same number of times, in their order.
fn repeated_axis(graph: &Graph, node: &Node) -> Option<i32> {
    let Op::Gather {
        axis,
        batch_dims: 0,
    } = node.op
    else {
        return None;
    };
    let size = graph.shape(node.inputs[0]).size(axis.into())?;
    let indices = constant_ints(graph, node.inputs[1])?;
    let repeats = indices.len().checked_div(size)?;
    let expected = (0..size as i64).flat_map(|index| std::iter::repeat_n(index, repeats));
    let is_vector = graph.shape(node.inputs[1]).rank() == Some(1);
    (is_vector && repeats > 0 && expected.eq(indices)).then_some(axis)
}

/// A dense layer over the height or the width, whose weights interpolate, becomes RESIZE_BILINEAR.
pub fn linear_along_axis(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(is_float(graph, root) && root.input(2).is_none())?;
    require(root.op.activation() == Activation::None)?;
    require(graph.shape(root.outputs[0]).rank() == Some(4))?;
    let transpose = graph.producer(root.inputs[0]).or_skip()?;
    let order = permutation(graph, transpose).or_skip()?;
    let [.., axis @ (1 | 2)] = order[..] else {
        return Err(Skip::NoMatch);
    };
    let image = transpose.inputs[0];
    let mut size = image_size(graph, image).or_skip()?;
    size[axis - 1] = interpolated_size(graph.constant(root.inputs[1]).or_skip()?).or_skip()?;
    let resized = Patch::from(image).then(Op::ResizeBilinear(HALF_PIXEL), size_operand(size));
    Ok(transposed(resized, &order))
}

/// The number of rows of a matrix that enlarges a vector by linear interpolation.
fn interpolated_size(weights: &Tensor) -> Option<usize> {
    let [outputs, inputs] = *weights.shape() else {
        return None;
    };
    if inputs < 2 || outputs <= inputs || weights.len() > MAX_MATRIX_ELEMENTS {
        return None;
    }
    let scale = inputs as f64 / outputs as f64;
    for (row, weights) in weights.values::<f32>().ok()?.chunks(inputs).enumerate() {
        let position = ((row as f64 + 0.5) * scale - 0.5).clamp(0.0, (inputs - 1) as f64);
        for (column, &weight) in weights.iter().enumerate() {
            let expected = (1.0 - (position - column as f64).abs()).max(0.0);
            let is_close = (f64::from(weight) - expected).abs() <= TOLERANCE;
            if !is_close {
                return None;
            }
        }
    }
    Some(outputs)
}

/// A bilinear resize of the height and one of the width become a single one.
pub fn merge_axes(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let first = single_use_producer(graph, root.inputs[0]).or_skip()?;
    require(root.op == Op::ResizeBilinear(HALF_PIXEL) && first.op == root.op)?;
    let before = image_size(graph, first.inputs[0]).or_skip()?;
    let between = image_size(graph, root.inputs[0]).or_skip()?;
    let after = image_size(graph, root.outputs[0]).or_skip()?;
    require(between == [after[0], before[1]] || between == [before[0], after[1]])?;
    Ok(Patch::copy(root).with_operand(0, first.inputs[0]))
}
