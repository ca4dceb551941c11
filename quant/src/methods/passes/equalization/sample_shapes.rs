//! The shapes that values with dynamic dimensions take in one run of each signature.

use std::collections::HashMap;

use tflc_ir::{Graph, GraphId, Module, Tensor, ValueId};
use tflc_runtime::{Kernels, Program, Samples};

use crate::boundary::ModuleValue;
use crate::signatures::sampled_graphs;
use crate::validate::Subset;
use crate::{QuantError, Result};

/// The largest of this many samples is run, because an axis of size 1 hides where its elements go.
const COMPARED_SAMPLES: usize = 8;

#[derive(Default)]
pub struct SampleShapes(HashMap<ModuleValue, Vec<usize>>);

impl SampleShapes {
    pub fn record(module: &Module, samples: &Subset) -> Result<Self> {
        let program = Program::new(module, Kernels::Litert)?;
        let mut shapes = HashMap::new();
        for entry in sampled_graphs(module, samples) {
            let compared = samples.of_graph(module, entry).at_most(COMPARED_SAMPLES);
            let position = largest(&compared)?;
            let sample = compared.index(position);
            program
                .session()
                .run_observed(
                    entry,
                    load(&compared, position)?,
                    &mut |id, value, tensor| {
                        if !module.graph(id).shape(value).is_static() {
                            // In a loop, all shapes are those of the first iteration.
                            let at = ModuleValue::new(id, value);
                            shapes.entry(at).or_insert_with(|| tensor.shape().to_vec());
                        }
                    },
                )
                .map_err(|cause| QuantError::Calibration { sample, cause })?;
        }
        Ok(Self(shapes))
    }

    pub fn of<'a>(&'a self, module: &'a Module, id: GraphId) -> SizedGraph<'a> {
        SizedGraph {
            id,
            graph: module.graph(id),
            shapes: self,
        }
    }
}

fn load(samples: &Subset, position: usize) -> Result<Vec<Tensor>> {
    let inputs = samples.sample(position);
    Ok(inputs.map_err(tflc_runtime::Error::Sample)?)
}

/// The position of the sample with the most elements.
fn largest(samples: &Subset) -> Result<usize> {
    let mut sizes: Vec<usize> = Vec::new();
    for position in 0..samples.len() {
        sizes.push(load(samples, position)?.iter().map(Tensor::len).sum());
    }
    Ok((0..sizes.len()).max_by_key(|&at| sizes[at]).unwrap_or(0))
}

/// A graph, with a size for each dynamic dimension that a sample has reached.
#[derive(Clone, Copy)]
pub struct SizedGraph<'a> {
    pub id: GraphId,
    pub graph: &'a Graph,
    shapes: &'a SampleShapes,
}

impl SizedGraph<'_> {
    pub fn sizes(self, value: ValueId) -> Option<Vec<usize>> {
        let sampled = self.shapes.0.get(&ModuleValue::new(self.id, value));
        self.graph.shape(value).sizes().or(sampled.cloned())
    }
}
