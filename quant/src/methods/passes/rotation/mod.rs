//! Rotation: spreads the outliers of a transformer's activations over their neighbours, before a
//! dynamic-range layer rounds them.
//!
//! Such a layer gives each token one scale, which its greatest channel sets. An orthogonal matrix
//! `R` leaves the product unchanged, `(x R) (W R)ᵀ = x Wᵀ`, and turns one huge channel into many
//! moderate ones, in the input and in the weights alike. See Ashkboos et al., "QuaRot: Outlier-Free
//! 4-Bit Inference in Rotated LLMs", 2024. Here `R` is a Hadamard matrix on blocks of channels,
//! which a small float layer applies at run time. That needs no samples, and suits any order of
//! normalizations and sums.
//!
//! With samples, the input is first [balanced](crate::methods::support::balance) with the weights.

mod hadamard;

use std::collections::HashMap;

use tflc_ir::contract::Target;
use tflc_ir::{GraphId, Module, Tensor, ValueId};

use super::equalization::ChannelMap;
use crate::boundary::ModuleNode;
use crate::methods::candidate::Candidate;
use crate::methods::pass::{Context, FallbackStep, ModelChange, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::balance;
use crate::methods::support::dense_weights::DenseWeights;
use crate::methods::support::geometry::INPUT;
use crate::plan::{Plan, Reason, Scheme};
use crate::roles::{EQUALIZED, ROTATED};
use crate::statistics::Detail;
use crate::{Result, Statistics};
use hadamard::{BLOCK, Direction, add_rotation};

/// A layer with fewer inputs or outputs would take too long to rotate, against its own work.
const MIN_SIDE: usize = 128;
/// The channels' sizes need no more samples than this.
const MAX_SAMPLES: usize = 16;

pub struct Rotation;

impl Pass for Rotation {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal() && settings.has_normalization
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::PostTraining, Need::DynamicRange]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        Some(FallbackStep::Equalization)
    }

    fn edit_model(&self, context: &Context, candidate: &mut Candidate) -> Result<ModelChange> {
        // Only LiteRT's kernels for the CPU round the input.
        if context.job.recipe.target != Target::Litert {
            return Ok(ModelChange::None);
        }
        let mut all = DenseWeights::find_all(&candidate.module);
        all.retain(|weights| is_worth_rotating(weights, &candidate.plan));
        if all.is_empty() {
            return Ok(ModelChange::None);
        }
        let mut rotator = Rotator {
            maps: balances(context, &candidate.module, &all)?,
            module: &mut candidate.module,
            rotated: HashMap::new(),
            rotations: Vec::new(),
        };
        let mut count = 0;
        // Each matrix is dropped as soon as it has been replaced.
        for weights in all {
            rotator.rotate(&weights)?;
            count += weights.layers.len();
        }
        candidate.rotations = rotator.rotations;
        for graph in &mut candidate.module.graphs {
            graph.prune();
        }
        candidate.is_equalized = true;
        candidate.note("layers with a rotated input", count);
        candidate.replan(context.job)?;
        Ok(ModelChange::Unknown)
    }

    fn edit_plan(&self, candidate: &Candidate, plan: &mut Plan) {
        for rotation in &candidate.rotations {
            let entry = &mut plan[rotation.graph][rotation.node];
            entry.scheme = Scheme::Float;
            entry.reason = Some(Reason::Rotation);
            entry.locked = true;
        }
    }
}

fn is_worth_rotating(weights: &DenseWeights, plan: &Plan) -> bool {
    let mut schemes = weights.users().map(|it| plan[it.graph][it.node].scheme);
    schemes.all(|scheme| matches!(scheme, Scheme::Dynamic(_)))
        && weights.inputs().is_multiple_of(BLOCK)
        && weights.inputs().min(weights.outputs()) >= MIN_SIDE
}

/// A value that dense layers read.
type Input = (GraphId, ValueId);

fn input_of(module: &Module, layer: ModuleNode) -> Input {
    (layer.graph, layer.get(module).inputs[INPUT])
}

/// The maps for the inputs whose layers share their weights with no other layer.
fn balances(
    context: &Context,
    module: &Module,
    all: &[DenseWeights],
) -> Result<HashMap<Input, ChannelMap>> {
    let mut maps = HashMap::new();
    let Some(samples) = context.samples else {
        return Ok(maps);
    };
    let samples = samples.at_most(MAX_SAMPLES);
    let progress = context.job.progress;
    let statistics = Statistics::gather(module, &samples, Detail::Channels, progress)?;

    let mut readers: HashMap<Input, Vec<&DenseWeights>> = HashMap::new();
    for weights in all {
        for &layer in &weights.layers {
            readers
                .entry(input_of(module, layer))
                .or_default()
                .push(weights);
        }
    }
    for (input, readers) in readers {
        let observed = statistics.get(input.0, input.1);
        let tensors: Vec<&Tensor> = readers.iter().map(|weights| &weights.tensor).collect();
        if readers.iter().all(|weights| weights.layers.len() == 1)
            && let Some(channels) = observed.and_then(|it| it.channels.as_ref())
            && let Some(map) = balance::balance(channels, &tensors)?
        {
            maps.insert(input, map);
        }
    }
    Ok(maps)
}

struct Rotator<'a> {
    module: &'a mut Module,
    maps: HashMap<Input, ChannelMap>,
    /// The rotated form of each input, which all its layers share.
    rotated: HashMap<Input, ValueId>,
    rotations: Vec<ModuleNode>,
}

impl Rotator<'_> {
    fn rotate(&mut self, weights: &DenseWeights) -> Result<()> {
        let first_input = input_of(self.module, weights.layers[0]);
        for &layer in &weights.layers {
            let rotated = self.rotated_input(input_of(self.module, layer))?;
            let graph = self.module.graph_mut(layer.graph);
            graph.set_input(layer.node, INPUT, rotated);
        }
        // Weights with several layers have no map, so the first layer stands for all.
        let map = self.maps.get(&first_input);
        let mut values = match map {
            Some(map) => balance::adapt(self.module, weights, map)?,
            None => weights.tensor.values()?.into_owned(),
        };
        hadamard::rotate(&mut values);
        // If the weights are an embedding table too, its lookups have to give their old rows.
        weights.replace(self.module, values, |graph, rows, id| {
            let name = format!("{}/unrotated", graph.origin_of(rows).name());
            let rotated = add_rotation(graph, rows, Direction::Back, name)?;
            self.rotations.push(ModuleNode::new(id, rotated.layer));
            match map {
                Some(map) => balance::restore_rows(graph, rotated.result, map),
                None => Ok(rotated.result),
            }
        })
    }

    fn rotated_input(&mut self, input: Input) -> Result<ValueId> {
        if let Some(&known) = self.rotated.get(&input) {
            return Ok(known);
        }
        let (id, mut value) = input;
        let graph = self.module.graph_mut(id);
        let name = format!("{}{ROTATED}{EQUALIZED}", graph.origin_of(value).name());
        if let Some(map) = self.maps.get(&input) {
            value = map.apply_to(graph, value)?;
        }
        let rotated = add_rotation(graph, value, Direction::Forward, name)?;
        self.rotations.push(ModuleNode::new(id, rotated.layer));
        self.rotated.insert(input, rotated.result);
        Ok(rotated.result)
    }
}
