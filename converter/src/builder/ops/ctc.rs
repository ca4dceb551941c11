//! Greedy decoding for connectionist temporal classification (CTC; Graves et al., 2006).
//!
//! It takes the best class of each step, merges repeats, and drops the blanks. So with the blank
//! `-`, the steps `a a - a b b` give `a a b`.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op};

use super::reduction::{ScanSpec, arg_max, cumsum};
use super::sparse::Sparse;
use crate::builder::Result;
use crate::builder::expr::Val;

#[derive(Clone, Copy, Debug)]
pub struct GreedySpec {
    /// The class of the blank, which is counted from the end if it is negative.
    pub blank: i32,
    pub merge_repeats: bool,
}

pub struct Decoded<'a> {
    /// A row of int64 classes for each sequence.
    pub labels: Sparse<'a>,
    /// The sum of the best score of each step: `[batch, 1]`.
    pub score: Val<'a>,
}

/// `scores` is `[steps, batch, classes]`, and `lengths` has the number of steps of each sequence.
pub fn greedy_decode<'a>(
    scores: Val<'a>,
    lengths: Val<'a>,
    spec: GreedySpec,
) -> Result<Decoded<'a>> {
    let cx = scores.cx;
    let best = arg_max(scores, cx.int(2), DType::I32).transpose(&[1, 0]);
    let is_step = best.indices_along(1)?.less(lengths.to_i32().expand_dims(1));
    let mut blank = cx.int(spec.blank);
    if spec.blank < 0 {
        blank = blank + scores.size(2);
    }
    let mut is_kept = is_step & best.not_equal(blank);
    if spec.merge_repeats {
        is_kept = is_kept & is_new_label(best)?;
    }
    let labels = pack_labels(best, is_kept);

    let best_scores = scores.reduce(Reduce::Max, &[2]).transpose(&[1, 0]);
    let counted = best_scores.when(is_step, 0);
    let score = counted.reduce_with(Reduce::Sum, &[1], true);
    Ok(Decoded { labels, score })
}

/// Whether each label of a row differs from the one before it.
pub fn is_new_label(labels: Val) -> Result<Val> {
    let shifted = labels.pad_axis(1, labels.cx.int(1), labels.cx.int(0), -1)?;
    Ok(labels.not_equal(shifted.narrow(1, 0, labels.size(1))?))
}

/// Moves the labels that are kept to the start of their row, and lists them as int64.
pub fn pack_labels<'a>(labels: Val<'a>, is_kept: Val<'a>) -> Sparse<'a> {
    let cx = labels.cx;
    // A label's place in its row is the number of labels before it.
    let before = ScanSpec {
        exclusive: true,
        reverse: false,
    };
    let places = cumsum(is_kept.to_i32(), cx.int(1), before);
    let kept = is_kept.flatten().unary(Op::Where).flatten().to_i32();
    let coordinates = [
        kept / labels.size(1).max(1),
        places.flatten().gather(kept, 0),
    ];
    let longest = is_kept.count_true(1).reduce(Reduce::Max, &[0]).max(0);
    Sparse {
        indices: cx.stack(&coordinates, 1).cast(DType::I64),
        values: labels.flatten().gather(kept, 0).cast(DType::I64),
        shape: cx.vector(&[labels.size(0), longest]).cast(DType::I64),
    }
}
