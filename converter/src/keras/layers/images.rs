//! The preprocessing layers for images.

use tflc_ir::op::Reduce;

use super::regularization::ensure_deterministic;
use super::reshaping::with_length;
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::resample::{AxisMap, Kernel, ResampleSpec, scale_and_translate};
use crate::builder::ops::resize::{self, Coordinates, Interpolation, ResizeSpec};
use crate::keras::call::{Call, Masked, needs_keras};
use crate::keras::lowering::{Lowering, many, one};
use crate::keras::model::operand_indices;

pub const TABLE: &[Lowering] = &[
    one("Resizing", |call| resizing(call, target_size(call)?)).ignores(OTHER_DATA),
    one("ops.Resize", |call| {
        resizing(call, call.tensor("size").to_i32())
    }),
    one("CenterCrop", |call| channels_last(call, center_crop)).ignores(OTHER_DATA),
    one("RandomCrop", |call| channels_last(call, random_crop)).ignores(OTHER_DATA),
    one("AutoContrast", auto_contrast).ignores(OTHER_DATA),
    many("MaxNumBoundingBoxes", limit_boxes).ignores(OTHER_DATA),
];

/// Bounding boxes come in a dictionary, which is refused as an input.
pub const OTHER_DATA: &str = "bounding_box_format data_format";

#[derive(Clone, Copy)]
pub enum Method {
    Plain(ResizeSpec),
    Filtered(ResampleSpec),
}

impl Method {
    /// A method of `tf.image.resize`.
    pub fn named(name: &str, antialias: bool) -> Result<Self> {
        let kernel = match name {
            "nearest" => return Ok(Self::plain(Interpolation::Nearest, Coordinates::HalfPixel)),
            "area" => return Ok(Self::plain(Interpolation::Area, Coordinates::Asymmetric)),
            "bilinear" if !antialias => return Ok(Self::BILINEAR),
            "bicubic" if !antialias => {
                return Ok(Self::plain(Interpolation::Bicubic, Coordinates::HalfPixel));
            }
            "bilinear" => Kernel::Triangle,
            "bicubic" => Kernel::KeysCubic,
            "gaussian" => Kernel::Gaussian,
            "mitchellcubic" => Kernel::MitchellCubic,
            "lanczos3" => Kernel::Lanczos { radius: 3.0 },
            "lanczos5" => Kernel::Lanczos { radius: 5.0 },
            _ => return Err(needs_keras(format!("resizes by the method `{name}`"))),
        };
        Ok(Self::Filtered(ResampleSpec { kernel, antialias }))
    }

    const BILINEAR: Self = Self::plain(Interpolation::Bilinear, Coordinates::HalfPixel);

    pub const fn plain(interpolation: Interpolation, coordinates: Coordinates) -> Self {
        Self::Plain(ResizeSpec {
            interpolation,
            coordinates,
        })
    }
}

pub fn resize<'a>(x: Val<'a>, size: Val<'a>, method: Method) -> Result<Val<'a>> {
    let spec = match method {
        Method::Plain(spec) => return resize::resize(x, size, spec),
        Method::Filtered(spec) => spec,
    };
    let maps = [0, 1].map(|axis| AxisMap {
        new_size: size.element(axis),
        scale: size.element(axis).to_f32() / x.size(axis + 1).to_f32(),
        translation: x.cx.float(0.0),
    });
    scale_and_translate(x, maps, spec)
}

fn target_size(call: Call) -> Result<Val> {
    Ok(call
        .cx
        .sizes(&[call.positive("height")?, call.positive("width")?]))
}

pub fn channels_last<'a>(
    call: Call<'a>,
    function: impl FnOnce(Call<'a>, Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    if call.input().rank()? != 4 {
        return Err(needs_keras(
            "is given something else than a batch of images",
        ));
    }
    let x = call.layout().to_channels_last(call.floats(), 4);
    Ok(call.layout().restore(function(call, x)?, 4))
}

fn resizing<'a>(call: Call<'a>, size: Val<'a>) -> Result<Val<'a>> {
    call.choice("fill_mode", &["constant"])?;
    let antialias = call.get("antialias", false);
    let method = Method::named(call.get("interpolation", "bilinear"), antialias)?;
    let fill = call.get("fill_value", 0.0f32);
    let crops = call.get("crop_to_aspect_ratio", false);
    let pads = call.get("pad_to_aspect_ratio", false);
    channels_last(call, |_, mut x| {
        if crops {
            x = crop_to_aspect_ratio(x, size);
        } else if pads {
            let [height, width] = sizes_with_aspect_ratio(x, size);
            let margins = [height - x.size(1), width - x.size(2)].map(|excess| {
                let half = excess.max(0) / 2;
                Margin {
                    before: half,
                    after: half,
                }
            });
            x = x.pad_axes(1, &margins, fill)?;
        }
        resize(x, size, method)
    })
}

/// The height that the image's width would have in the ratio of `size`, and the reverse.
fn sizes_with_aspect_ratio<'a>(x: Val<'a>, size: Val<'a>) -> [Val<'a>; 2] {
    let height = size.element(0);
    let width = size.element(1);
    [x.size(2) * height / width, x.size(1) * width / height]
}

fn crop_to_aspect_ratio<'a>(x: Val<'a>, size: Val<'a>) -> Val<'a> {
    let [height, width] = sizes_with_aspect_ratio(x, size);
    crop_centre(x, height.clamp(1, x.size(1)), width.clamp(1, x.size(2)))
}

fn crop_centre<'a>(x: Val<'a>, height: Val<'a>, width: Val<'a>) -> Val<'a> {
    let cx = x.cx;
    let top = (x.size(1) - height) / 2;
    let left = (x.size(2) - width) / 2;
    let begin = cx.vector(&[cx.int(0), top, left, cx.int(0)]);
    x.slice(begin, cx.vector(&[cx.int(-1), height, width, cx.int(-1)]))
}

fn fit<'a>(x: Val<'a>, size: Val<'a>) -> Result<Val<'a>> {
    resize(crop_to_aspect_ratio(x, size), size, Method::BILINEAR)
}

/// An image that is too small is enlarged.
fn center_crop<'a>(call: Call<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let size = target_size(call)?;
    let is_tall_enough = x.static_size(1, "input")? >= call.positive("height")?;
    let is_wide_enough = x.static_size(2, "input")? >= call.positive("width")?;
    if is_tall_enough && is_wide_enough {
        return Ok(crop_centre(x, size.element(0), size.element(1)));
    }
    fit(x, size)
}

/// In inference, Keras up to 3.5 resizes the image. Later releases give it another size than they
/// declare, or crop it off centre.
fn random_crop<'a>(call: Call<'a>, x: Val<'a>) -> Result<Val<'a>> {
    ensure_deterministic(&call, &[])?;
    let size = target_size(call)?;
    if call.release.is_at_least(3, 8) {
        return Ok(x);
    }
    if call.release.is_at_least(3, 6) {
        return Err(needs_keras("crops off centre in Keras 3.6 and 3.7"));
    }
    fit(x, size)
}

/// Stretches each channel over the range of values. A constant channel stays as it is.
fn auto_contrast(call: Call) -> Result<Val> {
    let x = call.floats();
    let [low, high] = call.get("value_range", vec![0.0f32, 255.0])[..] else {
        return Err(call.unsupported_value("value_range"));
    };
    let least = x.reduce_with(Reduce::Min, &[1, 2], true);
    let spread = x.reduce_with(Reduce::Max, &[1, 2], true) - least;
    let stretched = (x - least) / spread.max(f32::MIN_POSITIVE) * (high - low) + low;
    Ok(stretched.when(spread.greater(0.0), x))
}

/// Cuts or pads the boxes and their labels to one number, and hands on the rest of a dictionary.
fn limit_boxes(call: Call) -> Result<Vec<Masked>> {
    let count: usize = call.required("max_number")?;
    let fill = call.get("fill_value", -1i32);
    let data = call.json("x");
    let boxes = &data["bounding_boxes"];
    if !boxes.is_null() && call.tensor_of(&boxes["boxes"]).rank()? != 3 {
        return Err(needs_keras("is given boxes without a batch axis"));
    }
    let limited = [&boxes["boxes"], &boxes["labels"]]
        .map(operand_indices)
        .concat();
    let mut results = Vec::new();
    for (index, operand) in operand_indices(data).into_iter().zip(call.operands_in("x")) {
        let mut y = call.cx.value(operand.tensor);
        if limited.contains(&index) {
            y = with_length(y, 1, count, fill)?;
        }
        results.push(y.into());
    }
    Ok(results)
}
