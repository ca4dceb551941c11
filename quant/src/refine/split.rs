//! Sets some calibration samples aside, to judge by.

use tflc_ir::Tensor;
use tflc_runtime::{BoxError, Samples};

/// With fewer samples than this, all of them are needed for fitting, and all of them judge.
const ENOUGH_TO_SPLIT: usize = 24;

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
    pub fn new(all: &'a dyn Samples, most_judging: usize) -> Self {
        let mut fitting = Subset { all, indices: (0..all.len()).collect() };
        if all.len() < ENOUGH_TO_SPLIT {
            return Self { judging: fitting.clone(), fitting };
        }
        let judging = fitting.at_most(most_judging.min(all.len() / 6));
        fitting.indices.retain(|&index| !judging.contains(index));
        Self { fitting, judging }
    }

    pub fn is_held_out(&self) -> bool {
        self.fitting.len() < self.fitting.all.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn judging_samples_are_spread_and_never_fitted_to() {
        let samples: Vec<Vec<Tensor>> = vec![Vec::new(); 60];
        let split = Split::new(&samples, 4);
        assert_eq!(split.judging.indices, [7, 22, 37, 52]);
        assert!((0..60).all(|index| split.fitting.contains(index) != split.judging.contains(index)));
        assert!(!Split::new(&samples[..5].to_vec(), 4).is_held_out());
    }
}
