//! Reshapes the operands of quantized operators for the GPU delegate.
//!
//! The patterns would lose a quantized node's scales. These edits keep the node and its types, and
//! only change the shapes that it computes in.

use tflc_ir::contract::Site;
use tflc_ir::contract::gpu::{self, MAX_RANK};
use tflc_ir::op::Binary;
use tflc_ir::{Graph, Node, Op, Shape, Tensor, ValueId};

use super::with_leading_ones;
use crate::passes::edit::{add_named_op, constant_like, find_nodes, reshape_to};

pub fn reshape_operands(graph: &mut Graph) {
    for id in find_nodes(graph, needs_reshaping) {
        let node = graph.node(id).clone();
        replace(graph, &node);
    }
    graph.prune();
}

fn needs_reshaping(site: Site) -> bool {
    let mut types = site.values().map(|value| site.graph.ty(value));
    types.any(|ty| ty.quant.is_some()) && gpu::objection(site).is_some()
}

fn replace(graph: &mut Graph, node: &Node) -> Option<()> {
    let old = *node.outputs.first()?;
    let ty = graph.ty(old).clone();
    let new = match node.op {
        Op::Squeeze { .. } | Op::ExpandDims => node.inputs[0],
        Op::Binary(Binary::Prelu, _) => return None,
        _ => copy_in_other_shapes(graph, node)?,
    };
    let restored = reshape_to(graph, new, ty)?;
    graph.replace_uses(old, restored);
    Some(())
}

/// The result of a copy of the node, if the delegate takes that.
fn copy_in_other_shapes(graph: &mut Graph, node: &Node) -> Option<ValueId> {
    let mut op = node.op.clone();
    let mut inputs = node.inputs.to_vec();
    match &mut op {
        Op::Binary(..) | Op::Compare(_) | Op::Softmax { .. } | Op::BatchMatMul { .. } => {
            for input in &mut inputs {
                *input = raise_rank(graph, *input)?;
            }
        }
        Op::Pad | Op::PadV2 | Op::MirrorPad { .. } => {
            let own_amounts = graph.constant(inputs[1])?.to_i64s().ok()?;
            let mut amounts = vec![0; (2 * MAX_RANK).checked_sub(own_amounts.len())?];
            amounts.extend(own_amounts.into_iter().map(|amount| amount as i32));
            inputs[0] = raise_rank(graph, inputs[0])?;
            inputs[1] = graph.add_constant(Tensor::from_vec(&[MAX_RANK, 2], amounts).ok()?);
        }
        Op::FullyConnected(dense) => {
            dense.keep_dims = false;
            let depth = graph.shape(inputs[1]).size(-1)?;
            let rows = graph.shape(inputs[0]).elements()?.checked_div(depth)?;
            inputs[0] = reshaped(graph, inputs[0], &[rows, depth])?;
        }
        Op::Gather { batch_dims: 0, .. } => {
            let count = graph.shape(inputs[1]).elements()?;
            inputs[1] = reshaped(graph, inputs[1], &[count])?;
        }
        _ => return None,
    }
    let shape = graph.infer(&op, &inputs).ok()??.first()?.ty.shape.clone();
    let ty = graph.ty(node.outputs[0]).with_shape(shape);
    let result = add_named_op(graph, op, &inputs, ty, node.origin.clone());
    let node = graph.producer(result)?;
    gpu::objection(Site { graph, node })
        .is_none()
        .then_some(result)
}

fn raise_rank(graph: &mut Graph, value: ValueId) -> Option<ValueId> {
    let sizes = with_leading_ones(&graph.shape(value).sizes()?, MAX_RANK);
    reshaped(graph, value, &sizes)
}

fn reshaped(graph: &mut Graph, value: ValueId, sizes: &[usize]) -> Option<ValueId> {
    let ty = graph.ty(value).with_shape(Shape::fixed(sizes));
    if ty == *graph.ty(value) {
        return Some(value);
    }
    // Scales along an axis would no longer name the same one.
    if ty.quant.is_some() && ty.per_tensor().is_none() {
        return None;
    }
    match graph.constant(value) {
        Some(tensor) => {
            let tensor = tensor.reshaped(sizes).ok()?;
            Some(constant_like(graph, tensor, &ty))
        }
        None => reshape_to(graph, value, ty),
    }
}
