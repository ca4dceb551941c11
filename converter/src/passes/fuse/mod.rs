//! Fusion: replaces several operators by one, with the same results up to float rounding.
//!
//! [`PATTERNS`] has to run before [`INTO_LAYERS`], because folding a constant into a layer can
//! take a piece out of a pattern.

mod algebra;
mod arithmetic;
mod clamps;
mod constant_difference;
mod dilation;
mod formulas;
mod gated;
mod heads;
mod layers;
mod layout;
mod masked_rows;
mod normalization;
mod padding;
mod pooling;
mod prelu;
mod resize;
mod rounding;
mod statistics;
mod template;
#[cfg(test)]
mod tests;

use tflc_ir::contract::Target;
use tflc_ir::op::{Binary, Unary};
use tflc_ir::{Module, Op, Origin};

use super::Pass;
use super::canonicalize::arithmetic::remove_identity;
use super::canonicalize::{reshapes, transposes};
use crate::rewrite::{Rule, rewrite_module, skip_reasons};

/// Recognizes the builtins that a source framework writes as several operators, such as GELU.
pub const PATTERNS: Pass = Pass {
    name: "fuse-patterns",
    run: |module, _| Ok(rewrite_module(module, patterns)?),
};

/// Folds biases, scales, batch norms, pads, reshapes and activations into layers.
pub const INTO_LAYERS: Pass = Pass {
    name: "fuse-into-layers",
    run: |module, _| Ok(rewrite_module(module, layer_fusions)?),
};

/// Folds a batch norm into the float dense layer after it, where each operator takes room in the
/// arena. It runs after quantization, which such weights would make less accurate.
pub const INTO_FLOAT_LAYERS: Pass = Pass {
    name: "fuse-into-float-layers",
    run: |module, context| {
        if context.platform.target == Target::Micro {
            rewrite_module(module, float_layer_fusions)?;
        }
        Ok(())
    },
};

fn float_layer_fusions(op: &Op) -> &'static [Rule] {
    match op {
        Op::FullyConnected(_) => &[layers::fold_input_channels],
        _ => &[],
    }
}

pub fn patterns(op: &Op) -> &'static [Rule] {
    match op {
        Op::Binary(Binary::Mul | Binary::Div, _) => &[
            gated::gelu,
            gated::hard_swish,
            normalization::l2_normalization,
            normalization::softmax,
            formulas::sigmoid,
            statistics::mean,
            statistics::scale_last,
            arithmetic::rsqrt,
        ],
        Op::Binary(Binary::Add | Binary::Sub, _) => &[
            prelu::from_sum,
            normalization::center_layer_norm,
            normalization::log_softmax,
            statistics::centered_variance,
            layers::hoist_bias_of_heads,
        ],
        Op::Binary(Binary::Maximum, _) => &[prelu::from_maximum, clamps::to_activation],
        Op::Binary(Binary::Minimum, _) | Op::Unary(Unary::Relu | Unary::Relu6) => &[
            clamps::to_activation,
            normalization::simplify_variance,
            statistics::remove_variance_clamp,
        ],
        Op::Select | Op::SelectV2 => &[
            prelu::from_select,
            masked_rows::remove_needless_guard,
            formulas::piecewise,
        ],
        Op::Reshape | Op::ExpandDims => &[layout::reshape_after_reduction],
        Op::Gather { .. } => &[resize::nearest],
        Op::FullyConnected(_) => &[resize::linear_along_axis],
        Op::ResizeBilinear(_) => &[resize::merge_axes],
        Op::Transpose => &[transposes::merge],
        Op::Unary(Unary::Square) => &[arithmetic::squared_difference],
        Op::BatchToSpace => &[dilation::dilated_convolution],
        _ => &[],
    }
}

/// Some canonicalization rules are listed again, because fusions give them new work.
fn layer_fusions(op: &Op) -> &'static [Rule] {
    match op {
        Op::Binary(Binary::Add | Binary::Mul, _) => &[
            remove_identity,
            layers::fold_bias_or_scale,
            layers::hoist_above_reshape,
            heads::hoist_scale,
            arithmetic::merge_constants,
        ],
        Op::Binary(Binary::Sub, _) => &[arithmetic::invert_constant],
        Op::Binary(Binary::Div, _) => &[pooling::average_pool, arithmetic::invert_constant],
        Op::Unary(Unary::Relu | Unary::Relu6 | Unary::ReluN1To1) => {
            &[layers::fuse_activation, layers::hoist_above_reshape]
        }
        Op::Conv2d(_) | Op::DepthwiseConv2d(_) => &[padding::absorb_pad, layers::fold_input_scale],
        Op::MaxPool(_) => &[padding::absorb_pad, padding::raise_pool_padding],
        Op::FullyConnected(_) => &[layers::fold_input_scale, layout::reshape_before_dense],
        Op::Reshape => &[
            reshapes::merge,
            layout::reshape_after_dense,
            layout::reshape_after_reduction,
        ],
        Op::BatchToSpace => &[dilation::dilated_convolution],
        Op::ExpandDims => &[layout::reshape_after_reduction],
        Op::BatchMatMul { .. } => &[layout::transpose_before_matmul],
        Op::Transpose => &[transposes::merge],
        _ => &[],
    }
}

/// A fusion that nearly applied.
#[derive(Clone, Debug)]
pub struct Declined {
    pub node: Origin,
    pub reason: &'static str,
}

/// Lists the fusions that nearly applied to an optimized module, for `--explain`.
pub fn explain(module: &Module) -> Vec<Declined> {
    let mut declined = Vec::new();
    for graph in &module.graphs {
        for node in graph.nodes() {
            for reason in skip_reasons(graph, node, layer_fusions) {
                declined.push(Declined {
                    node: node.origin.clone(),
                    reason,
                });
            }
        }
    }
    declined
}
