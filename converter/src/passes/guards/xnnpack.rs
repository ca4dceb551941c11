//! Works around the bugs in XNNPACK's graph optimizations and memory planning.

use tflc_ir::contract::{self, Platform, Site, SizeBounds};
use tflc_ir::op::{Binary, Unary};
use tflc_ir::{Dim, Graph, Module, Op, Source, Use, ValueId};

use crate::builder::reshape_operand;
use crate::passes::edit::{add_named_op, add_op, find_nodes, insert_after, ints, unshared_copy};

/// Gives an operand the rank of the one-element constant that it is broadcast against.
///
/// XNNPACK fuses chains of 8-bit elementwise operators into a lookup table, and forgets the axes
/// that such a constant adds.
pub fn raise_operand_ranks(graph: &mut Graph) {
    let mut affected = Vec::new();
    for node in graph.nodes() {
        if let Some(operand) = contract::operand_of_lost_rank(Site { graph, node }) {
            affected.push(Use {
                node: node.id,
                operand,
            });
        }
    }
    for at in affected {
        let inputs = &graph.node(at.node).inputs;
        let value = inputs[at.operand];
        let rank = graph.shape(inputs[1 - at.operand]).rank().unwrap_or(0);
        let raised = add_leading_axes(graph, value, rank);
        graph.set_input(at.node, at.operand, raised);
    }
}

/// Computes the zero of `x * 0` or `0 / x` by ZEROS_LIKE, where XNNPACK would lose the shape
/// of `x`.
pub fn compute_zero_operands(graph: &mut Graph, platform: Platform) {
    let zeros_like = Op::from(Unary::ZerosLike);
    if !contract::has_operator(&zeros_like, platform.target) {
        return;
    }
    for id in graph.schedule() {
        let node = graph.node(id).clone();
        let Some(zero) = contract::zero_that_loses_shape(Site { graph, node: &node }) else {
            continue;
        };
        let computed = node.inputs[1 - zero];
        let ty = graph.ty(computed).clone();
        let constant_rank = graph.shape(node.inputs[zero]).rank().unwrap_or(0);
        let needs_more_axes = ty.shape.rank().is_some_and(|rank| rank < constant_rank);
        let mut zeros = add_op(graph, zeros_like.clone(), &[computed], ty);
        if needs_more_axes {
            zeros = add_leading_axes(graph, zeros, constant_rank);
        }
        graph.set_input(id, zero, zeros);
    }
}

/// Adds leading axes of size 1 until `value` has this rank.
fn add_leading_axes(graph: &mut Graph, mut value: ValueId, rank: usize) -> ValueId {
    let ty = graph.ty(value).clone();
    let mut dims = ty.shape.dims().unwrap_or_default().to_vec();
    let mut raised_dims = vec![Dim::Known(1); rank - dims.len()];
    raised_dims.extend(&dims);
    let raised_type = ty.with_shape(raised_dims.into());
    if let Some(sizes) = reshape_operand(&raised_type.shape) {
        let sizes = graph.add_constant(sizes);
        return add_op(graph, Op::Reshape, &[value, sizes], raised_type);
    }

    // A constant shape cannot describe several dynamic dimensions.
    while dims.len() < rank {
        dims.insert(0, Dim::Known(1));
        let axis = ints(graph, [0]);
        let expanded_type = ty.with_shape(dims.clone().into());
        value = add_op(graph, Op::ExpandDims, &[value, axis], expanded_type);
    }
    value
}

/// Adds a TRANSPOSE after each copying operator that XNNPACK may skip after a call with an empty
/// tensor. The operator's result is then internal to XNNPACK, and gets an address of its own.
pub fn keep_copies_internal(module: &mut Module, platform: Platform) {
    let bounds = SizeBounds::of(module);
    for graph_id in module.graph_ids() {
        let graph = module.graph_mut(graph_id);
        let affected = find_nodes(graph, |site| {
            contract::copies_after_empty_call(site, graph_id, &bounds)
        });
        for id in affected {
            let result = graph.node(id).outputs[0];
            insert_after(graph, result, |graph| {
                unshared_copy(graph, result, platform)
            });
        }
    }
}

/// Gives each RESHAPE of a graph's input a computed shape, so that LiteRT's own kernel runs it.
///
/// If shapes depend on data, XNNPACK's workspace may grow and move in the middle of a run. A
/// delegated RESHAPE of an input then gives garbage in later runs.
pub fn hide_input_reshapes(module: &mut Module) {
    if !contract::sites(module).any(has_data_dependent_shape) {
        return;
    }
    for graph in &mut module.graphs {
        for id in find_nodes(graph, is_delegated_input_reshape) {
            let shape = graph.node(id).inputs[1];
            let ty = graph.ty(shape).clone();
            let origin = graph.node(id).origin.clone();
            let computed = add_named_op(graph, Binary::Maximum.into(), &[shape, shape], ty, origin);
            graph.set_input(id, 1, computed);
        }
    }
}

/// Whether the node has a dynamic result shape that does not follow from its operands' shapes.
fn has_data_dependent_shape(Site { graph, node }: Site) -> bool {
    if node
        .outputs
        .iter()
        .all(|&value| graph.shape(value).is_static())
    {
        return false;
    }
    matches!(node.op, Op::Where | Op::Unique(_))
        || node
            .operands()
            .all(|(_, value)| graph.shape(value).is_static())
}

fn is_delegated_input_reshape(Site { graph, node }: Site) -> bool {
    if node.op != Op::Reshape {
        return false;
    }
    let data = graph.value(node.inputs[0]);
    let has_constant_shape = graph
        .constant(node.inputs[1])
        .is_some_and(|shape| !shape.is_empty());
    matches!(data.source, Source::Input)
        && has_constant_shape
        && (data.ty.dtype.is_float() || data.ty.quant.is_some())
}
