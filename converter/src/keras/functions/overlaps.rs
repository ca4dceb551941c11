//! The functions that cut an image into overlapping patches, or add patches and frames up again.

use tflc_ir::ensure;
use tflc_ir::op::{Padding, Reduce};

use super::images::float_images;
use super::matrices::joined;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::fourier::irfft;
use crate::builder::ops::segment::{segment_reduce, segment_sizes};
use crate::keras::call::Call;
use crate::keras::layers::audio::window;
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[
    one("ops.Unfold", unfold),
    one("ops.Fold", fold),
    one("ops.ReconstructPatches", reconstruct_patches).ignores("output_size"),
    one("ops.ISTFT", inverse_stft),
];

/// Where the patches of `fold` and `unfold` lie in an image with padding.
struct Patches<'a> {
    padding: [Val<'a>; 2],
    padded_sizes: [Val<'a>; 2],
    /// The flat index of each pixel, as `[taps, patches]`.
    positions: Val<'a>,
}

impl<'a> Patches<'a> {
    fn new(call: Call<'a>, sizes: [Val<'a>; 2]) -> Result<Self> {
        let cx = call.cx;
        let kernel = call.spatial("kernel_size", 2)?;
        let dilations = call.spatial("dilation", 2)?;
        let strides = call.spatial("stride", 2)?;
        let padding = match call.get("padding", vec![0usize])[..] {
            [both] => [cx.size(both); 2],
            [rows, columns] => [cx.size(rows), cx.size(columns)],
            _ => return Err(call.unsupported_value("padding")),
        };
        let padded_sizes = [0, 1].map(|axis| sizes[axis] + padding[axis] * 2);
        let taps = [0, 1].map(|axis| cx.size(kernel[axis]).iota() * dilations[axis]);
        let corners = [0, 1].map(|axis| {
            let reach = cx.size(kernel[axis] - 1) * dilations[axis];
            let count = (padded_sizes[axis] - reach - 1).floor_div(strides[axis]) + 1;
            count.iota() * strides[axis]
        });
        let [taps, corners] = [taps, corners].map(|grid| flat_grid(grid, padded_sizes[1]));
        Ok(Self {
            padding,
            padded_sizes,
            positions: taps.expand_dims(1) + corners,
        })
    }
}

/// From `[batch, channels, height, width]` to `[batch, channels * taps, patches]`.
fn unfold(call: Call) -> Result<Val> {
    let mut x = call.input();
    ensure!(x.rank()? == 4, "its input is no batch of images");
    let patches = Patches::new(call, [x.size(2), x.size(3)])?;
    for (axis, amount) in (2..).zip(patches.padding) {
        x = x.pad_axis(axis, amount, amount, 0)?;
    }
    let positions = patches.positions;
    let pixels = x.flatten_last(2)?.gather(positions, 2);
    Ok(pixels.reshape_to(&[x.size(0), x.size(1) * positions.size(0), positions.size(1)]))
}

fn fold(call: Call) -> Result<Val> {
    let cx = call.cx;
    let x = call.input();
    let sizes = call.spatial("output_size", 2)?;
    let patches = Patches::new(call, [cx.size(sizes[0]), cx.size(sizes[1])])?;
    let [height, width] = patches.padded_sizes;
    let channels = x.size(1).floor_div(patches.positions.size(0));
    let sums = add_at(x, patches.positions, height * width);
    let mut images = sums.reshape_to(&[x.size(0), channels, height, width]);
    for (axis, amount) in patches.padding.into_iter().enumerate() {
        images = images.narrow(axis + 2, amount, sizes[axis])?;
    }
    Ok(images)
}

/// The inverse of `extract_patches`. Where patches overlap, it takes their mean or their sum.
fn reconstruct_patches(call: Call) -> Result<Val> {
    let cx = call.cx;
    let x = float_images(call, "x")?;
    let kernel = call.spatial("size", 2)?;
    let mut strides = kernel.clone();
    if !call.json("strides").is_null() {
        strides = call.spatial("strides", 2)?;
    }
    let corners = [0, 1].map(|axis| x.size(axis as i32 + 1).iota() * strides[axis]);
    let canvas = [0, 1].map(|axis| (x.size(axis as i32 + 1) - 1) * strides[axis] + kernel[axis]);
    let taps = [0, 1].map(|axis| cx.size(kernel[axis]).iota());
    let positions = flat_grid(corners, canvas[1]).expand_dims(1) + flat_grid(taps, canvas[1]);
    let area = canvas[0] * canvas[1];

    let pixels = x.reshape_to(&[x.size(0), positions.element_count(), cx.int(-1)]);
    let mut sums = add_at(pixels.transpose(&[0, 2, 1]), positions, area);
    if call.choice("reduction", &["mean", "sum"])? == "mean" {
        sums = sums / segment_sizes(positions.flatten(), area).max(1).to_f32();
    }
    let planes = sums.reshape_to(&[x.size(0), pixels.size(2), canvas[0], canvas[1]]);
    let images = without_padding(call, planes.transpose(&[0, 2, 3, 1]))?;
    Ok(call.layout().restore(images, 4))
}

fn without_padding<'a>(call: Call<'a>, mut images: Val<'a>) -> Result<Val<'a>> {
    if call.get("padding", Padding::Valid) == Padding::Same {
        for (axis, size) in (1..).zip(call.spatial("output_size", 2)?) {
            let excess = (images.size(axis as i32) - size).max(0);
            images = images.narrow(axis, excess.floor_div(2), size)?;
        }
    }
    Ok(images)
}

/// The flat index of each pair of a row and a column.
fn flat_grid<'a>([rows, columns]: [Val<'a>; 2], width: Val<'a>) -> Val<'a> {
    (rows.expand_dims(1) * width + columns).flatten()
}

/// Cuts `x` into rows with an element for each of `positions`, and adds each row's elements into a
/// row of `length` zeros.
fn add_at<'a>(x: Val<'a>, positions: Val<'a>, length: Val<'a>) -> Val<'a> {
    let rows = x.reshape_to(&[x.cx.int(-1), positions.element_count()]);
    let columns = rows.transpose(&[1, 0]);
    segment_reduce(Reduce::Sum, columns, positions.flatten(), length).transpose(&[1, 0])
}

fn inverse_stft(call: Call) -> Result<Val> {
    let cx = call.cx;
    let frame_length = call.positive("fft_length")?;
    let stride = call.positive("sequence_stride")?;
    let mut frames = irfft(joined(call)?, frame_length)?;
    let forward = window(call, frame_length)?;
    if !call.json("window").is_null() {
        frames = frames * inverse_window(forward.flatten(), stride);
    }
    let mut sizes = frames.sizes()?;
    sizes.truncate(frames.axis(-2)?);
    let starts = frames.size(-2).iota() * stride;
    let positions = starts.expand_dims(1) + cx.size(frame_length).iota();
    let total = (frames.size(-2) - 1) * stride + frame_length;
    let signals = add_at(frames, positions, total);

    let margin = if call.get("center", true) {
        frame_length / 2
    } else {
        0
    };
    let length = match call.optional::<usize>("length") {
        Some(length) => (total - margin).min(length),
        None => total - margin - margin,
    };
    sizes.push(length);
    Ok(signals.narrow(1, margin, length)?.reshape_to(&sizes))
}

/// Divides by the sum of the squares of all windows that overlap (Griffin and Lim, 1984).
fn inverse_window(forward: Val, stride: usize) -> Val {
    let length = forward.size(0);
    let phases = length.iota().floor_mod(stride);
    let sums = segment_reduce(Reduce::Sum, forward.square(), phases, length).gather(phases, 0);
    forward / sums.when(sums.greater(0.0), 1.0)
}
