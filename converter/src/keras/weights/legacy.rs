//! Assigns the arrays of an HDF5 file.
//!
//! Each layer of the outermost model has a group, whose attribute `weight_names` lists the arrays
//! of that layer and of all layers within it: first the trainable ones, and then the others.

use std::collections::{HashMap, HashSet, VecDeque};

use tflc_ir::Tensor;

use super::slots::{self, Slot};
use crate::keras::files::Content;
use crate::keras::files::hdf5::{Hdf5, join};
use crate::keras::lowering;
use crate::keras::model::Layer;
use crate::keras::release::Release;

/// The variables that only training uses, by the start of their name.
const TRAINING_STATE: [&str; 11] = [
    "count",
    "total",
    "moving_stddev",
    "renorm_",
    "vector_u",
    "sn_u",
    "seed_generator_state",
    "rng_state",
    "optimizer_step",
    "pruning_step",
    "threshold",
];

struct Array<'c> {
    /// Such as `block/dense/kernel:0`.
    path: String,
    tensor: &'c Tensor,
}

/// A slot of one of the layers in a group.
#[derive(Clone)]
struct Place {
    /// The indices that lead from the group's layer to the owner.
    route: Vec<usize>,
    owner: String,
    slot: Slot,
    is_frozen: bool,
}

const WEIGHTS: &str = "model_weights";

pub fn assign(root: &mut Layer, content: &Content) {
    let mut unclaimed = unclaimed_groups(root, &content.weights).into_iter();
    for layer in &mut root.inner {
        let mut places = Vec::new();
        collect_places(layer, None, &[], false, content.release, &mut places);
        let mut group = join(WEIGHTS, &layer.name);
        if !places.is_empty() && !content.weights.groups.contains_key(&group) {
            group = unclaimed.next().unwrap_or(group);
        }
        if let Err(cause) = assign_group(layer, places, &group, content) {
            layer.for_each_mut(&mut |inner| inner.weights.mismatch = Some(cause.clone()));
        }
    }
}

/// The groups with weights whose name is that of no layer, in the order of the layers. They belong
/// to the layers that have no name in the architecture.
fn unclaimed_groups(root: &Layer, file: &Hdf5) -> Vec<String> {
    let claimed: HashSet<&str> = root.inner.iter().map(|layer| &*layer.name).collect();
    let mut groups = Vec::new();
    for name in listed(file, WEIGHTS, "layer_names") {
        let group = join(WEIGHTS, &name);
        if !claimed.contains(&*name) && file.text(&group, "weight_names").is_some() {
            groups.push(group);
        }
    }
    groups
}

/// A long list is split over several attributes, such as `weight_names0` and `weight_names1`.
fn listed(file: &Hdf5, group: &str, list: &str) -> Vec<String> {
    let Some(attributes) = file.groups.get(group) else {
        return Vec::new();
    };
    let parts = (0..).map_while(|part| attributes.get(&format!("{list}{part}")));
    let names = attributes.get(list).into_iter().chain(parts).flatten();
    names
        .map(|name| String::from_utf8_lossy(name).into_owned())
        .collect()
}

fn assign_group(
    layer: &mut Layer,
    mut places: Vec<Place>,
    group: &str,
    content: &Content,
) -> Result<(), String> {
    let mut arrays = read_group(&content.weights, group)?;
    if !layer.tree().into_iter().any(slots::preserves_sparsity) {
        arrays.retain(|array| !variable_name(&array.path).starts_with(slots::ASSIGNMENTS));
    }
    if arrays.len() != places.len() {
        remove_those_of_unknown_layers(&mut arrays, layer);
    }
    if arrays.len() != places.len() {
        remove_shared(&mut places);
    }
    if arrays.len() != places.len() {
        return Err(format!(
            "the file has {} arrays for `{}`, and Keras's own layers would have {}",
            arrays.len(),
            layer.name,
            places.len()
        ));
    }

    // Which layers were frozen decides the order. Keras 2 did not always record it, and some
    // releases ignored it, so the names decide between the two orders.
    let mut by_training = places.clone();
    by_training.sort_by_key(|place| place.is_frozen || !place.slot.is_trainable);
    places.sort_by_key(|place| !place.slot.is_trainable);
    let orders = [places, by_training].map(|places| pair_up(places, &arrays));
    let best = orders.into_iter().max_by_key(|pairs| agreeing_names(pairs));
    for (place, array) in best.unwrap_or_default() {
        let mut owner = &mut *layer;
        for index in place.route {
            owner = &mut owner.inner[index];
        }
        let tensor = array.tensor.clone();
        owner.weights.by_key.insert(place.slot.key, tensor);
    }
    fill_shared(layer, content.release);
    Ok(())
}

fn read_group<'c>(file: &'c Hdf5, group: &str) -> Result<Vec<Array<'c>>, String> {
    let mut arrays = Vec::new();
    for path in listed(file, group, "weight_names") {
        let name = variable_name(&path);
        if TRAINING_STATE.iter().any(|start| name.starts_with(start)) && !is_range(name) {
            continue;
        }
        let Some(tensor) = file.arrays.get(&join(group, &path)) else {
            return Err(format!("the file lacks the array `{path}`"));
        };
        arrays.push(Array { path, tensor });
    }
    Ok(arrays)
}

/// The range of a `QuantizeLayer` is named after the layer, and so may start with any word.
fn is_range(name: &str) -> bool {
    name.ends_with("_min") || name.ends_with("_max")
}

fn variable_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or_default();
    name.trim_end_matches(":0")
}

fn collect_places(
    layer: &Layer,
    wrapper: Option<&Layer>,
    route: &[usize],
    is_in_frozen_layer: bool,
    release: Release,
    places: &mut Vec<Place>,
) {
    // In Keras 3, a layer can be made trainable again within a frozen model. That changes the
    // order only if the model is itself within a trainable one.
    let is_frozen_itself = !layer.flag("trainable", true);
    let is_inherited = is_in_frozen_layer && !(release.is_keras_3() && route.len() > 1);
    let is_frozen = is_frozen_itself || is_inherited;
    for slot in slots::of(layer, wrapper, release) {
        places.push(Place {
            route: route.to_vec(),
            owner: layer.name.clone(),
            slot,
            is_frozen,
        });
    }
    for (index, inner) in layer.inner.iter().enumerate() {
        let route = [route, &[index]].concat();
        collect_places(inner, Some(layer), &route, is_frozen, release, places);
    }
}

/// Lets the layers around a custom one have their weights, so that the error names only that one.
fn remove_those_of_unknown_layers(arrays: &mut Vec<Array>, layer: &Layer) {
    let mut unknown = HashSet::new();
    for inner in layer.tree() {
        if inner.network.is_none() && lowering::find(inner).is_err() {
            unknown.insert(inner.name.as_str());
        }
    }
    arrays.retain(|array| !array.path.split('/').any(|part| unknown.contains(part)));
}

/// A layer that two models of one group share is stored once.
fn remove_shared(places: &mut Vec<Place>) {
    let mut seen = HashSet::new();
    places.retain(|place| seen.insert((place.owner.clone(), place.slot.key.clone())));
}

fn fill_shared(layer: &mut Layer, release: Release) {
    let mut by_name = HashMap::new();
    layer.for_each_mut(&mut |inner| {
        if !inner.weights.by_key.is_empty() {
            by_name.insert(inner.name.clone(), inner.weights.clone());
        } else if let Some(weights) = by_name.get(&inner.name)
            && !slots::of(inner, None, release).is_empty()
        {
            inner.weights = weights.clone();
        }
    });
}

/// Gives each place the next array with its variable's name. Releases differ in the order within
/// a layer. If the variables have other names, such as `param_0`, the position alone decides.
fn pair_up<'a, 'c>(places: Vec<Place>, arrays: &'a [Array<'c>]) -> Vec<(Place, &'a Array<'c>)> {
    let mut queues: HashMap<&str, VecDeque<&Array>> = HashMap::new();
    for array in arrays {
        let queue = queues.entry(variable_name(&array.path)).or_default();
        queue.push_back(array);
    }
    let mut named = Vec::new();
    for place in &places {
        let queue = queues.get_mut(place.slot.name());
        named.extend(queue.and_then(VecDeque::pop_front));
    }
    if named.len() != places.len() {
        named = arrays.iter().collect();
    }
    places.into_iter().zip(named).collect()
}

fn agreeing_names(pairs: &[(Place, &Array)]) -> usize {
    let mut count = 0;
    for (place, array) in pairs {
        count += usize::from(array.path.contains(&format!("{}/", place.owner)));
    }
    count
}
