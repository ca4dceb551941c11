//! Mixed precision (`--quantize mixed`): chooses each layer's precision to meet a goal for accuracy
//! or size.
//!
//! The search starts from 4-bit weights everywhere. [`upgrades`] ranks the ways to raise a layer's
//! precision by a sensitivity analysis, and [`search`] finds out how many of them are needed. Every
//! trial is an ordinary int8 conversion with generated rules, so the recipe of the chosen trial
//! gives the same file again.

mod search;
mod upgrades;

use std::sync::Arc;

use tflc_ir::Module;
use tflc_runtime::Samples;

use crate::job::{Calibration, Job};
use crate::methods::{raise_transformer_precision, requested_settings};
use crate::metrics::DEFAULT_FLOOR_DB;
use crate::plan::Reason;
use crate::statistics::Detail;
use crate::validate::{Split, Validator};
use crate::{Mode, NO_FLOOR, Progress, QuantError, Recipe, Result, Statistics, Summary};
use search::{Search, Trial};
use upgrades::Upgrades;

pub fn search(
    module: &Module,
    goal: &Recipe,
    calibration: Calibration,
    progress: &Progress,
) -> Result<(Module, Summary)> {
    let Calibration::Data(samples) = calibration else {
        return Err(QuantError::MixedNeedsSamples);
    };
    // The search settles the precision, so the self-check may neither raise it nor refuse a trial.
    let int8 = Recipe {
        mode: Some(Mode::Int8),
        min_sqnr: Some(NO_FLOOR),
        max_size: None,
        ..goal.clone()
    };
    let mut job = Job::new(module.clone(), &int8, calibration, progress)?;
    let statistics = Statistics::gather(&job.module, samples, Detail::Ranges, progress)?;
    job.statistics = Some(Arc::new(statistics));

    let settings = requested_settings(goal, module);
    let mut plan = job.plan()?;
    if settings.on.transformers {
        raise_transformer_precision(&mut plan, &job.module);
    }
    let split = Split::new(samples, module);
    let probed = split.calibration.at_most(settings.sensitivity_samples());
    let search = Search {
        module,
        recipe: &int8,
        samples,
        upgrades: Upgrades::measure(&job.module, &plan, &probed, progress)?,
        validator: Validator::new(&job.module, split.validation.clone(), goal.target, progress)?,
        progress,
    };
    let trial = search.run(goal.wanted_sqnr(), goal.max_size)?;
    accept(trial, goal, &split)
}

/// The trial's model and summary, or an error if it misses the goal.
fn accept(trial: Trial, goal: &Recipe, split: &Split) -> Result<(Module, Summary)> {
    let Trial {
        module,
        mut summary,
        mut recipe,
        sqnr_db,
        bytes,
    } = trial;
    let samples = split.describe(split.validation.len());
    let outcome = format!("{sqnr_db:.1} dB on {samples}, in {bytes} bytes");
    let floor_db = goal.min_sqnr.unwrap_or(DEFAULT_FLOOR_DB);
    if sqnr_db < floor_db || goal.max_size.is_some_and(|max_size| bytes > max_size) {
        return Err(QuantError::GoalMissed(outcome));
    }
    // The model is above this floor, so a conversion with the recipe raises no precision.
    recipe.min_sqnr = Some(floor_db.min(DEFAULT_FLOOR_DB));

    let by_rule = Reason::Rule.to_string();
    for exception in &mut summary.exceptions {
        if exception.reason == by_rule {
            exception.reason = "the goal or a rule calls for it".into();
        }
    }
    summary.notes.push(format!("the goal is met: {outcome}"));
    summary.mode = Mode::Mixed;
    summary.recipe = Some(recipe);
    Ok((module, summary))
}
