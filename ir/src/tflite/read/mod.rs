//! Reads a `.tflite` file of any converter into a module.
//!
//! Nothing is trusted: the flatbuffer is verified first, and every index, size and operator is
//! checked as it is read.

mod calls;
mod error;
mod file;
mod graph;
mod opaque;
mod operators;
mod quantization;
mod signatures;
mod sparse;
mod tensors;

use bytes::Bytes;
pub use error::ReadError;
pub(super) use file::File;
pub use file::is_tflite;

use super::{MIN_RUNTIME_VERSION, OFFLINE_PLAN, archive};
use crate::contract::Violation;
use crate::{Module, ensure};

/// Metadata that is dropped. The writer makes the first anew, and the others depend on the file's
/// order of tensors and operators.
const STALE_METADATA: [&str; 3] = [
    MIN_RUNTIME_VERSION,
    OFFLINE_PLAN,
    "model_control_dependencies",
];

/// The file's module. Its constants refer to `bytes`, and its nodes have passed shape inference.
pub fn read(bytes: Bytes) -> Result<Module, ReadError> {
    let Lenient { module, faults } = read_leniently(&File::open(&bytes)?)?;
    match faults.into_iter().next() {
        Some(fault) => Err(ReadError::Malformed(Box::new(fault))),
        None => Ok(module),
    }
}

/// A module in which placeholders stand for malformed tensors and operators.
pub(super) struct Lenient {
    /// Unless `faults` is empty, this is good only for finding more faults.
    pub module: Module,
    pub faults: Vec<Violation>,
}

/// Reads on past malformed tensors and operators, and lists them.
///
/// The graphs keep the file's order. So do their nodes, except that DENSIFY becomes a constant.
pub(super) fn read_leniently(file: &File) -> Result<Lenient, ReadError> {
    let subgraphs = file.model.subgraphs().unwrap_or_default();
    ensure!(!subgraphs.is_empty(), "it has no subgraph");
    let naming = signatures::naming_each_subgraph(file)?;

    let mut module = Module::default();
    let mut faults = Vec::new();
    for (subgraph, &signature) in subgraphs.iter().zip(&naming) {
        let mut reader = graph::Reader::new(file, subgraph, &mut faults);
        reader.read_inputs(signature)?;
        for operator in subgraph.operators().unwrap_or_default() {
            reader.read_operator(operator)?;
        }
        reader.read_outputs(signature)?;
        module.graphs.push(reader.graph);
    }
    module.signatures = signatures::read(file, &naming, &module.graphs)?;
    calls::link(&mut module)?;
    module.metadata = read_metadata(file)?;
    Ok(Lenient { module, faults })
}

fn read_metadata(file: &File) -> crate::Result<Vec<(String, Bytes)>> {
    let mut metadata = Vec::new();
    for entry in file.model.metadata().unwrap_or_default() {
        let name = entry.name().unwrap_or_default();
        if !STALE_METADATA.contains(&name) {
            metadata.push((name.into(), file.buffer(entry.buffer())?));
        }
    }
    if let Some(files) = archive::find(file.bytes) {
        metadata.push((archive::ASSOCIATED_FILES.into(), files));
    }
    Ok(metadata)
}
