//! Operators that rearrange, join, cut or repeat tensors.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::SliceMasks;
use tflc_ir::{Op, ensure};

use super::Node;
use super::integers::{axis_positions, elements, to_int32};
use super::lowering::{Lowering, binary, many, one};
use super::window::in_channels_last;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::movement;
use crate::builder::ops::slice::{SliceSpec, strided_slice};

pub const TABLE: &[Lowering] = &[
    one("Transpose", transpose),
    one("Concat", concat),
    many("Split", split),
    one("Slice", slice),
    binary("Tile", |x, repeats| movement::tile(x, to_int32(repeats))),
    one("DepthToSpace", depth_to_space),
    one("SpaceToDepth", space_to_depth),
    one("ReverseSequence", reverse_sequence),
    one("Trilu", triangle),
];

/// Moves one axis to another position, and keeps the order of the others.
pub fn move_axis(x: Val, from: i64, to: i64) -> Result<Val> {
    let mut permutation = Vec::from_iter(0..x.rank()?);
    let moved = permutation.remove(x.axis(from)?);
    permutation.insert(x.axis(to)?, moved);
    Ok(x.transpose(&permutation))
}

/// A matrix whose rows are the axes before `axis`.
pub fn flatten_at(x: Val, axis: usize) -> Result<Val> {
    let sizes = x.sizes()?;
    let (rows, columns) = sizes.split_at(axis);
    Ok(x.reshape_to(&[x.cx.product(rows), x.cx.product(columns)]))
}

fn transpose(node: Node) -> Result<Val> {
    let x = node.input(0);
    let reversed = (0..x.rank()?).rev().collect();
    let permutation: Vec<usize> = node.attr("perm", reversed);
    ensure!(
        permutation.len() == x.rank()?,
        "its perm does not fit the shape {}",
        x.shape()
    );
    Ok(x.transpose(&permutation))
}

fn concat(node: Node) -> Result<Val> {
    let mut parts = node.all_inputs();
    // PyTorch lets an empty vector be joined to a tensor of any rank.
    if parts.iter().any(|part| part.shape().rank() > Some(1)) {
        parts.retain(|part| part.shape().sizes() != Some(vec![0]));
    }
    let axis = parts[0].axis(node.required("axis")?)?;
    Ok(node.cx.concat(&parts, axis as i32))
}

fn split(node: Node) -> Result<Vec<Val>> {
    let x = node.input(0);
    let axis = x.axis(node.attr("axis", 0))?;
    let count = node.output_count();
    ensure!(
        node.attr("num_outputs", count) == count,
        "its num_outputs is not the number of its outputs"
    );
    if let Some(lengths) = node.ints_or_input("split", 1)
        && lengths.shape().elements() != Some(0)
    {
        return split_by_lengths(x, axis, to_int32(lengths), count);
    }
    let size = x.size(axis as i32);
    // From opset 18 on, the last part may be shorter.
    if node.opset < 18 || size.floor_mod(count).uniform() == Some(0.0) {
        return x.split(axis as i32, count);
    }
    split_into_chunks(x, axis, (size + (count - 1)) / count, count)
}

fn split_by_lengths<'a>(
    x: Val<'a>,
    axis: usize,
    lengths: Val<'a>,
    count: usize,
) -> Result<Vec<Val<'a>>> {
    // XNNPACK takes SPLIT but not SPLIT_V.
    let total = lengths
        .uniform()
        .map(|length| (length as usize).saturating_mul(count));
    if total.is_some() && total == x.shape().size(axis as i64) {
        return x.split(axis as i32, count);
    }
    x.cx.emit(Op::SplitV { count }, &[x, lengths, x.cx.size(axis)])
}

/// All of the `count` parts have this length, except that the last one takes what remains.
fn split_into_chunks<'a>(
    x: Val<'a>,
    axis: usize,
    length: Val<'a>,
    count: usize,
) -> Result<Vec<Val<'a>>> {
    let mut lengths = vec![length; count - 1];
    lengths.push(x.size(axis as i32) - length * (count - 1));
    split_by_lengths(x, axis, x.cx.vector(&lengths), count)
}

/// The elements of SplitToSequence's result, whose number has to be known at conversion time.
pub fn split_to_sequence(node: Node) -> Result<Vec<Val>> {
    let x = node.input(0);
    let axis = x.axis(node.attr("axis", 0))?;
    let keeps_axis = node.attr("keepdims", true);
    let split = node.optional_input(1);
    if let Some(lengths) = split
        && lengths.rank()? > 0
    {
        let count = lengths.static_size(0, "split")?;
        return split_by_lengths(x, axis, to_int32(lengths), count);
    }
    let length = split.map_or(Ok(1), |length| length.int("split"))?;
    ensure!(length > 0, "its split must be positive");
    let count = x.static_size(axis as i64, "input")?;
    let count = count.div_ceil(length as usize);
    ensure!(
        (1..=MAX_UNROLLED_STEPS).contains(&count),
        "it needs 1 to {MAX_UNROLLED_STEPS} parts, but has {count}"
    );
    if split.is_none() && !keeps_axis {
        return x.unstack(axis as i32, count);
    }
    split_into_chunks(x, axis, node.cx.size(length as usize), count)
}

fn slice(node: Node) -> Result<Val> {
    let cx = node.cx;
    let x = node.input(0);
    let rank = x.rank()?;
    let axes = match node.ints_or_input("axes", 3) {
        Some(axes) => axis_positions(axes, rank)?,
        None => {
            let count = node.ints_or_required_input("starts", 1).length("starts")?;
            (0..count.min(rank)).collect()
        }
    };
    let starts = one_for_each_axis(node.ints_or_required_input("starts", 1), &axes)?;
    let ends = one_for_each_axis(node.ints_or_required_input("ends", 2), &axes)?;
    let steps = match node.optional_input(4) {
        Some(steps) => one_for_each_axis(steps, &axes)?,
        None => vec![cx.int(1); axes.len()],
    };

    let mut begin = vec![cx.int(0); rank];
    let mut end = vec![cx.int(0); rank];
    let mut strides = vec![cx.int(1); rank];
    let all_axes = ((1u64 << rank) - 1) as u32;
    let mut masks = SliceMasks {
        begin: all_axes,
        end: all_axes,
        ..SliceMasks::default()
    };
    for (item, &axis) in axes.iter().enumerate() {
        strides[axis] = steps[item];
        let is_forward = steps[item].uniform().is_some_and(|step| step > 0.0);
        if !is_forward || starts[item].uniform() != Some(0.0) {
            begin[axis] = starts[item];
            masks.begin &= !(1 << axis);
        }
        if !is_forward || ends[item].uniform() != Some(i32::MAX.into()) {
            end[axis] = ends[item];
            masks.end &= !(1 << axis);
        }
    }
    let spec = SliceSpec {
        begin: cx.vector(&begin),
        end: cx.vector(&end),
        strides: cx.vector(&strides),
        masks,
    };
    strided_slice(x, &spec)
}

/// The elements of a list of bounds, whose own length may be known only at run time.
fn one_for_each_axis<'a>(mut list: Val<'a>, axes: &[usize]) -> Result<Vec<Val<'a>>> {
    if !list.shape().is_static() {
        list = list.reshape(&[axes.len() as i32]);
    }
    let bounds = elements(list, "bounds")?;
    ensure!(
        bounds.len() == axes.len(),
        "it needs a start, an end and a step for each axis"
    );
    Ok(bounds)
}

/// Whether the channels hold each block's pixels innermost, as in PyTorch, and not outermost.
fn has_pixels_innermost(node: Node) -> Result<bool> {
    node.choice("mode", &[("DCR", false), ("CRD", true)])
}

/// Reads the channels of an image as a matrix with this many rows, and transposes that.
fn transpose_channels<'a>(x: Val<'a>, rows: Val<'a>) -> Val<'a> {
    let channels = x.size(3).iota().reshape_to(&[rows, x.size(3) / rows]);
    x.gather(channels.transpose(&[1, 0]).flatten(), 3)
}

fn depth_to_space(node: Node) -> Result<Val> {
    let block: usize = node.required("blocksize")?;
    let is_crd = has_pixels_innermost(node)?;
    in_channels_last(node.input(0), |mut x| {
        let depth = x.size(3) / block.saturating_mul(block);
        if is_crd && depth.uniform() != Some(1.0) {
            x = transpose_channels(x, depth);
        }
        Ok(x.unary(Op::DepthToSpace { block }))
    })
}

fn space_to_depth(node: Node) -> Result<Val> {
    let block: usize = node.required("blocksize")?;
    let is_crd = has_pixels_innermost(node)?;
    in_channels_last(node.input(0), |x| {
        let y = x.unary(Op::SpaceToDepth { block });
        if is_crd && x.shape().size(3) != Some(1) {
            return Ok(transpose_channels(
                y,
                x.cx.size(block.saturating_mul(block)),
            ));
        }
        Ok(y)
    })
}

fn reverse_sequence(node: Node) -> Result<Val> {
    let [x, lengths] = node.inputs();
    let op = Op::ReverseSequence {
        seq_axis: x.axis(node.attr("time_axis", 0))? as i32,
        batch_axis: x.axis(node.attr("batch_axis", 1))? as i32,
    };
    Ok(x.binary(op, to_int32(lengths)))
}

/// Keeps the elements on and above, or on and below, the diagonal `k`.
fn triangle(node: Node) -> Result<Val> {
    let x = node.input(0);
    let k = node.optional_input(1).map_or(node.cx.int(0), to_int32);
    let diagonals = x.size(-1).iota() - x.size(-2).iota().expand_dims(1);
    let is_kept = if node.attr("upper", true) {
        diagonals.greater_equal(k.reshape(&[]))
    } else {
        diagonals.less_equal(k.reshape(&[]))
    };
    Ok(x.when(is_kept, 0))
}
