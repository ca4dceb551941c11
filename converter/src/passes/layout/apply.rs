//! Rewrites the nodes to which the search has given another order.
//!
//! `op(x)` becomes `transpose(op'(transpose(x)))`, where `op'` has its axes and lists reordered to
//! match. Each step keeps the graph correct. The new transposes then cancel against the old ones.

use std::sync::Arc;

use tflc_ir::op::{FakeQuantParams, SliceMasks};
use tflc_ir::{Graph, Node, Op, Shape, Tensor, ValueId};

use super::axis_map::{AxisMap, Place};
use super::network::{FreeNode, Need, Network};
use super::{identity, inverse, permuted};
use crate::builder::{Builder, Result, reshape_operand};

/// Tells whether any node has changed. The old nodes stay behind as dead code.
pub fn apply(graph: &mut Graph, network: &Network) -> bool {
    Builder::edit(graph, |builder| {
        let mut has_changed = false;
        for node in network.nodes.iter().filter(|node| !node.order.is_sorted()) {
            // The builder refuses only what is past a limit. The node then stays as it is.
            has_changed |= reorder(builder, network, node).is_ok();
        }
        has_changed
    })
}

fn reorder(builder: &mut Builder, network: &Network, free: &FreeNode) -> Result<()> {
    let node = builder.graph.node(free.id).clone();
    builder.origin = node.origin.clone();
    let mut inputs = node.inputs.to_vec();
    let mut result_orders = vec![None; node.outputs.len()];
    for (position, port) in free.map.ports.iter().enumerate() {
        let order = match node.op {
            Op::Reshape => reshape_port_order(&builder.graph, network, free, position),
            _ => port.order(&free.order),
        };
        match port.place {
            Place::Operand(index) => {
                inputs[index] = builder.transpose(inputs[index], &order)?;
                for axis in port.unit_axes_to_insert(&free.order) {
                    let axis = builder.int(axis as i32);
                    inputs[index] = builder.op(Op::ExpandDims, &[inputs[index], axis])?;
                }
            }
            Place::Result(index) => result_orders[index] = Some(order),
        }
    }
    reorder_settings(builder, &free.map, &free.order, &mut inputs)?;
    if let (Op::Reshape, [Some(order)]) = (&node.op, &result_orders[..]) {
        inputs[1] = reordered_shape_operand(builder, &node, order)?;
    }

    let first_new_value = builder.graph.value_slots();
    let results = builder.emit(reordered_op(&node.op, &free.map, &free.order), &inputs)?;
    for ((&old, mut new), order) in node.outputs.iter().zip(results).zip(result_orders) {
        if new.index() >= first_new_value {
            keep_known_shape(&mut builder.graph, old, new, order.as_deref());
        }
        if let Some(order) = order {
            new = builder.transpose(new, &inverse(&order))?;
        }
        builder.graph.replace_uses(old, new);
    }
    Ok(())
}

/// The users' types were inferred from the old shape, so the new value keeps all that was known.
fn keep_known_shape(graph: &mut Graph, old: ValueId, new: ValueId, order: Option<&[usize]>) {
    let known = match order {
        Some(order) => reordered_shape(graph.shape(old), order),
        None => graph.shape(old).clone(),
    };
    if let Some(shape) = known.unify(graph.shape(new)) {
        graph.set_type(new, graph.ty(new).with_shape(shape));
    }
}

fn reordered_shape(shape: &Shape, order: &[usize]) -> Shape {
    permuted(shape.dims().unwrap_or_default(), order).into()
}

/// A RESHAPE may put axes of size 1 anywhere, so it puts them where a neighbour has them.
fn reshape_port_order(
    graph: &Graph,
    network: &Network,
    free: &FreeNode,
    position: usize,
) -> Vec<usize> {
    let port = &free.map.ports[position];
    let (Some(link), Some(view)) = (free.links[position], network.view(port.value)) else {
        let rank = graph.shape(port.value).rank().unwrap_or(0);
        return with_unit_axes_in_place(&port.order(&free.order), rank);
    };
    let tensor = &network.tensors[view.tensor];
    let memory_order = network.order_of(&network.links[link]);

    // The bound keeps a tensor with very many users from costing quadratic time.
    const MAX_NEIGHBOURS: usize = 16;
    let mut order = with_unit_axes_in_place(&memory_order, tensor.dims.len());
    for &neighbour in tensor.links.iter().take(MAX_NEIGHBOURS) {
        let neighbour = &network.links[neighbour];
        let wanted = network.order_of(neighbour);
        if neighbour.need == Need::ElementsAndShape && tensor.memory_order(&wanted) == memory_order
        {
            order = wanted;
            break;
        }
    }
    permuted(&inverse(&view.order), &order)
}

/// Completes an order that lacks the axes of size 1.
fn with_unit_axes_in_place(memory_order: &[usize], rank: usize) -> Vec<usize> {
    let mut places = memory_order.to_vec();
    places.sort_unstable();
    let mut order = identity(rank);
    for (place, &axis) in places.into_iter().zip(memory_order) {
        order[place] = axis;
    }
    order
}

fn reordered_shape_operand(builder: &mut Builder, node: &Node, order: &[usize]) -> Result<ValueId> {
    let shape = reordered_shape(builder.shape(node.outputs[0]), order);
    match reshape_operand(&shape) {
        Some(sizes) => Ok(builder.constant(sizes)),
        None => reordered_list(builder, node.inputs[1], order),
    }
}

fn reordered_list(builder: &mut Builder, list: ValueId, order: &[usize]) -> Result<ValueId> {
    let indices = builder.ints(&as_i32s(order));
    let gather = Op::Gather {
        axis: 0,
        batch_dims: 0,
    };
    builder.op(gather, &[list, indices])
}

/// Replaces the operands that list something for each axis, or that name axes.
fn reorder_settings(
    builder: &mut Builder,
    map: &AxisMap,
    order: &[usize],
    inputs: &mut [ValueId],
) -> Result<()> {
    for &list in &map.list_operands {
        inputs[list] = reordered_list(builder, inputs[list], order)?;
    }
    if let Some(operand) = map.axes_operand {
        let sizes = builder.sizes(inputs[operand], "axes")?;
        inputs[operand] = builder.constant(Tensor::from_vec(&sizes, working_axes(map, order))?);
    }
    Ok(())
}

/// The positions in `order` of the axes that the operator works along.
fn working_axes(map: &AxisMap, order: &[usize]) -> Vec<i32> {
    let mut axes = as_i32s(&permuted(&inverse(order), &map.working_axes));
    axes.sort_unstable();
    axes
}

fn reordered_op(op: &Op, map: &AxisMap, order: &[usize]) -> Op {
    let mut op = op.clone();
    match &mut op {
        Op::Concat { axis } | Op::Pack { axis } => *axis = working_axes(map, order)[0],
        Op::Unpack { axis, .. } | Op::Gather { axis, .. } => *axis = working_axes(map, order)[0],
        Op::Squeeze { axes } => *axes = working_axes(map, order),
        Op::StridedSlice(masks) => {
            *masks = SliceMasks {
                begin: reordered_mask(masks.begin, order),
                end: reordered_mask(masks.end, order),
                shrink: reordered_mask(masks.shrink, order),
                ..*masks
            };
        }
        Op::FakeQuant(params) => {
            *params = Arc::new(FakeQuantParams {
                axis: params.axis.map(|axis| inverse(order)[axis]),
                ..FakeQuantParams::clone(params)
            });
        }
        Op::BatchMatMul { adj_y, .. } => *adj_y = !*adj_y,
        _ => {}
    }
    op
}

/// Reorders a mask with one bit for each axis.
fn reordered_mask(mask: u32, order: &[usize]) -> u32 {
    let mut reordered = 0;
    for (position, axis) in order.iter().enumerate() {
        reordered |= ((mask >> axis) & 1) << position;
    }
    reordered
}

fn as_i32s(axes: &[usize]) -> Vec<i32> {
    axes.iter().map(|&axis| axis as i32).collect()
}
