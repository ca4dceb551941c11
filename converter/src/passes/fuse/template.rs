//! Expressions that are compared with a graph operator by operator, and that can become a patch.

use std::ops;

use tflc_ir::op::Unary;
use tflc_ir::{Graph, Op, Tensor, ValueId};

use crate::rewrite::Patch;
use crate::rewrite::matching::{all_floats, operand_orders};

/// A constant matches a number if it differs by no more than float32's rounding, relatively.
const TOLERANCE: f64 = 5e-7;

#[derive(Clone)]
pub enum Template {
    /// Any value, which is the same wherever it appears.
    X,
    /// Any finite float scalar, which is also the same wherever it appears.
    Parameter,
    Number(f64),
    Apply(Op, Vec<Template>),
}

/// What a match has found for [`Template::X`] and [`Template::Parameter`].
#[derive(Clone, Copy, Default)]
pub struct Bindings {
    x: Option<ValueId>,
    parameter: Option<ValueId>,
}

pub fn number(value: f64) -> Template {
    Template::Number(value)
}

impl Template {
    pub fn unary(self, op: impl Into<Op>) -> Self {
        Self::Apply(op.into(), vec![self])
    }

    pub fn binary(self, op: impl Into<Op>, other: Self) -> Self {
        Self::Apply(op.into(), vec![self, other])
    }

    pub fn select(self, then: Self, otherwise: Self) -> Self {
        Self::Apply(Op::SelectV2, vec![self, then, otherwise])
    }

    /// The bindings with which this template is the expression that computes `value`.
    pub fn find(&self, graph: &Graph, value: ValueId) -> Option<Bindings> {
        self.extend(Bindings::default(), graph, value)
    }

    fn extend(&self, mut bindings: Bindings, graph: &Graph, value: ValueId) -> Option<Bindings> {
        let matches = match self {
            Self::X => *bindings.x.get_or_insert(value) == value,
            Self::Parameter => {
                all_floats(scalar(graph, value)?, f32::is_finite)
                    && *bindings.parameter.get_or_insert(value) == value
            }
            Self::Number(number) => {
                (scalar(graph, value)?.uniform()? - number).abs() <= TOLERANCE * number.abs()
            }
            Self::Apply(op, operands) => {
                let node = graph.producer(value).filter(|node| node.op == *op)?;
                if operands.len() != 2 {
                    return extend_all(operands, bindings, graph, &node.inputs);
                }
                let mut orders = operand_orders(node);
                return orders.find_map(|values| extend_all(operands, bindings, graph, &values));
            }
        };
        matches.then_some(bindings)
    }

    pub fn to_patch(&self, bindings: Bindings) -> Option<Patch> {
        Some(match self {
            Self::X => bindings.x?.into(),
            Self::Parameter => bindings.parameter?.into(),
            Self::Number(number) => Tensor::scalar(*number as f32).into(),
            Self::Apply(op, operands) => {
                let operands = operands.iter().map(|operand| operand.to_patch(bindings));
                Patch::apply(op.clone(), operands.collect::<Option<Vec<_>>>()?)
            }
        })
    }
}

fn extend_all(
    templates: &[Template],
    mut bindings: Bindings,
    graph: &Graph,
    values: &[ValueId],
) -> Option<Bindings> {
    for (template, &value) in templates.iter().zip(values) {
        bindings = template.extend(bindings, graph, value)?;
    }
    Some(bindings)
}

/// A constant without axes, which cannot broadcast the result to another shape than that of `X`.
fn scalar(graph: &Graph, value: ValueId) -> Option<&Tensor> {
    graph.constant(value).filter(|tensor| tensor.rank() == 0)
}

macro_rules! operators {
    ($($name:ident::$method:ident => $op:expr,)*) => {$(
        impl ops::$name for Template {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary($op, other)
            }
        }
    )*};
}

operators! {
    Add::add => Op::ADD,
    Sub::sub => Op::SUB,
    Mul::mul => Op::MUL,
    Div::div => Op::DIV,
}

impl ops::Neg for Template {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}
