//! Statistics of each channel of a value: each index along its last axis.

use crate::Range;
use tflc_runtime::vectorized;

/// Unlike the other statistics these are never saved, as their sums depend on the order of the samples.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Channels {
    min: Vec<f32>,
    max: Vec<f32>,
    sums: Vec<f32>,
    squares: Vec<f32>,
    rows: usize,
    samples: usize,
}

impl Channels {
    pub(super) fn of(values: &[f32], count: usize) -> Self {
        let (mut min, mut max) = (vec![f32::INFINITY; count], vec![f32::NEG_INFINITY; count]);
        let (mut sums, mut squares) = (vec![0.0; count], vec![0.0; count]);
        vectorized(
            #[inline(always)]
            || {
                values
                    .chunks_exact(count.max(1))
                    .for_each(|row| add_row(row, &mut min, &mut max, &mut sums, &mut squares))
            },
        );
        Self { min, max, sums, squares, rows: values.len() / count.max(1), samples: 1 }
    }

    /// Where the samples disagree on the number of channels, none are left.
    pub(super) fn merge(&mut self, other: &Self) {
        if self.min.len() != other.min.len() {
            *self = Self::default();
            return;
        }
        for channel in 0..self.min.len() {
            self.min[channel] = self.min[channel].min(other.min[channel]);
            self.max[channel] = self.max[channel].max(other.max[channel]);
            self.sums[channel] += other.sums[channel];
            self.squares[channel] += other.squares[channel];
        }
        self.rows += other.rows;
        self.samples += other.samples;
    }

    /// Whether there are this many channels, and all their elements were finite.
    pub fn describes(&self, count: usize) -> bool {
        self.rows > 0 && self.min.len() == count && self.squares.iter().all(|sum| sum.is_finite())
    }

    /// The range of all channels.
    pub fn hull(&self) -> Range {
        let least = self.min.iter().fold(Range::EMPTY.min, |a, &b| a.min(b));
        Range::new(least + 0.0, self.max.iter().fold(Range::EMPTY.max, |a, &b| a.max(b)) + 0.0)
    }

    pub fn range(&self, channel: usize) -> Range {
        Range::new(self.min[channel], self.max[channel])
    }

    pub fn mean(&self, channel: usize) -> f32 {
        self.sums[channel] / self.rows as f32
    }

    pub fn variance(&self, channel: usize) -> f32 {
        (self.squares[channel] / self.rows as f32 - self.mean(channel).powi(2)).max(0.0)
    }

    /// About how many independent draws each channel's range rests on. The rows of one sample are alike.
    pub fn draws(&self) -> f32 {
        (self.rows as f32 * self.samples as f32).sqrt()
    }
}

#[inline(always)]
fn add_row(row: &[f32], min: &mut [f32], max: &mut [f32], sums: &mut [f32], squares: &mut [f32]) {
    for ((((&x, min), max), sum), square) in row.iter().zip(min).zip(max).zip(sums).zip(squares) {
        *min = if x < *min { x } else { *min };
        *max = if x > *max { x } else { *max };
        *sum += x;
        *square += x * x;
    }
}
