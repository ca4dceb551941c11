//! Statistics that outlive a conversion: their JSON file, and how they are tied to their model.

use super::keys::{Key, KeyedValue, keys, keys_among};
use super::{Entry, Observed, Statistics};
use crate::roles::all_values;
use crate::{QuantError, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt::Display;
use tflc_ir::{GraphId, Module};

const FORMAT: &str = "tflc-statistics";
/// Version 1 is the same without `channel_ranges`, so it reads as it is.
const VERSION: u32 = 2;

/// Read first, because a newer file's unknown keys would hide the real cause.
#[derive(Deserialize)]
struct Header {
    format: String,
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct File<V> {
    format: String,
    version: u32,
    source: String,
    converted: String,
    samples: u64,
    values: Vec<V>,
}

/// Statistics that can be stored. Any split of the samples, merged in any order, gives the same.
///
/// They suit a model with the same source, however it is converted, and any model that converts to
/// the same graph.
#[derive(Debug, Clone, PartialEq)]
pub struct SavedStatistics {
    /// The caller's checksum of what the module was made from.
    source: String,
    /// The module's [`fingerprint`].
    converted: String,
    samples: u64,
    values: BTreeMap<Key, Observed>,
}

impl SavedStatistics {
    pub(crate) fn new(statistics: &Statistics, module: &Module, source: &str) -> Self {
        let mut values = BTreeMap::new();
        for KeyedValue { graph, value, key } in keys(module) {
            if let Some(observed) = statistics.get(graph, value) {
                values.insert(key, observed.clone());
            }
        }
        Self {
            source: source.into(),
            converted: fingerprint(module),
            samples: statistics.samples,
            values,
        }
    }

    /// The checksum of what the model was made from.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Adds the statistics of other samples of the same model.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if self.source != other.source && self.converted != other.converted {
            return Err(QuantError::OtherModel);
        }
        self.samples = self.samples.saturating_add(other.samples);
        for (key, seen) in &other.values {
            self.values
                .entry(key.clone())
                .and_modify(|own| own.merge(seen))
                .or_insert_with(|| seen.clone());
        }
        Ok(())
    }

    /// Whether they were taken of a fused LSTM. They then lack the ranges inside its steps, which
    /// any other form of it needs.
    pub fn has_fused_lstm(&self) -> bool {
        self.values.keys().any(Key::is_of_fused_lstm)
    }

    /// The statistics by the ids of `module`. A value that they do not name counts as not reached.
    pub(crate) fn for_module(&self, module: &Module, source: &str) -> Result<Statistics> {
        if self.source != source && self.converted != fingerprint(module) {
            return Err(QuantError::OtherModel);
        }
        let keys = keys(module);
        if self.has_fused_lstm() != keys.iter().any(|keyed| keyed.key.is_of_fused_lstm()) {
            let message = "the statistics and this conversion do not agree on whether the LSTM is \
                           fused, so ranges are missing\n\
                           help: run `tflc calibrate` again with this conversion's --target, and \
                           with --fuse-lstm if it has that";
            return Err(QuantError::BadStatistics(message.into()));
        }
        let entries = module.signature_graphs();
        let mut expected: Vec<GraphId> = keys.iter().map(|keyed| keyed.graph).collect();
        expected.retain(|graph| entries.contains(graph));
        let mut statistics = Statistics {
            samples: self.samples,
            graphs: vec![Vec::new(); module.graphs.len()],
        };
        self.look_up(keys, module, &mut statistics);

        let reached = expected.iter().filter(|&&it| statistics.has_reached(it));
        match reached.count() {
            0 if !expected.is_empty() => return Err(QuantError::OtherSignatures),
            count if count == expected.len() && entries.len() > 1 => {
                // The loops of two signatures may have one name. Statistics that were taken with
                // one signature at a time do not number their values as the whole model does.
                for id in module.graph_ids() {
                    if !statistics.has_reached(id) {
                        self.look_up(keys_among(module, [id]), module, &mut statistics);
                    }
                }
            }
            _ => {}
        }
        Ok(statistics)
    }

    /// Adds what is saved under these keys to the statistics.
    fn look_up(&self, keys: Vec<KeyedValue>, module: &Module, statistics: &mut Statistics) {
        for KeyedValue { graph, value, key } in keys {
            // Signatures of one function share a graph, which is named after any of them.
            let signatures = module.signatures.iter().filter(|it| it.graph == graph);
            let mut aliases = signatures.map(|signature| key.in_graph(&signature.key));
            let found = self.values.get(&key);
            let found = found.or_else(|| aliases.find_map(|alias| self.values.get(&alias)));
            if let Some(observed) = found.cloned() {
                statistics.graphs[graph.index()].push(Entry { value, observed });
            }
        }
    }

    /// The content of a statistics file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let file = File {
            format: FORMAT.into(),
            version: VERSION,
            source: self.source.clone(),
            converted: self.converted.clone(),
            samples: self.samples,
            values: self.values.iter().collect(),
        };
        serde_json::to_vec(&file).expect("statistics hold only lists, strings and numbers")
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Header { format, version } = serde_json::from_slice(bytes).map_err(not_statistics)?;
        if format != FORMAT {
            return Err(not_statistics(format!("its format is {format:?}")));
        }
        if !(1..=VERSION).contains(&version) {
            return Err(QuantError::BadStatistics(format!(
                "the statistics have version {version}, but this tflc reads versions 1 to {VERSION}"
            )));
        }
        let file: File<(Key, Observed)> = serde_json::from_slice(bytes).map_err(not_statistics)?;
        if !file.values.iter().all(|(_, observed)| observed.is_valid()) {
            return Err(not_statistics("its values are out of order or not finite"));
        }
        Ok(Self {
            source: file.source,
            converted: file.converted,
            samples: file.samples,
            values: file.values.into_iter().collect(),
        })
    }
}

fn not_statistics(cause: impl Display) -> QuantError {
    QuantError::BadStatistics(format!(
        "this is not a file of statistics: {cause}\nhelp: `tflc calibrate` makes one"
    ))
}

/// Checksums of a module's structure and of its weights. They catch a mix-up, not a forgery.
fn fingerprint(module: &Module) -> String {
    let mut structure = crc32fast::Hasher::new();
    let mut weights = crc32fast::Hasher::new();
    for graph in &module.graphs {
        for node in graph.nodes() {
            let name = node.origin.names().last();
            let text = format!("{name:?}{:?}{:?}{:?}", node.op, node.inputs, node.outputs);
            structure.update(text.as_bytes());
        }
        for port in graph.inputs().iter().chain(graph.outputs()) {
            let text = format!("{}{}", port.value.0, graph.shape(port.value));
            structure.update(text.as_bytes());
        }
        for tensor in all_values(graph).filter_map(|value| graph.constant(value)) {
            weights.update(&tensor.bytes());
        }
    }
    format!("{:08x}{:08x}", structure.finalize(), weights.finalize())
}
