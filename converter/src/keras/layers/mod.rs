//! Lowers Keras's layers. Each file has a table of [`Lowering`]s, by the name of the class.

pub mod activation;
mod attention;
pub mod audio;
mod bidirectional;
mod cells;
mod clahe;
pub mod convolution;
pub mod dense;
pub mod features;
pub mod images;
mod locally_connected;
mod lookup;
mod merging;
mod multi_head;
pub mod normalization;
pub mod pooling;
mod quantized;
mod recurrent;
mod regularization;
pub mod reshaping;
mod scan;
mod stateful;
mod wrappers;

use super::lowering::Lowering;

pub const TABLES: &[&[Lowering]] = &[
    activation::TABLE,
    attention::TABLE,
    audio::TABLE,
    bidirectional::TABLE,
    clahe::TABLE,
    convolution::TABLE,
    dense::TABLE,
    features::TABLE,
    images::TABLE,
    locally_connected::TABLE,
    lookup::TABLE,
    merging::TABLE,
    multi_head::TABLE,
    normalization::TABLE,
    pooling::TABLE,
    recurrent::TABLE,
    regularization::TABLE,
    reshaping::TABLE,
    wrappers::TABLE,
];
