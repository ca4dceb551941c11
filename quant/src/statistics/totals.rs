//! The extremes, sums and sums of squares of a matrix's columns. Calibration spends a tenth of its
//! time here.

use tflc_runtime::widely_vectorized;

/// How many columns are summed side by side in registers.
const LANES: usize = 16;
/// How many rows are added before the totals are stored. Their cache lines stay in the first level.
const BLOCK_ROWS: usize = 16;

pub(super) struct Totals {
    pub min: Vec<f32>,
    pub max: Vec<f32>,
    pub sums: Vec<f32>,
    pub squares: Vec<f32>,
}

impl Totals {
    fn new(count: usize) -> Self {
        Self {
            min: vec![f32::INFINITY; count],
            max: vec![f32::NEG_INFINITY; count],
            sums: vec![0.0; count],
            squares: vec![0.0; count],
        }
    }

    /// The rows of `values` have `count` elements.
    pub(super) fn of(values: &[f32], count: usize) -> Self {
        if count == 0 {
            return Self::new(0);
        }
        // A few rows in a row fill whole vectors, whatever the number of columns.
        let width = count * (LANES >> count.trailing_zeros().min(LANES.ilog2()));
        let (whole, rest) = values.split_at(values.len() / width * width);
        let mut totals = Self::new(count);
        if width == count {
            totals.add_rows(whole);
            return totals;
        }
        if !whole.is_empty() {
            let mut wide = Self::new(width);
            wide.add_rows(whole);
            for at in 0..width {
                totals.add(
                    at % count,
                    wide.min[at],
                    wide.max[at],
                    wide.sums[at],
                    wide.squares[at],
                );
            }
        }
        for row in rest.chunks_exact(count) {
            for (column, &x) in row.iter().enumerate() {
                totals.add(column, x, x, x, x * x);
            }
        }
        totals
    }

    fn add(&mut self, column: usize, min: f32, max: f32, sum: f32, square: f32) {
        self.min[column] = self.min[column].min(min);
        self.max[column] = self.max[column].max(max);
        self.sums[column] += sum;
        self.squares[column] += square;
    }

    /// The number of columns is a multiple of [`LANES`].
    fn add_rows(&mut self, values: &[f32]) {
        let min = self.min.as_chunks_mut::<LANES>().0;
        let max = self.max.as_chunks_mut::<LANES>().0;
        let sums = self.sums.as_chunks_mut::<LANES>().0;
        let squares = self.squares.as_chunks_mut::<LANES>().0;
        let vectors = min.len();
        widely_vectorized(
            #[inline(always)]
            || {
                // The end of a new tensor is still in the cache, and its start is needed next.
                for block in values.as_chunks::<LANES>().0.rchunks(BLOCK_ROWS * vectors) {
                    for at in 0..vectors {
                        let mut totals = [min[at], max[at], sums[at], squares[at]];
                        for row in block.chunks_exact(vectors) {
                            add_vector(&mut totals, &row[at]);
                        }
                        [min[at], max[at], sums[at], squares[at]] = totals;
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn add_vector([min, max, sums, squares]: &mut [[f32; LANES]; 4], values: &[f32; LANES]) {
    for lane in 0..LANES {
        let x = values[lane];
        min[lane] = if x < min[lane] { x } else { min[lane] };
        max[lane] = if x > max[lane] { x } else { max[lane] };
        sums[lane] += x;
        squares[lane] += x * x;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_gives_the_totals_of_its_columns() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [1, 3, 16, 24, 37, 96] {
            for rows in [1, 5, 16, 70] {
                let values: Vec<f32> = (0..rows * count).map(|_| random.i8(..).into()).collect();
                let totals = Totals::of(&values, count);
                for index in 0..count {
                    let column = values[index..].iter().step_by(count).copied();
                    assert_eq!(column.clone().reduce(f32::min), Some(totals.min[index]));
                    assert_eq!(column.clone().reduce(f32::max), Some(totals.max[index]));
                    assert_eq!(column.clone().sum::<f32>(), totals.sums[index]);
                    assert_eq!(column.map(|x| x * x).sum::<f32>(), totals.squares[index]);
                }
            }
        }
    }
}
