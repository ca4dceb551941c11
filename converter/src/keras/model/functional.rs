//! Reads a functional model: resolves the names of tensors, and sorts the calls of its layers.

use std::collections::{BTreeSet, HashMap};

use super::arguments::Reference;
use super::{Arguments, Layer, LayerCall, Network, Result, Source, malformed};
use crate::frontend::ImportError;
use crate::keras::json::Json;
use crate::keras::release::Release;

/// A call whose operands are still names.
struct RecordedCall {
    call: LayerCall,
    references: Vec<Reference>,
}

/// The calls of one layer.
#[derive(Default)]
struct Calls {
    /// Indices into the list of all calls.
    indices: Vec<usize>,
    /// The numbers by which the file refers to them.
    numbers: BTreeSet<usize>,
    /// The indices of those that give an output of a Keras 3 model.
    outputs: BTreeSet<usize>,
    /// Whether the outputs of a Keras 3 model count this layer's calls from 1.
    is_functional: bool,
}

pub(super) fn parse(model: &mut Layer, release: Release) -> Result<()> {
    let mut recorded = Vec::new();
    let mut by_layer = HashMap::new();
    for mut json in model.take_list("layers")? {
        let nodes = json.get_mut("inbound_nodes").map(Json::take);
        let layer = Layer::parse(json, release)?;
        let first = recorded.len();
        recorded.extend(calls_of(&layer, model.inner.len(), nodes));
        let calls = Calls {
            indices: (first..recorded.len()).collect(),
            numbers: BTreeSet::new(),
            outputs: BTreeSet::new(),
            is_functional: layer.network.is_some() && layer.class != "Sequential",
        };
        if by_layer.insert(layer.name.clone(), calls).is_some() {
            return Err(malformed(format!("two layers are named `{}`", layer.name)));
        }
        model.inner.push(layer);
    }
    let inputs = flatten(&model.take("input_layers"));
    let outputs = flatten(&model.take("output_layers"));
    for reference in recorded.iter().flat_map(|call| &call.references) {
        if let Some(calls) = by_layer.get_mut(&reference.layer) {
            calls.numbers.insert(reference.call);
        }
    }
    let mut sources = Vec::new();
    if release.is_keras_3() {
        for output in &outputs {
            sources.push(keras_3_output(&mut by_layer, output)?);
        }
    } else {
        for output in &outputs {
            if let Some(calls) = by_layer.get_mut(&output.layer) {
                calls.numbers.insert(output.call);
            }
        }
    }
    let resolver = Resolver::new(&by_layer);
    for output in &outputs[sources.len()..] {
        sources.push(resolver.source(output)?);
    }
    model.network = Some(sort(resolver.network(recorded, &inputs, sources)?)?);
    Ok(())
}

/// Keras 3 numbers a model's outputs by the calls in the file, whatever it does for operands.
fn keras_3_output(by_layer: &mut HashMap<String, Calls>, output: &Reference) -> Result<Source> {
    let calls = by_layer.get_mut(&output.layer);
    let calls = calls.ok_or_else(|| missing_call(output))?;
    let position = output.call.saturating_sub(calls.is_functional.into());
    let &call = calls
        .indices
        .get(position)
        .ok_or_else(|| missing_call(output))?;
    calls.outputs.insert(call);
    let output = output.output;
    Ok(Source { call, output })
}

fn missing_call(reference: &Reference) -> ImportError {
    malformed(format!(
        "it reads call {} of the layer `{}`, which it does not have",
        reference.call, reference.layer
    ))
}

fn calls_of(layer: &Layer, index: usize, nodes: Option<Json>) -> Vec<RecordedCall> {
    let nodes = match nodes {
        // An input layer has one call, which the file leaves out.
        _ if layer.class == "InputLayer" => vec![Json::Null],
        Some(Json::Array(nodes)) => nodes,
        _ => Vec::new(),
    };
    let mut calls = Vec::new();
    for (number, node) in nodes.into_iter().enumerate() {
        let (mut arguments, references) = Arguments::parse(node);
        layer.complete_operands(&mut arguments);
        let name = match number {
            0 => layer.name.clone(),
            _ => format!("{}@{number}", layer.name),
        };
        let call = LayerCall {
            name,
            layer: index,
            arguments,
            sources: Vec::new(),
        };
        calls.push(RecordedCall { call, references });
    }
    calls
}

/// The tensors in nested lists and dictionaries. Keras orders a dictionary by its keys.
fn flatten(json: &Json) -> Vec<Reference> {
    if let Some(reference) = Reference::parse(json) {
        return vec![reference];
    }
    match json {
        Json::Array(items) => items.iter().flat_map(flatten).collect(),
        Json::Object(fields) => {
            let keys = BTreeSet::from_iter(fields.keys());
            keys.iter().flat_map(|key| flatten(&fields[*key])).collect()
        }
        _ => Vec::new(),
    }
}

/// Finds a call by its layer's name and its number.
struct Resolver<'a>(HashMap<(&'a str, usize), usize>);

impl<'a> Resolver<'a> {
    /// The calls of a nested model are numbered from 0 or from 1, depending on the release and on
    /// how the model was built, and Keras 3.0 also counts calls in other models. But a file lists
    /// only the calls that it uses, in order. So the n-th smallest number means the n-th call.
    fn new(by_layer: &'a HashMap<String, Calls>) -> Self {
        let mut indices = HashMap::new();
        for (name, calls) in by_layer {
            let mut numbers = Vec::from_iter(calls.numbers.iter().copied());
            let mut read = calls.indices.clone();
            if numbers.len() != read.len() {
                read.retain(|index| !calls.outputs.contains(index));
            }
            if numbers.len() != read.len() {
                read.clone_from(&calls.indices);
                numbers = (0..read.len()).collect();
            }
            for (number, index) in numbers.into_iter().zip(read) {
                indices.insert((name.as_str(), number), index);
            }
        }
        Self(indices)
    }

    fn source(&self, reference: &Reference) -> Result<Source> {
        let Some(&call) = self.0.get(&(reference.layer.as_str(), reference.call)) else {
            return Err(missing_call(reference));
        };
        let output = reference.output;
        Ok(Source { call, output })
    }

    fn network(
        &self,
        recorded: Vec<RecordedCall>,
        inputs: &[Reference],
        outputs: Vec<Source>,
    ) -> Result<Network> {
        let mut network = Network::default();
        for RecordedCall {
            mut call,
            references,
        } in recorded
        {
            for reference in references {
                call.sources.push(self.source(&reference)?);
            }
            network.calls.push(call);
        }
        for input in inputs {
            network.inputs.push(self.source(input)?.call);
        }
        network.outputs = outputs;
        if network.outputs.is_empty() {
            return Err(malformed("a model has no outputs"));
        }
        Ok(network)
    }
}

/// Puts each call after those that it reads, and otherwise keeps the file's order (Kahn, 1962).
fn sort(mut network: Network) -> Result<Network> {
    let mut readers = vec![Vec::new(); network.calls.len()];
    let mut missing = Vec::new();
    let mut ready = BTreeSet::new();
    for (index, call) in network.calls.iter().enumerate() {
        for source in &call.sources {
            readers[source.call].push(index);
        }
        missing.push(call.sources.len());
        if call.sources.is_empty() {
            ready.insert(index);
        }
    }
    let mut positions = vec![0; network.calls.len()];
    let mut count = 0;
    while let Some(index) = ready.pop_first() {
        positions[index] = count;
        count += 1;
        for &reader in &readers[index] {
            missing[reader] -= 1;
            if missing[reader] == 0 {
                ready.insert(reader);
            }
        }
    }
    if let Some(stuck) = missing.iter().position(|&count| count > 0) {
        let name = &network.calls[stuck].name;
        return Err(malformed(format!("`{name}` depends on a cycle of layers")));
    }

    let operands = network.calls.iter_mut().flat_map(|call| &mut call.sources);
    for source in operands.chain(&mut network.outputs) {
        source.call = positions[source.call];
    }
    for input in &mut network.inputs {
        *input = positions[*input];
    }
    let mut placed: Vec<_> = positions.into_iter().zip(network.calls).collect();
    placed.sort_by_key(|(position, _)| *position);
    network.calls = placed.into_iter().map(|(_, call)| call).collect();
    Ok(network)
}
