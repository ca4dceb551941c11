//! Quantiles, covariances, and the reductions that skip NaN.

use tflc_ir::ensure;
use tflc_ir::op::Reduce;

use super::elementwise::in_requested_type;
use super::reductions::{countable, index_of, reduce, with_one_axis};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::matmul::{MatMulSpec, matmul};
use crate::builder::ops::reduction::{self, ScanSpec};
use crate::builder::ops::search::top_k;
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[
    one("ops.Nansum", |call| {
        reduce(call, Reduce::Sum, without_nan(call.input(), 0.0))
    }),
    one("ops.Nanprod", |call| {
        reduce(call, Reduce::Prod, without_nan(call.input(), 1.0))
    }),
    one("ops.Nanmax", |call| {
        extreme(call, Reduce::Max, f32::NEG_INFINITY)
    }),
    one("ops.Nanmin", |call| {
        extreme(call, Reduce::Min, f32::INFINITY)
    }),
    one("ops.Nanargmax", |call| {
        let x = without_nan(call.input(), f32::NEG_INFINITY);
        Ok(index_of(call, x, reduction::arg_max)?.when(has_numbers(call)?, -1))
    }),
    one("ops.Nanargmin", |call| {
        let x = without_nan(call.input(), f32::INFINITY);
        Ok(index_of(call, x, reduction::arg_min)?.when(has_numbers(call)?, -1))
    }),
    one("ops.Nanmean", |call| {
        mean(call, call.floats(), call.get("keepdims", false))
    }),
    one("ops.Nanvar", variance),
    one("ops.Nanstd", |call| {
        // SQRT refuses NaN in some runtimes.
        let deviation = without_nan(variance(call)?, 0.0).sqrt();
        Ok(deviation.when(has_numbers(call)?, f32::NAN))
    }),
    one("ops.Nancumsum", |call| {
        let numbers = in_requested_type(call, without_nan(call.input(), 0.0));
        let (x, axis) = with_one_axis(call, numbers);
        Ok(reduction::cumsum(x, call.cx.int(axis), ScanSpec::default()))
    }),
    one("ops.Nancumprod", |call| {
        let numbers = in_requested_type(call, without_nan(call.input(), 1.0));
        let (x, axis) = with_one_axis(call, numbers);
        reduction::cumprod(x, axis.into(), ScanSpec::default())
    }),
    one("ops.Nanmedian", |call| quantiles(call, call.cx.float(0.5))),
    one("ops.Quantile ops.Nanquantile", |call| {
        quantiles(call, call.tensor("q").to_f32())
    })
    .takes("x q"),
    one("ops.Percentile ops.Nanpercentile", |call| {
        quantiles(call, call.tensor("q").to_f32() / 100.0)
    })
    .takes("x q"),
    one("ops.Cov", |call| {
        let centred = centred_rows(call)?;
        Ok(row_products(centred)? / (centred.size(1) - 1).to_f32())
    }),
    one("ops.Corrcoef", |call| {
        let centred = centred_rows(call)?;
        let lengths = centred.square().reduce_with(Reduce::Sum, &[1], true).sqrt();
        Ok(row_products(centred / lengths)?.clamp(-1.0, 1.0))
    }),
];

fn without_nan(x: Val, replacement: f32) -> Val {
    if !x.dtype().is_float() {
        return countable(x);
    }
    x.when(x.equal(x), replacement)
}

fn has_numbers(call: Call) -> Result<Val> {
    let x = call.floats();
    reduce(call, Reduce::Any, x.equal(x))
}

fn extreme(call: Call, kind: Reduce, identity: f32) -> Result<Val> {
    let x = call.input();
    let y = reduce(call, kind, without_nan(x, identity))?;
    if !x.dtype().is_float() {
        return Ok(y.cast(x.dtype()));
    }
    Ok(y.when(has_numbers(call)?, f32::NAN))
}

/// The mean of `terms` at the places where the input is a number.
fn mean<'a>(call: Call<'a>, terms: Val<'a>, keep_dims: bool) -> Result<Val<'a>> {
    let x = call.floats();
    let axes = call.axes_or_all(x)?;
    let is_number = x.equal(x);
    let [sum, count] = [terms.when(is_number, 0.0), is_number.to_f32()]
        .map(|addends| addends.reduce_with(Reduce::Sum, &axes, keep_dims));
    Ok(sum / count)
}

fn variance(call: Call) -> Result<Val> {
    let x = call.floats();
    let squares = (x - mean(call, x, true)?).square();
    mean(call, squares, call.get("keepdims", false))
}

/// Several `fractions` give the result a first axis.
fn quantiles<'a>(call: Call<'a>, fractions: Val<'a>) -> Result<Val<'a>> {
    let cx = call.cx;
    let x = call.floats();
    let axes = call.axes_or_all(x)?;
    ensure!(!axes.is_empty(), "it has no axis");
    let mut order = Vec::from_iter(0..x.rank()?);
    order.retain(|axis| !axes.contains(axis));
    let mut sizes = fractions.sizes()?;
    for axis in 0..x.rank()? {
        if order.contains(&axis) {
            sizes.push(x.size(axis as i32));
        } else if call.get("keepdims", false) {
            sizes.push(cx.int(1));
        }
    }
    order.extend(&axes);
    let moved = x.transpose(&order).flatten_last(axes.len())?;
    let rows = moved.reshape_to(&[cx.int(-1), moved.size(-1)]);
    let y = row_quantiles(call, rows, fractions.flatten())?;
    Ok(y.transpose(&[1, 0]).reshape_to(&sizes))
}

fn row_quantiles<'a>(call: Call<'a>, rows: Val<'a>, fractions: Val<'a>) -> Result<Val<'a>> {
    let length = rows.size(1);
    let sorted = -top_k(-without_nan(rows, f32::INFINITY), length)?.values;
    let counts = rows.equal(rows).count_true(1).expand_dims(1);
    let places = (counts - 1).max(0).to_f32() * fractions;
    let [lower, higher, nearest] = [places.floor(), places.ceil(), places.round()]
        .map(|place| sorted.gather_in_rows(place.to_i32().clamp(0, length - 1)));
    let methods = ["linear", "lower", "higher", "nearest", "midpoint"];
    let mut method = call.choice("method", &methods)?;
    if call.layer.class == "Quantile" {
        // This operation records its method, but a model always interpolates linearly.
        method = "linear";
    }
    let y = match method {
        "linear" => lower + (higher - lower) * (places - places.floor()),
        "lower" => lower,
        "higher" => higher,
        "nearest" => nearest,
        _ => (lower + higher) * 0.5,
    };
    let skips_nan = call.layer.class.starts_with("Nan");
    let is_defined = if skips_nan {
        counts.greater(0)
    } else {
        counts.equal(length)
    };
    Ok(y.when(is_defined, f32::NAN))
}

/// Each row is a variable.
fn centred_rows(call: Call) -> Result<Val> {
    let x = call.floats();
    ensure!(x.rank()? == 2, "its input is no matrix");
    Ok(x - x.reduce_with(Reduce::Mean, &[1], true))
}

fn row_products(x: Val) -> Result<Val> {
    matmul(x, x.transpose_matrices()?, MatMulSpec::default())
}
