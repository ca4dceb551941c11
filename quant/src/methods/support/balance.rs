//! Shares the unevenness of a dense layer's input channels between the input and the weights.
//!
//! Rounding the input adds noise in proportion to its power times that of the weights, and so does
//! rounding the weights. With a factor `f` on each channel, that product is `Σ (f x)² Σ (w / f)²`,
//! which is least for `f = sqrt(w / x)`. This is the migration of SmoothQuant and AWQ (Lin et al.,
//! "AWQ: Activation-aware Weight Quantization", 2024), on powers and with no search.

use tflc_ir::{Graph, Module, NodeId, Op, Tensor, ValueId};

use super::dense_weights::DenseWeights;
use super::geometry::{BIAS, bias_or_zeros};
use super::matrix::{add_scaled, dot, multiply_rows};
use crate::Result;
use crate::methods::passes::equalization::ChannelMap;
use crate::roles::add_named;
use crate::statistics::Channels;

/// A channel that was nearly silent counts as having this share of the median's size.
const LEAST_SHARE_OF_MEDIAN: f32 = 0.25;

/// The map for an input, and the matrices `[outputs, inputs]` of the layers that read it.
pub fn balance(input: &Channels, weights: &[&Tensor]) -> Result<Option<ChannelMap>> {
    let count = weights[0].shape()[1];
    if !input.describes(count) {
        return Ok(None);
    }
    let mut centres = Vec::new();
    let mut input_sizes = Vec::new();
    for channel in 0..count {
        let mean = input.mean(channel);
        let deviation = input.variance(channel).sqrt();
        // A smaller mean may be due to a few huge values. Taking it off would harm all others.
        let centre = if mean.abs() > deviation { mean } else { 0.0 };
        centres.push(centre);
        input_sizes.push(deviation.hypot(mean - centre));
    }
    let input_sizes = relative_to_median(input_sizes);
    let weight_sizes = relative_to_median(column_norms(weights, count)?);
    let sizes = weight_sizes.iter().zip(&input_sizes);
    let factors: Vec<f32> = sizes.map(|(weight, x)| (weight / x).sqrt()).collect();
    let is_usable = factors.iter().all(|factor| factor.is_normal());
    Ok(is_usable.then_some(ChannelMap { centres, factors }))
}

/// A copy of the weights that suits the mapped input. The layers' biases make up for its centres.
pub fn adapt(module: &mut Module, weights: &DenseWeights, map: &ChannelMap) -> Result<Vec<f32>> {
    let mut values = weights.tensor.values::<f32>()?.into_owned();
    if map.centres.iter().any(|&centre| centre != 0.0) {
        let rows = values.chunks_exact(weights.inputs());
        let shifts: Vec<f32> = rows.map(|row| dot(row, &map.centres)).collect();
        for layer in &weights.layers {
            shift_bias(module.graph_mut(layer.graph), layer.node, &shifts)?;
        }
    }
    multiply_rows(&mut values, &map.inverse_factors());
    Ok(values)
}

/// Turns rows that a lookup has taken from the adapted weights into the original ones.
pub fn restore_rows(graph: &mut Graph, rows: ValueId, map: &ChannelMap) -> Result<ValueId> {
    let name = format!("{}/restored", graph.origin_of(rows).name());
    let factors = graph.add_constant(Tensor::vector(map.factors.clone()));
    add_named(graph, Op::MUL, &[rows, factors], name)
}

fn shift_bias(graph: &mut Graph, layer: NodeId, shifts: &[f32]) -> Result<()> {
    let mut bias = bias_or_zeros(graph, graph.node(layer), shifts.len())?;
    add_scaled(&mut bias, 1.0, shifts);
    let mut inputs = graph.node(layer).inputs[..BIAS].to_vec();
    inputs.push(graph.add_constant(Tensor::vector(bias)));
    graph.set_inputs(layer, &inputs);
    Ok(())
}

fn column_norms(weights: &[&Tensor], columns: usize) -> Result<Vec<f32>> {
    let mut squares = vec![0.0f32; columns];
    for tensor in weights {
        for row in tensor.values::<f32>()?.chunks_exact(columns) {
            for (sum, weight) in squares.iter_mut().zip(row) {
                *sum += weight * weight;
            }
        }
    }
    Ok(squares.into_iter().map(f32::sqrt).collect())
}

fn relative_to_median(sizes: Vec<f32>) -> Vec<f32> {
    let mut sorted = sizes.clone();
    sorted.sort_by(f32::total_cmp);
    let median = sorted[sorted.len() / 2];
    let relative = sizes.into_iter().map(|size| size / median);
    relative
        .map(|size| size.max(LEAST_SHARE_OF_MEDIAN))
        .collect()
}
