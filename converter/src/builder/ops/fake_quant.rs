//! Fake quantization, which rounds floats to the values that a quantized tensor could hold.
//!
//! Quantization-aware training (QAT) leaves such nodes in a model. With a constant range they
//! become `FakeQuant` operators, from which the quantizer takes its scales and zero points. With a
//! range that is computed at run time they become arithmetic.

use std::sync::Arc;

use tflc_ir::op::{FakeQuantParams, Purpose, Reduce, Ties};
use tflc_ir::{Op, ensure};

use crate::builder::Result;
use crate::builder::expr::Val;

/// A range of real numbers. Its ends are scalars, or vectors with an element for each channel.
#[derive(Clone, Copy)]
pub struct MinMax<'a> {
    pub min: Val<'a>,
    pub max: Val<'a>,
}

/// The least and the greatest quantized value.
#[derive(Clone, Copy, Debug)]
pub struct IntRange {
    pub lowest: i32,
    pub highest: i32,
}

#[derive(Clone, Copy, Debug)]
pub struct AffineSpec {
    pub bits: i32,
    /// Whether the lowest quantized value goes unused.
    pub narrow_range: bool,
    /// The axis of the channels, if each has a range of its own.
    pub axis: Option<usize>,
}

/// Quantizes with a zero point. The range is shifted, never widened, until zero is exact.
pub fn fake_quant_affine<'a>(x: Val<'a>, range: MinMax<'a>, spec: AffineSpec) -> Result<Val<'a>> {
    let bits = spec.bits;
    ensure!(
        (2..=16).contains(&bits),
        "it can have 2 to 16 bits, not {bits}"
    );
    let lowest = i32::from(spec.narrow_range);
    let highest = (1i32 << bits) - 1;
    let scale = (range.max - range.min) / (highest - lowest);
    let exact_zero_point = f64::from(lowest) - range.min / scale.max(f32::MIN_POSITIVE);
    let parameters = Parameters {
        scale,
        zero_point: exact_zero_point.clamp(lowest, highest).round_half_up(),
        axis: spec.axis,
        integers: IntRange { lowest, highest },
        ties: Ties::Up,
    };
    parameters.apply(x)
}

#[derive(Clone, Copy, Debug)]
pub struct SymmetricSpec {
    pub bits: i64,
    pub signed: bool,
    /// Whether the lowest signed value goes unused.
    pub narrow_range: bool,
    /// The axis of the channels, if each has a range of its own.
    pub axis: Option<usize>,
    pub ties: Ties,
}

/// Quantizes with a zero point of 0. Without a `range`, the range of `x` itself is used.
pub fn fake_quant_symmetric<'a>(
    x: Val<'a>,
    range: Option<MinMax<'a>>,
    spec: SymmetricSpec,
) -> Result<Val<'a>> {
    let bits = spec.bits;
    ensure!(
        (2..=30).contains(&bits),
        "it can have 2 to 30 bits, not {bits}"
    );
    let mut integers = if spec.signed {
        IntRange {
            lowest: i32::from(spec.narrow_range) - (1 << (bits - 1)),
            highest: (1 << (bits - 1)) - 1,
        }
    } else {
        IntRange {
            lowest: 0,
            highest: (1 << bits) - 1,
        }
    };
    let scale = match range {
        Some(range) => symmetric_scale(range, integers),
        None => symmetric_scale(measure_range(x, spec.axis)?, integers),
    };
    if !spec.signed && range.is_none() {
        // Nothing is clamped to a measured range, so negative values pass through.
        integers.lowest = i32::MIN;
    }
    let parameters = Parameters {
        scale,
        zero_point: x.cx.float(0.0).fill_like(scale),
        axis: spec.axis,
        integers,
        ties: spec.ties,
    };
    parameters.apply(x)
}

fn measure_range(x: Val, axis: Option<usize>) -> Result<MinMax> {
    Ok(match axis {
        Some(axis) => MinMax {
            min: x.reduce_except(Reduce::Min, axis)?,
            max: x.reduce_except(Reduce::Max, axis)?,
        },
        None => MinMax {
            min: x.reduce_all(Reduce::Min),
            max: x.reduce_all(Reduce::Max),
        },
    })
}

/// The smallest scale with which the integers cover the range, for a zero point of 0.
pub(super) fn symmetric_scale(range: MinMax, integers: IntRange) -> Val {
    let for_max = (range.max / integers.highest).max(0.0);
    if integers.lowest < 0 {
        return for_max.max(range.min / integers.lowest);
    }
    for_max
}

/// Reshapes the parameters of each channel so that they broadcast against `x`.
pub(super) fn per_channel<'a>(values: Val<'a>, axis: Option<usize>, x: Val<'a>) -> Result<Val<'a>> {
    match axis {
        Some(axis) => Ok(values.along_axis(axis, x.rank()?)),
        None => Ok(values),
    }
}

/// Quantization parameters that may be computed at run time.
struct Parameters<'a> {
    scale: Val<'a>,
    zero_point: Val<'a>,
    axis: Option<usize>,
    integers: IntRange,
    ties: Ties,
}

impl<'a> Parameters<'a> {
    fn apply(&self, x: Val<'a>) -> Result<Val<'a>> {
        if let Some(op) = self.constant_op()? {
            return Ok(x.unary(op));
        }
        let scale = per_channel(self.scale, self.axis, x)?;
        let zero_point = per_channel(self.zero_point, self.axis, x)?;
        let scaled = x / scale.max(f32::MIN_POSITIVE);
        let lowest = -zero_point + self.integers.lowest;
        let highest = -zero_point + self.integers.highest;
        let clamped = scaled.clamp(lowest, highest);
        let rounded = if self.ties == Ties::Even {
            clamped.round()
        } else {
            clamped.round_half_up()
        };
        Ok(rounded * scale)
    }

    /// The `FakeQuant` operator with these parameters, if they are constant.
    fn constant_op(&self) -> Result<Option<Op>> {
        let Some(zero_points) = self.zero_point.to_i32().constant() else {
            return Ok(None);
        };
        let Some(scales) = self.scale.constant() else {
            return Ok(None);
        };
        let scales = scales.values::<f32>()?.to_vec();
        let zero_points = zero_points.values()?.to_vec();
        ensure!(
            scales
                .iter()
                .all(|scale| scale.is_finite() && *scale >= 0.0),
            "its range is reversed or not finite"
        );
        Ok(Some(Op::FakeQuant(Arc::new(FakeQuantParams {
            scales,
            zero_points,
            axis: self.axis,
            quant_min: self.integers.lowest,
            quant_max: self.integers.highest,
            ties: self.ties,
            block_size: None,
            purpose: Purpose::Training,
        }))))
    }
}
