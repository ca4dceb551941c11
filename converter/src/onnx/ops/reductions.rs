//! Reductions, scans and rankings along axes.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op};

use super::Node;
use super::integers::to_int32;
use super::lowering::{Lowering, many, one};
use super::movement::move_axis;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::arithmetic::{bitwise_not, pow, square};
use crate::builder::ops::reduction::{self, ReduceSpec, ScanSpec};
use crate::builder::ops::search;

pub const TABLE: &[Lowering] = &[
    one("ReduceSum", |node| reduce(node, node.input(0), Reduce::Sum)),
    one("ReduceMean", |node| {
        reduce(node, node.input(0), Reduce::Mean)
    }),
    one("ReduceProd", |node| {
        reduce(node, node.input(0), Reduce::Prod)
    }),
    one("ReduceMax", |node| reduce(node, node.input(0), Reduce::Max)),
    one("ReduceMin", |node| reduce(node, node.input(0), Reduce::Min)),
    one("ReduceL1", |node| {
        reduce(node, node.input(0).abs(), Reduce::Sum)
    }),
    one("ReduceSumSquare", sum_of_squares),
    one("ReduceL2", |node| {
        Ok(in_floats(sum_of_squares(node)?, Val::sqrt))
    }),
    one("ReduceLogSum", log_sum),
    one("ReduceLogSumExp", log_sum_exp),
    one("ArgMax ArgMin", arg_extreme),
    one("CumSum CumProd", scan),
    many("TopK", top_k),
];

/// `|x|^p`, a term of the p-norm.
pub fn power_of_magnitude(x: Val, p: usize) -> Val {
    match p {
        2 => x.square(),
        _ => pow(x.abs(), x.scalar(p as f64)),
    }
}

/// The p-th root.
pub fn root(x: Val, p: usize) -> Val {
    pow(x, x.scalar(1.0 / p as f64))
}

fn in_floats<'a>(x: Val<'a>, function: fn(Val<'a>) -> Val<'a>) -> Val<'a> {
    function(x.to_f32()).cast(x.dtype())
}

/// The axes that the node reduces. Listing none means all, unless the node says otherwise.
fn reduced_axes(node: Node) -> Result<Val> {
    let keeps_all = node.attr("noop_with_empty_axes", false);
    match node.ints_or_input("axes", 1) {
        Some(axes) if axes.shape().elements() != Some(0) => Ok(to_int32(axes).flatten()),
        _ if keeps_all => Ok(node.cx.ints(&[])),
        _ => Ok(node.cx.size(node.input(0).rank()?).iota()),
    }
}

fn reduce<'a>(node: Node<'a>, x: Val<'a>, kind: Reduce) -> Result<Val<'a>> {
    let kind = match (kind, x.dtype()) {
        (Reduce::Max, DType::Bool) => Reduce::Any,
        (Reduce::Min, DType::Bool) => Reduce::All,
        _ => kind,
    };
    let keep_dims = node.attr("keepdims", true);
    reduction::reduce(x, reduced_axes(node)?, ReduceSpec { kind, keep_dims })
}

fn sum_of_squares(node: Node) -> Result<Val> {
    reduce(node, square(node.input(0)), Reduce::Sum)
}

fn log_sum(node: Node) -> Result<Val> {
    Ok(in_floats(
        reduce(node, node.input(0), Reduce::Sum)?,
        Val::log,
    ))
}

/// The maximum is taken out of the exponentials, so that they cannot overflow.
fn log_sum_exp(node: Node) -> Result<Val> {
    let x = node.input(0).to_f32();
    let spec = ReduceSpec {
        kind: Reduce::Max,
        keep_dims: true,
    };
    // An infinite maximum would give NaN when it is subtracted from itself.
    let shift = reduction::reduce(x, reduced_axes(node)?, spec)?.clamp(f32::MIN, f32::MAX);
    let sum = reduce(node, (x - shift).exp(), Reduce::Sum)?;
    Ok((sum.log() + shift.reshape_like(sum)).cast(node.input(0).dtype()))
}

fn arg_extreme(node: Node) -> Result<Val> {
    let x = node.input(0);
    let axis = x.axis(node.attr("axis", 0))?;
    let find = match node.op {
        "ArgMax" => reduction::arg_max,
        _ => reduction::arg_min,
    };
    let mut index = if node.attr("select_last_index", false) {
        let reversed = x.binary(Op::Reverse, node.cx.sizes(&[axis]));
        x.size(axis as i32) - 1 - find(reversed, node.cx.size(axis), DType::I32)
    } else {
        find(x, node.cx.size(axis), DType::I32)
    };
    if node.attr("keepdims", true) {
        index = index.expand_dims(axis as i32);
    }
    Ok(index.cast(DType::I64))
}

fn scan(node: Node) -> Result<Val> {
    let [x, axis] = node.inputs();
    let spec = ScanSpec {
        exclusive: node.attr("exclusive", false),
        reverse: node.attr("reverse", false),
    };
    if node.op == "CumProd" {
        return reduction::cumprod(x, axis.int("axis")?, spec);
    }
    Ok(reduction::cumsum(x, to_int32(axis).reshape(&[]), spec))
}

fn top_k(node: Node) -> Result<Vec<Val>> {
    // The results are always sorted, which is one of the orders that `sorted = 0` allows.
    node.ignore(&["sorted"]);
    let axis = node.attr("axis", -1);
    let k = match node.optional("k") {
        Some(k) => node.cx.size(k),
        None => to_int32(node.input(1)).reshape(&[]),
    };
    let takes_largest = node.attr("largest", true);
    let rows = move_axis(node.input(0), axis, -1)?;
    let found = search::top_k(
        if takes_largest {
            rows
        } else {
            reverse_order(rows)
        },
        k,
    )?;
    let values = if takes_largest {
        found.values
    } else {
        reverse_order(found.values)
    };
    let indices = move_axis(found.indices, -1, axis)?;
    Ok(vec![move_axis(values, -1, axis)?, indices.cast(DType::I64)])
}

/// Makes the smallest number the largest, and is its own inverse. Negating the lowest integer would
/// overflow.
pub fn reverse_order(x: Val) -> Val {
    if x.dtype().is_float() {
        -x
    } else {
        bitwise_not(x)
    }
}
