//! Tells cross-layer equalization from a real change of the weights.
//!
//! Equalization multiplies a layer's channels by factors that a neighbouring layer undoes. It
//! changes the constants a lot, and what the model computes not at all.

use tflc_ir::op::Scales;
use tflc_ir::{Graph, Node, Tensor};

use super::align::skip_conversions;
use super::change::{Detail, DetailKind};
use super::{AFTER, BEFORE};
use crate::debug::rescaling::{is_equalized, rescale};
use tflc_quant::metrics::{Closeness, brief, real};
use tflc_quant::roles::ROTATED;

/// Equalization that one of two layers has and the other lacks, or has with other factors.
pub struct Equalization {
    /// Present if the layer has weights.
    weights: Option<WeightChange>,
}

struct WeightChange {
    description: String,
    /// The size of the change that the factors do not explain, divided by the size of the weights.
    relative_residual: Option<f64>,
}

impl Equalization {
    pub fn between(graphs: [&Graph; 2], nodes: [&Node; 2]) -> Option<Self> {
        let was_equalized = is_equalized(graphs[BEFORE], nodes[BEFORE]);
        let is_now_equalized = is_equalized(graphs[AFTER], nodes[AFTER]);
        let Scales::Weighted { weights, .. } = nodes[BEFORE].op.facts().scales else {
            return (was_equalized != is_now_equalized).then_some(Self { weights: None });
        };
        if !was_equalized && !is_now_equalized {
            return None;
        }
        if is_rotated(graphs[BEFORE], nodes[BEFORE]) != is_rotated(graphs[AFTER], nodes[AFTER]) {
            let weights = Some(WeightChange {
                description: "rotated in one model, so they cannot be compared one by one".into(),
                relative_residual: None,
            });
            return Some(Self { weights });
        }
        let before = dequantized_operand(graphs[BEFORE], nodes[BEFORE], weights)?;
        let after = dequantized_operand(graphs[AFTER], nodes[AFTER], weights)?;
        let rescaled = rescale(graphs[BEFORE], nodes[BEFORE], &before, &after)?;
        let whole_change = Closeness::of(&after, &before).ok()?.noise;
        let residual = Closeness::of(&after, &rescaled.weights).ok()?.noise;
        // If both layers are equalized, the factors have to explain most of the change.
        if was_equalized && is_now_equalized && residual.error >= whole_change.error / 2.0 {
            return None;
        }
        let relative_residual = residual.ratio().sqrt();
        let description = format!(
            "equalized, by factors of {} to {}; apart from that they differ by {}%",
            brief(rescaled.factors.min),
            brief(rescaled.factors.max),
            brief(100.0 * relative_residual)
        );
        Some(Self {
            weights: Some(WeightChange {
                description,
                relative_residual: Some(relative_residual),
            }),
        })
    }

    /// Rewrites a change of values as the effect of this equalization.
    pub fn explain(&self, detail: &mut Detail) {
        detail.kind = DetailKind::Equalization;
        if detail.part == "weights"
            && let Some(weights) = &self.weights
        {
            detail.description = weights.description.clone();
            detail.relative_change = weights.relative_residual;
        } else {
            detail.description = "rescaled or shifted by equalization".into();
            detail.relative_change = Some(0.0);
        }
    }
}

fn is_rotated(graph: &Graph, layer: &Node) -> bool {
    let producer = graph.producer(layer.inputs[0]);
    producer.is_some_and(|node| node.origin.name().contains(ROTATED))
}

/// The real values of an operand that is a constant.
fn dequantized_operand(graph: &Graph, node: &Node, operand: usize) -> Option<Tensor> {
    let value = skip_conversions(graph, node.input(operand)?);
    real(graph.constant(value)?, graph.ty(value)).ok()
}
