//! Optimizes the weights that the [layerwise optimization](super::layerwise) cannot reach.
//!
//! That runs one graph a node at a time, and meets each layer once. This module takes the rest:
//! shared weights, loop bodies and branches, models with state, fused LSTMs and transposed
//! convolutions. It records their input patches in ordinary runs of the float model, and gives
//! those to the same optimizer. All users of shared weights add to one Hessian, and get the same
//! quantized weights.

pub(super) mod recorder;
pub(super) mod single_pass;
mod task;

use tflc_ir::{GraphId, Module};
use tflc_runtime::Samples;

use super::layerwise::{Outcome, STAGE};
use super::settings::Settings;
use super::support::geometry::Geometry;
use crate::boundary::ModuleNode;
use crate::plan::Plan;
use crate::roles::is_lookup;
use crate::sharing::SharedWeights;
use crate::signatures::sampled_graphs;
use crate::validate::Subset;
use crate::{Progress, QuantError, Result, report};
use recorder::Recorder;
use task::Task;

/// The most memory for the patches of one pass over the samples. A larger model takes more passes.
const MAX_BYTES: usize = 600 << 20;
/// A layer may see only one row in each sample, so a model that is cheap to run gets many.
const MAX_SAMPLES: usize = 1024;

/// Writes optimized weights and biases into the plan, and marks their layers as recorded. The other
/// layers of `lockstep_graphs` are left to the layerwise optimization.
pub fn optimize(
    plan: &mut Plan,
    module: &Module,
    lockstep_graphs: &[GraphId],
    samples: &Subset,
    settings: &Settings,
    progress: &Progress,
) -> Result<Outcome> {
    let mut tasks = Vec::new();
    for users in SharedWeights::find(module).all() {
        if is_left_to_lockstep(module, users, lockstep_graphs) {
            continue;
        }
        for user in users {
            plan[user.graph][user.node].is_recorded = true;
        }
        tasks.extend(Task::for_users(module, plan, users, settings));
    }
    if tasks.is_empty() {
        return Ok(Outcome::default());
    }

    let samples = choose_samples(module, samples, &tasks, settings)?;
    let signatures = sampled_graphs(module, &samples).len();
    let mut layers = 0;
    let mut done = 0;
    for batch in batches(&tasks, signatures) {
        let requests: Vec<_> = batch.iter().flat_map(|task| &task.requests).collect();
        let mut recordings = match Recorder::new(module, &samples, requests).record() {
            // A model with a custom operator cannot run, so its weights are rounded to nearest.
            Err(QuantError::Calibration { cause, .. }) if cause.is_unsupported() => break,
            recordings => recordings?.into_iter(),
        };
        for task in batch {
            report(progress, STAGE, done, tasks.len())?;
            done += 1;
            let patches: Vec<_> = recordings.by_ref().take(task.requests.len()).collect();
            // No sample may have taken the branch, or been for the signature.
            if patches.iter().all(|patches| !patches.is_empty()) {
                task.optimize(module, plan, &patches, settings)?;
                layers += task.users.len();
            }
        }
    }
    report(progress, STAGE, tasks.len(), tasks.len())?;
    Ok(Outcome {
        layers,
        samples: samples.len(),
    })
}

fn is_left_to_lockstep(module: &Module, users: &[ModuleNode], lockstep_graphs: &[GraphId]) -> bool {
    let id = users[0].graph;
    if !lockstep_graphs.contains(&id) || users.iter().any(|user| user.graph != id) {
        return false;
    }
    let graph = module.graph(id);
    match users {
        [only] => Geometry::of_editable(graph, graph.node(only.node)).is_some(),
        // A table that is tied to a dense layer has to suit its lookups too.
        _ => users.iter().any(|it| is_lookup(&graph.node(it.node).op)),
    }
}

fn choose_samples<'a>(
    module: &Module,
    samples: &Subset<'a>,
    tasks: &[Task],
    settings: &Settings,
) -> Result<Subset<'a>> {
    let has_four_bits = tasks.iter().any(|task| task.format.bits == 4);
    let usual = settings.layerwise_samples(has_four_bits);
    let count = samples.affordable(module)?.min(MAX_SAMPLES).max(usual);
    // State needs consecutive samples.
    Ok(if module.keeps_state() {
        samples.first(count)
    } else {
        samples.at_most(count)
    })
}

/// Cuts the tasks into runs whose patches fit the memory. Each run has at least one task.
fn batches(tasks: &[Task], signatures: usize) -> Vec<&[Task]> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (index, task) in tasks.iter().enumerate() {
        let own: usize = task.requests.iter().map(|it| it.bytes() * signatures).sum();
        if index > start && bytes + own > MAX_BYTES {
            batches.push(&tasks[start..index]);
            start = index;
            bytes = 0;
        }
        bytes += own;
    }
    batches.push(&tasks[start..]);
    batches
}
