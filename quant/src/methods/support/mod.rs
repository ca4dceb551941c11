//! What several accuracy methods share.

pub mod balance;
pub mod cholesky;
pub mod dense_weights;
pub mod geometry;
pub mod matrix;
pub mod patches;
pub mod scales;
pub mod simulate;
