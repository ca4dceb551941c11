//! Makes plans for a candidate: its own, one for validation, and those that the self-check tries.

use std::sync::Arc;

use tflc_ir::Module;

use super::candidate::{Candidate, SplitStatistics};
use super::settings::Settings;
use super::{headroom, passes, weight_optimization};
use crate::job::Job;
use crate::plan::{Plan, cache};
use crate::statistics::Detail;
use crate::validate::{Split, Subset};
use crate::{Recipe, Result, Statistics};

impl Candidate {
    /// A candidate whose ranges are minima and maxima, and whose weights are rounded to nearest.
    pub(super) fn new(
        job: &Job,
        module: Module,
        statistics: Option<SplitStatistics>,
        settings: Settings,
    ) -> Result<Self> {
        let mut candidate = Self {
            plan: Plan::empty(&module, job.recipe),
            module,
            statistics,
            settings,
            eight_bit_layers: Vec::new(),
            dithered_heads: Vec::new(),
            rotations: Vec::new(),
            range_limits: Vec::new(),
            is_equalized: false,
        };
        candidate.replan(job)?;
        Ok(candidate)
    }

    /// The candidate of `--effort low`, calibrated on all samples.
    pub(super) fn plain(job: &Job, split: &Split, settings: &Settings) -> Result<Self> {
        let mut statistics = None;
        if job.recipe.needs_ranges() {
            let samples = split.calibration.union(&split.validation);
            let all = Statistics::gather(&job.module, &samples, Detail::Ranges, job.progress)?;
            statistics = Some(SplitStatistics::without_split(Arc::new(all)));
        }
        let module = job.module.clone();
        Self::new(job, module, statistics, settings.for_plain_plans())
    }

    /// Makes the plan anew, after a method has changed the module.
    pub(super) fn replan(&mut self, job: &Job) -> Result<()> {
        let notes = std::mem::take(&mut self.plan.notes);
        self.plan = self.min_max_plan(job, job.recipe, self.all_statistics())?;
        self.plan.notes = notes;
        Ok(())
    }

    /// Lets the methods change the ranges in a plan for this candidate.
    pub(super) fn edit_ranges(&self, plan: &mut Plan, statistics: Option<&Statistics>) {
        if let Some(statistics) = statistics {
            for pass in passes::enabled(&self.settings) {
                let note = pass.edit_ranges(self, statistics, plan);
                plan.notes.extend(note);
            }
        }
        if self.settings.headroom {
            headroom::add(plan, &self.module);
        }
    }

    /// The plan for another recipe. Layers whose weights keep their format stay optimized.
    pub fn plan_for(&self, job: &Job, recipe: &Recipe) -> Result<Plan> {
        let mut plan = self.min_max_plan(job, recipe, self.all_statistics())?;
        self.edit_ranges(&mut plan, self.all_statistics());
        self.copy_weights_to(&mut plan);
        plan.notes.clone_from(&self.plan.notes);
        Ok(plan)
    }

    /// The candidate's plan with ranges that the validation split had no part in.
    ///
    /// Those samples count towards the final ranges, so the final plan never clips them. It would
    /// seem to serve any data, even if equalization has left a channel no room for a louder sample.
    pub(super) fn plan_for_validation(&self, job: &Job) -> Result<Plan> {
        let statistics = match &self.statistics {
            Some(statistics) if statistics.is_split() => &*statistics.calibration,
            _ => return Ok(self.plan.clone()),
        };
        let mut plan = self.min_max_plan(job, job.recipe, Some(statistics))?;
        self.edit_ranges(&mut plan, Some(statistics));
        self.copy_weights_to(&mut plan);
        Ok(plan)
    }

    /// Optimizes the weights of a plan again, with bias correction, unless that method cannot run.
    pub fn with_corrected_biases(
        &self,
        job: &Job,
        mut plan: Plan,
        samples: &Subset,
    ) -> Result<Option<Plan>> {
        if !self.settings.can_run_layerwise || job.recipe.methods.bias_correction == Some(false) {
            return Ok(None);
        }
        let mut settings = self.settings;
        settings.on.bias_correction = true;
        weight_optimization::run(
            &mut plan,
            &self.module,
            samples,
            None,
            &settings,
            job.progress,
        )?;
        Ok(Some(plan))
    }

    fn min_max_plan(
        &self,
        job: &Job,
        recipe: &Recipe,
        statistics: Option<&Statistics>,
    ) -> Result<Plan> {
        let mut recipe = recipe.clone();
        recipe.methods.wide_loops = Some(self.settings.on.wide_loops);
        // The rules have matched the job's own module, but a rebuilt layer norm has other names.
        for rule in &mut recipe.rules {
            rule.optional = true;
        }
        let mut plan = Plan::new(&self.module, &recipe, &job.trained, statistics)?;
        for pass in passes::enabled(&self.settings) {
            pass.edit_plan(self, &mut plan);
        }
        if let Some(mode) = recipe.mode {
            cache::keep_in_integers(&mut plan, &self.module, mode.scheme());
        }
        Ok(plan)
    }

    /// Copies optimized weights and corrected biases into another plan.
    fn copy_weights_to(&self, plan: &mut Plan) {
        // A corrected bias makes up for the errors of all layers before it, so it holds only if
        // every node has kept its scheme.
        let copies_biases = self.has_same_schemes(plan);
        for id in self.module.graph_ids() {
            for node in self.module.graph(id).nodes() {
                let from = &self.plan[id][node.id];
                let to = &mut plan[id][node.id];
                if from.weights.is_some() && to.scheme.weights() == from.scheme.weights() {
                    to.weights.clone_from(&from.weights);
                    to.bias_for_weights.clone_from(&from.bias_for_weights);
                    if from.bias_for_weights.is_some() {
                        to.bias.clone_from(&from.bias_for_weights);
                    }
                }
                if to.scheme.weights() == from.scheme.weights() {
                    to.gate_weights.clone_from(&from.gate_weights);
                }
                if copies_biases {
                    to.bias.clone_from(&from.bias);
                }
            }
        }
    }

    fn has_same_schemes(&self, plan: &Plan) -> bool {
        self.module.graph_ids().all(|id| {
            let mut nodes = self.module.graph(id).nodes();
            nodes.all(|node| plan[id][node.id].scheme == self.plan[id][node.id].scheme)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use tflc_ir::op::Dense;
    use tflc_ir::{DType, Graph, GraphId, Module, Op, Origin, Shape, Tensor, Type};

    use crate::Mode;
    use crate::job::{Calibration, Job};
    use crate::methods::runner::Runner;
    use crate::methods::selection::requested_settings;
    use crate::recipe::Recipe;
    use crate::validate::Split;

    #[test]
    fn a_layer_of_higher_precision_keeps_the_bias_that_makes_up_for_its_weights() {
        let mut graph = Graph::new("main");
        let x = graph.add_input("x", Type::new(DType::F32, Shape::fixed(&[1, 2])));
        let weights = graph.add_constant(Tensor::from_vec(&[1, 2], vec![1.0f32, 0.004]).unwrap());
        let dense = Op::FullyConnected(Dense::default());
        let layer = graph.apply(dense, &[x, weights], Origin::new("layer"));
        let layer = layer.unwrap();
        graph.add_output("y", graph.node(layer).outputs[0]);
        let inputs = (0..8).map(|index| vec![index as f32, 100.0]);
        let samples: Vec<_> = inputs
            .map(|input| vec![Tensor::from_vec(&[1, 2], input).unwrap()])
            .collect();
        let mut recipe = Recipe {
            mode: Some(Mode::Int8),
            ..Recipe::default()
        };
        recipe.methods.equalization = Some(false);
        let module = Module::single(graph);
        let calibration = Calibration::Data(&samples);
        let job = Job::new(module, &recipe, calibration, &|_, _, _| {
            ControlFlow::Continue(())
        });
        let job = job.unwrap();
        let split = Split::new(&samples, &job.module);
        let settings = requested_settings(&recipe, &job.module);
        let runner = Runner::new(&job, Some(&split), None, &settings).unwrap();
        let candidate = runner.run(&settings).unwrap();

        let wider = Recipe {
            mode: Some(Mode::Int16x8),
            ..recipe.clone()
        };
        let plan = candidate.plan_for(&job, &wider).unwrap();

        // The second weight is stored as 1/127, and its input is always 100.
        let bias = plan[GraphId::MAIN][layer].bias.as_ref().unwrap();
        assert!(
            (bias[0] - 100.0 * (0.004 - 1.0 / 127.0)).abs() < 0.02,
            "{bias:?}"
        );
    }
}
