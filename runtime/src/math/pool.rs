//! Two-dimensional pooling.

use super::simd::vectorized;
use super::window::Window;

/// Folds the cells of each window that lie inside the input, starting from `initial`.
/// `finish` gets each result with the number of its cells.
#[inline(always)]
pub fn pool<T: Copy, S: Copy>(
    window: &Window,
    input: &[T],
    out: &mut [T],
    initial: S,
    fold: impl Fn(S, T) -> S,
    finish: impl Fn(S, usize) -> T,
) {
    let ([_, height, width], channels) = (window.axes, window.channels);
    let mut totals = vec![initial; channels];
    vectorized(
        #[inline(always)]
        || {
            for (line, out) in out.chunks_exact_mut(width.output * channels).enumerate() {
                let (batch, y) = (line / height.output, line % height.output);
                let vertical = height.taps(y);
                for (x, out) in out.chunks_exact_mut(channels).enumerate() {
                    let horizontal = width.taps(x);
                    totals.fill(initial);
                    for tap_y in vertical.clone() {
                        let start = (batch * height.input + height.cell(y, tap_y)) * width.input;
                        for tap_x in horizontal.clone() {
                            let cell = &input[(start + width.cell(x, tap_x)) * channels..];
                            for (total, &value) in totals.iter_mut().zip(cell) {
                                *total = fold(*total, value);
                            }
                        }
                    }
                    let count = (vertical.len() * horizontal.len()).max(1);
                    for (out, &total) in out.iter_mut().zip(&totals) {
                        *out = finish(total, count);
                    }
                }
            }
        },
    );
}
