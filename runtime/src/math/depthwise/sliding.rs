//! The depthwise kernel for the common windows.
//!
//! It keeps the sums of seven neighboring output pixels in registers, and loads each input pixel
//! once for all of those that see it.

use super::{Depthwise, Line, WindowRow, covering};
use crate::math::lanes::Lanes;
use crate::math::simd::{CACHE_LINE, prefetch};
use crate::math::window::Axis;

/// The output pixels in a tile. In networks for images of 224 pixels, every width is a multiple.
const PIXELS: usize = 7;

/// The line has to hold a tile, and the padding may reach no more than half a window past either
/// end. SAME and VALID padding always qualify.
pub fn supports(width: Axis) -> bool {
    width.dilation == 1 && width.output >= PIXELS && width.padded() - width.input < width.size
}

#[inline(always)]
fn prefetch_and_advance(address: &mut *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        prefetch(address.wrapping_add(CACHE_LINE * line));
    }
    *address = address.wrapping_add(bytes);
}

impl Line<'_> {
    /// # Safety
    /// As `Line::run`, with at least one vector of channels. The width axis must have this size and
    /// stride, and [`supports`] must accept it.
    #[inline(always)]
    pub(super) unsafe fn slide<L: Lanes, const SIZE: usize, const STRIDE: usize>(
        &self,
        out: &mut [f32],
    ) {
        let width = self.filter.window.width();
        let channels = self.filter.window.channels;
        // The processor cannot foresee how the tiles hop through the lines, so prefetch the next.
        let mut next_input = self.rows.last().map_or(std::ptr::null(), |row| {
            row.input.as_ptr_range().end.cast::<u8>()
        });
        let mut next_out = out.as_ptr_range().end.cast::<u8>();
        let tile_bytes = PIXELS * size_of::<L>();
        for first in covering(width.output, PIXELS) {
            let origin = (first * STRIDE).wrapping_sub(width.pad_before());
            let inside =
                origin < width.input && origin + (PIXELS - 1) * STRIDE + SIZE <= width.input;
            for channel in covering(channels, L::COUNT) {
                prefetch_and_advance(&mut next_input, STRIDE * STRIDE * tile_bytes);
                prefetch_and_advance(&mut next_out, tile_bytes);
                // SAFETY: passed on from the caller. `covering` stays within the line and channels.
                unsafe {
                    let out = out.as_mut_ptr().add(first * channels + channel);
                    if inside {
                        self.tile::<L, SIZE, STRIDE, false>(origin, channel, out);
                    } else {
                        self.tile::<L, SIZE, STRIDE, true>(origin, channel, out);
                    }
                }
            }
        }
    }

    /// Computes one vector of channels for the pixels whose first window begins at input `origin`.
    /// That wraps if it is negative. `BORDER` says whether the tile may reach into the padding.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn tile<L: Lanes, const SIZE: usize, const STRIDE: usize, const BORDER: bool>(
        &self,
        origin: usize,
        channel: usize,
        out: *mut f32,
    ) {
        let Depthwise {
            window,
            bias,
            clamp,
            ..
        } = self.filter;
        let line_len = window.width().input;
        let channels = window.channels;
        let span = (PIXELS - 1) * STRIDE + SIZE;
        // SAFETY: only the inputs within half a window of the ends of the tile can lie outside the
        // line, and those are tested.
        unsafe {
            let mut sums = [L::load(bias.as_ptr().add(channel).cast()); PIXELS];
            for WindowRow { input, weights } in self.rows {
                let mut taps = [sums[0]; SIZE];
                for tap in 0..SIZE {
                    taps[tap] = L::load(weights.as_ptr().add(tap * channels + channel).cast());
                }
                let input = input
                    .as_ptr()
                    .wrapping_add(origin.wrapping_mul(channels).wrapping_add(channel));
                macro_rules! each_input {
                    ($($x:literal)*) => {$(
                        let near_end = $x < SIZE / 2 || $x + SIZE / 2 >= span;
                        let is_padding = BORDER && near_end && origin.wrapping_add($x) >= line_len;
                        if $x < span && !is_padding {
                            let value = L::load(input.wrapping_add($x * channels).cast());
                            for p in 0..PIXELS {
                                // The index wraps out of range if the window of `p` begins later.
                                if let Some(&tap) = taps.get(usize::wrapping_sub($x, p * STRIDE)) {
                                    sums[p] = sums[p].add_product(value, tap);
                                }
                            }
                        }
                    )*};
                }
                // The loop is written out, because the compiler would not unroll one this long.
                const { assert!((PIXELS - 1) * STRIDE + SIZE <= 17) };
                each_input!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
            }
            let min = L::splat(clamp.min.to_bits());
            let max = L::splat(clamp.max.to_bits());
            for p in 0..PIXELS {
                sums[p].clamp(min, max).store(out.add(p * channels).cast());
            }
        }
    }
}
