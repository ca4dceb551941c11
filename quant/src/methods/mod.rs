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
mod support;
mod weight_optimization;

use crate::Result;
use crate::job::Job;
use crate::validate::{Split, Validator};
pub use candidate::{Candidate, Candidates};
pub use passes::sensitive_layers::{sensitivity, weight_count};
pub use passes::transformers::raise_precision as raise_transformer_precision;
use runner::Runner;
pub use selection::requested_settings;

/// Runs the job's methods. `validator` is given whenever `split` is, unless the model cannot run.
pub fn run(job: &Job, split: Option<&Split>, validator: Option<&Validator>) -> Result<Candidates> {
    let mut settings = requested_settings(job.recipe, &job.module);
    let notes = selection::disable_impossible(job, &mut settings)?;
    let runner = Runner::new(job, split, &settings)?;

    let mut candidates = if !settings.has_methods() {
        Candidates::only(runner.plain(&settings)?)
    } else if settings.fallback
        && let Some(split) = split
        && let Some(validator) = validator
    {
        let validator = validator.restricted_to(&split.validation);
        fallback::choose(&runner, settings, split, &validator)?
    } else {
        Candidates::only(runner.run(&settings)?)
    };
    candidates.best.plan.notes.extend(notes);
    Ok(candidates)
}
