//! Weight clipping: searches the scale of each channel or block of weights for the least error.
//!
//! The scale that just covers the greatest weight is seldom the best. A grid search tries 24
//! others, and takes the one with the least `Σ importance * (w - rounded w)²`. With samples, a
//! weight's importance is its input's entry on the Hessian's diagonal. Without, all are alike,
//! which is the OMSE of Choukroun et al., "Low-bit Quantization of Neural Networks for Efficient
//! Inference", 2019.

use std::sync::Arc;

use rayon::prelude::*;
use tflc_ir::{Graph, Module, Node};
use tflc_runtime::vectorized;

use crate::methods::pass::{FallbackStep, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::geometry::Geometry;
use crate::methods::support::matrix::Matrix;
use crate::methods::support::scales::WeightScales;
use crate::methods::support::simulate::round_within;
use crate::plan::{Plan, Scheme, Weights};
use crate::roles::{is_lookup, weight_operands};
use crate::weights::{Grouping, WeightFormat};
use crate::{Range, Result};

const TRIED_SCALES: i32 = 24;
/// With this few weights to a scale, some scale near the covering one happens to suit them all.
const FEW_WEIGHTS: usize = 128;
/// How many output channels are searched side by side.
const LANES: usize = 64;

pub struct WeightClipping;

impl Pass for WeightClipping {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::PostTraining, Need::LossyMode, Need::SymmetricWeights]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        Some(FallbackStep::Weights)
    }

    fn is_layerwise(&self) -> bool {
        true
    }

    /// Searches the scales of the 4-bit weights that were not optimized on samples.
    fn edit_weights(&self, module: &Module, plan: &mut Plan) -> Result<()> {
        for id in module.graph_ids() {
            let graph = module.graph(id);
            for node in graph.nodes() {
                let entry = &mut plan[id][node.id];
                let has_four_bits = entry
                    .scheme
                    .weights()
                    .is_some_and(|format| format.bits == 4);
                if has_four_bits && entry.weights.is_none() {
                    entry.weights = clipped_weights(graph, node, entry.scheme)?.map(Arc::new);
                }
            }
        }
        Ok(())
    }
}

/// A node's weights at scales that were searched without samples, unless it has none of its own.
pub fn clipped_weights(graph: &Graph, node: &Node, scheme: Scheme) -> Result<Option<Weights>> {
    let Some(format) = scheme.weights() else {
        return Ok(None);
    };
    let Some(&weights) = weight_operands(graph, node).first() else {
        return Ok(None);
    };
    let tensor = weights.tensor(graph, node);
    let values = tensor.values::<f32>()?.into_owned();
    if !values.iter().all(|weight| weight.is_finite()) {
        return Ok(None);
    }
    let mut matrix = if let Some(geometry) = Geometry::of_editable(graph, node) {
        geometry.to_matrix(&values)
    } else if is_lookup(&node.op) && graph.has_one_use(node.inputs[weights.operand]) {
        // Each row of an embedding table has a scale, as an output channel does.
        let rows = tensor.shape()[0];
        Matrix::new(rows, tensor.len() / rows, values).transposed()
    } else {
        return Ok(None);
    };

    let limits = scheme.weight_range(graph, node);
    let mut scales = WeightScales::covering(&matrix, format);
    if gains_from_search(&scales) {
        let importances = Matrix::new(matrix.rows, matrix.columns, vec![1.0; matrix.data.len()]);
        search(&mut scales, &matrix, &importances, limits);
    }
    for row in 0..matrix.rows {
        for (weight, scale) in matrix.row_mut(row).iter_mut().zip(scales.of_row(row)) {
            *weight = round_within(*weight / scale, limits);
        }
    }
    if weights.axis == 0 {
        matrix = matrix.transposed();
    }
    Ok(Some(scales.with_values(matrix.data)))
}

/// A long channel of 8-bit weights has no scale that is much better than the covering one.
pub fn gains_from_search(scales: &WeightScales) -> bool {
    let is_coarse_or_short = scales.format.bits < 8 || scales.group_rows <= FEW_WEIGHTS;
    scales.format.grouping != Grouping::Tensor && is_coarse_or_short
}

/// Moves each covering scale to where rounding to nearest has the least weighted error.
pub fn search(scales: &mut WeightScales, weights: &Matrix, importances: &Matrix, limits: Range) {
    let search = Search {
        weights,
        importances,
        limits,
        format: scales.format,
        group_rows: scales.group_rows,
        factors: factors(scales),
    };
    let groups = scales.values.data.par_chunks_mut(weights.columns);
    groups.enumerate().for_each(|(group, scales)| {
        let lanes = scales.par_chunks_mut(LANES).enumerate();
        lanes.for_each(|(lane, scales)| search.improve(scales, group, lane * LANES));
    });
}

/// The factors on the covering scale that are tried.
fn factors(scales: &WeightScales) -> Vec<f32> {
    let indices = 0..TRIED_SCALES;
    if scales.format.bits == 8 {
        return indices.map(|index| 0.992 + 0.004 * index as f32).collect();
    }
    // Many weights have a longer tail, which is worth clipping further.
    let ratio: f32 = if scales.group_rows > FEW_WEIGHTS {
        0.94
    } else {
        0.975
    };
    indices.map(|index| 1.1 * ratio.powi(index)).collect()
}

struct Search<'a> {
    weights: &'a Matrix,
    importances: &'a Matrix,
    limits: Range,
    format: WeightFormat,
    group_rows: usize,
    factors: Vec<f32>,
}

impl Search<'_> {
    /// Searches the scales of one group of rows, for the columns from `first_column` on.
    fn improve(&self, scales: &mut [f32], group: usize, first_column: usize) {
        let covering = scales.to_vec();
        let mut least_errors = vec![f32::INFINITY; scales.len()];
        for factor in &self.factors {
            let tried: Vec<f32> = covering
                .iter()
                .map(|scale| self.format.storable(scale * factor))
                .collect();
            for (index, error) in self
                .errors(&tried, group, first_column)
                .into_iter()
                .enumerate()
            {
                if error < least_errors[index] {
                    least_errors[index] = error;
                    scales[index] = tried[index];
                }
            }
        }
    }

    /// The weighted squared error of each column at these scales.
    fn errors(&self, scales: &[f32], group: usize, first_column: usize) -> Vec<f32> {
        let inverses: Vec<f32> = scales.iter().map(|scale| scale.recip()).collect();
        let limits = self.limits;
        let mut sums = vec![0.0; scales.len()];
        vectorized(
            #[inline(always)]
            || {
                for row in group * self.group_rows..(group + 1) * self.group_rows {
                    let weights = &self.weights.row(row)[first_column..];
                    let importances = &self.importances.row(row)[first_column..];
                    let columns = sums.iter_mut().zip(&inverses).zip(weights).zip(importances);
                    for (((sum, inverse), weight), importance) in columns {
                        let error = weight * inverse - round_within(weight * inverse, limits);
                        *sum += importance * error * error;
                    }
                }
            },
        );
        sums.iter()
            .zip(scales)
            .map(|(sum, scale)| sum * scale * scale)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_that_nothing_feeds_is_clipped_for_the_sake_of_the_others() {
        // Both channels have one large weight, which matters only in the second.
        let mut weights = Matrix::random(200, 2, 1);
        weights.row_mut(0).fill(1.5);
        let mut importances = Matrix::new(200, 2, vec![1.0; 400]);
        importances.row_mut(0).copy_from_slice(&[0.0, 1e4]);

        let mut scales = WeightScales::covering(&weights, WeightFormat::INT4);
        search(&mut scales, &weights, &importances, Range::new(-8.0, 7.0));
        let greatest: Vec<f32> = scales.of_row(0).iter().map(|scale| 7.0 * scale).collect();
        assert!(greatest[0] < 0.55 && greatest[1] > 1.4, "{greatest:?}");
    }
}
