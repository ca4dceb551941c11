//! Records input patches of layers while the float model runs on samples.
//!
//! Each sample gives at most an equal share of the patches, however long it is and however often a
//! loop repeats the layer. It draws them with random numbers of its own, so the number of threads
//! changes no result.

use std::collections::HashMap;

use fastrand::Rng;
use tflc_ir::{GraphId, Module, Tensor, ValueId};
use tflc_runtime::{Kernels, Program, Samples, Session, all_finite};

use crate::boundary::ModuleValue;
use crate::methods::settings::Settings;
use crate::methods::support::geometry::{Block, Geometry};
use crate::methods::support::patches::PatchSample;
use crate::signatures::sampled_graphs;
use crate::validate::Subset;
use crate::weights::WeightFormat;
use crate::{QuantError, Result, graph_of_sample};

/// The patches that one Hessian needs.
pub struct Request {
    /// At least one. All have the same kernel and channels.
    pub sources: Vec<Source>,
    /// How many patches are wanted from each signature.
    pub patches: usize,
}

/// A value, and how a layer slides over it.
pub struct Source {
    pub value: ModuleValue,
    pub geometry: Geometry,
}

impl Request {
    pub fn new(source: Source, format: WeightFormat, settings: &Settings) -> Self {
        let geometry = source.geometry;
        let rows = geometry
            .fan_in()
            .min(settings.hessian_block_size(format, &geometry));
        Self {
            sources: vec![source],
            patches: settings.hessian_patches(rows, geometry.is_depthwise),
        }
    }

    /// About what the patches from one signature take.
    pub fn bytes(&self) -> usize {
        self.patches * self.patch_len() * size_of::<f32>()
    }

    pub fn geometry(&self) -> Geometry {
        self.sources[0].geometry
    }

    fn patch_len(&self) -> usize {
        self.geometry().taps() * self.geometry().input_channels
    }
}

pub struct Recorder<'a> {
    module: &'a Module,
    samples: &'a Subset<'a>,
    requests: Vec<&'a Request>,
    /// For each request, the most patches from one sample.
    shares: Vec<usize>,
    readers: HashMap<ModuleValue, Vec<Reader>>,
}

/// A source, and the position of its request.
struct Reader {
    request: usize,
    geometry: Geometry,
}

impl<'a> Recorder<'a> {
    pub fn new(module: &'a Module, samples: &'a Subset<'a>, requests: Vec<&'a Request>) -> Self {
        let signatures = sampled_graphs(module, samples).len();
        let mut shares = Vec::new();
        let mut readers: HashMap<ModuleValue, Vec<Reader>> = HashMap::new();
        for (position, request) in requests.iter().enumerate() {
            shares.push((request.patches * signatures).div_ceil(samples.len()));
            for source in &request.sources {
                readers.entry(source.value).or_default().push(Reader {
                    request: position,
                    geometry: source.geometry,
                });
            }
        }
        Self {
            module,
            samples,
            requests,
            shares,
            readers,
        }
    }

    /// Runs the samples, and returns what [`Recording::finish`] does.
    pub fn record(&self) -> Result<Vec<Tensor>> {
        let mut recording = self.recording();
        Program::new(self.module, Kernels::Litert)?.map_samples(
            self.samples,
            |session: &mut Session, position, inputs| {
                let sample = self.samples.index(position);
                let mut reservoirs = self.reservoirs(sample);
                let entry = graph_of_sample(self.module, self.samples, position);
                session
                    .run_observed(entry, inputs, &mut |graph, value, tensor| {
                        self.draw(&mut reservoirs, graph, value, tensor);
                    })
                    .map_err(|cause| QuantError::Calibration { sample, cause })?;
                Ok(reservoirs)
            },
            |_, reservoirs| -> Result<()> {
                recording.add(reservoirs);
                Ok(())
            },
        )?;
        recording.finish()
    }

    /// Room for the patches of the sample with this index among all.
    pub fn reservoirs(&self, sample: usize) -> Vec<Reservoir> {
        let shares = self.shares.iter();
        shares.map(|&share| Reservoir::new(share, sample)).collect()
    }

    /// Takes patches from a value that a sample has reached.
    pub fn draw(
        &self,
        reservoirs: &mut [Reservoir],
        graph: GraphId,
        value: ValueId,
        tensor: &Tensor,
    ) {
        let readers = self.readers.get(&ModuleValue::new(graph, value));
        for reader in readers.into_iter().flatten() {
            reservoirs[reader.request].draw_from(tensor, reader.geometry);
        }
    }

    pub fn recording(&self) -> Recording<'_> {
        let sizes = self.requests.iter().map(|it| it.bytes() / size_of::<f32>());
        Recording {
            requests: &self.requests,
            // Each sample's share is rounded up, for which this leaves room.
            elements: sizes
                .map(|size| Vec::with_capacity(size + size / 4))
                .collect(),
        }
    }
}

/// The patches of all samples so far, for each request.
pub struct Recording<'a> {
    requests: &'a [&'a Request],
    elements: Vec<Vec<f32>>,
}

impl Recording<'_> {
    pub fn add(&mut self, reservoirs: Vec<Reservoir>) {
        for (all, reservoir) in self.elements.iter_mut().zip(reservoirs) {
            all.extend(reservoir.elements);
        }
    }

    /// For each request, a tensor `[patches, kernel height, kernel width, channels]`.
    pub fn finish(self) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        for (request, elements) in self.requests.iter().zip(self.elements) {
            let geometry = request.geometry();
            let [height, width] = geometry.kernel;
            let count = elements.len() / request.patch_len();
            let shape = [count, height, width, geometry.input_channels];
            tensors.push(Tensor::from_vec(&shape, elements)?);
        }
        Ok(tensors)
    }
}

/// A uniform sample of a stream of patches, by Algorithm R of Vitter, "Random Sampling with a
/// Reservoir", 1985.
pub struct Reservoir {
    elements: Vec<f32>,
    capacity: usize,
    offered: usize,
    random: Rng,
}

impl Reservoir {
    fn new(capacity: usize, sample: usize) -> Self {
        Self {
            elements: Vec::new(),
            capacity,
            offered: 0,
            random: Rng::with_seed(sample as u64),
        }
    }

    fn draw_from(&mut self, input: &Tensor, geometry: Geometry) {
        let Ok(values) = input.values::<f32>() else {
            return;
        };
        if values.is_empty() {
            return;
        }
        let inputs = std::slice::from_ref(input);
        let positions = PatchSample::drawn(geometry, inputs, self.capacity, &mut self.random);
        let whole = Block {
            inputs: 0..geometry.input_channels,
            outputs: 0..geometry.output_channels,
        };
        let patches = positions.gather(&[values], &[whole]).remove(0);
        for row in 0..patches.rows {
            self.offer(patches.row(row));
        }
    }

    fn offer(&mut self, patch: &[f32]) {
        // One infinite element would spoil the whole Hessian.
        if !all_finite(patch) {
            return;
        }
        self.offered += 1;
        if self.offered <= self.capacity {
            self.elements.extend_from_slice(patch);
            return;
        }
        let slot = self.random.u64(..self.offered as u64) as usize;
        if slot < self.capacity {
            self.elements[slot * patch.len()..][..patch.len()].copy_from_slice(patch);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_loop_leaves_as_many_patches_from_its_end_as_from_its_start() {
        let mut reservoir = Reservoir::new(200, 0);
        for step in 0..10_000 {
            reservoir.offer(&[step as f32]);
        }
        assert_eq!(reservoir.elements.len(), 200);
        let late = reservoir.elements.iter().filter(|&&step| step >= 5000.0);
        assert!((80..120).contains(&late.count()));
    }
}
