//! Resize and Upsample.

use tflc_ir::{DType, Op, Tensor, ensure};

use super::Node;
use super::integers::{axis_positions, elements};
use super::lowering::{Lowering, one};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::interpolation::{
    AxisResize, Filter, InterpolationSpec, Mapping, Rounding, interpolate,
};

pub const TABLE: &[Lowering] = &[one("Resize Upsample", resize)];

const MAPPINGS: [(&str, Mapping); 7] = [
    ("half_pixel", Mapping::HalfPixel),
    ("half_pixel_symmetric", Mapping::HalfPixelSymmetric),
    ("pytorch_half_pixel", Mapping::HalfPixelUnlessSingle),
    ("tf_half_pixel_for_nn", Mapping::HalfPixelUnshifted),
    ("align_corners", Mapping::AlignCorners),
    ("asymmetric", Mapping::Asymmetric),
    ("tf_crop_and_resize", Mapping::Crop),
];

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Down),
    ("ceil", Rounding::Up),
];

#[derive(Clone, Copy, PartialEq)]
enum AspectRatio {
    Stretch,
    NotLarger,
    NotSmaller,
}

fn resize(node: Node) -> Result<Val> {
    let x = node.input(0);
    let is_old = node.op == "Upsample" || node.opset < 11;
    let axes = match node.ints_or_input("axes", 4) {
        Some(axes) => axis_positions(axes, x.rank()?)?,
        None => (0..x.rank()?).collect(),
    };
    let policies = [
        ("stretch", AspectRatio::Stretch),
        ("not_larger", AspectRatio::NotLarger),
        ("not_smaller", AspectRatio::NotSmaller),
    ];
    let policy = node.choice("keep_aspect_ratio_policy", &policies)?;
    let scales = match node.optional::<Vec<f32>>("scales") {
        Some(scales) => Some(node.cx.constant(Tensor::vector(scales))),
        None => node.nonempty_input(if is_old { 1 } else { 2 }),
    };
    let mut resizes = match node.nonempty_input(3) {
        Some(sizes) => to_sizes(x, &axes, sizes, policy)?,
        None => by_scales(x, &axes, scales.unwrap_or_else(|| node.input(3)))?,
    };

    let spec = read_spec(node, is_old)?;
    let region = if is_old { None } else { node.nonempty_input(1) };
    if let Some(region) = region.filter(|_| spec.mapping == Mapping::Crop) {
        for (item, resize) in (0..).zip(&mut resizes) {
            resize.region = [item, item + axes.len() as i32].map(|at| region.element(at));
        }
    }
    let y = interpolate(x, &resizes, &spec)?;
    if y.dtype() != x.dtype()
        && let Some((lowest, highest)) = x.dtype().integer_range()
    {
        return Ok(y.round().clamp(lowest, highest).cast(x.dtype()));
    }
    Ok(y)
}

/// Before opset 11, the coordinates were asymmetric, and there were no attributes to change that.
fn read_spec(node: Node, is_old: bool) -> Result<InterpolationSpec> {
    let mut rounding = node.choice("nearest_mode", &ROUNDINGS)?;
    let mut mapping = node.choice("coordinate_transformation_mode", &MAPPINGS)?;
    if is_old {
        rounding = Rounding::Outwards;
        mapping = Mapping::Asymmetric;
    }
    let a = node.attr("cubic_coeff_a", -0.75);
    let filters = [
        ("nearest", Filter::Nearest(rounding)),
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("cubic", Filter::Cubic { a }),
    ];
    Ok(InterpolationSpec {
        filter: node.choice("mode", &filters)?,
        mapping,
        antialias: node.attr("antialias", false),
        excludes_outside: node.attr("exclude_outside", false),
        extrapolation_value: node.attr("extrapolation_value", 0.0),
    })
}

fn by_scales<'a>(x: Val<'a>, axes: &[usize], scales: Val<'a>) -> Result<Vec<AxisResize<'a>>> {
    ensure!(
        scales.length("scales")? == axes.len() && scales.dtype() == DType::F32,
        "it needs a scale for each axis"
    );
    let mut resizes = Vec::new();
    for (item, &axis) in axes.iter().enumerate() {
        let scale = scale_at(scales, item);
        let size = x.size(axis as i32);
        let new_size = match scale.uniform() {
            Some(whole) if whole.fract() == 0.0 => size * whole,
            _ => (size.to_f32() * scale).to_i32(),
        };
        resizes.push(AxisResize::new(axis, new_size, Some(scale)));
    }
    Ok(resizes)
}

/// Exporters join constant ones for the batch and the channels to scales that they compute.
fn scale_at(scales: Val, item: usize) -> Val {
    if let Some(joined) = scales.producer()
        && matches!(joined.op, Op::Concat { .. })
        && joined.inputs[0].shape().elements() > Some(item)
    {
        return joined.inputs[0].element(item as i32);
    }
    scales.element(item as i32)
}

fn to_sizes<'a>(
    x: Val<'a>,
    axes: &[usize],
    sizes: Val<'a>,
    policy: AspectRatio,
) -> Result<Vec<AxisResize<'a>>> {
    let sizes = elements(sizes, "sizes")?;
    ensure!(sizes.len() == axes.len(), "it needs a size for each axis");
    let mut resizes = Vec::new();
    let mut ratios = Vec::new();
    for (&axis, size) in axes.iter().zip(sizes) {
        resizes.push(AxisResize::new(axis, size, None));
        ratios.push(size.to_f32() / x.size(axis as i32).to_f32());
    }
    let common_scale = match policy {
        AspectRatio::Stretch => None,
        AspectRatio::NotLarger => ratios.into_iter().reduce(Val::min),
        AspectRatio::NotSmaller => ratios.into_iter().reduce(Val::max),
    };
    if let Some(scale) = common_scale {
        for resize in &mut resizes {
            let exact = x.size(resize.axis as i32).to_f32() * scale;
            *resize = AxisResize::new(resize.axis, exact.round_half_up().to_i32(), Some(scale));
        }
    }
    Ok(resizes)
}
