//! Checks a file against the contract.
//!
//! Most rules apply to the module that the file is read as, and are in [`contract`]. The ones in
//! this folder are about what only the file shows, because reading it smooths the fault over.

mod layout;
mod options;

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use tflc_schema::tflite as fb;

use super::read::{File, Lenient, ReadError, read_leniently};
use super::versions::{declared_versions, is_written_by_tflc, versions_in};
use crate::contract::{self, Platform, Target, Violation};

/// Everything that keeps a file from running on the platform.
///
/// Fails only if the file is too damaged to tell, or holds something that tflc cannot read.
pub fn file_violations(bytes: Bytes, platform: Platform) -> Result<Vec<Violation>, ReadError> {
    let mut file = File::open(&bytes)?;
    file.sizes_are_final = platform.target.needs_static_shapes();
    let mut found = stored_violations(&file, platform.target);
    let Lenient { module, faults } = match read_leniently(&file) {
        Ok(lenient) => lenient,
        Err(ReadError::Malformed(fault)) => {
            found.push(*fault);
            return Ok(found);
        }
        Err(other) => return Err(other),
    };

    let mut of_module = contract::refused_versions(&module, &versions_in(&file), platform);
    of_module.extend(contract::violations(&module, platform));
    if platform.target == Target::Gpu {
        of_module.extend(contract::gpu::violations(&module, &gpu_versions(&bytes)));
    }
    // A malformed operator was read as a placeholder, of which nothing more is worth saying.
    let malformed: HashSet<_> = faults.iter().map(subject).collect();
    of_module.retain(|violation| !malformed.contains(&subject(violation)));
    found.extend(faults);
    found.extend(of_module);
    Ok(found)
}

/// The declared versions are the highest of each operator. In tflc's own files each node has the
/// lowest that it can, so they would blame the wrong nodes.
fn gpu_versions(bytes: &Bytes) -> BTreeMap<String, i32> {
    if is_written_by_tflc(bytes) {
        return BTreeMap::new();
    }
    declared_versions(bytes)
}

/// The name and the operator that a violation is about.
fn subject(violation: &Violation) -> (String, Option<String>) {
    (violation.name.clone(), violation.op.clone())
}

fn stored_violations(file: &File, target: Target) -> Vec<Violation> {
    let mut found = layout::header(file);
    found.extend(layout::buffers(file, target));
    for subgraph in file.model.subgraphs().unwrap_or_default() {
        for tensor in subgraph.tensors().unwrap_or_default() {
            found.extend(layout::tensor(file, tensor, target));
        }
        for operator in subgraph.operators().unwrap_or_default() {
            found.extend(options::int16_options(file, subgraph, operator));
        }
    }
    found
}

/// The first of the names that a tensor's name joins, as [`crate::Origin::name`] gives it.
fn first_name(tensor: fb::Tensor<'_>) -> &str {
    let joined = tensor.name().unwrap_or_default();
    joined.split(';').next().unwrap_or_default()
}
