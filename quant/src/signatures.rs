//! Which signature each sample is for, and which signatures have no samples.

use tflc_ir::{Graph, GraphId, Module};
use tflc_runtime::Samples;

use crate::entry;
use crate::roles::{is_real, is_weighted};

/// The graph that a sample is to be run in.
pub fn graph_of_sample(module: &Module, samples: &dyn Samples, index: usize) -> GraphId {
    let key = samples.signature(index);
    let named = module.signatures.iter().find(|it| Some(&*it.key) == key);
    named.map_or_else(|| entry(module), |signature| signature.graph)
}

/// The graphs that any of the samples is for, in the order of their ids.
pub(crate) fn sampled_graphs(module: &Module, samples: &dyn Samples) -> Vec<GraphId> {
    let mut graphs: Vec<GraphId> = (0..samples.len())
        .map(|index| graph_of_sample(module, samples, index))
        .collect();
    graphs.sort();
    graphs.dedup();
    graphs
}

/// The key of the first signature that enters a graph, if the model has several such graphs.
pub(crate) fn distinguishing_key(module: &Module, graph: GraphId) -> Option<&str> {
    if module.signature_graphs().len() < 2 {
        return None;
    }
    let signature = module.signatures.iter().find(|it| it.graph == graph)?;
    Some(&signature.key)
}

/// A signature that calibration has not run, though it has something to measure.
#[derive(Debug, Clone)]
pub struct Unsampled {
    pub key: String,
    /// How to give it samples, or to do without it.
    pub advice: String,
}

/// `from_ranges` says that the calibration is that of statistics files.
pub(crate) fn unsampled(module: &Module, sampled: &[GraphId], from_ranges: bool) -> Vec<Unsampled> {
    let mut selection = Vec::new();
    for &graph in sampled {
        let key = distinguishing_key(module, graph);
        selection.extend(key.map(|key| format!("--signature {}", key.escape_debug())));
    }
    let mut found = Vec::new();
    for id in module.signature_graphs() {
        let graph = module.graph(id);
        if sampled.contains(&id) || !needs_samples(graph) {
            continue;
        }
        let Some(key) = distinguishing_key(module, id) else {
            continue;
        };
        let key = key.escape_debug().to_string();
        let flag = format!("--calibration {key}=PATH");
        let content = describe_inputs(graph);
        let mut advice = if from_ranges {
            format!("run `tflc calibrate` with {flag}, {content}, and add its file to --ranges")
        } else {
            format!("add {flag}, {content}")
        };
        if !selection.is_empty() {
            advice += &format!(", or convert the rest alone with {}", selection.join(" "));
        }
        found.push(Unsampled { key, advice });
    }
    found
}

fn needs_samples(graph: &Graph) -> bool {
    let mut inputs = graph.inputs().iter();
    inputs.any(|port| is_real(graph, port.value)) || graph.nodes().any(|it| is_weighted(&it.op))
}

fn describe_inputs(graph: &Graph) -> String {
    let mut inputs = Vec::new();
    for port in graph.inputs() {
        inputs.push(format!("`{}`", port.name.escape_debug()));
    }
    if inputs.is_empty() {
        return "where PATH is an empty .npz".into();
    }
    format!("where PATH holds samples of {}", inputs.join(" and "))
}
