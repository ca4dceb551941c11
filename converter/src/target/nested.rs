//! Keeps branches and loop bodies clear of the faults of LiteRT's IF and WHILE.
//!
//! This is the last edit of a model, because the copies that it adds look useless to every other rewrite.

use std::collections::HashSet;

use tflc_ir::op::Binary;
use tflc_ir::{DType, Graph, GraphId, Module, Op, Tensor, Type, ValueId};

pub fn guard_nested_graphs(module: &mut Module) {
    let ops = module.graphs.iter().flat_map(Graph::nodes).filter(|node| !node.op.graphs().is_empty());
    for op in ops.map(|node| node.op.clone()).collect::<Vec<_>>() {
        match op {
            Op::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|id| guard_branch(module, id)),
            Op::While { body, .. } => guard_body(module.graph_mut(body)),
            _ => {}
        }
    }
}

fn guard_branch(module: &mut Module, id: GraphId) {
    let branch = module.graph_mut(id);
    // IF prepares both branches, though the sizes may suit only the one that is taken. It also loses results that
    // are computed while preparing, as those of SHAPE are.
    for position in 0..branch.inputs().len() {
        defer_preparing(branch, branch.inputs()[position].value);
    }
    // A branch writes straight into the IF's results, so one tensor cannot be two of them.
    let mut seen = HashSet::new();
    for position in 0..branch.outputs().len() {
        let value = branch.outputs()[position].value;
        if branch.producer(value).is_some() && !seen.insert(value) {
            copy_output(branch, position);
        }
    }
}

fn guard_body(body: &mut Graph) {
    let pairs: Vec<_> = body.inputs().iter().zip(body.outputs()).map(|(a, b)| (a.value, b.value)).collect();
    let changing: HashSet<_> = pairs.iter().filter(|(now, next)| now != next).map(|&(now, _)| now).collect();
    for (position, &(now, next)) in pairs.iter().enumerate() {
        // The variables are overwritten one by one, so none may take its next value straight from another.
        if now != next && changing.contains(&next) {
            copy_output(body, position);
        }
    }
    // WHILE takes a first axis that goes from 0 to 1 for one that stays the same, unless the body has a dynamic tensor.
    let first = |value| body.shape(value).dims().and_then(|dims| dims.first().copied());
    let grows = |&&(now, next): &&(ValueId, ValueId)| first(now) != first(next) && body.is_used(now);
    if let Some(&(now, _)) = pairs.iter().find(grows) {
        defer_preparing(body, now);
    }
}

fn add(graph: &mut Graph, op: Op, inputs: &[ValueId], ty: Type) -> ValueId {
    let node = graph.add_node(op, inputs, vec![ty], graph.origin_of(inputs[0]));
    graph.node(node).outputs[0]
}

/// A copy of `value`. If its shape is open, the runtime sizes the copy only when it runs.
fn copy(graph: &mut Graph, value: ValueId) -> Option<ValueId> {
    let ty = graph.ty(value).clone();
    let shape = match ty.shape.sizes() {
        Some(sizes) => graph.add_constant(Tensor::vector(sizes.iter().map(|&size| size as i32).collect())),
        None => {
            let vector = Type::new(DType::I32, vec![ty.shape.rank()?.into()]);
            let sizes = add(graph, Op::Shape(DType::I32), &[value], vector.clone());
            // Unlike SHAPE and ADD, MAXIMUM is never computed while preparing.
            let zero = graph.add_constant(Tensor::scalar(0_i32));
            add(graph, Binary::Maximum.into(), &[sizes, zero], vector)
        }
    };
    Some(add(graph, Op::Reshape, &[value, shape], ty))
}

fn copy_output(graph: &mut Graph, position: usize) {
    if let Some(copy) = copy(graph, graph.outputs()[position].value) {
        graph.set_output(position, copy);
    }
}

/// LiteRT prepares operators up to the first dynamic tensor, and the rest when it gets there.
fn defer_preparing(graph: &mut Graph, input: ValueId) {
    let uses = graph.uses(input).to_vec();
    let is_sized_late = |at: &tflc_ir::Use| match &graph.node(at.node).inputs[..] {
        &[_, shape] if graph.node(at.node).op == Op::Reshape => {
            graph.producer(shape).is_some_and(|node| node.op == Binary::Maximum.into())
        }
        _ => false,
    };
    let is_done = uses.len() == 2 && uses.iter().any(is_sized_late);
    if !(uses.is_empty() || is_done || graph.shape(input).is_static())
        && let Some(copy) = copy(graph, input)
    {
        uses.iter().for_each(|at| graph.set_input(at.node, at.operand, copy));
    }
}
