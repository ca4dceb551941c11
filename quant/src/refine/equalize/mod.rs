//! Evens out the channels of activations, so that one scale serves them all. The model computes the same.

mod attention;
mod balance;
mod edit;
mod groups;

pub use edit::MARK;

use crate::plan::Plan;
use crate::{Result, Statistics, entry};
use balance::Balance;
use groups::Group;
use rayon::prelude::*;
use tflc_ir::{Graph, Module};

/// Gives the number of groups of tensors that were changed. The plan and the statistics are then out of date.
pub fn equalize(module: &mut Module, plan: &Plan, statistics: &Statistics) -> Result<usize> {
    let id = entry(module);
    let (graph, plan) = (module.graph_mut(id), &plan[id]);
    let channels = |value| statistics.get(id, value)?.channels.as_ref();
    let groups = groups::find(graph, plan);
    let choose = |group: &Group| Ok(Balance::new(graph, plan, group, channels)?.and_then(Balance::best));
    let maps: Vec<_> = groups.par_iter().map(choose).collect::<Result<_>>()?;
    let mut changed = attention::equalize(graph, plan, channels)?;
    for (group, map) in groups.iter().zip(maps).filter_map(|(group, map)| Some((group, map?))) {
        change(graph, group, &map)?;
        changed += 1;
    }
    graph.prune();
    Ok(changed)
}

fn change(graph: &mut Graph, group: &Group, map: &edit::ChannelMap) -> Result<()> {
    group.sources.iter().try_for_each(|(layer, geometry)| map.apply_after(graph, *layer, geometry))?;
    group.sinks.iter().try_for_each(|(layer, geometry)| map.undo_before(graph, *layer, geometry))?;
    if group.sources.is_empty() {
        let mapped = map.apply_to(graph, group.values[0])?;
        group.sinks.iter().for_each(|(layer, _)| graph.set_input(*layer, 0, mapped));
        return Ok(());
    }
    let producers: Vec<_> = group.values.iter().filter_map(|&value| Some(graph.producer(value)?.id)).collect();
    if group.sinks.is_empty() {
        map.undo_for_users(graph, group.values[0])?;
    }
    producers.into_iter().for_each(|node| edit::mark(graph, node));
    Ok(())
}
