//! Statistics as a JSON file, tied to the model that they were taken on.

use super::{Observed, Statistics};
use crate::{QuantError, Result};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use tflc_ir::{Module, ValueId};

const FORMAT: &str = "tflc-statistics";
const VERSION: u32 = 1;

/// Read first, because a newer file's unknown keys would hide the real cause.
#[derive(Deserialize)]
struct Header {
    format: String,
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct File<'a> {
    format: Cow<'a, str>,
    version: u32,
    model: Option<String>,
    samples: u64,
    graphs: Cow<'a, [Vec<(ValueId, Observed)>]>,
}

impl Statistics {
    /// The content of a statistics file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (model, graphs) = (self.model.clone(), Cow::from(&self.graphs));
        let file = File { format: FORMAT.into(), version: VERSION, model, samples: self.samples, graphs };
        serde_json::to_vec(&file).expect("statistics hold only lists, strings and numbers")
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bad = |cause: &dyn std::fmt::Display| {
            QuantError::BadStatistics(format!(
                "this is not a file of statistics: {cause}\nhelp: `tflc calibrate` makes one"
            ))
        };
        let Header { format, version } = serde_json::from_slice(bytes).map_err(|error| bad(&error))?;
        if format != FORMAT {
            return Err(bad(&format_args!("its format is {format:?}")));
        } else if version != VERSION {
            let message = format!("the statistics have version {version}, but this tflc reads version {VERSION}");
            return Err(QuantError::BadStatistics(message));
        }
        let File { model, samples, graphs, .. } = serde_json::from_slice(bytes).map_err(|error| bad(&error))?;
        let is_valid = |values: &Vec<(ValueId, Observed)>| {
            values.is_sorted_by(|a, b| a.0 < b.0) && values.iter().all(|(_, observed)| observed.is_valid())
        };
        if !graphs.iter().all(is_valid) {
            return Err(bad(&"its values are out of order or not finite"));
        }
        Ok(Self { model, samples, graphs: graphs.into_owned() })
    }
}

/// Checksums of a module's structure and of its weights. They catch a mix-up, not a forgery.
pub(crate) fn fingerprint(module: &Module) -> String {
    let (mut structure, mut weights) = (crc32fast::Hasher::new(), crc32fast::Hasher::new());
    for graph in &module.graphs {
        for node in graph.nodes() {
            structure.update(format!("{:?}{:?}{:?}", node.op, node.inputs, node.outputs).as_bytes());
        }
        for port in graph.inputs().iter().chain(graph.outputs()) {
            structure.update(format!("{}{}", port.value.0, graph.shape(port.value)).as_bytes());
        }
        for tensor in (0..graph.value_slots() as u32).filter_map(|value| graph.constant(ValueId(value))) {
            weights.update(&tensor.bytes());
        }
    }
    format!("{:08x}{:08x}", structure.finalize(), weights.finalize())
}
