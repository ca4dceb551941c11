//! The scales and zero points that tensors may have, and that operators tie together.

use super::help::describe_scale;
use crate::contract::integer_kernels::FixedOutput;
use crate::contract::quantized::has_blockwise_kernel;
use crate::contract::{Platform, Rule, Site, Target, Violation, has_per_channel_kernel};
use crate::op::{Scales, Unary};
use crate::{DType, Graph, Op, Quant, Type, ValueId};

/// How far, relatively, a bias's scale may be from the product that kernels take it to be.
const BIAS_TOLERANCE: f64 = 0.02;
/// How far, relatively, a result's scale may be from the one that its kernel dictates.
const FIXED_SCALE_TOLERANCE: f32 = 1e-3;

/// The tensors whose own scales or zero points are out of range.
pub fn out_of_range(graph: &Graph) -> Vec<Violation> {
    let mut found = Vec::new();
    for value in graph.value_ids() {
        if graph.is_used(value) || graph.producer(value).is_some() {
            found.extend(check_parameters(graph, value));
        }
    }
    found
}

fn check_parameters(graph: &Graph, value: ValueId) -> Option<Violation> {
    let ty = graph.ty(value);
    let quant = ty.quant.as_deref()?;
    let (lowest, highest) = ty.dtype.integer_range()?;
    for &zero_point in quant.zero_points() {
        if !(lowest..=highest).contains(&i64::from(zero_point)) {
            let cause = format!("its zero point {zero_point} is outside {}", ty.dtype);
            return Some(tensor_violation(graph, value, cause));
        }
    }

    let is_constant = graph.constant(value).is_some();
    let mut warning = None;
    for &scale in quant.scales() {
        if scale.is_normal() && scale > 0.0 {
            continue;
        }
        // Kernels only multiply by a constant's scale. A tiny one merely keeps XNNPACK away.
        let is_harmless = is_constant && (0.0..f32::MIN_POSITIVE).contains(&scale);
        if is_harmless && warning.is_some() {
            continue;
        }
        let cause = format!("its scale {scale:e} is not a positive, normal number");
        let violation = tensor_violation(graph, value, cause);
        if !is_harmless {
            return Some(violation);
        }
        warning = Some(violation.warning());
    }
    warning
}

fn tensor_violation(graph: &Graph, value: ValueId, cause: String) -> Violation {
    Violation::new(Rule::Scale, graph.origin_of(value).name(), cause)
}

/// A layer's weights, or a lookup's table.
struct Weights {
    operand: usize,
    /// The axis that may have a scale for each index.
    channel_axis: usize,
}

fn weights_of(op: &Op) -> Option<Weights> {
    if *op == Op::EmbeddingLookup {
        return Some(Weights {
            operand: 1,
            channel_axis: 0,
        });
    }
    let Scales::Weighted {
        weights,
        channel_axis,
        ..
    } = op.facts().scales
    else {
        return None;
    };
    Some(Weights {
        operand: weights,
        channel_axis,
    })
}

/// Tensors that have several scales where one is needed, or the other way round.
pub fn per_channel(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    let data = match site.op() {
        Op::EmbeddingLookup => site.result()?.dtype,
        _ => site.data().dtype,
    };
    if matches!(site.op(), Op::DepthwiseConv2d(_))
        && data == DType::F32
        && site.weights().per_tensor().is_some()
        && site.weights().shape.size(3) != Some(1)
    {
        let cause = "with float data, its weights need a scale for each channel";
        return Some(Violation::at(site, Rule::Scale, cause));
    }

    let operands = site
        .node
        .operands()
        .map(|(index, value)| (Some(index), value));
    let results = site.node.outputs.iter().map(|&value| (None, value));
    for (operand, value) in operands.chain(results) {
        if !takes_granularity(site.op(), data, operand, site.graph.ty(value), target) {
            let runtime = target.title();
            let origin = site.graph.origin_of(value);
            let name = origin.name();
            let cause = format!("{runtime} does not take the several scales of `{name}`");
            return Some(Violation::at(site, Rule::Scale, cause));
        }
    }
    None
}

/// Whether a tensor may have as many scales as it has. `operand` is `None` for a result.
fn takes_granularity(
    op: &Op,
    data: DType,
    operand: Option<usize>,
    ty: &Type,
    target: Target,
) -> bool {
    match ty.quant.as_deref() {
        None | Some(Quant::PerTensor { .. }) => true,
        Some(Quant::Blockwise { .. }) => {
            operand == Some(1) && data == DType::F32 && has_blockwise_kernel(op, target)
        }
        Some(Quant::PerAxis { axis, .. }) => {
            if let Some(weights) = weights_of(op)
                && operand == Some(weights.operand)
            {
                return *axis == weights.channel_axis
                    && has_per_channel_kernel(op, data, ty.dtype, target);
            }
            match op.facts().scales {
                Scales::Weighted { bias, .. } => operand == Some(bias),
                _ => target.is_litert() && matches!(op, Op::Dequantize | Op::Quantize(_)),
            }
        }
    }
}

/// Tensors that have a zero point where the kernel assumes symmetric quantization.
pub fn zero_points(site: Site, _: Platform) -> Option<Violation> {
    let cause = if let Some(zero_point) = int16_zero_point(site) {
        format!("an int16 tensor has zero point {zero_point} instead of 0")
    } else if let Some(zero_point) = site.bias().and_then(nonzero_zero_point) {
        format!("its bias has zero point {zero_point} instead of 0")
    } else {
        let zero_point = ignored_weights_zero_point(site)?;
        format!("its weights have zero point {zero_point} instead of 0")
    };
    Some(Violation::at(site, Rule::Scale, cause))
}

fn nonzero_zero_point(ty: &Type) -> Option<i32> {
    let zero_points = ty.quant.as_deref()?.zero_points();
    zero_points.iter().copied().find(|&zero| zero != 0)
}

/// Kernels that compute on int16 data take all their int16 tensors to be symmetric.
fn int16_zero_point(site: Site) -> Option<i32> {
    let op = site.op();
    let only_copies =
        matches!(op.facts().scales, Scales::SameAsInput(_)) || !op.graphs().is_empty();
    // An 8-bit SOFTMAX may give int16 with the lowest zero point, for QUANTIZE to take.
    let leaves_int16 = matches!(op, Op::Quantize(to) if *to != DType::I16);
    if site.data().dtype != DType::I16 || only_copies || leaves_int16 {
        return None;
    }
    let types = site.values().map(|value| site.graph.ty(value));
    types
        .filter(|ty| ty.dtype == DType::I16)
        .find_map(nonzero_zero_point)
}

fn ignored_weights_zero_point(site: Site) -> Option<i32> {
    let weights = site.input(weights_of(site.op())?.operand);
    let is_applied = match site.op() {
        // A lookup that does not dequantize passes the zero point on.
        Op::EmbeddingLookup => site.result()?.dtype == weights.dtype,
        Op::FullyConnected(_) if site.data().dtype == DType::I8 => weights.per_tensor().is_some(),
        _ => weights.dtype == DType::U8,
    };
    if is_applied {
        return None;
    }
    nonzero_zero_point(weights)
}

/// Operators that pass integers on as they are, but have different scales on their two sides.
pub fn shared(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    let Scales::SameAsInput(tied) = site.op().facts().scales else {
        return None;
    };
    let data = site.data();
    match site.op() {
        // These kernels do rescale.
        Op::Unary(Unary::Relu6) if target.is_litert() => return None,
        Op::Concat { .. } if data.dtype == DType::U8 || target == Target::EthosU => return None,
        Op::Unary(Unary::Neg) if target == Target::EthosU => return None,
        Op::Unary(Unary::Neg) => return negation(site),
        _ => {}
    }
    // Only types of up to 16 bits hold quantized activations.
    if data.dtype.size() > 2 {
        return None;
    }
    let operands = site
        .node
        .operands()
        .filter(|&(index, _)| tied.contains(index));
    let operands = operands.map(|(_, value)| value);
    for value in operands.chain(site.node.outputs.iter().copied()) {
        let other = site.graph.ty(value);
        if other.dtype == data.dtype && other.quant != data.quant {
            let cause = format!(
                "does not rescale, but has {} on one side and {} on another",
                describe_scale(data),
                describe_scale(other)
            );
            return Some(Violation::at(site, Rule::Scale, cause));
        }
    }
    None
}

fn negation(site: Site) -> Option<Violation> {
    let (scale, zero_point) = site.data().per_tensor()?;
    if site.result()?.per_tensor() == Some((scale, zero_point.wrapping_neg())) {
        return None;
    }
    let negated = -i64::from(zero_point);
    let cause = format!(
        "negates the stored integers, so its result needs scale {scale:e} and zero point {negated}"
    );
    Some(Violation::at(site, Rule::Scale, cause))
}

/// Operators such as SOFTMAX, whose kernel dictates the scale and zero point of the result.
pub fn fixed_output(site: Site, platform: Platform) -> Option<Violation> {
    let Scales::FixedRange { min, max } = site.op().facts().scales else {
        return None;
    };
    let result = site.result()?;
    // LiteRT's 8-bit TANH builds its table from whatever scale the file has.
    if *site.op() == Op::Unary(Unary::Tanh) && result.dtype != DType::I16 && platform.is_litert() {
        return None;
    }
    let (scale, zero_point) = result.per_tensor()?;
    let mut wanted = FixedOutput::new(result.dtype, min, max);
    if result.dtype == DType::I16 && site.data().dtype != DType::I16 {
        // An 8-bit kernel with an int16 result spreads the range from 0 to 1 over all 16 bits.
        wanted.scale = 1.0 / 65536.0;
        wanted.zero_point = i16::MIN.into();
    }
    let FixedOutput {
        scale: wanted_scale,
        zero_point: wanted_zero_point,
    } = wanted;
    let is_close = (scale / wanted_scale - 1.0).abs() <= FIXED_SCALE_TOLERANCE;
    if is_close && zero_point == wanted_zero_point {
        return None;
    }
    let cause = format!(
        "its result has {}, where the kernel needs {wanted_scale:e} and {wanted_zero_point}",
        describe_scale(result)
    );
    Some(Violation::at(site, Rule::Scale, cause))
}

/// Kernels add the bias's integers to the accumulator, whatever scale the file gives them.
pub fn bias_scale(site: Site, _: Platform) -> Option<Violation> {
    let (data_scale, _) = site.data().per_tensor()?;
    let bias_scales = site.bias()?.quant.as_deref()?.scales();
    let weight_scales = site.weights().quant.as_deref()?.scales();
    if bias_scales.is_empty() || weight_scales.is_empty() {
        return None;
    }
    for channel in 0..bias_scales.len().max(weight_scales.len()) {
        // A single scale stands for all channels.
        let bias = f64::from(bias_scales[channel % bias_scales.len()]);
        let weights = f64::from(weight_scales[channel % weight_scales.len()]);
        let wanted = f64::from(data_scale) * weights;
        let tolerance = BIAS_TOLERANCE * wanted + f64::from(f32::MIN_POSITIVE);
        if (bias - wanted).abs() > tolerance {
            let cause = format!(
                "its bias has scale {bias:.3e} in channel {channel}, \
                 but is added at the input's scale times the weights', {wanted:.3e}"
            );
            return Some(Violation::at(site, Rule::Scale, cause));
        }
    }
    None
}
