//! Rewrites a model so that LiteRT's GPU delegate takes all of it, and computes it rightly.
//!
//! [`PREPARE`] gives the graph static shapes, no loops and no int64. After ordinary legalization,
//! [`PLACE`] replaces each operator that [`tflc_ir::contract::gpu`] objects to. One for which no
//! pattern works is left as it is, and validation names it. The passes do nothing for other targets.

mod elementwise;
mod fourier;
mod indexing;
mod int64;
mod layers;
mod movement;
mod order;
mod quantized;
#[cfg(test)]
mod tests;
mod unroll;

use tflc_ir::contract::{self, Platform, Site, Target};
use tflc_ir::op::Unary;
use tflc_ir::{DType, Graph, Module, Node, Op, Tensor, ValueId};

use super::legalizer::{Legalizer, Pattern, Replacement};
use super::{arithmetic, dynamic_batch, empty_results, operator_patterns, selection, shuffles};
use crate::builder::Builder;
use crate::passes::report::warning_lines;
use crate::passes::{Context, Pass, PassResult, canonicalize, cse, edit, fuse};
use crate::rewrite::{BadPatch, rewrite};

pub const PREPARE: Pass = Pass {
    name: "gpu-prepare",
    run: prepare,
};

pub const PLACE: Pass = Pass {
    name: "gpu-place",
    run: place,
};

/// Places the operators that quantization has made, or has kept from being rewritten.
pub const PLACE_QUANTIZED: Pass = Pass {
    name: "gpu-place-quantized",
    run: place_quantized,
};

fn prepare(module: &mut Module, context: &mut Context) -> PassResult {
    if context.platform.target != Target::Gpu {
        return Ok(());
    }
    let warnings = dynamic_batch::set_to_one(module);
    context.warnings.extend(warning_lines(&warnings));
    if unroll::unroll_loops(module) {
        // A loop's weights have become constants, which layers can absorb.
        for pass in [canonicalize::CANONICALIZE, cse::CSE, fuse::INTO_LAYERS] {
            (pass.run)(module, context)?;
        }
    }
    for graph in &mut module.graphs {
        empty_results::replace_by_constants(graph);
        int64::narrow(graph);
    }
    module.prune();
    Ok(())
}

fn place(module: &mut Module, context: &mut Context) -> PassResult {
    if context.platform.target != Target::Gpu {
        return Ok(());
    }
    for graph in &mut module.graphs {
        place_nodes(graph, context.platform)?;
        separate_wrong_merges(graph, context.platform);
    }
    for id in contract::entry_graphs(module) {
        compute_constant_outputs(module.graph_mut(id));
    }
    Ok(())
}

fn place_quantized(module: &mut Module, context: &mut Context) -> PassResult {
    if context.platform.target != Target::Gpu {
        return Ok(());
    }
    module
        .graphs
        .iter_mut()
        .for_each(quantized::reshape_operands);
    place(module, context)?;
    module.graphs.iter_mut().for_each(order::cpu_first);
    Ok(())
}

fn place_nodes(graph: &mut Graph, platform: Platform) -> Result<(), BadPatch> {
    // Merging can give an operator one tensor twice, which a second round repairs.
    for round in 0..2 {
        if edit::find_nodes(graph, |site| !is_placed(site)).is_empty() {
            break;
        }
        Builder::edit(graph, |builder| {
            let mut legalizer = Legalizer::new(builder, platform, patterns).preferring(is_placed);
            for id in legalizer.graph().schedule() {
                legalizer.builder.origin = legalizer.graph().node(id).origin.clone();
                legalizer.replace_if_illegal(id);
            }
        });
        graph.prune();
        rewrite(graph, canonicalize::reshape_merging)?;
        if round == 0 {
            cse::merge_duplicates(graph);
        }
    }
    Ok(())
}

/// Puts a copy between two operators that the delegate would merge wrongly.
fn separate_wrong_merges(graph: &mut Graph, platform: Platform) {
    for id in graph.schedule() {
        // Either operand of a sum may need one.
        for _ in 0..2 {
            let node = graph.node(id);
            let Some(merge) = contract::gpu::wrong_merge(Site { graph, node }) else {
                break;
            };
            let value = node.inputs[merge.operand];
            if let Some(copy) = edit::unshared_copy(graph, value, platform) {
                graph.set_input(id, merge.operand, copy);
            }
        }
    }
}

fn is_placed(site: Site) -> bool {
    match site.op() {
        // Patterns restore a high rank with a reshape, which then merges with the next pattern's.
        Op::Reshape => site.constant(0).is_none(),
        // Quantization removes or expands it.
        Op::FakeQuant(_) => true,
        _ => contract::gpu::objection(site).is_none(),
    }
}

/// The patterns for the delegate's own limits come before those that all targets share.
fn patterns(op: &Op) -> Vec<Pattern> {
    let mut patterns: Vec<Pattern> = vec![fold];
    patterns.extend(gpu_patterns(op));
    patterns.extend(operator_patterns(op));
    patterns.push(elementwise::bytes_as_int32);
    patterns.push(compute_constant_input);
    patterns
}

fn gpu_patterns(op: &Op) -> &'static [Pattern] {
    use tflc_ir::op::Binary::{Pow, Prelu};
    match op {
        Op::Binary(Pow, _) => &[
            arithmetic::binary,
            elementwise::binary,
            elementwise::signed_power,
        ],
        Op::Binary(Prelu, _) => &[],
        Op::Binary(..) | Op::Compare(_) => &[elementwise::binary],
        Op::SelectV2 => &[elementwise::select],
        Op::Select => &[selection::swap_select_version],
        Op::Cast(_) => &[elementwise::wrapping_cast],
        Op::Unary(Unary::Real | Unary::Imag | Unary::ComplexAbs) => &[fourier::by_matrix],

        Op::Conv2d(_) | Op::DepthwiseConv2d(_) => &[layers::separate_bias],
        Op::FullyConnected(_) => &[layers::separate_bias],
        Op::TransposeConv(_) => &[layers::crop_transposed_convolution],
        Op::BatchMatMul { .. } => &[layers::matmul],
        Op::Softmax { .. } => &[layers::scale_before_softmax],
        Op::ArgMax(_) => &[layers::arg_max],
        Op::Cumsum { .. } => &[layers::cumsum],
        Op::TopK => &[layers::top_k],

        Op::Gather { .. } => &[indexing::single_slice, indexing::gather],
        Op::GatherNd => &[indexing::gather_nd],
        Op::ScatterNd => &[indexing::constant_scatter],
        Op::Slice => &[indexing::computed_slice],
        Op::DynamicUpdateSlice => &[movement::update_by_concat, indexing::update_by_select],
        Op::Concat { .. } => &[movement::drop_empty_parts],
        Op::Tile | Op::BroadcastTo | Op::Fill => &[movement::tile],
        Op::Pad | Op::PadV2 => &[movement::pad_as_image, movement::pad_by_concat],
        Op::MirrorPad { .. } => &[movement::pad_as_image, indexing::mirror_pad],
        Op::SpaceToDepth { .. } | Op::DepthToSpace { .. } => &[shuffles::depth],
        _ => &[],
    }
}

/// Folds a node whose operands an earlier pattern has made constants.
fn fold(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let mut operands = node.operands();
    if !operands.all(|(_, value)| ctx.graph().constant(value).is_some()) {
        return None;
    }
    let results = ctx.builder.emit(node.op.clone(), &node.inputs).ok()?;
    let is_folded = results
        .iter()
        .all(|&value| ctx.graph().constant(value).is_some());
    is_folded.then_some(results)
}

/// Gives a kernel that takes no constant as its input a computed copy of it.
fn compute_constant_input(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let position = node.op.facts().data;
    let mut inputs = node.inputs.clone();
    ctx.graph().constant(node.input(position)?)?;
    inputs[position] = computed_copy(&mut ctx.builder.graph, inputs[position]);
    ctx.emit(node.op.clone(), &inputs)
}

/// CompiledModel writes only the outputs that an operator computes.
fn compute_constant_outputs(graph: &mut Graph) {
    for position in 0..graph.outputs().len() {
        let value = graph.outputs()[position].value;
        if graph.constant(value).is_some() && graph.ty(value).quant.is_none() {
            let copy = computed_copy(graph, value);
            graph.set_output(position, copy);
        }
    }
}

/// `select(true, constant, constant)`. The delegate runs this one operator on constants alone, and
/// LiteRT does not fold it.
fn computed_copy(graph: &mut Graph, constant: ValueId) -> ValueId {
    let always = Tensor::full(DType::Bool, &[], 1.0).expect("a scalar is within every limit");
    let always = graph.add_constant(always);
    let ty = graph.ty(constant).clone();
    let origin = graph.origin_of(constant);
    edit::add_named_op(
        graph,
        Op::SelectV2,
        &[always, constant, constant],
        ty,
        origin,
    )
}

/// `sizes` after as many ones as make up this rank.
fn with_leading_ones(sizes: &[usize], rank: usize) -> Vec<usize> {
    let mut raised = vec![1; rank.saturating_sub(sizes.len())];
    raised.extend(sizes);
    raised
}

impl Legalizer<'_> {
    /// Adds leading axes of size 1, up to this rank.
    fn raise_rank(&mut self, x: ValueId, rank: usize) -> Option<ValueId> {
        let sizes = with_leading_ones(&self.sizes(x)?, rank);
        self.reshape(x, sizes)
    }

    fn broadcast(&mut self, x: ValueId, sizes: &[usize]) -> Option<ValueId> {
        let sizes = self.ints(sizes.iter().copied())?;
        self.op(Op::BroadcastTo, &[x, sizes])
    }

    fn is_constant(&self, x: ValueId) -> bool {
        self.graph().constant(x).is_some()
    }
}
