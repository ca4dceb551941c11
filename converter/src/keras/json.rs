//! Parses the JSON that Python writes, and unwraps the objects in which Keras stores plain values.

use std::borrow::Cow;

pub use serde_json::Value as Json;
use tflc_ir::DType;

use super::limits::{MAX_JSON_NESTING, MAX_TEXT_BYTES};
use crate::frontend::ImportError;

pub type Map = serde_json::Map<String, Json>;

/// Python writes these as bare words, which JSON lacks. They become strings.
const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// `what` names the text in an error.
pub fn parse(text: &[u8], what: &str) -> Result<Json, ImportError> {
    if text.len() as u64 > MAX_TEXT_BYTES {
        let cause = format!("{what} is larger than the limit of {MAX_TEXT_BYTES} bytes");
        return Err(ImportError::invalid(cause));
    }
    let text = String::from_utf8_lossy(text);
    let text = quote_non_finite(text.trim_start_matches('\u{feff}'));
    let mut json = serde_json::from_str(&text).map_err(|error| {
        if error.to_string().starts_with("recursion limit") {
            let cause = format!("{what} nests deeper than the limit of {MAX_JSON_NESTING}");
            return ImportError::invalid(cause);
        }
        ImportError::invalid(format!("{what} is damaged: {error}"))
    })?;
    unwrap_values(&mut json);
    Ok(json)
}

/// A number, which may be one that is not finite.
pub fn number(json: &Json) -> Option<f64> {
    match json {
        Json::String(word) if NON_FINITE.contains(&word.as_str()) => word.parse().ok(),
        _ => json.as_f64(),
    }
}

/// The `class_name` of a serialized object.
pub fn class_of(json: &Json) -> Option<&str> {
    json.get("class_name")?.as_str()
}

fn quote_non_finite(text: &str) -> Cow<'_, str> {
    if !NON_FINITE.iter().any(|word| text.contains(word)) {
        return text.into();
    }
    let mut quoted = String::new();
    let mut rest = text;
    let mut is_in_string = false;
    let mut is_escaped = false;
    while let Some(character) = rest.chars().next() {
        if !is_in_string && let Some(word) = NON_FINITE.iter().find(|word| rest.starts_with(*word))
        {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        if character == '"' && !is_escaped {
            is_in_string = !is_in_string;
        }
        is_escaped = character == '\\' && !is_escaped;
        quoted.push(character);
        rest = &rest[character.len_utf8()..];
    }
    quoted.into()
}

/// Turns tuples, shapes and arrays into lists, bytes into a string, and a slice into an object
/// with `start`, `stop` and `step`.
fn unwrap_values(json: &mut Json) {
    match json {
        Json::Array(items) => {
            for item in items {
                unwrap_values(item);
            }
        }
        Json::Object(fields) => {
            for field in fields.values_mut() {
                unwrap_values(field);
            }
        }
        _ => return,
    }
    let places: &[&str] = match class_of(json) {
        Some("__tuple__" | "TensorShape") => &["/items", "/config"],
        Some("__numpy__" | "__tensor__" | "__bytes__") => &["/config/value", "/value"],
        Some("__slice__") => &["/config"],
        None if json.get("type").is_some_and(|kind| kind == "ndarray") => &["/value"],
        _ => &[],
    };
    for place in places {
        if let Some(content) = json.pointer_mut(place) {
            *json = content.take();
            return;
        }
    }
}

/// An element type, as NumPy or TensorFlow names it. Every float type becomes float32.
pub fn dtype(json: &Json) -> Option<DType> {
    let name = json.as_str().or(json["config"].as_str())?.to_lowercase();
    match name.trim_start_matches("dt_") {
        "float" | "half" | "double" | "float16" | "bfloat16" | "float32" | "float64" => {
            Some(DType::F32)
        }
        "int8" => Some(DType::I8),
        "int16" => Some(DType::I16),
        "int" | "int32" => Some(DType::I32),
        "int64" => Some(DType::I64),
        "uint8" => Some(DType::U8),
        "uint16" => Some(DType::U16),
        "uint32" => Some(DType::U32),
        "bool" => Some(DType::Bool),
        "string" => Some(DType::String),
        _ => None,
    }
}
