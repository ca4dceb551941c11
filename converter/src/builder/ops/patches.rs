//! Operations on the patches that a sliding window covers, for which TFLite has no kernels.
//!
//! Each computes the flat index `row * width + column` of every tap of every patch, and gathers
//! those pixels from the flattened image. Images are channels-last, and a window's explicit
//! padding must have been added to them already.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op};

use super::scatter::scatter_into_zeros;
use super::window::{Layout, Window};
use crate::builder::Result;
use crate::builder::expr::Val;

/// Each patch in the channels of one pixel: `[batch, rows, columns, taps * channels]`.
pub fn extract_patches<'a>(x: Val<'a>, window: &Window<2>, kernel: [usize; 2]) -> Result<Val<'a>> {
    padded_patches(x, window, kernel, 0.0)
}

/// As [`extract_patches`], with `fill` outside the image.
pub fn padded_patches<'a>(
    x: Val<'a>,
    window: &Window<2>,
    kernel: [usize; 2],
    fill: f64,
) -> Result<Val<'a>> {
    let block = kernel[0];
    let is_tiling = kernel == [block; 2] && window.strides == kernel && window.dilations == [1, 1];
    let tiles_fit = [1, 2]
        .iter()
        .all(|&axis| x.shape().size(axis).is_some_and(|size| size % block == 0));
    if is_tiling && tiles_fit {
        return Ok(x.unary(Op::SpaceToDepth { block }));
    }
    patches(x, window, kernel, fill)?.flatten_last(2)
}

/// Grayscale dilation: the greatest sum of a pixel and its tap of `filter`, which has the shape
/// `[height, width, channels]`.
pub fn morphological_dilation<'a>(
    x: Val<'a>,
    filter: Val<'a>,
    window: &Window<2>,
) -> Result<Val<'a>> {
    let height = filter.static_size(0, "filter")?;
    let width = filter.static_size(1, "filter")?;
    let taps = filter.reshape_to(&[x.cx.size(height * width), filter.size(2)]);
    let pixels = patches(x.to_f32(), window, [height, width], f32::MIN.into())?;
    let sums = pixels + taps.to_f32();
    Ok(sums.reduce(Reduce::Max, &[3]).cast(x.dtype()))
}

/// What a flat index counts from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IndexBase {
    Image,
    Batch,
}

/// The row-major index of the first maximum of each patch and channel.
pub fn max_pool_indices<'a>(
    x: Val<'a>,
    window: &Window<2>,
    kernel: [usize; 2],
    base: IndexBase,
) -> Result<Val<'a>> {
    // A tap in the padding moves to the nearest pixel, which is in the same patch anyway.
    let coordinates = [0, 1].map(|axis| {
        let size = x.size(axis as i32 + 1);
        let slide = window.slide(axis, size, kernel[axis]);
        let padded = tap_coordinates(window, axis, slide.output_size, kernel[axis]);
        (padded - slide.padding.before).clamp(0, size - 1)
    });
    let indices = flat_indices(coordinates, x.size(2))?;
    let best_tap = gather_pixels(x, indices).binary(Op::ArgMax(DType::I32), x.cx.int(3));

    // Look up the pixel that each patch's best tap reads.
    let patch = best_tap.indices_along(1)? * best_tap.size(2) + best_tap.indices_along(2)?;
    let first_tap = patch * indices.size(2);
    let mut pixel = indices.flatten().gather(first_tap + best_tap, 0);
    if base == IndexBase::Batch {
        pixel = pixel + x.indices_along(0)? * (x.size(1) * x.size(2));
    }
    Ok(pixel * x.size(3) + x.indices_along(3)?)
}

/// Puts each element of `pooled` where its patch of `x` has its maximum, with zeros elsewhere.
///
/// This is the gradient of a maximum pool, which decoders use to undo one.
pub fn max_unpool<'a>(
    x: Val<'a>,
    pooled: Val<'a>,
    layout: Layout,
    window: &Window<2>,
    kernel: [usize; 2],
) -> Result<Val<'a>> {
    let x = layout.to_channels_last(x, 4);
    let pooled = layout.to_channels_last(pooled, 4);
    let indices = max_pool_indices(x, window, kernel, IndexBase::Batch)?.flatten();
    let updates = pooled.flatten();
    let flat = scatter_into_zeros(indices, updates, x.element_count().expand_dims(0));
    Ok(layout.restore(flat.reshape_to(&x.sizes()?), 4))
}

/// Every patch, with `fill` outside the image: `[batch, rows, columns, taps, channels]`.
pub(super) fn patches<'a>(
    x: Val<'a>,
    window: &Window<2>,
    kernel: [usize; 2],
    fill: f64,
) -> Result<Val<'a>> {
    let slides = [0, 1].map(|axis| window.slide(axis, x.size(axis as i32 + 1), kernel[axis]));
    let padded = x.pad_axes(1, &slides.map(|slide| slide.padding), fill)?;
    let coordinates =
        [0, 1].map(|axis| tap_coordinates(window, axis, slides[axis].output_size, kernel[axis]));
    let indices = flat_indices(coordinates, padded.size(2))?;
    Ok(gather_pixels(padded, indices))
}

/// The coordinate along one axis of each tap of each patch: `[output_size, kernel]`.
fn tap_coordinates<'a>(
    window: &Window<2>,
    axis: usize,
    output_size: Val<'a>,
    kernel: usize,
) -> Val<'a> {
    let starts = (output_size.iota() * window.strides[axis]).expand_dims(1);
    let offsets = output_size.cx.size(kernel).iota() * window.dilations[axis];
    starts + offsets
}

/// Joins the coordinates of both axes into indices of the flattened image: `[rows, columns, taps]`.
fn flat_indices<'a>([rows, columns]: [Val<'a>; 2], width: Val<'a>) -> Result<Val<'a>> {
    let row_starts = (rows * width).expand_dims(1).expand_dims(3);
    (row_starts + columns.expand_dims(1)).flatten_last(2)
}

fn gather_pixels<'a>(x: Val<'a>, indices: Val<'a>) -> Val<'a> {
    let flat = x.reshape_to(&[x.size(0), x.size(1) * x.size(2), x.size(3)]);
    flat.gather(indices, 1)
}
