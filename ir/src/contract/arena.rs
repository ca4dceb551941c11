//! Estimates the arena of a model: how much memory its activations need at once.

use serde::Serialize;

use crate::{Graph, GraphId, Module, Source, ValueId};

/// The peak size of the live activations.
///
/// A runtime adds its kernels' scratch space and its own bookkeeping. For TFLite Micro,
/// [`MicroArena`](crate::tflite::MicroArena) counts those too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Arena {
    pub bytes: u64,
    /// This is false if dynamic dimensions had to be taken as 1.
    pub exact: bool,
}

/// The peak over all signatures, with operators in the order that they are written in.
pub fn arena_bytes(module: &Module) -> Arena {
    let mut liveness = Liveness {
        module,
        peaks: vec![None; module.graphs.len()],
        exact: true,
    };
    let mut bytes = 0;
    for id in module.graph_ids() {
        bytes = bytes.max(liveness.peak(id));
    }
    Arena {
        bytes,
        exact: liveness.exact,
    }
}

struct Liveness<'a> {
    module: &'a Module,
    /// The peak of each graph, once it is known.
    peaks: Vec<Option<u64>>,
    exact: bool,
}

impl Liveness<'_> {
    fn peak(&mut self, id: GraphId) -> u64 {
        if let Some(peak) = self.peaks[id.index()] {
            return peak;
        }
        let peak = self.simulate(self.module.graph(id));
        self.peaks[id.index()] = Some(peak);
        peak
    }

    /// Follows the live bytes through one run of the graph, and returns their peak.
    fn simulate(&mut self, graph: &Graph) -> u64 {
        let mut live = 0;
        let mut uses_left = Vec::new();
        for value in graph.value_ids() {
            uses_left.push(graph.uses(value).len());
            let is_given = matches!(graph.value(value).source, Source::Input | Source::State);
            if is_given && graph.is_used(value) {
                live += self.size(graph, value);
            }
        }

        let mut peak = live;
        for id in graph.schedule() {
            let node = graph.node(id);
            for &result in &node.outputs {
                live += self.size(graph, result);
            }
            // The graphs that a node calls run one after another, on top of what is live here.
            let callees = node.op.graphs().into_iter();
            let callee_peak = callees.map(|callee| self.peak(callee)).max();
            peak = peak.max(live + callee_peak.unwrap_or(0));

            for (_, operand) in node.operands() {
                uses_left[operand.index()] -= 1;
                if uses_left[operand.index()] == 0 {
                    live -= self.freed_size(graph, operand);
                }
            }
            for &result in &node.outputs {
                if uses_left[result.index()] == 0 {
                    live -= self.freed_size(graph, result);
                }
            }
        }
        peak
    }

    /// The bytes that a value gives back after its last use. Outputs and state live to the end.
    fn freed_size(&mut self, graph: &Graph, value: ValueId) -> u64 {
        let is_temporary = matches!(graph.value(value).source, Source::Input | Source::Node(_));
        if !is_temporary || graph.is_output(value) {
            return 0;
        }
        self.size(graph, value)
    }

    fn size(&mut self, graph: &Graph, value: ValueId) -> u64 {
        self.exact &= graph.shape(value).is_static();
        graph.arena_bytes(value)
    }
}
