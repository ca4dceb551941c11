//! Turns ONNX's int64 sizes and indices into the int32 ones that TFLite's kernels take.

use tflc_ir::infer::Entry;
use tflc_ir::op::Binary;
use tflc_ir::shape::resolve_axis;
use tflc_ir::{DType, Op};

use crate::builder::Result;
use crate::builder::expr::Val;

/// The int32 value that an int64 value is a cast of, or else the value itself.
pub fn without_widening(value: Val) -> Val {
    match value.producer() {
        Some(cast) if cast.op == Op::Cast(DType::I64) && cast.inputs[0].dtype() == DType::I32 => {
            cast.inputs[0]
        }
        _ => value,
    }
}

/// For sizes and indices, which fit into int32 in any model that TFLite can run.
pub fn to_int32(value: Val) -> Val {
    if value.constant().is_some() {
        return saturate_to_int32(value);
    }
    without_widening(value).to_i32()
}

/// For bounds and limits, where a huge number means "all".
pub fn saturate_to_int32(value: Val) -> Val {
    let value = without_widening(value);
    if value.dtype() == DType::I64 {
        return value.clamp(-i32::MAX, i32::MAX).to_i32();
    }
    value.to_i32()
}

/// The elements of a short list as int32 scalars. Those that are known are constants.
pub fn elements<'a>(list: Val<'a>, role: &str) -> Result<Vec<Val<'a>>> {
    let length = list.length(role)?;
    let entries = list.entries().unwrap_or(vec![Entry::Unknown; length]);
    let mut scalars = Vec::new();
    for (index, entry) in (0..).zip(entries) {
        scalars.push(match entry {
            Entry::Known(number) => {
                let limit = i64::from(i32::MAX);
                list.cx.int(number.clamp(-limit, limit) as i32)
            }
            Entry::Size(_) => to_int32(list).flatten().element(index),
            Entry::Unknown => saturate_to_int32(list).flatten().element(index),
        });
    }
    Ok(scalars)
}

/// The indices as int32, with the negative ones counted from `size`.
pub fn wrap_negative<'a>(indices: Val<'a>, size: Val<'a>) -> Val<'a> {
    let indices = to_int32(indices);
    if is_never_negative(indices) {
        return indices;
    }
    indices + indices.less(0).to_i32() * size
}

/// Whether integers are sizes, positions or constants that cannot be negative.
pub fn is_never_negative(value: Val) -> bool {
    // The bound keeps a long chain of operators from costing quadratic time.
    const MAX_DEPTH: usize = 8;
    is_never_negative_within(value, MAX_DEPTH)
}

fn is_never_negative_within(value: Val, depth: usize) -> bool {
    if let Some(constant) = value.constant() {
        let numbers = constant.to_i64s();
        return numbers.is_ok_and(|numbers| numbers.iter().all(|&number| number >= 0));
    }
    let Some(producer) = value.producer().filter(|_| depth > 0) else {
        return false;
    };
    let deciding_operands: &[usize] = match producer.op {
        Op::Shape(_) | Op::Where | Op::ArgMax(_) | Op::ArgMin(_) => &[],
        Op::Range => &[0, 2],
        Op::Binary(Binary::Add | Binary::Mul | Binary::Div, _) => &[0, 1],
        Op::Binary(Binary::FloorMod, _) => &[1],
        Op::Cast(_)
        | Op::Reshape
        | Op::Transpose
        | Op::BroadcastTo
        | Op::Slice
        | Op::StridedSlice(_)
        | Op::Gather { .. } => &[0],
        _ => return false,
    };
    let mut operands = deciding_operands.iter().map(|&i| producer.inputs[i]);
    operands.all(|operand| is_never_negative_within(operand, depth - 1))
}

/// The positions of the axes in a constant list, in a tensor of this rank.
pub fn axis_positions(axes: Val, rank: usize) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for axis in axes.ints("axes")? {
        positions.push(resolve_axis(axis, rank)?);
    }
    Ok(positions)
}
