//! The int32 accumulator of LiteRT's optimized 16x8 kernels.
//!
//! With an int64 bias, a 16x8 layer runs in a reference kernel that cannot overflow. With an int32
//! bias or none, CONV_2D, TRANSPOSE_CONV and FULLY_CONNECTED run in ruy, about 20 times faster,
//! and their sums wrap around beyond 32 bits.

use super::{Platform, RuntimeVersion, Site};
use crate::op::{Binary, Scales};
use crate::{Op, ValueId};

/// The greatest magnitude of an int16 value.
pub const INT16_MAGNITUDE: i64 = 1 << 15;

/// Whether the platform has the optimized 16x8 kernel for this operator.
pub fn has_optimized_16x8_kernel(op: &Op, platform: Platform) -> bool {
    let is_layer = matches!(
        op,
        Op::Conv2d(_) | Op::TransposeConv(_) | Op::FullyConnected(_)
    );
    is_layer && platform.is_litert() && platform.has(RuntimeVersion::new(2, 15))
}

/// The greatest magnitudes that a 16x8 layer's sums can reach, in any output channel.
#[derive(Clone, Copy, Debug, Default)]
pub struct GreatestSums {
    /// For the worst data, which follows the signs of the weights.
    pub worst: i64,
    /// For data that is at its limit throughout.
    pub uniform: i64,
}

impl GreatestSums {
    /// Gives `None` if the weights are not constant.
    pub fn of(site: Site) -> Option<Self> {
        let tensor = site.constant(1)?;
        let depth = tensor.len().checked_div(*tensor.shape().first()?)?;
        let weights = tensor.raw::<i8>().ok()?;
        let Scales::Weighted { bias, .. } = site.op().facts().scales else {
            return None;
        };
        let biases = site.ints(bias).unwrap_or_default();
        let magnitude = data_magnitude(site).unwrap_or(INT16_MAGNITUDE);

        let mut sums = Self::default();
        for (channel, row) in weights.chunks(depth.max(1)).enumerate() {
            let bias = biases.get(channel).map_or(0, |bias| bias.saturating_abs());
            let magnitudes: i64 = row.iter().map(|&weight| i64::from(weight).abs()).sum();
            let total: i64 = row.iter().map(|&weight| i64::from(weight)).sum();
            sums.worst = sums.worst.max(bias.saturating_add(magnitudes * magnitude));
            sums.uniform = sums.uniform.max(total.abs() * magnitude);
        }
        Some(sums)
    }

    /// Whether no data can make a sum overflow.
    pub fn fit_in_int32(self) -> bool {
        self.worst <= i32::MAX.into()
    }
}

/// The greatest magnitude of a layer's quantized data, if that is `QUANTIZE(min(max(x, a), b))`.
fn data_magnitude(layer: Site) -> Option<i64> {
    let quantize = layer.producer(layer.op().facts().data)?;
    let Op::Quantize(_) = quantize.op() else {
        return None;
    };
    let (clamped_below, upper) = clamp(quantize, quantize.node.inputs[0], Binary::Minimum)?;
    let (_, lower) = clamp(quantize, clamped_below, Binary::Maximum)?;
    let steps = upper.abs().max(lower.abs()) / quantize.result_scale()?;
    (steps < INT16_MAGNITUDE as f64).then_some(steps.ceil() as i64)
}

/// The operand and the bound of the float clamp that computes `value`.
fn clamp(Site { graph, .. }: Site, value: ValueId, kind: Binary) -> Option<(ValueId, f64)> {
    let node = graph.producer(value)?;
    if node.op != kind.into() || graph.ty(value).quant.is_some() {
        return None;
    }
    Some((node.inputs[0], graph.constant(node.inputs[1])?.uniform()?))
}
