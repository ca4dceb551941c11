//! The operators that take and give quantized tensors, each followed by its scale and zero point.
//!
//! Each is lowered as its float operator between a DequantizeLinear and a QuantizeLinear. Those in
//! `com.microsoft` are defined in ONNX Runtime's `docs/ContribOperators.md`.

use tflc_ir::op::Reduce;
use tflc_ir::{Op, ensure};

use super::params::Params;
use super::qdq::levels_of;
use super::{Meanings, Quantized};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::matmul::{MatMulSpec, matmul};
use crate::builder::ops::window::Layout;
use crate::onnx::ops::Node;
use crate::onnx::ops::activations::softmax_in_opset;
use crate::onnx::ops::contraction::{numpy_matmul, scaled};
use crate::onnx::ops::convolution::convolve;
use crate::onnx::ops::pooling::{average_pool, global};

pub const OPERATORS: &str = "QLinearConv QLinearMatMul com.microsoft.QGemm \
    com.microsoft.QLinearAdd com.microsoft.QLinearAveragePool com.microsoft.QLinearConcat \
    com.microsoft.QLinearConv com.microsoft.QLinearGlobalAveragePool \
    com.microsoft.QLinearLeakyRelu com.microsoft.QLinearMul com.microsoft.QLinearReduceMean \
    com.microsoft.QLinearSigmoid com.microsoft.QLinearSoftmax com.microsoft.QLinearWhere";

pub fn lower<'a>(site: Quantized<'a, '_>) -> Result<Vec<Val<'a>>> {
    let node = site.node;
    let mut exact = None;
    if !site.meanings.has_marks.get() {
        let meanings = None;
        exact = Some(Operator { node, meanings }.compute()?.real);
    }
    let meanings = Some(site.meanings);
    let result = Operator { node, meanings }.compute()?;
    // QGemm gives floats if it has no scale for its result.
    if node.op == "com.microsoft.QGemm" && node.nonempty_input(result.scale).is_none() {
        return Ok(vec![result.real]);
    }

    let zero_point = node.nonempty_input(result.scale + 1);
    let levels = levels_of(zero_point.unwrap_or(node.input(result.typed_like)).dtype())?;
    let params = Params::new(node.input(result.scale), zero_point, -2);
    let integers = site.meanings.quantize(result.real, exact, params, levels)?;
    Ok(vec![integers])
}

/// A result before it is quantized.
struct Unrounded<'a> {
    real: Val<'a>,
    /// The operand that is its scale. Its zero point follows.
    scale: usize,
    /// The operand whose type it has if it has no zero point.
    typed_like: usize,
}

#[derive(Clone, Copy)]
struct Operator<'a, 'm> {
    node: Node<'a>,
    /// Without these, the operands are dequantized by plain arithmetic.
    meanings: Option<&'m Meanings>,
}

impl<'a> Operator<'a, '_> {
    fn compute(self) -> Result<Unrounded<'a>> {
        let node = self.node;
        let mut typed_like = 0;
        let (real, scale) = match node.op.trim_start_matches("com.microsoft.") {
            "QLinearConv" => (self.convolution()?, 6),
            "QLinearMatMul" => (numpy_matmul(self.along(0, -2)?, self.along(3, -1)?)?, 6),
            "QGemm" => (self.gemm()?, 7),
            "QLinearAdd" => (self.real(0)? + self.real(3)?, 6),
            "QLinearMul" => (self.real(0)? * self.real(3)?, 6),
            "QLinearConcat" => {
                typed_like = 2;
                (self.concatenation()?, 0)
            }
            "QLinearWhere" => {
                typed_like = 1;
                (self.real(1)?.when(node.input(0), self.real(4)?), 7)
            }
            name => (self.unary(name, self.real(0)?)?, 3),
        };
        Ok(Unrounded {
            real,
            scale,
            typed_like,
        })
    }

    fn unary(self, name: &str, x: Val<'a>) -> Result<Val<'a>> {
        let node = self.node;
        match name {
            "QLinearSigmoid" => Ok(x.sigmoid()),
            "QLinearLeakyRelu" => {
                let alpha = node.attr("alpha", 0.01);
                Ok(x.unary(Op::LeakyRelu { alpha }))
            }
            "QLinearSoftmax" => {
                let opset = node.required("opset")?;
                softmax_in_opset("Softmax", x, node.attr("axis", -1), opset)
            }
            "QLinearReduceMean" => {
                let mut axes = Vec::new();
                for axis in node.required::<Vec<i64>>("axes")? {
                    axes.push(x.axis(axis)?);
                }
                Ok(x.reduce_with(Reduce::Mean, &axes, node.attr("keepdims", true)))
            }
            "QLinearAveragePool" => self.in_own_layout(x, |x| average_pool(node, x)),
            _ => self.in_own_layout(x, |x| global(x, Reduce::Mean)),
        }
    }

    /// The real numbers of the operand at `index`.
    fn real(self, index: usize) -> Result<Val<'a>> {
        self.along(index, 1)
    }

    /// As [`Self::real`], for an operand that may have a scale for each index along `axis`.
    fn along(self, index: usize, axis: i64) -> Result<Val<'a>> {
        let node = self.node;
        let integers = node.input(index);
        let params = Params::new(node.input(index + 1), node.nonempty_input(index + 2), axis);
        match self.meanings {
            Some(meanings) => meanings.dequantize(integers, params),
            None => params.to_real(integers),
        }
    }

    /// A layer's int32 bias has the product of the scales of the input and of the weights.
    fn bias(self, index: usize) -> Option<Val<'a>> {
        let scale = self.node.input(1).flatten() * self.node.input(4).flatten();
        Some(self.node.nonempty_input(index)?.to_f32() * scale)
    }

    fn convolution(self) -> Result<Val<'a>> {
        let weights = self.along(3, 0)?;
        self.in_own_layout(self.real(0)?, |x| {
            convolve(self.node, x, weights, self.bias(8))
        })
    }

    /// `alpha * (A B + C)`.
    fn gemm(self) -> Result<Val<'a>> {
        let spec = MatMulSpec {
            transpose_a: self.node.attr("transA", false),
            transpose_b: self.node.attr("transB", false),
        };
        let weights = self.along(3, if spec.transpose_b { 0 } else { 1 })?;
        let product = matmul(self.real(0)?, weights, spec)?;
        let sum = self.bias(6).map_or(product, |bias| product + bias);
        Ok(scaled(sum, self.node.attr("alpha", 1.0)))
    }

    fn concatenation(self) -> Result<Val<'a>> {
        let count = self.node.all_inputs().len();
        ensure!(
            count >= 5 && count % 3 == 2,
            "each of its inputs needs a scale and a zero point"
        );
        let mut parts = Vec::new();
        for index in (2..count).step_by(3) {
            parts.push(self.real(index)?);
        }
        Ok(self.node.cx.concat(&parts, self.node.required("axis")?))
    }

    /// Applies a channels-first `layer` to `x`, which ONNX Runtime may have made channels-last.
    fn in_own_layout(
        self,
        x: Val<'a>,
        layer: impl FnOnce(Val<'a>) -> Result<Val<'a>>,
    ) -> Result<Val<'a>> {
        if !self.node.attr("channels_last", false) {
            return layer(x);
        }
        let rank = x.rank()?;
        ensure!(rank >= 3, "its input has no spatial axes");
        let y = layer(Layout::ChannelsFirst.restore(x, rank))?;
        Ok(Layout::ChannelsFirst.to_channels_last(y, rank))
    }
}
