//! Turns the integer sums of a convolution or a matrix product into its quantized results.
//!
//! ```text
//! result = clamp(round((sum + bias[channel]) * factor[channel]) + zero_point)
//! factor = input_scale * weight_scale / output_scale
//! ```
//!
//! This is the last step of `conv.h`, `depthwise_conv.h` and `fully_connected.h` in
//! `reference/integer_ops`.

use super::multiplier::{Multiplier, doubling_high_mul, rounding_shift};
#[cfg(target_arch = "x86_64")]
use super::relu_avx512::ReluRequantizer;
use crate::math::Clamp;
use crate::math::simd::widely_vectorized;
use crate::math::vector::Truncate;

/// How a sum is multiplied by its factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// With [`Multiplier::apply`], which rounds twice.
    Twice,
    /// With [`Multiplier::apply_i64`].
    Int64,
    /// In `f64`, with ties away from zero.
    Float,
}

/// The bias, scales, zero point and activation of a layer.
pub struct Requantizer {
    rounding: Rounding,
    bias: Vec<i64>,
    factors: Vec<f64>,
    multipliers: Vec<Multiplier>,
    /// For `Rounding::Twice`, the parameters of `period` consecutive results, laid out for vectors.
    groups: Vec<Group>,
    period: usize,
    /// A faster way to the same results, if the layer and the processor allow it.
    #[cfg(target_arch = "x86_64")]
    relu: Option<ReluRequantizer>,
    zero_point: i32,
    /// The bounds of a result before the zero point is added.
    clamp: Clamp<i32>,
}

const GROUP: usize = 32;

/// The parameters of `GROUP` consecutive results.
#[repr(align(64))]
struct Group {
    bias: [i32; GROUP],
    fraction: [i32; GROUP],
    left_shift: [u32; GROUP],
    right_shift: [u32; GROUP],
}

impl Group {
    #[inline(always)]
    fn requantize<T: Truncate>(
        &self,
        lane: usize,
        sum: i32,
        clamp: Clamp<i32>,
        zero_point: i32,
    ) -> T {
        let sum = sum
            .wrapping_add(self.bias[lane])
            .wrapping_shl(self.left_shift[lane]);
        let product = doubling_high_mul(sum, self.fraction[lane]);
        let scaled = rounding_shift(product, self.right_shift[lane]);
        T::truncate(
            scaled
                .max(clamp.min)
                .min(clamp.max)
                .wrapping_add(zero_point),
        )
    }
}

impl Requantizer {
    /// `factors` has one entry for each channel, and `bias` has as many or none.
    pub fn new(
        rounding: Rounding,
        factors: Vec<f64>,
        mut bias: Vec<i64>,
        zero_point: i32,
        clamp: Clamp<i32>,
    ) -> Self {
        bias.resize(factors.len(), 0);
        let clamp = Clamp {
            min: clamp.min.saturating_sub(zero_point),
            max: clamp.max.saturating_sub(zero_point),
        };
        let multipliers = factors.iter().copied().map(Multiplier::new).collect();
        Self {
            rounding,
            bias,
            factors,
            multipliers,
            groups: Vec::new(),
            period: 1,
            #[cfg(target_arch = "x86_64")]
            relu: None,
            zero_point,
            clamp,
        }
    }

    /// Prepares for [`Self::apply`], on 32-bit sums that are each too large by `sum_offset`.
    pub fn for_i32_sums(mut self, sum_offset: i32) -> Self {
        for bias in &mut self.bias {
            *bias = (*bias as i32).wrapping_sub(sum_offset).into();
        }
        if self.rounding != Rounding::Twice {
            return self;
        }
        // Short rows are joined until they end with a full group.
        let channels = self.factors.len();
        let joined_rows = if channels < 16 * GROUP {
            GROUP >> channels.trailing_zeros().min(GROUP.ilog2())
        } else {
            1
        };
        self.period = joined_rows * channels;
        self.groups = (0..self.period)
            .step_by(GROUP)
            .map(|first| self.group(first))
            .collect();
        #[cfg(target_arch = "x86_64")]
        {
            self.relu =
                ReluRequantizer::new(&self.bias, &self.multipliers, self.clamp, self.zero_point);
        }
        self
    }

    /// The group that begins with the result at position `first`.
    fn group(&self, first: usize) -> Group {
        let channels: [usize; GROUP] =
            std::array::from_fn(|lane| (first + lane) % self.factors.len());
        let multipliers = channels.map(|channel| self.multipliers[channel]);
        Group {
            bias: channels.map(|channel| self.bias[channel] as i32),
            fraction: multipliers.map(|each| each.fraction),
            left_shift: multipliers.map(|each| each.exponent.max(0) as u32),
            right_shift: multipliers.map(|each| (-each.exponent).max(0) as u32),
        }
    }

    /// Requantizes whole rows of 32-bit sums.
    pub fn apply<T: Truncate>(&self, sums: &[i32], out: &mut [T]) {
        let out = &mut out[..sums.len()];
        #[cfg(target_arch = "x86_64")]
        if let Some(relu) = &self.relu {
            return relu.apply(sums, out);
        }
        widely_vectorized(
            #[inline(always)]
            || match self.rounding {
                Rounding::Twice if self.period.is_multiple_of(GROUP) => self.round_twice(sums, out),
                // The last group is partial, so the cycle of groups has to restart on each period.
                Rounding::Twice => {
                    for (sums, out) in sums.chunks(self.period).zip(out.chunks_mut(self.period)) {
                        self.round_twice(sums, out);
                    }
                }
                _ => self.round_in_float(sums, out),
            },
        );
    }

    #[inline(always)]
    fn round_twice<T: Truncate>(&self, sums: &[i32], out: &mut [T]) {
        let clamp = self.clamp;
        let zero_point = self.zero_point;
        let (sums, last_sums) = sums.as_chunks::<GROUP>();
        let (out, last_out) = out.as_chunks_mut::<GROUP>();
        let mut groups = self.groups.iter().cycle();
        for ((sums, out), group) in sums.iter().zip(out).zip(&mut groups) {
            let mut results = [T::zeroed(); GROUP];
            for lane in 0..GROUP {
                results[lane] = group.requantize(lane, sums[lane], clamp, zero_point);
            }
            *out = results;
        }
        if let Some(group) = groups.next() {
            for (lane, (out, &sum)) in last_out.iter_mut().zip(last_sums).enumerate() {
                *out = group.requantize(lane, sum, clamp, zero_point);
            }
        }
    }

    #[inline(always)]
    fn round_in_float<T: Truncate>(&self, sums: &[i32], out: &mut [T]) {
        let clamp = self.clamp;
        let zero_point = self.zero_point;
        let channels = self.factors.len();
        for (sums, out) in sums.chunks(channels).zip(out.chunks_mut(channels)) {
            let params = self.bias.iter().zip(&self.factors);
            for ((out, sum), (&bias, factor)) in out.iter_mut().zip(sums).zip(params) {
                let real = f64::from(sum.wrapping_add(bias as i32)) * factor;
                *out = T::truncate(round_and_clamp(real, clamp).wrapping_add(zero_point));
            }
        }
    }

    /// Requantizes whole rows of 64-bit sums.
    pub fn apply_i64<T: Truncate>(&self, sums: &[i64], out: &mut [T]) {
        let clamp = self.clamp;
        // Each way to round gets a loop of its own, so that it vectorizes.
        match self.rounding {
            Rounding::Twice => self.scale_i64(sums, &self.multipliers, out, |sum, multiplier| {
                multiplier.apply(sum as i32)
            }),
            Rounding::Int64 => self.scale_i64(sums, &self.multipliers, out, |sum, multiplier| {
                multiplier.apply_i64(sum)
            }),
            Rounding::Float => self.scale_i64(sums, &self.factors, out, move |sum, factor| {
                round_and_clamp(sum as f64 * factor, clamp)
            }),
        }
    }

    /// `scale` multiplies a sum by its channel's entry in `factors`.
    #[inline(always)]
    fn scale_i64<T: Truncate, F: Copy>(
        &self,
        sums: &[i64],
        factors: &[F],
        out: &mut [T],
        scale: impl Fn(i64, F) -> i32,
    ) {
        let clamp = self.clamp;
        let zero_point = self.zero_point;
        let bias = &self.bias[..];
        widely_vectorized(
            #[inline(always)]
            move || {
                for (sums, out) in sums.chunks(bias.len()).zip(out.chunks_mut(bias.len())) {
                    let params = bias.iter().zip(factors);
                    for ((out, sum), (&bias, &factor)) in out.iter_mut().zip(sums).zip(params) {
                        let scaled = scale(sum.wrapping_add(bias), factor);
                        *out = T::truncate(clamp.apply(scaled).wrapping_add(zero_point));
                    }
                }
            },
        );
    }
}

/// Rounds ties away from zero.
#[inline(always)]
fn round_and_clamp(real: f64, clamp: Clamp<i32>) -> i32 {
    /// 1.5 * 2^52. Adding it to an integer leaves that integer in the low bits of the sum.
    const DOUBLE_TO_INT_BIAS: f64 = 6_755_399_441_055_744.0;
    let bounds = Clamp {
        min: f64::from(clamp.min),
        max: f64::from(clamp.max),
    };
    // Reading the low bits vectorizes, which a saturating cast does not.
    (bounds.apply(real.round()) + DOUBLE_TO_INT_BIAS).to_bits() as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vectors_round_as_one_multiplier_does() {
        const ZERO_POINT: i32 = 5;
        let rng = &mut fastrand::Rng::with_seed(0);
        for channels in [1, 3, 16, 24, GROUP, 144, 600].repeat(16) {
            // Factors below 1 with a minimum at the zero point take the path for ReLU layers.
            let exponent_limit = if rng.bool() { 0 } else { 3 };
            let min = if rng.bool() { ZERO_POINT } else { -30_000 };
            let clamp = Clamp { min, max: 30_000 };
            let mut factors = Vec::new();
            for _ in 0..channels {
                // Powers of two produce ties.
                let mantissa = if rng.bool() { 1.0 } else { 1.0 + rng.f64() };
                factors.push(mantissa * 2f64.powi(rng.i32(-34..exponent_limit)));
            }
            let sums: Vec<i32> = (0..7 * channels)
                .map(|_| rng.i32(..) >> rng.u32(..32))
                .collect();

            let mut expected = Vec::new();
            for (&sum, &factor) in sums.iter().zip(factors.iter().cycle()) {
                let scaled = Multiplier::new(factor).apply(sum);
                expected.push(clamp.apply(scaled.saturating_add(ZERO_POINT)) as i16);
            }
            let mut actual = vec![0i16; sums.len()];
            Requantizer::new(Rounding::Twice, factors, Vec::new(), ZERO_POINT, clamp)
                .for_i32_sums(0)
                .apply(&sums, &mut actual);
            assert_eq!(actual, expected);
        }
    }
}
