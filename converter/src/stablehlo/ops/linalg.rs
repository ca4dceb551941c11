//! Factorizations and solves of small real matrices, as operators and as JAX's calls of LAPACK.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, ensure};

use super::Lower::{Many, One};
use super::body::shaped_like;
use super::{Lowering, Node, row};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::linalg::{self, Triangle};
use crate::builder::ops::logic::is_nan;
use crate::builder::ops::reduction::arg_max;

pub const TABLE: &[Lowering] = &[
    row(
        "cholesky",
        One(|node| cholesky(node.input(0), node.flag("lower", false)?)),
    ),
    row("triangular_solve", One(triangular_solve)),
    row(
        "@lapack_spotrf_ffi @lapack_dpotrf_ffi",
        Many(lapack_cholesky),
    ),
    row(
        "@lapack_strsm_ffi @lapack_dtrsm_ffi",
        One(lapack_triangular_solve),
    ),
    row("@lapack_sgetrf_ffi @lapack_dgetrf_ffi", Many(lapack_lu)),
];

/// The member of `transpose_a` that leaves the matrix as it is.
const NO_TRANSPOSE: i64 = 1;

/// LAPACK's options are letters.
fn is_letter(node: &Node, name: &'static str, letter: u8) -> Result<bool> {
    Ok(node.int(name)? == i64::from(letter))
}

fn cholesky(a: Val, is_lower: bool) -> Result<Val> {
    if is_lower {
        return linalg::cholesky(a);
    }
    linalg::cholesky(a.transpose_matrices()?)?.transpose_matrices()
}

/// The second result is not zero for a matrix that is not positive definite.
fn lapack_cholesky<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let factor = cholesky(node.input(0), is_letter(node, "uplo", b'L')?)?;
    let axes = [factor.axis(-2)?, factor.axis(-1)?];
    Ok(vec![
        factor,
        is_nan(factor).to_i32().reduce(Reduce::Max, &axes),
    ])
}

/// Solves `op(A) X = B` if `is_left`, and `X op(A) = B` otherwise.
struct SolveSpec {
    is_left: bool,
    is_lower: bool,
    /// Whether `op` transposes.
    is_transposed: bool,
    /// Whether the diagonal of `A` is taken to be 1.
    has_unit_diagonal: bool,
}

fn triangular_solve<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let spec = SolveSpec {
        is_left: node.flag("left_side", false)?,
        is_lower: node.flag("lower", false)?,
        is_transposed: node.int("transpose_a")? != NO_TRANSPOSE,
        has_unit_diagonal: node.flag("unit_diagonal", false)?,
    };
    solve(node.input(0), node.input(1), &spec)
}

fn lapack_triangular_solve<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let spec = SolveSpec {
        is_left: is_letter(node, "side", b'L')?,
        is_lower: is_letter(node, "uplo", b'L')?,
        is_transposed: !is_letter(node, "trans_x", b'N')?,
        has_unit_diagonal: is_letter(node, "diag", b'U')?,
    };
    // Older releases of JAX pass a factor for the right-hand side.
    let mut b = node.input(1);
    if node.operands.len() > 2 {
        b = b * node.input(2);
    }
    solve(node.input(0), b, &spec)
}

fn solve<'a>(mut a: Val<'a>, b: Val<'a>, spec: &SolveSpec) -> Result<Val<'a>> {
    if spec.has_unit_diagonal {
        let rows = a.indices_along(a.axis(-2)?)?;
        a = a.when(rows.not_equal(a.indices_along(a.axis(-1)?)?), 1.0);
    }
    // `X A = B` is `A' X' = B'`.
    let transposes_a = spec.is_transposed == spec.is_left;
    if transposes_a {
        a = a.transpose_matrices()?;
    }
    let triangle = if spec.is_lower != transposes_a {
        Triangle::Lower
    } else {
        Triangle::Upper
    };
    if spec.is_left {
        return linalg::triangular_solve(a, b, triangle);
    }
    linalg::triangular_solve(a, b.transpose_matrices()?, triangle)?.transpose_matrices()
}

/// The results are the factors, the row that each step swaps in, counted from 1, and a status.
fn lapack_lu<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let cx = node.cx;
    let lu = linalg::lu(node.input(0))?;
    let axis = lu.permutation.axis(-1)?;
    let size = lu.permutation.static_size(-1, "matrix")?;
    ensure!(size > 0, "its matrix is empty");

    // This replays the swaps. `order` has the row of the input that lies at each position.
    let positions = cx.size(size).iota();
    let mut order = positions;
    let mut pivots = Vec::new();
    for step in 0..size {
        let wanted = lu.permutation.narrow(axis, step, 1)?;
        let is_wanted = order.equal(wanted);
        pivots.push(arg_max(is_wanted.to_i32(), cx.size(axis), DType::I32));
        let displaced = order.narrow(order.axis(-1)?, step, 1)?;
        order = wanted.when(positions.equal(step), displaced.when(is_wanted, order));
    }
    // JAX treats only a negative status as a failure, which is one of its arguments being illegal.
    let status = shaped_like(cx.int(0), pivots[0]);
    Ok(vec![lu.factors, cx.stack(&pivots, -1) + 1, status])
}
