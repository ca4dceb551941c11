//! The operators around the root of a variance that comes close to zero.
//!
//! A blank sample makes `1 / sqrt(variance + epsilon)` hundreds of times its usual size. In 8 bits,
//! that rounds the usual size to zero. The inverse root also magnifies the rounding error of
//! `x - mean`, which should be zero for such a sample.

use super::Editor;
use crate::plan::Reason;
use crate::roles::{computed_operands, is_reduction, results, scheduled};
use crate::value_map::ValueMap;
use std::collections::HashSet;
use tflc_ir::op::{Binary, Reduce, Unary};
use tflc_ir::{Graph, GraphId, Node, NodeId, Op, ValueId};

/// No known form of a normalization has more operators between a mean and its use.
pub(super) const LONGEST_PATH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Other,
    /// An inverse root, perhaps times constants.
    Inverse,
    /// Data times an inverse root. In `x * inverse - mean * inverse`, two such products cancel.
    Product,
}

impl Editor<'_> {
    /// Raises what follows the `functions` with operands near zero, up to the normalized value.
    pub(super) fn raise_normalizations(&mut self, id: GraphId, functions: &HashSet<NodeId>) {
        let graph = self.module.graph(id);
        let mut roles = ValueMap::new(graph, Role::Other);
        for node in scheduled(graph) {
            let role = if functions.contains(&node.id) {
                role_of_function(graph, node)
            } else {
                let operands = computed_operands(graph, node);
                let operand_roles: Vec<Role> = operands.map(|value| roles[value]).collect();
                role_after(&node.op, &operand_roles)
            };
            if role == Role::Other {
                continue;
            }
            self.raise_if_allowed(id, node, Reason::NearZero);
            roles.set_all(results(node), role);
            if role == Role::Product {
                self.raise_centring(id, node);
            }
        }
    }

    /// Raises the means, and the differences from means, that are operands of `node`.
    pub(super) fn raise_centring(&mut self, id: GraphId, node: &Node) {
        let graph = self.module.graph(id);
        for value in computed_operands(graph, node) {
            for part in path_from_mean(graph, value) {
                self.raise_if_allowed(id, part, Reason::NearZero);
            }
        }
    }
}

fn role_of_function(graph: &Graph, node: &Node) -> Role {
    match node.op {
        Op::Unary(Unary::Rsqrt) => Role::Inverse,
        Op::Binary(Binary::Pow, _) => match exponent(graph, node) {
            Some(exponent) if exponent < 0.0 => Role::Inverse,
            _ => Role::Other,
        },
        Op::Binary(Binary::Div, _) if graph.constant(node.inputs[0]).is_some() => Role::Inverse,
        Op::Binary(Binary::Div, _) => Role::Product,
        _ => Role::Other,
    }
}

/// The exponent of a POW, if it is one constant for all elements.
pub(super) fn exponent(graph: &Graph, power: &Node) -> Option<f64> {
    graph.constant(power.inputs[1])?.uniform()
}

/// The role of the result of an operator whose computed operands have these roles.
fn role_after(op: &Op, operands: &[Role]) -> Role {
    match op {
        Op::Binary(Binary::Mul, _) if all_are(operands, Role::Inverse) => Role::Inverse,
        Op::Binary(Binary::Mul, _) if operands.contains(&Role::Inverse) => Role::Product,
        Op::Binary(Binary::Add | Binary::Sub, _) if all_are(operands, Role::Product) => {
            Role::Product
        }
        _ if op.only_selects() && all_are(operands, Role::Inverse) => Role::Inverse,
        _ => Role::Other,
    }
}

fn all_are(roles: &[Role], wanted: Role) -> bool {
    !roles.is_empty() && roles.iter().all(|&role| role == wanted)
}

/// The nodes that lead from a mean to `value` by data movement and subtraction, or none.
fn path_from_mean(graph: &Graph, mut value: ValueId) -> Vec<&Node> {
    let mut path = Vec::new();
    while path.len() < LONGEST_PATH
        && let Some(node) = graph.producer(value)
    {
        path.push(node);
        if is_reduction(&node.op, Reduce::Mean) {
            return path;
        }
        let operands: Vec<ValueId> = computed_operands(graph, node).collect();
        // JAX writes a mean as a sum times a constant.
        if let [only] = operands[..]
            && node.op == Op::MUL
            && let Some(sum) = graph.producer(only)
            && is_reduction(&sum.op, Reduce::Sum)
        {
            path.push(sum);
            return path;
        }
        value = match operands[..] {
            [_, subtrahend] if matches!(node.op, Op::Binary(Binary::Sub, _)) => subtrahend,
            [only] if node.op.only_selects() || node.op == Unary::Neg.into() => only,
            _ => break,
        };
    }
    Vec::new()
}
