//! One way to quantize a job: a float model that computes the same as the job's, and a plan for it.

use std::sync::Arc;

use tflc_ir::Module;

use super::settings::Settings;
use crate::boundary::{ModuleNode, ModuleValue};
use crate::plan::Plan;
use crate::{Range, Statistics};

/// The ways to quantize a job that the self-check may start from.
pub struct Candidates {
    pub best: Candidate,
    /// The candidate without any method, unless that is the best one or the fallback is off.
    pub plain: Option<Candidate>,
}

impl Candidates {
    pub(super) fn only(best: Candidate) -> Self {
        Self { best, plain: None }
    }
}

/// The accuracy methods edit a candidate in turn.
#[derive(Clone)]
pub struct Candidate {
    pub module: Module,
    pub plan: Plan,
    /// `None` in the modes with float activations, and for a model that has only QAT ranges.
    pub statistics: Option<SplitStatistics>,
    pub(super) settings: Settings,
    /// The layers that keep 8-bit weights in a 4-bit mode.
    pub(super) eight_bit_layers: Vec<ModuleNode>,
    /// For some equalized values, the limits beyond which their users cannot tell values apart.
    pub(super) range_limits: Vec<(ModuleValue, Range)>,
    pub(super) is_equalized: bool,
}

impl Candidate {
    pub fn all_statistics(&self) -> Option<&Statistics> {
        self.statistics.as_ref().map(|statistics| &*statistics.all)
    }

    /// Adds a line to the summary, unless the count is 0.
    pub(super) fn note(&mut self, what: &str, count: usize) {
        self.plan.notes.extend(count_note(what, count));
    }
}

/// A line of the summary that says how many things a method has changed, unless there are none.
pub fn count_note(what: &str, count: usize) -> Option<String> {
    (count > 0).then(|| format!("{what}: {count}"))
}

/// The statistics of one float model, with and without the validation split.
#[derive(Clone)]
pub struct SplitStatistics {
    /// The statistics of all samples. The written model's ranges come from these.
    pub all: Arc<Statistics>,
    /// Those of the calibration split. Ranges from these show what happens to unseen data.
    pub calibration: Arc<Statistics>,
}

impl SplitStatistics {
    pub fn without_split(statistics: Arc<Statistics>) -> Self {
        Self {
            all: statistics.clone(),
            calibration: statistics,
        }
    }

    pub fn new(calibration: Statistics, validation: &Statistics) -> Self {
        let mut all = calibration.clone();
        all.extend(validation);
        Self {
            all: Arc::new(all),
            calibration: Arc::new(calibration),
        }
    }

    pub fn is_split(&self) -> bool {
        !Arc::ptr_eq(&self.all, &self.calibration)
    }
}
