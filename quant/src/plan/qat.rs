//! Keeps the scales and bit widths that quantization-aware training (QAT) has fixed.
//!
//! A model from QAT has learnt to work with exactly these scales, so any others would add error.

use super::{GraphPlan, Plan, ValuePlan, Weights, explicit};
use crate::prepare::QatParams;
use crate::roles::{is_weighted, real_inputs, scheduled, weight_operands};
use crate::weights::{Grouping, Layout, WeightFormat, covering_scales};
use crate::{QuantError, Range, Result};
use std::collections::HashSet;
use std::sync::Arc;
use tflc_ir::op::FakeQuantParams;
use tflc_ir::{Graph, GraphId, Module, Node, NodeId, Op};

/// The plan for a value that was fake-quantized with one scale for the whole tensor.
pub(super) fn value_plan(params: &FakeQuantParams) -> ValuePlan {
    let (low, high) = params.bounds(0);
    ValuePlan {
        range: Range::of(&[low, high]),
        pinned: true,
        qat_scale: Some(params.scales[0]),
        ..ValuePlan::default()
    }
}

/// The nodes that read or write a value that was trained with more than 8 bits.
pub(super) fn nodes_beyond_8_bits(graph: &Graph) -> HashSet<NodeId> {
    let order = scheduled(graph);
    let mut found = HashSet::new();
    // The bit width spreads downstream until the next fake quantization.
    for node in &order {
        let is_beyond = match &node.op {
            Op::FakeQuant(params) => exceeds_8_bits(params),
            _ => producers(graph, node).any(|producer| found.contains(&producer)),
        };
        if is_beyond {
            found.insert(node.id);
        }
    }
    // It also spreads upstream, as far as the layer that computes the value.
    let mut upstream = HashSet::new();
    for node in order.iter().rev() {
        let is_beyond = match &node.op {
            Op::FakeQuant(params) => exceeds_8_bits(params),
            _ => upstream.contains(&node.id),
        };
        if !is_beyond {
            continue;
        }
        found.insert(node.id);
        if !is_weighted(&node.op) {
            upstream.extend(producers(graph, node));
        }
    }
    found
}

fn producers<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = NodeId> + 'a {
    real_inputs(graph, node).filter_map(|value| Some(graph.producer(value)?.id))
}

/// Keeps weights on the levels that they were trained on, in each channel where the format can.
pub(super) fn keep_weight_scales(plan: &mut Plan, module: &Module, qat: &QatParams) -> Result<()> {
    if !qat.any {
        return Ok(());
    }
    for id in module.graph_ids() {
        let graph = module.graph(id);
        for node in graph.nodes() {
            keep_scales_of_layer(&mut plan[id], id, graph, node, qat)?;
        }
    }
    if qat.constants.values().any(|params| exceeds_8_bits(params)) {
        let warning = "weights that were trained with more than 8 bits are rounded to 8, as the \
                       kernels take no more";
        plan.warnings.push(warning.into());
    }
    Ok(())
}

fn keep_scales_of_layer(
    plan: &mut GraphPlan,
    id: GraphId,
    graph: &Graph,
    node: &Node,
    qat: &QatParams,
) -> Result<()> {
    let [weights] = weight_operands(graph, node)[..] else {
        return Ok(());
    };
    let Some(format) = plan[node.id].scheme.weights() else {
        return Ok(());
    };
    let value = node.inputs[weights.operand];
    let Some(params) = qat.constants.get(&(id, value)) else {
        return Ok(());
    };
    if params.scales.len() == 1 {
        plan[value] = value_plan(params);
    }

    let tensor = weights.tensor(graph, node);
    if params.block_size.map(Grouping::Block) == Some(format.grouping)
        && let Some(blocks) = explicit::int4_blocks(tensor, params)
    {
        plan[node.id].weights = Some(Arc::new(blocks));
        return Ok(());
    }

    let values = tensor.values()?;
    let layout = Layout::new(tensor.shape(), weights.axis, format.grouping);
    let magnitudes = layout
        .magnitudes(&values)
        .ok_or_else(|| QuantError::non_finite(node))?;
    let at_magnitude = layout.shares_at_magnitude(&values, &magnitudes);
    let mut scales = covering_scales(&magnitudes, format);
    for (group, magnitude) in magnitudes.into_iter().enumerate() {
        let Some(qat_scale) = scale_of_group(params, weights.axis, format.grouping, group) else {
            continue;
        };
        let greatest_level = magnitude / qat_scale;
        // The kernels take no -128. Clamping it costs an error of one step in those few weights,
        // while another scale would cost a mean squared error of 1/12 step in all of them.
        let may_clamp = format.bits == 8 && at_magnitude[group] < 1.0 / 12.0;
        let limit = format.max_value() + if may_clamp { 1.5 } else { 0.5 };
        if qat_scale > 0.0 && greatest_level < limit {
            let finer_scale = qat_scale / subdivisions(params, format, greatest_level);
            scales[group] = format.storable(finer_scale);
        }
    }
    plan[node.id].weights = Some(Arc::new(Weights {
        scales,
        quantized: None,
    }));
    Ok(())
}

/// The power of two by which a trained scale can be divided while all its levels still fit.
///
/// The bias is quantized at the weights' scale, so with few levels it would be just as coarse.
fn subdivisions(params: &FakeQuantParams, format: WeightFormat, greatest_level: f32) -> f32 {
    if level_count(params) >= format.max_value() as i64 {
        return 1.0;
    }
    let room = format.max_value() / greatest_level.round().max(1.0);
    room.log2().floor().exp2().max(1.0)
}

fn level_count(params: &FakeQuantParams) -> i64 {
    i64::from(params.quant_max) - i64::from(params.quant_min) + 1
}

fn exceeds_8_bits(params: &FakeQuantParams) -> bool {
    level_count(params) > 256
}

/// The trained scale of a group of weights, if all of them have the same one.
fn scale_of_group(
    params: &FakeQuantParams,
    axis: usize,
    grouping: Grouping,
    group: usize,
) -> Option<f32> {
    if let [scale] = params.scales[..] {
        return Some(scale);
    }
    if params.axis == Some(axis) && grouping == Grouping::Channel {
        return params.scales.get(group).copied();
    }
    None
}
