//! Dynamic quantization, in which a layer's input gets its scale at run time.
//!
//! ```text
//! q, scale, zero_point = DynamicQuantizeLinear(x)
//! y = Cast(MatMulInteger(q, W, zero_point, W_zero_point)) * (scale * W_scale)
//! ```
//!
//! TFLite's hybrid kernels do all of this, so it becomes one layer on `x` with marked weights.

use tflc_ir::op::{Purpose, Reduce};
use tflc_ir::{DType, ensure};

use super::params::Params;
use super::qdq::{levels_of, weights};
use super::{Meaning, Quantized};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::onnx::ops::Node;
use crate::onnx::ops::contraction::numpy_matmul;
use crate::onnx::ops::convolution::convolve;

/// DynamicQuantizeLinear gives uint8 for the range of its input, widened to include zero.
pub fn quantize<'a>(site: Quantized<'a, '_>) -> Result<Vec<Val<'a>>> {
    let x = site.node.input(0);
    let min = x.reduce_all(Reduce::Min).min(0.0);
    let max = x.reduce_all(Reduce::Max).max(0.0);
    let scale = ((max - min) / 255.0).when(max.greater(min), 1.0);
    let zero_point = (-min / scale).clamp(0.0, 255.0).round();
    let params = Params::new(scale, Some(zero_point), 0);
    let integers = params.to_integers(x, levels_of(DType::U8)?)?;
    let zero_point = zero_point.cast(DType::U8);
    let meaning = Meaning::Dynamic {
        real: x.id,
        scale: scale.id,
        zero_point: zero_point.id,
    };
    site.meanings.set(integers.id, meaning);
    Ok(vec![integers, scale, zero_point])
}

/// ConvInteger and MatMulInteger. Their int32 sums are computed as floats.
pub fn integer_layer<'a>(site: Quantized<'a, '_>) -> Result<Vec<Val<'a>>> {
    let node = site.node;
    let [x, w] = node.inputs();
    let zero_point = node.nonempty_input(2);
    let channel_axis = if node.op == "ConvInteger" { 0 } else { -1 };
    let of_weights = Params::unscaled(node.cx, node.nonempty_input(3), channel_axis);
    let centred = Params::unscaled(node.cx, zero_point, -2).to_real(x)?;
    let sums = apply_layer(node, centred, of_weights.to_real(w)?)?.to_i32();
    if let Some(input) = DynamicInput::of(site, x, zero_point) {
        let marked = weights(w, of_weights, Purpose::DynamicRange)?;
        let meaning = Meaning::Sums {
            real: apply_layer(node, input.real, marked)?.id,
            scale: input.scale.id,
        };
        site.meanings.set(sums.id, meaning);
    }
    Ok(vec![sums])
}

fn apply_layer<'a>(node: Node<'a>, x: Val<'a>, weights: Val<'a>) -> Result<Val<'a>> {
    match node.op {
        "ConvInteger" => convolve(node, x, weights, None),
        _ => numpy_matmul(x, weights),
    }
}

/// What DynamicQuantizeLinear has made some integers of.
struct DynamicInput<'a> {
    real: Val<'a>,
    scale: Val<'a>,
}

impl<'a> DynamicInput<'a> {
    /// Gives `None` unless the layer reads the integers with their own zero point.
    fn of(site: Quantized<'a, '_>, integers: Val<'a>, given: Option<Val<'a>>) -> Option<Self> {
        let Some(Meaning::Dynamic {
            real,
            scale,
            zero_point,
        }) = site.meanings.of(integers.id)
        else {
            return None;
        };
        (given?.id == zero_point).then_some(Self {
            real: integers.cx.value(real),
            scale: integers.cx.value(scale),
        })
    }
}

/// DynamicQuantizeMatMul has the operands `x, W, W_scale, W_zero_point, bias`.
pub fn fused_matmul<'a>(site: Quantized<'a, '_>) -> Result<Vec<Val<'a>>> {
    let node = site.node;
    let params = Params::new(node.input(2), node.nonempty_input(3), -1);
    hybrid_matmul(node, node.input(0), params, node.nonempty_input(4))
}

/// MatMulIntegerToFloat has the operands `q, W, scale, W_scale, zero_point, W_zero_point, bias`.
pub fn matmul_to_float<'a>(site: Quantized<'a, '_>) -> Result<Vec<Val<'a>>> {
    let node = site.node;
    let integers = node.input(0);
    let scale = node.input(2);
    let zero_point = node.nonempty_input(4);
    let x = match DynamicInput::of(site, integers, zero_point) {
        Some(input) if input.scale.id == scale.id => input.real,
        _ => site
            .meanings
            .dequantize(integers, Params::new(scale, zero_point, -2))?,
    };
    let params = Params::new(node.input(3), node.nonempty_input(5), -1);
    hybrid_matmul(node, x, params, node.nonempty_input(6))
}

/// The product of `x` and the weights that are operand 1.
fn hybrid_matmul<'a>(
    node: Node<'a>,
    x: Val<'a>,
    params: Params<'a>,
    bias: Option<Val<'a>>,
) -> Result<Vec<Val<'a>>> {
    let product = numpy_matmul(x, weights(node.input(1), params, Purpose::DynamicRange)?)?;
    Ok(vec![bias.map_or(product, |bias| product + bias)])
}

/// The float weights that LSTM would have in place of those of DynamicQuantizeLSTM.
///
/// Those have the shape `[directions, inputs, gates]`, and a scale for each direction or each gate.
pub fn lstm_weights<'a>(integers: Val<'a>, scale: Val<'a>, zero_point: Val<'a>) -> Result<Val<'a>> {
    ensure!(integers.rank()? == 3, "its weights need three axes");
    let shape = [integers.size(0), integers.cx.int(1), integers.cx.int(-1)];
    let params = Params::new(
        scale.reshape_to(&shape),
        Some(zero_point.reshape_to(&shape)),
        0,
    );
    Ok(params.to_real(integers)?.transpose(&[0, 2, 1]))
}
