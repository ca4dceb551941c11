//! Reads how the kernel of a convolution or a pool slides over its input.

use tflc_ir::ensure;
use tflc_ir::op::Padding;

use super::Node;
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::window::{Layout, Window};

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    /// The attribute `pads` applies.
    Explicit,
    /// The output has `ceil(size / stride)` elements, and an odd element of padding goes last.
    SameUpper,
    /// The same, but it goes first.
    SameLower,
}

/// The window along one spatial axis.
#[derive(Clone, Copy)]
pub struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pads: Margin<usize>,
}

impl Slide {
    /// Leaves an axis as it is.
    const UNIT: Self = Self {
        kernel: 1,
        stride: 1,
        dilation: 1,
        pads: Margin {
            before: 0,
            after: 0,
        },
    };

    pub fn span(self) -> usize {
        Padding::span(self.kernel, self.dilation)
    }

    /// A size that is padded as an axis of `size` is. With a stride of 1, all are padded alike.
    fn stand_in(self, size: Option<usize>) -> Option<usize> {
        size.or((self.stride == 1).then_some(self.span()))
    }

    /// Whether TFLite's SAME padding puts the windows in the same places.
    fn is_same(self, size: Option<usize>) -> bool {
        let Some(size) = self.stand_in(size) else {
            return self.span() == 1 && self.pads == Margin::default();
        };
        let [before, _] = Padding::Same.amounts(size, self.span(), self.stride);
        let padded = size + self.pads.before + self.pads.after;
        let count = Padding::Valid.output_size(padded, self.span(), self.stride);
        before == self.pads.before && count == size.div_ceil(self.stride)
    }
}

#[derive(Clone)]
pub struct Sliding {
    pub axes: Vec<Slide>,
    pub auto_pad: AutoPad,
}

impl Sliding {
    /// Reads `strides`, `dilations`, `pads` and `auto_pad`, for a kernel of these sizes.
    pub fn read(node: Node, kernel: &[usize]) -> Result<Self> {
        let rank = kernel.len();
        let strides = list(node, "strides", rank, 1)?;
        let dilations = list(node, "dilations", rank, 1)?;
        let mut pads = list(node, "pads", 2 * rank, 0)?;
        let choices = [
            ("NOTSET", Some(AutoPad::Explicit)),
            ("SAME_UPPER", Some(AutoPad::SameUpper)),
            ("SAME_LOWER", Some(AutoPad::SameLower)),
            ("VALID", None),
        ];
        let auto_pad = node.choice("auto_pad", &choices)?;
        if auto_pad != Some(AutoPad::Explicit) {
            pads.fill(0);
        }
        ensure!(
            rank > 0 && ![kernel, &strides, &dilations].concat().contains(&0),
            "its kernel, strides and dilations must be positive"
        );
        let mut axes = Vec::new();
        for axis in 0..rank {
            let slide = Slide {
                kernel: kernel[axis],
                stride: strides[axis],
                dilation: dilations[axis],
                pads: Margin {
                    before: pads[axis],
                    after: pads[rank + axis],
                },
            };
            ensure!(slide.span() <= i32::MAX as usize, "its kernel is too large");
            axes.push(slide);
        }
        Ok(Self {
            axes,
            auto_pad: auto_pad.unwrap_or(AutoPad::Explicit),
        })
    }

    /// The same window with explicit `pads`, for the channels-last `x`.
    pub fn made_explicit(mut self, x: Val) -> Result<Self> {
        if self.auto_pad == AutoPad::Explicit {
            return Ok(self);
        }
        for (axis, slide) in (1..).zip(&mut self.axes) {
            let size = match slide.stand_in(x.shape().size(axis)) {
                Some(size) => size,
                None => x.static_size(axis, "input")?,
            };
            let mut amounts = Padding::Same.amounts(size, slide.span(), slide.stride);
            if self.auto_pad == AutoPad::SameLower {
                amounts.reverse();
            }
            let [before, after] = amounts;
            slide.pads = Margin { before, after };
        }
        self.auto_pad = AutoPad::Explicit;
        Ok(self)
    }

    /// Whether TFLite's SAME padding gives these windows on the channels-last `x`.
    pub fn is_same(&self, x: Val) -> bool {
        let mut axes = (1..).zip(&self.axes);
        match self.auto_pad {
            AutoPad::SameUpper => true,
            AutoPad::SameLower => false,
            AutoPad::Explicit => axes.all(|(axis, slide)| slide.is_same(x.shape().size(axis))),
        }
    }

    pub fn has_padding(&self) -> bool {
        let mut margins = self.axes.iter().map(|slide| slide.pads);
        self.auto_pad != AutoPad::Explicit || margins.any(|pads| pads != Margin::default())
    }

    /// The `N` axes of a kernel of TFLite. A missing one comes first, with size 1.
    pub fn padded_axes<const N: usize>(&self) -> [Slide; N] {
        let mut axes = [Slide::UNIT; N];
        for (padded, &own) in axes.iter_mut().rev().zip(self.axes.iter().rev()) {
            *padded = own;
        }
        axes
    }

    /// The builder's window, with SAME padding or else with the explicit `pads`.
    pub fn window<const N: usize>(&self, padding: Padding) -> Window<N> {
        let axes = self.padded_axes::<N>();
        Window {
            strides: axes.map(|slide| slide.stride),
            dilations: axes.map(|slide| slide.dilation),
            explicit_padding: match padding {
                Padding::Same => [Margin::default(); N],
                Padding::Valid => axes.map(|slide| slide.pads),
            },
            padding,
        }
    }
}

/// An attribute with one number for each spatial axis, or with two.
pub fn list(node: Node, name: &'static str, length: usize, default: usize) -> Result<Vec<usize>> {
    let numbers: Vec<usize> = node.attr(name, Vec::new());
    if numbers.is_empty() {
        return Ok(vec![default; length]);
    }
    ensure!(numbers.len() == length, "it needs {length} {name}");
    Ok(numbers)
}

/// Applies a channels-last `layer` to a tensor that has its channels first.
pub fn in_channels_last<'a>(
    x: Val<'a>,
    layer: impl FnOnce(Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    let rank = x.rank()?;
    ensure!(rank >= 3, "its input has no spatial axes");
    let y = layer(Layout::ChannelsFirst.to_channels_last(x, rank))?;
    Ok(Layout::ChannelsFirst.restore(y, rank))
}

/// Applies a `layer` for images to a channels-last tensor. A 1-D one becomes an image of one row.
pub fn as_image<'a>(x: Val<'a>, layer: impl FnOnce(Val<'a>) -> Result<Val<'a>>) -> Result<Val<'a>> {
    if x.rank()? != 3 {
        return layer(x);
    }
    Ok(layer(x.expand_dims(1))?.squeeze(vec![1]))
}
