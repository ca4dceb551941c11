//! What raises cost: which of them are cheap, and which are most worth giving up.

use std::collections::VecDeque;
use std::ops::Range;

use tflc_ir::contract::Site;

use super::{LARGE_MODEL, Raise, RaiseKind, Search};
use crate::costs;
use crate::plan::Scheme;

/// Layers with 16-bit activations are cheap for as long as they add this share to the model's time.
const CHEAP_SHARE_OF_TIME: f64 = 1.0 / 3.0;
/// A run of raises that adds less than this share to the time is not worth a trial.
const NEGLIGIBLE_SHARE_OF_TIME: f64 = 0.05;
/// This many nanoseconds are cheap in any model.
const CHEAP_TIME: f64 = 30_000.0;
/// The other raises of layers cost bytes, or give up what the mode is for. They are cheap for this
/// share of the multiply-adds.
const CHEAP_SHARE: f64 = 0.005;
/// This many multiply-adds are cheap in any model.
const CHEAP_MULTIPLY_ADDS: f64 = 50_000.0;

impl Search<'_> {
    /// Leaves out the raises that would slow the model down much.
    pub fn cheap_raises(&self, raises: &[Raise]) -> Vec<Raise> {
        let module = &self.candidate.module;
        let plan = &self.candidate.plan;
        let mut time = CHEAP_TIME.max(CHEAP_SHARE_OF_TIME * costs::of_module(module, plan));
        let mut multiply_adds = CHEAP_MULTIPLY_ADDS.max(CHEAP_SHARE * costs::multiply_adds(module));
        let mut cheap = Vec::new();
        for &raise in raises {
            let graph = module.graph(raise.graph);
            let node = graph.node(raise.node);
            let (budget, cost) = match self.time_of(raise) {
                Some(added) if raise.kind == RaiseKind::LayerActivations => (&mut time, added),
                _ => (&mut multiply_adds, graph.multiply_adds(node) as f64),
            };
            if cost <= *budget {
                *budget -= cost;
                cheap.push(raise);
            }
        }
        cheap
    }

    /// Takes the run that is tried next. A large model has too few trials for all runs, so where
    /// only time is at stake, they go to the slowest runs, and none to those that hardly count.
    pub(super) fn next_run(
        &self,
        runs: &mut VecDeque<Range<usize>>,
        raises: &[Raise],
    ) -> Option<Range<usize>> {
        let module = &self.candidate.module;
        let plan = &self.candidate.plan;
        if costs::multiply_adds(module) <= LARGE_MODEL || !plan.kernels.weighs_latency() {
            return runs.pop_front();
        }
        let times: Option<Vec<f64>> = raises.iter().map(|&raise| self.time_of(raise)).collect();
        let Some(times) = times else {
            return runs.pop_front();
        };
        let of_runs = runs
            .iter()
            .map(|run| times[run.clone()].iter().sum::<f64>());
        let (slowest, time) = of_runs.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
        if time < NEGLIGIBLE_SHARE_OF_TIME * costs::of_module(module, plan) {
            return None;
        }
        runs.remove(slowest)
    }

    /// The nanoseconds that a raise adds, unless it costs something else than time.
    fn time_of(&self, raise: Raise) -> Option<f64> {
        let graph = self.candidate.module.graph(raise.graph);
        let node = graph.node(raise.node);
        let site = Site { graph, node };
        let kernels = self.candidate.plan.kernels;
        match (raise.kind, raise.scheme) {
            (RaiseKind::LayerActivations, Scheme::Integer(..)) => {
                Some(costs::of_raise_to_16_bits(site, kernels))
            }
            (RaiseKind::Operator, _) => Some(costs::of_raise_to_float(site, raise.scheme, kernels)),
            _ => None,
        }
    }
}
