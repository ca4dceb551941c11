//! Weights with a scale for each block of a row, as language models have them.

use std::sync::Arc;

use tflc_ir::op::{FakeQuantParams, Purpose, Reduce, Ties};
use tflc_ir::{DType, Op, Tensor, ensure};

use super::Quantized;
use super::params::{Levels, Params, floats};
use super::qdq::levels_of;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::matmul::dense;
use crate::onnx::ops::Node;
use crate::refusal::{Need, Refusal};

/// The parameters of a matrix's blocks, row by row.
struct Blocks {
    size: usize,
    scales: Vec<f32>,
    zero_points: Vec<f32>,
    levels: Levels,
}

impl Blocks {
    /// Says that the constant matrix `real` is to be stored in these blocks.
    ///
    /// If a FakeQuant cannot state them, the rows get one scale each, with the finest steps.
    fn mark<'a>(&self, real: Val<'a>) -> Result<Val<'a>> {
        let is_regular = real.static_size(1, "weights")?.is_multiple_of(self.size)
            && self.scales.iter().all(|scale| scale.is_finite())
            && self.zero_points.iter().all(|point| point.fract() == 0.0);
        if !is_regular {
            return mark_rows(real);
        }
        let mut params = FakeQuantParams {
            scales: Vec::new(),
            zero_points: Vec::new(),
            axis: None,
            block_size: Some(self.size),
            quant_min: self.levels.lowest,
            quant_max: self.levels.highest,
            ties: Ties::Even,
            purpose: Purpose::DynamicRange,
        };
        for (&scale, &zero_point) in self.scales.iter().zip(&self.zero_points) {
            let mut zero_point = (zero_point as i32).clamp(-(1 << 20), 1 << 20);
            // A negative scale mirrors the range.
            if scale < 0.0 {
                zero_point = self.levels.lowest + self.levels.highest - zero_point;
            }
            params.scales.push(scale.abs());
            params.zero_points.push(zero_point);
        }
        Ok(real.unary(Op::FakeQuant(Arc::new(params))))
    }
}

/// Marks a matrix for the int8 scales that just cover its rows.
fn mark_rows(real: Val) -> Result<Val> {
    let magnitudes = real.abs().reduce(Reduce::Max, &[1]);
    let params = Params::new(magnitudes / 127.0, None, 0);
    params.mark_weights(real, levels_of(DType::I8)?, Purpose::DynamicRange)
}

/// Marks the result of a blockwise DequantizeLinear, if it is a matrix.
///
/// The blocks have to lie along the rows, so a matrix with blocks in its columns is transposed
/// twice. The dense layer that takes it cancels the second transpose.
pub fn mark_matrix<'a>(real: Val<'a>, params: Params<'a>, levels: Levels) -> Result<Val<'a>> {
    if real.constant().is_none() || real.rank()? != 2 || params.scale.rank()? != 2 {
        return Ok(real);
    }
    let order = if real.axis(params.axis)? == 1 {
        [0, 1]
    } else {
        [1, 0]
    };
    let zero_points = params.zero_point + params.scale * 0.0;
    let blocks = Blocks {
        size: params.block_size,
        scales: constant_floats(params.scale.transpose(&order), "scale")?,
        zero_points: constant_floats(zero_points.transpose(&order), "zero point")?,
        levels,
    };
    Ok(blocks.mark(real.transpose(&order))?.transpose(&order))
}

/// MatMulNBits has the operands `x, W, scales, zero_points, group_indices, bias`.
///
/// `W` has a row for each of the `N` outputs. A row's `K` weights are padded to whole blocks.
pub fn matmul<'a>(site: Quantized<'a, '_>) -> Result<Vec<Val<'a>>> {
    let node = site.node;
    // This only allows ONNX Runtime to compute with less precision.
    node.ignore(&["accuracy_level"]);
    let packing = Packing::read(node)?;
    let blocks = Blocks {
        size: packing.block_size,
        scales: constant_floats(node.input(2), "scales")?,
        zero_points: packing.zero_points(node)?,
        levels: Levels {
            dtype: DType::U8,
            lowest: 0,
            highest: (1 << packing.bits) - 1,
        },
    };
    let real = packing.dequantize(&constant(node.input(1), "weights")?, &blocks)?;
    let product = dense(node.input(0), blocks.mark(node.cx.constant(real))?);
    let bias = node.nonempty_input(5);
    Ok(vec![bias.map_or(product, |bias| product + bias)])
}

/// How MatMulNBits packs its weights into bytes. The low bits of a byte come first.
struct Packing {
    rows: usize,
    columns: usize,
    bits: usize,
    block_size: usize,
    blocks_per_row: usize,
}

impl Packing {
    fn read(node: Node) -> Result<Self> {
        let rows: usize = node.required("N")?;
        let columns: usize = node.required("K")?;
        let bits: usize = node.attr("bits", 4);
        let block_size: usize = node.required("block_size")?;
        ensure!([2, 4, 8].contains(&bits), "it can have 2, 4 or 8 bits");
        ensure!(
            block_size >= 16 && block_size.is_power_of_two(),
            "its block_size must be a power of two, and at least 16"
        );
        let blocks_per_row = columns.div_ceil(block_size);
        let weights = constant(node.input(1), "weights")?;
        let row_bytes = blocks_per_row * block_size * bits / 8;
        ensure!(
            weights.dtype() == DType::U8
                && !weights.is_empty()
                && !weights.is_splat()
                && rows.checked_mul(row_bytes) == Some(weights.len()),
            "its weights do not have the size that N, K and block_size give"
        );
        Ok(Self {
            rows,
            columns,
            bits,
            block_size,
            blocks_per_row,
        })
    }

    fn unpack(&self, bytes: &[u8], index: usize) -> f32 {
        let position = index * self.bits;
        let mask = (1 << self.bits) - 1;
        ((u32::from(bytes[position / 8]) >> (position % 8)) & mask) as f32
    }

    /// They are floats, or are packed like the weights with each row padded to whole bytes.
    fn zero_points(&self, node: Node) -> Result<Vec<f32>> {
        let Some(given) = node.nonempty_input(3) else {
            let middle = (1 << (self.bits - 1)) as f32;
            return Ok(vec![middle; self.rows * self.blocks_per_row]);
        };
        if given.dtype() == DType::F32 {
            return constant_floats(given, "zero points");
        }
        let packed = constant(given, "zero points")?;
        let row_bytes = (self.blocks_per_row * self.bits).div_ceil(8);
        ensure!(
            packed.dtype() == DType::U8 && packed.len() == self.rows * row_bytes,
            "it needs a zero point for each block"
        );
        let mut zero_points = Vec::new();
        for row in packed.bytes().chunks(row_bytes) {
            zero_points.extend((0..self.blocks_per_row).map(|block| self.unpack(row, block)));
        }
        Ok(zero_points)
    }

    fn dequantize(&self, packed: &Tensor, blocks: &Blocks) -> Result<Tensor> {
        let count = self.rows * self.blocks_per_row;
        ensure!(
            blocks.scales.len() == count && blocks.zero_points.len() == count,
            "it needs a scale and a zero point for each block"
        );
        let bytes = packed.bytes();
        let mut real = Vec::with_capacity(self.rows * self.columns);
        for (row, bytes) in bytes.chunks(bytes.len() / self.rows).enumerate() {
            for column in 0..self.columns {
                let block = row * self.blocks_per_row + column / self.block_size;
                let centred = self.unpack(bytes, column) - blocks.zero_points[block];
                real.push(centred * blocks.scales[block]);
            }
        }
        Ok(Tensor::from_vec(&[self.rows, self.columns], real)?)
    }
}

fn constant(value: Val, role: &str) -> Result<Tensor> {
    let tensor = value.constant();
    tensor.ok_or_else(|| Refusal::needs(Need::Value, value.id, role))
}

fn constant_floats(value: Val, role: &str) -> Result<Vec<f32>> {
    floats(value.to_f32()).ok_or_else(|| Refusal::needs(Need::Value, value.id, role))
}
