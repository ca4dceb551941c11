//! Replaces each sparse or ragged tensor of a signature by the dense tensors that it consists of.
//!
//! The parts of `x` get the keys `x`, `x_1`, `x_2` and so on, as TensorFlow 2 names them when it
//! exports a signature. A sparse tensor has its indices, its values and its shape, in that order. A
//! ragged tensor has its values, and then the splits of each level.

use std::collections::HashSet;

use tflc_schema::tensorflow::tensor_info::Encoding;
use tflc_schema::tensorflow::{MetaGraphDef, TensorInfo, TensorInfoEntry};

pub(super) fn flatten_signatures(meta: &mut MetaGraphDef) {
    for entry in &mut meta.signature_def {
        if let Some(signature) = &mut entry.value {
            flatten(&mut signature.inputs);
            flatten(&mut signature.outputs);
        }
    }
}

/// A tensor stays whole if the key of one of its parts is taken. Selecting it is then an error.
fn flatten(tensors: &mut Vec<TensorInfoEntry>) {
    let mut keys: HashSet<String> = tensors.iter().map(|tensor| tensor.key.clone()).collect();
    for tensor in std::mem::take(tensors) {
        let parts = tensor.value.as_ref().map(parts).unwrap_or_default();
        let mut part_keys = vec![tensor.key.clone()];
        part_keys.extend((1..parts.len()).map(|index| format!("{}_{index}", tensor.key)));
        if parts.is_empty() || part_keys[1..].iter().any(|key| keys.contains(key)) {
            tensors.push(tensor);
            continue;
        }
        for (key, part) in part_keys.into_iter().zip(parts) {
            keys.insert(key.clone());
            tensors.push(TensorInfoEntry {
                key,
                value: Some(part),
            });
        }
    }
}

/// A dense tensor has no parts.
fn parts(tensor: &TensorInfo) -> Vec<TensorInfo> {
    match &tensor.encoding {
        Some(Encoding::CooSparse(sparse)) => vec![
            named(&sparse.indices_tensor_name),
            named(&sparse.values_tensor_name),
            named(&sparse.dense_shape_tensor_name),
        ],
        Some(Encoding::CompositeTensor(composite)) => composite.components.clone(),
        Some(Encoding::Name(_)) | None => Vec::new(),
    }
}

fn named(name: &str) -> TensorInfo {
    TensorInfo {
        encoding: Some(Encoding::Name(name.into())),
        ..TensorInfo::default()
    }
}
