//! Convolutions in one to three dimensions, forward and transposed.

use tflc_ir::ensure;
use tflc_ir::op::Padding;

use super::Node;
use super::lowering::{Lowering, one};
use super::padding::pad_or_crop;
use super::window::{AutoPad, Sliding, as_image, in_channels_last, list};
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::convolution::{
    ConvSpec, TransposedInputs, conv_2d, conv_3d, transposed_conv_2d, transposed_conv_3d,
};
use crate::builder::ops::window::Layout;
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[one("Conv", conv), one("ConvTranspose", conv_transpose)];

pub fn conv(node: Node) -> Result<Val> {
    convolve(node, node.input(0), node.input(1), node.optional_input(2))
}

/// The convolution that the node's attributes describe. `weights` is `[outputs, inputs / group,
/// kernel..]`, and `x` and the result have their channels first.
pub fn convolve<'a>(
    node: Node<'a>,
    x: Val<'a>,
    weights: Val<'a>,
    bias: Option<Val<'a>>,
) -> Result<Val<'a>> {
    let mut sliding = read_sliding(node, x, weights)?;
    let groups = node.attr("group", 1usize);
    let x = with_channels(x, weights.static_size(1, "weights")?.saturating_mul(groups))?;
    let filter = to_filter(weights)?;
    in_channels_last(x, |x| {
        if sliding.auto_pad == AutoPad::SameLower {
            sliding = sliding.made_explicit(x)?;
        }
        let is_same = sliding.has_padding() && sliding.is_same(x);
        let padding = if is_same {
            Padding::Same
        } else {
            Padding::Valid
        };
        as_image(x, |x| {
            let y = match sliding.axes.len() {
                3 => conv_3d(x, filter, &spec(&sliding, padding))?,
                _ => conv_2d(x, filter, &spec(&sliding, padding))?,
            };
            Ok(bias.map_or(y, |bias| y + bias))
        })
    })
}

fn read_sliding(node: Node, x: Val, weights: Val) -> Result<Sliding> {
    let rank = weights.rank()?;
    if rank > 5 {
        let cause = "has more than three spatial axes, which TFLite's convolutions lack";
        return Err(Refusal::unsupported_without_help(cause));
    }
    ensure!(
        x.rank()? == rank,
        "its input and its weights differ in rank"
    );
    let mut kernel = Vec::new();
    for axis in 2..rank {
        kernel.push(weights.static_size(axis as i64, "weights")?);
    }
    ensure!(
        node.attr("kernel_shape", kernel.clone()) == kernel,
        "its kernel_shape is not that of its weights"
    );
    Sliding::read(node, &kernel)
}

/// The input with the number of channels that the weights imply, which the kernels need to know.
fn with_channels(x: Val, channels: usize) -> Result<Val> {
    if let Some(own) = x.shape().size(1) {
        ensure!(
            own == channels,
            "its input has {own} channels, but its weights take {channels}"
        );
        return Ok(x);
    }
    let mut sizes = x.sizes()?;
    sizes[1] = x.cx.size(channels);
    Ok(x.reshape_to(&sizes))
}

/// The builder's filter, `[kernel.., inputs / group, outputs]`, with at least two spatial axes.
fn to_filter(mut weights: Val) -> Result<Val> {
    if weights.rank()? == 3 {
        weights = weights.expand_dims(2);
    }
    let mut permutation = Vec::from_iter(2..weights.rank()?);
    permutation.extend([1, 0]);
    Ok(weights.transpose(&permutation))
}

fn spec<const N: usize>(sliding: &Sliding, padding: Padding) -> ConvSpec<N> {
    ConvSpec {
        layout: Layout::ChannelsLast,
        window: sliding.window(padding),
    }
}

/// The weights are those of the forward convolution that this one reverses.
fn conv_transpose(node: Node) -> Result<Val> {
    let [x, weights] = node.inputs();
    let bias = node.optional_input(2);
    let mut sliding = read_sliding(node, x, weights)?;
    let groups = node.attr("group", 1usize);
    let x = with_channels(x, weights.static_size(0, "weights")?)?;
    let crops = crops(node, x, &sliding)?;
    for slide in &mut sliding.axes {
        slide.pads = Margin::default();
    }

    // SAME padding makes each axis `stride` times as long, by cropping both ends evenly.
    let is_same = sliding.axes.iter().zip(&crops).all(|(slide, crop)| {
        let excess = slide.span() as i64 - slide.stride as i64;
        excess > 0 && crop.before == excess / 2 && crop.before + crop.after == excess
    });
    let layer = TransposedLayer {
        filter: to_filter(weights)?,
        groups,
        sliding,
        padding: if is_same {
            Padding::Same
        } else {
            Padding::Valid
        },
    };
    in_channels_last(x, |x| {
        let mut margins = vec![Margin {
            before: 0,
            after: 0,
        }];
        for crop in crops.iter().filter(|_| !is_same) {
            margins.push(Margin {
                before: -crop.before,
                after: -crop.after,
            });
        }
        // The bias can be fused only before the crop, but has to reach the elements that are added.
        let grows = crops.iter().any(|crop| crop.before.min(crop.after) < 0);
        let y = as_image(x, |x| {
            let y = layer.apply(x)?;
            Ok(bias.filter(|_| !grows).map_or(y, |bias| y + bias))
        })?;
        let y = pad_or_crop(y, &margins)?;
        Ok(bias.filter(|_| grows).map_or(y, |bias| y + bias))
    })
}

/// How much of each axis of the full result, `(size - 1) * stride + span`, is cut off. A negative
/// amount adds zeros.
fn crops(node: Node, x: Val, sliding: &Sliding) -> Result<Vec<Margin<i64>>> {
    let rank = sliding.axes.len();
    let output_padding = list(node, "output_padding", rank, 0)?;
    let output_shape: Vec<usize> = node.attr("output_shape", Vec::new());
    ensure!(
        [0, rank, rank + 2].contains(&output_shape.len()),
        "its output_shape needs {rank} sizes"
    );
    let output_sizes = &output_shape[output_shape.len().saturating_sub(rank)..];

    let mut crops = Vec::new();
    for (axis, slide) in sliding.axes.iter().enumerate() {
        let extra = output_padding[axis] as i64;
        let stride = slide.stride as i64;
        let excess = slide.span() as i64 + extra - stride;
        let total = match output_sizes.get(axis) {
            Some(&wanted) => {
                let size = x.static_size(axis as i64 + 2, "input")? as i64;
                size * stride + excess - wanted as i64
            }
            None if sliding.auto_pad != AutoPad::Explicit => excess.max(0),
            None => (slide.pads.before + slide.pads.after) as i64,
        };
        let before = match sliding.auto_pad {
            AutoPad::Explicit if output_sizes.is_empty() => slide.pads.before as i64,
            AutoPad::SameUpper => total.max(0) / 2,
            _ => (total.max(0) + 1) / 2,
        };
        let after = total - before - extra;
        crops.push(Margin { before, after });
    }
    Ok(crops)
}

struct TransposedLayer<'a> {
    filter: Val<'a>,
    groups: usize,
    sliding: Sliding,
    padding: Padding,
}

impl<'a> TransposedLayer<'a> {
    /// `x` has its channels last, and two or three spatial axes.
    fn apply(&self, x: Val<'a>) -> Result<Val<'a>> {
        if self.sliding.axes.len() < 3 {
            let inputs = self.inputs::<2>(x, self.filter, self.groups);
            return transposed_conv_2d(inputs, &spec(&self.sliding, self.padding));
        }
        // The 3-D kernel has no groups.
        let mut parts = Vec::new();
        let filters = self.filter.split(4, self.groups)?;
        for (x, filter) in x.split(4, self.groups)?.into_iter().zip(filters) {
            let inputs = self.inputs::<3>(x, filter, 1);
            parts.push(transposed_conv_3d(
                inputs,
                &spec(&self.sliding, self.padding),
            )?);
        }
        Ok(x.cx.concat(&parts, 4))
    }

    fn inputs<const N: usize>(
        &self,
        x: Val<'a>,
        filter: Val<'a>,
        groups: usize,
    ) -> TransposedInputs<'a> {
        let mut sizes = vec![x.size(0)];
        for (axis, slide) in (1..).zip(self.sliding.padded_axes::<N>()) {
            sizes.push(match self.padding {
                Padding::Same => x.size(axis) * slide.stride,
                Padding::Valid => (x.size(axis) - 1) * slide.stride + slide.span(),
            });
        }
        sizes.push(filter.size(-2) * groups);
        TransposedInputs {
            x,
            filter,
            output_shape: x.cx.vector(&sizes),
        }
    }
}
