//! The packed right side of a matrix product, and the loops that drive the kernel over it.
//!
//! A matrix of `depth` by `columns` 32-bit words is cut into panels of columns. Each panel is
//! stored as `[depth, width]`, where the width is padded to whole vectors. A word is one `f32`, or
//! two `i16` or four bytes that are consecutive along the depth.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::nonzero::NonzeroSteps;
use super::operands::{Layout, MatrixSizes, Output, Rows, TILE_ROWS};
use super::tile::{Strip, Tiles};
use crate::math::Clamp;
use crate::math::memory::Block;
use crate::math::simd::Isa;
use crate::math::vector::all_finite;

/// Four AVX-512 vectors.
pub(super) const MAX_PANEL_WIDTH: usize = 64;
/// In a narrower or shallower product, finding the zeros takes longer than multiplying them.
const MIN_SIZE_TO_SKIP: usize = 64;

/// A type that matrices can be multiplied in.
pub trait Factor: Pod + Default + Send + Sync {
    type Sum: Pod + Default;
    /// The number of factors in a 32-bit word.
    const PER_WORD: usize = 4 / size_of::<Self>();

    fn tiles(isa: Isa) -> Tiles;

    /// Adds two sums. Integer sums wrap at 32 bits, as they do in the kernels.
    fn add_sums(a: Self::Sum, b: Self::Sum) -> Self::Sum;
}

impl Factor for f32 {
    type Sum = f32;

    fn tiles(isa: Isa) -> Tiles {
        Tiles::floats(isa)
    }

    #[inline(always)]
    fn add_sums(a: f32, b: f32) -> f32 {
        a + b
    }
}

impl Factor for i16 {
    type Sum = i32;

    fn tiles(isa: Isa) -> Tiles {
        Tiles::shorts(isa)
    }

    #[inline(always)]
    fn add_sums(a: i32, b: i32) -> i32 {
        a.wrapping_add(b)
    }
}

/// The bytes are signed or unsigned as [`crate::math::lanes::Quads`] describes.
impl Factor for u8 {
    type Sum = i32;

    fn tiles(isa: Isa) -> Tiles {
        Tiles::bytes(isa)
    }

    #[inline(always)]
    fn add_sums(a: i32, b: i32) -> i32 {
        a.wrapping_add(b)
    }
}

/// A range of columns that the kernel computes together.
#[derive(Clone, Copy)]
pub struct Panel {
    pub first: usize,
    /// A whole number of vectors.
    pub width: usize,
    /// How many of its columns exist. Only the last panel has fewer than its width.
    pub used: usize,
}

/// One or more right sides of the same size, packed into panels.
pub struct Packed<T> {
    words: Block,
    /// The depth in 32-bit words.
    depth: usize,
    columns: usize,
    tiles: Tiles,
    skips_zeros: bool,
    factor: PhantomData<T>,
}

impl Packed<f32> {
    /// Packs `count` matrices that follow each other in `source`.
    pub fn new(source: &[f32], layout: Layout, count: usize) -> Self {
        Self::from_words(Isa::best(), bytemuck::cast_slice(source), layout, count)
    }

    /// Makes products skip the zeros of the left side. That is not done if a weight is infinite or
    /// NaN, because its product with zero is not zero.
    pub fn skipping_zeros(self) -> Self {
        let is_large = self.columns.min(self.depth) >= MIN_SIZE_TO_SKIP;
        Self {
            skips_zeros: is_large && all_finite(self.words.values()),
            ..self
        }
    }
}

impl<T: Factor> Packed<T> {
    /// Packs consecutive matrices, and pads each run with zeros to a whole number of words.
    pub(in crate::math) fn from_runs(isa: Isa, source: &[T], sizes: MatrixSizes) -> Self {
        let MatrixSizes {
            count,
            columns,
            runs,
            run_len,
        } = sizes;
        let layout = Layout::by_column(columns, runs * run_len.div_ceil(T::PER_WORD));
        if run_len.is_multiple_of(T::PER_WORD)
            && let Ok(words) = bytemuck::try_cast_slice(source)
        {
            return Self::from_words(isa, words, layout, count);
        }
        let mut words = vec![0u32; count * columns * layout.depth];
        let padded: &mut [T] = bytemuck::cast_slice_mut(&mut words);
        let run_len = run_len.max(1);
        let padded_runs = padded.chunks_mut(run_len.next_multiple_of(T::PER_WORD));
        for (to, from) in padded_runs.zip(source.chunks(run_len)) {
            to[..run_len].copy_from_slice(from);
        }
        Self::from_words(isa, &words, layout, count)
    }

    pub(in crate::math) fn from_words(
        isa: Isa,
        source: &[u32],
        layout: Layout,
        count: usize,
    ) -> Self {
        let mut packed = Self::zeros(isa, layout.depth, layout.columns, count);
        let size = layout.depth * layout.columns;
        if size == 0 {
            return packed;
        }
        for matrix in 0..count {
            for panel in packed.panels() {
                let source = &source[matrix * size + panel.first * layout.column_stride..];
                pack_panel(source, layout, panel, packed.panel_mut(matrix, panel));
            }
        }
        packed
    }

    pub(in crate::math) fn zeros(isa: Isa, depth: usize, columns: usize, count: usize) -> Self {
        let tiles = T::tiles(isa);
        let size = depth * columns.next_multiple_of(tiles.lanes);
        Self {
            words: Block::zeros(4 * count * size),
            depth,
            columns,
            tiles,
            skips_zeros: false,
            factor: PhantomData,
        }
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub(in crate::math) fn panels(&self) -> impl Iterator<Item = Panel> + use<T> {
        let columns = self.columns;
        let padded_columns = columns.next_multiple_of(self.tiles.lanes);
        let max_width = self.tiles.lanes * self.tiles.kernels.len();
        (0..padded_columns)
            .step_by(max_width)
            .map(move |first| Panel {
                first,
                width: max_width.min(padded_columns - first),
                used: max_width.min(columns - first),
            })
    }

    fn panel_range(&self, matrix: usize, panel: Panel) -> std::ops::Range<usize> {
        let padded_columns = self.columns.next_multiple_of(self.tiles.lanes);
        let start = (matrix * padded_columns + panel.first) * self.depth;
        start..start + panel.width * self.depth
    }

    /// The words of a panel, as `[depth, width]`.
    pub(in crate::math) fn panel_mut(&mut self, matrix: usize, panel: Panel) -> &mut [u32] {
        let range = self.panel_range(matrix, panel);
        &mut self.words.values_mut()[range]
    }

    /// How many rows to multiply at a time, so that they and their results stay in the
    /// second-level cache while the panels pass by.
    pub fn block_rows(&self) -> usize {
        const BLOCK_WORDS: usize = 48 << 10;
        let tiles = BLOCK_WORDS / (TILE_ROWS * (self.depth + self.columns).max(1));
        // With few rows, the weights would be fetched from memory faster than it can deliver.
        TILE_ROWS * tiles.clamp(11, 22)
    }

    /// Multiplies one block of rows by the matrix with this index.
    pub fn multiply(&self, matrix: usize, rows: Rows<T>, out: Output<T::Sum>) {
        let Some(last_start) = rows.starts.iter().max() else {
            return;
        };
        let run_words = rows.run_len.div_ceil(T::PER_WORD);
        let last_run = rows.runs.iter().max().unwrap_or(&0);
        // The kernel does not check bounds, so its safety rests on these assertions.
        assert_eq!(run_words * rows.runs.len(), self.depth);
        assert!(last_start + last_run + run_words * T::PER_WORD <= rows.data.len());
        assert!((rows.starts.len() - 1) * out.stride + self.columns <= out.data.len());
        let data: &mut [u32] = bytemuck::cast_slice_mut(out.data);
        let bias: &[u32] = bytemuck::cast_slice(out.bias);
        let nonzero = if self.skips_zeros {
            NonzeroSteps::find(Rows {
                data: bytemuck::cast_slice(rows.data),
                starts: rows.starts,
                runs: rows.runs,
                run_len: rows.run_len,
            })
        } else {
            None
        };

        for panel in self.panels() {
            let Panel { first, width, used } = panel;
            let mut padded_bias = [0; MAX_PANEL_WIDTH];
            let bias = match bias.get(first..first + width) {
                Some(bias) => bias,
                None => {
                    // There is no bias, or it ends within the panel.
                    for (to, from) in padded_bias[..used].iter_mut().zip(bias.iter().skip(first)) {
                        *to = *from;
                    }
                    &padded_bias
                }
            };
            // The kernel writes whole vectors, so a panel that overhangs the output needs a buffer.
            let mut overhang = Vec::new();
            if used < width {
                overhang = vec![0; rows.starts.len() * width];
            }
            let target = if used < width {
                &mut overhang[..]
            } else {
                &mut data[first..]
            };
            let strip = Strip {
                left: rows.data.as_ptr().cast(),
                starts: rows.starts,
                runs: rows.runs,
                run_words,
                nonzero: nonzero.as_ref(),
                panel: self.words.values::<u32>()[self.panel_range(matrix, panel)].as_ptr(),
                bias: bias.as_ptr(),
                clamp: Clamp {
                    min: out.clamp.min.to_bits(),
                    max: out.clamp.max.to_bits(),
                },
                out: target.as_mut_ptr(),
                out_stride: if used < width { width } else { out.stride },
            };
            let kernel = self.tiles.kernels[width / self.tiles.lanes - 1];
            // SAFETY: the assertions above bound the rows and the output, the panel and the bias
            // were sliced, and the overhang has the width of the panel.
            unsafe { kernel(&strip) };
            for (row, sums) in overhang.chunks(width).enumerate() {
                data[row * out.stride + first..][..used].copy_from_slice(&sums[..used]);
            }
        }
    }

    /// Multiplies `rows` contiguous rows of `row_len` elements, block by block.
    pub fn multiply_dense(
        &self,
        matrix: usize,
        left: &[T],
        rows: usize,
        row_len: usize,
        out: Output<T::Sum>,
    ) {
        let block = self.block_rows();
        let starts: Vec<usize> = (0..block.min(rows)).map(|row| row * row_len).collect();
        for first in (0..rows).step_by(block) {
            let starts = &starts[..block.min(rows - first)];
            let rows = Rows {
                data: &left[first * row_len..],
                starts,
                runs: &[0],
                run_len: row_len,
            };
            let data = &mut out.data[first * out.stride..];
            self.multiply(matrix, rows, Output { data, ..out });
        }
    }
}

/// Copies the columns of a panel from `source`, which begins at the first of them, into `words`.
fn pack_panel(source: &[u32], layout: Layout, panel: Panel, words: &mut [u32]) {
    let Panel { width, used, .. } = panel;
    if layout.column_stride == 1 {
        for (step, line) in words.chunks_exact_mut(width).enumerate() {
            line[..used].copy_from_slice(&source[step * layout.depth_stride..][..used]);
        }
        return;
    }
    // Transposing a block of lines at a time keeps those lines in the cache.
    const STEPS: usize = 64;
    for (block, lines) in words.chunks_mut(STEPS * width).enumerate() {
        for column in 0..used {
            let from = &source[column * layout.column_stride + block * STEPS..];
            for (line, &word) in lines.chunks_exact_mut(width).zip(from) {
                line[column] = word;
            }
        }
    }
}
