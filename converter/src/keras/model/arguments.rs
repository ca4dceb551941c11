//! The arguments of one call of a layer, from either of the two forms in which Keras records them.
//!
//! ```text
//! Keras 2:  [["conv", 0, 0, {"mask": ["valid", 0, 0]}]]
//! Keras 3:  {"args": [{"class_name": "__keras_tensor__", "config": {..}}], "kwargs": {..}}
//! ```
//!
//! The arguments stay JSON. Each tensor in them is replaced by `{"$operand": INDEX}`.

use std::collections::BTreeMap;

use serde_json::json;

use crate::keras::json::{Json, Map, class_of};
use crate::keras::release::Release;

const OPERAND: &str = "$operand";

/// Keras 2 puts this in the place of a layer's name if the first argument is a constant.
const CONSTANT: &str = "_CONSTANT_VALUE";

#[derive(Clone, Default)]
pub struct Arguments {
    pub positional: Vec<Json>,
    pub keywords: Map,
}

/// A tensor, as the file names it.
pub(super) struct Reference {
    pub layer: String,
    pub call: usize,
    pub output: usize,
}

/// The index among a call's operands of the tensor that `json` stands for.
pub fn operand_index(json: &Json) -> Option<usize> {
    Some(json.get(OPERAND)?.as_u64()? as usize)
}

/// The indices of all tensors in nested lists and dictionaries, which Keras orders by their keys.
pub fn operand_indices(json: &Json) -> Vec<usize> {
    if let Some(index) = operand_index(json) {
        return vec![index];
    }
    match json {
        Json::Array(items) => items.iter().flat_map(operand_indices).collect(),
        Json::Object(fields) => {
            let sorted = BTreeMap::from_iter(fields);
            sorted.into_values().flat_map(operand_indices).collect()
        }
        _ => Vec::new(),
    }
}

impl Reference {
    /// Reads `[layer, call, output]`, which in Keras 2 may be followed by keyword arguments.
    pub fn parse(json: &Json) -> Option<Self> {
        let ([layer, call, output] | [layer, call, output, Json::Object(_)]) =
            &json.as_array()?[..]
        else {
            return None;
        };
        Some(Self {
            layer: layer.as_str()?.to_owned(),
            call: call.as_u64()? as usize,
            output: output.as_u64()? as usize,
        })
    }
}

impl Arguments {
    /// The arguments of `layer(x)`.
    pub fn of_one_tensor() -> Self {
        Self {
            positional: vec![json!({ OPERAND: 0 })],
            ..Self::default()
        }
    }

    /// In Keras 2, a recorded `training` wins over that of the model around the call. In Keras 3,
    /// `predict` overrides it.
    pub fn asks_for_training(&self, inherited: bool, release: Release) -> bool {
        let recorded = self.keywords.get("training").and_then(Json::as_bool);
        !release.is_keras_3() && recorded.unwrap_or(inherited)
    }

    /// Returns the arguments, and the tensors among them.
    pub(super) fn parse(mut node: Json) -> (Self, Vec<Reference>) {
        let mut arguments = Self::default();
        let mut references = Vec::new();
        let is_keras_3 = node["args"].is_array() && node["kwargs"].is_object();
        let mut keywords = Json::Null;
        if is_keras_3 {
            mark_keras_3_tensors(&mut node, &mut references);
            arguments.positional = serde_json::from_value(node["args"].take()).unwrap_or_default();
            keywords = node["kwargs"].take();
        } else {
            mark_keras_2_tensors(&mut node, &mut references, &mut keywords);
            mark_keras_2_tensors(&mut keywords, &mut references, &mut Json::Null);
            arguments.positional = vec![node];
        }
        if let Json::Object(keywords) = keywords {
            arguments.keywords = keywords;
        }
        (arguments, references)
    }
}

fn mark(json: &mut Json, reference: Reference, references: &mut Vec<Reference>) {
    *json = json!({ OPERAND: references.len() });
    references.push(reference);
}

fn children(json: &mut Json) -> Vec<&mut Json> {
    match json {
        Json::Array(items) => items.iter_mut().collect(),
        Json::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    }
}

fn mark_keras_3_tensors(json: &mut Json, references: &mut Vec<Reference>) {
    if class_of(json) == Some("__keras_tensor__")
        && let Some(reference) = Reference::parse(&json["config"]["keras_history"])
    {
        mark(json, reference, references);
        return;
    }
    for child in children(json) {
        mark_keras_3_tensors(child, references);
    }
}

/// Every tensor of the first argument carries a copy of the keyword arguments.
fn mark_keras_2_tensors(json: &mut Json, references: &mut Vec<Reference>, keywords: &mut Json) {
    let is_constant = json[0] == CONSTANT && json.get(2).is_some();
    let reference = Reference::parse(json);
    if !is_constant && reference.is_none() {
        for child in children(json) {
            mark_keras_2_tensors(child, references, keywords);
        }
        return;
    }
    if let Some(copy) = json.get_mut(3) {
        *keywords = copy.take();
    }
    match reference {
        Some(reference) => mark(json, reference, references),
        None => *json = json[2].take(),
    }
}
