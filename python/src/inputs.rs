//! Models and samples, as the Python package hands them over.

use std::cell::LazyCell;
use std::collections::HashMap;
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

/// A generator is taken to be endless once it has given this many samples in a row that were not
/// needed.
const MAX_SKIPPED: usize = 10_000;

/// The inputs of one run, and the key of the signature that they are for.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Sample {
    key: Option<String>,
    files: NpyFiles,
}

impl Sample {
    fn add_to(self, data: &mut Data, options: &DataOptions) -> PyResult<()> {
        let Self { key, files } = self;
        let Some(key) = key else {
            data.push_sample(decode(files)?);
            return Ok(());
        };
        let mut single = Data::new(options);
        single.push_sample(decode(files)?);
        data.append(single.for_signature(&key));
        Ok(())
    }
}

#[derive(FromPyObject)]
pub enum DataSource<'py> {
    Path(PathBuf),
    Sequence(Vec<Sample>),
    /// Arrays with the samples along axis 0.
    Arrays(NpyFiles),
    /// It may never end, so `max_samples` takes the first samples of each signature.
    Generator(Bound<'py, PyIterator>),
}

impl DataSource<'_> {
    /// Opens samples for one signature.
    pub fn open(self, options: &DataOptions) -> PyResult<Data> {
        self.open_for_signatures(options, || 1)
    }

    /// Opens samples for all signatures of a model.
    pub fn open_for_calibration(
        self,
        options: &DataOptions,
        model: &ModelSource,
        model_options: &ModelOptions,
    ) -> PyResult<Data> {
        self.open_for_signatures(options, || {
            // A model that cannot be loaded is reported by the conversion.
            let model = model.open(model_options);
            model.and_then(|it| it.count_signatures()).unwrap_or(1)
        })
    }

    fn open_for_signatures(
        self,
        options: &DataOptions,
        count_signatures: impl FnOnce() -> usize,
    ) -> PyResult<Data> {
        let mut data = Data::new(options);
        match self {
            Self::Path(path) => return Data::open(path, options).map_err(to_exception),
            Self::Arrays(files) => data.push_samples(decode(files)?),
            Self::Sequence(samples) => {
                for sample in samples {
                    sample.add_to(&mut data, options)?;
                }
            }
            Self::Generator(samples) => return read_generator(samples, options, count_signatures),
        }
        Ok(data)
    }
}

/// Reads until each signature has `max_samples`. A generator often gives all samples of one
/// signature before those of the next, so the surplus is skipped.
fn read_generator(
    samples: Bound<PyIterator>,
    options: &DataOptions,
    count_signatures: impl FnOnce() -> usize,
) -> PyResult<Data> {
    let limit = options.max_samples.unwrap_or(usize::MAX);
    // Counting loads the model, which is needless unless samples with keys reach the limit.
    let signatures = LazyCell::new(count_signatures);
    let mut data = Data::new(options);
    let mut counts: HashMap<Option<String>, usize> = HashMap::new();
    let mut complete = 0;
    let mut skipped = 0;
    for sample in samples {
        let sample: Sample = sample?.extract()?;
        let has_key = sample.key.is_some();
        let count = counts.entry(sample.key.clone()).or_default();
        if *count < limit {
            *count += 1;
            complete += usize::from(*count == limit);
            skipped = 0;
            sample.add_to(&mut data, options)?;
        } else {
            skipped += 1;
        }
        let is_done = *count == limit && (!has_key || complete >= *signatures);
        if is_done || skipped == MAX_SKIPPED {
            break;
        }
    }
    Ok(data)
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
