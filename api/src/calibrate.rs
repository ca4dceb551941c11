//! `calibrate`: a float model and samples go in, and the statistics of its activations come out.
//!
//! The statistics of several shards of a data set can be merged by a later conversion, through
//! [`ConvertOptions::ranges`].

use std::io::Write;
use std::path::{Path, PathBuf};

use tflc_converter::Pipeline;
use tflc_converter::import::{ImportOptions, TfliteForm};
use tflc_quant::SavedStatistics;
use tflc_runtime::Samples;

use crate::convert::Settings;
use crate::monitor::progress_callback;
use crate::options::options;
#[cfg(feature = "clap")]
use crate::options::parse;
use crate::output::{Draft, Guard, Pending};
use crate::{ConvertOptions, Data, Model, Monitor, Result, RuntimeVersion, Target};

options! {
    /// The options of the later conversion that may change the model's operators.
    pub struct CalibrateOptions {
        /// The target of the later conversion, which may change the model's operators (default:
        /// litert)
        #[arg(long, value_parser = parse::one_of::<Target>(&Target::NAMES))]
        pub target: Option<Target>,
        /// The runtime version of the later conversion
        #[arg(long, value_name = "VERSION")]
        pub runtime_version: Option<RuntimeVersion>,
        /// The recipe of the later conversion, for its target and runtime version
        #[arg(long, value_name = "FILE")]
        pub recipe: Option<PathBuf>,
    }
}

/// The ranges and histograms of a model's activations on some samples.
pub struct Statistics {
    saved: SavedStatistics,
    samples: usize,
    /// Knows the files that were read, which the statistics must not be saved over.
    guard: Guard,
}

/// Measures the activations of a float model, for post-training quantization in a later call.
pub fn calibrate(
    model: &Model,
    data: &Data,
    options: &CalibrateOptions,
    monitor: &dyn Monitor,
) -> Result<Statistics> {
    let settings = read_settings(options)?;
    measure(model, data, &settings, monitor)
}

/// Like [`calibrate`], but checks `output` before the work starts, and then writes a draft of it.
pub fn calibrate_to_file(
    model: &Model,
    data: &Data,
    output: &Path,
    options: &CalibrateOptions,
    monitor: &dyn Monitor,
) -> Result<Pending<Statistics>> {
    let settings = read_settings(options)?;
    settings.guard(model, Some(data)).check(output)?;
    let statistics = measure(model, data, &settings, monitor)?;
    let draft = statistics.draft(output)?;
    Ok(Pending::new(statistics, vec![draft]))
}

fn read_settings(options: &CalibrateOptions) -> Result<Settings> {
    let CalibrateOptions {
        target,
        runtime_version,
        recipe,
    } = options.clone();
    Settings::new(&ConvertOptions {
        target,
        runtime_version,
        recipe,
        ..ConvertOptions::default()
    })
}

fn measure(
    model: &Model,
    data: &Data,
    settings: &Settings,
    monitor: &dyn Monitor,
) -> Result<Statistics> {
    let mut pipeline = Pipeline::default();
    let import_options = ImportOptions {
        allow_detection: true,
        tflite_form: TfliteForm::Optimized {
            keep_float16: false,
        },
        ..settings.import_options(model)
    };
    let module = model.import(&mut pipeline, &import_options, monitor)?;
    // The conversion quantizes the legalized model, so that is the one to measure.
    let module = pipeline
        .legalize(module, &settings.recipe)
        .map_err(|error| model.adapt_advice(error.into()))?;
    let samples = data.calibration_for(&module, model, monitor)?;
    let progress = progress_callback(monitor);
    let checksum = model.checksum(&import_options);
    let saved = tflc_quant::calibrate(module, &checksum, &samples, &progress)?;
    Ok(Statistics {
        saved,
        samples: samples.len(),
        guard: settings.guard(model, Some(data)),
    })
}

impl Statistics {
    /// The number of samples that were measured.
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// The content of the file that [`ConvertOptions::ranges`] names.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.saved.to_bytes()
    }

    /// Writes that file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.guard.check(path.as_ref())?;
        self.draft(path.as_ref())?.commit()
    }

    fn draft(&self, path: &Path) -> Result<Draft> {
        Draft::write(path, |out| out.write_all(&self.to_bytes()))
    }
}
