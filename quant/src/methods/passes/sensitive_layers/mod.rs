//! In the 4-bit modes, leaves 8 bits to the few layers in which they gain most for their bytes.
//!
//! Each layer's weights are quantized alone, and the noise at the outputs is measured, as in the
//! sensitivity analysis of Cai et al., "ZeroQ: A Novel Zero Shot Quantization Framework", 2020.
//! Layers are then taken greedily, by noise per weight, until a size budget is spent.

pub mod sensitivity;

use tflc_ir::{Graph, Module, Node};

use crate::Result;
use crate::boundary::ModuleNode;
use crate::costs;
use crate::methods::candidate::Candidate;
use crate::methods::pass::{Context, FallbackStep, ModelChange, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::geometry::Geometry;
use crate::plan::{Plan, Reason};
use crate::roles::weight_operands;
use crate::sharing::SharedWeights;
use crate::weights::WeightFormat;
use sensitivity::Probe;

/// The size budget: bytes for each weight, with its share of the scales and biases.
const BYTES_PER_WEIGHT: f64 = 0.735;
/// A channel's bias, and its scale and zero point for the weights and for the bias.
const BYTES_PER_CHANNEL: usize = 28;
/// The bounds on the share of the weights that may keep 8 bits, whatever the budget leaves.
const MIN_SHARE: f64 = 0.1;
const MAX_SHARE: f64 = 0.25;
/// A layer gets 4 bits if its noise per weight is below this share of the average.
const MIN_RELATIVE_NOISE: f64 = 0.5;
/// The multiply-adds of all probes on all samples, if each probe ran the whole model.
const PROBING_WORK: f64 = 2e12;
const MIN_SAMPLES: usize = 2;

pub struct SensitiveLayers;

impl Pass for SensitiveLayers {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::PostTraining, Need::LossyMode]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        None
    }

    fn edit_model(&self, context: &Context, candidate: &mut Candidate) -> Result<ModelChange> {
        let mut layers = four_bit_layers(&candidate.module, &candidate.plan);
        measure_noise(context, candidate, &mut layers)?;
        candidate.eight_bit_layers = most_sensitive(layers);
        keep_eight_bits(
            &candidate.module,
            &candidate.eight_bit_layers,
            &mut candidate.plan,
        );
        Ok(ModelChange::None)
    }

    fn edit_plan(&self, candidate: &Candidate, plan: &mut Plan) {
        keep_eight_bits(&candidate.module, &candidate.eight_bit_layers, plan);
    }
}

/// One tensor of weights. All its users keep the same precision, so that it is stored once.
struct Layer {
    users: Vec<ModuleNode>,
    format: WeightFormat,
    weights: f64,
    channels: usize,
    /// The noise-to-signal ratio that its 4-bit weights cause in the outputs.
    noise: f64,
}

impl Layer {
    fn noise_per_weight(&self) -> f64 {
        self.noise / self.weights
    }
}

pub fn weight_count(graph: &Graph, node: &Node) -> usize {
    let operands = weight_operands(graph, node);
    operands
        .iter()
        .map(|weights| weights.tensor(graph, node).len())
        .sum()
}

/// The layers with 4-bit weights that no rule has fixed.
fn four_bit_layers(module: &Module, plan: &Plan) -> Vec<Layer> {
    let mut layers = Vec::new();
    for users in SharedWeights::find(module).all() {
        let mut users = users.clone();
        users.retain(|user| {
            let entry = &plan[user.graph][user.node];
            !entry.locked && entry.scheme.weights().is_some_and(|it| it.bits == 4)
        });
        if let Some(&first) = users.first()
            && let Some(format) = plan[first.graph][first.node].scheme.weights()
        {
            let graph = module.graph(first.graph);
            let node = graph.node(first.node);
            layers.push(Layer {
                users,
                format,
                weights: weight_count(graph, node) as f64,
                channels: Geometry::of(graph, node).map_or(0, |geometry| geometry.output_channels),
                // Unless it is measured, each layer is taken to add as much noise as any other.
                noise: 1.0,
            });
        }
    }
    layers
}

fn measure_noise(context: &Context, candidate: &Candidate, layers: &mut [Layer]) -> Result<()> {
    if layers.len() < 2 {
        return Ok(());
    }
    let Some(samples) = context.samples else {
        return Ok(());
    };
    let module = &candidate.module;
    let count = affordable_samples(module, layers.len());
    let samples = samples.at_most(count.min(candidate.settings.sensitivity_samples()));
    let mut measured: Vec<Option<f64>> = vec![None; layers.len()];
    for id in module.graph_ids() {
        let mut probes = Vec::new();
        let mut probed_layers = Vec::new();
        for (index, layer) in layers.iter().enumerate() {
            for user in layer.users.iter().filter(|user| user.graph == id) {
                probes.push(Probe::Weights(user.node, layer.format));
                probed_layers.push(index);
            }
        }
        let noises = sensitivity::measure(module, id, &probes, &samples, context.job.progress)?;
        for (index, noise) in probed_layers.into_iter().zip(noises.unwrap_or_default()) {
            *measured[index].get_or_insert(0.0) += noise;
        }
    }
    // A layer in a loop or a branch cannot be probed, and counts as an average one.
    let count = measured.iter().flatten().count();
    if count > 0 {
        let mean = measured.iter().flatten().sum::<f64>() / count as f64;
        for (layer, noise) in layers.iter_mut().zip(measured) {
            layer.noise = noise.unwrap_or(mean);
        }
    }
    Ok(())
}

/// Each probe runs the rest of the model, so one with many large layers gets few samples.
fn affordable_samples(module: &Module, probes: usize) -> usize {
    let work = 1.0 + costs::multiply_adds(module) * probes as f64;
    ((PROBING_WORK / work) as usize).max(MIN_SAMPLES)
}

fn most_sensitive(mut layers: Vec<Layer>) -> Vec<ModuleNode> {
    let weights: f64 = layers.iter().map(|layer| layer.weights).sum();
    let channels: usize = layers.iter().map(|layer| layer.channels).sum();
    let mean_noise = layers.iter().map(|layer| layer.noise).sum::<f64>() / weights;
    // A weight takes half a byte at 4 bits, and another half at 8.
    let spare_bytes = (BYTES_PER_WEIGHT - 0.5) * weights - (channels * BYTES_PER_CHANNEL) as f64;
    let mut weights_left = (2.0 * spare_bytes).clamp(MIN_SHARE * weights, MAX_SHARE * weights);

    layers.sort_by(|a, b| b.noise_per_weight().total_cmp(&a.noise_per_weight()));
    let mut chosen = Vec::new();
    for layer in layers {
        if layer.weights <= weights_left
            && layer.noise_per_weight() > MIN_RELATIVE_NOISE * mean_noise
        {
            weights_left -= layer.weights;
            chosen.extend(layer.users);
        }
    }
    chosen
}

fn keep_eight_bits(module: &Module, layers: &[ModuleNode], plan: &mut Plan) {
    let kernels = plan.kernels;
    for &layer in layers {
        let graph = module.graph(layer.graph);
        let node_plan = &mut plan[layer.graph][layer.node];
        if node_plan
            .scheme
            .weights()
            .is_some_and(|format| format.bits == 4)
        {
            let wanted = node_plan.scheme.with_weights(WeightFormat::INT8);
            node_plan.scheme = kernels.nearest_scheme(graph, graph.node(layer.node), wanted);
            node_plan.reason = Some(Reason::Sensitive);
        }
    }
}
