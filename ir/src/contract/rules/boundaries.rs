//! Subgraph calls and variables copy bytes, so both sides need the same scale.

use std::collections::HashMap;

use super::grids::describe;
use crate::contract::{Rule, Site, Violation, sites};
use crate::{GraphId, Module, Op, Type, ValueId};

pub fn calls(module: &Module) -> impl Iterator<Item = Violation> {
    sites(module).filter_map(|site| {
        let (operands, results) = (&site.node.inputs[..], &site.node.outputs[..]);
        let takes = |id: GraphId, values| differ(site, values, module, id, true);
        let gives = |id: GraphId, values| differ(site, values, module, id, false);
        let (outer, inner) = match *site.op() {
            Op::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().find_map(|id| takes(id, &operands[1..]).or(gives(id, results)))?
            }
            Op::While { condition, body, .. } => takes(condition, operands)
                .or(takes(body, operands))
                .or(gives(body, operands))
                .or(gives(body, results))?,
            _ => return None,
        };
        let cause =
            format!("copies a value with {} to or from a subgraph that gives it {}", describe(outer), describe(inner));
        Some(Violation::at(site, Rule::Scale, cause))
    })
}

/// The first of `values` whose scale is not that of the callee's input, or output, at the same position.
fn differ<'a>(
    site: Site<'a>,
    values: &[ValueId],
    module: &'a Module,
    callee: GraphId,
    inputs: bool,
) -> Option<(&'a Type, &'a Type)> {
    let callee = module.graph(callee);
    let ports = if inputs { callee.inputs() } else { callee.outputs() };
    let mut pairs = values.iter().zip(ports).map(|(&value, port)| (site.graph.ty(value), callee.ty(port.value)));
    pairs.find(|(outer, inner)| outer.quant != inner.quant)
}

pub fn variables(module: &Module) -> impl Iterator<Item = Violation> {
    let mut first_types = HashMap::new();
    sites(module).filter_map(move |site| {
        let ty = match site.op() {
            Op::ReadVariable => site.result()?,
            Op::AssignVariable => site.input(1),
            _ => return None,
        };
        let Op::VarHandle { container, name } = &site.graph.producer(site.node.input(0)?)?.op else { return None };
        let first: &Type = first_types.entry((container, name)).or_insert(ty);
        (first.dtype != ty.dtype || first.quant != ty.quant).then(|| {
            let (here, there) = (describe(ty), describe(first));
            let cause = format!(
                "variable `{name}` is {} with {here} here, but {} with {there} elsewhere",
                ty.dtype, first.dtype
            );
            Violation::at(site, Rule::Scale, cause)
        })
    })
}
