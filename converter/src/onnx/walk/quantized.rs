//! Gives the lowerings of quantized models what the walk knows of their operands.

use tflc_ir::ValueId;

use super::frame::{Stored, StoredProto};
use super::{Item, Site, Walker};
use crate::builder::blockers::Result;
use crate::onnx::ops::Attributes;
use crate::onnx::ops::lowering::Lowering;
use crate::onnx::quantized::passing::PlainNode;
use crate::onnx::quantized::{self, Quantized, lstm_weights};

impl<'m> Walker<'m> {
    pub(super) fn translate_quantized(
        &mut self,
        site: &Site<'m>,
        lowering: quantized::Lowering,
    ) -> Result<Vec<Item<'m>>> {
        let operands = self.tensors(&site.operands)?;
        let zero_point_type = match site.operand(2) {
            Item::Stored(Stored {
                proto: StoredProto::Dense(proto),
                ..
            }) => Some(proto.data_type),
            _ => None,
        };
        let meanings = &self.meanings;
        let results = site.lower(&mut self.module.scope.builder, &operands, |node| {
            lowering(Quantized {
                node,
                meanings,
                zero_point_type,
            })
        })?;
        Ok(results.into_iter().map(Item::from).collect())
    }

    /// Runs the lowering of an operator that is not about quantization, but may be amid it.
    pub(super) fn lower_plain(
        &mut self,
        site: &Site<'m>,
        lowering: &Lowering,
        operands: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let node = PlainNode {
            op: &site.op,
            attributes: &site.attributes,
            builder: &mut self.module.scope.builder,
            lower: &|builder, operands| site.lower(builder, operands, |node| lowering.call(node)),
        };
        Ok(self.meanings.lower_plain(node, operands)?)
    }

    /// DynamicQuantizeLSTM has the operands of LSTM, and then the parameters of `W` and of `R`.
    /// It becomes a float LSTM.
    pub(super) fn translate_quantized_lstm(&mut self, site: &Site<'m>) -> Result<Vec<Item<'m>>> {
        const LSTM_OPERANDS: usize = 8;
        let mut operands = site.operands.clone();
        operands.resize(LSTM_OPERANDS, Item::Absent);
        for (weights, scale) in [(1, LSTM_OPERANDS), (2, LSTM_OPERANDS + 2)] {
            let integers = self.tensor_of(site.operand(weights))?;
            let zero_point = self.tensor_of(site.operand(scale + 1))?;
            let scale = self.tensor_of(site.operand(scale))?;
            let real = self.compute(|cx| {
                lstm_weights(cx.value(integers), cx.value(scale), cx.value(zero_point))
            })?;
            operands[weights] = real.into();
        }
        let lstm = Site {
            node: site.node,
            name: site.name.clone(),
            op: "LSTM".into(),
            call: site.call.clone(),
            operands,
            captures: Vec::new(),
            attributes: Attributes::new(site.node, &site.call.attributes),
            wanted: site.wanted.clone(),
        };
        self.translate_node(&lstm)
    }
}
