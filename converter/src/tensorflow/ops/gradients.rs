//! The gradients of layers and of data movement. Those of activations are in `functions.rs`.

use tflc_ir::Op;

use super::convolution::read_conv_spec;
use super::images::read_coordinates;
use super::lowering::{Lowering, many, one};
use super::movement::{read_mirror_mode, read_slice_spec};
use super::node::Node;
use super::normalization::read_batch_norm_spec;
use super::pooling::read_pool_spec;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::gradients::{self, BatchNormForward};
use crate::builder::ops::resize::{Interpolation, ResizeSpec};
use crate::builder::ops::segment::{Combiner, segment_sizes};

pub const TABLE: &[Lowering] = &[
    one(
        "Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter",
        "GATHER of the patches, and BATCH_MATMUL",
        conv_filter,
    ),
    one(
        "AvgPoolGrad",
        "One FULLY_CONNECTED per axis",
        average_pool::<2>,
    ),
    one("AvgPool3DGrad", "As AvgPoolGrad", average_pool::<3>),
    one("ResizeBilinearGrad", "As AvgPoolGrad", |node| {
        resized_like_image(node, Interpolation::Bilinear)
    }),
    one(
        "ResizeBicubicGrad",
        "As AvgPoolGrad. The sizes must be known.",
        |node| resized_like_image(node, Interpolation::Bicubic),
    ),
    one("ResizeNearestNeighborGrad", "As AvgPoolGrad", |node| {
        let sizes = [0, 1].map(|axis| node.input(1).element(axis));
        resized(node, sizes, Interpolation::Nearest)
    }),
    many(
        "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
        "Two SUM, and arithmetic",
        batch_norm,
    ),
    one(
        "StridedSliceGrad",
        "PAD, or UNSORTED_SEGMENT_SUM with strides or dynamic sizes",
        |node| {
            gradients::sliced(
                node.input(4),
                node.input(0).to_i32(),
                &read_slice_spec(node),
            )
        },
    ),
    one("MirrorPadGrad", "UNSORTED_SEGMENT_SUM", |node| {
        let [dy, paddings] = node.inputs();
        Ok(gradients::mirror_padded(
            dy,
            paddings,
            read_mirror_mode(node)?,
        ))
    }),
    many(
        "SparseSegmentSumGrad SparseSegmentSumGradV2",
        "GATHER and UNSORTED_SEGMENT_SUM",
        |node| embedding_table(node, Combiner::Sum),
    ),
    many(
        "SparseSegmentMeanGrad SparseSegmentMeanGradV2",
        "As SparseSegmentSumGrad",
        |node| embedding_table(node, Combiner::Mean),
    ),
    many(
        "SparseSegmentSqrtNGrad SparseSegmentSqrtNGradV2",
        "As SparseSegmentSumGrad",
        |node| embedding_table(node, Combiner::SqrtN),
    ),
];

fn conv_filter(node: Node) -> Result<Val> {
    let [x, shape, dy] = node.inputs();
    let is_depthwise = node.op.starts_with("Depthwise");
    gradients::conv_filter(x, dy, shape, &read_conv_spec(node)?, is_depthwise)
}

fn average_pool<const N: usize>(node: Node) -> Result<Val> {
    let [shape, dy] = node.inputs();
    gradients::average_pool(dy, shape, &read_pool_spec::<N>(node)?)
}

fn resized_like_image(node: Node, interpolation: Interpolation) -> Result<Val> {
    let image = node.input(1);
    resized(node, [image.size(1), image.size(2)], interpolation)
}

fn resized<'a>(
    node: Node<'a>,
    sizes: [Val<'a>; 2],
    interpolation: Interpolation,
) -> Result<Val<'a>> {
    let spec = ResizeSpec {
        interpolation,
        coordinates: read_coordinates(node, "align_corners")?,
    };
    gradients::resized(node.input(0), sizes, spec)
}

/// The last two results are unused placeholders.
fn batch_norm(node: Node) -> Result<Vec<Val>> {
    let [dy, x, gamma, mean, variance] = node.inputs();
    let forward = BatchNormForward {
        x,
        gamma,
        mean,
        variance,
        is_training: node.attr("is_training", true),
    };
    let found = gradients::batch_norm(dy, forward, read_batch_norm_spec(node)?)?;
    let unused = node.cx.float(0.0);
    Ok(vec![found.x, found.gamma, found.beta, unused, unused])
}

/// The second versions give only the rows that were read, and their indices.
fn embedding_table(node: Node, combiner: Combiner) -> Result<Vec<Val>> {
    let [rows, ids, row_count] = node.inputs_from(1).map(Val::to_i32);
    let table = gradients::embedding_table(node.input(0), rows, ids, row_count, combiner)?;
    if !node.op.ends_with("V2") {
        return Ok(vec![table]);
    }
    let is_read = segment_sizes(rows, row_count).greater(0);
    let read_rows = is_read.unary(Op::Where).flatten();
    let indices = read_rows.cast(node.input(1).dtype());
    Ok(vec![table.gather(read_rows, 0), indices])
}
