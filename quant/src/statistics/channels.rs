//! Statistics of each channel of a value: each index along its last axis.

use std::f32::consts::FRAC_PI_2;

use super::Peaks;
use super::totals::Totals;
use crate::Range;
use crate::methods::support::matrix::{add_scaled, multiply_rows};

/// These are never saved, because their sums depend on the order of the samples.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Channels {
    /// The lowest minima of the samples, negated.
    pub troughs: Peaks,
    pub peaks: Peaks,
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
        let Totals {
            min,
            max,
            sums,
            squares,
        } = Totals::of(values, count);
        Self {
            troughs: Peaks::new(min.iter().map(|least| -least).collect()),
            peaks: Peaks::new(max.clone()),
            min_sums: min,
            max_sums: max,
            sums,
            squares,
            rows: values.len() / count.max(1),
            samples: 1,
        }
    }

    /// Where the samples disagree on the number of channels, none are left.
    pub(crate) fn merge(&mut self, other: &Self) {
        if self.count() != other.count() {
            *self = Self::default();
            return;
        }
        self.troughs.merge(&other.troughs);
        self.peaks.merge(&other.peaks);
        add_scaled(&mut self.min_sums, 1.0, &other.min_sums);
        add_scaled(&mut self.max_sums, 1.0, &other.max_sums);
        add_scaled(&mut self.sums, 1.0, &other.sums);
        add_scaled(&mut self.squares, 1.0, &other.squares);
        self.rows += other.rows;
        self.samples += other.samples;
    }

    /// Gives the statistics that the value would have with a positive factor on each channel.
    pub(super) fn scale(&mut self, factors: &[f32]) {
        self.troughs.scale(factors);
        self.peaks.scale(factors);
        multiply_rows(&mut self.min_sums, factors);
        multiply_rows(&mut self.max_sums, factors);
        multiply_rows(&mut self.sums, factors);
        for (square, factor) in self.squares.iter_mut().zip(factors) {
            *square *= factor * factor;
        }
    }

    pub fn count(&self) -> usize {
        self.sums.len()
    }

    /// About how many of the elements were not zero.
    pub fn nonzero_elements(&self) -> f64 {
        let mut total = 0.0;
        for channel in 0..self.count() {
            let mut count = self.rows as f32;
            if self.range(channel).min == 0.0 && self.squares[channel] > 0.0 {
                // Behind a ReLU, the others are about half-normal, with `mean² = 2/π mean(x²)`.
                let of_half_normal = FRAC_PI_2 * self.sums[channel].powi(2) / self.squares[channel];
                count = count.min(of_half_normal);
            }
            if self.squares[channel] > 0.0 {
                total += f64::from(count);
            }
        }
        total
    }

    /// Whether there are this many channels, and all their elements were finite.
    pub fn describes(&self, count: usize) -> bool {
        self.rows > 0 && self.count() == count && self.squares.iter().all(|sum| sum.is_finite())
    }

    /// The range of all channels.
    pub fn hull(&self) -> Range {
        let least = -greatest(self.troughs.first());
        let greatest = greatest(self.peaks.first());
        // Adding zero turns -0.0 into 0.0, so that the order of the values cannot show.
        Range::new(least + 0.0, greatest + 0.0)
    }

    pub fn range(&self, channel: usize) -> Range {
        Range::new(-self.troughs.first()[channel], self.peaks.first()[channel])
    }

    pub fn mean(&self, channel: usize) -> f32 {
        self.sums[channel] / self.rows as f32
    }

    pub fn variance(&self, channel: usize) -> f32 {
        (self.squares[channel] / self.rows as f32 - self.mean(channel).powi(2)).max(0.0)
    }

    /// The mean of a row's sum of squares.
    pub fn power(&self) -> f32 {
        self.squares.iter().sum::<f32>() / self.rows as f32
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

fn greatest(values: &[f32]) -> f32 {
    tflc_runtime::min_max(values).1
}
