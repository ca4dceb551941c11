//! The gradients of layers and of data movement, for models that train on the device.
//!
//! `dy` is the gradient of the loss with respect to the forward operation's result.

use tflc_ir::Op;
use tflc_ir::op::Reduce;

use super::convolution::ConvSpec;
use super::einsum::einsum;
use super::movement::{MirrorMode, mirror_pad};
use super::normalization::BatchNormSpec;
use super::patches::patches;
use super::pooling::{PoolKind, PoolSpec, pool_2d};
use super::resample::mix_along;
use super::resize::{ResizeSpec, resize};
use super::segment::{Combiner, segment_reduce, segment_sizes};
use super::slice::{SliceSpec, strided_slice};
use super::sparse::unravel;
use super::window::{Layout, Window};
use crate::builder::Result;
use crate::builder::expr::Val;

/// The gradient of a convolution's filter, whose int32 `shape` is `[height, width, inputs, outputs]`.
/// A depthwise filter has the depth multiplier last.
///
/// Each tap gets the sum, over all pixels, of the input under it times `dy`.
pub fn conv_filter<'a>(
    x: Val<'a>,
    dy: Val<'a>,
    shape: Val<'a>,
    spec: &ConvSpec<2>,
    is_depthwise: bool,
) -> Result<Val<'a>> {
    let cx = x.cx;
    let kernel = [
        shape.element(0).int("filter's shape")?.max(1) as usize,
        shape.element(1).int("filter's shape")?.max(1) as usize,
    ];
    let x = spec.window.pad(spec.layout.to_channels_last(x, 4), 0.0)?;
    let dy = spec.layout.to_channels_last(dy, 4);
    let group_inputs = if is_depthwise {
        cx.int(1)
    } else {
        shape.element(2)
    };
    let groups = x.size(3) / group_inputs;
    let pixels = dy.size(0) * dy.size(1) * dy.size(2);

    let taps = patches(x, &spec.window, kernel, 0.0)?;
    let taps = taps.reshape_to(&[pixels, taps.size(3), groups, group_inputs]);
    let dy = dy.reshape_to(&[pixels, groups, dy.size(3) / groups]);
    Ok(einsum("ptgi,pgo->tigo", &[taps, dy])?.binary(Op::Reshape, shape))
}

/// The gradient along one axis of a linear operation, whose input has `size` elements there.
///
/// `forward` works on the height of an image. It is applied to an identity matrix, which gives the
/// operation's own matrix. The gradient is the product with its transpose.
fn adjoint_along<'a>(
    dy: Val<'a>,
    axis: usize,
    size: Val<'a>,
    forward: impl FnOnce(Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    let one = dy.cx.int(1);
    let identity = size.iota().expand_dims(1).equal(size.iota()).to_f32();
    let image = forward(identity.reshape_to(&[one, size, one, size]))?;
    let matrix = image.reshape_to(&[image.size(1), size]);
    mix_along(dy, axis, matrix.transpose(&[1, 0]))
}

/// `shape` is that of the pool's input, as int32.
pub fn average_pool<'a, const N: usize>(
    dy: Val<'a>,
    shape: Val<'a>,
    spec: &PoolSpec<N>,
) -> Result<Val<'a>> {
    let first_axis = if spec.layout == Layout::ChannelsLast {
        1
    } else {
        2
    };
    let mut gradient = dy;
    for index in 0..N {
        let column_pool = PoolSpec {
            layout: Layout::ChannelsLast,
            kernel: [spec.kernel[index], 1],
            window: Window {
                strides: [spec.window.strides[index], 1],
                dilations: [spec.window.dilations[index], 1],
                explicit_padding: [spec.window.explicit_padding[index], Default::default()],
                padding: spec.window.padding,
            },
        };
        let axis = first_axis + index;
        gradient = adjoint_along(gradient, axis, shape.element(axis as i32), |image| {
            pool_2d(image, PoolKind::Average, &column_pool)
        })?;
    }
    Ok(gradient)
}

/// `sizes` are the height and the width before the resize.
pub fn resized<'a>(dy: Val<'a>, sizes: [Val<'a>; 2], spec: ResizeSpec) -> Result<Val<'a>> {
    let cx = dy.cx;
    let mut gradient = dy;
    for (axis, size) in (1..).zip(sizes) {
        let new_size = cx.vector(&[dy.size(axis as i32), cx.int(1)]);
        gradient = adjoint_along(gradient, axis, size, |image| resize(image, new_size, spec))?;
    }
    Ok(gradient)
}

/// The gradient of an operation that only selects elements from a tensor of this int32 `shape`.
///
/// `sources` is that operation's result on [`positions`].
fn add_to_sources<'a>(dy: Val<'a>, sources: Val<'a>, shape: Val<'a>) -> Val<'a> {
    let count = shape.reduce(Reduce::Prod, &[0]);
    let sums = segment_reduce(Reduce::Sum, dy.flatten(), sources.flatten(), count);
    sums.binary(Op::Reshape, shape)
}

/// A tensor of this shape that holds each element's row-major position.
fn positions(shape: Val) -> Val {
    let count = shape.reduce(Reduce::Prod, &[0]);
    count.iota().binary(Op::Reshape, shape)
}

/// `shape` is that of the sliced tensor, as int32.
pub fn sliced<'a>(dy: Val<'a>, shape: Val<'a>, spec: &SliceSpec<'a>) -> Result<Val<'a>> {
    let cx = dy.cx;
    let sources = strided_slice(positions(shape), spec)?.flatten();
    let is_known = sources.constant().is_some_and(|known| !known.is_empty());
    if !is_known || spec.strides.uniform() != Some(1.0) || shape.length("shape")? == 0 {
        return Ok(add_to_sources(dy, sources, shape));
    }
    // The slice is a box between its first and last element, so PAD does it, on every target.
    let corners = cx.vector(&[sources.element(0), sources.element(-1)]);
    let corners = unravel(corners, shape)?.unstack(0, 2)?;
    let [first, last] = [corners[0], corners[1]];
    let paddings = cx.stack(&[first, shape - 1 - last], 1);
    Ok(dy.binary(Op::Reshape, last - first + 1).pad(paddings, 0))
}

pub fn mirror_padded<'a>(dy: Val<'a>, paddings: Val<'a>, mode: MirrorMode) -> Val<'a> {
    let shape = dy.shape_vector() - paddings.to_i32().reduce(Reduce::Sum, &[1]);
    add_to_sources(dy, mirror_pad(positions(shape), paddings, mode), shape)
}

/// What the forward pass of a batch normalization has used.
#[derive(Clone, Copy)]
pub struct BatchNormForward<'a> {
    pub x: Val<'a>,
    pub gamma: Val<'a>,
    pub mean: Val<'a>,
    pub variance: Val<'a>,
    /// Whether the mean and the variance are those of the batch, and so depend on `x`.
    pub is_training: bool,
}

pub struct BatchNormGradients<'a> {
    pub x: Val<'a>,
    pub gamma: Val<'a>,
    pub beta: Val<'a>,
}

/// Follows Ioffe and Szegedy (2015), section 3.
pub fn batch_norm<'a>(
    dy: Val<'a>,
    forward: BatchNormForward<'a>,
    spec: BatchNormSpec,
) -> Result<BatchNormGradients<'a>> {
    let layout = spec.layout;
    let axis = layout.channel_axis(dy)?;
    let inverse_deviation = (forward.variance + spec.epsilon).rsqrt();
    let centred = forward.x - layout.per_channel(forward.mean, dy)?;
    let normalized = centred * layout.per_channel(inverse_deviation, dy)?;
    let gamma = (dy * normalized).reduce_except(Reduce::Sum, axis)?;
    let beta = dy.reduce_except(Reduce::Sum, axis)?;

    let mut inner = dy;
    if forward.is_training {
        let count = (dy.element_count() / dy.size(axis as i32)).to_f32();
        let through_variance = normalized * layout.per_channel(gamma / count, dy)?;
        inner = dy - layout.per_channel(beta / count, dy)? - through_variance;
    }
    let x = inner * layout.per_channel(forward.gamma * inverse_deviation, dy)?;
    Ok(BatchNormGradients { x, gamma, beta })
}

/// The gradient of the table of an [embedding bag](super::segment::embedding_bag), which has
/// `row_count` rows. All indices are int32.
pub fn embedding_table<'a>(
    dy: Val<'a>,
    rows: Val<'a>,
    ids: Val<'a>,
    row_count: Val<'a>,
    combiner: Combiner,
) -> Result<Val<'a>> {
    let sizes = segment_sizes(ids, dy.size(0));
    let shares = combiner.divide(dy, sizes)?.gather(ids, 0);
    Ok(segment_reduce(Reduce::Sum, shares, rows, row_count))
}
