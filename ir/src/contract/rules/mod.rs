//! The rules that a module is checked against.
//!
//! Most rules are functions from a node and a platform to the violation, if there is one. This file
//! lists them. `testdata/oracle/test_contract.py` compares their verdicts with the runtimes'.

pub(super) mod aliases;
mod calls;
pub(super) mod coverage;
pub(super) mod declared_versions;
pub(super) mod empty;
mod ethos_u;
mod faults;
mod help;
pub(super) mod in_place;
pub(super) mod infinities;
pub(super) mod int4_dense;
mod integers;
mod lstm;
pub(super) mod min_sizes;
mod ratios;
mod scales;
mod shapes;
mod signs;
pub(super) mod variables;
pub(super) mod windows;
pub(super) mod xnnpack;
pub(super) mod zero_products;

use super::{Platform, Site, Target, Violation};
use crate::{DType, Module, Op};

type NodeRule = fn(Site, Platform) -> Option<Violation>;

/// Whether there is a kernel at all. Once one of these fails, no other rule has anything to say.
const KERNEL_RULES: &[NodeRule] = &[
    coverage::operator,
    coverage::data_type,
    coverage::weights,
    coverage::results,
];

/// These hold or fail however the node is quantized.
const FORM_RULES: &[NodeRule] = &[
    coverage::version,
    coverage::indices,
    coverage::bias,
    coverage::options,
    shapes::rank,
    shapes::dynamic_dimensions,
    shapes::computed_sizes,
    windows::steps,
    empty::result_on_micro,
    ethos_u::limits,
];

/// Faults of some types of kernel. They are avoided while it is not yet known which type will run.
const PRECAUTIONS: &[NodeRule] = &[faults::pads_with_garbage, windows::filter_as_large_as_image];

/// These depend on the types and scales that the node ends up with.
const QUANTIZATION_RULES: &[NodeRule] = &[
    windows::filter_may_be_as_large_as_image,
    scales::per_channel,
    scales::zero_points,
    scales::shared,
    scales::fixed_output,
    scales::bias_scale,
    ratios::multipliers,
    ratios::sums,
    ratios::clamps,
    ratios::softmax,
    ratios::sigmoid,
    integers::sizes,
    integers::dense_layers,
    integers::int32_accumulator,
    lstm::integer,
    faults::miscomputes,
];

/// `tflc convert` works around these after it has quantized the model.
const GUARDED_RULES: &[NodeRule] = &[
    xnnpack::lost_rank,
    zero_products::shape,
    infinities::rsqrt,
    xnnpack::variable_rank,
    aliases::repeated_operand,
    infinities::quantize,
    empty::broadcast_constant,
    int4_dense::stale_shape,
];

/// The errors of a node that quantizing it will not mend. Legalization has to remove these.
pub fn errors_before_quantization(site: Site, platform: Platform) -> Vec<Violation> {
    // Ethos-U has no float kernels, so of a float node only the operator can be checked yet.
    let awaits_integers = platform.target == Target::EthosU && site.data().dtype == DType::F32;
    let kernel_rules = if awaits_integers {
        &KERNEL_RULES[..1]
    } else {
        KERNEL_RULES
    };
    let mut found = check_node(site, platform, kernel_rules, &[FORM_RULES, PRECAUTIONS]);
    found.retain(Violation::is_error);
    found
}

/// Everything that keeps the module from running on the platform, once it is written.
pub fn violations(module: &Module, platform: Platform) -> Vec<Violation> {
    let other_rules = [FORM_RULES, QUANTIZATION_RULES, GUARDED_RULES];
    let mut found = Vec::new();
    for graph in &module.graphs {
        found.extend(scales::out_of_range(graph));
        for id in graph.schedule() {
            let node = graph.node(id);
            let site = Site { graph, node };
            found.extend(check_node(site, platform, KERNEL_RULES, &other_rules));
            found.extend(lstm::variable_tensors(site, platform));
        }
        if platform.is_litert() {
            found.extend(in_place::violations(graph));
            found.extend(variables::stale_reads(graph));
        }
    }
    if platform.is_litert() {
        found.extend(aliases::outputs(module));
        found.extend(empty::at_run_time(module));
    } else {
        found.extend(shapes::weights_beyond_reach(module));
    }
    found.extend(calls::mismatched_scales(module));
    found.extend(variables::mismatched_types(module));
    found.extend(variables::changing_shapes(module));
    found
}

/// The first violation of `kernel_rules`, or else all violations of `other_rules`.
fn check_node(
    site: Site,
    platform: Platform,
    kernel_rules: &[NodeRule],
    other_rules: &[&[NodeRule]],
) -> Vec<Violation> {
    for rule in kernel_rules {
        if let Some(violation) = rule(site, platform) {
            return vec![violation];
        }
    }
    // Nothing is known of the operands and options of these.
    if matches!(site.op(), Op::Custom { .. } | Op::Opaque(_)) {
        return Vec::new();
    }
    let mut found = Vec::new();
    for &rules in other_rules {
        found.extend(rules.iter().filter_map(|rule| rule(site, platform)));
    }
    found
}
