//! Matrix products in all their spellings, and batch normalization.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, ensure};

use super::Lower::{Many, One};
use super::{Lowering, Node, row};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::complex::Complex;
use crate::builder::ops::einsum::{self, AxisPair, DotSpec};

pub const TABLE: &[Lowering] = &[
    row("dot_general", One(dot_general)),
    row("dot", One(dot)),
    row("einsum unary_einsum", One(einsum)),
    row("batch_norm_inference", One(batch_norm_inference)),
    row("batch_norm_training", Many(batch_norm_training)),
];

/// The operands in the result's type, in which their products are summed.
fn factors<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let dtype = node.result_dtype(0)?;
    Ok(node
        .all_inputs()
        .into_iter()
        .map(|x| x.cast(dtype))
        .collect())
}

fn contract<'a>(node: &Node<'a>, spec: &DotSpec) -> Result<Val<'a>> {
    let factors = factors(node)?;
    ensure!(factors.len() == 2, "it takes two operands");
    let [a, b] = [factors[0], factors[1]];
    match a.dtype() {
        DType::Complex64 => {
            let product =
                Complex::of(a).times(Complex::of(b), |a, b| einsum::dot_general(a, b, spec));
            Ok(product?.joined())
        }
        DType::Bool => Ok(einsum::dot_general(a.to_i32(), b.to_i32(), spec)?.not_equal(0)),
        _ => einsum::dot_general(a, b, spec),
    }
}

fn dot_general<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let spec = DotSpec {
        batch: pairs(node, "lhs_batching_dimensions", "rhs_batching_dimensions")?,
        contracting: pairs(
            node,
            "lhs_contracting_dimensions",
            "rhs_contracting_dimensions",
        )?,
    };
    contract(node, &spec)
}

fn pairs(node: &Node, left: &'static str, right: &'static str) -> Result<Vec<AxisPair>> {
    let left = node.ints(left)?;
    let right = node.ints(right)?;
    ensure!(
        left.len() == right.len(),
        "its dimension numbers do not pair up"
    );
    let pairs = left.into_iter().zip(right).map(|(left, right)| AxisPair {
        left: left.into(),
        right: right.into(),
    });
    Ok(pairs.collect())
}

fn dot<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let spec = DotSpec {
        batch: Vec::new(),
        contracting: vec![AxisPair { left: -1, right: 0 }],
    };
    contract(node, &spec)
}

fn einsum<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    einsum::einsum(node.text("einsum_config")?, &factors(node)?)
}

/// The operands are the input, and vectors of the scale, the offset, the mean and the variance.
fn batch_norm_inference<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let [x, scale, offset, mean, variance] = node.inputs();
    let axis = node.axis("feature_index", x)?;
    let rank = x.rank()?;
    let factor = scale * (variance + node.float("epsilon")?).rsqrt();
    let shift = offset - mean * factor;
    Ok(x * factor.along_axis(axis, rank) + shift.along_axis(axis, rank))
}

/// PyTorch/XLA writes layer and group normalization with this operator.
fn batch_norm_training<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let [x, scale, offset] = node.inputs();
    let axis = node.axis("feature_index", x)?;
    let rank = x.rank()?;
    let others: Vec<_> = (0..rank).filter(|&other| other != axis).collect();
    let mean = x.reduce_with(Reduce::Mean, &others, true);
    let variance = (x - mean).square().reduce_with(Reduce::Mean, &others, true);
    let normalized = (x - mean) * (variance + node.float("epsilon")?).rsqrt();
    let y = normalized * scale.along_axis(axis, rank) + offset.along_axis(axis, rank);
    Ok(vec![y, mean.flatten(), variance.flatten()])
}
