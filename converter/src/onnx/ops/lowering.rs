//! A row of the tables of operators: their names, and the function that lowers them.

use super::Node;
use crate::builder::Result;
use crate::builder::expr::Val;

pub struct Lowering {
    /// The operators, separated by spaces. A domain comes first, as in `com.microsoft.Gelu`.
    names: &'static str,
    function: Function,
}

type UnaryFormula = fn(Val) -> Val;
type BinaryFormula = for<'a> fn(Val<'a>, Val<'a>) -> Val<'a>;

enum Function {
    Unary(UnaryFormula),
    Binary(BinaryFormula),
    Variadic(BinaryFormula),
    One(fn(Node) -> Result<Val>),
    Many(fn(Node) -> Result<Vec<Val>>),
}

/// A row for operators with one operand and no attributes.
pub const fn unary(names: &'static str, formula: UnaryFormula) -> Lowering {
    Lowering::new(names, Function::Unary(formula))
}

/// A row for operators with two operands and no attributes.
pub const fn binary(names: &'static str, formula: BinaryFormula) -> Lowering {
    Lowering::new(names, Function::Binary(formula))
}

/// A row for operators that combine any number of operands, from left to right.
pub const fn variadic(names: &'static str, formula: BinaryFormula) -> Lowering {
    Lowering::new(names, Function::Variadic(formula))
}

/// A row for any other operators with one result.
pub const fn one(names: &'static str, function: fn(Node) -> Result<Val>) -> Lowering {
    Lowering::new(names, Function::One(function))
}

/// A row for operators with any number of results. The last ones may be left out if unwanted.
pub const fn many(names: &'static str, function: fn(Node) -> Result<Vec<Val>>) -> Lowering {
    Lowering::new(names, Function::Many(function))
}

impl Lowering {
    const fn new(names: &'static str, function: Function) -> Self {
        Self { names, function }
    }

    pub fn operators(&self) -> impl Iterator<Item = &'static str> {
        self.names.split_whitespace()
    }

    pub fn call<'a>(&self, node: Node<'a>) -> Result<Vec<Val<'a>>> {
        let result = match self.function {
            Function::Unary(formula) => formula(node.input(0)),
            Function::Binary(formula) => formula(node.input(0), node.input(1)),
            Function::Variadic(formula) => {
                let others = node.all_inputs().into_iter().skip(1);
                others.fold(node.input(0), formula)
            }
            Function::One(function) => function(node)?,
            Function::Many(function) => return function(node),
        };
        Ok(vec![result])
    }
}
