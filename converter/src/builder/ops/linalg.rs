//! Factorizations, solves and determinants of small matrices, in the last two axes of a tensor.
//!
//! TFLite has no kernels for these, so the steps of each algorithm are written out, with about
//! twenty operators for each row. The algorithms are those of Golub and Van Loan, "Matrix
//! Computations". A singular matrix gives infinities or NaN, where a framework would raise an error.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, ensure};

use super::matmul::{MatMulSpec, matmul};
use super::reduction::arg_max;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::refusal::Refusal;

/// The most rows or columns that an algorithm is written out for.
const MAX_STEPS: usize = 64;

/// The size of an axis of a real matrix, over which an algorithm takes its steps.
fn step_count(matrix: Val, axis: i64) -> Result<usize> {
    matrix.axis(-2)?;
    if matrix.dtype() != DType::F32 {
        let cause = format!("its matrices hold {} values", matrix.dtype());
        return Err(Refusal::unsupported(cause, "use real matrices"));
    }
    match matrix.shape().size(axis) {
        Some(size @ 1..=MAX_STEPS) => Ok(size),
        _ => Err(Refusal::unsupported(
            format!(
                "its matrices have the shape {}, but need a static size from 1 to {MAX_STEPS}",
                matrix.shape()
            ),
            "fix the size with --input-node NAME=SHAPE, or do this step in your application",
        )),
    }
}

/// The number of rows of a square matrix.
fn order(matrix: Val) -> Result<usize> {
    let size = step_count(matrix, -1)?;
    ensure!(
        matrix.shape().size(-2).is_none_or(|rows| rows == size),
        "its matrices of shape {} are not square",
        matrix.shape()
    );
    Ok(size)
}

/// Merges all axes before the matrices into one.
fn merge_batch(x: Val) -> Result<Val> {
    let sizes = x.sizes()?;
    let batch = x.cx.product(&sizes[..x.axis(-2)?]);
    Ok(x.reshape_to(&[batch, x.size(-2), x.size(-1)]))
}

/// Splits the first axis of `x` into the axes that come before the matrices of `like`.
fn split_batch<'a>(x: Val<'a>, like: Val<'a>) -> Result<Val<'a>> {
    let mut sizes = like.sizes()?;
    sizes.truncate(like.axis(-2)?);
    sizes.extend(x.sizes()?.into_iter().skip(1));
    Ok(x.reshape_to(&sizes))
}

/// An identity matrix for each matrix of `like`, with as many rows.
fn identities(like: Val, size: usize) -> Result<Val> {
    let cx = like.cx;
    let mut sizes = like.sizes()?;
    sizes[like.axis(-1)?] = cx.size(size);
    let identity = cx.matrix([size, size], |row, column| f64::from(row == column));
    Ok(identity.binary(Op::BroadcastTo, cx.vector(&sizes)))
}

/// The factorization `P A = L U`.
pub struct Lu<'a> {
    /// `U` on and above the diagonal, and `L` below it. The diagonal of `L` is 1.
    pub factors: Val<'a>,
    /// For each row of `P A`, its row in `A`, as int32.
    pub permutation: Val<'a>,
    /// The determinant of `P`.
    sign: Val<'a>,
}

/// Gaussian elimination with partial pivoting, on `[batch, size, columns]`. Columns past `size` are
/// right-hand sides `B`, and become `L^-1 P B`.
fn eliminate(mut matrix: Val, size: usize) -> Result<Lu> {
    let cx = matrix.cx;
    let batch = matrix.size(0);
    let rows = cx.size(size).iota();
    let mut permutation = rows.binary(Op::BroadcastTo, cx.vector(&[batch, cx.size(size)]));
    let mut sign = cx.op(Op::Fill, &[cx.vector(&[batch, cx.int(1)]), cx.float(1.0)]);
    for step in 0..size - 1 {
        // The row with the largest element in this column changes places with the current row.
        let candidates = matrix.narrow(2, step, 1)?.narrow(1, step, size - step)?;
        let best = arg_max(candidates.abs(), cx.int(1), DType::I32) + step;
        let others = rows.when(rows.not_equal(best), step);
        let swap = best.when(rows.equal(step), others);
        matrix = matrix.gather_in_rows(swap);
        permutation = permutation.gather_in_rows(swap);
        sign = sign.when(best.equal(step), -sign);

        // Below a pivot of zero there are only zeros. They stay, so that the determinant is zero.
        let pivot_row = matrix.narrow(1, step, 1)?;
        let pivot = pivot_row.narrow(2, step, 1)?;
        let ratios = matrix.narrow(2, step, 1)? / pivot.when(pivot.not_equal(0), 1);
        let is_below = rows.expand_dims(1).greater(step);
        let columns = matrix.indices_along(2)?;
        let multiples = ratios.when(is_below, 0) * pivot_row.when(columns.greater(step), 0);
        matrix = ratios.when(is_below & columns.equal(step), matrix - multiples);
    }
    Ok(Lu {
        factors: matrix,
        permutation,
        sign: sign.flatten(),
    })
}

pub fn lu(a: Val) -> Result<Lu> {
    let size = order(a)?;
    let merged = eliminate(merge_batch(a)?, size)?;
    Ok(Lu {
        factors: split_batch(merged.factors, a)?,
        permutation: split_batch(merged.permutation, a)?,
        sign: split_batch(merged.sign, a)?,
    })
}

/// The `X` for which `A X = B`. Both have the same batch axes.
pub fn solve<'a>(a: Val<'a>, b: Val<'a>) -> Result<Val<'a>> {
    let size = order(a)?;
    let augmented = a.cx.concat(&[merge_batch(a)?, merge_batch(b)?], 2);
    let reduced = eliminate(augmented, size)?.factors;
    let upper = reduced.narrow(2, 0, size)?;
    let right_sides = reduced.narrow(2, size, b.size(-1))?;
    split_batch(triangular_solve(upper, right_sides, Triangle::Upper)?, b)
}

pub fn inverse(a: Val) -> Result<Val> {
    solve(a, identities(a, order(a)?)?)
}

/// Numbers whose product along the last axis is the determinant.
fn determinant_factors(a: Val) -> Result<Val> {
    let size = order(a)?;
    let lu = lu(a)?;
    let positions = a.cx.size(size).iota() * (size + 1);
    let last_axis = a.axis(-2)? as i32;
    let diagonal = lu.factors.flatten_last(2)?.gather(positions, last_axis);
    Ok(a.cx.concat(&[diagonal, lu.sign.expand_dims(-1)], last_axis))
}

pub fn determinant(a: Val) -> Result<Val> {
    Ok(determinant_factors(a)?.reduce(Reduce::Prod, &[a.axis(-2)?]))
}

/// A determinant in a form that does not overflow.
pub struct LogDeterminant<'a> {
    pub sign: Val<'a>,
    pub log_magnitude: Val<'a>,
}

pub fn log_determinant(a: Val) -> Result<LogDeterminant> {
    let factors = determinant_factors(a)?;
    let last_axis = [a.axis(-2)?];
    Ok(LogDeterminant {
        sign: factors.sign().reduce(Reduce::Prod, &last_axis),
        log_magnitude: factors.abs().log().reduce(Reduce::Sum, &last_axis),
    })
}

/// The part of a matrix that is read. It includes the diagonal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Triangle {
    Lower,
    Upper,
}

/// The `X` for which `A X = B`, by forward or back substitution. The batch axes are broadcast.
pub fn triangular_solve<'a>(a: Val<'a>, mut b: Val<'a>, triangle: Triangle) -> Result<Val<'a>> {
    let size = order(a)?;
    let row_axis = a.axis(-2)?;
    let mut solved_rows = Vec::new();
    for remaining in (0..size).rev() {
        // `b` holds the rows that are not solved yet, and the next is its first or its last.
        let is_lower = triangle == Triangle::Lower;
        let row = if is_lower {
            size - 1 - remaining
        } else {
            remaining
        };
        let column = a.narrow(row_axis + 1, row, 1)?;
        let next = b.narrow(b.axis(-2)?, if is_lower { 0 } else { remaining }, 1)?;
        let solved = next / column.narrow(row_axis, row, 1)?;
        solved_rows.push(solved);
        if remaining > 0 {
            let rest = b.narrow(b.axis(-2)?, usize::from(is_lower), remaining)?;
            let first_row = if is_lower { row + 1 } else { 0 };
            b = rest - column.narrow(row_axis, first_row, remaining)? * solved;
        }
    }
    if triangle == Triangle::Upper {
        solved_rows.reverse();
    }
    Ok(a.cx.concat(&solved_rows, -2))
}

/// The lower triangular `L` for which `L L' = A`. Only the lower triangle of `A` is read.
pub fn cholesky(a: Val) -> Result<Val> {
    let cx = a.cx;
    let size = order(a)?;
    let mut rest = merge_batch(a)?;
    let mut columns = Vec::new();
    for step in 0..size {
        let first_column = rest.narrow(2, 0, 1)?;
        let column = first_column / first_column.narrow(1, 0, 1)?.sqrt();
        columns.push(column.pad_axis(1, cx.size(step), cx.int(0), 0)?);
        let remaining = size - 1 - step;
        if remaining > 0 {
            let below = column.narrow(1, 1, remaining)?;
            let block = rest.narrow(1, 1, remaining)?.narrow(2, 1, remaining)?;
            rest = block - below * below.transpose_matrices()?;
        }
    }
    split_batch(cx.concat(&columns, 2), a)
}

/// The `X` that minimizes `|A X - B|^2 + regularizer * |X|^2`, from the normal equations. `A` must
/// have full rank unless the regularizer is positive.
pub fn least_squares<'a>(a: Val<'a>, b: Val<'a>, regularizer: Val<'a>) -> Result<Val<'a>> {
    let transposed = a.transpose_matrices()?;
    let plain = MatMulSpec::default();
    if a.static_size(-2, "matrix")? >= a.static_size(-1, "matrix")? {
        let gram = matmul(transposed, a, plain)?;
        let damped = gram + identities(gram, order(gram)?)? * regularizer;
        return solve(damped, matmul(transposed, b, plain)?);
    }
    // With fewer equations than unknowns, this gives the solution of the least norm.
    let gram = matmul(a, transposed, plain)?;
    let damped = gram + identities(gram, order(gram)?)? * regularizer;
    matmul(transposed, solve(damped, b)?, plain)
}

/// The factorization `A = Q R`, with an orthogonal `Q` and an upper triangular `R`.
pub struct Qr<'a> {
    pub q: Val<'a>,
    pub r: Val<'a>,
}

/// Householder's method, with the signs that LAPACK and Eigen choose. Unless `full` is set, `Q` has
/// no more columns than `A`.
pub fn qr(a: Val, full: bool) -> Result<Qr> {
    let row_count = step_count(a, -2)?;
    let column_count = step_count(a, -1)?;
    let merged = merge_batch(a)?;
    let rows = merged.indices_along(1)?;

    // The reflections turn `[A, I]` into `[R, Q']`.
    let mut matrix = a.cx.concat(&[merged, identities(merged, row_count)?], 2);
    for step in 0..column_count.min(row_count - 1) {
        let column = matrix.narrow(2, step, 1)?;
        let head = column.narrow(1, step, 1)?;
        let tail = column.when(rows.greater(step), 0);
        let tail_power = (tail * tail).reduce_with(Reduce::Sum, &[1], true);
        let norm = (head * head + tail_power).sqrt();
        let new_head = head + norm.when(head.greater_equal(0), -norm);
        let normal = new_head.when(rows.equal(step), tail);

        // A column that has only zeros below its head is not reflected.
        let is_reflected = tail_power.greater(f32::MIN_POSITIVE);
        let power = (new_head * new_head + tail_power).when(is_reflected, 1);
        let projections = (normal * matrix).reduce_with(Reduce::Sum, &[1], true);
        matrix = matrix - normal * (2.0 / power).when(is_reflected, 0) * projections;
    }

    let kept_rows = if full {
        row_count
    } else {
        row_count.min(column_count)
    };
    let matrix = matrix.narrow(1, 0, kept_rows)?;
    let r = matrix.narrow(2, 0, column_count)?;
    let r = r.when(r.indices_along(1)?.less_equal(r.indices_along(2)?), 0);
    let q = matrix
        .narrow(2, column_count, row_count)?
        .transpose_matrices()?;
    Ok(Qr {
        q: split_batch(q, a)?,
        r: split_batch(r, a)?,
    })
}

/// The cross product of the 3-vectors in the last axis.
pub fn cross<'a>(a: Val<'a>, b: Val<'a>) -> Result<Val<'a>> {
    let axis = a.axis(-1)? as i32;
    let next = a.cx.ints(&[1, 2, 0]);
    let previous = a.cx.ints(&[2, 0, 1]);
    let forward = a.gather(next, axis) * b.gather(previous, axis);
    Ok(forward - a.gather(previous, axis) * b.gather(next, axis))
}
