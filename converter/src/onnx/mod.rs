//! The ONNX front end.
//!
//! | Module | Job |
//! |---|---|
//! | `model`, `tensors`, `external` | Decode the model file, its weights, and the files beside it |
//! | `entry`, `schedule` | Decide which nodes to translate, and in which order |
//! | `walk` | Translates them into the builder: calls, control flow, sequences and sizes |
//! | `ops` | Lowers the operators that take and give plain tensors |
//! | `quantized` | Lowers the operators of quantized models |
//!
//! Every tensor keeps ONNX's order of axes. A convolution is wrapped in transposes, which the
//! passes remove.

mod entry;
mod external;
mod model;
mod ops;
mod quantized;
mod schedule;
mod tensors;
mod walk;

use std::path::PathBuf;

use bytes::Bytes;
use entry::Entry;
pub use model::{OnnxModel, is_onnx, may_start_like_onnx};
pub use ops::lowered_operators;
use tflc_ir::GraphId;

use crate::builder::cleanup;
use crate::builder::lstm::LstmForm;
use crate::frontend::names::note_on_further_inputs;
use crate::frontend::{ImportError, ImportOptions, OperatorCounts, SourceModel, Translation};

impl SourceModel for OnnxModel {
    fn framework(&self) -> &'static str {
        "ONNX"
    }

    fn format(&self) -> &'static str {
        "ONNX"
    }

    fn translate(&self, options: &ImportOptions) -> Result<Translation, ImportError> {
        let entry = Entry::new(&self.graph, options)?;
        let mut translation = walk::translate(self, &entry, options)?;
        if translation.blockers.is_empty() {
            let module = &mut translation.module;
            let lstm_form = LstmForm::for_options(options);
            cleanup::finish(module, &[entry.required_inputs()], lstm_form);
            let graph = module.graph(GraphId::MAIN);
            translation
                .notes
                .extend(note_on_further_inputs(graph, options));
        }
        Ok(translation)
    }

    fn operator_counts(&self, _: &ImportOptions) -> Result<OperatorCounts, ImportError> {
        let mut counts = OperatorCounts::new();
        for node in self.all_nodes() {
            *counts.entry(model::operator(node).into()).or_default() += 1;
        }
        Ok(counts)
    }

    fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    fn weights_digest(&self, _: &ImportOptions) -> Option<Bytes> {
        self.files.digest(&self.all_tensors())
    }

    fn other_files(&self, _: &ImportOptions) -> Vec<PathBuf> {
        self.files.paths(&self.all_tensors())
    }
}
