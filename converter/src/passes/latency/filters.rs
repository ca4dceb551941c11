//! What the rewrites of convolutions share: new weights, and copies of the output channels.

use tflc_ir::{Graph, Node, Op, Origin, Quant, Shape, Tensor, Type, ValueId};

use crate::passes::edit::add_named_op;

/// What a channel takes in a file besides its weights: a bias, two scales and two zero points.
pub const BYTES_PER_CHANNEL: usize = 28;

/// Adds `tensor` in place of the weights or bias `old`. Its first axis holds the output channels
/// of `old`, `copies` times over.
pub fn replace(graph: &mut Graph, old: ValueId, tensor: Tensor, copies: usize) -> Option<ValueId> {
    let mut quant = graph.ty(old).quant.as_deref()?.clone();
    // XNNPACK fails unless the weights and the bias both have one scale, or both have several.
    if let &[scale] = quant.scales()
        && let &[zero_point] = quant.zero_points()
    {
        quant = Quant::PerTensor { scale, zero_point };
    } else if let Quant::PerAxis {
        axis,
        scales,
        zero_points,
    } = &mut quant
    {
        *axis = 0;
        *scales = scales.repeat(copies);
        *zero_points = zero_points.repeat(copies);
    }
    let new = graph.add_quantized_constant(tensor, quant);
    graph.set_name(new, graph.origin_of(old));
    Some(new)
}

/// Adds a bias that holds the constant `old`, `copies` times over.
pub fn repeated_bias(graph: &mut Graph, old: ValueId, copies: usize) -> Option<ValueId> {
    let bias = graph.constant(old)?;
    let bytes = bias.bytes().repeat(copies);
    let tensor = Tensor::from_bytes(bias.dtype(), &[bias.len() * copies], bytes.into()).ok()?;
    replace(graph, old, tensor, copies)
}

/// The type of an image with other sizes after its batch.
pub fn with_sizes(ty: &Type, sizes: &[usize]) -> Option<Type> {
    let mut dims = vec![*ty.shape.dims()?.first()?];
    dims.extend(Shape::fixed(sizes).dims()?);
    Some(ty.with_shape(dims.into()))
}

/// Adds a node that does part of the work of `whole`.
pub fn add_part(graph: &mut Graph, whole: &Node, op: Op, inputs: &[ValueId], ty: Type) -> ValueId {
    let name = format!("{}/{}", whole.origin.name(), op.name().to_lowercase());
    add_named_op(graph, op, inputs, ty, Origin::new(name))
}

/// Multiplies the scales of a bias.
pub fn scale_by(quant: &mut Quant, factor: f32) {
    match quant {
        Quant::PerTensor { scale, .. } => *scale *= factor,
        Quant::PerAxis { scales, .. } => {
            for scale in scales {
                *scale *= factor;
            }
        }
        Quant::Blockwise { .. } => {}
    }
}
