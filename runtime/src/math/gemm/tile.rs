//! The microkernel of every matrix product: a few rows times one panel, summed in registers.
//!
//! Each step loads one line of the panel, broadcasts one word from each row, and adds their outer
//! product to the sums. The code is generic over the vector type, and is compiled once for each
//! instruction set and panel width.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::int32x4_t;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m256i, __m512, __m512i};

use super::nonzero::NonzeroSteps;
use super::operands::{TILE_ROWS, tile_rows};
use crate::math::Clamp;
use crate::math::lanes::{Lanes, Quads};
use crate::math::simd::{CACHE_LINE, Isa, prefetch};

/// How far ahead of a tile the results are prefetched.
const RESULT_ROWS_AHEAD: usize = 2 * TILE_ROWS;

/// The arguments of the kernel: any number of rows, and one panel to multiply them by.
pub struct Strip<'a> {
    /// Row `r` is the concatenation, for each offset in `runs`, of `run_words` words at
    /// `left + starts[r] + offset`. Offsets count elements, of which a word can hold several.
    pub left: *const u8,
    pub starts: &'a [usize],
    pub runs: &'a [usize],
    pub run_words: usize,
    /// The steps at which some row is not zero, if they are known.
    pub nonzero: Option<&'a NonzeroSteps>,
    /// One line for each word of a row. A line has one word for each column.
    pub panel: *const u32,
    /// What the sum of each column starts from.
    pub bias: *const u32,
    /// The bit patterns of the float bounds.
    pub clamp: Clamp<u32>,
    pub out: *mut u32,
    pub out_stride: usize,
}

/// # Safety
/// The pointers of the strip must be valid for all that its fields describe.
pub type StripKernel = unsafe fn(&Strip);

/// The kernels of one instruction set. Kernel `i` is for panels of `i + 1` vectors, each of which
/// has `lanes` columns.
#[derive(Clone, Copy)]
pub struct Tiles {
    pub lanes: usize,
    pub kernels: &'static [StripKernel],
}

/// Builds [`Tiles`] from the vector type, the panel widths in vectors, the size of an element in
/// bytes, and the processor features that the vector type needs.
macro_rules! tiles {
    ($lanes:ty, [$($vectors:literal)*], $size:literal $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn kernel<const VECTORS: usize>(strip: &Strip) {
            // SAFETY: the caller guarantees the strip, and `Isa` the instruction set.
            unsafe {
                // With both kinds of loop in one tile, the sums would not stay in registers.
                match strip.nonzero {
                    Some(steps) if $size == 4 => run_strip::<$lanes, VECTORS, $size>(strip, steps),
                    _ => run_strip::<$lanes, VECTORS, $size>(strip, &AllSteps(strip.run_words)),
                }
            }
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
            Isa::Avx512 | Isa::Avx512Vnni => tiles!(__m512, [1 2 3 4], 4, "avx512f"),
            _ => tiles!([f32; 4], [1 2 3 4], 4),
        }
    }

    pub fn shorts(isa: Isa) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => tiles!(__m256i, [1 2], 2, "avx2"),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => tiles!(crate::math::lanes::WithoutVnni, [1 2 3 4], 2, "avx512bw"),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => tiles!(__m512i, [1 2 3 4], 2, "avx512f,avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            _ if std::arch::is_aarch64_feature_detected!("neon") => {
                tiles!(int32x4_t, [1 2], 2, "neon")
            }
            _ => tiles!([i32; 4], [1 2], 2),
        }
    }

    pub fn bytes(isa: Isa) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => tiles!(Quads<__m512i>, [1 2 3 4], 1, "avx512f,avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDot => tiles!(Quads<int32x4_t>, [1 2 3 4], 1, "dotprod"),
            _ => tiles!(Quads<i32>, [1 2 3 4], 1),
        }
    }
}

/// Which words of each run are multiplied.
trait Steps {
    /// The steps of one run. The index counts through the runs of all tiles.
    fn of_run(&self, run_index: usize) -> impl Iterator<Item = usize>;

    /// The number of steps in the whole strip, which has this many runs.
    fn count(&self, runs: usize) -> usize;
}

/// Every step of runs that have this many words.
struct AllSteps(usize);

impl Steps for AllSteps {
    #[inline(always)]
    fn of_run(&self, _: usize) -> impl Iterator<Item = usize> {
        0..self.0
    }

    fn count(&self, runs: usize) -> usize {
        runs * self.0
    }
}

impl Steps for NonzeroSteps {
    #[inline(always)]
    fn of_run(&self, run_index: usize) -> impl Iterator<Item = usize> {
        self.list(run_index).iter().map(|&step| step as usize)
    }

    fn count(&self, _: usize) -> usize {
        self.total()
    }
}

/// Prefetches the next panel, at a pace that has it cached when the current one is finished.
struct Lookahead {
    address: *const u8,
    step: usize,
}

#[inline(always)]
unsafe fn run_strip<L: Lanes, const VECTORS: usize, const ELEMENT_SIZE: usize>(
    strip: &Strip,
    steps: &impl Steps,
) {
    let rows = strip.starts.len();
    let panel_bytes = strip.runs.len() * strip.run_words * VECTORS * L::COUNT * 4;
    let total_steps = steps.count(rows.div_ceil(TILE_ROWS) * strip.runs.len());
    let mut ahead = Lookahead {
        address: strip.panel.cast::<u8>().wrapping_add(panel_bytes),
        step: panel_bytes.div_ceil(total_steps.max(1)),
    };
    let mut row = 0;
    let mut index = 0;
    while row < rows {
        // SAFETY: `row` is within the strip, which the caller guarantees to be valid.
        row += unsafe {
            match tile_rows(rows - row) {
                2 => tile::<L, 2, VECTORS, ELEMENT_SIZE>(strip, steps, index, row, &mut ahead),
                4 => tile::<L, 4, VECTORS, ELEMENT_SIZE>(strip, steps, index, row, &mut ahead),
                _ => tile::<L, TILE_ROWS, VECTORS, ELEMENT_SIZE>(
                    strip, steps, index, row, &mut ahead,
                ),
            }
        };
        index += 1;
    }
}

/// Computes tile number `index`, which has `ROWS` rows from `first` on, and returns `ROWS`. A tile
/// that reaches past the end of the strip computes the last row more than once.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn tile<L: Lanes, const ROWS: usize, const VECTORS: usize, const ELEMENT_SIZE: usize>(
    strip: &Strip,
    steps: &impl Steps,
    index: usize,
    first: usize,
    ahead: &mut Lookahead,
) -> usize {
    let last = strip.starts.len() - 1;
    // SAFETY: every access lies within the strip, which the caller guarantees to be valid.
    unsafe {
        let mut sums = [[L::splat(0); VECTORS]; ROWS];
        let mut rows = [strip.left; ROWS];
        for r in 0..ROWS {
            let start = strip.starts.get_unchecked(last.min(first + r));
            rows[r] = strip.left.add(start * ELEMENT_SIZE);
            for v in 0..VECTORS {
                sums[r][v] = L::load(strip.bias.add(v * L::COUNT));
            }
        }
        prefetch_results::<L, ROWS, VECTORS>(strip, first + RESULT_ROWS_AHEAD);
        for (run_index, run) in strip.runs.iter().enumerate() {
            let panel = strip
                .panel
                .add(run_index * strip.run_words * VECTORS * L::COUNT);
            for step in steps.of_run(index * strip.runs.len() + run_index) {
                let offset = *run * ELEMENT_SIZE + 4 * step;
                let line = panel.add(step * VECTORS * L::COUNT);
                add_step(&mut sums, &rows, offset, line, ahead);
            }
        }
        let min = L::splat(strip.clamp.min);
        let max = L::splat(strip.clamp.max);
        for r in 0..ROWS {
            let out = strip.out.add(last.min(first + r) * strip.out_stride);
            for v in 0..VECTORS {
                sums[r][v].clamp(min, max).store(out.add(v * L::COUNT));
            }
        }
    }
    ROWS
}

/// A shallow product would spend most of its time waiting for the cache lines that it writes to.
#[inline(always)]
fn prefetch_results<L: Lanes, const ROWS: usize, const VECTORS: usize>(
    strip: &Strip,
    first: usize,
) {
    for row in first..first + ROWS {
        let out = strip.out.wrapping_add(row * strip.out_stride).cast::<u8>();
        for offset in (0..VECTORS * L::COUNT * 4).step_by(CACHE_LINE) {
            prefetch(out.wrapping_add(offset));
        }
    }
}

/// Adds the products of the word at `offset` in each row with a line of the panel.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn add_step<L: Lanes, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[L; VECTORS]; ROWS],
    rows: &[*const u8; ROWS],
    offset: usize,
    line: *const u32,
    ahead: &mut Lookahead,
) {
    // SAFETY: the caller guarantees that the rows and the panel reach this far.
    unsafe {
        let mut columns = [L::splat(0); VECTORS];
        for v in 0..VECTORS {
            columns[v] = L::load(line.add(v * L::COUNT));
        }
        for r in 0..ROWS {
            let factor = L::splat(rows[r].add(offset).cast::<u32>().read_unaligned());
            for v in 0..VECTORS {
                sums[r][v] = sums[r][v].add_product(factor, columns[v]);
            }
        }
    }
    prefetch(ahead.address);
    ahead.address = ahead.address.wrapping_add(ahead.step);
}
