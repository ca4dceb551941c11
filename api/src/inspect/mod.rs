//! `inspect`: any model goes in, and a description of it comes out, even if it cannot be converted.

mod contents;
mod dot;
mod layers;
mod state;
mod summary;
mod xnnpack;

use std::fmt;

pub(crate) use contents::{Contents, OperatorUse};
pub(crate) use dot::to_dot;
use serde::Serialize;
use summary::Summary;

use crate::options::options;
#[cfg(feature = "clap")]
use crate::options::parse;
use crate::{Model, Monitor, PointerBits, Result, Target, arena};

options! {
    /// What to show of a model.
    pub struct InspectOptions {
        /// Also list every layer, with its types, scales and multiply-adds
        #[arg(long)]
        pub layers: bool,
        /// Print only the graph of TFLite operators, as text
        #[arg(long, conflicts_with_all = ["dot", "layers"])]
        pub ir: bool,
        /// Print only that graph, for Graphviz
        #[arg(long, conflicts_with = "layers")]
        pub dot: bool,
        /// The runtime that has to accept the model
        #[arg(long, default_value_t, value_parser = parse::one_of::<Target>(&Target::NAMES))]
        pub target: Target,
        /// With `--target micro`: the width of a pointer on the machine whose arena is computed
        /// (default: 32)
        #[arg(long, value_name = "BITS")]
        #[arg(value_parser = parse::one_of::<PointerBits>(&PointerBits::NAMES))]
        pub pointer_bits: Option<PointerBits>,
    }
}

/// The description of a model.
///
/// It prints as the command line's report, and serializes as its `--json`.
#[derive(Debug, Serialize)]
pub struct InspectReport(View);

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum View {
    Summary(Box<Summary>),
    Ir { ir: String },
    Dot { dot: String },
}

/// Describes a model's inputs, outputs, operators and costs, and what would block its conversion.
pub fn inspect(
    model: &Model,
    options: &InspectOptions,
    monitor: &dyn Monitor,
) -> Result<InspectReport> {
    let has_pointer_bits = options.pointer_bits.is_some();
    arena::validate_flag("--pointer-bits", has_pointer_bits, options.target)?;
    let view = if options.ir {
        let ir = model.load_as_stored(monitor)?.to_string();
        View::Ir { ir }
    } else if options.dot {
        let dot = to_dot(&model.load_as_stored(monitor)?);
        View::Dot { dot }
    } else {
        View::Summary(Box::new(Summary::new(model, options, monitor)?))
    };
    Ok(InspectReport(view))
}

impl fmt::Display for InspectReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            View::Summary(summary) => summary.fmt(f),
            View::Ir { ir } => f.write_str(ir),
            View::Dot { dot } => f.write_str(dot),
        }
    }
}
