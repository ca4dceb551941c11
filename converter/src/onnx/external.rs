//! Maps the files that hold a model's external data.
//!
//! A model names those files itself, so it could copy any file of the machine into the result.
//! Only regular files within the model's folder are opened, after following their links.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use tflc_schema::onnx::TensorProto;
use tflc_schema::onnx::tensor_proto::DataLocation;

use crate::frontend::ImportError;
use crate::frontend::file::{self, GIT_LFS_POINTER};

const KEEP_TOGETHER: &str = "put the data file beside the model, under the name that it was \
                             exported with";

pub struct ExternalFiles {
    /// It is `None` for a model that was given as bytes.
    model_path: Option<PathBuf>,
    /// The content of each location that has been read.
    mapped: Mutex<BTreeMap<String, Bytes>>,
}

pub fn is_external(tensor: &TensorProto) -> bool {
    tensor.data_location == DataLocation::External as i32
}

impl ExternalFiles {
    pub fn beside(model_path: Option<&Path>) -> Self {
        Self {
            model_path: model_path.map(Path::to_owned),
            mapped: Mutex::default(),
        }
    }

    /// A view of the tensor's bytes, of which its type and shape need `needed`.
    pub fn content(&self, tensor: &TensorProto, needed: usize) -> Result<Bytes, ImportError> {
        let location = entry(tensor, "location").unwrap_or_default();
        let file = self.map(location)?;
        let offset = number(tensor, "offset")?.unwrap_or(0);
        let length = number(tensor, "length")?.filter(|&length| length > 0);
        let end = offset.saturating_add(length.unwrap_or(needed));
        if end > file.len() {
            let cause = format!(
                "the data ends at byte {end} of `{location}`, which has only {} bytes",
                file.len()
            );
            return Err(ImportError::invalid(cause).with_help("download or copy that file again"));
        }
        Ok(file.slice(offset..end))
    }

    /// The files that `tensors` lie in, as far as they may be read.
    pub fn paths(&self, tensors: &[&TensorProto]) -> Vec<PathBuf> {
        let locations = locations(tensors).into_iter();
        locations.flat_map(|name| self.resolve(name)).collect()
    }

    /// The checksums of the files that `tensors` lie in, if there are any.
    pub fn digest(&self, tensors: &[&TensorProto]) -> Option<Bytes> {
        let mut checksums = Vec::new();
        for location in locations(tensors) {
            let content = self.map(location).ok()?;
            checksums.extend(crc32c::crc32c(&content).to_le_bytes());
        }
        (!checksums.is_empty()).then(|| checksums.into())
    }

    fn map(&self, location: &str) -> Result<Bytes, ImportError> {
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(content) = mapped.get(location) {
            return Ok(content.clone());
        }
        let content = file::map(&self.resolve(location)?)?;
        if content.starts_with(GIT_LFS_POINTER) {
            let cause = format!("`{location}` is a Git LFS pointer, not the data itself");
            return Err(
                ImportError::invalid(cause).with_help("run `git lfs pull` in its repository")
            );
        }
        mapped.insert(location.to_owned(), content.clone());
        Ok(content)
    }

    fn resolve(&self, location: &str) -> Result<PathBuf, ImportError> {
        let Some(model_path) = &self.model_path else {
            let cause = format!("the data is in `{location}`, but the model was given as bytes");
            return Err(ImportError::invalid(cause).with_help("give the path of the model"));
        };
        // A model that was exported on Windows may have backslashes.
        let relative = PathBuf::from(location.replace('\\', "/"));
        let mut components = relative.components();
        if !components.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside(location));
        }
        let path = model_path.with_file_name(relative).canonicalize();
        let Some(path) = path.ok().filter(|path| path.is_file()) else {
            let cause = format!("the data is in `{location}`, which is no file beside the model");
            return Err(ImportError::invalid(cause).with_help(KEEP_TOGETHER));
        };
        let folders = folders_of(model_path);
        if !folders.iter().any(|folder| path.starts_with(folder)) {
            return Err(outside(location));
        }
        Ok(path)
    }
}

/// The folder of the model's path, and the folder of the file that this path links to. Download
/// caches link both a model and its data to files in one other folder.
fn folders_of(model_path: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::from_iter(model_path.with_file_name(".").canonicalize());
    if let Ok(target) = model_path.canonicalize() {
        folders.extend(target.parent().map(Path::to_owned));
    }
    folders
}

fn outside(location: &str) -> ImportError {
    let cause = format!("the data is in `{location}`, which lies outside the model's folder");
    ImportError::invalid(cause).with_help("save the model and its data in one folder")
}

fn locations<'t>(tensors: &[&'t TensorProto]) -> BTreeSet<&'t str> {
    let external = tensors.iter().filter(|tensor| is_external(tensor));
    external
        .filter_map(|tensor| entry(tensor, "location"))
        .collect()
}

fn entry<'t>(tensor: &'t TensorProto, key: &str) -> Option<&'t str> {
    let entry = tensor.external_data.iter().find(|entry| entry.key == key)?;
    Some(&entry.value)
}

fn number(tensor: &TensorProto, key: &str) -> Result<Option<usize>, ImportError> {
    let Some(text) = entry(tensor, key) else {
        return Ok(None);
    };
    match text.parse() {
        Ok(number) => Ok(Some(number)),
        Err(_) => Err(ImportError::invalid(format!(
            "the {key} of the data is `{text}`, which is no number of bytes"
        ))),
    }
}
