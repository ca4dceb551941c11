//! Works out where the graph is cut: which tensors become inputs, constants and outputs.

use std::collections::HashSet;

use tflc_ir::Shape;
use tflc_schema::onnx::{GraphProto, ValueInfoProto};

use crate::frontend::names::did_you_mean;
use crate::frontend::{ImportError, ImportOptions};

type Result<T> = std::result::Result<T, ImportError>;

pub const SIGNATURE_KEY: &str = "serving_default";

pub struct Entry<'m> {
    pub feeds: Vec<Feed<'m>>,
    pub pinned: Vec<Pinned<'m>>,
    pub outputs: Vec<Port<'m>>,
}

#[derive(Clone, Copy)]
pub struct Port<'m> {
    /// The name that the user gave, which may be a node's.
    pub key: &'m str,
    pub tensor: &'m str,
}

/// A tensor that becomes an input.
pub struct Feed<'m> {
    pub port: Port<'m>,
    pub requested_shape: Option<Shape>,
    /// Whether it stays an input even if nothing reads it.
    pub is_required: bool,
}

/// A tensor that `--constant` replaces.
pub struct Pinned<'m> {
    pub port: Port<'m>,
    pub value: &'m serde_json::Value,
}

impl<'m> Port<'m> {
    fn of(info: &'m ValueInfoProto) -> Self {
        Self {
            key: &info.name,
            tensor: &info.name,
        }
    }
}

impl<'m> Entry<'m> {
    pub fn new(graph: &'m GraphProto, options: &'m ImportOptions) -> Result<Self> {
        reject_foreign_options(options)?;
        let mut entry = Self {
            feeds: Vec::new(),
            pinned: Vec::new(),
            outputs: outputs(graph, options)?,
        };
        for input in &options.inputs {
            entry.feeds.push(Feed {
                port: resolve(graph, &input.name)?,
                requested_shape: input.requested_shape(),
                is_required: true,
            });
        }
        for (name, value) in &options.constants {
            let port = resolve(graph, name)?;
            entry.pinned.push(Pinned { port, value });
        }
        let mut cuts = HashSet::new();
        for name in entry.cuts() {
            if !cuts.insert(name) {
                let cause = format!("`{name}` is named twice among the inputs and constants");
                return Err(ImportError::invalid(cause));
            }
        }

        // The model keeps its unused inputs, unless the user cuts the graph at other tensors.
        let keeps_interface = cuts.iter().all(|name| is_among(&graph.input, name))
            && (options.outputs.is_empty() || entry.has_only_outputs_of(graph));
        for input in true_inputs(graph) {
            if cuts.insert(&input.name) {
                entry.feeds.push(Feed {
                    port: Port::of(input),
                    requested_shape: None,
                    is_required: keeps_interface,
                });
            }
        }
        Ok(entry)
    }

    /// The tensors that the translation does not look behind.
    pub fn cuts(&self) -> impl Iterator<Item = &'m str> {
        let fed = self.feeds.iter().map(|feed| feed.port.tensor);
        fed.chain(self.pinned.iter().map(|pinned| pinned.port.tensor))
    }

    pub fn required_inputs(&self) -> HashSet<&'m str> {
        let required = self.feeds.iter().filter(|feed| feed.is_required);
        required.map(|feed| feed.port.key).collect()
    }

    fn has_only_outputs_of(&self, graph: &GraphProto) -> bool {
        let mut outputs = self.outputs.iter();
        outputs.all(|output| is_among(&graph.output, output.tensor))
    }
}

/// The inputs that have no initializer. Older exporters list all weights as inputs too.
pub fn true_inputs(graph: &GraphProto) -> Vec<&ValueInfoProto> {
    let weights: HashSet<_> = graph.initializer.iter().map(|one| &one.name).collect();
    let inputs = graph.input.iter();
    inputs
        .filter(|input| !weights.contains(&input.name))
        .collect()
}

fn is_among(values: &[ValueInfoProto], name: &str) -> bool {
    values.iter().any(|value| value.name == name)
}

fn reject_foreign_options(options: &ImportOptions) -> Result<()> {
    let flag = if options.checkpoint.is_some() {
        "--checkpoint"
    } else if !options.tags.is_empty() {
        "--tags"
    } else if options.signatures.iter().any(|key| key != SIGNATURE_KEY) {
        "--signature"
    } else {
        return Ok(());
    };
    let cause =
        format!("an ONNX model has its own weights, and the one signature `{SIGNATURE_KEY}`");
    Err(ImportError::invalid(cause).with_help(format!("leave out {flag}")))
}

fn outputs<'m>(graph: &'m GraphProto, options: &'m ImportOptions) -> Result<Vec<Port<'m>>> {
    let mut outputs = Vec::new();
    let mut keys = HashSet::new();
    for name in &options.outputs {
        if !keys.insert(name) {
            let cause = format!("the output `{name}` is named twice");
            return Err(ImportError::invalid(cause));
        }
        outputs.push(resolve(graph, name)?);
    }
    if outputs.is_empty() {
        for output in &graph.output {
            if keys.insert(&output.name) {
                outputs.push(Port::of(output));
            }
        }
    }
    if outputs.is_empty() {
        let error = ImportError::invalid("the graph has no outputs");
        return Err(error.with_help("name them with --output-node"));
    }
    Ok(outputs)
}

/// Finds a tensor by its own name, or as the result `node` or `node:1` of a node.
fn resolve<'m>(graph: &'m GraphProto, key: &'m str) -> Result<Port<'m>> {
    if let Some(tensor) = tensor_names(graph).find(|&name| name == key) {
        return Ok(Port { key, tensor });
    }
    if let Some(tensor) = result_of_node(graph, key) {
        return Ok(Port { key, tensor });
    }
    let node_names = graph.node.iter().map(|node| &*node.name);
    let help = did_you_mean(key, tensor_names(graph).chain(node_names))
        .unwrap_or("`tflc inspect` lists the inputs and outputs".to_owned());
    let cause = format!("the graph has no tensor or node `{key}`");
    Err(ImportError::invalid(cause).with_help(help))
}

fn tensor_names(graph: &GraphProto) -> impl Iterator<Item = &str> {
    let inputs = graph.input.iter().map(|input| &input.name);
    let weights = graph.initializer.iter().map(|tensor| &tensor.name);
    let results = graph.node.iter().flat_map(|node| &node.output);
    inputs.chain(weights).chain(results).map(String::as_str)
}

fn result_of_node<'m>(graph: &'m GraphProto, key: &str) -> Option<&'m str> {
    if let Some(node) = graph.node.iter().find(|node| node.name == key) {
        return Some(node.output.first()?);
    }
    let (name, position) = key.rsplit_once(':')?;
    let node = graph.node.iter().find(|node| node.name == name)?;
    Some(node.output.get(position.parse::<usize>().ok()?)?)
}
