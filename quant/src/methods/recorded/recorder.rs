//! Records input patches of layers while the float model runs on samples.
//!
//! Each sample gives at most an equal share of the patches, however long it is and however often a
//! loop repeats the layer. It draws them with random numbers of its own, so the number of threads
//! changes no result.

use std::collections::HashMap;

use fastrand::Rng;
use tflc_ir::{Module, Tensor};
use tflc_runtime::{Kernels, Program, Samples, Session};

use crate::boundary::ModuleValue;
use crate::methods::support::geometry::{Block, Geometry};
use crate::methods::support::patches::PatchSample;
use crate::validate::Subset;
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
    pub fn geometry(&self) -> Geometry {
        self.sources[0].geometry
    }

    fn patch_len(&self) -> usize {
        self.geometry().taps() * self.geometry().input_channels
    }
}

pub struct Recorder<'a> {
    pub module: &'a Module,
    pub samples: &'a Subset<'a>,
    /// How many signatures the samples are for.
    pub signatures: usize,
}

/// A source, and the position of its request.
struct Reader {
    request: usize,
    geometry: Geometry,
}

impl Recorder<'_> {
    /// The most memory that the patches of a request take.
    pub fn bytes(&self, request: &Request) -> usize {
        self.share(request) * self.samples.len() * request.patch_len() * size_of::<f32>()
    }

    /// The most patches from one sample.
    fn share(&self, request: &Request) -> usize {
        (request.patches * self.signatures).div_ceil(self.samples.len())
    }

    /// For each request, a tensor `[patches, kernel height, kernel width, channels]`.
    pub fn record(&self, requests: &[&Request]) -> Result<Vec<Tensor>> {
        let mut readers: HashMap<ModuleValue, Vec<Reader>> = HashMap::new();
        for (position, request) in requests.iter().enumerate() {
            for source in &request.sources {
                readers.entry(source.value).or_default().push(Reader {
                    request: position,
                    geometry: source.geometry,
                });
            }
        }
        let mut recorded = vec![Vec::new(); requests.len()];
        Program::new(self.module, Kernels::Litert)?.map_samples(
            self.samples,
            |session: &mut Session, position, inputs| {
                self.record_sample(session, position, inputs, requests, &readers)
            },
            |_, reservoirs| {
                for (all, reservoir) in recorded.iter_mut().zip(reservoirs) {
                    all.extend(reservoir.elements);
                }
                Ok(())
            },
        )?;

        let mut tensors = Vec::new();
        for (request, elements) in requests.iter().zip(recorded) {
            let geometry = request.geometry();
            let [height, width] = geometry.kernel;
            let count = elements.len() / request.patch_len();
            let shape = [count, height, width, geometry.input_channels];
            tensors.push(Tensor::from_vec(&shape, elements)?);
        }
        Ok(tensors)
    }

    fn record_sample(
        &self,
        session: &mut Session,
        position: usize,
        inputs: Vec<Tensor>,
        requests: &[&Request],
        readers: &HashMap<ModuleValue, Vec<Reader>>,
    ) -> Result<Vec<Reservoir>> {
        let sample = self.samples.index(position);
        let mut reservoirs: Vec<Reservoir> = requests
            .iter()
            .map(|request| Reservoir::new(self.share(request), sample))
            .collect();
        let entry = graph_of_sample(self.module, self.samples, position);
        session
            .run_observed(entry, inputs, &mut |graph, value, tensor| {
                let at = ModuleValue::new(graph, value);
                for reader in readers.get(&at).into_iter().flatten() {
                    reservoirs[reader.request].draw_from(tensor, reader.geometry);
                }
            })
            .map_err(|cause| QuantError::Calibration { sample, cause })?;
        Ok(reservoirs)
    }
}

/// A uniform sample of a stream of patches, by Algorithm R of Vitter, "Random Sampling with a
/// Reservoir", 1985.
struct Reservoir {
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
        if !patch.iter().all(|element| element.is_finite()) {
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
