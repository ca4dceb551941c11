//! Gives more than 8 bits to a dense layer between a global pooling and the model's outputs.
//!
//! Pooling averages the noise of the layers before it, and nothing averages that of the head. So
//! its two roundings can be most of a model's error. Where they are large, the pooling computes in
//! float and the layer is [dithered](dither): it runs on several slightly shifted copies of its
//! row, whose results are averaged. On one row, that costs next to no time.

use tflc_ir::op::Reduce;
use tflc_ir::{Graph, GraphId, Module, Node, Op, ValueId};

use super::sensitive_layers::weight_count;
use crate::apply::dither;
use crate::boundary::ModuleNode;
use crate::methods::candidate::Candidate;
use crate::methods::pass::{Context, FallbackStep, ModelChange, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::geometry::{INPUT, WEIGHTS};
use crate::methods::support::matrix::dot;
use crate::plan::{GraphPlan, Plan, Reason, Scheme};
use crate::roles::{Postprocessing, is_reduction, path_back, users};
use crate::statistics::Channels;
use crate::{IntType, IoType, Result};

/// A head is dithered if its own roundings leave it less than 46 dB.
const MAX_NOISE_RATIO: f32 = 2.5e-5;
/// A model with smaller heads is so fast that the four operators of dithering would slow it.
const MIN_WEIGHTS: usize = 1 << 14;

pub struct HeadDithering;

impl Pass for HeadDithering {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::PostTraining, Need::IntegerActivations, Need::Samples]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        Some(FallbackStep::Weights)
    }

    fn edit_model(&self, _: &Context, candidate: &mut Candidate) -> Result<ModelChange> {
        let mut heads = Vec::new();
        for id in candidate.module.graph_ids() {
            heads.extend(noisy_heads(candidate, id)?);
        }
        dither_heads(&candidate.module, &heads, &mut candidate.plan);
        candidate.dithered_heads = heads;
        Ok(ModelChange::None)
    }

    fn edit_plan(&self, candidate: &Candidate, plan: &mut Plan) {
        dither_heads(&candidate.module, &candidate.dithered_heads, plan);
    }
}

fn noisy_heads(candidate: &Candidate, id: GraphId) -> Result<Vec<ModuleNode>> {
    let graph = candidate.module.graph(id);
    let plan = &candidate.plan[id];
    let postprocessing = Postprocessing::of(&candidate.module, id);
    let mut heads = Vec::new();
    for node in graph.nodes() {
        let is_head = dither::is_possible(graph, node)
            && postprocessing.follows(graph, node)
            && path_from_pooling(graph, node.inputs[INPUT]).is_some();
        if is_head
            && let Some(statistics) = candidate.all_statistics()
            && let Some(result) = statistics.get(id, node.outputs[0])
            && let Some(result) = &result.channels
            && noise_ratio(graph, plan, node, result)? > MAX_NOISE_RATIO
        {
            heads.push(ModuleNode::new(id, node.id));
        }
    }
    let sizes = heads
        .iter()
        .map(|head| weight_count(graph, graph.node(head.node)));
    if sizes.sum::<usize>() < MIN_WEIGHTS {
        heads.clear();
    }
    Ok(heads)
}

/// The nodes from a pooling to `value`, if only reshapes lie between them.
fn path_from_pooling(graph: &Graph, value: ValueId) -> Option<Vec<&Node>> {
    let is_pooling = |op: &Op| is_reduction(op, Reduce::Mean) || matches!(op, Op::AveragePool(_));
    path_back(graph, value, is_pooling, Op::is_reshape)
}

/// The noise that dithering would take out of the head's result, over that result's power.
fn noise_ratio(graph: &Graph, plan: &GraphPlan, head: &Node, result: &Channels) -> Result<f32> {
    let mut noise = 0.0;
    if let Some(weights) = graph.constant(head.inputs[WEIGHTS]) {
        let weights = weights.values::<f32>()?;
        noise += rounding_variance(plan, head.inputs[INPUT]) * dot(&weights, &weights);
    }
    // Another integer operator, such as a softmax, would round the result again.
    let output = head.outputs[0];
    if users(graph, output).all(|user| plan[user.id].scheme.int().is_none()) {
        noise += rounding_variance(plan, output) * result.count() as f32;
    }
    Ok(noise / result.power())
}

fn rounding_variance(plan: &GraphPlan, value: ValueId) -> f32 {
    plan[value].params(IntType::Int8).scale.powi(2) / 12.0
}

fn dither_heads(module: &Module, heads: &[ModuleNode], plan: &mut Plan) {
    // Only for LiteRT's CPU is float between layers known to be cheap.
    if !plan.kernels.weighs_latency() || plan.output_type != IoType::Float32 {
        return;
    }
    for head in heads {
        let graph = module.graph(head.graph);
        let plan = &mut plan[head.graph];
        let Some(path) = path_from_pooling(graph, head.get(module).inputs[INPUT]) else {
            continue;
        };
        let entry = &plan[head.node];
        let is_free = !entry.locked && path.iter().all(|node| !plan[node.id].locked);
        let is_plain = entry.scheme.int() == Some(IntType::Int8) && entry.channel_scaling.is_none();
        if !is_free || !is_plain {
            continue;
        }
        plan[head.node].is_dithered = true;
        plan[head.node].reason = Some(Reason::Dithered);
        for node in path {
            plan[node.id].scheme = Scheme::Float;
            plan[node.id].reason = Some(Reason::Pooled);
        }
    }
}
