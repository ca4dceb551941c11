//! Copies a tensor where LiteRT goes wrong if one buffer has two roles.

use tflc_ir::contract::{self, Platform, Site};
use tflc_ir::{Graph, Module};

use crate::passes::edit::{reshape_copy, unshared_copy};

/// Copies an operand that a node takes twice, where XNNPACK would rewrite only one of the two uses.
///
/// The copy is a second reader of the operand, so XNNPACK leaves that alone. It takes the earlier
/// position, because XNNPACK would merge a TRANSPOSE on the right of a BATCH_MATMUL away again.
pub fn copy_repeated_operands(graph: &mut Graph, platform: Platform) {
    if !platform.target.is_litert() {
        return;
    }
    for id in graph.schedule() {
        loop {
            let node = graph.node(id);
            let Some(operand) = contract::overlooked_operand(Site { graph, node }) else {
                break;
            };
            let value = node.inputs[operand];
            let Some(copy) = unshared_copy(graph, value, platform) else {
                break;
            };
            graph.set_input(id, operand, copy);
        }
    }
}

/// Gives each output a tensor of its own that an operator writes, as LiteRT's CompiledModel needs.
pub fn copy_shared_outputs(module: &mut Module, platform: Platform) {
    if !platform.target.is_litert() {
        return;
    }
    for id in contract::entry_graphs(module) {
        let graph = module.graph_mut(id);
        for output in contract::unbound_outputs(graph) {
            let value = graph.outputs()[output.position].value;
            // RESHAPE is the last resort, because CompiledModel takes no output whose shape is
            // computed at run time.
            let copy = unshared_copy(graph, value, platform).or_else(|| reshape_copy(graph, value));
            if let Some(copy) = copy {
                graph.set_output(output.position, copy);
            }
        }
    }
}

/// Gives an operator that LiteRT runs in place a copy of its operand, if that is still needed.
pub fn copy_overwritten_operands(graph: &mut Graph, platform: Platform) {
    for overwrite in contract::overwrites(graph) {
        let at = overwrite.at;
        let operand = graph.node(at.node).inputs[at.operand];
        if let Some(copy) = unshared_copy(graph, operand, platform) {
            graph.set_input(at.node, at.operand, copy);
        }
    }
}
