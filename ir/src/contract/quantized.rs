//! Whether a float node would run if it were quantized in a given way.
//!
//! The quantizer asks these questions before it picks a type. `rules` asks the same of a node that
//! is already quantized, and both use the descriptions of faulty kernels at the end of this file.

use super::{Granularity, Platform, RuntimeVersion, Site, Target, Typing};
use super::{has_kernel, has_per_channel_kernel, has_weighted_kernel, requirement};
use crate::op::{Binary, Lstm, Reduce, Scales};
use crate::{DType, Dim, Op};

/// With fewer output channels, LiteRT picks a kernel that does not read blockwise scales.
pub(super) const MIN_BLOCKWISE_CHANNELS: usize = 4;

/// A constant tensor of weights, as it would be stored.
#[derive(Clone, Copy, Debug)]
pub struct StoredWeights<'a> {
    pub dtype: DType,
    pub granularity: Granularity,
    pub shape: &'a [usize],
}

/// Whether `op` has a kernel for this integer type that also applies the scales.
pub fn has_quantized_kernel(op: &Op, dtype: DType, platform: Platform) -> bool {
    applies_scales(op) && has_kernel(op, dtype, platform)
}

/// Whether a node without weights gives the right values on quantized data of this type.
///
/// Sizes at which the kernel overflows are a separate question: see [`super::exceeded_limit`].
pub fn runs_quantized(site: Site, dtype: DType, platform: Platform) -> bool {
    !misreads_slopes(site.op(), dtype)
        && has_quantized_kernel(site.op(), dtype, platform)
        && release_supports(site, Typing::quantized(dtype), platform)
}

/// Whether a convolution, dense layer, matrix product or LSTM runs on integer data and weights.
pub fn runs_integer_layer(site: Site, typing: Typing, platform: Platform) -> bool {
    let op = site.op();
    if matches!(op, Op::Lstm(_)) && !(typing.data == DType::I8 && is_basic_lstm(site)) {
        return false;
    }
    let takes_granularity = match typing.granularity {
        Granularity::Tensor => true,
        Granularity::Channel => {
            has_per_channel_kernel(op, typing.data, typing.weights, platform)
                && !cmsis_nn_needs_one_scale(op, typing.data, platform.target)
        }
        Granularity::Block(_) => false,
    };
    takes_granularity
        && release_supports(site, typing, platform)
        && has_weighted_kernel(op, typing.data, typing.weights, platform)
}

/// Most builds of TFLite Micro for Arm have CMSIS-NN's kernels, whose FULLY_CONNECTED takes a scale
/// for each channel only on int8 data. The reference kernel takes them, so such a file is valid.
fn cmsis_nn_needs_one_scale(op: &Op, data: DType, target: Target) -> bool {
    target == Target::Micro && matches!(op, Op::FullyConnected(_)) && data == DType::I16
}

/// Whether a layer runs on float data with these integer weights (dynamic-range quantization).
///
/// A GATHER is judged as the EMBEDDING_LOOKUP that would replace it.
pub fn runs_dynamic_range(site: Site, weights: StoredWeights, platform: Platform) -> bool {
    let op = match site.op() {
        Op::Gather { .. } => &Op::EmbeddingLookup,
        op => op,
    };
    if matches!(op, Op::BatchMatMul { .. }) {
        let result = site.result().and_then(|result| result.shape.dims());
        if result.is_none_or(mixes_up_row_scales) {
            return false;
        }
    }
    if *op == Op::EmbeddingLookup {
        let row_length = weights.shape.iter().skip(1).product();
        if misreads_table_rows(weights.dtype, row_length) {
            return false;
        }
    }
    let typing = Typing {
        data: DType::F32,
        quantized: false,
        weights: weights.dtype,
        granularity: weights.granularity,
    };
    dynamic_range_takes_granularity(site, op, weights, platform)
        && release_supports(site, typing, platform)
        && has_weighted_kernel(op, DType::F32, weights.dtype, platform)
}

fn dynamic_range_takes_granularity(
    site: Site,
    op: &Op,
    weights: StoredWeights,
    platform: Platform,
) -> bool {
    match weights.granularity {
        // Depthwise and grouped convolutions need a scale for each channel.
        Granularity::Tensor => match op {
            Op::DepthwiseConv2d(_) => false,
            Op::Conv2d(_) => site.input(0).shape.size(-1) == weights.shape.last().copied(),
            _ => true,
        },
        Granularity::Channel => has_per_channel_kernel(op, DType::F32, weights.dtype, platform),
        Granularity::Block(block_size) => {
            let &[rows, columns] = weights.shape else {
                return false;
            };
            has_blockwise_kernel(op, platform.target)
                && weights.dtype == DType::I4
                && rows >= MIN_BLOCKWISE_CHANNELS
                && columns % block_size == 0
        }
    }
}

/// Whether DEQUANTIZE can turn such weights back into float (weight-only quantization).
pub fn can_dequantize(dtype: DType, granularity: Granularity, platform: Platform) -> bool {
    let takes_granularity = match granularity {
        Granularity::Tensor => true,
        Granularity::Channel => is_litert_since(platform, RuntimeVersion::new(2, 7)),
        Granularity::Block(_) => false,
    };
    takes_granularity && has_kernel(&Op::Dequantize, dtype, platform)
}

/// Whether the platform's oldest release broadcasts the operands of all arithmetic at this rank.
pub fn release_broadcasts_at_rank(rank: usize, platform: Platform) -> bool {
    platform.runtime_version.is_none()
        || rank <= 4
        || is_litert_since(platform, RuntimeVersion::new(2, 22))
}

/// Whether the platform's oldest release has all that the node needs with these types, beyond the
/// operator's version.
pub fn release_supports(site: Site, typing: Typing, platform: Platform) -> bool {
    let Some(release) = platform.runtime_version else {
        return true;
    };
    requirement(site, typing).is_none_or(|requirement| release >= requirement.since)
}

fn is_litert_since(platform: Platform, release: RuntimeVersion) -> bool {
    platform.target.is_litert() && platform.has(release)
}

/// Whether an operator's integer kernel gives the right real values. Many kernels accept integers
/// but treat them as plain numbers.
fn applies_scales(op: &Op) -> bool {
    match op {
        // Rounding would merge distinct values.
        Op::Unique(_) => false,
        // Rounding errors would compound in a product.
        Op::Reduce { kind, .. } => *kind != Reduce::Prod,
        Op::Unary(_) | Op::Binary(..) | Op::Compare(_) | Op::LeakyRelu { .. } => true,
        Op::ArgMax(_) | Op::ArgMin(_) => true,
        _ => op.facts().scales != Scales::Free,
    }
}

/// Whether an LSTM has constant weights, and no peephole, projection or layer normalization.
fn is_basic_lstm(site: Site) -> bool {
    site.node.operands().all(|(operand, _)| {
        if Lstm::GATE_WEIGHTS.contains(&operand) || Lstm::GATE_BIASES.contains(&operand) {
            site.constant(operand).is_some()
        } else {
            operand == 0 || Lstm::STATE.contains(&operand)
        }
    })
}

/// Whether `op` has a kernel for float data and weights with a scale for each block.
pub(super) fn has_blockwise_kernel(op: &Op, target: Target) -> bool {
    target.is_litert() && matches!(op, Op::FullyConnected(_) | Op::EmbeddingLookup)
}

/// Whether the kernel of `op` skips its fused activation when its weights are blockwise.
pub fn blockwise_kernel_ignores_activation(op: &Op) -> bool {
    matches!(op, Op::FullyConnected(_))
}

/// LiteRT's 16-bit PRELU reads its slopes as int8.
pub(super) fn misreads_slopes(op: &Op, slopes: DType) -> bool {
    matches!(op, Op::Binary(Binary::Prelu, _)) && slopes == DType::I16
}

/// EMBEDDING_LOOKUP expects each row of an int4 table to start on a whole byte.
pub(super) fn misreads_table_rows(table: DType, row_length: usize) -> bool {
    table == DType::I4 && row_length % 2 == 1
}

/// LiteRT's own dynamic-range BATCH_MATMUL mixes up the rows' scales if several batch dimensions
/// exceed 1.
pub(super) fn mixes_up_row_scales(dims: &[Dim]) -> bool {
    let batch_dims = &dims[..dims.len().saturating_sub(2)];
    batch_dims.iter().filter(|dim| !dim.is_one()).count() > 1
}
