//! What LiteRT's GPU delegate makes of each operator.
//!
//! The delegate refuses some operators, which then run on the CPU, and it takes some that it cannot
//! compute. These rules come on top of LiteRT's own, because the same file has to run without a
//! GPU too. `testdata/gpu` holds the verdicts of the real delegate that they are tested against.

mod elementwise;
mod layers;
mod layout;
mod merges;
mod movement;
mod operators;

use std::collections::BTreeMap;

pub use layout::CHANNEL_GROUP;
pub use merges::{WrongMerge, wrong_merge};
pub use operators::{takes_float16_constants, takes_quantized, takes_weights};

use super::{OperatorVersion, Rule, Site, Violation};
use crate::{DType, Graph, Module, Op, Source, ValueId};

/// The most axes that a tensor on the GPU has.
pub const MAX_RANK: usize = 4;

const ON_CPU: &str = "stays on the CPU";

/// Why an operator does not belong on the GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Objection {
    /// The delegate leaves the operator to the CPU.
    Refused(String),
    /// The delegate takes the operator, and then fails or gives wrong results for some data.
    Miscomputed(&'static str),
}

type Verdict = Result<(), Objection>;

/// The delegate's objection to a node, with the version that tflc would write for it.
pub fn objection(site: Site) -> Option<Objection> {
    judge(site, OperatorVersion::of(site).number).err()
}

/// A warning for each operator that stays on the CPU, and an error for each that goes wrong.
///
/// `declared` holds a file's operator versions by name. Other operators have the lowest possible.
pub fn violations(module: &Module, declared: &BTreeMap<String, i32>) -> Vec<Violation> {
    let mut found = Vec::new();
    for graph in &module.graphs {
        let schedule = graph.schedule();
        let starts_on_cpu = schedule.first().is_some_and(|&id| {
            let node = graph.node(id);
            objection(Site { graph, node }).is_some()
        });
        for id in schedule {
            let node = graph.node(id);
            let site = Site { graph, node };
            let version = match declared.get(node.op.name()) {
                Some(&version) => version,
                None => OperatorVersion::of(site).number,
            };
            if let Err(objection) = judge(site, version) {
                let mut violation = describe(site, objection);
                if !violation.is_error() && reshapes_port(site, starts_on_cpu) {
                    violation.rule = Rule::Shape;
                }
                found.push(violation);
            } else if let Some(merge) = wrong_merge(site) {
                found.push(describe(site, Objection::Miscomputed(merge.case)));
            }
        }
    }
    found
}

/// Whether a violation names an operator of the CPU, even one that does not split the graph.
pub fn stays_on_cpu(violation: &Violation) -> bool {
    violation.cause.starts_with(ON_CPU)
}

fn describe(site: Site, objection: Objection) -> Violation {
    match objection {
        Objection::Refused(reason) => {
            let cause = format!("{ON_CPU}, because {reason}");
            let violation = Violation::at(site, Rule::Placement, cause).warning();
            if has_int64_port(site) {
                return violation.help("convert with --int32-io, if the values fit");
            }
            violation
        }
        Objection::Miscomputed(case) => {
            let cause = format!("the GPU delegate fails or gives wrong results for {case}");
            let help = "converting the float model with --target gpu rewrites most of these; \
                        for the others, use --target litert";
            Violation::at(site, Rule::Kernel, cause).help(help)
        }
    }
}

/// Whether the node only gives an input or output of a high rank another shape, before or after all
/// of the GPU's work. That does not split the graph, and LiteRT still calls the model fully
/// accelerated, so it is no fault of placement.
fn reshapes_port(site: Site, starts_on_cpu: bool) -> bool {
    if *site.op() != Op::Reshape || site.data().dtype != DType::F32 {
        return false;
    }
    let input = site.node.inputs[0];
    let result = site.node.outputs[0];
    let is_first = starts_on_cpu && site.graph.producer(input).is_none();
    let is_last = site.graph.uses(result).is_empty();
    is_first || is_last
}

fn has_int64_port(site: Site) -> bool {
    let mut values = site.values();
    values.any(|value| site.graph.dtype(value) == DType::I64 && is_port(site.graph, value))
}

fn is_port(graph: &Graph, value: ValueId) -> bool {
    graph.is_output(value) || matches!(graph.value(value).source, Source::Input)
}

fn judge(site: Site, version: i32) -> Verdict {
    if is_float16_weights(site) || operators::is_mediapipe_operator(site.op()) {
        return Ok(());
    }
    operators::check(site, version)?;
    match site.op() {
        Op::Binary(..) | Op::Compare(_) => elementwise::binary(site),
        Op::Select | Op::SelectV2 => elementwise::select(site),
        Op::AddN => elementwise::add_n(site),
        Op::LeakyRelu { alpha } => elementwise::leaky_relu(*alpha),
        Op::Cast(to) => elementwise::cast(site, *to),
        Op::Dequantize => elementwise::dequantize(site),

        Op::Conv2d(_) | Op::DepthwiseConv2d(_) => layers::convolution(site),
        Op::TransposeConv(conv) => layers::transposed_convolution(site, *conv),
        Op::FullyConnected(_) => layers::dense(site),
        Op::BatchMatMul { adj_x, adj_y, .. } => layers::matmul(site, *adj_x || *adj_y),
        Op::Softmax { beta } => layers::softmax(site, *beta),
        Op::ArgMax(_) => layers::arg_max(site),
        Op::Cumsum { exclusive, reverse } => layers::cumsum(site, *exclusive || *reverse),
        Op::TopK => layers::top_k(site),

        Op::Gather { batch_dims, .. } => movement::gather(site, *batch_dims),
        Op::EmbeddingLookup => movement::lookup(site),
        Op::OneHot { axis } => movement::one_hot(site, *axis),
        Op::StridedSlice(masks) => movement::strided_slice(site, *masks),
        Op::DynamicUpdateSlice => movement::update_slice(site),
        Op::Pad | Op::PadV2 | Op::MirrorPad { .. } => movement::pad(site),
        Op::Transpose => movement::transpose(site),
        Op::Reverse => movement::reverse(site),
        Op::Split { count } => computes_if(*count > 1, "a split into one part"),
        Op::Pack { axis } => movement::pack(site, *axis),
        Op::SpaceToDepth { block } | Op::DepthToSpace { block } => movement::shuffle(site, *block),
        _ => Ok(()),
    }
}

/// The delegate leaves the operator to the CPU unless the condition holds.
fn takes_if(condition: bool, reason: &str) -> Verdict {
    if condition {
        return Ok(());
    }
    Err(Objection::Refused(reason.into()))
}

/// The delegate goes wrong unless the condition holds.
fn computes_if(condition: bool, case: &'static str) -> Verdict {
    if condition {
        return Ok(());
    }
    Err(Objection::Miscomputed(case))
}

/// The delegate removes the DEQUANTIZE of a float16 constant, and reads the constant itself.
fn is_float16_weights(site: Site) -> bool {
    *site.op() == Op::Dequantize && site.constant(0).is_some() && site.input(0).dtype == DType::F16
}

/// Whether the delegate knows the value when it loads the model.
fn is_constant_value(graph: &Graph, value: ValueId) -> bool {
    match graph.producer(value) {
        Some(node) => is_float16_weights(Site { graph, node }),
        None => graph.constant(value).is_some(),
    }
}

fn is_constant(site: Site, operand: usize) -> bool {
    let value = site.node.input(operand);
    value.is_some_and(|value| is_constant_value(site.graph, value))
}

/// Whether an operand is given, and is known only at run time.
fn is_computed(site: Site, operand: usize) -> bool {
    site.node.input(operand).is_some() && !is_constant(site, operand)
}

/// The sizes of an operand. [`operators::check`] has refused dynamic shapes by now.
fn sizes(site: Site, operand: usize) -> Vec<usize> {
    site.input(operand).shape.sizes().unwrap_or_default()
}

fn result_sizes(site: Site) -> Vec<usize> {
    let sizes = site.result().and_then(|ty| ty.shape.sizes());
    sizes.unwrap_or_default()
}
