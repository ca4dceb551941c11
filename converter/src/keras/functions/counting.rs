//! The functions that count, find and number elements.

use tflc_ir::limits::MAX_RANK;
use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, ensure};

use super::elementwise::truth;
use super::images::float_operand;
use super::ranges::evenly_spaced;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::logic::nonzero;
use crate::builder::ops::movement::reverse;
use crate::builder::ops::scatter::invert_permutation;
use crate::builder::ops::search::top_k;
use crate::builder::ops::segment::{self, BincountSpec, Rows, segment_reduce, segment_sizes};
use crate::keras::call::{Call, Masked, unmasked};
use crate::keras::layers::activation::along;
use crate::keras::lowering::{Lowering, many, one};

pub const TABLE: &[Lowering] = &[
    one("ops.Bincount", bincount),
    many("ops.Histogram", histogram),
    many("ops.Unique", unique).ignores("fill_value"),
    many("ops.Nonzero", |call| {
        call.ensure_since(4, "lists the elements that are not zero")?;
        let x = call.input();
        let coordinates = nonzero(truth(x)).to_i32();
        Ok(unmasked(coordinates.unstack(1, x.rank()?)?))
    }),
    many("ops.UnravelIndex", unravel_index),
    // Keras sorts the whole axis, which partitions it at every place.
    one("ops.Argpartition", |call| {
        call.ensure_since(16, "partitions an axis")?;
        let (x, axis) = match call.optional("axis") {
            Some(axis) => (call.input(), axis),
            None => (call.input().flatten(), 0),
        };
        along(x, &[x.axis(axis)?], |x| Ok(top_k(-x, x.size(-1))?.indices))
    })
    .ignores("kth"),
];

/// Each row of a matrix is counted by itself.
fn bincount(call: Call) -> Result<Val> {
    call.forbid("sparse")?;
    let x = call.input().to_i32();
    let mut spec = BincountSpec::default();
    if x.rank()? > 1 {
        ensure!(x.rank()? == 2, "its input is no vector or matrix");
        spec.rows = Some(Rows {
            ids: x.indices_along(0)?,
            count: x.size(0),
        });
    }
    let bins = (x.reduce_all(Reduce::Max) + 1).max(call.get("minlength", 0usize));
    let weights = call.optional_tensor("weights");
    segment::bincount(x, bins, weights.unwrap_or(call.cx.ints(&[])), spec)
}

/// Gives the counts, and the edges of the bins. The last bin includes its upper edge.
fn histogram(call: Call) -> Result<Vec<Masked>> {
    let cx = call.cx;
    let x = float_operand(call, "x")?.flatten();
    let bins = call.positive("bins")?;
    let [low, high] = match call.get("range", Vec::<f32>::new())[..] {
        [low, high] if low < high => [cx.float(low), cx.float(high)],
        [] => {
            call.ensure_since(16, "takes its range from the data")?;
            let [low, high] = [Reduce::Min, Reduce::Max].map(|kind| x.reduce_all(kind));
            let margin = low.equal(high).to_f32() * 0.5;
            [low - margin, high + margin]
        }
        _ => return Err(call.unsupported_value("range")),
    };
    let edges = evenly_spaced(low, high, bins + 1, 0)?;
    let lower_edges = edges.narrow(0, 0, bins)?;
    let places = x.expand_dims(1).greater_equal(lower_edges).count_true(1) - 1;
    let counts = segment_sizes(places.when(x.less_equal(high), -1), cx.size(bins));
    Ok(unmasked([counts.to_f32(), edges]))
}

fn unique(call: Call) -> Result<Vec<Masked>> {
    let cx = call.cx;
    let x = call.input();
    if call.optional::<i64>("axis").is_some() && x.rank()? != 1 {
        return Err(call.unsupported_value("axis"));
    }
    let found = cx.emit(Op::Unique(DType::I32), &[x.flatten()])?;
    let mut values = found[0];
    let mut places = found[1];
    let count = values.size(0);
    if call.get("sorted", true) {
        let order = reverse(top_k(values, count)?.indices, cx.sizes(&[0]))?;
        values = values.gather(order, 0);
        places = invert_permutation(order).gather(places, 0);
    }
    let mut results = vec![resized(call, values, call.get("fill_value", 0.0))?];
    if call.get("return_index", false) {
        let firsts = segment_reduce(Reduce::Min, places.size(0).iota(), places, count);
        results.push(resized(call, firsts, 1.0)?);
    }
    if call.get("return_inverse", false) {
        results.push(places.reshape_like(x));
    }
    if call.get("return_counts", false) {
        results.push(resized(call, segment_sizes(places, count), 0.0)?);
    }
    Ok(unmasked(results))
}

/// Cuts or fills a vector to the call's `size`, if it has one.
fn resized<'a>(call: Call<'a>, vector: Val<'a>, fill: f64) -> Result<Val<'a>> {
    let Some(size) = call.optional::<usize>("size") else {
        return Ok(vector);
    };
    let padded = vector.pad_axis(0, call.cx.int(0), call.cx.size(size), fill)?;
    padded.narrow(0, 0, size)
}

fn unravel_index(call: Call) -> Result<Vec<Masked>> {
    call.ensure_since(16, "unravels indices")?;
    let sizes: Vec<usize> = call.required("shape")?;
    if sizes.len() > MAX_RANK || sizes.contains(&0) {
        return Err(call.unsupported_value("shape"));
    }
    let mut rest = call.input();
    let mut coordinates = Vec::new();
    for &size in sizes.iter().rev() {
        coordinates.push(rest.floor_mod(size));
        rest = rest.floor_div(size);
    }
    Ok(unmasked(coordinates.into_iter().rev()))
}
