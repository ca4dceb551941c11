//! Equalization: evens out the channels of activations, so that one scale serves them all.
//!
//! Each channel is multiplied by a factor, and perhaps shifted, where it is computed, and the
//! layers that read it undo that in their weights. The float model computes the same. These find
//! the places where that is possible:
//!
//! | Module | Equalizes |
//! |---|---|
//! | [`cross_layer_equalization`] | Activations between two or more layers |
//! | [`smoothquant`] | Activations between a layer and a transformer's higher-precision region |
//! | [`attention`] | The queries, keys and values of attention |
//! | [`concatenation`] | The parts of a concatenation |
//!
//! The first two give a [`Group`], whose factors [`factors`] chooses. All graphs are equalized
//! together, because [`ties`] through shared weights may join places in any of them.

mod attention;
mod attention_paths;
mod channel_map;
mod concatenation;
mod cross_layer_equalization;
mod factors;
mod group;
mod labels;
mod likely_range;
mod noise_model;
mod sample_shapes;
mod shared_attention;
mod smoothquant;
mod ties;

use std::collections::HashMap;

use rayon::prelude::*;
use tflc_ir::{Graph, GraphId, Module};

use crate::boundary::ModuleValue;
use crate::methods::candidate::Candidate;
use crate::methods::pass::{Context, FallbackStep, ModelChange, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::simulate::scheduled_nodes;
use crate::plan::{GraphPlan, Plan};
use crate::roles::is_real;
use crate::sharing::SharedWeights;
use crate::{Range, Result, Statistics};
pub use channel_map::ChannelMap;
use group::{ChannelStatistics, Group, Member, Site};
use ties::Edit;

pub struct Equalization;

impl Pass for Equalization {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::PostTraining, Need::IntegerActivations, Need::Samples]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        Some(FallbackStep::Equalization)
    }

    fn edit_model(&self, context: &Context, candidate: &mut Candidate) -> Result<ModelChange> {
        let Some(statistics) = candidate.statistics.clone() else {
            return Ok(ModelChange::None);
        };
        let Candidate { module, plan, .. } = candidate;
        let statistics = &*statistics.all;
        let sharing = SharedWeights::find(module);
        // All groups' factors are chosen from the weights as they are before any change.
        let tied_groups = choose_maps(module, plan, statistics, &sharing)?;

        let mut outcome = Outcome::default();
        let samples = context.samples;
        let products = shared_attention::equalize(module, plan, statistics, &sharing, samples)?;
        outcome.add_unknown(products);
        outcome.add_unknown(concatenation::equalize(module, plan, statistics, &sharing)?);
        for TiedGroups { groups, map } in tied_groups {
            let edits: Vec<Edit> = groups.iter().flat_map(PlacedGroup::edits).collect();
            ties::apply(module, &sharing, &edits, &map)?;
            for placed in &groups {
                placed.group.finish(module.graph_mut(placed.graph), &map)?;
                outcome.add_group(placed, &map, plan, statistics);
            }
        }
        for graph in &mut module.graphs {
            graph.prune();
        }

        candidate.note("groups of tensors equalized", outcome.count);
        candidate.is_equalized = outcome.count > 0;
        candidate.range_limits = outcome.limits;
        Ok(if outcome.count == 0 {
            ModelChange::None
        } else if outcome.has_unknown_ranges {
            ModelChange::Unknown
        } else {
            ModelChange::Scaled(outcome.factors)
        })
    }

    /// A plan cannot trace the limits of a value's users back through a factor for each channel.
    fn edit_plan(&self, candidate: &Candidate, plan: &mut Plan) {
        for &(at, limits) in &candidate.range_limits {
            let range = &mut plan[at.graph][at.value].range;
            *range = range.clamped_to(limits);
        }
    }
}

#[derive(Default)]
struct Outcome {
    /// How many groups, products and concatenations were changed.
    count: usize,
    /// The factors on the changed values, and whether other values have to be measured.
    factors: HashMap<ModuleValue, Vec<f32>>,
    has_unknown_ranges: bool,
    limits: Vec<(ModuleValue, Range)>,
}

impl Outcome {
    fn add_unknown(&mut self, count: usize) {
        self.count += count;
        self.has_unknown_ranges |= count > 0;
    }

    fn add_group(
        &mut self,
        placed: &PlacedGroup,
        map: &ChannelMap,
        plan: &Plan,
        statistics: &Statistics,
    ) {
        let &PlacedGroup { graph, ref group } = placed;
        self.count += 1;
        // Such a group has got new operators, whose results were never measured.
        self.has_unknown_ranges |= !group.is_between_layers();
        for &value in &group.values {
            let Some(observed) = ChannelStatistics::new(statistics, graph).get(value) else {
                continue;
            };
            let at = ModuleValue::new(graph, value);
            self.factors.insert(at, map.factors.clone());
            if group.consumers.is_empty() {
                let limits = map.limits(observed, plan[graph][value].range);
                self.limits.push((at, limits));
            }
        }
    }
}

#[derive(Clone)]
struct PlacedGroup {
    graph: GraphId,
    group: Group,
}

impl PlacedGroup {
    fn edits(&self) -> Vec<Edit> {
        self.group.edits(self.graph)
    }
}

/// Groups that shared weights tie to one map. Without shared weights, there is one group to a map.
struct TiedGroups {
    groups: Vec<PlacedGroup>,
    map: ChannelMap,
}

/// The maps that are worth applying, in the order in which they have to be.
fn choose_maps(
    module: &Module,
    plan: &Plan,
    statistics: &Statistics,
    sharing: &SharedWeights,
) -> Result<Vec<TiedGroups>> {
    let mut all = Vec::new();
    for graph in module.graph_ids() {
        let groups = find_groups(module.graph(graph), &plan[graph]);
        all.extend(groups.into_iter().map(|group| PlacedGroup { graph, group }));
    }
    // A layer may be in a group of each kind, and then gets both maps. The one with added operators
    // lies next to the layer, so it has to come second.
    let kinds: [Vec<_>; 2] = all
        .into_iter()
        .partition(|it| it.group.is_between_layers())
        .into();
    let mut sets: Vec<Vec<PlacedGroup>> = Vec::new();
    for groups in kinds {
        let edits: Vec<Vec<Edit>> = groups.iter().map(PlacedGroup::edits).collect();
        for set in ties::tied_sets(&edits, sharing) {
            sets.push(set.into_iter().map(|index| groups[index].clone()).collect());
        }
    }
    let chosen = sets.into_par_iter().map(|groups| {
        let members = groups.iter().map(|placed| Member {
            graph: module.graph(placed.graph),
            plan: &plan[placed.graph],
            statistics: ChannelStatistics::new(statistics, placed.graph),
            group: &placed.group,
        });
        let map = factors::choose(&members.collect::<Vec<_>>())?;
        Ok(map.map(|map| TiedGroups { groups, map }))
    });
    chosen.filter_map(Result::transpose).collect()
}

/// The groups of a graph, in the order of execution.
fn find_groups(graph: &Graph, plan: &GraphPlan) -> Vec<Group> {
    let mut groups = Vec::new();
    let mut is_visited = vec![false; graph.value_slots()];
    for node in scheduled_nodes(graph) {
        let &[value] = &node.outputs[..] else {
            continue;
        };
        let channels = graph.shape(value).size(-1).unwrap_or(0);
        if channels < 2 || !is_real(graph, value) {
            continue;
        }
        let site = Site {
            graph,
            plan,
            channels,
        };
        groups.extend(match site.producer(node) {
            Some(layer) => smoothquant::after_layer(&site, layer)
                .or_else(|| cross_layer_equalization::group_of(&site, value, &mut is_visited)),
            None => smoothquant::before_layers(&site, node),
        });
    }
    groups
}
