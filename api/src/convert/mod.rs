//! `convert`: a model and calibration data go in, and a valid `.tflite` model comes out.

mod converter;
mod files;
mod options;
mod settings;
mod summary;

use std::path::{Path, PathBuf};
use std::time::Instant;

pub(crate) use converter::Converter;
pub(crate) use files::{OutputFile, claim as claim_files};
pub use options::ConvertOptions;
pub(crate) use settings::Settings;
pub use summary::{ConversionSummary, WrittenModel};
use tflc_ir::Module;
use tflc_ir::tflite;

use crate::output::{Draft, Guard, Pending};
use crate::{Data, Error, Model, Monitor, Result};

/// A converted model, which is known to be valid for its target.
pub struct Conversion {
    pub(crate) module: Module,
    summary: ConversionSummary,
    /// Knows the files that the model was made from, which it must not be saved over.
    guard: Guard,
}

/// Converts a TensorFlow, Keras or ONNX model, or quantizes a `.tflite` one.
///
/// The same inputs always give the same bytes.
pub fn convert(
    model: &Model,
    calibration: Option<&Data>,
    options: &ConvertOptions,
    monitor: &dyn Monitor,
) -> Result<Conversion> {
    let mut converter = Converter::new(model, calibration, options, monitor)?;
    let conversion = converter.convert()?;
    Pending::new(conversion, converter.drafts).commit()
}

/// Like [`convert`], but checks `outputs` before the work starts, and then writes their drafts.
pub fn convert_to_file(
    model: &Model,
    calibration: Option<&Data>,
    outputs: &[PathBuf],
    options: &ConvertOptions,
    monitor: &dyn Monitor,
) -> Result<Pending<WrittenModel>> {
    let mut converter = Converter::new(model, calibration, options, monitor)?;
    let files = files::claim(outputs, &mut converter.guard, monitor)?;
    let conversion = converter.convert()?;

    let start = Instant::now();
    let (mut written, mut drafts) = conversion.into_drafts(&files)?;
    if converter.settings.options.timings {
        written.summary.add_timing("write", start.elapsed());
    }
    drafts.extend(converter.drafts);
    Ok(Pending::new(written, drafts))
}

impl Conversion {
    /// The inputs and outputs, and how the model was quantized.
    pub fn summary(&self) -> &ConversionSummary {
        &self.summary
    }

    /// The content of the `.tflite` file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        tflite::write(&self.module, &mut bytes).map_err(Error::model)?;
        Ok(bytes)
    }

    /// Writes the file, whole or not at all, and returns the model's size in bytes.
    ///
    /// A name that ends in `.c`, `.cc`, `.cpp` or `.h` gets a C array, for firmware. A source file
    /// comes with its header, unless that would replace a file that tflc did not write.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<u64> {
        self.save_all(&[path.as_ref().to_owned()])
    }

    /// Like [`save`](Self::save), for several files, such as a `.tflite` file and its C form.
    pub fn save_all(&self, paths: &[PathBuf]) -> Result<u64> {
        let files = files::claim(paths, &mut self.guard.clone(), &())?;
        let (size_bytes, drafts) = files::write_drafts(&self.module, self.summary.arena(), &files)?;
        Pending::new(size_bytes, drafts).commit()
    }

    /// Writes a draft of each file, and returns them with the report on them.
    pub(crate) fn into_drafts(self, files: &[OutputFile]) -> Result<(WrittenModel, Vec<Draft>)> {
        let (size_bytes, drafts) = files::write_drafts(&self.module, self.summary.arena(), files)?;
        let names = files.iter().map(|file| file.path.display().to_string());
        let outputs: Vec<String> = names.collect();
        let written = WrittenModel {
            output: outputs.first().cloned().unwrap_or_default(),
            files: outputs,
            size_bytes,
            summary: self.summary,
        };
        Ok((written, drafts))
    }
}
