//! Ties together the changes that meet in shared weights.
//!
//! Shared weights have to stay equal. So if one user's input or output channels get factors, those
//! of all other users need the same ones, and so does whatever lies between those and their
//! neighbours.

use std::collections::{BTreeMap, BTreeSet};

use tflc_ir::{GraphId, Module, ValueId};

use super::channel_map::ChannelMap;
use crate::Result;
use crate::boundary::ModuleNode;
use crate::methods::support::geometry::EditableLayer;
use crate::sets::DisjointSets;
use crate::sharing::SharedWeights;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Output,
    Input,
}

/// A change to the channels on one side of a layer.
#[derive(Clone, Copy)]
pub struct Edit {
    pub graph: GraphId,
    pub layer: EditableLayer,
    pub side: Side,
}

/// One side of one tensor of weights, whichever layer uses it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WeightSide {
    side: Side,
    first_user: ModuleNode,
}

impl Edit {
    pub fn all(graph: GraphId, layers: &[EditableLayer], side: Side) -> Vec<Self> {
        let edits = layers.iter().map(|&layer| Self { graph, layer, side });
        edits.collect()
    }

    fn node(self) -> ModuleNode {
        ModuleNode::new(self.graph, self.layer.id)
    }

    pub fn target(self, sharing: &SharedWeights) -> WeightSide {
        WeightSide {
            side: self.side,
            first_user: sharing.users_with(self.node())[0],
        }
    }
}

/// Divides changes, each given by its edits, into sets that have to be made together. A set is left
/// out if it lacks some user of its weights.
pub fn tied_sets(changes: &[Vec<Edit>], sharing: &SharedWeights) -> Vec<Vec<usize>> {
    let mut sets = DisjointSets::default();
    let mut first_change: BTreeMap<WeightSide, usize> = BTreeMap::new();
    let mut edited_users: BTreeMap<WeightSide, BTreeSet<ModuleNode>> = BTreeMap::new();
    for edits in changes {
        let change = sets.add();
        for edit in edits {
            let target = edit.target(sharing);
            sets.join(change, *first_change.entry(target).or_insert(change));
            edited_users.entry(target).or_default().insert(edit.node());
        }
    }
    let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for change in 0..changes.len() {
        members.entry(sets.root(change)).or_default().push(change);
    }
    for (target, users) in edited_users {
        if users.len() < sharing.users_with(target.first_user).len() {
            members.remove(&sets.root(first_change[&target]));
        }
    }
    members.into_values().collect()
}

/// Makes edits that all have one map. The same steps in each graph keep shared weights equal.
pub fn apply(
    module: &mut Module,
    sharing: &SharedWeights,
    edits: &[Edit],
    map: &ChannelMap,
) -> Result<()> {
    // The layers that read one constant are edited at once, so that they still read one afterwards.
    let mut batches: BTreeMap<(WeightSide, GraphId, ValueId), Vec<EditableLayer>> = BTreeMap::new();
    for edit in edits {
        let graph = module.graph(edit.graph);
        let weights = graph.node(edit.layer.id).inputs[edit.layer.weight_operands(graph)[0]];
        let batch = (edit.target(sharing), edit.graph, weights);
        batches.entry(batch).or_default().push(edit.layer);
    }
    for ((target, id, _), mut layers) in batches {
        layers.sort_by_key(|layer| layer.id);
        layers.dedup_by_key(|layer| layer.id);
        let graph = module.graph_mut(id);
        match target.side {
            Side::Output => map.apply_after(graph, &layers)?,
            Side::Input => map.undo_before(graph, &layers)?,
        }
    }
    Ok(())
}
