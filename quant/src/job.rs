//! One quantization, from the float module to the integer one.

use crate::plan::Plan;
use crate::prepare::{self, Trained};
use crate::statistics::Detail;
use crate::{IoType, Mode, Progress, QuantError, Recipe, Result, SavedStatistics, Statistics, Summary, check};
use std::sync::Arc;
use tflc_ir::Module;
use tflc_runtime::Samples;

/// Where the ranges of activations come from, besides training.
#[derive(Clone, Copy)]
pub enum Calibration<'a> {
    None,
    Data(&'a dyn Samples),
    /// `source` is as for [`calibrate`].
    Statistics {
        saved: &'a SavedStatistics,
        source: &'a str,
    },
}

/// Measures a float model's activations, for a later [`quantize`]. `source` identifies what the module was made from.
pub fn calibrate(
    mut module: Module,
    source: &str,
    samples: &dyn Samples,
    progress: &Progress,
) -> Result<SavedStatistics> {
    prepare::weights(&mut module)?;
    prepare::activations(&mut module)?;
    let statistics = Statistics::gather(&module, samples, &|_| Detail::Histograms, progress)?;
    Ok(SavedStatistics::new(&statistics, &module, source))
}

/// Quantizes a float module as the recipe says. Trained ranges that were not used stay as `FakeQuant` nodes.
pub fn quantize(
    module: Module,
    recipe: &Recipe,
    calibration: Calibration,
    progress: &Progress,
) -> Result<(Module, Summary)> {
    let mut recipe = recipe.clone();
    let mode = *recipe.mode.get_or_insert_with(|| prepare::trained_mode(&module));
    recipe.check()?;
    if mode == Mode::Mixed {
        return crate::refine::mixed::search(&module, &recipe, calibration, progress);
    }
    let (module, mut summary) = if mode == Mode::None && recipe.rules.is_empty() {
        (module, Summary::unchanged())
    } else {
        let mut job = Job::new(module, &recipe, calibration, progress)?;
        let plan = crate::refine::run(&mut job)?;
        check::ends(&job.module, &plan)?;
        let samples = job.statistics.as_ref().map_or(0, |statistics| statistics.samples());
        (plan.apply(&job.module)?, Summary::new(&job.module, &plan, mode, samples))
    };
    if recipe.integer_only {
        check::integer_only(&module, &summary)?;
    }
    if !matches!(calibration, Calibration::None) && !recipe.needs_ranges() && mode != Mode::DynamicInt4 {
        summary.warnings.push(format!("the calibration is not used, because --quantize {mode} has float activations"));
    }
    Ok((module, summary))
}

/// What the steps of one quantization work on.
pub(crate) struct Job<'a> {
    /// The float model. A step may rewrite it into one that computes the same.
    pub module: Module,
    /// Its mode is set.
    pub recipe: &'a Recipe,
    pub trained: Trained,
    pub samples: Option<&'a dyn Samples>,
    /// Given, or made by [`measure`](Self::measure).
    pub statistics: Option<Arc<Statistics>>,
    pub progress: &'a Progress<'a>,
}

impl<'a> Job<'a> {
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
        let mut job = Self { module, recipe, trained, samples: None, statistics: None, progress };
        let has_ranges =
            job.trained.any || recipe.default_range.is_some() || recipe.rules.iter().any(|rule| rule.range.is_some());
        match calibration {
            Calibration::Data(samples) => job.samples = Some(samples),
            _ if !recipe.needs_ranges() => {}
            Calibration::Statistics { saved, source } => {
                job.statistics = Some(Arc::new(saved.for_module(&job.module, source)?))
            }
            Calibration::None if has_ranges => {}
            Calibration::None => {
                return Err(QuantError::NeedsCalibration(recipe.calibrated_mode().unwrap_or(Mode::Int8)));
            }
        }
        // A mistake in the rules should show before the long part.
        if !recipe.rules.is_empty() {
            job.plan()?;
        }
        Ok(job)
    }

    /// Takes the statistics of the module as it is now, if there are samples and ranges are needed.
    pub fn measure(&mut self) -> Result<()> {
        if let Some(samples) = self.samples.filter(|_| self.recipe.needs_ranges()) {
            self.statistics =
                Some(Arc::new(Statistics::gather(&self.module, samples, &|_| Detail::Ranges, self.progress)?));
        }
        Ok(())
    }

    /// The plan by minimum and maximum, from the statistics that there are.
    pub fn plan(&self) -> Result<Plan> {
        Plan::new(&self.module, self.recipe, &self.trained, self.statistics.as_deref())
    }
}

impl Recipe {
    fn check(&self) -> Result<()> {
        if let Some((rule, fault)) = self.rules.iter().find_map(|rule| Some((rule, rule.fault()?))) {
            return Err(QuantError::InvalidRule(format!("in {}, {fault}", rule.describe())));
        }
        if (self.mode == Some(Mode::Mixed)) != (self.min_sqnr.is_some() || self.max_size.is_some()) {
            return Err(QuantError::MixedAndGoal);
        }
        if let Some(fault) = self.methods.fault() {
            return Err(QuantError::InvalidRule(fault.into()));
        }
        match [self.input_type, self.output_type].into_iter().find(|ty| *ty != IoType::Float32) {
            Some(ty) if !self.needs_ranges() => Err(QuantError::IoNeedsIntegers(ty)),
            _ => Ok(()),
        }
    }
}
