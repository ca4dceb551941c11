//! The layers that combine several inputs.
//!
//! In Keras 2, a step of the result is valid if it is valid in all inputs that have a mask. Keras
//! 3.0 to 3.3 drop the masks. From 3.4 on, a step is valid if it is valid in any input.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, ensure};

use super::normalization::{L2_EPSILON, l2_normalize};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::einsum::{AxisPair, DotSpec, dot_general};
use crate::keras::call::{Call, Masked};
use crate::keras::lowering::{Lowering, many, one};

pub const TABLE: &[Lowering] = &[
    many("Add Subtract Average Multiply Maximum Minimum", |call| {
        elementwise(call, &call.layer.class)
    }),
    many("Concatenate TFDConcat", |call| {
        concatenate(call, call.get("axis", -1))
    }),
    one("Dot", dot),
    many("Merge", legacy_merge)
        .ignores("mode_type output_shape output_shape_type output_mask_type dot_axes arguments"),
    one("CustomScaleLayer", |call| {
        let [shortcut, branch] = two(&call.tensors("x"))?;
        Ok(shortcut + branch * call.required::<f32>("scale")?)
    }),
];

fn two<'a>(inputs: &[Val<'a>]) -> Result<[Val<'a>; 2]> {
    ensure!(inputs.len() == 2, "it takes two inputs");
    Ok([inputs[0], inputs[1]])
}

fn masks_are_united(call: Call) -> bool {
    call.release.is_at_least(3, 4)
}

fn input_masks(call: Call, count: usize) -> Vec<Option<Val>> {
    if call.release.drops_masks_of_lists() {
        return vec![None; count];
    }
    let masks = call.operands_in("x").into_iter().map(|input| input.mask);
    let masks = masks.map(|mask| Some(call.cx.value(mask?).cast(DType::Bool)));
    masks.chain(std::iter::repeat(None)).take(count).collect()
}

fn elementwise<'a>(call: Call<'a>, class: &str) -> Result<Vec<Masked>> {
    let mut inputs = call.tensors("x");
    ensure!(!inputs.is_empty(), "it has no inputs");
    align_ranks(&mut inputs)?;
    let masks = input_masks(call, inputs.len());
    let skips_padding = masks_are_united(call);
    let mut y = inputs[0];
    let mut mask = masks[0];
    for (&x, &own_mask) in inputs.iter().zip(&masks).skip(1) {
        let mut operands = [y, x];
        if skips_padding {
            operands = without_padding(class, operands, [mask, own_mask]);
        }
        let [a, b] = operands;
        y = match class {
            "Subtract" => a - b,
            "Multiply" => a * b,
            "Maximum" => a.max(b),
            "Minimum" => a.min(b),
            _ => a + b,
        };
        mask = match (mask, own_mask) {
            (Some(a), Some(b)) if skips_padding => Some(a | b),
            (Some(a), Some(b)) => Some(a & b),
            _ if skips_padding => None,
            _ => mask.or(own_mask),
        };
    }
    if class == "Average" {
        y = y.to_f32() / inputs.len();
    }
    if let Some(mask) = mask.filter(|_| skips_padding && class == "Multiply") {
        y = y.when(mask.expand_dims(-1), 0);
    }
    Ok(vec![Masked::new(y, mask)])
}

/// An input of a lower rank gets its new axes after the batch axis.
fn align_ranks(inputs: &mut [Val]) -> Result<()> {
    let ranks = inputs.iter().filter_map(|x| x.shape().rank());
    let highest = ranks.max().unwrap_or(0);
    for x in inputs {
        let rank = x.rank()?;
        for _ in rank..if rank == 0 { 0 } else { highest } {
            *x = x.expand_dims(1);
        }
    }
    Ok(())
}

/// Replaces the padded steps of two operands by values that leave the other one as it is.
fn without_padding<'a>(
    class: &str,
    operands: [Val<'a>; 2],
    masks: [Option<Val<'a>>; 2],
) -> [Val<'a>; 2] {
    let [a, b] = operands;
    match class {
        "Multiply" => [
            replace_padding(a, masks[0], a.scalar(1.0)),
            replace_padding(b, masks[1], b.scalar(1.0)),
        ],
        "Maximum" | "Minimum" => {
            let b = replace_padding(b, masks[1], a);
            [replace_padding(a, masks[0], b), b]
        }
        _ => operands,
    }
}

fn replace_padding<'a>(x: Val<'a>, mask: Option<Val<'a>>, other: Val<'a>) -> Val<'a> {
    mask.map_or(x, |mask| x.when(mask.expand_dims(-1), other))
}

fn concatenate(call: Call, axis: i64) -> Result<Vec<Masked>> {
    let inputs = call.tensors("x");
    ensure!(!inputs.is_empty(), "it has no inputs");
    let axis = inputs[0].axis(axis)?;
    let y = call.cx.concat(&inputs, axis as i32);
    let given = input_masks(call, inputs.len());
    if given.iter().all(Option::is_none) {
        return Ok(vec![y.into()]);
    }
    let is_united = masks_are_united(call);
    let kind = if is_united { Reduce::Any } else { Reduce::All };
    let last = y.axis(-1)?;
    let mut masks = Vec::new();
    for (x, mask) in inputs.iter().zip(given) {
        let sizes = x.sizes()?;
        let steps = call.cx.vector(sizes.get(..last).unwrap_or_default());
        masks.push(match mask {
            Some(mask) if mask.rank()? > last => mask.reduce(kind, &[last]),
            Some(mask) => mask,
            None => steps
                .binary(tflc_ir::Op::Fill, call.cx.int(1))
                .cast(DType::Bool),
        });
    }
    let mask = match (axis == last, is_united) {
        (true, true) => masks.into_iter().reduce(|a, b| a | b),
        (true, false) => masks.into_iter().reduce(|a, b| a & b),
        (false, _) => Some(call.cx.concat(&masks, axis as i32)),
    };
    Ok(vec![Masked::new(y, mask)])
}

/// Contracts one axis of each sample of the two inputs.
fn dot(call: Call) -> Result<Val> {
    let [mut a, mut b] = two(&call.tensors("x"))?;
    let axes: Vec<i64> = call.required("axes")?;
    ensure!((1..=2).contains(&axes.len()), "it takes one or two axes");
    let left = a.axis(axes[0])?;
    let right = b.axis(axes[axes.len() - 1])?;
    ensure!(left > 0 && right > 0, "it contracts the batch axis");
    if call.get("normalize", false) {
        a = l2_normalize(a, &[left], L2_EPSILON);
        b = l2_normalize(b, &[right], L2_EPSILON);
    }
    if a.rank()? == 2 && b.rank()? == 2 {
        return Ok((a * b).reduce_with(Reduce::Sum, &[1], true));
    }
    let spec = DotSpec {
        batch: vec![AxisPair { left: 0, right: 0 }],
        contracting: vec![AxisPair {
            left: left as i64,
            right: right as i64,
        }],
    };
    dot_general(a, b, &spec)
}

/// The layer that Keras 2.0 and 2.1 kept from Keras 1.
fn legacy_merge(call: Call) -> Result<Vec<Masked>> {
    let axis = call.get("concat_axis", -1);
    match call.choice("mode", &["sum", "mul", "ave", "max", "concat"])? {
        "sum" => elementwise(call, "Add"),
        "mul" => elementwise(call, "Multiply"),
        "ave" => elementwise(call, "Average"),
        "max" => elementwise(call, "Maximum"),
        _ => concatenate(call, axis),
    }
}
