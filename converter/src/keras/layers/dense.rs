//! Dense layers and embeddings.

use tflc_ir::op::Reduce;

use super::activation::activate;
use super::quantized;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::einsum::einsum;
use crate::builder::ops::matmul::{self, MatMulSpec, matmul};
use crate::keras::call::{Call, Masked, expect_size};
use crate::keras::lowering::{Lowering, many, one};
use crate::keras::precision::Precision;

pub const TABLE: &[Lowering] = &[
    one("Dense", |call| {
        dense(
            call,
            quantized::matrix(call, "kernel", call.required("units")?, 0)?,
        )
    })
    .keeps_mask(),
    one("TernaryDense", ternary_dense).keeps_mask(),
    one("EinsumDense", einsum_dense).ignores("output_shape bias_axes"),
    many("Embedding", embedding).ignores("sparse quantization_config"),
    many("ReversibleEmbedding", reversible_embedding)
        .takes("x|inputs reverse")
        .ignores(
            "tie_weights reverse_dtype logit_soft_cap mask_zero quantization_config output_dim",
        ),
];

/// `x` times a kernel of the shape `[inputs, outputs]`.
pub fn project<'a>(x: Val<'a>, kernel: Val<'a>) -> Result<Val<'a>> {
    matmul(x, kernel, MatMulSpec::default())
}

fn dense<'a>(call: Call<'a>, kernel: Val<'a>) -> Result<Val<'a>> {
    expect_size(call, "units", kernel, 1)?;
    activate(call, call.add_bias(project(features(call)?, kernel)?))
}

/// The input of a product along its last axis.
fn features(call: Call) -> Result<Val> {
    let x = call.floats();
    if call.precision == Precision::Float {
        return Ok(x);
    }
    quantized::rounded_input(call, x, &[x.axis(-1)?])
}

fn embedding_table(call: Call) -> Result<Val> {
    quantized::matrix(call, "embeddings", call.required("output_dim")?, 1)
}

/// Without a threshold, the weights are scaled by their mean magnitude, as in BitNet b1.58.
fn ternary_dense(call: Call) -> Result<Val> {
    let kernel = call.weight("kernel");
    let magnitudes = kernel.abs();
    let mean = magnitudes.reduce_all(Reduce::Mean);
    let ternary = match call.optional::<f32>("threshold") {
        Some(threshold) => kernel.sign().when(magnitudes.greater(threshold), 0.0),
        None => kernel.sign().when(magnitudes.greater(mean * 0.5), 0.0) * mean,
    };
    dense(call, ternary)
}

/// The stored bias already has the shape in which it broadcasts.
fn einsum_dense(call: Call) -> Result<Val> {
    let operands = quantized::einsum_operands(call)?;
    let product = einsum(call.required("equation")?, &operands)?;
    activate(call, call.add_bias(product))
}

fn embedding(call: Call) -> Result<Vec<Masked>> {
    let ids = call.input();
    let table = embedding_table(call)?;
    expect_size(call, "output_dim", table, 1)?;
    let mask = call.get("mask_zero", false).then(|| ids.not_equal(0));
    let mut rows = ids.to_i32_or_i64();
    if call.release.is_keras_3() {
        // Keras 3 counts a negative id from the end, where Keras 2 and GATHER fail.
        let wrapped = rows + table.static_size(0, "table")?;
        rows = wrapped.when(rows.less(0), rows);
    }
    let vectors = table.gather(rows, 0);
    Ok(vec![Masked::new(vectors, mask)])
}

fn reversible_embedding(call: Call) -> Result<Vec<Masked>> {
    if !call.get("reverse", false) {
        return embedding(call);
    }
    let mut logits = match call.optional_weight("reverse_embeddings") {
        Some(kernel) => project(call.floats(), kernel)?,
        None => matmul::dense(features(call)?, embedding_table(call)?),
    };
    if let Some(cap) = call.optional::<f32>("logit_soft_cap") {
        logits = (logits / cap).tanh() * cap;
    }
    Ok(vec![logits.into()])
}
