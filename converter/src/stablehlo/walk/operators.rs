//! Hands operations to their lowerings, and makes the tensors that enter and leave a program.

use tflc_ir::{Origin, Tensor, ValueId};

use super::{Item, Site, Walker, look_up};
use crate::builder::Result as BuildResult;
use crate::builder::blockers::{Failure, Result};
use crate::builder::expr::{Context, Cx};
use crate::builder::module::{FrontEnd, Value};
use crate::builder::scope::ConstantKey;
use crate::frontend::ImportError;
use crate::stablehlo::literal;
use crate::stablehlo::ops::{self, Node};
use crate::stablehlo::program::{Attribute, ValueIndex};

impl Walker<'_> {
    pub(super) fn lower(&mut self, site: &Site) -> Result<Vec<Item>> {
        let operation = site.operation;
        // An unknown operator is reported even if its operands have failed.
        let lowering = ops::lookup(operation).ok_or(Failure::UnknownOperator)?;
        let mut operands = Vec::new();
        for operand in &site.operands {
            operands.push(operand.tensor()?.clone());
        }
        let mut captures = Vec::new();
        for region in &operation.regions {
            let items = look_up(site.environment, &region.captures);
            for (&value, item) in region.captures.iter().zip(items) {
                captures.push((value, item.tensor()?.source));
            }
        }
        self.count_visits(captures.len())?;
        for value in operation.results.clone() {
            self.note_precision(value);
        }

        let program = self.program;
        let cx = Context::new(self.builder());
        let operands = operands.iter().map(|tensor| tensor.map(|id| cx.value(id)));
        let mut node = Node::new(&cx, program, operation, operands.collect());
        for (value, id) in captures {
            node.captures.insert(value, cx.value(id));
        }
        finish(&cx, lowering.apply(&node))
    }

    pub(super) fn constant(&mut self, site: &Site) -> Result<Item> {
        let Some(Attribute::Tensor(literal)) = site.operation.attribute("value") else {
            return Err(Failure::invalid("it has no value"));
        };
        let Some(result) = site.operation.results.clone().next() else {
            return Err(Failure::invalid("it has no result"));
        };
        self.note_precision(result);
        let ty = self.program.ty(result);
        // Every call of a function reads the same bytes of the file, and shares the constant.
        let scope = &mut self.module.scope;
        let id = if literal::is_large(literal) {
            let key = ConstantKey::Literal(literal.data.as_ptr().addr());
            scope.shared_constant(key, &site.name, || literal::decode(literal))?
        } else {
            scope.builder.constant(literal::decode(literal)?)
        };
        let cx = Context::new(self.builder());
        let constant = ops::constant(cx.value(id), ty);
        Ok(finish(&cx, constant.map(|constant| vec![constant]))?.remove(0))
    }

    fn note_precision(&mut self, value: ValueIndex) {
        if let Ok(tensor) = self.program.ty(value).tensor()
            && let Some(note) = tensor.element.note_on_precision()
        {
            self.module.notes.insert(note.to_owned());
        }
    }

    /// The item for the argument `parameter` of `main`, which has to suit its declared type.
    pub fn argument(&mut self, parameter: ValueIndex, given: &Value) -> Result<Item> {
        if let Some(poison) = given.poison() {
            return Ok(Item::Poison(poison));
        }
        self.note_precision(parameter);
        let id = self.tensor(given)?;
        let ty = self.program.ty(parameter);
        let cx = Context::new(&mut self.module.scope.builder);
        let argument = ops::argument(cx.value(id), ty);
        Ok(finish(&cx, argument.map(|x| vec![x.into()]))?.remove(0))
    }

    /// The constant that tells a program which of its platforms to compute for.
    pub fn platform_index(&mut self, parameter: ValueIndex, index: usize) -> Result<Item> {
        let dtype = self.program.ty(parameter).converted()?.dtype;
        let tensor = Tensor::full(dtype, &[], index as f64)?;
        Ok(self.builder().constant(tensor).into())
    }

    /// The builder's values for these items, with all broadcasts carried out.
    pub fn materialize(&mut self, items: &[Item]) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for item in items {
            values.push(match item {
                Item::Tensor(_) => self.full_tensor(item)?.into(),
                Item::Tuple(_) => {
                    return Err(Failure::unsupported(
                        "passes on a tuple",
                        "export the program without tuples as arguments and results",
                    ));
                }
                other => other.to_value(),
            });
        }
        Ok(values)
    }

    fn full_tensor(&mut self, item: &Item) -> Result<ValueId> {
        let tensor = item.tensor()?;
        let cx = Context::new(self.builder());
        let full = tensor.map(|id| cx.value(id)).full();
        Ok(cx.finish(Ok(vec![full]))?[0])
    }

    pub fn add_output(&mut self, name: &str, item: &Item) -> Result<(), ImportError> {
        self.builder().origin = Origin::new(name);
        let tensor = self.full_tensor(item);
        self.module.add_output(name, "result", tensor)
    }
}

/// Ends a formula, and returns its results or the first error of any step.
fn finish<'a>(cx: Cx<'a>, results: BuildResult<Vec<ops::Operand<'a>>>) -> Result<Vec<Item>> {
    cx.finish(Ok(Vec::new()))?;
    let tensors = results?.into_iter().map(|lazy| lazy.map(|x| x.id));
    Ok(tensors.map(Item::Tensor).collect())
}

/// Translates `tuple` and `get_tuple_element`, which exist only during the conversion.
pub(super) fn tuple(site: &Site) -> Result<Item> {
    if &*site.operation.kind == "tuple" {
        if site
            .operands
            .iter()
            .any(|item| matches!(item, Item::Tuple(_)))
        {
            return Err(Failure::unsupported(
                "nests tuples",
                "export the program without tuples",
            ));
        }
        return Ok(Item::Tuple(site.operands.as_slice().into()));
    }
    let index = site
        .operation
        .attribute("index")
        .and_then(Attribute::as_int);
    match &site.operands[..] {
        [Item::Tuple(members)] => {
            let member = index.and_then(|index| members.get(usize::try_from(index).ok()?));
            member
                .cloned()
                .ok_or_else(|| Failure::invalid("its tuple has no such member"))
        }
        [other] => Err(other.to_value().mismatch("a tuple")),
        _ => Err(Failure::invalid("it takes one operand")),
    }
}
