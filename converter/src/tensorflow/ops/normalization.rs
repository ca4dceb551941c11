//! Biases, normalizations, and the layers that TensorFlow's graph optimizer has fused with them.

use tflc_ir::op::{Lrn, Reduce, Unary};
use tflc_ir::{Op, ensure};

use super::contraction::multiply_matrices;
use super::convolution::conv_2d;
use super::functions::unknown_fused_operator;
use super::lowering::{Lowering, many, one};
use super::node::Node;
use super::window::read_layout;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::activation::leaky_relu;
use crate::builder::ops::normalization::{
    BatchNormSpec, BatchNormWeights, batch_norm, batch_norm_training, bias_add,
};

pub const TABLE: &[Lowering] = &[
    one("BiasAdd BiasAddV1", "ADD", |node| {
        bias_add(node.input(0), node.input(1), read_layout(node)?)
    }),
    one("BiasAddGrad", "SUM", bias_gradient),
    many(
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 _FusedBatchNormEx",
        "MUL and ADD, after two MEAN with batch statistics",
        fused_batch_norm,
    ),
    one(
        "BatchNormWithGlobalNormalization",
        "MUL and ADD",
        global_batch_norm,
    ),
    one("LRN", "LOCAL_RESPONSE_NORMALIZATION", local_response_norm),
    one("_FusedConv2D", "As its parts", fused_conv),
    one("_FusedMatMul", "As its parts", fused_matmul),
];

fn bias_gradient(node: Node) -> Result<Val> {
    let gradient = node.input(0);
    let axis = read_layout(node)?.channel_axis(gradient)?;
    gradient.reduce_except(Reduce::Sum, axis)
}

pub fn read_batch_norm_spec(node: Node) -> Result<BatchNormSpec> {
    Ok(BatchNormSpec {
        layout: read_layout(node)?,
        epsilon: node.attr("epsilon", 1e-4),
    })
}

/// The four operands from `first` on.
fn batch_norm_weights(node: Node, first: usize) -> BatchNormWeights {
    let [gamma, beta, mean, variance] = node.inputs_from(first);
    BatchNormWeights {
        gamma,
        beta,
        mean,
        variance,
    }
}

/// The results are the output, the running mean and variance, those of the batch, and scratch
/// space for the gradient.
fn fused_batch_norm(node: Node) -> Result<Vec<Val>> {
    let x = node.input(0);
    let weights = batch_norm_weights(node, 1);
    let spec = read_batch_norm_spec(node)?;
    let update_rate = node.attr("exponential_avg_factor", 1.0);
    let mut results = if node.attr("is_training", true) {
        let all = batch_norm_training(x, weights, spec, update_rate)?;
        vec![
            all.y,
            all.running_mean,
            all.running_variance,
            all.batch_mean,
            all.batch_variance,
        ]
    } else {
        let BatchNormWeights { mean, variance, .. } = weights;
        vec![
            batch_norm(x, weights, spec)?,
            mean,
            variance,
            mean,
            variance,
        ]
    };

    // Only _FusedBatchNormEx has side inputs and an activation.
    for side_input in node.all_inputs().into_iter().skip(5) {
        results[0] = results[0] + side_input;
    }
    if node.choice("activation_mode", &["Identity", "Relu"])? == "Relu" {
        results[0] = results[0].unary(Unary::Relu);
    }
    results.push(node.cx.float(0.0));
    Ok(results)
}

fn global_batch_norm(node: Node) -> Result<Val> {
    let [x, mean, variance, beta, mut gamma] = node.inputs();
    let has_gamma: bool = node.required("scale_after_normalization")?;
    if !has_gamma {
        gamma = node.cx.float(1.0);
    }
    let weights = BatchNormWeights {
        gamma,
        beta,
        mean,
        variance,
    };
    let spec = BatchNormSpec {
        layout: read_layout(node)?,
        epsilon: node.required("variance_epsilon")?,
    };
    batch_norm(x, weights, spec)
}

fn local_response_norm(node: Node) -> Result<Val> {
    let options = Lrn {
        radius: node.attr("depth_radius", 5),
        bias: node.attr("bias", 1.0),
        alpha: node.attr("alpha", 1.0),
        beta: node.attr("beta", 0.5),
    };
    Ok(node.input(0).unary(Op::Lrn(options)))
}

fn fused_conv(node: Node) -> Result<Val> {
    node.choice("filter_format", &["HWIO"])?;
    apply_fused_ops(node, conv_2d(node)?)
}

fn fused_matmul(node: Node) -> Result<Val> {
    let [a, b] = node.inputs();
    apply_fused_ops(node, multiply_matrices(node, a, b)?)
}

/// Applies the node's `fused_ops` to the result of its layer. They take their operands in turn.
fn apply_fused_ops<'a>(node: Node<'a>, mut y: Val<'a>) -> Result<Val<'a>> {
    let names: Vec<&str> = node.attr("fused_ops", Vec::new());
    ensure!(!names.is_empty(), "it lists no fused operators");
    let norm_spec = read_batch_norm_spec(node)?;
    let alpha = node.attr("leakyrelu_alpha", 0.2);
    let mut next_input = 2;
    for name in names {
        match name {
            "BiasAdd" => {
                y = bias_add(y, node.input(next_input), norm_spec.layout)?;
                next_input += 1;
            }
            "Add" => {
                y = y + node.input(next_input);
                next_input += 1;
            }
            "FusedBatchNorm" => {
                y = batch_norm(y, batch_norm_weights(node, next_input), norm_spec)?;
                next_input += 4;
            }
            "LeakyRelu" => y = leaky_relu(y, alpha),
            _ => y = y.unary(fused_activation(name)?),
        }
    }
    Ok(y)
}

fn fused_activation(name: &str) -> Result<Unary> {
    Ok(match name {
        "Relu" => Unary::Relu,
        "Relu6" => Unary::Relu6,
        "Elu" => Unary::Elu,
        "Tanh" => Unary::Tanh,
        "Sigmoid" => Unary::Logistic,
        "GeluExact" => Unary::Gelu,
        "GeluApproximate" => Unary::GeluTanh,
        _ => return Err(unknown_fused_operator(name)),
    })
}
