//! Equalizes attention in all graphs, and keeps shared projections equal.
//!
//! Each graph chooses its factors from the pooled statistics of all users of a projection. Graphs
//! that do the same with it then arrive at the same factors, and the others are left as they are.

use std::collections::BTreeMap;

use tflc_ir::Module;

use super::attention::{self, is_8_bit_product};
use super::attention_paths::mark_until_restored;
use super::channel_map::ChannelMap;
use super::group::ChannelStatistics;
use super::sample_shapes::SampleShapes;
use super::ties::{self, Edit, Side, WeightSide};
use crate::boundary::ModuleNode;
use crate::plan::Plan;
use crate::sharing::SharedWeights;
use crate::statistics::Channels;
use crate::validate::Subset;
use crate::{Result, Statistics};

/// The map that one side of a layer is to get.
pub struct Change {
    pub edit: Edit,
    pub map: ChannelMap,
}

/// Returns the number of products whose operands were changed.
pub fn equalize(
    module: &mut Module,
    plan: &Plan,
    statistics: &Statistics,
    sharing: &SharedWeights,
    samples: Option<&Subset>,
) -> Result<usize> {
    let shapes = match samples {
        Some(samples) if has_dynamic_products(module, plan) => {
            SampleShapes::record(module, samples)?
        }
        _ => SampleShapes::default(),
    };
    let pooled = PooledStatistics {
        module,
        statistics,
        sharing,
    };
    let mut proposals = Vec::new();
    for id in module.graph_ids() {
        proposals.extend(attention::propose(shapes.of(module, id), &plan[id], pooled));
    }
    let edits: Vec<Vec<Edit>> = proposals.iter().map(|it| edits_of(it)).collect();

    let mut changed = 0;
    for set in ties::tied_sets(&edits, sharing) {
        let changes = set.iter().flat_map(|&index| &proposals[index]);
        let Some(agreements) = agreements(changes, sharing) else {
            continue;
        };
        for Agreement { edits, map } in agreements {
            ties::apply(module, sharing, &edits, map)?;
            for edit in edits.iter().filter(|edit| edit.side == Side::Output) {
                mark_until_restored(module.graph_mut(edit.graph), edit.layer.id);
            }
        }
        changed += set.len();
    }
    Ok(changed)
}

fn edits_of(changes: &[Change]) -> Vec<Edit> {
    changes.iter().map(|change| change.edit).collect()
}

fn has_dynamic_products(module: &Module, plan: &Plan) -> bool {
    module.graph_ids().any(|id| {
        let graph = module.graph(id);
        let products = graph.nodes().filter(|it| is_8_bit_product(&plan[id], it));
        let mut operands = products.flat_map(|product| &product.inputs);
        operands.any(|&operand| !graph.shape(operand).is_static())
    })
}

/// The map that all users want for one side of their weights.
struct Agreement<'a> {
    edits: Vec<Edit>,
    map: &'a ChannelMap,
}

/// Returns `None` if any two users want different maps.
fn agreements<'a>(
    changes: impl Iterator<Item = &'a Change>,
    sharing: &SharedWeights,
) -> Option<Vec<Agreement<'a>>> {
    let mut by_target: BTreeMap<WeightSide, Agreement> = BTreeMap::new();
    for Change { edit, map } in changes {
        let edits = Vec::new();
        let entry = by_target.entry(edit.target(sharing));
        let agreement = entry.or_insert(Agreement { edits, map });
        if agreement.map != map {
            return None;
        }
        agreement.edits.push(*edit);
    }
    Some(by_target.into_values().collect())
}

#[derive(Clone, Copy)]
pub struct PooledStatistics<'a> {
    module: &'a Module,
    statistics: &'a Statistics,
    sharing: &'a SharedWeights,
}

impl PooledStatistics<'_> {
    /// The statistics of the inputs or the results of all layers that have this layer's weights.
    pub fn of(self, layer: ModuleNode, side: Side, channels: usize) -> Option<Channels> {
        let mut pooled: Option<Channels> = None;
        for user in self.sharing.users_with(layer) {
            let node = user.get(self.module);
            let value = match side {
                Side::Output => node.outputs[0],
                Side::Input => node.inputs[node.op.facts().data],
            };
            let statistics = ChannelStatistics::new(self.statistics, user.graph);
            let own = statistics.with_count(value, channels)?;
            match &mut pooled {
                Some(pooled) => pooled.merge(own),
                None => pooled = Some(own.clone()),
            }
        }
        pooled
    }
}
