//! The Keras front end, for HDF5 files and `.keras` archives.
//!
//! | Module | Job |
//! |---|---|
//! | `files`, `json` | Decode the file |
//! | `model` | Reads the architecture into one form for all releases |
//! | `weights` | Gives each layer its arrays |
//! | `entry`, `signature` | Decide which part of the model to translate, and build its graph |
//! | `walk` | Translates that part into the builder, call by call |
//! | `call` | Gives a lowering its operands, settings and weights |
//! | `layers`, `functions` | Lower the layers, and the functions of `keras.ops` and TensorFlow |

mod call;
mod entry;
mod files;
mod functions;
mod json;
mod layers;
mod limits;
mod lowering;
mod model;
mod precision;
mod qat;
mod release;
mod signature;
mod walk;
mod weights;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use files::archive;
pub use files::archive::{is_archive, is_unzipped_archive};
use files::{Content, SAVE_WHOLE_MODEL};
use model::Layer;
use release::Release;

use crate::frontend::{ImportError, ImportOptions, OperatorCounts, SourceModel, Translation, file};

pub const HDF5_SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";

/// The way out for all that only Keras itself can compute.
const EXPORT_SAVED_MODEL: &str = "tflc runs no Python. Let Keras export a SavedModel, and convert \
    that folder:\n    import keras\n    model = keras.models.load_model(PATH, \
    custom_objects={...}, safe_mode=False)\n    model.export(\"saved_model\")";

pub struct KerasModel {
    release: Release,
    root: Layer,
    format: &'static str,
    bytes: Bytes,
    /// The files of an unzipped archive, and the content of the one with the weights.
    other_files: Vec<PathBuf>,
    weights_file: Option<Bytes>,
}

impl KerasModel {
    pub fn from_hdf5(bytes: Bytes) -> Result<Self, ImportError> {
        Self::new(Content::of_hdf5(&bytes)?, "Keras HDF5", bytes)
    }

    pub fn from_archive(bytes: Bytes) -> Result<Self, ImportError> {
        let content = Content::of_archive(archive::unzip(&bytes)?)?;
        Self::new(content, "Keras archive", bytes)
    }

    pub fn from_folder(folder: &Path) -> Result<Self, ImportError> {
        let content = Content::of_archive(archive::read_folder(folder)?)?;
        let config = file::map(&folder.join(archive::CONFIG))?;
        Ok(Self {
            other_files: archive::files_in(folder),
            weights_file: Some(file::map(&folder.join(archive::WEIGHTS))?),
            ..Self::new(content, "Keras archive", config)?
        })
    }

    fn new(mut content: Content, format: &'static str, bytes: Bytes) -> Result<Self, ImportError> {
        let mut root = Layer::parse(content.architecture.take(), content.release)?;
        if root.network.is_none() {
            return Err(ImportError::invalid(format!(
                "the model is of the class `{}`, whose computation is Python code",
                root.class
            ))
            .with_help(EXPORT_SAVED_MODEL));
        }
        root.check_inlined_size()?;
        weights::assign(&mut root, &content);
        Ok(Self {
            release: content.release,
            root,
            format,
            bytes,
            other_files: Vec::new(),
            weights_file: None,
        })
    }
}

impl SourceModel for KerasModel {
    fn framework(&self) -> &'static str {
        "Keras"
    }

    fn format(&self) -> &'static str {
        self.format
    }

    fn translate(&self, options: &ImportOptions) -> Result<Translation, ImportError> {
        signature::translate(self, options)
    }

    fn operator_counts(&self, _: &ImportOptions) -> Result<OperatorCounts, ImportError> {
        let mut counts = OperatorCounts::new();
        for layer in self.root.tree() {
            if layer.network.is_none() {
                *counts.entry(layer.operator()).or_default() += 1;
            }
        }
        Ok(counts)
    }

    fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    fn weights_digest(&self, _: &ImportOptions) -> Option<Bytes> {
        self.weights_file.clone()
    }

    fn other_files(&self, _: &ImportOptions) -> Vec<PathBuf> {
        self.other_files.clone()
    }
}

/// The error for the JSON that `model.to_json()` writes.
pub fn architecture_only() -> ImportError {
    ImportError::invalid("the file holds a Keras model's architecture only, and not its weights")
        .with_help(SAVE_WHOLE_MODEL)
}
