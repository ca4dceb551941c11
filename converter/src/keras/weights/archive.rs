//! Assigns the arrays of a `.keras` archive.
//!
//! A layer's path is made of Python attributes, and in a list of layers of its class and a counter:
//! `layers/lstm_1/cell/vars/0` is the kernel of the second LSTM. Its name plays no part.

use std::collections::{BTreeMap, HashMap};

use tflc_ir::{DType, Tensor};

use super::slots::{self, Slot};
use crate::keras::files::Content;
use crate::keras::files::archive::{ASSETS, Members};
use crate::keras::files::hdf5::join;
use crate::keras::model::{Kind, Layer, snake_case};
use crate::keras::precision::is_attention;

/// The attributes under which the releases have found a model's layers.
const LAYER_LISTS: [&str; 5] = [
    "layers",
    "_layer_checkpoint_dependencies",
    "_layers",
    "_operations",
    "_functional/_operations",
];

pub fn assign(root: &mut Layer, content: &Content, members: &Members) {
    let mut reader = Reader {
        content,
        members,
        paths: HashMap::new(),
    };
    reader.assign(root, Vec::new(), "");
}

struct Reader<'c> {
    content: &'c Content,
    members: &'c Members,
    /// Where each layer of a model was found, by its class and name. A layer that several models
    /// share is stored only in the first.
    paths: HashMap<(String, String), String>,
}

impl Reader<'_> {
    fn assign(&mut self, layer: &mut Layer, slots: Vec<Slot>, path: &str) {
        match self.read_slots(layer, slots, path) {
            Ok(by_key) => layer.weights.by_key = by_key,
            Err(cause) => layer.weights.mismatch = Some(cause),
        }
        let idf_weights = format!("{path}/vars/idf_weights");
        if let Some(tensor) = self.content.weights.arrays.get(&idf_weights) {
            let by_key = &mut layer.weights.by_key;
            by_key.insert("idf_weights".into(), tensor.clone());
        }
        let vocabulary = format!("{ASSETS}/{path}/vocabulary.txt");
        layer.weights.vocabulary = self.members.get(&vocabulary).cloned();

        for (index, mut inner_path) in self.inner_paths(layer, path).into_iter().enumerate() {
            self.restate_precision(&mut layer.inner[index], &inner_path);
            let slots = slots::of(&layer.inner[index], Some(layer), self.content.release);
            let is_model = layer.network.is_some();
            let inner = &mut layer.inner[index];
            if is_model && self.exists(&inner_path) {
                self.paths.insert(identity(inner), inner_path.clone());
            } else if is_model && let Some(earlier) = self.paths.get(&identity(inner)) {
                inner_path.clone_from(earlier);
            }
            self.assign(inner, slots, &inner_path);
        }
    }

    /// `model.quantize()` changes the sublayers of an attention layer, and not its config.
    fn restate_precision(&self, layer: &mut Layer, path: &str) {
        if !is_attention(layer) {
            return;
        }
        let variables = self.variables(&self.attribute(path, "query_dense"));
        if let Some(kernel) = variables.first()
            && kernel.dtype() == DType::I8
        {
            // An int4 kernel is stored as a matrix.
            let bits = if kernel.shape().len() == 2 { 4 } else { 8 };
            let policy = format!("int{bits}_from_float32");
            layer.config.insert("dtype".into(), policy.into());
        }
    }

    fn read_slots(
        &self,
        layer: &Layer,
        slots: Vec<Slot>,
        path: &str,
    ) -> Result<BTreeMap<String, Tensor>, String> {
        let mut by_key = BTreeMap::new();
        let mut counts = BTreeMap::<String, usize>::new();
        for slot in slots {
            let group = self.attribute(path, slot.group);
            let variables = self.variables(&group);
            let index = match slot.position {
                Some(position @ ..0) => variables.len().wrapping_add_signed(position),
                Some(position) => position as usize,
                None => {
                    let count = counts.entry(group).or_default();
                    *count += 1;
                    *count - 1
                }
            };
            let Some(&tensor) = variables.get(index) else {
                return Err(format!("the file lacks its `{}`", slot.key));
            };
            by_key.insert(slot.key, tensor.clone());
        }
        let has_training_state = layer.flag("renorm", false)
            || matches!(layer.class.as_str(), "Normalization" | "QuantizeLayer");
        for (group, count) in counts {
            let stored = self.variables(&group).len();
            if stored != count && !has_training_state {
                return Err(format!(
                    "the file has {stored} arrays for its {count} weights"
                ));
            }
        }
        Ok(by_key)
    }

    fn variables(&self, group: &str) -> Vec<&Tensor> {
        let arrays = &self.content.weights.arrays;
        let variables = (0..).map_while(|index| arrays.get(&format!("{group}/vars/{index}")));
        variables.collect()
    }

    /// Whether anything lies under `path`. A file from Windows has no groups for the parents.
    fn exists(&self, path: &str) -> bool {
        let prefix = format!("{path}/");
        let mut later = self.content.weights.groups.range(prefix.clone()..);
        later
            .next()
            .is_some_and(|(key, _)| key.starts_with(&prefix))
    }

    /// Keras 2.13 and 2.14 found the private attribute first.
    fn attribute(&self, path: &str, name: &str) -> String {
        let private = join(path, &format!("_{name}"));
        if self.exists(&private) {
            return private;
        }
        join(path, name)
    }

    fn inner_paths(&self, layer: &Layer, path: &str) -> Vec<String> {
        if layer.network.is_some() {
            let mut lists = LAYER_LISTS.iter().map(|list| join(path, list));
            let list = lists.find(|list| self.exists(list));
            return self.paths_in_list(&layer.inner, &list.unwrap_or(join(path, "layers")));
        }
        let attributes: &[&str] = match layer.class.as_str() {
            "StackedRNNCells" => return self.paths_in_list(&layer.inner, &join(path, "cells")),
            "Bidirectional" => &["forward_layer", "backward_layer"],
            "RNN" => &["cell"],
            _ => &["layer"],
        };
        let attributes = attributes.iter().take(layer.inner.len());
        attributes.map(|name| self.attribute(path, name)).collect()
    }

    fn paths_in_list(&self, layers: &[Layer], list: &str) -> Vec<String> {
        let mut by_class = BTreeMap::<String, Vec<usize>>::new();
        for (index, layer) in layers.iter().enumerate() {
            if layer.kind != Kind::Operation {
                let indices = by_class.entry(snake_case(&layer.class)).or_default();
                indices.push(index);
            }
        }
        // Nothing exists under this path, which is for the layers that the list does not store.
        let mut paths = vec![join(list, "?"); layers.len()];
        for (class, mut indices) in by_class {
            // Keras 2.13 counts each layer with weights twice.
            let counters = 0..2 * indices.len();
            let mut candidates: Vec<_> = counters.map(|n| numbered(list, &class, n)).collect();
            if !self.content.release.is_keras_3() {
                // Keras 2 stores a group even for a layer without weights, so the groups that
                // exist belong, in order, to the layers that no earlier model has.
                candidates.retain(|path| self.exists(path));
                if candidates.len() < indices.len() {
                    indices.retain(|&index| !self.paths.contains_key(&identity(&layers[index])));
                }
                if candidates.len() != indices.len() {
                    continue;
                }
            }
            for (index, path) in indices.into_iter().zip(candidates) {
                paths[index] = path;
            }
        }
        paths
    }
}

fn identity(layer: &Layer) -> (String, String) {
    (layer.class.clone(), layer.name.clone())
}

fn numbered(list: &str, class: &str, counter: usize) -> String {
    match counter {
        0 => format!("{list}/{class}"),
        _ => format!("{list}/{class}_{counter}"),
    }
}
