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
mod elementwise;
mod images;
mod indexing;
mod matrices;
mod movement;
mod neural;
mod numbers;
mod reductions;
mod statistics;

use super::lowering::Lowering;

pub const TABLES: &[&[Lowering]] = &[
    arrays::TABLE,
    elementwise::TABLE,
    images::TABLE,
    indexing::TABLE,
    matrices::TABLE,
    movement::TABLE,
    neural::TABLE,
    numbers::TABLE,
    reductions::TABLE,
    statistics::TABLE,
];
