//! Token scaling: gives each token its own scale in the second layer of a feed-forward block.
//!
//! A few tokens, such as the first, make some neurons fire tens of times as strongly as any other
//! token does (Sun et al., "Massive Activations in Large Language Models", 2024). One scale for all
//! tokens would leave the others a few steps. So each row is divided by its peak before the layer,
//! and multiplied by it afterwards:
//!
//! ```text
//! dense(x, W, b) = dense(x / peak, W) * peak + b
//! ```
//!
//! This is the per-token quantization of ZeroQuant (Yao et al., 2022), around a layer that stays in
//! static integers. Its input then has a known range, so a neuron that calibration never saw fire
//! is not clipped either.

use tflc_ir::contract::Target;
use tflc_ir::op::{Activation, Binary, Dense, Reduce, Unary};
use tflc_ir::{Graph, Module, Node, Op, Origin, Tensor, ValueId};

use crate::job::Job;
use crate::methods::candidate::{Candidate, count_note};
use crate::methods::pass::{AFTER_TRANSFORMERS, FallbackStep, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::geometry::{
    Geometry, INPUT, WEIGHTS, bias_or_zeros, has_constant_bias,
};
use crate::plan::{GraphPlan, Plan};
use crate::roles::{
    EQUALIZED, add_named, add_row_reduction, become_last_part, is_row_peak, mark_equalized,
    real_inputs,
};
use crate::{IntType, Range, Result};

/// The least result of a GELU, with a little room.
const GELU_MIN: f32 = -0.171;

pub struct TokenScaling;

impl Pass for TokenScaling {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal() && settings.has_normalization
    }

    fn needs(&self) -> &'static [Need] {
        AFTER_TRANSFORMERS
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        None
    }

    fn prepare_model(&self, job: &Job, module: &mut Module) -> Result<Option<String>> {
        let plan = job.schemes()?;
        let int = job.recipe.mode.and_then(|mode| mode.scheme().int());
        // 16 bits have room for all tokens, and the GPU computes in float. The added operators
        // become float like all others between a transformer's layers.
        let is_for_gpu = job.recipe.target == Target::Gpu;
        if int != Some(IntType::Int8) || !plan.kernels.allows_float() || is_for_gpu {
            return Ok(None);
        }
        let mut count = 0;
        for id in module.graph_ids() {
            let original = job.module.graph(id);
            for layer in original.nodes() {
                if let Some(neurons) = neurons_read_by(original, &plan[id], layer) {
                    scale_tokens(module.graph_mut(id), layer, neurons)?;
                    count += 1;
                }
            }
        }
        Ok(count_note("layers with a scale for each token", count))
    }

    /// Pins the range of the scaled rows, which no method may then clip or equalize.
    fn edit_plan(&self, candidate: &Candidate, plan: &mut Plan) {
        for id in candidate.module.graph_ids() {
            let graph = candidate.module.graph(id);
            for node in graph.nodes() {
                if let Some(neurons) = scaled_neurons(graph, node) {
                    let entry = &mut plan[id][node.outputs[0]];
                    entry.range = neurons.scaled_range();
                    entry.pinned = true;
                }
            }
        }
    }
}

/// The kinds of activation between the two layers of a feed-forward block.
#[derive(Clone, Copy, PartialEq)]
enum Neurons {
    Gelu,
    /// A product with a gate, as in SwiGLU and GeGLU. It is as often negative as positive.
    Gated,
}

impl Neurons {
    fn of(graph: &Graph, value: ValueId) -> Option<Self> {
        let node = graph.producer(value)?;
        if is_gelu(node) {
            return Some(Self::Gelu);
        }
        let mut factors = real_inputs(graph, node).filter_map(|factor| graph.producer(factor));
        let has_gate = factors.any(|factor| is_gelu(factor) || is_swish(graph, factor));
        (node.op == Op::MUL && has_gate).then_some(Self::Gated)
    }

    /// A lower peak counts as this. For a GELU, that keeps the negative results within their range.
    fn least_peak(self) -> f32 {
        match self {
            Self::Gelu => 1.0,
            Self::Gated => 1e-6,
        }
    }

    fn scaled_range(self) -> Range {
        match self {
            Self::Gelu => Range::new(GELU_MIN, 1.0),
            Self::Gated => Range::around_zero(1.0),
        }
    }
}

fn is_gelu(node: &Node) -> bool {
    matches!(node.op, Op::Unary(Unary::Gelu | Unary::GeluTanh))
}

fn is_swish(graph: &Graph, node: &Node) -> bool {
    let mut factors = real_inputs(graph, node).filter_map(|factor| graph.producer(factor));
    node.op == Op::MUL && factors.any(|factor| factor.op == Unary::Logistic.into())
}

/// The kind of neurons that a node reads, if it is a dense layer that no rule has fixed.
fn neurons_read_by(graph: &Graph, plan: &GraphPlan, node: &Node) -> Option<Neurons> {
    let Op::FullyConnected(_) = node.op else {
        return None;
    };
    let input = node.inputs[INPUT];
    let geometry = Geometry::of(graph, node)?;
    let reads_whole_rows = graph.shape(input).size(-1) == Some(geometry.input_channels);
    let is_fixed = plan[node.id].locked || plan[input].pinned || plan[node.outputs[0]].pinned;
    if !reads_whole_rows || !has_constant_bias(graph, node) || is_fixed {
        return None;
    }
    Neurons::of(graph, input)
}

/// The kind of neurons, if a node is the product `x * (1 / peak)`.
fn scaled_neurons(graph: &Graph, node: &Node) -> Option<Neurons> {
    if node.op != Op::MUL {
        return None;
    }
    let inverse = graph.producer(node.inputs[1])?;
    let is_ours = node.origin.name().ends_with(EQUALIZED);
    if !is_ours || inverse.op != Op::DIV || !is_row_peak(graph, inverse.inputs[1]) {
        return None;
    }
    Neurons::of(graph, node.inputs[0])
}

/// Turns the layer into the addition of its bias, so that its result stays the same value.
fn scale_tokens(graph: &mut Graph, layer: &Node, neurons: Neurons) -> Result<()> {
    let Op::FullyConnected(dense) = layer.op else {
        return Ok(());
    };
    let name = layer.origin.name();
    let x = layer.inputs[INPUT];
    let mut peak = add_row_peak(graph, x, neurons, name)?;
    let one = graph.add_constant(Tensor::scalar(1.0f32));
    let inverse = add_named(graph, Op::DIV, &[one, peak], format!("{name}/inverse"))?;
    let rows = format!("{name}/tokens{EQUALIZED}");
    let scaled = add_named(graph, Op::MUL, &[x, inverse], rows)?;

    let linear = Op::FullyConnected(Dense {
        activation: Activation::None,
        ..dense
    });
    let operands = [scaled, layer.inputs[WEIGHTS], ValueId::ABSENT];
    let inner = graph.apply(linear, &operands, layer.origin.clone())?;
    // Its result has the layer's name but another scale, which `debug` has to know.
    mark_equalized(graph, inner);
    let sums = graph.node(inner).outputs[0];

    if !dense.keep_dims && graph.shape(x).rank() != Some(2) {
        let column = graph.add_constant(Tensor::vector(vec![-1i32, 1]));
        peak = add_named(graph, Op::Reshape, &[peak, column], format!("{name}/peaks"))?;
    }
    let product = add_named(graph, Op::MUL, &[sums, peak], format!("{name}/unscaled"))?;
    let outputs = graph.shape(sums).size(-1).unwrap_or(1);
    let bias = Tensor::vector(bias_or_zeros(graph, layer, outputs)?);
    let terms = [product, graph.add_constant(bias)];
    become_last_part(
        graph,
        layer,
        Op::Binary(Binary::Add, dense.activation),
        &terms,
    );
    graph.set_origin(layer.id, Origin::new(format!("{name}/biased")));
    Ok(())
}

fn add_row_peak(graph: &mut Graph, x: ValueId, neurons: Neurons, name: &str) -> Result<ValueId> {
    let mut magnitudes = x;
    if neurons == Neurons::Gated {
        magnitudes = add_named(graph, Unary::Abs.into(), &[x], format!("{name}/magnitudes"))?;
    }
    let peak = add_row_reduction(graph, Reduce::Max, magnitudes, format!("{name}/peak"))?;
    let least = graph.add_constant(Tensor::scalar(neurons.least_peak()));
    let maximum = Binary::Maximum.into();
    add_named(graph, maximum, &[peak, least], format!("{name}/safe_peak"))
}
