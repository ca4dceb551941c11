//! `tflc debug`.

use std::path::PathBuf;

use tflc_api::output::{Draft, Guard};
use tflc_api::{Data, DataOptions, DebugOptions, Model, ModelOptions, Monitor, Result};

use super::Outcome;
use crate::console::Console;

const EXAMPLES: &str = "\
Examples:
  tflc debug model.tflite --reference model.pb --data test.npz --html report.html
  tflc debug model.tflite --reference model.pb --data test.npz --write-recipe fix.toml
  tflc convert model.pb -o fixed.tflite --recipe fix.toml --calibration samples.npz";

/// Find where a quantized model lost its accuracy, layer by layer, and what to do about it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Args {
    /// The quantized .tflite file, from any converter
    candidate: PathBuf,
    /// The model that it was made from: a TensorFlow, Keras or ONNX model, or a float .tflite file
    #[arg(long, value_name = "MODEL")]
    reference: PathBuf,
    /// The inputs: an .npz, an .npy, or a folder of those or of images
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// The true class of each sample, for top-1 accuracy: an .npy of numbers from 0 (default: the
    /// subfolders of --data)
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Also write the report as one HTML page, with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save the recipe that fixes the model, if one is found
    #[arg(long, value_name = "FILE")]
    write_recipe: Option<PathBuf>,
    #[command(flatten)]
    options: DebugOptions,
    #[command(flatten)]
    model_options: ModelOptions,
    #[command(flatten)]
    data_options: DataOptions,
}

pub fn run(args: Args, console: &Console) -> Result<Outcome> {
    let candidate = Model::open(&args.candidate, &args.model_options.for_candidate())?;
    let reference = Model::open(&args.reference, &args.model_options)?;
    let mut data = Data::open(&args.data, &args.data_options)?;
    let mut inputs = [candidate.files(), reference.files(), data.files()].concat();
    inputs.extend(args.options.class_names.clone());
    if let Some(path) = &args.labels {
        data.read_labels(path)?;
        inputs.push(path.clone());
    }
    let mut guard = Guard::new(inputs);
    for path in args.html.iter().chain(&args.write_recipe) {
        guard.claim(path)?;
    }

    let report = tflc_api::debug(&candidate, &reference, &data, &args.options, console)?;

    let mut drafts = Vec::new();
    if let Some(path) = &args.html {
        drafts.push(Draft::of_text(path, &report.to_html())?);
    }
    if let Some(path) = &args.write_recipe {
        match report.recipe() {
            Some(recipe) => drafts.push(Draft::of_text(path, recipe)?),
            None => console.warn(&format!(
                "there is no recipe to write to {}",
                path.display()
            )),
        }
    }
    console.report(&report)?;
    for draft in drafts {
        draft.commit()?;
    }
    Ok(Outcome::Success)
}
