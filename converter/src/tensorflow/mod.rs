//! The TensorFlow front end, for GraphDefs, MetaGraphs and SavedModels.
//!
//! | Module | Job |
//! |---|---|
//! | `container`, `text`, `model` | Decode the model file |
//! | `checkpoint`, `proto` | Decode variables and constants |
//! | `graph` | Resolves names to edges, and finds functions and TensorFlow 1's control flow |
//! | `entry`, `inputs`, `loading` | Decide which parts of the graph to translate |
//! | `walk` | Translates those parts into the builder, node by node |
//! | `ops` | Lowers the stateless operators |

mod census;
mod checkpoint;
mod composites;
mod container;
mod entry;
mod graph;
mod inputs;
mod loading;
mod model;
pub mod ops;
pub mod proto;
mod signature_defs;
mod sources;
mod text;
mod walk;

use std::path::PathBuf;

use bytes::Bytes;
pub use checkpoint::is_index as is_checkpoint_index;
pub use container::Container;
use entry::Entry;
pub use model::{TensorFlowModel, find_saved_model};
use tflc_ir::Graph;

use crate::builder::cleanup;
use crate::builder::lstm::LstmForm;
use crate::frontend::names::{note_on_further_inputs, quoted_list};
use crate::frontend::{ImportError, ImportOptions, OperatorCounts, SourceModel, Translation};

impl SourceModel for TensorFlowModel {
    fn framework(&self) -> &'static str {
        "TensorFlow"
    }

    fn format(&self) -> &'static str {
        self.container.name()
    }

    fn translate(&self, options: &ImportOptions) -> Result<Translation, ImportError> {
        translate(self, options)
    }

    fn operator_counts(&self, options: &ImportOptions) -> Result<OperatorCounts, ImportError> {
        let meta = signature_defs::select_meta_graph(&self.meta_graphs, &options.tags)?;
        Ok(census::count_operators(meta))
    }

    fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    fn weights_digest(&self, options: &ImportOptions) -> Option<Bytes> {
        self.checkpoint_index(options)
    }

    fn other_files(&self, options: &ImportOptions) -> Vec<PathBuf> {
        self.source_files(options)
    }
}

fn translate(model: &TensorFlowModel, options: &ImportOptions) -> Result<Translation, ImportError> {
    let graph = model.main_graph(&options.tags)?;
    let mut entries = entry::entries(graph.meta, &graph.body, options)?;
    let mut left_out = Vec::new();
    if options.target.is_microcontroller() {
        left_out = entries.split_off(1);
    }

    let mut translation = walk::translate(model, &graph, &entries, options)?;
    if !left_out.is_empty() {
        translation.notes.push(format!(
            "{} runs one signature, so it gets `{}`; --signature would pick {} instead",
            options.target.title(),
            entries[0].key,
            quoted_list(left_out.iter().map(|entry| &entry.key))
        ));
    }
    if translation.blockers.is_empty() {
        let module = &mut translation.module;
        let required_inputs: Vec<_> = entries.iter().map(Entry::required_inputs).collect();
        cleanup::finish(module, &required_inputs, LstmForm::for_options(options));
        for (entry, signature) in entries.iter().zip(&module.signatures) {
            let notes = notes_on_ports(module.graph(signature.graph), entry, options);
            translation.notes.extend(notes);
        }
    }
    Ok(translation)
}

/// Tells the user about the inputs and outputs that tflc chose for them.
fn notes_on_ports(graph: &Graph, entry: &Entry, options: &ImportOptions) -> Vec<String> {
    let mut notes = Vec::new();
    if entry.has_guessed_outputs {
        let outputs = quoted_list(entry.outputs.iter().map(|output| &output.name));
        notes.push(format!(
            "took {outputs} as the output; --output-node picks others"
        ));
    }
    notes.extend(note_on_further_inputs(graph, options));
    notes
}
