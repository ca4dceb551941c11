//! What calibration learns about one value.

use super::{Channels, Histogram};
use crate::Range;
use serde::{Deserialize, Serialize};

/// A softmax row whose greatest logit lies below this is masked as a whole, and says nothing
/// about the range of real logits.
const MASKED_LOGIT: f32 = -500.0;

/// What to measure of a sample's values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Detail {
    #[default]
    Ranges,
    /// Also a histogram, which costs several times as much.
    Histograms,
    /// Also each channel on its own.
    Channels,
}

/// The costlier measurements, which only some values need.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Probes {
    pub detail: Detail,
    /// The value feeds a softmax or ARG_MAX, which look only at the top of each row.
    pub row_maxima: bool,
    /// The value is the result of a last layer, whose channels may have different units.
    pub channel_ranges: bool,
    /// No method looks at the value's channels.
    pub ignores_channels: bool,
}

/// Statistics of one value. Each merges exactly, in any order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Observed {
    /// The least and greatest finite element, if there was one.
    pub finite: Option<Range>,
    #[serde(skip_serializing_if = "is_false")]
    pub negative_infinity: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub positive_infinity: bool,
    /// False for a mask: a value whose non-zero elements all have one magnitude.
    pub varied: bool,
    /// The least of the rows' maxima, for a value that feeds a softmax.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lowest_peak: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub histogram: Option<Histogram>,
    /// The range at each index of the last axis, for the result of a last layer. It is empty if
    /// the samples disagree on the size of that axis, or if an element was not finite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel_ranges: Option<Vec<Range>>,
    #[serde(skip)]
    pub channels: Option<Channels>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Observed {
    /// Measures one tensor, whose last axis has `row_length` elements.
    pub(crate) fn of(values: &[f32], row_length: usize, probes: Probes) -> Self {
        let mut observed = Self::default();
        let range = if probes.detail == Detail::Channels && !probes.ignores_channels {
            // The channels' extremes save a second pass.
            let channels = Channels::of(values, row_length);
            observed.channels.insert(channels).hull()
        } else {
            Range::of(values)
        };
        observed.negative_infinity = range.min == f32::NEG_INFINITY;
        observed.positive_infinity = range.max == f32::INFINITY;

        let finite = if range.is_bounded() {
            range
        } else {
            range_of_finite(values)
        };
        let magnitude = finite.magnitude();
        observed.finite = finite.is_bounded().then_some(finite);
        observed.varied = values.iter().any(|&x| x != 0.0 && x.abs() < magnitude);

        if probes.row_maxima {
            observed.lowest_peak = least_row_maximum(values, row_length);
        }
        if probes.detail == Detail::Histograms {
            observed.histogram = Some(Histogram::of(values));
        }
        if probes.channel_ranges && !values.is_empty() {
            observed.channel_ranges = Some(channel_ranges(values, row_length));
        }
        observed
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        // These two read the finite range as it is before the merge.
        self.varied |= other.varied || self.has_other_magnitude(other);
        self.merge_channel_ranges(other);

        self.finite = combine(self.finite, other.finite, Range::hull);
        self.negative_infinity |= other.negative_infinity;
        self.positive_infinity |= other.positive_infinity;
        self.lowest_peak = combine(self.lowest_peak, other.lowest_peak, f32::min);
        match (&mut self.channels, &other.channels) {
            (Some(own), Some(others)) => own.merge(others),
            (None, others) => self.channels.clone_from(others),
            (Some(_), None) => {}
        }
        if let Some(histogram) = &other.histogram {
            self.histogram.get_or_insert_default().merge(histogram);
        }
    }

    /// Gives the statistics that the value would have with a positive factor on each channel.
    pub(super) fn scale(&mut self, factors: &[f32]) {
        self.histogram = None;
        self.channel_ranges = None;
        match &mut self.channels {
            Some(channels) if channels.describes(factors.len()) => {
                channels.scale(factors);
                self.finite = Some(channels.hull());
            }
            // Any channel may have had the extremes.
            _ => {
                let greatest = Range::of(factors).max;
                self.finite = self.finite.map(|range| range.scaled(greatest));
            }
        }
    }

    pub(super) fn without_channels(&self) -> Self {
        Self {
            histogram: self.histogram.clone(),
            channel_ranges: self.channel_ranges.clone(),
            channels: None,
            ..*self
        }
    }

    /// Whether both have non-zero elements, and their greatest magnitudes differ.
    fn has_other_magnitude(&self, other: &Self) -> bool {
        let own = self.finite_range().magnitude();
        let others = other.finite_range().magnitude();
        own != others && own.min(others) > 0.0
    }

    fn merge_channel_ranges(&mut self, other: &Self) {
        match (&mut self.channel_ranges, &other.channel_ranges) {
            (Some(own), Some(others)) if own.len() == others.len() => {
                for (range, other_range) in own.iter_mut().zip(others) {
                    *range = range.hull(*other_range);
                }
            }
            (Some(own), Some(_)) => own.clear(),
            (None, others) if self.finite.is_none() => self.channel_ranges.clone_from(others),
            // A file of version 1 has none, and ranges from only some samples would be too narrow.
            (Some(_), None) if other.finite.is_some() => self.channel_ranges = None,
            (None, _) | (Some(_), None) => {}
        }
    }

    pub fn finite_range(&self) -> Range {
        self.finite.unwrap_or(Range::EMPTY)
    }

    /// The range of one of `count` channels, or that of all if the channels were not measured.
    pub(crate) fn channel_range(&self, channel: usize, count: usize) -> Range {
        match &self.channel_ranges {
            Some(ranges) if ranges.len() == count => ranges[channel],
            _ => self.finite_range(),
        }
    }

    /// The range of all elements, infinite ones included.
    pub fn range(&self) -> Range {
        let mut range = self.finite_range();
        if self.negative_infinity {
            range = range.hull(Range::at_most(f32::NEG_INFINITY));
        }
        if self.positive_infinity {
            range = range.hull(Range::at_least(f32::INFINITY));
        }
        range
    }

    /// Whether statistics from a file are ones that calibration could have given.
    pub(super) fn is_valid(&self) -> bool {
        self.finite.is_none_or(Range::is_bounded)
            && self.lowest_peak.is_none_or(f32::is_finite)
            && self
                .channel_ranges
                .iter()
                .flatten()
                .all(|range| range.is_bounded())
            && self.histogram.as_ref().is_none_or(Histogram::is_valid)
    }
}

/// `merge` of both if there are two, and otherwise the one that there is.
fn combine<T>(first: Option<T>, second: Option<T>, merge: fn(T, T) -> T) -> Option<T> {
    match (first, second) {
        (Some(first), Some(second)) => Some(merge(first, second)),
        (first, second) => first.or(second),
    }
}

fn range_of_finite(values: &[f32]) -> Range {
    let finite: Vec<f32> = values.iter().copied().filter(|x| x.is_finite()).collect();
    Range::of(&finite)
}

fn least_row_maximum(values: &[f32], row_length: usize) -> Option<f32> {
    values
        .chunks(row_length.max(1))
        .map(|row| Range::of(row).max)
        .filter(|&maximum| maximum.is_finite() && maximum > MASKED_LOGIT)
        .reduce(f32::min)
}

fn channel_ranges(values: &[f32], count: usize) -> Vec<Range> {
    if !values.iter().all(|value| value.is_finite()) {
        return Vec::new();
    }
    let channels = Channels::of(values, count);
    let ranges = (0..count).map(|channel| channels.range(channel));
    // Adding zero turns -0.0 into 0.0, so that the order of the samples cannot show.
    ranges
        .map(|range| Range::new(range.min + 0.0, range.max + 0.0))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Probes = Probes {
        detail: Detail::Histograms,
        row_maxima: true,
        channel_ranges: true,
        ignores_channels: false,
    };

    #[test]
    fn any_split_merges_into_the_statistics_of_one_pass() {
        let mut random = fastrand::Rng::with_seed(4);
        let pool = [0.0, -0.0, 1.0, -1.0, 2.5, -1e9, f32::NEG_INFINITY, f32::NAN];
        for _ in 0..500 {
            let values: Vec<f32> = (0..6).map(|_| pool[random.usize(..pool.len())]).collect();
            let mut merged = Observed::default();
            for row in values.chunks(2).rev() {
                merged.merge(&Observed::of(row, 2, ALL));
            }
            assert_eq!(merged, Observed::of(&values, 2, ALL), "{values:?}");
        }
    }

    #[test]
    fn channel_ranges_of_only_some_samples_are_dropped() {
        let with = Observed::of(&[1.0, 2.0], 2, ALL);
        let without = Observed::of(&[9.0, 9.0], 2, Probes::default());
        for (mut merged, other) in [(with.clone(), &without), (without.clone(), &with)] {
            merged.merge(other);
            assert_eq!(merged.channel_range(0, 2), Range::new(1.0, 9.0));
        }
    }

    #[test]
    fn a_wholly_masked_row_has_no_peak() {
        let logits = [3.0, -1e9, -1e9, -1e9, -2.0, 1.0];
        assert_eq!(Observed::of(&logits, 2, ALL).lowest_peak, Some(1.0));
    }
}
