//! Finds an order of a graph's nodes with a low peak of live activations.
//!
//! The live bytes depend only on the set of nodes that have run, so the best order is a shortest
//! path through those sets. This is a beam search along it: after each step it keeps the sets with
//! the lowest peak so far. It is exact if the beam has room for all sets.

use std::collections::HashSet;
use std::rc::Rc;

use tflc_ir::{Graph, NodeId, Source, ValueId};

/// The search takes time in the beam's width times the square of the number of nodes, at worst.
const WORK: usize = 1 << 25;
const MAX_WIDTH: usize = 128;

/// An order with a lower peak than the present one has, if the search finds one.
///
/// Nodes that have effects or state keep their order among themselves.
pub fn with_lower_peak(graph: &Graph) -> Option<Vec<NodeId>> {
    let schedule = graph.schedule();
    let width = (WORK / schedule.len().max(1) / schedule.len().max(1)).min(MAX_WIDTH);
    if width == 0 {
        return None;
    }
    let search = Search::new(graph, &schedule);
    let mut present = search.start();
    for &node in &schedule {
        present = search.advance(&present, search.step(&present, node));
    }

    let mut beam = vec![search.start()];
    for _ in &schedule {
        beam = search.extend(&beam, present.peak, width);
    }
    Some(beam.into_iter().next()?.order)
}

/// The state after some nodes have run.
struct Prefix {
    order: Vec<NodeId>,
    /// Whether each node has run.
    has_run: Rc<[bool]>,
    /// The nodes that can run next.
    ready: Vec<NodeId>,
    live_bytes: u64,
    peak: u64,
}

/// The outcome of running one more node. The fields are in the order of their importance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    peak: u64,
    live_bytes: u64,
    node: NodeId,
}

struct Search<'a> {
    graph: &'a Graph,
    predecessors: Vec<Vec<NodeId>>,
    successors: Vec<Vec<NodeId>>,
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph, schedule: &[NodeId]) -> Self {
        let mut predecessors = vec![Vec::new(); graph.node_slots()];
        let mut successors = predecessors.clone();
        let mut last_impure = None;
        for &id in schedule {
            let node = graph.node(id);
            let producers = node
                .inputs
                .iter()
                .filter_map(|&input| graph.producer(input));
            let mut earlier: Vec<NodeId> = producers.map(|producer| producer.id).collect();
            if !node.op.is_pure() {
                earlier.extend(last_impure.replace(id));
            }
            earlier.sort();
            earlier.dedup();
            for predecessor in &earlier {
                successors[predecessor.index()].push(id);
            }
            predecessors[id.index()] = earlier;
        }
        Self {
            graph,
            predecessors,
            successors,
        }
    }

    fn start(&self) -> Prefix {
        let nodes = self.graph.nodes().map(|node| node.id);
        let ready = nodes.filter(|id| self.predecessors[id.index()].is_empty());
        let inputs = self.graph.inputs().iter();
        let used_inputs = inputs.filter(|port| self.graph.is_used(port.value));
        let live_bytes = used_inputs.map(|port| self.bytes(port.value)).sum();
        Prefix {
            order: Vec::new(),
            has_run: vec![false; self.graph.node_slots()].into(),
            ready: ready.collect(),
            live_bytes,
            peak: live_bytes,
        }
    }

    /// The best prefixes that are one node longer and stay under `limit`, best first.
    fn extend(&self, beam: &[Prefix], limit: u64, width: usize) -> Vec<Prefix> {
        let mut steps = Vec::new();
        for (index, prefix) in beam.iter().enumerate() {
            for &node in &prefix.ready {
                steps.push((self.step(prefix, node), index));
            }
        }
        steps.sort_unstable();

        let mut seen = HashSet::new();
        let mut extended = Vec::new();
        for (step, index) in steps {
            if step.peak >= limit || extended.len() == width {
                break;
            }
            let prefix = self.advance(&beam[index], step);
            if seen.insert(Rc::clone(&prefix.has_run)) {
                extended.push(prefix);
            }
        }
        extended
    }

    fn step(&self, prefix: &Prefix, id: NodeId) -> Step {
        let node = self.graph.node(id);
        let results: u64 = node.outputs.iter().map(|&result| self.bytes(result)).sum();
        let while_running = prefix.live_bytes + results;

        let mut touched: Vec<ValueId> = node.inputs.iter().chain(&node.outputs).copied().collect();
        touched.sort();
        touched.dedup();
        let mut live_bytes = while_running;
        for value in touched {
            let bytes = self.bytes(value);
            let mut users = self.graph.uses(value).iter().map(|at| at.node);
            if bytes > 0
                && !self.graph.is_output(value)
                && users.all(|user| user == id || prefix.has_run[user.index()])
            {
                live_bytes -= bytes;
            }
        }
        Step {
            peak: prefix.peak.max(while_running),
            live_bytes,
            node: id,
        }
    }

    fn advance(&self, prefix: &Prefix, step: Step) -> Prefix {
        let mut has_run = prefix.has_run.to_vec();
        has_run[step.node.index()] = true;
        let mut ready = prefix.ready.clone();
        ready.retain(|&node| node != step.node);
        for &successor in &self.successors[step.node.index()] {
            let mut predecessors = self.predecessors[successor.index()].iter();
            if predecessors.all(|node| has_run[node.index()]) {
                ready.push(successor);
            }
        }
        Prefix {
            order: [&prefix.order[..], &[step.node]].concat(),
            has_run: has_run.into(),
            ready,
            live_bytes: step.live_bytes,
            peak: step.peak,
        }
    }

    /// Constants and state take no room among the activations.
    fn bytes(&self, value: ValueId) -> u64 {
        match self.graph.value(value).source {
            Source::Input | Source::Node(_) => self.graph.arena_bytes(value),
            _ => 0,
        }
    }
}
