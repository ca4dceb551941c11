//! Opens a model of any supported format, and hands it to that format's front end.
//!
//! A file's content decides its format, and its name does not.

mod checksum;
mod detect;
mod survey;

use std::path::Path;

use bytes::Bytes;
use detect::Format;
pub use survey::{Survey, SurveyedSignature, SurveyedTensor, survey};

pub(crate) use crate::frontend::ensure_one_entry;
use crate::frontend::file;
pub use crate::frontend::{
    Blocker, ImportError, ImportOptions, Imported, InputSpec, Layout, OperatorCounts, SourceModel,
    TfliteForm, import,
};
use crate::keras::{self, KerasModel};
use crate::onnx::OnnxModel;
use crate::stablehlo::StableHloModel;
use crate::tensorflow::{self, TensorFlowModel};

pub enum ModelFile {
    /// The bytes of a `.tflite` file, not yet verified.
    Tflite(Bytes),
    Source(Box<dyn SourceModel>),
}

/// Opens a model file or a SavedModel folder.
pub fn open(path: &Path) -> Result<ModelFile, ImportError> {
    if keras::is_unzipped_archive(path) {
        let model = KerasModel::from_folder(path).map_err(|error| error.in_file(path))?;
        return Ok(ModelFile::Source(Box::new(model)));
    }
    let path = if path.is_dir() {
        tensorflow::find_saved_model(path)?
    } else {
        path.to_owned()
    };
    decode(file::map(&path)?, Some(&path)).map_err(|error| error.in_file(&path))
}

/// Reads a model that is already in memory.
pub fn parse(bytes: Bytes) -> Result<ModelFile, ImportError> {
    decode(bytes, None)
}

/// `path` is where `bytes` come from. A model's other files lie beside it.
fn decode(bytes: Bytes, path: Option<&Path>) -> Result<ModelFile, ImportError> {
    let model: Box<dyn SourceModel> = match detect::detect(&bytes)? {
        Format::Tflite => return Ok(ModelFile::Tflite(bytes.clone())),
        Format::KerasHdf5 => Box::new(KerasModel::from_hdf5(bytes.clone())?),
        Format::KerasArchive => Box::new(KerasModel::from_archive(bytes.clone())?),
        Format::Onnx => Box::new(OnnxModel::decode(bytes.clone(), path)?),
        Format::CArray(file) => return Ok(ModelFile::Tflite(file.into())),
        Format::StableHlo => Box::new(StableHloModel::decode(bytes.clone())?),
        Format::TensorFlowBinary(container) => {
            Box::new(TensorFlowModel::from_binary(container, bytes.clone())?.with_path(path))
        }
        Format::TensorFlowText(container, text) => {
            Box::new(TensorFlowModel::from_text(container, &text, bytes.clone())?.with_path(path))
        }
    };
    Ok(ModelFile::Source(model))
}
