//! Evenly spaced numbers between two tensors, and tensors of one number.

use tflc_ir::{DType, Op};

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::arithmetic::pow;
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, one};

const ENDS: &str = "start stop";

pub const TABLE: &[Lowering] = &[
    one("ops.Linspace", |call| {
        call.forbid("retstep")?;
        let [start, stop] = ends(call)?;
        numbers(call, start, stop)
    })
    .takes(ENDS),
    one("ops.Logspace", |call| {
        let [start, stop] = ends(call)?;
        let base = call.cx.float(call.get("base", 10.0));
        Ok(pow(base, numbers(call, start, stop)?))
    })
    .takes(ENDS),
    one("ops.Geomspace", |call| {
        let [start, stop] = ends(call)?;
        // Keras aligns the signs with the last axes of the result, whatever its `axis` is.
        Ok(numbers(call, start.abs().log(), stop.abs().log())?.exp() * start.sign())
    })
    .takes(ENDS),
    one("ops.Full", |call| {
        let element = call
            .tensor("fill_value")
            .cast(call.get("dtype", DType::F32));
        Ok(element.binary(Op::BroadcastTo, call.tensor("shape")))
    })
    .takes("fill_value"),
];

fn ends(call: Call) -> Result<[Val; 2]> {
    if !call.get("dtype", DType::F32).is_float() {
        return Err(call.unsupported_value("dtype"));
    }
    let [start, stop] = call.pair("start", "stop").map(Val::to_f32);
    Ok(start.broadcast_with(stop))
}

fn numbers<'a>(call: Call<'a>, start: Val<'a>, mut stop: Val<'a>) -> Result<Val<'a>> {
    let count = call.positive("num")?;
    if !call.get("endpoint", true) {
        stop = stop - (stop - start) / count;
    }
    evenly_spaced(start, stop, count, call.get("axis", 0))
}

/// `count` numbers along a new axis. They round as TensorFlow's do, and the last is exactly `stop`,
/// which decides the bin of a number on an edge.
pub fn evenly_spaced<'a>(
    start: Val<'a>,
    stop: Val<'a>,
    count: usize,
    axis: i32,
) -> Result<Val<'a>> {
    let [start, stop] = [start, stop].map(|end| end.expand_dims(axis));
    if count == 1 {
        return Ok(start);
    }
    let steps = start.cx.size(count - 1).iota().to_f32();
    let steps = steps.along_axis(start.axis(axis.into())?, start.rank()?);
    let before_last = start + (stop - start) / (count - 1) * steps;
    Ok(start.cx.concat(&[before_last, stop], axis))
}
