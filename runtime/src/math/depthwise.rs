//! Depthwise convolution, vectorised across channels. Windows are cut at the border, so nothing is padded.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m512};

use super::Clamp;
use super::simd::{Isa, Lanes};
use super::window::Window;

/// A convolution with one filter per channel.
pub struct Depthwise<'a> {
    pub window: &'a Window,
    /// `[height, width, channels]`.
    pub weights: &'a [f32],
    /// One per channel.
    pub bias: &'a [f32],
    pub clamp: Clamp<f32>,
}

/// Neighbouring output pixels whose windows have the same taps inside the input.
struct Span<'a> {
    filter: &'a Depthwise<'a>,
    input: &'a [f32],
    /// Offsets into the input, for the first pixel, and into the weights.
    taps: &'a [[usize; 2]],
    /// The distance between the inputs of neighbouring pixels.
    step: usize,
}

impl Depthwise<'_> {
    /// Computes output lines, counted across the batch, from `first` on until `out` is full.
    pub fn lines(&self, input: &[f32], first: usize, out: &mut [f32]) {
        self.lines_with(Isa::best(), input, first, out);
    }

    pub(super) fn lines_with(&self, isa: Isa, input: &[f32], first: usize, out: &mut [f32]) {
        let ([_, height, width], channels) = (self.window.axes, self.window.channels);
        assert!(self.weights.len() == self.window.taps() * channels && self.bias.len() == channels);
        assert!(input.len() == self.window.input_pixels() * channels);
        let spans = equal_windows(self.window);
        let mut taps = Vec::new();
        for (line, out) in (first..).zip(out.chunks_exact_mut(width.output * channels)) {
            let (batch, y) = (line / height.output, line % height.output);
            assert!(batch < self.window.batch);
            let vertical = height.taps(y);
            for (pixels, horizontal) in &spans {
                taps.clear();
                for tap_y in vertical.clone() {
                    let start = (batch * height.input + height.cell(y, tap_y)) * width.input;
                    taps.extend(horizontal.clone().map(|tap_x| {
                        [(start + width.cell(pixels.start, tap_x)) * channels, (tap_y * width.size + tap_x) * channels]
                    }));
                }
                let span = Span { filter: self, input, taps: &taps, step: width.stride * channels };
                let out = &mut out[pixels.start * channels..pixels.end * channels];
                // SAFETY: the taps lie inside the input and the weights for every pixel of the span,
                // as the assertions above and `Axis::taps` ensure. `isa` is one that the processor has.
                unsafe {
                    match isa {
                        Isa::Portable => span.run::<[f32; 4]>(out),
                        #[cfg(target_arch = "x86_64")]
                        Isa::Avx512 if channels >= 64 => span.run_avx512(out),
                        #[cfg(target_arch = "x86_64")]
                        Isa::Avx2 | Isa::Avx512 => span.run_avx2(out),
                    }
                }
            }
        }
    }
}

type Range = std::ops::Range<usize>;

/// Cuts a line of the output into ranges of pixels, each with the taps that they share.
fn equal_windows(window: &Window) -> Vec<(Range, Range)> {
    let width = window.axes[2];
    let mut spans: Vec<(Range, Range)> = Vec::new();
    for x in 0..width.output {
        match spans.last_mut() {
            Some((pixels, taps)) if *taps == width.taps(x) => pixels.end += 1,
            _ => spans.push((x..x + 1, width.taps(x))),
        }
    }
    spans
}

impl Span<'_> {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn run_avx2(&self, out: &mut [f32]) {
        // SAFETY: passed on from the caller.
        unsafe { self.run::<__m256>(out) }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    unsafe fn run_avx512(&self, out: &mut [f32]) {
        // SAFETY: passed on from the caller.
        unsafe { self.run::<__m512>(out) }
    }

    #[inline(always)]
    unsafe fn run<L: Lanes>(&self, out: &mut [f32]) {
        let channels = self.filter.window.channels;
        let pixels = out.len() / channels;
        let mut pixel = 0;
        while pixel < pixels {
            // SAFETY: each arm has the pixels and channels that it takes at once.
            pixel += unsafe {
                if channels < L::COUNT {
                    self.pixels::<[f32; 1], 1, 1>(pixel, out)
                } else if channels < 4 * L::COUNT {
                    self.pixels::<L, 1, 1>(pixel, out)
                } else if pixels - pixel < 3 {
                    self.pixels::<L, 1, 4>(pixel, out)
                } else {
                    self.pixels::<L, 3, 4>(pixel, out)
                }
            };
        }
    }

    /// Computes all channels of `PIXELS` pixels, and returns that number.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn pixels<L: Lanes, const PIXELS: usize, const VECTORS: usize>(
        &self,
        first: usize,
        out: &mut [f32],
    ) -> usize {
        let Depthwise { window, weights, bias, clamp } = self.filter;
        let width = VECTORS * L::COUNT;
        let mut channel = 0;
        // SAFETY: the caller ensures the pixels, the taps, and at least `width` channels.
        unsafe {
            let (min, max) = (L::splat(clamp.min.to_bits()), L::splat(clamp.max.to_bits()));
            while channel < window.channels {
                // The last step overlaps the one before it, in place of a partial vector.
                channel = channel.min(window.channels - width);
                let mut sums = [[min; VECTORS]; PIXELS];
                for p in 0..PIXELS {
                    for v in 0..VECTORS {
                        sums[p][v] = L::load(bias.as_ptr().add(channel + v * L::COUNT).cast());
                    }
                }
                for &[cell, tap] in self.taps {
                    let input = self.input.as_ptr().add(cell + first * self.step + channel);
                    for v in 0..VECTORS {
                        let weight = L::load(weights.as_ptr().add(tap + channel + v * L::COUNT).cast());
                        for p in 0..PIXELS {
                            let value = L::load(input.add(p * self.step + v * L::COUNT).cast());
                            sums[p][v] = sums[p][v].add_product(value, weight);
                        }
                    }
                }
                for p in 0..PIXELS {
                    let out = out.as_mut_ptr().add((first + p) * window.channels + channel);
                    for v in 0..VECTORS {
                        sums[p][v].clamp(min, max).store(out.add(v * L::COUNT).cast());
                    }
                }
                channel += width;
            }
        }
        PIXELS
    }
}
