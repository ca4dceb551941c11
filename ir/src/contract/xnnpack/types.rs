//! The operators that XNNPACK has, in which types, and at which scales.

use std::ops::Range;

use super::{Refusal, require};
use crate::contract::Site;
use crate::op::{Binary, Reduce, Unary};
use crate::{DType, Op, Quant, Type};

/// The ratios of an operand's scale to the result's that ADD and SUB take.
const SUM_RATIOS: Range<f64> = 1.0 / 1024.0..256.0;
/// The same for the product of the operands' scales in MUL.
const PRODUCT_RATIOS: Range<f64> = 1.0 / 65536.0..256.0;
/// The same for QUANTIZE and LEAKY_RELU, which take 128 itself.
const RESCALING_RATIOS: Range<f64> = 1.0 / 256.0..128.0_f64.next_up();
/// The size of a block of weights has to be a multiple of this.
const BLOCK_MULTIPLE: usize = 32;

const FLOAT: &[DType] = &[DType::F32, DType::F16];
const FLOAT_OR_INT8: &[DType] = &[DType::F32, DType::F16, DType::I8];
const FLOAT_OR_BYTES: &[DType] = &[DType::F32, DType::F16, DType::I8, DType::U8];
const BYTES: &[DType] = &[DType::I8, DType::U8];

/// The types of data in which XNNPACK has an operator. The integers among them are quantized.
fn kernel_types(op: &Op) -> &'static [DType] {
    use Binary::{Add, Div, Maximum, Minimum, Mul, Prelu, SquaredDifference, Sub};
    use Unary::*;
    match op {
        Op::Unary(Logistic | Tanh) | Op::Binary(Add | Sub | Mul, _) => FLOAT_OR_BYTES,
        Op::Unary(Elu) => FLOAT_OR_INT8,
        Op::Unary(Abs | Neg | Square | Sqrt | Rsqrt | Exp | Log | Sin | Cos)
        | Op::Unary(Floor | Ceil | Round | Relu | Relu6 | ReluN1To1)
        | Op::Unary(HardSwish | Gelu | GeluTanh)
        | Op::Binary(Div | Maximum | Minimum | Prelu | SquaredDifference, _)
        | Op::AveragePool(_)
        | Op::Softmax { .. } => FLOAT,
        Op::Conv2d(_)
        | Op::DepthwiseConv2d(_)
        | Op::TransposeConv(_)
        | Op::FullyConnected(_)
        | Op::BatchMatMul { .. }
        | Op::MaxPool(_)
        | Op::LeakyRelu { .. }
        | Op::Reduce {
            kind: Reduce::Sum | Reduce::Mean | Reduce::Max | Reduce::Min,
            ..
        }
        | Op::Reshape
        | Op::Transpose
        | Op::Concat { .. }
        | Op::Split { .. }
        | Op::Slice
        | Op::StridedSlice(_)
        | Op::Pad
        | Op::SpaceToDepth { .. }
        | Op::DepthToSpace { .. }
        | Op::ResizeBilinear(_)
        | Op::Quantize(_)
        | Op::ReadVariable
        | Op::AssignVariable => FLOAT_OR_BYTES,
        Op::Dequantize => BYTES,
        Op::Custom { code, .. } if MEDIAPIPE_OPERATORS.contains(&&**code) => &[DType::F32],
        _ => &[],
    }
}

const MEDIAPIPE_OPERATORS: [&str; 3] = [
    "Convolution2DTransposeBias",
    "MaxPoolingWithArgmax2D",
    "MaxUnpooling2D",
];

pub(super) fn check_kernel(op: &Op, dtype: DType) -> Result<(), Refusal> {
    let types = kernel_types(op);
    require(!types.is_empty(), Refusal::Operator)?;
    require(types.contains(&dtype), Refusal::Type(dtype))
}

/// Checks the types and scales that a node has.
pub(super) fn check(site: Site) -> Result<(), Refusal> {
    let data = match site.op() {
        Op::AssignVariable => site.input(1),
        Op::ReadVariable => site.result().ok_or(Refusal::Operator)?,
        _ => site.data(),
    };
    check_kernel(site.op(), data.dtype)?;
    require(
        data.dtype.is_float() || data.per_tensor().is_some(),
        Refusal::Unquantized(data.dtype),
    )?;
    if let Some(result) = site.result() {
        let is_conversion = matches!(site.op(), Op::Quantize(_) | Op::Dequantize);
        let may_change = is_conversion && data.dtype.is_float() != result.dtype.is_float();
        require(
            FLOAT_OR_BYTES.contains(&result.dtype),
            Refusal::Type(result.dtype),
        )?;
        require(
            result.dtype == data.dtype || may_change,
            Refusal::Form("a change from one 8-bit type to the other"),
        )?;
    }
    require(takes_weights(site, data), Refusal::Weights)?;
    require(takes_scales(site).unwrap_or(true), Refusal::Scales)
}

fn takes_weights(site: Site, data: &Type) -> bool {
    let weights = site.weights();
    let is_same = weights.dtype == data.dtype;
    let is_dynamic_range = data.dtype == DType::F32 && weights.dtype == DType::I8;
    let zero_points = weights.quant.as_deref().map_or(&[][..], Quant::zero_points);
    let is_symmetric = weights.dtype != DType::I8 || zero_points.iter().all(|&point| point == 0);
    match site.op() {
        Op::Conv2d(_) | Op::TransposeConv(_) => is_same || is_dynamic_range,
        Op::DepthwiseConv2d(_) => is_same,
        Op::BatchMatMul { .. } => {
            is_dynamic_range || (is_same && is_symmetric && !weights.has_several_scales())
        }
        Op::FullyConnected(_) if weights.dtype == DType::I4 => {
            let block = match weights.quant.as_deref() {
                Some(Quant::Blockwise { block_size, .. }) => *block_size,
                _ => BLOCK_MULTIPLE,
            };
            let depth = weights.shape.size(1).unwrap_or(0);
            block.is_multiple_of(BLOCK_MULTIPLE) && depth.is_multiple_of(2)
        }
        Op::FullyConnected(_) => is_dynamic_range || (is_same && is_symmetric),
        _ => true,
    }
}

/// Gives `None` for a node that is not quantized.
fn takes_scales(site: Site) -> Option<bool> {
    let result = site.result_scale()?;
    let ratio = site.scale(0)? / result;
    Some(match site.op() {
        Op::Binary(Binary::Add | Binary::Sub, _) => {
            SUM_RATIOS.contains(&ratio) && SUM_RATIOS.contains(&(site.scale(1)? / result))
        }
        Op::Binary(Binary::Mul, _) => PRODUCT_RATIOS.contains(&(ratio * site.scale(1)?)),
        Op::Quantize(_) => RESCALING_RATIOS.contains(&ratio),
        Op::LeakyRelu { alpha } => {
            let negative_ratio = ratio * f64::from(alpha.abs());
            RESCALING_RATIOS.contains(&ratio) && RESCALING_RATIOS.contains(&negative_ratio)
        }
        Op::Reshape => site.input(0).per_tensor() == site.result()?.per_tensor(),
        _ => true,
    })
}
