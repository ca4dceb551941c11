//! Works out the entry points to convert, from the user's options and the model's signatures.
//!
//! An entry point says where the graph is cut: which tensors become inputs, which are pinned to
//! constants, and which become outputs. Each becomes one signature of the `.tflite` file.

use std::collections::HashSet;

use tflc_ir::Shape;
use tflc_schema::tensorflow::tensor_info::Encoding;
use tflc_schema::tensorflow::{MetaGraphDef, SignatureDef, TensorInfoEntry};

use super::graph::{Body, Edge, likely_outputs};
use super::signature_defs::{NamedSignature, ensure_distinct, select_signatures};
use super::{inputs, proto};
use crate::frontend::names::did_you_mean;
use crate::frontend::{ImportError, ImportOptions, ensure_one_entry};

type Result<T> = std::result::Result<T, ImportError>;

pub(super) struct Entry {
    pub key: String,
    pub feeds: Vec<Feed>,
    pub pinned: Vec<PinnedTensor>,
    pub outputs: Vec<Output>,
    /// Whether neither the user nor a signature named the outputs.
    pub has_guessed_outputs: bool,
}

/// A tensor that becomes an input.
pub(super) struct Feed {
    pub name: String,
    pub edge: Edge,
    pub requested_shape: Option<Shape>,
    pub signature_shape: Shape,
    /// Whether it stays an input even if nothing reads it.
    pub is_required: bool,
}

/// A tensor that `--constant` replaces.
pub(super) struct PinnedTensor {
    pub name: String,
    pub edge: Edge,
    pub value: serde_json::Value,
}

pub(super) struct Output {
    pub name: String,
    pub edge: Edge,
}

impl Entry {
    /// The edges that the translation does not look behind.
    pub fn cuts(&self) -> impl Iterator<Item = Edge> + '_ {
        let fed = self.feeds.iter().map(|feed| feed.edge);
        fed.chain(self.pinned.iter().map(|pinned| pinned.edge))
    }

    pub fn required_inputs(&self) -> HashSet<&str> {
        let required = self.feeds.iter().filter(|feed| feed.is_required);
        required.map(|feed| &*feed.name).collect()
    }
}

impl Feed {
    /// An input that the outputs depend on, but that neither the user nor a signature names.
    pub fn implicit(body: &Body, edge: Edge) -> Self {
        Self {
            name: body.edge_name(edge),
            edge,
            requested_shape: None,
            signature_shape: Shape::UNRANKED,
            is_required: false,
        }
    }
}

pub(super) fn entries(
    meta: &MetaGraphDef,
    body: &Body,
    options: &ImportOptions,
) -> Result<Vec<Entry>> {
    ensure_one_entry(options)?;
    ensure_distinct("output", &options.outputs)?;
    let signatures = select_signatures(meta, options)?;
    let resolver = Resolver {
        body,
        options,
        signatures: &signatures,
    };
    signatures
        .iter()
        .map(|&signature| resolver.entry(signature))
        .collect()
}

#[derive(Clone, Copy)]
enum Side {
    Inputs,
    Outputs,
}

impl Side {
    fn of(self, signature: &SignatureDef) -> &[TensorInfoEntry] {
        match self {
            Self::Inputs => &signature.inputs,
            Self::Outputs => &signature.outputs,
        }
    }

    fn find<'a>(self, signature: &'a SignatureDef, key: &str) -> Option<&'a TensorInfoEntry> {
        self.of(signature).iter().find(|tensor| tensor.key == key)
    }
}

/// Resolves the names in the options and the signatures to edges of the graph.
struct Resolver<'a> {
    body: &'a Body<'a>,
    options: &'a ImportOptions,
    signatures: &'a [NamedSignature<'a>],
}

impl Resolver<'_> {
    fn entry(&self, NamedSignature { key, def }: NamedSignature) -> Result<Entry> {
        let mut entry = Entry {
            key: key.to_owned(),
            feeds: self.requested_feeds(def)?,
            pinned: self.pinned_tensors(def)?,
            outputs: Vec::new(),
            has_guessed_outputs: self.options.outputs.is_empty() && def.outputs.is_empty(),
        };
        let mut cuts = HashSet::new();
        for edge in entry.cuts() {
            if !cuts.insert(edge) {
                let name = self.body.edge_name(edge);
                let cause = format!("`{name}` is named twice among the inputs and constants");
                return Err(ImportError::invalid(cause));
            }
        }

        // A signature keeps its unused inputs, unless the user cuts the graph at other nodes.
        let mut requested = entry
            .feeds
            .iter()
            .map(|feed| &feed.name)
            .chain(&self.options.outputs);
        let keeps_interface = requested.all(|name| {
            Side::Inputs.find(def, name).is_some() || Side::Outputs.find(def, name).is_some()
        });
        for input in sorted_by_key(&def.inputs) {
            let edge = self.edge_of(input)?;
            if cuts.insert(edge) {
                entry.feeds.push(Feed {
                    name: input.key.clone(),
                    edge,
                    requested_shape: None,
                    signature_shape: signature_shape(input),
                    is_required: keeps_interface,
                });
            }
        }

        entry.outputs = self.outputs(def, &cuts)?;
        let output_edges: Vec<_> = entry.outputs.iter().map(|output| output.edge).collect();
        for edge in inputs::unfed_inputs(self.body, &output_edges, &cuts) {
            entry.feeds.push(Feed::implicit(self.body, edge));
        }
        Ok(entry)
    }

    fn requested_feeds(&self, def: &SignatureDef) -> Result<Vec<Feed>> {
        let mut feeds = Vec::new();
        for input in &self.options.inputs {
            if let Some(edge) = self.resolve(&input.name, def, Side::Inputs)? {
                let in_signature = Side::Inputs.find(def, &input.name);
                feeds.push(Feed {
                    name: input.name.clone(),
                    edge,
                    requested_shape: input.requested_shape(),
                    signature_shape: in_signature.map_or(Shape::UNRANKED, signature_shape),
                    is_required: true,
                });
            }
        }
        Ok(feeds)
    }

    fn pinned_tensors(&self, def: &SignatureDef) -> Result<Vec<PinnedTensor>> {
        let mut pinned = Vec::new();
        for (name, value) in &self.options.constants {
            if let Some(edge) = self.resolve(name, def, Side::Inputs)? {
                pinned.push(PinnedTensor {
                    name: name.clone(),
                    edge,
                    value: value.clone(),
                });
            }
        }
        Ok(pinned)
    }

    /// The outputs that the user names, or else those of the signature, or else a guess.
    fn outputs(&self, def: &SignatureDef, cuts: &HashSet<Edge>) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for name in &self.options.outputs {
            if let Some(edge) = self.resolve(name, def, Side::Outputs)? {
                outputs.push(Output {
                    name: name.clone(),
                    edge,
                });
            }
        }
        if outputs.is_empty() {
            for output in sorted_by_key(&def.outputs) {
                let edge = self.edge_of(output)?;
                outputs.push(Output {
                    name: output.key.clone(),
                    edge,
                });
            }
        }
        // A signature with inputs but no outputs exists for its side effects, so it gets no guess.
        if outputs.is_empty() && def.inputs.is_empty() {
            let guesses = likely_outputs(self.body, |node| {
                inputs::must_be_fed(self.body, node) || cuts.contains(&Edge::first_of(node))
            });
            for edge in guesses {
                outputs.push(Output {
                    name: self.body.edge_name(edge),
                    edge,
                });
            }
        }
        if outputs.is_empty() {
            let error = ImportError::invalid("the graph has no outputs");
            return Err(error.with_help("name them with --output-node"));
        }
        Ok(outputs)
    }

    /// Resolves a signature key or a tensor's name. Returns `None` for another signature's key.
    fn resolve(&self, name: &str, def: &SignatureDef, side: Side) -> Result<Option<Edge>> {
        if let Some(tensor) = side.find(def, name) {
            return Ok(Some(self.edge_of(tensor)?));
        }
        let all_tensors = self
            .signatures
            .iter()
            .flat_map(|signature| side.of(signature.def));
        let all_keys: Vec<&str> = all_tensors.map(|tensor| &*tensor.key).collect();
        if all_keys.contains(&name) {
            return Ok(None);
        }
        if let Some(edge) = self.body.edge(name) {
            return Ok(Some(edge));
        }
        let help = did_you_mean(name, all_keys.into_iter().chain(self.body.names()))
            .unwrap_or("`tflc inspect` lists the inputs and likely outputs".to_owned());
        Err(ImportError::invalid(format!("the graph has no node `{name}`")).with_help(help))
    }

    /// The edge for one of a signature's inputs or outputs.
    fn edge_of(&self, tensor: &TensorInfoEntry) -> Result<Edge> {
        let key = &tensor.key;
        let encoding = tensor
            .value
            .as_ref()
            .and_then(|info| info.encoding.as_ref());
        let Some(Encoding::Name(name)) = encoding else {
            let error = ImportError::invalid(format!(
                "the signature's `{key}` is no dense, sparse or ragged tensor"
            ));
            return Err(error.with_help("export a signature of dense tensors"));
        };
        self.body.edge(name).ok_or_else(|| {
            let cause = format!("the signature's `{key}` is `{name}`, which is not in the graph");
            ImportError::invalid(cause)
        })
    }
}

/// A protobuf map has no order, so this sorts by key, with `output_2` before `output_10`.
fn sorted_by_key(tensors: &[TensorInfoEntry]) -> Vec<&TensorInfoEntry> {
    let mut sorted: Vec<_> = tensors.iter().collect();
    sorted.sort_by_key(|tensor| {
        let stem = tensor.key.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem, tensor.key.len(), &tensor.key)
    });
    sorted.dedup_by_key(|tensor| &tensor.key);
    sorted
}

fn signature_shape(tensor: &TensorInfoEntry) -> Shape {
    let shape = tensor
        .value
        .as_ref()
        .and_then(|info| info.tensor_shape.as_ref());
    shape.map_or(Shape::UNRANKED, proto::shape)
}
