//! A whole model: graphs, the signatures that enter them, and metadata.

use bytes::Bytes;

use crate::{Graph, GraphId, Op, Signature};

/// The first graph is the main one. Control-flow operators refer to the others by id.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub graphs: Vec<Graph>,
    pub signatures: Vec<Signature>,
    /// The name and the bytes of each metadata entry. They are carried from file to file.
    pub metadata: Vec<(String, Bytes)>,
}

impl Module {
    /// A module of one graph, under the default signature.
    pub fn single(graph: Graph) -> Self {
        Self {
            graphs: vec![graph],
            signatures: vec![Signature::new(Signature::DEFAULT_KEY, GraphId::MAIN)],
            metadata: Vec::new(),
        }
    }

    pub fn graph(&self, id: GraphId) -> &Graph {
        &self.graphs[id.index()]
    }

    pub fn graph_mut(&mut self, id: GraphId) -> &mut Graph {
        &mut self.graphs[id.index()]
    }

    pub fn graph_ids(&self) -> impl Iterator<Item = GraphId> + use<> {
        (0..self.graphs.len() as u32).map(GraphId)
    }

    /// The bytes of the metadata entry of this name.
    pub fn metadata_entry(&self, name: &str) -> Option<&Bytes> {
        let (_, bytes) = self.metadata.iter().find(|(other, _)| other == name)?;
        Some(bytes)
    }

    /// Adds a metadata entry, in place of any of the same name.
    pub fn set_metadata_entry(&mut self, name: &str, bytes: impl Into<Bytes>) {
        self.metadata.retain(|(other, _)| other != name);
        self.metadata.push((name.into(), bytes.into()));
    }

    /// The graphs that signatures enter, each once. Signatures of one function share a graph.
    pub fn signature_graphs(&self) -> Vec<GraphId> {
        let mut graphs: Vec<_> = self.signatures.iter().map(|entry| entry.graph).collect();
        graphs.sort();
        graphs.dedup();
        graphs
    }

    /// Whether one run can change what the next computes, through a variable or an LSTM's state.
    pub fn keeps_state(&self) -> bool {
        let mut nodes = self.graphs.iter().flat_map(Graph::nodes);
        nodes.any(|node| match &node.op {
            Op::Lstm(lstm) => !lstm.starts_from_zero,
            Op::AssignVariable => true,
            _ => false,
        })
    }

    pub fn add_graph(&mut self, graph: Graph) -> GraphId {
        let id = GraphId(self.graphs.len() as u32);
        self.graphs.push(graph);
        id
    }

    /// Prunes every graph, and drops those that neither the main graph nor a signature reaches.
    ///
    /// The ids of the remaining graphs change.
    pub fn prune(&mut self) {
        for graph in &mut self.graphs {
            graph.prune();
        }
        let reached = self.reachable_graphs();
        // Nothing refers to a dropped graph, so its new id does not matter.
        let mut new_ids = vec![GraphId::MAIN; self.graphs.len()];
        for (index, graph) in std::mem::take(&mut self.graphs).into_iter().enumerate() {
            if reached[index] {
                new_ids[index] = self.add_graph(graph);
            }
        }
        self.renumber(|old| new_ids[old.index()]);
    }

    /// Swaps a graph with the main one.
    pub fn make_main(&mut self, id: GraphId) {
        self.graphs.swap(GraphId::MAIN.index(), id.index());
        let mut new_ids: Vec<GraphId> = self.graph_ids().collect();
        new_ids.swap(GraphId::MAIN.index(), id.index());
        self.renumber(|old| new_ids[old.index()]);
    }

    /// Names a graph's ports after the keys of the first signature that enters it.
    ///
    /// Does nothing if some signature still uses the present names.
    pub fn name_ports_after_keys(&mut self, id: GraphId) {
        let mut entering = self.signatures.iter().filter(|entry| entry.graph == id);
        if entering.clone().any(|entry| entry.own_keys.is_none()) {
            return;
        }
        let Some(first) = entering.next() else {
            return;
        };
        let graph = &mut self.graphs[id.index()];
        let keys = first.keys(graph);
        for key in keys.inputs {
            graph.rename_input(key.port, key.name);
        }
        for key in keys.outputs {
            graph.rename_output(key.port, key.name);
        }
    }

    /// Updates every mention of a graph, after graphs have moved.
    fn renumber(&mut self, new_id: impl Fn(GraphId) -> GraphId) {
        for signature in &mut self.signatures {
            signature.graph = new_id(signature.graph);
        }
        for graph in &mut self.graphs {
            let callers = graph.nodes().filter(|node| !node.op.graphs().is_empty());
            let callers: Vec<_> = callers.map(|node| node.id).collect();
            for id in callers {
                let op = graph.node(id).op.with_graphs(&new_id);
                graph.set_op(id, op);
            }
        }
    }

    /// For each graph, whether it is the main one, a signature's, or called from one of those.
    fn reachable_graphs(&self) -> Vec<bool> {
        let mut reached = vec![false; self.graphs.len()];
        let mut pending = self.signature_graphs();
        if !self.graphs.is_empty() {
            pending.push(GraphId::MAIN);
        }
        while let Some(id) = pending.pop() {
            if reached[id.index()] {
                continue;
            }
            reached[id.index()] = true;
            for node in self.graph(id).nodes() {
                pending.extend(node.op.graphs());
            }
        }
        reached
    }
}
