//! A plain float matrix product, for callers outside the interpreter.

use std::borrow::Cow;

use super::operands::{Layout, Output};
use super::packed::{MAX_PANEL_WIDTH, Packed};
use crate::math::transpose::transpose_values;

/// A row-major matrix, or the transpose of one.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    data: &'a [f32],
    rows: usize,
    columns: usize,
    transposed: bool,
}

impl<'a> Matrix<'a> {
    /// # Panics
    /// If `data` does not have `rows * columns` elements.
    pub fn new(data: &'a [f32], rows: usize, columns: usize) -> Self {
        assert_eq!(data.len(), rows * columns);
        Self {
            data,
            rows,
            columns,
            transposed: false,
        }
    }

    pub fn transposed(self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            transposed: !self.transposed,
            ..self
        }
    }

    fn row_major(self) -> Cow<'a, [f32]> {
        if !self.transposed {
            return self.data.into();
        }
        let mut copy = vec![0.0; self.data.len()];
        transpose_values(self.data, &[self.columns, self.rows], &[1, 0], &mut copy);
        copy.into()
    }

    /// Where the elements lie, as those of a right side.
    fn layout(self) -> Layout {
        if self.transposed {
            Layout::by_column(self.columns, self.rows)
        } else {
            Layout::by_depth(self.rows, self.columns)
        }
    }
}

/// Which elements of a product are needed. The others are unspecified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    All,
    UpperTriangle,
}

/// Writes `left * right` to `out`, row-major, on the calling thread.
///
/// # Panics
/// If the sizes do not agree.
pub fn matmul(left: Matrix, right: Matrix, wanted: Wanted, out: &mut [f32]) {
    assert_eq!(left.columns, right.rows);
    assert_eq!(out.len(), left.rows * right.columns);
    if out.is_empty() || left.columns == 0 {
        return out.fill(0.0);
    }
    // Packing takes care of a transposed right side, but the kernel needs contiguous left rows.
    let left_rows = left.row_major();
    let layout = right.layout();
    let band = match wanted {
        Wanted::All => right.columns,
        Wanted::UpperTriangle => MAX_PANEL_WIDTH,
    };
    for first in (0..right.columns).step_by(band) {
        let columns = band.min(right.columns - first);
        let source = &right.data[first * layout.column_stride..];
        let packed = Packed::new(source, Layout { columns, ..layout }, 1);
        let rows = match wanted {
            Wanted::All => left.rows,
            Wanted::UpperTriangle => left.rows.min(first + columns),
        };
        let out = Output::plain(&mut out[first..], right.columns);
        packed.multiply_dense(0, &left_rows, rows, left.columns, out);
    }
}
