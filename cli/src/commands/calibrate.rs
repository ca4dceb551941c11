//! `tflc calibrate`.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use tflc_api::{CalibrateOptions, Data, DataOptions, Model, ModelOptions, Result, output, text};

use super::Outcome;
use crate::console::Console;

const EXAMPLES: &str = "\
Examples:
  tflc calibrate model.pb --calibration shard0.npz -o shard0.stats
  tflc calibrate model.pb --calibration shard1.npz -o shard1.stats
  tflc convert model.pb -o model.tflite --quantize int8 --ranges shard0.stats shard1.stats";

/// Save activation statistics, which merge across shards of a data set
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Args {
    /// A GraphDef, a MetaGraph, a SavedModel folder, or a Keras, ONNX, StableHLO or float .tflite file
    model: PathBuf,
    /// Typical inputs: an .npz, an .npy, or a folder of those or of images. Repeatable, with the
    /// KEY of the signature that they are for
    #[arg(long, value_name = "[KEY=]PATH", required = true)]
    calibration: Vec<PathBuf>,
    /// The file to write, for `tflc convert --ranges`
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    options: CalibrateOptions,
    #[command(flatten)]
    model_options: ModelOptions,
    #[command(flatten)]
    data_options: DataOptions,
}

pub fn run(args: Args, console: &Console) -> Result<Outcome> {
    let model = Model::open(&args.model, &args.model_options)?;
    let data = Data::open_all(&args.calibration, &args.data_options)?;
    let pending = tflc_api::calibrate_to_file(&model, &data, &args.output, &args.options, console)?;
    if !output::is_stdout(&args.output) {
        console.summarize(&Summary {
            output: args.output.display().to_string(),
            samples: pending.result.samples(),
        })?;
    }
    pending.commit()?;
    Ok(Outcome::Success)
}

#[derive(Serialize)]
struct Summary {
    output: String,
    samples: usize,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let output = text::escape(&self.output);
        let samples = text::count(self.samples, "sample");
        write!(f, "wrote {output}: statistics of {samples}")
    }
}
