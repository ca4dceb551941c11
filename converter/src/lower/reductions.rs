//! Reductions, scans, sorting and segments.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, Shape};

use super::functions::of;
use super::{Cx, Lowering, Val, many, one};
use crate::builder::Result;

const SORTED: &str = "The unsorted form, because SEGMENT_SUM refuses ids with gaps";

pub(super) const TABLE: &[Lowering] = &[
    one("Sum", "SUM", |cx| reduce(cx.input(0), Reduce::Sum)),
    one("Mean", "MEAN", |cx| reduce(cx.input(0), Reduce::Mean)),
    one("Prod", "REDUCE_PROD", |cx| reduce(cx.input(0), Reduce::Prod)),
    one("Max", "REDUCE_MAX", |cx| reduce(cx.input(0), Reduce::Max)),
    one("Min", "REDUCE_MIN", |cx| reduce(cx.input(0), Reduce::Min)),
    one("All", "REDUCE_ALL", |cx| reduce(cx.input(0), Reduce::All)),
    one("Any", "REDUCE_ANY", |cx| reduce(cx.input(0), Reduce::Any)),
    one("EuclideanNorm", "SQUARE, SUM and SQRT", |cx| Ok(reduce(cx.input(0).square(), Reduce::Sum)?.sqrt())),
    one("L2Loss", "SQUARE, SUM and MUL", |cx| of(cx, |x| x.square().reduce_all(Reduce::Sum) * 0.5)),
    one("ArgMax", "ARG_MAX", |cx| arg_extreme(cx, Op::ArgMax)),
    one("ArgMin", "ARG_MIN", |cx| arg_extreme(cx, Op::ArgMin)),
    one("Cumsum", "CUMSUM", cumsum),
    one("Cumprod", "One PADV2, SLICE and MUL per doubling of the axis, whose size must be known", cumprod),
    many("TopKV2 TopK", "TOPK_V2", top_k),
    one("InTopKV2 InTopK", "GATHER, GREATER and SUM", in_top_k),
    many("Unique UniqueWithCounts", "UNIQUE", unique),
    one("UnsortedSegmentSum", "UNSORTED_SEGMENT_SUM", |cx| unsorted(cx, Reduce::Sum)),
    one("UnsortedSegmentProd", "UNSORTED_SEGMENT_PROD", |cx| unsorted(cx, Reduce::Prod)),
    one("UnsortedSegmentMax", "UNSORTED_SEGMENT_MAX", |cx| unsorted(cx, Reduce::Max)),
    one("UnsortedSegmentMin", "UNSORTED_SEGMENT_MIN", |cx| unsorted(cx, Reduce::Min)),
    one("SegmentSum", SORTED, |cx| sorted(cx, Reduce::Sum)),
    one("SegmentMean", "As SegmentSum", |cx| sorted(cx, Reduce::Mean)),
    one("SegmentProd", "As SegmentSum", |cx| sorted(cx, Reduce::Prod)),
    one("SegmentMax", "As SegmentSum", |cx| sorted(cx, Reduce::Max)),
    one("SegmentMin", "As SegmentSum", |cx| sorted(cx, Reduce::Min)),
    one("Bucketize", "BUCKETIZE", bucketize),
];

/// Reduces over the axes that the node's second operand lists.
fn reduce(x: Val, kind: Reduce) -> Result<Val> {
    let (axes, keep_dims) = (x.cx.input(1).index(), x.cx.attr("keep_dims", false));
    if axes.shape().elements() == Some(0) || x.shape().rank() == Some(0) {
        return Ok(x);
    }
    if axes.constant().is_some() && x.shape().rank().is_some() {
        let mut axes = axes.ints("axes")?.into_iter().map(|axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        let reduced = x.reduce_keeping(kind, &axes, keep_dims);
        return Ok(if x.shape().elements() == Some(0) {
            x.scalar(of_nothing(kind, x.dtype())).filling(reduced)
        } else {
            reduced
        });
    }
    let reduced = x.binary(Op::Reduce { kind, keep_dims }, axes);
    // TensorFlow refuses an axis that is listed twice, so their number gives the rank.
    let rank = x.shape().rank().zip(axes.shape().elements()).and_then(|(rank, count)| rank.checked_sub(count));
    Ok(rank.filter(|_| !keep_dims).map_or(reduced, |rank| reduced.refined(&Shape::open(rank))))
}

/// What TensorFlow gives for no elements.
fn of_nothing(kind: Reduce, dtype: DType) -> f64 {
    let range = dtype.integer_range().map(|(lowest, highest)| (lowest as f64, highest as f64));
    let (lowest, highest) = range.unwrap_or((f64::NEG_INFINITY, f64::INFINITY));
    match kind {
        Reduce::Sum | Reduce::Any => 0.0,
        Reduce::Prod | Reduce::All => 1.0,
        Reduce::Mean => f64::NAN,
        Reduce::Max => lowest,
        Reduce::Min => highest,
    }
}

fn arg_extreme(cx: Cx, op: fn(DType) -> Op) -> Result<Val> {
    let dtype = cx.attr("output_type", DType::I64);
    let computed = if dtype == DType::I64 { dtype } else { DType::I32 };
    Ok(cx.input(0).binary(op(computed), cx.input(1).index()).cast(dtype))
}

fn cumsum(cx: Cx) -> Result<Val> {
    let op = Op::Cumsum { exclusive: cx.attr("exclusive", false), reverse: cx.attr("reverse", false) };
    Ok(cx.input(0).binary(op, cx.input(1).index()))
}

fn cumprod(cx: Cx) -> Result<Val> {
    let mut x = cx.input(0);
    let axis = x.axis(cx.input(1).int("axis")?)?;
    let (size, reverse) = (x.known_size(axis as i64, "input")?, cx.attr("reverse", false));
    let shifted = |x, by: usize| {
        let (before, after) = if reverse { (0, by) } else { (by, 0) };
        Val::pad_axes(x, axis, &[[cx.size(before), cx.size(after)]], 1)?.narrow(axis, after, size)
    };
    if cx.attr("exclusive", false) {
        x = shifted(x, 1)?;
    }
    for doubling in 0..size.next_power_of_two().ilog2() {
        x = x * shifted(x, 1 << doubling)?;
    }
    Ok(x)
}

/// The first versions have `k` as an attribute.
fn k(cx: Cx, operand: usize) -> Result<Val> {
    cx.optional_input(operand).map_or_else(|| Ok(cx.size(cx.required("k")?)), |k| Ok(k.index()))
}

fn top_k(cx: Cx) -> Result<Vec<Val>> {
    let results = cx.emit(Op::TopK, &[cx.input(0), k(cx, 1)?])?;
    Ok(vec![results[0], results[1].cast(cx.attr("index_type", DType::I32))])
}

fn in_top_k(cx: Cx) -> Result<Val> {
    let [scores, targets] = cx.inputs();
    let own = scores.binary(Op::Gather { axis: 1, batch_dims: 1 }, targets.expand(1));
    Ok(scores.greater(own).index().reduce(Reduce::Sum, &[1]).less(k(cx, 2)?))
}

fn unique(cx: Cx) -> Result<Vec<Val>> {
    let dtype = cx.attr("out_idx", DType::I32);
    let mut results = cx.emit(Op::Unique(dtype), &[cx.input(0)])?;
    if cx.is("UniqueWithCounts") {
        results.push(members(results[1].index(), results[0].size(0)).cast(dtype));
    }
    Ok(results)
}

pub(super) fn segments<'a>(kind: Reduce, data: Val<'a>, ids: Val<'a>, count: Val<'a>) -> Val<'a> {
    data.cx.op(Op::UnsortedSegment(kind), &[data, ids, count])
}

/// How many elements each segment has.
fn members<'a>(ids: Val<'a>, count: Val<'a>) -> Val<'a> {
    segments(Reduce::Sum, ids.scalar(1.0).filling(ids), ids, count)
}

fn unsorted(cx: Cx, kind: Reduce) -> Result<Val> {
    let [data, ids, count] = cx.inputs();
    Ok(segments(kind, data, ids.index(), count.index()))
}

fn sorted(cx: Cx, kind: Reduce) -> Result<Val> {
    let (data, ids) = (cx.input(0), cx.input(1).index());
    let count = ids.reduce(Reduce::Max, &[0]).max(-1) + 1;
    let members = || Result::<_>::Ok(members(ids, count).along(0, data.rank()?));
    Ok(match kind {
        Reduce::Mean => segments(Reduce::Sum, data, ids, count) / members()?.max(1).cast(data.dtype()),
        Reduce::Max | Reduce::Min => segments(kind, data, ids, count).when(members()?.greater(0), 0),
        _ => segments(kind, data, ids, count),
    })
}

fn bucketize(cx: Cx) -> Result<Val> {
    let (x, boundaries) = (cx.input(0), cx.required::<Vec<f32>>("boundaries")?);
    tflc_ir::ensure!(boundaries.is_sorted(), "its boundaries are not sorted");
    Ok(if boundaries.is_empty() {
        cx.int(0).filling(x)
    } else {
        x.unary(Op::Bucketize { boundaries: boundaries.into() })
    })
}
