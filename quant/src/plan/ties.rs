//! Lets an embedding table be stored once if a dense layer has it as its weights.
//!
//! The layer has a scale for each row of the table, which only a lookup with a float result takes.

use super::{Plan, Reason, Scheme};
use crate::IntType;
use crate::roles::is_lookup;
use crate::sharing::SharedWeights;
use tflc_ir::{Module, Op};

/// Gives each such lookup the layer's format of weights.
pub(super) fn follow_layers(plan: &mut Plan, module: &Module) {
    let mut nodes = module.graphs.iter().flat_map(|graph| graph.nodes());
    if !plan.kernels.allows_float() || !nodes.any(|node| is_lookup(&node.op)) {
        return;
    }
    for users in SharedWeights::find(module).all() {
        let mut format = None;
        for user in users {
            let scheme = plan[user.graph][user.node].scheme;
            let is_dense = matches!(user.get(module).op, Op::FullyConnected(_));
            // The weights of a uint8 layer have a zero point, which no lookup takes.
            if is_dense && scheme.int() != Some(IntType::Uint8) {
                format = format.or(scheme.weights());
            }
        }
        let Some(format) = format else {
            continue;
        };
        for user in users {
            let node = user.get(module);
            if is_lookup(&node.op) && !plan[user.graph][user.node].locked {
                let wanted = Scheme::Dynamic(format);
                plan.reassign(module, user.graph, node, wanted, Reason::Tied);
            }
        }
    }
}
