//! Gives a 16x8 layer an int32 bias, which selects LiteRT's optimized kernel, if no data can make
//! its sums overflow.
//!
//! With typical weights, that holds up to a depth of about 2,000. A deeper layer reads its data
//! with one or two bits less, which a float clamp before the QUANTIZE guarantees.

use tflc_ir::contract::Site;
use tflc_ir::contract::accumulator::{GreatestSums, INT16_MAGNITUDE, has_optimized_16x8_kernel};
use tflc_ir::op::{Binary, Scales};
use tflc_ir::{DType, Graph, Node, Op, Quant, Tensor, Type, ValueId};

use super::conversions::dequantized;
use super::filters;
use crate::passes::Context;
use crate::passes::edit::{add_op, find_nodes};

/// The factors by which the data's scale may grow. 14 bits still hold 36 dB more than 8 do.
const COARSENINGS: [i64; 2] = [2, 4];

pub fn narrow_biases(graph: &mut Graph, context: &Context) {
    let layers = find_nodes(graph, |site| {
        has_optimized_16x8_kernel(site.op(), context.platform) && site.data().dtype == DType::I16
    });
    for id in layers {
        let node = graph.node(id).clone();
        let Some(factor) = least_coarsening(Site { graph, node: &node }) else {
            continue;
        };
        if factor == 1 || !context.integer_only {
            narrow(graph, &node, factor);
        }
    }
}

/// The least factor for the data's scale at which the optimized kernel is right.
fn least_coarsening(site: Site) -> Option<i64> {
    if site.weights().dtype != DType::I8 || site.bias()?.dtype != DType::I64 {
        return None;
    }
    if matches!(site.op(), Op::Conv2d(_))
        && site.data().shape.size(-1) != site.weights().shape.size(-1)
    {
        // Groups go to a reference kernel in any case.
        return None;
    }
    let worst = GreatestSums::of(site)?.worst;
    // The margin is for rounding the bias, and for the clamp's bound, which float holds inexactly.
    let limit = i64::from(i32::MAX) / 1024 * 1023;
    let mut factors = [1].into_iter().chain(COARSENINGS);
    let factor = factors.find(|&factor| worst / factor <= limit)?;

    // The kernel shifts a sum to the left, within 32 bits, for a multiplier of 1 or more.
    let weight_scales = site.weights().quant.as_deref()?.scales();
    let weight_scale = weight_scales.iter().copied().fold(0.0, f32::max);
    let multiplier = site.data().per_tensor()?.0 * weight_scale / site.result()?.per_tensor()?.0;
    let is_shifted = multiplier * factor as f32 >= 0.999;
    let may_overflow = is_shifted && 2.0 * multiplier * worst as f32 > limit as f32;
    (!may_overflow).then_some(factor)
}

fn narrow(graph: &mut Graph, layer: &Node, factor: i64) -> Option<()> {
    let Scales::Weighted { data, bias, .. } = layer.op.facts().scales else {
        return None;
    };
    let narrow_bias = int32_bias(graph, layer.inputs[bias], factor)?;
    if factor > 1 {
        let coarser = coarsened(graph, layer.inputs[data], factor)?;
        graph.set_input(layer.id, data, coarser);
    }
    graph.set_input(layer.id, bias, narrow_bias);
    Some(())
}

/// The bias in int32, at `factor` times its scale.
fn int32_bias(graph: &mut Graph, bias: ValueId, factor: i64) -> Option<ValueId> {
    let mut elements = Vec::new();
    for element in graph.constant(bias)?.to_i64s().ok()? {
        elements.push((element as f64 / factor as f64).round() as i32);
    }
    let mut quant = graph.ty(bias).quant.as_deref()?.clone();
    filters::scale_by(&mut quant, factor as f32);
    let narrow = graph.add_quantized_constant(Tensor::vector(elements), quant);
    graph.set_name(narrow, graph.origin_of(bias));
    Some(narrow)
}

/// An int16 value at `factor` times its scale, and within its old range.
fn coarsened(graph: &mut Graph, value: ValueId, factor: i64) -> Option<ValueId> {
    let (scale, _) = graph.ty(value).per_tensor()?;
    let mut real = match graph.producer(value) {
        Some(node) if is_quantize_of_float(graph, node) => node.inputs[0],
        _ => dequantized(graph, value),
    };
    let bound = scale * INT16_MAGNITUDE as f32;
    for (kind, bound) in [(Binary::Maximum, -bound), (Binary::Minimum, bound)] {
        let bound = graph.add_constant(Tensor::scalar(bound));
        real = add_op(graph, kind.into(), &[real, bound], graph.ty(real).clone());
    }
    let quant = Quant::PerTensor {
        scale: scale * factor as f32,
        zero_point: 0,
    };
    let ty = Type::quantized(DType::I16, graph.shape(value).clone(), quant);
    Some(add_op(graph, Op::Quantize(DType::I16), &[real], ty))
}

fn is_quantize_of_float(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Quantize(_)) && graph.dtype(node.inputs[0]) == DType::F32
}
