//! Layers whose activations stay float: the schemes fp16, weight-only and dynamic-range.

use super::Rewriter;
use super::weights::min_max;
use crate::Result;
use crate::plan::survives_float16;
use crate::roles::{
    WeightOperand, become_last_part, is_lookup, part_of, real_operands, weight_operands,
};
use crate::weights::{Grouping, WeightFormat};
use std::sync::Arc;
use tflc_ir::contract::blockwise_kernel_ignores_activation;
use tflc_ir::op::{Activation, Binary, Scales};
use tflc_ir::{Node, NodeId, Op, Tensor, ValueId};

/// Constants other than a layer's are stored as float16 from this many elements.
const MIN_FLOAT16_ELEMENTS: usize = 1024;

impl Rewriter<'_> {
    pub(super) fn store_constants_as_float16(&mut self, node: &Node) -> Result<()> {
        let is_layer = !weight_operands(self.float, node).is_empty();
        // Elsewhere, as in a divisor, the smallest elements may be the ones that count.
        let is_linear = matches!(
            node.op,
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _) | Op::BatchMatMul { .. }
        );
        for (operand, value) in real_operands(self.float, node) {
            let Some(tensor) = self.float.constant(value) else {
                continue;
            };
            let is_worthwhile = is_layer || (is_linear && tensor.len() >= MIN_FLOAT16_ELEMENTS);
            if is_worthwhile && survives_float16(tensor) {
                let restored = self.through_float16(value, tensor)?;
                self.graph.set_input(node.id, operand, restored);
            }
        }
        Ok(())
    }

    /// Stores the weights as integers, behind a DEQUANTIZE.
    pub(super) fn weight_only_layer(&mut self, node: &Node, format: WeightFormat) -> Result<()> {
        for weights in weight_operands(self.float, node) {
            let stored = self.planned_weights(node, weights, format)?;
            let restored = self.dequantized(stored)?;
            self.graph.set_input(node.id, weights.operand, restored);
        }
        self.set_planned_bias(node);
        Ok(())
    }

    /// Gives integer weights to a kernel that quantizes its input on each run.
    pub(super) fn dynamic_range_layer(&mut self, node: &Node, format: WeightFormat) -> Result<()> {
        for weights in weight_operands(self.float, node) {
            let stored = self.planned_weights(node, weights, format)?;
            if is_lookup(&node.op) {
                return self.look_up_rows(node, stored);
            }
            self.graph.set_input(node.id, weights.operand, stored);
        }
        self.set_planned_bias(node);
        self.graph.set_op(node.id, with_asymmetric_inputs(&node.op));
        let is_blockwise = matches!(format.grouping, Grouping::Block(_));
        if is_blockwise && blockwise_kernel_ignores_activation(&node.op) {
            self.split_off_activation(node.id);
        }
        Ok(())
    }

    fn planned_weights(
        &mut self,
        node: &Node,
        weights: WeightOperand,
        format: WeightFormat,
    ) -> Result<ValueId> {
        let entry = &self.plan[node.id];
        let gate = entry.gate_weights.get(&weights.operand);
        if let Some(planned) = gate.or(entry.weights.as_ref()) {
            return self.shared_weights(node, weights, format, planned);
        }
        let planned = min_max(self.float, node, weights, format)?;
        self.new_weights(node, weights, format, &planned)
    }

    fn set_planned_bias(&mut self, node: &Node) {
        if let Some(values) = &self.plan[node.id].bias
            && let Scales::Weighted { bias: operand, .. } = node.op.facts().scales
        {
            let bias = self.graph.add_constant(Tensor::vector(values.clone()));
            self.set_optional_operand(node, operand, bias);
        }
    }

    /// Makes a layer's fused activation an operator of its own.
    fn split_off_activation(&mut self, id: NodeId) {
        let node = self.graph.node(id).clone();
        if let Some(activation) = node.op.activation().as_unary()
            && let Some(linear) = node.op.with_activation(Activation::None)
        {
            let types = vec![self.graph.ty(node.outputs[0]).clone()];
            let origin = part_of(&node, &linear);
            let layer = self.graph.add_node(linear, &node.inputs, types, origin);
            let result = self.graph.node(layer).outputs[0];
            become_last_part(self.graph, &node, activation.into(), &[result]);
        }
    }
}

/// A zero point for each input row gains a bit wherever the input is one-sided, as after a ReLU.
fn with_asymmetric_inputs(op: &Op) -> Op {
    let mut op = op.clone();
    match &mut op {
        Op::FullyConnected(dense) => dense.asymmetric_inputs = true,
        Op::BatchMatMul {
            asymmetric_inputs, ..
        } => *asymmetric_inputs = true,
        Op::Lstm(lstm) => Arc::make_mut(lstm).asymmetric_inputs = true,
        _ => {}
    }
    op
}
