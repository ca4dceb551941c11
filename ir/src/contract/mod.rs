//! What LiteRT, XNNPACK, TFLite Micro and Vela demand of a model.

mod arena;
mod kernels;
mod rules;
mod site;
mod target;
#[cfg(test)]
mod tests;
mod violation;

pub use arena::{Arena, arena_bytes};
pub use kernels::{
    OperatorVersion, has_kernel, has_operator, has_per_channel_kernel, has_plain_kernel, has_weighted_kernel, max_rank,
    minimum_runtime,
};
pub use rules::{MICRO_CONCAT_OPERANDS, file_violations, misfits, takes_index, violations};
pub use site::Site;
pub use target::{Platform, RuntimeVersion, Target};
pub use violation::{Rule, Severity, Violation};

use crate::Module;

/// Every node of every graph.
pub fn sites(module: &Module) -> impl Iterator<Item = Site<'_>> {
    module.graphs.iter().flat_map(|graph| graph.nodes().map(move |node| Site { graph, node }))
}
