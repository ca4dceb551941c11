//! Deformable convolution (Dai et al., 2017), in which every tap of every window has its own offset.
//!
//! The taps are sampled bilinearly into the channels of one pixel, which a 1x1 convolution mixes.

use tflc_ir::ensure;
use tflc_ir::op::Padding;

use super::Node;
use super::lowering::{Lowering, one};
use super::window::{Sliding, in_channels_last};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::convolution::{ConvSpec, conv_2d};
use crate::builder::ops::interpolation::Filter;
use crate::builder::ops::interpolation::points::{GridSpec, Outside, grid_sample};
use crate::builder::ops::window::{Layout, Window};

pub const TABLE: &[Lowering] = &[one("DeformConv", deformable_conv)];

fn deformable_conv(node: Node) -> Result<Val> {
    let cx = node.cx;
    let [x, weights, offsets] = node.inputs();
    ensure!(x.rank()? == 4, "only two spatial axes can be converted");
    // The weights tell these.
    node.ignore(&["kernel_shape", "group"]);
    let kernel = [
        weights.static_size(2, "weights")?,
        weights.static_size(3, "weights")?,
    ];
    let taps = cx.size(kernel[0] * kernel[1]);
    let [height, width] = [offsets.size(2), offsets.size(3)];

    // Each group of channels that shares its offsets is sampled as an image of its own.
    let offset_groups = cx.size(node.attr("offset_group", 1));
    let images = x.size(0) * offset_groups;
    let depth = x.size(1) / offset_groups;
    let grouped = x.reshape_to(&[images, depth, x.size(2), x.size(3)]);
    let offsets = offsets.reshape_to(&[images, taps, cx.int(2), height * width]);
    let grid = grid(x, offsets, &Sliding::read(node, &kernel)?, [height, width])?;
    let spec = GridSpec {
        filter: Filter::Linear,
        outside: Outside::Zeros,
        align_corners: false,
    };
    let mut samples = in_channels_last(grouped, |image| grid_sample(image, grid, spec))?;
    if let Some(mask) = node.optional_input(4) {
        samples = samples * mask.reshape_to(&[images, cx.int(1), taps, height * width]);
    }

    let columns = samples.reshape_to(&[x.size(0), x.size(1) * taps, height, width]);
    let filter = weights.reshape_to(&[cx.int(1), cx.int(1), weights.size(0), cx.int(-1)]);
    let pointwise = ConvSpec {
        layout: Layout::ChannelsLast,
        window: Window {
            strides: [1; 2],
            dilations: [1; 2],
            explicit_padding: Default::default(),
            padding: Padding::Valid,
        },
    };
    in_channels_last(columns, |columns| {
        let y = conv_2d(columns, filter.transpose_matrices()?, &pointwise)?;
        Ok(node.optional_input(3).map_or(y, |bias| y + bias))
    })
}

/// The coordinates of every tap of every window, from -1 to 1: `[images, taps, windows, 2]`.
fn grid<'a>(
    x: Val<'a>,
    offsets: Val<'a>,
    sliding: &Sliding,
    [height, width]: [Val<'a>; 2],
) -> Result<Val<'a>> {
    let taps = offsets.size(1).iota().expand_dims(1);
    let windows = (height * width).iota();
    let kernel_width = sliding.axes[1].kernel;
    let tap_indices = [taps / kernel_width, taps.floor_mod(kernel_width)];
    let window_indices = [windows / width, windows.floor_mod(width)];
    let offsets = offsets.unstack(2, 2)?;

    let mut coordinates = Vec::new();
    for (axis, slide) in sliding.axes.iter().enumerate().rev() {
        let start = window_indices[axis] * slide.stride - slide.pads.before;
        let position = (start + tap_indices[axis] * slide.dilation).to_f32() + offsets[axis];
        let size = x.size(axis as i32 + 2).to_f32();
        coordinates.push((position * 2.0 + 1.0) / size - 1.0);
    }
    Ok(x.cx.stack(&coordinates, 3))
}
