//! One way to quantize a job: a float model that computes the same as the job's, and a plan for it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use tflc_ir::Module;

use super::recorded::single_pass::LayerPatches;
use super::settings::Settings;
use crate::boundary::{ModuleNode, ModuleValue};
use crate::job::Job;
use crate::plan::Plan;
use crate::validate::Split;
use crate::{Range, Result, Statistics};

/// The ways to quantize a job that the self-check may start from.
pub struct Candidates {
    pub best: Candidate,
    /// Whether the fallback has preferred the best one to the candidate without any method.
    pub(super) has_beaten_plain: bool,
    plain: OnceLock<Candidate>,
}

impl Candidates {
    pub(super) fn only(best: Candidate) -> Self {
        Self {
            best,
            has_beaten_plain: false,
            plain: OnceLock::new(),
        }
    }

    /// The candidate without any method, unless that is the best one or the fallback is off. Few
    /// conversions need it, so it is calibrated only now.
    pub fn plain(&self, job: &Job, split: &Split) -> Result<Option<&Candidate>> {
        if self.has_beaten_plain && self.plain.get().is_none() {
            let plain = Candidate::plain(job, split, &self.best.settings)?;
            return Ok(Some(self.plain.get_or_init(|| plain)));
        }
        Ok(self.plain.get())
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
    pub(super) dithered_heads: Vec<ModuleNode>,
    /// The small dense layers that rotate the input of others, and stay in float.
    pub(super) rotations: Vec<ModuleNode>,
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
    held_out: Option<Arc<Statistics>>,
    /// Patches of the layers' inputs, if calibration has recorded them.
    pub(super) patches: Option<Arc<LayerPatches>>,
}

impl SplitStatistics {
    pub fn without_split(statistics: Arc<Statistics>) -> Self {
        Self {
            all: statistics.clone(),
            calibration: statistics,
            held_out: None,
            patches: None,
        }
    }

    pub fn new(calibration: Statistics, held_out: Statistics) -> Self {
        if held_out.samples() == 0 {
            return Self::without_split(Arc::new(calibration));
        }
        let mut all = calibration.clone();
        all.extend(&held_out);
        Self {
            all: Arc::new(all),
            calibration: Arc::new(calibration),
            held_out: Some(Arc::new(held_out)),
            patches: None,
        }
    }

    pub fn is_split(&self) -> bool {
        self.held_out.is_some()
    }

    /// The statistics of the same model with these factors on the channels of some values.
    pub(super) fn scaled(&self, factors: HashMap<ModuleValue, Vec<f32>>) -> Self {
        let mut calibration = Statistics::clone(&self.calibration);
        let mut held_out = self.held_out.as_deref().cloned().unwrap_or_default();
        for (&value, factors) in &factors {
            calibration.scale(value, factors);
            if self.is_split() {
                held_out.scale(value, factors);
            }
        }
        let mut scaled = Self::new(calibration, held_out);
        if let Some(mut patches) = self.patches.as_deref().cloned() {
            patches.factors = factors;
            scaled.patches = Some(Arc::new(patches));
        }
        scaled
    }
}
