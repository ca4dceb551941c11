//! `tflc run`.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use tflc_api::output::{self, Draft, Guard};
use tflc_api::{Data, DataOptions, Latency, Model, ModelOptions, Result, RunOptions, text};

use super::Outcome;
use crate::console::Console;

const EXAMPLES: &str = "\
Examples:
  tflc run model.tflite --data samples.npz -o outputs.npz
  tflc run model.tflite --data photos/ --mean 127.5 --std 127.5 -o outputs.npz --kernels micro
  tflc run model.tflite --data samples.npz -o outputs.npz --runtime-library libLiteRt.so";

/// The summary's text lists at most this many arrays.
const SHOWN_ARRAYS: usize = 12;

/// Run a model on samples, and save its outputs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Args {
    /// A .tflite, Keras, ONNX or StableHLO file, a GraphDef, a MetaGraph or a SavedModel folder
    model: PathBuf,
    /// The inputs: an .npz, an .npy, or a folder of those or of images
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// The .npz to write: one array for each output, in its own type, with the samples along a new
    /// axis 0
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    model_options: ModelOptions,
    #[command(flatten)]
    data_options: DataOptions,
}

pub fn run(args: Args, console: &Console) -> Result<Outcome> {
    let model = Model::open(&args.model, &args.model_options)?;
    let data = Data::open(&args.data, &args.data_options)?;
    let mut inputs = [model.files(), data.files()].concat();
    inputs.extend(args.options.runtime_library.clone());
    Guard::new(inputs).check(&args.output)?;

    let outputs = tflc_api::run_timed(&model, &data, &args.options, console)?;
    let arrays = outputs.arrays;

    let draft = Draft::write(&args.output, |out| tflc_api::write_npz(&arrays, out))?;
    if !output::is_stdout(&args.output) {
        let mut summary = Summary {
            output: args.output.display().to_string(),
            arrays: Vec::new(),
            latency: outputs.latency,
        };
        for (name, array) in &arrays {
            let shape = array.shape();
            summary.arrays.push(SavedArray { name, shape });
        }
        console.summarize(&summary)?;
    }
    draft.commit()?;
    Ok(Outcome::Success)
}

#[derive(Serialize)]
struct Summary<'a> {
    output: String,
    arrays: Vec<SavedArray<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency: Option<Latency>,
}

#[derive(Serialize)]
struct SavedArray<'a> {
    name: &'a str,
    shape: &'a [usize],
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arrays = text::count(self.arrays.len(), "array");
        writeln!(f, "wrote {}: {arrays}", text::escape(&self.output))?;
        for array in self.arrays.iter().take(SHOWN_ARRAYS) {
            let name = text::escape(array.name);
            writeln!(f, "  {name}: {}", text::shape(array.shape))?;
        }
        if let Some(latency) = self.latency {
            writeln!(f, "{latency}")?;
        }
        Ok(())
    }
}
