//! Closed intervals of real values.

use crate::weights::PARALLEL_CHUNK;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The real values from `min` to `max`. Either end may be infinite, but not NaN.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "(f32, f32)", into = "(f32, f32)")]
pub struct Range {
    /// The lower end.
    pub min: f32,
    /// The upper end.
    pub max: f32,
}

impl Range {
    pub const ALL: Self = Self::new(f32::NEG_INFINITY, f32::INFINITY);
    /// Holds no value, and leaves any other range as it is in a [`hull`](Self::hull).
    pub const EMPTY: Self = Self::new(f32::INFINITY, f32::NEG_INFINITY);
    pub const ZERO: Self = Self::new(0.0, 0.0);

    #[inline]
    pub const fn new(min: f32, max: f32) -> Self {
        Self { min, max }
    }

    pub const fn at_least(min: f32) -> Self {
        Self::new(min, f32::INFINITY)
    }

    pub const fn at_most(max: f32) -> Self {
        Self::new(f32::NEG_INFINITY, max)
    }

    #[inline]
    pub const fn around_zero(magnitude: f32) -> Self {
        Self::new(-magnitude, magnitude)
    }

    /// The least and greatest of `values`, ignoring NaN.
    pub fn of(values: &[f32]) -> Self {
        let (min, max) = tflc_runtime::min_max(values);
        // Adding zero turns -0.0 into 0.0, so that the order of the values cannot show.
        Self::new(min + 0.0, max + 0.0)
    }

    /// As [`of`](Self::of), on all threads.
    pub(crate) fn of_many(values: &[f32]) -> Self {
        let ranges = values.par_chunks(PARALLEL_CHUNK).map(Self::of);
        ranges.reduce(|| Self::EMPTY, Self::hull)
    }

    pub fn is_empty(self) -> bool {
        self.min > self.max
    }

    /// Whether the range holds values and both its ends are finite.
    pub fn is_bounded(self) -> bool {
        self.min.is_finite() && self.max.is_finite() && !self.is_empty()
    }

    pub fn contains(self, other: Self) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    /// The smallest range that holds both.
    #[inline]
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.min.min(other.min), self.max.max(other.max))
    }

    /// The range of these values once each is clamped to `limits`.
    #[inline]
    pub fn clamped_to(self, limits: Self) -> Self {
        if self.is_empty() || limits.is_empty() {
            return self;
        }
        Self::new(limits.clamp(self.min), limits.clamp(self.max))
    }

    #[inline]
    pub fn clamp(self, value: f32) -> f32 {
        value.max(self.min).min(self.max)
    }

    /// The greatest absolute value.
    pub fn magnitude(self) -> f32 {
        self.max.max(-self.min).max(0.0)
    }

    /// The width that a quantized type has to span, which always includes zero.
    pub fn span(self) -> f32 {
        self.max.max(0.0) - self.min.min(0.0)
    }

    /// The distance between the ends.
    pub fn width(self) -> f32 {
        self.max - self.min
    }

    /// This range, with each end that is infinite or NaN replaced by that of `fallback`.
    pub(crate) fn with_finite_ends_or(mut self, fallback: Self) -> Self {
        if !self.min.is_finite() {
            self.min = fallback.min;
        }
        if !self.max.is_finite() {
            self.max = fallback.max;
        }
        self
    }

    pub fn negated(self) -> Self {
        Self::new(-self.max, -self.min)
    }

    /// The range of these values times a finite, non-zero `factor`.
    pub fn scaled(self, factor: f32) -> Self {
        let signed = if factor < 0.0 { self.negated() } else { self };
        Self::new(signed.min * factor.abs(), signed.max * factor.abs())
    }
}

impl From<(f32, f32)> for Range {
    fn from((min, max): (f32, f32)) -> Self {
        Self::new(min, max)
    }
}

impl From<Range> for (f32, f32) {
    fn from(range: Range) -> Self {
        (range.min, range.max)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{:.4}, {:.4}]", self.min, self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_is_ignored_in_every_lane() {
        for at in 0..40 {
            let mut values: Vec<f32> = (0..40).map(|i| (i % 5) as f32 - 1.0).collect();
            values[at] = f32::NAN;
            assert_eq!(Range::of(&values), Range::new(-1.0, 3.0));
        }
        assert!(Range::of(&[f32::NAN]).is_empty());
    }

    #[test]
    fn a_range_outside_its_limits_collapses_onto_the_nearer_one() {
        assert_eq!(
            Range::new(-9.0, -2.0).clamped_to(Range::at_least(0.0)),
            Range::ZERO
        );
    }
}
