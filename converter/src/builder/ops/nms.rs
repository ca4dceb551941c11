//! Non-maximum suppression (NMS) of boxes `[top, left, bottom, right]`.
//!
//! A box is suppressed if its intersection over union (IoU) with a better one is above the
//! threshold, and equal scores are taken in the order of their indices. LiteRT's kernel differs in
//! three ways, which the operators around it make up for:
//!
//! - It also suppresses at an IoU equal to the threshold.
//! - It takes equal scores in any order.
//! - It selects a box again and again unless the box suppresses itself, which a box without area
//!   never does.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::Reduce;
use tflc_ir::{Dim, Op, ensure};

use super::search::top_k;
use super::shape::fill;
use crate::builder::Result;
use crate::builder::expr::{Cx, Val};

#[derive(Clone, Copy)]
pub struct NmsSpec<'a> {
    pub max_output_size: Val<'a>,
    pub iou_threshold: Val<'a>,
    /// Only scores above this are selected.
    pub score_threshold: Val<'a>,
    /// If positive, overlapping boxes only have their scores lowered (Bodla et al., 2017).
    pub soft_nms_sigma: Option<Val<'a>>,
    /// Whether the results are filled up with zeros to `max_output_size`.
    pub pad_to_max_output_size: bool,
    /// Whether to compute [`Selected::scores`].
    pub with_scores: bool,
}

pub struct Selected<'a> {
    pub indices: Val<'a>,
    pub scores: Option<Val<'a>>,
    pub count: Val<'a>,
}

/// Selects among `boxes` of the shape `[count, 4]`, best first.
pub fn non_max_suppression<'a>(
    boxes: Val<'a>,
    scores: Val<'a>,
    spec: &NmsSpec<'a>,
) -> Result<Selected<'a>> {
    // Models say "no limit" with a huge number, which the kernel would allocate. And if there may
    // be no boxes, the padding has to wait until the indices have been looked up.
    let has_boxes = scores.shape().size(0).is_some_and(|count| count > 0);
    let kernel_pads = spec.pad_to_max_output_size && has_boxes;
    let capacity = if kernel_pads {
        spec.max_output_size
    } else {
        spec.max_output_size.min(scores.size(0))
    };
    let raw = match spec.soft_nms_sigma {
        Some(sigma) if sigma.uniform() != Some(0.0) => {
            soft_nms(boxes, scores, capacity, sigma, spec)?
        }
        _ => hard_nms(boxes, scores, capacity, spec)?,
    };

    let length = ResultLength {
        count: raw.count,
        capacity,
        padded_length: spec.pad_to_max_output_size.then_some(spec.max_output_size),
        kernel_pads,
    };
    let indices = length.apply(raw.indices)?;
    let mut scores = None;
    if spec.with_scores {
        scores = Some(length.apply(raw.scores)?);
    }
    Ok(Selected {
        indices,
        scores,
        count: raw.count,
    })
}

/// What the kernel gives: vectors of its full capacity, of which `count` elements are valid.
struct KernelResults<'a> {
    indices: Val<'a>,
    scores: Val<'a>,
    count: Val<'a>,
}

/// How the kernel's vectors get the length that the caller asked for.
struct ResultLength<'a> {
    count: Val<'a>,
    capacity: Val<'a>,
    padded_length: Option<Val<'a>>,
    /// Whether the capacity already is the padded length.
    kernel_pads: bool,
}

impl<'a> ResultLength<'a> {
    fn apply(&self, vector: Val<'a>) -> Result<Val<'a>> {
        let Some(padded_length) = self.padded_length else {
            return vector.narrow(0, 0, self.count);
        };
        let valid = vector.when(self.capacity.iota().less(self.count), 0);
        if self.kernel_pads {
            return Ok(valid);
        }
        let padded = valid.pad_axis(0, vector.cx.int(0), padded_length - self.capacity, 0.0)?;
        let dim = match padded_length.uniform() {
            Some(length) => Dim::Known(length as usize),
            None => Dim::DYNAMIC,
        };
        Ok(padded.refined(&vec![dim].into()))
    }
}

fn hard_nms<'a>(
    boxes: Val<'a>,
    scores: Val<'a>,
    capacity: Val<'a>,
    spec: &NmsSpec<'a>,
) -> Result<KernelResults<'a>> {
    // The boxes are sorted stably, and the kernel gets their ranks as scores, so it sees no ties.
    let box_count = scores.size(0);
    let order = top_k(scores, box_count)?.indices;
    let ranks = (box_count - box_count.iota()).to_f32();
    let is_too_low = scores.less_equal(spec.score_threshold);
    let rank_threshold = is_too_low.count_true(0).to_f32();

    let sorted = boxes.gather(order, 0);
    let sorted = separate_boxes(sorted, spec.iou_threshold.greater_equal(1.0))?;
    let iou_threshold = next_above(spec.iou_threshold);
    let operands = [sorted, ranks, capacity, iou_threshold, rank_threshold];
    let results = boxes.cx.emit(Op::NonMaxSuppressionV4, &operands)?;
    let indices = order.gather(results[0], 0);
    Ok(KernelResults {
        indices,
        scores: scores.gather(indices, 0),
        count: results[1],
    })
}

fn soft_nms<'a>(
    boxes: Val<'a>,
    scores: Val<'a>,
    capacity: Val<'a>,
    sigma: Val<'a>,
    spec: &NmsSpec<'a>,
) -> Result<KernelResults<'a>> {
    // The IoU threshold applies only if sigma turns out not to be positive.
    let is_hard = sigma.less_equal(0.0);
    let boxes = separate_boxes(boxes, is_hard & spec.iou_threshold.greater_equal(1.0))?;
    let iou_threshold = next_above(spec.iou_threshold).when(is_hard, 1.0);
    let operands = [
        boxes,
        scores,
        capacity,
        iou_threshold,
        spec.score_threshold,
        sigma,
    ];
    let results = boxes.cx.emit(Op::NonMaxSuppressionV5, &operands)?;
    Ok(KernelResults {
        indices: results[0],
        scores: results[1],
        count: results[2],
    })
}

#[derive(Clone, Copy)]
pub struct MulticlassNmsSpec<'a> {
    pub max_per_class: Val<'a>,
    /// The length that each image's results are padded to.
    pub max_total: Val<'a>,
    pub iou_threshold: Val<'a>,
    pub score_threshold: Val<'a>,
    /// Whether that length is at most `max_per_class` times the number of classes.
    pub pad_per_class: bool,
    /// Whether coordinates are clamped to the range from 0 to 1.
    pub clip_boxes: bool,
}

impl<'a> MulticlassNmsSpec<'a> {
    fn padded_length(&self, class_count: usize) -> Val<'a> {
        if self.pad_per_class {
            return self.max_total.min(self.max_per_class * class_count);
        }
        self.max_total
    }
}

/// The best boxes of one image or of each image, padded with zeros.
pub struct Detections<'a> {
    pub boxes: Val<'a>,
    pub scores: Val<'a>,
    /// As floats.
    pub classes: Val<'a>,
    pub count: Val<'a>,
}

/// Zeros in the shapes that [`multiclass_nms`] gives. The number of images may be dynamic.
pub fn no_detections<'a>(scores: Val<'a>, spec: &MulticlassNmsSpec<'a>) -> Result<Detections<'a>> {
    let cx = scores.cx;
    let images = scores.size(0);
    let length = spec.padded_length(scores.static_size(2, "scores")?);
    let zeros = fill(cx.vector(&[images, length]), cx.float(0.0));
    Ok(Detections {
        boxes: fill(cx.vector(&[images, length, cx.int(4)]), cx.float(0.0)),
        scores: zeros,
        classes: zeros,
        count: fill(images, cx.int(0)),
    })
}

/// Suppresses within each class of each image, and keeps each image's best boxes of all classes.
///
/// `scores` is `[images, boxes, classes]`. `boxes` is `[images, boxes, classes, 4]`, or has size 1
/// in its third axis if the classes share their boxes.
pub fn multiclass_nms<'a>(
    boxes: Val<'a>,
    scores: Val<'a>,
    spec: &MulticlassNmsSpec<'a>,
) -> Result<Detections<'a>> {
    let cx = boxes.cx;
    let image_count = scores.static_size(0, "scores")?;
    let class_count = scores.static_size(2, "scores")?;
    ensure!(
        (1..=MAX_UNROLLED_STEPS).contains(&image_count.saturating_mul(class_count)),
        "its images times its classes must be 1 to {MAX_UNROLLED_STEPS}"
    );
    let boxes = boxes.unstack(0, image_count)?;
    let scores = scores.transpose(&[0, 2, 1]).unstack(0, image_count)?;
    let mut images = Vec::new();
    for (boxes, scores) in boxes.into_iter().zip(scores) {
        images.push(detect_in_image(boxes, scores, class_count, spec)?);
    }
    Ok(Detections {
        boxes: stack(cx, images.iter().map(|image| image.boxes)),
        scores: stack(cx, images.iter().map(|image| image.scores)),
        classes: stack(cx, images.iter().map(|image| image.classes)),
        count: stack(cx, images.iter().map(|image| image.count)),
    })
}

fn stack<'a>(cx: Cx<'a>, parts: impl Iterator<Item = Val<'a>>) -> Val<'a> {
    cx.stack(&Vec::from_iter(parts), 0)
}

/// `scores` has a row for each class.
fn detect_in_image<'a>(
    boxes: Val<'a>,
    scores: Val<'a>,
    class_count: usize,
    spec: &MulticlassNmsSpec<'a>,
) -> Result<Detections<'a>> {
    let length = spec.padded_length(class_count);
    let per_class = spec.max_per_class.min(length).min(scores.size(1));
    let selected = select_in_each_class(boxes, scores, class_count, per_class, spec)?;

    // The survivors of all classes compete by score. Unused places get the lowest score.
    let is_used = per_class.iota().less(selected.count.expand_dims(1));
    let indices = selected.indices.when(is_used, 0);
    let candidates = scores.gather_in_rows(indices);
    let candidates = candidates.when(is_used, f32::MIN).flatten();
    let taken = length.min(candidates.size(0));
    let best = top_k(candidates, taken)?;
    let count = selected.count.reduce(Reduce::Sum, &[0]).min(taken);
    let classes = best.indices / per_class;

    let box_indices = indices.flatten().gather(best.indices, 0);
    let rows = box_indices * boxes.size(1) + classes.min(boxes.size(1) - 1);
    let mut corners = boxes.reshape(&[-1, 4]).gather(rows, 0);
    if spec.clip_boxes {
        corners = corners.clamp(0.0, 1.0);
    }
    Ok(Detections {
        boxes: pad_rows(corners, count, taken, length)?,
        scores: pad_rows(best.values, count, taken, length)?,
        classes: pad_rows(classes.to_f32(), count, taken, length)?,
        count,
    })
}

/// Keeps the first `valid` of the `rows` rows of `x`, and fills up with zeros to `length` rows.
fn pad_rows<'a>(x: Val<'a>, valid: Val<'a>, rows: Val<'a>, length: Val<'a>) -> Result<Val<'a>> {
    let masked = x.when(x.indices_along(0)?.less(valid), 0.0);
    masked.pad_axis(0, x.cx.int(0), length - rows, 0.0)
}

/// For each class, a row of `capacity` indices and the count of those that are valid.
fn select_in_each_class<'a>(
    boxes: Val<'a>,
    scores: Val<'a>,
    class_count: usize,
    capacity: Val<'a>,
    spec: &MulticlassNmsSpec<'a>,
) -> Result<Selected<'a>> {
    let cx = boxes.cx;
    let set_count = boxes.static_size(1, "boxes")?;
    ensure!(
        set_count == 1 || set_count == class_count,
        "it has {set_count} sets of boxes for {class_count} classes"
    );
    let mut box_sets = Vec::new();
    for set in boxes.unstack(1, set_count)? {
        box_sets.push(separate_boxes(set, spec.iou_threshold.greater_equal(1.0))?);
    }
    let iou_threshold = next_above(spec.iou_threshold);

    let mut indices = Vec::new();
    let mut counts = Vec::new();
    for (class, scores) in scores.unstack(0, class_count)?.into_iter().enumerate() {
        let boxes = box_sets[class % set_count];
        let operands = [boxes, scores, capacity, iou_threshold, spec.score_threshold];
        let results = cx.emit(Op::NonMaxSuppressionV4, &operands)?;
        indices.push(results[0]);
        counts.push(results[1]);
    }
    Ok(Selected {
        indices: cx.stack(&indices, 0),
        scores: None,
        count: cx.stack(&counts, 0),
    })
}

/// The next float above a threshold, but at most 1 so that every box still suppresses itself.
fn next_above(threshold: Val) -> Val {
    // This is between a half and one and a half units in the last place, so the sum rounds to one.
    let increment = threshold * (f32::EPSILON * 0.625);
    (threshold + increment).clamp(f32::MIN_POSITIVE, 1.0)
}

/// Replaces each box without area, or every box if `all` is true, by one that overlaps only itself.
fn separate_boxes<'a>(boxes: Val<'a>, all: Val<'a>) -> Result<Val<'a>> {
    let cx = boxes.cx;
    let sides = boxes.split(1, 4)?;
    let area = (sides[2] - sides[0]) * (sides[3] - sides[1]);
    let mut is_replaced = area.equal(0.0);
    if all.uniform() != Some(0.0) {
        is_replaced = is_replaced | all;
    }

    // The replacements are thin strips, side by side, below all the other boxes.
    let count = boxes.size(0);
    let lowest_edge = boxes.abs().reduce_all(Reduce::Max).max(1.0);
    let index = count.iota().to_f32().expand_dims(1);
    let strips = index * box_constant(cx, [0.0, 1.0, 0.0, 1.0]);
    let horizontal = (strips + box_constant(cx, [0.0, 0.0, 0.0, 1.0])) / count.to_f32();
    let vertical = lowest_edge * box_constant(cx, [1.0, 0.0, 1.25, 0.0]);
    Ok((horizontal + vertical).when(is_replaced, boxes))
}

fn box_constant(cx: Cx, sides: [f64; 4]) -> Val {
    cx.matrix([1, 4], |_, side| sides[side])
}
