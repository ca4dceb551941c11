//! `--layout nhwc`: moves the channels of a model's channels-first inputs and outputs last.
//!
//! Each such port gets a transpose, which layout assignment then cancels. The model's metadata
//! lists the ports that moved, so that data in the source model's layout can still be used with it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tflc_ir::{Graph, GraphId, Module, Op, Port, Shape, ValueId};

use super::images::Images;
use super::{identity, inverse, permuted};
use crate::passes::edit;

/// The entry holds JSON: `{"serving_default": {"inputs": ["image"], "outputs": []}}`.
const METADATA_NAME: &str = "tflc_channels_moved_last";

/// The inputs and outputs of a graph whose axis 1 in the source model is now their last axis.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MovedPorts {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

impl MovedPorts {
    /// What the module's metadata says of the graph, or `None` if it has kept its layout.
    pub fn of(module: &Module, graph: GraphId) -> Option<Self> {
        let (_, json) = module
            .metadata
            .iter()
            .find(|(name, _)| name == METADATA_NAME)?;
        let mut by_signature: BTreeMap<String, Self> = serde_json::from_slice(json).ok()?;
        let mut signatures = module.signatures.iter();
        let signature = signatures.find(|signature| signature.graph == graph)?;
        by_signature.remove(&signature.key)
    }

    /// Moves the item of axis 1 to the end.
    pub fn to_channels_last<T>(items: &mut [T]) {
        if items.len() > 1 {
            items[1..].rotate_left(1);
        }
    }

    /// Moves the last item back to axis 1.
    pub fn to_channels_first<T>(items: &mut [T]) {
        if items.len() > 1 {
            items[1..].rotate_right(1);
        }
    }
}

/// Changes the graphs of all signatures, and returns notes that say what has changed.
pub fn move_channels_last(module: &mut Module) -> Vec<String> {
    let mut notes = Vec::new();
    let mut by_signature = BTreeMap::new();
    for id in module.signature_graphs() {
        let moved = move_ports(module.graph_mut(id), &mut notes);
        if moved == MovedPorts::default() {
            continue;
        }
        for signature in module
            .signatures
            .iter()
            .filter(|signature| signature.graph == id)
        {
            by_signature.insert(signature.key.clone(), moved.clone());
        }
    }
    if by_signature.is_empty() {
        let note = "--layout nhwc changes nothing, as no input or output is a channels-first image";
        return vec![note.into()];
    }
    let json = serde_json::json!(by_signature).to_string();
    module.metadata.push((METADATA_NAME.into(), json.into()));
    notes
}

fn move_ports(graph: &mut Graph, notes: &mut Vec<String>) -> MovedPorts {
    graph.prune();
    let chosen = channels_first_ports(graph);
    let mut moved = MovedPorts::default();
    // The outputs go first, because moving an input changes the type of its value.
    for (position, port) in graph.outputs().to_vec().into_iter().enumerate() {
        if chosen.contains(&port.value) {
            notes.push(describe(graph, "output", &port));
            move_output(graph, position);
            moved.outputs.push(port.name);
        }
    }
    for port in graph.inputs().to_vec() {
        if chosen.contains(&port.value) {
            notes.push(describe(graph, "input", &port));
            move_input(graph, port.value);
            moved.inputs.push(port.name);
        }
    }
    moved
}

fn channels_first_ports(graph: &Graph) -> Vec<ValueId> {
    let images = Images::find(graph);
    let ports = graph.inputs().iter().chain(graph.outputs());
    let mut values: Vec<ValueId> = ports.map(|port| port.value).collect();

    // A streaming model's state goes from an output back to an input, so both move or neither does.
    let mut moving: Vec<Shape> = Vec::new();
    let mut staying: Vec<Shape> = Vec::new();
    for &value in &values {
        let shape = graph.shape(value).without_symbols();
        if images.is_channels_last(value) {
            staying.push(shape);
        } else if images.is_channels_first(value) {
            moving.push(shape);
        }
    }
    moving.retain(|shape| !staying.contains(shape));
    values.retain(|&value| moving.contains(&graph.shape(value).without_symbols()));
    values
}

fn describe(graph: &Graph, kind: &str, port: &Port) -> String {
    let shape = graph.shape(port.value);
    let new_shape = channels_last_shape(shape);
    format!(
        "the {kind} {:?} has its channels last: {shape} became {new_shape}",
        port.name
    )
}

fn channels_last_order(shape: &Shape) -> Vec<usize> {
    let mut order = identity(shape.rank().unwrap_or(0));
    MovedPorts::to_channels_last(&mut order);
    order
}

fn channels_last_shape(shape: &Shape) -> Shape {
    permuted(
        shape.dims().unwrap_or_default(),
        &channels_last_order(shape),
    )
    .into()
}

fn move_output(graph: &mut Graph, position: usize) {
    let value = graph.outputs()[position].value;
    let ty = graph.ty(value).clone();
    let order = edit::ints(graph, channels_last_order(&ty.shape));
    let moved_type = ty.with_shape(channels_last_shape(&ty.shape));
    let moved = edit::add_op(graph, Op::Transpose, &[value, order], moved_type);
    graph.set_output(position, moved);
}

fn move_input(graph: &mut Graph, input: ValueId) {
    let ty = graph.ty(input).clone();
    graph.set_type(input, ty.with_shape(channels_last_shape(&ty.shape)));
    edit::insert_after(graph, input, |graph| {
        let order = edit::ints(graph, inverse(&channels_last_order(&ty.shape)));
        Some(edit::add_op(graph, Op::Transpose, &[input, order], ty))
    });
}
