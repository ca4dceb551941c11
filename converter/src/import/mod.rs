//! Reads TensorFlow models and translates them to TFLite operators.
//!
//! `read` decodes the file, `entry` decides where the graph is entered and left, and `walk` translates what lies
//! between, leaving each stateless operator to [`crate::lower`].

mod checkpoint;
mod checksum;
mod declared;
mod entry;
mod error;
mod graph;
mod literal;
mod lstm;
mod options;
pub mod proto;
mod read;
mod setup;
mod survey;
mod trim;
mod walk;

use std::collections::HashSet;
use std::rc::Rc;

use entry::Entry;
pub use error::{Blocker, ImportError};
use graph::Body;
pub use options::{ImportOptions, InputSpec};
pub use read::{ModelFile, TensorFlowModel, open, parse};
pub use survey::{Survey, SurveyedSignature, SurveyedTensor, survey};
use tflc_ir::{Graph, Module};
use walk::Translation;

const LSTM_NOTE: &str = "a fused LSTM keeps its state between calls: reset the interpreter's variables before each \
    new sequence, or convert with --keep-lstm-loops";

pub struct Imported {
    pub module: Module,
    /// What the user should know of the choices that were made for them.
    pub notes: Vec<String>,
}

/// Translates the part of `model` that `options` picks, or reports every node that prevents it.
pub fn import(model: &TensorFlowModel, options: &ImportOptions) -> Result<Imported, ImportError> {
    match translate(model, options)? {
        Translation { module, notes, blockers } if blockers.is_empty() => Ok(Imported { module, notes }),
        Translation { blockers, .. } => Err(ImportError::Blocked(blockers)),
    }
}

fn translate(model: &TensorFlowModel, options: &ImportOptions) -> Result<Translation, ImportError> {
    let meta = entry::meta_graph(&model.meta_graphs, &options.tags)?;
    let graph = meta.graph_def.as_ref().filter(|graph| !graph.node.is_empty());
    let graph = graph.ok_or_else(|| ImportError::invalid("the graph has no nodes"))?;
    let body = Rc::new(Body::new(&graph.node, &[], Rc::default())?);
    let entries = entry::entries(meta, &body, options)?;
    let mut translation = walk::translate(model, (meta, graph), &body, &entries, options)?;
    let Translation { module, notes, blockers } = &mut translation;
    if blockers.is_empty() {
        for (entry, id) in entries.iter().zip(module.graph_ids()) {
            trim::trim(module, id);
            drop_unused_inputs(module.graph_mut(id), entry);
            notes.extend(choices(module.graph(id), entry, options));
        }
        if !options.keep_lstm_loops && lstm::fuse(module) {
            notes.push(LSTM_NOTE.to_owned());
        }
        module.prune();
    }
    Ok(translation)
}

fn drop_unused_inputs(graph: &mut Graph, entry: &Entry) {
    let required: HashSet<_> = entry.feeds.iter().filter(|feed| feed.required).map(|feed| &feed.name).collect();
    let needed = graph.inputs().iter().filter(|port| graph.is_used(port.value) || required.contains(&port.name));
    let needed: HashSet<_> = needed.map(|port| port.value).collect();
    graph.retain_inputs(|port| needed.contains(&port.value));
}

/// Tells of the inputs and outputs that neither the user nor a signature named.
fn choices(graph: &Graph, entry: &Entry, options: &ImportOptions) -> Vec<String> {
    let mut notes = Vec::new();
    let named: HashSet<_> = options.inputs.iter().map(|input| &input.name).collect();
    let mut others = graph.inputs().iter().map(|port| &port.name).filter(|name| !named.contains(name)).peekable();
    if entry.guessed_outputs {
        let outputs = error::listed(entry.outputs.iter().map(|(name, _)| name));
        notes.push(format!("took {outputs} as the output; --output-node picks others"));
    }
    if !named.is_empty() && others.peek().is_some() {
        notes.push(format!("the model also needs {} as input; --constant would pin a value", error::listed(others)));
    }
    notes
}
