//! Activations, and the normalizing exponentials.

use tflc_ir::op::{Binary, Unary};
use tflc_ir::{DType, Op};

use super::Node;
use super::lowering::{Lowering, one, unary};
use super::movement::{flatten_at, move_axis};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::activation::{self, SELU_ALPHA, SELU_SCALE, leaky_relu};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    unary("Relu", activation::relu),
    unary("Sigmoid", |x| x.sigmoid()),
    unary("Tanh", |x| x.tanh()),
    unary("HardSwish", |x| x.unary(Unary::HardSwish)),
    unary("Softplus", activation::softplus),
    unary("Softsign", activation::softsign),
    unary("Mish", |x| x * activation::softplus(x).tanh()),
    one("LeakyRelu Elu HardSigmoid ThresholdedRelu", parameterized),
    one("PRelu", prelu),
    one("Selu", selu),
    one("Celu", celu),
    one("Shrink", shrink),
    one("Clip", clip),
    one("Gelu", gelu),
    one("Swish", swish),
    one("GeGLU", |node| Ok(gelu(node)? * node.input(1))),
    one("SwiGLU", |node| Ok(swish(node)? * node.input(1))),
    one("Softmax LogSoftmax Hardmax", softmax),
];

/// An activation that layers can name in their attributes, with its parameters.
#[derive(Clone, Copy)]
pub enum Activation {
    Plain(Unary),
    Softplus,
    Softsign,
    LeakyRelu { alpha: f32 },
    Elu { alpha: f32 },
    ThresholdedRelu { alpha: f32 },
    HardSigmoid { alpha: f32, beta: f32 },
    Affine { alpha: f32, beta: f32 },
    ScaledTanh { alpha: f32, beta: f32 },
    Clip { low: f32, high: f32 },
}

impl Activation {
    /// `alpha` and `beta` are called only if the activation has that parameter.
    pub fn named(
        name: &str,
        mut alpha: impl FnMut() -> Option<f32>,
        mut beta: impl FnMut() -> Option<f32>,
    ) -> Result<Self> {
        Ok(match &*name.to_lowercase() {
            "relu" => Self::Plain(Unary::Relu),
            "tanh" => Self::Plain(Unary::Tanh),
            "sigmoid" => Self::Plain(Unary::Logistic),
            "softplus" => Self::Softplus,
            "softsign" => Self::Softsign,
            "leakyrelu" => Self::LeakyRelu {
                alpha: alpha().unwrap_or(0.01),
            },
            "elu" => Self::Elu {
                alpha: alpha().unwrap_or(1.0),
            },
            "thresholdedrelu" => Self::ThresholdedRelu {
                alpha: alpha().unwrap_or(1.0),
            },
            "hardsigmoid" => Self::HardSigmoid {
                alpha: alpha().unwrap_or(0.2),
                beta: beta().unwrap_or(0.5),
            },
            "affine" => Self::Affine {
                alpha: alpha().unwrap_or(1.0),
                beta: beta().unwrap_or(0.0),
            },
            "scaledtanh" => Self::ScaledTanh {
                alpha: alpha().unwrap_or(1.0),
                beta: beta().unwrap_or(1.0),
            },
            "clip" => Self::Clip {
                low: alpha().unwrap_or(f32::MIN),
                high: beta().unwrap_or(f32::MAX),
            },
            _ => {
                let cause = format!("has the activation {name:?}");
                return Err(Refusal::unsupported_without_help(cause));
            }
        })
    }

    pub fn apply(self, x: Val) -> Val {
        match self {
            Self::Plain(kind) => x.unary(kind),
            Self::Softplus => activation::softplus(x),
            Self::Softsign => activation::softsign(x),
            Self::LeakyRelu { alpha } => leaky_relu(x, alpha),
            Self::Elu { alpha } => elu(x, alpha),
            Self::ThresholdedRelu { alpha } => x.when(x.greater(alpha), 0),
            Self::HardSigmoid { alpha, beta } => (x * alpha + beta).clamp(0.0, 1.0),
            Self::Affine { alpha, beta } => x * alpha + beta,
            Self::ScaledTanh { alpha, beta } => (x * beta).tanh() * alpha,
            Self::Clip { low, high } => x.clamp(low, high),
        }
    }
}

fn parameterized(node: Node) -> Result<Val> {
    let activation =
        Activation::named(node.op, || node.optional("alpha"), || node.optional("beta"))?;
    Ok(activation.apply(node.input(0)))
}

/// ELU has no `alpha`, so a leaky ReLU scales its negative half.
fn elu(x: Val, alpha: f32) -> Val {
    let unscaled = x.unary(Unary::Elu);
    if alpha == 1.0 {
        return unscaled;
    }
    leaky_relu(unscaled, alpha)
}

fn selu(node: Node) -> Result<Val> {
    Ok(elu(node.input(0), node.attr("alpha", SELU_ALPHA)) * node.attr("gamma", SELU_SCALE))
}

fn celu(node: Node) -> Result<Val> {
    let x = node.input(0);
    let alpha = node.attr("alpha", 1.0f32);
    if alpha > 0.0 {
        return Ok(elu(x / alpha, 1.0) * alpha);
    }
    Ok(x.max(0) + (((x / alpha).exp() - 1.0) * alpha).min(0))
}

fn prelu(node: Node) -> Result<Val> {
    let [x, slope] = node.inputs();
    if !x.dtype().is_float() {
        return Ok(x.max(0) + x.min(0) * slope);
    }
    Ok(match slope.uniform() {
        Some(alpha) => leaky_relu(x, alpha as f32),
        None => x.binary(Binary::Prelu, slope),
    })
}

fn shrink(node: Node) -> Result<Val> {
    let x = node.input(0).to_f32();
    let shrunk = x - x.sign() * node.attr("bias", 0.0f32);
    let is_outside = x.abs().greater(node.attr("lambd", 0.5f32));
    Ok(shrunk.when(is_outside, 0).cast(node.input(0).dtype()))
}

/// The upper bound is applied last, because it wins if the bounds cross.
fn clip(node: Node) -> Result<Val> {
    let mut x = node.input(0);
    if let Some(low) = node.float_or_input("min", 1)
        && !low.uniform().is_some_and(|low| low <= f32::MIN.into())
    {
        x = x.max(low);
    }
    if let Some(high) = node.float_or_input("max", 2)
        && !high.uniform().is_some_and(|high| high >= f32::MAX.into())
    {
        x = x.min(high);
    }
    Ok(x)
}

fn gelu(node: Node) -> Result<Val> {
    let kinds = [("none", Unary::Gelu), ("tanh", Unary::GeluTanh)];
    Ok(node.input(0).unary(node.choice("approximate", &kinds)?))
}

fn swish(node: Node) -> Result<Val> {
    let x = node.input(0);
    Ok(x * (x * node.attr("alpha", 1.0f32)).sigmoid())
}

fn softmax(node: Node) -> Result<Val> {
    let axis = node.attr("axis", if node.opset < 13 { 1 } else { -1 });
    softmax_in_opset(node.op, node.input(0), axis, node.opset)
}

/// Softmax, LogSoftmax or Hardmax.
pub fn softmax_in_opset<'a>(op: &str, x: Val<'a>, axis: i64, opset: i64) -> Result<Val<'a>> {
    let axis = x.axis(axis)?;
    let dims = x.shape();
    let trailing = &dims.dims().unwrap_or_default()[axis + 1..];
    // Before opset 13, the operator works on all axes from `axis` on together.
    if opset < 13 && !trailing.iter().all(|dim| dim.is_one()) {
        return Ok(along_rows(op, flatten_at(x, axis)?)?.reshape_like(x));
    }
    let rows = move_axis(x, axis as i64, -1)?;
    move_axis(along_rows(op, rows)?, -1, axis as i64)
}

fn along_rows<'a>(op: &str, x: Val<'a>) -> Result<Val<'a>> {
    Ok(match op {
        "Softmax" => activation::softmax(x),
        "LogSoftmax" => x.unary(Op::LogSoftmax),
        _ => {
            let best = x.binary(Op::ArgMax(DType::I32), x.cx.size(x.axis(-1)?));
            best.expand_dims(-1).equal(x.size(-1).iota()).to_f32()
        }
    })
}
