//! The fused integer LSTM: int8 weights and hidden state, an int16 cell, and five intermediates.

use super::Rewriter;
use super::integer_layers::{check_bias, min_weight_scale};
use super::weights::min_max;
use crate::plan::Weights;
use crate::roles::{WeightOperand, weight_operands};
use crate::weights::WeightFormat;
use crate::{Affine, IntType, Range, Result};
use std::sync::Arc;
use tflc_ir::contract::integer_kernels::{
    LSTM_GATE_SCALE, LSTM_MAX_CELL_MAGNITUDE, LSTM_MIN_CELL_MAGNITUDE,
};
use tflc_ir::op::Lstm;
use tflc_ir::{Node, Op, Shape};

/// Leaves room for a cell that grows beyond what calibration saw.
const CELL_HEADROOM: f32 = 4.0;
const GATE: Affine = Affine {
    int: IntType::Int16,
    scale: LSTM_GATE_SCALE,
    zero_point: 0,
};

impl Rewriter<'_> {
    pub(super) fn integer_lstm(&mut self, node: &Node, options: &Lstm) -> Result<()> {
        for weights in weight_operands(self.float, node) {
            self.quantize_gate(node, weights)?;
        }
        let hidden = self.params(node.outputs[0]);
        self.set_state_type(node, Lstm::OUTPUT_STATE, hidden);
        self.set_state_type(node, Lstm::CELL_STATE, self.cell_params(node, options));

        // The intermediates hold no data, and only tell the kernel these scales.
        let mut options = options.clone();
        options.intermediates = [GATE, GATE, GATE, GATE, hidden]
            .map(|params| params.ty(&Shape::fixed(&[0])))
            .to_vec();
        self.graph.set_op(node.id, Op::Lstm(Arc::new(options)));
        Ok(())
    }

    /// Quantizes one weight matrix, and the gate's bias if the matrix is for the input.
    fn quantize_gate(&mut self, node: &Node, weights: WeightOperand) -> Result<()> {
        let format = WeightFormat::INT8_PER_TENSOR;
        let mut planned = match self.plan[node.id].gate_weights.get(&weights.operand) {
            Some(optimized) if optimized.scales.len() == 1 => Weights::clone(optimized),
            _ => min_max(self.float, node, weights, format)?,
        };
        if let Some(bias_operand) = bias_operand_of(weights.operand)
            && let Some(bias) = node.input(bias_operand)
            && let Some(tensor) = self.float.constant(bias)
        {
            let elements = tensor.values::<f32>()?;
            check_bias(node, &elements)?;
            let data = self.operand_params(node, 0);
            let min_scale = min_weight_scale(Range::of(&elements).magnitude(), data, format);
            if planned.scales[0] < min_scale {
                planned.scales[0] = min_scale;
                planned.quantized = None;
            }
            let stored = self.quantized_bias(bias, &elements, data, &planned.scales)?;
            self.graph.set_input(node.id, bias_operand, stored);
        }
        let stored = self.new_weights(node, weights, format, &planned)?;
        self.graph.set_input(node.id, weights.operand, stored);
        Ok(())
    }

    fn set_state_type(&mut self, node: &Node, operand: usize, params: Affine) {
        let state = node.inputs[operand];
        let ty = params.ty(self.float.shape(state));
        self.graph.set_type(state, ty);
    }

    /// The kernel needs a power of two as the cell's scale.
    fn cell_params(&self, node: &Node, options: &Lstm) -> Affine {
        let calibrated = self.plan[node.inputs[Lstm::CELL_STATE]].range;
        let mut magnitude = calibrated.magnitude() * CELL_HEADROOM;
        if options.cell_clip > 0.0 {
            magnitude = magnitude.min(options.cell_clip);
        }
        let supported = Range::new(LSTM_MIN_CELL_MAGNITUDE, LSTM_MAX_CELL_MAGNITUDE);
        let power_of_two = supported.clamp(magnitude).log2().ceil().exp2();
        Affine::fixed(IntType::Int16, Range::around_zero(power_of_two))
    }
}

/// The bias that goes with a gate's input weights. Recurrent weights have none.
fn bias_operand_of(weights: usize) -> Option<usize> {
    let position = Lstm::GATE_WEIGHTS.iter().position(|&it| it == weights)?;
    Lstm::GATE_BIASES.get(position).copied()
}
