//! Divides a graph between XNNPACK and LiteRT's own kernels.

use std::collections::BTreeSet;

use super::forms::is_unpacked_constant;
use super::{Refusal, refusal};
use crate::contract::Site;
use crate::{DType, Graph, Node, NodeId, Op};

/// Where the nodes of one graph run.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The nodes that XNNPACK declines, in the order of execution.
    pub declined: Vec<(NodeId, Refusal)>,
    /// The number of separate pieces in which XNNPACK gets the other nodes.
    pub partitions: usize,
}

impl Placement {
    pub fn of(graph: &Graph) -> Self {
        let order = graph.schedule();
        let mut declined = Vec::new();
        let mut is_taken = vec![true; graph.node_slots()];
        for &id in &order {
            if let Some(refusal) = refusal_in_graph(graph, graph.node(id)) {
                declined.push((id, refusal));
                is_taken[id.index()] = false;
            }
        }
        Self {
            declined,
            partitions: count_partitions(graph, &order, &is_taken),
        }
    }
}

/// Stored weights and the handles of variables go where their readers go.
fn refusal_in_graph(graph: &Graph, node: &Node) -> Option<Refusal> {
    let own = refusal(Site { graph, node });
    let [result] = node.outputs[..] else {
        return own;
    };
    let mut readers_decline = graph.uses(result).iter().map(|at| {
        let node = graph.node(at.node);
        refusal(Site { graph, node }).is_some()
    });
    let is_left_behind = if is_unpacked_constant(graph, result) {
        readers_decline.any(|declines| declines)
    } else if matches!(node.op, Op::VarHandle { .. }) {
        readers_decline.all(|declines| declines)
    } else {
        return own;
    };
    is_left_behind.then_some(Refusal::Form("an operand of a declined operator"))
}

/// LiteRT runs the graph in rounds, which belong to XNNPACK and to its own kernels in turn. Each
/// node goes into the earliest round of its kind (`PartitionGraphIntoIndependentNodeSubsets` in
/// `tflite/graph_info.cc`).
fn count_partitions(graph: &Graph, order: &[NodeId], is_taken: &[bool]) -> usize {
    let Some(first) = order.first() else {
        return 0;
    };
    let starts_in_xnnpack = is_taken[first.index()];
    let mut rounds = vec![0_usize; graph.node_slots()];
    let mut round_of_last_effect = 0;
    let mut partitions = BTreeSet::new();
    for &id in order {
        let node = graph.node(id);
        let producers = node.inputs.iter().filter_map(|&it| graph.producer(it));
        let latest = producers.map(|producer| rounds[producer.id.index()]).max();
        let mut round = latest.unwrap_or(0);
        let keeps_its_order = may_have_effect(Site { graph, node });
        if keeps_its_order {
            round = round.max(round_of_last_effect);
        }
        let is_round_of_xnnpack = round.is_multiple_of(2) == starts_in_xnnpack;
        if is_round_of_xnnpack != is_taken[id.index()] {
            round += 1;
        }
        rounds[id.index()] = round;
        if keeps_its_order {
            round_of_last_effect = round;
        }
        if is_taken[id.index()] {
            partitions.insert(round);
        }
    }
    partitions.len()
}

fn may_have_effect(site: Site) -> bool {
    let mut values = site.values();
    !site.op().graphs().is_empty() || values.any(|it| site.graph.dtype(it) == DType::Resource)
}
