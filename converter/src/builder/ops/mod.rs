//! The operations that front ends translate their operators into.
//!
//! Each is a function of [`Val`](super::expr::Val)s and a plain spec, such as
//! `conv_2d(x, filter, &spec)`, and emits TFLite operators. None knows a source format. They are
//! written as plain formulas, because the builder folds what is constant, fusion merges
//! neighbours, and legalization deals with the ranks and types that a runtime lacks.
//!
//! A front end calls them like this, where `x` and `filter` are values of the builder's graph:
//!
//! ```text
//! let cx = Context::new(builder);
//! let y = conv_2d(cx.value(x), cx.value(filter), &spec);
//! let results = cx.finish(y.map(|y| vec![y]))?;
//! ```

pub mod activation;
pub mod arithmetic;
pub mod attention;
pub mod audio;
pub mod blocks;
pub mod color;
pub mod complex;
pub mod convolution;
pub mod crop;
pub mod ctc;
pub mod diagonals;
pub mod einsum;
pub mod elementary;
pub mod fake_quant;
pub mod fourier;
pub mod gather;
pub mod gradients;
pub mod interpolation;
pub mod linalg;
pub mod logic;
pub mod matmul;
pub mod movement;
pub mod nms;
pub mod normalization;
pub mod optimizers;
pub mod patches;
pub mod pooling;
pub mod quantized;
pub mod ragged;
pub mod range;
pub mod recurrent;
pub mod reduction;
pub mod resample;
pub mod resize;
pub mod scatter;
pub mod search;
pub mod segment;
pub mod shape;
pub mod slice;
pub mod sparse;
pub mod special;
pub mod strings;
#[cfg(test)]
mod tests;
pub mod window;
