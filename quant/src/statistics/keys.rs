//! The names under which saved statistics list a module's values.
//!
//! Ids change with the release and the target, but the names of the source model's nodes do not.

use crate::roles::scheduled;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use tflc_ir::op::Lstm;
use tflc_ir::{DType, Graph, GraphId, Module, Node, Op, ValueId};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Key {
    graph: String,
    /// The last source node that went into the value, which is the one whose result it is.
    name: String,
    /// Tells apart the values that share a name, as in `MUL 2 of 3`. If a node is lowered in
    /// another way, none of its keys match.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    part: String,
}

impl Key {
    /// The same value in a graph of another name.
    pub(super) fn in_graph(&self, name: &str) -> Self {
        Self {
            graph: name.into(),
            ..self.clone()
        }
    }

    /// A fused LSTM's result and cell state share a name, so their keys always name the operator.
    pub(super) fn is_of_fused_lstm(&self) -> bool {
        self.part.starts_with(Op::Lstm(Default::default()).name())
    }
}

/// A value, and the key under which its statistics are saved.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyedValue {
    pub graph: GraphId,
    pub value: ValueId,
    pub key: Key,
}

/// A float value that calibration can observe.
struct Observable<'a> {
    graph: GraphId,
    value: ValueId,
    name: &'a str,
    /// The name of the operator that computes it, or `input`.
    source: &'a str,
}

/// The keys of all values that calibration can observe, in the order of the values' ids.
pub(super) fn keys(module: &Module) -> Vec<KeyedValue> {
    keys_among(module, module.graph_ids())
}

/// The keys that the values of these graphs would have in a module without the others.
pub(super) fn keys_among(
    module: &Module,
    graphs: impl IntoIterator<Item = GraphId>,
) -> Vec<KeyedValue> {
    let mut by_name: HashMap<(&str, &str), Vec<Observable>> = HashMap::new();
    for id in graphs {
        let graph = module.graph(id);
        for value in observable_values(id, graph) {
            let names = (&*graph.name, value.name);
            by_name.entry(names).or_default().push(value);
        }
    }
    let mut keys = Vec::new();
    for ((graph_name, name), values) in by_name {
        for (index, value) in values.iter().enumerate() {
            let part = match values.len() {
                1 => String::new(),
                count => format!("{} {} of {count}", value.source, index + 1),
            };
            keys.push(KeyedValue {
                graph: value.graph,
                value: value.value,
                key: Key {
                    graph: graph_name.into(),
                    name: name.into(),
                    part,
                },
            });
        }
    }
    keys.sort();
    keys
}

/// The float values of a graph in the order of execution.
fn observable_values(id: GraphId, graph: &Graph) -> Vec<Observable<'_>> {
    let mut values = Vec::new();
    for port in graph.inputs() {
        values.push(Observable {
            graph: id,
            value: port.value,
            name: &port.name,
            source: "input",
        });
    }
    for node in scheduled(graph) {
        for value in node.outputs.iter().copied().chain(cell_state(node)) {
            values.push(Observable {
                graph: id,
                value,
                name: node.origin.names().last().map_or("", |name| name),
                source: node.op.name(),
            });
        }
    }
    let mut seen = HashSet::new();
    values.retain(|it| graph.dtype(it.value) == DType::F32 && seen.insert(it.value));
    values
}

fn cell_state(node: &Node) -> Option<ValueId> {
    match node.op {
        Op::Lstm(_) => node.input(Lstm::CELL_STATE),
        _ => None,
    }
}
