//! The options of a conversion.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::options::options;
#[cfg(feature = "clap")]
use crate::options::parse;
use crate::{DataOptions, Effort, IoType, Mode, PointerBits, RuntimeVersion, Target};

// Every field is also a key of a recipe file, unless it has `#[serde(skip)]`. Most of the skipped
// ones are keys of the quantizer's `Recipe`, which parses them itself.
options! {
    /// How to convert. An option that is set wins over the recipe's.
    ///
    /// Serde sees only the keys of a recipe file that do not belong to the quantizer. To read a
    /// whole recipe, set [`recipe`](Self::recipe).
    #[derive(Serialize, Deserialize)]
    #[serde(default, rename_all = "kebab-case")]
    #[command(next_help_heading = "Conversion")]
    pub struct ConvertOptions {
        /// How to store weights and compute activations (default: float, or integers if the graph
        /// has ranges from quantization-aware training)
        #[arg(long, value_name = "MODE", value_parser = parse::one_of::<Mode>(Mode::NAMES))]
        #[serde(skip)]
        pub quantize: Option<Mode>,
        /// How much time to spend on keeping accuracy (default: normal)
        #[arg(long, value_parser = parse::one_of::<Effort>(Effort::NAMES))]
        #[serde(skip)]
        pub effort: Option<Effort>,
        /// Write no model if the signal-to-quantization-noise ratio (SQNR) of an output's worst
        /// part is lower (default: 8). `mixed` takes it as its goal
        ///
        /// `none` accepts any model. In Rust that is `f64::NEG_INFINITY`.
        #[arg(long, value_name = "DB|none", value_parser = tflc_quant::parse_min_sqnr)]
        #[arg(allow_negative_numbers = true)]
        #[serde(skip)]
        pub min_sqnr: Option<f64>,
        /// With `--quantize mixed`: the most accurate model of at most this size, such as 500kB
        #[arg(long, value_name = "BYTES", value_parser = parse::size)]
        #[serde(skip)]
        pub max_size: Option<u64>,
        /// With `--quantize mixed`: write its choice as a recipe that gives the same file
        #[arg(long, value_name = "FILE")]
        #[serde(skip)]
        pub write_recipe: Option<PathBuf>,
        /// The type of the model's real-valued inputs and outputs (default: float32)
        #[arg(long, value_name = "TYPE", value_parser = parse::one_of::<IoType>(IoType::NAMES))]
        #[serde(skip)]
        pub io_type: Option<IoType>,
        /// The same, for the inputs only
        #[arg(long, value_name = "TYPE", value_parser = parse::one_of::<IoType>(IoType::NAMES))]
        #[arg(hide_possible_values = true)]
        #[serde(skip)]
        pub input_type: Option<IoType>,
        /// The same, for the outputs only
        #[arg(long, value_name = "TYPE", value_parser = parse::one_of::<IoType>(IoType::NAMES))]
        #[arg(hide_possible_values = true)]
        #[serde(skip)]
        pub output_type: Option<IoType>,
        /// Make any operator that is left in float an error
        #[arg(long)]
        #[serde(skip)]
        pub integer_only: bool,
        /// Emit only what this runtime accepts (default: litert)
        #[arg(long, value_parser = parse::one_of::<Target>(&Target::NAMES))]
        #[serde(skip)]
        pub target: Option<Target>,
        /// Emit only operator versions that this release has, such as 2.5
        #[arg(long, value_name = "VERSION")]
        #[serde(skip)]
        pub runtime_version: Option<RuntimeVersion>,
        /// With `--target micro`: the width of a pointer on the machine whose arena is computed
        /// (default: 32)
        #[arg(long, value_name = "BITS")]
        #[arg(value_parser = parse::one_of::<PointerBits>(&PointerBits::NAMES))]
        pub pointer_bits: Option<PointerBits>,
        /// With `--target micro`: write no offline memory plan, for a file that Vela or another
        /// tool will rewrite
        #[arg(long)]
        pub no_offline_plan: bool,
        /// A TOML file with any of these options, and rules for single layers
        #[arg(long, value_name = "FILE")]
        #[serde(skip)]
        pub recipe: Option<PathBuf>,
        /// Statistics from `tflc calibrate`, which are merged and replace calibration data
        #[arg(long, value_name = "FILE", num_args = 1..)]
        pub ranges: Vec<PathBuf>,
        /// Write operators that have no builtin form as custom operators, which the application
        /// has to register
        #[arg(long)]
        pub allow_custom_ops: bool,
        /// Write TensorFlow operators that have no builtin form as Flex operators, which need the
        /// Flex delegate
        #[arg(long)]
        pub allow_flex_ops: bool,
        /// Make int64 inputs and outputs int32, which the GPU has. Their values have to fit
        #[arg(long)]
        pub int32_io: bool,
        /// Write metadata for MediaPipe and Android Studio, with --mean and --std as the
        /// normalization of an image. The three flags below imply it
        #[arg(long, help_heading = "Metadata")]
        #[serde(skip)]
        pub metadata: bool,
        /// The model's classes in their order, one on each line (default: the subfolders of the
        /// calibration data)
        #[arg(long, value_name = "FILE", help_heading = "Metadata")]
        #[serde(skip)]
        pub class_names: Option<PathBuf>,
        /// The tokens of a text model in the order of their ids, one on each line
        #[arg(long, value_name = "FILE", help_heading = "Metadata")]
        #[serde(skip)]
        pub vocabulary: Option<PathBuf>,
        /// Build --mean, --std and --channel-order into the model, which then takes RGB pixels from
        /// 0 to 255
        #[arg(long, help_heading = "Metadata")]
        #[serde(skip)]
        pub fold_normalization: bool,
        /// The normalization and the order of colours for the metadata (default: those of the
        /// calibration data)
        #[arg(skip)]
        #[serde(skip)]
        pub image_options: DataOptions,
        /// Write the model as text into this folder after each phase
        #[arg(long, value_name = "DIR", help_heading = "Diagnosis")]
        pub dump_ir: Option<PathBuf>,
        /// Say why each fusion or integer kernel was declined
        #[arg(long, help_heading = "Diagnosis")]
        pub explain: bool,
        /// Report the seconds that each phase took
        #[arg(long, help_heading = "Diagnosis")]
        pub timings: bool,
    }
}

impl ConvertOptions {
    /// The keys of a recipe file that serde reads into these options.
    pub(super) fn recipe_keys() -> Vec<String> {
        match serde_json::to_value(Self::default()) {
            Ok(serde_json::Value::Object(fields)) => fields.keys().cloned().collect(),
            _ => unreachable!("a struct without any path serializes as an object"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key is part of the stored recipe format, so a new one has to be added on purpose.
    #[test]
    fn the_recipe_keys_are_the_documented_ones() {
        let documented = [
            "pointer-bits",
            "no-offline-plan",
            "ranges",
            "allow-custom-ops",
            "allow-flex-ops",
            "int32-io",
            "dump-ir",
            "explain",
            "timings",
        ];
        assert_eq!(ConvertOptions::recipe_keys(), documented);
    }
}
