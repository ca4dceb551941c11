//! Gives the layers inside the wrappers of TensorFlow Model Optimization their final weights.

use tflc_ir::Tensor;

use super::slots::{
    assignments_key, centroids_key, compressible, mask_key, preserves_sparsity, taken_by,
};
use crate::keras::model::Layer;
use crate::keras::release::Release;

pub fn unwrap(root: &mut Layer, release: Release) {
    root.for_each_mut(&mut |layer| {
        if layer.weights.mismatch.is_none() && unwrap_layer(layer, release).is_none() {
            let cause = if preserves_sparsity(layer) {
                "the file does not tell which weights stay zero, so call strip_clustering first"
            } else {
                "its masks or centroids do not fit its layer"
            };
            layer.weights.mismatch = Some(cause.into());
        }
    });
}

fn unwrap_layer(wrapper: &mut Layer, release: Release) -> Option<()> {
    for key in taken_by(wrapper, release) {
        let mut tensor = wrapper.weights.get(&key)?.clone();
        if let Some(centroids) = wrapper.weights.get(&centroids_key(&key)) {
            tensor = match wrapper.weights.get(&assignments_key(&key)) {
                Some(assignments) => sparse_centroids(&tensor, centroids, assignments)?,
                None => nearest_centroids(&tensor, centroids)?,
            };
        }
        wrapper.inner[0].weights.by_key.insert(key, tensor);
    }
    if wrapper.class != "PruneLowMagnitude" {
        return Some(());
    }
    let masks = wrapper.weights.clone();
    let mut index = 0;
    let mut all_fit = true;
    wrapper.for_each_mut(&mut |layer| {
        for key in compressible(layer, release) {
            match pruned(layer.weights.get(&key), masks.get(&mask_key(index))) {
                Some(tensor) => drop(layer.weights.by_key.insert(key, tensor)),
                None => all_fit = false,
            }
            index += 1;
        }
    });
    all_fit.then_some(())
}

/// The last step of training may have moved the pruned weights away from zero.
fn pruned(weights: Option<&Tensor>, mask: Option<&Tensor>) -> Option<Tensor> {
    let weights = weights?;
    let mask = mask.filter(|mask| mask.shape() == weights.shape())?;
    let mut values = weights.values::<f32>().ok()?.into_owned();
    for (value, kept) in values.iter_mut().zip(mask.values::<f32>().ok()?.iter()) {
        *value *= kept;
    }
    Tensor::from_vec(weights.shape(), values).ok()
}

/// Clustering that preserves sparsity holds the smallest centroid at zero, and masks the weights
/// that began in its cluster. The file lacks that mask, but each masked weight was in the cluster
/// at the last call. If all of those are still nearest to zero, the mask changes nothing.
fn sparse_centroids(weights: &Tensor, centroids: &Tensor, assignments: &Tensor) -> Option<Tensor> {
    let count = *centroids.shape().last().filter(|&&count| count > 0)?;
    let mut values = centroids.values::<f32>().ok()?.into_owned();
    let mut zero_clusters = Vec::new();
    for row in values.chunks_exact_mut(count) {
        let smallest = (0..count).min_by(|&a, &b| row[a].abs().total_cmp(&row[b].abs()))?;
        row[smallest] = 0.0;
        zero_clusters.push(smallest as i64);
    }
    let centroids = Tensor::from_vec(centroids.shape(), values).ok()?;
    let clustered = nearest_centroids(weights, &centroids)?;
    let mut is_certain = assignments.shape() == weights.shape();
    let clusters = assignments.values::<i64>().ok()?;
    let pairs = clusters.iter().zip(zero_clusters.iter().cycle());
    for (&value, (cluster, zero_cluster)) in clustered.values::<f32>().ok()?.iter().zip(pairs) {
        is_certain &= value == 0.0 || cluster != zero_cluster;
    }
    is_certain.then_some(clustered)
}

/// `centroids` is a vector, or has a row for each channel of the last axis.
fn nearest_centroids(weights: &Tensor, centroids: &Tensor) -> Option<Tensor> {
    let count = *centroids.shape().last().filter(|&&count| count > 0)?;
    let mut rows = Vec::new();
    for row in centroids.values::<f32>().ok()?.chunks_exact(count) {
        let mut row = row.to_vec();
        row.sort_by(f32::total_cmp);
        rows.push(row);
    }
    if rows.len() != 1 && Some(&rows.len()) != weights.shape().last() {
        return None;
    }
    let mut values = weights.values::<f32>().ok()?.into_owned();
    for (value, row) in values.iter_mut().zip(rows.iter().cycle()) {
        let next = row.partition_point(|centroid| centroid < value);
        let below = row[next.saturating_sub(1)];
        let above = row[next.min(count - 1)];
        *value = if *value - below <= above - *value {
            below
        } else {
            above
        };
    }
    Tensor::from_vec(weights.shape(), values).ok()
}
