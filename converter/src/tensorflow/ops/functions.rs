//! Activations, elementary functions, and the operators that compute their gradients.

use tflc_ir::Op;
use tflc_ir::op::Unary;
use tflc_schema::tensorflow::NodeDef;

use super::lookup;
use super::lowering::{Lowering, binary, many, one, unary};
use super::node::Node;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::activation::{self, SELU_ALPHA, SELU_SCALE};
use crate::builder::ops::{arithmetic, elementary};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    unary("Relu", "RELU", activation::relu),
    unary("Relu6", "RELU6", activation::relu6),
    one("LeakyRelu", "LEAKY_RELU", leaky_relu),
    unary("Elu", "ELU", |x| x.unary(Unary::Elu)),
    unary("Selu", "ELU, LEAKY_RELU and MUL", activation::selu),
    unary("Sigmoid", "LOGISTIC", |x| x.sigmoid()),
    unary("Tanh", "TANH", |x| x.tanh()),
    unary("Softmax", "SOFTMAX", activation::softmax),
    unary("LogSoftmax", "LOG_SOFTMAX", |x| x.unary(Op::LogSoftmax)),
    unary(
        "Softplus",
        "`relu(x) - log(sigmoid(abs(x)))`, and at least `sigmoid(x)`",
        activation::softplus,
    ),
    unary("Softsign", "`x / (abs(x) + 1)`", activation::softsign),
    unary("Sqrt", "SQRT", |x| x.sqrt()),
    unary("Rsqrt", "RSQRT", |x| x.rsqrt()),
    unary("Exp", "EXP", arithmetic::exp),
    unary("Log", "LOG", |x| x.log()),
    unary("Expm1", "`tanh(x / 2) * (exp(x) + 1)`", elementary::expm1),
    unary("Log1p", "LOG, and a ratio near zero", elementary::log1p),
    unary("Sin", "SIN", |x| x.sin()),
    unary("Cos", "COS", |x| x.cos()),
    unary("Tan", "SIN, COS and DIV", elementary::tan),
    binary("Atan2", "ATAN2", elementary::atan2),
    unary("Atan", "ATAN2", elementary::atan),
    unary("Asin", "ATAN2 and SQRT", elementary::asin),
    unary("Acos", "ATAN2 and SQRT", elementary::acos),
    unary("Sinh", "`tanh(x) * cosh(x)`", elementary::sinh),
    unary("Cosh", "Two EXP", elementary::cosh),
    unary("Asinh", "As Log1p, with SQRT", elementary::asinh),
    unary("Acosh", "LOG and SQRT", elementary::acosh),
    unary("Atanh", "As Log1p, twice", elementary::atanh),
    unary(
        "Lgamma",
        "Stirling's series, and the reflection formula below 1/2",
        elementary::log_gamma,
    ),
    unary("Erf", "Part of a GELU, or an approximation", |x| {
        x.unary(Unary::Erf)
    }),
    unary("Erfc", "As Erf", |x| x.unary(Unary::Erfc)),
    one("_UnaryOpsComposition", "As its parts", composition),
    many(
        "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits",
        "LOG_SOFTMAX and SUM",
        cross_entropy,
    ),
    binary("SigmoidGrad", "`dy * y * (1 - y)`", |y, dy| {
        dy * y * (1.0 - y)
    }),
    binary("TanhGrad", "`dy * (1 - y * y)`", |y, dy| dy * (1.0 - y * y)),
    binary("SqrtGrad", "`dy / 2 / y`", |y, dy| dy * 0.5 / y),
    binary("RsqrtGrad", "`-dy / 2 * y * y * y`", |y, dy| {
        dy * -0.5 * y * y * y
    }),
    binary("SoftplusGrad", "`dy * sigmoid(x)`", |dy, x| {
        dy * x.sigmoid()
    }),
    binary("SoftsignGrad", "`dy / (abs(x) + 1)^2`", |dy, x| {
        dy / (x.abs() + 1.0).square()
    }),
    binary("ReciprocalGrad InvGrad", "`-dy * y * y`", |y, dy| {
        -dy * y * y
    }),
    binary("ReluGrad", "SELECT_V2", |dy, x| dy.when(x.greater(0), 0)),
    binary("Relu6Grad", "SELECT_V2", |dy, x| {
        dy.when(x.greater(0) & x.less(6), 0)
    }),
    one("LeakyReluGrad", "SELECT_V2", leaky_relu_gradient),
    binary("SeluGrad", "SELECT_V2", |dy, y| {
        dy * (y + SELU_SCALE * SELU_ALPHA).when(y.less(0), SELU_SCALE)
    }),
    binary("EluGrad", "`dy * (min(y, 0) + 1)`", |dy, y| {
        dy * (y.min(0) + 1.0)
    }),
];

const DEFAULT_LEAKY_ALPHA: f32 = 0.2;

fn leaky_relu(node: Node) -> Result<Val> {
    let alpha = node.attr("alpha", DEFAULT_LEAKY_ALPHA);
    Ok(activation::leaky_relu(node.input(0), alpha))
}

fn leaky_relu_gradient(node: Node) -> Result<Val> {
    let [dy, x] = node.inputs();
    let alpha = node.attr("alpha", DEFAULT_LEAKY_ALPHA);
    Ok(dy.when(x.greater(0), dy * alpha))
}

/// Applies the operators that TensorFlow's graph optimizer has merged into one node.
fn composition(node: Node) -> Result<Val> {
    let names: Vec<&str> = node.required("op_names")?;
    let mut x = node.input(0);
    for name in names {
        let lowering = lookup(name).ok_or_else(|| unknown_fused_operator(name))?;
        let step = NodeDef {
            op: name.into(),
            ..NodeDef::default()
        };
        x = node.cx.build(|builder| {
            let mut results = lowering.apply(builder, &step, &[x.id])?;
            results.pop().ok_or_else(|| unknown_fused_operator(name))
        });
    }
    Ok(x)
}

pub fn unknown_fused_operator(name: &str) -> Refusal {
    Refusal::unsupported(
        format!("it has the unknown step {name:?} fused into it"),
        "export the graph before TensorFlow's optimizer has run on it",
    )
}

/// The results are the loss and its gradient.
fn cross_entropy(node: Node) -> Result<Vec<Val>> {
    let [logits, mut labels] = node.inputs();
    if node.op == "SparseSoftmaxCrossEntropyWithLogits" {
        let classes = labels.to_i32().expand_dims(1);
        labels = classes.equal(logits.indices_along(1)?).to_f32();
    }
    let loss = activation::softmax_cross_entropy(logits, labels);
    Ok(vec![loss, activation::softmax(logits) - labels])
}
