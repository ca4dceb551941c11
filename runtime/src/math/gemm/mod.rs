//! Matrix products with a prepacked right side, in `f32` or exactly in integers.
//!
//! ```text
//! out[row][column] = clamp(bias[column] + sum over k of left[row][k] * right[k][column])
//! ```
//!
//! The right side holds the weights. It is packed once into panels, each a few vectors wide, which
//! the kernel reads from front to back. The left side is never copied: a row is a list of runs in
//! the caller's array, which makes a convolution a product without an im2col buffer. The kernel
//! computes a tile of up to six rows by one panel in registers.
//!
//! Each sum is taken in order of `k`, so the results do not depend on the tiling.
//! `docs/interpreter.md` says why these kernels are not taken from a library.

mod matmul;
mod nonzero;
mod operands;
mod packed;
mod tile;

pub use matmul::{Matrix, Wanted, matmul};
pub use operands::{Layout, MatrixSizes, Output, Rows};
pub use packed::{Factor, Packed, Panel};
