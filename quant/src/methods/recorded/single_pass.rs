//! Optimizes 8-bit weights on patches that calibration has recorded on its way.
//!
//! The [layerwise optimization](crate::methods::layerwise) runs two models on its samples, so a
//! large model affords only a few. These patches cost no run of their own, and come from all
//! samples. They are the float model's, so they do not show what earlier layers have lost, which
//! is little with 8-bit weights.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use tflc_ir::op::Reduce;
use tflc_ir::{Graph, Module, Node, Op, Tensor};

use super::MAX_BYTES;
use super::recorder::{Request, Source};
use crate::boundary::{ModuleNode, ModuleValue};
use crate::methods::layerwise::layer::{Layer, Optimized};
use crate::methods::layerwise::{Outcome, STAGE};
use crate::methods::passes::bias_correction::{mean_rounding_errors, shift_for_weights};
use crate::methods::settings::Settings;
use crate::methods::support::geometry::{Geometry, INPUT};
use crate::methods::support::matrix::multiply_rows;
use crate::plan::{GraphPlan, Plan};
use crate::roles::{is_entry, is_weighted, users, weight_operands};
use crate::weights::WeightFormat;
use crate::{Affine, IntType, Progress, Result, report};

/// The layers whose patches are to be recorded.
#[derive(Default)]
pub struct Requests(Vec<(ModuleNode, Request)>);

impl Requests {
    /// Those of the signatures' own graphs. There are none if they would not fit the memory.
    pub fn for_layers(module: &Module, settings: &Settings) -> Self {
        let settings = &settings.with_recorded_patches();
        let mut requests = Vec::new();
        for id in module.graph_ids().filter(|&id| is_entry(module, id)) {
            let graph = module.graph(id);
            for node in graph.nodes() {
                if let Some(geometry) = Geometry::of_editable(graph, node)
                    && !geometry.is_depthwise
                {
                    let value = ModuleValue::new(id, node.inputs[INPUT]);
                    let source = Source { value, geometry };
                    let request = Request::new(source, WeightFormat::INT8, settings);
                    requests.push((ModuleNode::new(id, node.id), request));
                }
            }
        }
        let bytes: usize = requests.iter().map(|(_, request)| request.bytes()).sum();
        if bytes > MAX_BYTES {
            return Self::default();
        }
        Self(requests)
    }

    pub fn all(&self) -> Vec<&Request> {
        self.0.iter().map(|(_, request)| request).collect()
    }
}

#[derive(Clone)]
pub struct LayerPatches {
    layers: Vec<(ModuleNode, Tensor)>,
    /// The factors by which equalization has multiplied the channels of some values since.
    pub factors: HashMap<ModuleValue, Vec<f32>>,
    samples: usize,
}

impl LayerPatches {
    /// `patches` has a tensor for each request. Returns `None` if there was no request.
    pub fn new(requests: &Requests, patches: Vec<Tensor>, samples: usize) -> Option<Self> {
        let layers = requests.0.iter().map(|&(layer, _)| layer);
        (!patches.is_empty()).then(|| Self {
            layers: layers.zip(patches).collect(),
            factors: HashMap::new(),
            samples,
        })
    }

    /// Writes optimized weights and biases into the plan. Layers that share weights are left out.
    pub fn optimize(
        &self,
        plan: &mut Plan,
        module: &Module,
        settings: &Settings,
        progress: &Progress,
    ) -> Result<Outcome> {
        let is_simulated = needs_simulation(module);
        let done = AtomicUsize::new(0);
        // The layers differ greatly in size, and the largest come last.
        let layers = self.layers.par_iter().rev().with_max_len(1);
        let results: Vec<Option<(ModuleNode, Optimized)>> = layers
            .map(|&(layer, ref patches)| {
                let count = done.fetch_add(1, Ordering::Relaxed);
                report(progress, STAGE, count, self.layers.len())?;
                let optimized =
                    self.optimize_layer(plan, module, layer, patches, settings, is_simulated)?;
                Ok(optimized.map(|optimized| (layer, optimized)))
            })
            .collect::<Result<_>>()?;
        report(progress, STAGE, self.layers.len(), self.layers.len())?;

        let mut layers = 0;
        for (layer, optimized) in results.into_iter().flatten() {
            let entry = &mut plan[layer.graph][layer.node];
            entry.weights = Some(Arc::new(optimized.weights));
            if settings.on.bias_correction {
                let graph = module.graph(layer.graph);
                shift_for_weights(graph, layer.get(module), entry, &optimized.bias_shift)?;
            }
            layers += 1;
        }
        Ok(Outcome {
            layers,
            samples: self.samples,
        })
    }

    fn optimize_layer(
        &self,
        plan: &Plan,
        module: &Module,
        layer: ModuleNode,
        patches: &Tensor,
        settings: &Settings,
        is_simulated: bool,
    ) -> Result<Option<Optimized>> {
        let graph = module.graph(layer.graph);
        let node = layer.get(module);
        let entry = &plan[layer.graph][layer.node];
        // A plan cannot hold chosen values for uint8 weights, which have a zero point.
        if entry.is_recorded || entry.scheme.int() == Some(IntType::Uint8) || patches.is_empty() {
            return Ok(None);
        }
        let Some(format) = entry.scheme.weights() else {
            return Ok(None);
        };
        let Some(geometry) = Geometry::of_editable(graph, node) else {
            return Ok(None);
        };
        let input = ModuleValue::new(layer.graph, node.inputs[INPUT]);
        let inputs = [self.scaled(patches, input)?];
        let weights = weight_operands(graph, node)[0]
            .tensor(graph, node)
            .values()?;
        let layer = Layer {
            geometry: geometry.for_single_patches(),
            weights: geometry.to_matrix(&weights),
            format,
            limits: entry.scheme.weight_range(graph, node),
            float_inputs: &inputs,
            quantized_inputs: &inputs,
            settings,
        };
        let mut optimized = layer.optimize()?;
        // The bias also takes up the mean error of rounding the input, unless a simulation is to
        // measure that.
        if !is_simulated && let Some(params) = input_params(graph, &plan[input.graph], node) {
            let errors = mean_rounding_errors(&inputs[0], params)?;
            for (output, shift) in optimized.bias_shift.iter_mut().enumerate() {
                geometry.for_each_weight(&weights, output, |channel, weight| {
                    *shift -= weight * errors[channel];
                });
            }
        }
        Ok(Some(optimized))
    }

    /// The patches as the equalized model has them.
    fn scaled(&self, patches: &Tensor, input: ModuleValue) -> Result<Tensor> {
        let Some(factors) = self.factors.get(&input) else {
            return Ok(patches.clone());
        };
        let mut values = patches.values::<f32>()?.into_owned();
        multiply_rows(&mut values, factors);
        Ok(Tensor::from_vec(patches.shape(), values)?)
    }
}

/// The parameters to which a layer's input is rounded. There are none for a sum, whose terms are
/// rounded too, or for a part of a concatenation, whose scale the other parts may set.
fn input_params(graph: &Graph, plan: &GraphPlan, layer: &Node) -> Option<Affine> {
    let int = plan[layer.id].scheme.int()?;
    let mut value = layer.inputs[INPUT];
    loop {
        let producer = graph.producer(value)?;
        let is_joined = users(graph, value).any(|user| matches!(user.op, Op::Concat { .. }));
        if is_joined || plan[layer.id].is_dithered {
            return None;
        }
        match producer.op {
            Op::MaxPool(_) | Op::AveragePool(_) | Op::Pad | Op::Reshape => {
                value = producer.inputs[0]
            }
            Op::Reduce {
                kind: Reduce::Mean, ..
            } => return Some(plan[value].params(int)),
            _ => return is_weighted(&producer.op).then(|| plan[value].params(int)),
        }
    }
}

/// Whether the layerwise optimization has to follow, for the biases and the depthwise weights.
///
/// A depthwise convolution does not average the errors of many channels, so they build up to biases
/// that only running the quantized model shows. See Finkelstein et al., "Fighting Quantization Bias
/// With Bias", 2019.
pub fn needs_simulation(module: &Module) -> bool {
    let mut nodes = module.graphs.iter().flat_map(Graph::nodes);
    nodes.any(|node| matches!(node.op, Op::DepthwiseConv2d(_)))
}
