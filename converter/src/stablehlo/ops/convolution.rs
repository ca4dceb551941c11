//! Convolutions in any layout, with up to three spatial axes.
//!
//! The operands are transposed to the builder's layout, and the result back. Where those transposes
//! meet between layers, they cancel. A dilated input makes it a transposed convolution.

use tflc_ir::op::Padding;
use tflc_ir::{DType, ensure};

use super::Lower::One;
use super::node::are_distinct_axes;
use super::padding::pad_or_crop;
use super::pooling::padded_for_kernel;
use super::window::{Slide, margins, slides};
use super::{Lowering, Node, row};
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::convolution::{self, ConvSpec, TransposedInputs};
use crate::builder::ops::movement::reverse;
use crate::builder::ops::window::{Layout, Window};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[row("convolution dynamic_conv", One(convolution))];

/// Float32 holds every integer up to this one.
const MAX_EXACT_FLOAT: usize = 1 << 24;

fn convolution<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let [x, filter] = node.inputs();
    let rank = x.rank()?;
    ensure!(rank >= 2, "its input needs a batch and features");
    let input_order = [
        vec![node.size("input_batch_dimension")?],
        node.sizes("input_spatial_dimensions")?,
        vec![node.size("input_feature_dimension")?],
    ];
    let filter_order = [
        node.sizes("kernel_spatial_dimensions")?,
        vec![node.size("kernel_input_feature_dimension")?],
        vec![node.size("kernel_output_feature_dimension")?],
    ];
    let output_order = [
        vec![node.size("output_batch_dimension")?],
        node.sizes("output_spatial_dimensions")?,
        vec![node.size("output_feature_dimension")?],
    ];
    let x = x.transpose(&permutation(input_order, rank)?);
    let filter = filter.transpose(&permutation(filter_order, rank)?);
    let output_order = permutation(output_order, rank)?;
    let mut inverse = Vec::from_iter(0..rank);
    inverse.sort_by_key(|&axis| output_order[axis]);

    ensure_floats_are_exact(x, filter)?;
    let x = batch_groups_to_features(x.to_f32(), node.size("batch_group_count")?)?;
    // The number of groups follows from the shapes.
    node.ignore(&["feature_group_count"]);
    let reversal = node.ints("window_reversal")?;
    let reversed_axes: Vec<_> = (0..reversal.len())
        .filter(|&axis| reversal[axis] != 0)
        .collect();
    let filter = reverse(filter.to_f32(), node.cx.sizes(&reversed_axes))?;
    let mut y = convolve(x, filter, &read_slides(node, filter, rank - 2)?)?;
    let dtype = node.result_dtype(0)?;
    if dtype.is_integer() {
        y = y.round().to_i32().cast(dtype);
    }
    Ok(y.transpose(&inverse))
}

fn permutation(parts: [Vec<usize>; 3], rank: usize) -> Result<Vec<usize>> {
    let order = parts.concat();
    ensure!(
        order.len() == rank && are_distinct_axes(&order, rank),
        "its dimension numbers do not name each of {rank} axes once"
    );
    Ok(order)
}

/// TFLite convolves only floats and quantized tensors. Floats serve for short sums of bytes too.
fn ensure_floats_are_exact(x: Val, filter: Val) -> Result<()> {
    let mut bound = filter.shape().elements().unwrap_or(usize::MAX);
    bound /= filter.shape().size(-1).unwrap_or(1).max(1);
    for dtype in [x.dtype(), filter.dtype()] {
        bound = bound.saturating_mul(match dtype {
            DType::F32 => 0,
            DType::I8 => 128,
            DType::U8 => 255,
            _ => usize::MAX,
        });
    }
    if bound > MAX_EXACT_FLOAT {
        return Err(Refusal::unsupported(
            format!(
                "convolves {} values, which TFLite cannot do exactly",
                x.dtype()
            ),
            "export the model in float32, and let tflc quantize it",
        ));
    }
    Ok(())
}

fn read_slides<'a>(node: &Node<'a>, filter: Val<'a>, count: usize) -> Result<Vec<Slide<'a>>> {
    let mut sizes = Vec::new();
    for axis in 0..count {
        sizes.push(filter.static_size(axis as i64, "filter")?);
    }
    let padding = if &*node.operation.kind == "dynamic_conv" {
        node.ignore(&["padding"]);
        node.input_list(2, 2 * count)?
    } else {
        node.list("padding", 2 * count)?
    };
    Ok(slides(
        &sizes,
        &node.factors("window_strides", count)?,
        &node.factors("rhs_dilation", count)?,
        &node.factors("lhs_dilation", count)?,
        &margins(&padding),
    ))
}

/// Each of the `groups` parts of the batch has filters of its own, as a group of features does.
fn batch_groups_to_features(x: Val, groups: usize) -> Result<Val> {
    if groups == 1 {
        return Ok(x);
    }
    ensure!(groups > 0, "it has no batch groups");
    let parts = x.split(0, groups)?;
    Ok(x.cx.concat(&parts, -1))
}

/// The input is channels-last, and the filter is `[spatial axes.., inputs / groups, outputs]`.
fn convolve<'a>(x: Val<'a>, filter: Val<'a>, slides: &[Slide<'a>]) -> Result<Val<'a>> {
    match *slides {
        [] | [_] => {
            let slides = [&[Slide::identity(x.cx)], slides].concat();
            Ok(convolve(x.expand_dims(1), filter.expand_dims(0), &slides)?.squeeze(vec![1]))
        }
        [height, width] => {
            let layers = Layers {
                forward: convolution::conv_2d,
                transposed: convolution::transposed_conv_2d,
            };
            layers.apply(x, filter, [height, width])
        }
        [depth, height, width] => {
            let layers = Layers {
                forward: convolution::conv_3d,
                transposed: convolution::transposed_conv_3d,
            };
            layers.apply(x, filter, [depth, height, width])
        }
        _ => Err(Refusal::unsupported(
            format!(
                "has {} spatial axes, and TFLite convolves up to 3",
                slides.len()
            ),
            "write it as a sum of convolutions over fewer axes",
        )),
    }
}

/// The builder's convolutions over `N` axes.
struct Layers<'a, const N: usize> {
    forward: fn(Val<'a>, Val<'a>, &ConvSpec<N>) -> Result<Val<'a>>,
    transposed: fn(TransposedInputs<'a>, &ConvSpec<N>) -> Result<Val<'a>>,
}

impl<'a, const N: usize> Layers<'a, N> {
    fn apply(&self, x: Val<'a>, filter: Val<'a>, slides: [Slide<'a>; N]) -> Result<Val<'a>> {
        let has_dilated_input = slides.iter().any(|slide| slide.padding.interior > 0);
        let has_groups = x.shape().size(-1) != filter.shape().size(-2);
        if has_dilated_input && !has_groups && slides.iter().all(|slide| slide.stride == 1) {
            return self.apply_transposed(x, filter, slides);
        }
        let (x, window) = padded_for_kernel(x, slides, x.cx.float(0.0))?;
        let layout = Layout::ChannelsLast;
        (self.forward)(x, filter, &ConvSpec { layout, window })
    }

    /// Convolving an input with zeros between its elements is the transpose of a strided
    /// convolution, whose filter is mirrored and has its inputs and outputs swapped.
    fn apply_transposed(
        &self,
        x: Val<'a>,
        filter: Val<'a>,
        slides: [Slide<'a>; N],
    ) -> Result<Val<'a>> {
        let cx = x.cx;
        let is_same = slides.iter().all(is_transposed_same);
        let mut sizes = Vec::new();
        let mut leftovers = Vec::new();
        for (axis, slide) in slides.iter().enumerate() {
            let stride = slide.padding.interior + 1;
            let input_size = x.size(axis as i32 + 1);
            let span = cx.size(slide.span());
            sizes.push(if is_same {
                input_size * stride
            } else {
                (input_size - 1) * stride + span
            });
            // The VALID kernel acts as if the input were padded by all but one tap at each end.
            leftovers.push(Margin {
                before: slide.padding.edges.before - (span - 1),
                after: slide.padding.edges.after - (span - 1),
            });
        }
        let mirrored = reverse(filter, cx.sizes(&Vec::from_iter(0..N)))?;
        let inputs = TransposedInputs {
            x,
            filter: mirrored.transpose_matrices()?,
            output_shape: cx.vector(&sizes),
        };
        let window = Window {
            strides: slides.map(|slide| slide.padding.interior + 1),
            dilations: slides.map(|slide| slide.dilation),
            explicit_padding: [Margin::default(); N],
            padding: if is_same {
                Padding::Same
            } else {
                Padding::Valid
            },
        };
        let layout = Layout::ChannelsLast;
        let y = (self.transposed)(inputs, &ConvSpec { layout, window })?;
        if is_same {
            return Ok(y);
        }
        pad_or_crop(y, 1, &leftovers, cx.float(0.0))
    }
}

/// Whether the padding is that of a transposed convolution with SAME padding.
fn is_transposed_same(slide: &Slide) -> bool {
    let stride = slide.padding.interior + 1;
    let span = slide.span();
    let [cropped, _] = Padding::Same.amounts(stride, span, stride);
    let before = span as i64 - 1 - cropped as i64;
    slide.edges() == Some([before, (span + stride) as i64 - 2 - before])
}
