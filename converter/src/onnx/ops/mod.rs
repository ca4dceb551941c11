//! Lowers the ONNX operators that take and give plain tensors.
//!
//! Each file here has a table of [`Lowering`]s. A lowering reads a node's operands and attributes
//! by the meaning that they have in its opset. A node with an operand or an attribute that its
//! lowering did not read is refused.

pub(super) mod activations;
mod arithmetic;
mod attention;
mod attributes;
pub(super) mod contraction;
pub(super) mod convolution;
mod deformable;
mod fused;
mod fused_attention;
mod images;
mod indexing;
mod integers;
mod logic;
pub(super) mod lowering;
mod movement;
mod node;
mod normalization;
mod padding;
pub(super) mod pooling;
pub(super) mod recurrent;
mod reductions;
mod resize;
mod shapes;
mod signals;
#[cfg(test)]
mod tests;
pub(super) mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use attributes::{Attribute, Attributes};
pub use integers::{saturate_to_int32, to_int32, wrap_negative};
use lowering::Lowering;
pub use movement::{move_axis, split_to_sequence};
pub use node::{Node, NodeFacts, Operands};

use crate::frontend::Family;

const FAMILIES: &[Family<Lowering>] = &[
    Family {
        title: "Layers",
        tables: &[
            convolution::TABLE,
            deformable::TABLE,
            contraction::TABLE,
            pooling::TABLE,
        ],
    },
    Family {
        title: "Normalization",
        tables: &[normalization::TABLE],
    },
    Family {
        title: "Activations",
        tables: &[activations::TABLE],
    },
    Family {
        title: "Arithmetic and logic",
        tables: &[arithmetic::TABLE, logic::TABLE],
    },
    Family {
        title: "Reductions",
        tables: &[reductions::TABLE],
    },
    Family {
        title: "Shapes",
        tables: &[shapes::TABLE],
    },
    Family {
        title: "Data movement",
        tables: &[movement::TABLE, padding::TABLE, indexing::TABLE],
    },
    Family {
        title: "Images",
        tables: &[resize::TABLE, images::TABLE],
    },
    Family {
        title: "Signals",
        tables: &[signals::TABLE],
    },
    Family {
        title: "Attention",
        tables: &[attention::TABLE],
    },
    Family {
        title: "ONNX Runtime's fusions",
        tables: &[fused::TABLE, fused_attention::TABLE],
    },
];

/// The operators that have a lowering, grouped by it.
pub fn lowered_operators() -> Vec<Vec<&'static str>> {
    let lowerings = FAMILIES.iter().flat_map(Family::lowerings);
    lowerings
        .map(|lowering| lowering.operators().collect())
        .collect()
}

/// The lowering of an operator, if it has one.
pub fn lookup(op: &str) -> Option<&'static Lowering> {
    static BY_NAME: LazyLock<HashMap<&str, &Lowering>> = LazyLock::new(|| {
        let mut by_name = HashMap::new();
        for lowering in FAMILIES.iter().flat_map(Family::lowerings) {
            by_name.extend(lowering.operators().map(|name| (name, lowering)));
        }
        by_name
    });
    BY_NAME.get(op).copied()
}
