//! Optimizes the weights of all layers on samples, each in the best way that can reach it.

use tflc_ir::Module;

use super::layerwise::{self, Outcome};
use super::recorded;
use super::recorded::single_pass::{LayerPatches, needs_simulation};
use super::settings::Settings;
use super::support::simulate::is_stateless;
use crate::plan::Plan;
use crate::signatures::sampled_graphs;
use crate::validate::Subset;
use crate::{Progress, Result};

/// Writes optimized weights and biases into the plan. `patches` take the place of the layerwise
/// optimization.
pub fn run(
    plan: &mut Plan,
    module: &Module,
    samples: &Subset,
    patches: Option<&LayerPatches>,
    settings: &Settings,
    progress: &Progress,
) -> Result<Outcome> {
    let mut lockstep_graphs = Vec::new();
    if is_stateless(module) {
        lockstep_graphs = sampled_graphs(module, samples);
    }
    // The recorded layers come first, so that the others can make up for their errors.
    let mut outcome =
        recorded::optimize(plan, module, &lockstep_graphs, samples, settings, progress)?;
    let mut settings = *settings;
    if let Some(patches) = patches {
        settings = settings.with_recorded_patches();
        let done = patches.optimize(plan, module, &settings, progress)?;
        outcome.layers += done.layers;
        outcome.samples = done.samples;
        if !needs_simulation(module) {
            return Ok(outcome);
        }
    }
    let mut lockstep_samples = 0;
    for graph in lockstep_graphs {
        let own = samples.of_graph(module, graph);
        let done = layerwise::optimize(plan, module, &own, &settings, progress)?;
        outcome.layers += done.layers;
        lockstep_samples += done.samples;
    }
    outcome.samples = outcome.samples.max(lockstep_samples);
    Ok(outcome)
}
