//! Operators that read or change a shape, or that make a tensor from one.

use tflc_ir::infer::Entry;
use tflc_ir::shape::resolve_axis;
use tflc_ir::{DType, Op, ensure};

use super::Node;
use super::integers::{
    axis_positions, elements, is_never_negative, to_int32, without_widening, wrap_negative,
};
use super::lowering::{Lowering, one, unary};
use super::movement::flatten_at;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::range::{self, Precision};

/// Shape and Size give int32, which the walk casts to int64.
pub const TABLE: &[Lowering] = &[
    one("Shape", shape),
    unary("Size", |x| x.element_count()),
    one("Reshape", reshape),
    one("Flatten", flatten),
    one("Squeeze", squeeze),
    one("Unsqueeze", unsqueeze),
    one("Expand", expand),
    one("Range", range),
    one("EyeLike", eye_like),
    one("OneHot", one_hot),
    one("RandomUniform RandomUniformLike", random_uniform),
    one("RandomNormal RandomNormalLike", random_normal),
    one("Bernoulli", bernoulli),
];

fn shape(node: Node) -> Result<Val> {
    let x = node.input(0);
    let bounds = [node.optional("start"), node.optional::<i64>("end")];
    if bounds == [None; 2] {
        return Ok(x.shape_vector());
    }
    let rank = x.rank()? as i64;
    let bounds = [bounds[0].unwrap_or(0), bounds[1].unwrap_or(rank)];
    let [start, end] = bounds.map(|at| if at < 0 { at + rank } else { at }.clamp(0, rank));
    x.shape_vector().narrow(0, start, (end - start).max(0))
}

/// A size of 0 copies the input's size on that axis, unless the node allows zeros.
fn reshape(node: Node) -> Result<Val> {
    let [x, shape] = node.inputs();
    let allows_zero = node.attr("allowzero", false);
    let whole = to_int32(shape).flatten();
    let entries = shape.entries().unwrap_or_default();
    // A size that is computed from other sizes is 0 only if the tensor is empty.
    let is_data = shape.constant().is_none() && without_widening(shape).dtype() == DType::I64;
    let has_unknown = entries.is_empty() || entries.contains(&Entry::Unknown);
    let may_copy = entries.contains(&Entry::Known(0)) || (is_data && has_unknown);
    if allows_zero || !may_copy {
        return Ok(x.binary(Op::Reshape, whole));
    }
    let mut sizes = elements(shape, "shape")?;
    for (size, own) in sizes.iter_mut().zip(x.sizes()?) {
        match size.uniform() {
            Some(0.0) => *size = own,
            None if is_data && size.entries().is_none() => *size = own.when(size.equal(0), *size),
            _ => {}
        }
    }
    Ok(x.reshape_to(&sizes))
}

fn flatten(node: Node) -> Result<Val> {
    let x = node.input(0);
    let axis = node.attr("axis", 1i64);
    let rank = x.rank()?;
    flatten_at(
        x,
        if axis == rank as i64 {
            rank
        } else {
            x.axis(axis)?
        },
    )
}

fn squeeze(node: Node) -> Result<Val> {
    let x = node.input(0);
    let axes = node.ints_or_input("axes", 1);
    let Some(axes) = axes.filter(|axes| axes.shape().elements() != Some(0)) else {
        return Ok(x.squeeze(Vec::new()));
    };
    let positions = axis_positions(axes, x.rank()?)?;
    Ok(x.squeeze(positions.iter().map(|&axis| axis as i32).collect()))
}

fn unsqueeze(node: Node) -> Result<Val> {
    let mut x = node.input(0);
    let axes = node.ints_or_required_input("axes", 1);
    let mut positions = axis_positions(axes, x.rank()? + axes.length("axes")?)?;
    positions.sort_unstable();
    for position in positions {
        x = x.expand_dims(position as i32);
    }
    Ok(x)
}

/// The input and the shape are broadcast against each other, so a size of 1 keeps the input's.
fn expand(node: Node) -> Result<Val> {
    let [x, shape] = node.inputs();
    let wanted = elements(shape, "shape")?;
    let own = x.sizes()?;
    let mut sizes = vec![node.cx.int(1); own.len().saturating_sub(wanted.len())];
    sizes.extend(wanted);
    for (size, &own) in sizes.iter_mut().rev().zip(own.iter().rev()) {
        let is_same_size = own.entries().is_some() && own.entries() == size.entries();
        *size = match (own.uniform(), size.uniform()) {
            (_, Some(1.0)) => own,
            (Some(1.0), _) | (_, Some(_)) => *size,
            (Some(_), None) => own,
            (None, None) if is_same_size => own,
            (None, None) => own.when(size.equal(1), *size),
        };
    }
    Ok(x.binary(Op::BroadcastTo, node.cx.vector(&sizes)))
}

fn range(node: Node) -> Result<Val> {
    node.ignore(&["stash_type"]);
    let [start, limit, step] = node.inputs().map(|operand| operand.reshape(&[]));
    // ONNX gives no elements where the steps lead away from the limit, and LiteRT gives an error.
    let counts_up_to_size = start.uniform() == Some(0.0) && is_never_negative(limit);
    let limit = match step.uniform() {
        Some(step) if step > 0.0 && counts_up_to_size => limit,
        Some(step) if step > 0.0 => limit.max(start),
        Some(_) => limit.min(start),
        None => limit.max(start).when(step.greater(0), limit.min(start)),
    };
    range::range(start, limit, step, Precision::Float32)
}

fn eye_like(node: Node) -> Result<Val> {
    let x = node.input(0);
    ensure!(x.rank()? == 2, "its input must be a matrix");
    let diagonal = x.indices_along(0)? + node.attr("k", 0i32);
    let ones = diagonal.equal(x.indices_along(1)?);
    Ok(ones.cast(node.attr("dtype", x.dtype())))
}

fn one_hot(node: Node) -> Result<Val> {
    let [indices, depth, values] = node.inputs();
    let depth = to_int32(depth).reshape(&[]);
    // An index below `-depth` stays negative, and so matches no class.
    let indices = wrap_negative(indices, depth);
    let op = Op::OneHot {
        axis: resolve_axis(node.attr("axis", -1), indices.rank()? + 1)? as i32,
    };
    let operands = [indices, depth, values.element(1), values.element(0)];
    Ok(node.cx.op(op, &operands))
}

/// The seeds of TFLite's generator, for which two zeros mean "random".
fn seeds(node: Node) -> [i64; 2] {
    match node.optional::<f32>("seed") {
        Some(seed) => [seed.to_bits().into(), 1],
        None => [0; 2],
    }
}

fn random_shape(node: Node) -> Result<Val> {
    ensure!(
        node.attr("dtype", DType::F32) == DType::F32,
        "it can only draw floats"
    );
    if node.op.ends_with("Like") {
        return Ok(node.input(0).shape_vector());
    }
    Ok(node.cx.sizes(&node.required::<Vec<usize>>("shape")?))
}

fn random_uniform(node: Node) -> Result<Val> {
    let low = node.attr("low", 0.0f32);
    let unit = random_shape(node)?.unary(Op::RandomUniform { seeds: seeds(node) });
    Ok(unit * (node.attr("high", 1.0f32) - low) + low)
}

fn random_normal(node: Node) -> Result<Val> {
    let standard = random_shape(node)?.unary(Op::RandomStandardNormal { seeds: seeds(node) });
    Ok(standard * node.attr("scale", 1.0f32) + node.attr("mean", 0.0f32))
}

fn bernoulli(node: Node) -> Result<Val> {
    let probabilities = node.input(0);
    let shape = probabilities.shape_vector();
    let unit = shape.unary(Op::RandomUniform { seeds: seeds(node) });
    Ok(unit
        .less(probabilities)
        .cast(node.attr("dtype", DType::F32)))
}
