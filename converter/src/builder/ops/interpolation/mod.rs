//! Resizes any axes of a tensor, by nearest neighbours or by linear or cubic interpolation.
//!
//! Each axis is resized by itself: every output element is a weighted sum of a few gathered input
//! elements. The indices and weights are formulas of the sizes, so they fold if those are static.
//! Where TFLite's resize kernels give the same result, they are used instead.

mod kernels;
pub mod points;

use tflc_ir::ensure;
use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::Reduce;

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::refusal::{Need, Refusal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    /// Keeps the element type. The other filters give floats.
    Nearest(Rounding),
    Linear,
    /// Cubic convolution (Keys, 1981), with its parameter.
    Cubic {
        a: f32,
    },
}

/// Which neighbour of a position is the nearest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Down when the axis grows, and up when it shrinks.
    Outwards,
}

/// Where output element `i` samples the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mapping {
    /// At `i / scale`.
    Asymmetric,
    /// At `i * (size - 1) / (new_size - 1)`.
    AlignCorners,
    /// At `(i + 0.5) / scale - 0.5`.
    HalfPixel,
    /// The same, but at 0 if there is only one output element.
    HalfPixelUnlessSingle,
    /// The same, but centred where rounding the new size has cut off a part.
    HalfPixelSymmetric,
    /// At `(i + 0.5) / scale`.
    HalfPixelUnshifted,
    /// With the corners aligned to those of a region.
    Crop,
}

#[derive(Clone, Copy, Debug)]
pub struct InterpolationSpec {
    pub filter: Filter,
    pub mapping: Mapping,
    /// Whether the filter is widened when an axis shrinks.
    pub antialias: bool,
    /// Whether taps outside the input are dropped. Otherwise they repeat the edge.
    pub excludes_outside: bool,
    /// The result where a crop samples outside the input.
    pub extrapolation_value: f32,
}

#[derive(Clone, Copy)]
pub struct AxisResize<'a> {
    pub axis: usize,
    /// An int32 scalar.
    pub new_size: Val<'a>,
    /// Output elements for each input element. The default is the ratio of the sizes.
    pub scale: Option<Val<'a>>,
    /// The first and last position of a crop, where 0 and 1 are the outermost elements.
    pub region: [Val<'a>; 2],
}

impl<'a> AxisResize<'a> {
    pub fn new(axis: usize, new_size: Val<'a>, scale: Option<Val<'a>>) -> Self {
        Self {
            axis,
            new_size,
            scale,
            region: [0.0, 1.0].map(|end| new_size.cx.float(end)),
        }
    }

    fn scale_on(&self, x: Val<'a>) -> Val<'a> {
        let size = x.size(self.axis as i32);
        self.scale
            .unwrap_or_else(|| self.new_size.to_f32() / size.to_f32())
    }

    fn changes_nothing(&self, x: Val<'a>) -> bool {
        let size = x.size(self.axis as i32);
        let keeps_size = size.entries().is_some() && size.entries() == self.new_size.entries();
        let keeps_scale = self.scale.is_none_or(|scale| scale.uniform() == Some(1.0));
        keeps_size && keeps_scale && self.region.map(Val::uniform) == [Some(0.0), Some(1.0)]
    }

    /// The position in the input that each output element samples.
    fn positions(&self, x: Val<'a>, mapping: Mapping) -> Val<'a> {
        let size = x.size(self.axis as i32).to_f32();
        let new_size = self.new_size.to_f32();
        let scale = self.scale_on(x);
        let index = self.new_size.iota().to_f32();
        let centres = (index + 0.5) / scale - 0.5;
        let has_several = self.new_size.greater(1);
        let intervals = (new_size - 1.0).max(1.0);
        match mapping {
            Mapping::Asymmetric => index / scale,
            Mapping::AlignCorners => index * (size - 1.0) / intervals,
            Mapping::HalfPixel => centres,
            Mapping::HalfPixelUnlessSingle => centres.when(has_several, 0.0),
            Mapping::HalfPixelSymmetric => centres + (size - new_size / scale) * 0.5,
            Mapping::HalfPixelUnshifted => (index + 0.5) / scale,
            Mapping::Crop => {
                let [first, last] = self.region;
                let length = (last - first) * (size - 1.0);
                let offsets = (index * length / intervals).when(has_several, length * 0.5);
                offsets + first * (size - 1.0)
            }
        }
    }

    /// The input element that is nearest to each output element.
    fn nearest_indices(&self, x: Val<'a>, mapping: Mapping, rounding: Rounding) -> Val<'a> {
        let positions = self.positions(x, mapping);
        let nearest = match rounding {
            Rounding::HalfDown => (positions - 0.5).ceil(),
            Rounding::HalfUp => positions.round_half_up(),
            Rounding::Down => positions.floor(),
            Rounding::Up => positions.ceil(),
            Rounding::Outwards => {
                let shrinks = self.scale_on(x).less(1.0);
                positions.ceil().when(shrinks, positions.floor())
            }
        };
        nearest.to_i32().clamp(0, x.size(self.axis as i32) - 1)
    }
}

pub fn interpolate<'a>(
    x: Val<'a>,
    resizes: &[AxisResize<'a>],
    spec: &InterpolationSpec,
) -> Result<Val<'a>> {
    let mut resizes = resizes.to_vec();
    resizes.retain(|resize| !resize.changes_nothing(x));
    if let Some(y) = kernels::resize_with_kernel(x, &resizes, spec) {
        return Ok(y);
    }
    let mut y = x;
    for resize in &resizes {
        y = match spec.filter {
            Filter::Nearest(rounding) => {
                let indices = resize.nearest_indices(x, spec.mapping, rounding);
                y.gather(indices, resize.axis as i32)
            }
            _ => filter_axis(y.to_f32(), resize, spec)?,
        };
    }
    if spec.mapping == Mapping::Crop {
        for resize in &resizes {
            let positions = resize.positions(x, spec.mapping);
            let last = (x.size(resize.axis as i32) - 1).to_f32();
            let is_inside = positions.greater_equal(0.0) & positions.less_equal(last);
            let is_inside = is_inside.along_axis(resize.axis, x.rank()?);
            y = y.when(is_inside, spec.extrapolation_value);
        }
    }
    Ok(y)
}

fn filter_axis<'a>(
    x: Val<'a>,
    resize: &AxisResize<'a>,
    spec: &InterpolationSpec,
) -> Result<Val<'a>> {
    let cx = x.cx;
    let mut width = 1.0;
    if spec.antialias {
        let scale = resize.scale_on(x);
        let unknown = Refusal::needs(Need::Value, scale.id, "scale");
        width = f64::max(1.0 / scale.uniform().ok_or(unknown)?, 1.0);
    }
    let radius = if spec.filter == Filter::Linear {
        1.0
    } else {
        2.0
    };
    let tap_count = 2.0 * (radius * width).ceil();
    ensure!(
        tap_count <= MAX_UNROLLED_STEPS as f64,
        "its filter has more taps than the limit of {MAX_UNROLLED_STEPS}"
    );
    let tap_count = tap_count as usize;

    // These are matrices with a row for each tap, and a column for each output element.
    let positions = resize.positions(x, spec.mapping);
    let offsets = cx.size(tap_count).iota() - (tap_count / 2 - 1);
    let taps = positions.floor() + offsets.to_f32().expand_dims(1);
    let clamped = taps.clamp(0.0, (x.size(resize.axis as i32) - 1).to_f32());
    let mut weights = filter_weight((taps - positions).abs() / width, spec.filter);
    if spec.excludes_outside {
        weights = weights.when(clamped.equal(taps), 0.0);
    }
    let total = weights.reduce(Reduce::Sum, &[0]);
    let weights = (weights / total.max(f32::MIN_POSITIVE)).unstack(0, tap_count)?;

    let mut terms = Vec::new();
    for (indices, weight) in clamped
        .to_i32()
        .unstack(0, tap_count)?
        .into_iter()
        .zip(weights)
    {
        let weight = weight.along_axis(resize.axis, x.rank()?);
        terms.push(x.gather(indices, resize.axis as i32) * weight);
    }
    Ok(terms[1..].iter().fold(terms[0], |sum, &term| sum + term))
}

/// The weight of a tap at this distance from the sampled position.
fn filter_weight(distance: Val, filter: Filter) -> Val {
    let Filter::Cubic { a } = filter else {
        return (1.0 - distance).max(0.0);
    };
    let near = (distance * (a + 2.0) - (a + 3.0)) * distance * distance + 1.0;
    let bounded = distance.min(2.0);
    let far = (((bounded - 5.0) * bounded + 8.0) * bounded - 4.0) * a;
    near.when(distance.less_equal(1.0), far)
}
