//! The check of one model: opens the files that its settings name, and calls the library.

use std::path::PathBuf;

use tflc_api::{
    CheckOptions, CheckReport, Comparison, Data, DataOptions, Error, Model, ModelOptions, Monitor,
    Options, Result,
};

use crate::commands::open_optional_data;

/// A `.tflite` file, and how to check it.
pub struct Job {
    pub candidate: PathBuf,
    pub settings: Settings,
}

/// What both the command line and a budgets file can say about a model.
#[derive(Clone, clap::Parser)]
#[command(about = None, long_about = None)]
#[group(skip)]
pub struct Settings {
    /// Compare with this model: the TensorFlow graph, or another .tflite file
    #[arg(long, value_name = "MODEL", conflicts_with = "expected")]
    pub reference: Option<PathBuf>,
    /// Compare with these outputs: an .npz with one array for each, the samples along a new axis 0
    #[arg(long, value_name = "FILE")]
    pub expected: Option<PathBuf>,
    /// The inputs to compare on: an .npz, an .npy, or a folder of those or of images
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
    /// The true class of each sample, for top-1 accuracy: an .npy of numbers from 0 (default: the
    /// subfolders of --data)
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    #[command(flatten)]
    pub options: CheckOptions,
    #[command(flatten)]
    pub model_options: ModelOptions,
    #[command(flatten)]
    pub data_options: DataOptions,
}

impl Settings {
    /// Lets the flags of the command line win over these settings, which are a budgets file's.
    pub fn override_with(&mut self, flags: &Self) {
        // A reference and a recording exclude each other, so either flag replaces both.
        if flags.reference.is_some() || flags.expected.is_some() {
            self.reference = flags.reference.clone();
            self.expected = flags.expected.clone();
        }
        if flags.data.is_some() {
            self.data = flags.data.clone();
        }
        if flags.labels.is_some() {
            self.labels = flags.labels.clone();
        }
        self.options = flags.options.clone().or(self.options.clone());
    }
}

impl Job {
    pub fn run(&self, monitor: &dyn Monitor) -> Result<CheckReport> {
        let settings = &self.settings;
        let candidate = Model::open(&self.candidate, &settings.model_options.for_candidate())?;
        let mut data = open_optional_data(settings.data.as_deref(), &settings.data_options)?;
        if let Some(path) = &settings.labels {
            let Some(data) = &mut data else {
                return Err(Error::usage(
                    "--labels needs --data, whose classes they are",
                ));
            };
            data.read_labels(path)?;
        }

        let model;
        let outputs;
        let comparison = match (&data, &settings.reference, &settings.expected) {
            (None, None, None) => None,
            (Some(data), Some(path), _) => {
                model = Model::open(path, &settings.model_options)?;
                Some(Comparison::Reference {
                    model: &model,
                    data,
                })
            }
            (Some(data), None, Some(path)) => {
                outputs = tflc_api::read_npz(path)?;
                Some(Comparison::Expected {
                    outputs: &outputs,
                    data,
                })
            }
            (Some(_), None, None) => {
                return Err(Error::usage(
                    "--data needs --reference or --expected to compare with",
                ));
            }
            (None, ..) => {
                return Err(Error::usage(
                    "--reference and --expected need --data to run the model on",
                ));
            }
        };
        tflc_api::check(&candidate, comparison, &settings.options, monitor)
    }

    /// The files that the check reads. One that cannot be opened is reported by the check itself.
    pub fn input_files(&self) -> Vec<PathBuf> {
        let settings = &self.settings;
        let mut files = vec![self.candidate.clone()];
        files.extend(settings.reference.clone());
        files.extend(settings.expected.clone());
        files.extend(settings.data.clone());
        files.extend(settings.options.runtime_library.clone());
        files.extend(settings.labels.clone());
        files.extend(settings.options.class_names.clone());

        // A reference that comes from a pipe can be read only once, so it is not opened here.
        if let Some(path) = &settings.reference
            && (path.is_file() || path.is_dir())
            && let Ok(model) = Model::open(path, &settings.model_options)
        {
            files.extend(model.files());
        }
        if let Some(path) = &settings.data
            && let Ok(data) = Data::open(path, &settings.data_options)
        {
            files.extend(data.files());
        }
        files
    }
}
