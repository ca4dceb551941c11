//! Divides the samples into a calibration split, which the accuracy methods learn from, and a
//! validation split. Each signature's samples are divided on their own.

use std::collections::BTreeMap;

use tflc_ir::{GraphId, Module, Tensor};
use tflc_runtime::{BoxError, Samples};

use crate::{QuantError, Result, graph_of_sample};

/// With fewer samples than this, the methods need all of them, and none is held out.
const ENOUGH_TO_SPLIT: usize = 16;
/// The validation split is an eighth of the samples, within these bounds.
const MIN_HELD_OUT: usize = 8;
const MAX_HELD_OUT: usize = 32;
/// A model is measured on as many samples as take this many multiply-adds together, within the
/// bounds below.
const MEASURING_WORK: u64 = 2_000_000_000;
const MIN_MEASURED: usize = 8;
const MAX_MEASURED: usize = 128;
/// The errors in a model's state can take many calls to build up.
const MAX_MEASURED_WITH_STATE: usize = 1024;
/// Computing one element of any tensor takes about as long as this many multiply-adds in a matrix
/// product.
const WORK_PER_ELEMENT: u64 = 32;

/// Some of the samples, in their order. A *position* counts within the subset, and an *index* among
/// all samples.
#[derive(Clone)]
pub struct Subset<'a> {
    all: &'a dyn Samples,
    indices: Vec<usize>,
}

impl<'a> Subset<'a> {
    pub fn whole(all: &'a dyn Samples) -> Self {
        Self {
            all,
            indices: (0..all.len()).collect(),
        }
    }

    /// At most this many of each signature, spread evenly, since data is often sorted by class.
    pub fn at_most(&self, count: usize) -> Self {
        self.choose(|indices| spread(indices, count))
    }

    /// The first this many of each signature.
    pub fn first(&self, count: usize) -> Self {
        self.choose(|indices| indices[..count.min(indices.len())].to_vec())
    }

    /// Those that are for the signature with this graph.
    pub fn of_graph(&self, module: &Module, graph: GraphId) -> Self {
        self.retaining(|index| graph_of_sample(module, self.all, index) == graph)
    }

    /// Those that `pick` returns, when it is given the indices of each signature's samples.
    fn choose(&self, pick: impl Fn(&[usize]) -> Vec<usize>) -> Self {
        let mut by_signature: BTreeMap<Option<&str>, Vec<usize>> = BTreeMap::new();
        for &index in &self.indices {
            let key = self.all.signature(index);
            by_signature.entry(key).or_default().push(index);
        }
        let mut indices: Vec<usize> = by_signature.values().flat_map(|it| pick(it)).collect();
        indices.sort_unstable();
        Self {
            all: self.all,
            indices,
        }
    }

    /// How many samples of each signature can be run at little cost.
    pub fn affordable(&self, module: &Module) -> Result<usize> {
        // Dynamic dimensions count as 1 in the work, which is taken to grow as an input does.
        let mut growth = 1;
        let typical = self.at_most(1);
        for position in 0..typical.len() {
            let graph = module.graph(graph_of_sample(module, &typical, position));
            let inputs = typical
                .sample(position)
                .map_err(tflc_runtime::Error::Sample)?;
            for (port, tensor) in graph.inputs().iter().zip(inputs) {
                growth = growth.max(tensor.len() as u64 / graph.known_elements(port.value).max(1));
            }
        }
        Ok((MEASURING_WORK / work_per_sample(module).saturating_mul(growth)) as usize)
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut indices = [&self.indices[..], &other.indices].concat();
        indices.sort_unstable();
        indices.dedup();
        Self {
            all: self.all,
            indices,
        }
    }

    pub fn intersection(&self, other: &Subset) -> Self {
        self.retaining(|index| other.contains(index))
    }

    /// Those of the indices that are in this subset.
    fn among(&self, indices: &[usize]) -> Vec<usize> {
        let own = indices.iter().filter(|&&index| self.contains(index));
        own.copied().collect()
    }

    fn retaining(&self, keep: impl Fn(usize) -> bool) -> Self {
        Self {
            all: self.all,
            indices: self
                .indices
                .iter()
                .copied()
                .filter(|&index| keep(index))
                .collect(),
        }
    }

    /// The index among all samples of the one at this position.
    pub fn index(&self, position: usize) -> usize {
        self.indices[position]
    }

    /// Whether the sample with this index among all is one of these.
    pub fn contains(&self, index: usize) -> bool {
        self.indices.binary_search(&index).is_ok()
    }
}

impl Samples for Subset<'_> {
    fn len(&self) -> usize {
        self.indices.len()
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>, BoxError> {
        self.all.sample(self.indices[index])
    }

    fn signature(&self, index: usize) -> Option<&str> {
        self.all.signature(self.indices[index])
    }
}

pub struct Split<'a> {
    /// What the methods learn from.
    pub calibration: Subset<'a>,
    /// What the methods are compared on. It has all samples of a signature if none is held out.
    pub validation: Subset<'a>,
    /// A model with state takes its samples as one sequence, from which none can be left out.
    is_sequence: bool,
}

impl<'a> Split<'a> {
    pub fn new(samples: &'a dyn Samples, module: &Module) -> Self {
        let all = Subset::whole(samples);
        let is_sequence = module.keeps_state();
        let held_out = all.choose(|indices| {
            if is_sequence || indices.len() < ENOUGH_TO_SPLIT {
                return Vec::new();
            }
            let count = (indices.len() / 8).clamp(MIN_HELD_OUT, MAX_HELD_OUT);
            spread(indices, count.min(indices.len() / 3))
        });
        let calibration = all.retaining(|index| !held_out.contains(index));
        let validation = all.choose(|indices| {
            let own = held_out.among(indices);
            if own.is_empty() {
                indices.to_vec()
            } else {
                own
            }
        });
        Self {
            calibration,
            validation,
            is_sequence,
        }
    }

    /// The samples that no method learns from.
    pub fn held_out(&self) -> Subset<'a> {
        self.validation
            .retaining(|index| !self.calibration.contains(index))
    }

    pub fn is_held_out(&self) -> bool {
        self.calibration.len() < self.calibration.all.len()
    }

    /// The samples on which a conversion is measured: as many as are cheap, the validation split
    /// first. With `all_of_validation`, that split is taken whole whatever it costs.
    pub fn measured(&self, module: &Module, all_of_validation: bool) -> Result<Subset<'a>> {
        if self.validation.is_empty() {
            return Err(QuantError::NoSamples);
        }
        let affordable = self.validation.affordable(module)?;
        if self.is_sequence {
            let count = affordable.clamp(MIN_MEASURED, MAX_MEASURED_WITH_STATE);
            return Ok(self.validation.first(count));
        }
        let count = affordable.clamp(MIN_MEASURED, MAX_MEASURED);
        let validation =
            self.validation
                .at_most(if all_of_validation { usize::MAX } else { count });
        Ok(Subset::whole(self.validation.all).choose(|indices| {
            let mut chosen = validation.among(indices);
            let mut others = indices.to_vec();
            others.retain(|&index| !self.validation.contains(index));
            chosen.extend(spread(&others, count.saturating_sub(chosen.len())));
            chosen
        }))
    }

    /// What to call this many samples of the validation split.
    pub fn describe(&self, count: usize) -> String {
        let kind = if self.is_held_out() {
            "held-out"
        } else {
            "calibration"
        };
        format!("{count} {kind} sample{}", if count == 1 { "" } else { "s" })
    }
}

fn spread(indices: &[usize], count: usize) -> Vec<usize> {
    let count = count.min(indices.len());
    (0..count)
        .map(|at| indices[(2 * at + 1) * indices.len() / (2 * count)])
        .collect()
}

/// An estimate of what one run of each signature costs, in multiply-adds. It is never 0.
fn work_per_sample(module: &Module) -> u64 {
    let mut work: u64 = 1;
    for graph in &module.graphs {
        for node in graph.nodes() {
            let elements = node
                .outputs
                .iter()
                .map(|&value| graph.known_elements(value))
                .fold(0, u64::saturating_add);
            work = work.saturating_add(graph.multiply_adds(node));
            work = work.saturating_add(elements.saturating_mul(WORK_PER_ELEMENT));
        }
    }
    work
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validation_samples_are_spread_and_never_learned_from() {
        let module = Module::single(tflc_ir::Graph::new("main"));
        let samples: Vec<Vec<Tensor>> = vec![Vec::new(); 32];
        let split = Split::new(&samples, &module);
        assert_eq!(split.validation.indices, [2, 6, 10, 14, 18, 22, 26, 30]);
        assert!(
            (0..32)
                .all(|index| split.calibration.contains(index) != split.validation.contains(index))
        );
        assert_eq!(split.measured(&module, false).unwrap().len(), 32);
        assert_eq!(
            Split::new(&samples[..5].to_vec(), &module).describe(5),
            "5 calibration samples"
        );
    }
}
