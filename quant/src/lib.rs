//! Calibration and quantization for tflc.
//!
//! [`quantize`] turns a float module into a quantized one. The work flows one way:
//!
//! 1. `prepare` reads the ranges of quantization-aware training (QAT), and readies the float model.
//! 2. [`statistics`] runs it on samples, and records the range of each activation.
//! 3. [`plan`] chooses a scheme for each node and a range for each value, as the [`Recipe`] says.
//! 4. `methods` improves the float model and the plan, with equalization, GPTQ and so on.
//! 5. `apply` rewrites the model as the plan says, once `fastest_types` has weighed its [`costs`].
//! 6. `self_check` measures the result by [`metrics`], and raises its precision if it is ruined.
//!
//! `pipeline` runs these steps once, and `mixed` runs it several times to meet a goal.
//!
//! This crate is internal to tflc. The stable API is the `tflc` crate.

mod affine;
mod apply;
mod boundary;
mod check;
pub mod costs;
mod error;
mod expansions;
mod fastest_types;
mod job;
pub mod kernels;
mod methods;
pub mod metrics;
mod mixed;
mod pipeline;
pub mod plan;
mod prepare;
mod quantize;
mod range;
mod recipe;
pub mod roles;
mod scheme;
mod self_check;
mod sets;
mod sharing;
mod signatures;
pub mod statistics;
mod summary;
mod validate;
mod value_map;
pub mod weights;

pub use affine::{Affine, IntType};
pub use error::{QuantError, Result};
pub use job::Calibration;
pub use quantize::{calibrate, quantize};
pub use range::Range;
pub use recipe::{
    Effort, Granularity, IoType, Methods, Mode, NO_FLOOR, Recipe, RecipeError, Rule, UnknownChoice,
    parse_min_sqnr,
};
pub use signatures::graph_of_sample;
pub use statistics::{SavedStatistics, Statistics};
pub use summary::{Exception, Summary};
pub use validate::{Assessment, OutputAccuracy};

use std::ops::ControlFlow;
use tflc_ir::{GraphId, Module};

/// A callback that gets the name of a long stage, how much of it is done, and its total. It returns
/// `Break` to cancel the work.
pub type Progress<'a> = dyn Fn(&str, usize, usize) -> ControlFlow<()> + Sync + 'a;

pub(crate) fn report(progress: &Progress, stage: &str, done: usize, total: usize) -> Result<()> {
    if progress(stage, done, total).is_break() {
        Err(QuantError::Cancelled)
    } else {
        Ok(())
    }
}

/// The graph that samples without a key are for: that of the default signature, or else of the first.
pub fn entry(module: &Module) -> GraphId {
    let default = module
        .signatures
        .iter()
        .find(|signature| signature.key == tflc_ir::Signature::DEFAULT_KEY);
    default
        .or(module.signatures.first())
        .map_or(GraphId::MAIN, |signature| signature.graph)
}
