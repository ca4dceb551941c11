//! The delegate's rules for the operators that move data.

use std::collections::HashSet;

use super::layout::{self, CHANNEL_GROUP};
use super::{
    MAX_RANK, Verdict, computes_if, is_computed, is_constant, is_float16_weights, result_sizes,
    sizes, takes_if,
};
use crate::Op;
use crate::contract::Site;
use crate::op::SliceMasks;
use crate::shape::resolve_axis;

const FLOAT16_TABLE: &str = "its table is stored as float16";

pub fn gather(site: Site, batch_dims: i32) -> Verdict {
    takes_if(sizes(site, 1).len() == 1, "its indices are no vector")?;
    takes_if(
        !site.data().has_several_scales(),
        "its table has several scales",
    )?;
    takes_if(!has_float16_table(site, 0), FLOAT16_TABLE)?;
    computes_if(batch_dims == 0, "batch dimensions")
}

fn has_float16_table(site: Site, operand: usize) -> bool {
    site.producer(operand).is_some_and(is_float16_weights)
}

pub fn lookup(site: Site) -> Verdict {
    takes_if(!has_float16_table(site, 1), FLOAT16_TABLE)?;
    computes_if(!site.weights().is_blockwise(), "a blockwise table")?;
    computes_if(
        is_constant(site, 1) && sizes(site, 1).len() == 2,
        "a table that is no constant matrix",
    )
}

pub fn one_hot(site: Site, axis: i32) -> Verdict {
    takes_if(axis == -1, "its axis is not -1")?;
    let has_simple_indices = matches!(sizes(site, 0)[..], [_] | [_, _] | [1, 1, _]);
    computes_if(has_simple_indices, "indices that are no vector or matrix")?;
    computes_if(
        is_constant(site, 2) && is_constant(site, 3),
        "computed values",
    )
}

pub fn strided_slice(site: Site, masks: SliceMasks) -> Verdict {
    takes_if(
        masks.ellipsis == 0 && masks.new_axis == 0 && masks.shrink == 0 && !masks.offset,
        "it adds, drops or skips axes",
    )?;
    let input = sizes(site, 0);
    let ends = site.ints(2).unwrap_or_default();
    let steps = site.ints(3).unwrap_or_default();
    takes_if(ends.len() == input.len(), "it does not name every axis")?;
    takes_if(steps.iter().all(|&step| step > 0), "it steps backwards")?;
    let begins = site.ints(1).unwrap_or_default();
    for (axis, &size) in input.iter().enumerate() {
        let range = -(size as i64)..=size as i64;
        let bounds = [begins.get(axis), ends.get(axis)];
        for (bound, is_open) in bounds.into_iter().zip(masks.open_ends(axis)) {
            let is_within = bound.is_some_and(|bound| range.contains(bound));
            takes_if(is_open || is_within, "a bound lies beyond its axis")?;
        }
    }
    Ok(())
}

pub fn update_slice(site: Site) -> Verdict {
    takes_if(is_computed(site, 2), "its position is a constant")?;
    computes_if(false, "under 4 axes, or a position that has to be clamped")
}

pub fn pad(site: Site) -> Verdict {
    let rank = sizes(site, 0).len();
    takes_if(rank >= 3, "it has under 3 axes")?;
    takes_if(!is_computed(site, 2), "its value is computed")?;
    takes_if(
        *site.op() != Op::MirrorPad { symmetric: true },
        "it repeats the edge",
    )?;
    let data = site.data();
    computes_if(
        data.dtype.is_float() || data.quant.is_some(),
        "integers and booleans",
    )?;
    let is_single = sizes(site, 0)[0] == 1;
    let amounts = site.ints(1).unwrap_or_default();
    let pads_batch = !amounts.starts_with(&[0, 0]);
    computes_if(!is_single || !pads_batch, "padding a batch of 1")?;
    // The delegate adds one element to the batch of a tensor with 3 axes.
    computes_if(rank == MAX_RANK || is_single, "3 axes with a batch")
}

pub fn transpose(site: Site) -> Verdict {
    let order = site.ints(1).unwrap_or_default();
    takes_if(order.len() > 1, "it has under 2 axes")?;
    computes_if(order.iter().all(|&axis| axis >= 0), "negative axes")
}

pub fn reverse(site: Site) -> Verdict {
    let input = sizes(site, 0);
    let [_, _, _, channels] = layout::of_tensor(&input);
    let axes = site.ints(1).unwrap_or_default();
    let is_on_channels = axes
        .iter()
        .any(|&axis| layout::is_channel_axis(axis, input.len()));
    computes_if(
        !is_on_channels || channels < CHANNEL_GROUP || channels.is_multiple_of(CHANNEL_GROUP),
        "a last axis whose size is no multiple of 4",
    )
}

/// Only the operands that have to be reshaped for their place in the result are copied.
pub fn pack(site: Site, axis: i32) -> Verdict {
    let mut part = result_sizes(site);
    if let Ok(axis) = resolve_axis(axis.into(), part.len()) {
        part[axis] = 1;
    }
    let is_copied = layout::of_tensor(&part) != layout::of_tensor(&sizes(site, 0));
    let mut seen = HashSet::new();
    let mut operands = site.node.operands();
    let are_distinct =
        operands.all(|(operand, value)| is_constant(site, operand) || seen.insert(value));
    computes_if(is_copied || are_distinct, "one tensor in two places")
}

pub fn shuffle(site: Site, block: usize) -> Verdict {
    takes_if(block > 1, "its block size is 1")?;
    computes_if(sizes(site, 0).first() == Some(&1), "a batch of over 1")
}
