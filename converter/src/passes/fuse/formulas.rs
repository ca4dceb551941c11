//! Recognizes the functions that JAX and XLA write out as fixed formulas of one tensor.
//!
//! Each is stated here as it appears after canonicalization, with what replaces it.

use std::f64::consts::FRAC_2_SQRT_PI;
use std::sync::LazyLock;

use tflc_ir::op::{Binary, Compare, Unary};
use tflc_ir::{Graph, Node};

use super::template::Template::{self, Parameter, X};
use super::template::number;
use crate::rewrite::matching::is_float;
use crate::rewrite::{OrSkip, Patch, Skip, require};

struct Formula {
    spelling: Template,
    replacement: Template,
}

/// `1 / (1 + exp(-x))` becomes LOGISTIC.
pub fn sigmoid(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    static FORMULAS: LazyLock<[Formula; 1]> = LazyLock::new(|| {
        [Formula {
            spelling: number(1.0) / ((-X).unary(Unary::Exp) + number(1.0)),
            replacement: X.unary(Unary::Logistic),
        }]
    });
    replace(graph, root, &*FORMULAS)
}

/// The formulas that end in a selection: ELU, softplus, hard tanh and `erfc`.
pub fn piecewise(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    static FORMULAS: LazyLock<Vec<Formula>> = LazyLock::new(|| {
        let mut formulas = vec![softplus(), hard_tanh(), erfc()];
        formulas.extend(elus());
        formulas
    });
    replace(graph, root, &FORMULAS)
}

fn replace(graph: &Graph, root: &Node, formulas: &[Formula]) -> Result<Patch, Skip> {
    require(is_float(graph, root))?;
    for formula in formulas {
        if let Some(bindings) = formula.spelling.find(graph, root.outputs[0]) {
            return formula.replacement.to_patch(bindings).or_skip();
        }
    }
    Err(Skip::NoMatch)
}

/// `then` where `left < right`, and `otherwise` elsewhere.
fn if_less(left: Template, right: f64, then: Template, otherwise: Template) -> Template {
    left.binary(Compare::Less, number(right))
        .select(then, otherwise)
}

fn if_positive(then: Template, otherwise: Template) -> Template {
    X.binary(Compare::Greater, number(0.0))
        .select(then, otherwise)
}

/// `x` if it is positive, and otherwise `alpha * expm1(x)`, with or without a guard against
/// overflow. The builder writes `expm1(x)` as `tanh(x / 2) * (exp(x) + 1)`.
fn elus() -> Vec<Formula> {
    let mut formulas = Vec::new();
    for operand in [X, if_positive(number(0.0), X)] {
        let tanh = (operand.clone() * number(0.5)).unary(Unary::Tanh);
        let expm1 = tanh * (operand.unary(Unary::Exp) + number(1.0));
        formulas.push(Formula {
            spelling: if_positive(X, expm1.clone()),
            replacement: X.unary(Unary::Elu),
        });
        // ELU has no `alpha`, so a PReLU scales its negative half.
        formulas.push(Formula {
            spelling: if_positive(X, Parameter * expm1),
            replacement: X.unary(Unary::Elu).binary(Binary::Prelu, Parameter),
        });
    }
    formulas
}

/// `logaddexp(x, 0)`, with the builder's `log1p`. The replacement is the builder's `softplus`,
/// which is shorter, and whose steps have ranges that suit quantization.
fn softplus() -> Formula {
    const SMALL: f64 = 1.0 / 128.0;
    let tail = (-X.unary(Unary::Abs)).unary(Unary::Exp);
    let small = tail.clone().binary(Binary::Minimum, number(SMALL));
    let small = small.binary(Binary::Maximum, number(-SMALL));
    let large_part = ((tail + number(1.0)) / (small.clone() + number(1.0))).unary(Unary::Log);
    let log1p = large_part + small.clone() / (small * number(0.5) + number(1.0));
    let is_nan = X.binary(Compare::NotEqual, X);

    let logarithm = X.unary(Unary::Abs).unary(Unary::Logistic).unary(Unary::Log);
    let estimate = X.unary(Unary::Relu) - logarithm;
    Formula {
        spelling: is_nan.select(X, X.unary(Unary::Relu) + log1p),
        replacement: estimate.binary(Binary::Maximum, X.unary(Unary::Logistic)),
    }
}

fn hard_tanh() -> Formula {
    let is_high = X.binary(Compare::Greater, number(1.0));
    Formula {
        spelling: is_high.select(number(1.0), if_less(X, -1.0, number(-1.0), X)),
        replacement: X.unary(Unary::ReluN1To1),
    }
}

/// The float32 `erfc` of the Cephes library, into which StableHLO expands that function. JAX's exact
/// GELU is built on it. Its coefficients start with the highest power.
fn erfc() -> Formula {
    const BELOW_1: [f64; 7] = [
        7.853_861e-5,
        -8.010_194e-4,
        5.188_328e-3,
        -2.685_381e-2,
        0.112_835_9,
        -0.376_126_3,
        FRAC_2_SQRT_PI,
    ];
    const BELOW_2: [f64; 9] = [
        2.326_82e-2,
        -0.138_703_9,
        0.368_742_5,
        -0.582_473_3,
        0.621_000_5,
        -0.494_451_5,
        0.340_488,
        -0.274_112_7,
        0.563_826,
    ];
    const ABOVE_2: [f64; 8] = [
        -10.477_66,
        12.977_2,
        -7.495_519,
        2.921_019,
        -1.015_265,
        0.421_846_3,
        -0.282_076_7,
        0.564_189_5,
    ];
    /// The exponential of anything less is zero.
    const MIN_EXPONENT: f64 = -88.722_84;

    let square = X.unary(Unary::Square);
    let magnitude = X.unary(Unary::Abs);
    let inverse_square = number(1.0) / square.clone();
    let series = if_less(
        magnitude.clone(),
        2.0,
        polynomial(&inverse_square, &BELOW_2),
        polynomial(&inverse_square, &ABOVE_2),
    );
    let tail = (-square.clone()).unary(Unary::Exp) * (number(1.0) / magnitude.clone()) * series;
    let tail = if_less(-square.clone(), MIN_EXPONENT, number(0.0), tail);
    let far = if_less(X, 0.0, number(2.0) - tail.clone(), tail);
    let near = number(1.0) - X * polynomial(&square, &BELOW_1);
    Formula {
        spelling: if_less(magnitude, 1.0, near, far),
        replacement: X.unary(Unary::Erfc),
    }
}

/// Horner's rule.
fn polynomial(x: &Template, coefficients: &[f64]) -> Template {
    let mut sum = number(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum * x.clone() + number(coefficient);
    }
    sum
}
