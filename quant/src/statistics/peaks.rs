//! The few greatest of the samples' maxima, for each channel of a value.
//!
//! They show the tail of its distribution, which is all that clipping needs. Unlike a histogram,
//! they cost next to nothing, and stay known when equalization scales the channels.

use tflc_runtime::vectorized;

use crate::methods::support::matrix::multiply_rows;

/// How many maxima each channel keeps.
const RANKS: usize = 8;

/// The maxima by rank and then by channel, the greatest first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Peaks {
    channels: usize,
    values: Vec<f32>,
}

impl Peaks {
    /// Those of one sample.
    pub(super) fn new(maxima: Vec<f32>) -> Self {
        Self {
            channels: maxima.len(),
            values: maxima,
        }
    }

    /// Each channel's greatest.
    pub(super) fn first(&self) -> &[f32] {
        &self.values[..self.channels]
    }

    pub fn all(&self) -> &[f32] {
        &self.values
    }

    /// The value above which no maximum has been dropped.
    pub fn complete_above(&self) -> f32 {
        let last = &self.values[self.values.len() - self.channels..];
        last.iter().copied().fold(f32::NEG_INFINITY, f32::max)
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for maxima in other.values.chunks_exact(self.channels.max(1)) {
            let mut rest = maxima.to_vec();
            vectorized(
                #[inline(always)]
                || {
                    for rank in self.values.chunks_exact_mut(self.channels) {
                        keep_greater(rank, &mut rest);
                    }
                },
            );
            if self.values.len() < RANKS * self.channels {
                self.values.extend(rest);
            }
        }
    }

    /// Multiplies each channel by a positive factor.
    pub(super) fn scale(&mut self, factors: &[f32]) {
        multiply_rows(&mut self.values, factors);
    }
}

/// A step of an insertion sort in all channels at once: the lesser of each pair goes to `rest`.
#[inline(always)]
fn keep_greater(kept: &mut [f32], rest: &mut [f32]) {
    for (kept, rest) in kept.iter_mut().zip(rest) {
        let old = *kept;
        let new = *rest;
        *kept = if new > old { new } else { old };
        *rest = if old < new { old } else { new };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_channel_keeps_its_greatest_maxima_in_order() {
        let mut peaks = Peaks::new(vec![5.0, -5.0]);
        for sample in [9, 0, 7, 3, 8, 1, 6, 2, 4] {
            peaks.merge(&Peaks::new(vec![sample as f32, -sample as f32]));
        }
        let of_first: Vec<f32> = peaks.all().iter().copied().step_by(2).collect();
        assert_eq!(of_first, [9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0]);
        assert_eq!(peaks.first(), [9.0, 0.0]);
        assert_eq!(peaks.complete_above(), 2.0);
    }
}
