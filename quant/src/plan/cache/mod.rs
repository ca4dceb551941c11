//! A decoder's key and value cache, which the caller feeds back from the outputs to the inputs.
//!
//! If an entry changed its scale on the way, each step would round it again. So all values of one
//! cache get the same range, in every signature. An entry is then rounded once, when it is written.

mod find;
mod tracks;

use super::{GraphPlan, Plan, Reason, Scheme, ValuePlan};
use crate::roles::{all_values, is_weighted, readers};
use crate::{Affine, IntType, Range, Statistics};
use find::Cache;
use tflc_ir::{Module, Node};

/// Gives the values of each cache one range, which nothing may change afterwards.
pub(super) fn pin_ranges(plan: &mut Plan, module: &Module, statistics: Option<&Statistics>) {
    for cache in find::caches(module, statistics) {
        let Some(common) = common_plan(plan, &cache) else {
            continue;
        };
        for at in &cache.values {
            let entry = &mut plan[at.graph][at.value];
            if !entry.pinned {
                entry.range = common.range;
                entry.qat_scale = common.qat_scale;
                entry.pinned = true;
                entry.is_cache = true;
            }
        }
    }
}

/// The range that covers the whole cache, or else one that QAT or a rule gave to a part of it.
fn common_plan(plan: &Plan, cache: &Cache) -> Option<ValuePlan> {
    let mut range = Range::EMPTY;
    for at in &cache.values {
        let entry = plan[at.graph][at.value];
        if entry.pinned && !entry.is_cache {
            return Some(entry);
        }
        if entry.extent.magnitude().is_infinite() && !entry.extent.is_empty() {
            return None;
        }
        // A past that was always empty has no range, and nor has a signature without samples.
        if entry.range.is_bounded() {
            range = range.hull(entry.range);
        }
    }
    if !range.is_bounded() {
        return None;
    }
    if cache.is_second_operand {
        // XNNPACK runs an int8 product only if its second operand has the zero point 0.
        range = Affine::symmetric(IntType::Int8, range, 0.0).range();
    }
    Some(ValuePlan {
        range,
        ..ValuePlan::default()
    })
}

/// Takes back any higher precision that the nodes of a cache got along with their neighbours.
///
/// That precision gains nothing if the cache is read or returned in `scheme`'s integers, and it
/// would convert all entries in each step.
pub(crate) fn keep_in_integers(plan: &mut Plan, module: &Module, scheme: Scheme) {
    let Some(int) = scheme.int() else { return };
    let is_returned_so = plan
        .output_type
        .int()
        .is_some_and(|it| it != IntType::Int16);
    if !is_returned_so && !is_read_in(plan, module, int) {
        return;
    }
    for id in module.graph_ids() {
        let graph = module.graph(id);
        for node in graph.nodes() {
            let entry = &plan[id][node.id];
            let is_raised = entry.reason.is_some_and(|it| it != Reason::NoKernel) && !entry.locked;
            if is_raised
                && !is_weighted(&node.op)
                && writes_cache(&plan[id], node)
                && plan.kernels.nearest_scheme(graph, node, scheme).int() == Some(int)
            {
                let entry = &mut plan[id][node.id];
                entry.scheme = scheme;
                entry.reason = None;
            }
        }
    }
}

fn writes_cache(plan: &GraphPlan, node: &Node) -> bool {
    node.outputs.iter().any(|&result| plan[result].is_cache)
}

/// Whether any operator that computes with a cache does so in this type.
fn is_read_in(plan: &Plan, module: &Module, int: IntType) -> bool {
    module.graph_ids().any(|id| {
        let graph = module.graph(id);
        let plan = &plan[id];
        let cached = all_values(graph).filter(|&value| plan[value].is_cache);
        let mut readers = cached.flat_map(|value| readers(graph, value));
        readers.any(|node| {
            let computes = !node.op.only_selects() && !writes_cache(plan, node);
            computes && plan[node.id].scheme.int() == Some(int)
        })
    })
}
