//! The faults of a model, or of its plan, that end a quantization with an error.

use crate::plan::{GraphPlan, Plan};
use crate::roles::{is_entry, is_numeric, is_real, real_inputs, weight_operands};
use crate::weights::PARALLEL_CHUNK;
use crate::{IoType, QuantError, Result, Summary};
use rayon::prelude::*;
use std::collections::{HashMap, HashSet};
use tflc_ir::{Graph, Module, Node, Op, Port};

/// Refuses NaN in a layer's constants. It would spread through calibration, and leave all later
/// layers without a range.
pub(crate) fn weights(module: &Module) -> Result<()> {
    let mut constants = Vec::new();
    for graph in &module.graphs {
        let mut checked = HashSet::new();
        for node in graph.nodes() {
            if weight_operands(graph, node).is_empty() {
                continue;
            }
            for value in real_inputs(graph, node) {
                if let Some(tensor) = graph.constant(value)
                    && checked.insert(value)
                {
                    constants.push((node, tensor));
                }
            }
        }
    }
    // Transposed and scaled weights are computed when they are first read, which is here.
    let constants = constants.par_iter().with_max_len(1);
    match constants.find_first(|(_, tensor)| tensor.values().is_ok_and(|it| has_nan(&it))) {
        Some((node, _)) => Err(QuantError::non_finite(node)),
        None => Ok(()),
    }
}

fn has_nan(values: &[f32]) -> bool {
    values.par_chunks(PARALLEL_CHUNK).any(|chunk| {
        // Without an early exit, this loop vectorizes.
        chunk.iter().fold(false, |any, value| any | value.is_nan())
    })
}

/// Refuses integer inputs and outputs that have no range.
pub(crate) fn ends(module: &Module, plan: &Plan) -> Result<()> {
    for id in module.graph_ids().filter(|&id| is_entry(module, id)) {
        let graph = module.graph(id);
        ports_have_ranges(graph, &plan[id], graph.inputs(), plan.input_type)?;
        ports_have_ranges(graph, &plan[id], graph.outputs(), plan.output_type)?;
    }
    Ok(())
}

fn ports_have_ranges(
    graph: &Graph,
    plan: &GraphPlan,
    ports: &[Port],
    wanted: IoType,
) -> Result<()> {
    if wanted == IoType::Float32 {
        return Ok(());
    }
    for port in ports {
        if is_real(graph, port.value) && !plan[port.value].range.is_bounded() {
            let name = port.name.clone();
            return Err(QuantError::IoWithoutRange { name, wanted });
        }
    }
    Ok(())
}

/// Refuses a quantized module that still has float operators, and lists them with their reasons.
pub(crate) fn integer_only(module: &Module, summary: &Summary) -> Result<()> {
    let mut reasons = HashMap::new();
    for exception in &summary.exceptions {
        reasons.insert(exception.name.as_str(), exception.reason.as_str());
    }
    let mut floats = Vec::new();
    for graph in &module.graphs {
        for node in graph.nodes() {
            // With no float operator left, conversions can only be at the inputs and outputs.
            let is_conversion = matches!(node.op, Op::Quantize(_) | Op::Dequantize);
            if is_numeric(graph, node) && !is_conversion {
                floats.push(describe_float_node(node, &reasons));
            }
        }
    }
    if !floats.is_empty() {
        return Err(QuantError::FloatOperators(floats));
    }
    Ok(())
}

fn describe_float_node(node: &Node, reasons: &HashMap<&str, &str>) -> String {
    let name = node.origin.name();
    let op = node.op.name();
    if let Some(reason) = reasons.get(name) {
        format!("`{name}` ({op}): {reason}")
    } else if name.ends_with("/clamped") {
        // Applying the plan has added this node, so the plan has no reason for it.
        format!("`{name}` ({op}): without this clamp, the values would overflow QUANTIZE")
    } else {
        format!("`{name}` ({op})")
    }
}
