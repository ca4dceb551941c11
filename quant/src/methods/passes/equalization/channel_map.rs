//! The map `(x - centre) * factor` on each channel, and the edits that apply it or undo it: in a
//! layer's weights and bias, or with added operators.

use std::borrow::Cow;

use rayon::prelude::*;
use tflc_ir::op::Binary;
use tflc_ir::{Graph, NodeId, Op, Tensor, ValueId};

use crate::methods::support::geometry::{EditableLayer, bias_operand, bias_or_zeros};
use crate::methods::support::matrix::multiply_rows;
use crate::roles::{EQUALIZED, add_in_place_of, add_named};
use crate::statistics::Channels;
use crate::weights::PARALLEL_CHUNK;
use crate::{Range, Result};

#[derive(Clone, PartialEq)]
pub struct ChannelMap {
    pub centres: Vec<f32>,
    pub factors: Vec<f32>,
}

impl ChannelMap {
    pub fn scaling(factors: Vec<f32>) -> Self {
        Self {
            centres: vec![0.0; factors.len()],
            factors,
        }
    }

    pub fn identity(channels: usize) -> Self {
        Self::scaling(vec![1.0; channels])
    }

    pub fn set(&mut self, channel: usize, centre: f32, factor: f32) {
        self.centres[channel] = centre;
        self.factors[channel] = factor;
    }

    pub fn inverse_factors(&self) -> Vec<f32> {
        self.factors.iter().map(|factor| factor.recip()).collect()
    }

    /// Makes layers that have equal weights give mapped results.
    pub fn apply_after(&self, graph: &mut Graph, layers: &[EditableLayer]) -> Result<()> {
        let geometry = &layers[0].geometry;
        let mut parameters = Parameters::of(graph, layers)?;
        if geometry.is_depthwise {
            multiply_rows(&mut parameters.weights, &self.factors);
        } else {
            for (filter, factor) in parameters
                .weights
                .chunks_mut(geometry.fan_in())
                .zip(&self.factors)
            {
                for weight in filter {
                    *weight *= factor;
                }
            }
        }
        for bias in &mut parameters.biases {
            self.map_each(bias);
        }
        parameters.store(graph, layers)
    }

    /// Makes layers that have equal weights take mapped inputs.
    pub fn undo_before(&self, graph: &mut Graph, layers: &[EditableLayer]) -> Result<()> {
        let geometry = &layers[0].geometry;
        let mut parameters = Parameters::of(graph, layers)?;
        if has_nonzero(&self.centres) {
            let biases = parameters.biases.iter_mut();
            for (output, bias) in biases.flat_map(|bias| bias.iter_mut().enumerate()) {
                geometry.for_each_weight(&parameters.weights, output, |channel, weight| {
                    *bias += weight * self.centres[channel];
                });
            }
        }
        let inverses = self.inverse_factors();
        if geometry.is_depthwise {
            let by_output: Vec<f32> = (0..geometry.output_channels)
                .map(|output| inverses[geometry.first_input(output)])
                .collect();
            multiply_rows(&mut parameters.weights, &by_output);
        } else {
            for (output, filter) in parameters.weights.chunks_mut(geometry.fan_in()).enumerate() {
                for tap in filter.chunks_mut(geometry.group_inputs()) {
                    multiply_rows(tap, &inverses[geometry.first_input(output)..]);
                }
            }
        }
        parameters.store(graph, layers)
    }

    /// Adds operators that compute the mapped form of `value`.
    pub fn apply_to(&self, graph: &mut Graph, value: ValueId) -> Result<ValueId> {
        let origin = graph.origin_of(value);
        let name = format!(
            "{}{EQUALIZED}",
            origin.names().last().map_or("", |name| name)
        );
        // The map merges with the scale and offset at the end of a layer norm.
        let channels = self.factors.len();
        let mut input = value;
        let mut offsets = vec![0.0; channels];
        let mut factors = vec![1.0; channels];
        absorb_constant(graph, Binary::Add, &mut input, &mut offsets);
        absorb_constant(graph, Binary::Mul, &mut input, &mut factors);
        multiply_rows(&mut factors, &self.factors);
        self.map_each(&mut offsets);
        add_affine(graph, input, factors, offsets, &name)
    }

    /// Adds operators that give the users of the mapped `value` what it held before.
    pub fn undo_for_users(&self, graph: &mut Graph, value: ValueId) -> Result<()> {
        let uses = graph.uses(value).to_vec();
        let name = format!("{}/restored", graph.origin_of(value).name());
        let restored = add_affine(
            graph,
            value,
            self.inverse_factors(),
            self.centres.clone(),
            &name,
        )?;
        for usage in uses {
            graph.set_input(usage.node, usage.operand, restored);
        }
        Ok(())
    }

    /// Maps one number for each channel.
    fn map_each(&self, values: &mut [f32]) {
        for ((value, centre), factor) in values.iter_mut().zip(&self.centres).zip(&self.factors) {
            *value = (*value - centre) * factor;
        }
    }

    /// The limits for a mapped value whose `planned` range was narrower than what was observed. An
    /// end at which that cut nothing off has no limit.
    pub fn limits(&self, observed: &Channels, planned: Range) -> Range {
        let mut mapped = Range::EMPTY;
        for (channel, (centre, factor)) in self.centres.iter().zip(&self.factors).enumerate() {
            let Range { min, max } = observed.range(channel).clamped_to(planned);
            mapped = mapped.hull(Range::new((min - centre) * factor, (max - centre) * factor));
        }
        let mut limits = Range::ALL;
        if observed.hull().min < planned.min {
            limits.min = mapped.min;
        }
        if observed.hull().max > planned.max {
            limits.max = mapped.max;
        }
        limits
    }
}

pub fn weights_of<'a>(graph: &'a Graph, layer: &EditableLayer) -> Result<Cow<'a, [f32]>> {
    let mut all: Cow<[f32]> = Cow::default();
    for operand in layer.weight_operands(graph) {
        let values = weight_tensor(graph, layer, operand).values()?;
        if all.is_empty() {
            all = values;
        } else {
            all.to_mut().extend_from_slice(&values);
        }
    }
    Ok(all)
}

fn weight_tensor<'a>(graph: &'a Graph, layer: &EditableLayer, operand: usize) -> &'a Tensor {
    let weights = graph.constant(graph.node(layer.id).inputs[operand]);
    weights.expect("an editable layer has constant weights")
}

fn has_nonzero(values: &[f32]) -> bool {
    values.iter().any(|&value| value != 0.0)
}

/// If `value` is `operand <kind> constant`, with one constant for each channel, this moves `value`
/// back to the operand and copies the constant.
fn absorb_constant(graph: &Graph, kind: Binary, value: &mut ValueId, constants: &mut [f32]) {
    let channels = constants.len();
    if let Some(node) = graph.producer(*value)
        && node.op == Op::from(kind)
        && graph.shape(node.inputs[0]).same_as(graph.shape(*value))
        && let Some(constant) = graph.constant(node.inputs[1])
        && constant.len() == channels
        && constant.shape().last() == Some(&channels)
        && let Ok(values) = constant.values::<f32>()
    {
        constants.copy_from_slice(&values);
        *value = node.inputs[0];
    }
}

/// Adds `value * factors + offsets`, whose last node gets the name.
fn add_affine(
    graph: &mut Graph,
    value: ValueId,
    factors: Vec<f32>,
    offsets: Vec<f32>,
    name: &str,
) -> Result<ValueId> {
    if !has_nonzero(&offsets) {
        return add_binary(graph, Op::MUL, value, factors, name);
    }
    let scaled = add_binary(graph, Op::MUL, value, factors, &format!("{name}/scaled"))?;
    add_binary(graph, Op::ADD, scaled, offsets, name)
}

fn add_binary(
    graph: &mut Graph,
    op: Op,
    value: ValueId,
    constant: Vec<f32>,
    name: &str,
) -> Result<ValueId> {
    let constant = graph.add_constant(Tensor::vector(constant));
    add_named(graph, op, &[value, constant], name.into())
}

/// A copy of the weights that some layers have in common, and of the bias of each.
struct Parameters {
    weights: Vec<f32>,
    /// An LSTM's biases never change, so it has none here.
    biases: Vec<Vec<f32>>,
}

impl Parameters {
    fn of(graph: &Graph, layers: &[EditableLayer]) -> Result<Self> {
        let mut biases = Vec::new();
        for layer in layers.iter().filter(|layer| !layer.is_lstm) {
            let outputs = layer.geometry.output_channels;
            biases.push(bias_or_zeros(graph, graph.node(layer.id), outputs)?);
        }
        // Most of a large copy's time goes to faulting its pages in, which all threads can do.
        let weights = weights_of(graph, &layers[0])?;
        Ok(Self {
            weights: weights
                .par_iter()
                .with_min_len(PARALLEL_CHUNK)
                .copied()
                .collect(),
            biases,
        })
    }

    /// Gives the layers these parameters as new constants, which keep the names of the old ones.
    fn store(mut self, graph: &mut Graph, layers: &[EditableLayer]) -> Result<()> {
        let first = &layers[0];
        for operand in first.weight_operands(graph).into_iter().rev() {
            let old = weight_tensor(graph, first, operand);
            let own = match self.weights.len() - old.len() {
                0 => std::mem::take(&mut self.weights),
                start => self.weights.split_off(start),
            };
            let tensor = Tensor::from_vec(old.shape(), own)?;
            let new = add_in_place_of(graph, graph.node(first.id).inputs[operand], tensor);
            for layer in layers {
                set_operand(graph, layer.id, operand, new);
            }
        }
        for (layer, bias) in layers.iter().zip(self.biases) {
            let operand = bias_operand(graph.node(layer.id));
            let old = graph.node(layer.id).input(operand);
            if old.is_some() || has_nonzero(&bias) {
                let old = old.unwrap_or(ValueId::ABSENT);
                let new = add_in_place_of(graph, old, Tensor::vector(bias));
                set_operand(graph, layer.id, operand, new);
            }
        }
        Ok(())
    }
}

/// Sets an operand that the layer may have left out, and frees the constant that it replaces.
fn set_operand(graph: &mut Graph, layer: NodeId, operand: usize, new: ValueId) {
    let mut inputs = graph.node(layer).inputs.clone();
    inputs.resize(inputs.len().max(operand + 1), ValueId::ABSENT);
    let old = std::mem::replace(&mut inputs[operand], new);
    graph.set_inputs(layer, &inputs);
    graph.release_if_unused(old);
}
