//! Translates TensorFlow's stateless operators.
//!
//! Each file here has a table of [`Lowering`]s. A lowering reads a node's operands and attributes
//! into a spec, and leaves the work to an operation in [`crate::builder::ops`]. A node with an
//! attribute that its lowering did not read is refused, unless that attribute is harmless.

mod arithmetic;
mod attributes;
mod contraction;
mod convolution;
mod diagonals;
mod fake_quant;
mod functions;
mod gradients;
mod harmless;
mod identities;
mod images;
mod indexing;
mod linalg;
mod logic;
mod lowering;
mod movement;
mod node;
mod normalization;
mod optimizers;
mod pooling;
mod quantized;
mod ragged;
mod recurrent;
mod reductions;
mod segments;
mod shapes;
mod signals;
mod sparse;
mod strings;
#[cfg(test)]
mod tests;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use harmless::check_unread;
pub use images::NO_DETECTIONS;
use lowering::Lowering;

use crate::frontend::Family;

const FAMILIES: &[Family<Lowering>] = &[
    Family {
        title: "Identities and replicas",
        tables: &[identities::TABLE],
    },
    Family {
        title: "Layers",
        tables: &[
            convolution::TABLE,
            contraction::TABLE,
            pooling::TABLE,
            normalization::TABLE,
            recurrent::TABLE,
        ],
    },
    Family {
        title: "Activations and functions",
        tables: &[functions::TABLE],
    },
    Family {
        title: "Arithmetic and logic",
        tables: &[arithmetic::TABLE, logic::TABLE],
    },
    Family {
        title: "Reductions",
        tables: &[reductions::TABLE, segments::TABLE],
    },
    Family {
        title: "Shapes and random numbers",
        tables: &[shapes::TABLE],
    },
    Family {
        title: "Data movement",
        tables: &[movement::TABLE, indexing::TABLE, diagonals::TABLE],
    },
    Family {
        title: "Sparse and ragged tensors",
        tables: &[sparse::TABLE, ragged::TABLE],
    },
    Family {
        title: "Linear algebra",
        tables: &[linalg::TABLE],
    },
    Family {
        title: "Training",
        tables: &[gradients::TABLE, optimizers::TABLE],
    },
    Family {
        title: "Images",
        tables: &[images::TABLE],
    },
    Family {
        title: "Signals",
        tables: &[signals::TABLE],
    },
    Family {
        title: "Quantization",
        tables: &[fake_quant::TABLE, quantized::TABLE],
    },
    Family {
        title: "Strings",
        tables: &[strings::TABLE],
    },
];

fn lowerings() -> impl Iterator<Item = &'static Lowering> {
    FAMILIES.iter().flat_map(Family::lowerings)
}

/// The lowering of a TensorFlow operator, if it has one.
pub fn lookup(op: &str) -> Option<&'static Lowering> {
    static BY_NAME: LazyLock<HashMap<&str, &Lowering>> = LazyLock::new(|| {
        let mut by_name = HashMap::new();
        for lowering in lowerings() {
            by_name.extend(lowering.operators().map(|name| (name, lowering)));
        }
        by_name
    });
    BY_NAME.get(op).copied()
}

/// The names of the stateless TensorFlow operators that are converted, grouped by their lowering.
pub fn lowered_operators() -> Vec<Vec<&'static str>> {
    let groups = lowerings().map(|lowering| lowering.operators().collect());
    groups.collect()
}
