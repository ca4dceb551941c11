//! Calibration: a float module and samples go in, and statistics of its activations come out.
//!
//! [`Statistics`] are indexed by the ids of one module's values. [`SavedStatistics`] go by names,
//! so they can be stored, merged, and used with another conversion of the same model.

mod channels;
mod gather;
mod histogram;
mod keys;
mod observed;
mod peaks;
mod saved;
mod totals;

pub use channels::Channels;
pub(crate) use gather::{CALIBRATING, Observer, Table};
pub use histogram::Histogram;
pub(crate) use observed::Detail;
pub use observed::Observed;
pub use peaks::Peaks;
pub use saved::SavedStatistics;

use crate::boundary::ModuleValue;
use tflc_ir::{GraphId, ValueId};

/// What calibration saw in the values of one module.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Statistics {
    samples: u64,
    /// For each graph, the values that a sample reached, in the order of their ids.
    graphs: Vec<Vec<Entry>>,
}

#[derive(Debug, Clone, PartialEq)]
struct Entry {
    value: ValueId,
    observed: Observed,
}

impl Statistics {
    /// How many samples were seen.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// What a value held, unless no sample reached it.
    pub fn get(&self, graph: GraphId, value: ValueId) -> Option<&Observed> {
        Observations::of(Some(self), graph).get(value)
    }

    /// Whether any sample has reached a real value of this graph.
    pub(crate) fn has_reached(&self, graph: GraphId) -> bool {
        !Observations::of(Some(self), graph).0.is_empty()
    }

    /// Gives the statistics that a value would have with a positive factor on each channel.
    pub(crate) fn scale(&mut self, at: ModuleValue, factors: &[f32]) {
        let entries = &mut self.graphs[at.graph.index()];
        if let Some(index) = position(entries, at.value) {
            entries[index].observed.scale(factors);
        }
    }

    /// Adds what other samples have shown, apart from their channels.
    pub(crate) fn extend(&mut self, others: &Self) {
        self.samples += others.samples;
        for (entries, others) in self.graphs.iter_mut().zip(&others.graphs) {
            entries.extend(others.iter().map(|entry| Entry {
                value: entry.value,
                observed: entry.observed.without_channels(),
            }));
            // The stable sort merges two sorted runs in linear time.
            entries.sort_by_key(|entry| entry.value);
            entries.dedup_by(|later, earlier| {
                let is_same = later.value == earlier.value;
                if is_same {
                    earlier.observed.merge(&later.observed);
                }
                is_same
            });
        }
    }
}

fn position(entries: &[Entry], value: ValueId) -> Option<usize> {
    let found = entries.binary_search_by_key(&value, |entry| entry.value);
    found.ok()
}

/// The statistics of one graph. They are empty if there was no calibration.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Observations<'a>(&'a [Entry]);

impl<'a> Observations<'a> {
    pub(crate) fn of(statistics: Option<&'a Statistics>, graph: GraphId) -> Self {
        match statistics.and_then(|all| all.graphs.get(graph.index())) {
            Some(entries) => Self(entries),
            None => Self(&[]),
        }
    }

    pub(crate) fn get(self, value: ValueId) -> Option<&'a Observed> {
        Some(&self.0[position(self.0, value)?].observed)
    }
}
