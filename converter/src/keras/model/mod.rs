//! A model's architecture, in one form for all releases of Keras.
//!
//! A model is a tree of [`Layer`]s. A layer that is itself a model also has a [`Network`], which
//! lists the calls of its layers in an order in which they can run.

mod arguments;
mod functional;
mod network;
mod op_layer;
mod sequential;

use std::collections::BTreeMap;

pub use arguments::{Arguments, operand_index, operand_indices};
use bytes::Bytes;
pub use network::Network;
use network::{LayerCall, Source};
use tflc_ir::Tensor;

use super::json::{Json, Map};
use super::release::Release;
use crate::frontend::ImportError;

type Result<T> = std::result::Result<T, ImportError>;

/// The Python packages whose classes are Keras's own.
const OWN_PACKAGES: [&str; 4] = [
    "keras",
    "tf_keras",
    "tensorflow",
    "tensorflow_model_optimization",
];

/// The classes of Keras 3 that are layers, though their config has no `trainable`.
const PLAIN_LAYERS: [&str; 11] = [
    "InputLayer",
    "Hashing",
    "HashedCrossing",
    "SpatialDropout1D",
    "SpatialDropout2D",
    "SpatialDropout3D",
    "Discretization",
    "Pipeline",
    "Functional",
    "Model",
    "Sequential",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Layer,
    /// A function of `keras.ops` or of TensorFlow that a functional model has recorded.
    Operation,
    /// The file says that the class is not one of Keras. An HDF5 file never says so.
    Custom,
}

#[derive(Clone)]
pub struct Layer {
    pub name: String,
    pub class: String,
    pub kind: Kind,
    /// Lacks the keys that have become `inner` and `network`.
    pub config: Map,
    /// A model's layers, a wrapper's layer, an RNN's cell, or the two directions of Bidirectional.
    pub inner: Vec<Layer>,
    pub network: Option<Network>,
    pub weights: Weights,
    /// The constants of a `TensorFlowOpLayer`, by their position among its operands.
    constant_operands: Json,
}

#[derive(Clone, Default)]
pub struct Weights {
    pub by_key: BTreeMap<String, Tensor>,
    /// The text of a lookup layer's vocabulary, if the archive has it as a file.
    pub vocabulary: Option<Bytes>,
    /// Why the file's arrays could not be assigned to the layer.
    pub mismatch: Option<String>,
}

impl Layer {
    /// Reads `{"class_name": .., "config": ..}`.
    pub fn parse(mut json: Json, release: Release) -> Result<Self> {
        let Some(class) = json["class_name"].as_str().map(str::to_owned) else {
            return Err(malformed("a layer has no class"));
        };
        let config = match json.get_mut("config").map(Json::take) {
            Some(Json::Object(config)) => config,
            // Until Keras 2.2.2, the config of a Sequential was the list of its layers.
            Some(layers @ Json::Array(_)) => Map::from_iter([("layers".to_owned(), layers)]),
            _ => return Err(malformed(format!("a {class} has no config"))),
        };
        let name = json["name"].as_str();
        let name = name.or(config.get("name").and_then(Json::as_str));
        let mut layer = Self {
            name: name.map_or_else(|| class.to_lowercase(), str::to_owned),
            kind: kind_of(&json, &class, &config, release),
            class,
            config,
            inner: Vec::new(),
            network: None,
            weights: Weights::default(),
            constant_operands: Json::Null,
        };
        layer.restate_function();
        if layer.class == "TextVectorization" {
            // These are the settings of the StringLookup within it.
            layer.config.insert("mask_token".into(), "".into());
            layer.config.insert("oov_token".into(), "[UNK]".into());
        }
        if layer.kind == Kind::Layer {
            layer.parse_inner(&json, release)?;
        }
        Ok(layer)
    }

    fn parse_inner(&mut self, json: &Json, release: Release) -> Result<()> {
        match self.class.as_str() {
            // The config of a subclassed model has no layers.
            "Functional" | "Model" if self.config.contains_key("layers") => {
                functional::parse(self, release)?;
            }
            "Sequential" | "Pipeline" => sequential::parse(self, &json["build_config"], release)?,
            "Bidirectional" => self.parse_directions(release)?,
            "StackedRNNCells" => {
                for cell in self.take_list("cells")? {
                    self.inner.push(Self::parse(cell, release)?);
                }
            }
            _ => {
                for key in ["layer", "cell"] {
                    if self.config.get(key).is_some_and(Json::is_object) {
                        let inner = Self::parse(self.take(key), release)?;
                        self.inner.push(inner);
                    }
                }
            }
        }
        Ok(())
    }

    /// Without a backward layer of its own, Bidirectional runs a copy of its layer backwards.
    fn parse_directions(&mut self, release: Release) -> Result<()> {
        let forward = Self::parse(self.take("layer"), release)?;
        // Copies within copies would double the model at each level.
        if forward.tree().iter().any(|inner| inner.class == self.class) {
            return Err(malformed("a Bidirectional holds another"));
        }
        let backward = match self.take("backward_layer") {
            Json::Null => {
                let mut backward = forward.clone();
                let is_reversed = !forward.flag("go_backwards", false);
                (backward.config).insert("go_backwards".into(), is_reversed.into());
                backward
            }
            json => Self::parse(json, release)?,
        };
        self.inner = vec![forward, backward];
        Ok(())
    }

    fn take(&mut self, key: &str) -> Json {
        self.config.shift_remove(key).unwrap_or_default()
    }

    fn take_list(&mut self, key: &str) -> Result<Vec<Json>> {
        match self.take(key) {
            Json::Array(items) => Ok(items),
            _ => Err(malformed(format!("`{}` has no list of {key}", self.name))),
        }
    }

    /// A key of the config, which is null if it is missing.
    pub fn setting(&self, key: &str) -> &Json {
        self.config.get(key).unwrap_or(&Json::Null)
    }

    pub fn flag(&self, key: &str, default: bool) -> bool {
        self.setting(key).as_bool().unwrap_or(default)
    }

    /// This layer, and all layers within it.
    pub fn tree(&self) -> Vec<&Self> {
        let mut layers = vec![self];
        for inner in &self.inner {
            layers.extend(inner.tree());
        }
        layers
    }

    /// Visits this layer, and then all layers within it.
    pub fn for_each_mut(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        for inner in &mut self.inner {
            inner.for_each_mut(visit);
        }
    }

    /// The class of a layer, or the name of a function as in `tf.add` and `ops.Add`.
    pub fn operator(&self) -> String {
        if self.kind == Kind::Operation && !self.class.starts_with("tf.") {
            return format!("ops.{}", self.class);
        }
        self.class.clone()
    }
}

impl Weights {
    pub fn get(&self, key: &str) -> Option<&Tensor> {
        self.by_key.get(key)
    }
}

fn kind_of(json: &Json, class: &str, config: &Map, release: Release) -> Kind {
    let Some(module) = json.get("module") else {
        // An HDF5 file names no modules. `keras.ops.add` and `keras.layers.Add` are both "Add".
        let is_layer = config.contains_key("trainable") || PLAIN_LAYERS.contains(&class);
        if release.is_keras_3() && !is_layer {
            return Kind::Operation;
        }
        return Kind::Layer;
    };
    let path: Vec<&str> = module.as_str().unwrap_or_default().split('.').collect();
    match path[..] {
        ["keras", "ops", ..] | ["keras", "src", "ops" | "activations", ..] => Kind::Operation,
        [package, ..] if OWN_PACKAGES.contains(&package) => Kind::Layer,
        _ => Kind::Custom,
    }
}

fn malformed(cause: impl std::fmt::Display) -> ImportError {
    ImportError::invalid(format!("the architecture is malformed: {cause}"))
}

/// A word starts at a capital that follows or precedes a small letter: `PReLU` is `p_re_lu`.
pub fn snake_case(class: &str) -> String {
    let letters: Vec<char> = class.chars().collect();
    let mut name = String::new();
    for (index, letter) in letters.iter().enumerate() {
        if index > 0 && letter.is_ascii_uppercase() {
            let precedes_small = letters.get(index + 1).is_some_and(char::is_ascii_lowercase);
            if precedes_small || letters[index - 1].is_ascii_lowercase() {
                name.push('_');
            }
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
