//! Inverses, solves, determinants and factorizations of small matrices.

use tflc_ir::DType;

use super::lowering::{Lowering, many, one};
use super::node::Node;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::linalg::{self, Triangle};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    one(
        "MatrixSolve",
        "Gaussian elimination with partial pivoting, written out for a static size up to 64",
        |node| linalg::solve(read_matrix(node)?, node.input(1)),
    ),
    one("MatrixInverse", "As MatrixSolve", |node| {
        linalg::inverse(read_matrix(node)?)
    }),
    one("MatrixDeterminant", "As MatrixSolve", |node| {
        linalg::determinant(node.input(0))
    }),
    many("LogMatrixDeterminant", "As MatrixSolve", |node| {
        let determinant = linalg::log_determinant(node.input(0))?;
        Ok(vec![determinant.sign, determinant.log_magnitude])
    }),
    many("Lu", "As MatrixSolve", |node| {
        let lu = linalg::lu(node.input(0))?;
        let index_type = node.attr("output_idx_type", DType::I32);
        Ok(vec![lu.factors, lu.permutation.cast(index_type)])
    }),
    one(
        "MatrixSolveLs",
        "The normal equations, as MatrixSolve. `fast` must be true.",
        least_squares,
    ),
    one(
        "MatrixTriangularSolve",
        "Substitution, written out likewise",
        triangular_solve,
    ),
    one("Cholesky", "Written out likewise", |node| {
        linalg::cholesky(node.input(0))
    }),
    many(
        "Qr",
        "Householder reflections, written out likewise",
        |node| {
            let qr = linalg::qr(node.input(0), node.attr("full_matrices", false))?;
            Ok(vec![qr.q, qr.r])
        },
    ),
    one("Cross", "GATHER, MUL and SUB", |node| {
        linalg::cross(node.input(0), node.input(1))
    }),
];

/// The first operand, or its transpose if the node asks for the adjoint.
fn read_matrix(node: Node) -> Result<Val> {
    if node.attr("adjoint", false) {
        return node.input(0).transpose_matrices();
    }
    Ok(node.input(0))
}

fn triangular_solve(node: Node) -> Result<Val> {
    // Transposing moves the elements that are read into the other triangle.
    let triangle = if node.attr("lower", true) == node.attr("adjoint", false) {
        Triangle::Upper
    } else {
        Triangle::Lower
    };
    linalg::triangular_solve(read_matrix(node)?, node.input(1), triangle)
}

fn least_squares(node: Node) -> Result<Val> {
    if !node.attr("fast", true) {
        return Err(Refusal::unsupported(
            "it allows for a matrix of deficient rank",
            "call tf.linalg.lstsq with fast=True, and with an l2_regularizer if the rank may be low",
        ));
    }
    let [a, b, regularizer] = node.inputs();
    linalg::least_squares(a, b, regularizer)
}
