//! Segment reductions, which combine the slices of a tensor that share an id.
//!
//! All of them use TFLite's unsorted kernels, because SEGMENT_SUM refuses ids with gaps.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op};

use super::reduction::empty_result;
use crate::builder::Result;
use crate::builder::expr::Val;

/// Reduces `data` to `count` segments by int32 `ids`. A negative id drops its slice, and an empty
/// segment holds the identity of the reduction.
pub fn segment_reduce<'a>(kind: Reduce, data: Val<'a>, ids: Val<'a>, count: Val<'a>) -> Val<'a> {
    // The identity of a maximum or minimum is a limit of its type, so casting to a type that the
    // kernel takes would change it. A masked reduction does the work instead.
    let dtype = data.dtype();
    if matches!(kind, Reduce::Max | Reduce::Min)
        && !matches!(dtype, DType::F32 | DType::I32)
        && let Some(rank) = data.shape().rank()
        && let Some(id_rank) = ids.shape().rank()
    {
        let mut ids = ids;
        for _ in id_rank..rank {
            ids = ids.expand_dims(-1);
        }
        let is_member = count.iota().along_axis(0, rank + 1).equal(ids);
        let masked = data.when(is_member, empty_result(kind, dtype));
        return masked.reduce(kind, &Vec::from_iter(1..=id_rank));
    }
    data.cx.op(Op::UnsortedSegment(kind), &[data, ids, count])
}

/// One more than the greatest id, or 0 if there are none.
pub(super) fn segment_count(ids: Val) -> Val {
    ids.reduce(Reduce::Max, &[0]).max(-1) + 1
}

/// How many elements each of `count` segments has.
pub fn segment_sizes<'a>(ids: Val<'a>, count: Val<'a>) -> Val<'a> {
    let ones = ids.scalar(1.0).fill_like(ids);
    segment_reduce(Reduce::Sum, ones, ids, count)
}

/// Reduces rows to as many segments as the `ids` name. The mean, maximum and minimum of an empty
/// segment are zero.
pub fn sorted_segment_reduce<'a>(kind: Reduce, data: Val<'a>, ids: Val<'a>) -> Result<Val<'a>> {
    let ids = ids.to_i32();
    let count = segment_count(ids);
    match kind {
        Reduce::Mean => {
            let sums = segment_reduce(Reduce::Sum, data, ids, count);
            let sizes = segment_sizes(ids, count).along_axis(0, data.rank()?);
            Ok(sums / sizes.max(1).cast(data.dtype()))
        }
        Reduce::Max | Reduce::Min => {
            let extremes = segment_reduce(kind, data, ids, count);
            let sizes = segment_sizes(ids, count).along_axis(0, data.rank()?);
            Ok(extremes.when(sizes.greater(0), 0))
        }
        _ => Ok(segment_reduce(kind, data, ids, count)),
    }
}

/// How the rows of an embedding bag are combined.
#[derive(Clone, Copy, Debug)]
pub enum Combiner {
    Sum,
    Mean,
    /// The sum, divided by the square root of the number of rows.
    SqrtN,
}

impl Combiner {
    /// Divides the row of each bag by what this combiner makes of the bag's size.
    pub(super) fn divide<'a>(self, bags: Val<'a>, sizes: Val<'a>) -> Result<Val<'a>> {
        let sizes = sizes.max(1).cast(bags.dtype()).along_axis(0, bags.rank()?);
        Ok(match self {
            Self::Sum => bags,
            Self::Mean => bags / sizes,
            Self::SqrtN => bags / sizes.sqrt(),
        })
    }
}

/// Gathers `rows` of `table`, and combines those that have the same id. Without a `count`, there
/// are as many bags as the ids name.
pub fn embedding_bag<'a>(
    table: Val<'a>,
    rows: Val<'a>,
    ids: Val<'a>,
    count: Option<Val<'a>>,
    combiner: Combiner,
) -> Result<Val<'a>> {
    let count = match count {
        Some(count) => count.to_i32(),
        None => segment_count(ids.to_i32()),
    };
    let sums = segment_reduce(Reduce::Sum, table.gather(rows, 0), ids.to_i32(), count);
    combiner.divide(sums, segment_sizes(ids.to_i32(), count))
}

/// Which row each value belongs to.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// These are int32, and broadcast against the values.
    pub ids: Val<'a>,
    pub count: Val<'a>,
}

#[derive(Clone, Copy, Default)]
pub struct BincountSpec<'a> {
    /// Gives each row a histogram of its own.
    pub rows: Option<Rows<'a>>,
    /// Whether a bin holds only 0 or 1, for whether its value occurs.
    pub binary: bool,
}

/// The sum of the weights of each value below `bins`. Empty `weights` stand for ones.
pub fn bincount<'a>(
    values: Val<'a>,
    bins: Val<'a>,
    mut weights: Val<'a>,
    spec: BincountSpec<'a>,
) -> Result<Val<'a>> {
    let bins = bins.reshape(&[]);
    let mut ids = values.to_i32();
    let mut shape = vec![bins.to_i32()];
    if let Some(rows) = spec.rows {
        ids = ids + rows.ids * bins.to_i32();
        shape.insert(0, rows.count);
    }
    if spec.binary || weights.shape().elements() == Some(0) {
        weights = weights.scalar(1.0).fill_like(ids);
    }
    // A value past the last bin is dropped, and must not spill into the next row.
    let ids = ids.when(values.less(bins), -1);
    let weights = weights.flatten();
    let ids = ids.flatten();
    let sums = segment_reduce(Reduce::Sum, weights, ids, values.cx.product(&shape));
    let sums = sums.reshape_to(&shape);
    Ok(if spec.binary { sums.min(1) } else { sums })
}
