//! The weights that each class of layer creates.

use crate::keras::layers::activation::ACTIVATION_SLOPES;
use crate::keras::model::{Kind, Layer};
use crate::keras::precision::{BLOCKS_KEY, Precision, scale_key, zero_point_key};
use crate::keras::qat::{self, range_keys};
use crate::keras::release::Release;

/// The weights that pruning and clustering apply to.
const COMPRESSIBLE: [&str; 5] = [
    "kernel",
    "recurrent_kernel",
    "pointwise_kernel",
    "embeddings",
    "alpha",
];

/// How the variables start that say which cluster each weight was in at the last call.
pub const ASSIGNMENTS: &str = "pulling_indices_";

#[derive(Clone)]
pub struct Slot {
    /// The weight's key within its layer, such as `kernel` or `query_dense/kernel`.
    pub key: String,
    /// The sublayer that an archive stores it in.
    pub group: &'static str,
    /// Its position there, from the end if it is negative. Default: its place among the slots.
    pub position: Option<isize>,
    pub is_trainable: bool,
}

impl Slot {
    fn new(key: impl Into<String>, is_trainable: bool) -> Self {
        Self {
            key: key.into(),
            group: "",
            position: None,
            is_trainable,
        }
    }

    fn at(self, position: isize) -> Self {
        Self {
            position: Some(position),
            ..self
        }
    }

    /// The name of the variable.
    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }
}

/// The weights of `layer` itself, without those that the wrapper around it has taken.
pub fn of(layer: &Layer, wrapper: Option<&Layer>, release: Release) -> Vec<Slot> {
    if layer.kind != Kind::Layer {
        return Vec::new();
    }
    let mut slots = match layer.class.as_str() {
        "QuantizeWrapper" | "QuantizeWrapperV2" => quantize_wrapper(layer, release),
        "PruneLowMagnitude" => pruning_wrapper(layer, release),
        "ClusterWeights" => clustering_wrapper(layer, release),
        _ => with_scales(created_by(layer, release), Precision::of(layer, release)),
    };
    if let Some(wrapper) = wrapper {
        let taken = taken_by(wrapper, release);
        slots.retain(|slot| !taken.contains(&slot.key));
    }
    slots
}

/// A quantized matrix is no longer trainable, and its scales follow the other weights of its group.
fn with_scales(mut slots: Vec<Slot>, precision: Precision) -> Vec<Slot> {
    if precision == Precision::Float {
        return slots;
    }
    let mut added = Vec::new();
    for slot in slots
        .iter_mut()
        .filter(|slot| COMPRESSIBLE.contains(&slot.name()))
    {
        slot.is_trainable = false;
        let mut keys = vec![scale_key(&slot.key)];
        if precision == Precision::Int4Blocks {
            keys.extend([zero_point_key(&slot.key).into(), BLOCKS_KEY.into()]);
        }
        for key in keys {
            added.push(Slot {
                key,
                ..slot.clone()
            });
        }
    }
    [slots, added].concat()
}

/// The keys of the inner layer's weights that a wrapper stores as its own.
pub fn taken_by(wrapper: &Layer, release: Release) -> Vec<String> {
    match (wrapper.class.as_str(), wrapper.inner.first()) {
        ("QuantizeWrapper" | "QuantizeWrapperV2", Some(_)) => {
            let keys = qat::Wrapper::new(wrapper).map(|wrapper| wrapper.weights);
            keys.into_iter().flatten().map(str::to_owned).collect()
        }
        ("ClusterWeights", Some(inner)) => compressible(inner, release),
        _ => Vec::new(),
    }
}

pub fn compressible(layer: &Layer, release: Release) -> Vec<String> {
    let mut slots = created_by(layer, release);
    slots.retain(|slot| COMPRESSIBLE.contains(&slot.name()));
    slots.into_iter().map(|slot| slot.key).collect()
}

pub fn mask_key(index: usize) -> String {
    format!("{index}/mask")
}

pub fn centroids_key(key: &str) -> String {
    format!("cluster_centroids_{key}")
}

pub fn assignments_key(key: &str) -> String {
    format!("{ASSIGNMENTS}{key}")
}

pub fn preserves_sparsity(layer: &Layer) -> bool {
    layer.flag("preserve_sparsity", false)
}

/// Collects trainable weights that the layer has under some condition.
#[derive(Default)]
struct Slots(Vec<Slot>);

impl Slots {
    fn add(&mut self, key: &str) {
        self.add_if(true, key);
    }

    fn add_if(&mut self, condition: bool, key: &str) {
        if condition {
            self.0.push(Slot::new(key, true));
        }
    }

    fn add_statistics(&mut self, keys: &[&str]) {
        self.0.extend(keys.iter().map(|&key| Slot::new(key, false)));
    }
}

fn created_by(layer: &Layer, release: Release) -> Vec<Slot> {
    let class = layer.class.as_str();
    let family = class.replace(['1', '2', '3'], "N");
    let has_bias = layer.flag("use_bias", true);
    let mut slots = Slots::default();
    match family.as_str() {
        "Dense" | "TernaryDense" | "ConvND" | "ConvNDTranspose" | "LocallyConnectedND" => {
            slots.add("kernel");
            slots.add_if(has_bias, "bias");
        }
        "EinsumDense" => {
            slots.add("kernel");
            slots.add_if(layer.setting("bias_axes").is_string(), "bias");
        }
        "DepthwiseConvND" => {
            slots.add_if(release.is_keras_3(), "kernel");
            slots.add_if(!release.is_keras_3(), "depthwise_kernel");
            slots.add_if(has_bias, "bias");
        }
        "SeparableConvND" => {
            slots.add("depthwise_kernel");
            slots.add("pointwise_kernel");
            slots.add_if(has_bias, "bias");
        }
        "Embedding" | "ReversibleEmbedding" => {
            slots.add("embeddings");
            slots.add_if(!layer.flag("tie_weights", true), "reverse_embeddings");
        }
        "BatchNormalization"
        | "SyncBatchNormalization"
        | "BatchNormalizationVN"
        | "LayerNormalization"
        | "GroupNormalization" => {
            let is_rms = layer.flag("rms_scaling", false);
            slots.add_if(layer.flag("scale", true) || is_rms, "gamma");
            slots.add_if(layer.flag("center", true) && !is_rms, "beta");
            if class.contains("Batch") {
                slots.add_statistics(&["moving_mean", "moving_variance"]);
            }
        }
        "Normalization" if layer.setting("mean").is_null() => {
            slots.add_statistics(&["mean", "variance"]);
        }
        "RMSNormalization" => slots.add("scale"),
        "LayerScale" => slots.add("gamma"),
        "PReLU" => slots.add("alpha"),
        "Attention" | "AdditiveAttention" => {
            slots.add_if(layer.flag("use_scale", false), "scale");
            slots.add_if(
                layer.setting("score_mode") == "concat",
                "concat_score_weight",
            );
        }
        "STFTSpectrogram" => {
            slots.add_if(layer.setting("mode") != "imag", "real_kernel");
            slots.add_if(layer.setting("mode") != "real", "imag_kernel");
        }
        "QuantizeLayer" => {
            let quantizer = &layer.setting("quantizer")["class_name"];
            if quantizer.is_string() && quantizer != "FixedQuantizer" {
                let [min, max] = range_keys(&layer.name);
                slots.add_statistics(&[&min, &max]);
            }
        }
        "MultiHeadAttention" | "GroupedQueryAttention" => return projections(layer),
        "SimpleRNN" | "GRU" | "LSTM" | "ConvLSTMND" => return cell("cell", has_bias),
        "SimpleRNNCell" | "GRUCell" | "LSTMCell" | "CuDNNGRU" | "CuDNNLSTM" => {
            return cell("", has_bias);
        }
        _ => {}
    }
    if layer.setting("activation")["class_name"] == "PReLU" {
        let group = "activation";
        let slopes = Slot::new(ACTIVATION_SLOPES, true);
        slots.0.push(Slot { group, ..slopes });
    }
    slots.0
}

fn cell(group: &'static str, has_bias: bool) -> Vec<Slot> {
    let mut slots = Slots::default();
    slots.add("kernel");
    slots.add("recurrent_kernel");
    slots.add_if(has_bias, "bias");
    let slots = slots.0.into_iter();
    slots.map(|slot| Slot { group, ..slot }).collect()
}

fn projections(layer: &Layer) -> Vec<Slot> {
    let mut groups = vec!["query_dense", "key_dense", "value_dense", "output_dense"];
    if layer.flag("use_gate", false) {
        groups.insert(2, "gate_dense");
    }
    let names = &["kernel", "bias"][..1 + usize::from(layer.flag("use_bias", true))];
    let mut slots = Vec::new();
    for group in groups {
        for name in names {
            let slot = Slot::new(format!("{group}/{name}"), true);
            slots.push(Slot { group, ..slot });
        }
    }
    slots
}

/// The wrapper's variables end with the quantized weights, a step counter, and the ranges.
fn quantize_wrapper(layer: &Layer, release: Release) -> Vec<Slot> {
    let Ok(wrapper) = qat::Wrapper::new(layer) else {
        return Vec::new();
    };
    let names = wrapper.weights.iter().chain(&wrapper.activations);
    let ranges: Vec<String> = names.flat_map(|name| range_keys(name)).collect();
    let first_range = -(ranges.len() as isize);
    let weights = taken_by(layer, release);
    let first_weight = first_range - 1 - weights.len() as isize;
    let mut slots = Vec::new();
    for (position, key) in (first_weight..).zip(weights) {
        slots.push(Slot::new(key, true).at(position));
    }
    for (position, key) in (first_range..).zip(ranges) {
        slots.push(Slot::new(key, false).at(position));
    }
    slots
}

/// The wrapper's variables end with a mask and a threshold for each weight, and a step counter.
fn pruning_wrapper(layer: &Layer, release: Release) -> Vec<Slot> {
    let inner = layer.tree().into_iter();
    let count: usize = inner.map(|inner| compressible(inner, release).len()).sum();
    let mut slots = Vec::new();
    for index in 0..count {
        let position = -1 - 2 * (count - index) as isize;
        slots.push(Slot::new(mask_key(index), false).at(position));
    }
    slots
}

/// The wrapper's variables start with each weight and its centroids, and end with the assignments.
fn clustering_wrapper(layer: &Layer, release: Release) -> Vec<Slot> {
    let mut slots = Vec::new();
    let keys = taken_by(layer, release);
    for (index, key) in (0..).zip(&keys) {
        slots.push(Slot::new(key, true).at(2 * index));
        slots.push(Slot::new(centroids_key(key), true).at(2 * index + 1));
        if preserves_sparsity(layer) {
            let position = index - keys.len() as isize;
            slots.push(Slot::new(assignments_key(key), false).at(position));
        }
    }
    slots
}
