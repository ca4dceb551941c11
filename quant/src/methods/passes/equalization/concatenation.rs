//! Brings the parts of a concatenation to one size, where only layers read it.
//!
//! All parts of a concatenation share one scale, which leaves a small part few levels. Such a part
//! is multiplied by a factor, and the layers divide that out of the weights that read it.

use tflc_ir::{Graph, GraphId, Module, Node, Op, Origin, Tensor};

use super::channel_map::{ChannelMap, weights_of};
use super::group::ChannelStatistics;
use super::ties::{self, Edit, Side};
use crate::methods::support::geometry::EditableLayer;
use crate::plan::{GraphPlan, Plan};
use crate::roles::{EQUALIZED, mark_equalized, readers};
use crate::sharing::SharedWeights;
use crate::{Result, Statistics};

/// A part is scaled if it should grow this many times. The MUL replaces its requantization.
const MIN_FACTOR: f32 = 2.0;

#[derive(Clone)]
struct Part {
    channels: usize,
    /// The greatest magnitude of its values.
    magnitude: f32,
    greatest_weight: f32,
}

impl Part {
    /// Factors in this proportion leave each part's values and its weights equally far below the
    /// greatest.
    fn balance(&self) -> f32 {
        (self.greatest_weight / self.magnitude).sqrt()
    }
}

/// A concatenation of channels that only layers read.
struct Concatenation {
    graph: GraphId,
    node: Node,
    consumers: Vec<EditableLayer>,
    parts: Vec<Part>,
}

impl Concatenation {
    fn edits(&self) -> Vec<Edit> {
        Edit::all(self.graph, &self.consumers, Side::Input)
    }
}

/// Returns the number of concatenations that were changed.
pub fn equalize(
    module: &mut Module,
    plan: &Plan,
    statistics: &Statistics,
    sharing: &SharedWeights,
) -> Result<usize> {
    let found = find(module, plan, statistics);
    let edits: Vec<Vec<Edit>> = found.iter().map(Concatenation::edits).collect();
    let mut changed = 0;
    for set in ties::tied_sets(&edits, sharing) {
        let tied: Vec<&Concatenation> = set.iter().map(|&index| &found[index]).collect();
        let Some(parts) = common_parts(&tied) else {
            continue;
        };
        let Some(factors) = factors(&parts) else {
            continue;
        };
        let mut channel_factors = Vec::new();
        for (part, &factor) in parts.iter().zip(&factors) {
            channel_factors.extend(std::iter::repeat_n(factor, part.channels));
        }
        let edits: Vec<Edit> = tied.iter().flat_map(|it| it.edits()).collect();
        ties::apply(
            module,
            sharing,
            &edits,
            &ChannelMap::scaling(channel_factors),
        )?;
        for concat in &tied {
            scale_parts(module.graph_mut(concat.graph), &concat.node, &factors)?;
        }
        changed += tied.len();
    }
    Ok(changed)
}

fn find(module: &Module, plan: &Plan, statistics: &Statistics) -> Vec<Concatenation> {
    let mut found = Vec::new();
    for id in module.graph_ids() {
        let graph = module.graph(id);
        let statistics = ChannelStatistics::new(statistics, id);
        for node in graph.nodes() {
            if let Some(consumers) = consumers(graph, &plan[id], node)
                && let Some(parts) = parts(graph, node, &consumers, statistics)
            {
                found.push(Concatenation {
                    graph: id,
                    node: node.clone(),
                    consumers,
                    parts,
                });
            }
        }
    }
    found
}

/// The parts that cover those of all the concatenations, if all are divided alike.
fn common_parts(tied: &[&Concatenation]) -> Option<Vec<Part>> {
    let mut common = tied[0].parts.clone();
    for Concatenation { parts, .. } in &tied[1..] {
        let sizes = parts.iter().map(|part| part.channels);
        if !sizes.eq(common.iter().map(|part| part.channels)) {
            return None;
        }
        for (all, part) in common.iter_mut().zip(parts) {
            all.magnitude = all.magnitude.max(part.magnitude);
            all.greatest_weight = all.greatest_weight.max(part.greatest_weight);
        }
    }
    Some(common)
}

/// The layers that read a concatenation of channels, if nothing else does.
fn consumers(graph: &Graph, plan: &GraphPlan, concat: &Node) -> Option<Vec<EditableLayer>> {
    let Op::Concat { axis } = concat.op else {
        return None;
    };
    let result = concat.outputs[0];
    let joins_channels = axis == -1 || axis + 1 == graph.shape(result).rank()? as i32;
    let has_constant_part = concat
        .inputs
        .iter()
        .any(|&part| graph.constant(part).is_some());
    if !joins_channels || has_constant_part || graph.is_output(result) || plan[result].pinned {
        return None;
    }
    let mut consumers = Vec::new();
    for user in readers(graph, result) {
        let layer = EditableLayer::of(graph, user)?;
        let reads_channels = Some(layer.geometry.input_channels) == graph.shape(result).size(-1);
        if !reads_channels || plan[layer.id].scheme.int().is_none() {
            return None;
        }
        consumers.push(layer);
    }
    Some(consumers)
}

fn parts(
    graph: &Graph,
    concat: &Node,
    consumers: &[EditableLayer],
    statistics: ChannelStatistics,
) -> Option<Vec<Part>> {
    let all_channels = consumers.first()?.geometry.input_channels;
    let observed = statistics.with_count(concat.outputs[0], all_channels)?;
    let mut greatest_weights = vec![0.0f32; all_channels];
    for layer in consumers {
        let weights = weights_of(graph, layer).ok()?;
        for output in 0..layer.geometry.output_channels {
            layer
                .geometry
                .for_each_weight(&weights, output, |channel, weight| {
                    greatest_weights[channel] = greatest_weights[channel].max(weight.abs());
                });
        }
    }

    let mut parts = Vec::new();
    let mut first = 0;
    for &value in &concat.inputs {
        let channels = graph.shape(value).size(-1)?;
        let mut magnitude = 0.0f32;
        let mut greatest_weight = 0.0f32;
        for (channel, &weight) in (first..).zip(&greatest_weights[first..first + channels]) {
            magnitude = magnitude.max(observed.range(channel).magnitude());
            greatest_weight = greatest_weight.max(weight);
        }
        parts.push(Part {
            channels,
            magnitude,
            greatest_weight,
        });
        first += channels;
    }
    Some(parts)
}

/// The factor of each part, unless all are 1. No part grows beyond the largest.
fn factors(parts: &[Part]) -> Option<Vec<f32>> {
    let largest = parts
        .iter()
        .max_by(|a, b| a.magnitude.total_cmp(&b.magnitude))?;
    let mut factors = Vec::new();
    for part in parts {
        let factor = (part.balance() / largest.balance()).min(largest.magnitude / part.magnitude);
        factors.push(if factor.is_finite() && factor >= MIN_FACTOR {
            factor
        } else {
            1.0
        });
    }
    factors
        .iter()
        .any(|&factor| factor != 1.0)
        .then_some(factors)
}

fn scale_parts(graph: &mut Graph, concat: &Node, factors: &[f32]) -> Result<()> {
    for (operand, &factor) in factors.iter().enumerate() {
        if factor == 1.0 {
            continue;
        }
        let factor = graph.add_constant(Tensor::scalar(factor));
        let origin = Origin::new(format!(
            "{}/part_{operand}{EQUALIZED}",
            concat.origin.name()
        ));
        let product = graph.apply(Op::MUL, &[concat.inputs[operand], factor], origin)?;
        graph.set_input(concat.id, operand, graph.node(product).outputs[0]);
    }
    mark_equalized(graph, concat.id);
    Ok(())
}
