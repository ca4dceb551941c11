//! Vectorized passes over one array.
//!
//! The reductions keep `LANES` independent totals and combine them in a fixed order, so their
//! results are the same for every instruction set.

use std::ops::Add;

use rten_simd::SimdUnaryOp;
use rten_vecmath::Exp;

use super::Clamp;
use super::simd::{vectorized, widely_vectorized};

/// The number of independent accumulators. It is enough to hide the latency of four AVX2 vectors.
const LANES: usize = 32;

/// A type in which quantized results are stored. `u8` serves for both signed and unsigned bytes.
pub trait Truncate: bytemuck::Pod + Send + Sync {
    /// Keeps the low bits.
    fn truncate(value: i32) -> Self;
}

impl Truncate for u8 {
    #[inline(always)]
    fn truncate(value: i32) -> Self {
        value as Self
    }
}

impl Truncate for i16 {
    #[inline(always)]
    fn truncate(value: i32) -> Self {
        value as Self
    }
}

/// Writes `f` of each input to `out`, in a loop compiled for `f`.
#[inline(always)]
pub fn map<T: Copy, U>(input: &[T], out: &mut [U], f: impl Fn(T) -> U) {
    widely_vectorized(
        #[inline(always)]
        move || out.iter_mut().zip(input).for_each(|(out, &x)| *out = f(x)),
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

/// The loop has no early exit, so that it vectorizes.
pub fn all_finite(values: &[f32]) -> bool {
    vectorized(
        #[inline(always)]
        || {
            let magnitudes = values.iter().map(|value| value.abs().to_bits());
            magnitudes.fold(0, u32::max) < f32::INFINITY.to_bits()
        },
    )
}

/// The minimum and the maximum. NaN is ignored. If there is no other value, the result is
/// `(inf, -inf)`.
pub fn min_max(values: &[f32]) -> (f32, f32) {
    widely_vectorized(
        #[inline(always)]
        || {
            let (chunks, rest) = values.as_chunks::<LANES>();
            let mut low = [f32::INFINITY; LANES];
            let mut high = [f32::NEG_INFINITY; LANES];
            // The end of a new tensor is still in the cache, and its start is needed next.
            for chunk in chunks.iter().rev() {
                for lane in 0..LANES {
                    low[lane] = lesser(low[lane], chunk[lane]);
                    high[lane] = greater(high[lane], chunk[lane]);
                }
            }
            let rest = rest.iter().copied();
            let min = rest.clone().fold(fold_lanes(low, lesser), lesser);
            let max = rest.fold(fold_lanes(high, greater), greater);
            (min, max)
        },
    )
}

/// Unlike `f32::min`, this is one instruction. It ignores a NaN only in `b`.
#[inline(always)]
fn lesser(a: f32, b: f32) -> f32 {
    if b < a { b } else { a }
}

#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

/// Writes the dot product of `input` with each row of `matrix`. The floats of the matrix are read
/// as bytes, so that a mapped file needs no aligned copy.
pub fn dot_rows(matrix: &[u8], input: &[f32], out: &mut [f32]) {
    let (chunks, rest) = input.as_chunks::<LANES>();
    vectorized(
        #[inline(always)]
        || {
            let (weights, _) = matrix.as_chunks::<4>();
            for (out, row) in out.iter_mut().zip(weights.chunks_exact(input.len())) {
                let (weights, last_weights) = row.as_chunks::<LANES>();
                let mut totals = [0.0; LANES];
                for (chunk, weights) in chunks.iter().zip(weights) {
                    for lane in 0..LANES {
                        totals[lane] += chunk[lane] * f32::from_ne_bytes(weights[lane]);
                    }
                }
                let mut sum = fold_lanes(totals, f32::add);
                for (x, weight) in rest.iter().zip(last_weights) {
                    sum += x * f32::from_ne_bytes(*weight);
                }
                *out = sum;
            }
        },
    );
}

/// Combines the lanes as a tree, which takes a few vector steps in place of a long chain.
#[inline(always)]
fn fold_lanes(lanes: [f32; LANES], fold: impl Fn(f32, f32) -> f32) -> f32 {
    // If the compiler saw the narrow steps below, it would use narrow vectors in the caller's loop.
    let lanes = std::hint::black_box(lanes);
    let eight: [f32; 8] = std::array::from_fn(|i| {
        fold(
            fold(lanes[i], lanes[i + 8]),
            fold(lanes[i + 16], lanes[i + 24]),
        )
    });
    let [a, b, c, d] = std::array::from_fn(|i| fold(eight[i], eight[i + 4]));
    fold(fold(a, c), fold(b, d))
}

pub fn sum(values: &[f32]) -> f32 {
    vectorized(
        #[inline(always)]
        || {
            let (chunks, rest) = values.as_chunks::<LANES>();
            let mut totals = [0.0; LANES];
            for chunk in chunks {
                totals
                    .iter_mut()
                    .zip(chunk)
                    .for_each(|(total, x)| *total += x);
            }
            rest.iter().fold(fold_lanes(totals, f32::add), f32::add)
        },
    )
}

/// Writes `exp(beta * x) / sum(exp(beta * x))` for each row of `len` values.
pub fn softmax(input: &[f32], len: usize, beta: f32, out: &mut [f32]) {
    // Rows are processed in blocks that stay in the cache, with one call for the exponentials.
    const BLOCK_LEN: usize = 2048;
    let block = BLOCK_LEN.next_multiple_of(len);
    for (input, out) in input.chunks(block).zip(out.chunks_mut(block)) {
        for (row, out) in input.chunks(len).zip(out.chunks_mut(len)) {
            // Subtracting the peak keeps the exponentials from overflowing.
            let (low, high) = min_max(row);
            let peak = if beta < 0.0 { low } else { high };
            map(row, out, move |x| (x - peak) * beta);
        }
        Exp {}.map_mut(out);
        for row in out.chunks_mut(len) {
            let inverse = 1.0 / sum(row);
            row.iter_mut().for_each(|x| *x *= inverse);
        }
    }
}
