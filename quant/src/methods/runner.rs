//! Runs the passes, in the stages that [`pass`](super::pass) lists.
//!
//! A [`Runner`] prepares and calibrates the float model once. It can then make any number of
//! candidates from it, each with other settings.

use std::sync::Arc;

use tflc_ir::{Module, ValueId};
use tflc_runtime::Samples;

use super::candidate::{Candidate, SplitStatistics};
use super::pass::{Context, ModelChange};
use super::settings::Settings;
use super::support::simulate::is_stateless;
use super::{passes, weight_optimization};
use crate::job::Job;
use crate::statistics::Detail;
use crate::validate::{Split, Subset};
use crate::{Range, Result, Statistics, entry};

pub struct Runner<'a> {
    pub job: &'a Job<'a>,
    split: Option<&'a Split<'a>>,
    /// The job's module after the passes have prepared it, and their notes on that.
    prepared: Module,
    notes: Vec<String>,
    /// The statistics of the values of both the job's module and the prepared one.
    statistics: Option<SplitStatistics>,
}

impl<'a> Runner<'a> {
    pub fn new(
        job: &'a Job<'a>,
        split: Option<&'a Split<'a>>,
        settings: &Settings,
    ) -> Result<Self> {
        let mut runner = Self {
            job,
            split,
            prepared: job.module.clone(),
            notes: Vec::new(),
            statistics: job.statistics.clone().map(SplitStatistics::without_split),
        };
        if !job.recipe.needs_ranges() {
            return Ok(runner);
        }
        let Some(split) = split else {
            return Ok(runner);
        };
        if settings.has_methods() {
            runner.prepare_and_calibrate(split, settings)?;
        } else {
            let all = split.calibration.union(&split.validation);
            let statistics = runner.calibrate(&job.module, &all, &|_| Detail::Ranges)?;
            runner.statistics = Some(SplitStatistics::without_split(Arc::new(statistics)));
        }
        Ok(runner)
    }

    fn prepare_and_calibrate(&mut self, split: &Split, settings: &Settings) -> Result<()> {
        for pass in passes::enabled(settings) {
            let note = pass.prepare_model(self.job, &mut self.prepared)?;
            self.notes.extend(note);
        }
        let calibration =
            self.calibrate(&self.prepared, &split.calibration, &|_| Detail::Channels)?;
        self.statistics = Some(self.add_validation(&self.prepared, calibration, split)?);
        if !self.notes.is_empty() {
            // The statistics cover both forms by now, so the replaced nodes can go.
            for graph in &mut self.prepared.graphs {
                graph.prune();
            }
        }
        Ok(())
    }

    /// The candidate of `--effort low`, to which no method is applied.
    pub fn plain(&self, settings: &Settings) -> Result<Candidate> {
        let module = self.job.module.clone();
        Candidate::new(
            self.job,
            module,
            self.statistics.clone(),
            settings.for_plain_plans(),
        )
    }

    /// The candidate that the enabled methods give.
    pub fn run(&self, settings: &Settings) -> Result<Candidate> {
        let module = self.prepared.clone();
        let mut candidate = Candidate::new(self.job, module, self.statistics.clone(), *settings)?;
        candidate.plan.notes.clone_from(&self.notes);
        // Editing the model changes its ranges, and weights are optimized for the final ranges.
        self.edit_model(&mut candidate)?;
        let mut plan = candidate.plan.clone();
        candidate.edit_ranges(&mut plan, candidate.all_statistics());
        candidate.plan = plan;
        self.edit_weights(&mut candidate)?;
        Ok(candidate)
    }

    fn edit_model(&self, candidate: &mut Candidate) -> Result<()> {
        let passes = passes::enabled(&candidate.settings);
        let context = Context {
            job: self.job,
            samples: self.split.map(|split| &split.calibration),
        };
        let mut change = ModelChange::None;
        for pass in &passes {
            change = change.then(pass.edit_model(&context, candidate)?);
        }

        let needs_histograms = passes.iter().any(|pass| pass.needs_histograms());
        if matches!(change, ModelChange::None) && !needs_histograms {
            return Ok(());
        }
        if let Some(split) = self.split
            && let Some(before) = &candidate.statistics
        {
            let count = if needs_histograms {
                candidate.settings.histogram_samples()
            } else {
                0
            };
            let with_histograms = split.calibration.at_most(count);
            let module = &candidate.module;
            let calibration = match known_ranges(module, change) {
                Some(ranges) => {
                    self.update(module, &before.calibration, ranges, &with_histograms)?
                }
                None => self.calibrate_again(module, &split.calibration, &with_histograms)?,
            };
            candidate.statistics = Some(self.add_validation(module, calibration, split)?);
            candidate.replan(self.job)?;
        }
        Ok(())
    }

    fn edit_weights(&self, candidate: &mut Candidate) -> Result<()> {
        let settings = candidate.settings;
        let passes = passes::enabled(&settings);
        if let Some(split) = self.split
            && settings.can_run_layerwise
            && passes.iter().any(|pass| pass.is_layerwise())
        {
            let done = weight_optimization::run(
                &mut candidate.plan,
                &candidate.module,
                &split.calibration,
                &settings,
                self.job.progress,
            )?;
            candidate.note(
                &format!("layers optimized on {} samples", done.samples),
                done.layers,
            );
        }
        for pass in passes {
            pass.edit_weights(&candidate.module, &mut candidate.plan)?;
        }
        Ok(())
    }

    /// Gathers statistics. `detail` gets the index of a sample among all samples.
    fn calibrate(
        &self,
        module: &Module,
        samples: &Subset,
        detail: &(dyn Fn(usize) -> Detail + Sync),
    ) -> Result<Statistics> {
        Statistics::gather(
            module,
            samples,
            &|position| detail(samples.index(position)),
            self.job.progress,
        )
        .map_err(|error| error.with_sample_index(|position| samples.index(position)))
    }

    fn calibrate_again(
        &self,
        module: &Module,
        samples: &Subset,
        with_histograms: &Subset,
    ) -> Result<Statistics> {
        self.calibrate(module, samples, &|index| {
            if with_histograms.contains(index) {
                Detail::Histograms
            } else {
                Detail::Ranges
            }
        })
    }

    /// Writes known ranges into earlier statistics, and runs only the samples for the histograms.
    fn update(
        &self,
        module: &Module,
        before: &Statistics,
        ranges: Vec<(ValueId, Range)>,
        with_histograms: &Subset,
    ) -> Result<Statistics> {
        let mut statistics = before.clone();
        for (value, range) in ranges {
            statistics.set_range(entry(module), value, range);
        }
        if !with_histograms.is_empty() {
            statistics.revisit(&self.calibrate(module, with_histograms, &|_| Detail::Histograms)?);
        }
        Ok(statistics)
    }

    /// Adds the ranges of the validation split to the statistics of the calibration split.
    fn add_validation(
        &self,
        module: &Module,
        calibration: Statistics,
        split: &Split,
    ) -> Result<SplitStatistics> {
        if !split.is_held_out() {
            return Ok(SplitStatistics::without_split(Arc::new(calibration)));
        }
        let validation = self.calibrate(module, &split.held_out(), &|_| Detail::Ranges)?;
        Ok(SplitStatistics::new(calibration, &validation))
    }
}

/// The new range of every changed value, if a run over all samples is not needed to find them.
fn known_ranges(module: &Module, change: ModelChange) -> Option<Vec<(ValueId, Range)>> {
    // A model with state gives other values on a subset of its samples.
    if !is_stateless(module) {
        return None;
    }
    match change {
        ModelChange::None => Some(Vec::new()),
        ModelChange::KnownRanges(ranges) => Some(ranges),
        ModelChange::Unknown => None,
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use tflc_ir::op::Unary;
    use tflc_ir::{DType, Graph, GraphId, Origin, Shape, Tensor, Type};

    use super::*;
    use crate::job::Calibration;
    use crate::methods::selection::requested_settings;
    use crate::{Mode, Recipe};

    fn ignore_progress(_: &str, _: usize, _: usize) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    #[test]
    fn a_held_out_sample_widens_the_final_ranges_but_not_those_that_it_validates() {
        let mut graph = Graph::new("main");
        let x = graph.add_input("x", Type::new(DType::F32, Shape::fixed(&[2])));
        let node = graph
            .apply(Unary::Abs.into(), &[x], Origin::new("abs"))
            .unwrap();
        graph.add_output("y", graph.node(node).outputs[0]);
        // Sample 2 is held out, and is ten times as loud as the others.
        let mut samples = vec![vec![Tensor::vector(vec![0.5f32, 1.0])]; 32];
        samples[2] = vec![Tensor::vector(vec![0.5f32, 10.0])];

        let recipe = Recipe {
            mode: Some(Mode::Int8),
            ..Recipe::default()
        };
        let calibration = Calibration::Data(&samples);
        let job = Job::new(
            Module::single(graph),
            &recipe,
            calibration,
            &ignore_progress,
        )
        .unwrap();
        let split = Split::new(&samples, &job.module);
        let settings = requested_settings(&recipe, &job.module);
        let runner = Runner::new(&job, Some(&split), &settings).unwrap();
        let candidate = runner.run(&settings).unwrap();

        assert_eq!(candidate.plan[GraphId::MAIN][x].range.max, 10.0);
        let for_validation = candidate.plan_for_validation(&job).unwrap();
        assert_eq!(for_validation[GraphId::MAIN][x].range.max, 1.0);
    }
}
