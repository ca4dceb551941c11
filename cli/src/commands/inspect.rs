//! `tflc inspect`.

use std::path::PathBuf;

use tflc_api::{InspectOptions, Model, ModelOptions, Result};

use super::Outcome;
use crate::console::Console;

const EXAMPLES: &str = "\
Examples:
  tflc inspect model.pb --input-node image=1x224x224x3 --target micro
  tflc inspect model.tflite --layers
  tflc inspect model.tflite --dot | dot -Tsvg > model.svg";

/// Show a model's inputs, outputs, operators and costs, and what would block its conversion
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Args {
    /// A .tflite, Keras, ONNX or StableHLO file, a GraphDef, a MetaGraph or a SavedModel folder
    model: PathBuf,
    #[command(flatten)]
    options: InspectOptions,
    #[command(flatten)]
    model_options: ModelOptions,
}

pub fn run(args: Args, console: &Console) -> Result<Outcome> {
    let model = Model::open(&args.model, &args.model_options)?;
    let report = tflc_api::inspect(&model, &args.options, console)?;
    console.report(&report)?;
    Ok(Outcome::Success)
}
