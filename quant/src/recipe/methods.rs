//! The list of accuracy methods, and the `[methods]` table of a recipe that switches them.

use serde::{Deserialize, Serialize};

/// The accuracy methods, in the order in which they run. Each line gives a recipe key, the field
/// that holds its switch, and the pass in `methods/passes` that implements it.
///
/// To add a method, write its pass and add a line here. The recipe's table, the settings and the
/// table of passes are all generated from this list, each by passing a macro as `$generate`.
macro_rules! method_list {
    ($generate:ident) => {
        $generate! {
            "transformers" transformers => transformers::Transformers,
            "token-scaling" token_scaling => token_scaling::TokenScaling,
            "vocabulary" vocabulary => vocabulary::Vocabulary,
            "rotation" rotation => rotation::Rotation,
            "sensitive-layers" sensitive_layers => sensitive_layers::SensitiveLayers,
            "wide-loops" wide_loops => int16_loops::Int16Loops,
            "head-dithering" head_dithering => head_dithering::HeadDithering,
            "equalization" equalization => equalization::Equalization,
            "attention-splitting" attention_splitting => attention_splitting::AttentionSplitting,
            "activation-clipping" activation_clipping => activation_clipping::ActivationClipping,
            "weight-clipping" weight_clipping => weight_clipping::WeightClipping,
            "rounding" rounding => gptq::Gptq,
            "drift-correction" drift_correction => drift_correction::DriftCorrection,
            "bias-correction" bias_correction => bias_correction::BiasCorrection,
        }
    };
}
pub(crate) use method_list;

macro_rules! define_recipe_table {
    ($($key:literal $field:ident => $pass:path,)*) => {
        /// The `[methods]` table of a recipe. The effort decides each switch that is left out.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Methods {
            $(
                #[doc = concat!("Switches the method `", $key, "` on or off.")]
                #[serde(rename = $key)]
                pub $field: Option<bool>,
            )*
            /// Clips activations at this percentile, such as 99.99, and not by their error.
            pub percentile: Option<f64>,
            /// Compares the result with plain quantization on the validation split, and drops the
            /// methods that lose.
            pub fallback: Option<bool>,
        }
    };
}
method_list!(define_recipe_table);

impl Methods {
    /// The same table with the switches that other keys imply.
    pub(crate) fn with_implied_switches(mut self) -> Self {
        if self.percentile.is_some() {
            self.activation_clipping.get_or_insert(true);
        }
        self
    }

    /// What is wrong with the table, whatever the model.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        let is_valid = (50.0..=100.0).contains(&self.percentile?);
        (!is_valid).then_some("`percentile` must lie between 50 and 100")
    }
}
