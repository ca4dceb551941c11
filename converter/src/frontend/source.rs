//! What the rest of tflc asks of a model, whichever front end has read it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use tflc_ir::Module;

use super::{Blocker, ImportError, ImportOptions};

/// A decoded model in one of the source formats.
pub trait SourceModel: Send + Sync {
    /// The framework whose operators the model has, such as `TensorFlow`.
    fn framework(&self) -> &'static str;

    /// The kind of file, such as `SavedModel`.
    fn format(&self) -> &'static str;

    /// Translates the part that `options` selects. Nodes that cannot be converted are no error
    /// here: they are the result's blockers.
    fn translate(&self, options: &ImportOptions) -> Result<Translation, ImportError>;

    /// How often each of the framework's operators occurs.
    fn operator_counts(&self, options: &ImportOptions) -> Result<OperatorCounts, ImportError>;

    /// The content of the file that holds the graph.
    fn bytes(&self) -> &Bytes;

    /// Bytes that identify the weights, if those lie in other files.
    fn weights_digest(&self, _options: &ImportOptions) -> Option<Bytes> {
        None
    }

    /// The files that the model is read from, besides the one that the user named. No output may
    /// overwrite them. Some of the paths may not exist.
    fn other_files(&self, _options: &ImportOptions) -> Vec<PathBuf> {
        Vec::new()
    }
}

pub type OperatorCounts = BTreeMap<String, usize>;

/// A translated module. It is complete only if there are no blockers.
pub struct Translation {
    pub module: Module,
    pub notes: Vec<String>,
    pub blockers: Vec<Blocker>,
}

/// A model that a front end has translated completely.
pub struct Imported {
    pub module: Module,
    /// What the user should know about the choices that were made for them.
    pub notes: Vec<String>,
}

/// Translates the part of `model` that `options` selects, or reports every node that prevents it.
pub fn import(model: &dyn SourceModel, options: &ImportOptions) -> Result<Imported, ImportError> {
    let translation = model.translate(options)?;
    if !translation.blockers.is_empty() {
        return Err(ImportError::Blocked(translation.blockers));
    }
    Ok(Imported {
        module: translation.module,
        notes: translation.notes,
    })
}
