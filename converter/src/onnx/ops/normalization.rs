//! Normalizations over batches, instances, groups, layers and neighbouring channels.

use tflc_ir::op::{Binary, Lrn, Reduce};
use tflc_ir::{Bool, Dim, Op, Tensor, ensure};

use super::Node;
use super::lowering::{Lowering, many, one};
use super::reductions::{power_of_magnitude, root};
use super::window::in_channels_last;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::normalization::{
    BatchNormSpec, BatchNormWeights, batch_norm, batch_norm_training,
};
use crate::builder::ops::window::Layout;
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    one("BatchNormalization", batch_normalization),
    one("InstanceNormalization", instance_normalization),
    one("GroupNormalization", group_normalization),
    many("LayerNormalization", layer_normalization),
    many(
        "RMSNormalization SimplifiedLayerNormalization",
        rms_normalization,
    ),
    one("MeanVarianceNormalization", mean_variance_normalization),
    one("LpNormalization", lp_normalization),
    one("LRN", local_response_normalization),
    one("ImageScaler", image_scaler),
    many("Dropout", dropout),
];

const EPSILON: f32 = 1e-5;

/// `(x - mean) / sqrt(variance + epsilon)`, and the statistics on the way to it.
pub struct Standardized<'a> {
    pub y: Val<'a>,
    pub mean: Val<'a>,
    pub inverse_deviation: Val<'a>,
}

/// Standardizes over all axes from `first_axis` on.
pub fn standardize(x: Val, first_axis: usize, epsilon: f32) -> Result<Standardized> {
    let axes = Vec::from_iter(first_axis..x.rank()?);
    let mean = x.reduce_with(Reduce::Mean, &axes, true);
    let centred = x - mean;
    let inverse_deviation = inverse_root_mean_square(centred, first_axis, epsilon)?;
    Ok(Standardized {
        y: centred * inverse_deviation,
        mean,
        inverse_deviation,
    })
}

pub fn inverse_root_mean_square(x: Val, first_axis: usize, epsilon: f32) -> Result<Val> {
    let axes = Vec::from_iter(first_axis..x.rank()?);
    Ok((x.square().reduce_with(Reduce::Mean, &axes, true) + epsilon).rsqrt())
}

fn batch_normalization(node: Node) -> Result<Val> {
    // The momentum only affects the running statistics, which are not converted.
    node.ignore(&["momentum"]);
    let [x, gamma, beta, mean, variance] = node.inputs();
    // Without `spatial`, the statistics have the shape of a whole sample.
    let is_per_channel = node.attr("spatial", true) || gamma.rank()? == 1;
    let spec = BatchNormSpec {
        layout: if is_per_channel && x.rank()? > 1 {
            Layout::ChannelsFirst
        } else {
            Layout::ChannelsLast
        },
        epsilon: node.attr("epsilon", EPSILON),
    };
    let weights = BatchNormWeights {
        gamma,
        beta,
        mean,
        variance,
    };
    // Before opset 14, a node in training mode is one that lists the statistics as results.
    if node.attr("training_mode", node.opset < 14 && node.output_count() > 1) {
        return Ok(batch_norm_training(x, weights, spec, 1.0)?.y);
    }
    batch_norm(x, weights, spec)
}

fn scale_channels<'a>(x: Val<'a>, gamma: Val<'a>, beta: Val<'a>) -> Result<Val<'a>> {
    let layout = Layout::ChannelsFirst;
    Ok(x * layout.per_channel(gamma, x)? + layout.per_channel(beta, x)?)
}

fn instance_normalization(node: Node) -> Result<Val> {
    let [x, gamma, beta] = node.inputs();
    let epsilon = node.attr("epsilon", EPSILON);
    // PyTorch exports a group normalization as this operator on `[batch, groups, elements]`.
    if let Some(reshape) = x.producer().filter(|producer| producer.op == Op::Reshape)
        && let Some(&[batch, Dim::Known(groups), _]) = x.shape().dims()
        && let Some(&[own_batch, Dim::Known(channels), _, ..]) = reshape.inputs[0].shape().dims()
        && batch == own_batch
        && channels.is_multiple_of(groups)
    {
        let grouped = standardize_groups(reshape.inputs[0], groups, epsilon)?;
        return Ok(scale_channels(grouped, gamma, beta)?.reshape_like(x));
    }
    scale_channels(standardize(x, 2, epsilon)?.y, gamma, beta)
}

fn group_normalization(node: Node) -> Result<Val> {
    node.ignore(&["stash_type"]);
    let [x, gamma, beta] = node.inputs();
    let groups = node.required("num_groups")?;
    let grouped = standardize_groups(x, groups, node.attr("epsilon", EPSILON))?;
    // Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
    if gamma.shape().elements() == Some(groups) {
        return Ok(scale_channels(grouped, gamma, beta)?.reshape_like(x));
    }
    scale_channels(grouped.reshape_like(x), gamma, beta)
}

/// Gives `[batch, groups, channels of a group, other axes..]`, for a channels-first tensor.
///
/// With the other axes apart from the channels, it can run channels-last.
pub fn standardize_groups(x: Val, groups: usize, epsilon: f32) -> Result<Val> {
    ensure!(groups > 0 && x.rank()? >= 2, "it needs channels in groups");
    let mut sizes = x.sizes()?;
    sizes[1] = sizes[1] / groups;
    sizes.insert(1, x.cx.size(groups));
    Ok(standardize(x.reshape_to(&sizes), 2, epsilon)?.y)
}

fn layer_normalization(node: Node) -> Result<Vec<Val>> {
    node.ignore(&["stash_type"]);
    let [x, gamma] = node.inputs();
    let first_axis = x.axis(node.attr("axis", -1))?;
    let standardized = standardize(x, first_axis, node.attr("epsilon", EPSILON))?;
    let scaled = standardized.y * gamma;
    let y = node.optional_input(2).map_or(scaled, |beta| scaled + beta);
    Ok(vec![y, standardized.mean, standardized.inverse_deviation])
}

fn rms_normalization(node: Node) -> Result<Vec<Val>> {
    node.ignore(&["stash_type"]);
    let [x, gamma] = node.inputs();
    let first_axis = x.axis(node.attr("axis", -1))?;
    let factor = inverse_root_mean_square(x, first_axis, node.attr("epsilon", EPSILON))?;
    Ok(vec![x * factor * gamma, factor])
}

fn mean_variance_normalization(node: Node) -> Result<Val> {
    let x = node.input(0);
    let mut axes = Vec::new();
    for axis in node.attr("axes", vec![0i64, 2, 3]) {
        axes.push(x.axis(axis)?);
    }
    if axes.is_empty() {
        axes.extend(0..x.rank()?);
    }
    let centred = x - x.reduce_with(Reduce::Mean, &axes, true);
    let variance = centred.square().reduce_with(Reduce::Mean, &axes, true);
    Ok(centred / (variance.sqrt() + node.attr("epsilon", 1e-9f32)))
}

fn lp_normalization(node: Node) -> Result<Val> {
    let x = node.input(0);
    let p = node.attr("p", 2);
    let axis = x.axis(node.attr("axis", -1))?;
    let sum = power_of_magnitude(x, p).reduce_with(Reduce::Sum, &[axis], true);
    // A slice of zeros stays zero.
    Ok(x / root(sum, p).max(f32::MIN_POSITIVE))
}

/// `x / (bias + alpha / size * sum of squares)^beta`, with the sum over `size` channels.
fn local_response_normalization(node: Node) -> Result<Val> {
    let size: usize = node.required("size")?;
    ensure!(size > 0, "its size must be positive");
    let options = Lrn {
        radius: size / 2,
        bias: node.attr("bias", 1.0),
        alpha: node.attr("alpha", 1e-4f32) / size as f32,
        beta: node.attr("beta", 0.75),
    };
    in_channels_last(node.input(0), |x| {
        let channel_axis = x.axis(-1)?;
        if size % 2 == 1 && channel_axis == 3 {
            return Ok(x.unary(Op::Lrn(options)));
        }
        let cx = x.cx;
        let before = cx.size((size - 1) / 2);
        let padded = x
            .square()
            .pad_axis(channel_axis, before, cx.size(size / 2), 0)?;
        let neighbours = x.size(-1).iota().expand_dims(1) + cx.size(size).iota();
        let squares = padded.gather(neighbours, channel_axis as i32);
        let sum = squares.reduce(Reduce::Sum, &[channel_axis + 1]);
        let base = sum * options.alpha + options.bias;
        Ok(x * base.binary(Binary::Pow, -options.beta))
    })
}

/// An experimental operator, with which converters from Core ML start their models.
fn image_scaler(node: Node) -> Result<Val> {
    let x = node.input(0);
    let bias = node
        .cx
        .constant(Tensor::vector::<f32>(node.required("bias")?));
    Ok(x * node.attr("scale", 1.0f32) + Layout::ChannelsFirst.per_channel(bias, x)?)
}

fn dropout(node: Node) -> Result<Vec<Val>> {
    node.ignore(&["seed"]);
    let x = node.input(0);
    let ratio = node.float_or_input("ratio", 1);
    if let Some(training) = node.optional_input(2)
        && training.int("training mode")? != 0
        && ratio.and_then(Val::uniform) != Some(0.0)
    {
        let help = "call model.eval() before the export";
        return Err(Refusal::unsupported("is in training mode", help));
    }
    if !node.wants_output(1) {
        return Ok(vec![x]);
    }
    let kept = node.cx.constant(Tensor::scalar(Bool::from(true)));
    let kept = if node.opset < 10 { kept.to_f32() } else { kept };
    Ok(vec![x, kept.fill_like(x)])
}
