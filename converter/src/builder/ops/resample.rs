//! Resamples channels-last images, on a regular grid or at given points.
//!
//! On a grid, each axis is multiplied by a matrix of a filter kernel's weights. The matrix is a
//! formula of the sizes, so it is a constant where those are static, and is computed at run time
//! otherwise.

use std::f64::consts::PI;

use tflc_ir::op::Reduce;

use super::einsum::{Term, contract};
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Box,
    Triangle,
    /// Has a standard deviation of 0.5, and is cut off at three of those.
    Gaussian,
    /// Keys (1981), with `a = -0.5`.
    KeysCubic,
    /// Mitchell and Netravali (1988), with `B = C = 1/3`.
    MitchellCubic,
    Lanczos {
        radius: f64,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct ResampleSpec {
    pub kernel: Kernel,
    /// Whether the kernel widens by the factor by which an axis shrinks.
    pub antialias: bool,
}

/// Maps the input coordinate `c` of one axis to `c * scale + translation`. Pixel `i` has its centre
/// at `i + 0.5`.
#[derive(Clone, Copy)]
pub struct AxisMap<'a> {
    pub new_size: Val<'a>,
    pub scale: Val<'a>,
    pub translation: Val<'a>,
}

/// Resamples the height and the width. A pixel whose centre falls outside the input is zero.
pub fn scale_and_translate<'a>(
    x: Val<'a>,
    maps: [AxisMap<'a>; 2],
    spec: ResampleSpec,
) -> Result<Val<'a>> {
    let mut x = x.to_f32();
    for (axis, map) in (1..).zip(maps) {
        x = mix_along(x, axis, weights(x.size(axis as i32), map, spec))?;
    }
    Ok(x)
}

/// Replaces an axis by sums over it. `weights` has the shape `[new size, old size]`.
pub fn mix_along<'a>(x: Val<'a>, axis: usize, weights: Val<'a>) -> Result<Val<'a>> {
    let axis = x.axis(axis as i64)?;
    let new_label = x.rank()?;
    let mut labels = Vec::from_iter(0..new_label);
    let image = Term::new(x, labels.clone());
    labels[axis] = new_label;
    contract(&image, &Term::new(weights, vec![new_label, axis]), &labels)
}

fn weights<'a>(size: Val<'a>, map: AxisMap<'a>, spec: ResampleSpec) -> Val<'a> {
    let step = 1.0 / map.scale;
    let new_centres = map.new_size.iota().to_f32() + 0.5;
    let samples = (new_centres * step - step * map.translation).expand_dims(1);
    let mut distances = (size.iota().to_f32() + 0.5 - samples).abs();
    if spec.antialias {
        distances = distances * (1.0 / step.max(1.0));
    }

    // Taps outside the image are dropped, and the others are rescaled to a sum of 1.
    let taps = spec.kernel.at(distances);
    let sums = taps.reduce_with(Reduce::Sum, &[1], true);
    let is_inside = samples.greater_equal(0) & samples.less_equal(size.to_f32());
    let is_used = is_inside & sums.abs().greater_equal(1000.0 * f32::MIN_POSITIVE);
    taps * (1.0 / sums.when(is_used, 1)).when(is_used, 0)
}

impl Kernel {
    /// The kernel's value at a distance that is not negative.
    fn at(self, x: Val) -> Val {
        match self {
            Self::Box => (x.less(0.5).to_f32() + x.less_equal(0.5).to_f32()) * 0.5,
            Self::Triangle => (1.0 - x).max(0),
            Self::Gaussian => (x * x * -2.0).exp().when(x.less(1.5), 0),
            Self::KeysCubic => cubic(x, [1.5, -2.5, 0.0, 1.0], [-0.5, 2.5, -4.0, 2.0]),
            Self::MitchellCubic => cubic(
                x,
                [7.0 / 6.0, -2.0, 0.0, 8.0 / 9.0],
                [-7.0 / 18.0, 2.0, -10.0 / 3.0, 16.0 / 9.0],
            ),
            Self::Lanczos { radius } => {
                // Near zero the quotient would be 0 / 0, and its limit is 1.
                const NEAR_ZERO: f64 = 1e-3;
                let angle = x.max(NEAR_ZERO) * PI;
                let windowed = angle.sin() * (angle / radius).sin() * radius / (angle * angle);
                let inside = windowed.when(x.greater(NEAR_ZERO), 1);
                inside.when(x.less_equal(radius), 0)
            }
        }
    }
}

/// One polynomial below 1, another below 2, and zero beyond. The highest power comes first.
fn cubic(x: Val, near: [f64; 4], far: [f64; 4]) -> Val {
    let [near, far] = [near, far].map(|[a, b, c, d]| ((x * a + b) * x + c) * x + d);
    near.when(x.less(1), far).when(x.less(2), 0)
}

#[derive(Clone, Copy)]
pub struct Point<T> {
    pub x: T,
    pub y: T,
}

/// Interpolates the image at coordinates of the shape `[batch, rows, columns, 1]`. Pixel `i` is at
/// the coordinate `i`, and the image is surrounded by zeros.
pub fn sample_bilinear<'a>(image: Val<'a>, at: Point<Val<'a>>) -> Result<Val<'a>> {
    let cx = image.cx;
    // After clamping, all four neighbours of a point lie within this frame of zeros.
    let frame = Margin {
        before: cx.int(1),
        after: cx.int(2),
    };
    let padded = image.pad_axes(1, &[frame; 2], 0)?;
    let x = at.x.clamp(-1, image.size(2).to_f32()) + 1.0;
    let y = at.y.clamp(-1, image.size(1).to_f32()) + 1.0;

    let width = padded.size(2);
    let pixels = padded.reshape_to(&[padded.size(0), padded.size(1) * width, padded.size(3)]);
    // Quantization may round a coordinate to just outside its clamp, so the indices get their own.
    let column = x.floor().to_i32().clamp(0, width - 2);
    let row = y.floor().to_i32().clamp(0, padded.size(1) - 2);
    let top_left = (row * width + column).squeeze(vec![3]);
    let [top, bottom] = [top_left, top_left + width].map(|left| {
        let right = pixels.gather_in_rows(left + 1);
        blend(pixels.gather_in_rows(left), right, x - column.to_f32())
    });
    Ok(blend(top, bottom, y - row.to_f32()))
}

fn blend<'a>(from: Val<'a>, to: Val<'a>, fraction: Val<'a>) -> Val<'a> {
    from + (to - from) * fraction
}
