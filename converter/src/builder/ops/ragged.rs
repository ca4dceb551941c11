//! Ragged tensors: flat values, and for each ragged axis the *splits* that cut them into rows.
//!
//! Row `i` holds the items `splits[i]..splits[i + 1]` of the next level, so the splits
//! `[0, 2, 2, 3]` turn `[a, b, c]` into `[[a, b], [], [c]]`. Splits are int32 vectors here.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, ensure};

use super::gather::{GatherSpec, gather};
use super::reduction::{ScanSpec, cumsum};
use super::segment::segment_sizes;
use super::sparse::{Sparse, unravel};
use crate::builder::Result;
use crate::builder::expr::Val;

pub struct Ragged<'a> {
    /// The outermost level comes first.
    pub splits: Vec<Val<'a>>,
    pub values: Val<'a>,
}

fn running_sum(x: Val) -> Val {
    cumsum(x, x.cx.int(0), ScanSpec::default())
}

fn splits_from_lengths(lengths: Val) -> Result<Val> {
    let cx = lengths.cx;
    Ok(running_sum(lengths.pad_axis(0, cx.int(1), cx.int(0), 0)?))
}

/// The splits of `row_count` rows, given the row of each item in ascending order.
pub fn splits_from_row_ids<'a>(ids: Val<'a>, row_count: Val<'a>) -> Val<'a> {
    running_sum(segment_sizes(ids + 1, row_count + 1))
}

/// The row of each of `item_count` items, which is one less than the number of splits up to it.
pub fn row_ids<'a>(splits: Val<'a>, item_count: Val<'a>) -> Result<Val<'a>> {
    let splits_at = segment_sizes(splits, item_count + 1);
    (running_sum(splits_at) - 1).narrow(0, 0, item_count)
}

/// Rows of consecutive numbers from 0, which `offsets` holds end to end.
struct Counting<'a> {
    splits: Val<'a>,
    rows: Val<'a>,
    offsets: Val<'a>,
}

fn count_up_to(lengths: Val) -> Result<Counting> {
    let splits = splits_from_lengths(lengths)?;
    let item_count = splits.element(-1);
    let rows = row_ids(splits, item_count)?;
    Ok(Counting {
        splits,
        rows,
        offsets: item_count.iota() - splits.gather(rows, 0),
    })
}

/// A row `start, start + step, ..` below `limit` for each element. Scalars are broadcast.
pub fn range<'a>(starts: Val<'a>, limits: Val<'a>, steps: Val<'a>) -> Result<Ragged<'a>> {
    let distances = limits - starts;
    let lengths = if starts.dtype().is_float() {
        (distances / steps).ceil().to_i32()
    } else {
        -(-distances).floor_div(steps).to_i32()
    };
    let counting = count_up_to(lengths.max(0).flatten())?;
    let [starts, steps] = [starts, steps].map(|operand| match operand.shape().rank() {
        Some(0) => operand,
        _ => operand.gather(counting.rows, 0),
    });
    Ok(Ragged {
        splits: vec![counting.splits],
        values: counting.offsets.cast(starts.dtype()) * steps + starts,
    })
}

/// The rows of `x` at `indices`. Each further axis of the indices becomes a level of equal rows.
pub fn gather_rows<'a>(x: &Ragged<'a>, indices: Val<'a>) -> Result<Ragged<'a>> {
    let cx = indices.cx;
    let sizes = indices.sizes()?;
    let mut splits = Vec::new();
    for axis in 1..sizes.len() {
        splits.push((cx.product(&sizes[..axis]) + 1).iota() * sizes[axis]);
    }
    let mut items = indices.to_i32().flatten();
    for level in &x.splits {
        let starts = level.gather(items, 0);
        let counting = count_up_to(level.gather(items + 1, 0) - starts)?;
        splits.push(counting.splits);
        items = starts.gather(counting.rows, 0) + counting.offsets;
    }
    Ok(Ragged {
        splits,
        values: gather(x.values, items, GatherSpec::default())?,
    })
}

/// Pads the rows with `default`, or cuts them, to `sizes`. There is one size for the outermost axis
/// and one for each level. A negative size stands for the greatest length.
pub fn to_dense<'a>(x: &Ragged<'a>, sizes: &[Val<'a>], default: Val<'a>) -> Result<Val<'a>> {
    let cx = default.cx;
    ensure!(
        !x.splits.is_empty() && sizes.len() > x.splits.len(),
        "its shape has too few axes"
    );
    // Each place of the result follows its item down the levels. A place in the padding points just
    // past the last item, where each level gets an empty row and the values get the default.
    let row_count = x.splits[0].size(0) - 1;
    let mut items = size_or(sizes[0], row_count).iota().min(row_count);
    for (&splits, &size) in x.splits.iter().zip(&sizes[1..]) {
        let item_count = splits.element(-1);
        let ends = cx.concat(&[splits, item_count.expand_dims(0)], 0);
        let lengths = ends.narrow(0, 1, splits.size(0))? - splits;
        let offsets = size_or(size, lengths.reduce(Reduce::Max, &[0])).iota();
        let rows = items.expand_dims(-1);
        let is_inside = offsets.less(lengths.gather(rows, 0));
        items = (splits.gather(rows, 0) + offsets).when(is_inside, item_count);
    }

    let mut item_sizes = x.values.sizes()?;
    item_sizes[x.values.axis(0)?] = cx.int(1);
    let default = default.binary(Op::BroadcastTo, cx.vector(&item_sizes));
    // Nothing checks that the splits cover all values, so the default goes first.
    let item_count = x.splits[x.splits.len() - 1].element(-1);
    let positions = (items + 1).when(items.less(item_count), 0);
    let choices = cx.concat(&[default, x.values], 0);
    gather(choices, positions, GatherSpec::default())
}

fn size_or<'a>(size: Val<'a>, greatest: Val<'a>) -> Val<'a> {
    match size.uniform() {
        Some(..0.0) => greatest,
        Some(_) => size,
        None => size.when(size.greater_equal(0), greatest),
    }
}

/// Lists every element with its coordinates, in row-major order.
pub fn to_sparse<'a>(x: &Ragged<'a>) -> Result<Sparse<'a>> {
    let cx = x.values.cx;
    ensure!(!x.splits.is_empty(), "it has no splits");
    let inner = unravel(x.values.element_count().iota(), x.values.shape_vector())?;
    let mut items = inner.narrow(1, 0, 1)?.flatten();
    let mut item_count = x.values.size(0);

    // Both lists start with the innermost axis.
    let mut coordinates = vec![inner.narrow(1, 1, x.values.rank()?.saturating_sub(1))?];
    let mut sizes = x.values.sizes()?;
    sizes.reverse();
    sizes.pop();
    if sizes.is_empty() {
        coordinates.clear();
    }
    for &splits in x.splits.iter().rev() {
        let rows = row_ids(splits, item_count)?.gather(items, 0);
        coordinates.push((items - splits.gather(rows, 0)).expand_dims(1));
        items = rows;
        item_count = splits.size(0) - 1;
        let starts = splits.narrow(0, 0, item_count)?;
        let lengths = splits - starts.pad_axis(0, cx.int(1), cx.int(0), 0)?;
        sizes.push(lengths.reduce(Reduce::Max, &[0]));
    }
    coordinates.push(items.expand_dims(1));
    sizes.push(item_count);
    coordinates.reverse();
    sizes.reverse();
    Ok(Sparse {
        indices: cx.concat(&coordinates, 1).cast(DType::I64),
        values: x.values.flatten(),
        shape: cx.vector(&sizes).cast(DType::I64),
    })
}
