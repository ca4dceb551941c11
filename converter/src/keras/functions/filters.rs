//! The functions that are convolutions: blur, edges, structural similarity and correlation.

use tflc_ir::ensure;
use tflc_ir::op::{Padding, Reduce};

use super::images::float_images;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::movement::{MirrorMode, mirror_pad, tile};
use crate::builder::ops::window::Layout;
use crate::keras::call::Call;
use crate::keras::layers::convolution::{Geometry, Kind, convolve};
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[
    one("ops.GaussianBlur", gaussian_blur),
    one("ops.SobelEdges", sobel_edges),
    one("ops.SSIM", structural_similarity).takes("x y"),
    one("ops.Correlate", correlate).takes("x y"),
];

/// Applies the same `[height, width, 1, count]` filters to each channel.
fn filter_channels<'a>(x: Val<'a>, filters: Val<'a>, padding: Padding) -> Result<Val<'a>> {
    let one = x.cx.int(1);
    let kernel = tile(filters, x.cx.vector(&[one, one, x.size(3), one]));
    convolve(x, kernel, Kind::Depthwise, &Geometry::plain(2, padding))
}

#[derive(Clone, Copy, PartialEq)]
struct Gaussian {
    size: usize,
    sigma: f64,
}

/// Smooths the height, and then the width.
fn smooth(mut x: Val, gaussians: [Gaussian; 2], padding: Padding) -> Result<Val> {
    for (axis, Gaussian { size, sigma }) in gaussians.into_iter().enumerate() {
        ensure!(size > 0 && sigma != 0.0, "its kernel has no width");
        let bell = x.cx.matrix([1, size], |_, position| {
            let distance = (position as f64 - (size - 1) as f64 / 2.0) / sigma;
            (-0.5 * distance * distance).exp()
        });
        let weights = bell.flatten() / bell.reduce_all(Reduce::Sum);
        let mut shape = [1; 4];
        shape[axis] = -1;
        x = filter_channels(x, weights.reshape(&shape), padding)?;
    }
    Ok(x)
}

fn gaussian_blur(call: Call) -> Result<Val> {
    let sizes = call.spatial("kernel_size", 2)?;
    let sigmas: Vec<f64> = call.required("sigma")?;
    ensure!(sigmas.len() == 2, "its `sigma` is no pair");
    let gaussians = [0, 1].map(|axis| Gaussian {
        size: sizes[axis],
        sigma: sigmas[axis],
    });
    if gaussians[0] != gaussians[1] {
        call.ensure_since(16, "blurs its two axes differently")?;
    }
    let blurred = smooth(float_images(call, "x")?, gaussians, Padding::Same)?;
    Ok(call.layout().restore(blurred, 4))
}

/// A new last axis holds the gradient along the height, and that along the width.
fn sobel_edges(call: Call) -> Result<Val> {
    const SLOPE: [f64; 3] = [-1.0, 0.0, 1.0];
    const BELL: [f64; 3] = [1.0, 2.0, 1.0];
    let cx = call.cx;
    let x = float_images(call, "x")?;
    let filters = cx.matrix([9, 2], |tap, direction| match direction {
        0 => SLOPE[tap / 3] * BELL[tap % 3],
        _ => BELL[tap / 3] * SLOPE[tap % 3],
    });
    let frame = cx.ints(&[0, 0, 1, 1, 1, 1, 0, 0]).reshape(&[4, 2]);
    let padded = mirror_pad(x, frame, MirrorMode::Reflect);
    let edges = filter_channels(padded, filters.reshape(&[3, 3, 1, 2]), Padding::Valid)?;
    let edges = edges.reshape_to(&[x.sizes()?, vec![cx.int(2)]].concat());
    Ok(match call.layout() {
        Layout::ChannelsLast => edges,
        Layout::ChannelsFirst => edges.transpose(&[0, 3, 1, 2, 4]),
    })
}

/// SSIM (Wang et al., 2004), as a mean over each pair of images.
fn structural_similarity(call: Call) -> Result<Val> {
    let x = float_images(call, "x")?;
    let y = float_images(call, "y")?;
    let gaussian = Gaussian {
        size: call.get("filter_size", 11),
        sigma: call.get("filter_sigma", 1.5),
    };
    let [mean_x, mean_y, mean_squares, mean_product] = [x, y, x.square() + y.square(), x * y]
        .map(|image| smooth(image, [gaussian; 2], Padding::Valid));
    let [mean_x, mean_y] = [mean_x?, mean_y?];
    let product = mean_x * mean_y;
    let squares = mean_x.square() + mean_y.square();
    let peak = call.get("max_val", 1.0f64);
    let c1 = (call.get("k1", 0.01f64) * peak).powi(2);
    let c2 = (call.get("k2", 0.03f64) * peak).powi(2);
    let luminance = (product * 2.0 + c1) / (squares + c1);
    let structure = ((mean_product? - product) * 2.0 + c2) / (mean_squares? - squares + c2);
    Ok((luminance * structure).reduce(Reduce::Mean, &[1, 2, 3]))
}

/// Each mode is a part of the full correlation.
fn correlate(call: Call) -> Result<Val> {
    let [x, y] = call.pair("x", "y").map(Val::to_f32);
    ensure!(
        x.rank()? == 1 && y.rank()? == 1,
        "its operands are no vectors"
    );
    let mode = call.choice("mode", &["valid", "same", "full"])?;
    if mode != "valid" {
        call.ensure_since(16, "pads its operands")?;
    }
    let [n, m] = [x.size(0), y.size(0)];
    let (start, length) = match mode {
        "valid" => (n.min(m) - 1, n.max(m) - n.min(m) + 1),
        "same" => ((n.min(m) - 1 + n.less(m).to_i32()).floor_div(2), n.max(m)),
        _ => (call.cx.int(0), n + m - 1),
    };
    let padded = x.pad_axis(0, m - 1, m - 1, 0.0)?;
    let signal = padded
        .narrow(0, start, length + m - 1)?
        .reshape(&[1, -1, 1]);
    let geometry = Geometry::plain(1, Padding::Valid);
    Ok(convolve(signal, y.reshape(&[-1, 1, 1]), Kind::Full, &geometry)?.flatten())
}
