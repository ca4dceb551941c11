//! Writes elements by their indices.
//!
//! The last axis of `indices` holds coordinates in the leading axes of the result, and a vector of
//! indices addresses the first axis. TFLite's only scatter adds into zeros, so the other kinds are
//! built from segment reductions.

use tflc_ir::op::Reduce;
use tflc_ir::{Op, ensure};

use super::gather::{CheckedIndices, OutOfBounds};
use super::segment::{segment_count, segment_reduce};
use crate::builder::Result;
use crate::builder::expr::Val;

/// How an update is combined with the element that it lands on.
#[derive(Clone, Copy, Debug)]
pub enum ScatterKind {
    /// Of several updates to one element, the last wins.
    Replace,
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
}

#[derive(Clone, Copy, Debug)]
pub struct ScatterSpec {
    pub kind: ScatterKind,
    pub out_of_bounds: OutOfBounds,
}

/// A copy of `x` with the updates applied.
pub fn scatter<'a>(
    x: Val<'a>,
    indices: Val<'a>,
    updates: Val<'a>,
    spec: ScatterSpec,
) -> Result<Val<'a>> {
    let policy = spec.out_of_bounds;
    let write: RowWriter = match spec.kind {
        ScatterKind::Add => return Ok(x + scatter_nd(indices, updates, x.shape_vector(), policy)?),
        ScatterKind::Sub => return Ok(x - scatter_nd(indices, updates, x.shape_vector(), policy)?),
        ScatterKind::Replace => overwrite_rows,
        ScatterKind::Mul => |rows, at, updates| rows * row_products(rows, at, updates),
        ScatterKind::Div => |rows, at, updates| rows / row_products(rows, at, updates),
        ScatterKind::Max => |rows, at, updates| extreme_rows(Reduce::Max, rows, at, updates),
        ScatterKind::Min => |rows, at, updates| extreme_rows(Reduce::Min, rows, at, updates),
    };
    scatter_by_rows(x, indices, updates, policy, write)
}

/// Adds the updates into zeros of this shape.
pub fn scatter_nd<'a>(
    indices: Val<'a>,
    updates: Val<'a>,
    shape: Val<'a>,
    policy: OutOfBounds,
) -> Result<Val<'a>> {
    let coordinates = with_coordinate_axis(indices);
    if policy == OutOfBounds::Error {
        return Ok(scatter_into_zeros(indices, updates, shape));
    }
    let checked = CheckedIndices::new(coordinates, shape)?;
    let updates = checked.mask(updates)?;
    Ok(scatter_into_zeros(checked.clamped, updates, shape))
}

pub(super) fn scatter_into_zeros<'a>(
    indices: Val<'a>,
    updates: Val<'a>,
    shape: Val<'a>,
) -> Val<'a> {
    let coordinates = with_coordinate_axis(indices).to_i32();
    updates.cx.op(Op::ScatterNd, &[coordinates, updates, shape])
}

pub fn invert_permutation(permutation: Val) -> Val {
    let indices = permutation.expand_dims(1);
    let positions = permutation.size(0).iota();
    let inverse = scatter_into_zeros(indices, positions, permutation.shape_vector());
    inverse.cast(permutation.dtype())
}

/// A tensor of this shape that holds `values` at `indices`, and `default` elsewhere.
pub fn sparse_to_dense<'a>(
    indices: Val<'a>,
    shape: Val<'a>,
    values: Val<'a>,
    default: Val<'a>,
) -> Result<Val<'a>> {
    const MAX_KERNEL_RANK: usize = 4;
    let cx = indices.cx;
    let coordinates = with_coordinate_axis(indices).to_i32();
    let shape = shape.to_i32();
    let rank = shape.length("output shape")?;
    if rank <= MAX_KERNEL_RANK {
        return Ok(cx.op(Op::SparseToDense, &[coordinates, shape, values, default]));
    }
    let sizes = shape.unstack(0, rank)?;
    let positions = flatten_coordinates(coordinates, &sizes);
    let flat_shape = cx.product(&sizes).expand_dims(0);
    let flat = cx.op(Op::SparseToDense, &[positions, flat_shape, values, default]);
    Ok(flat.binary(Op::Reshape, shape))
}

/// Interleaves several tensors: `result[indices[i][j]] = values[i][j]`. Later writes win, and rows
/// that none reaches are zero.
pub fn stitch<'a>(indices: &[Val<'a>], values: &[Val<'a>]) -> Result<Val<'a>> {
    ensure!(
        !indices.is_empty() && indices.len() == values.len(),
        "it needs as many indices as values"
    );
    let cx = indices[0].cx;
    let first_sizes = values[0].sizes()?;
    let row_sizes = first_sizes.get(indices[0].rank()?..).unwrap_or_default();
    let flat_indices: Vec<_> = indices.iter().map(|part| part.flatten()).collect();
    let targets = cx.concat(&flat_indices, 0);
    let mut updates = Vec::new();
    for (part, part_indices) in values.iter().zip(indices) {
        let sizes = [&[part_indices.element_count()], row_sizes].concat();
        updates.push(part.reshape_to(&sizes));
    }
    let result_sizes = [&[segment_count(targets)], row_sizes].concat();
    let zeros = cx
        .vector(&result_sizes)
        .binary(Op::Fill, values[0].scalar(0.0));
    Ok(overwrite_rows(zeros, targets, cx.concat(&updates, 0)))
}

fn with_coordinate_axis(indices: Val) -> Val {
    if matches!(indices.shape().rank(), Some(0 | 1)) {
        return indices.reshape(&[-1, 1]);
    }
    indices
}

/// The row-major position of each of the coordinates in a tensor of these sizes, as a vector.
fn flatten_coordinates<'a>(coordinates: Val<'a>, sizes: &[Val<'a>]) -> Val<'a> {
    let cx = coordinates.cx;
    if sizes.len() == 1 {
        return coordinates.flatten();
    }
    let strides: Vec<_> = (1..=sizes.len())
        .map(|axis| cx.product(&sizes[axis..]))
        .collect();
    let offsets = coordinates.reshape(&[-1, sizes.len() as i32]) * cx.vector(&strides);
    offsets.reduce(Reduce::Sum, &[1])
}

/// Takes a matrix, the target row of each update, and the updates, and gives the new matrix.
type RowWriter = for<'a> fn(Val<'a>, Val<'a>, Val<'a>) -> Val<'a>;

/// Restates a scatter as one on a matrix, whose rows are the slices that the indices address.
fn scatter_by_rows<'a>(
    x: Val<'a>,
    indices: Val<'a>,
    updates: Val<'a>,
    policy: OutOfBounds,
    write: RowWriter,
) -> Result<Val<'a>> {
    let cx = x.cx;
    let coordinates = with_coordinate_axis(indices).to_i32();
    let sizes = x.sizes()?;
    let depth = match coordinates.shape().size(-1) {
        Some(depth) => depth,
        None => (coordinates.rank()? + sizes.len()).saturating_sub(updates.rank()? + 1),
    };
    ensure!(
        (1..=sizes.len()).contains(&depth),
        "indices of length {depth} do not fit shape {}",
        x.shape()
    );
    let indexed_sizes = &sizes[..depth];
    let row_length = cx.product(&sizes[depth..]);
    let rows = x.reshape_to(&[cx.product(indexed_sizes), row_length]);

    let uncast_coordinates = with_coordinate_axis(indices);
    let shape = x.shape_vector();
    let targets = match policy {
        OutOfBounds::Error => flatten_coordinates(coordinates, indexed_sizes),
        OutOfBounds::Ignore => {
            // The segment reductions drop an update whose target is negative.
            let checked = CheckedIndices::new(uncast_coordinates, shape)?;
            let targets = flatten_coordinates(checked.clamped, indexed_sizes);
            targets.when(checked.in_bounds.flatten(), -1)
        }
    };
    let updates = updates.reshape_to(&[targets.size(0), row_length]);
    Ok(write(rows, targets, updates).reshape_to(&sizes))
}

/// The product of the updates of each row, which is 1 if it has none.
fn row_products<'a>(rows: Val<'a>, targets: Val<'a>, updates: Val<'a>) -> Val<'a> {
    segment_reduce(Reduce::Prod, updates, targets, rows.size(0))
}

/// Each row's maximum or minimum with the updates whose target it is.
pub fn extreme_rows<'a>(
    kind: Reduce,
    rows: Val<'a>,
    targets: Val<'a>,
    updates: Val<'a>,
) -> Val<'a> {
    // The rows take part as updates of themselves, so that no segment is empty. An empty segment
    // would hold a huge number, which would ruin a calibrated range.
    let cx = rows.cx;
    let count = rows.size(0);
    let all_updates = cx.concat(&[rows, updates], 0);
    let all_targets = cx.concat(&[count.iota(), targets], 0);
    segment_reduce(kind, all_updates, all_targets, count)
}

/// Finds the last update of each row and gathers it. That moves any element type, and does no
/// arithmetic on the elements.
pub fn overwrite_rows<'a>(rows: Val<'a>, targets: Val<'a>, updates: Val<'a>) -> Val<'a> {
    // The updates are numbered after the rows, so the greatest number is the latest content.
    let count = rows.size(0);
    let update_numbers = targets.size(0).iota() + count;
    let last_updates = segment_reduce(Reduce::Max, update_numbers, targets, count);
    let sources = last_updates.max(count.iota());
    rows.cx.concat(&[rows, updates], 0).gather(sources, 0)
}
