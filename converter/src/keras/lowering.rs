//! A row of the tables of layers and functions: its names, its parameters, and how it is lowered.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::call::{Call, Masked, Site};
use super::model::{Kind, Layer};
use super::walk::Walker;
use super::{EXPORT_SAVED_MODEL, functions, layers};
use crate::builder::Result;
use crate::builder::blockers::{self, Failure};
use crate::builder::expr::Val;
use crate::builder::module::FrontEnd;

/// All lists are separated by spaces.
#[derive(Clone, Copy)]
pub struct Lowering {
    names: &'static str,
    /// The names of the arguments by position. In `axis|dim` the second is another name for the
    /// first, and `*xs` takes all remaining arguments.
    pub parameters: &'static str,
    /// The keys that have no effect on inference, besides those that never have one.
    ignored: &'static str,
    keeps_mask: bool,
    function: Function,
}

type UnaryFormula = fn(Val) -> Val;
type BinaryFormula = for<'a> fn(Val<'a>, Val<'a>) -> Val<'a>;
type WalkingFunction = fn(&mut Walker, &Site) -> blockers::Result<Vec<Masked>>;

#[derive(Clone, Copy)]
enum Function {
    Unary(UnaryFormula),
    Binary(BinaryFormula),
    One(fn(Call) -> Result<Val>),
    Many(fn(Call) -> Result<Vec<Masked>>),
    Walking(WalkingFunction),
}

/// A row for functions of one tensor.
pub const fn unary(names: &'static str, formula: UnaryFormula) -> Lowering {
    Lowering::new(names, Function::Unary(formula))
}

/// A row for functions of two tensors or constants, which get a common type.
pub const fn binary(names: &'static str, formula: BinaryFormula) -> Lowering {
    Lowering::new(names, Function::Binary(formula)).takes("x y|x2")
}

/// A row for anything else with one result.
pub const fn one(names: &'static str, function: fn(Call) -> Result<Val>) -> Lowering {
    Lowering::new(names, Function::One(function))
}

/// A row for several results, or for a result with a mask of its own.
pub const fn many(names: &'static str, function: fn(Call) -> Result<Vec<Masked>>) -> Lowering {
    Lowering::new(names, Function::Many(function))
}

/// A row for layers that hold other layers, loops or state.
pub const fn walking(names: &'static str, function: WalkingFunction) -> Lowering {
    Lowering::new(names, Function::Walking(function))
}

impl Lowering {
    const fn new(names: &'static str, function: Function) -> Self {
        Self {
            names,
            parameters: "x|inputs",
            ignored: "",
            keeps_mask: false,
            function,
        }
    }

    pub const fn takes(self, parameters: &'static str) -> Self {
        Self { parameters, ..self }
    }

    pub const fn ignores(self, ignored: &'static str) -> Self {
        Self { ignored, ..self }
    }

    /// The result has the input's mask. Keras calls that `supports_masking`.
    pub const fn keeps_mask(self) -> Self {
        Self {
            keeps_mask: true,
            ..self
        }
    }

    pub fn apply(&self, walker: &mut Walker, site: &Site) -> blockers::Result<Vec<Masked>> {
        let mut results = match self.function {
            Function::Walking(function) => function(walker, site)?,
            Function::Many(function) => site.formula(walker.builder(), function)?,
            Function::One(function) => single(walker, site, function)?,
            Function::Unary(formula) => single(walker, site, |call| Ok(formula(call.input())))?,
            Function::Binary(formula) => single(walker, site, |call| {
                let [x, y] = call.pair("x", "y");
                Ok(formula(x, y))
            })?,
        };
        if self.keeps_mask && site.layer.kind == Kind::Layer {
            for result in &mut results {
                result.mask = site.mask();
            }
        }
        site.check_unread(self.ignored)?;
        Ok(results)
    }
}

fn single(
    walker: &mut Walker,
    site: &Site,
    function: impl FnOnce(Call) -> Result<Val>,
) -> Result<Vec<Masked>> {
    site.formula(walker.builder(), |call| Ok(vec![function(call)?.into()]))
}

pub fn all() -> impl Iterator<Item = &'static Lowering> {
    let tables = layers::TABLES.iter().chain(functions::TABLES);
    tables.copied().flatten()
}

pub fn lookup(name: &str) -> Option<&'static Lowering> {
    static BY_NAME: LazyLock<HashMap<&str, &Lowering>> = LazyLock::new(|| {
        let mut by_name = HashMap::new();
        for lowering in all() {
            let names = lowering.names.split_whitespace();
            by_name.extend(names.map(|name| (name, lowering)));
        }
        by_name
    });
    BY_NAME.get(name).copied()
}

pub fn find(layer: &Layer) -> blockers::Result<&'static Lowering> {
    let operator = layer.operator();
    if layer.kind != Kind::Custom
        && let Some(lowering) = lookup(&operator)
    {
        return Ok(lowering);
    }
    let cause = match layer.class.as_str() {
        "Lambda" => "is Python code",
        "Hashing" | "HashedCrossing" => {
            return Err(Failure::unsupported(
                "computes a 64-bit hash, for which TFLite has no builtin operator",
                "compute this layer in the application, and name it with --input-node",
            ));
        }
        _ if layer.kind == Kind::Custom => "is a custom layer, and so Python code",
        _ if layer.kind == Kind::Layer => "is a custom layer, or one that tflc does not know",
        _ => return Err(Failure::UnknownOperator),
    };
    Err(Failure::unsupported(cause, EXPORT_SAVED_MODEL))
}
