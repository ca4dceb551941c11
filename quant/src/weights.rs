//! Symmetric quantization of weights, on plain slices: `real = scale * quantized`.
//!
//! A *group* is the set of weights that share a scale: the tensor, an output channel, or a block.

use crate::Range;
use half::f16;
use rayon::prelude::*;
use tflc_ir::DType;
use tflc_ir::contract::Granularity;
use tflc_runtime::{FLOAT_TO_INT_BIAS, map, vectorized};

/// Below this many values, spreading work over threads costs more than it saves.
pub(crate) const PARALLEL_CHUNK: usize = 1 << 16;

/// Which weights share a scale.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Grouping {
    Tensor,
    Channel,
    /// This many consecutive weights of one output channel.
    Block(usize),
}

impl From<Grouping> for Granularity {
    fn from(grouping: Grouping) -> Self {
        match grouping {
            Grouping::Tensor => Self::Tensor,
            Grouping::Channel => Self::Channel,
            Grouping::Block(size) => Self::Block(size),
        }
    }
}

/// How a layer's weights are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct WeightFormat {
    /// 4 or 8.
    pub bits: u8,
    pub grouping: Grouping,
}

impl WeightFormat {
    pub const INT8: Self = Self {
        bits: 8,
        grouping: Grouping::Channel,
    };
    pub const INT8_PER_TENSOR: Self = Self {
        bits: 8,
        grouping: Grouping::Tensor,
    };
    pub const INT4: Self = Self {
        bits: 4,
        grouping: Grouping::Channel,
    };
    pub const INT4_BLOCKS: Self = Self {
        bits: 4,
        grouping: Grouping::Block(32),
    };

    pub fn dtype(self) -> DType {
        if self.bits == 4 { DType::I4 } else { DType::I8 }
    }

    /// The greatest quantized value. The least is its negative, as NEON kernels overflow on -128.
    pub fn max_value(self) -> f32 {
        ((1 << (self.bits - 1)) - 1) as f32
    }

    /// The scale nearest above `wanted` that the file can hold.
    pub fn storable(self, wanted: f32) -> f32 {
        let Grouping::Block(_) = self.grouping else {
            return wanted.max(crate::affine::SCALES.min);
        };
        // The scales of blocks are stored as float16.
        let nearest = f16::from_f32(wanted).max(f16::MIN_POSITIVE_SUBNORMAL);
        let above = if nearest.to_f32() < wanted {
            f16::from_bits(nearest.to_bits() + 1)
        } else {
            nearest
        };
        above.min(f16::MAX).to_f32()
    }
}

/// Maps weights to their scales: runs of `run` weights belong to groups 0, 1, ... in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub groups: usize,
    /// The number of consecutive weights that belong to one group.
    pub run: usize,
}

impl Layout {
    /// The layout of non-empty weights of this `shape`, whose output channels lie along `axis`.
    pub fn new(shape: &[usize], axis: usize, grouping: Grouping) -> Self {
        let count: usize = shape.iter().product();
        match grouping {
            Grouping::Tensor => Self {
                groups: 1,
                run: count,
            },
            Grouping::Channel => Self {
                groups: shape[axis],
                run: shape[axis + 1..].iter().product(),
            },
            Grouping::Block(size) => Self {
                groups: count / size,
                run: size,
            },
        }
    }

    /// The greatest magnitude in each group, or `None` if a weight is NaN or infinite.
    pub fn magnitudes(self, values: &[f32]) -> Option<Vec<f32>> {
        let of_runs: Vec<i32> = values
            .par_chunks(self.run)
            .with_min_len(PARALLEL_CHUNK.div_ceil(self.run))
            .map(greatest_magnitude_bits)
            .collect();
        let mut of_groups = vec![0; self.groups];
        for (index, bits) in of_runs.into_iter().enumerate() {
            let group = index % self.groups;
            of_groups[group] = bits.max(of_groups[group]);
        }
        let magnitudes = of_groups.iter().map(|&bits| f32::from_bits(bits as u32));
        let magnitudes: Vec<f32> = magnitudes.collect();
        let all_finite = magnitudes.iter().all(|magnitude| magnitude.is_finite());
        all_finite.then_some(magnitudes)
    }

    /// The share of each group's weights that have the group's greatest magnitude.
    pub fn shares_at_magnitude(self, values: &[f32], magnitudes: &[f32]) -> Vec<f32> {
        let share_of_one = self.groups as f32 / values.len() as f32;
        let mut shares = vec![0.0; self.groups];
        for (index, run) in values.chunks(self.run).enumerate() {
            let group = index % self.groups;
            let greatest = run.iter().filter(|value| value.abs() == magnitudes[group]);
            shares[group] += greatest.count() as f32 * share_of_one;
        }
        shares
    }

    /// Rounds each weight to the nearest multiple of its group's scale, within `±max_value`.
    pub fn round(self, values: &[f32], scales: &[f32], max_value: f32) -> Vec<i8> {
        let mut quantized = vec![0; values.len()];
        quantized
            .par_chunks_mut(self.run)
            .zip(values.par_chunks(self.run))
            .enumerate()
            .with_min_len(PARALLEL_CHUNK.div_ceil(self.run))
            .for_each(|(index, (outputs, inputs))| {
                let inverse = 1.0 / scales[index % self.groups];
                let limits = Range::around_zero(max_value);
                map(inputs, outputs, move |input| {
                    nearest(limits.clamp(input * inverse))
                });
            });
        quantized
    }

    /// The real values of quantized weights.
    pub fn dequantize(self, quantized: &[i8], scales: &[f32]) -> Vec<f32> {
        let mut values = Vec::with_capacity(quantized.len());
        for (run, scale) in quantized.chunks(self.run).zip(scales.iter().cycle()) {
            values.extend(run.iter().map(|&weight| f32::from(weight) * scale));
        }
        values
    }
}

/// The bits of the greatest absolute value.
///
/// Without its sign, a float orders as its bits do, with infinity and NaN on top. Comparing
/// integers vectorizes, and cannot lose a NaN.
fn greatest_magnitude_bits(values: &[f32]) -> i32 {
    let bits = values.iter().map(|value| value.to_bits() as i32 & i32::MAX);
    vectorized(
        #[inline(always)]
        || bits.fold(0, i32::max),
    )
}

/// Rounds a value within ±128, ties to even, in a way that vectorizes on every processor.
#[inline]
fn nearest(value: f32) -> i8 {
    (value + FLOAT_TO_INT_BIAS).to_bits() as i8
}

/// The scales that just cover each group's magnitude.
///
/// An all-zero group could have any scale. It takes the largest of the others, which keeps its
/// bias as far from overflow as theirs.
pub fn covering_scales(magnitudes: &[f32], format: WeightFormat) -> Vec<f32> {
    let largest = Range::of(magnitudes).magnitude();
    let fallback = if largest > 0.0 { largest } else { 1e-4 };
    let mut scales = Vec::with_capacity(magnitudes.len());
    for &magnitude in magnitudes {
        let magnitude = if magnitude > 0.0 { magnitude } else { fallback };
        scales.push(format.storable(magnitude / format.max_value()));
    }
    scales
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_weight_lands_within_half_a_step() {
        let mut random = fastrand::Rng::with_seed(2);
        let values: Vec<f32> = (0..3 * 64)
            .map(|i| (random.f32() - 0.5) * (1 + i % 7) as f32)
            .collect();
        for format in [
            WeightFormat::INT8,
            WeightFormat::INT8_PER_TENSOR,
            WeightFormat::INT4_BLOCKS,
        ] {
            for axis in 0..2 {
                let layout = Layout::new(&[3, 64], axis, format.grouping);
                let scales = covering_scales(&layout.magnitudes(&values).unwrap(), format);
                let quantized = layout.round(&values, &scales, format.max_value());
                let restored = layout.dequantize(&quantized, &scales);
                for (index, value) in values.iter().enumerate() {
                    let scale = scales[index / layout.run % layout.groups];
                    let error = (value - restored[index]).abs();
                    assert!(error <= 0.501 * scale, "{format:?}");
                }
            }
        }
    }

    #[test]
    fn a_dead_channel_gets_a_positive_scale() {
        assert_eq!(
            covering_scales(&[0.0, 127.0, 1e-40], WeightFormat::INT8),
            [1.0, 1.0, 1e-12]
        );
    }

    #[test]
    fn nan_and_infinity_are_noticed() {
        let layout = Layout::new(&[2, 2], 0, Grouping::Channel);
        assert_eq!(
            layout.magnitudes(&[1.0, -2.0, -0.0, 0.0]),
            Some(vec![2.0, 0.0])
        );
        assert_eq!(layout.magnitudes(&[1.0, -f32::NAN, 0.0, 0.0]), None);
        assert_eq!(layout.magnitudes(&[1.0, 0.0, f32::NEG_INFINITY, 0.0]), None);
    }
}
