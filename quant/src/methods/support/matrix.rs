//! Dense matrices and their products.
//!
//! Products run in parallel over tiles of a fixed size, so no sum depends on the number of threads,
//! and a conversion gives the same bytes with any number.

use std::ops::Range;

use rayon::prelude::*;
use tflc_runtime::{Wanted, matmul, transpose_values};

/// The side of a tile of a product. Three tiles fit the second-level cache.
pub const TILE: usize = 384;

/// A row-major matrix.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub data: Vec<f32>,
}

impl Matrix {
    pub fn new(rows: usize, columns: usize, data: Vec<f32>) -> Self {
        assert_eq!(data.len(), rows * columns);
        Self {
            rows,
            columns,
            data,
        }
    }

    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, vec![0.0; rows * columns])
    }

    #[cfg(test)]
    pub fn random(rows: usize, columns: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let data = (0..rows * columns).map(|_| random.f32() - 0.5).collect();
        Self::new(rows, columns, data)
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.data[row * self.columns..][..self.columns]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.data[row * self.columns..][..self.columns]
    }

    pub fn view(&self) -> View<'_> {
        View {
            data: &self.data,
            stride: self.columns,
            stored_rows: self.rows,
            stored_columns: self.columns,
            is_transposed: false,
        }
    }

    pub fn row_range(&self, rows: Range<usize>) -> View<'_> {
        self.view().part(rows, 0..self.columns)
    }

    pub fn transposed(&self) -> Self {
        Self::transpose_of(&self.data, self.rows, self.columns)
    }

    /// The transpose of a row-major matrix of this size.
    pub fn transpose_of(data: &[f32], rows: usize, columns: usize) -> Self {
        let mut transposed = Self::zeros(columns, rows);
        transpose_values(data, &[rows, columns], &[1, 0], &mut transposed.data);
        transposed
    }
}

/// A rectangle of a matrix, or its transpose.
#[derive(Clone, Copy)]
pub struct View<'a> {
    data: &'a [f32],
    stride: usize,
    stored_rows: usize,
    stored_columns: usize,
    is_transposed: bool,
}

impl<'a> View<'a> {
    pub fn transposed(self) -> Self {
        Self {
            is_transposed: !self.is_transposed,
            ..self
        }
    }

    fn rows(self) -> usize {
        if self.is_transposed {
            self.stored_columns
        } else {
            self.stored_rows
        }
    }

    fn columns(self) -> usize {
        self.transposed().rows()
    }

    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        if self.is_transposed {
            return self.transposed().part(columns, rows).transposed();
        }
        // An empty part may start beyond the end of the data.
        let data = self
            .data
            .get(rows.start * self.stride + columns.start..)
            .unwrap_or_default();
        Self {
            data,
            stored_rows: rows.len(),
            stored_columns: columns.len(),
            ..self
        }
    }

    /// The same elements without gaps between rows, in `buffer` if they have to be copied.
    fn contiguous<'b>(self, buffer: &'b mut Vec<f32>) -> tflc_runtime::Matrix<'b>
    where
        'a: 'b,
    {
        let rows = self.stored_rows;
        let columns = self.stored_columns;
        let data = if columns == self.stride {
            &self.data[..rows * columns]
        } else {
            buffer.clear();
            for row in 0..rows {
                buffer.extend_from_slice(&self.data[row * self.stride..][..columns]);
            }
            buffer
        };
        let matrix = tflc_runtime::Matrix::new(data, rows, columns);
        if self.is_transposed {
            matrix.transposed()
        } else {
            matrix
        }
    }
}

/// Cuts a range into consecutive ranges of at most `size`.
pub fn chunks(range: Range<usize>, size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(size)
        .map(move |start| start..end.min(start + size))
}

/// `to += factor * from`.
#[inline(always)]
pub fn add_scaled(to: &mut [f32], factor: f32, from: &[f32]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to += factor * from;
    }
}

/// Multiplies each column of a row-major matrix by its factor.
pub fn multiply_rows(values: &mut [f32], factors: &[f32]) {
    for row in values.chunks_mut(factors.len().max(1)) {
        for (value, factor) in row.iter_mut().zip(factors) {
            *value *= factor;
        }
    }
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    const LANES: usize = 16;
    let (a_chunks, a_rest) = a.as_chunks::<LANES>();
    let (b_chunks, b_rest) = b.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
        }
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    sums.iter().sum::<f32>() + rest
}

pub fn product(left: View, right: View) -> Matrix {
    tiled_product(left, right, Wanted::All)
}

/// The upper triangle of `xᵀx`. What lies below the diagonal is unspecified.
pub fn gram(x: View) -> Matrix {
    tiled_product(x.transposed(), x, Wanted::UpperTriangle)
}

struct Tile {
    rows: Range<usize>,
    columns: Range<usize>,
}

fn tiled_product(left: View, right: View, wanted: Wanted) -> Matrix {
    let rows = left.rows();
    let columns = right.columns();
    if rows <= TILE && columns <= TILE {
        return Matrix::new(rows, columns, serial_product(left, right, wanted));
    }
    let tiles = tiles(rows, columns, wanted);
    let depth = 0..left.columns();
    let products: Vec<Vec<f32>> = tiles
        .par_iter()
        .with_max_len(1)
        .map(|tile| {
            let left = left.part(tile.rows.clone(), depth.clone());
            let right = right.part(depth.clone(), tile.columns.clone());
            let is_on_diagonal = tile.rows == tile.columns;
            serial_product(
                left,
                right,
                if is_on_diagonal { wanted } else { Wanted::All },
            )
        })
        .collect();

    let mut result = Matrix::zeros(rows, columns);
    for (tile, product) in tiles.into_iter().zip(products) {
        for (row, elements) in tile.rows.zip(product.chunks(tile.columns.len())) {
            result.row_mut(row)[tile.columns.clone()].copy_from_slice(elements);
        }
    }
    result
}

fn tiles(rows: usize, columns: usize, wanted: Wanted) -> Vec<Tile> {
    let mut tiles = Vec::new();
    for tile_rows in chunks(0..rows, tile_side(rows)) {
        for tile_columns in chunks(0..columns, tile_side(columns)) {
            if wanted == Wanted::All || tile_columns.end > tile_rows.start {
                tiles.push(Tile {
                    rows: tile_rows.clone(),
                    columns: tile_columns,
                });
            }
        }
    }
    tiles
}

/// A side that cuts this length into tiles of about equal size.
fn tile_side(length: usize) -> usize {
    let count = length.div_ceil(TILE).max(1);
    length.div_ceil(count).next_multiple_of(64).max(1)
}

fn serial_product(left: View, right: View, wanted: Wanted) -> Vec<f32> {
    let rows = left.rows();
    let columns = right.columns();
    let mut sums = vec![0.0; rows * columns];
    let mut terms = Vec::new();
    let mut left_copy = Vec::new();
    let mut right_copy = Vec::new();
    for depth in chunks(0..left.columns(), TILE) {
        let left = left.part(0..rows, depth.clone()).contiguous(&mut left_copy);
        let right = right
            .part(depth.clone(), 0..columns)
            .contiguous(&mut right_copy);
        if depth.start == 0 {
            matmul(left, right, wanted, &mut sums);
        } else {
            terms.resize(sums.len(), 0.0);
            matmul(left, right, wanted, &mut terms);
            add_scaled(&mut sums, 1.0, &terms);
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gram_matrix_has_the_upper_triangle_of_the_product() {
        for columns in [1, 70, 288, TILE + 70] {
            let x = Matrix::random(TILE + 5, columns, 3);
            let whole = product(x.view().transposed(), x.view());
            let upper = gram(x.view());
            for row in 0..columns {
                assert_eq!(upper.row(row)[row..], whole.row(row)[row..], "{columns}");
            }
        }
    }

    #[test]
    fn a_product_across_tiles_matches_the_dot_products() {
        let left = Matrix::random(TILE + 7, TILE + 30, 1);
        let right = Matrix::random(TILE + 70, TILE + 30, 2);
        let result = product(left.view(), right.view().transposed());
        for (row, column) in [(0, 0), (5, TILE + 69), (TILE + 6, 3), (TILE, TILE)] {
            let expected = dot(left.row(row), right.row(column));
            assert!((result.row(row)[column] - expected).abs() < 1e-4);
        }
        assert_eq!(right.transposed().row(9)[TILE], right.row(TILE)[9]);
    }
}
