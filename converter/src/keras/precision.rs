//! The form in which Keras 3's `model.quantize()` has left a layer's weights.

use super::model::Layer;
use super::release::Release;
use crate::builder::Result;
use crate::refusal::Refusal;

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Float,
    /// One scale for each output channel.
    Int8,
    /// Two weights to a byte, and one scale for each output channel.
    Int4,
    /// Two weights to a byte, and a scale and a zero point for each block of a channel.
    Int4Blocks,
    Unsupported,
}

impl Precision {
    /// A policy has a name such as `int8_from_float32`, or a mode such as `int4/128`.
    pub fn of(layer: &Layer, release: Release) -> Self {
        let policy = layer.setting("dtype");
        let name = policy.as_str().or(policy["config"]["name"].as_str());
        let named_mode = name.and_then(|name| Some(name.split_once("_from_")?.0));
        let Some(mode) = policy["config"]["mode"].as_str().or(named_mode) else {
            return Self::Float;
        };
        let (kind, block_size) = mode.split_once('/').unwrap_or((mode, ""));
        let block_size = match layer.setting("quantization_config").get("config") {
            Some(config) => config["block_size"].as_i64(),
            None => block_size.parse().ok(),
        };
        let is_attention = is_attention(layer);
        let has_one_matrix = match layer.class.as_str() {
            "Dense" | "EinsumDense" | "Embedding" => true,
            "ReversibleEmbedding" => layer.flag("tie_weights", true),
            _ => false,
        };
        match kind {
            "int8" if has_one_matrix || is_attention => Self::Int8,
            // Earlier releases packed the weights along other axes.
            "int4" if has_one_matrix && release.is_at_least(3, 14) => match block_size {
                Some(1..) => Self::Int4Blocks,
                _ => Self::Int4,
            },
            _ => Self::Unsupported,
        }
    }

    pub fn ensure_supported(self) -> Result<()> {
        if self == Self::Unsupported {
            return Err(Refusal::unsupported(
                "has been quantized by Keras's model.quantize(), in a form that tflc does not read",
                "save the float model, and convert it with --quantize dynamic or dynamic-int4",
            ));
        }
        Ok(())
    }
}

pub fn is_attention(layer: &Layer) -> bool {
    ["MultiHeadAttention", "GroupedQueryAttention"].contains(&layer.class.as_str())
}

pub fn scale_key(key: &str) -> String {
    format!("{key}_scale")
}

pub fn zero_point_key(key: &str) -> &'static str {
    match key {
        "embeddings" => "embeddings_zero",
        _ => "zero_point",
    }
}

/// The block that each weight of a channel belongs to.
pub const BLOCKS_KEY: &str = "g_idx";
