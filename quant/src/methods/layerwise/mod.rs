//! The layerwise optimization of weights and biases.
//!
//! Samples go through the float model and a simulation of the quantized one side by side, a node at
//! a time. Each convolution or dense layer is optimized when it is reached, so its inputs already
//! carry the error of all layers before it. GPTQ, weight clipping, drift correction and bias
//! correction are the steps of that optimization, which [`layer`] puts together.

mod depthwise;
pub(super) mod layer;
mod liveness;
mod simulation;

use std::sync::Arc;

use tflc_ir::{Graph, Module, Node, Tensor, ValueId};
use tflc_runtime::{Kernels, Program, Samples};

use super::passes::bias_correction::{corrected_layer, shift_bias, shift_for_weights};
use super::settings::Settings;
use super::support::geometry::Geometry;
use super::support::simulate::{scheduled_nodes, sole_weights};
use crate::plan::{GraphPlan, NodePlan, Plan};
use crate::validate::Subset;
use crate::{IntType, Progress, Result, graph_of_sample, report};
use layer::Layer;
use simulation::{Simulation, Step};

pub(super) const STAGE: &str = "optimizing weights";
/// The most memory that the samples' live tensors take, in both models together.
const MAX_BYTES: usize = 1200 << 20;
const MAX_SAMPLES: usize = 256;

/// How many layers were optimized, and on how many samples.
#[derive(Default)]
pub struct Outcome {
    pub layers: usize,
    pub samples: usize,
}

/// Writes optimized weights and biases into the plan, for the layers of the samples' graph.
pub fn optimize(
    plan: &mut Plan,
    module: &Module,
    samples: &Subset,
    settings: &Settings,
    progress: &Progress,
) -> Result<Outcome> {
    let id = graph_of_sample(module, samples, 0);
    let graph = module.graph(id);
    let quantized = plan.apply(module)?;
    let plan = &mut plan[id];

    let mut order = scheduled_nodes(graph);
    // The nodes after the last layer have no effect on any.
    let Some(last) = order
        .iter()
        .rposition(|node| geometry(graph, plan, node).is_some())
    else {
        return Ok(Outcome::default());
    };
    order.truncate(last + 1);
    let layers = order
        .iter()
        .filter(|node| geometry(graph, plan, node).is_some())
        .count();

    let program = Program::new(module, Kernels::Litert)?;
    let last_uses = liveness::last_uses(graph, &order);
    let peak_bytes = liveness::peak_bytes(&program, samples, &order, &last_uses)?;
    let fitting = (MAX_BYTES / (2 * peak_bytes).max(1)).max(1);
    let has_four_bits = order.iter().any(|node| {
        plan[node.id]
            .scheme
            .weights()
            .is_some_and(|format| format.bits == 4)
    });
    // A model that is cheap to run gets more samples than the effort asks for.
    let cheap = samples.affordable(module)?.min(MAX_SAMPLES);
    let wanted = settings.layerwise_samples(has_four_bits).max(cheap);
    let all_samples = samples.len();
    let samples = samples.at_most(wanted.min(fitting));

    let simulation = Simulation::new(&program, quantized.graph(id), &samples)?;
    let mut optimizer = Optimizer {
        graph,
        settings,
        simulation,
        has_few_samples: samples.len() < all_samples,
        layers: 0,
    };
    let mut done = 0;
    for (node, dead) in order.into_iter().zip(&last_uses) {
        if geometry(graph, plan, node).is_some() {
            report(progress, STAGE, done, layers)?;
            done += 1;
        }
        optimizer.visit(node, plan, dead)?;
    }
    report(progress, STAGE, layers, layers)?;
    Ok(Outcome {
        layers: optimizer.layers,
        samples: samples.len(),
    })
}

/// The geometry of a layer that is to be optimized.
fn geometry(graph: &Graph, plan: &GraphPlan, node: &Node) -> Option<Geometry> {
    plan[node.id].scheme.weights()?;
    if plan[node.id].is_recorded {
        return None;
    }
    Geometry::of_editable(graph, node)
}

struct Optimizer<'a> {
    graph: &'a Graph,
    settings: &'a Settings,
    simulation: Simulation<'a>,
    has_few_samples: bool,
    /// How many layers it has optimized.
    layers: usize,
}

impl Optimizer<'_> {
    /// Optimizes a node if it is a layer, and runs it. No later node reads the `dead` values.
    fn visit(&mut self, node: &Node, plan: &mut GraphPlan, dead: &[ValueId]) -> Result<()> {
        let graph = self.graph;
        let mut inputs = None;
        if let Some(geometry) = geometry(graph, plan, node)
            && (geometry.is_depthwise || !self.settings.has_recorded_patches)
        {
            self.layers += 1;
            let quantized_inputs = self.simulation.quantized_inputs(node)?;
            self.optimize_weights(node, geometry, &quantized_inputs, &mut plan[node.id])?;
            inputs = Some(quantized_inputs);
        }

        let mut corrected = None;
        if self.settings.on.bias_correction {
            corrected =
                corrected_layer(graph, node, |layer| geometry(graph, plan, layer).is_some());
        }
        let channels = corrected
            .and_then(|layer| geometry(graph, plan, layer))
            .map(|geometry| geometry.output_channels);
        let step = Step {
            node,
            plan: &plan[node.id],
            stops_at_sums: channels,
            dead,
        };
        self.simulation.run(&step, inputs)?;
        if let Some(layer) = corrected
            && let Some(channels) = channels
        {
            let shift = self
                .simulation
                .remove_mean_error(node, channels, self.has_few_samples)?;
            shift_bias(graph, layer, &mut plan[layer.id], &shift)?;
        }
        self.simulation.forget(dead);
        Ok(())
    }

    fn optimize_weights(
        &self,
        node: &Node,
        geometry: Geometry,
        quantized_inputs: &[Tensor],
        plan: &mut NodePlan,
    ) -> Result<()> {
        let Some(format) = plan.scheme.weights() else {
            return Ok(());
        };
        let Some(weights) = sole_weights(self.graph, node) else {
            return Ok(());
        };
        // A plan cannot hold chosen values for uint8 weights, which have a zero point.
        if plan.scheme.int() == Some(IntType::Uint8) {
            return Ok(());
        }
        // Rounding may have changed a dynamic dimension, and then no patches correspond.
        let float_inputs = self.simulation.float_inputs(node);
        if float_inputs
            .iter()
            .zip(quantized_inputs)
            .any(|(a, b)| a.shape() != b.shape())
        {
            return Ok(());
        }

        let layer = Layer {
            geometry,
            weights: geometry.to_matrix(&weights.tensor(self.graph, node).values()?),
            format,
            limits: plan.scheme.weight_range(self.graph, node),
            float_inputs: &float_inputs,
            quantized_inputs,
            settings: self.settings,
        };
        let optimized = layer.optimize()?;
        plan.weights = Some(Arc::new(optimized.weights));
        if self.settings.on.bias_correction {
            shift_for_weights(self.graph, node, plan, &optimized.bias_shift)?;
        }
        Ok(())
    }
}
