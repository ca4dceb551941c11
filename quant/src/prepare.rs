//! Brings a float module into the form that calibration and planning work on.
//!
//! Weights become plain float32 constants, whatever quantization-aware training (QAT) or an earlier
//! conversion did to them, and operators whose integer form has inner values are split. The steps
//! depend on no option, so that saved statistics suit any later conversion.

use crate::roles::{add_in_place_of, add_part, become_last_part, is_real, is_weighted, part_of};
use crate::{Mode, QuantError, Range, Result};
use std::collections::HashMap;
use std::sync::Arc;
use tflc_ir::op::{Activation, Binary, FakeQuantParams, Purpose, Scales, Ties};
use tflc_ir::{DType, Graph, GraphId, Module, Node, Op, Quant, Tensor, Type, ValueId};

/// What QAT has fixed.
#[derive(Debug, Clone, Default)]
pub(crate) struct QatParams {
    /// Whether the model has any fake quantization.
    pub any: bool,
    /// The fake quantization that has been folded into each of these constants.
    pub constants: HashMap<(GraphId, ValueId), Arc<FakeQuantParams>>,
}

/// The mode that keeps what the source model has fixed: integer activations only if some were
/// fake-quantized.
pub(crate) fn trained_mode(module: &Module) -> Mode {
    let mut mode = Mode::None;
    for graph in &module.graphs {
        for node in graph.nodes() {
            let Op::FakeQuant(params) = &node.op else {
                continue;
            };
            if graph.constant(node.inputs[0]).is_none() {
                return Mode::Int8;
            }
            if params.purpose == Purpose::DynamicRange {
                mode = Mode::Dynamic;
            } else if mode == Mode::None {
                mode = Mode::WeightOnly;
            }
        }
    }
    mode
}

/// Whether the source model says of each tensor whether it is quantized.
pub(crate) fn is_explicitly_quantized(module: &Module) -> bool {
    let mut nodes = module.graphs.iter().flat_map(Graph::nodes);
    nodes.any(|node| matches!(&node.op, Op::FakeQuant(it) if it.purpose != Purpose::Training))
}

/// Makes all weights plain float32 constants.
pub(crate) fn weights(module: &mut Module) -> Result<QatParams> {
    let mut qat = QatParams::default();
    for id in module.graph_ids() {
        let graph = module.graph_mut(id);
        for node in graph.schedule() {
            if let Op::Dequantize = graph.node(node).op {
                replace_dequantize(graph, &graph.node(node).clone())?;
            }
            let Op::FakeQuant(params) = graph.node(node).op.clone() else {
                continue;
            };
            qat.any = true;
            if let Some(constant) = fold(graph, &graph.node(node).clone())? {
                qat.constants.insert((id, constant), params);
            }
        }
        graph.prune();
        refuse_integer_layers(graph)?;
    }
    Ok(qat)
}

fn refuse_integer_layers(graph: &Graph) -> Result<()> {
    for layer in graph.nodes().filter(|node| is_weighted(&node.op)) {
        let mut operands = layer.operands();
        if operands.any(|(_, value)| graph.ty(value).quant.is_some()) {
            return Err(QuantError::AlreadyQuantized(layer.origin.name().into()));
        }
    }
    Ok(())
}

/// Turns the DEQUANTIZE of stored weights, or of a QUANTIZE's result, into fake quantization.
fn replace_dequantize(graph: &mut Graph, node: &Node) -> Result<()> {
    let stored = node.inputs[0];
    let ty = graph.ty(stored).clone();
    let real = if let Some(tensor) = graph.constant(stored) {
        let tensor = tflc_runtime::dequantize(tensor, &ty)?;
        add_in_place_of(graph, stored, tensor)
    } else if let Some(producer) = graph.producer(stored)
        && let Op::Quantize(_) = producer.op
        && is_real(graph, producer.inputs[0])
    {
        producer.inputs[0]
    } else {
        return Ok(());
    };
    match fake_quant_params(&ty) {
        Some(params) => {
            graph.set_op(node.id, Op::FakeQuant(Arc::new(params)));
            graph.set_input(node.id, 0, real);
        }
        None => graph.replace_uses(node.outputs[0], real),
    }
    Ok(())
}

/// The fake quantization that rounds as a type does. Float16 and blockwise types have none.
fn fake_quant_params(ty: &Type) -> Option<FakeQuantParams> {
    let quant = ty.quant.as_deref()?;
    let (quant_min, quant_max) = ty.dtype.integer_range()?;
    if quant.scales().is_empty() {
        return None;
    }
    Some(FakeQuantParams {
        scales: quant.scales().to_vec(),
        zero_points: quant.zero_points().to_vec(),
        axis: match quant {
            Quant::PerAxis { axis, .. } => Some(*axis),
            _ => None,
        },
        quant_min: quant_min as i32,
        quant_max: quant_max as i32,
        ties: Ties::Even,
        block_size: None,
        purpose: Purpose::Training,
    })
}

/// Replaces a node whose one operand is constant by its result.
fn fold(graph: &mut Graph, node: &Node) -> Result<Option<ValueId>> {
    let Some(tensor) = graph.constant(node.inputs[0]) else {
        return Ok(None);
    };
    let result = tflc_runtime::evaluate(&node.op, &[Some(tensor)])?.remove(0);
    let constant = add_in_place_of(graph, node.inputs[0], result);
    graph.replace_uses(node.outputs[0], constant);
    Ok(Some(constant))
}

/// Splits the operators whose integer form has inner values, so that calibration sees those.
pub(crate) fn activations(module: &mut Module) -> Result<()> {
    for graph in &mut module.graphs {
        for id in graph.schedule() {
            let node = graph.node(id);
            if node.op == Op::AddN && is_real(graph, node.outputs[0]) {
                split_sum(graph, &node.clone())?;
            } else if let Op::FakeQuant(params) = &node.op
                && params.scales.len() > 1
            {
                merge_channels(graph, &node.clone(), &params.clone())?;
            } else if let Scales::Weighted { bias, .. } = node.op.facts().scales
                && let Some(value) = node.input(bias)
                && graph.constant(value).is_none()
            {
                split_off_bias(graph, &node.clone(), bias)?;
            }
        }
    }
    Ok(())
}

/// Turns an ADD_N into a balanced tree, which rounds each term fewer times than a chain does.
fn split_sum(graph: &mut Graph, node: &Node) -> Result<()> {
    let mut terms = node.inputs.to_vec();
    while terms.len() > 2 {
        let mut sums = Vec::new();
        for pair in terms.chunks(2) {
            sums.push(match pair {
                [single] => *single,
                _ => add_part(graph, node, Op::ADD, pair)?,
            });
        }
        terms = sums;
    }
    become_last_part(graph, node, Op::ADD, &terms);
    Ok(())
}

/// Adds a computed bias after the layer, because integer kernels take only a constant one.
fn split_off_bias(graph: &mut Graph, node: &Node, operand: usize) -> Result<()> {
    let bias = node.inputs[operand];
    let Some(sizes) = graph.shape(bias).sizes() else {
        return Ok(());
    };
    let Some(linear) = node.op.with_activation(Activation::None) else {
        return Ok(());
    };
    let mut inputs = node.inputs.clone();
    inputs[operand] = graph.add_constant(Tensor::full(DType::F32, &sizes, 0.0)?);
    let types = vec![graph.ty(node.outputs[0]).clone()];
    let layer = graph.add_node(linear, &inputs, types, node.origin.clone());

    let terms = [graph.node(layer).outputs[0], bias];
    let add = Op::Binary(Binary::Add, node.op.activation());
    become_last_part(graph, node, add, &terms);
    graph.set_origin(node.id, part_of(node, &Op::ADD));
    Ok(())
}

/// An activation has one scale, so per-channel ranges from QAT become clamps within one range.
fn merge_channels(graph: &mut Graph, node: &Node, params: &FakeQuantParams) -> Result<()> {
    let Some(axis) = params.axis else {
        return Ok(());
    };
    let Some(rank) = graph.shape(node.inputs[0]).rank() else {
        return Ok(());
    };
    let channels = params.scales.len();
    let mut shape = vec![1; rank - axis];
    shape[0] = channels;
    let (lows, highs): (Vec<f32>, Vec<f32>) = (0..channels).map(|it| params.bounds(it)).unzip();
    let range = Range::of(&lows).hull(Range::of(&highs));

    let mut value = node.inputs[0];
    for (kind, bounds) in [(Binary::Maximum, lows), (Binary::Minimum, highs)] {
        // A bound that all channels share is the merged range's own.
        if bounds.iter().any(|&bound| bound != bounds[0]) {
            let bounds = graph.add_constant(Tensor::from_vec(&shape, bounds)?);
            value = add_part(graph, node, kind.into(), &[value, bounds])?;
        }
    }

    let steps = params.quant_max.saturating_sub(params.quant_min).max(255);
    let scale = range.span() / steps as f32;
    let merged = FakeQuantParams {
        scales: vec![scale],
        zero_points: vec![(-range.min.min(0.0) / scale).round() as i32],
        axis: None,
        quant_min: 0,
        quant_max: steps,
        ..*params
    };
    become_last_part(graph, node, Op::FakeQuant(Arc::new(merged)), &[value]);
    Ok(())
}
