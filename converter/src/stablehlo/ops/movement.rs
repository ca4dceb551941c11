//! Transposes, concatenations, reversals and slices.

use tflc_ir::op::SliceMasks;
use tflc_ir::{DType, Op, ensure};

use super::Lower::Move;
use super::addressing::{as_index, is_same_size};
use super::{Lowering, Node, Operand, row, shapes};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::movement;

pub const TABLE: &[Lowering] = &[
    row("transpose", Move(transpose)),
    row("concatenate", Move(concatenate)),
    row("reverse", Move(reverse)),
    row("slice", Move(static_slice)),
    row("real_dynamic_slice", Move(computed_slice)),
    row("dynamic_slice", Move(dynamic_slice)),
    row("dynamic_update_slice", Move(dynamic_update_slice)),
];

fn transpose<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let x = node.operand(0);
    let rank = x.shape().rank().unwrap_or_default();
    let order = node.axes("permutation", rank)?;
    ensure!(order.len() == rank, "its permutation needs {rank} elements");
    shapes::transposed(&x, &order)
}

fn concatenate<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let axis = node.axis("dimension", node.input(0))?;
    Ok(node.cx.concat(&node.all_inputs(), axis as i32).into())
}

fn reverse<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let x = node.input(0);
    let mut axes = node.axes("dimensions", x.rank()?)?;
    axes.retain(|&axis| x.shape().size(axis as i64) != Some(1));
    Ok(movement::reverse(x, node.cx.sizes(&axes))?.into())
}

fn static_slice<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let x = node.input(0);
    let starts = node.list("start_indices", x.rank()?)?;
    let limits = node.list("limit_indices", x.rank()?)?;
    let strides = node.list("strides", x.rank()?)?;
    Ok(slice(x, &starts, &limits, &strides).into())
}

fn computed_slice<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let x = node.input(0);
    let starts = node.input_list(1, x.rank()?)?;
    let limits = node.input_list(2, x.rank()?)?;
    let strides = node.input_list(3, x.rank()?)?;
    // With computed starts, this is JAX's `dynamic_slice` of a tensor with symbolic dimensions.
    let mut sizes = Vec::new();
    for (axis, &limit) in limits.iter().enumerate() {
        let declared = node.result_type(0)?.shape.size(axis as i64);
        sizes.push(declared.map_or_else(|| limit - starts[axis], |size| node.cx.size(size)));
    }
    let is_dense = strides.iter().all(|stride| stride.uniform() == Some(1.0));
    if is_dense && starts.iter().any(|start| start.constant().is_none()) {
        return Ok(read_window(x, &starts, &sizes)?.into());
    }
    Ok(slice(x, &starts, &limits, &strides).into())
}

/// `x[start:limit:stride]`, with one element of each list for each axis.
pub fn slice<'a>(
    x: Val<'a>,
    starts: &[Val<'a>],
    limits: &[Val<'a>],
    strides: &[Val<'a>],
) -> Val<'a> {
    let cx = x.cx;
    if starts.is_empty() {
        return x;
    }
    if strides.iter().any(|stride| stride.uniform() != Some(1.0)) {
        let operands = [x, cx.vector(starts), cx.vector(limits), cx.vector(strides)];
        return cx.op(Op::StridedSlice(SliceMasks::default()), &operands);
    }
    let mut sizes = Vec::new();
    for (axis, (&start, &limit)) in starts.iter().zip(limits).enumerate() {
        // A size of -1 takes the rest of a dynamic axis, and spares computing it in the model.
        let takes_rest = limit.constant().is_none() && is_same_size(limit, x.size(axis as i32));
        sizes.push(if takes_rest {
            cx.int(-1)
        } else {
            limit - start
        });
    }
    x.slice(cx.vector(starts), cx.vector(&sizes))
}

/// The operands from `first` on, which are one scalar for each axis of `x`.
fn start_indices<'a>(node: &Node<'a>, first: usize, x: Val<'a>) -> Result<Vec<Val<'a>>> {
    ensure!(
        node.operands.len() == first + x.rank()?,
        "it needs a start index for each axis"
    );
    Ok((first..node.operands.len())
        .map(|index| as_index(node.input(index)))
        .collect())
}

fn dynamic_slice<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let x = node.input(0);
    let sizes = node.list("slice_sizes", x.rank()?)?;
    let mut starts = start_indices(node, 1, x)?;
    for (axis, start) in starts.iter_mut().enumerate() {
        *start = clamp_start(*start, x.size(axis as i32), sizes[axis]);
    }
    Ok(read_window(x, &starts, &sizes)?.into())
}

/// The nearest start, as int32, from which a window of `length` elements fits into `size`.
pub fn clamp_start<'a>(start: Val<'a>, size: Val<'a>, length: Val<'a>) -> Val<'a> {
    if start.uniform() == Some(0.0) {
        return start.to_i32();
    }
    if is_same_size(size, length) && start.shape().rank() == Some(0) {
        return start.cx.int(0);
    }
    start.clamp(0, (size - length).cast(start.dtype())).to_i32()
}

/// The window of these sizes, whose starts are in bounds.
///
/// A start that is computed goes into a GATHER, because a SLICE from there would have a dynamic
/// shape in LiteRT, and does not run in TFLite Micro.
pub fn read_window<'a>(x: Val<'a>, starts: &[Val<'a>], sizes: &[Val<'a>]) -> Result<Val<'a>> {
    let mut window = x;
    for (axis, (&start, &size)) in starts.iter().zip(sizes).enumerate() {
        if is_same_size(size, x.size(axis as i32)) {
            continue;
        }
        window = match (start.constant(), size.uniform()) {
            (Some(_), _) => window.narrow(axis, start, size)?,
            (None, Some(1.0)) => window.gather(start.reshape(&[1]), axis as i32),
            (None, _) => window.gather(start + size.iota(), axis as i32),
        };
    }
    Ok(window)
}

fn dynamic_update_slice<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let [x, update] = node.inputs();
    let mut starts = start_indices(node, 2, x)?;
    for start in &mut starts {
        if start.dtype() == DType::I64 {
            *start = start.clamp(0, i32::MAX).to_i32();
        }
    }
    Ok(write_window(x, update, &starts).into())
}

/// The kernel moves a window that does not fit back into bounds, as StableHLO does.
pub fn write_window<'a>(x: Val<'a>, update: Val<'a>, starts: &[Val<'a>]) -> Val<'a> {
    if update.shape().same_as(&x.shape()) {
        return update;
    }
    x.cx.op(Op::DynamicUpdateSlice, &[x, update, x.cx.vector(starts)])
}
