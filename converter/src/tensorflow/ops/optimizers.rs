//! The optimizers' updates, as functions from the values of their variables to the new values.
//!
//! The variables are the first operands. The walk reads them before it calls a lowering, and assigns
//! the results to them afterwards. A sparse form has row indices after its gradient, and changes
//! only those rows.

use tflc_ir::Op;

use super::lowering::{Lowering, many};
use super::node::Node;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::gather::OutOfBounds;
use crate::builder::ops::optimizers::{
    AdaMaxSpec, AdamSlots, AdamSpec, FtrlSpec, Penalties, RmsPropSlots, RmsPropSpec, Smoothing,
    Step,
};
use crate::builder::ops::scatter::{ScatterKind, ScatterSpec, scatter};
use crate::refusal::Refusal;

const ARITHMETIC: &str = "Arithmetic, and ASSIGN_VARIABLE";

pub const TABLE: &[Lowering] = &[
    many(
        "ResourceApplyGradientDescent ApplyGradientDescent",
        ARITHMETIC,
        |node| {
            let [weights, rate, gradient] = node.inputs();
            Ok(vec![step(weights, gradient, rate).descend(None)])
        },
    ),
    many(
        "ResourceApplyProximalGradientDescent ApplyProximalGradientDescent \
         ResourceSparseApplyProximalGradientDescent SparseApplyProximalGradientDescent",
        ARITHMETIC,
        proximal_descent,
    ),
    many(
        "ResourceApplyMomentum ApplyMomentum ResourceSparseApplyMomentum SparseApplyMomentum \
         ResourceApplyKerasMomentum ResourceSparseApplyKerasMomentum",
        ARITHMETIC,
        momentum,
    ),
    many(
        "ResourceApplyAdagrad ApplyAdagrad ResourceSparseApplyAdagrad SparseApplyAdagrad \
         ResourceApplyAdagradV2 ApplyAdagradV2 ResourceSparseApplyAdagradV2 SparseApplyAdagradV2 \
         ResourceApplyProximalAdagrad ApplyProximalAdagrad ResourceSparseApplyProximalAdagrad \
         SparseApplyProximalAdagrad",
        ARITHMETIC,
        adagrad,
    ),
    many(
        "ResourceApplyAdadelta ApplyAdadelta ResourceSparseApplyAdadelta SparseApplyAdadelta",
        ARITHMETIC,
        adadelta,
    ),
    many(
        "ResourceApplyRMSProp ApplyRMSProp ResourceSparseApplyRMSProp SparseApplyRMSProp \
         ResourceApplyCenteredRMSProp ApplyCenteredRMSProp ResourceSparseApplyCenteredRMSProp \
         SparseApplyCenteredRMSProp",
        ARITHMETIC,
        rmsprop,
    ),
    many(
        "ResourceApplyAdam ApplyAdam ResourceApplyAdamWithAmsgrad",
        ARITHMETIC,
        adam,
    ),
    many("ResourceApplyAdaMax ApplyAdaMax", ARITHMETIC, adamax),
    many(
        "ResourceApplyFtrl ApplyFtrl ResourceSparseApplyFtrl SparseApplyFtrl \
         ResourceApplyFtrlV2 ApplyFtrlV2 ResourceSparseApplyFtrlV2 SparseApplyFtrlV2",
        ARITHMETIC,
        ftrl,
    ),
];

fn step<'a>(weights: Val<'a>, gradient: Val<'a>, learning_rate: Val<'a>) -> Step<'a> {
    Step {
        weights,
        gradient,
        learning_rate,
    }
}

/// Lets one lowering serve the dense and the sparse form of an optimizer.
struct Update<'a> {
    node: Node<'a>,
    /// The position of the gradient among the operands.
    gradient_operand: usize,
    /// The rows that a sparse form changes.
    rows: Option<Val<'a>>,
}

impl<'a> Update<'a> {
    fn with_gradient_at(node: Node<'a>, gradient_operand: usize) -> Result<Self> {
        let mut rows = None;
        if node.op.contains("Sparse") {
            rows = Some(distinct_rows(node.input(gradient_operand + 1))?);
        }
        Ok(Self {
            node,
            gradient_operand,
            rows,
        })
    }

    /// The part of a variable that is changed.
    fn variable(&self, operand: usize) -> Val<'a> {
        let whole = self.node.input(operand);
        self.rows.map_or(whole, |rows| whole.gather(rows, 0))
    }

    fn step(&self, learning_rate: Val<'a>) -> Step<'a> {
        let gradient = self.node.input(self.gradient_operand);
        step(self.variable(0), gradient, learning_rate)
    }

    /// The operands that follow the gradient and its rows.
    fn after_gradient<const N: usize>(&self) -> [Val<'a>; N] {
        let first = self.gradient_operand + 1 + usize::from(self.rows.is_some());
        self.node.inputs_from(first)
    }

    /// The new value of each variable, given its changed part.
    fn finish(&self, parts: Vec<Val<'a>>) -> Result<Vec<Val<'a>>> {
        let Some(rows) = self.rows else {
            return Ok(parts);
        };
        let spec = ScatterSpec {
            kind: ScatterKind::Replace,
            out_of_bounds: OutOfBounds::Error,
        };
        let mut values = Vec::new();
        for (operand, part) in parts.into_iter().enumerate() {
            values.push(scatter(self.node.input(operand), rows, part, spec)?);
        }
        Ok(values)
    }
}

/// TensorFlow updates a repeated row twice in turn, which one step on all rows cannot do. Its own
/// optimizers sum the gradients of repeated rows first, and take the rows from a `Unique`.
fn distinct_rows(rows: Val) -> Result<Val> {
    let are_distinct = match rows.constant() {
        Some(constant) => {
            let mut sorted = constant.to_i64s()?;
            sorted.sort_unstable();
            sorted.is_sorted_by(|a, b| a < b)
        }
        None => rows.producer().is_some_and(|producer| {
            matches!(producer.op, Op::Unique(_)) && producer.result_index == 0
        }),
    };
    if are_distinct {
        return Ok(rows);
    }
    Err(Refusal::unsupported(
        "it updates rows that may repeat",
        "sum the gradients of equal rows first, with tf.unique, as TensorFlow's optimizers do",
    ))
}

fn proximal_descent(node: Node) -> Result<Vec<Val>> {
    let update = Update::with_gradient_at(node, 4)?;
    let [rate, l1, l2] = node.inputs_from(1);
    update.finish(vec![update.step(rate).descend(Some(Penalties { l1, l2 }))])
}

fn momentum(node: Node) -> Result<Vec<Val>> {
    let update = Update::with_gradient_at(node, 3)?;
    let [momentum] = update.after_gradient();
    let step = update.step(node.input(2));
    let nesterov = node.attr("use_nesterov", false);
    if node.op.contains("Keras") {
        return update.finish(step.velocity(update.variable(1), momentum, nesterov));
    }
    update.finish(step.momentum(update.variable(1), momentum, nesterov))
}

/// The variants differ in what comes between the learning rate and the gradient.
fn adagrad(node: Node) -> Result<Vec<Val>> {
    let mut gradient_operand = 3;
    let mut epsilon = node.cx.float(0.0);
    let mut penalties = None;
    if node.op.ends_with("V2") {
        epsilon = node.input(3);
        gradient_operand = 4;
    } else if node.op.contains("Proximal") {
        let [l1, l2] = node.inputs_from(3);
        penalties = Some(Penalties { l1, l2 });
        gradient_operand = 5;
    }
    let update = Update::with_gradient_at(node, gradient_operand)?;
    let step = update.step(node.input(2));
    let mut squares = update.variable(1);
    if node.attr("update_slots", true) {
        squares = squares + step.gradient.square();
    }
    update.finish(step.adagrad(squares, epsilon, penalties))
}

fn adadelta(node: Node) -> Result<Vec<Val>> {
    let update = Update::with_gradient_at(node, 6)?;
    let [rate, decay, epsilon] = node.inputs_from(3);
    let slots = [update.variable(1), update.variable(2)];
    update.finish(
        update
            .step(rate)
            .adadelta(slots, Smoothing { decay, epsilon }),
    )
}

fn rmsprop(node: Node) -> Result<Vec<Val>> {
    let is_centred = node.op.contains("Centered");
    let variable_count = 3 + usize::from(is_centred);
    let update = Update::with_gradient_at(node, variable_count + 4)?;
    let [rate, decay, momentum, epsilon] = node.inputs_from(variable_count);
    let slots = RmsPropSlots {
        mean: is_centred.then(|| update.variable(1)),
        squares: update.variable(variable_count - 2),
        velocity: update.variable(variable_count - 1),
    };
    let spec = RmsPropSpec {
        smoothing: Smoothing { decay, epsilon },
        momentum,
    };
    update.finish(update.step(rate).rmsprop(slots, spec))
}

fn adam(node: Node) -> Result<Vec<Val>> {
    let [weights, mean, squares] = node.inputs();
    let peak = node.op.ends_with("Amsgrad").then(|| node.input(3));
    let [
        beta1_power,
        beta2_power,
        rate,
        beta1,
        beta2,
        epsilon,
        gradient,
    ] = node.inputs_from(3 + usize::from(peak.is_some()));
    let slots = AdamSlots {
        mean,
        squares,
        peak,
    };
    let spec = AdamSpec {
        beta1,
        beta2,
        beta1_power,
        beta2_power,
        epsilon,
        nesterov: node.attr("use_nesterov", false),
    };
    Ok(step(weights, gradient, rate).adam(slots, spec))
}

fn adamax(node: Node) -> Result<Vec<Val>> {
    let [weights, mean, peak] = node.inputs();
    let [beta1_power, rate, beta1, beta2, epsilon, gradient] = node.inputs_from(3);
    let spec = AdaMaxSpec {
        beta1,
        beta2,
        beta1_power,
        epsilon,
    };
    Ok(step(weights, gradient, rate).adamax([mean, peak], spec))
}

fn ftrl(node: Node) -> Result<Vec<Val>> {
    let update = Update::with_gradient_at(node, 3)?;
    let [rate, l1, l2, mut learning_rate_power] = update.after_gradient();
    let mut l2_shrinkage = node.cx.float(0.0);
    if node.op.ends_with("V2") {
        [_, _, _, l2_shrinkage, learning_rate_power] = update.after_gradient();
    }
    let spec = FtrlSpec {
        penalties: Penalties { l1, l2 },
        l2_shrinkage,
        learning_rate_power,
        scales_linear: node.attr("multiply_linear_by_lr", false),
    };
    let slots = [update.variable(1), update.variable(2)];
    update.finish(update.step(rate).ftrl(slots, spec))
}
