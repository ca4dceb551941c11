//! The quantization parameters of an activation: `real = scale * (quantized - zero_point)`.
//!
//! This is the affine scheme of Jacob et al., "Quantization and Training of Neural Networks for
//! Efficient Integer-Arithmetic-Only Inference" (2018). A *step* is the distance between two
//! neighbouring quantized values, which equals the scale.

use crate::Range;
use tflc_ir::contract::integer_kernels::FixedOutput;
use tflc_ir::{DType, Quant, Shape, Type};
use tflc_runtime::FLOAT_TO_INT_BIAS;

/// The scale of a value that was always zero. It is small so that a bias beside it stays exact.
pub(crate) const EMPTY_SCALE: f32 = 1.0 / (1 << 24) as f32;
/// Bounds within which products and ratios of three scales stay finite and normal.
pub(crate) const SCALES: Range = Range::new(1e-12, 1e30);

/// The type in which integer activations are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum IntType {
    Int8,
    Uint8,
    Int16,
}

impl IntType {
    pub fn dtype(self) -> DType {
        match self {
            Self::Int8 => DType::I8,
            Self::Uint8 => DType::U8,
            Self::Int16 => DType::I16,
        }
    }

    /// The least and the greatest quantized value.
    pub fn limits(self) -> (i32, i32) {
        match self {
            Self::Int8 => (-128, 127),
            Self::Uint8 => (0, 255),
            Self::Int16 => (-32768, 32767),
        }
    }

    /// The number of steps between the least and the greatest quantized value.
    pub fn steps(self) -> f32 {
        let (low, high) = self.limits();
        (high - low) as f32
    }

    /// The zero point of symmetric quantization.
    fn middle(self) -> i32 {
        let (low, high) = self.limits();
        (low + high + 1) / 2
    }
}

/// One type, scale and zero point for a whole tensor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Affine {
    pub int: IntType,
    pub scale: f32,
    pub zero_point: i32,
}

impl Affine {
    /// With these parameters, each quantized value stands for itself.
    pub(crate) const WHOLE_NUMBERS: Self = Self {
        int: IntType::Int16,
        scale: 1.0,
        zero_point: 0,
    };

    /// The finest parameters that cover `range` and hold zero exactly. int16 is always symmetric.
    pub fn covering(int: IntType, range: Range, min_scale: f32) -> Self {
        if int == IntType::Int16 {
            return Self::symmetric(int, range, min_scale);
        }
        let (low, high) = int.limits();
        let least = range.min.min(0.0);
        let greatest = range.max.max(0.0);
        // The span of two large floats can overflow float32.
        let span = f64::from(greatest) - f64::from(least);
        let scale = usable_scale(span / 255.0, min_scale);
        let steps_below_zero = (-least / scale).round() as i32;
        Self {
            int,
            scale,
            zero_point: low + steps_below_zero.min(high - low),
        }
    }

    /// The finest parameters that cover `range` and have zero in the middle of the type.
    pub fn symmetric(int: IntType, range: Range, min_scale: f32) -> Self {
        let (_, high) = int.limits();
        let zero_point = int.middle();
        let scale = f64::from(range.magnitude()) / f64::from(high - zero_point);
        Self {
            int,
            scale: usable_scale(scale, min_scale),
            zero_point,
        }
    }

    /// Parameters with exactly this `scale` that cover `range`, if the type has enough values.
    pub fn with_scale(int: IntType, range: Range, scale: f32) -> Option<Self> {
        let (low, high) = int.limits();
        let steps_below = (-range.min.min(0.0) / scale).round() as i64;
        let steps_above = (range.max.max(0.0) / scale).round() as i64;
        let is_narrow_symmetric =
            steps_below == steps_above && steps_below == i64::from(high - int.middle());
        let zero_point = if int == IntType::Int16 || is_narrow_symmetric {
            i64::from(int.middle())
        } else {
            // With few levels, starting at the type's least value lets saturation do one clamp.
            i64::from(low).saturating_add(steps_below)
        };
        let fits = zero_point - steps_below >= i64::from(low)
            && zero_point.saturating_add(steps_above) <= i64::from(high);
        if !fits || SCALES.clamp(scale) != scale {
            return None;
        }
        Some(Self {
            int,
            scale,
            zero_point: zero_point as i32,
        })
    }

    /// The parameters that a kernel with a fixed output `range` demands, such as a sigmoid's.
    pub fn fixed(int: IntType, range: Range) -> Self {
        let FixedOutput { scale, zero_point } = FixedOutput::new(int.dtype(), range.min, range.max);
        Self {
            int,
            scale,
            zero_point,
        }
    }

    /// Parameters of another type that lose as little as that type allows.
    pub fn in_type(self, int: IntType) -> Self {
        match (self.int, int) {
            _ if self.int == int => self,
            (IntType::Int16, _) => Self::covering(int, self.range(), 0.0),
            // 255 old steps on either side of zero still fit, and every value maps exactly.
            (_, IntType::Int16) => Self {
                int,
                scale: self.scale / 128.0,
                zero_point: 0,
            },
            _ => Self {
                int,
                scale: self.scale,
                zero_point: self.zero_point - self.int.middle() + int.middle(),
            },
        }
    }

    /// The real values that the type covers.
    pub fn range(self) -> Range {
        let (low, high) = self.int.limits();
        Range::new(self.dequantize(low), self.dequantize(high))
    }

    /// The nearest quantized value. NaN, which none can stand for, counts as zero.
    #[inline(always)]
    pub fn quantize(self, real: f32) -> i32 {
        let (low, high) = self.int.limits();
        let steps = (real / self.scale).round();
        let steps = if steps.is_nan() { 0.0 } else { steps };
        let quantized = (steps + self.zero_point as f32).clamp(low as f32, high as f32);
        // Reading the low bits of the sum vectorizes, which a saturating cast does not.
        (quantized + FLOAT_TO_INT_BIAS).to_bits() as i32 - FLOAT_TO_INT_BIAS.to_bits() as i32
    }

    pub fn dequantize(self, quantized: i32) -> f32 {
        (quantized - self.zero_point) as f32 * self.scale
    }

    /// The type of a value with this shape and these parameters.
    pub fn ty(self, shape: &Shape) -> Type {
        Type::quantized(self.int.dtype(), shape.clone(), self.into())
    }

    /// The parameters of a quantized activation.
    pub fn of(ty: &Type) -> Option<Self> {
        let int = match ty.dtype {
            DType::I8 => IntType::Int8,
            DType::U8 => IntType::Uint8,
            DType::I16 => IntType::Int16,
            _ => return None,
        };
        let (scale, zero_point) = ty.per_tensor()?;
        Some(Self {
            int,
            scale,
            zero_point,
        })
    }
}

impl From<Affine> for Quant {
    fn from(params: Affine) -> Self {
        Self::PerTensor {
            scale: params.scale,
            zero_point: params.zero_point,
        }
    }
}

/// The nearest scale that is positive, at least `min_scale`, and within [`SCALES`].
fn usable_scale(scale: f64, min_scale: f32) -> f32 {
    let scale = if scale > 0.0 {
        scale as f32
    } else {
        EMPTY_SCALE
    };
    SCALES.clamp(scale.max(min_scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TYPES: [IntType; 3] = [IntType::Int8, IntType::Uint8, IntType::Int16];

    #[test]
    fn parameters_hold_zero_and_both_ends_of_their_range() {
        let mut random = fastrand::Rng::with_seed(1);
        for int in TYPES.repeat(300) {
            let size = 10f32.powi(random.i32(-6..20));
            let range = Range::of(&[(random.f32() - 0.5) * size, (random.f32() - 0.5) * size]);
            let params = Affine::covering(int, range, 0.0);
            assert_eq!(params.dequantize(params.quantize(0.0)), 0.0);
            for end in [range.min, range.max] {
                assert!(
                    (params.dequantize(params.quantize(end)) - end).abs() <= 0.51 * params.scale,
                    "{params:?} for {range}"
                );
            }
        }
    }

    #[test]
    fn empty_and_huge_ranges_get_normal_scales() {
        for range in [
            Range::ZERO,
            Range::EMPTY,
            Range::ALL,
            Range::around_zero(f32::MAX),
            Range::new(0.0, 1e-44),
        ] {
            for int in TYPES {
                let params = Affine::covering(int, range, 0.0);
                assert!(
                    params.scale.is_normal() && params.quantize(0.0) == params.zero_point,
                    "{params:?}"
                );
            }
        }
    }

    #[test]
    fn int8_converts_exactly_to_every_type() {
        let int8 = Affine::covering(IntType::Int8, Range::new(0.0, 6.0), 0.0);
        for int in TYPES {
            let other = int8.in_type(int);
            for quantized in -128..128 {
                let real = int8.dequantize(quantized);
                assert_eq!(other.dequantize(other.quantize(real)), real);
            }
        }
    }
}
