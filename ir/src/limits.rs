//! Bounds that keep a damaged or hostile file from exhausting time or memory.

/// The most axes a tensor may have.
pub const MAX_RANK: usize = 32;

/// The longest axis: a `.tflite` file stores sizes as `i32`.
pub const MAX_DIM: usize = i32::MAX as usize;

/// The most elements in one tensor: LiteRT's kernels count them in an `int`.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// The most results of one operator.
pub const MAX_RESULTS: usize = 1 << 20;

/// How far folding may grow a constant beyond its operands, in bytes. A larger result is computed at run time.
pub const MAX_FOLDED_GROWTH: usize = 64 << 20;
