//! Legalization: replaces the operators that the target lacks by operators that it has.
//!
//! It takes a float module, which may use any type and rank that the interpreter accepts. It gives
//! one in which every node is legal on the target, or an error that lists the nodes that are not.
//! [`tflc_ir::contract`] decides what is legal. [`patterns`] lists what is tried on the rest.

mod arg_indices;
mod arithmetic;
mod convolutions;
pub mod dynamic_batch;
mod element_types;
mod emit;
mod empty_results;
pub mod gpu;
mod legalizer;
mod long_windows;
mod matmul;
mod movement;
mod normalization;
mod operands;
mod overflow_check;
mod pools;
mod quantized;
mod ranks;
mod selection;
mod shuffles;
mod slices;
#[cfg(test)]
mod tests;
mod transposes;

use legalizer::{Legalizer, Pattern};
use tflc_ir::contract::{self, Platform, Site, Violation};
use tflc_ir::{Graph, Module, NodeId, Op};

use super::report::{TargetError, warning_lines};
use super::{Context, Pass, PassResult, canonicalize, cse, decompose};
use crate::builder::Builder;
use crate::rewrite::{BadPatch, rewrite};

pub const LEGALIZE: Pass = Pass {
    name: "legalize",
    run: legalize,
};

/// Adapts the nodes that quantization made to an old release of the runtime.
pub const QUANTIZED_NODES: Pass = Pass {
    name: "legalize-quantized",
    run: |module, context| {
        quantized::downgrade(module, context.platform, context.integer_only);
        Ok(())
    },
};

fn legalize(module: &mut Module, context: &mut Context) -> PassResult {
    let platform = context.platform;
    let mut warnings = Vec::new();
    if platform.target.is_microcontroller() {
        warnings.extend(dynamic_batch::set_to_one(module));
        warnings.extend(arg_indices::narrow_to_int32(module));
        for graph in &mut module.graphs {
            empty_results::replace_by_constants(graph);
        }
    }
    for graph in &mut module.graphs {
        warnings.extend(legalize_nodes(graph, platform)?);
    }

    let violations: Vec<Violation> = contract::sites(module)
        .flat_map(|site| legalizer::violations(site, platform))
        .collect();
    if !violations.is_empty() {
        let error = TargetError {
            platform,
            violations,
        };
        return Err(error.into());
    }
    context.warnings.extend(warning_lines(&warnings));
    Ok(())
}

/// Replaces each illegal node for which a pattern works, and returns the warnings.
fn legalize_nodes(graph: &mut Graph, platform: Platform) -> Result<Vec<Violation>, BadPatch> {
    let mut illegal: Vec<NodeId> = Vec::new();
    for id in graph.schedule() {
        let node = graph.node(id);
        if !legalizer::violations(Site { graph, node }, platform).is_empty() {
            illegal.push(id);
        }
    }
    if illegal.is_empty() {
        return Ok(Vec::new());
    }

    let warnings = Builder::edit(graph, |builder| {
        let mut legalizer = Legalizer::new(builder, platform, patterns);
        for id in illegal {
            legalize_node(&mut legalizer, id);
        }
        legalizer.into_warnings()
    });

    // The patterns leave the old nodes, ERF nodes, chains of reshapes and duplicates behind.
    graph.prune();
    rewrite(graph, decompose::error_functions)?;
    rewrite(graph, canonicalize::reshape_merging)?;
    cse::merge_duplicates(graph);
    Ok(warnings)
}

fn legalize_node(legalizer: &mut Legalizer, id: NodeId) {
    let node = legalizer.graph().node(id).clone();
    legalizer.builder.origin = node.origin;
    // Other operands may be all that the node needs, and that works for quantized nodes too.
    if let Some(inputs) = legalizer.attempt(|ctx| operands::adapt(ctx, &node.op, &node.inputs)) {
        legalizer.builder.graph.set_inputs(id, &inputs);
    }
    legalizer.replace_if_illegal(id);
}

/// The patterns to try on an illegal node, in order.
///
/// Every operator first tries another element type that is exact, and last a narrower one.
fn patterns(op: &Op) -> Vec<Pattern> {
    let mut patterns: Vec<Pattern> = vec![element_types::convert_exactly];
    patterns.extend(operator_patterns(op));
    patterns.push(element_types::narrow);
    patterns
}

fn operator_patterns(op: &Op) -> &'static [Pattern] {
    match op {
        // Elementwise operators and reductions.
        Op::Unary(_) => &[ranks::elementwise, arithmetic::unary],
        Op::Binary(..) => &[
            ranks::elementwise,
            arithmetic::binary,
            arithmetic::unfuse_activation,
        ],
        Op::Compare(_) | Op::Cast(_) => &[ranks::elementwise],
        Op::Select | Op::SelectV2 => &[
            ranks::elementwise,
            selection::swap_select_version,
            selection::select_by_arithmetic,
        ],
        Op::LeakyRelu { .. } => &[ranks::elementwise, arithmetic::leaky_relu],
        Op::Dequantize => &[element_types::widen_float16_weights],
        Op::AddN => &[arithmetic::add_n],
        Op::OneHot { .. } => &[selection::one_hot],
        Op::Reduce { .. } => &[ranks::reduce, selection::any_or_all],
        Op::ArgMax(_) | Op::ArgMin(_) => &[ranks::arg_min_max, selection::arg_min],

        // Layers.
        Op::Conv2d(_) | Op::DepthwiseConv2d(_) => &[
            long_windows::shorten,
            long_windows::gather_taps,
            convolutions::explicit_padding,
            convolutions::split_groups,
            convolutions::stride_by_slice,
        ],
        Op::TransposeConv(_) => &[
            arithmetic::unfuse_activation,
            convolutions::unfuse_bias,
            convolutions::transposed_as_plain,
        ],
        Op::Conv3dTranspose(_) => &[convolutions::unfuse_bias],
        Op::FullyConnected(_) => &[matmul::flatten_dense_input],
        Op::BatchMatMul { .. } => &[
            matmul::transpose_left_operand,
            matmul::merge_batch_axes,
            matmul::unroll_batches,
        ],
        Op::MaxPool(_) => &[
            long_windows::shorten,
            long_windows::pad_max_pool,
            pools::same_as_valid,
        ],
        Op::AveragePool(_) => &[
            long_windows::shorten,
            pools::same_as_valid,
            pools::padded_average,
        ],
        Op::L2Pool(_) => &[pools::l2_pool],
        Op::Softmax { .. } => &[ranks::last_axis],
        Op::LogSoftmax => &[ranks::last_axis, normalization::log_softmax],
        Op::L2Normalization => &[ranks::last_axis, normalization::l2_normalization],
        Op::Lrn(_) => &[normalization::local_response],
        Op::ResizeNearest(_) => &[movement::resize_by_repeating],

        // Data movement.
        Op::Squeeze { .. } | Op::ExpandDims => &[movement::to_reshape],
        Op::Transpose => &[transposes::merge_axes, transposes::one_axis_at_a_time],
        Op::Concat { .. } => &[movement::concat_in_groups, ranks::concat],
        Op::Pack { .. } => &[movement::pack],
        Op::Unpack { .. } | Op::Split { .. } | Op::SplitV { .. } => &[slices::split],
        Op::Slice | Op::StridedSlice(_) => &[slices::constant_slice, slices::index_by_gather],
        Op::Pad | Op::PadV2 | Op::MirrorPad { .. } => &[ranks::pad],
        Op::GatherNd => &[slices::gather_by_offsets],
        Op::Reverse => &[ranks::reverse],
        Op::Tile | Op::BroadcastTo | Op::Fill => &[movement::repeat],
        Op::Gather { .. } => &[slices::constant_gather],
        Op::EmbeddingLookup => &[movement::lookup_as_gather],
        Op::SparseToDense => &[movement::repeat_sparse_value],
        Op::SpaceToDepth { .. } | Op::DepthToSpace { .. } => &[shuffles::depth],
        Op::SpaceToBatch | Op::BatchToSpace => &[shuffles::batch],
        _ => &[],
    }
}
