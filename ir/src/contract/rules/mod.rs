//! The rules of the contract. Each was seen to hold in the runtimes; `testdata/oracle/test_contract.py` shows how.

mod boundaries;
mod coverage;
mod ethos_u;
mod grids;
mod layout;
mod lstm;
mod ratios;
mod shapes;

use bytes::Bytes;

use super::{Platform, Site, Target, Violation};
use crate::tflite::{File, ReadError, read_leniently};
use crate::{Module, Op};

type NodeRule = fn(Site, Platform) -> Option<Violation>;

/// Once one of these fails, the node has no kernel that the others could speak of.
const KERNEL_RULES: [NodeRule; 4] = [coverage::operator, coverage::data_type, coverage::weights, coverage::results];

const NODE_RULES: [NodeRule; 16] = [
    coverage::version,
    coverage::indices,
    coverage::bias,
    coverage::options,
    shapes::rank,
    shapes::open_sizes,
    shapes::computed_sizes,
    grids::per_channel,
    grids::zero_points,
    grids::shared,
    grids::fixed_output,
    grids::bias_scale,
    ratios::multipliers,
    ratios::softmax,
    lstm::integer,
    ethos_u::limits,
];

/// Everything that keeps one node from running, apart from scales that are invalid in themselves.
pub fn node_violations(site: Site, platform: Platform) -> Vec<Violation> {
    match KERNEL_RULES.iter().find_map(|rule| rule(site, platform)) {
        Some(violation) => vec![violation],
        None if matches!(site.op(), Op::Custom { .. } | Op::Opaque(_)) => Vec::new(),
        None => NODE_RULES.iter().filter_map(|rule| rule(site, platform)).collect(),
    }
}

/// Everything that keeps the module from running on the platform, once it is written.
pub fn violations(module: &Module, platform: Platform) -> Vec<Violation> {
    let mut found = Vec::new();
    for graph in &module.graphs {
        found.extend(grids::invalid(graph));
        found.extend(
            graph.schedule().into_iter().flat_map(|id| node_violations(Site { graph, node: graph.node(id) }, platform)),
        );
    }
    found.extend(boundaries::calls(module));
    found.extend(boundaries::variables(module));
    found
}

/// Everything that keeps a file from running on the platform. Fails only where there is no telling.
pub fn file_violations(bytes: Bytes, platform: Platform) -> Result<Vec<Violation>, ReadError> {
    let mut file = File::open(&bytes)?;
    file.sizes_are_final = platform.target != Target::Litert;
    let mut found = layout::violations(&file, platform);
    match read_leniently(&file) {
        Ok((module, faults)) => found.extend(faults.into_iter().chain(violations(&module, platform))),
        Err(ReadError::Malformed(fault)) => found.push(*fault),
        Err(other) => return Err(other),
    }
    Ok(found)
}
