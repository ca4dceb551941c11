//! The interface of an accuracy method.
//!
//! A method says when it runs and what it needs, and implements the stages in which it has work to
//! do. Each stage runs for all enabled methods, in the order of their list, before the next stage:
//!
//! 1. [`Pass::prepare_model`], and then calibration
//! 2. [`Pass::edit_model`], and then calibration again if the model has changed
//! 3. [`Pass::edit_ranges`]
//! 4. The layerwise optimization of weights, if a method [takes part](Pass::is_layerwise) in it
//! 5. [`Pass::edit_weights`]

use std::collections::HashMap;

use tflc_ir::Module;

use super::candidate::Candidate;
use super::settings::Settings;
use crate::boundary::ModuleValue;
use crate::job::Job;
use crate::plan::Plan;
use crate::validate::Subset;
use crate::{Result, Statistics};

pub trait Pass: Sync {
    /// Whether the method runs if the recipe does not mention it.
    fn is_default(&self, settings: &Settings) -> bool;

    /// What the method cannot run without.
    fn needs(&self) -> &'static [Need];

    /// When the fallback drops the method. `None` keeps it until all methods are dropped.
    fn fallback_step(&self) -> Option<FallbackStep>;

    /// Rewrites the float model once for all candidates, and returns a note if it did. It has to
    /// leave replaced nodes in the graph, so that one calibration measures both forms.
    fn prepare_model(&self, _job: &Job, _module: &mut Module) -> Result<Option<String>> {
        Ok(None)
    }

    /// Edits each plan that is made for a candidate. Plans are made many times, so a costly choice
    /// belongs in [`edit_model`](Self::edit_model), which can record it in the candidate.
    fn edit_plan(&self, _candidate: &Candidate, _plan: &mut Plan) {}

    /// Changes the candidate's float model or its plan. The model has to compute the same.
    fn edit_model(&self, _context: &Context, _candidate: &mut Candidate) -> Result<ModelChange> {
        Ok(ModelChange::None)
    }

    /// Whether [`edit_ranges`](Self::edit_ranges) needs histograms in the statistics.
    fn needs_histograms(&self, _settings: &Settings) -> bool {
        false
    }

    /// Changes the ranges in a plan for the candidate, and returns a note if it did.
    fn edit_ranges(
        &self,
        _candidate: &Candidate,
        _statistics: &Statistics,
        _plan: &mut Plan,
    ) -> Option<String> {
        None
    }

    /// Whether the method is a step of the [layerwise optimization](super::layerwise). Those
    /// methods share one pass over the samples and each layer's Hessian.
    fn is_layerwise(&self) -> bool {
        false
    }

    /// Chooses weights without samples, for the layers that have none in the plan yet.
    fn edit_weights(&self, _module: &Module, _plan: &mut Plan) -> Result<()> {
        Ok(())
    }
}

pub struct Context<'a> {
    pub job: &'a Job<'a>,
    /// The calibration split, if there are samples.
    pub samples: Option<&'a Subset<'a>>,
}

/// Something that a method cannot run without. The needs are checked in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// The model has no ranges from quantization-aware training (QAT). Training has chosen those
    /// ranges and the weights together, and any change would undo that.
    PostTraining,
    IntegerActivations,
    /// Some layers quantize their float input on each run.
    DynamicRange,
    /// The mode has integer activations or 4-bit weights. Other modes lose too little to bother.
    LossyMode,
    /// The weights are symmetric. A plan cannot hold chosen values for uint8 weights.
    SymmetricWeights,
    Samples,
    /// The model's nodes can run one at a time, for many samples side by side.
    Stateless,
    /// The method `rounding` is on.
    Rounding,
    /// The method `transformers` is on.
    Transformers,
}

/// The needs of a method that builds on the method `transformers`.
pub const AFTER_TRANSFORMERS: &[Need] = &[
    Need::PostTraining,
    Need::IntegerActivations,
    Need::Samples,
    Need::Transformers,
];

/// The groups of methods that the fallback drops, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FallbackStep {
    Clipping,
    Equalization,
    Weights,
}

/// What a pass has done to the values of the float model, which tells what to calibrate again.
pub enum ModelChange {
    None,
    /// Only these values have changed, each by a positive factor on each of its channels.
    Scaled(HashMap<ModuleValue, Vec<f32>>),
    Unknown,
}

impl ModelChange {
    /// The effect of this change followed by another.
    pub fn then(self, next: Self) -> Self {
        match (self, next) {
            (Self::None, only) | (only, Self::None) => only,
            _ => Self::Unknown,
        }
    }
}
