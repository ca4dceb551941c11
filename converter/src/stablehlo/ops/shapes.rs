//! Broadcasts, reshapes, iotas, and the operators that read or check sizes.

use tflc_ir::{DType, Dim, Op, ensure};

use super::Lower::{Many, Move, One};
use super::{Lowering, Node, Operand, row, size_lists};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::frontend::names::quoted_list;
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    row(
        "broadcast_in_dim",
        Move(|node| broadcast_in_dim(node, node.result_sizes()?)),
    ),
    row(
        "dynamic_broadcast_in_dim",
        Move(|node| broadcast_in_dim(node, sizes_in(node, 1)?)),
    ),
    row("broadcast", Move(broadcast)),
    row(
        "reshape",
        Move(|node| Ok(reshape(node.operand(0), node.result_sizes()?))),
    ),
    row(
        "dynamic_reshape",
        Move(|node| Ok(reshape(node.operand(0), sizes_in(node, 1)?))),
    ),
    row("iota", Move(|node| iota(node, node.result_sizes()?))),
    row("dynamic_iota", Move(|node| iota(node, sizes_in(node, 0)?))),
    row("@AllocateBuffer", Move(uninitialized)),
    row("get_dimension_size", One(dimension_size)),
    row("@shape_assertion", Many(shape_assertion)),
];

fn sizes_in<'a>(node: &Node<'a>, operand: usize) -> Result<Val<'a>> {
    Ok(node.cx.vector(&size_lists::elements(node.input(operand))?))
}

fn broadcast_in_dim<'a>(node: &Node<'a>, sizes: Val<'a>) -> Result<Operand<'a>> {
    let x = node.operand(0);
    let rank = sizes.length("shape")?;
    let targets = node.axes("broadcast_dimensions", rank)?;
    ensure!(
        x.shape().rank() == Some(targets.len()),
        "it needs a dimension for each axis of its operand"
    );
    // A source that lacks leading axes has the last of the targets.
    let source_rank = x.source.rank()?.min(targets.len());
    let targets = &targets[targets.len() - source_rank..];
    Ok(Operand::repeated(
        place_axes(x.source, targets, rank),
        sizes,
    ))
}

/// Moves each axis of `x` to its target among `rank` axes. The other axes have size 1, and a
/// scalar stays one.
fn place_axes<'a>(x: Val<'a>, targets: &[usize], rank: usize) -> Val<'a> {
    if targets.is_empty() {
        return x;
    }
    let mut order = Vec::from_iter(0..targets.len());
    order.sort_by_key(|&axis| targets[axis]);
    let mut placed = x.transpose(&order);
    for axis in (0..rank).filter(|axis| !targets.contains(axis)) {
        placed = placed.expand_dims(axis as i32);
    }
    placed
}

/// Permutes the axes of a tensor, and keeps its broadcast for later.
pub fn transposed<'a>(x: &Operand<'a>, order: &[usize]) -> Result<Operand<'a>> {
    let Some(broadcast) = &x.broadcast else {
        return Ok(x.source.transpose(order).into());
    };
    let mut targets = Vec::from_iter(0..order.len());
    targets.sort_by_key(|&position| order[position]);
    let missing_axes = order.len().saturating_sub(x.source.rank()?);
    let source = place_axes(x.source, &targets[missing_axes..], order.len());
    let sizes = broadcast.sizes.gather(source.cx.sizes(order), 0);
    Ok(Operand::repeated(source, sizes))
}

/// Adds leading axes.
fn broadcast<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let x = node.operand(0);
    let leading = node.cx.sizes(&node.sizes("broadcast_sizes")?);
    let own_sizes = match &x.broadcast {
        Some(broadcast) => broadcast.sizes,
        None => x.source.shape_vector(),
    };
    Ok(Operand::repeated(
        x.source,
        node.cx.concat(&[leading, own_sizes], 0),
    ))
}

fn reshape<'a>(x: Operand<'a>, sizes: Val<'a>) -> Operand<'a> {
    if x.source.shape().rank() == Some(0) && x.broadcast.is_some() {
        return Operand::repeated(x.source, sizes);
    }
    let repeated = repeat_elements(&x, sizes);
    repeated
        .unwrap_or_else(|| x.full().binary(Op::Reshape, sizes))
        .into()
}

/// `jnp.repeat` broadcasts along a new axis, and merges that into the axis before. One GATHER does
/// both, and fusion finds an upsampling layer in two of those.
fn repeat_elements<'a>(x: &Operand<'a>, sizes: Val<'a>) -> Option<Val<'a>> {
    let cx = sizes.cx;
    let mut dims = x.shape().dims()?.to_vec();
    let source_shape = x.source.shape();
    let source_dims = source_shape.dims()?;
    if source_dims.len() != dims.len()
        || x.source.dtype() != DType::F32
        || x.source.constant().is_some()
    {
        return None;
    }
    let new_axis = (0..dims.len()).find(|&axis| source_dims[axis] != dims[axis])?;
    if source_dims[new_axis + 1..] != dims[new_axis + 1..] || !source_dims[new_axis].is_one() {
        return None;
    }
    let axis = new_axis.checked_sub(1)?;
    let repeats = dims.remove(new_axis).known()?;
    let length = dims[axis]
        .known()?
        .checked_mul(repeats)
        .filter(|&length| length > 0)?;
    dims[axis] = Dim::Known(length);
    if !Operand::repeated(cx.int(0), sizes)
        .shape()
        .same_as(&dims.into())
    {
        return None;
    }
    let indices = cx.size(length).iota() / repeats;
    Some(
        x.source
            .squeeze(vec![new_axis as i32])
            .gather(indices, axis as i32),
    )
}

fn iota<'a>(node: &Node<'a>, sizes: Val<'a>) -> Result<Operand<'a>> {
    let rank = sizes.length("shape")?;
    let axis = node.size("iota_dimension")?;
    ensure!(axis < rank, "its result has no axis {axis}");
    let indices = size_lists::elements(sizes)?[axis]
        .iota()
        .cast(node.result_dtype(0)?);
    let mut result = Operand::repeated(indices.along_axis(axis, rank), sizes);
    result.iota_axis = Some(axis);
    Ok(result)
}

/// A tensor whose content does not matter, such as the stack that a scan fills.
fn uninitialized<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let sizes = match node.operands.len() {
        0 => node.result_sizes()?,
        _ => sizes_in(node, 0)?,
    };
    Ok(Operand::repeated(
        node.cx.int(0).cast(node.result_dtype(0)?),
        sizes,
    ))
}

fn dimension_size<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let x = node.input(0);
    Ok(x.size(node.axis("dimension", x)? as i32))
}

/// JAX checks the constraints of symbolic shapes in this way. Only those that already fail with
/// the shapes of the conversion are reported, since a `.tflite` file has no assertions.
fn shape_assertion<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    if node.input(0).uniform() != Some(0.0) {
        return Ok(Vec::new());
    }
    let sizes = node
        .all_inputs()
        .into_iter()
        .skip(1)
        .filter_map(Val::uniform);
    let message = node.text("error_message").unwrap_or_default();
    Err(Refusal::unsupported(
        format!("fails for the sizes {}: {message}", quoted_list(sizes)),
        "give the inputs shapes that the exported function accepts",
    ))
}
