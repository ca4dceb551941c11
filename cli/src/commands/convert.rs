//! `tflc convert`.

use std::path::PathBuf;
use std::time::Instant;

use tflc_api::{ConvertOptions, Data, DataOptions, Model, ModelOptions, Monitor, Result, output};

use super::Outcome;
use crate::console::Console;

const EXAMPLES: &str = "\
Examples:
  tflc convert saved_model/ -o model.tflite
  tflc convert model.pb -o model.tflite --input-node image=1x224x224x3 --output-node logits
  tflc convert model.pb -o model.tflite --quantize int8 --calibration samples.npz
  tflc convert model.pb -o model.tflite --quantize int8 --calibration photos/ --mean 0 --std 255
  tflc convert saved_model/ -o model.tflite --quantize int8 \\
      --calibration encode=images.npz --calibration decode=codes.npz
  tflc convert model.pb -o model.tflite --metadata --mean 0 --std 255 --class-names labels.txt
  tflc convert float.tflite -o model.tflite -o model.cc --target micro --io-type int8 \\
      --quantize int8 --calibration samples.npz";

/// Convert a TensorFlow, Keras or ONNX model to TFLite, or quantize a .tflite file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Args {
    /// A GraphDef, a MetaGraph, a SavedModel folder, or a Keras, ONNX, StableHLO or .tflite file
    model: PathBuf,
    /// A file to write; repeatable. A name that ends in .c, .cc or .cpp gets a C array and its
    /// header, and one that ends in .h gets the array in a header
    #[arg(short, long, value_name = "FILE", required = true)]
    output: Vec<PathBuf>,
    /// Typical inputs, for post-training quantization: an .npz, an .npy, or a folder of those or
    /// of images. Repeatable, with the KEY of the signature that they are for
    #[arg(long, value_name = "[KEY=]PATH")]
    calibration: Vec<PathBuf>,
    #[command(flatten)]
    options: ConvertOptions,
    #[command(flatten)]
    model_options: ModelOptions,
    #[command(flatten)]
    data_options: DataOptions,
}

pub fn run(mut args: Args, console: &Console) -> Result<Outcome> {
    args.options.image_options = args.data_options.clone();
    let start = Instant::now();
    let model = Model::open(&args.model, &args.model_options)?;
    let mut calibration = None;
    if !args.calibration.is_empty() {
        calibration = Some(Data::open_all(&args.calibration, &args.data_options)?);
    }
    let opening_time = start.elapsed();

    let mut pending = tflc_api::convert_to_file(
        &model,
        calibration.as_ref(),
        &args.output,
        &args.options,
        console,
    )?;
    let written = &mut pending.result;
    written.add_caller_timings(opening_time, start.elapsed());

    if args.output.iter().any(|path| output::is_stdout(path)) {
        // The model has gone to stdout, so its summary goes to stderr.
        console.note(&written.to_string());
    } else if written.has_diagnostics() {
        // The user has asked for these, so `--quiet` does not drop them.
        console.report(written)?;
    } else {
        console.summarize(written)?;
    }
    pending.commit()?;
    Ok(Outcome::Success)
}
