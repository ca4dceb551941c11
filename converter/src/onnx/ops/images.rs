//! Sampling, regions and boxes.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::{DType, Op, ensure};

use super::Node;
use super::integers::{elements, saturate_to_int32, to_int32};
use super::lowering::{Lowering, one};
use super::window::{Sliding, in_channels_last};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::gather::OutOfBounds;
use crate::builder::ops::interpolation::points::{self, GridSpec, Outside, RoiAlignSpec};
use crate::builder::ops::interpolation::{Filter, Rounding};
use crate::builder::ops::matmul::{MatMulSpec, matmul};
use crate::builder::ops::nms::{self, NmsSpec};
use crate::builder::ops::scatter::scatter_nd;

pub const TABLE: &[Lowering] = &[
    one("GridSample com.microsoft.GridSample", grid_sample),
    one("AffineGrid", affine_grid),
    one("RoiAlign", roi_align),
    one("NonMaxSuppression", non_max_suppression),
    one("Col2Im", columns_to_image),
];

fn grid_sample(node: Node) -> Result<Val> {
    let cubic = Filter::Cubic { a: -0.75 };
    let filters = [
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("nearest", Filter::Nearest(Rounding::HalfUp)),
        ("cubic", cubic),
        ("bicubic", cubic),
    ];
    let paddings = [
        ("zeros", Outside::Zeros),
        ("border", Outside::Edge),
        ("reflection", Outside::Reflection),
    ];
    let spec = GridSpec {
        filter: node.choice("mode", &filters)?,
        outside: node.choice("padding_mode", &paddings)?,
        align_corners: node.attr("align_corners", false),
    };
    in_channels_last(node.input(0), |x| {
        Ok(points::grid_sample(x.to_f32(), node.input(1), spec)?.cast(x.dtype()))
    })
}

/// Applies each sample's affine matrix to the coordinates of all pixels.
fn affine_grid(node: Node) -> Result<Val> {
    let cx = node.cx;
    let [theta, size] = node.inputs();
    let sizes = elements(size, "size")?;
    ensure!(sizes.len() > 2, "its size has no spatial axes");
    let spatial = &sizes[2..];
    let shape = cx.vector(spatial);
    let aligns_corners = node.attr("align_corners", false);

    // The innermost axis comes first, and a column of ones takes the translation.
    let mut columns = Vec::new();
    for (axis, &size) in spatial.iter().enumerate().rev() {
        let extent = if aligns_corners {
            (size - 1).max(1)
        } else {
            size
        };
        let coordinates = (size.iota() * 2 - (size - 1)).to_f32() / extent.to_f32();
        let spread = coordinates.along_axis(axis, spatial.len());
        columns.push(spread.binary(Op::BroadcastTo, shape).flatten());
    }
    columns.push(cx.float(1.0).fill_like(columns[0]));
    let spec = MatMulSpec {
        transpose_a: false,
        transpose_b: true,
    };
    let grid = matmul(cx.stack(&columns, 1).expand_dims(0), theta, spec)?;
    Ok(grid.reshape_to(&[&[theta.size(0)], spatial, &[theta.size(1)]].concat()))
}

fn roi_align(node: Node) -> Result<Val> {
    let [x, regions, image_indices] = node.inputs();
    let mut modes = [("half_pixel", true), ("output_half_pixel", false)];
    // Before opset 16 there was only the second.
    if node.opset < 16 {
        modes.reverse();
    }
    let spec = RoiAlignSpec {
        regions: regions * node.attr("spatial_scale", 1.0f32),
        image_indices: to_int32(image_indices),
        size: [node.attr("output_height", 1), node.attr("output_width", 1)],
        sampling_ratio: node.attr("sampling_ratio", 0i32).max(0) as usize,
        half_pixel: node.choice("coordinate_transformation_mode", &modes)?,
        takes_maximum: node.choice("mode", &[("avg", false), ("max", true)])?,
    };
    in_channels_last(x, |x| points::roi_align(x, &spec))
}

/// Gives a row `[image, class, box]` for each selected box.
fn non_max_suppression(node: Node) -> Result<Val> {
    let cx = node.cx;
    let [mut boxes, scores] = node.inputs();
    if node.attr("center_point_box", false) {
        let halves = boxes.split(2, 2)?;
        let reach = halves[1] * 0.5;
        boxes = cx.concat(&[halves[0] - reach, halves[0] + reach], 2);
    }
    let [limit, iou_threshold, score_threshold] =
        [2, 3, 4].map(|index| node.nonempty_input(index).map(|one| one.reshape(&[])));
    let spec = NmsSpec {
        max_output_size: limit.map_or(cx.int(0), saturate_to_int32).max(0),
        iou_threshold: iou_threshold.unwrap_or(cx.float(0.0)),
        score_threshold: score_threshold.unwrap_or(cx.float(f32::NEG_INFINITY)),
        soft_nms_sigma: None,
        pad_to_max_output_size: false,
        with_scores: false,
    };
    let image_count = scores.static_size(0, "scores")?;
    let class_count = scores.static_size(1, "scores")?;
    ensure!(
        (1..=MAX_UNROLLED_STEPS).contains(&(image_count * class_count)),
        "its images times its classes must be 1 to {MAX_UNROLLED_STEPS}"
    );

    let mut rows = Vec::new();
    for image in 0..image_count {
        let boxes = boxes.narrow(0, image, 1)?.squeeze(vec![0]);
        let scores = scores.narrow(0, image, 1)?.squeeze(vec![0]);
        for class in 0..class_count {
            let scores = scores.narrow(0, class, 1)?.flatten();
            let indices = nms::non_max_suppression(boxes, scores, &spec)?.indices;
            let in_last_column = indices.expand_dims(1) * cx.ints(&[0, 0, 1]);
            rows.push(in_last_column + cx.sizes(&[image, class, 0]));
        }
    }
    Ok(cx.concat(&rows, 0).cast(DType::I64))
}

/// Adds overlapping blocks up to an image, as PyTorch's `fold` does.
fn columns_to_image(node: Node) -> Result<Val> {
    let cx = node.cx;
    let [x, image_shape, block_shape] = node.inputs();
    let sizes = elements(image_shape, "image shape")?;
    let block = block_shape.ints("block shape")?;
    let block = Vec::from_iter(
        block
            .iter()
            .map(|&size| size.clamp(0, i32::MAX.into()) as usize),
    );
    let sliding = Sliding::read(node, &block)?;
    ensure!(
        sizes.len() == block.len(),
        "its two shapes differ in length"
    );

    // These matrices have a row for each tap of the block, and a column for each of its places.
    let mut positions = cx.int(0).reshape(&[1, 1]);
    let mut is_inside = positions.equal(0);
    for (&size, slide) in sizes.iter().zip(&sliding.axes) {
        let padded = size + (slide.pads.before + slide.pads.after);
        let starts = ((padded - slide.span()) / slide.stride + 1).iota() * slide.stride;
        let offsets = cx.size(slide.kernel).iota() * slide.dilation;
        let own = offsets.along_axis(0, 3) + starts - slide.pads.before;
        let spread = positions.expand_dims(1).expand_dims(3) * size + own.clamp(0, size - 1);
        let fits = is_inside.expand_dims(1).expand_dims(3) & own.equal(own.clamp(0, size - 1));
        let shape = [positions.size(0) * slide.kernel, cx.int(-1)];
        positions = spread.reshape_to(&shape);
        is_inside = fits.reshape_to(&shape);
    }
    let channels = x.size(1) / positions.size(0);
    let planes = x.size(0) * channels;
    let updates = x.reshape_to(&[planes, cx.int(-1)]) * is_inside.flatten().cast(x.dtype());
    let shape = cx.vector(&[cx.product(&sizes), planes]);
    let updates = updates.transpose(&[1, 0]);
    let pixels = scatter_nd(positions.flatten(), updates, shape, OutOfBounds::Error)?;
    let image_sizes = [&[x.size(0), channels], &sizes[..]].concat();
    Ok(pixels.transpose(&[1, 0]).reshape_to(&image_sizes))
}
