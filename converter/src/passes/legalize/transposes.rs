//! Lowers the rank of a TRANSPOSE.

use tflc_ir::Node;
use tflc_ir::shape::product;

use super::legalizer::{Legalizer, Replacement};
use crate::passes::canonicalize::transposes::MinimalTranspose;

fn minimal_form(ctx: &Legalizer, node: &Node) -> Option<MinimalTranspose> {
    let dims = ctx.dims(node.inputs[0])?;
    let order = ctx.listed_axes(node.inputs[0], node.inputs[1])?;
    Some(MinimalTranspose::new(&dims, order))
}

pub fn merge_axes(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let minimal = minimal_form(ctx, node)?;
    let x = ctx.reshape(node.inputs[0], minimal.input_dims)?;
    let transposed = ctx.transpose(x, &minimal.order)?;
    ctx.reshape_to_result(transposed, node)
}

/// Brings one axis after another to its place, as selection sort does, by transposes of rank 4.
pub fn one_axis_at_a_time(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let minimal = minimal_form(ctx, node)?;
    let mut x = node.inputs[0];
    let mut current_dims = minimal.input_dims;
    let mut current_order: Vec<usize> = (0..current_dims.len()).collect();
    for (to, axis) in minimal.order.into_iter().enumerate() {
        let from = current_order.iter().position(|&other| other == axis)?;
        if from == to {
            continue;
        }
        // Swapping the two middle groups moves the axis in front of those that it has to pass.
        let groups = [
            &current_dims[..to],
            &current_dims[to..from],
            &current_dims[from..=from],
            &current_dims[from + 1..],
        ];
        x = ctx.reshape(x, groups.map(product))?;
        x = ctx.transpose(x, &[0, 2, 1, 3])?;
        current_dims[to..=from].rotate_right(1);
        current_order[to..=from].rotate_right(1);
    }
    ctx.reshape_to_result(x, node)
}
