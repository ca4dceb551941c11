//! What the user asks for: options for the whole model, and ordered rules for single layers.

mod file;
mod methods;
mod options;
mod pattern;
mod rules;

pub use file::RecipeError;
pub use methods::Methods;
pub(crate) use methods::method_list;
pub use options::{Effort, Granularity, IoType, Mode, UnknownChoice};
pub(crate) use rules::Matcher;
pub use rules::Rule;

use std::collections::BTreeMap;

use crate::Range;
use crate::scheme::Scheme;
use tflc_ir::contract::{RuntimeVersion, Target};
use tflc_ir::{GraphId, NodeId};

/// How to quantize a model.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Recipe {
    /// Without one, a float model stays float, and a model from quantization-aware training (QAT)
    /// becomes an integer model.
    pub mode: Option<Mode>,
    /// How much time to spend on keeping accuracy.
    pub effort: Effort,
    /// The type of the real-valued inputs.
    pub input_type: IoType,
    /// The type of the real-valued outputs.
    pub output_type: IoType,
    /// Makes any float operator an error.
    pub integer_only: bool,
    /// The runtime that has to run the model.
    pub target: Target,
    /// The oldest release of LiteRT that has to run the model.
    pub runtime_version: Option<RuntimeVersion>,
    /// The range of activations that get none from QAT or calibration.
    pub default_range: Option<Range>,
    /// The least signal-to-quantization-noise ratio (SQNR) in dB that any part of an output may
    /// have, which `mixed` takes as its goal. The default is
    /// [`DEFAULT_FLOOR_DB`](crate::metrics::DEFAULT_FLOOR_DB), and [`NO_FLOOR`] accepts any model.
    pub min_sqnr: Option<f64>,
    /// For `mixed`: the greatest size of the file, in bytes.
    pub max_size: Option<u64>,
    /// Switches for single methods, which override the effort.
    pub methods: Methods,
    /// Exceptions for single layers. Where several match, a later one wins, key by key.
    pub rules: Vec<Rule>,
    /// The nodes that the self-check has given higher precision. No file holds these.
    pub(crate) raised: BTreeMap<(GraphId, NodeId), Scheme>,
    /// The user gave no mode, and each node computes as it does in the quantized source model.
    pub(crate) follows_source: bool,
}

/// The value of `min_sqnr` that is spelt `none`.
pub const NO_FLOOR: f64 = f64::NEG_INFINITY;

/// Reads the value of `--min-sqnr`: a finite number of decibels, or `none`.
pub fn parse_min_sqnr(text: &str) -> Result<f64, String> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(NO_FLOOR);
    }
    let db = text.parse().ok().filter(|db: &f64| db.is_finite());
    db.ok_or_else(|| "it must be a finite number of decibels, or `none`".into())
}

impl Recipe {
    /// Whether any layer is to have integer activations.
    pub fn needs_ranges(&self) -> bool {
        self.calibrated_mode().is_some()
    }

    pub(crate) fn has_four_bit_weights(&self) -> bool {
        let mut modes = self.modes();
        modes.any(|mode| matches!(mode, Mode::Int4 | Mode::DynamicInt4))
            || self.rules.iter().any(|rule| rule.weight_bits == Some(4))
    }

    /// Whether all activations stay float, and some layers are to quantize theirs on each run.
    pub(crate) fn has_dynamic_range_layers(&self) -> bool {
        let mut schemes = self.modes().map(Mode::scheme);
        !self.needs_ranges() && schemes.any(|scheme| matches!(scheme, Scheme::Dynamic(_)))
    }

    /// The SQNR that the user has asked for, unless there is none or it is `none`.
    pub(crate) fn wanted_sqnr(&self) -> Option<f64> {
        self.min_sqnr.filter(|&db| db != NO_FLOOR)
    }

    /// The model's mode, and then those of the rules.
    fn modes(&self) -> impl Iterator<Item = Mode> {
        let of_rules = self.rules.iter().filter_map(|rule| rule.mode);
        self.mode.into_iter().chain(of_rules)
    }

    /// The first mode in the recipe that has integer activations.
    pub(crate) fn calibrated_mode(&self) -> Option<Mode> {
        self.modes().find(|mode| mode.is_calibrated())
    }
}
