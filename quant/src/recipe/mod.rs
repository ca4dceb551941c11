//! What the user asks for: options for the whole model, and ordered rules for single layers.

mod file;
mod methods;
mod options;
mod pattern;
mod rules;

pub use file::RecipeError;
pub use methods::Methods;
pub use options::{Effort, Granularity, IoType, Mode, UnknownChoice};
pub(crate) use rules::Matcher;
pub use rules::Rule;

use crate::Range;
use tflc_ir::contract::{RuntimeVersion, Target};

/// How to quantize a model.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Recipe {
    /// Without one, a float graph stays float and a graph with trained ranges becomes an integer model.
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
    /// The range of activations that have neither a trained nor a calibrated one.
    pub default_range: Option<Range>,
    /// For `mixed`: the least signal-to-noise ratio of the outputs, in dB.
    pub min_sqnr: Option<f64>,
    /// For `mixed`: the greatest size of the file, in bytes.
    pub max_size: Option<u64>,
    /// Switches for single methods, which override the effort.
    pub methods: Methods,
    /// Exceptions for single layers. Where several match, a later one wins, key by key.
    pub rules: Vec<Rule>,
}

impl Recipe {
    /// Whether any layer is to have integer activations.
    pub fn needs_ranges(&self) -> bool {
        self.calibrated_mode().is_some()
    }

    pub(crate) fn calibrated_mode(&self) -> Option<Mode> {
        self.mode.into_iter().chain(self.rules.iter().filter_map(|rule| rule.mode)).find(|mode| mode.is_calibrated())
    }
}
