//! Keeps the accuracy methods from making a model worse.
//!
//! The model with all methods is compared with plain quantization on the validation split. If it
//! does not win, groups of methods are dropped one after the other until one model does.

use tflc_runtime::Samples;

use super::candidate::{Candidate, Candidates};
use super::pass::FallbackStep;
use super::passes::METHODS;
use super::passes::int16_loops::dither_layers;
use super::runner::Runner;
use super::settings::Settings;
use crate::Result;
use crate::metrics::{EXACT_DB, decibels};
use crate::roles::recurrent_bodies;
use crate::validate::{Split, Validator};

/// A smaller gain on so few samples is chance.
const MIN_GAIN_DB: f64 = 0.1;
/// A slow model is first compared on this many samples, which is enough to show a clear gain.
const QUICK_SAMPLES: usize = 4;
const CLEAR_GAIN_DB: f64 = 3.0;
/// A loop in 16 bits runs slower than in float, so it is tried only under this SQNR, and has to
/// gain much.
const TRY_INT16_LOOPS_UNDER_DB: f64 = 24.0;
const MIN_GAIN_OF_INT16_LOOPS_DB: f64 = 3.0;
/// Bias correction helps more often than not, so a loop goes without it only for a clear gain.
const MIN_GAIN_WITHOUT_BIASES_DB: f64 = 1.0;
/// Dithered layers replace 16-bit ones from this SQNR on, or if they lose next to nothing.
const GOOD_LOOP_DB: f64 = TRY_INT16_LOOPS_UNDER_DB + MIN_GAIN_OF_INT16_LOOPS_DB;
const MAX_LOSS_OF_DITHERING_DB: f64 = 0.5;

/// A set of methods to try.
#[derive(Clone, Copy)]
struct Choice {
    settings: Settings,
    /// The last group of methods that was dropped to get here.
    dropped: Option<FallbackStep>,
}

/// A candidate, and its worst-part SQNR on the validation split.
struct Trial {
    candidate: Candidate,
    sqnr_db: f64,
}

impl Trial {
    fn new(candidate: Candidate, runner: &Runner, validator: &Validator) -> Result<Self> {
        let plan = candidate.plan_for_validation(runner.job)?;
        let quantized = plan.apply(&candidate.module)?;
        let sqnr_db = validator.assess(&candidate.module, &quantized)?.db();
        Ok(Self { candidate, sqnr_db })
    }
}

/// Finds the first of ever smaller sets of methods that does better than none.
pub fn choose(
    runner: &Runner,
    all: Settings,
    split: &Split,
    validator: &Validator,
) -> Result<Candidates> {
    let mut with_all = None;
    if let Some(quick) = quick_validator(runner, &all, validator)? {
        let plain_db = Trial::new(runner.plain(&all)?, runner, &quick)?.sqnr_db;
        let trial = Trial::new(runner.run(&all)?, runner, &quick)?;
        if trial.sqnr_db >= plain_db + CLEAR_GAIN_DB {
            return Ok(winner(trial, plain_db, None, split, &quick));
        }
        with_all = Some(trial.candidate);
    }

    let mut best = Trial::new(runner.plain(&all)?, runner, validator)?;
    let plain_db = best.sqnr_db;
    if plain_db >= EXACT_DB {
        return Ok(Candidates::only(writable(best.candidate, runner, split)?));
    }

    let mut chosen = try_choices(runner, all, with_all, validator, &mut best)?;
    if all.may_try_int16_loops && best.sqnr_db < TRY_INT16_LOOPS_UNDER_DB {
        let mut choice = chosen.unwrap_or(Choice {
            settings: all,
            dropped: None,
        });
        choice.settings.on.wide_loops = true;
        let trial = Trial::new(runner.run(&choice.settings)?, runner, validator)?;
        if trial.sqnr_db >= best.sqnr_db + MIN_GAIN_OF_INT16_LOOPS_DB {
            best = trial;
            chosen = Some(choice);
        }
    }

    if let Some(choice) = chosen {
        try_uncorrected_loops(runner, choice.settings, validator, &mut best)?;
    }
    if all.may_try_int16_loops && best.candidate.settings.on.wide_loops {
        best = dithered_if_good(best, runner, validator)?;
    }

    if let Some(choice) = chosen {
        return Ok(winner(best, plain_db, choice.dropped, split, validator));
    }
    let mut plain = writable(best.candidate, runner, split)?;
    let samples = split.describe(validator.samples().len());
    plain.plan.notes.push(format!(
        "quantized as at --effort low, because the methods that ran did no better on {samples}"
    ));
    Ok(Candidates::only(plain))
}

/// A validator on fewer samples, for a model that is slow to run and has no loop to try things on.
fn quick_validator<'a>(
    runner: &Runner,
    settings: &Settings,
    validator: &Validator<'a>,
) -> Result<Option<Validator<'a>>> {
    let module = &runner.job.module;
    let samples = validator.samples();
    let is_slow = samples.affordable(module)? < samples.len();
    let is_simple = recurrent_bodies(module).is_empty() && !module.keeps_state();
    let is_worthwhile =
        is_slow && is_simple && samples.len() > QUICK_SAMPLES && !settings.is_high_effort();
    Ok(is_worthwhile.then(|| validator.restricted_to(&samples.at_most(QUICK_SAMPLES))))
}

/// The outcome if a trial has beaten plain quantization.
fn winner(
    mut trial: Trial,
    plain_db: f64,
    dropped: Option<FallbackStep>,
    split: &Split,
    validator: &Validator,
) -> Candidates {
    trial.candidate.plan.notes.push(format!(
        "{} on {}, against {} at --effort low{}",
        decibels(trial.sqnr_db),
        split.describe(validator.samples().len()),
        decibels(plain_db),
        remark(dropped)
    ));
    let mut candidates = Candidates::only(trial.candidate);
    candidates.has_beaten_plain = true;
    candidates
}

/// The plain candidate with ranges from all samples.
fn writable(plain: Candidate, runner: &Runner, split: &Split) -> Result<Candidate> {
    if runner.is_preview() {
        return Candidate::plain(runner.job, split, &plain.settings);
    }
    Ok(plain)
}

/// In a loop, a corrected bias acts in every step, but it is measured on the mean step of the float
/// model. That helps some recurrent models and harms others, so both forms are tried.
fn try_uncorrected_loops(
    runner: &Runner,
    mut settings: Settings,
    validator: &Validator,
    best: &mut Trial,
) -> Result<()> {
    if !settings.on.bias_correction || recurrent_bodies(&runner.job.module).is_empty() {
        return Ok(());
    }
    settings.on.bias_correction = false;
    let trial = Trial::new(runner.run(&settings)?, runner, validator)?;
    if trial.sqnr_db >= best.sqnr_db + MIN_GAIN_WITHOUT_BIASES_DB {
        *best = trial;
    }
    Ok(())
}

/// A trial with 16-bit loops, or its faster form in 8 bits if that is about as good or good enough.
fn dithered_if_good(trial: Trial, runner: &Runner, validator: &Validator) -> Result<Trial> {
    let Candidate { module, plan, .. } = &trial.candidate;
    if !dither_layers(module, &mut plan.clone()) {
        return Ok(trial);
    }
    let mut settings = trial.candidate.settings;
    settings.dithers_loops = true;
    let dithered = Trial::new(runner.run(&settings)?, runner, validator)?;
    if dithered.sqnr_db >= GOOD_LOOP_DB.min(trial.sqnr_db - MAX_LOSS_OF_DITHERING_DB) {
        Ok(dithered)
    } else {
        Ok(trial)
    }
}

/// Replaces `best` with the first choice that beats it, and returns that choice. `with_all` is the
/// candidate with all methods, if that has been made already.
fn try_choices(
    runner: &Runner,
    all: Settings,
    mut with_all: Option<Candidate>,
    validator: &Validator,
    best: &mut Trial,
) -> Result<Option<Choice>> {
    let mut chosen = None;
    let mut equivalent_to_last = None;
    for choice in choices(all) {
        let settings = choice.settings;
        if equivalent_to_last == Some(settings) {
            continue;
        }
        let candidate = match with_all.take() {
            Some(candidate) => candidate,
            None => runner.run(&settings)?,
        };
        let trial = Trial::new(candidate, runner, validator)?;
        // If equalization found nothing to do, dropping it would give the same model again.
        equivalent_to_last =
            (!trial.candidate.is_equalized).then(|| without(settings, FallbackStep::Equalization));
        if trial.sqnr_db >= best.sqnr_db + MIN_GAIN_DB {
            *best = trial;
            chosen = Some(choice);
        }
        // Whether clipping pays depends on the network, and high effort has time to try without it.
        let tries_unclipped = settings.is_high_effort() && settings.on.activation_clipping;
        if chosen.is_some() && !tries_unclipped {
            break;
        }
    }
    Ok(chosen)
}

/// All methods, and then fewer and fewer.
fn choices(mut settings: Settings) -> Vec<Choice> {
    let mut choices = vec![Choice {
        settings,
        dropped: None,
    }];
    for step in [
        FallbackStep::Clipping,
        FallbackStep::Equalization,
        FallbackStep::Weights,
    ] {
        let fewer = without(settings, step);
        if fewer != settings && fewer.has_methods() {
            choices.push(Choice {
                settings: fewer,
                dropped: Some(step),
            });
        }
        settings = fewer;
    }
    choices
}

fn without(mut settings: Settings, step: FallbackStep) -> Settings {
    for method in METHODS {
        if method.pass.fallback_step() == Some(step) {
            (method.set)(&mut settings.on, false);
        }
    }
    settings
}

fn remark(dropped: Option<FallbackStep>) -> &'static str {
    match dropped {
        None => "",
        Some(FallbackStep::Clipping) => "; clipping activations did worse",
        Some(FallbackStep::Equalization) => "; equalization did worse",
        Some(FallbackStep::Weights) => "; optimizing the weights did worse",
    }
}
