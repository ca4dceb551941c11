//! Top-1 accuracy of a candidate and its reference on the same samples, with 95% confidence
//! intervals.

use std::fmt;

use serde::Serialize;
use tflc_quant::metrics::Answer;

use crate::text;

/// The quantile of the normal distribution that leaves 2.5% on either side.
const Z: f64 = 1.959_964;

/// An accuracy is near chance if it covers less than this part of the way from chance to 100%.
const NEAR_CHANCE: f64 = 0.1;

/// How often the two models pick the true class.
#[derive(Debug, Serialize)]
pub struct TaskAccuracy {
    pub output: String,
    pub samples: usize,
    pub reference: Top1,
    pub candidate: Top1,
    /// The reference's accuracy minus the candidate's, in percentage points.
    pub drop_points: f64,
    pub drop_interval: [f64; 2],
    /// The samples that only the reference gets right.
    pub lost: usize,
    /// The samples that only the candidate gets right.
    pub gained: usize,
}

#[derive(Debug, Serialize)]
pub struct Top1 {
    pub correct: usize,
    /// A fraction, from 0 to 1.
    pub top1: f64,
    pub interval: [f64; 2],
}

impl TaskAccuracy {
    /// There is at least one answer, and a label for each.
    pub(super) fn new(output: &str, answers: &[Answer], labels: &[usize]) -> Self {
        let mut both_right = 0;
        let mut lost = 0;
        let mut gained = 0;
        for (answer, &label) in answers.iter().zip(labels) {
            match (answer.expected.class == label, answer.actual.class == label) {
                (true, true) => both_right += 1,
                (true, false) => lost += 1,
                (false, true) => gained += 1,
                (false, false) => {}
            }
        }
        let samples = answers.len();
        Self {
            output: output.into(),
            samples,
            reference: Top1::new(both_right + lost, samples),
            candidate: Top1::new(both_right + gained, samples),
            drop_points: 100.0 * (lost as f64 - gained as f64) / samples as f64,
            drop_interval: paired_interval(lost, gained, samples).map(|end| 100.0 * end),
            lost,
            gained,
        }
    }
}

impl Top1 {
    fn new(correct: usize, samples: usize) -> Self {
        Self {
            correct,
            top1: correct as f64 / samples as f64,
            interval: wilson_interval(correct, samples),
        }
    }

    pub(super) fn is_near_chance(&self, classes: usize) -> bool {
        let chance = 1.0 / classes as f64;
        self.top1 < chance + NEAR_CHANCE * (1.0 - chance)
    }
}

/// Wilson's score interval for a proportion, which stays sensible at 0% and at 100%.
fn wilson_interval(successes: usize, trials: usize) -> [f64; 2] {
    let n = trials as f64;
    let p = successes as f64 / n;
    let denominator = 1.0 + Z * Z / n;
    let centre = (p + Z * Z / (2.0 * n)) / denominator;
    let margin = Z * (p * (1.0 - p) / n + Z * Z / (4.0 * n * n)).sqrt() / denominator;
    [(centre - margin).max(0.0), (centre + margin).min(1.0)]
}

/// Agresti and Min's interval for the difference of two proportions on the same samples: Wald's,
/// after adding half a sample to each of the four outcomes.
///
/// Only the samples on which the models differ widen it, so it is far narrower than the intervals
/// of the two accuracies suggest.
fn paired_interval(lost: usize, gained: usize, samples: usize) -> [f64; 2] {
    let n = samples as f64 + 2.0;
    let difference = lost as f64 - gained as f64;
    let discordant = (lost + gained) as f64 + 1.0;
    let centre = difference / n;
    let margin = Z * (discordant - difference * difference / n).sqrt() / n;
    [(centre - margin).max(-1.0), (centre + margin).min(1.0)]
}

impl fmt::Display for Top1 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, high] = self.interval.map(|end| 100.0 * end);
        write!(f, "{:.2}% ({low:.2} to {high:.2})", 100.0 * self.top1)
    }
}

impl fmt::Display for TaskAccuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let output = text::quote(&self.output);
        let samples = text::count(self.samples, "sample");
        writeln!(
            f,
            "  top-1 accuracy of {output} on {samples}, with 95% confidence intervals"
        )?;
        writeln!(f, "    reference  {}", self.reference)?;
        writeln!(f, "    candidate  {}", self.candidate)?;
        let [low, high] = self.drop_interval;
        writeln!(
            f,
            "    drop       {:.2} points ({low:.2} to {high:.2}): {} lost, {} gained",
            self.drop_points, self.lost, self.gained
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of all outcomes of `trials` draws in which `covers` holds for the number of hits.
    fn coverage(trials: usize, p: f64, covers: impl Fn(usize) -> bool) -> f64 {
        let mut probability = (1.0 - p).powi(trials as i32);
        let mut covered = 0.0;
        for hits in 0..=trials {
            if covers(hits) {
                covered += probability;
            }
            probability *= (trials - hits) as f64 / (hits + 1) as f64 * p / (1.0 - p);
        }
        covered
    }

    #[test]
    fn the_interval_of_an_accuracy_covers_the_truth_95_times_in_100() {
        for p in [0.3, 0.7, 0.9] {
            let covered = coverage(200, p, |hits| {
                let [low, high] = wilson_interval(hits, 200);
                (low..=high).contains(&p)
            });
            assert!((0.935..0.965).contains(&covered), "{p}: {covered}");
        }
        // With no miss in 100, the lower end is n / (n + z²).
        assert!((wilson_interval(100, 100)[0] - 0.963_007).abs() < 1e-6);
    }

    #[test]
    fn the_interval_of_a_drop_covers_the_truth_95_times_in_100() {
        for p in [0.03, 0.1, 0.3] {
            let covered = coverage(300, p, |lost| {
                let [low, high] = paired_interval(lost, 0, 300);
                (low..=high).contains(&p)
            });
            assert!((0.935..0.975).contains(&covered), "{p}: {covered}");
        }
        let [low, high] = paired_interval(4, 4, 98);
        assert_eq!(low, -high);
        assert!((high - Z * 3.0 / 100.0).abs() < 1e-12);
    }
}
