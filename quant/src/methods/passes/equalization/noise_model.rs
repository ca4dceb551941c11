//! Estimates the noise that quantizing a group adds to the results of its consumers, for given
//! factors on its channels.
//!
//! Rounding with a scale `s` adds the variance `s² / 12`. The estimate leaves out the 12:
//!
//! ```text
//! (activations' scales² + noise of the producers' weights) * Σ sensitivity / factor²
//!     + Σ consumers' weight scales² * Σ variance of a channel * factor²
//! ```

use tflc_ir::{Graph, NodeId};

use super::channel_map::weights_of;
use super::group::{ChannelStatistics, Group};
use crate::methods::support::geometry::{EditableLayer, Geometry};
use crate::plan::GraphPlan;
use crate::statistics::Channels;
use crate::weights::{Grouping, WeightFormat};
use crate::{IntType, Range, Result};

/// From how many of a layer's output channels its noise is estimated.
const SAMPLED_OUTPUTS: usize = 48;
/// The share of the weights' rounding noise that is left after GPTQ.
const LEFT_BY_GPTQ: f32 = 0.3;

pub struct NoiseModel {
    activations: Vec<Activation>,
    /// For each channel, the sum of the squared weights that read it.
    sensitivities: Vec<f32>,
    consumers: Vec<Consumer>,
    producers: Vec<Producer>,
}

/// A value of the group that is rounded.
struct Activation {
    /// The number of intervals between its quantization levels.
    intervals: f32,
    /// Each channel's range, less its centre.
    ranges: Vec<Range>,
}

/// A layer that reads the group.
struct Consumer {
    /// For some of its weight scales, the greatest weight on each input channel. A depthwise layer
    /// with a scale for each channel has none, because a factor costs it nothing.
    magnitudes: Vec<Vec<f32>>,
    /// The noise for a greatest weight of 1 and an input variance of 1.
    unit_noise: f32,
    input_variances: Vec<f32>,
}

/// A layer that computes the group, with one scale for all its weights.
struct Producer {
    /// The greatest weight of each output channel.
    magnitudes: Vec<f32>,
    /// The noise on each channel for a greatest weight of 1.
    unit_noise: f32,
}

impl NoiseModel {
    /// Returns `None` if statistics are missing.
    pub fn new(
        graph: &Graph,
        plan: &GraphPlan,
        group: &Group,
        statistics: ChannelStatistics,
        centres: &[f32],
    ) -> Result<Option<Self>> {
        let Some(activations) = activations(graph, plan, group, statistics, centres) else {
            return Ok(None);
        };
        // Without consumers, the noise in the restored channels is what counts.
        let sensitivity = if group.consumers.is_empty() { 1.0 } else { 0.0 };
        let mut model = Self {
            activations,
            sensitivities: vec![sensitivity; group.channels],
            consumers: Vec::new(),
            producers: Vec::new(),
        };
        for layer in &group.consumers {
            let Some(input) = statistics.get(layer.input) else {
                return Ok(None);
            };
            let format = plan[layer.id]
                .scheme
                .weights()
                .unwrap_or(WeightFormat::INT8);
            let importance = importance(graph, statistics, layer, &group.consumers);
            let weights = weights_of(graph, layer)?;
            model.add_consumer(&weights, &layer.geometry, format, input, importance);
        }
        for layer in &group.producers {
            if is_per_tensor(plan, layer.id)
                && let Some(result) = statistics.get(group.values[0])
            {
                let weights = weights_of(graph, layer)?;
                model
                    .producers
                    .push(Producer::new(&weights, &layer.geometry, result));
            }
        }
        Ok(Some(model))
    }

    fn add_consumer(
        &mut self,
        weights: &[f32],
        geometry: &Geometry,
        format: WeightFormat,
        input: &Channels,
        importance: f32,
    ) {
        let is_per_tensor = format.grouping == Grouping::Tensor;
        let stride = if is_per_tensor {
            1
        } else {
            geometry.output_channels.div_ceil(SAMPLED_OUTPUTS)
        };
        self.add_sensitivities(weights, geometry, stride, importance);

        let mut magnitudes: Vec<Vec<f32>> = Vec::new();
        for output in (0..geometry.output_channels).step_by(stride) {
            let starts_scale = if is_per_tensor {
                magnitudes.is_empty()
            } else {
                !geometry.is_depthwise
            };
            if starts_scale {
                magnitudes.push(vec![0.0; geometry.input_channels]);
            }
            if let Some(magnitudes) = magnitudes.last_mut() {
                geometry.for_each_weight(weights, output, |channel, weight| {
                    magnitudes[channel] = magnitudes[channel].max(weight.abs());
                });
            }
        }
        let outputs_per_scale =
            geometry.output_channels as f32 / (magnitudes.len().max(1) * geometry.groups) as f32;
        // Per-tensor weights are uint8, and go without GPTQ.
        let share_left = if is_per_tensor { 1.0 } else { LEFT_BY_GPTQ };
        self.consumers.push(Consumer {
            magnitudes,
            unit_noise: importance * share_left * outputs_per_scale * geometry.taps() as f32
                / format.max_value().powi(2),
            input_variances: (0..geometry.input_channels)
                .map(|channel| input.variance(channel))
                .collect(),
        });
    }

    /// Adds a layer's squared weights, estimated from every `stride`th output channel.
    fn add_sensitivities(
        &mut self,
        weights: &[f32],
        geometry: &Geometry,
        stride: usize,
        importance: f32,
    ) {
        let outputs = 0..geometry.output_channels;
        let mut chosen: Vec<usize> = outputs.clone().step_by(stride).collect();
        let mut multiplicity = stride as f32;
        if geometry.groups > 1 {
            // Each channel is read by few outputs, so none of those can be passed over.
            chosen.extend(outputs.filter(|output| output % stride != 0));
            multiplicity = 1.0;
        }
        for output in chosen {
            geometry.for_each_weight(weights, output, |channel, weight| {
                self.sensitivities[channel] += importance * multiplicity * weight * weight;
            });
        }
    }

    /// How large the weights that read each channel are, against the greatest that share their
    /// scale. This is a 4-norm over the scales, which is a soft maximum.
    pub fn consumer_magnitudes(&self) -> Vec<f32> {
        let mut sums = vec![0.0f32; self.sensitivities.len()];
        for magnitudes in self
            .consumers
            .iter()
            .flat_map(|consumer| &consumer.magnitudes)
        {
            let greatest = Range::of(magnitudes).max.max(f32::MIN_POSITIVE);
            for (sum, magnitude) in sums.iter_mut().zip(magnitudes) {
                *sum += (magnitude / greatest).powi(4);
            }
        }
        sums.into_iter().map(|sum| sum.sqrt().sqrt()).collect()
    }

    /// The greatest weight that computes each channel, if a producer has per-tensor weights.
    pub fn producer_magnitudes(&self) -> Option<&[f32]> {
        self.producers
            .first()
            .map(|producer| &producer.magnitudes[..])
    }

    /// The noise if each centred channel has its offset added, and is multiplied by its factor.
    pub fn noise(&self, factors: &[f32], offsets: &[f32]) -> f32 {
        let of_activations: f32 = self
            .activations
            .iter()
            .map(|value| value.scale(factors, offsets).powi(2))
            .sum();
        let of_producers: f32 = self
            .producers
            .iter()
            .map(|layer| layer.noise(factors))
            .sum();
        let of_consumers: f32 = self
            .consumers
            .iter()
            .map(|layer| layer.noise(factors))
            .sum();
        let mut amplification = 0.0;
        for (sensitivity, factor) in self.sensitivities.iter().zip(factors) {
            amplification += sensitivity / (factor * factor);
        }
        (of_activations + of_producers) * amplification + of_consumers
    }
}

/// What the noise in a consumer's result counts for. The results of several consumers may be in
/// any units, such as pixels beside metres, so each is measured against its own power.
fn importance(
    graph: &Graph,
    statistics: ChannelStatistics,
    layer: &EditableLayer,
    consumers: &[EditableLayer],
) -> f32 {
    let powers = consumers
        .iter()
        .filter_map(|consumer| result_power(graph, statistics, consumer));
    let greatest = powers.fold(0.0, f32::max);
    result_power(graph, statistics, layer).map_or(1.0, |own| greatest / own)
}

fn result_power(
    graph: &Graph,
    statistics: ChannelStatistics,
    layer: &EditableLayer,
) -> Option<f32> {
    let power = statistics.get(graph.node(layer.id).outputs[0])?.power();
    power.is_normal().then_some(power)
}

fn activations(
    graph: &Graph,
    plan: &GraphPlan,
    group: &Group,
    statistics: ChannelStatistics,
    centres: &[f32],
) -> Option<Vec<Activation>> {
    let mut layers = group.consumers.iter().chain(&group.producers);
    let int = layers
        .find_map(|layer| plan[layer.id].scheme.int())
        .unwrap_or(IntType::Int8);
    let mut activations = Vec::new();
    for &value in &group.values {
        let producer = graph.producer(value)?;
        // A value that is only moved is not rounded again.
        if group.values.len() > 1 && producer.op.only_selects() {
            continue;
        }
        let observed = statistics.get(value)?;
        let mut ranges = Vec::new();
        for (channel, centre) in centres.iter().enumerate() {
            let range = observed.range(channel).clamped_to(plan[value].range);
            ranges.push(Range::new(range.min - centre, range.max - centre));
        }
        activations.push(Activation {
            intervals: int.steps(),
            ranges,
        });
    }
    Some(activations)
}

fn is_per_tensor(plan: &GraphPlan, layer: NodeId) -> bool {
    plan[layer]
        .scheme
        .weights()
        .is_some_and(|format| format.grouping == Grouping::Tensor)
}

impl Activation {
    fn scale(&self, factors: &[f32], offsets: &[f32]) -> f32 {
        let mut whole = Range::ZERO;
        for ((range, factor), offset) in self.ranges.iter().zip(factors).zip(offsets) {
            whole = whole.hull(Range::new(
                (range.min + offset) * factor,
                (range.max + offset) * factor,
            ));
        }
        whole.span() / self.intervals
    }
}

impl Consumer {
    fn noise(&self, factors: &[f32]) -> f32 {
        let mut squared_scales = 0.0;
        for magnitudes in &self.magnitudes {
            let mut greatest = 0.0f32;
            for (magnitude, factor) in magnitudes.iter().zip(factors) {
                greatest = greatest.max(magnitude / factor);
            }
            squared_scales += greatest.powi(2);
        }
        let mut input_variance = 0.0;
        for (variance, factor) in self.input_variances.iter().zip(factors) {
            input_variance += variance * factor * factor;
        }
        self.unit_noise * squared_scales * input_variance
    }
}

impl Producer {
    fn new(weights: &[f32], geometry: &Geometry, result: &Channels) -> Self {
        let mut magnitudes = vec![0.0f32; geometry.output_channels];
        for (output, magnitude) in magnitudes.iter_mut().enumerate() {
            geometry.for_each_weight(weights, output, |_, weight| {
                *magnitude = magnitude.max(weight.abs())
            });
        }
        // The results' variance over the weights' power is the variance of one output's inputs.
        let power =
            weights.iter().map(|weight| weight * weight).sum::<f32>() / geometry.fan_in() as f32;
        let variance: f32 = (0..geometry.output_channels)
            .map(|channel| result.variance(channel))
            .sum();
        Self {
            magnitudes,
            unit_noise: variance / power / 127f32.powi(2),
        }
    }

    fn noise(&self, factors: &[f32]) -> f32 {
        let mut greatest = 0.0f32;
        for (magnitude, factor) in self.magnitudes.iter().zip(factors) {
            greatest = greatest.max(magnitude * factor);
        }
        self.unit_noise * greatest.powi(2)
    }
}
