//! The methods that keep more accuracy than ranges by minimum and maximum, and rounding to nearest.
//!
//! [`attempt`] runs them in order. [`run`] judges the outcome, and tries simpler ones where it loses.

mod attempt;
mod clip;
mod equalize;
mod fit;
mod judge;
mod methods;
pub(crate) mod mixed;
mod precision;
mod sensitivity;
mod simulate;
mod split;
mod transformer;

pub use equalize::MARK as EQUALIZED;

use crate::Result;
use crate::job::Job;
use crate::plan::Plan;
use attempt::{Candidate, Workshop};
use judge::Judge;
use methods::Settings;
use split::Split;
use tflc_runtime::Samples;

const LEAST_GAIN_DB: f64 = 0.1;
/// A loop in 16 bits runs some times slower, so it is tried only on a poor result, and has to gain much.
const POOR_DB: f64 = 24.0;
const LEAST_GAIN_OF_WIDE_LOOPS_DB: f64 = 3.0;

/// Makes the job's plan. The job's module may be rewritten into one that computes the same.
pub(crate) fn run(job: &mut Job) -> Result<Plan> {
    let settings = Settings::of(job.recipe, &job.module);
    // Training has chosen the ranges and the weights together, and any change would undo that.
    if !settings.any() || job.trained.any || !has_work(job) {
        job.measure()?;
        return job.plan();
    }
    let split = job.samples.map(Split::new);
    let workshop = Workshop::new(job, split.as_ref(), &settings)?;
    let best = match split.as_ref().filter(|_| settings.fallback) {
        Some(split) => {
            // Too few samples to set any aside cost little, so they all judge.
            let samples =
                split.judging.at_most(if split.is_held_out() { settings.judged_samples() } else { usize::MAX });
            best_of(
                &workshop,
                settings,
                &Judge::new(&job.module, &samples, job.progress)?,
                &split.describe(samples.len()),
            )?
        }
        None => workshop.attempt(&settings)?,
    };
    Ok(best.adopt(job))
}

fn has_work(job: &Job) -> bool {
    let is_four_bit = |mode| mode == Some(crate::Mode::DynamicInt4);
    let rules = &job.recipe.rules;
    job.recipe.needs_ranges()
        || is_four_bit(job.recipe.mode)
        || rules.iter().any(|rule| is_four_bit(rule.mode) || rule.weight_bits == Some(4))
}

/// A candidate, and how it did.
struct Trial {
    candidate: Candidate,
    db: f64,
}

impl Trial {
    fn new(candidate: Candidate, judge: &Judge) -> Result<Self> {
        Ok(Self { db: judge.score(&candidate.plan.apply(&candidate.module)?)?, candidate })
    }
}

/// The first of ever simpler sets of methods that does better than none.
fn best_of(workshop: &Workshop, all: Settings, judge: &Judge, samples: &str) -> Result<Candidate> {
    let mut best = Trial::new(workshop.plain()?, judge)?;
    let (plain_db, mut chosen, mut same_as_last) = (best.db, None, None);
    for (settings, remark) in ever_simpler(all).into_iter().filter(|_| plain_db < judge::EXACT_DB) {
        if same_as_last == Some(settings) {
            continue;
        }
        let trial = Trial::new(workshop.attempt(&settings)?, judge)?;
        same_as_last = (!trial.candidate.equalized).then_some(Settings { equalization: false, ..settings });
        // A tiny gain on so few samples is chance.
        if trial.db >= best.db + LEAST_GAIN_DB {
            (best, chosen) = (trial, Some((settings, remark)));
        }
        // Whether clipping pays depends on the network, and `high` has the time to try without.
        if chosen.is_some() && !(settings.high && settings.activation_clipping) {
            break;
        }
    }
    if all.wide_loops.is_none() && best.db < POOR_DB {
        let (settings, remark) = chosen.unwrap_or((all, ""));
        let trial = Trial::new(workshop.attempt(&Settings { wide_loops: Some(true), ..settings })?, judge)?;
        if trial.db >= best.db + LEAST_GAIN_OF_WIDE_LOOPS_DB {
            (best, chosen) = (trial, Some((settings, remark)));
        }
    }
    let Trial { mut candidate, db } = best;
    candidate.plan.notes.push(match chosen {
        Some((_, remark)) => format!("{db:.1} dB on {samples}, against {plain_db:.1} dB at --effort low{remark}"),
        None => format!("{db:.1} dB on {samples} as at --effort low; no other method did better"),
    });
    Ok(candidate)
}

/// Each with what to say if it is chosen.
fn ever_simpler(all: Settings) -> Vec<(Settings, &'static str)> {
    let unclipped = Settings { activation_clipping: false, ..all };
    let unfitted = Settings { weight_clipping: false, rounding: false, bias_correction: false, ..unclipped };
    let mut steps = vec![
        (all, ""),
        (unclipped, "; clipping activations did worse"),
        (Settings { equalization: false, ..unclipped }, "; clipping and equalizing did worse"),
        (Settings { equalization: false, ..unfitted }, "; clipping, equalizing and fitting did worse"),
    ];
    steps.dedup_by_key(|(settings, _)| *settings);
    steps.retain(|(settings, _)| settings.any());
    steps
}
