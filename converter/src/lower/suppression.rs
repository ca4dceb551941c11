//! Non-maximum suppression.
//!
//! LiteRT's kernel differs from TensorFlow's in three ways, which the operators around it make up for. It suppresses
//! at an overlap equal to the threshold. It takes equal scores in any order. And it selects a box again and again
//! unless the box suppresses itself, which one without area never does.

use tflc_ir::Op;
use tflc_ir::op::Reduce;

use super::{Cx, Lowering, Val, many};
use crate::builder::Result;

pub(super) const TABLE: &[Lowering] = &[many(
    "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5",
    "TOPK_V2 and NON_MAX_SUPPRESSION_V4, or NON_MAX_SUPPRESSION_V5 for the soft form",
    suppress,
)];

/// What was selected, in vectors of the greatest allowed length, and how much of them is in use.
struct Selection<'a> {
    indices: Val<'a>,
    scores: Val<'a>,
    count: Val<'a>,
}

fn suppress<'a>(cx: Cx<'a>) -> Result<Vec<Val<'a>>> {
    let [boxes, scores, most] = cx.inputs();
    let overlap = cx.optional_input(3).unwrap_or_else(|| cx.float(cx.attr("iou_threshold", 0.5)));
    let least_score = cx.optional_input(4).unwrap_or_else(|| cx.float(f32::MIN));
    let padded = cx.attr("pad_to_max_output_size", false);
    // Graphs say "no limit" with a huge number, which the kernel would allocate.
    let most = if padded { most } else { most.min(scores.size(0)) };
    let selection = match cx.optional_input(5).filter(|sigma| sigma.uniform() != Some(0.0)) {
        Some(sigma) => soft(boxes, scores, most, [overlap, least_score, sigma])?,
        None => hard(boxes, scores, most, [overlap, least_score])?,
    };
    let used = |all: Val<'a>| match padded {
        true => Ok(all.when(most.iota().less(selection.count), 0)),
        false => all.narrow(0, 0, selection.count),
    };
    let mut results = vec![used(selection.indices)?, selection.count];
    if cx.is("NonMaxSuppressionV5") {
        results.insert(1, used(selection.scores)?);
    }
    Ok(results)
}

/// Sorts the boxes stably, and lets the kernel go by their ranks.
fn hard<'a>(
    boxes: Val<'a>,
    scores: Val<'a>,
    most: Val<'a>,
    [overlap, least_score]: [Val<'a>; 2],
) -> Result<Selection<'a>> {
    let (cx, total) = (boxes.cx, scores.size(0));
    let order = cx.emit(Op::TopK, &[scores, total])?[1];
    let ranks = (total - total.iota()).float();
    let too_low = scores.at_most(least_score).index().reduce(Reduce::Sum, &[0]).float();
    let sorted = set_apart(boxes.gather(order, 0), overlap.at_least(1.0))?;
    let results = cx.emit(Op::NonMaxSuppressionV4, &[sorted, ranks, most, just_above(overlap), too_low])?;
    let indices = order.gather(results[0], 0);
    Ok(Selection { indices, scores: scores.gather(indices, 0), count: results[1] })
}

/// With a positive sigma TensorFlow only lowers scores, whatever the threshold.
fn soft<'a>(
    boxes: Val<'a>,
    scores: Val<'a>,
    most: Val<'a>,
    [overlap, least_score, sigma]: [Val<'a>; 3],
) -> Result<Selection<'a>> {
    let is_hard = sigma.at_most(0.0);
    let (boxes, overlap) = (set_apart(boxes, is_hard & overlap.at_least(1.0))?, just_above(overlap).when(is_hard, 1.0));
    let results = boxes.cx.emit(Op::NonMaxSuppressionV5, &[boxes, scores, most, overlap, least_score, sigma])?;
    Ok(Selection { indices: results[0], scores: results[1], count: results[2] })
}

/// The next float, though never more than the overlap of a box with itself.
fn just_above(overlap: Val) -> Val {
    (overlap + overlap * (f32::EPSILON * 0.625)).clamp(f32::MIN_POSITIVE, 1.0)
}

/// Replaces each box without area, or every box if `all`, by one that overlaps only itself.
fn set_apart<'a>(boxes: Val<'a>, all: Val<'a>) -> Result<Val<'a>> {
    let (cx, sides) = (boxes.cx, boxes.split(1, 4)?);
    let apart = ((sides[2] - sides[0]) * (sides[3] - sides[1])).equal(0.0);
    let apart = if all.uniform() == Some(0.0) { apart } else { apart | all };
    // Thin strips, side by side, below all the other boxes.
    let (count, bottom) = (boxes.size(0), boxes.abs().reduce_all(Reduce::Max).max(1.0));
    let row = |numbers: [f64; 4]| cx.matrix([1, 4], |_, column| numbers[column]);
    let across =
        (count.iota().float().expand(1) * row([0.0, 1.0, 0.0, 1.0]) + row([0.0, 0.0, 0.0, 1.0])) / count.float();
    Ok((across + bottom * row([1.0, 0.0, 1.25, 0.0])).when(apart, boxes))
}
