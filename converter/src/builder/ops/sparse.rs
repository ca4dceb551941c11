//! Sparse tensors in coordinate (COO) form, as recommenders feed their embeddings.
//!
//! The number of elements depends on the data, so most results here have a dynamic first axis.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::{Binary, Reduce};
use tflc_ir::shape::resolve_axis;
use tflc_ir::{DType, Op, ensure};

use super::matmul::MatMulSpec;
use super::reduction::{ScanSpec, cumprod};
use super::scatter::invert_permutation;
use super::search::top_k;
use super::segment::{segment_reduce, segment_sizes};
use crate::builder::Result;
use crate::builder::expr::Val;

#[derive(Clone, Copy)]
pub struct Sparse<'a> {
    /// The int64 coordinates of each element: `[count, rank]`.
    pub indices: Val<'a>,
    pub values: Val<'a>,
    /// The int64 sizes of the dense tensor.
    pub shape: Val<'a>,
}

impl<'a> Sparse<'a> {
    /// Each element's coordinate along one axis, as int32.
    pub fn coordinates(&self, axis: usize) -> Val<'a> {
        self.indices.gather(self.indices.cx.size(axis), 1).to_i32()
    }

    /// The elements at these positions of the list.
    fn take(self, positions: Val<'a>) -> Self {
        Self {
            indices: self.indices.gather(positions, 0),
            values: self.values.gather(positions, 0),
            shape: self.shape,
        }
    }
}

/// The indices of all the tensors, then their values, and then their shapes.
pub fn by_component<'a>(tensors: &[Sparse<'a>]) -> Vec<Val<'a>> {
    let mut components: Vec<_> = tensors.iter().map(|x| x.indices).collect();
    components.extend(tensors.iter().map(|x| x.values));
    components.extend(tensors.iter().map(|x| x.shape));
    components
}

fn strides(shape: Val) -> Result<Val> {
    let spec = ScanSpec {
        exclusive: true,
        reverse: true,
    };
    cumprod(shape, 0, spec)
}

/// The row-major position of each row of coordinates.
fn ravel<'a>(indices: Val<'a>, shape: Val<'a>) -> Result<Val<'a>> {
    Ok((indices * strides(shape)?).reduce(Reduce::Sum, &[1]))
}

/// The coordinates of each row-major position: `[count, rank]`.
pub(super) fn unravel<'a>(positions: Val<'a>, shape: Val<'a>) -> Result<Val<'a>> {
    // LiteRT refuses a divisor of zero even if there is nothing to divide.
    let shape = shape.max(1);
    let quotients = positions.expand_dims(1).floor_div(strides(shape)?);
    Ok(quotients.floor_mod(shape))
}

/// The positions of the `count` smallest keys, in ascending order. Equal keys keep their order.
fn ascending<'a>(keys: Val<'a>, count: Val<'a>) -> Result<Val<'a>> {
    Ok(top_k(-keys, count)?.indices)
}

/// Sorts the elements into row-major order.
pub fn reorder(x: Sparse) -> Result<Sparse> {
    let positions = ravel(x.indices, x.shape)?;
    Ok(x.take(ascending(positions, positions.size(0))?))
}

/// One of the new sizes may be -1, which stands for whatever remains.
pub fn reshape<'a>(x: Sparse<'a>, sizes: Val<'a>) -> Result<Sparse<'a>> {
    let is_given = sizes.greater_equal(0);
    let mut shape = sizes;
    if is_given.uniform() != Some(1.0) {
        let given = sizes.when(is_given, 1).reduce(Reduce::Prod, &[0]);
        let total = x.shape.reduce(Reduce::Prod, &[0]);
        shape = sizes.when(is_given, total.floor_div(given.max(1)));
    }
    if shape.constant().is_some() && shape.ints("shape").ok() == x.shape.ints("shape").ok() {
        return Ok(x);
    }
    Ok(Sparse {
        indices: unravel(ravel(x.indices, x.shape)?, shape)?,
        values: x.values,
        shape,
    })
}

/// The elements of rows that had some, and one default element for each row that had none.
pub struct Filled<'a> {
    /// In the order of the rows: `[count, rank]`.
    pub indices: Val<'a>,
    pub values: Val<'a>,
    /// For each row.
    pub was_empty: Val<'a>,
    /// For each original element, its new position, as int64.
    pub new_positions: Val<'a>,
}

/// A default element has the coordinates `[row, 0, ..]`.
pub fn fill_empty_rows<'a>(x: Sparse<'a>, default: Val<'a>) -> Result<Filled<'a>> {
    let cx = default.cx;
    let row_count = x.shape.element(0).to_i32();
    let rows = row_count.iota();
    let own_rows = x.coordinates(0);
    let was_empty = segment_sizes(own_rows, row_count).equal(0);

    // Every row gets a default element. Those that are not needed sort last, and are cut off.
    let first_column = rows.cast(DType::I64).expand_dims(1);
    let default_indices = first_column.pad_axis(1, cx.int(0), x.shape.size(0) - 1, 0)?;
    let all = Sparse {
        indices: cx.concat(&[x.indices, default_indices], 0),
        values: cx.concat(&[x.values, default.fill_like(rows)], 0),
        shape: x.shape,
    };
    let keys = cx.concat(&[own_rows, rows.when(was_empty, row_count)], 0);
    let order = ascending(keys, keys.size(0))?;
    let own_count = own_rows.size(0);
    let kept = all.take(order.narrow(0, 0, own_count + was_empty.count_true(0))?);
    let new_positions = invert_permutation(order).narrow(0, 0, own_count)?;
    Ok(Filled {
        indices: kept.indices,
        values: kept.values,
        was_empty,
        new_positions: new_positions.cast(DType::I64),
    })
}

/// The box of `sizes` that begins at `start`, or as much of it as lies inside the tensor.
pub fn slice<'a>(x: Sparse<'a>, start: Val<'a>, sizes: Val<'a>) -> Sparse<'a> {
    let moved = Sparse {
        indices: x.indices - start,
        values: x.values,
        shape: (x.shape - start).clamp(0, sizes),
    };
    let is_outside = moved.indices.less(0) | moved.indices.greater_equal(sizes);
    let is_kept = is_outside.count_true(1).equal(0);
    moved.take(is_kept.unary(Op::Where).flatten())
}

/// Cuts an axis into `count` parts. The first ones are longer by 1 if it does not divide evenly.
pub fn split<'a>(x: Sparse<'a>, axis: i64, count: usize) -> Result<Vec<Sparse<'a>>> {
    ensure!(
        (1..=MAX_UNROLLED_STEPS).contains(&count),
        "it needs 1 to {MAX_UNROLLED_STEPS} parts"
    );
    let rank = x.shape.length("shape")?;
    let is_cut = x
        .shape
        .cx
        .size(rank)
        .iota()
        .equal(resolve_axis(axis, rank)?);
    let length = x.shape.floor_div(count);
    let longer_count = x.shape - length * count;
    let mut parts = Vec::new();
    for part in 0..count {
        let start = length * part + longer_count.min(part);
        let size = length + longer_count.greater(part).cast(DType::I64);
        parts.push(slice(x, start.when(is_cut, 0), size.when(is_cut, x.shape)));
    }
    Ok(parts)
}

/// Numbers the distinct keys in the order in which they first occur.
struct Groups<'a> {
    ids: Val<'a>,
    count: Val<'a>,
}

impl<'a> Groups<'a> {
    fn of(keys: Val<'a>) -> Result<Self> {
        let results = keys.cx.emit(Op::Unique(DType::I32), &[keys])?;
        Ok(Self {
            ids: results[1],
            count: results[0].size(0),
        })
    }

    fn reduce(&self, kind: Reduce, values: Val<'a>) -> Val<'a> {
        segment_reduce(kind, values, self.ids, self.count)
    }
}

/// Adds two tensors of one shape. Where both have an element, a sum whose magnitude is below the
/// threshold is left out.
pub fn add<'a>(a: Sparse<'a>, b: Sparse<'a>, threshold: Val<'a>) -> Result<Sparse<'a>> {
    let cx = threshold.cx;
    let all = reorder(Sparse {
        indices: cx.concat(&[a.indices, b.indices], 0),
        values: cx.concat(&[a.values, b.values], 0),
        shape: a.shape,
    })?;
    let places = Groups::of(ravel(all.indices, all.shape)?)?;
    let firsts = places.reduce(Reduce::Min, places.ids.size(0).iota());
    let sums = Sparse {
        indices: all.indices.gather(firsts, 0),
        values: places.reduce(Reduce::Sum, all.values),
        shape: all.shape,
    };
    let is_single = segment_sizes(places.ids, places.count).equal(1);
    let is_kept = is_single | sums.values.abs().greater_equal(threshold);
    Ok(sums.take(is_kept.unary(Op::Where).flatten()))
}

/// The softmax of the listed elements along the last axis, in row-major order.
pub fn softmax(x: Sparse) -> Result<Val> {
    let x = reorder(x)?;
    let last_coordinates = x.indices.gather(x.shape.size(0) - 1, 1);
    let rows = Groups::of(ravel(x.indices, x.shape)? - last_coordinates)?;
    let powers = (x.values - rows.reduce(Reduce::Max, x.values).gather(rows.ids, 0)).exp();
    Ok(powers / rows.reduce(Reduce::Sum, powers).gather(rows.ids, 0))
}

pub fn concat<'a>(parts: &[Sparse<'a>], axis: i64) -> Result<Sparse<'a>> {
    ensure!(!parts.is_empty(), "it has nothing to join");
    let first_shape = parts[0].shape;
    let cx = first_shape.cx;
    let rank = first_shape.length("shape")?;
    let is_joined = cx.size(rank).iota().equal(resolve_axis(axis, rank)?);
    let mut offset = first_shape.scalar(0.0).fill_like(first_shape);
    let mut indices = Vec::new();
    let mut values = Vec::new();
    for part in parts {
        indices.push(part.indices + offset);
        values.push(part.values);
        offset = offset + part.shape.when(is_joined, 0);
    }
    reorder(Sparse {
        indices: cx.concat(&indices, 0),
        values: cx.concat(&values, 0),
        shape: offset.when(is_joined, first_shape),
    })
}

/// The dense product of a sparse matrix and a dense one.
pub fn matmul<'a>(a: Sparse<'a>, mut b: Val<'a>, spec: MatMulSpec) -> Result<Val<'a>> {
    if spec.transpose_b {
        b = b.transpose_matrices()?;
    }
    let row_axis = usize::from(spec.transpose_a);
    let terms = b.gather(a.coordinates(1 - row_axis), 0) * a.values.expand_dims(1);
    let row_count = a.shape.element(row_axis as i32).to_i32();
    let rows = a.coordinates(row_axis);
    Ok(segment_reduce(Reduce::Sum, terms, rows, row_count))
}

/// Combines each value with the element of `dense` at its place. `dense` is broadcast.
pub fn combine_with_dense<'a>(kind: Binary, x: Sparse<'a>, dense: Val<'a>) -> Result<Val<'a>> {
    let rank = dense.rank()?;
    if rank == 0 {
        return Ok(x.values.binary(kind, dense));
    }
    let trailing = x.indices.narrow(1, x.indices.size(1) - rank, rank)?;
    let coordinates = trailing.to_i32().min(dense.shape_vector() - 1);
    Ok(x.values
        .binary(kind, dense.binary(Op::GatherNd, coordinates)))
}

/// A dense sum or maximum of the listed elements. It is zero where there are none.
pub fn reduce<'a>(kind: Reduce, x: Sparse<'a>, axes: &[i64], keep_dims: bool) -> Result<Val<'a>> {
    let cx = x.shape.cx;
    let rank = x.shape.length("shape")?;
    let mut is_kept = vec![1; rank];
    for &axis in axes {
        is_kept[resolve_axis(axis, rank)?] = 0;
    }
    let is_kept_axis = cx.ints(&is_kept).equal(1);
    let shape = x.shape.to_i32().when(is_kept_axis, 1);
    let ids = ravel(x.indices.to_i32() * cx.ints(&is_kept), shape)?;
    let count = shape.reduce(Reduce::Prod, &[0]);
    let mut reduced = segment_reduce(kind, x.values, ids, count);
    if kind != Reduce::Sum {
        reduced = reduced.when(segment_sizes(ids, count).greater(0), 0);
    }
    let mut sizes = Vec::new();
    for (axis, &flag) in (0..).zip(&is_kept) {
        if keep_dims || flag == 1 {
            sizes.push(shape.element(axis));
        }
    }
    Ok(reduced.reshape_to(&sizes))
}
