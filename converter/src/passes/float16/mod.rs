//! Keeps a model's values within the range of float16, in which the GPU delegate computes.
//!
//! A value beyond 65,504 becomes infinite there, and the next operator often makes that a NaN.
//! [`masks`] shrinks the huge constants of attention masks. [`rescale`] divides the other large
//! values, which the samples show, by powers of two. What is left gets a warning.

mod masks;
mod ranges;
mod rescale;
#[cfg(test)]
mod tests;

use ranges::{Range, Ranges};
use tflc_ir::contract::{Rule, Site, Violation};
use tflc_ir::op::{Binary, Unary};
use tflc_ir::{Graph, Module, Op, ValueId};
use tflc_quant::{Calibration, Progress, QuantError};

use super::report::warning_lines;

/// The largest float16.
const MAX: f32 = 65_504.0;

/// Values up to half of the smallest float16, 2^-24, become 0.
const FLUSHED: f32 = 1.0 / (1 << 25) as f32;

const NO_SAMPLES: &str = "the GPU delegate computes in float16 by default, and without samples \
                          only constants are checked for overflow; give --calibration";

const USE_FLOAT32: &str = "run the delegate in float32 precision";

/// Returns the warnings.
pub fn keep_in_range(
    module: &mut Module,
    calibration: Calibration,
    progress: &Progress,
) -> Result<Vec<String>, QuantError> {
    let mut warnings = Vec::new();
    let samples = match calibration {
        Calibration::Data(samples) => Some(samples),
        Calibration::None => None,
        // Saved statistics describe the graph as it is now, so it must not change.
        Calibration::Statistics { .. } => return Ok(vec![NO_SAMPLES.into()]),
    };
    if samples.is_none() {
        warnings.push(NO_SAMPLES.into());
    }

    let mut ranges = Ranges::measure(module, samples, progress, &mut warnings)?;
    for rewrite in [masks::shrink, rescale::rescale] {
        let mut has_changed = false;
        for id in module.graph_ids() {
            has_changed |= rewrite(module.graph_mut(id), ranges.of(id));
        }
        if has_changed {
            module.prune();
            ranges = Ranges::measure(module, samples, progress, &mut Vec::new())?;
        }
    }

    let mut hazards = Vec::new();
    for id in module.graph_ids() {
        hazards.extend(find_hazards(module.graph(id), ranges.of(id)));
    }
    warnings.extend(warning_lines(&hazards));
    Ok(warnings)
}

/// Names each node that reads a value beyond float16's range, or that gives one as an output.
fn find_hazards(graph: &Graph, ranges: &[Range]) -> Vec<Violation> {
    let mut found = Vec::new();
    for id in graph.schedule() {
        let node = graph.node(id);
        let site = Site { graph, node };
        let reads_overflow =
            !saturates(&node.op) && node.operands().any(|(_, value)| overflows(ranges, value));
        let outputs_overflow = node
            .outputs
            .iter()
            .any(|&value| graph.is_output(value) && overflows(ranges, value));
        let pole = operand_with_pole(&node.op).map(|operand| node.inputs[operand]);

        let cause = if reads_overflow || outputs_overflow {
            "it has values over 65,504, which overflow float16"
        } else if pole.is_some_and(|value| ranges[value.index()].least <= FLUSHED) {
            "its operand can be so small that it is 0 in float16, which makes the result infinite"
        } else {
            continue;
        };
        let violation = Violation::at(site, Rule::Type, cause);
        found.push(violation.help(USE_FLOAT32).warning());
    }
    found
}

fn overflows(ranges: &[Range], value: ValueId) -> bool {
    ranges[value.index()].peak > MAX
}

/// Whether an infinite operand gives the same result as a huge one, unless that is huge too.
fn saturates(op: &Op) -> bool {
    matches!(
        op,
        Op::Unary(Unary::Relu6 | Unary::ReluN1To1 | Unary::Logistic | Unary::Sign)
            | Op::Binary(Binary::Maximum | Binary::Minimum, _)
            | Op::MaxPool(_)
            | Op::PadV2
    )
}

/// The operand at whose zero the result is infinite.
fn operand_with_pole(op: &Op) -> Option<usize> {
    match op {
        Op::Unary(Unary::Log | Unary::Rsqrt) => Some(0),
        Op::Binary(Binary::Div, _) => Some(1),
        _ => None,
    }
}
