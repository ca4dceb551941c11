//! Statistics of each channel of a value: each index along its last axis.

use crate::Range;
use tflc_runtime::vectorized;

/// These are never saved, because their sums depend on the order of the samples.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Channels {
    min: Vec<f32>,
    max: Vec<f32>,
    /// The sums of each sample's least and greatest element.
    min_sums: Vec<f32>,
    max_sums: Vec<f32>,
    sums: Vec<f32>,
    squares: Vec<f32>,
    /// How many elements each channel has had.
    rows: usize,
    samples: usize,
}

impl Channels {
    /// Measures one sample, whose rows have `count` elements.
    pub(crate) fn of(values: &[f32], count: usize) -> Self {
        let mut min = vec![f32::INFINITY; count];
        let mut max = vec![f32::NEG_INFINITY; count];
        let mut sums = vec![0.0; count];
        let mut squares = vec![0.0; count];
        vectorized(
            #[inline(always)]
            || {
                // With one row at a time, loading and storing the totals would limit the speed.
                let fours = values.chunks_exact(4 * count.max(1));
                for row in fours.remainder().chunks_exact(count.max(1)) {
                    add_rows([row], &mut min, &mut max, &mut sums, &mut squares);
                }
                for four in fours {
                    let rows = [
                        &four[..count],
                        &four[count..],
                        &four[2 * count..],
                        &four[3 * count..],
                    ];
                    add_rows(rows, &mut min, &mut max, &mut sums, &mut squares);
                }
            },
        );
        Self {
            min_sums: min.clone(),
            max_sums: max.clone(),
            min,
            max,
            sums,
            squares,
            rows: values.len() / count.max(1),
            samples: 1,
        }
    }

    /// Where the samples disagree on the number of channels, none are left.
    pub(crate) fn merge(&mut self, other: &Self) {
        if self.min.len() != other.min.len() {
            *self = Self::default();
            return;
        }
        for channel in 0..self.min.len() {
            self.min[channel] = self.min[channel].min(other.min[channel]);
            self.max[channel] = self.max[channel].max(other.max[channel]);
            self.min_sums[channel] += other.min_sums[channel];
            self.max_sums[channel] += other.max_sums[channel];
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
        let least = self.min.iter().copied().fold(f32::INFINITY, f32::min);
        let greatest = self.max.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        // Adding zero turns -0.0 into 0.0, so that the order of the values cannot show.
        Range::new(least + 0.0, greatest + 0.0)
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

    /// The range that a channel has in the average sample.
    pub fn usual_range(&self, channel: usize) -> Range {
        Range::new(
            self.min_sums[channel] / self.samples as f32,
            self.max_sums[channel] / self.samples as f32,
        )
    }

    pub fn samples(&self) -> usize {
        self.samples
    }
}

/// Adds the start of each row to the channels' totals.
#[inline(always)]
fn add_rows<const N: usize>(
    rows: [&[f32]; N],
    min: &mut [f32],
    max: &mut [f32],
    sums: &mut [f32],
    squares: &mut [f32],
) {
    let count = min.len();
    // Once the compiler knows all lengths, the loop needs no bounds checks and vectorizes.
    let max = &mut max[..count];
    let sums = &mut sums[..count];
    let squares = &mut squares[..count];
    assert!(rows.iter().all(|row| row.len() >= count));
    for channel in 0..count {
        let mut low = min[channel];
        let mut high = max[channel];
        let mut sum = sums[channel];
        let mut square = squares[channel];
        for row in rows {
            let x = row[channel];
            low = if x < low { x } else { low };
            high = if x > high { x } else { high };
            sum += x;
            square += x * x;
        }
        min[channel] = low;
        max[channel] = high;
        sums[channel] = sum;
        squares[channel] = square;
    }
}
