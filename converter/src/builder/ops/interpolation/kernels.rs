//! Finds the resizes that RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR compute.

use tflc_ir::DType;

use super::{AxisResize, Filter, InterpolationSpec, Mapping, Rounding};
use crate::builder::expr::Val;
use crate::builder::ops::resize::{Coordinates, Interpolation, ResizeSpec, resize};
use crate::builder::ops::window::Layout;

/// Returns `None` if no kernel gives the same result.
pub fn resize_with_kernel<'a>(
    x: Val<'a>,
    resizes: &[AxisResize<'a>],
    spec: &InterpolationSpec,
) -> Option<Val<'a>> {
    let rank = x.shape().rank()?;
    if resizes.is_empty() || !(3..=4).contains(&rank) || x.dtype() != DType::F32 {
        return None;
    }
    let (layout, first_axis) = if resizes.iter().all(|resize| resize.axis >= 2) {
        (Layout::ChannelsFirst, 2)
    } else if resizes.iter().all(|one| (1..rank - 1).contains(&one.axis)) {
        (Layout::ChannelsLast, 1)
    } else {
        return None;
    };
    let candidates = [
        Coordinates::Asymmetric,
        Coordinates::HalfPixel,
        Coordinates::AlignCorners,
    ];
    let coordinates = candidates.into_iter().find(|&coordinates| {
        let mut resizes = resizes.iter();
        resizes.all(|resize| kernel_matches(x, resize, spec, coordinates))
    })?;
    let kernel = ResizeSpec {
        interpolation: match spec.filter {
            Filter::Nearest(_) => Interpolation::Nearest,
            _ => Interpolation::Bilinear,
        },
        coordinates,
    };

    let mut sizes = x.sizes().ok()?;
    for resize in resizes {
        sizes[resize.axis] = resize.new_size;
    }
    let image = layout.to_channels_last(x, rank);
    let resized = if rank == 3 {
        let size = x.cx.vector(&[x.cx.int(1), sizes[first_axis]]);
        let row = resize(image.expand_dims(1), size, kernel).ok()?;
        row.squeeze(vec![1])
    } else {
        let size = x.cx.vector(&sizes[first_axis..first_axis + 2]);
        resize(image, size, kernel).ok()?
    };
    Some(layout.restore(resized, rank))
}

fn kernel_matches<'a>(
    x: Val<'a>,
    resize: &AxisResize<'a>,
    spec: &InterpolationSpec,
    coordinates: Coordinates,
) -> bool {
    let size = x.size(resize.axis as i32);
    let scale = resize.scale_on(x).uniform();
    // The kernels take the ratio of the sizes as their scale.
    let is_exact = match (resize.scale, scale, size.uniform()) {
        (None, ..) => true,
        (_, Some(scale), Some(size)) => Some(scale * size) == resize.new_size.uniform(),
        (_, Some(scale), None) => scale.fract() == 0.0,
        _ => false,
    };
    let grows = scale.is_some_and(|scale| scale >= 1.0);
    match (spec.filter, spec.mapping, coordinates) {
        (Filter::Cubic { .. }, ..) | (_, Mapping::Crop, _) => false,
        (Filter::Linear, ..) if spec.antialias && !grows => false,
        (Filter::Linear, Mapping::AlignCorners, Coordinates::AlignCorners) => true,
        (Filter::Linear, Mapping::Asymmetric, Coordinates::Asymmetric) => is_exact,
        (Filter::Linear, Mapping::HalfPixelUnlessSingle, Coordinates::HalfPixel) => {
            is_exact && (grows || resize.new_size.uniform().is_some_and(|new| new > 1.0))
        }
        (Filter::Linear, Mapping::HalfPixel | Mapping::HalfPixelSymmetric, _) => {
            is_exact && coordinates == Coordinates::HalfPixel
        }
        (Filter::Nearest(rounding), mapping, Coordinates::Asymmetric) => {
            if size.constant().is_some() && resize.new_size.constant().is_some() {
                // The kernel's formula is compared, since rounding can move a position across a tie.
                let ratio = size.to_f32() / resize.new_size.to_f32();
                let kernel = (resize.new_size.iota().to_f32() * ratio).floor().to_i32();
                let wanted = resize.nearest_indices(x, mapping, rounding);
                return wanted.equal(kernel).uniform() == Some(1.0);
            }
            let repeats = grows && scale.is_some_and(|scale| scale.fract() == 0.0);
            match (mapping, rounding) {
                (Mapping::Asymmetric, Rounding::Down) => is_exact,
                (Mapping::Asymmetric, Rounding::Outwards) => repeats,
                (Mapping::HalfPixel, Rounding::HalfDown | Rounding::HalfUp) => repeats,
                _ => false,
            }
        }
        _ => false,
    }
}
