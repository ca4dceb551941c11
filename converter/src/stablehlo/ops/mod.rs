//! Lowers StableHLO's operators, and the custom calls and composites that tflc knows by name.
//!
//! Each file here has a table of [`Lowering`]s. Their results are checked against the types that
//! the program declares, and a node with an attribute that was not read is refused. The operators
//! are defined in `docs/spec.md` of StableHLO.

mod addressing;
mod arithmetic;
mod bits;
mod body;
mod contraction;
mod conversion;
mod convolution;
mod gather;
mod lazy;
mod linalg;
mod movement;
mod node;
mod padding;
mod pooling;
mod quantized;
mod reduction;
mod scatter;
mod shapes;
mod signals;
mod size_lists;
mod sort;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use lazy::{Lazy, Operand};
pub use node::Node;
use tflc_ir::{Shape, ensure};

use super::names::MAX_NAME_BYTES;
use super::program::Operation;
use super::types::{Element, Type};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::frontend::names::last_bytes;
use crate::refusal::Refusal;

pub struct Lowering {
    /// The operators, separated by spaces. A custom call or a composite is `@` and its target.
    operators: &'static str,
    lower: Lower,
}

#[derive(Clone, Copy)]
enum Lower {
    /// An elementwise function of one operand.
    OfOne(for<'a> fn(Val<'a>) -> Val<'a>),
    /// An elementwise function of two operands.
    OfTwo(for<'a> fn(Val<'a>, Val<'a>) -> Val<'a>),
    /// Any other operator that works on [`Node::sources`].
    Elementwise(for<'a> fn(&Node<'a>) -> Result<Val<'a>>),
    One(for<'a> fn(&Node<'a>) -> Result<Val<'a>>),
    Many(for<'a> fn(&Node<'a>) -> Result<Vec<Val<'a>>>),
    /// An operator that only moves data, so that quantized values need no rounding after it.
    Move(for<'a> fn(&Node<'a>) -> Result<Operand<'a>>),
}

const fn row(operators: &'static str, lower: Lower) -> Lowering {
    Lowering { operators, lower }
}

const TABLES: &[&[Lowering]] = &[
    arithmetic::TABLE,
    bits::TABLE,
    contraction::TABLE,
    conversion::TABLE,
    convolution::TABLE,
    gather::TABLE,
    linalg::TABLE,
    movement::TABLE,
    padding::TABLE,
    reduction::TABLE,
    scatter::TABLE,
    shapes::TABLE,
    signals::TABLE,
    sort::TABLE,
    window::TABLE,
];

/// These pass their operands on, and only place them on devices or hold back the compiler.
const IDENTITIES: &[&str] = &[
    "optimization_barrier",
    "builtin.unrealized_conversion_cast",
    "sdy.reshard",
    "sdy.sharding_constraint",
    "@annotate_device_placement",
    "@LayoutConstraint",
    "@Sharding",
    "@xla.sdy.FuncResultSharding",
    "@xla_mark_tensor",
];

fn key(operation: &Operation) -> String {
    match operation.target() {
        Some(target) => format!("@{}", last_bytes(target, MAX_NAME_BYTES)),
        None => operation.kind.to_string(),
    }
}

pub fn is_identity(operation: &Operation) -> bool {
    IDENTITIES.contains(&&*key(operation))
}

pub fn lookup(operation: &Operation) -> Option<&'static Lowering> {
    static BY_NAME: LazyLock<HashMap<&str, &Lowering>> = LazyLock::new(|| {
        let mut by_name = HashMap::new();
        for lowering in TABLES.iter().copied().flatten() {
            let names = lowering.operators.split_ascii_whitespace();
            by_name.extend(names.map(|name| (name, lowering)));
        }
        by_name
    });
    BY_NAME.get(&*key(operation)).copied()
}

/// Advice for the user about an operator that has no lowering.
pub fn help_for_unknown(operation: &Operation) -> &'static str {
    let name = key(operation);
    if name.starts_with("vhlo.") {
        super::bytecode::EXPORT_FOR_OLDER_VERSION
    } else if name.contains("rng") || name.contains("threefry") {
        "export the model for inference, with dropout off, or pass the random numbers as an input"
    } else if name.contains("callback") || name.contains("call_tf") {
        "write the function that it calls back in JAX itself"
    } else if name.starts_with("all_") || name.starts_with("collective") || name.contains("SPMD") {
        "export the model for a single device"
    } else {
        "export the parts before and after it as separate functions, and compute it between them"
    }
}

impl Lowering {
    pub fn apply<'a>(&self, node: &Node<'a>) -> Result<Vec<Operand<'a>>> {
        let mut results = match self.lower {
            Lower::One(lower) => vec![lower(node)?.into()],
            Lower::Many(lower) => lower(node)?.into_iter().map(Operand::from).collect(),
            Lower::Move(lower) => vec![lower(node)?],
            _ => vec![Operand::elementwise(self.on_sources(node)?, &node.operands)],
        };
        node.ensure_all_read()?;
        for (index, result) in results.iter_mut().enumerate() {
            let declared = node.result_type(index)?;
            ensure_type(result, &declared.element, &declared.shape)?;
            if result.broadcast.is_none() && result.source.producer().is_some() {
                result.source = result.source.refined(&declared.shape);
            }
            if matches!(self.lower, Lower::Move(_)) {
                continue;
            }
            match &declared.element {
                Element::Quantized(quantization) => {
                    *result = quantized::round(result.full(), quantization)?.into();
                }
                Element::SmallInt { bits, .. } if &*node.operation.kind != "convert" => {
                    return Err(Refusal::unsupported(
                        format!("computes with integers of {bits} bits"),
                        "convert them to int8 first",
                    ));
                }
                _ => {}
            }
        }
        Ok(results)
    }

    /// Applies an elementwise operator to its operands before their broadcasts.
    fn on_sources<'a>(&self, node: &Node<'a>) -> Result<Val<'a>> {
        match self.lower {
            Lower::OfOne(lower) => Ok(lower(node.operand(0).source)),
            Lower::OfTwo(lower) => Ok(lower(node.operand(0).source, node.operand(1).source)),
            Lower::Elementwise(lower) => lower(node),
            _ => Err(Refusal::unsupported_without_help(format!(
                "has a region with {}, which is not elementwise",
                node.operation.title()
            ))),
        }
    }
}

fn ensure_type(x: &Operand, element: &Element, shape: &Shape) -> Result<()> {
    let actual = x.source.dtype();
    let dtype = element.dtype()?;
    ensure!(
        actual == dtype && x.shape().unify(shape).is_some(),
        "a tensor of {actual} with shape {} is declared as one of {dtype} with shape {shape}",
        x.shape()
    );
    Ok(())
}

/// The tensor that a constant of this type stands for, given the numbers that it stores.
pub fn constant<'a>(stored: Val<'a>, ty: &Type) -> Result<Operand<'a>> {
    if let Some(quantization) = ty.quantization() {
        let real = quantized::to_real(stored, quantization)?;
        return Ok(quantized::round(real, quantization)?.into());
    }
    let declared = ty.tensor()?;
    ensure_type(&stored.into(), &declared.element, &declared.shape)?;
    if let Some(tensor) = stored.constant()
        && tensor.is_splat()
        && let Some(element) = tensor.uniform_element()
    {
        let scalar = stored.cx.constant(element).reshape(&[]);
        return Ok(Operand::repeated(scalar, stored.cx.sizes(tensor.shape())));
    }
    Ok(stored.into())
}

/// The tensor that the program computes with, if `x` is passed for an argument of this type.
pub fn argument<'a>(x: Val<'a>, ty: &Type) -> Result<Val<'a>> {
    let declared = ty.tensor()?;
    let mut x = x;
    if let Some(quantization) = ty.quantization() {
        if x.dtype().is_integer() {
            x = quantized::to_real(x, quantization)?;
        }
        x = quantized::round(x, quantization)?;
    }
    if x.shape().unify(&declared.shape).is_none() {
        return Err(Refusal::unsupported(
            format!(
                "was exported for the shape {}, but is given {}",
                declared.shape,
                x.shape()
            ),
            "export it with that shape, or with a symbolic one",
        ));
    }
    ensure_type(&x.into(), &declared.element, &declared.shape)?;
    if x.constant().is_some() {
        return Ok(x);
    }
    Ok(x.refined(&declared.shape))
}
