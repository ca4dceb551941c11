//! XNNPACK replaces `x * 0` and `0 / x` by the scalar zero, and so loses the shape of `x`.
//!
//! It restores the shape for most readers, but not for MAXIMUM and MINIMUM, whose result is then
//! too small.

use super::help::CONVERT_AGAIN;
use crate::contract::{Platform, Rule, Site, Violation};
use crate::op::Binary;
use crate::{DType, Graph, Op, ValueId};

/// How many values are followed in search of a MAXIMUM or MINIMUM.
const MAX_FOLLOWED: usize = 32;

pub fn shape(site: Site, platform: Platform) -> Option<Violation> {
    if !platform.is_litert() || zero_that_loses_shape(site).is_none() {
        return None;
    }
    let cause = "XNNPACK takes its result for a scalar zero, \
                 so a later MAXIMUM or MINIMUM can lose its shape";
    Some(
        Violation::at(site, Rule::Shape, cause)
            .help(CONVERT_AGAIN)
            .warning(),
    )
}

/// The operand that is a constant zero, if XNNPACK may put it in the place of the whole result.
pub fn zero_that_loses_shape(site: Site) -> Option<usize> {
    let candidates: &[usize] = match site.op() {
        Op::Binary(Binary::Mul, _) => &[0, 1],
        Op::Binary(Binary::Div, _) => &[0],
        _ => return None,
    };
    if site.data().dtype != DType::F32 {
        return None;
    }
    let zero = candidates
        .iter()
        .copied()
        .find(|&operand| is_scalar_zero(site, operand))?;
    let is_computed = site.constant(1 - zero).is_none();
    (is_computed && reaches_extremum(site.graph, *site.node.outputs.first()?)).then_some(zero)
}

fn is_scalar_zero(site: Site, operand: usize) -> bool {
    let constant = site.constant(operand);
    constant.is_some_and(|constant| constant.len() == 1 && constant.uniform() == Some(0.0))
}

/// Whether the value gets to a MAXIMUM or MINIMUM through operators that XNNPACK keeps scalar.
fn reaches_extremum(graph: &Graph, value: ValueId) -> bool {
    let mut pending = vec![value];
    for _ in 0..MAX_FOLLOWED {
        let Some(value) = pending.pop() else { break };
        for at in graph.uses(value) {
            let reader = graph.node(at.node);
            match reader.op {
                Op::Binary(Binary::Maximum | Binary::Minimum, _) => return true,
                Op::Binary(Binary::Add | Binary::Sub, _) | Op::Shape(_) => {}
                _ => pending.extend(&reader.outputs),
            }
        }
    }
    false
}
