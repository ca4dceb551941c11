//! The cross-entropies.

use tflc_ir::op::{Reduce, Unary};
use tflc_ir::{Op, ensure};

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::elementary::log1p;
use crate::keras::call::{Call, needs_keras};
use crate::keras::layers::activation::along;
use crate::keras::layers::normalization::EPSILON;
use crate::keras::lowering::{Lowering, one};

const OPERANDS: &str = "target output";

pub const TABLE: &[Lowering] = &[
    one("ops.BinaryCrossentropy", binary).takes(OPERANDS),
    one("ops.CategoricalCrossentropy", categorical).takes(OPERANDS),
    one("ops.SparseCategoricalCrossentropy", sparse_categorical).takes(OPERANDS),
];

enum Prediction<'a> {
    Logits(Val<'a>),
    Probabilities(Val<'a>),
}

/// Keras takes the input of a sigmoid or a softmax as the logits, whatever `from_logits` says.
fn prediction(call: Call) -> Result<Prediction> {
    let output = call.tensor("output").to_f32();
    let is_logits = call.get("from_logits", false);
    if let Some(logits) = activation_input(output) {
        return Ok(Prediction::Logits(logits));
    }
    // A softmax of another axis and a Permute after a softmax both end in these two operators.
    if let Some(producer) = output.producer()
        && matches!(producer.op, Op::Transpose)
        && let Some(source) = producer.inputs[0].producer()
        && matches!(source.op, Op::Softmax { .. })
    {
        return Err(needs_keras(
            "reads a softmax that is not along the last axis",
        ));
    }
    Ok(if is_logits {
        Prediction::Logits(output)
    } else {
        Prediction::Probabilities(output)
    })
}

fn activation_input(output: Val) -> Option<Val> {
    let producer = output.producer()?;
    let is_activation = matches!(producer.op, Op::Softmax { .. } | Op::Unary(Unary::Logistic));
    is_activation.then(|| producer.inputs[0])
}

fn clipped(probabilities: Val) -> Val {
    probabilities.clamp(EPSILON, 1.0 - EPSILON)
}

fn binary(call: Call) -> Result<Val> {
    let target = call.tensor("target").to_f32();
    Ok(match prediction(call)? {
        Prediction::Logits(x) => x.max(0.0) - x * target + log1p((-x.abs()).exp()),
        Prediction::Probabilities(p) => {
            let p = clipped(p);
            -(target * p.log() + (1.0 - target) * (1.0 - p).log())
        }
    })
}

fn categorical(call: Call) -> Result<Val> {
    let target = call.tensor("target").to_f32();
    let axes = [target.axis(call.get("axis", -1))?];
    let logarithms = match prediction(call)? {
        Prediction::Logits(x) => along(x, &axes, |x| Ok(x.unary(Op::LogSoftmax)))?,
        Prediction::Probabilities(p) => clipped(p / p.reduce_with(Reduce::Sum, &axes, true)).log(),
    };
    Ok(-(target * logarithms).reduce(Reduce::Sum, &axes))
}

fn sparse_categorical(call: Call) -> Result<Val> {
    let logits = match prediction(call)? {
        Prediction::Logits(x) => x,
        Prediction::Probabilities(p) => clipped(p).log(),
    };
    let axis = logits.axis(-1)?;
    if logits.axis(call.get("axis", -1))? != axis {
        return Err(call.unsupported_value("axis"));
    }
    let mut target = call.tensor("target").to_i32();
    if target.rank()? == axis {
        target = target.expand_dims(-1);
    }
    ensure!(target.rank()? == axis + 1, "its target has the wrong rank");
    let is_target = logits.size(-1).iota().equal(target);
    let chosen = logits.unary(Op::LogSoftmax).when(is_target, 0.0);
    Ok(-chosen.reduce(Reduce::Sum, &[axis]))
}
