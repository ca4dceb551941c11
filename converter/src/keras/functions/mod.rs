//! Lowers the functions that a functional model records in place of layers.
//!
//! A row names the same function in up to three forms:
//!
//! | Name | From | Settings |
//! |---|---|---|
//! | `ops.Sum` | `keras.ops` in Keras 3 | The operation's config |
//! | `tf.reduce_sum` | `TFOpLambda` in TensorFlow 2.4 and later | Keyword arguments |
//! | `tf.Sum` | `TensorFlowOpLayer` in TensorFlow 1.14 to 2.3 | Constant operands, and attributes |

mod arrays;
mod counting;
mod ctc;
mod divisors;
mod elementwise;
mod filters;
mod images;
mod indexing;
mod losses;
mod matrices;
mod movement;
mod neural;
mod numbers;
mod overlaps;
mod ranges;
mod rearrange;
mod reductions;
mod statistics;
mod warps;

use super::lowering::Lowering;

pub const TABLES: &[&[Lowering]] = &[
    arrays::TABLE,
    counting::TABLE,
    ctc::TABLE,
    divisors::TABLE,
    elementwise::TABLE,
    filters::TABLE,
    images::TABLE,
    indexing::TABLE,
    losses::TABLE,
    matrices::TABLE,
    movement::TABLE,
    neural::TABLE,
    numbers::TABLE,
    overlaps::TABLE,
    ranges::TABLE,
    rearrange::TABLE,
    reductions::TABLE,
    statistics::TABLE,
    warps::TABLE,
];
