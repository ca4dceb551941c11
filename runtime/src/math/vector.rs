//! Vectorised passes over one array of floats.

use super::Clamp;
use super::simd::vectorized;

/// Independent accumulators: enough to hide the latency of four AVX2 vectors.
const LANES: usize = 32;

/// Writes `f` of each input to `out`, in a loop compiled for `f`.
#[inline(always)]
pub fn map<T: Copy, U>(input: &[T], out: &mut [U], f: impl Fn(T) -> U) {
    vectorized(
        #[inline(always)]
        || out.iter_mut().zip(input).for_each(|(out, &x)| *out = f(x)),
    );
}

pub fn clamp(values: &mut [f32], clamp: Clamp<f32>) {
    if clamp != Clamp::NONE {
        vectorized(
            #[inline(always)]
            || values.iter_mut().for_each(|x| *x = clamp.apply(*x)),
        );
    }
}

/// The least and the greatest value. NaN is passed over; without any other value the result is `(inf, -inf)`.
pub fn min_max(values: &[f32]) -> (f32, f32) {
    let lesser = |a: f32, b: f32| if b < a { b } else { a };
    let greater = |a: f32, b: f32| if b > a { b } else { a };
    let (chunks, rest) = values.as_chunks::<LANES>();
    let (low, high) = vectorized(
        #[inline(always)]
        || {
            let (mut low, mut high) = ([f32::INFINITY; LANES], [f32::NEG_INFINITY; LANES]);
            for chunk in chunks {
                for lane in 0..LANES {
                    low[lane] = lesser(low[lane], chunk[lane]);
                    high[lane] = greater(high[lane], chunk[lane]);
                }
            }
            (low, high)
        },
    );
    (
        low.iter().chain(rest).copied().fold(f32::INFINITY, lesser),
        high.iter().chain(rest).copied().fold(f32::NEG_INFINITY, greater),
    )
}

/// The order of additions is the same on every processor.
pub fn sum(values: &[f32]) -> f32 {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let rest = rest.iter().fold(0.0, |total, x| total + x);
    if chunks.is_empty() {
        return rest;
    }
    let totals = vectorized(
        #[inline(always)]
        || {
            let mut totals = [0.0; LANES];
            for chunk in chunks {
                totals.iter_mut().zip(chunk).for_each(|(total, x)| *total += x);
            }
            totals
        },
    );
    totals.iter().fold(rest, |total, x| total + x)
}
