//! The functions on images.

use tflc_ir::Op;

use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::color;
use crate::builder::ops::matmul::{MatMulSpec, matmul};
use crate::builder::ops::patches::extract_patches;
use crate::builder::ops::resize::{Coordinates, Interpolation};
use crate::keras::call::{Call, needs_keras};
use crate::keras::layers::convolution::{Geometry, widened};
use crate::keras::layers::images::{Method, resize};
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[
    one(
        "ops.DepthToSpace tf.depth_to_space tf.DepthToSpace",
        |call| {
            let block = call.positive("block_size")?;
            on_images(call, |x| Ok(x.unary(Op::DepthToSpace { block })))
        },
    ),
    one(
        "ops.SpaceToDepth tf.space_to_depth tf.SpaceToDepth",
        |call| {
            let block = call.positive("block_size")?;
            on_images(call, |x| Ok(x.unary(Op::SpaceToDepth { block })))
        },
    ),
    one("ops.ExtractPatches tf.image.extract_patches", patches)
        .takes("x size|sizes dilation_rate|rates"),
    one("ops.RGBToGrayscale tf.image.rgb_to_grayscale", |call| {
        // These are the weights of ITU-R BT.601.
        let weights = call.cx.matrix([3, 1], |row, _| [0.2989, 0.587, 0.114][row]);
        on_images(call, |x| matmul(x, weights, MatMulSpec::default()))
    }),
    one("tf.image.resize", |call| {
        call.forbid("preserve_aspect_ratio")?;
        let antialias = call.get("antialias", false);
        let method = Method::named(call.get("method", "bilinear"), antialias)?;
        resize(call.input(), call.tensor("size").to_i32(), method)
    })
    .takes("x size"),
    one(
        "tf.ResizeBilinear tf.compat.v1.image.resize_bilinear",
        |call| old_resize(call, Interpolation::Bilinear),
    )
    .takes("x size"),
    one(
        "tf.ResizeNearestNeighbor tf.compat.v1.image.resize_nearest_neighbor",
        |call| old_resize(call, Interpolation::Nearest),
    )
    .takes("x size"),
    one("ops.RGBToHSV tf.image.rgb_to_hsv", |call| {
        on_images(call, color::rgb_to_hsv)
    }),
    one("ops.HSVToRGB tf.image.hsv_to_rgb", |call| {
        on_images(call, color::hsv_to_rgb)
    }),
    one("ops.PadImages", |call| {
        on_images(call, |x| x.pad_axes(1, &margins(call, x, "padding", 1)?, 0))
    }),
    one("ops.CropImages", |call| {
        on_images(call, |mut x| {
            for (axis, margin) in (1..).zip(margins(call, x, "cropping", -1)?) {
                let length = x.size(axis as i32) - margin.before - margin.after;
                x = x.narrow(axis, margin.before, length)?;
            }
            Ok(x)
        })
    }),
];

/// Any two of the two margins and the target size are given. The margins have the sign `growth`.
fn margins<'a>(
    call: Call<'a>,
    x: Val<'a>,
    kind: &str,
    growth: i32,
) -> Result<Vec<Margin<Val<'a>>>> {
    let mut margins = Vec::new();
    for (axis, ends, size) in [
        (1, ["top", "bottom"], "height"),
        (2, ["left", "right"], "width"),
    ] {
        let [before, after] = ends.map(|end| call.optional_tensor(&format!("{end}_{kind}")));
        let target = call.optional_tensor(&format!("target_{size}"));
        let total = target.map(|target| (target - x.size(axis)) * growth);
        margins.push(match (before, after, total) {
            (Some(before), Some(after), None) => Margin { before, after },
            (Some(before), None, Some(total)) => Margin {
                before,
                after: total - before,
            },
            (None, Some(after), Some(total)) => Margin {
                before: total - after,
                after,
            },
            _ => return Err(call.unsupported_value(&format!("target_{size}"))),
        });
    }
    Ok(margins)
}

fn on_images<'a>(
    call: Call<'a>,
    function: impl FnOnce(Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    let x = call.layout().to_channels_last(call.input(), 4);
    Ok(call.layout().restore(function(x)?, 4))
}

/// For the functions whose result Keras would round to the type of an integer operand.
pub fn float_operand<'a>(call: Call<'a>, key: &str) -> Result<Val<'a>> {
    let x = call.tensor(key);
    if !x.dtype().is_float() {
        return Err(needs_keras("is converted only for float tensors"));
    }
    Ok(x.to_f32())
}

/// A batch of float images, with the channels last.
pub fn float_images<'a>(call: Call<'a>, key: &str) -> Result<Val<'a>> {
    let x = float_operand(call, key)?;
    if x.rank()? != 4 {
        return Err(needs_keras("is converted only for batches of images"));
    }
    Ok(call.layout().to_channels_last(x, 4))
}

fn patches(call: Call) -> Result<Val> {
    let size = call.spatial("size", 2)?;
    let mut geometry = Geometry::read(call, 2)?;
    if call.json("strides").is_null() {
        geometry.strides.clone_from(&size);
    }
    on_images(call, |x| {
        extract_patches(x, &geometry.window(), widened(&size))
    })
}

fn old_resize(call: Call, interpolation: Interpolation) -> Result<Val> {
    let has_half_pixels = call.get("half_pixel_centers", false);
    let coordinates = if call.get("align_corners", false) {
        Coordinates::AlignCorners
    } else if has_half_pixels {
        Coordinates::HalfPixel
    } else {
        Coordinates::Asymmetric
    };
    let method = Method::plain(interpolation, coordinates);
    resize(call.input(), call.tensor("size").to_i32(), method)
}
