//! Subscripts, slices and gathers.

use tflc_ir::limits::MAX_RANK;
use tflc_ir::op::SliceMasks;
use tflc_ir::{Op, ensure};

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::gather::{GatherSpec, OutOfBounds, gather, gather_nd};
use crate::builder::ops::scatter::{ScatterKind, ScatterSpec, scatter, scatter_nd};
use crate::builder::ops::slice::{SliceSpec, strided_slice};
use crate::keras::call::Call;
use crate::keras::json::{Json, class_of};
use crate::keras::layers::activation::along;
use crate::keras::lowering::{Lowering, one};
use crate::keras::model::operand_index;

pub const TABLE: &[Lowering] = &[
    one("ops.GetItem tf.getitem", subscript).takes("x key|slice_spec"),
    one("tf.strided_slice tf.StridedSlice", masked_slice).takes("x begin end strides"),
    one("ops.Slice tf.slice tf.Slice", |call| {
        let begin = call.tensor("begin").to_i32();
        Ok(call.input().slice(begin, call.tensor("size").to_i32()))
    })
    .takes("x begin|start_indices size|shape"),
    one("tf.gather tf.GatherV2", |call| {
        let spec = GatherSpec {
            axis: call.optional("axis"),
            batch_dims: call.get("batch_dims", 0),
        };
        gather(call.input(), call.tensor("indices"), spec)
    })
    .takes("x indices axis")
    .ignores("validate_indices"),
    one("tf.gather_nd tf.GatherNd", |call| {
        call.forbid("batch_dims")?;
        call.choice("bad_indices_policy", &["", "DEFAULT", "ERROR"])?;
        gather_nd(call.input(), call.tensor("indices"), OutOfBounds::Error)
    })
    .takes("x indices"),
    one("ops.Take", |call| {
        let Some(axis) = call.optional("axis") else {
            return Ok(take(call.input().flatten(), call.tensor("indices"), 0));
        };
        let x = call.input();
        Ok(take(x, call.tensor("indices"), x.axis(axis)? as i32))
    })
    .takes("x indices"),
    one("ops.SliceUpdate", |call| {
        let [x, update] = call.pair("x", "update");
        let operands = [x, update, call.tensor("start").to_i32()];
        Ok(call.cx.op(Op::DynamicUpdateSlice, &operands))
    })
    .takes("x start update"),
    one("ops.ScatterUpdate tf.tensor_scatter_nd_update", |call| {
        let [x, updates] = call.pair("x", "updates");
        let spec = ScatterSpec {
            kind: ScatterKind::Replace,
            out_of_bounds: OutOfBounds::Error,
        };
        scatter(x, call.tensor("indices"), updates, spec)
    })
    .takes("x indices updates"),
    one("ops.Scatter tf.scatter_nd", |call| {
        let shape = call.tensor("shape").to_i32();
        scatter_nd(
            call.input(),
            call.tensor("updates"),
            shape,
            OutOfBounds::Error,
        )
    })
    .takes("x updates"),
    one("ops.TakeAlongAxis", take_along_axis).takes("x indices"),
];

/// A negative index counts from the end.
fn take<'a>(x: Val<'a>, indices: Val<'a>, axis: i32) -> Val<'a> {
    x.gather(indices.to_i32().floor_mod(x.size(axis)), axis)
}

fn take_along_axis(call: Call) -> Result<Val> {
    let x = call.input();
    let axis = x.axis(call.required("axis")?)?;
    let mut order = Vec::from_iter(0..x.rank()?);
    order[axis..].rotate_left(1);
    let indices = call.tensor("indices").to_i32().transpose(&order);
    let spec = GatherSpec {
        axis: Some(-1),
        batch_dims: order.len() as i32 - 1,
    };
    along(x, &[axis], |x| {
        gather(x, indices.floor_mod(x.size(-1)), spec)
    })
}

/// Python's `x[1, 2:, ..., None]`.
fn subscript(call: Call) -> Result<Val> {
    let cx = call.cx;
    let x = call.input();
    let key = call.json("key");
    if operand_index(key).is_some() && call.tensor("key").shape().rank() != Some(0) {
        let indices = call.tensor("key");
        if !indices.dtype().is_integer() {
            return Err(crate::keras::call::needs_keras(
                "selects elements by a mask",
            ));
        }
        return Ok(take(x, indices, 0));
    }
    let items = key
        .as_array()
        .map_or(std::slice::from_ref(key), |items| items);
    ensure!(items.len() < MAX_RANK, "its subscript is too long");
    let mut masks = SliceMasks::default();
    let mut begin = vec![cx.int(0); items.len()];
    let mut end = begin.clone();
    let mut strides = vec![cx.int(1); items.len()];
    for (position, item) in items.iter().enumerate() {
        let bit = 1 << position;
        if item.is_null() {
            masks.new_axis |= bit;
        } else if class_of(item) == Some("__ellipsis__") {
            masks.ellipsis |= bit;
        } else if item.get("start").is_some() {
            match bound(call, &item["start"]) {
                Some(start) => begin[position] = start,
                None => masks.begin |= bit,
            }
            match bound(call, &item["stop"]) {
                Some(stop) => end[position] = stop,
                None => masks.end |= bit,
            }
            strides[position] = bound(call, &item["step"]).unwrap_or(cx.int(1));
        } else {
            masks.shrink |= bit;
            begin[position] = call.tensor_of(item).to_i32();
            end[position] = begin[position] + 1;
        }
    }
    let spec = SliceSpec {
        begin: cx.vector(&begin),
        end: cx.vector(&end),
        strides: cx.vector(&strides),
        masks,
    };
    strided_slice(x, &spec)
}

fn bound<'a>(call: Call<'a>, json: &Json) -> Option<Val<'a>> {
    if json.is_null() {
        return None;
    }
    Some(call.tensor_of(json).clamp(-i32::MAX, i32::MAX).to_i32())
}

fn masked_slice(call: Call) -> Result<Val> {
    let [begin_mask, end_mask, ellipsis, new_axis, shrink] = [
        "begin_mask",
        "end_mask",
        "ellipsis_mask",
        "new_axis_mask",
        "shrink_axis_mask",
    ]
    .map(|key| call.get(key, 0usize) as u32);
    let begin = call.tensor("begin");
    let ones = begin.scalar(1.0).fill_like(begin);
    let spec = SliceSpec {
        begin,
        end: call.tensor("end"),
        strides: call.optional_tensor("strides").unwrap_or(ones),
        masks: SliceMasks {
            begin: begin_mask & !shrink,
            end: end_mask & !shrink,
            ellipsis,
            new_axis,
            shrink,
            offset: false,
        },
    };
    strided_slice(call.input(), &spec)
}
