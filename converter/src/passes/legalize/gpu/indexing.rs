//! Expresses indexing in the one GATHER that the GPU delegate has: by a vector, along one axis.

use tflc_ir::contract::gpu::MAX_RANK;
use tflc_ir::op::{Binary, Compare, Reduce};
use tflc_ir::{DType, Node, Op, ValueId};

use super::movement::{pad_amounts, pad_axis_by_concat, parts_within};
use crate::passes::legalize::emit::ISOLATED_AXIS;
use crate::passes::legalize::legalizer::{Legalizer, Replacement};
use crate::passes::legalize::slices::{self, AxisRange};

/// The most elements of a constant of indices that a pattern makes.
const MAX_INDICES: usize = 1 << 22;

/// Replaces a GATHER of one constant index, such as a loop's read of one step, by a slice.
pub fn single_slice(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let Op::Gather {
        axis,
        batch_dims: 0,
    } = node.op
    else {
        return None;
    };
    let x = node.inputs[0];
    let &[index] = &ctx.constant_ints(node.inputs[1])?[..] else {
        return None;
    };
    let index = usize::try_from(index).ok()?;
    let axis = ctx.axis_of(x, axis.into())?;
    let part = *parts_within(ctx, x, axis, index..index + 1)?.first()?;
    ctx.reshape_to_result(part, node)
}

/// Flattens the indices. Batch dimensions become offsets into a table that holds all batches.
pub fn gather(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let Op::Gather { axis, batch_dims } = node.op else {
        return None;
    };
    let x = node.inputs[0];
    let axis = ctx.axis_of(x, axis.into())?;
    let indices = ctx.cast(node.inputs[1], DType::I32)?;
    if batch_dims == 0 {
        let gathered = gather_by_vector(ctx, x, indices, axis)?;
        return ctx.reshape_to_result(gathered, node);
    }

    let batch_dims = ctx
        .axis_of(indices, batch_dims.into())
        .or(ctx.rank(indices))?;
    let sizes = ctx.sizes(x)?;
    let batches: usize = sizes[..batch_dims].iter().product();
    let blocks: usize = sizes[..axis].iter().product();
    if blocks > MAX_INDICES {
        return None;
    }
    let per_batch = ctx.shape(indices).elements()?.checked_div(batches)?;
    let indices = ctx.reshape(indices, [1, batches, 1, per_batch])?;
    let offsets = ctx.ints((0..blocks).map(|block| block * sizes[axis]))?;
    let offsets = ctx.reshape(offsets, [1, batches, blocks / batches, 1])?;
    let rows = ctx.op(Op::ADD, &[indices, offsets])?;
    let gathered = gather_rows(ctx, x, axis + 1, rows)?;
    ctx.reshape_to_result(gathered, node)
}

fn gather_by_vector(
    ctx: &mut Legalizer,
    x: ValueId,
    indices: ValueId,
    axis: usize,
) -> Option<ValueId> {
    let count = ctx.shape(indices).elements()?;
    let indices = ctx.reshape(indices, [count])?;
    if ctx.rank(x)? <= MAX_RANK {
        return ctx.gather(x, indices, axis);
    }
    ctx.along_axis(x, axis, |ctx, isolated| {
        ctx.gather(isolated, indices, ISOLATED_AXIS)
    })
}

/// Gathers from `x` as a matrix whose rows are its first `row_axes` axes together.
fn gather_rows(ctx: &mut Legalizer, x: ValueId, row_axes: usize, rows: ValueId) -> Option<ValueId> {
    let sizes = ctx.sizes(x)?;
    let (leading, trailing) = sizes.split_at_checked(row_axes)?;
    let matrix_sizes: [usize; 2] = [leading.iter().product(), trailing.iter().product()];
    let matrix = ctx.reshape(x, matrix_sizes)?;
    gather_by_vector(ctx, matrix, rows, 0)
}

pub fn gather_nd(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let &[x, indices] = &node.inputs[..] else {
        return None;
    };
    let depth = ctx.shape(indices).size(-1)?;
    let sizes = ctx.sizes(x)?;
    let rows = row_offsets(ctx, indices, sizes.get(..depth)?)?;
    let gathered = gather_rows(ctx, x, depth, rows)?;
    ctx.reshape_to_result(gathered, node)
}

/// The row-major offset of each coordinate in the last axis of `indices`, in axes of these sizes.
fn row_offsets(ctx: &mut Legalizer, indices: ValueId, sizes: &[usize]) -> Option<ValueId> {
    let depth = sizes.len();
    let count = ctx.shape(indices).elements()?.checked_div(depth)?;
    let indices = ctx.cast(indices, DType::I32)?;
    let coordinates = ctx.reshape(indices, [1, 1, count, depth])?;
    if depth == 1 {
        return Some(coordinates);
    }
    let strides = ctx.ints((1..=depth).map(|axis| sizes[axis..].iter().product::<usize>()))?;
    let terms = ctx.op(Op::MUL, &[coordinates, strides])?;
    let last_axis = ctx.ints([3])?;
    let sum = Op::Reduce {
        kind: Reduce::Sum,
        keep_dims: true,
    };
    ctx.op(sum, &[terms, last_axis])
}

/// Computes a SCATTER_ND to distinct constant places as a GATHER from the updates and a zero.
pub fn constant_scatter(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let &[indices, updates, _] = &node.inputs[..] else {
        return None;
    };
    let sizes = ctx.sizes(node.outputs[0])?;
    let (indexed, kept) = sizes.split_at_checked(ctx.shape(indices).size(-1)?)?;
    let row_count = indexed.iter().product();
    if !ctx.is_constant(indices) || row_count > MAX_INDICES {
        return None;
    }
    let targets = row_offsets(ctx, indices, indexed)?;
    let targets = ctx.constant_ints(targets)?;
    let zero_row = targets.len();
    let mut sources = vec![zero_row; row_count];
    for (source, &target) in targets.iter().enumerate() {
        let slot = sources.get_mut(usize::try_from(target).ok()?)?;
        if std::mem::replace(slot, source) != zero_row {
            return None;
        }
    }
    let rows = ctx.reshape(updates, [targets.len(), kept.iter().product()])?;
    let zero = ctx.scalar_like(updates, 0.0)?;
    let table = pad_axis_by_concat(ctx, rows, 0, [0, 1], zero)?;
    let sources = ctx.ints(sources)?;
    let scattered = ctx.gather(table, sources, 0)?;
    ctx.reshape_to_result(scattered, node)
}

/// Computes a MIRROR_PAD of any kind and type by gathering along each axis.
pub fn mirror_pad(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let Op::MirrorPad { symmetric } = node.op else {
        return None;
    };
    let mut x = node.inputs[0];
    let sizes = ctx.sizes(x)?;
    let skipped = usize::from(!symmetric);
    for (axis, [before, after]) in pad_amounts(ctx, node)?.into_iter().enumerate() {
        if before + after == 0 {
            continue;
        }
        let size = sizes[axis];
        if size > MAX_INDICES {
            return None;
        }
        let end = size.checked_sub(skipped)?;
        let leading = (skipped..before + skipped).rev();
        let trailing = (end.checked_sub(after)?..end).rev();
        let indices = ctx.ints(leading.chain(0..size).chain(trailing))?;
        x = gather_by_vector(ctx, x, indices, axis)?;
    }
    Some(vec![x])
}

/// Computes a SLICE whose position is known only at run time by gathering along each cut axis.
pub fn computed_slice(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let &[mut x, begin, _] = &node.inputs[..] else {
        return None;
    };
    if ctx.is_constant(begin) {
        return None;
    }
    let sizes = ctx.sizes(x)?;
    for (axis, count) in ctx.sizes(node.outputs[0])?.into_iter().enumerate() {
        if count != sizes[axis] {
            let start = element(ctx, begin, axis)?;
            let steps = iota(ctx, count)?;
            let indices = ctx.op(Op::ADD, &[steps, start])?;
            x = gather_by_vector(ctx, x, indices, axis)?;
        }
    }
    Some(vec![x])
}

/// Computes any DYNAMIC_UPDATE_SLICE by stretching the update over the whole tensor, and selecting.
pub fn update_by_select(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let &[x, mut update, starts] = &node.inputs[..] else {
        return None;
    };
    let sizes = ctx.sizes(x)?;
    let mut is_updated = None;
    for (axis, length) in ctx.sizes(update)?.into_iter().enumerate() {
        if length == sizes[axis] {
            continue;
        }
        let start = element(ctx, starts, axis)?;
        let start = clamp_index(ctx, start, sizes[axis] - length)?;
        let positions = iota(ctx, sizes[axis])?;
        let offsets = ctx.op(Op::SUB, &[positions, start])?;
        let sources = clamp_index(ctx, offsets, length.checked_sub(1)?)?;
        update = gather_by_vector(ctx, update, sources, axis)?;

        let mut mask_sizes = vec![1; sizes.len()];
        mask_sizes[axis] = sizes[axis];
        let is_inside = ctx.op(Compare::Equal, &[offsets, sources])?;
        let is_inside = ctx.reshape(is_inside, mask_sizes)?;
        is_updated = Some(match is_updated {
            Some(so_far) => ctx.op(Binary::LogicalAnd, &[so_far, is_inside])?,
            None => is_inside,
        });
    }
    match is_updated {
        Some(mask) => ctx.emit(Op::SelectV2, &[mask, update, x]),
        None => Some(vec![update]),
    }
}

/// One element of a vector of positions, as an int32 vector.
fn element(ctx: &mut Legalizer, vector: ValueId, index: usize) -> Option<ValueId> {
    let vector = ctx.cast(vector, DType::I32)?;
    slices::slice(ctx, vector, &[AxisRange::contiguous(index, 1)])
}

fn iota(ctx: &mut Legalizer, count: usize) -> Option<ValueId> {
    if count > MAX_INDICES {
        return None;
    }
    ctx.ints(0..count)
}

fn clamp_index(ctx: &mut Legalizer, index: ValueId, highest: usize) -> Option<ValueId> {
    let raised = ctx.with_scalar(Binary::Maximum, index, 0.0)?;
    ctx.with_scalar(Binary::Minimum, raised, highest as f64)
}
