//! Decides which accuracy methods run.
//!
//! A recipe's `[methods]` table overrides the effort's defaults. A method that the table switches
//! on has to run, so an unmet [`Need`] is then an error. A method that only the effort brings is
//! switched off instead, and the summary says so.

use std::collections::BTreeSet;

use tflc_ir::Module;

use super::pass::{Need, Pass};
use super::passes::bias_correction::BiasCorrection;
use super::passes::{METHODS, transformers};
use super::settings::{Settings, Switches};
use super::support::simulate::is_stateless;
use crate::job::Job;
use crate::roles::recurrent_bodies;
use crate::{Effort, Mode, QuantError, Recipe, Result};

const FALLBACK_NEEDS: &[Need] = &[Need::PostTraining, Need::LossyMode, Need::Samples];

/// The settings that a recipe and its effort ask for, whether or not the methods can run.
pub fn requested_settings(recipe: &Recipe, module: &Module) -> Settings {
    let is_normal = recipe.effort >= Effort::Normal;
    let table = recipe.methods;
    let mut settings = Settings {
        on: Switches::default(),
        effort: recipe.effort,
        has_normalization: transformers::has_normalization(module),
        has_four_bit_weights: recipe.has_four_bit_weights(),
        percentile: table.percentile,
        headroom: table.activation_clipping.unwrap_or(is_normal),
        fallback: table.fallback.unwrap_or(is_normal),
        dithers_loops: false,
        may_try_int16_loops: table.wide_loops.is_none()
            && is_normal
            && !recurrent_bodies(module).is_empty(),
        can_run_layerwise: true,
        has_recorded_patches: false,
    };
    let table = table.with_implied_switches();
    for method in METHODS {
        let is_on = (method.requested)(&table).unwrap_or(method.pass.is_default(&settings));
        (method.set)(&mut settings.on, is_on);
    }
    settings
}

/// Switches off the methods that cannot run, and returns a line of the summary for each cause.
pub fn disable_impossible(job: &Job, settings: &mut Settings) -> Result<Vec<String>> {
    let mut unmet = BTreeSet::new();
    for method in METHODS {
        unmet.extend(method.pass.needs().iter().copied());
    }
    unmet.retain(|&need| !is_met(need, job, settings));

    let mut notes = Vec::new();
    for &need in &unmet {
        let disabled = disable_methods_that_need(need, job, settings)?;
        if is_worth_a_note(need) && !disabled.is_empty() {
            notes.push(format!(
                "not run, because {}: {}",
                cause(need),
                disabled.join(", ")
            ));
        }
    }
    let has_integer_activations = !unmet.contains(&Need::IntegerActivations);
    settings.headroom &= has_integer_activations && !unmet.contains(&Need::PostTraining);
    settings.may_try_int16_loops &= has_integer_activations;
    // Bias correction needs nothing besides the layerwise pass over the samples.
    settings.can_run_layerwise = !BiasCorrection
        .needs()
        .iter()
        .any(|need| unmet.contains(need));
    Ok(notes)
}

/// Returns the keys of the methods that were on.
fn disable_methods_that_need(
    need: Need,
    job: &Job,
    settings: &mut Settings,
) -> Result<Vec<&'static str>> {
    let table = job.recipe.methods.with_implied_switches();
    let mut disabled = Vec::new();
    for method in METHODS {
        if !method.pass.needs().contains(&need) {
            continue;
        }
        refuse_if_requested((method.requested)(&table), method.key, need)?;
        if (method.is_on)(&settings.on) {
            (method.set)(&mut settings.on, false);
            disabled.push(method.key);
        }
    }
    if FALLBACK_NEEDS.contains(&need) {
        refuse_if_requested(table.fallback, "fallback", need)?;
        settings.fallback = false;
    }
    Ok(disabled)
}

fn refuse_if_requested(switch: Option<bool>, key: &'static str, unmet: Need) -> Result<()> {
    if switch == Some(true) {
        return Err(QuantError::MethodCannotRun {
            method: key,
            cause: cause(unmet),
        });
    }
    Ok(())
}

fn is_met(need: Need, job: &Job, settings: &Settings) -> bool {
    let recipe = job.recipe;
    match need {
        Need::PostTraining => !job.trained.any,
        Need::IntegerActivations => recipe.needs_ranges(),
        Need::DynamicRange => recipe.has_dynamic_range_layers(),
        Need::LossyMode => recipe.needs_ranges() || recipe.has_four_bit_weights(),
        Need::SymmetricWeights => {
            recipe.mode != Some(Mode::Uint8) || recipe.rules.iter().any(|rule| rule.mode.is_some())
        }
        Need::Samples => job.samples.is_some(),
        Need::Stateless => is_stateless(&job.module),
        Need::Rounding => settings.on.rounding,
        Need::Transformers => settings.on.transformers,
    }
}

/// Completes "the method cannot run, because ...".
fn cause(unmet: Need) -> &'static str {
    match unmet {
        Need::PostTraining => "the model has QAT ranges, which are kept as trained",
        Need::IntegerActivations => "this mode leaves activations in float",
        Need::DynamicRange => "this mode has no dynamic-range layers",
        Need::LossyMode => "this mode only rounds weights to nearest",
        Need::SymmetricWeights => "uint8 weights are always rounded to nearest",
        Need::Samples => "there are no samples from --calibration",
        Need::Stateless => "the model has variables, tables, random or custom operators",
        Need::Rounding => "it needs `rounding`, which is off",
        Need::Transformers => "it needs `transformers`, which is off",
    }
}

/// The other needs follow from the mode or the recipe, so nobody would expect those methods to run.
fn is_worth_a_note(unmet: Need) -> bool {
    matches!(unmet, Need::Samples | Need::Stateless)
}
