//! Gives more bits to the few layers where they are cheapest for what they gain.

use super::fit::Geometry;
use super::sensitivity::{self, Probe};
use super::tune;
use crate::plan::{GraphPlan, Plan, Reason, Scheme};
use crate::roles::{is_numeric, is_weighted, weight_operands};
use crate::weights::WeightFormat;
use crate::{IntType, IoType, Progress, Result, entry};
use tflc_ir::contract::Target;
use tflc_ir::{Graph, Module, Node, NodeId, Op};
use tflc_runtime::Samples;

/// The most bytes for each weight, its share of the scales included, up to which layers keep eight bits.
const BYTES_PER_WEIGHT: f64 = 0.735;
/// A channel's bias, and its scale and zero point for the weights and for the bias.
const BYTES_PER_CHANNEL: usize = 28;
/// The least and the greatest share of the weights that may keep eight bits, whatever that size leaves.
const SHARE: [f64; 2] = [0.1, 0.25];
/// A last layer gets 16 bits if it has at most this share of the multiply-adds: those kernels are much slower.
const WIDE_SHARE: f64 = 0.005;

pub fn weight_count(graph: &Graph, node: &Node) -> usize {
    weight_operands(graph, node).iter().map(|weights| weights.tensor(graph, node).len()).sum()
}

/// The four-bit layers of the entry graph that add the most noise for their size.
pub fn sensitive_layers(
    module: &Module,
    plan: &Plan,
    samples: Option<&dyn Samples>,
    progress: &Progress,
) -> Result<Vec<NodeId>> {
    let (graph, plan) = (module.graph(entry(module)), &plan[entry(module)]);
    let format =
        |node: &Node| plan[node.id].scheme.weights().filter(|format| format.bits == 4 && !plan[node.id].locked);
    let layers: Vec<_> = graph
        .nodes()
        .filter(|node| weight_count(graph, node) > 0)
        .filter_map(|node| Some((node, format(node)?)))
        .collect();
    let probes: Vec<_> = layers.iter().map(|(node, format)| Probe::Weights(node.id, *format)).collect();
    let measured =
        samples.filter(|_| layers.len() > 1).map(|samples| sensitivity::measure(module, &probes, samples, progress));
    // Without data, each layer is taken to add as much noise as any other.
    let noises = measured.transpose()?.flatten().unwrap_or_else(|| vec![1.0; layers.len()]);
    let mut ranked: Vec<_> = layers
        .iter()
        .zip(&noises)
        .map(|((node, _), noise)| (node.id, weight_count(graph, node) as f64, *noise))
        .collect();
    ranked.sort_by(|a, b| (b.2 / b.1).total_cmp(&(a.2 / a.1)));
    let weights: f64 = ranked.iter().map(|layer| layer.1).sum();
    let channels: usize =
        layers.iter().filter_map(|(node, _)| Geometry::of(graph, node)).map(|geometry| geometry.outputs).sum();
    let spare_bytes = (BYTES_PER_WEIGHT - 0.5) * weights - (channels * BYTES_PER_CHANNEL) as f64;
    let (mut room, mean) =
        ((2.0 * spare_bytes).clamp(SHARE[0] * weights, SHARE[1] * weights), noises.iter().sum::<f64>() / weights);
    ranked.retain(|&(_, count, noise)| {
        let keeps = count <= room && noise / count > f64::from(tune("KEEP", 0.5)) * mean;
        room -= if keeps { count } else { 0.0 };
        keeps
    });
    Ok(ranked.into_iter().map(|layer| layer.0).collect())
}

pub fn keep_eight_bits(plan: &mut Plan, module: &Module, layers: &[NodeId]) {
    let (id, kernels) = (entry(module), plan.kernels);
    for &layer in layers {
        let node = &mut plan[id][layer];
        node.scheme =
            kernels.fit(module.graph(id), module.graph(id).node(layer), node.scheme.with_weights(WeightFormat::INT8)).0;
        node.reason = Some(Reason::Sensitive);
    }
}

/// Gives 16 bits to each small dense layer that is all that is left before a float output.
///
/// A classifier's few top scores stretch the range of its logits, so that rounding those adds as
/// much noise as all other activations do.
pub fn widen_outputs(plan: &mut Plan, module: &Module) {
    let (id, kernels) = (entry(module), plan.kernels);
    if plan.output_type != IoType::Float32 || kernels.platform.target != Target::Litert {
        return;
    }
    let (graph, plan) = (module.graph(id), &mut plan[id]);
    let budget = WIDE_SHARE * graph.nodes().map(|node| multiply_adds(graph, node)).sum::<f64>();
    for layer in
        graph.nodes().filter(|node| matches!(node.op, Op::FullyConnected(_)) && multiply_adds(graph, node) <= budget)
    {
        let wide = |node: &Node| Some(Scheme::Integer(IntType::Int16, plan[node.id].scheme.weights()?));
        let fitted = |node: &Node| {
            wide(node).filter(|&wide| kernels.fit(graph, node, wide).0 == wide).map(|wide| (node.id, wide))
        };
        let schemes: Option<Vec<_>> = tail(graph, plan, layer).and_then(|tail| tail.into_iter().map(fitted).collect());
        for (node, scheme) in schemes.into_iter().flatten() {
            (plan[node].scheme, plan[node].reason) = (scheme, Some(Reason::WideOutput));
        }
    }
}

fn multiply_adds(graph: &Graph, node: &Node) -> f64 {
    let results = || {
        graph
            .shape(node.outputs[0])
            .dims()
            .into_iter()
            .flatten()
            .map(|dim| dim.known().unwrap_or(1) as f64)
            .product::<f64>()
    };
    Geometry::of(graph, node).map_or(0.0, |geometry| results() * geometry.depth() as f64)
}

/// A layer and the chain of nodes from it to an output, if they are all in int8 and free to change.
fn tail<'a>(graph: &'a Graph, plan: &GraphPlan, layer: &'a Node) -> Option<Vec<&'a Node>> {
    let mut nodes = vec![layer];
    loop {
        let node = nodes[nodes.len() - 1];
        let is_free =
            plan[node.id].scheme.int() == Some(IntType::Int8) && !plan[node.id].locked && is_numeric(graph, node);
        let &[result] = &node.outputs[..] else { return None };
        match graph.uses(result) {
            _ if !is_free || plan[result].pinned => return None,
            [] => return Some(nodes),
            [at] if !is_weighted(&graph.node(at.node).op) => nodes.push(graph.node(at.node)),
            _ => return None,
        }
    }
}
