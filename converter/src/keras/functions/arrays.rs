//! NumPy's ways to join, cut, turn and build arrays.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::Reduce;
use tflc_ir::{Op, ensure};

use super::movement::split_along;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::arithmetic;
use crate::builder::ops::diagonals::{Band, MatrixSize, from_diagonals, take_diagonals};
use crate::builder::ops::movement::reverse;
use crate::keras::call::{Call, Masked, unmasked};
use crate::keras::lowering::{Lowering, many, one};

const SPLIT: &str = "x parts|indices_or_sections";

pub const TABLE: &[Lowering] = &[
    one("ops.Vstack", |call| join(call, 0, &[0, 0])),
    one("ops.ColumnStack", |call| join(call, 1, &[0, 1])),
    one("ops.Dstack", |call| join(call, 2, &[0, 0, 2])),
    many("ops.Vsplit", |call| split_along(call, 0)).takes(SPLIT),
    many("ops.Hsplit", |call| {
        split_along(call, i32::from(call.input().rank()? > 1))
    })
    .takes(SPLIT),
    many("ops.Dsplit", |call| split_along(call, 2)).takes(SPLIT),
    many("ops.ArraySplit", split_unevenly).takes(SPLIT),
    one("ops.Rot90", rotate),
    one("ops.Diag", |call| {
        let x = call.input();
        if x.rank()? == 1 {
            return diagonal_matrix(call, x);
        }
        take_diagonals(x, &band(call)?, None)
    }),
    one("ops.Diagflat", |call| {
        diagonal_matrix(call, call.input().flatten())
    }),
    many("ops.Meshgrid", mesh_grid).takes("*x"),
    one("ops.Kron", kronecker_product).takes("x y"),
    one("ops.Vander", |call| {
        let x = call.input();
        let count = call.optional_tensor("N").unwrap_or(x.size(0));
        let mut powers = count.iota();
        if !call.get("increasing", false) {
            powers = count - 1 - powers;
        }
        Ok(arithmetic::pow(x.expand_dims(-1), powers.cast(x.dtype())))
    }),
    one("ops.Trapezoid", trapezoid).takes("x|y points|x"),
];

/// Concatenates along `axis`. A part whose rank is too low gets the axis `new_axes[rank]`.
fn join<'a>(call: Call<'a>, axis: i32, new_axes: &[i32]) -> Result<Val<'a>> {
    let mut parts = call.tensors("x");
    for part in &mut parts {
        for &new_axis in new_axes.iter().skip(part.rank()?) {
            *part = part.expand_dims(new_axis);
        }
    }
    Ok(call.cx.concat(&parts, axis))
}

/// The first parts are longer by one.
fn split_unevenly(call: Call) -> Result<Vec<Masked>> {
    let x = call.input();
    let axis = x.axis(call.get("axis", 0))?;
    if call.json("parts").is_array() {
        return split_along(call, axis as i32);
    }
    let count = call.positive("parts")?;
    ensure!(count <= MAX_UNROLLED_STEPS, "{count} parts are too many");
    let size = x.size(axis as i32);
    let mut start = call.cx.int(0);
    let mut parts = Vec::new();
    for index in 0..count {
        let length = (size + (count - 1 - index)).floor_div(count);
        parts.push(x.narrow(axis, start, length)?);
        start = start + length;
    }
    Ok(unmasked(parts))
}

/// Turns by `k` right angles, from the first axis towards the second.
fn rotate(call: Call) -> Result<Val> {
    let x = call.input();
    let [first, second] = call.get("axes", vec![0i64, 1])[..] else {
        return Err(call.unsupported_value("axes"));
    };
    let first = x.axis(first)?;
    let second = x.axis(second)?;
    let mut swapped = Vec::from_iter(0..x.rank()?);
    swapped.swap(first, second);
    Ok(match call.get("k", 1i32).rem_euclid(4) {
        0 => x,
        1 => reverse(x, call.cx.sizes(&[second]))?.transpose(&swapped),
        2 => reverse(x, call.cx.sizes(&[first, second]))?,
        _ => reverse(x, call.cx.sizes(&[first]))?.transpose(&swapped),
    })
}

fn band(call: Call) -> Result<Band> {
    let offset = call.get("k", 0);
    Band::new(offset, offset)
}

fn diagonal_matrix<'a>(call: Call<'a>, vector: Val<'a>) -> Result<Val<'a>> {
    let square = MatrixSize {
        rows: call.cx.int(-1),
        columns: call.cx.int(-1),
    };
    from_diagonals(vector, &band(call)?, square, vector.scalar(0.0))
}

/// With `xy` indexing, the first two vectors change axes.
fn mesh_grid(call: Call) -> Result<Vec<Masked>> {
    let vectors = call.tensors("x");
    let mut axes = Vec::from_iter(0..vectors.len());
    if call.choice("indexing", &["xy", "ij"])? == "xy" && axes.len() > 1 {
        axes.swap(0, 1);
    }
    let sizes = Vec::from_iter(axes.iter().map(|&axis| vectors[axis].element_count()));
    let shape = call.cx.vector(&sizes);
    let mut grids = Vec::new();
    for (vector, &axis) in vectors.iter().zip(&axes) {
        let line = vector.flatten().along_axis(axis, axes.len());
        grids.push(line.binary(Op::BroadcastTo, shape));
    }
    Ok(unmasked(grids))
}

fn kronecker_product(call: Call) -> Result<Val> {
    let [a, b] = call.pair("x", "y");
    let one = call.cx.int(1);
    let rank = a.rank()?.max(b.rank()?);
    let a_sizes = [vec![one; rank - a.rank()?], a.sizes()?].concat();
    let b_sizes = [vec![one; rank - b.rank()?], b.sizes()?].concat();
    let mut outer = Vec::new();
    let mut inner = Vec::new();
    let mut sizes = Vec::new();
    for (a_size, b_size) in a_sizes.into_iter().zip(b_sizes) {
        outer.extend([a_size, one]);
        inner.extend([one, b_size]);
        sizes.push(a_size * b_size);
    }
    Ok((a.reshape_to(&outer) * b.reshape_to(&inner)).reshape_to(&sizes))
}

fn trapezoid(call: Call) -> Result<Val> {
    let y = call.floats();
    let axis = y.axis(call.get("axis", -1))?;
    let steps = y.size(axis as i32) - 1;
    let sums = y.narrow(axis, 0, steps)? + y.narrow(axis, 1, steps)?;
    Ok(sums.reduce(Reduce::Sum, &[axis]) * (call.get("dx", 1.0f32) / 2.0))
}
