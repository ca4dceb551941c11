//! One quantization in a given mode: prepare the job, run the accuracy methods, apply the best
//! plan, and check the result on the samples.

use tflc_ir::contract::Target;
use tflc_ir::{Module, Tensor};

use crate::job::{Calibration, Job};
use crate::methods::{Calibrated, Candidate};
use crate::plan::Plan;
use crate::signatures::Unsampled;
use crate::validate::{Split, Subset, Validator};
use crate::{Effort, Mode, Progress, QuantError, Recipe, Result, Summary, check, self_check};

/// Quantizes with a checked recipe, whose mode is not `mixed`.
pub fn run(
    module: Module,
    recipe: &Recipe,
    calibration: Calibration,
    progress: &Progress,
) -> Result<(Module, Summary)> {
    let mode = recipe.mode.unwrap_or(Mode::None);
    let stays_float = mode == Mode::None && recipe.rules.is_empty();
    let mut unsampled = Vec::new();
    let (module, mut summary) = if stays_float {
        (module, Summary::unchanged())
    } else {
        let job = Job::new(module, recipe, calibration, progress)?;
        unsampled = job.unsampled_signatures();
        run_job(&job).map_err(|error| blame_missing_samples(error, &unsampled))?
    };
    for (position, Unsampled { key, advice }) in unsampled.iter().enumerate() {
        let warning = format!(
            "the signature `{key}` has no calibration samples, so its activations have no \
             measured ranges; {advice}"
        );
        summary.warnings.insert(position, warning);
    }

    // Samples serve to measure any quantized model, but statistics only give ranges.
    let ignores_calibration = match calibration {
        Calibration::None => false,
        // For the GPU, they have shown which values overflow float16.
        Calibration::Data(_) => stays_float && recipe.target != Target::Gpu,
        Calibration::Statistics { .. } => !recipe.needs_ranges(),
    };
    if ignores_calibration {
        summary.warnings.push(format!(
            "the calibration is not used, because --quantize {mode} has float activations"
        ));
    }
    if recipe.integer_only {
        check::integer_only(&module, &summary)
            .map_err(|error| blame_missing_samples(error, &unsampled))?;
    }
    Ok((module, summary))
}

/// Replaces an error about missing ranges by its cause, if a signature has no samples.
fn blame_missing_samples(error: QuantError, unsampled: &[Unsampled]) -> QuantError {
    match (&error, unsampled.first()) {
        (QuantError::IoWithoutRange { .. } | QuantError::FloatOperators(_), Some(signature)) => {
            QuantError::Unsampled(signature.clone())
        }
        _ => error,
    }
}

fn run_job(job: &Job) -> Result<(Module, Summary)> {
    let split = job.samples.map(|samples| Split::new(samples, &job.module));
    let is_high_effort = job.recipe.effort == Effort::High;
    let measured = match &split {
        Some(split) => Some(split.measured(&job.module, is_high_effort)?),
        None => None,
    };
    let mut calibrated = Calibrated::new(job, split.as_ref(), measured.as_ref())?;
    let mut warnings = Vec::new();
    let validator = match measured {
        Some(samples) => validator(job, samples, calibrated.take_outputs(), &mut warnings)?,
        None => None,
    };
    let candidates = calibrated.run(validator.as_ref())?;
    let best = &candidates.best;
    check::ends(&best.module, &best.plan)?;

    let module;
    let mut summary;
    if let Some(split) = &split
        && let Some(validator) = &validator
    {
        let checked = self_check::run(job, &candidates, split, validator)?;
        summary = summarize(job, best, checked.float, &checked.plan);
        summary.accuracy = Some(checked.assessment);
        module = checked.module;
    } else {
        module = best.plan.apply(&best.module)?;
        summary = summarize(job, best, &best.module, &best.plan);
    }
    summary.warnings.extend(warnings);
    Ok((module, summary))
}

fn summarize(job: &Job, best: &Candidate, float: &Module, plan: &Plan) -> Summary {
    let samples = best
        .all_statistics()
        .map_or(0, |statistics| statistics.samples());
    Summary::new(float, plan, job.recipe.mode.unwrap_or(Mode::None), samples)
}

/// What measures the quantized model, unless the interpreter lacks one of its operators.
fn validator<'a>(
    job: &Job<'a>,
    samples: Subset<'a>,
    outputs: Option<Vec<Vec<Tensor>>>,
    warnings: &mut Vec<String>,
) -> Result<Option<Validator<'a>>> {
    let recipe = job.recipe;
    if let Some(outputs) = outputs {
        let target = recipe.target;
        return Validator::with_outputs(&job.module, samples, outputs, target, job.progress)
            .map(Some);
    }
    let has_to_run = recipe.needs_ranges() || recipe.wanted_sqnr().is_some();
    match Validator::new(&job.module, samples, recipe.target, job.progress) {
        // A model with a custom operator cannot run, but its weights can be quantized all the same.
        Err(QuantError::Calibration { cause, .. }) if cause.is_unsupported() && !has_to_run => {
            warnings.push(format!("the model's accuracy is not measured: {cause}"));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
