//! One tensor of weights, or the matrices of one LSTM, with all the layers that use them.

use std::sync::Arc;

use tflc_ir::op::Lstm;
use tflc_ir::{Graph, Module, Node, Op, Tensor};

use super::recorder::{Request, Source};
use crate::boundary::{ModuleNode, ModuleValue};
use crate::methods::layerwise::layer::{Layer, Optimized};
use crate::methods::passes::bias_correction::shift_for_weights;
use crate::methods::settings::Settings;
use crate::methods::support::geometry::{Geometry, LSTM_INPUT_WEIGHTS, bias_operand};
use crate::plan::{Plan, Weights};
use crate::roles::weight_operands;
use crate::sharing::{channel_factors, have_equal_weights};
use crate::weights::{Grouping, WeightFormat};
use crate::{IntType, Range, Result};

pub struct Task {
    pub users: Vec<ModuleNode>,
    pub format: WeightFormat,
    /// The quantized values that all users accept.
    limits: Range,
    /// That for the layers' inputs. An LSTM has a second, for its hidden state.
    pub requests: Vec<Request>,
}

impl Task {
    /// A task for each format in which the layers store their common weights.
    pub fn for_users(
        module: &Module,
        plan: &Plan,
        users: &[ModuleNode],
        settings: &Settings,
    ) -> Vec<Self> {
        let mut tasks: Vec<Self> = Vec::new();
        for &user in users {
            let graph = module.graph(user.graph);
            let node = graph.node(user.node);
            let scheme = plan[user.graph][user.node].scheme;
            // A plan cannot hold chosen values for uint8 weights, which have a zero point.
            if scheme.int() == Some(IntType::Uint8) {
                continue;
            }
            let Some(format) = scheme.weights() else {
                continue;
            };
            // A user that cannot be optimized would keep a copy that is rounded to nearest.
            let Some(sources) = sources(graph, user, node) else {
                return Vec::new();
            };
            let sources = sources.into_iter();
            let requests = sources.map(|source| Request::new(source, format, settings));
            let own = Self {
                users: vec![user],
                format,
                limits: scheme.weight_range(graph, node),
                requests: requests.collect(),
            };
            // One scale for the whole tensor cannot take up a factor on each channel.
            let has_channel_scales = format.grouping != Grouping::Tensor;
            let same = tasks.iter_mut().find(|task| {
                task.format == format
                    && (has_channel_scales || have_equal_weights(module, task.users[0], user))
            });
            match same {
                Some(task) if task.reads_like(&own) => task.absorb(own),
                Some(_) => return Vec::new(),
                None => tasks.push(own),
            }
        }
        tasks
    }

    /// Whether each weight meets the same input channel in both.
    fn reads_like(&self, other: &Self) -> bool {
        let own = self.requests[0].geometry();
        let others = other.requests[0].geometry();
        own.groups == others.groups && own.is_depthwise == others.is_depthwise
    }

    fn absorb(&mut self, other: Self) {
        self.users.extend(other.users);
        self.limits = self.limits.clamped_to(other.limits);
        for (request, others) in self.requests.iter_mut().zip(other.requests) {
            request.sources.extend(others.sources);
        }
    }

    /// Optimizes the weights on the patches of each request, and gives them to all users.
    pub fn optimize(
        &self,
        module: &Module,
        plan: &mut Plan,
        patches: &[Tensor],
        settings: &Settings,
    ) -> Result<()> {
        let mut settings = *settings;
        // The patches are the float model's, so they show no drift.
        settings.on.drift_correction = false;
        settings.on.bias_correction &= self.can_correct_biases(module);

        let graph = module.graph(self.users[0].graph);
        let node = graph.node(self.users[0].node);
        if let Op::Lstm(_) = node.op {
            return self.optimize_gates(graph, node, plan, patches, &settings);
        }
        let weights = weight_operands(graph, node)[0].tensor(graph, node);
        let optimized = self.optimize_matrix(weights, 0, patches, &settings)?;
        let weights = Arc::new(optimized.weights);
        for &user in &self.users {
            let mut own_weights = Arc::clone(&weights);
            let mut bias_shift = optimized.bias_shift.clone();
            if !have_equal_weights(module, self.users[0], user) {
                let Some(factors) = channel_factors(module, self.users[0], user) else {
                    continue;
                };
                self.rescale(Arc::make_mut(&mut own_weights), &mut bias_shift, &factors);
            }
            let entry = &mut plan[user.graph][user.node];
            let was_optimized = entry.weights.replace(own_weights).is_some();
            if settings.on.bias_correction {
                // An earlier correction was for other weights.
                if was_optimized {
                    entry.bias = None;
                }
                let graph = module.graph(user.graph);
                shift_for_weights(graph, graph.node(user.node), entry, &bias_shift)?;
            }
        }
        Ok(())
    }

    /// Multiplies each output channel by its factor, and keeps the quantized values.
    fn rescale(&self, weights: &mut Weights, bias_shift: &mut [f32], factors: &[f32]) {
        let scales_per_channel = weights.scales.len() / factors.len();
        let channels = weights
            .scales
            .chunks_mut(scales_per_channel)
            .zip(bias_shift);
        for ((scales, shift), factor) in channels.zip(factors) {
            *shift *= factor;
            for scale in scales {
                *scale = self.format.storable(*scale * factor);
            }
        }
    }

    fn optimize_gates(
        &self,
        graph: &Graph,
        lstm: &Node,
        plan: &mut Plan,
        patches: &[Tensor],
        settings: &Settings,
    ) -> Result<()> {
        for weights in weight_operands(graph, lstm) {
            let request = usize::from(!LSTM_INPUT_WEIGHTS.contains(&weights.operand));
            let tensor = weights.tensor(graph, lstm);
            let optimized = self.optimize_matrix(tensor, request, patches, settings)?;
            let optimized = Arc::new(optimized.weights);
            for user in &self.users {
                let gates = &mut plan[user.graph][user.node].gate_weights;
                gates.insert(weights.operand, Arc::clone(&optimized));
            }
        }
        Ok(())
    }

    fn optimize_matrix(
        &self,
        weights: &Tensor,
        request: usize,
        patches: &[Tensor],
        settings: &Settings,
    ) -> Result<Optimized> {
        let geometry = self.requests[request].geometry().for_single_patches();
        let inputs = &patches[request..=request];
        let layer = Layer {
            geometry,
            weights: geometry.to_matrix(&weights.values()?),
            format: self.format,
            limits: self.limits,
            float_inputs: inputs,
            quantized_inputs: inputs,
            settings,
        };
        layer.optimize()
    }

    /// Only a layer with weights of its own gets a new bias, since one for each step of an unrolled
    /// loop would grow the file. A transposed convolution would need a later runtime for it.
    fn can_correct_biases(&self, module: &Module) -> bool {
        self.users.iter().all(|user| {
            let graph = module.graph(user.graph);
            let node = graph.node(user.node);
            match node.input(bias_operand(node)) {
                _ if matches!(node.op, Op::Lstm(_)) => false,
                Some(bias) => graph.constant(bias).is_some(),
                None => self.users.len() == 1 && !matches!(node.op, Op::TransposeConv(_)),
            }
        })
    }
}

/// The values that a layer multiplies by its weights.
fn sources(graph: &Graph, at: ModuleNode, node: &Node) -> Option<Vec<Source>> {
    let input = ModuleValue::new(at.graph, node.inputs[node.op.facts().data]);
    let Op::Lstm(_) = node.op else {
        let geometry = Geometry::including_transposed(graph, node)?;
        let value = input;
        return Some(vec![Source { value, geometry }]);
    };
    // No run shows the input of the projection.
    if node.input(Lstm::PROJECTION_WEIGHTS).is_some() {
        return None;
    }
    // Every LSTM has the last gate. Its results are the hidden states that the next steps read.
    let [.., of_input, _, _, _, of_state] = Lstm::GATE_WEIGHTS;
    let hidden = ModuleValue::new(at.graph, node.outputs[0]);
    let mut sources = Vec::new();
    for (value, operand) in [(input, of_input), (hidden, of_state)] {
        let &[outputs, inputs] = graph.constant(node.input(operand)?)?.shape() else {
            return None;
        };
        let geometry = Geometry::dense(inputs, outputs);
        sources.push(Source { value, geometry });
    }
    Some(sources)
}
