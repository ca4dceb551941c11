//! Adds nodes to a graph that may be quantized.
//!
//! Unlike the builder, these functions take the result's type from their caller. They never infer
//! a type, fold a constant, or drop a node that does nothing.

use tflc_ir::contract::{self, Platform, Site, Target};
use tflc_ir::op::Binary;
use tflc_ir::{DType, Graph, NodeId, Op, Origin, Shape, Tensor, Type, ValueId};

/// Adds a node with one result, and names it after its first operand.
pub fn add_op(graph: &mut Graph, op: Op, inputs: &[ValueId], ty: Type) -> ValueId {
    let origin = graph.origin_of(inputs[0]);
    add_named_op(graph, op, inputs, ty, origin)
}

/// Adds a node with one result.
pub fn add_named_op(
    graph: &mut Graph,
    op: Op,
    inputs: &[ValueId],
    ty: Type,
    origin: Origin,
) -> ValueId {
    let node = graph.add_node(op, inputs, vec![ty], origin);
    graph.node(node).outputs[0]
}

/// Adds an int32 vector of sizes or axes.
pub fn ints(graph: &mut Graph, values: impl IntoIterator<Item = usize>) -> ValueId {
    let elements = values
        .into_iter()
        .map(|value| i32::try_from(value).unwrap_or(i32::MAX));
    graph.add_constant(Tensor::vector(elements.collect()))
}

pub fn int32_type(sizes: &[usize]) -> Type {
    Type::new(DType::I32, Shape::fixed(sizes))
}

/// Adds a constant with the quantization parameters of `like`.
pub fn constant_like(graph: &mut Graph, tensor: Tensor, like: &Type) -> ValueId {
    match like.quant.clone() {
        Some(quant) => graph.add_quantized_constant(tensor, quant),
        None => graph.add_constant(tensor),
    }
}

/// Copies `value` by a RESHAPE to its own shape.
pub fn reshape_copy(graph: &mut Graph, value: ValueId) -> Option<ValueId> {
    reshape_to(graph, value, graph.ty(value).clone())
}

/// Reshapes `value` to the type `ty`, whose rank has to be known.
///
/// If the shape of `ty` is dynamic, the result has the shape that `value` has at run time. LiteRT
/// then treats it as a dynamic tensor, and sizes it only when the node runs.
pub fn reshape_to(graph: &mut Graph, value: ValueId, ty: Type) -> Option<ValueId> {
    let shape = match ty.shape.sizes() {
        Some(sizes) => ints(graph, sizes),
        None => {
            let shape_type = int32_type(&[ty.shape.rank()?]);
            let shape = add_op(graph, Op::Shape(DType::I32), &[value], shape_type.clone());
            // LiteRT evaluates SHAPE and ADD while it prepares the graph, but never MAXIMUM.
            let zero = graph.add_constant(Tensor::scalar(0_i32));
            add_op(graph, Binary::Maximum.into(), &[shape, zero], shape_type)
        }
    };
    Some(add_op(graph, Op::Reshape, &[value, shape], ty))
}

/// Copies `value` into a buffer of its own, which a RESHAPE does not guarantee.
pub fn unshared_copy(graph: &mut Graph, value: ValueId, platform: Platform) -> Option<ValueId> {
    // The GPU delegate transposes only matrices and higher, and takes no tensor twice in MAXIMUM.
    if platform.target == Target::Gpu && graph.shape(value).rank() < Some(2) {
        let ty = graph.ty(value).clone();
        let row_type = ty.with_shape(Shape::fixed(&[1, ty.shape.elements()?]));
        let row = reshape_to(graph, value, row_type)?;
        let copy = unshared_copy(graph, row, platform)?;
        return reshape_to(graph, copy, ty);
    }
    // An identity TRANSPOSE is the first choice, because XNNPACK also runs it in 8 bits.
    if let Some(rank @ 1..) = graph.shape(value).rank() {
        let order = ints(graph, 0..rank);
        if let Some(copy) = add_if_supported(graph, Op::Transpose, &[value, order], platform) {
            return Some(copy);
        }
    }
    add_if_supported(graph, Binary::Maximum.into(), &[value, value], platform)
}

/// Adds a node whose result has the type of its first operand, if the platform supports it.
fn add_if_supported(
    graph: &mut Graph,
    op: Op,
    inputs: &[ValueId],
    platform: Platform,
) -> Option<ValueId> {
    let result = add_op(graph, op, inputs, graph.ty(inputs[0]).clone());
    let node = graph.producer(result)?;
    if !contract::errors_before_quantization(Site { graph, node }, platform).is_empty() {
        graph.remove_node(node.id);
        return None;
    }
    Some(result)
}

/// Redirects the present users of `value`, and the graph's outputs, to what `derive` makes of it.
pub fn insert_after(
    graph: &mut Graph,
    value: ValueId,
    derive: impl FnOnce(&mut Graph) -> Option<ValueId>,
) {
    // The nodes that `derive` adds use `value` too, and have to keep it.
    let earlier_uses = graph.uses(value).to_vec();
    let Some(derived) = derive(graph) else {
        return;
    };
    for at in earlier_uses {
        graph.set_input(at.node, at.operand, derived);
    }
    for position in 0..graph.outputs().len() {
        if graph.outputs()[position].value == value {
            graph.set_output(position, derived);
        }
    }
}

/// The nodes for which `test` holds, in the order of their creation. The list outlasts edits.
pub fn find_nodes(graph: &Graph, test: impl Fn(Site) -> bool) -> Vec<NodeId> {
    let mut found = Vec::new();
    for node in graph.nodes() {
        if test(Site { graph, node }) {
            found.push(node.id);
        }
    }
    found
}
