//! Expresses repeating, padding and updating in the tiles and concatenations of the GPU delegate.

use tflc_ir::contract::gpu::MAX_RANK;
use tflc_ir::{DType, Node, Op, ValueId};

use super::with_leading_ones;
use crate::passes::legalize::legalizer::{Legalizer, Replacement};
use crate::passes::legalize::slices::{self, AxisRange};

pub fn drop_empty_parts(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let mut parts = node.inputs.to_vec();
    parts.retain(|&part| ctx.shape(part).elements() != Some(0));
    if parts.is_empty() || parts.len() == node.inputs.len() {
        return None;
    }
    ctx.emit(node.op.clone(), &parts)
}

/// Computes BROADCAST_TO and FILL by one TILE, which takes booleans only as integers.
pub fn tile(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let source = match node.op {
        Op::Fill => node.inputs[1],
        _ => node.inputs[0],
    };
    let result_sizes = ctx.sizes(node.outputs[0])?;
    if result_sizes.len() > MAX_RANK {
        return None;
    }
    let sizes = with_leading_ones(&ctx.sizes(source)?, result_sizes.len());
    let mut multiples = Vec::new();
    for (&wanted, &size) in result_sizes.iter().zip(&sizes) {
        multiples.push(wanted.checked_div(size)?);
    }
    let multiples = ctx.ints(multiples)?;

    let dtype = ctx.dtype(source);
    let mut x = ctx.reshape(source, sizes)?;
    if dtype == DType::Bool {
        x = ctx.cast(x, DType::I32)?;
    }
    let tiled = ctx.op(Op::Tile, &[x, multiples])?;
    ctx.emit(Op::Cast(dtype), &[tiled])
}

/// The amounts before and after each axis that a padding operator adds.
pub fn pad_amounts(ctx: &Legalizer, node: &Node) -> Option<Vec<[usize; 2]>> {
    let mut amounts = Vec::new();
    for &[before, after] in ctx.constant_ints(node.inputs[1])?.as_chunks().0 {
        amounts.push([before.try_into().ok()?, after.try_into().ok()?]);
    }
    Some(amounts)
}

/// Pads a tensor of a lower rank with four axes.
pub fn pad_as_image(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let own_amounts = pad_amounts(ctx, node)?;
    let mut amounts = vec![[0, 0]; MAX_RANK.checked_sub(own_amounts.len())?];
    amounts.extend(own_amounts);
    let mut inputs = node.inputs.clone();
    inputs[0] = ctx.raise_rank(inputs[0], MAX_RANK)?;
    inputs[1] = ctx.paddings(&amounts)?;
    let padded = ctx.op(node.op.clone(), &inputs)?;
    ctx.reshape_to_result(padded, node)
}

/// Pads with values of any type, which may be computed.
pub fn pad_by_concat(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let mut x = node.inputs[0];
    if ctx.rank(x)? > MAX_RANK {
        return None;
    }
    let value = match node.input(2) {
        Some(value) => ctx.reshape(value, [0_usize; 0])?,
        None => ctx.scalar_like(x, 0.0)?,
    };
    for (axis, amounts) in pad_amounts(ctx, node)?.into_iter().enumerate() {
        x = pad_axis_by_concat(ctx, x, axis, amounts, value)?;
    }
    Some(vec![x])
}

pub fn pad_axis_by_concat(
    ctx: &mut Legalizer,
    x: ValueId,
    axis: usize,
    [before, after]: [usize; 2],
    value: ValueId,
) -> Option<ValueId> {
    let mut sizes = ctx.sizes(x)?;
    let mut parts = vec![x];
    if before > 0 {
        sizes[axis] = before;
        parts.insert(0, ctx.broadcast(value, &sizes)?);
    }
    if after > 0 {
        sizes[axis] = after;
        parts.push(ctx.broadcast(value, &sizes)?);
    }
    ctx.op(Op::Concat { axis: axis as i32 }, &parts)
}

/// Computes a DYNAMIC_UPDATE_SLICE at a constant position, which cuts only one axis, by joining
/// what comes before the update, the update, and what comes after it.
///
/// An unrolled loop collects its steps by a chain of these, which ends as one concatenation.
pub fn update_by_concat(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let &[x, update, starts] = &node.inputs[..] else {
        return None;
    };
    let starts = ctx.constant_ints(starts)?;
    let sizes = ctx.sizes(x)?;
    let update_sizes = ctx.sizes(update)?;
    let mut cut_axes = (0..sizes.len()).filter(|&axis| sizes[axis] != update_sizes[axis]);
    let Some(axis) = cut_axes.next() else {
        return Some(vec![update]);
    };
    if cut_axes.next().is_some() {
        return None;
    }
    let start = starts[axis].clamp(0, (sizes[axis] - update_sizes[axis]) as i64) as usize;
    let mut parts = parts_within(ctx, x, axis, 0..start)?;
    parts.push(update);
    parts.extend(parts_within(
        ctx,
        x,
        axis,
        start + update_sizes[axis]..sizes[axis],
    )?);
    ctx.emit(Op::Concat { axis: axis as i32 }, &parts)
}

/// The tensors that make up a range of one axis of `x`. A concatenation gives its own parts.
pub fn parts_within(
    ctx: &mut Legalizer,
    x: ValueId,
    axis: usize,
    range: std::ops::Range<usize>,
) -> Option<Vec<ValueId>> {
    let parts = match ctx.graph().producer(x) {
        Some(node) if node.op == (Op::Concat { axis: axis as i32 }) => node.inputs.to_vec(),
        _ => vec![x],
    };
    let mut found = Vec::new();
    let mut offset = 0;
    for part in parts {
        let sizes = ctx.sizes(part)?;
        let start = range.start.max(offset);
        let end = range.end.min(offset + sizes[axis]);
        if start < end {
            let mut ranges = AxisRange::whole(&sizes);
            ranges[axis] = AxisRange::contiguous(start - offset, end - start);
            found.push(slices::slice(ctx, part, &ranges)?);
        }
        offset += sizes[axis];
    }
    Some(found)
}
