//! Matrix products. Constant weights give FULLY_CONNECTED, and other floats give BATCH_MATMUL.

use tflc_ir::op::{Dense, Reduce};
use tflc_ir::{DType, Op};

use super::complex::Complex;
use crate::builder::Result;
use crate::builder::expr::Val;

/// Which operands have their last two axes swapped before the product.
#[derive(Clone, Copy, Debug, Default)]
pub struct MatMulSpec {
    pub transpose_a: bool,
    pub transpose_b: bool,
}

/// The product of the matrices in the last two axes, with the other axes broadcast.
pub fn matmul<'a>(a: Val<'a>, b: Val<'a>, spec: MatMulSpec) -> Result<Val<'a>> {
    if a.dtype() == DType::Complex64 {
        let product = Complex::of(a).times(Complex::of(b), |a, b| matmul(a, b, spec))?;
        return Ok(product.joined());
    }
    if a.dtype().is_integer() {
        return integer_matmul(a, b, spec);
    }
    let inner_of_a = a.shape().size(if spec.transpose_a { -2 } else { -1 });
    let inner_of_b = b.shape().size(if spec.transpose_b { -1 } else { -2 });
    if inner_of_a == Some(0) || inner_of_b == Some(0) {
        // Each result is a sum of no terms, which XNNPACK refuses to compute.
        let column = zeros_without_axis(transpose_if(a, spec.transpose_a)?, -1)?;
        let row = zeros_without_axis(transpose_if(b, spec.transpose_b)?, -2)?;
        return Ok(column * row);
    }
    let b = without_unit_batch(b, a);
    let a = without_unit_batch(a, b);
    if is_weight_matrix(b) {
        let x = transpose_if(a, spec.transpose_a)?;
        let weights = transpose_if(b, !spec.transpose_b)?;
        return Ok(dense(x, weights));
    }
    if is_weight_matrix(a) {
        // FULLY_CONNECTED has its weights on the right, and A B is the transpose of B' A'.
        let x = transpose_if(b, !spec.transpose_b)?;
        let weights = transpose_if(a, spec.transpose_a)?;
        return dense(x, weights).transpose_matrices();
    }
    let op = Op::BatchMatMul {
        adj_x: spec.transpose_a,
        adj_y: spec.transpose_b,
        asymmetric_inputs: false,
    };
    Ok(a.binary(op, b))
}

/// `x` times the transpose of `weights`, which has the shape `[outputs, inputs]`.
pub fn dense<'a>(x: Val<'a>, weights: Val<'a>) -> Val<'a> {
    let options = Dense {
        keep_dims: x.shape().rank() != Some(2),
        ..Dense::default()
    };
    x.cx.op(Op::FullyConnected(options), &[x, weights, x.cx.absent()])
}

/// Whether a value is a float constant, perhaps fake-quantized for QAT and then rearranged.
pub(super) fn is_weights(mut value: Val) -> bool {
    // Weights pass through only a few operators. The bound keeps long chains from costing
    // quadratic time.
    const MAX_CHAIN: usize = 8;
    for _ in 0..MAX_CHAIN {
        let Some(producer) = value.producer() else {
            break;
        };
        if !matches!(producer.op, Op::FakeQuant(_) | Op::Reshape | Op::Transpose) {
            break;
        }
        value = producer.inputs[0];
    }
    value.dtype() == DType::F32 && value.constant().is_some()
}

/// Drops the batch axes of weights that hold a single matrix, if `other` has those axes anyway.
fn without_unit_batch<'a>(weights: Val<'a>, other: Val<'a>) -> Val<'a> {
    if is_weights(weights)
        && let Some(sizes) = weights.shape().sizes()
        && let [batch @ .., _, _] = &sizes[..]
        && !batch.is_empty()
        && batch.iter().all(|&size| size == 1)
        && other.shape().rank() >= Some(sizes.len())
    {
        return weights.reshape_to(&[weights.size(-2), weights.size(-1)]);
    }
    weights
}

fn is_weight_matrix(value: Val) -> bool {
    is_weights(value) && value.shape().rank() == Some(2)
}

fn transpose_if(x: Val, transpose: bool) -> Result<Val> {
    if transpose {
        x.transpose_matrices()
    } else {
        Ok(x)
    }
}

/// LiteRT multiplies integer matrices only if they are quantized, so this sums the terms itself.
fn integer_matmul<'a>(a: Val<'a>, b: Val<'a>, spec: MatMulSpec) -> Result<Val<'a>> {
    let rows = transpose_if(a, spec.transpose_a)?.expand_dims(-2);
    let columns = transpose_if(b, !spec.transpose_b)?.expand_dims(-3);
    let terms = rows * columns;
    Ok(terms.reduce(Reduce::Sum, &[terms.axis(-1)?]))
}

/// Zeros in the shape of `x`, except that `axis` has size 1.
fn zeros_without_axis(x: Val, axis: i64) -> Result<Val> {
    let zero = x.scalar(0.0);
    let reduced = x.reduce_with(Reduce::Sum, &[x.axis(axis)?], true);
    Ok(zero.fill_like(reduced))
}
