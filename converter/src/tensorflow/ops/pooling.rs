//! Pools, and the other operators on the patches of an image.

use tflc_ir::{DType, ensure};

use super::lowering::{Lowering, many, one};
use super::node::Node;
use super::window::{read_layout, read_window, read_window_with_strides, spatial_sizes};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::patches::{self, IndexBase};
use crate::builder::ops::pooling::{self, PoolKind, PoolSpec};

pub const TABLE: &[Lowering] = &[
    one(
        "MaxPool MaxPoolV2",
        "MAX_POOL_2D, or REDUCE_MAX over channels",
        |node| pool_2d(node, node.input(0), PoolKind::Max),
    ),
    one("AvgPool", "AVERAGE_POOL_2D", |node| {
        pool_2d(node, node.input(0), PoolKind::Average)
    }),
    one("MaxPool3D", "Two MAX_POOL_2D", |node| {
        pool_3d(node, PoolKind::Max)
    }),
    one("AvgPool3D", "Two AVERAGE_POOL_2D", |node| {
        pool_3d(node, PoolKind::Average)
    }),
    many(
        "MaxPoolWithArgmax",
        "MAX_POOL_2D, and ARG_MAX over gathered windows",
        pool_with_argmax,
    ),
    one(
        "ExtractImagePatches",
        "GATHER, or SPACE_TO_DEPTH when the patches tile the image",
        image_patches,
    ),
    one(
        "MaxPoolGrad MaxPoolGradV2",
        "As MaxPoolWithArgmax, then SCATTER_ND",
        max_pool_gradient,
    ),
    one("Dilation2D", "GATHER, ADD and REDUCE_MAX", dilation),
];

/// Pools `x` as the attributes of `node` say.
pub fn pool_2d<'a>(node: Node<'a>, x: Val<'a>, kind: PoolKind) -> Result<Val<'a>> {
    let layout = read_layout(node)?;
    let sizes = read_list(node, "ksize", 1)?;
    let strides = read_list(node, "strides", 2)?;
    if let [1, 1, 1, run_length @ (2..)] = layout.reorder(sizes.clone())[..] {
        ensure!(
            sizes == strides && kind == PoolKind::Max,
            "only a maximum can pool whole runs of channels"
        );
        // A window of one pixel is never padded.
        node.ignore(&["padding", "explicit_paddings"]);
        return Ok(pooling::max_pool_channels(x, layout, run_length));
    }
    let spec = PoolSpec {
        layout,
        window: read_window_with_strides(node, strides)?,
        kernel: spatial_sizes(layout, sizes, "window sizes")?,
    };
    pooling::pool_2d(x, kind, &spec)
}

/// A list of sizes, which the second versions take as an operand and the others as an attribute.
fn read_list(node: Node, name: &'static str, operand: usize) -> Result<Vec<usize>> {
    if !node.op.ends_with("V2") {
        return node.required(name);
    }
    let sizes = node.input(operand).to_i32().ints(name)?;
    Ok(sizes.iter().map(|&size| size.max(0) as usize).collect())
}

pub fn read_pool_spec<const N: usize>(node: Node) -> Result<PoolSpec<N>> {
    let layout = read_layout(node)?;
    Ok(PoolSpec {
        layout,
        window: read_window(node)?,
        kernel: spatial_sizes(layout, node.required("ksize")?, "window sizes")?,
    })
}

fn pool_3d(node: Node, kind: PoolKind) -> Result<Val> {
    let spec = read_pool_spec(node)?;
    pooling::pool_3d(node.input(0), kind, &spec)
}

fn pool_with_argmax(node: Node) -> Result<Vec<Val>> {
    let x = node.input(0);
    let spec = read_pool_spec(node)?;
    let base = if node.attr("include_batch_in_index", false) {
        IndexBase::Batch
    } else {
        IndexBase::Image
    };
    let indices = patches::max_pool_indices(x, &spec.window, spec.kernel, base)?;
    let maxima = pooling::pool_2d(x, PoolKind::Max, &spec)?;
    Ok(vec![maxima, indices.cast(node.attr("Targmax", DType::I64))])
}

fn max_pool_gradient(node: Node) -> Result<Val> {
    let [x, _maxima, gradient] = node.inputs();
    // Explicit padding is not supported here.
    node.choice("padding", &["VALID", "SAME"])?;
    let layout = read_layout(node)?;
    let kernel = spatial_sizes(layout, read_list(node, "ksize", 3)?, "window sizes")?;
    let window = read_window_with_strides(node, read_list(node, "strides", 4)?)?;
    patches::max_unpool(x, gradient, layout, &window, kernel)
}

fn image_patches(node: Node) -> Result<Val> {
    let window = read_window(node)?;
    let kernel = spatial_sizes(read_layout(node)?, node.required("ksizes")?, "patch sizes")?;
    patches::extract_patches(node.input(0), &window, kernel)
}

fn dilation(node: Node) -> Result<Val> {
    let [x, filter] = node.inputs();
    patches::morphological_dilation(x, filter, &read_window(node)?)
}
