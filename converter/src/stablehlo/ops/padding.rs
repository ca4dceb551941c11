//! Padding in its general form, which can also crop, and put elements between those of a tensor.

use tflc_ir::ensure;

use super::Lower::Move;
use super::{Lowering, Node, Operand, row};
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};

pub const TABLE: &[Lowering] = &[
    row("pad", Move(static_pad)),
    row("dynamic_pad", Move(computed_pad)),
];

/// The padding of one axis.
#[derive(Clone, Copy)]
pub struct AxisPadding<'a> {
    /// A negative amount removes elements.
    pub edges: Margin<Val<'a>>,
    /// How many elements go between every two.
    pub interior: usize,
}

fn static_pad<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let rank = node.input(0).rank()?;
    let before = node.list("edge_padding_low", rank)?;
    let after = node.list("edge_padding_high", rank)?;
    pad_node(node, &before, &after, &node.list("interior_padding", rank)?)
}

fn computed_pad<'a>(node: &Node<'a>) -> Result<Operand<'a>> {
    let rank = node.input(0).rank()?;
    let before = node.input_list(2, rank)?;
    let after = node.input_list(3, rank)?;
    pad_node(node, &before, &after, &node.input_list(4, rank)?)
}

fn pad_node<'a>(
    node: &Node<'a>,
    before: &[Val<'a>],
    after: &[Val<'a>],
    interior: &[Val<'a>],
) -> Result<Operand<'a>> {
    let mut paddings = Vec::new();
    for ((&before, &after), interior) in before.iter().zip(after).zip(interior) {
        let interior = interior.int("interior padding")?;
        ensure!(interior >= 0, "its interior padding is negative");
        paddings.push(AxisPadding {
            edges: Margin { before, after },
            interior: interior as usize,
        });
    }
    let [x, fill] = node.inputs();
    Ok(pad(x, 0, &paddings, fill)?.into())
}

/// Pads consecutive axes, from `first_axis` on.
pub fn pad<'a>(
    mut x: Val<'a>,
    first_axis: usize,
    paddings: &[AxisPadding<'a>],
    fill: Val<'a>,
) -> Result<Val<'a>> {
    let mut edges = Vec::new();
    for (axis, padding) in (first_axis..).zip(paddings) {
        let mut margin = padding.edges;
        if padding.interior > 0 && x.shape().size(axis as i64).is_none_or(|size| size > 1) {
            x = spread(x, axis, padding.interior, fill)?;
            margin.after = margin.after - padding.interior;
        }
        edges.push(margin);
    }
    pad_or_crop(x, first_axis, &edges, fill)
}

/// Puts `gap` elements after each element along an axis, the last one included.
fn spread<'a>(x: Val<'a>, axis: usize, gap: usize, fill: Val<'a>) -> Result<Val<'a>> {
    let axis = x.axis(axis as i64)?;
    let mut sizes = x.sizes()?;
    sizes[axis] = sizes[axis] * (gap + 1);
    let separated = x.expand_dims(axis as i32 + 1);
    let spaced = separated.pad_axis(axis + 1, x.cx.int(0), x.cx.size(gap), fill)?;
    Ok(spaced.reshape_to(&sizes))
}

/// Adds the positive margins, and then removes the negative ones.
pub fn pad_or_crop<'a>(
    x: Val<'a>,
    first_axis: usize,
    margins: &[Margin<Val<'a>>],
    fill: Val<'a>,
) -> Result<Val<'a>> {
    let cx = x.cx;
    let rank = x.rank()?;
    ensure!(first_axis + margins.len() <= rank, "it pads too many axes");
    if margins.is_empty() {
        return Ok(x);
    }
    let mut added = Vec::new();
    let mut starts = vec![cx.int(0); rank];
    let mut sizes = vec![cx.int(-1); rank];
    for (axis, margin) in (first_axis..).zip(margins) {
        added.push(Margin {
            before: margin.before.max(0),
            after: margin.after.max(0),
        });
        starts[axis] = (margin.before * -1).max(0);
        if margin.after.uniform().is_none_or(|after| after < 0.0) {
            sizes[axis] = x.size(axis as i32) + margin.before + margin.after;
        }
    }
    let padded = x.pad_axes(first_axis, &added, fill)?;
    Ok(padded.slice(cx.vector(&starts), cx.vector(&sizes)))
}
