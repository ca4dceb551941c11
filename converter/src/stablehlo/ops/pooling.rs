//! The maximums and sums over windows that TFLite's kernels for images compute.
//!
//! A sum is a depthwise convolution with ones, which is exact. Where the program divides it by the
//! window's size, fusion makes an average pool of the two.

use tflc_ir::op::{Padding, Reduce};

use super::padding::pad;
use super::window::Slide;
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::convolution::{ConvSpec, depthwise_conv_2d};
use crate::builder::ops::pooling::{PoolKind, PoolSpec, pool_2d};
use crate::builder::ops::shape;
use crate::builder::ops::window::{Layout, Window};

pub fn has_kernel(x: Val, kind: Reduce, slides: &[Slide]) -> bool {
    match kind {
        Reduce::Max | Reduce::Min => slides.iter().all(|slide| slide.dilation == 1),
        // The filter has a size for the channels, which are the axes after the window's.
        Reduce::Sum => {
            let mut axes = (0..slides.len()).skip_while(|&axis| slides[axis].is_identity());
            axes.all(|axis| !slides[axis].is_identity() || x.shape().size(axis as i64).is_some())
        }
        _ => false,
    }
}

/// Reduces the windows of a float tensor, two neighbouring axes at a time.
pub fn pool<'a>(mut x: Val<'a>, kind: Reduce, slides: &[Slide<'a>]) -> Result<Val<'a>> {
    if kind == Reduce::Min {
        return Ok(-pool(-x, Reduce::Max, slides)?);
    }
    if let [batch, second, third, last] = *slides
        && batch.is_identity()
    {
        if last.is_identity() {
            return pool_image(x, kind, [second, third]);
        }
        if second.is_identity() {
            let layout = Layout::ChannelsFirst;
            let y = pool_image(layout.to_channels_last(x, 4), kind, [third, last])?;
            return Ok(layout.restore(y, 4));
        }
    }
    let mut axis = 0;
    while axis < slides.len() {
        let moving = slides[axis..]
            .iter()
            .take(2)
            .take_while(|slide| !slide.is_identity());
        let count = moving.count();
        if count > 0 {
            x = pool_axes(x, kind, axis, &slides[axis..axis + count])?;
        }
        axis += count.max(1);
    }
    Ok(x)
}

/// Pools one or two axes from `first` on. Those before them are the batch, and the rest channels.
fn pool_axes<'a>(x: Val<'a>, kind: Reduce, first: usize, slides: &[Slide<'a>]) -> Result<Val<'a>> {
    let cx = x.cx;
    let last = x.axis((first + slides.len() - 1) as i64)?;
    let mut sizes = x.sizes()?;
    let has_height = first < last;
    let image = x.reshape_to(&[
        cx.product(&sizes[..first]),
        if has_height { sizes[first] } else { cx.int(1) },
        sizes[last],
        cx.product(&sizes[last + 1..]),
    ]);
    let vertical = if has_height {
        slides[0]
    } else {
        Slide::identity(cx)
    };
    let y = pool_image(image, kind, [vertical, slides[last - first]])?;
    sizes[first] = y.size(1);
    sizes[last] = y.size(2);
    Ok(y.reshape_to(&sizes))
}

fn pool_image<'a>(x: Val<'a>, kind: Reduce, slides: [Slide<'a>; 2]) -> Result<Val<'a>> {
    let layout = Layout::ChannelsLast;
    let kernel = slides.map(|slide| slide.size);
    if kind == Reduce::Max {
        let (x, window) = padded_for_kernel(x, slides, x.cx.float(f32::MIN))?;
        return pool_2d(
            x,
            PoolKind::Max,
            &PoolSpec {
                layout,
                kernel,
                window,
            },
        );
    }
    let (x, window) = padded_for_kernel(x, slides, x.cx.float(0.0))?;
    let channels = x.static_size(3, "input")?;
    let sizes = x.cx.sizes(&[kernel[0], kernel[1], channels, 1]);
    depthwise_conv_2d(
        x,
        shape::fill(sizes, x.cx.float(1.0)),
        &ConvSpec { layout, window },
    )
}

/// Pads a channels-last tensor with `fill`, unless the kernel's own padding does the same.
pub fn padded_for_kernel<'a, const N: usize>(
    x: Val<'a>,
    slides: [Slide<'a>; N],
    fill: Val<'a>,
) -> Result<(Val<'a>, Window<N>)> {
    let mut window = Window {
        strides: slides.map(|slide| slide.stride),
        dilations: slides.map(|slide| slide.dilation),
        explicit_padding: [Margin::default(); N],
        padding: Padding::Valid,
    };
    for padding in [Padding::Valid, Padding::Same] {
        if (0..N).all(|axis| slides[axis].pads_as(padding, x.shape().size(axis as i64 + 1))) {
            window.padding = padding;
            return Ok((x, window));
        }
    }
    Ok((pad(x, 1, &slides.map(|slide| slide.padding), fill)?, window))
}
