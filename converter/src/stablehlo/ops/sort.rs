//! Sorting and top-k, which both use TOPK_V2. That kernel keeps equal elements in their order.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, ensure};

use super::Lower::Many;
use super::body::Body;
use super::{Lowering, Node, row};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::search;
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    row("sort", Many(sort)),
    row("@chlo.top_k @mhlo.topk @TopK", Many(static_top_k)),
    row(
        "@stablehlo.dynamic_top_k",
        Many(|node| top_k(node, node.input(1), Order::Descending)),
    ),
    row(
        "@ApproxTopK @stablehlo.dynamic_approx_top_k",
        Many(approximate_top_k),
    ),
];

/// The most keys that a comparator is searched for.
const MAX_KEYS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Ascending,
    Descending,
}

/// A comparator that orders by its first operands: by the first, and then by the next on a tie.
struct Keys {
    count: usize,
    order: Order,
}

impl Keys {
    /// The comparator's arguments are two elements of the first operand, two of the next and so on.
    fn of(body: &Body, operand_count: usize) -> Option<Self> {
        let most_keys = operand_count.min(MAX_KEYS);
        // JAX gives all zeros one sign, and all NaNs one payload, before it compares them.
        let mut formula = body.formula(0);
        for argument in 0..2 * most_keys {
            let x = format!("${argument}");
            let canonical = format!("select(NotEqual({x},{x}),NaN,select(Equal({x},0),0,{x}))");
            formula = formula.replace(&canonical, &x);
        }
        for (order, comparison) in [(Order::Ascending, "Less"), (Order::Descending, "Greater")] {
            for count in 1..=most_keys {
                if formula == lexicographic(comparison, 0, count) {
                    return Some(Self { count, order });
                }
            }
        }
        None
    }
}

/// The formula that compares by the keys from `first` up to `count`.
fn lexicographic(comparison: &str, first: usize, count: usize) -> String {
    let pair = format!("(${},${})", 2 * first, 2 * first + 1);
    if first + 1 == count {
        return format!("{comparison}{pair}");
    }
    let on_tie = lexicographic(comparison, first + 1, count);
    format!("or({comparison}{pair},and(Equal{pair},{on_tie}))")
}

fn sort<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let axis = node.axis("dimension", node.input(0))?;
    let body = Body::of(node)?;
    let mut values = Vec::new();
    for x in node.all_inputs() {
        values.push(swap_with_last(x, axis)?);
    }
    let size = values[0].size(-1);
    let mut is_iota: Vec<_> = node
        .operands
        .iter()
        .map(|x| x.iota_axis == Some(axis))
        .collect();

    match Keys::of(&body, values.len()) {
        // Each pass is stable, so sorting by the last key first leaves the first key in charge.
        Some(keys) => {
            for key in (0..keys.count).rev() {
                let found = best(values[key], size, keys.order)?;
                values = reordered(&values, &is_iota, found.indices)?;
                values[key] = found.values;
                is_iota.fill(false);
            }
        }
        None => {
            let indices = best(ranks(&values, &body)?, size, Order::Ascending)?.indices;
            values = reordered(&values, &is_iota, indices)?;
        }
    }
    values
        .into_iter()
        .map(|x| swap_with_last(x, axis))
        .collect()
}

fn swap_with_last(x: Val, axis: usize) -> Result<Val> {
    let mut order = Vec::from_iter(0..x.rank()?);
    order.swap(x.axis(axis as i64)?, x.axis(-1)?);
    Ok(x.transpose(&order))
}

/// Takes the elements at `indices` from the last axis of each tensor.
fn reordered<'a>(values: &[Val<'a>], is_iota: &[bool], indices: Val<'a>) -> Result<Vec<Val<'a>>> {
    let axis = indices.axis(-1)? as i32;
    let op = Op::Gather {
        axis,
        batch_dims: axis,
    };
    let mut results = Vec::new();
    for (&x, &is_iota) in values.iter().zip(is_iota) {
        results.push(if is_iota {
            indices.cast(x.dtype())
        } else {
            x.binary(op.clone(), indices)
        });
    }
    Ok(results)
}

/// For any comparator, how many elements precede each one. This compares all pairs.
fn ranks<'a>(values: &[Val<'a>], body: &Body<'a>) -> Result<Val<'a>> {
    let mut arguments = Vec::new();
    for x in values {
        arguments.extend([x.expand_dims(-2), x.expand_dims(-1)]);
    }
    let results = body.apply(&arguments)?;
    ensure!(results.len() == 1, "its comparator needs one result");
    // Adding zeros gives the result its full shape, even if the comparator ignores an argument.
    let size = values[0].size(-1);
    let zeros = size
        .cx
        .vector(&[size, size])
        .binary(Op::Fill, size.cx.int(0));
    let precedes = results[0].to_i32() + zeros;
    Ok(precedes.reduce(Reduce::Sum, &[precedes.axis(-1)?]))
}

/// The first `k` elements of the last axis in this order.
fn best<'a>(x: Val<'a>, k: Val<'a>, order: Order) -> Result<search::Found<'a>> {
    let keys = match x.dtype() {
        DType::Bool | DType::I8 | DType::U8 | DType::I16 | DType::U16 => x.to_i32(),
        DType::U32 => x.cast(DType::I64),
        _ => x,
    };
    let mut found = search::top_k(mirrored(keys, order), k.to_i32())?;
    found.values = mirrored(found.values, order).cast(x.dtype());
    Ok(found)
}

/// Reverses the order of numbers, if they are wanted in ascending order. It is its own inverse.
fn mirrored(x: Val, order: Order) -> Val {
    match order {
        Order::Descending => x,
        // Negation would overflow for the lowest integer.
        Order::Ascending if x.dtype().is_integer() => -1.0 - x,
        Order::Ascending => -x,
    }
}

fn static_top_k<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let order = if node.flag("largest", true)? {
        Order::Descending
    } else {
        Order::Ascending
    };
    top_k(node, node.cx.size(node.size("k")?), order)
}

fn top_k<'a>(node: &Node<'a>, k: Val<'a>, order: Order) -> Result<Vec<Val<'a>>> {
    let found = best(node.input(0), k, order)?;
    Ok(vec![
        found.values,
        found.indices.cast(node.result_dtype(1)?),
    ])
}

/// The exact result is the best approximation, and is what XLA gives on a CPU. The operands are
/// the values, their indices, an initial value for each, and perhaps `k`.
fn approximate_top_k<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    node.ignore(&["aggregate_to_topk", "is_fallback", "recall_target"]);
    node.ignore(&["reduction_input_size_override", "top_k"]);
    let [x, indices] = node.inputs();
    let axis = node.axis("reduction_dim", x)?;
    let Some(Keys { count: 1, order }) = Keys::of(&Body::of(node)?, 2) else {
        return Err(Refusal::unsupported_without_help(
            "has a comparator of its own",
        ));
    };
    let k = match node.result_type(0)?.shape.size(axis as i64) {
        Some(k) => node.cx.size(k),
        None => node.input(4),
    };
    let found = best(swap_with_last(x, axis)?, k, order)?;
    let is_iota = node.operand(1).iota_axis == Some(axis);
    let indices = reordered(&[swap_with_last(indices, axis)?], &[is_iota], found.indices)?[0];
    Ok(vec![
        swap_with_last(found.values, axis)?,
        swap_with_last(indices, axis)?,
    ])
}
