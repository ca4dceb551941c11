//! Restates the layers that stand for a TensorFlow function as operations, whose config is the
//! function's settings.
//!
//! `TFOpLambda` (TensorFlow 2.4 on) names a Python function. `TensorFlowOpLayer` (1.14 to 2.3)
//! holds a NodeDef as JSON, and the node's constant operands by their position.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Arguments, Kind, Layer};
use crate::keras::json::{Json, Map};

/// The modules whose functions have unique names, or are aliases of those in `tf` itself.
const MODULES: [&str; 4] = ["__operators__.", "math.", "nn.", "linalg."];

/// The functions of `compat.v1` that mean something else than today's of the same name.
const CHANGED_SINCE_V1: [&str; 2] = ["where", "image."];

impl Layer {
    pub(super) fn restate_function(&mut self) {
        let function = match self.class.as_str() {
            "TFOpLambda" | "SlicingOpLambda" => {
                let config = std::mem::take(&mut self.config);
                short_name(config.get("function").and_then(Json::as_str).unwrap_or("?")).to_owned()
            }
            "TensorFlowOpLayer" => {
                let node = self.take("node_def");
                self.constant_operands = self.take("constants");
                self.config = attributes(&node["attr"]);
                node["op"].as_str().unwrap_or("?").to_owned()
            }
            _ => return,
        };
        self.kind = Kind::Operation;
        self.class = format!("tf.{function}");
    }

    /// Gives a node all of its operands by position, with the operands of a list in one argument.
    pub(super) fn complete_operands(&self, arguments: &mut Arguments) {
        let Some(constants) = self.constant_operands.as_object() else {
            return;
        };
        let mut operands = match arguments.positional.pop() {
            Some(Json::Array(tensors)) => tensors,
            other => Vec::from_iter(other),
        };
        let mut constants = Vec::from_iter(constants);
        constants.sort_by_key(|(position, _)| position.parse::<usize>().ok());
        for (position, constant) in constants {
            let position = position.parse().unwrap_or(usize::MAX);
            operands.insert(position.min(operands.len()), constant.clone());
        }
        arguments.positional = match self.class.as_str() {
            "tf.ConcatV2" => {
                let axis = operands.pop().unwrap_or_default();
                vec![operands.into(), axis]
            }
            "tf.Pack" | "tf.AddN" | "tf.Einsum" => vec![operands.into()],
            _ => operands,
        };
    }
}

fn short_name(mut function: &str) -> &str {
    if let Some(rest) = function.strip_prefix("compat.v1.")
        && !CHANGED_SINCE_V1.iter().any(|name| rest.starts_with(name))
    {
        function = rest;
    }
    let mut shorter = MODULES
        .iter()
        .filter_map(|module| function.strip_prefix(module));
    shorter.next().unwrap_or(function)
}

/// Leaves out the attributes that repeat the operands' types and number, or are private.
fn attributes(attributes: &Json) -> Map {
    let mut settings = Map::new();
    for (key, value) in attributes.as_object().into_iter().flatten() {
        let is_implied = matches!(key.as_str(), "N" | "Index" | "SrcT");
        if !is_implied && !key.starts_with(['T', '_']) {
            settings.insert(key.clone(), attribute(value));
        }
    }
    settings
}

/// Protobuf's JSON has bytes in Base64, and 64-bit integers as strings.
fn attribute(value: &Json) -> Json {
    let Some((kind, content)) = value.as_object().and_then(|fields| fields.iter().next()) else {
        return Json::Null;
    };
    if kind == "list" {
        return attribute(content);
    }
    match content {
        Json::Array(items) => items.iter().map(|item| element(kind, item)).collect(),
        _ => element(kind, content),
    }
}

fn element(kind: &str, content: &Json) -> Json {
    let decoded = match (kind, content.as_str()) {
        ("i", Some(digits)) => digits.parse::<i64>().ok().map(Json::from),
        ("s", Some(text)) => {
            let bytes = STANDARD.decode(text).ok();
            bytes.map(|bytes| String::from_utf8_lossy(&bytes).into())
        }
        _ => None,
    };
    decoded.unwrap_or_else(|| content.clone())
}
