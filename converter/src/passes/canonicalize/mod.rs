//! Canonicalization: removes operators that do nothing, and gives each computation one form.
//!
//! The fusion patterns then have to know only that form. The results of the model do not change.

pub mod arithmetic;
pub mod qat_weights;
mod repeated_rounding;
pub mod reshapes;
#[cfg(test)]
mod tests;
pub mod transposes;

use tflc_ir::Op;
use tflc_ir::op::{Binary, Compare, Unary};

use super::Pass;
use crate::rewrite::{Rule, rewrite, rewrite_module};

pub const CANONICALIZE: Pass = Pass {
    name: "canonicalize",
    run: |module, _| {
        for graph in &mut module.graphs {
            // A dead user would keep the rules that need a single use from matching.
            graph.prune();
            rewrite(graph, canonical_forms)?;
        }
        Ok(())
    },
};

/// This runs after fusion, because it hides transposes from the rules that cancel them.
pub const TRANSPOSES_TO_RESHAPES: Pass = Pass {
    name: "transposes-to-reshapes",
    run: |module, _| Ok(rewrite_module(module, transposes_to_reshapes)?),
};

pub fn canonical_forms(op: &Op) -> &'static [Rule] {
    match op {
        Op::Binary(Binary::Pow, _) => &[arithmetic::simplify_power],
        Op::Binary(..) => &[arithmetic::remove_identity, arithmetic::remove_broadcast],
        Op::Unary(Unary::Floor) | Op::Compare(Compare::GreaterEqual) => {
            &[arithmetic::remove_inactive_dropout]
        }
        Op::FakeQuant(_) => &[repeated_rounding::remove],
        Op::AddN => &[arithmetic::simplify_add_n],
        Op::Select | Op::SelectV2 => &[arithmetic::resolve_select],
        Op::Reshape => &[reshapes::merge, qat_weights::fold_reshape],
        Op::Squeeze { .. } | Op::ExpandDims | Op::Pack { .. } => &[reshapes::to_reshape],
        Op::Slice => &[reshapes::to_reshape, reshapes::spell_out_sizes],
        Op::StridedSlice(_) | Op::Reduce { .. } => &[reshapes::to_reshape],
        Op::Unpack { count: 1, .. } | Op::Reverse | Op::Gather { .. } => &[reshapes::to_reshape],
        Op::PadV2 => &[reshapes::pad_v2_to_pad],
        Op::Pad | Op::MirrorPad { .. } => &[reshapes::to_reshape],
        Op::Concat { .. } => &[reshapes::remove_empty_operands],
        Op::Transpose => &[transposes::merge, qat_weights::fold_transpose],
        _ => &[],
    }
}

pub fn transposes_to_reshapes(op: &Op) -> &'static [Rule] {
    match op {
        Op::Transpose => &[transposes::to_reshape],
        _ => reshape_merging(op),
    }
}

/// Merges chains of reshapes, and does nothing else.
pub fn reshape_merging(op: &Op) -> &'static [Rule] {
    match op {
        Op::Reshape => &[reshapes::merge],
        _ => &[],
    }
}
