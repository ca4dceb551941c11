//! Pads and crops. A negative amount of padding crops.

use tflc_ir::ensure;

use super::Node;
use super::integers::{axis_positions, elements, is_never_negative};
use super::lowering::{Lowering, one};
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::movement::{MirrorMode, mirror_pad};

pub const TABLE: &[Lowering] = &[one("Pad", pad), one("CenterCropPad", center_crop_pad)];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    /// `c b | a b c`
    Reflect,
    /// `a a | a b c`
    Edge,
    /// `b c | a b c`
    Wrap,
}

const MODES: [(&str, Mode); 4] = [
    ("constant", Mode::Constant),
    ("reflect", Mode::Reflect),
    ("edge", Mode::Edge),
    ("wrap", Mode::Wrap),
];

/// Pads the first axes with zeros, or crops them.
pub fn pad_or_crop<'a>(x: Val<'a>, amounts: &[Margin<i64>]) -> Result<Val<'a>> {
    let mut margins = no_margins(x)?;
    for (margin, amount) in margins.iter_mut().zip(amounts) {
        margin.before = margin.before + amount.before;
        margin.after = margin.after + amount.after;
    }
    pad_with(x, &margins, x.scalar(0.0))
}

fn no_margins(x: Val) -> Result<Vec<Margin<Val>>> {
    let zero = x.cx.int(0);
    let none = Margin {
        before: zero,
        after: zero,
    };
    Ok(vec![none; x.rank()?])
}

fn listed_axes(axes: Option<Val>, rank: usize) -> Result<Vec<usize>> {
    match axes {
        Some(axes) => axis_positions(axes, rank),
        None => Ok((0..rank).collect()),
    }
}

fn pad(node: Node) -> Result<Val> {
    let x = node.input(0);
    let mode = node.choice("mode", &MODES)?;
    let amounts = elements(node.ints_or_required_input("pads", 1), "pads")?;
    let fill = node.float_or_input("value", 2).unwrap_or(x.scalar(0.0));
    let axes = listed_axes(node.optional_input(3), x.rank()?)?;
    ensure!(
        amounts.len() == 2 * axes.len(),
        "it needs two pads for each axis"
    );
    let mut margins = no_margins(x)?;
    for (item, &axis) in axes.iter().enumerate() {
        margins[axis].before = amounts[item];
        margins[axis].after = amounts[axes.len() + item];
    }

    if mode == Mode::Constant {
        return pad_with(x, &margins, fill.cast(x.dtype()));
    }
    let x = crop(x, &margins);
    let margins = without_crops(&margins);
    if let Some(mirror_mode) = as_mirror(x, &margins, mode) {
        let amounts = margins.iter().flat_map(|one| [one.before, one.after]);
        let paddings = node.cx.vector(&Vec::from_iter(amounts)).reshape(&[-1, 2]);
        return Ok(mirror_pad(x, paddings, mirror_mode));
    }
    let mut y = x;
    for (axis, &margin) in (0..).zip(&margins) {
        if (margin.before + margin.after).uniform() != Some(0.0) {
            y = y.gather(source_indices(x.size(axis), margin, mode), axis);
        }
    }
    Ok(y)
}

/// The crop comes second, because it may reach into the padding at the other end.
fn pad_with<'a>(x: Val<'a>, margins: &[Margin<Val<'a>>], fill: Val<'a>) -> Result<Val<'a>> {
    Ok(crop(x.pad_axes(0, &without_crops(margins), fill)?, margins))
}

fn without_crops<'a>(margins: &[Margin<Val<'a>>]) -> Vec<Margin<Val<'a>>> {
    let mut margins = margins.to_vec();
    for margin in margins.iter_mut().filter(|margin| may_crop(margin)) {
        margin.before = margin.before.max(0);
        margin.after = margin.after.max(0);
    }
    margins
}

fn may_crop(margin: &Margin<Val>) -> bool {
    !is_never_negative(margin.before) || !is_never_negative(margin.after)
}

/// Applies the negative margins.
fn crop<'a>(x: Val<'a>, margins: &[Margin<Val<'a>>]) -> Val<'a> {
    if !margins.iter().any(may_crop) {
        return x;
    }
    let mut begin = vec![x.cx.int(0); margins.len()];
    let mut sizes = vec![x.cx.int(-1); margins.len()];
    for (axis, margin) in margins.iter().enumerate() {
        if may_crop(margin) {
            begin[axis] = (-margin.before).max(0);
            sizes[axis] = x.size(axis as i32) - begin[axis] + margin.after.min(0);
        }
    }
    x.slice(x.cx.vector(&begin), x.cx.vector(&sizes))
}

/// MIRROR_PAD reflects only once, and repeats an edge only once.
fn as_mirror(x: Val, margins: &[Margin<Val>], mode: Mode) -> Option<MirrorMode> {
    for (axis, margin) in (0..).zip(margins) {
        let widest = margin.before.max(margin.after).uniform();
        let fits = match (mode, widest, x.shape().size(axis)) {
            (Mode::Reflect, Some(widest), Some(size)) => widest < size as f64,
            (Mode::Reflect, ..) => true,
            (Mode::Edge, Some(widest), _) => widest <= 1.0,
            _ => false,
        };
        if !fits {
            return None;
        }
    }
    Some(match mode {
        Mode::Reflect => MirrorMode::Reflect,
        _ => MirrorMode::Symmetric,
    })
}

/// For each element of a padded axis, the element of the input that it copies.
fn source_indices<'a>(size: Val<'a>, margin: Margin<Val<'a>>, mode: Mode) -> Val<'a> {
    let positions = (size + margin.before + margin.after).iota() - margin.before;
    let last = size - 1;
    match mode {
        Mode::Wrap => positions.floor_mod(size),
        Mode::Reflect => last - (positions.floor_mod((last * 2).max(1)) - last).abs(),
        _ => positions.clamp(0, last),
    }
}

/// An odd element is added or removed at the end.
fn center_crop_pad(node: Node) -> Result<Val> {
    let [x, shape] = node.inputs();
    let axes = listed_axes(node.ints_or_input("axes", 2), x.rank()?)?;
    let sizes = elements(shape, "shape")?;
    ensure!(sizes.len() == axes.len(), "it needs a size for each axis");
    let mut margins = no_margins(x)?;
    for (axis, size) in axes.into_iter().zip(sizes) {
        let total = size - x.size(axis as i32);
        margins[axis].before = total / 2;
        margins[axis].after = total - total / 2;
    }
    pad_with(x, &margins, x.scalar(0.0))
}
