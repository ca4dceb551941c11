//! The operators that the delegate has, and what it demands of all of them.

use tflc_schema::tflite::BuiltinOperator as B;

use super::{MAX_RANK, Objection, Verdict, computes_if, is_computed, takes_if};
use crate::contract::{Granularity, Site};
use crate::op::Binary;
use crate::{DType, Op, ValueId};

pub fn check(site: Site, version: i32) -> Verdict {
    computes_if(
        !is_sized_at_run_time(site),
        "a result that is sized at run time",
    )?;
    let builtin = site.op().facts().builtin;
    let Some(latest) = builtin.and_then(latest_version) else {
        return takes_if(false, reason_for_absence(site.op()));
    };
    tensors(site)?;
    data_type(site)?;
    operands(site)?;
    if version > latest {
        let reason = format!("it has version {version}, and the delegate takes up to {latest}");
        return Err(Objection::Refused(reason));
    }
    let mut values = site.values();
    let has_empty_data = values.any(|value| {
        let is_empty = site.graph.shape(value).elements() == Some(0);
        is_empty && !is_index(site, value)
    });
    computes_if(!has_empty_data, "an empty tensor")?;
    let has_byte_constant = site.node.operands().any(|(operand, _)| {
        let ty = site.input(operand);
        let is_byte = matches!(ty.dtype, DType::I8 | DType::U8) && ty.quant.is_none();
        is_byte && site.constant(operand).is_some()
    });
    computes_if(!has_byte_constant, "a constant of plain 8-bit integers")
}

/// The custom operators of MediaPipe's models, for which the delegate has kernels.
pub fn is_mediapipe_operator(op: &Op) -> bool {
    const CODES: [&str; 4] = [
        "Convolution2DTransposeBias",
        "MaxPoolingWithArgmax2D",
        "MaxUnpooling2D",
        "Resampler",
    ];
    matches!(op, Op::Custom { code, .. } if CODES.contains(&&**code))
}

/// LiteRT sizes these results only when they run, even if their shapes are fixed. The delegate then
/// refuses the whole graph.
fn is_sized_at_run_time(site: Site) -> bool {
    let reads_sizes = matches!(
        site.op(),
        Op::Reshape
            | Op::Tile
            | Op::Transpose
            | Op::BroadcastTo
            | Op::Fill
            | Op::Pad
            | Op::PadV2
            | Op::StridedSlice(_)
            | Op::Reduce { .. }
            | Op::UnsortedSegment(_)
    );
    // LiteRT computes shape arithmetic while it prepares the graph.
    let mut indices = site.op().facts().indices.iter();
    let depends_on_data = indices.any(|&operand| {
        is_computed(site, operand)
            && site
                .graph
                .value(site.node.inputs[operand])
                .partial
                .is_none()
    });
    *site.op() == Op::SegmentSum || (reads_sizes && depends_on_data)
}

fn is_index(site: Site, value: ValueId) -> bool {
    let mut indices = site.op().facts().indices.iter();
    indices.any(|&operand| site.node.input(operand) == Some(value))
}

fn reason_for_absence(op: &Op) -> &'static str {
    match op {
        Op::While { .. } => {
            "the delegate has no loops, and only one with a fixed number of steps can be unrolled"
        }
        Op::Lstm(_) => "the delegate has no fused LSTM; convert the source model without fusing it",
        _ => "the delegate has no such operator",
    }
}

/// The highest version of an operator that the delegate takes, if it takes any.
fn latest_version(builtin: B) -> Option<i32> {
    const ANY: i32 = i32::MAX;
    let version = match builtin {
        B::ARG_MAX | B::BATCH_MATMUL | B::CAST | B::DEPTH_TO_SPACE | B::SPACE_TO_DEPTH => ANY,
        B::DYNAMIC_UPDATE_SLICE | B::EMBEDDING_LOOKUP | B::GATHER | B::HARD_SWISH => ANY,
        B::MEAN | B::SUM | B::REDUCE_MAX | B::REDUCE_MIN | B::REDUCE_PROD => ANY,
        B::REDUCE_ALL | B::REDUCE_ANY | B::REVERSE_V2 | B::TILE => ANY,
        B::PACK | B::UNPACK | B::SPLIT | B::SPLIT_V => ANY,

        B::FULLY_CONNECTED => 14,
        B::TRANSPOSE => 9,
        B::MUL | B::SLICE => 8,
        B::ADD | B::ADD_N | B::CONCATENATION | B::CONV_2D | B::DEPTHWISE_CONV_2D => 6,
        B::ABS | B::MIRROR_PAD | B::PAD | B::PADV2 => 5,
        B::MAXIMUM | B::MINIMUM | B::SOFTMAX => 4,
        B::DEQUANTIZE | B::FLOOR_DIV | B::GELU | B::TRANSPOSE_CONV => 3,
        B::RESIZE_BILINEAR | B::RESIZE_NEAREST_NEIGHBOR => 3,

        B::AVERAGE_POOL_2D | B::MAX_POOL_2D | B::QUANTIZE | B::STRIDED_SLICE => 2,
        B::RELU | B::RELU6 | B::RELU_N1_TO_1 | B::LEAKY_RELU | B::ELU | B::LOGISTIC | B::TANH => 2,
        B::CEIL | B::FLOOR | B::ROUND | B::NEG | B::SIGN | B::COS | B::SIN | B::ATAN2 => 2,
        B::EXP | B::LOG | B::POW | B::SQRT | B::RSQRT | B::SQUARE | B::SQUARED_DIFFERENCE => 2,
        B::SUB | B::DIV | B::FLOOR_MOD | B::RIGHT_SHIFT => 2,
        B::EQUAL | B::NOT_EQUAL | B::LESS | B::LESS_EQUAL | B::GREATER | B::GREATER_EQUAL => 2,
        B::LOGICAL_AND | B::LOGICAL_OR | B::LOGICAL_NOT => 2,

        B::CUMSUM | B::ONE_HOT | B::PRELU | B::RESHAPE | B::SELECT | B::SELECT_V2 => 1,
        B::TOPK_V2 => 1,
        _ => return None,
    };
    Some(version)
}

fn tensors(site: Site) -> Verdict {
    for value in site.values() {
        let ty = site.graph.ty(value);
        takes_if(ty.shape.is_static(), "it has a dynamic shape")?;
        if ty.shape.rank() > Some(MAX_RANK) {
            let shape = &ty.shape;
            let reason = format!("it has a tensor of shape {shape}, which is over {MAX_RANK} axes");
            return Err(Objection::Refused(reason));
        }
        // A constant's type is left to its operator, which matters for int64 biases.
        let is_stored = site.graph.constant(value).is_some();
        if !is_stored && !has_type(site.op(), ty.dtype) {
            let reason = format!("the delegate has no {} tensors for it", ty.dtype);
            return Err(Objection::Refused(reason));
        }
    }
    Ok(())
}

fn has_type(op: &Op, dtype: DType) -> bool {
    use DType::*;
    match dtype {
        F32 | F16 | Bool | I8 | U8 | I32 => true,
        I16 | U16 | U32 => {
            op.only_moves_data() || matches!(op, Op::Binary(..) | Op::Compare(_) | Op::Cast(_))
        }
        _ => false,
    }
}

fn data_type(site: Site) -> Verdict {
    let Some(result) = site.result() else {
        return Ok(());
    };
    let dtype = match site.op() {
        Op::OneHot { .. } | Op::EmbeddingLookup => result.dtype,
        _ => site.data().dtype,
    };
    let is_lacking = match site.op().facts().builtin {
        Some(B::TILE) => dtype == DType::Bool,
        Some(B::SPLIT | B::SPLIT_V | B::UNPACK) => matches!(dtype, DType::Bool | DType::I32),
        Some(B::EMBEDDING_LOOKUP) => dtype != DType::F32,
        Some(B::ADD_N | B::CUMSUM | B::MEAN | B::POW | B::SQUARED_DIFFERENCE | B::TOPK_V2)
        | Some(B::DEPTH_TO_SPACE | B::SPACE_TO_DEPTH | B::RESIZE_NEAREST_NEIGHBOR)
        | Some(B::MIRROR_PAD | B::ONE_HOT | B::QUANTIZE) => dtype == DType::I32,
        _ => false,
    };
    if is_lacking {
        let reason = format!("the delegate has no {dtype} kernel for it");
        return Err(Objection::Refused(reason));
    }
    Ok(())
}

/// Most kernels need their data at run time, and their sizes and axes when they are compiled.
fn operands(site: Site) -> Verdict {
    let op = site.op();
    let facts = op.facts();
    let takes_constant_data = matches!(
        op,
        Op::Binary(..)
            | Op::Compare(_)
            | Op::AddN
            | Op::Select
            | Op::SelectV2
            | Op::Concat { .. }
            | Op::Pack { .. }
            | Op::Gather { .. }
            | Op::EmbeddingLookup
            | Op::OneHot { .. }
            | Op::DynamicUpdateSlice
            | Op::Dequantize
    );
    takes_if(
        takes_constant_data || is_computed(site, facts.data),
        "its input is a constant",
    )?;

    let takes_computed_indices = matches!(
        op,
        Op::Gather { .. } | Op::EmbeddingLookup | Op::DynamicUpdateSlice
    );
    for &operand in facts.indices {
        let is_data = matches!(op, Op::OneHot { .. }) && operand == 0;
        takes_if(
            takes_computed_indices || is_data || !is_computed(site, operand),
            "its sizes, axes or positions are computed at run time",
        )?;
        takes_if(
            site.input(operand).dtype != DType::I64 || *op == Op::Reshape,
            "its sizes, axes or positions are int64",
        )?;
    }
    Ok(())
}

/// Whether the delegate takes the operator with quantized data of this type.
pub fn takes_quantized(op: &Op, dtype: DType) -> bool {
    // These have a later version, or another meaning, once they are quantized.
    let needs_float = matches!(
        op,
        Op::Select | Op::Cast(_) | Op::EmbeddingLookup | Op::Binary(Binary::FloorDiv, _)
    );
    matches!(dtype, DType::I8 | DType::U8) && !needs_float
}

/// Whether the delegate takes the layer with quantized weights of this kind.
pub fn takes_weights(op: &Op, dtype: DType, granularity: Granularity) -> bool {
    let is_convolution = matches!(
        op,
        Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::TransposeConv(_)
    );
    match dtype {
        _ if matches!(granularity, Granularity::Block(_)) => false,
        DType::I4 => !is_convolution,
        DType::U8 => !matches!(op, Op::FullyConnected(_)),
        _ => true,
    }
}

/// Whether the delegate is known to read the operator's constants if they are stored as float16.
pub fn takes_float16_constants(op: &Op) -> bool {
    matches!(
        op,
        Op::Conv2d(_)
            | Op::DepthwiseConv2d(_)
            | Op::TransposeConv(_)
            | Op::FullyConnected(_)
            | Op::Binary(..)
    )
}
