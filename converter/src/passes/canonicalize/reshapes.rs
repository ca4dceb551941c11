//! Simplifies reshapes, and the slices, pads and concatenations that do less than they could.

use tflc_ir::{DType, Graph, Node, Op, Shape, ValueId};

use super::transposes::axes_tensor;
use crate::builder::reshape_operand;
use crate::rewrite::matching::{constant_ints, has_result_shape, splat_value};
use crate::rewrite::{OrSkip, Patch, Skip, require};

/// `x` in the given shape. It skips if the shape has more than one dynamic dimension.
pub fn reshaped(graph: &Graph, x: ValueId, shape: &Shape) -> Result<Patch, Skip> {
    if graph.shape(x).same_as(shape) {
        return Ok(x.into());
    }
    let sizes = reshape_operand(shape).or_skip()?;
    Ok(Patch::from(x).then(Op::Reshape, sizes))
}

/// An operator that keeps all elements in their order becomes a RESHAPE, or nothing.
///
/// Examples are a SQUEEZE, a slice that takes everything, and a reduction over an axis of size 1.
pub fn to_reshape(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let keeps_order = match root.op {
        Op::Pack { .. } => root.inputs.len() == 1,
        Op::StridedSlice(_) => {
            let strides = constant_ints(graph, root.inputs[3]).or_skip()?;
            strides.iter().all(|&stride| stride > 0)
        }
        Op::Reverse => {
            let shape = graph.shape(root.inputs[0]);
            let axes = constant_ints(graph, root.inputs[1]).or_skip()?;
            axes.iter().all(|&axis| shape.size(axis) == Some(1))
        }
        Op::Gather { axis, .. } => {
            let has_one_choice = graph.shape(root.inputs[0]).size(axis.into()) == Some(1);
            has_one_choice && splat_value(graph, root.inputs[1]) == Some(0.0)
        }
        _ => true,
    };
    let input_shape = graph.shape(root.inputs[0]);
    let result_shape = graph.shape(root.outputs[0]);
    require(keeps_order && input_shape.elements() != Some(0))?;

    let squeezed_input = without_unit_axes(input_shape).or_skip()?;
    let squeezed_result = without_unit_axes(result_shape).or_skip()?;
    require(squeezed_input.same_as(&squeezed_result))?;
    reshaped(graph, root.inputs[0], result_shape)
}

fn without_unit_axes(shape: &Shape) -> Option<Shape> {
    let dims = shape.dims()?;
    Some(dims.iter().copied().filter(|dim| !dim.is_one()).collect())
}

/// `reshape(reshape(x))` becomes one RESHAPE, and a RESHAPE to the same shape becomes `x`.
pub fn merge(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    if has_result_shape(graph, root, root.inputs[0]) {
        return Ok(root.inputs[0].into());
    }
    let inner = graph.producer(root.inputs[0]).or_skip()?;
    require(inner.op.is_reshape())?;
    let x = inner.inputs[0];

    // A size of -1 can mean something else for `x` if the tensor is empty. The shape of `x` may
    // also show that the outer reshape would fail, which is harmless in a branch that is not taken.
    let inferred = graph.infer(&root.op, &[x, root.inputs[1]]);
    let merged_results = inferred.ok().flatten().or_skip()?;
    let merged_shape = &merged_results[0].ty.shape;
    require(merged_shape.unify(graph.shape(root.outputs[0])).is_some())?;
    Ok(Patch::copy(root).with_operand(0, x))
}

/// A SLICE's sizes of -1 become what they stand for, without which XNNPACK does not take it.
pub fn spell_out_sizes(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let listed = constant_ints(graph, root.inputs[2]).or_skip()?;
    require(listed.contains(&-1) && graph.dtype(root.inputs[2]) == DType::I32)?;
    let sizes = graph.shape(root.outputs[0]).sizes().or_skip()?;
    Ok(Patch::copy(root).with_operand(2, axes_tensor(&sizes)))
}

/// Drops the operands of a CONCATENATION that are empty along its axis.
pub fn remove_empty_operands(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let Op::Concat { axis } = root.op else {
        return Err(Skip::NoMatch);
    };
    let mut parts = root.inputs.to_vec();
    parts.retain(|&part| graph.shape(part).size(axis.into()) != Some(0));
    require(!parts.is_empty() && parts.len() < root.inputs.len())?;
    Ok(Patch::apply(root.op.clone(), parts))
}

/// A PADV2 with the value 0 becomes a PAD, the form that convolutions absorb.
pub fn pad_v2_to_pad(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(splat_value(graph, root.inputs[2]) == Some(0.0))?;
    Ok(Patch::apply(Op::Pad, [root.inputs[0], root.inputs[1]]))
}
