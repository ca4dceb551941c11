//! Computes shape arithmetic in int32, where ONNX has int64.
//!
//! TFLite's sizes are int32, and many of its kernels lack int64. So a tensor that derives from
//! shapes or positions is held as a cast of an int32 tensor. An operator on such tensors looks through those
//! casts and casts its own result, and the casts that nothing reads are removed later. All other
//! int64 tensors stay int64, because their values may need it.

use tflc_ir::limits::MAX_RANK;
use tflc_ir::{DType, Op, ValueId};

use super::{Item, Site};
use crate::builder::{Builder, Result};

/// A size times a larger constant, such as a sample rate, may not fit into int32.
const MAX_FACTOR: i64 = 1 << 10;
/// Larger constants stand for "no limit", and leave no room to add a size.
const MAX_TERM: i64 = 1 << 30;

/// Replaces the int64 operands of an operator on sizes by int32 ones. Returns whether the node's
/// int32 results then stand for int64 sizes.
pub fn narrow_operands(
    builder: &mut Builder,
    site: &Site,
    operands: &mut [ValueId],
) -> Result<bool> {
    let data_operands = match &*site.op {
        "Shape" | "Size" => return Ok(true),
        "Abs" | "Add" | "Clip" | "Concat" | "Div" | "Equal" | "Greater" | "GreaterOrEqual"
        | "Less" | "LessOrEqual" | "Max" | "Min" | "Mod" | "Mul" | "Neg" | "Range" | "Sub" => {
            0..operands.len()
        }
        "Where" => 1..operands.len(),
        "Cast" | "Expand" | "Flatten" | "Gather" | "GatherElements" | "GatherND" | "ReduceMax"
        | "ReduceMin" | "ReduceProd" | "Reshape" | "Slice" | "Split" | "Squeeze" | "Tile"
        | "Transpose" | "Unsqueeze" => 0..operands.len().min(1),
        _ => return Ok(false),
    };
    let limit = if site.op == "Mul" {
        MAX_FACTOR
    } else {
        MAX_TERM
    };
    let mut has_sizes = false;
    for index in data_operands.clone() {
        match site.operand(index) {
            Item::Absent => {}
            _ if is_small_constant(builder, operands[index], limit) => {}
            // The product of two ranges may not fit, nor that of a range and several constants.
            Item::Sizes(tensor) if site.op == "Mul" && !is_short_list(builder, *tensor) => {
                return Ok(false);
            }
            Item::Sizes(tensor) if int32_source(builder, *tensor).is_some() => has_sizes = true,
            _ => return Ok(false),
        }
    }
    if !has_sizes {
        return Ok(false);
    }

    for index in data_operands {
        let operand = operands[index];
        if operand != ValueId::ABSENT {
            operands[index] = match int32_source(builder, operand) {
                Some(source) => source,
                None => builder.cast(operand, DType::I32)?,
            };
        }
    }
    // A cast's result has the type that the model asks for, which may be int32.
    Ok(site.op != "Cast" || site.attributes.get("to")? == Some(DType::I64))
}

/// Whether a result holds positions along an axis, which are no larger than a size.
pub fn holds_positions(op: &str, result: usize) -> bool {
    matches!(
        (op, result),
        ("ArgMax" | "ArgMin" | "NonMaxSuppression", 0) | ("TopK", 1)
    )
}

/// The item for a result of a node that [`narrow_operands`] has accepted.
pub fn widen_result<'m>(builder: &mut Builder, result: ValueId) -> Result<Item<'m>> {
    if builder.dtype(result) == DType::Bool {
        return Ok(result.into());
    }
    Ok(Item::Sizes(builder.cast(result, DType::I64)?))
}

fn int32_source(builder: &Builder, tensor: ValueId) -> Option<ValueId> {
    let producer = builder.graph.producer(tensor)?;
    let source = producer.input(0)?;
    (producer.op == Op::Cast(DType::I64) && builder.dtype(source) == DType::I32).then_some(source)
}

fn is_short_list(builder: &Builder, tensor: ValueId) -> bool {
    let count = builder.shape(tensor).elements();
    count.is_some_and(|count| count <= MAX_RANK)
}

fn is_small_constant(builder: &Builder, tensor: ValueId, limit: i64) -> bool {
    let Some(constant) = builder.graph.constant(tensor) else {
        return false;
    };
    let numbers = constant.values::<i64>();
    numbers.is_ok_and(|numbers| numbers.iter().all(|n| (-limit..=limit).contains(n)))
}
