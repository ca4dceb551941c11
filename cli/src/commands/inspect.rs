//! `tflc inspect`.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use super::Outcome;
use crate::console::Console;
use crate::convert::options::one_of;
use crate::inspect::dot::Dot;
use crate::{Model, ModelOptions, Result, Target};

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
    /// A .tflite file, a GraphDef, a MetaGraph or a SavedModel folder
    model: PathBuf,
    /// Also list every layer, with its types, scales and multiply-adds
    #[arg(long)]
    layers: bool,
    /// Print only the graph of TFLite operators, as text
    #[arg(long, conflicts_with_all = ["dot", "layers"])]
    ir: bool,
    /// Print only that graph, for Graphviz
    #[arg(long, conflicts_with = "layers")]
    dot: bool,
    /// The runtime that has to accept the model
    #[arg(long, default_value_t, value_parser = one_of::<Target>(&Target::NAMES))]
    target: Target,
    #[command(flatten)]
    model_options: ModelOptions,
}

pub fn run(args: Args, console: &Console) -> Result<Outcome> {
    let model = Model::open(&args.model, &args.model_options)?;
    if args.ir {
        console.report(&Listing::Ir(model.load(console)?.to_string()))?;
    } else if args.dot {
        console.report(&Listing::Dot(Dot(&model.load(console)?).to_string()))?;
    } else {
        let mut inspection = crate::inspect::inspect(&model, args.target, console)?;
        inspection.shows_layers = args.layers;
        console.report(&inspection)?;
    }
    Ok(Outcome::Success)
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Listing {
    Ir(String),
    Dot(String),
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Ir(text) | Self::Dot(text)) = self;
        f.write_str(text)
    }
}
