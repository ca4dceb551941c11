//! Samples for a model, from arrays, files and folders.
//!
//! [`Data`] only lists where the samples are. Binding it to a model's inputs gives
//! [`DataSamples`], which reads one sample at a time in the shapes and types that the model takes.
//!
//! | Module | Job |
//! |---|---|
//! | `numpy` | Reads and writes `.npy` and `.npz` files |
//! | `image` | Decodes image files, and resizes and scales their pixels |
//! | `routing`, `calibration` | Divide the data among a model's signatures, and join their samples |
//! | `layout`, `feed` | Decide which array feeds which input, and how it divides into samples |
//! | `spans`, `selection`, `samples` | Number all the samples, choose some, and load them |
//! | `cast` | Converts a sample to its input's type |
//! | `pixel_range` | Checks arrays against the normalization in a model's metadata |
//! | `labels` | Holds the samples' true classes |

mod calibration;
mod cast;
mod feed;
mod image;
mod labels;
mod layout;
mod numpy;
mod options;
mod pixel_range;
mod routing;
mod samples;
mod selection;
mod spans;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use calibration::CalibrationSamples;
pub(crate) use image::{ImageLayout, Scaling};
use layout::Grouping;
use numpy::ListedArray;
pub use numpy::{Array, read_npz, write_npz};
pub use options::{ChannelOrder, DataOptions, Resize};
pub(crate) use samples::DataSamples;
pub(crate) use selection::Selection;
use tflc_converter::MovedPorts;
use tflc_ir::tflite::metadata::input_normalization;
use tflc_ir::{Module, Op, Tensor};

use crate::{Error, Model, Monitor, Result, text};

/// Samples for calibrating or running a model. Files are read as their samples are needed.
#[derive(Debug, Clone)]
pub struct Data {
    path: Option<PathBuf>,
    parts: Vec<Part>,
    /// The number of files in the folder that hold no samples.
    skipped_files: usize,
    options: DataOptions,
    labels: Option<Array>,
    /// The key of the signature that the parts are for, if it is given.
    signature: Option<String>,
    /// Further samples, each set with its own path and key. These have none appended themselves.
    appended: Vec<Data>,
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

    /// Opens the values of `--calibration`, each of which is `PATH` or `KEY=PATH`.
    ///
    /// A value that names an existing file or folder is a path, even if it contains `=`.
    pub fn open_all(arguments: &[PathBuf], options: &DataOptions) -> Result<Self> {
        let mut all: Option<Self> = None;
        for argument in arguments {
            let data = match split_off_key(argument) {
                Some((key, path)) => Self::open(path, options)?.for_signature(key),
                None => Self::open(argument, options)?,
            };
            match &mut all {
                Some(all) => all.append(data),
                None => all = Some(data),
            }
        }
        Ok(all.unwrap_or_else(|| Self::new(options)))
    }

    /// The same samples, for the signature with this key.
    ///
    /// Without a key, the names of the arrays decide which signatures get them.
    pub fn for_signature(mut self, key: &str) -> Self {
        for set in &mut self.appended {
            set.signature = Some(key.into());
        }
        self.signature = Some(key.into());
        self
    }

    /// Adds other samples after these, such as those of another signature. The options of `self`
    /// apply to all, and `max_samples` counts for each signature.
    pub fn append(&mut self, mut other: Self) {
        let further = std::mem::take(&mut other.appended);
        self.appended.push(other);
        self.appended.extend(further);
    }

    fn sets(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.appended)
    }

    fn keys(&self) -> impl Iterator<Item = &String> {
        self.sets().filter_map(|set| set.signature.as_ref())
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
            signature: None,
            appended: Vec::new(),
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
        let parts = self.sets().flat_map(|set| &set.parts);
        parts.filter_map(Part::path).map(Path::to_owned).collect()
    }

    pub(crate) fn options(&self) -> &DataOptions {
        &self.options
    }

    pub(crate) fn has_images(&self) -> bool {
        self.sets()
            .any(|set| matches!(set.parts.first(), Some(Part::Image(_))))
    }

    /// Binds the data to the default signature of `module`, which is `model` after loading.
    ///
    /// It is an error if that gives no samples.
    pub(crate) fn samples_for(
        &self,
        module: &Module,
        model: &Model,
        monitor: &dyn Monitor,
    ) -> Result<DataSamples<'_>> {
        let mut recipients = routing::distribute(self, module)?;
        let default = recipients.remove(0);
        let mut others = recipients.iter().filter(|other| !other.pieces.is_empty());
        let other_key = others.next().and_then(|other| other.keys.first());
        if default.pieces.is_empty()
            && let Some(key) = other_key.or(self.keys().next())
        {
            let signature = default.describe();
            let cause = format!("the samples are for {}, not {signature}", text::quote(key));
            let help = format!("choose that one with --signature {}", text::escape(key));
            return Err(self.add_path_to(Error::data(cause).help(help)));
        }
        let samples = DataSamples::new(self, default, module, model, monitor)?;
        self.warn_of_unused(module, monitor);
        Ok(samples)
    }

    /// Binds the data to each signature of `module` that it has samples for.
    pub(crate) fn calibration_for(
        &self,
        module: &Module,
        model: &Model,
        monitor: &dyn Monitor,
    ) -> Result<CalibrationSamples<'_>> {
        CalibrationSamples::new(self, module, model, monitor)
    }

    /// Warns of options and files that have no effect.
    fn warn_of_unused(&self, module: &Module, monitor: &dyn Monitor) {
        // With arrays, the same flags may have served to write the metadata.
        let has_stated_normalization = input_normalization(module).is_some();
        if !self.has_images() && !has_stated_normalization && self.options.has_image_options() {
            monitor.warn(
                "--mean, --std, --pixel-max, --channel-order and --resize apply to images, not to \
                 arrays",
            );
        }
        for set in self.sets().filter(|set| set.skipped_files > 0) {
            let files = text::count(set.skipped_files, "file");
            let used_kind = match set.parts.first() {
                Some(Part::Image(_)) => "JPEG, PNG, BMP or WebP images",
                _ => ".npy or .npz",
            };
            monitor.warn(&format!("skipped {files} other than {used_kind}"));
        }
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

/// The key and the path of `KEY=PATH`, unless the argument is a path itself.
fn split_off_key(argument: &Path) -> Option<(&str, &Path)> {
    let (key, path) = argument.to_str()?.split_once('=')?;
    let path = Path::new(path);
    // For a file that is missing, the error should name the whole of `runs/lr=0.1/samples.npz`.
    let starts_like_path = key.contains(std::path::is_separator) && !path.exists();
    let is_path = argument.exists() || key.is_empty() || starts_like_path;
    (!is_path).then_some((key, path))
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
