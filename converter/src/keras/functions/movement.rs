//! Shapes, and the functions that rearrange, join, cut and pad tensors.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::{DType, Op, ensure};

use super::elementwise::in_requested_type;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::movement::{self, MirrorMode};
use crate::builder::ops::range::{Precision, range};
use crate::builder::ops::shape;
use crate::keras::call::{Call, Masked, unmasked};
use crate::keras::layers::reshaping::repeat;
use crate::keras::lowering::{Lowering, many, one};

pub const TABLE: &[Lowering] = &[
    one("tf.shape tf.Shape", |call| {
        Ok(call
            .input()
            .shape_vector()
            .cast(call.get("out_type", DType::I32)))
    }),
    one("tf.size tf.Size", |call| {
        Ok(call
            .input()
            .element_count()
            .cast(call.get("out_type", DType::I32)))
    }),
    one("ops.Reshape tf.reshape tf.Reshape", |call| {
        Ok(shape::reshape(call.input(), call.tensor("shape")))
    })
    .takes("x shape|newshape"),
    one("ops.Ravel", |call| Ok(call.input().flatten())),
    one("tf.ensure_shape", |call| Ok(call.input())).ignores("shape"),
    one("ops.ExpandDims tf.expand_dims tf.ExpandDims", expand_dims).takes("x axis|dim"),
    one("ops.Squeeze tf.squeeze tf.Squeeze", |call| {
        Ok(call.input().squeeze(call.get("axis", Vec::new())))
    })
    .takes("x axis|squeeze_dims"),
    one(
        "ops.BroadcastTo tf.broadcast_to tf.BroadcastTo",
        broadcast_to,
    )
    .takes("x shape"),
    one("tf.fill tf.Fill", |call| {
        Ok(shape::fill(call.tensor("dims"), call.tensor("value")))
    })
    .takes("dims value")
    .ignores("index_type"),
    one("tf.zeros", |call| Ok(filled(call, 0.0))).takes("shape"),
    one("tf.ones", |call| Ok(filled(call, 1.0))).takes("shape"),
    one("tf.range tf.Range", arange).takes("start limit delta"),
    one("ops.Transpose tf.transpose tf.Transpose", transpose)
        .takes("x axes|perm")
        .ignores("conjugate"),
    one("tf.matrix_transpose", |call| {
        call.input().transpose_matrices()
    })
    .ignores("conjugate"),
    one("ops.Swapaxes", |call| {
        let x = call.input();
        let mut order = Vec::from_iter(0..x.rank()?);
        order.swap(
            x.axis(call.required("axis1")?)?,
            x.axis(call.required("axis2")?)?,
        );
        Ok(x.transpose(&order))
    }),
    one("ops.Moveaxis", |call| {
        let x = call.input();
        let mut order = Vec::from_iter(0..x.rank()?);
        let moved = order.remove(x.axis(call.required("source")?)?);
        order.insert(x.axis(call.required("destination")?)?, moved);
        Ok(x.transpose(&order))
    }),
    one("ops.Concatenate tf.concat tf.ConcatV2", |call| {
        Ok(call.cx.concat(&call.tensors("x"), call.required("axis")?))
    })
    .takes("x axis"),
    one("ops.Hstack", |call| {
        Ok(call.cx.concat(&call.tensors("x"), 1))
    }),
    one("ops.Append", |call| {
        Ok(call.cx.concat(&call.pair("x", "y"), call.required("axis")?))
    })
    .takes("x y"),
    one("ops.Stack tf.stack tf.Pack", |call| {
        Ok(call.cx.stack(&call.tensors("x"), call.get("axis", 0)))
    }),
    many("ops.Unstack tf.unstack tf.Unpack", |call| {
        let x = call.input();
        let axis: i32 = call.get("axis", 0);
        Ok(unmasked(
            x.unstack(axis, x.static_size(axis.into(), "input")?)?,
        ))
    })
    .ignores("num"),
    many("tf.split tf.SplitV", split)
        .takes("x parts|num_or_size_splits axis")
        .ignores("num num_split"),
    many("tf.Split", split).takes("axis x parts|num_split"),
    many("ops.Split", |call| split_along(call, call.get("axis", 0)))
        .takes("x parts|indices_or_sections"),
    one("ops.Tile tf.tile tf.Tile", tile).takes("x repeats|multiples"),
    one("ops.Repeat tf.repeat", |call| {
        let x = call.input();
        let axis = x.axis(call.required("axis")?)?;
        Ok(repeat(x, axis as i32, call.required("repeats")?))
    }),
    one("ops.Flip tf.reverse tf.ReverseV2", |call| {
        let x = call.input();
        movement::reverse(x, call.cx.sizes(&call.axes_or_all(x)?))
    })
    .takes("x axis"),
    one("ops.Roll tf.roll tf.Roll", |call| {
        movement::roll(call.input(), call.tensor("shift"), call.tensor("axis"))
    })
    .takes("x shift axis"),
    one("tf.pad tf.Pad tf.PadV2 tf.MirrorPad", pad).takes("x paddings constant_values"),
    one("ops.Pad", pad).takes("x constant_values paddings|pad_width"),
    one("ops.Fliplr", |call| {
        movement::reverse(call.input(), call.cx.ints(&[1]))
    }),
    one("ops.Flipud", |call| {
        movement::reverse(call.input(), call.cx.ints(&[0]))
    }),
    one("ops.Diff", difference),
    one("ops.Tril", |call| {
        Ok(call.input().when(diagonals(call).less_equal(0), 0))
    }),
    one("ops.Triu", |call| {
        Ok(call.input().when(diagonals(call).greater_equal(0), 0))
    }),
];

fn expand_dims(call: Call) -> Result<Val> {
    let mut x = call.input();
    let axes: Vec<i64> = call.required("axis")?;
    let mut positions = Vec::new();
    for &axis in &axes {
        positions.push(tflc_ir::shape::resolve_axis(axis, x.rank()? + axes.len())?);
    }
    positions.sort_unstable();
    for position in positions {
        x = x.expand_dims(position as i32);
    }
    Ok(x)
}

/// The masks of Keras 3 have `None` for a dynamic size that stays as it is.
fn broadcast_to(call: Call) -> Result<Val> {
    let x = call.input();
    let Some(listed) = call.json("shape").as_array() else {
        return Ok(x.binary(Op::BroadcastTo, call.tensor("shape").to_i32()));
    };
    let mut sizes = Vec::new();
    for (axis, size) in (-(listed.len() as i32)..).zip(listed) {
        sizes.push(if size.is_null() {
            x.size(axis)
        } else {
            call.tensor_of(size).to_i32()
        });
    }
    Ok(x.binary(Op::BroadcastTo, call.cx.vector(&sizes)))
}

fn filled(call: Call, element: f32) -> Val {
    shape::fill(
        call.tensor("shape"),
        in_requested_type(call, call.cx.float(element)),
    )
}

/// A single argument is the limit.
fn arange(call: Call) -> Result<Val> {
    let mut bounds = vec![call.tensor("start")];
    match call.optional_tensor("limit") {
        Some(limit) => bounds.push(limit),
        None => bounds.insert(0, call.cx.int(0)),
    }
    bounds.push(call.optional_tensor("delta").unwrap_or(call.cx.int(1)));
    let bounds = crate::keras::call::promote(&bounds);
    let numbers = range(bounds[0], bounds[1], bounds[2], Precision::Float32)?;
    Ok(in_requested_type(call, numbers))
}

fn transpose(call: Call) -> Result<Val> {
    let x = call.input();
    match call.optional_tensor("axes") {
        Some(order) => movement::transpose(x, order),
        None => Ok(x.transpose(&Vec::from_iter((0..x.rank()?).rev()))),
    }
}

/// `parts` is their number, or their sizes.
fn split(call: Call) -> Result<Vec<Masked>> {
    let x = call.input();
    let axis = call.get("axis", 0);
    if !call.json("parts").is_array() {
        return Ok(unmasked(x.split(axis, call.positive("parts")?)?));
    }
    let sizes = call.tensor("parts").to_i32();
    let count = sizes.static_size(0, "sizes")?;
    let operands = [x, sizes, call.cx.int(axis)];
    Ok(unmasked(call.cx.emit(Op::SplitV { count }, &operands)?))
}

/// `parts` is their number, or the indices between them.
pub fn split_along(call: Call, axis: i32) -> Result<Vec<Masked>> {
    let x = call.input();
    if !call.json("parts").is_array() {
        return Ok(unmasked(x.split(axis, call.positive("parts")?)?));
    }
    let axis = x.axis(axis.into())?;
    let size = x.size(axis as i32);
    let mut bounds = vec![call.cx.int(0)];
    for index in call.required::<Vec<i32>>("parts")? {
        bounds.push(if index < 0 {
            (size + index).max(0)
        } else {
            size.min(index)
        });
    }
    bounds.push(size);
    let mut parts = Vec::new();
    for pair in bounds.windows(2) {
        parts.push(x.narrow(axis, pair[0], (pair[1] - pair[0]).max(0))?);
    }
    Ok(unmasked(parts))
}

/// The tensor and the repeats are aligned at their last axis.
fn tile(call: Call) -> Result<Val> {
    let mut x = call.input();
    let repeats = call.tensor("repeats").to_i32().flatten();
    let count = repeats.length("repeats")?;
    for _ in x.rank()?..count {
        x = x.expand_dims(0);
    }
    let missing = call.cx.size(x.rank()?.saturating_sub(count));
    Ok(movement::tile(
        x,
        repeats.pad_axis(0, missing, call.cx.int(0), 1)?,
    ))
}

fn pad(call: Call) -> Result<Val> {
    let x = call.input();
    let all_axes = call.cx.sizes(&[x.rank()?, 2]);
    let paddings = call
        .tensor("paddings")
        .to_i32()
        .binary(Op::BroadcastTo, all_axes);
    let fill = call
        .optional_tensor("constant_values")
        .unwrap_or(call.cx.int(0));
    Ok(
        match call.choice("mode", &["constant", "reflect", "symmetric"])? {
            "constant" => x.pad(paddings, fill.cast(x.dtype())),
            "reflect" => movement::mirror_pad(x, paddings, MirrorMode::Reflect),
            _ => movement::mirror_pad(x, paddings, MirrorMode::Symmetric),
        },
    )
}

fn difference(call: Call) -> Result<Val> {
    let mut x = call.input();
    let axis = x.axis(call.get("axis", -1))?;
    let order: usize = call.get("n", 1);
    ensure!(
        order <= MAX_UNROLLED_STEPS,
        "{order} differences are too many"
    );
    for _ in 0..order {
        let length = (x.size(axis as i32) - 1).max(0);
        x = x.narrow(axis, 1, length)? - x.narrow(axis, 0, length)?;
    }
    Ok(x)
}

/// How far each element of a matrix lies above the diagonal `k`.
fn diagonals(call: Call) -> Val {
    let x = call.input();
    x.size(-1).iota() - x.size(-2).iota().expand_dims(1) - call.get("k", 0i32)
}
