//! Models and samples, as the Python package hands them over.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyIterator;
use tflc::{Array, Data, DataOptions, Model, ModelOptions};

use crate::error::to_exception;

#[derive(FromPyObject)]
pub enum ModelSource {
    Content(PyBackedBytes),
    Path(PathBuf),
}

impl ModelSource {
    pub fn open(&self, options: &ModelOptions) -> tflc::Result<Model> {
        match self {
            Self::Content(bytes) => Model::from_bytes(bytes.to_vec(), options),
            Self::Path(path) => Model::open(path, options),
        }
    }
}

/// Arrays as the content of `.npy` files, each with its input's name if it has one.
pub type NpyFiles = Vec<(Option<String>, PyBackedBytes)>;

#[derive(FromPyObject)]
pub enum DataSource<'py> {
    Path(PathBuf),
    /// The arrays of each sample.
    Sequence(Vec<NpyFiles>),
    /// Arrays with the samples along axis 0.
    Arrays(NpyFiles),
    /// Yields the arrays of each sample. It may never end, so `max_samples` takes its first ones.
    Generator(Bound<'py, PyIterator>),
}

impl DataSource<'_> {
    pub fn open(self, options: &DataOptions) -> PyResult<Data> {
        let mut data = Data::new(options);
        match self {
            Self::Path(path) => return Data::open(path, options).map_err(to_exception),
            Self::Arrays(files) => data.push_samples(decode(files)?),
            Self::Sequence(samples) => {
                for sample in samples {
                    data.push_sample(decode(sample)?);
                }
            }
            Self::Generator(samples) => {
                for sample in samples.take(options.max_samples.unwrap_or(usize::MAX)) {
                    data.push_sample(decode(sample?.extract()?)?);
                }
            }
        }
        Ok(data)
    }
}

pub fn open_optional(source: Option<DataSource>, options: &DataOptions) -> PyResult<Option<Data>> {
    source.map(|source| source.open(options)).transpose()
}

/// The true classes of the samples.
#[derive(FromPyObject)]
pub enum LabelSource {
    Npy(PyBackedBytes),
    Path(PathBuf),
}

impl LabelSource {
    pub fn add_to(self, data: &mut Data) -> PyResult<()> {
        let added = match self {
            Self::Npy(file) => Array::from_npy(file.to_vec()).map(|array| data.set_labels(array)),
            Self::Path(path) => data.read_labels(path),
        };
        added.map_err(to_exception)
    }
}

/// The `expected` arrays of a check. One without a name pairs with an output by its position.
pub fn recorded_outputs(files: NpyFiles) -> PyResult<Vec<(String, Array)>> {
    let mut outputs = Vec::new();
    for (name, array) in decode(files)? {
        outputs.push((name.unwrap_or_default(), array));
    }
    Ok(outputs)
}

fn decode(files: NpyFiles) -> PyResult<Vec<(Option<String>, Array)>> {
    let mut arrays = Vec::new();
    for (name, file) in files {
        let array = Array::from_npy(file.to_vec()).map_err(to_exception)?;
        arrays.push((name, array));
    }
    Ok(arrays)
}
