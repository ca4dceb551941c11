//! Bias correction: removes the mean error of each output channel of a layer.
//!
//! This is the empirical bias correction of Nagel et al., "Data-Free Quantization Through Weight
//! Equalization and Bias Correction", 2019, measured after the activation, as in Finkelstein et
//! al., "Fighting Quantization Bias With Bias", 2019. Matching the means before the activation
//! would harm sparse networks: most sums lie far below zero there, and their error says nothing
//! about the few that pass.

use tflc_ir::op::{Activation, Binary, Unary};
use tflc_ir::{DType, Graph, Node, Op, Tensor};
use tflc_runtime::{Memory, OutputBuffer, vectorized, widely_vectorized};

use crate::methods::pass::{FallbackStep, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::geometry::bias_or_zeros;
use crate::methods::support::matrix::{Matrix, add_scaled};
use crate::methods::support::simulate::round_within;
use crate::plan::NodePlan;
use crate::{Affine, Range, Result};

/// A channel that is active only this often is corrected by half of its mean error.
const PRIOR_COUNT: f32 = 4.0;
/// A shift whose square is less than this many times its variance counts as chance.
const SHRINKAGE: f32 = 2.0;
/// Limits that no quantized value reaches.
const NO_LIMITS: Range = Range::new(-65536.0, 65536.0);

pub struct BiasCorrection;

impl Pass for BiasCorrection {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::PostTraining, Need::LossyMode, Need::Samples]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        Some(FallbackStep::Weights)
    }

    fn is_layerwise(&self) -> bool {
        true
    }
}

/// Subtracts the mean patch from all patches, and returns it. A corrected bias takes care of the
/// mean, which leaves the weights only the deviations from it.
pub fn subtract_mean(patches: &mut Matrix) -> Vec<f32> {
    let mut mean = vec![0.0; patches.columns];
    let share = 1.0 / patches.rows as f32;
    vectorized(
        #[inline(always)]
        || {
            for patch in patches.data.chunks_exact(mean.len()) {
                add_scaled(&mut mean, share, patch);
            }
            for patch in patches.data.chunks_exact_mut(mean.len()) {
                add_scaled(patch, -1.0, &mean);
            }
        },
    );
    mean
}

/// For each channel of some patches, the mean error of rounding it, or zero if that is chance. A
/// channel that hardly varies is always rounded the same way, and a faint one is rounded to zero.
pub fn mean_rounding_errors(patches: &Tensor, params: Affine) -> Result<Vec<f32>> {
    let channels = patches.shape().last().copied().unwrap_or(1);
    let values = patches.values::<f32>()?;
    let output = Output::new(Range::ALL, Some(params));
    let share = channels as f32 / values.len() as f32;
    let mut means = vec![0.0; channels];
    let mut squares = vec![0.0; channels];
    widely_vectorized(
        #[inline(always)]
        || {
            for row in values.chunks_exact(channels) {
                add_rounding_errors(&mut means, &mut squares, row, share, output);
            }
        },
    );
    let channels = means.iter().zip(&squares);
    let errors = channels.map(|(&mean, square)| shrunk(mean, share * (square - mean * mean)));
    Ok(errors.collect())
}

#[inline(always)]
fn add_rounding_errors(
    means: &mut [f32],
    squares: &mut [f32],
    row: &[f32],
    share: f32,
    output: Output,
) {
    for ((mean, square), &x) in means.iter_mut().zip(squares).zip(row) {
        let error = output.round(x) - x;
        *mean += share * error;
        *square += share * error * error;
    }
}

/// Shrinks an estimate towards zero by its variance, as the estimator of James and Stein does.
fn shrunk(estimate: f32, variance: f32) -> f32 {
    estimate * (1.0 - SHRINKAGE * variance / (estimate * estimate)).max(0.0)
}

/// Adds to the bias that a layer has in the plan, unless the shift is not finite.
pub fn shift_bias(graph: &Graph, layer: &Node, plan: &mut NodePlan, shift: &[f32]) -> Result<()> {
    if !shift.iter().all(|shift| shift.is_finite()) {
        return Ok(());
    }
    let mut bias = match plan.bias.take() {
        Some(bias) => bias,
        None => bias_or_zeros(graph, layer, shift.len())?,
    };
    add_scaled(&mut bias, 1.0, shift);
    plan.bias = Some(bias);
    Ok(())
}

/// As [`shift_bias`], for the shift that makes up for the layer's own weights.
pub fn shift_for_weights(
    graph: &Graph,
    layer: &Node,
    plan: &mut NodePlan,
    shift: &[f32],
) -> Result<()> {
    shift_bias(graph, layer, plan, shift)?;
    plan.bias_for_weights.clone_from(&plan.bias);
    Ok(())
}

/// The layer whose bias is corrected by the error of this node's result.
///
/// That is the node itself if it is a layer. But in a residual block the activation comes after the
/// addition, so the block's last layer is corrected there.
pub fn corrected_layer<'a>(
    graph: &'a Graph,
    node: &'a Node,
    is_layer: impl Fn(&Node) -> bool,
) -> Option<&'a Node> {
    if is_layer(node) {
        return (!only_feeds_activated_sum(graph, node)).then_some(node);
    }
    if !is_activated_sum(node) {
        return None;
    }
    let mut producers = node
        .inputs
        .iter()
        .filter_map(|&value| graph.producer(value));
    producers.find(|producer| is_layer(producer) && only_feeds_activated_sum(graph, producer))
}

fn is_activated_sum(node: &Node) -> bool {
    matches!(node.op, Op::Binary(Binary::Add, activation) if activation != Activation::None)
}

fn only_feeds_activated_sum(graph: &Graph, layer: &Node) -> bool {
    let result = layer.outputs[0];
    if layer.op.activation() != Activation::None || !graph.has_one_use(result) {
        return false;
    }
    graph.uses(result).first().is_some_and(|usage| {
        let user = graph.node(usage.node);
        is_activated_sum(user) && graph.shape(user.outputs[0]).same_as(graph.shape(result))
    })
}

/// The range of sums to which a node's own activation, or the one after it, responds.
pub fn active_range(graph: &Graph, node: &Node) -> Range {
    let uses = graph.uses(node.outputs[0]);
    let is_rectified = uses.iter().any(|usage| match graph.node(usage.node).op {
        Op::Unary(
            Unary::Relu | Unary::Relu6 | Unary::Gelu | Unary::GeluTanh | Unary::HardSwish,
        ) => true,
        // With a product beside it, this is a swish.
        Op::Unary(Unary::Logistic) => uses.len() == 2,
        _ => false,
    });
    let own = Range::from(node.op.activation().bounds());
    if is_rectified {
        own.clamped_to(Range::at_least(0.0))
    } else {
        own
    }
}

/// For each channel in one sample, the sum of its errors and how often it was active.
pub struct ChannelErrors {
    sums: Vec<f32>,
    active_counts: Vec<f32>,
}

impl ChannelErrors {
    /// Compares the float model's result with the quantized model's `sums`, which are yet to be
    /// clamped and rounded with `params`.
    pub fn measure(
        expected: &Tensor,
        sums: &Tensor,
        channels: usize,
        active: Range,
        params: Option<Affine>,
    ) -> Result<Self> {
        let mut errors = Self {
            sums: vec![0.0; channels],
            active_counts: vec![0.0; channels],
        };
        let expected = expected.values::<f32>()?;
        let sums = sums.values::<f32>()?;
        if expected.len() != sums.len() {
            return Ok(errors);
        }
        // What lies beyond the quantized range is lost whatever the bias.
        let output = Output::new(active, params);
        widely_vectorized(
            #[inline(always)]
            || {
                for (expected, sums) in expected
                    .chunks_exact(channels)
                    .zip(sums.chunks_exact(channels))
                {
                    add_row(
                        &mut errors.sums,
                        &mut errors.active_counts,
                        expected,
                        sums,
                        output,
                    );
                }
            },
        );
        Ok(errors)
    }
}

#[inline(always)]
fn add_row(errors: &mut [f32], counts: &mut [f32], expected: &[f32], sums: &[f32], output: Output) {
    let active = output.limits;
    for (((error, count), &expected), &sum) in errors.iter_mut().zip(counts).zip(expected).zip(sums)
    {
        let expected = output.clamp(expected);
        let sum = output.clamp(sum);
        *error += expected - output.round(sum);
        // A channel is active unless both models are at the same limit.
        let is_active = (expected + sum > 2.0 * active.min) & (expected + sum < 2.0 * active.max);
        *count += f32::from(u8::from(is_active));
    }
}

/// What to add to each channel's bias: a step of Newton's method towards equal means.
/// `are_few` says that the samples are only some of those for calibration.
pub fn bias_shift(samples: &[ChannelErrors], channels: usize, are_few: bool) -> Vec<f32> {
    let shifts = (0..channels).map(|channel| shift_of_channel(samples, channel, are_few));
    shifts
        .map(|shift| if shift.is_finite() { shift } else { 0.0 })
        .collect()
}

fn shift_of_channel(samples: &[ChannelErrors], channel: usize, are_few: bool) -> f32 {
    let mut error = 0.0;
    let mut active_count = PRIOR_COUNT;
    for sample in samples {
        error += sample.sums[channel];
        active_count += sample.active_counts[channel];
    }
    let shift = error / active_count;
    if !are_few {
        return shift;
    }

    // Each sample has a mean error of its own. Correcting what few of them share by chance would
    // add error to all others.
    let mut variance = 0.0;
    for sample in samples {
        let residual = sample.sums[channel] - shift * sample.active_counts[channel];
        variance += (residual / active_count).powi(2);
    }
    shrunk(shift, variance)
}

/// Adds `shift` to each row of the sums, and then applies the activation and rounds.
pub fn shifted_result(
    sums: &Tensor,
    shift: &[f32],
    activation: Activation,
    params: Option<Affine>,
    memory: &Memory,
) -> Result<Tensor> {
    let output = Output::new(Range::from(activation.bounds()), params);
    let elements = sums.values::<f32>()?;
    let mut result = OutputBuffer::new(memory, DType::F32, sums.shape());
    let rows = result.values().chunks_exact_mut(shift.len());
    vectorized(
        #[inline(always)]
        || {
            for (row, sums) in rows.zip(elements.chunks_exact(shift.len())) {
                shift_row(row, sums, shift, output);
            }
        },
    );
    Ok(result.finish()?)
}

#[inline(always)]
fn shift_row(row: &mut [f32], sums: &[f32], shift: &[f32], output: Output) {
    for ((result, sum), shift) in row.iter_mut().zip(sums).zip(shift) {
        *result = output.round(output.clamp(sum + shift));
    }
}

/// How a layer's sums become its result, written so that loops over it vectorize.
#[derive(Clone, Copy)]
struct Output {
    limits: Range,
    /// This is 0 for a float result.
    scale: f32,
    inverse_scale: f32,
}

impl Output {
    fn new(limits: Range, params: Option<Affine>) -> Self {
        let scale = params.map_or(0.0, |params| params.scale);
        Self {
            limits: params.map_or(limits, |params| limits.clamped_to(params.range())),
            scale,
            inverse_scale: scale.recip(),
        }
    }

    #[inline(always)]
    fn clamp(self, x: f32) -> f32 {
        let x = if x < self.limits.min {
            self.limits.min
        } else {
            x
        };
        if x > self.limits.max {
            self.limits.max
        } else {
            x
        }
    }

    #[inline(always)]
    fn round(self, x: f32) -> f32 {
        if self.scale > 0.0 {
            round_within(x * self.inverse_scale, NO_LIMITS) * self.scale
        } else {
            x
        }
    }
}
