//! GPTQ for a depthwise convolution, in all its channels at once.
//!
//! Each channel has a Hessian of its own, with a row for each tap. Thousands of such small matrices
//! take long one by one. Here every number of the algorithm in [`gptq`] is a vector over the
//! channels. The taps have about equal energy, so they are not sorted.

use tflc_runtime::widely_vectorized;

use crate::Range;
use crate::methods::passes::gptq;
use crate::methods::support::matrix::{Matrix, chunks};
use crate::methods::support::simulate::round_within;

/// A larger kernel has Hessians that are large enough to be done one by one.
pub const MAX_TAPS: usize = 64;
/// How many channels are summed at a time, in vector registers.
pub const LANES: usize = 32;

/// The Cholesky factors `U` of all channels.
pub struct Factors {
    taps: usize,
    /// Row `i * taps + j` has `U[i][j]` of each channel.
    upper: Matrix,
}

impl Factors {
    /// `patches` are `[patches, taps * channels]`.
    pub fn new(patches: &Matrix, taps: usize) -> Self {
        let mut factors = Self {
            taps,
            upper: Matrix::zeros(taps * taps, patches.columns / taps),
        };
        widely_vectorized(
            #[inline(always)]
            || {
                factors.sum_hessians(patches);
                factors.damp(gptq::damping(taps, patches.rows));
                factors.factorize();
            },
        );
        factors
    }

    #[inline(always)]
    fn sum_hessians(&mut self, patches: &Matrix) {
        let channels = self.upper.columns;
        for lanes in chunks(0..channels, LANES) {
            // Each tap's values for all patches lie together, for a few channels.
            let mut values = vec![[0.0; LANES]; self.taps * patches.rows];
            for (tap, values) in values.chunks_exact_mut(patches.rows.max(1)).enumerate() {
                for (patch, values) in values.iter_mut().enumerate() {
                    *values = padded(&patches.row(patch)[tap * channels..][lanes.clone()]);
                }
            }
            let taps: Vec<_> = values.chunks_exact(patches.rows.max(1)).collect();
            for (row, own) in taps.iter().enumerate() {
                for (column, other) in taps.iter().enumerate().skip(row) {
                    let entry = &mut self.upper.row_mut(row * self.taps + column)[lanes.clone()];
                    entry.copy_from_slice(&sum_products(own, other)[..lanes.len()]);
                }
            }
        }
    }

    /// A channel that was always zero gets the unit matrix, and so is rounded to nearest.
    #[inline(always)]
    fn damp(&mut self, damping: f32) {
        let diagonal = (0..self.taps).map(|tap| tap * self.taps + tap);
        for channel in 0..self.upper.columns {
            let energies = diagonal.clone().map(|row| self.upper.row(row)[channel]);
            let mean = energies.sum::<f32>() / self.taps as f32;
            let ridge = if mean.is_normal() {
                damping * mean
            } else {
                1.0
            };
            for row in diagonal.clone() {
                self.upper.row_mut(row)[channel] += ridge;
            }
        }
    }

    #[inline(always)]
    fn factorize(&mut self) {
        let taps = self.taps;
        let channels = self.upper.columns;
        for row in 0..taps {
            let (current, later) =
                self.upper.data[row * taps * channels..].split_at_mut(taps * channels);
            let pivots = &current[row * channels..][..channels];
            let inverses: Vec<f32> = pivots.iter().map(|pivot| pivot.sqrt().recip()).collect();
            for entry in current.chunks_exact_mut(channels) {
                for (value, inverse) in entry.iter_mut().zip(&inverses) {
                    *value *= inverse;
                }
            }
            for (later, index) in later.chunks_exact_mut(taps * channels).zip(row + 1..) {
                let start = index * channels;
                let entries = later[start..].chunks_exact_mut(channels);
                for (entry, above) in entries.zip(current[start..].chunks_exact(channels)) {
                    subtract_products(entry, above, &current[start..]);
                }
            }
        }
    }

    /// Turns weights `[taps, channels]` into quantized values, from the last tap to the first.
    pub fn quantize(&self, weights: &mut Matrix, scales: &[f32], limits: Range) {
        let mut errors = Matrix::zeros(self.taps, weights.columns);
        for tap in (0..self.taps).rev() {
            let mut wanted = vec![0.0; weights.columns];
            for later in tap + 1..self.taps {
                let factors = self.upper.row(tap * self.taps + later);
                subtract_products(&mut wanted, factors, errors.row(later));
            }
            let pivots = self.upper.row(tap * self.taps + tap);
            for (channel, weight) in weights.row_mut(tap).iter_mut().enumerate() {
                let offset = wanted[channel] / pivots[channel];
                // A Hessian that has overflowed gives no offset.
                let offset = if offset.is_finite() { offset } else { 0.0 };
                let quantized = round_within((*weight + offset) / scales[channel], limits);
                errors.row_mut(tap)[channel] = quantized * scales[channel] - *weight;
                *weight = quantized;
            }
        }
    }
}

#[inline(always)]
fn padded(values: &[f32]) -> [f32; LANES] {
    if let Ok(whole) = values.try_into() {
        return whole;
    }
    let mut lanes = [0.0; LANES];
    lanes[..values.len()].copy_from_slice(values);
    lanes
}

#[inline(always)]
fn sum_products(left: &[[f32; LANES]], right: &[[f32; LANES]]) -> [f32; LANES] {
    let mut sums = [0.0; LANES];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }
    sums
}

#[inline(always)]
fn subtract_products(from: &mut [f32], left: &[f32], right: &[f32]) {
    for ((from, left), right) in from.iter_mut().zip(left).zip(right) {
        *from -= left * right;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_errors_of_a_channel_cancel_where_its_taps_move_together() {
        const TAPS: usize = 9;
        const CHANNELS: usize = LANES + 3;
        // All taps of a channel have the same value, so only the sum of its weights matters.
        let pixels = Matrix::random(400, CHANNELS, 1);
        let rows = pixels
            .data
            .chunks(CHANNELS)
            .flat_map(|row| row.repeat(TAPS));
        let patches = Matrix::new(400, TAPS * CHANNELS, rows.collect());
        let weights = Matrix::random(TAPS, CHANNELS, 2);

        let mut quantized = weights.clone();
        let limits = Range::around_zero(127.0);
        Factors::new(&patches, TAPS).quantize(&mut quantized, &[0.1; CHANNELS], limits);
        for channel in 0..CHANNELS {
            let errors =
                (0..TAPS).map(|tap| 0.1 * quantized.row(tap)[channel] - weights.row(tap)[channel]);
            assert!(errors.sum::<f32>().abs() < 0.055, "{channel}");
        }
    }
}
