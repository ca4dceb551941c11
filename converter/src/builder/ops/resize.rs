//! Resizes channels-last images. `size` is a vector of the new height and width.
//!
//! TFLite has bilinear and nearest-neighbour kernels. The other methods are separable, and become
//! one constant matrix for each axis.

use tflc_ir::op::Resize;
use tflc_ir::{Op, ensure};

use super::resample::mix_along;
use crate::builder::Result;
use crate::builder::expr::Val;

#[derive(Clone, Copy, Debug)]
pub enum Interpolation {
    /// Keeps the element type. The other methods give floats.
    Nearest,
    Bilinear,
    Bicubic,
    /// Averages the input pixels that an output pixel covers.
    Area,
}

/// Where output pixel `i` samples the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coordinates {
    /// At `i * size / new_size`.
    Asymmetric,
    /// At `i * (size - 1) / (new_size - 1)`.
    AlignCorners,
    /// At `(i + 0.5) * size / new_size - 0.5`.
    HalfPixel,
}

#[derive(Clone, Copy, Debug)]
pub struct ResizeSpec {
    pub interpolation: Interpolation,
    pub coordinates: Coordinates,
}

pub fn resize<'a>(x: Val<'a>, size: Val<'a>, spec: ResizeSpec) -> Result<Val<'a>> {
    let options = Resize {
        align_corners: spec.coordinates == Coordinates::AlignCorners,
        half_pixel_centers: spec.coordinates == Coordinates::HalfPixel,
    };
    match spec.interpolation {
        Interpolation::Nearest => Ok(x.binary(Op::ResizeNearest(options), size)),
        Interpolation::Bilinear => Ok(x.to_f32().binary(Op::ResizeBilinear(options), size)),
        Interpolation::Bicubic => separable(x, size, spec.coordinates, cubic_weight),
        Interpolation::Area => separable(x, size, spec.coordinates, area_weight),
    }
}

/// One axis of a resize.
struct Sampling {
    /// Input pixels for each output pixel.
    scale: f32,
    input_size: usize,
    half_pixel: bool,
}

/// `weight(sampling, output, input)` gives the share of an input pixel in an output pixel.
fn separable<'a>(
    x: Val<'a>,
    size: Val<'a>,
    coordinates: Coordinates,
    weight: fn(&Sampling, usize, usize) -> f64,
) -> Result<Val<'a>> {
    let mut x = x.to_f32();
    let new_sizes = size.ints("size")?;
    ensure!(
        x.rank()? == 4 && new_sizes.len() == 2 && new_sizes.iter().all(|&size| size > 0),
        "it needs an image and two sizes"
    );
    for (axis, new_size) in (1..).zip(new_sizes) {
        let input_size = x.static_size(axis as i64, "image")?;
        let new_size = new_size as usize;
        ensure!(input_size > 0, "its image is empty");
        let scale = if coordinates == Coordinates::AlignCorners && new_size > 1 {
            (input_size - 1) as f32 / (new_size - 1) as f32
        } else {
            input_size as f32 / new_size as f32
        };
        let sampling = Sampling {
            scale,
            input_size,
            half_pixel: coordinates == Coordinates::HalfPixel,
        };
        let weights = x.cx.matrix([new_size, input_size], |output, input| {
            weight(&sampling, output, input)
        });
        x = mix_along(x, axis, weights)?;
    }
    Ok(x)
}

/// Cubic convolution (Keys, 1981).
///
/// With half-pixel centres, `a` is -0.5, taps outside the image are dropped, and the others are
/// rescaled. Otherwise `a` is -0.75, and the edge repeats.
fn cubic_weight(sampling: &Sampling, output: usize, input: usize) -> f64 {
    /// TensorFlow looks its weights up in a table with this many entries for each pixel.
    const TABLE_STEPS: f32 = 1024.0;
    let shift = if sampling.half_pixel { 0.5 } else { 0.0 };
    let a = if sampling.half_pixel { -0.5 } else { -0.75 };
    let centre = (output as f32 + shift) * sampling.scale - shift;
    let fraction = ((centre - centre.floor()) * TABLE_STEPS).round_ties_even() / TABLE_STEPS;

    let mut own_weight = 0.0;
    let mut total_weight = 0.0;
    for tap in -1..=2 {
        let position = centre.floor() as i64 + tap;
        let pixel = position.clamp(0, sampling.input_size as i64 - 1);
        if sampling.half_pixel && pixel != position {
            continue;
        }
        let distance = (f64::from(fraction) - tap as f64).abs();
        let weight = if distance <= 1.0 {
            ((a + 2.0) * distance - a - 3.0) * distance * distance + 1.0
        } else {
            a * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
        };
        total_weight += weight;
        if pixel == input as i64 {
            own_weight += weight;
        }
    }
    own_weight / total_weight
}

/// The fraction of the output pixel that the input pixel covers.
fn area_weight(sampling: &Sampling, output: usize, input: usize) -> f64 {
    if sampling.input_size == 1 {
        return 1.0;
    }
    let scale = f64::from(sampling.scale);
    // The last input pixel also covers whatever lies past the edge.
    let input_end = if input + 1 == sampling.input_size {
        f64::INFINITY
    } else {
        input as f64 + 1.0
    };
    let overlap_start = (output as f64 * scale).max(input as f64);
    let overlap_end = input_end.min((output + 1) as f64 * scale);
    (overlap_end - overlap_start).max(0.0) / scale
}
