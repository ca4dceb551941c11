//! Which tensors XNNPACK takes, and the ranks that it gets wrong.

use super::help::CONVERT_AGAIN;
use crate::contract::xnnpack::MAX_RANK;
use crate::contract::{Platform, Rule, Site, Violation};
use crate::op::{Binary, Unary};
use crate::{DType, Graph, Node, Op, Type, ValueId};

/// XNNPACK fuses no more operators than this into one lookup table.
const MAX_TABLE_OPERATORS: usize = 10;

/// Whether XNNPACK takes tensors of this type.
pub fn is_xnnpack_type(ty: &Type) -> bool {
    ty.dtype == DType::F32 || is_eight_bit(ty)
}

fn is_eight_bit(ty: &Type) -> bool {
    ty.quant.is_some() && ty.dtype.size() == 1
}

/// The one node that reads a value, perhaps as several operands. XNNPACK counts readers this way.
pub(super) fn only_reader(graph: &Graph, value: ValueId) -> Option<&Node> {
    let (first, others) = graph.uses(value).split_first()?;
    if graph.is_output(value) || others.iter().any(|other| other.node != first.node) {
        return None;
    }
    Some(graph.node(first.node))
}

/// The value that a node reads from a variable, or assigns to one.
pub(super) fn accessed_value(node: &Node) -> Option<ValueId> {
    match node.op {
        Op::ReadVariable => node.outputs.first().copied(),
        Op::AssignVariable => node.input(1),
        _ => None,
    }
}

pub fn variable_rank(site: Site, platform: Platform) -> Option<Violation> {
    if !platform.is_litert() || variable_of_excess_rank(site).is_none() {
        return None;
    }
    let cause = format!("XNNPACK fails on a variable with more than {MAX_RANK} axes");
    Some(Violation::at(site, Rule::Shape, cause).help(CONVERT_AGAIN))
}

/// The value that a node reads or assigns, if XNNPACK takes over the node but not that rank.
pub fn variable_of_excess_rank(site: Site) -> Option<ValueId> {
    let value = accessed_value(site.node)?;
    let ty = site.graph.ty(value);
    (is_xnnpack_type(ty) && ty.shape.rank()? > MAX_RANK).then_some(value)
}

pub fn lost_rank(site: Site, platform: Platform) -> Option<Violation> {
    if !platform.is_litert() || operand_of_lost_rank(site).is_none() {
        return None;
    }
    let cause = "XNNPACK fuses it into a lookup table, \
                 and drops the axes that its constant adds to the result";
    Some(Violation::at(site, Rule::Shape, cause).help(CONVERT_AGAIN))
}

/// The operand whose rank XNNPACK gives to the result, although the other operand, a constant of
/// one element, has a higher rank.
///
/// XNNPACK turns a chain of element-wise operators from 8 bits to 8 bits into one lookup table,
/// whose result has the shape of its input (`xnn_subgraph_fuse_unary_quantized_into_lut` in
/// `src/subgraph.c`).
pub fn operand_of_lost_rank(site: Site) -> Option<usize> {
    let Op::Binary(..) = site.op() else {
        return None;
    };
    let operand = table_operand(site)?;
    let constant = 1 - operand;
    if site.input(operand).shape.rank()? >= site.input(constant).shape.rank()? {
        return None;
    }
    if rejoins_its_source(site, operand) {
        return Some(operand);
    }
    let before = fused_count(site.graph, site.node.inputs[operand], previous_in_table)?;
    let after = fused_count(site.graph, *site.node.outputs.first()?, next_in_table)?;
    // A single operator is left as it is.
    (before + after > 0).then_some(operand)
}

/// Whether the node's result meets its own 8-bit source again, as in `x * (x + 1)`. XNNPACK makes
/// one table of that too.
fn rejoins_its_source(Site { graph, node }: Site, operand: usize) -> bool {
    let mut sources = table_sources(graph, node.inputs[operand]);
    sources.retain(|&source| is_eight_bit(graph.ty(source)));
    let Some(mut value) = node.outputs.first().copied() else {
        return false;
    };
    for _ in 0..MAX_TABLE_OPERATORS {
        let Some(reader) = only_reader(graph, value) else {
            break;
        };
        if let (Op::Binary(..), &[left, right]) = (&reader.op, &reader.inputs[..]) {
            let other = if left == value { right } else { left };
            if other != value
                && table_sources(graph, other)
                    .iter()
                    .any(|source| sources.contains(source))
            {
                return true;
            }
        }
        match next_in_table(graph, value) {
            Some(result) => value = result,
            None => break,
        }
    }
    false
}

/// The value, and those from which it is computed by operators that can be part of a table.
fn table_sources(graph: &Graph, mut value: ValueId) -> Vec<ValueId> {
    let mut sources = vec![value];
    for _ in 0..MAX_TABLE_OPERATORS {
        let Some(source) = table_source(graph, value) else {
            break;
        };
        sources.push(source);
        value = source;
    }
    sources
}

/// The value from which an operator that can be part of a table computes this one.
fn table_source(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let node = graph.producer(value)?;
    let operand = table_operand(Site { graph, node })?;
    Some(node.inputs[operand])
}

/// The one computed operand of an operator that can be part of a table.
pub(in crate::contract) fn table_operand(site: Site) -> Option<usize> {
    if !is_xnnpack_type(site.data()) {
        return None;
    }
    let is_float = site.data().dtype == DType::F32;
    match site.op() {
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _) => single_variable(site),
        Op::Binary(..) if is_float => single_variable(site),
        Op::Unary(Unary::Elu | Unary::Logistic | Unary::Tanh) => Some(0),
        Op::Unary(_) if is_float => Some(0),
        Op::LeakyRelu { .. } | Op::Dequantize | Op::Quantize(DType::I8 | DType::U8) => Some(0),
        _ => None,
    }
}

/// The computed operand of a binary operator, if the other is one number or the same value.
fn single_variable(site: Site) -> Option<usize> {
    let takes_one_value_twice = site.node.inputs[0] == site.node.inputs[1];
    (0..2).find(|&operand| {
        let other = site.constant(1 - operand);
        let other_is_number = other.is_some_and(|constant| constant.len() == 1);
        site.constant(operand).is_none() && (other_is_number || takes_one_value_twice)
    })
}

/// How many operators lie between `value` and the farthest 8-bit value that `step` leads to, at
/// which the table would end. Gives `None` if there is no such value.
fn fused_count(
    graph: &Graph,
    mut value: ValueId,
    step: fn(&Graph, ValueId) -> Option<ValueId>,
) -> Option<usize> {
    let mut fused = None;
    for count in 0..MAX_TABLE_OPERATORS {
        if is_eight_bit(graph.ty(value)) {
            fused = Some(count);
        }
        match step(graph, value) {
            Some(next) => value = next,
            None => break,
        }
    }
    fused
}

fn previous_in_table(graph: &Graph, value: ValueId) -> Option<ValueId> {
    if !graph.has_one_use(value) {
        return None;
    }
    table_source(graph, value)
}

fn next_in_table(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let node = only_reader(graph, value)?;
    table_operand(Site { graph, node })?;
    match node.outputs[..] {
        [result] => Some(result),
        _ => None,
    }
}
