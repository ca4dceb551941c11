//! Changes the weights of dense layers for all their users at once, so that they are still stored
//! once. A language model's last layer often shares them with its embedding table.

use std::collections::HashMap;

use tflc_ir::{Graph, GraphId, Module, Node, Op, Tensor, ValueId};

use super::geometry::{INPUT, WEIGHTS, has_constant_bias};
use crate::Result;
use crate::boundary::ModuleNode;
use crate::roles::{add_in_place_of, is_lookup, mark_equalized, weight_operands};
use crate::sharing::{SharedWeights, have_equal_weights};

/// A matrix `[outputs, inputs]`, and all the nodes that use it.
pub struct DenseWeights {
    pub tensor: Tensor,
    pub layers: Vec<ModuleNode>,
    pub lookups: Vec<ModuleNode>,
}

impl DenseWeights {
    /// The matrices that dense layers use, and that nothing but lookups shares with them.
    pub fn find_all(module: &Module) -> Vec<Self> {
        let shared = SharedWeights::find(module);
        let sets = shared.all().iter();
        sets.filter_map(|users| Self::of(module, users)).collect()
    }

    fn of(module: &Module, users: &[ModuleNode]) -> Option<Self> {
        let mut layers = Vec::new();
        let mut lookups = Vec::new();
        for &user in users {
            let graph = module.graph(user.graph);
            let node = graph.node(user.node);
            if !have_equal_weights(module, users[0], user) {
                return None;
            }
            if is_lookup(&node.op) {
                lookups.push(user);
            } else if is_plain_dense_layer(graph, node) {
                layers.push(user);
            } else {
                return None;
            }
        }
        let graph = module.graph(layers.first()?.graph);
        let tensor = graph.constant(graph.node(layers[0].node).inputs[WEIGHTS])?;
        Some(Self {
            tensor: tensor.clone(),
            layers,
            lookups,
        })
    }

    pub fn outputs(&self) -> usize {
        self.tensor.shape()[0]
    }

    pub fn inputs(&self) -> usize {
        self.tensor.shape()[1]
    }

    pub fn users(&self) -> impl Iterator<Item = ModuleNode> {
        self.layers.iter().chain(&self.lookups).copied()
    }

    /// Gives all users other weights. `restore` adds the operators that turn a lookup's new rows
    /// into its old ones. What the layers need besides is up to the caller.
    pub fn replace(
        &self,
        module: &mut Module,
        weights: Vec<f32>,
        mut restore: impl FnMut(&mut Graph, ValueId, GraphId) -> Result<ValueId>,
    ) -> Result<()> {
        let tensor = Tensor::from_vec(self.tensor.shape(), weights)?;
        let mut constants = HashMap::new();
        for user in self.users() {
            let graph = module.graph_mut(user.graph);
            let node = graph.node(user.node);
            let operand = weight_operands(graph, node)[0].operand;
            let old = node.inputs[operand];
            let new = *constants
                .entry(user.graph)
                .or_insert_with(|| add_in_place_of(graph, old, tensor.clone()));
            graph.set_input(user.node, operand, new);
            graph.release_if_unused(old);
        }
        for lookup in &self.lookups {
            let graph = module.graph_mut(lookup.graph);
            mark_equalized(graph, lookup.node);
            let rows = graph.node(lookup.node).outputs[0];
            insert_after(graph, rows, |graph| restore(graph, rows, lookup.graph))?;
        }
        Ok(())
    }
}

/// Whether a node is a dense layer with a constant bias, which reads the last axis of a computed
/// value.
fn is_plain_dense_layer(graph: &Graph, node: &Node) -> bool {
    let Op::FullyConnected(_) = node.op else {
        return false;
    };
    let input = node.inputs[INPUT];
    let reads_rows = graph.shape(input).size(-1) == graph.shape(node.inputs[WEIGHTS]).size(1);
    has_constant_bias(graph, node) && reads_rows && graph.constant(input).is_none()
}

/// Gives the users of `value` what `add` computes from it.
fn insert_after(
    graph: &mut Graph,
    value: ValueId,
    add: impl FnOnce(&mut Graph) -> Result<ValueId>,
) -> Result<()> {
    let uses = graph.uses(value).to_vec();
    let result = add(graph)?;
    for usage in uses {
        graph.set_input(usage.node, usage.operand, result);
    }
    for index in 0..graph.outputs().len() {
        if graph.outputs()[index].value == value {
            graph.set_output(index, result);
        }
    }
    Ok(())
}
