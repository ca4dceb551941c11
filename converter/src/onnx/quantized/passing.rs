//! Passes the meanings of tensors through the operators that are not about quantization.
//!
//! A MaxPool between two QLinearConvs works on integers. It is lowered on their real numbers, whose
//! scale its result keeps. A Conv takes the marked form of its weights, and a Mul that gives the
//! sums of a ConvInteger their scale ends the pattern of dynamic quantization.

use tflc_ir::{DType, Op, ValueId};

use super::params::Affine;
use super::{Meaning, Meanings};
use crate::builder::expr::{Context, Val};
use crate::builder::{Builder, Result};
use crate::onnx::ops::Attributes;

/// The operators that only rearrange the elements of their first operand.
const REARRANGING: &str = "Flatten Reshape Squeeze Transpose Unsqueeze";

/// The operators whose result has only elements of their first operand, or lies between them.
const SELECTING: &str = "DepthToSpace Expand Gather GlobalMaxPool MaxPool Resize Slice \
    SpaceToDepth Split Tile Upsample";

/// A node that has a plain lowering.
pub struct PlainNode<'n> {
    pub op: &'n str,
    pub attributes: &'n Attributes<'n>,
    pub builder: &'n mut Builder,
    /// Lowers the node on other operands, or on its own.
    pub lower: &'n Lower<'n>,
}

type Lower<'n> = dyn Fn(&mut Builder, &[ValueId]) -> Result<Vec<ValueId>> + 'n;

impl PlainNode<'_> {
    fn results(&mut self, operands: &[ValueId]) -> Result<Vec<ValueId>> {
        (self.lower)(self.builder, operands)
    }

    fn is_among(&self, names: &str) -> bool {
        names.split_whitespace().any(|name| name == self.op)
    }

    /// The operands whose elements the result has, if it has no others.
    fn selected_operands(&self, count: usize) -> Vec<usize> {
        match self.op {
            "Concat" | "Clip" => (0..count).collect(),
            "Pad" => vec![0, 2],
            _ if self.is_among(REARRANGING) || self.is_among(SELECTING) => vec![0],
            _ => Vec::new(),
        }
    }

    /// Whether the node is a layer that gives its weights to TFLite's kernel as they are.
    fn keeps_weights(&self) -> bool {
        match self.op {
            "Conv" | "Gemm" | "MatMul" | "Gather" => true,
            "ConvTranspose" => self.attributes.peek_int("group").unwrap_or(1) == 1,
            _ => false,
        }
    }
}

impl Meanings {
    /// Lowers the node, on what its operands stand for if that is better.
    pub fn lower_plain(&self, mut node: PlainNode, operands: &[ValueId]) -> Result<Vec<ValueId>> {
        match operands.first().and_then(|&first| self.of(first)) {
            Some(Meaning::Quantized { real, .. }) if node.is_among("Shape Size") => {
                return node.results(&[real]);
            }
            Some(Meaning::Quantized { affine, .. }) => {
                if let Some(results) = self.select_integers(&mut node, operands, affine)? {
                    return Ok(results);
                }
            }
            Some(Meaning::Weights { marked }) if node.is_among(REARRANGING) => {
                return self.rearrange_weights(node, operands, marked);
            }
            Some(sums @ Meaning::Sums { .. }) if node.op == "Cast" => {
                let results = node.results(operands)?;
                if node.builder.dtype(results[0]) == DType::F32 {
                    self.set(results[0], sums);
                }
                return Ok(results);
            }
            _ => {}
        }
        if let ("Mul", &[a, b]) = (node.op, operands)
            && let Some(factors) = self
                .without_input_scale(node.builder, a, b)
                .or_else(|| self.without_input_scale(node.builder, b, a))
        {
            return node.results(&factors);
        }
        if node.keeps_weights() {
            return node.results(&self.with_marked_weights(node.op, operands));
        }
        node.results(operands)
    }

    fn with_marked_weights(&self, op: &str, operands: &[ValueId]) -> Vec<ValueId> {
        let mut operands = operands.to_vec();
        // The bias comes after these.
        let count = if op == "Gather" { 1 } else { 2 };
        for operand in operands.iter_mut().take(count) {
            if let Some(Meaning::Weights { marked }) = self.of(*operand) {
                *operand = marked;
            }
        }
        operands
    }

    fn rearrange_weights(
        &self,
        mut node: PlainNode,
        operands: &[ValueId],
        marked: ValueId,
    ) -> Result<Vec<ValueId>> {
        let results = node.results(operands)?;
        let mut operands = operands.to_vec();
        operands[0] = marked;
        let marked = node.results(&operands)?[0];
        self.set(results[0], Meaning::Weights { marked });
        Ok(results)
    }

    /// Turns the factors of `sums * (input scale * constant)` into `real` and the constant.
    fn without_input_scale(
        &self,
        builder: &Builder,
        sums: ValueId,
        factor: ValueId,
    ) -> Option<[ValueId; 2]> {
        let Meaning::Sums { real, scale } = self.of(sums)? else {
            return None;
        };
        let product = builder.graph.producer(factor)?;
        let position = product.inputs.iter().position(|&input| input == scale)?;
        (product.op == Op::MUL).then(|| [real, product.inputs[1 - position]])
    }

    /// Lowers a node that selects among integers on their real numbers, if all have `affine`.
    fn select_integers(
        &self,
        node: &mut PlainNode,
        operands: &[ValueId],
        affine: Affine,
    ) -> Result<Option<Vec<ValueId>>> {
        let selected = node.selected_operands(operands.len());
        let Some(reals) = self.real_operands(node, operands, &selected, affine)? else {
            return Ok(None);
        };
        let results = node.results(&reals)?;
        // The kernels of these would otherwise be free to choose another scale.
        let needs_mark = node.is_among("Clip Resize Upsample");
        let cx = Context::new(node.builder);
        let mut outputs = Vec::new();
        for result in results {
            let mut real = cx.value(result);
            // MaxPool may give indices too.
            if real.dtype() != DType::F32 {
                outputs.push(real);
                continue;
            }
            if needs_mark {
                real = affine.mark(real);
            }
            let integers = affine.params(&cx).to_integers(real, affine.levels)?;
            let real = real.id;
            self.set(integers.id, Meaning::Quantized { real, affine });
            outputs.push(integers);
        }
        cx.finish(Ok(outputs)).map(Some)
    }

    /// The operands, with real numbers in place of the `selected` ones.
    fn real_operands(
        &self,
        node: &mut PlainNode,
        operands: &[ValueId],
        selected: &[usize],
        affine: Affine,
    ) -> Result<Option<Vec<ValueId>>> {
        if selected.is_empty() {
            return Ok(None);
        }
        let cx = Context::new(node.builder);
        let mut reals: Vec<Val> = operands.iter().map(|&id| cx.value(id)).collect();
        // Without a value, Pad fills with the integer 0.
        if node.op == "Pad" {
            reals.resize(reals.len().max(3), cx.absent());
            if reals[2].id == ValueId::ABSENT {
                reals[2] = cx.int(0);
            }
        }
        for &index in selected {
            let integers = reals[index];
            reals[index] = match self.of(integers.id) {
                Some(Meaning::Quantized { real, affine: own }) if own == affine => cx.value(real),
                _ if integers.id == ValueId::ABSENT => integers,
                _ if integers.constant().is_some() => affine.params(&cx).to_real(integers)?,
                _ => return Ok(None),
            };
        }
        cx.finish(Ok(reals)).map(Some)
    }
}
