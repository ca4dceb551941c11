//! Simulates quantized arithmetic in float (fake quantization), one node at a time.

use tflc_ir::op::Scales;
use tflc_ir::{DType, Graph, GraphId, Module, Node, Op, Tensor, ValueId};
use tflc_runtime::{FLOAT_TO_INT_BIAS, Session, vectorized};

use crate::plan::NodePlan;
use crate::roles::{WeightOperand, weight_operands};
use crate::weights::{Layout, WeightFormat, covering_scales};
use crate::{Affine, IntType, QuantError, Range, Result};

/// The tensors of one run, by [`ValueId::index`].
pub type Values = Vec<Option<Tensor>>;

/// The nearest integer within the limits, computed in a way that vectorizes on every processor.
#[inline(always)]
pub fn round_within(x: f32, limits: Range) -> f32 {
    let x = if x > limits.min { x } else { limits.min };
    let x = if x < limits.max { x } else { limits.max };
    // Floats of the sum's size lie 1 apart, so the addition rounds.
    (x + FLOAT_TO_INT_BIAS) - FLOAT_TO_INT_BIAS
}

/// Clips and rounds a float tensor as quantization would, and leaves it in float.
pub fn fake_quantize(tensor: Tensor, params: Option<Affine>) -> Result<Tensor> {
    if tensor.dtype() != DType::F32 {
        return Ok(tensor);
    }
    let Some(params) = params else {
        return Ok(tensor);
    };
    let (low, high) = params.int.limits();
    let limits = Range::new(
        (low - params.zero_point) as f32,
        (high - params.zero_point) as f32,
    );
    let inverse_scale = params.scale.recip();
    let values = tensor.values::<f32>()?;
    let rounded = vectorized(
        #[inline(always)]
        || {
            let mut rounded = vec![0.0; values.len()];
            for (result, x) in rounded.iter_mut().zip(&*values) {
                *result = round_within(x * inverse_scale, limits) * params.scale;
            }
            rounded
        },
    );
    Ok(Tensor::from_vec(tensor.shape(), rounded)?)
}

/// A node's operands, from the values of a run or from the graph's constants.
pub fn operands<'a>(graph: &'a Graph, node: &Node, values: &'a Values) -> Vec<Option<&'a Tensor>> {
    node.inputs
        .iter()
        .map(|&value| values[value.index()].as_ref().or(graph.constant(value)))
        .collect()
}

/// The nodes of a graph in the order of execution.
pub fn scheduled_nodes(graph: &Graph) -> Vec<&Node> {
    graph
        .schedule()
        .into_iter()
        .map(|id| graph.node(id))
        .collect()
}

/// Whether the nodes of a model can be run one at a time, for many samples side by side.
pub fn is_stateless(module: &Module) -> bool {
    module.graphs.iter().flat_map(Graph::nodes).all(|node| {
        let is_pure_control_flow = !node.op.graphs().is_empty() && !node.op.has_effect();
        // An LSTM's state is reset before each run of the node.
        node.op.is_pure() || is_pure_control_flow || matches!(node.op, Op::Lstm(_))
    })
}

/// The weights of a node that can be run on its own, which rules out an LSTM.
pub fn sole_weights(graph: &Graph, node: &Node) -> Option<WeightOperand> {
    if !node.op.is_pure() {
        return None;
    }
    weight_operands(graph, node).first().copied()
}

/// One layer with fake-quantized weights. It is a model of its own, so that a program packs those
/// weights once for all samples.
pub struct SimulatedLayer {
    pub module: Module,
    /// The operands of the original node that are this model's inputs.
    input_operands: Vec<usize>,
}

impl SimulatedLayer {
    /// The node with its weights in `format` and with the plan's bias, unless it has no weights.
    pub fn new(
        graph: &Graph,
        node: &Node,
        plan: &NodePlan,
        format: WeightFormat,
    ) -> Result<Option<Self>> {
        let Some(weights) = sole_weights(graph, node) else {
            return Ok(None);
        };
        let mut constants: Vec<Option<Tensor>> = node
            .inputs
            .iter()
            .map(|&value| graph.constant(value).cloned())
            .collect();
        constants[weights.operand] = Some(rounded_weights(graph, node, weights, plan, format)?);
        if let Some(bias) = &plan.bias
            && let Scales::Weighted { bias: operand, .. } = node.op.facts().scales
        {
            constants.resize(constants.len().max(operand + 1), None);
            constants[operand] = Some(Tensor::vector(bias.clone()));
        }
        Ok(Some(Self::with_constants(graph, node, constants)))
    }

    fn with_constants(graph: &Graph, node: &Node, constants: Vec<Option<Tensor>>) -> Self {
        let mut layer = Graph::new("");
        let mut inputs = Vec::new();
        let mut input_operands = Vec::new();
        for (operand, constant) in constants.into_iter().enumerate() {
            if let Some(tensor) = constant {
                inputs.push(layer.add_constant(tensor));
            } else if let Some(value) = node.input(operand) {
                inputs.push(layer.add_input(operand.to_string(), graph.ty(value).clone()));
                input_operands.push(operand);
            } else {
                inputs.push(ValueId::ABSENT);
            }
        }
        let result_types = vec![graph.ty(node.outputs[0]).clone()];
        let copy = layer.add_node(node.op.clone(), &inputs, result_types, node.origin.clone());
        layer.add_output("", layer.node(copy).outputs[0]);
        Self {
            module: Module::single(layer),
            input_operands,
        }
    }

    /// Runs the layer on the original node's operands, in a session of [`module`](Self::module).
    pub fn run(&self, session: &mut Session, operands: &[Option<&Tensor>]) -> Result<Vec<Tensor>> {
        let inputs = self
            .input_operands
            .iter()
            .filter_map(|&operand| operands[operand].cloned());
        Ok(session.run(GraphId::MAIN, inputs.collect())?)
    }
}

/// The real values of a node's weights in `format`: as the plan has them, or rounded to nearest.
fn rounded_weights(
    graph: &Graph,
    node: &Node,
    weights: WeightOperand,
    plan: &NodePlan,
    format: WeightFormat,
) -> Result<Tensor> {
    let tensor = weights.tensor(graph, node);
    let values = tensor.values()?;
    if plan.scheme.int() == Some(IntType::Uint8) {
        let params = Affine::covering(IntType::Uint8, Range::of(&values), 0.0);
        return fake_quantize(tensor.clone(), Some(params));
    }
    let layout = Layout::new(tensor.shape(), weights.axis, format.grouping);
    let planned = plan.weights.as_deref();
    let scales = match planned {
        Some(planned) => planned.scales.clone(),
        None => {
            let magnitudes = layout
                .magnitudes(&values)
                .ok_or_else(|| QuantError::non_finite(node))?;
            covering_scales(&magnitudes, format)
        }
    };
    let reals = match planned.and_then(|planned| planned.quantized.as_ref()) {
        Some(quantized) => layout.dequantize(quantized, &scales),
        None => layout.dequantize(&layout.round(&values, &scales, format.max_value()), &scales),
    };
    Ok(Tensor::from_vec(tensor.shape(), reals)?)
}
