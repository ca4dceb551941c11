//! Finds the inputs and outputs that hold one cache, in all signatures.
//!
//! Within a signature, a cache is an input that attention reads, that gets new entries, and that is
//! returned, whole or only those entries. Across signatures, such as `prefill` and `decode`, ports
//! belong together if they have the same name, or else if the same weights compute their entries.

use super::tracks::{Track, Tracker};
use crate::Statistics;
use crate::boundary::{ModuleNode, ModuleValue};
use crate::roles::{computed_operands, is_entry, is_real, is_weighted, weight_operands};
use crate::sets::DisjointSets;
use crate::sharing::SharedWeights;
use crate::statistics::Observations;
use std::collections::{BTreeMap, HashSet};
use tflc_ir::{Graph, GraphId, Module, NodeId, Port, Shape, ValueId};

#[derive(Default)]
pub(super) struct Cache {
    pub values: Vec<ModuleValue>,
    /// Whether a product reads it as its second operand.
    pub is_second_operand: bool,
    is_read: bool,
    is_returned: bool,
}

/// What one signature may have of a cache.
struct Part<'a> {
    graph: GraphId,
    input: Option<&'a Port>,
    outputs: Vec<&'a Port>,
    shape: &'a Shape,
    track: Track,
}

pub(super) fn caches(module: &Module, statistics: Option<&Statistics>) -> Vec<Cache> {
    let mut parts = Vec::new();
    for id in module.graph_ids().filter(|&id| is_entry(module, id)) {
        let tracker = Tracker {
            graph: module.graph(id),
            observed: Observations::of(statistics, id),
        };
        parts.extend(parts_of_graph(id, tracker));
    }
    if parts.iter().all(|part| part.input.is_none()) {
        return Vec::new();
    }
    let mut sets = join(module, &parts);
    let mut caches: BTreeMap<usize, Cache> = BTreeMap::new();
    for (index, part) in parts.iter().enumerate() {
        let cache = caches.entry(sets.root(index)).or_default();
        let outputs = part.outputs.iter().map(|port| port.value);
        for value in part.track.values.iter().copied().chain(outputs) {
            cache.values.push(ModuleValue::new(part.graph, value));
        }
        cache.is_second_operand |= part.track.is_second_operand;
        cache.is_read |= part.input.is_some();
        cache.is_returned |= !part.outputs.is_empty();
    }
    let caches = caches.into_values();
    caches.filter(|it| it.is_read && it.is_returned).collect()
}

/// A part for each input that attention reads, and one for each output that none of those has.
fn parts_of_graph(id: GraphId, tracker: Tracker<'_>) -> Vec<Part<'_>> {
    let graph = tracker.graph;
    let mut parts: Vec<Part> = Vec::new();
    for input in graph.inputs().iter().filter(|it| is_real(graph, it.value)) {
        let track = tracker.follow(input.value);
        if !track.feeds_product {
            continue;
        }
        let shape = graph.shape(input.value);
        let mut outputs: Vec<&Port> = graph.outputs().iter().collect();
        outputs.retain(|port| {
            let is_on_track =
                track.values.contains(&port.value) || track.entries.contains(&port.value);
            is_on_track && !track.entries.is_empty() && are_alike(shape, graph.shape(port.value))
        });
        parts.push(Part {
            graph: id,
            input: Some(input),
            outputs,
            shape,
            track,
        });
    }
    let taken = parts.iter().flat_map(|part| &part.outputs);
    let taken: HashSet<ValueId> = taken.map(|port| port.value).collect();
    for output in graph.outputs() {
        if is_real(graph, output.value) && !taken.contains(&output.value) {
            parts.push(Part {
                graph: id,
                input: None,
                outputs: vec![output],
                shape: graph.shape(output.value),
                track: Track {
                    is_second_operand: tracker.follow(output.value).is_second_operand,
                    entries: vec![output.value],
                    ..Track::default()
                },
            });
        }
    }
    parts
}

/// Whether two shapes differ in no more than one axis, which is that of the tokens.
fn are_alike(left: &Shape, right: &Shape) -> bool {
    let Some((left, right)) = left.dims().zip(right.dims()) else {
        return false;
    };
    let sizes = left.iter().zip(right);
    let static_sizes = sizes.filter_map(|(a, b)| a.known().zip(b.known()));
    left.len() == right.len() && static_sizes.filter(|(a, b)| a != b).count() <= 1
}

/// Joins the parts that belong to one cache.
fn join(module: &Module, parts: &[Part]) -> DisjointSets {
    let mut sets = DisjointSets::default();
    let mut unnamed_pairs = Vec::new();
    // For a part and another graph, whether a name has found its counterpart there.
    let mut has_namesake = HashSet::new();
    for (index, part) in parts.iter().enumerate() {
        sets.add();
        for (earlier, other) in parts[..index].iter().enumerate() {
            if other.graph == part.graph {
                // The layers' caches may be stacked into one output.
                if part.input.is_some() && part.shares_output_with(other) {
                    sets.join(index, earlier);
                }
            } else if part.may_go_with(other) && part.shares_name_with(other) {
                sets.join(index, earlier);
                has_namesake.extend([(index, other.graph), (earlier, part.graph)]);
            } else if part.may_go_with(other) {
                unnamed_pairs.push([index, earlier]);
            }
        }
    }
    unnamed_pairs.retain(|&[a, b]| {
        !has_namesake.contains(&(a, parts[b].graph)) && !has_namesake.contains(&(b, parts[a].graph))
    });
    if unnamed_pairs.is_empty() {
        return sets;
    }
    let sharing = SharedWeights::find(module);
    let sources: Vec<_> = parts.iter().map(|it| it.source(module, &sharing)).collect();
    for [a, b] in unnamed_pairs {
        if sources[a].is_some() && sources[a] == sources[b] {
            sets.join(a, b);
        }
    }
    sets
}

impl Part<'_> {
    fn ports(&self) -> impl Iterator<Item = &Port> {
        self.outputs.iter().copied().chain(self.input)
    }

    fn may_go_with(&self, other: &Self) -> bool {
        (self.input.is_some() || other.input.is_some()) && are_alike(self.shape, other.shape)
    }

    fn shares_name_with(&self, other: &Self) -> bool {
        self.ports()
            .any(|own| other.ports().any(|port| port.name == own.name))
    }

    fn shares_output_with(&self, other: &Self) -> bool {
        let mut outputs = self.outputs.iter();
        outputs.any(|own| other.outputs.iter().any(|port| port.value == own.value))
    }

    /// The weights that compute the new entries, as the first of their users.
    fn source(&self, module: &Module, sharing: &SharedWeights) -> Option<ModuleNode> {
        let layer = largest_layer_before(module.graph(self.graph), &self.track.entries)?;
        let users = sharing.users_with(ModuleNode::new(self.graph, layer));
        users.first().copied()
    }
}

/// Of the last layers that some values depend on, the one with the most weights. A smaller one may
/// compute the angles of a rotary embedding.
fn largest_layer_before(graph: &Graph, values: &[ValueId]) -> Option<NodeId> {
    let mut pending = values.to_vec();
    let mut seen = HashSet::new();
    let mut layers = Vec::new();
    while let Some(value) = pending.pop() {
        let Some(node) = graph.producer(value).filter(|node| seen.insert(node.id)) else {
            continue;
        };
        match weight_operands(graph, node).first() {
            Some(weights) if is_weighted(&node.op) => {
                layers.push((weights.tensor(graph, node).len(), node.id));
            }
            _ => pending.extend(computed_operands(graph, node)),
        }
    }
    layers.into_iter().max().map(|(_, layer)| layer)
}
