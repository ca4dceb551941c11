//! How the delegate lays a tensor out as batch, height, width and channels (BHWC).
//!
//! The first axis is always the batch, so `[a, b]` becomes `[a, 1, 1, b]`. That is not how
//! broadcasting aligns axes, which is the cause of most of the delegate's wrong results.

use super::MAX_RANK;

/// The channels are stored in groups of this many, and the last group is filled up with zeros.
pub const CHANNEL_GROUP: usize = 4;

pub type Bhwc = [usize; MAX_RANK];

/// The layout of a computed tensor.
pub fn of_tensor(sizes: &[usize]) -> Bhwc {
    let Some((&batch, rest)) = sizes.split_first() else {
        return [1; MAX_RANK];
    };
    let mut layout = right_aligned(rest);
    layout[0] = batch;
    layout
}

/// The sizes after leading ones. This is the layout of an elementwise operator's float constant.
pub fn right_aligned(sizes: &[usize]) -> Bhwc {
    let mut layout = [1; MAX_RANK];
    for (slot, &size) in layout.iter_mut().rev().zip(sizes.iter().rev()) {
        *slot = size;
    }
    layout
}

/// The layout that an operand needs, to be broadcast rightly to a result of this rank.
pub fn for_broadcast(sizes: &[usize], result_rank: usize) -> Bhwc {
    of_tensor(&right_aligned(sizes)[MAX_RANK - result_rank..])
}

/// Whether an axis, which may count from the end, holds the channels of a tensor of this rank.
pub fn is_channel_axis(axis: i64, rank: usize) -> bool {
    rank > 1 && (axis == -1 || axis == rank as i64 - 1)
}
