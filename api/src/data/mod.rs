//! Samples for a model, from arrays, files and folders.
//!
//! [`Data`] only lists where the samples are. Binding it to a model's inputs gives
//! [`DataSamples`], which reads one sample at a time in the shapes and types that the model takes.
//!
//! | Module | Job |
//! |---|---|
//! | `numpy` | Reads and writes `.npy` and `.npz` files |
//! | `image` | Decodes image files, and resizes and scales their pixels |
//! | `layout`, `feed` | Decide which array feeds which input, and how it divides into samples |
//! | `spans`, `selection`, `samples` | Number all the samples, choose some, and load them |
//! | `cast` | Converts a sample to its input's type |
//! | `pixel_range` | Checks arrays against the normalization in a model's metadata |
//! | `labels` | Holds the samples' true classes |

mod cast;
mod feed;
mod image;
mod labels;
mod layout;
mod numpy;
mod options;
mod pixel_range;
mod samples;
mod selection;
mod spans;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use image::{ImageLayout, Scaling};
use layout::Grouping;
use numpy::ListedArray;
pub use numpy::{Array, read_npz, write_npz};
pub use options::{ChannelOrder, DataOptions, Resize};
pub(crate) use samples::DataSamples;
pub(crate) use selection::Selection;
use tflc_converter::MovedPorts;
use tflc_ir::{Module, Op, Tensor};

use crate::{Error, Model, Monitor, Result};

/// Samples for calibrating or running a model. Files are read as their samples are needed.
#[derive(Debug, Clone)]
pub struct Data {
    path: Option<PathBuf>,
    parts: Vec<Part>,
    /// The number of files in the folder that hold no samples.
    skipped_files: usize,
    options: DataOptions,
    labels: Option<Array>,
}

/// A file, or a group of arrays in memory, that holds one or more samples.
#[derive(Debug, Clone)]
enum Part {
    Arrays(PathBuf),
    Image(PathBuf),
    Memory {
        arrays: Vec<ListedArray>,
        grouping: Grouping,
    },
}

impl Data {
    /// Opens an `.npz` with one array for each input, an `.npy`, an image, or a folder of those.
    ///
    /// Samples lie along axis 0, with or without the model's own batch axis.
    pub fn open(path: impl AsRef<Path>, options: &DataOptions) -> Result<Self> {
        let path = path.as_ref();
        let mut data = Self::new(options);
        data.path = Some(path.into());
        let metadata = fs::metadata(path).map_err(|cause| Error::reading(path, cause))?;
        if metadata.is_dir() {
            data.add_folder(path)?;
        } else {
            // A file that the user has named may have any extension.
            let part = Part::by_extension(path.into());
            data.parts.push(part.unwrap_or(Part::Arrays(path.into())));
        }
        Ok(data)
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let files = files_under(folder)?;
        let file_count = files.len();
        let mut images = Vec::new();
        let mut arrays = Vec::new();
        for part in files.into_iter().filter_map(Part::by_extension) {
            match part {
                Part::Image(_) => images.push(part),
                _ => arrays.push(part),
            }
        }
        // The rarer kind of file is not data, such as labels beside images or a plot beside arrays.
        self.parts = if images.len() >= arrays.len() {
            images
        } else {
            arrays
        };
        self.skipped_files = file_count - self.parts.len();
        Ok(())
    }

    /// Data that has no samples yet.
    pub fn new(options: &DataOptions) -> Self {
        Self {
            path: None,
            parts: Vec::new(),
            skipped_files: 0,
            options: options.clone(),
            labels: None,
        }
    }

    /// Adds samples that lie along axis 0: one array for each input, by name or else in order.
    pub fn push_samples(&mut self, arrays: impl IntoIterator<Item = (Option<String>, Array)>) {
        self.parts.push(Part::in_memory(arrays, Grouping::Rows));
    }

    /// Adds the inputs of one run of the model. A batch that it cannot take at once is split.
    pub fn push_sample(&mut self, arrays: impl IntoIterator<Item = (Option<String>, Array)>) {
        self.parts.push(Part::in_memory(arrays, Grouping::Whole));
    }

    /// The files that hold the samples.
    pub fn files(&self) -> Vec<PathBuf> {
        let paths = self.parts.iter().filter_map(Part::path);
        paths.map(Path::to_owned).collect()
    }

    pub(crate) fn options(&self) -> &DataOptions {
        &self.options
    }

    pub(crate) fn has_images(&self) -> bool {
        matches!(self.parts.first(), Some(Part::Image(_)))
    }

    /// Binds the data to the inputs of `module`, which is `model` after loading.
    ///
    /// It is an error if that gives no samples.
    pub(crate) fn samples_for(
        &self,
        module: &Module,
        model: &Model,
        monitor: &dyn Monitor,
    ) -> Result<DataSamples<'_>> {
        DataSamples::new(self, module, model, monitor)
    }

    /// Names the file or folder in an error that is about all of it.
    fn add_path_to(&self, error: Error) -> Error {
        match &self.path {
            Some(path) => error.about(path.display()),
            None => error,
        }
    }
}

impl Part {
    fn by_extension(path: PathBuf) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "jpg" | "jpeg" | "jpe" | "jfif" | "png" | "bmp" | "webp" => Some(Self::Image(path)),
            "npy" | "npz" => Some(Self::Arrays(path)),
            _ => None,
        }
    }

    fn in_memory(
        named_arrays: impl IntoIterator<Item = (Option<String>, Array)>,
        grouping: Grouping,
    ) -> Self {
        let mut arrays = Vec::new();
        for (name, array) in named_arrays {
            let array = Ok(array.stored());
            arrays.push(ListedArray { name, array });
        }
        Self::Memory { arrays, grouping }
    }

    fn path(&self) -> Option<&Path> {
        match self {
            Self::Arrays(path) | Self::Image(path) => Some(path),
            Self::Memory { .. } => None,
        }
    }
}

/// A sample or an output of the source model, as a model from `--layout nhwc` has it.
pub(crate) fn channels_last(tensor: &Tensor) -> Result<Tensor> {
    let mut order: Vec<i32> = (0..tensor.rank() as i32).collect();
    MovedPorts::to_channels_last(&mut order);
    let operands = [Some(tensor), Some(&Tensor::vector(order))];
    let mut results = tflc_runtime::evaluate(&Op::Transpose, &operands).map_err(Error::data)?;
    Ok(results.remove(0))
}

/// The files in a folder and its subfolders, sorted by path, without the hidden ones.
fn files_under(root: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let entries = list_folder(&folder).map_err(|cause| Error::reading(&folder, cause))?;
        for entry in entries {
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            // `file_type` does not follow links. A link to a folder could form a loop.
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            } else if entry.path().is_file() {
                files.push(entry.path());
            }
        }
    }
    files.sort();
    Ok(files)
}

fn list_folder(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    fs::read_dir(folder)?.collect()
}
