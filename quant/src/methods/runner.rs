//! Runs the passes, in the stages that [`pass`](super::pass) lists.
//!
//! A [`Runner`] prepares and calibrates the float model once. It can then make any number of
//! candidates from it, each with other settings.

use tflc_ir::{Module, Tensor};
use tflc_runtime::Samples;

use super::candidate::{Candidate, SplitStatistics};
use super::pass::{Context, ModelChange};
use super::recorded::single_pass::Requests;
use super::settings::Settings;
use super::support::simulate::is_stateless;
use super::survey::Survey;
use super::{passes, weight_optimization};
use crate::Result;
use crate::job::Job;
use crate::statistics::Detail;
use crate::validate::{Split, Subset};

pub struct Runner<'a> {
    pub job: &'a Job<'a>,
    split: Option<&'a Split<'a>>,
    /// The job's module after the passes have prepared it, and their notes on that.
    prepared: Module,
    notes: Vec<String>,
    /// The statistics of the values of both the job's module and the prepared one.
    statistics: Option<SplitStatistics>,
    /// Those statistics are from some of the samples, so no written model may have their ranges.
    is_preview: bool,
    /// The outputs of the job's module for the measured samples, if calibration has run that.
    pub outputs: Option<Vec<Vec<Tensor>>>,
}

impl<'a> Runner<'a> {
    pub fn new(
        job: &'a Job<'a>,
        split: Option<&'a Split<'a>>,
        measured: Option<&Subset>,
        settings: &Settings,
    ) -> Result<Self> {
        let mut runner = Self {
            job,
            split,
            prepared: job.module.clone(),
            notes: Vec::new(),
            statistics: job.statistics.clone().map(SplitStatistics::without_split),
            is_preview: false,
            outputs: None,
        };
        if let Some(split) = split
            && job.recipe.needs_ranges()
        {
            runner.prepare_and_calibrate(split, measured, settings)?;
        }
        Ok(runner)
    }

    fn prepare_and_calibrate(
        &mut self,
        split: &Split,
        measured: Option<&Subset>,
        settings: &Settings,
    ) -> Result<()> {
        for pass in passes::enabled(settings) {
            let note = pass.prepare_model(self.job, &mut self.prepared)?;
            self.notes.extend(note);
        }
        let is_changed = !self.notes.is_empty();
        let detail = if settings.has_methods() {
            Detail::Channels
        } else {
            Detail::Ranges
        };
        let preview = split.calibration.at_most(settings.preview_samples());
        self.is_preview = preview.len() < split.calibration.len() && is_stateless(&self.prepared);
        let mut survey = Survey {
            module: &self.prepared,
            calibration: &split.calibration,
            held_out: &split.held_out(),
            detail: &|_| detail,
            patches: Requests::default(),
            measured: None,
        };
        let none = preview.first(0);
        if self.is_preview {
            survey.calibration = &preview;
            survey.held_out = &none;
        } else if !is_changed {
            survey.patches = patch_requests(&self.prepared, split, settings)?;
            // The self-check must not take a rewritten model's word for the outputs.
            survey.measured = measured;
        }
        let findings = survey.run(self.job.progress)?;
        self.outputs = survey.measured.map(|_| findings.outputs);
        self.statistics = Some(findings.statistics);
        if is_changed {
            // The statistics cover both forms by now, so the replaced nodes can go.
            for graph in &mut self.prepared.graphs {
                graph.prune();
            }
        }
        Ok(())
    }

    /// The candidate of `--effort low`, to which no method is applied. It serves only for
    /// comparisons if the runner [has a preview](Self::is_preview).
    pub fn plain(&self, settings: &Settings) -> Result<Candidate> {
        let module = self.job.module.clone();
        let settings = settings.for_plain_plans();
        Candidate::new(self.job, module, self.statistics.clone(), settings)
    }

    pub fn is_preview(&self) -> bool {
        self.is_preview
    }

    /// The candidate that the enabled methods give.
    pub fn run(&self, settings: &Settings) -> Result<Candidate> {
        let module = self.prepared.clone();
        let mut candidate = Candidate::new(self.job, module, self.statistics.clone(), *settings)?;
        candidate.plan.notes.clone_from(&self.notes);
        // Editing the model changes its ranges, and weights are optimized for the final ranges.
        let change = self.edit_model(&mut candidate)?;
        if let Some(split) = self.split {
            self.update_statistics(&mut candidate, change, split)?;
        }
        let mut plan = candidate.plan.clone();
        candidate.edit_ranges(&mut plan, candidate.all_statistics());
        candidate.plan = plan;
        self.edit_weights(&mut candidate)?;
        Ok(candidate)
    }

    fn edit_model(&self, candidate: &mut Candidate) -> Result<ModelChange> {
        let context = Context {
            job: self.job,
            samples: self.split.map(|split| &split.calibration),
        };
        let mut change = ModelChange::None;
        for pass in passes::enabled(&candidate.settings) {
            change = change.then(pass.edit_model(&context, candidate)?);
        }
        Ok(change)
    }

    /// Makes a candidate's statistics those of its edited model, on all samples.
    fn update_statistics(
        &self,
        candidate: &mut Candidate,
        change: ModelChange,
        split: &Split,
    ) -> Result<()> {
        let Some(before) = &candidate.statistics else {
            return Ok(());
        };
        let settings = candidate.settings;
        let mut passes = passes::enabled(&settings).into_iter();
        let needs_histograms = passes.any(|pass| pass.needs_histograms(&settings));
        let is_enough = !self.is_preview && !needs_histograms;
        let statistics = match change {
            ModelChange::None if is_enough => return Ok(()),
            ModelChange::Scaled(factors) if is_enough => before.scaled(factors),
            _ => self.calibrate_again(&candidate.module, split, &settings, needs_histograms)?,
        };
        candidate.statistics = Some(statistics);
        candidate.replan(self.job)
    }

    fn calibrate_again(
        &self,
        module: &Module,
        split: &Split,
        settings: &Settings,
        needs_histograms: bool,
    ) -> Result<SplitStatistics> {
        let detailed = split.calibration.at_most(settings.clipping_samples());
        let mut detail = Detail::Ranges;
        if needs_histograms {
            detail = Detail::Histograms;
        } else if settings.on.activation_clipping {
            detail = Detail::Channels;
        }
        let survey = Survey {
            module,
            calibration: &split.calibration,
            held_out: &split.held_out(),
            detail: &|index| {
                if detailed.contains(index) {
                    detail
                } else {
                    Detail::Ranges
                }
            },
            patches: patch_requests(module, split, settings)?,
            measured: None,
        };
        Ok(survey.run(self.job.progress)?.statistics)
    }

    fn edit_weights(&self, candidate: &mut Candidate) -> Result<()> {
        let settings = candidate.settings;
        if let Some(split) = self.split
            && optimizes_layers(&settings)
        {
            let statistics = candidate.statistics.as_mut();
            let patches = statistics.and_then(|statistics| statistics.patches.take());
            let done = weight_optimization::run(
                &mut candidate.plan,
                &candidate.module,
                &split.calibration,
                patches.as_deref(),
                &settings,
                self.job.progress,
            )?;
            candidate.note(
                &format!("layers optimized on {} samples", done.samples),
                done.layers,
            );
        }
        for pass in passes::enabled(&settings) {
            pass.edit_weights(&candidate.module, &mut candidate.plan)?;
        }
        Ok(())
    }
}

fn optimizes_layers(settings: &Settings) -> bool {
    let mut passes = passes::enabled(settings).into_iter();
    settings.can_run_layerwise && passes.any(|pass| pass.is_layerwise())
}

/// The patches that calibration is to record. There are none if the layerwise optimization is to
/// run, which does better where it can afford enough samples.
fn patch_requests(module: &Module, split: &Split, settings: &Settings) -> Result<Requests> {
    let is_wanted = optimizes_layers(settings) && settings.may_record_patches();
    if !is_wanted || !is_stateless(module) {
        return Ok(Requests::default());
    }
    let wanted = settings.layerwise_samples(false);
    let is_cheap = split.calibration.affordable(module)? >= wanted;
    if is_cheap || split.calibration.len() <= wanted {
        return Ok(Requests::default());
    }
    Ok(Requests::for_layers(module, settings))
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
        let runner = Runner::new(&job, Some(&split), None, &settings).unwrap();
        let candidate = runner.run(&settings).unwrap();

        assert_eq!(candidate.plan[GraphId::MAIN][x].range.max, 10.0);
        let for_validation = candidate.plan_for_validation(&job).unwrap();
        assert_eq!(for_validation[GraphId::MAIN][x].range.max, 1.0);
    }
}
