//! Quantization-aware training (QAT), as TensorFlow Model Optimization records it.
//!
//! A `QuantizeWrapper` names the weights and activations of its layer that were fake-quantized,
//! and owns a trained range for each, such as `kernel_min` and `kernel_max`.

use super::call::needs_keras;
use super::json::{Json, class_of};
use super::model::{Layer, Weights};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::fake_quant::{AffineSpec, MinMax, fake_quant_affine};
use crate::refusal::Refusal;

pub const BEFORE_ACTIVATION: &str = "pre_activation";
pub const AFTER_ACTIVATION: &str = "post_activation";
pub const OUTPUT: &str = "output";

pub struct Wrapper<'m> {
    layer: &'m Layer,
    /// The keys of the quantized weights.
    pub weights: Vec<&'m str>,
    /// The quantized activations, in the order of their ranges in the file.
    pub activations: Vec<&'static str>,
    weight_bits: i32,
    activation_bits: i32,
}

impl<'m> Wrapper<'m> {
    pub fn new(layer: &'m Layer) -> Result<Self> {
        let scheme = layer.setting("quantize_config");
        let class = class_of(scheme).unwrap_or_default();
        let config = &scheme["config"];
        let kind = (class.strip_prefix("Default8Bit"))
            .or(class.strip_prefix("DefaultNBit"))
            .unwrap_or(class);
        let activation = activation_name(layer.inner.first().unwrap_or(layer));
        let mut wrapper = Self {
            layer,
            weights: Vec::new(),
            activations: Vec::new(),
            weight_bits: bits(&config["num_bits_weight"]),
            activation_bits: bits(&config["num_bits_activation"]),
        };
        let quantizes_output = config["quantize_output"] != false;
        let has_output_range = match kind {
            "NoOpQuantizeConfig" => false,
            "OutputQuantizeConfig" if kind != class => quantizes_output,
            "ActivationQuantizeConfig" if kind != class => {
                quantizes_output && matches!(activation, "relu" | "relu6" | "swish" | "gelu")
            }
            "QuantizeConfig" | "ConvQuantizeConfig" | "ConvTransposeQuantizeConfig"
                if kind != class =>
            {
                let keys = config["weight_attrs"].as_array().into_iter().flatten();
                wrapper.weights = keys.filter_map(Json::as_str).collect();
                if config["activation_attrs"][0] == "activation" {
                    wrapper.activations = ranges_around(activation);
                }
                quantizes_output
            }
            _ => {
                let cause =
                    format!("has the custom QuantizeConfig `{class}`, which is Python code");
                return Err(needs_keras(cause));
            }
        };
        if has_output_range {
            wrapper.activations.push(OUTPUT);
        }
        Ok(wrapper)
    }

    pub fn quantize_weight<'a>(&self, key: &str, weight: Val<'a>) -> Val<'a> {
        if !self.weights.contains(&key) {
            return weight;
        }
        // A transposed convolution's kernel has its output channels before its input channels.
        let is_transposed = self.layer.inner[0].class.ends_with("Transpose");
        let rank = weight.shape().rank().unwrap_or(0);
        let spec = AffineSpec {
            bits: self.weight_bits,
            narrow_range: true,
            axis: rank.checked_sub(1 + usize::from(is_transposed)),
        };
        let quantized = fake_quantize(weight, &self.layer.weights, key, spec);
        quantized.unwrap_or_else(|error| {
            weight.cx.fail(error);
            weight
        })
    }

    pub fn quantize_activation<'a>(&self, place: &str, x: Val<'a>) -> Result<Val<'a>> {
        if !self.activations.contains(&place) {
            return Ok(x);
        }
        let spec = AffineSpec {
            bits: self.activation_bits,
            narrow_range: false,
            axis: None,
        };
        fake_quantize(x, &self.layer.weights, place, spec)
    }
}

/// Quantizes to the range `{name}_min` to `{name}_max`. `spec.axis` applies if those are vectors.
pub fn fake_quantize<'a>(
    x: Val<'a>,
    weights: &Weights,
    name: &str,
    mut spec: AffineSpec,
) -> Result<Val<'a>> {
    let [Some(min), Some(max)] = range_keys(name).map(|key| weights.get(&key)) else {
        return Err(Refusal::Invalid(format!("it has no range for `{name}`")));
    };
    if min.rank() == 0 {
        spec.axis = None;
    }
    let range = MinMax {
        min: x.cx.constant(min.clone()),
        max: x.cx.constant(max.clone()),
    };
    fake_quant_affine(x, range, spec)
}

pub fn range_keys(name: &str) -> [String; 2] {
    [format!("{name}_min"), format!("{name}_max")]
}

pub fn bits(json: &Json) -> i32 {
    json.as_i64().map_or(8, |bits| bits.clamp(0, 64) as i32)
}

fn activation_name(layer: &Layer) -> &str {
    let activation = layer.setting("activation");
    let name = activation["config"]["activation"].as_str();
    name.or(activation.as_str()).unwrap_or_default()
}

/// An activation whose result has a fixed range is quantized before it, and the others after.
fn ranges_around(activation: &str) -> Vec<&'static str> {
    match activation {
        "softmax" | "sigmoid" | "tanh" => vec![BEFORE_ACTIVATION],
        "linear" | "relu" | "swish" => vec![AFTER_ACTIVATION],
        "gelu" => vec![BEFORE_ACTIVATION, AFTER_ACTIVATION],
        _ => Vec::new(),
    }
}
