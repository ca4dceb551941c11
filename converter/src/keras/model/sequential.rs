//! Reads a Sequential model as a network in which each layer reads the one before.

use std::collections::HashSet;

use serde_json::json;

use super::{Arguments, Layer, LayerCall, Network, Result, Source};
use crate::keras::json::Json;
use crate::keras::release::Release;

pub(super) fn parse(model: &mut Layer, build_config: &Json, release: Release) -> Result<()> {
    for json in model.take_list("layers")? {
        model.inner.push(Layer::parse(json, release)?);
    }
    let mut built_shape = model.take("build_input_shape");
    if built_shape.is_null() {
        built_shape = build_config["input_shape"].clone();
    }
    if model
        .inner
        .first()
        .is_none_or(|first| first.class != "InputLayer")
    {
        let input = implied_input(model, &built_shape, release);
        model.inner.insert(0, Layer::parse(input, release)?);
    }

    let mut network = Network::default();
    let mut names = HashSet::new();
    for (index, layer) in model.inner.iter_mut().enumerate() {
        // Until Keras 2.2.2, a Sequential within another has no name.
        while !names.insert(layer.name.clone()) {
            layer.name = format!("{}_{index}", layer.name);
        }
        let previous = index.checked_sub(1).map(|call| Source { call, output: 0 });
        network.calls.push(LayerCall {
            name: layer.name.clone(),
            layer: index,
            arguments: Arguments::of_one_tensor(),
            sources: Vec::from_iter(previous),
        });
    }
    network.inputs.push(0);
    // A model that ends in a nested one has all of its outputs.
    let last = model.inner.len() - 1;
    let nested = model.inner[last].network.as_ref();
    for output in 0..nested.map_or(1, |nested| nested.outputs.len()) {
        network.outputs.push(Source { call: last, output });
    }
    model.network = Some(network);
    Ok(())
}

/// The input layer that Keras adds, from what the first layer says about its input.
fn implied_input(model: &Layer, built_shape: &Json, release: Release) -> Json {
    let mut first = model.inner.first().unwrap_or(model);
    let name = if release.is_keras_3() {
        "input_layer".to_owned()
    } else {
        format!("{}_input", first.name)
    };
    if let Some(nested) = &first.network
        && let Some(&input) = nested.inputs.first()
    {
        first = &first.inner[nested.calls[input].layer];
    }
    let mut config = json!({ "name": name, "batch_input_shape": built_shape });
    for key in ["batch_input_shape", "batch_shape"] {
        if first.setting(key).is_array() {
            config["batch_input_shape"] = first.setting(key).clone();
            if first.setting("dtype").is_string() {
                config["dtype"] = first.setting("dtype").clone();
            }
        }
    }
    json!({ "class_name": "InputLayer", "config": config })
}
