//! Trying the proposed recipes, so that only one that works is recommended.

use serde::Serialize;
use tflc_converter::Pipeline;
use tflc_ir::Module;
use tflc_quant::compare::{self, Closeness, First, Pairing, decibels};
use tflc_quant::debug::Analysis;
use tflc_quant::{Calibration, Progress, Recipe, entry};
use tflc_runtime::Samples;

use crate::reference::{Reference, kernels_of};
use crate::{Effort, Error, ErrorKind, Result, Target, text};

/// Each recipe is calibrated and measured on this many samples.
const TRIAL_SAMPLES: usize = 8;
/// A recipe is tried with the least effort, and with the usual one only if that leaves less than this.
const POOR_DB: f64 = 25.0;
/// A recipe has to gain this much over the candidate, and over any simpler recipe.
const MIN_GAIN_DB: f64 = 2.0;
/// No costlier recipe is tried after one that reaches this.
const ENOUGH_DB: f64 = 30.0;

#[derive(Debug, Default, Serialize)]
pub struct Fix {
    /// TOML. Null if there are no culprits, or nothing helped.
    pub recipe: Option<String>,
    pub trial: Option<Trial>,
}

/// The SQNR of the worst output, on the samples that the recipe was tried on.
#[derive(Debug, Serialize)]
pub struct Trial {
    samples: usize,
    effort: Effort,
    before_db: f64,
    after_db: f64,
}

impl Fix {
    pub fn find(
        candidate: &Module,
        reference: &Reference,
        analysis: &Analysis,
        target: Target,
        progress: &Progress,
    ) -> Result<Self> {
        let mut fix = Self::default();
        if analysis.remedies.is_empty() {
            return Ok(fix);
        }
        let samples = First(&reference.samples, TRIAL_SAMPLES);
        let score = |module: &Module| -> Result<f64> {
            let modules = [module, &reference.module];
            let pairing = Pairing::new(modules.map(|module| module.graph(entry(module))))?;
            Ok(Closeness::worst_db(&compare::with_model(modules, &pairing, kernels_of(target), &samples, progress)?))
        };
        let attempt = |recipe: &Recipe, effort| {
            let mut recipe = recipe.clone();
            recipe.effort = effort;
            match convert(&reference.module, &recipe, &samples, progress).and_then(|module| score(&module)) {
                Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
                // The target may lack what the recipe asks for, or the reference may be quantized itself.
                outcome => Ok((effort, outcome.unwrap_or(f64::NEG_INFINITY))),
            }
        };
        let before_db = score(candidate)?;
        let mut best_db = before_db;
        for mut recipe in analysis.remedies.iter().cloned() {
            recipe.target = target;
            let (effort, after_db) = match attempt(&recipe, Effort::Low)? {
                (_, db) if db < POOR_DB => attempt(&recipe, Effort::Normal)?,
                quick => quick,
            };
            if after_db >= best_db + MIN_GAIN_DB {
                best_db = after_db;
                let trial = Trial { samples: samples.len(), effort, before_db, after_db };
                fix = Self { recipe: Some(recipe.to_toml()), trial: Some(trial) };
                if after_db >= ENOUGH_DB.min(analysis.attainable_db - MIN_GAIN_DB) {
                    break;
                }
            }
        }
        Ok(fix)
    }
}

fn convert(reference: &Module, recipe: &Recipe, samples: &dyn Samples, progress: &Progress) -> Result<Module, Error> {
    let mut pipeline = Pipeline::default();
    let module = pipeline.fit(reference.clone(), recipe)?;
    Ok(pipeline.quantize(module, recipe, Calibration::Data(samples), progress)?.0)
}

impl std::fmt::Display for Trial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (before, after, samples) =
            (decibels(self.before_db), decibels(self.after_db), text::count(self.samples, "sample"));
        write!(
            f,
            "Converting the reference with this recipe gives {after} in place of {before} (tried at --effort {}, on {samples} of this data).",
            self.effort
        )
    }
}
