//! Reductions and scans along axes.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, Shape};

use crate::builder::Result;
use crate::builder::expr::Val;

#[derive(Clone, Copy, Debug)]
pub struct ReduceSpec {
    pub kind: Reduce,
    /// Whether the reduced axes stay, with size 1.
    pub keep_dims: bool,
}

/// Reduces over the listed axes. An empty list reduces nothing, and one that is computed at run
/// time must not repeat an axis.
pub fn reduce<'a>(x: Val<'a>, axes: Val<'a>, spec: ReduceSpec) -> Result<Val<'a>> {
    let ReduceSpec { kind, keep_dims } = spec;
    let axes = axes.to_i32();
    if axes.shape().elements() == Some(0) || x.shape().rank() == Some(0) {
        return Ok(x);
    }
    if axes.constant().is_some() && x.shape().rank().is_some() {
        return reduce_constant_axes(x, &axes.ints("axes")?, spec);
    }
    let reduced = x.binary(Op::Reduce { kind, keep_dims }, axes);
    // Inference cannot know that the axes are distinct, which makes their number give the rank.
    if !keep_dims
        && let Some(rank) = x.shape().rank()
        && let Some(count) = axes.shape().elements()
        && count <= rank
    {
        return Ok(reduced.refined(&Shape::dynamic(rank - count)));
    }
    Ok(reduced)
}

fn reduce_constant_axes<'a>(x: Val<'a>, axes: &[i64], spec: ReduceSpec) -> Result<Val<'a>> {
    let mut positions = Vec::new();
    for &axis in axes {
        positions.push(x.axis(axis)?);
    }
    positions.sort_unstable();
    positions.dedup();
    let reduced = x.reduce_with(spec.kind, &positions, spec.keep_dims);
    if x.shape().elements() == Some(0) {
        let identity = x.scalar(empty_result(spec.kind, x.dtype()));
        return Ok(identity.fill_like(reduced));
    }
    Ok(reduced)
}

/// The result of reducing no elements.
pub fn empty_result(kind: Reduce, dtype: DType) -> f64 {
    let range = dtype.integer_range();
    match kind {
        Reduce::Sum | Reduce::Any => 0.0,
        Reduce::Prod | Reduce::All => 1.0,
        Reduce::Mean => f64::NAN,
        Reduce::Max => range.map_or(f64::NEG_INFINITY, |(lowest, _)| lowest as f64),
        Reduce::Min => range.map_or(f64::INFINITY, |(_, highest)| highest as f64),
    }
}

/// The index of the first maximum along an axis, as `dtype`.
pub fn arg_max<'a>(x: Val<'a>, axis: Val<'a>, dtype: DType) -> Val<'a> {
    let op = Op::ArgMax(kernel_index_type(dtype));
    x.binary(op, axis.to_i32()).cast(dtype)
}

/// The index of the first minimum along an axis, as `dtype`.
pub fn arg_min<'a>(x: Val<'a>, axis: Val<'a>, dtype: DType) -> Val<'a> {
    let op = Op::ArgMin(kernel_index_type(dtype));
    x.binary(op, axis.to_i32()).cast(dtype)
}

/// The kernels give their indices only as int32 or int64.
fn kernel_index_type(wanted: DType) -> DType {
    match wanted {
        DType::I64 => DType::I64,
        _ => DType::I32,
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ScanSpec {
    /// Whether each result leaves out the element at its own position.
    pub exclusive: bool,
    /// Whether the scan starts at the end of the axis.
    pub reverse: bool,
}

pub fn cumsum<'a>(x: Val<'a>, axis: Val<'a>, spec: ScanSpec) -> Val<'a> {
    let ScanSpec { exclusive, reverse } = spec;
    x.binary(Op::Cumsum { exclusive, reverse }, axis.to_i32())
}

/// The scan of Hillis and Steele (1986): step `i` multiplies by the element `2^i` places before.
pub fn cumprod(mut x: Val, axis: i64, spec: ScanSpec) -> Result<Val> {
    let axis = x.axis(axis)?;
    let size = x.static_size(axis as i64, "input")?;
    if spec.exclusive {
        x = shift_in_ones(x, axis, 1, spec)?;
    }
    for step in 0..size.next_power_of_two().ilog2() {
        x = x * shift_in_ones(x, axis, 1 << step, spec)?;
    }
    Ok(x)
}

/// Moves the elements by `distance` places in the direction of the scan.
fn shift_in_ones(x: Val, axis: usize, distance: usize, spec: ScanSpec) -> Result<Val> {
    let size = x.static_size(axis as i64, "input")?;
    let after = if spec.reverse { distance } else { 0 };
    let before = distance - after;
    let padded = x.pad_axis(axis, x.cx.size(before), x.cx.size(after), 1)?;
    padded.narrow(axis, after, size)
}
