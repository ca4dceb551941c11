//! Pools over any number of spatial axes.

use tflc_ir::op::{Padding, Reduce};
use tflc_ir::{DType, ensure};

use super::Node;
use super::integers::elements;
use super::lowering::{Lowering, many, one};
use super::reductions::{power_of_magnitude, root};
use super::window::{AutoPad, Slide, Sliding, as_image, in_channels_last};
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::gather::OutOfBounds;
use crate::builder::ops::pooling::{PoolKind, PoolSpec, pool_2d, pool_3d};
use crate::builder::ops::scatter::{ScatterKind, ScatterSpec, scatter};
use crate::builder::ops::shape::fill;
use crate::builder::ops::window::Layout;
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    many("MaxPool", max_pool),
    one("AveragePool", |node| average_pool(node, node.input(0))),
    one("LpPool", lp_pool),
    one("GlobalAveragePool", |node| {
        global(node.input(0), Reduce::Mean)
    }),
    one("GlobalMaxPool", |node| global(node.input(0), Reduce::Max)),
    one("GlobalLpPool", global_lp_pool),
    one("MaxUnpool", max_unpool),
];

/// Reduces the spatial axes of a tensor that has its channels first.
pub fn global(x: Val, kind: Reduce) -> Result<Val> {
    Ok(x.reduce_with(kind, &Vec::from_iter(2..x.rank()?), true))
}

fn global_lp_pool(node: Node) -> Result<Val> {
    let p = node.attr("p", 2);
    Ok(root(
        global(power_of_magnitude(node.input(0), p), Reduce::Sum)?,
        p,
    ))
}

/// A pool's window on a channels-last tensor.
struct Pool {
    /// Its padding includes what `ceil_mode` adds.
    sliding: Sliding,
    /// The padding that the node itself asks for.
    own_pads: Vec<Margin<usize>>,
}

impl Pool {
    /// `may_stay_same` says that the caller can do without the amounts of SAME padding.
    fn read(node: Node, x: Val, may_stay_same: bool) -> Result<Self> {
        let kernel: Vec<usize> = node.required("kernel_shape")?;
        ensure!(
            kernel.len() + 2 == x.rank()?,
            "its kernel_shape does not fit its input"
        );
        let mut sliding = Sliding::read(node, &kernel)?;
        let rounds_up = node.attr("ceil_mode", false) && sliding.auto_pad == AutoPad::Explicit;
        if !(may_stay_same && sliding.auto_pad == AutoPad::SameUpper && has_kernel(&sliding, x)) {
            sliding = sliding.made_explicit(x)?;
        }
        let own_pads = sliding.axes.iter().map(|slide| slide.pads).collect();
        if rounds_up {
            for (axis, slide) in (1..).zip(&mut sliding.axes) {
                slide.pads.after = padding_to_round_up(*slide, x.shape().size(axis));
            }
        }
        Ok(Self { sliding, own_pads })
    }

    fn pads(&self) -> Vec<Margin<usize>> {
        self.sliding.axes.iter().map(|slide| slide.pads).collect()
    }

    /// Whether a kernel with SAME padding, which it leaves out of every window, does it all.
    fn is_same(&self, x: Val) -> bool {
        self.sliding.has_padding() && has_kernel(&self.sliding, x) && self.sliding.is_same(x)
    }

    /// Pools a tensor that has its padding already, unless `padding` is SAME.
    fn apply<'a>(&self, x: Val<'a>, kind: PoolKind, padding: Padding) -> Result<Val<'a>> {
        if !has_kernel(&self.sliding, x) {
            let reduction = match kind {
                PoolKind::Max => Reduce::Max,
                PoolKind::Average => Reduce::Mean,
            };
            let mut y = x;
            for (axis, &slide) in (1..).zip(&self.sliding.axes) {
                y = windows(y, axis, slide).reduce(reduction, &[axis + 1]);
            }
            return Ok(y);
        }
        match self.sliding.axes.len() {
            3 => pool_3d(x, kind, &self.spec(padding)),
            _ => pool_2d(x, kind, &self.spec(padding)),
        }
    }

    fn spec<const N: usize>(&self, padding: Padding) -> PoolSpec<N> {
        let mut window = self.sliding.window(padding);
        window.explicit_padding = [Margin::default(); N];
        PoolSpec {
            layout: Layout::ChannelsLast,
            kernel: self.sliding.padded_axes().map(|slide| slide.kernel),
            window,
        }
    }

    /// Pads with `fill`, and pools.
    fn pad_and_apply<'a>(&self, x: Val<'a>, kind: PoolKind, fill: f64) -> Result<Val<'a>> {
        self.in_kernel_rank(x, |x| {
            self.apply(pad(x, &self.pads(), fill)?, kind, Padding::Valid)
        })
    }

    fn apply_same<'a>(&self, x: Val<'a>, kind: PoolKind) -> Result<Val<'a>> {
        self.in_kernel_rank(x, |x| self.apply(x, kind, Padding::Same))
    }

    fn in_kernel_rank<'a>(
        &self,
        x: Val<'a>,
        layer: impl FnOnce(Val<'a>) -> Result<Val<'a>>,
    ) -> Result<Val<'a>> {
        if has_kernel(&self.sliding, x) {
            as_image(x, layer)
        } else {
            layer(x)
        }
    }
}

fn has_kernel(sliding: &Sliding, x: Val) -> bool {
    let is_dilated = sliding.axes.iter().any(|slide| slide.dilation > 1);
    !is_dilated && sliding.axes.len() <= 3 && x.dtype().is_float()
}

/// The padding after an axis that lets a last, partial window fit. No window starts in it.
fn padding_to_round_up(slide: Slide, size: Option<usize>) -> usize {
    let most = usize::min(slide.pads.after + slide.stride - 1, slide.span() - 1);
    let Some(size) = size else {
        return most;
    };
    let unused = (size + slide.pads.before + most).saturating_sub(slide.span()) % slide.stride;
    most.saturating_sub(unused)
}

/// Pads the last spatial axes of a channels-last tensor.
fn pad<'a>(x: Val<'a>, pads: &[Margin<usize>], fill: f64) -> Result<Val<'a>> {
    let mut margins = Vec::new();
    for margin in pads {
        margins.push(Margin {
            before: x.cx.size(margin.before),
            after: x.cx.size(margin.after),
        });
    }
    x.pad_axes(x.rank()?.saturating_sub(pads.len() + 1), &margins, fill)
}

/// Replaces one axis of a padded tensor by two: the windows, and the taps of each.
fn windows(x: Val, axis: usize, slide: Slide) -> Val {
    let count = (x.size(axis as i32) - slide.span()) / slide.stride + 1;
    let starts = (count.iota() * slide.stride).expand_dims(1);
    let offsets = x.cx.size(slide.kernel).iota() * slide.dilation;
    x.gather(starts + offsets, axis as i32)
}

fn lowest(x: Val) -> f64 {
    let range = x.dtype().integer_range();
    range.map_or(f32::MIN.into(), |(lowest, _)| lowest as f64)
}

fn max_pool(node: Node) -> Result<Vec<Val>> {
    let is_column_major = node.attr("storage_order", false);
    let y = in_channels_last(node.input(0), |x| {
        let pool = Pool::read(node, x, true)?;
        if pool.is_same(x) {
            return pool.apply_same(x, PoolKind::Max);
        }
        pool.pad_and_apply(x, PoolKind::Max, lowest(x))
    })?;
    if !node.wants_output(1) {
        return Ok(vec![y]);
    }
    let indices = max_pool_indices(node)?;
    if !is_column_major {
        return Ok(vec![y, indices.cast(DType::I64)]);
    }
    // This table gives each element's position in the input with its spatial axes reversed.
    let x = node.input(0);
    let mut permutation = Vec::from_iter(0..x.rank()?);
    permutation[2..].reverse();
    let table = flat_positions(x.transpose(&permutation)).transpose(&permutation);
    Ok(vec![y, table.flatten().gather(indices, 0).cast(DType::I64)])
}

fn flat_positions(x: Val) -> Val {
    x.element_count().iota().reshape_like(x)
}

/// The row-major position in the input of each window's first maximum.
fn max_pool_indices(node: Node) -> Result<Val> {
    let input = node.input(0);
    let positions = Layout::ChannelsFirst.to_channels_last(flat_positions(input), input.rank()?);
    in_channels_last(input, |x| {
        let pool = Pool::read(node, x, false)?;
        let mut values = pad(x, &pool.pads(), lowest(x))?;
        let mut positions = pad(positions, &pool.pads(), i32::MAX.into())?;
        for (axis, &slide) in (1..).zip(&pool.sliding.axes) {
            let taps = windows(values, axis, slide);
            values = taps.reduce(Reduce::Max, &[axis + 1]);
            let is_best = taps.equal(values.expand_dims(axis as i32 + 1));
            let candidates = windows(positions, axis, slide).when(is_best, i32::MAX);
            positions = candidates.reduce(Reduce::Min, &[axis + 1]);
        }
        Ok(positions)
    })
}

/// The average pool that the node's attributes describe, of a tensor that has its channels first.
pub fn average_pool<'a>(node: Node<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let counts_padding = node.attr("count_include_pad", false);
    in_channels_last(x, |x| {
        let pool = Pool::read(node, x, !counts_padding)?;
        let mut counted = vec![Margin::default(); pool.own_pads.len()];
        let mut uncounted = pool.pads();
        if counts_padding {
            for (axis, own) in pool.own_pads.iter().enumerate() {
                counted[axis].before = std::mem::take(&mut uncounted[axis].before);
                counted[axis].after = own.after.min(uncounted[axis].after);
                uncounted[axis].after -= counted[axis].after;
            }
        }
        if is_zero(&counted) && pool.is_same(x) {
            return pool.apply_same(x, PoolKind::Average);
        }
        let y = pool.pad_and_apply(x, PoolKind::Average, 0.0)?;
        if is_zero(&uncounted) {
            return Ok(y);
        }

        if counts_padding && pool.sliding.axes.iter().any(|slide| slide.dilation > 1) {
            return Err(Refusal::unsupported(
                "has dilations, ceil_mode and count_include_pad, for which ONNX and ONNX Runtime \
                 divide the last window by different counts",
                "turn off ceil_mode or count_include_pad",
            ));
        }

        // Pooling a mask of the elements that count gives the share of them in each window.
        let mut sizes = x.sizes()?;
        sizes[0] = x.cx.int(1);
        sizes[counted.len() + 1] = x.cx.int(1);
        let ones = fill(x.cx.vector(&sizes), x.cx.float(1.0));
        let mask = pad(pad(ones, &counted, 1.0)?, &uncounted, 0.0)?;
        let share = pool.in_kernel_rank(mask, |mask| {
            pool.apply(mask, PoolKind::Average, Padding::Valid)
        })?;
        Ok(y * (1.0 / share.max(f32::MIN_POSITIVE)))
    })
}

fn is_zero(pads: &[Margin<usize>]) -> bool {
    pads.iter().all(|&margin| margin == Margin::default())
}

fn lp_pool(node: Node) -> Result<Val> {
    let p = node.attr("p", 2);
    in_channels_last(node.input(0), |x| {
        let pool = Pool::read(node, x, false)?;
        let taps = pool.sliding.axes.iter().map(|slide| slide.kernel as f64);
        let mean = pool.pad_and_apply(power_of_magnitude(x, p), PoolKind::Average, 0.0)?;
        Ok(root(mean * taps.product::<f64>(), p))
    })
}

/// As in ONNX Runtime and PyTorch, the indices count in the result, also if `output_shape` sets it.
fn max_unpool(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs();
    let kernel: Vec<usize> = node.required("kernel_shape")?;
    let sliding = Sliding::read(node, &kernel)?;
    let mut sizes = x.sizes()?;
    for (size, slide) in sizes.iter_mut().skip(2).zip(&sliding.axes) {
        *size = (*size - 1) * slide.stride + slide.kernel - (slide.pads.before + slide.pads.after);
    }
    if let Some(shape) = node.nonempty_input(2) {
        sizes = elements(shape, "output shape")?;
    }
    let zeros = fill(node.cx.product(&sizes), x.scalar(0.0));
    let spec = ScatterSpec {
        kind: ScatterKind::Replace,
        out_of_bounds: OutOfBounds::Error,
    };
    let flat = scatter(zeros, indices.flatten(), x.flatten(), spec)?;
    Ok(flat.reshape_to(&sizes))
}
