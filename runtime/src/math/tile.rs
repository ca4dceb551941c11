//! The inner loop of every matrix product: a few rows times one panel of columns, summed in registers.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::int32x4_t;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m256i, __m512, __m512i};

use super::lanes::{Lanes, Quads};
use super::simd::{Isa, prefetch};

/// The most rows of a tile. Six rows of two vectors fill AVX2's sixteen registers.
pub const TILE_ROWS: usize = 6;

/// Any number of rows against one panel.
pub struct Strip<'a> {
    /// Row `r` is the concatenation, over `runs`, of `run_words` words at `left + starts[r] + run`.
    /// Offsets count elements, of which an integer product has two or four to a word.
    pub left: *const u8,
    pub starts: &'a [usize],
    pub runs: &'a [usize],
    pub run_words: usize,
    /// For each word of a row, one word per column.
    pub panel: *const u32,
    /// What the sum of each column starts from.
    pub bias: *const u32,
    pub clamp: [u32; 2],
    pub out: *mut u32,
    pub out_stride: usize,
}

/// # Safety
/// The pointers of the strip must be valid for all that its fields describe.
pub type StripKernel = unsafe fn(&Strip);

/// The kernels of one instruction set, for panels of one vector of `lanes` columns, of two, and so on.
#[derive(Clone, Copy)]
pub struct Tiles {
    pub lanes: usize,
    pub kernels: &'static [StripKernel],
}

macro_rules! tiles {
    ($lanes:ty, [$($vectors:literal)*], $element_size:literal $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn kernel<const VECTORS: usize>(strip: &Strip) {
            // SAFETY: the caller vouches for the strip, and `Isa` for the instruction set.
            unsafe { run_strip::<$lanes, VECTORS, $element_size>(strip) }
        }
        Tiles { lanes: <$lanes>::COUNT, kernels: &[$(kernel::<$vectors>),*] }
    }};
}

impl Tiles {
    pub fn floats(isa: Isa) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => tiles!(__m256, [1 2], 4, "avx2,fma"),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => tiles!(__m512, [1 2 3 4], 4, "avx512f"),
            _ => tiles!([f32; 4], [1 2 3 4], 4),
        }
    }

    pub fn shorts(isa: Isa) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => tiles!(__m256i, [1 2], 2, "avx2"),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => tiles!(__m512i, [1 2 3 4], 2, "avx512f,avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            _ if std::arch::is_aarch64_feature_detected!("neon") => tiles!(int32x4_t, [1 2], 2, "neon"),
            _ => tiles!([i32; 4], [1 2], 2),
        }
    }

    pub fn bytes(isa: Isa) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => tiles!(Quads<__m512i>, [1 2 3 4], 1, "avx512f,avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDot => tiles!(Quads<int32x4_t>, [1 2 3 4], 1, "dotprod"),
            _ => tiles!(Quads<i32>, [1 2 3 4], 1),
        }
    }
}

/// Walks through the next panel at the pace that has it cached when this one is finished.
struct Lookahead {
    address: *const u8,
    step: usize,
}

#[inline(always)]
unsafe fn run_strip<L: Lanes, const VECTORS: usize, const ELEMENT: usize>(strip: &Strip) {
    let rows = strip.starts.len();
    let line = VECTORS * L::COUNT * 4;
    let mut ahead = Lookahead {
        address: strip.panel.cast::<u8>().wrapping_add(strip.runs.len() * strip.run_words * line),
        step: line.div_ceil(rows.div_ceil(TILE_ROWS).max(1)),
    };
    let mut row = 0;
    while row < rows {
        // SAFETY: `row` is within the strip, for which the caller vouches.
        row += unsafe {
            // Two tiles of four keep the multipliers busier than one of six and one of two.
            match rows - row {
                1 | 2 => tile::<L, 2, VECTORS, ELEMENT>(strip, row, &mut ahead),
                3 | 4 | 7 | 8 => tile::<L, 4, VECTORS, ELEMENT>(strip, row, &mut ahead),
                _ => tile::<L, TILE_ROWS, VECTORS, ELEMENT>(strip, row, &mut ahead),
            }
        };
    }
}

/// Computes `ROWS` rows from `first` on, and returns that number. Past the end of the strip,
/// its last row is computed again.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn tile<L: Lanes, const ROWS: usize, const VECTORS: usize, const ELEMENT: usize>(
    strip: &Strip,
    first: usize,
    ahead: &mut Lookahead,
) -> usize {
    let last = strip.starts.len() - 1;
    // SAFETY: every access lies within what the strip describes, for which the caller vouches.
    unsafe {
        let mut sums = [[L::splat(0); VECTORS]; ROWS];
        let mut rows = [strip.left; ROWS];
        for r in 0..ROWS {
            rows[r] = strip.left.add(strip.starts.get_unchecked(last.min(first + r)) * ELEMENT);
            for v in 0..VECTORS {
                sums[r][v] = L::load(strip.bias.add(v * L::COUNT));
            }
        }
        let mut panel = strip.panel;
        for run in strip.runs {
            let mut offset = run * ELEMENT;
            let end = offset + strip.run_words * 4;
            while offset != end {
                let mut columns = [L::splat(0); VECTORS];
                for v in 0..VECTORS {
                    columns[v] = L::load(panel.add(v * L::COUNT));
                }
                for r in 0..ROWS {
                    let factor = L::splat(rows[r].add(offset).cast::<u32>().read_unaligned());
                    for v in 0..VECTORS {
                        sums[r][v] = sums[r][v].add_product(factor, columns[v]);
                    }
                }
                prefetch(ahead.address);
                ahead.address = ahead.address.wrapping_add(ahead.step);
                panel = panel.add(VECTORS * L::COUNT);
                offset += 4;
            }
        }
        let (min, max) = (L::splat(strip.clamp[0]), L::splat(strip.clamp[1]));
        for r in 0..ROWS {
            let out = strip.out.add(last.min(first + r) * strip.out_stride);
            for v in 0..VECTORS {
                sums[r][v].clamp(min, max).store(out.add(v * L::COUNT));
            }
        }
    }
    ROWS
}
