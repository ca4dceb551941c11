//! What the steps of one quantization work on: the prepared float model, the recipe, and the
//! samples or statistics.

use std::sync::Arc;

use tflc_ir::Module;
use tflc_ir::contract::Target;
use tflc_runtime::Samples;

use crate::plan::Plan;
use crate::prepare::{self, QatParams};
use crate::signatures::{Unsampled, sampled_graphs, unsampled};
use crate::{
    IoType, Mode, Progress, QuantError, Recipe, Result, SavedStatistics, Statistics, check,
};

/// Where the ranges of activations come from, besides quantization-aware training (QAT).
#[derive(Clone, Copy)]
pub enum Calibration<'a> {
    None,
    Data(&'a dyn Samples),
    /// Statistics from [`calibrate`](crate::calibrate), and the `source` that it was given.
    Statistics {
        saved: &'a SavedStatistics,
        source: &'a str,
    },
}

pub(crate) struct Job<'a> {
    /// The float model.
    pub module: Module,
    /// The recipe, whose mode is set.
    pub recipe: &'a Recipe,
    pub trained: QatParams,
    pub samples: Option<&'a dyn Samples>,
    /// Statistics that are known before any method runs.
    pub statistics: Option<Arc<Statistics>>,
    pub progress: &'a Progress<'a>,
}

impl<'a> Job<'a> {
    /// Prepares the model, and refuses a job that lacks the data that its recipe needs.
    pub fn new(
        mut module: Module,
        recipe: &'a Recipe,
        calibration: Calibration<'a>,
        progress: &'a Progress,
    ) -> Result<Self> {
        let trained = prepare::weights(&mut module)?;
        if recipe.needs_ranges() {
            prepare::activations(&mut module)?;
        }
        check::weights(&module)?;
        let mut job = Self {
            module,
            recipe,
            trained,
            samples: None,
            statistics: None,
            progress,
        };
        job.take_calibration(calibration)?;
        if job.samples.is_none() && recipe.wanted_sqnr().is_some() {
            return Err(QuantError::FloorNeedsSamples);
        }
        // A mistake in the rules should show before the long part of the work.
        if !recipe.rules.is_empty() {
            job.plan()?;
        }
        Ok(job)
    }

    fn take_calibration(&mut self, calibration: Calibration<'a>) -> Result<()> {
        match calibration {
            Calibration::Data(samples) => self.samples = Some(samples),
            _ if !self.recipe.needs_ranges() => {}
            Calibration::Statistics { saved, source } => {
                self.statistics = Some(Arc::new(saved.for_module(&self.module, source)?));
            }
            Calibration::None if self.has_given_ranges() => {}
            Calibration::None => {
                let mode = self.recipe.calibrated_mode().unwrap_or(Mode::Int8);
                return Err(QuantError::NeedsCalibration(mode));
            }
        }
        Ok(())
    }

    /// The signatures that calibration leaves without ranges.
    pub fn unsampled_signatures(&self) -> Vec<Unsampled> {
        if !self.recipe.needs_ranges() || self.trained.any || self.recipe.default_range.is_some() {
            return Vec::new();
        }
        if let Some(samples) = self.samples {
            return unsampled(&self.module, &sampled_graphs(&self.module, samples), false);
        }
        let Some(statistics) = &self.statistics else {
            return Vec::new();
        };
        let mut reached = self.module.signature_graphs();
        reached.retain(|&graph| statistics.has_reached(graph));
        unsampled(&self.module, &reached, true)
    }

    /// Whether QAT or the recipe gives any ranges.
    fn has_given_ranges(&self) -> bool {
        self.trained.any
            || self.recipe.default_range.is_some()
            || self.recipe.rules.iter().any(|rule| rule.range.is_some())
    }

    /// A plan without ranges, which says what the mode and the rules ask of each node.
    pub fn schemes(&self) -> Result<Plan> {
        Plan::without_ranges(&self.module, self.recipe, &self.trained)
    }

    /// The plan whose ranges are the minima and maxima of the job's statistics.
    pub fn plan(&self) -> Result<Plan> {
        Plan::new(
            &self.module,
            self.recipe,
            &self.trained,
            self.statistics.as_deref(),
        )
    }
}

/// Refuses a recipe that no model could be quantized with. Its mode has to be set.
pub(crate) fn check_recipe(recipe: &Recipe) -> Result<()> {
    for rule in &recipe.rules {
        if let Some(fault) = rule.fault() {
            return Err(QuantError::InvalidRule(format!(
                "in {}, {fault}",
                rule.describe()
            )));
        }
    }
    if recipe.target == Target::Gpu && recipe.mode == Some(Mode::Int16x8) {
        return Err(QuantError::Int16OnGpu);
    }
    let is_mixed = recipe.mode == Some(Mode::Mixed);
    if is_mixed && recipe.wanted_sqnr().is_none() && recipe.max_size.is_none() {
        return Err(QuantError::MixedNeedsGoal);
    }
    if !is_mixed && recipe.max_size.is_some() {
        return Err(QuantError::SizeNeedsMixed);
    }
    if let Some(fault) = recipe.methods.fault() {
        return Err(QuantError::InvalidRule(fault.into()));
    }
    for io_type in [recipe.input_type, recipe.output_type] {
        if io_type != IoType::Float32 && !recipe.needs_ranges() {
            return Err(QuantError::IoNeedsIntegers(io_type));
        }
    }
    Ok(())
}
