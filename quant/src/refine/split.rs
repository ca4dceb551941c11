//! Sets some calibration samples aside, to judge by.

use tflc_ir::Tensor;
use tflc_runtime::{BoxError, Samples};

/// With fewer samples than this, all of them are needed for fitting, and all of them judge.
const ENOUGH_TO_SPLIT: usize = 24;
/// One in so many samples is set aside, up to a number.
const ONE_IN: usize = 8;
const MOST_SET_ASIDE: usize = 32;

/// Some of the samples.
#[derive(Clone)]
pub struct Subset<'a> {
    all: &'a dyn Samples,
    indices: Vec<usize>,
}

impl<'a> Subset<'a> {
    /// At most this many, spread evenly, since data is often sorted by class.
    pub fn at_most(&self, count: usize) -> Self {
        let (len, count) = (self.indices.len(), count.min(self.indices.len()));
        Self { all: self.all, indices: (0..count).map(|at| self.indices[(2 * at + 1) * len / (2 * count)]).collect() }
    }

    pub fn with(&self, other: &Self) -> Self {
        let indices: std::collections::BTreeSet<usize> = self.indices.iter().chain(&other.indices).copied().collect();
        Self { all: self.all, indices: indices.into_iter().collect() }
    }

    /// The index among all samples of the one at this place.
    pub fn index(&self, place: usize) -> usize {
        self.indices[place]
    }

    /// Whether the sample with this index among all is one of these.
    pub fn contains(&self, index: usize) -> bool {
        self.indices.binary_search(&index).is_ok()
    }
}

impl Samples for Subset<'_> {
    fn len(&self) -> usize {
        self.indices.len()
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>, BoxError> {
        self.all.sample(self.indices[index])
    }
}

pub struct Split<'a> {
    /// What the methods learn from.
    pub fitting: Subset<'a>,
    pub judging: Subset<'a>,
}

impl<'a> Split<'a> {
    pub fn new(all: &'a dyn Samples) -> Self {
        let mut fitting = Subset { all, indices: (0..all.len()).collect() };
        if all.len() < ENOUGH_TO_SPLIT {
            return Self { judging: fitting.clone(), fitting };
        }
        let judging = fitting.at_most(MOST_SET_ASIDE.min(all.len() / ONE_IN));
        fitting.indices.retain(|&index| !judging.contains(index));
        Self { fitting, judging }
    }

    pub fn is_held_out(&self) -> bool {
        self.fitting.len() < self.fitting.all.len()
    }

    /// What to call this many of the judging samples.
    pub fn describe(&self, count: usize) -> String {
        let kind = if self.is_held_out() { "held-out" } else { "calibration" };
        format!("{count} {kind} sample{}", if count == 1 { "" } else { "s" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn judging_samples_are_spread_and_never_fitted_to() {
        let samples: Vec<Vec<Tensor>> = vec![Vec::new(); 32];
        let split = Split::new(&samples);
        assert_eq!(split.judging.indices, [4, 12, 20, 28]);
        assert!((0..32).all(|index| split.fitting.contains(index) != split.judging.contains(index)));
        assert_eq!(Split::new(&samples[..5].to_vec()).describe(5), "5 calibration samples");
    }
}
