//! Which kernels a platform has, for an operator and the types of its data and weights.

use super::releases::type_release;
use super::{Platform, RuntimeVersion, Target};
use crate::op::types::{self, Types};
use crate::op::{Facts, Kernels};
use crate::{DType, Op};

/// Whether `op` runs on data of some type.
pub fn has_operator(op: &Op, target: Target) -> bool {
    kernels(&op.facts(), target).types != types::NONE
}

/// Whether `op` runs on data of this type. Int8, uint8 and int16 stand for quantized values here.
pub fn has_kernel(op: &Op, dtype: DType, platform: impl Into<Platform>) -> bool {
    takes_types(op, types::of(dtype, true), types::NONE, platform.into())
}

/// Whether `op` runs on data of this type that has no scale.
pub fn has_plain_kernel(op: &Op, dtype: DType, platform: impl Into<Platform>) -> bool {
    takes_types(op, types::of(dtype, false), types::NONE, platform.into())
}

/// Whether a layer, matrix product or LSTM runs with these types of data and of weights.
///
/// Float data with integer weights is dynamic-range quantization. For EMBEDDING_LOOKUP, `data` is
/// the type of the result.
pub fn has_weighted_kernel(
    op: &Op,
    data: DType,
    weights: DType,
    platform: impl Into<Platform>,
) -> bool {
    let platform = platform.into();
    if !takes_weights(op, data, weights, platform.target) {
        return false;
    }
    // The kernel of a lookup is selected by the type of its table.
    let selector = if *op == Op::EmbeddingLookup {
        weights
    } else {
        data
    };
    takes_types(
        op,
        types::of(selector, true),
        types::of(weights, true),
        platform,
    )
}

/// Whether a layer's weights may have a scale for each output channel.
pub fn has_per_channel_kernel(
    op: &Op,
    data: DType,
    weights: DType,
    platform: impl Into<Platform>,
) -> bool {
    let platform = platform.into();
    let Some(since) = per_channel_release(op, data, weights, platform.target) else {
        return false;
    };
    platform.has(since) && has_weighted_kernel(op, data, weights, platform)
}

/// The release that brought per-channel weights to a kernel, or `None` if it does not take them.
fn per_channel_release(
    op: &Op,
    data: DType,
    weights: DType,
    target: Target,
) -> Option<RuntimeVersion> {
    if weights == DType::U8 {
        return None;
    }
    let is_litert = target.is_litert();
    let is_dynamic_range = data == DType::F32;
    match op {
        Op::FullyConnected(_) if weights == DType::I4 && !is_litert => None,
        Op::FullyConnected(_) if is_dynamic_range => Some(RuntimeVersion::new(2, 17)),
        Op::Conv2d(_) if is_dynamic_range => Some(RuntimeVersion::new(2, 4)),
        // TFLite Micro would multiply every row of the table by the first scale.
        Op::EmbeddingLookup if is_dynamic_range && is_litert => Some(RuntimeVersion::new(2, 18)),
        Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::TransposeConv(_) | Op::FullyConnected(_) => {
            Some(RuntimeVersion::new(1, 14))
        }
        _ => None,
    }
}

/// Whether the current release of the target combines these types of data and of weights.
pub(super) fn takes_weights(op: &Op, data: DType, weights: DType, target: Target) -> bool {
    use DType::{F32, I4, I8, I16, U8};
    let is_litert = target.is_litert();
    match (op, data, weights) {
        (Op::BatchMatMul { .. }, I16, _) => weights == I16 || (is_litert && weights == I8),
        (Op::EmbeddingLookup, ..) if data == weights => data != I4,
        (Op::EmbeddingLookup, F32, I8) => true,

        // Float, int8, 16x8 and uint8 layers.
        (_, F32, F32) | (_, I8 | I16, I8) | (_, U8, U8) => true,
        (Op::Conv3d(_) | Op::Conv3dTranspose(_), ..) => false,

        // Dynamic-range quantization.
        (_, F32, I8) => is_litert,
        (Op::Conv2d(_) | Op::FullyConnected(_) | Op::EmbeddingLookup, F32, I4 | U8) => is_litert,

        // Integer data with int4 weights. The 16-bit depthwise kernel never unpacks them.
        (Op::DepthwiseConv2d(_), I16, I4) => false,
        (Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::FullyConnected(_), I8 | I16, I4) => {
            is_litert || (target == Target::Micro && data == I8)
        }
        _ => false,
    }
}

/// The highest rank that the target's kernels take for `op`.
pub fn max_rank(op: &Op, target: Target) -> usize {
    kernels(&op.facts(), target).max_rank
}

/// The target's column of the operator table.
pub(super) fn kernels(facts: &Facts, target: Target) -> Kernels {
    match target {
        Target::Litert | Target::Gpu => facts.litert,
        Target::Micro => facts.micro,
        Target::EthosU => facts.ethos_u,
    }
}

/// Whether the target has a kernel for the data, and its oldest release already had it.
fn takes_types(op: &Op, data: Types, weights: Types, platform: Platform) -> bool {
    let facts = op.facts();
    if kernels(&facts, platform.target).types & data == 0 {
        return false;
    }
    let mut versions = facts.versions.iter();
    let later = versions.find(|version| version.when.holds_for_types(data, weights));
    let version = later.unwrap_or(&facts.first_version);
    platform.has(version.since)
        && type_release(&facts, data, weights).is_none_or(|release| platform.has(release))
}
