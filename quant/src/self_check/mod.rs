//! Keeps a ruined model from being written.
//!
//! The chosen plan is applied and measured on the samples. The *floor* is the least worst-part SQNR
//! that is accepted. Under it, operators get higher precision until the model is well above it. If
//! the mode and the flags allow no such model, the error says where the loss arises, and which
//! other flags were tried and worked.

mod advice;
mod origin;
mod raise;

use tflc_ir::Module;

use crate::job::Job;
use crate::methods::Candidates;
use crate::metrics::DEFAULT_FLOOR_DB;
use crate::plan::Plan;
use crate::validate::{Assessment, Split, Validator};
use crate::{Effort, QuantError, Result};
use raise::Search;

/// What raising aims for when a model is under the default floor. A model just above the floor
/// would still be poor.
const GOOD_DB: f64 = 26.0;
/// What it aims for with 4-bit weights, which seldom give more, or where raising makes the model
/// much slower.
const USABLE_DB: f64 = 15.0;
/// Under this SQNR an 8-bit model is poor, and gets higher precision where that costs little and
/// gains much.
const POOR_DB: f64 = 20.0;
const MIN_GAIN_DB: f64 = 6.0;
/// The last few decibels that raising could give are not worth the operators that they take.
const SLACK_DB: f64 = 2.0;

/// A float model, a plan for it, the quantized model that they give, and how accurate that is.
pub(crate) struct Checked<'a> {
    pub float: &'a Module,
    pub plan: Plan,
    pub module: Module,
    pub assessment: Assessment,
}

impl<'a> Checked<'a> {
    fn new(float: &'a Module, plan: Plan, validator: &Validator) -> Result<Self> {
        let module = plan.apply(float)?;
        let assessment = validator.assess(float, &module)?;
        Ok(Self {
            float,
            plan,
            module,
            assessment,
        })
    }

    fn db(&self) -> f64 {
        self.assessment.db()
    }
}

/// The best candidate's model, with higher precision where it needs that to reach the floor.
pub(crate) fn run<'a>(
    job: &'a Job,
    candidates: &'a Candidates,
    split: &Split,
    validator: &'a Validator,
) -> Result<Checked<'a>> {
    let first = Checked::new(
        &candidates.best.module,
        candidates.best.plan.clone(),
        validator,
    )?;
    let floor_db = job.recipe.min_sqnr.unwrap_or(DEFAULT_FLOOR_DB);
    let mut search = Search::new(job, &candidates.best, validator);
    if first.db() >= floor_db {
        return if is_poor(job, &first.assessment) {
            improve_cheaply(&search, first)
        } else {
            Ok(first)
        };
    }
    let mut raised = rescue(&mut search, floor_db, split)?;
    // The methods were compared on ruined models, so what they did may be harmful once precision is
    // raised.
    if raised.db() < floor_db
        && let Some(plain) = candidates.plain(job, split)?
    {
        let mut plain_search = Search::new(job, plain, validator);
        let plain_raised = rescue(&mut plain_search, floor_db, split)?;
        if plain_raised.db() > raised.db() {
            search = plain_search;
            raised = plain_raised;
        }
    }
    if raised.db() >= floor_db {
        return Ok(with_note(raised, &first));
    }
    let nearest = if raised.db() >= first.db() {
        &raised
    } else {
        &first
    };
    Err(QuantError::Ruined(advice::explain(
        &search, nearest, floor_db,
    )?))
}

/// The model with the fewest raises that does well. If none reaches the floor, the one with all
/// raises.
fn rescue<'a>(search: &mut Search<'a>, floor_db: f64, split: &Split) -> Result<Checked<'a>> {
    let recipe = search.job.recipe;
    let usable_db = recipe.min_sqnr.unwrap_or(USABLE_DB);
    let good_db = recipe.min_sqnr.unwrap_or(if recipe.has_four_bit_weights() {
        USABLE_DB
    } else {
        GOOD_DB
    });
    let all_raises = search.possible_raises(recipe, &search.candidate.plan);

    let cheap_raises = search.cheap_raises(&all_raises);
    let are_all_cheap = cheap_raises.len() == all_raises.len();
    // Raises that cost little time come first. The others are tried only if those are not enough.
    let mut best = search.try_raises(recipe, &cheap_raises)?;
    if best.db() >= usable_db {
        let goal_db = good_db.min(best.db() - SLACK_DB).max(usable_db);
        return search.fewest_raises(cheap_raises, best, goal_db);
    }
    if !are_all_cheap {
        best = search.try_raises(recipe, &all_raises)?;
    }
    if best.db() < usable_db + SLACK_DB {
        best = search.correct_biases_if_better(&all_raises, best, &split.calibration)?;
    }
    if best.db() < floor_db {
        return Ok(best);
    }
    let wanted_db = if are_all_cheap { good_db } else { usable_db };
    let goal_db = wanted_db.min(best.db() - SLACK_DB).max(floor_db);
    search.fewest_raises(all_raises, best, goal_db)
}

/// A floor that the user has set says what is good enough. QAT has settled the precision already.
fn is_poor(job: &Job, assessment: &Assessment) -> bool {
    let recipe = job.recipe;
    let may_improve = recipe.min_sqnr.is_none() && recipe.effort > Effort::Low && !job.trained.any;
    let is_eight_bit = recipe.needs_ranges() && !recipe.has_four_bit_weights();
    let is_low = assessment
        .outputs
        .iter()
        .any(|output| output.sqnr_db.max(output.worst_part.sqnr_db) < POOR_DB);
    may_improve && is_eight_bit && is_low
}

/// Raises a poor model's precision, if that costs little time and gains much.
fn improve_cheaply<'a>(search: &Search<'a>, poor: Checked<'a>) -> Result<Checked<'a>> {
    let recipe = search.job.recipe;
    let raises = search.cheap_raises(&search.possible_raises(recipe, &poor.plan));
    let best = search.try_raises(recipe, &raises)?;
    let least_db = poor.db() + MIN_GAIN_DB;
    if best.db() < least_db {
        return Ok(poor);
    }
    let goal_db = GOOD_DB.min(best.db() - SLACK_DB).max(least_db);
    let raised = search.fewest_raises(raises, best, goal_db)?;
    Ok(with_note(raised, &poor))
}

fn with_note<'a>(mut raised: Checked<'a>, before: &Checked) -> Checked<'a> {
    raised.plan.notes.push(format!(
        "precision was raised, because without that {}",
        before.assessment.describe_worst()
    ));
    raised
}
