//! Readies a language model's last layer, which gives a logit for each word, for 8 bits.
//!
//! The rows of its weights have a large part in common. That part adds one number to all logits of
//! a token, which can be several times their spread and would take most of the output's range. So
//! the layer gets rows without their mean, and the common number is added back in float:
//!
//! ```text
//! dense(x, W) = dense(x, W - mean row) + sum(x * mean row)
//! ```
//!
//! If the weights are also the embedding table, equalization has to leave them alone. Their input
//! is [balanced](crate::methods::support::balance) here, and the lookup undoes both changes.

use tflc_ir::contract::Target;
use tflc_ir::op::{Activation, Reduce};
use tflc_ir::{Graph, Module, Node, Op, Origin, Tensor};

use super::equalization::ChannelMap;
use crate::job::Job;
use crate::methods::candidate::{Candidate, count_note};
use crate::methods::pass::{AFTER_TRANSFORMERS, Context, FallbackStep, ModelChange, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::balance;
use crate::methods::support::dense_weights::DenseWeights;
use crate::methods::support::geometry::{INPUT, WEIGHTS};
use crate::methods::support::matrix::{add_scaled, dot};
use crate::plan::{Plan, Reason};
use crate::roles::{
    add_named, add_row_reduction, become_last_part, is_weighted, mark_equalized, users,
};
use crate::{IntType, IoType, Result};

/// A last layer with this many outputs is taken to score the words of a vocabulary.
const MIN_WORDS: usize = 4096;
/// The mean row is taken out if it has this share of the rows' power.
const MIN_COMMON_POWER: f32 = 0.02;
/// How many operators may lie between the logits and a layer that reads them.
const MAX_DISTANCE_TO_LAYER: usize = 8;

pub struct Vocabulary;

impl Pass for Vocabulary {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal() && settings.has_normalization
    }

    fn needs(&self) -> &'static [Need] {
        AFTER_TRANSFORMERS
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        None
    }

    fn prepare_model(&self, job: &Job, module: &mut Module) -> Result<Option<String>> {
        let plan = job.schemes()?;
        let int = job.recipe.mode.and_then(|mode| mode.scheme().int());
        if int != Some(IntType::Int8) || !has_float_logits(job, &plan) {
            return Ok(None);
        }
        let mut count = 0;
        for weights in DenseWeights::find_all(&job.module) {
            let is_free = weights.users().all(|it| !plan[it.graph][it.node].locked);
            if is_free && scores_words(module, &weights) && centre_rows(module, &weights)? {
                count += weights.layers.len();
            }
        }
        Ok(count_note("layers with centred logits", count))
    }

    fn edit_model(&self, context: &Context, candidate: &mut Candidate) -> Result<ModelChange> {
        if !has_float_logits(context.job, &candidate.plan) {
            return Ok(ModelChange::None);
        }
        let mut count = 0;
        for weights in DenseWeights::find_all(&candidate.module) {
            if let Some(map) = balance_of_tied_layer(candidate, &weights)? {
                apply_balance(&mut candidate.module, &weights, &map)?;
                count += weights.layers.len();
            }
        }
        candidate.note("layers balanced with their embedding table", count);
        if count == 0 {
            return Ok(ModelChange::None);
        }
        candidate.replan(context.job)?;
        Ok(ModelChange::Unknown)
    }
}

fn has_float_logits(job: &Job, plan: &Plan) -> bool {
    let is_for_gpu = job.recipe.target == Target::Gpu;
    plan.kernels.allows_float() && plan.output_type == IoType::Float32 && !is_for_gpu
}

/// Whether a node is a dense layer that gives a logit for each word, and that no layer follows.
pub fn is_vocabulary_layer(graph: &Graph, node: &Node) -> bool {
    let Op::FullyConnected(dense) = node.op else {
        return false;
    };
    let words = graph.shape(node.inputs[WEIGHTS]).size(0);
    let keeps_rows = dense.keep_dims || graph.shape(node.inputs[INPUT]).rank() == Some(2);
    words >= Some(MIN_WORDS)
        && keeps_rows
        && dense.activation == Activation::None
        && !leads_to_layer(graph, node, MAX_DISTANCE_TO_LAYER)
}

fn leads_to_layer(graph: &Graph, node: &Node, max_distance: usize) -> bool {
    let mut frontier = vec![node];
    for _ in 0..max_distance {
        let results = frontier.iter().flat_map(|node| node.outputs.iter());
        frontier = results.flat_map(|&value| users(graph, value)).collect();
        frontier.sort_by_key(|node| node.id);
        frontier.dedup_by_key(|node| node.id);
        if frontier.iter().any(|node| is_weighted(&node.op)) {
            return true;
        }
    }
    false
}

fn scores_words(module: &Module, weights: &DenseWeights) -> bool {
    let mut layers = weights.layers.iter();
    layers.all(|layer| is_vocabulary_layer(module.graph(layer.graph), layer.get(module)))
}

/// Takes the mean row out of the weights, and returns whether that was worth doing.
fn centre_rows(module: &mut Module, weights: &DenseWeights) -> Result<bool> {
    let mut values = weights.tensor.values::<f32>()?.into_owned();
    let share = 1.0 / weights.outputs() as f32;
    let mut mean = vec![0.0; weights.inputs()];
    let mut power = 0.0;
    for row in values.chunks_exact(mean.len()) {
        add_scaled(&mut mean, share, row);
        power += share * dot(row, row);
    }
    if dot(&mean, &mean) <= MIN_COMMON_POWER * power {
        return Ok(false);
    }
    for row in values.chunks_exact_mut(mean.len()) {
        add_scaled(row, -1.0, &mean);
    }
    let mean = Tensor::vector(mean);
    // A lookup in the same table has to give its old rows.
    weights.replace(module, values, |graph, rows, _| {
        let name = format!("{}/uncentred", graph.origin_of(rows).name());
        let mean = graph.add_constant(mean.clone());
        add_named(graph, Op::ADD, &[rows, mean], name)
    })?;
    for layer in &weights.layers {
        let node = layer.get(module).clone();
        add_common_part(module.graph_mut(layer.graph), &node, &mean)?;
    }
    Ok(true)
}

/// Turns the layer into the addition of the common part, so that its result stays the same value.
fn add_common_part(graph: &mut Graph, layer: &Node, mean: &Tensor) -> Result<()> {
    let name = layer.origin.name();
    let x = layer.inputs[INPUT];
    let centred = graph.apply(layer.op.clone(), &layer.inputs, layer.origin.clone())?;
    mark_equalized(graph, centred);

    let mean = graph.add_constant(mean.clone());
    let terms = add_named(graph, Op::MUL, &[x, mean], format!("{name}/common_terms"))?;
    let common = add_row_reduction(graph, Reduce::Sum, terms, format!("{name}/common"))?;
    let parts = [graph.node(centred).outputs[0], common];
    become_last_part(graph, layer, Op::ADD, &parts);
    graph.set_origin(layer.id, Origin::new(format!("{name}/uncentred")));
    Ok(())
}

/// The map for the input of an integer layer that shares a table, if float operators compute it.
fn balance_of_tied_layer(
    candidate: &Candidate,
    weights: &DenseWeights,
) -> Result<Option<ChannelMap>> {
    let module = &candidate.module;
    let is_free = weights.layers.iter().all(|layer| {
        let plan = &candidate.plan[layer.graph];
        let producer = module
            .graph(layer.graph)
            .producer(layer.get(module).inputs[INPUT]);
        let is_float = producer.is_some_and(|it| plan[it.id].reason == Some(Reason::Transformer));
        is_float && plan[layer.node].scheme.int().is_some()
    });
    let has_float_rows = weights.lookups.iter().all(|lookup| {
        let scheme = candidate.plan[lookup.graph][lookup.node].scheme;
        scheme.int().is_none()
    });
    if weights.lookups.is_empty() || !is_free || !has_float_rows {
        return Ok(None);
    }
    let observed = weights.layers.iter().find_map(|layer| {
        let input = layer.get(module).inputs[INPUT];
        let observed = candidate.all_statistics()?.get(layer.graph, input)?;
        observed.channels.as_ref()
    });
    match observed {
        Some(input) => balance::balance(input, &[&weights.tensor]),
        None => Ok(None),
    }
}

fn apply_balance(module: &mut Module, weights: &DenseWeights, map: &ChannelMap) -> Result<()> {
    let values = balance::adapt(module, weights, map)?;
    weights.replace(module, values, |graph, rows, _| {
        balance::restore_rows(graph, rows, map)
    })?;
    for layer in &weights.layers {
        let input = layer.get(module).inputs[INPUT];
        let graph = module.graph_mut(layer.graph);
        let mapped = map.apply_to(graph, input)?;
        graph.set_input(layer.node, INPUT, mapped);
    }
    Ok(())
}
