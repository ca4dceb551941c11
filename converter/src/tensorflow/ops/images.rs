//! Resizing, cropping, colours, and non-maximum suppression.

use tflc_ir::ensure;

use super::lowering::{Lowering, many, one};
use super::node::Node;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::color;
use crate::builder::ops::crop::{self, CropSpec};
use crate::builder::ops::nms::{self, Detections, MulticlassNmsSpec, NmsSpec};
use crate::builder::ops::resample::{self, AxisMap, Kernel, ResampleSpec};
use crate::builder::ops::resize::{self, Coordinates, Interpolation, ResizeSpec};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    one("ResizeBilinear", "RESIZE_BILINEAR", |node| {
        resize(node, Interpolation::Bilinear)
    }),
    one("ResizeNearestNeighbor", "RESIZE_NEAREST_NEIGHBOR", |node| {
        resize(node, Interpolation::Nearest)
    }),
    one(
        "ResizeBicubic",
        "One FULLY_CONNECTED per axis. The sizes must be known.",
        |node| resize(node, Interpolation::Bicubic),
    ),
    one("ResizeArea", "As ResizeBicubic", |node| {
        resize(node, Interpolation::Area)
    }),
    one(
        "ScaleAndTranslate",
        "One FULLY_CONNECTED per axis, or BATCH_MATMUL if the sizes are not known. This is \
         `tf.image.resize` with antialiasing, or with a Lanczos, Gaussian or Mitchell kernel.",
        scale_and_translate,
    ),
    one(
        "CropAndResize",
        "GATHER of the four neighbours, and their blend",
        crop_and_resize,
    ),
    one("AdjustContrastv2", "MEAN, SUB, MUL and ADD", |node| {
        color::adjust_contrast(node.input(0), node.input(1))
    }),
    one(
        "RGBToHSV",
        "SPLIT, arithmetic, SELECT_V2 and CONCATENATION",
        |node| color::rgb_to_hsv(node.input(0)),
    ),
    one("HSVToRGB", "SPLIT, arithmetic and CONCATENATION", |node| {
        color::hsv_to_rgb(node.input(0))
    }),
    many(
        "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 \
         NonMaxSuppressionV5",
        "TOPK_V2 and NON_MAX_SUPPRESSION_V4, or NON_MAX_SUPPRESSION_V5 for the soft form",
        non_max_suppression,
    ),
    many(
        "CombinedNonMaxSuppression",
        "NON_MAX_SUPPRESSION_V4 for each class of each image, then TOPK_V2. A dynamic batch is a \
         WHILE over the images. The number of classes must be known.",
        combined_non_max_suppression,
    ),
];

pub fn resize(node: Node, interpolation: Interpolation) -> Result<Val> {
    let [x, size] = node.inputs();
    let spec = ResizeSpec {
        interpolation,
        coordinates: read_coordinates(node, "align_corners")?,
    };
    resize::resize(x, size, spec)
}

/// `align_attribute` names the attribute that asks for the corners to be aligned.
pub fn read_coordinates(node: Node, align_attribute: &'static str) -> Result<Coordinates> {
    let align_corners = node.attr(align_attribute, false);
    let half_pixel = node.attr("half_pixel_centers", false);
    ensure!(
        !(align_corners && half_pixel),
        "it cannot align both the corners and the centres of pixels"
    );
    Ok(if align_corners {
        Coordinates::AlignCorners
    } else if half_pixel {
        Coordinates::HalfPixel
    } else {
        Coordinates::Asymmetric
    })
}

fn scale_and_translate(node: Node) -> Result<Val> {
    let [images, sizes, scales, translations] = node.inputs();
    let maps = [0, 1].map(|axis| AxisMap {
        new_size: sizes.element(axis),
        scale: scales.element(axis),
        translation: translations.element(axis),
    });
    let spec = ResampleSpec {
        kernel: read_kernel(node)?,
        antialias: node.attr("antialias", true),
    };
    resample::scale_and_translate(images, maps, spec)
}

fn read_kernel(node: Node) -> Result<Kernel> {
    let name = node.attr("kernel_type", "lanczos3");
    Ok(match &*name.to_ascii_lowercase() {
        "box" => Kernel::Box,
        "triangle" => Kernel::Triangle,
        "gaussian" => Kernel::Gaussian,
        "keyscubic" => Kernel::KeysCubic,
        "mitchellcubic" => Kernel::MitchellCubic,
        "lanczos1" => Kernel::Lanczos { radius: 1.0 },
        "lanczos3" => Kernel::Lanczos { radius: 3.0 },
        "lanczos5" => Kernel::Lanczos { radius: 5.0 },
        _ => return Err(Refusal::Invalid(format!("its kernel is {name:?}"))),
    })
}

fn crop_and_resize(node: Node) -> Result<Val> {
    let [images, boxes, image_indices, size] = node.inputs();
    let spec = CropSpec {
        boxes,
        image_indices,
        size,
        nearest: node.choice("method", &["bilinear", "nearest"])? == "nearest",
        extrapolation_value: node.attr("extrapolation_value", 0.0),
    };
    crop::crop_and_resize(images, &spec)
}

/// Each version adds an operand or a result to the one before.
fn non_max_suppression(node: Node) -> Result<Vec<Val>> {
    let [boxes, scores, max_output_size] = node.inputs();
    let iou_threshold = match node.optional_input(3) {
        Some(threshold) => threshold,
        None => node.cx.float(node.attr("iou_threshold", 0.5)),
    };
    let score_threshold = match node.optional_input(4) {
        Some(threshold) => threshold,
        None => node.cx.float(f32::MIN),
    };
    let spec = NmsSpec {
        max_output_size,
        iou_threshold,
        score_threshold,
        soft_nms_sigma: node.optional_input(5),
        pad_to_max_output_size: node.attr("pad_to_max_output_size", false),
        with_scores: node.op == "NonMaxSuppressionV5",
    };
    let selected = nms::non_max_suppression(boxes, scores, &spec)?;
    let mut results = vec![selected.indices];
    results.extend(selected.scores);
    results.push(selected.count);
    Ok(results)
}

/// Gives zeros in the shapes of the results of a `CombinedNonMaxSuppression` node.
pub const NO_DETECTIONS: Lowering = many("", "", |node| {
    let found = nms::no_detections(node.input(1), &read_multiclass_spec(node))?;
    Ok(detection_results(found))
});

fn combined_non_max_suppression(node: Node) -> Result<Vec<Val>> {
    let [boxes, scores] = node.inputs();
    let found = nms::multiclass_nms(boxes, scores, &read_multiclass_spec(node))?;
    Ok(detection_results(found))
}

fn read_multiclass_spec(node: Node) -> MulticlassNmsSpec {
    MulticlassNmsSpec {
        max_per_class: node.input(2),
        max_total: node.input(3),
        iou_threshold: node.input(4),
        score_threshold: node.input(5),
        pad_per_class: node.attr("pad_per_class", false),
        clip_boxes: node.attr("clip_boxes", true),
    }
}

fn detection_results(found: Detections) -> Vec<Val> {
    vec![found.boxes, found.scores, found.classes, found.count]
}
