//! Transposition of arrays of any rank. It moves bytes, so a mapped source need not be aligned.
//!
//! After contiguous axes are merged, one axis is innermost in the source and another in the result.
//! Those two form a matrix that is transposed in cache-sized tiles, and the others are plain loops.

use bytemuck::Pod;
use rayon::prelude::*;

use super::broadcast::PARALLEL_ELEMENTS;
use super::loops::{Loop, merge_loops, strides, walk};
use super::simd::prefetch;

/// The edge of the squares that are transposed at once. It is one cache line of floats.
const TILE: usize = 16;
/// How many lines of the result are written side by side, so that each page of the source stays in
/// use for a while.
const BAND: usize = 4 * TILE;

// The indices of a loop's two steps, which are in bytes.
const SOURCE: usize = 0;
const RESULT: usize = 1;

/// Reorders the axes of an array: axis `i` of `out` is axis `order[i]` of `source`.
pub fn transpose_values<T: Pod>(source: &[T], shape: &[usize], order: &[usize], out: &mut [T]) {
    transpose(
        bytemuck::cast_slice(source),
        size_of::<T>(),
        shape,
        order,
        bytemuck::cast_slice_mut(out),
    );
}

/// Axis `i` of `out` is axis `order[i]` of `source`, whose elements are `width` bytes wide.
pub fn transpose(source: &[u8], width: usize, shape: &[usize], order: &[usize], out: &mut [u8]) {
    if out.is_empty() {
        return;
    }
    let transposition = Transposition::new(width, shape, order);
    if out.len() <= PARALLEL_ELEMENTS {
        return transposition.rows(source, 0, out);
    }
    let row_bytes = transposition.row_bytes();
    let mut rows_per_task = (PARALLEL_ELEMENTS / 4).div_ceil(row_bytes);
    if let Some(outermost) = transposition.loops.first()
        && outermost.steps[SOURCE] == transposition.width
    {
        // The rows of the result are columns of the source, so each task should get whole bands.
        rows_per_task = rows_per_task.next_multiple_of(BAND);
    }
    let tasks = out.par_chunks_mut(rows_per_task * row_bytes).enumerate();
    tasks.for_each(|(task, out)| transposition.rows(source, task * rows_per_task, out));
}

/// The loops that transpose an array that is not empty. A row is the part of the result that one
/// iteration of the outermost loop writes.
pub struct Transposition {
    loops: Vec<Loop<2>>,
    /// The size of an element in bytes.
    width: usize,
}

impl Transposition {
    pub fn new(width: usize, shape: &[usize], order: &[usize]) -> Self {
        let from = strides(shape);
        let result_shape: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
        let to = strides(&result_shape);
        let loops = order.iter().zip(to).map(|(&axis, to)| Loop {
            len: shape[axis],
            steps: [from[axis] * width, to * width],
        });
        let mut loops = merge_loops(loops);
        // An innermost axis that stays innermost becomes one large element.
        let width = loops
            .pop_if(|last| last.steps[SOURCE] == width)
            .map_or(width, |last| last.len * width);
        Self { loops, width }
    }

    pub fn row_bytes(&self) -> usize {
        self.loops
            .first()
            .map_or(self.width, |first| first.steps[RESULT])
    }

    /// Fills `out` with the rows from `first` on.
    pub fn rows(&self, mut source: &[u8], first: usize, out: &mut [u8]) {
        let mut loops = self.loops.clone();
        if let Some(outermost) = loops.first_mut() {
            outermost.len = out.len() / self.row_bytes();
            source = &source[first * outermost.steps[SOURCE]..];
        }
        permute(source, self.width, loops, out);
    }
}

fn permute(source: &[u8], width: usize, mut loops: Vec<Loop<2>>, out: &mut [u8]) {
    let kernel = match width {
        1 => transpose_plane::<1>,
        2 => transpose_plane::<2>,
        4 => transpose_plane::<4>,
        8 => transpose_plane::<8>,
        _ => {
            // Elements of other sizes are mostly large, and are copied one by one.
            return walk(&loops, &mut |[from, to]| {
                out[to..][..width].copy_from_slice(&source[from..][..width])
            });
        }
    };
    // The innermost loop of the result steps through the rows of the source.
    let rows = loops.pop().unwrap_or(Loop::SINGLE);
    let Some(column_axis) = loops.iter().position(|each| each.steps[SOURCE] == width) else {
        // The transposition moves nothing.
        return out.copy_from_slice(&source[..out.len()]);
    };
    let columns = loops.remove(column_axis);
    let plane = Plane {
        rows: rows.len,
        columns: columns.len,
        source_stride: rows.steps[SOURCE] / width,
        out_stride: columns.steps[RESULT] / width,
    };
    walk(&loops, &mut |[from, to]| {
        kernel(&source[from..], plane, &mut out[to..])
    });
}

/// A matrix in the source whose columns become lines of the result. The strides count elements.
#[derive(Clone, Copy)]
struct Plane {
    rows: usize,
    columns: usize,
    source_stride: usize,
    out_stride: usize,
}

fn transpose_plane<const WIDTH: usize>(source: &[u8], plane: Plane, out: &mut [u8]) {
    let source = source.as_chunks::<WIDTH>().0;
    let out = out.as_chunks_mut::<WIDTH>().0;
    let Plane {
        rows,
        columns,
        source_stride,
        out_stride,
    } = plane;
    for band in (0..columns).step_by(BAND) {
        for row in (0..rows).step_by(TILE) {
            for column in (band..columns.min(band + BAND)).step_by(TILE) {
                let source = &source[row * source_stride + column..];
                let out = &mut out[column * out_stride + row..];
                let height = TILE.min(rows - row);
                let width = TILE.min(columns - column);
                if height == TILE && width == TILE {
                    transpose_tile(source, plane, out);
                    continue;
                }
                for x in 0..width {
                    for (y, out) in out[x * out_stride..][..height].iter_mut().enumerate() {
                        *out = source[y * source_stride + x];
                    }
                }
            }
        }
    }
}

/// Goes through a local copy, because lines that lie a power of two apart evict each other from the
/// cache.
#[inline]
fn transpose_tile<const WIDTH: usize>(
    source: &[[u8; WIDTH]],
    plane: Plane,
    out: &mut [[u8; WIDTH]],
) {
    let mut tile = [[[0; WIDTH]; TILE]; TILE];
    for (y, line) in tile.iter_mut().enumerate() {
        line.copy_from_slice(&source[y * plane.source_stride..][..TILE]);
        // Each line lies in a page of its own, so the processor does not foresee the tile below.
        let below = source
            .as_ptr()
            .wrapping_add((y + TILE) * plane.source_stride);
        prefetch(below.cast());
    }
    for x in 0..TILE {
        for (out, line) in out[x * plane.out_stride..][..TILE].iter_mut().zip(&tile) {
            *out = line[x];
        }
    }
}
