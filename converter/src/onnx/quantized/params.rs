//! Scales and zero points, and the formulas between real numbers and integers.
//!
//! `real = (integer - zero_point) * scale`

use std::sync::Arc;

use tflc_ir::op::{FakeQuantParams, Purpose, Ties};
use tflc_ir::{DType, Op, Tensor, ensure};

use crate::builder::Result;
use crate::builder::expr::{Cx, Val};

/// The integers of a quantized type. Those of four bits are held in a byte.
#[derive(Clone, Copy, PartialEq)]
pub struct Levels {
    pub dtype: DType,
    pub lowest: i32,
    pub highest: i32,
}

impl Levels {
    /// Gives `None` for int32, which holds only biases and sums.
    pub fn of(dtype: DType) -> Option<Self> {
        let (lowest, highest) = dtype.integer_range().filter(|_| dtype.size() <= 2)?;
        Some(Self {
            dtype: if dtype == DType::I4 { DType::I8 } else { dtype },
            lowest: lowest as i32,
            highest: highest as i32,
        })
    }

    fn contains(self, integer: i32) -> bool {
        (self.lowest..=self.highest).contains(&integer)
    }
}

/// One constant scale and zero point for a whole tensor.
#[derive(Clone, Copy, PartialEq)]
pub struct Affine {
    pub scale: f32,
    pub zero_point: i32,
    pub levels: Levels,
}

impl Affine {
    pub fn params(self, cx: Cx) -> Params {
        let zero_point = cx.int(self.zero_point);
        Params::new(cx.float(self.scale), Some(zero_point), 0)
    }

    /// Says that the activation `real` is to be quantized with these parameters.
    pub fn mark(self, real: Val) -> Val {
        real.unary(Op::FakeQuant(Arc::new(FakeQuantParams {
            scales: vec![self.scale],
            zero_points: vec![self.zero_point],
            axis: None,
            block_size: None,
            quant_min: self.levels.lowest,
            quant_max: self.levels.highest,
            ties: Ties::Even,
            purpose: Purpose::Explicit,
        })))
    }
}

/// The scale and the zero point as operators get them. They may be computed at run time.
#[derive(Clone, Copy)]
pub struct Params<'a> {
    pub scale: Val<'a>,
    /// As floats.
    pub zero_point: Val<'a>,
    /// The axis along which a vector of parameters runs, or along which the blocks lie.
    pub axis: i64,
    /// 0 if there are no blocks.
    pub block_size: usize,
}

impl<'a> Params<'a> {
    pub fn new(scale: Val<'a>, zero_point: Option<Val<'a>>, axis: i64) -> Self {
        Self {
            scale,
            zero_point: zero_point.map_or(scale.cx.float(0.0), to_floats),
            axis,
            block_size: 0,
        }
    }

    /// Parameters that only subtract the zero point.
    pub fn unscaled(cx: Cx<'a>, zero_point: Option<Val<'a>>, axis: i64) -> Self {
        Self::new(cx.float(1.0), zero_point, axis)
    }

    pub fn affine(self, levels: Levels) -> Option<Affine> {
        let affine = Affine {
            scale: self.scale.uniform()? as f32,
            zero_point: self.zero_point.uniform()? as i32,
            levels,
        };
        let has_zero = levels.contains(affine.zero_point);
        (affine.scale.is_normal() && affine.scale > 0.0 && has_zero).then_some(affine)
    }

    pub fn to_real(self, integers: Val<'a>) -> Result<Val<'a>> {
        let mut centred = to_floats(integers);
        if self.zero_point.uniform() != Some(0.0) {
            centred = centred - self.broadcast(self.zero_point, integers)?;
        }
        if self.scale.uniform() == Some(1.0) {
            return Ok(centred);
        }
        Ok(centred * self.broadcast(self.scale, integers)?)
    }

    pub fn to_integers(self, real: Val<'a>, levels: Levels) -> Result<Val<'a>> {
        let rounded = (real.to_f32() / self.broadcast(self.scale, real)?).round();
        let shifted = rounded + self.broadcast(self.zero_point, real)?;
        let clamped = shifted.clamp(levels.lowest, levels.highest);
        Ok(clamped.cast(levels.dtype))
    }

    /// Says that the constant `real` is to be stored with these parameters, if a FakeQuant can.
    pub fn mark_weights(self, real: Val<'a>, levels: Levels, purpose: Purpose) -> Result<Val<'a>> {
        let scales = floats(self.scale).unwrap_or_default();
        let zero_points = floats(self.zero_point).unwrap_or_default();
        let channels = scales.len().max(zero_points.len());
        let is_vector = self.scale.rank()? <= 1 && self.zero_point.rank()? <= 1;
        let is_usable = real.constant().is_some()
            && !scales.is_empty()
            && !zero_points.is_empty()
            && scales.iter().all(|scale| (0.0..f32::MAX).contains(scale))
            && zero_points
                .iter()
                .all(|&point| levels.contains(point as i32))
            && (channels == 1 || is_vector);
        if !is_usable {
            return Ok(real);
        }
        let zero_points = zero_points.into_iter().map(|number| number as i32);
        Ok(real.unary(Op::FakeQuant(Arc::new(FakeQuantParams {
            scales: scales.into_iter().cycle().take(channels).collect(),
            zero_points: zero_points.cycle().take(channels).collect(),
            axis: (channels > 1).then(|| real.axis(self.axis)).transpose()?,
            block_size: None,
            quant_min: levels.lowest,
            quant_max: levels.highest,
            ties: Ties::Even,
            purpose,
        }))))
    }

    /// The scales or the zero points, in a shape that broadcasts against `x`.
    pub fn broadcast(self, values: Val<'a>, x: Val<'a>) -> Result<Val<'a>> {
        if values.shape().elements() == Some(1) {
            return Ok(values.reshape(&[]));
        }
        let axis = x.axis(self.axis)?;
        if self.block_size > 0 {
            let size = x.static_size(self.axis, "input")?;
            ensure!(
                values.static_size(self.axis, "scale")? == size.div_ceil(self.block_size),
                "it needs a scale for each block"
            );
            let blocks = x.cx.size(size).iota() / self.block_size;
            return Ok(values.gather(blocks, axis as i32));
        }
        if values.rank()? == 1 {
            return Ok(values.along_axis(axis, x.rank()?));
        }
        Ok(values)
    }
}

/// The elements of a constant.
pub fn floats(value: Val) -> Option<Vec<f32>> {
    Some(value.constant()?.values().ok()?.into_owned())
}

fn to_floats(integers: Val) -> Val {
    // CAST takes no int4, whose elements are held in a byte each.
    if let Some(tensor) = integers.constant()
        && tensor.dtype() == DType::I4
        && let Ok(bytes) = Tensor::from_raw(DType::I8, tensor.shape(), tensor.bytes().to_vec())
    {
        return integers.cx.constant(bytes).to_f32();
    }
    integers.to_f32()
}
