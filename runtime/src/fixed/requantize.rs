//! From the sums of a weighted layer to its quantized results.

use super::{Multiplier, high_product, rounding_shift};
use crate::math::Clamp;
use crate::math::simd::vectorized;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// `Multiplier::apply`.
    Twice,
    /// `Multiplier::apply_wide`.
    Wide,
    /// A product in `f64`, with ties away from zero.
    Exact,
}

/// Bias, scale, zero point and activation of a layer. The channels repeat, so that short rows still fill vectors.
pub struct Requantizer {
    rounding: Rounding,
    bias: Vec<i64>,
    factors: Vec<f64>,
    /// For `Rounding::Twice`: bias, fraction, left shift and right shift, each as an array of its own.
    columns: [Vec<i32>; 4],
    zero_point: i32,
    /// Without the zero point.
    clamp: Clamp<i32>,
}

impl Requantizer {
    /// `factors` has one entry per channel, and `bias` has as many or none.
    pub fn new(rounding: Rounding, factors: &[f64], bias: &[i64], zero_point: i32, clamp: Clamp<i32>) -> Self {
        let repeats = match factors.len().max(1) {
            channels @ ..256 => (256usize.div_ceil(channels)).next_multiple_of(if channels % 8 == 0 { 1 } else { 8 }),
            _ => 1,
        };
        let bias = if bias.is_empty() { &vec![0; factors.len()] } else { bias };
        let multipliers: Vec<_> = factors.iter().map(|&factor| Multiplier::new(factor)).collect();
        let column = |field: fn(&Multiplier) -> i32| multipliers.iter().map(field).collect::<Vec<_>>().repeat(repeats);
        let columns = [
            bias.iter().map(|&bias| bias as i32).collect::<Vec<_>>().repeat(repeats),
            column(|each| each.fraction),
            column(|each| each.exponent.max(0)),
            column(|each| (-each.exponent).max(0)),
        ];
        let clamp = Clamp { min: clamp.min.saturating_sub(zero_point), max: clamp.max.saturating_sub(zero_point) };
        Self { rounding, bias: bias.repeat(repeats), factors: factors.repeat(repeats), columns, zero_point, clamp }
    }

    /// Turns whole rows of sums into results, in place.
    pub fn apply(&self, sums: &mut [i32]) {
        let (clamp, zero_point) = (self.clamp, self.zero_point);
        vectorized(
            #[inline(always)]
            || {
                for sums in sums.chunks_mut(self.factors.len().max(1)) {
                    let len = sums.len();
                    let [bias, fraction, left, right] = &self.columns;
                    let (bias, fraction, left, right) = (&bias[..len], &fraction[..len], &left[..len], &right[..len]);
                    match self.rounding {
                        Rounding::Twice => {
                            for i in 0..len {
                                let sum = sums[i].wrapping_add(bias[i]).wrapping_shl(left[i] as u32);
                                let scaled = rounding_shift(high_product(sum, fraction[i]), right[i] as u32);
                                sums[i] = scaled.max(clamp.min).min(clamp.max).wrapping_add(zero_point);
                            }
                        }
                        Rounding::Exact => {
                            for ((sum, &bias), factor) in sums.iter_mut().zip(bias).zip(&self.factors) {
                                *sum = self.round(f64::from(sum.wrapping_add(bias)) * factor);
                            }
                        }
                        Rounding::Wide => {
                            sums.iter_mut().enumerate().for_each(|(i, sum)| *sum = self.one(i, (*sum).into()))
                        }
                    }
                }
            },
        );
    }

    /// The results for whole rows of 64-bit sums.
    pub fn apply_wide(&self, sums: &[i64], out: &mut [i32]) {
        let period = self.factors.len().max(1);
        for (sums, out) in sums.chunks(period).zip(out.chunks_mut(period)) {
            out.iter_mut().zip(sums).enumerate().for_each(|(i, (out, &sum))| *out = self.one(i, sum));
        }
    }

    #[inline]
    fn one(&self, channel: usize, sum: i64) -> i32 {
        let sum = sum.wrapping_add(self.bias[channel]);
        let [_, fraction, left, right] = &self.columns;
        let multiplier = Multiplier { fraction: fraction[channel], exponent: left[channel] - right[channel] };
        let scaled = match self.rounding {
            Rounding::Twice => multiplier.apply(sum as i32),
            Rounding::Wide => multiplier.apply_wide(sum),
            Rounding::Exact => return self.round(sum as f64 * self.factors[channel]),
        };
        self.clamp.apply(scaled).wrapping_add(self.zero_point)
    }

    #[inline(always)]
    fn round(&self, real: f64) -> i32 {
        let rounded = real.round().max(self.clamp.min.into()).min(self.clamp.max.into());
        // Adding 1.5 * 2^52 leaves the integer in the low bits, which vectorises where a saturating cast does not.
        ((rounded + 6_755_399_441_055_744.0).to_bits() as i32).wrapping_add(self.zero_point)
    }
}
