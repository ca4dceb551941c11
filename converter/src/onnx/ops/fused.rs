//! The layers and activations that ONNX Runtime's optimizer fuses.

use tflc_ir::op::{Reduce, Unary};

use super::Node;
use super::activations::Activation;
use super::contraction::{gemm, numpy_matmul, scaled};
use super::convolution::conv;
use super::integers::to_int32;
use super::lowering::{Lowering, many, one};
use super::normalization::{inverse_root_mean_square, standardize};
use crate::builder::Result;
use crate::builder::expr::Val;

pub const TABLE: &[Lowering] = &[
    one("com.microsoft.FusedConv", fused_conv),
    one("com.microsoft.FusedGemm", fused_gemm),
    one("com.microsoft.FusedMatMul", fused_matmul),
    one("com.microsoft.Gelu com.microsoft.BiasGelu", |node| {
        Ok(plus_input(node, node.input(0), 1).unary(Unary::Gelu))
    }),
    one("com.microsoft.FastGelu", |node| {
        Ok(plus_input(node, node.input(0), 1).unary(Unary::GeluTanh))
    }),
    one("com.microsoft.QuickGelu", quick_gelu),
    many("com.microsoft.SkipLayerNormalization", skip_layer_norm),
    many(
        "com.microsoft.SkipSimplifiedLayerNormalization",
        skip_rms_norm,
    ),
    many("com.microsoft.EmbedLayerNormalization", embed_layer_norm),
];

const EPSILON: f32 = 1e-12;

/// Adds an optional operand.
fn plus_input<'a>(node: Node<'a>, x: Val<'a>, index: usize) -> Val<'a> {
    node.optional_input(index).map_or(x, |term| x + term)
}

fn fused_conv(node: Node) -> Result<Val> {
    let y = plus_input(node, conv(node)?, 3);
    let parameters: Vec<f32> = node.attr("activation_params", Vec::new());
    let Some(name) = node.optional("activation") else {
        return Ok(y);
    };
    let activation = Activation::named(
        name,
        || parameters.first().copied(),
        || parameters.get(1).copied(),
    )?;
    Ok(activation.apply(y))
}

fn fused_gemm(node: Node) -> Result<Val> {
    let activation = Activation::named(
        node.required("activation")?,
        || node.optional("activation_alpha"),
        || node.optional("activation_beta"),
    )?;
    Ok(activation.apply(gemm(node)?))
}

fn fused_matmul(node: Node) -> Result<Val> {
    let a = matmul_operand(node, 0, "transA", "transBatchA")?;
    let b = matmul_operand(node, 1, "transB", "transBatchB")?;
    Ok(scaled(numpy_matmul(a, b)?, node.attr("alpha", 1.0)))
}

fn matmul_operand<'a>(
    node: Node<'a>,
    index: usize,
    transposes_matrices: &'static str,
    has_rows_first: &'static str,
) -> Result<Val<'a>> {
    let mut x = node.input(index);
    if node.attr(has_rows_first, false) {
        x = super::move_axis(x, 0, -2)?;
    }
    if node.attr(transposes_matrices, false) && x.rank()? > 1 {
        x = x.transpose_matrices()?;
    }
    Ok(x)
}

fn quick_gelu(node: Node) -> Result<Val> {
    let x = node.input(0);
    Ok(x * scaled(x, node.attr("alpha", 1.702)).sigmoid())
}

fn skip_layer_norm(node: Node) -> Result<Vec<Val>> {
    let [x, skip, gamma] = node.inputs();
    let sum = plus_input(node, x, 4) + skip;
    let standardized = standardize(sum, sum.axis(-1)?, node.attr("epsilon", EPSILON))?;
    let y = plus_input(node, standardized.y * gamma, 3);
    Ok(vec![
        y,
        standardized.mean,
        standardized.inverse_deviation,
        sum,
    ])
}

fn skip_rms_norm(node: Node) -> Result<Vec<Val>> {
    let [x, skip, gamma] = node.inputs();
    let sum = plus_input(node, x, 3) + skip;
    let factor = inverse_root_mean_square(sum, sum.axis(-1)?, node.attr("epsilon", EPSILON))?;
    let mean = factor.unary(Unary::ZerosLike);
    Ok(vec![sum * factor * gamma, mean, factor, sum])
}

/// BERT's first layer. Its second result is the number of tokens that each sample's mask keeps.
fn embed_layer_norm(node: Node) -> Result<Vec<Val>> {
    node.ignore(&["mask_index_type"]);
    let ids = to_int32(node.input(0));
    let positions = node.optional_input(8).map_or(ids.size(1).iota(), to_int32);
    let mut sum = node.input(2).gather(ids, 0) + node.input(3).gather(positions, 0);
    if let Some(segments) = node.optional_input(1) {
        sum = sum + node.input(4).gather(to_int32(segments), 0);
    }
    let standardized = standardize(sum, 2, node.attr("epsilon", EPSILON))?;
    let y = standardized.y * node.input(5) + node.input(6);
    let mask = node
        .optional_input(7)
        .unwrap_or(ids.unary(Unary::ZerosLike));
    Ok(vec![y, to_int32(mask).reduce(Reduce::Sum, &[1]), sum])
}
