//! Keeps what lies between a transformer's layers in higher precision than 8 bits.
//!
//! The residual stream of a transformer has a few channels with huge values, which one 8-bit scale
//! cannot serve (Bondarenko et al., "Understanding and Overcoming the Challenges of Efficient
//! Transformer Quantization", 2021). So normalizations, attention's softmax, GELU and the residual
//! stream compute in float, or in int16 where float is not allowed. The dense layers and matrix
//! products stay in the mode's integers. Layer norms are first rebuilt in a form that suits both.

mod layer_norm;
mod lines;
mod recognize;

use tflc_ir::op::{Activation, Binary, Unary};
use tflc_ir::{Graph, Module, Node, Op};

use crate::job::Job;
use crate::kernels::Kernels;
use crate::methods::candidate::{Candidate, count_note};
use crate::methods::pass::{FallbackStep, Need, Pass};
use crate::methods::settings::Settings;
use crate::plan::{GraphPlan, Plan, Reason, Scheme};
use crate::roles::{
    is_boundary, is_lookup, is_numeric, is_weighted, real_operands, real_results, weight_operands,
};
use crate::weights::WeightFormat;
use crate::{IntType, Result};
use recognize::is_root_of_mean;

pub struct Transformers;

impl Pass for Transformers {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::PostTraining, Need::IntegerActivations]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        None
    }

    fn prepare_model(&self, job: &Job, module: &mut Module) -> Result<Option<String>> {
        if !has_normalization(module) {
            return Ok(None);
        }
        let rebuilt = layer_norm::rebuild_all(module, &job.schemes()?)?;
        Ok(count_note("layer norms rebuilt", rebuilt))
    }

    fn edit_plan(&self, candidate: &Candidate, plan: &mut Plan) {
        raise_precision(plan, &candidate.module);
    }
}

pub fn has_normalization(module: &Module) -> bool {
    module
        .graphs
        .iter()
        .any(|graph| graph.nodes().any(|node| is_root_of_mean(graph, node)))
}

/// Raises the precision of the sensitive operators, and of all that joins them to the next layers.
pub fn raise_precision(plan: &mut Plan, module: &Module) {
    let kernels = plan.kernels;
    for id in module.graph_ids() {
        let graph = module.graph(id);
        let plan = &mut plan[id];
        for node in region_between_layers(graph, plan, sensitive_nodes(graph, plan)) {
            raise_node(graph, plan, node, kernels);
        }
        for node in graph.nodes() {
            if has_weights(graph, node) {
                leave_outliers_to_equalization(graph, plan, node, kernels);
            }
        }
    }
}

/// The normalizations, the softmaxes of attention, and the GELUs of a model with normalizations.
fn sensitive_nodes<'a>(graph: &'a Graph, plan: &GraphPlan) -> Vec<&'a Node> {
    let mut nodes: Vec<&Node> = graph
        .nodes()
        .filter(|node| is_root_of_mean(graph, node))
        .collect();
    let is_transformer = !nodes.is_empty();
    for node in graph.nodes() {
        let is_sensitive = match node.op {
            Op::Unary(Unary::Gelu | Unary::GeluTanh) => is_transformer,
            Op::Softmax { .. } => is_attention_softmax(graph, node),
            _ => false,
        };
        if is_sensitive && plan[node.id].scheme.int() != Some(IntType::Int16) {
            nodes.push(node);
        }
    }
    nodes.retain(|node| plan[node.id].scheme.int().is_some() || is_raised_already(plan, node));
    nodes
}

/// Whether the first plan has raised a node's precision for the sake of accuracy.
fn is_raised_already(plan: &GraphPlan, node: &Node) -> bool {
    matches!(
        plan[node.id].reason,
        Some(Reason::NearZero | Reason::OtherLengths | Reason::ErasedOutput | Reason::Magnified)
    )
}

/// Whether a softmax's result goes into a matrix product.
fn is_attention_softmax(graph: &Graph, softmax: &Node) -> bool {
    let mut node = softmax;
    while let Some(usage) = graph.uses(node.outputs[0]).first() {
        node = graph.node(usage.node);
        // Attention splitting puts these operators before its two products.
        let is_split = matches!(
            node.op,
            Op::Binary(Binary::Sub, Activation::Relu) | Op::Binary(Binary::Minimum, _)
        );
        if !node.op.only_selects() && !is_split {
            break;
        }
    }
    matches!(node.op, Op::BatchMatMul { .. })
}

/// The nodes that are connected to the `pending` ones other than through a weighted layer.
fn region_between_layers<'a>(
    graph: &'a Graph,
    plan: &GraphPlan,
    mut pending: Vec<&'a Node>,
) -> Vec<&'a Node> {
    let mut region = Vec::new();
    let mut is_visited = vec![false; graph.node_slots()];
    while let Some(node) = pending.pop() {
        let keeps_scheme = is_weighted(&node.op)
            || is_boundary(&node.op)
            || plan[node.id].locked
            || !is_numeric(graph, node);
        if keeps_scheme || is_visited[node.id.index()] {
            continue;
        }
        is_visited[node.id.index()] = true;
        region.push(node);
        for (_, operand) in real_operands(graph, node) {
            if let Some(producer) = graph.producer(operand)
                && !gives_convolutional_features(graph, producer)
            {
                pending.push(producer);
            }
        }
        for result in real_results(graph, node) {
            pending.extend(
                graph
                    .uses(result)
                    .iter()
                    .map(|usage| graph.node(usage.node)),
            );
        }
    }
    region
}

/// Eight bits are enough for the features of a convolutional network, even before a normalization.
fn gives_convolutional_features(graph: &Graph, node: &Node) -> bool {
    if matches!(node.op, Op::MaxPool(_) | Op::AveragePool(_)) {
        return true;
    }
    let mut producers = node
        .inputs
        .iter()
        .filter_map(|&value| graph.producer(value));
    node.op.activation() != Activation::None && producers.any(|producer| is_weighted(&producer.op))
}

fn has_weights(graph: &Graph, node: &Node) -> bool {
    !weight_operands(graph, node).is_empty()
}

/// Chooses float where it is allowed, because LiteRT runs that many times faster than int16.
fn raise_node(graph: &Graph, plan: &mut GraphPlan, node: &Node, kernels: Kernels) {
    // Equalization finds the edges of the raised region by this reason.
    if is_raised_already(plan, node) && !has_weights(graph, node) {
        plan[node.id].reason = Some(Reason::Transformer);
    }
    let entry = &mut plan[node.id];
    let Some(int) = entry.scheme.int() else {
        return;
    };
    if int == IntType::Uint8 && !kernels.allows_float() {
        return;
    }
    // An embedding table is weights, and 16 bits would double its size.
    let is_table = is_lookup(&node.op) && has_weights(graph, node);
    if is_table && !kernels.allows_float() {
        entry.scheme = Scheme::INT8;
        entry.reason = None;
        return;
    }

    let wanted = if is_table {
        Scheme::Dynamic(WeightFormat::INT8)
    } else if kernels.allows_float() {
        Scheme::Float
    } else {
        Scheme::INT16
    };
    let scheme = kernels.nearest_scheme(graph, node, wanted);
    if scheme.with_weights(WeightFormat::INT8) == wanted && scheme != entry.scheme {
        entry.scheme = scheme;
        entry.reason = Some(if is_table {
            Reason::RowScales
        } else {
            Reason::Transformer
        });
    }
}

/// Returns a layer to 8 bits that got 16 for its outlier channels, if only the raised region reads
/// it. Equalization gives each channel its own scale there, which is far faster than int16.
fn leave_outliers_to_equalization(
    graph: &Graph,
    plan: &mut GraphPlan,
    layer: &Node,
    kernels: Kernels,
) {
    let result = layer.outputs[0];
    let mut users = graph.uses(result).iter();
    let only_feeds_region = !graph.is_output(result)
        && users.all(|usage| plan[usage.node].reason == Some(Reason::Transformer));
    let entry = &mut plan[layer.id];
    if let Scheme::Integer(IntType::Int16, format) = entry.scheme
        && entry.reason == Some(Reason::Magnified)
        && is_weighted(&layer.op)
        && only_feeds_region
    {
        entry.scheme = kernels.nearest_scheme(graph, layer, Scheme::Integer(IntType::Int8, format));
        entry.reason = None;
    }
}
