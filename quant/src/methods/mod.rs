//! The accuracy methods of post-training quantization.
//!
//! Plain quantization takes each range from the minimum and maximum, and rounds each weight to
//! nearest. The methods do better. A [`Job`] goes in, and [`Candidates`] come out: float models
//! that compute the same as the job's, each with a plan.
//!
//! | Module | Holds |
//! |---|---|
//! | [`pass`] | The interface that every method implements |
//! | [`passes`] | The methods, one to a file or folder |
//! | [`selection`] | Which methods run, from the recipe, the effort and what each method needs |
//! | [`runner`] | Runs the passes, stage by stage |
//! | [`survey`] | Calibrates the float model for them |
//! | [`layerwise`] | The stage that optimizes each layer's weights on its calibration inputs |
//! | [`recorded`] | The same for the layers that it cannot reach, on recorded inputs |
//! | [`weight_optimization`] | Runs those two |
//! | [`fallback`] | Compares the outcome with plain quantization, and drops methods that lose |
//! | [`support`] | Linear algebra, and quantized arithmetic simulated in float |

mod candidate;
mod fallback;
mod headroom;
mod layerwise;
mod pass;
mod passes;
mod planning;
mod recorded;
mod runner;
mod selection;
mod settings;
pub(crate) mod support;
mod survey;
mod weight_optimization;

use crate::Result;
use crate::job::Job;
use crate::validate::{Split, Subset, Validator};
pub use candidate::{Candidate, Candidates};
pub use passes::sensitive_layers::{sensitivity, weight_count};
pub use passes::transformers::raise_precision as raise_transformer_precision;
use runner::Runner;
pub use selection::requested_settings;
use settings::Settings;
use tflc_ir::Tensor;

/// The job's methods, once the float model is prepared and calibrated for them.
pub struct Calibrated<'a> {
    runner: Runner<'a>,
    split: Option<&'a Split<'a>>,
    settings: Settings,
    notes: Vec<String>,
}

impl<'a> Calibrated<'a> {
    /// `measured` are the samples on which the outcome will be measured.
    pub fn new(job: &'a Job, split: Option<&'a Split>, measured: Option<&Subset>) -> Result<Self> {
        let mut settings = requested_settings(job.recipe, &job.module);
        let notes = selection::disable_impossible(job, &mut settings)?;
        Ok(Self {
            runner: Runner::new(job, split, measured, &settings)?,
            split,
            settings,
            notes,
        })
    }

    /// The float model's outputs for the measured samples, if calibration has given them.
    pub fn take_outputs(&mut self) -> Option<Vec<Vec<Tensor>>> {
        self.runner.outputs.take()
    }

    /// Runs the methods. `validator` is given whenever there are samples and the model can run.
    pub fn run(self, validator: Option<&Validator>) -> Result<Candidates> {
        let settings = self.settings;
        let mut candidates = if !settings.has_methods() {
            Candidates::only(self.runner.plain(&settings)?)
        } else if settings.fallback
            && let Some(split) = self.split
            && let Some(validator) = validator
        {
            let validator = validator.restricted_to(&split.validation);
            fallback::choose(&self.runner, settings, split, &validator)?
        } else {
            Candidates::only(self.runner.run(&settings)?)
        };
        candidates.best.plan.notes.extend(self.notes);
        Ok(candidates)
    }
}
