//! Fourier transforms of up to three trailing axes.

use std::ops::Range;

use tflc_ir::ensure;

use super::Lower::One;
use super::{Lowering, Node, row};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::complex::Complex;
use crate::builder::ops::fourier::{self, Direction};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[row("fft", One(fft))];

/// The members of `fft_type`.
mod kind {
    pub const FORWARD: i64 = 0;
    pub const INVERSE: i64 = 1;
    pub const REAL_FORWARD: i64 = 2;
    pub const REAL_INVERSE: i64 = 3;
}

fn fft<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let x = node.input(0);
    let rank = x.rank()?;
    let lengths = node.sizes("fft_length")?;
    ensure!(
        (1..=rank).contains(&lengths.len()) && !lengths.contains(&0),
        "its lengths do not match its input"
    );
    let first = rank - lengths.len();
    let last = rank - 1;
    let length = lengths[last - first];
    match node.int("fft_type")? {
        kind::FORWARD => transform_axes(x, first..rank, Direction::Forward),
        kind::INVERSE => transform_axes(x, first..rank, Direction::Inverse),
        kind::REAL_FORWARD => match lengths[..] {
            [height, width] => fourier::rfft_2d(x, [height, width]),
            _ => transform_axes(fourier::rfft(x, length)?, first..last, Direction::Forward),
        },
        kind::REAL_INVERSE => {
            fourier::irfft(transform_axes(x, first..last, Direction::Inverse)?, length)
        }
        _ => Err(Refusal::Invalid("it has no known type".into())),
    }
}

fn transform_axes(mut z: Val, axes: Range<usize>, direction: Direction) -> Result<Val> {
    let rank = z.rank()?;
    for axis in axes {
        let mut swap = Vec::from_iter(0..rank);
        swap.swap(z.axis(axis as i64)?, rank - 1);
        let rows = Complex::of(z).map(|part| part.transpose(&swap)).joined();
        let transformed = Complex::of(fourier::fft(rows, direction)?);
        z = transformed.map(|part| part.transpose(&swap)).joined();
    }
    Ok(z)
}
