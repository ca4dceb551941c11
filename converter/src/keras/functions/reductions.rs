//! Reductions, scans and sorting.

use tflc_ir::DType;
use tflc_ir::op::Reduce;

use super::elementwise::{in_requested_type, truth};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::reduction::{self, ScanSpec};
use crate::builder::ops::search::top_k;
use crate::builder::ops::segment::segment_reduce;
use crate::keras::call::{Call, Masked, unmasked};
use crate::keras::layers::activation::along;
use crate::keras::layers::normalization::moments;
use crate::keras::lowering::{Lowering, many, one};

const REDUCTION: &str = "x axis|axes keepdims|keep_dims";

pub const TABLE: &[Lowering] = &[
    one("ops.Sum tf.reduce_sum tf.Sum", |call| {
        reduce(call, Reduce::Sum, countable(call.input()))
    })
    .takes(REDUCTION),
    one("ops.Mean ops.Average", |call| {
        reduce(call, Reduce::Mean, call.floats())
    }),
    one("tf.reduce_mean tf.Mean", |call| {
        reduce(call, Reduce::Mean, call.input())
    })
    .takes(REDUCTION),
    one("ops.Prod tf.reduce_prod tf.Prod", |call| {
        reduce(call, Reduce::Prod, in_requested_type(call, call.input()))
    })
    .takes(REDUCTION),
    one("ops.Max ops.Amax tf.reduce_max tf.Max", |call| {
        reduce(call, Reduce::Max, call.input())
    })
    .takes(REDUCTION),
    one("ops.Min ops.Amin tf.reduce_min tf.Min", |call| {
        reduce(call, Reduce::Min, call.input())
    })
    .takes(REDUCTION),
    one("ops.All tf.reduce_all tf.All", |call| {
        reduce(call, Reduce::All, truth(call.input()))
    })
    .takes(REDUCTION),
    one("ops.Any tf.reduce_any tf.Any", |call| {
        reduce(call, Reduce::Any, truth(call.input()))
    })
    .takes(REDUCTION),
    one("ops.CountNonzero", |call| {
        reduce(call, Reduce::Sum, truth(call.input()).to_i32())
    }),
    one("ops.Var tf.reduce_variance", variance),
    one("ops.Std tf.reduce_std", |call| Ok(variance(call)?.sqrt())),
    many("ops.Moments tf.moments", |call| {
        Ok(unmasked([
            reduce(call, Reduce::Mean, call.floats())?,
            variance(call)?,
        ]))
    })
    .takes(REDUCTION)
    .ignores("synchronized shift"),
    one("ops.Logsumexp tf.reduce_logsumexp", |call| {
        let x = call.floats();
        let greatest = x.reduce_with(Reduce::Max, &call.axes_or_all(x)?, true);
        let sums = reduce(call, Reduce::Sum, (x - greatest).exp())?;
        Ok(sums.log() + reduce(call, Reduce::Max, x)?)
    }),
    one("ops.Norm tf.norm", norm).takes(REDUCTION),
    one("ops.Argmax tf.argmax tf.ArgMax", |call| {
        index_of(call, call.input(), reduction::arg_max)
    })
    .takes("x axis|dimension"),
    one("ops.Argmin tf.argmin tf.ArgMin", |call| {
        index_of(call, call.input(), reduction::arg_min)
    })
    .takes("x axis|dimension"),
    one("ops.Cumsum tf.cumsum tf.Cumsum", |call| {
        let (x, axis) = with_one_axis(call, countable(in_requested_type(call, call.input())));
        Ok(reduction::cumsum(x, call.cx.int(axis), scan_spec(call)))
    })
    .takes("x axis"),
    one("ops.Cumprod tf.cumprod tf.Cumprod", |call| {
        let (x, axis) = with_one_axis(call, in_requested_type(call, call.input()));
        reduction::cumprod(x, axis.into(), scan_spec(call))
    })
    .takes("x axis"),
    many("ops.TopK tf.top_k tf.TopKV2", greatest)
        .takes("x k")
        .ignores("sorted is_stable"),
    one("ops.Sort", |call| {
        let x = call.input();
        along(x, &[x.axis(call.required("axis")?)?], |x| {
            Ok(-top_k(-x, x.size(-1))?.values)
        })
    }),
    one("ops.Argsort", |call| {
        let x = call.input();
        along(x, &[x.axis(call.required("axis")?)?], |x| {
            Ok(top_k(-x, x.size(-1))?.indices)
        })
    }),
    one("ops.Median", median),
    one("ops.Ptp", |call| {
        let x = call.input();
        Ok(reduce(call, Reduce::Max, x)? - reduce(call, Reduce::Min, x)?)
    }),
    one("ops.SegmentSum", |call| by_segment(call, Reduce::Sum)).takes("x ids"),
    one("ops.SegmentProd", |call| by_segment(call, Reduce::Prod)).takes("x ids"),
    one("ops.SegmentMax", |call| by_segment(call, Reduce::Max)).takes("x ids"),
    one("ops.SegmentMin", |call| by_segment(call, Reduce::Min)).takes("x ids"),
];

fn by_segment(call: Call, kind: Reduce) -> Result<Val> {
    // The order of the ids makes no difference.
    call.json("sorted");
    let count = call.cx.size(call.positive("num_segments")?);
    let ids = call.tensor("ids").to_i32();
    Ok(segment_reduce(kind, call.input(), ids, count))
}

/// Booleans are added as integers.
pub fn countable(x: Val) -> Val {
    if x.dtype() == DType::Bool {
        x.to_i32()
    } else {
        x
    }
}

pub fn reduce<'a>(call: Call<'a>, kind: Reduce, x: Val<'a>) -> Result<Val<'a>> {
    Ok(x.reduce_with(kind, &call.axes_or_all(x)?, call.get("keepdims", false)))
}

fn variance(call: Call) -> Result<Val> {
    let x = call.floats();
    let mean = moments(x, &call.axes_or_all(x)?).mean;
    reduce(call, Reduce::Mean, (x - mean).square())
}

/// The norms of vectors, and Frobenius's norm of matrices.
fn norm(call: Call) -> Result<Val> {
    let x = call.floats();
    let order = call.json("ord");
    let is_vector = call.axes_or_all(x)?.len() == 1;
    if order.is_null() || order == "euclidean" || order == "fro" || (is_vector && *order == 2.0) {
        Ok(reduce(call, Reduce::Sum, x.square())?.sqrt())
    } else if is_vector && *order == 1.0 {
        reduce(call, Reduce::Sum, x.abs())
    } else {
        Err(call.unsupported_value("ord"))
    }
}

fn is_tensorflow(call: Call) -> bool {
    call.layer.class.starts_with("tf.")
}

/// Without an axis, TensorFlow takes the first one, and Keras flattens the tensor.
pub fn with_one_axis<'a>(call: Call<'a>, x: Val<'a>) -> (Val<'a>, i32) {
    match call.optional("axis") {
        Some(axis) => (x, axis),
        None if is_tensorflow(call) => (x, 0),
        None => (x.flatten(), 0),
    }
}

pub fn index_of<'a>(
    call: Call<'a>,
    x: Val<'a>,
    search: fn(Val<'a>, Val<'a>, DType) -> Val<'a>,
) -> Result<Val<'a>> {
    let (x, axis) = with_one_axis(call, x);
    let default = if is_tensorflow(call) {
        DType::I64
    } else {
        DType::I32
    };
    let indices = search(x, call.cx.int(axis), call.get("output_type", default));
    if !call.get("keepdims", false) {
        return Ok(indices);
    }
    Ok(indices.expand_dims(call.required("axis")?))
}

fn scan_spec(call: Call) -> ScanSpec {
    ScanSpec {
        exclusive: call.get("exclusive", false),
        reverse: call.get("reverse", false),
    }
}

fn greatest(call: Call) -> Result<Vec<Masked>> {
    let count = call.optional_tensor("k").unwrap_or(call.cx.int(1));
    let best = top_k(call.input(), count.to_i32())?;
    let indices = best.indices.cast(call.get("index_type", DType::I32));
    Ok(unmasked([best.values, indices]))
}

/// The mean of the one or two elements in the middle.
fn median(call: Call) -> Result<Val> {
    let x = call.floats();
    let axis = x.axis(call.required("axis")?)?;
    let size = x.static_size(axis as i64, "input")?;
    let sorted = along(x, &[axis], |x| Ok(top_k(x, x.size(-1))?.values))?;
    let middle = sorted.narrow(axis, size.saturating_sub(1) / 2, 2 - size % 2)?;
    reduce(call, Reduce::Mean, middle)
}
