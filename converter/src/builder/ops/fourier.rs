//! Discrete Fourier transforms of the last axis, or of the last two.
//!
//! Real transforms of a power of two use LiteRT's RFFT2D. All others multiply by the DFT matrix
//! `exp(-2 pi i * row * column / length)`. Inputs are cropped, or padded with zeros, to the length.

use std::f64::consts::TAU;

use tflc_ir::Op;

use super::complex::Complex;
use super::matmul::dense;
use crate::builder::Result;
use crate::builder::expr::{Cx, Val};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Forward,
    /// Also divides by the length.
    Inverse,
}

/// The transform of a complex tensor.
pub fn fft(z: Val, direction: Direction) -> Result<Val> {
    Ok(transform_rows(Complex::of(z), None, direction)?.joined())
}

pub fn fft_2d(z: Val, direction: Direction) -> Result<Val> {
    let rows_done = transform_rows(Complex::of(z), None, direction)?;
    Ok(transform_columns(rows_done, None, direction)?.joined())
}

/// The first `length / 2 + 1` bins of the spectrum of a real tensor. The length must be positive.
pub fn rfft(x: Val, length: usize) -> Result<Val> {
    if has_kernel(length) {
        let rows = x.expand_dims(-2);
        let spectrum = rows.binary(Op::Rfft2d, x.cx.sizes(&[1, length]));
        return Ok(spectrum.squeeze(vec![-2]));
    }
    let x = crop_or_pad(x, length)?;
    let shape = [length / 2 + 1, length];
    let matrix = dft_matrix(x.cx, shape, length, Direction::Forward, |_| 1.0);
    Ok(matrix.map(|part| dense(x, part)).joined())
}

pub fn rfft_2d(x: Val, [height, width]: [usize; 2]) -> Result<Val> {
    if height.is_power_of_two() && has_kernel(width) {
        return Ok(x.binary(Op::Rfft2d, x.cx.sizes(&[height, width])));
    }
    let rows_done = Complex::of(rfft(x, width)?);
    Ok(transform_columns(rows_done, Some(height), Direction::Forward)?.joined())
}

/// The inverse of [`rfft`].
pub fn irfft(spectrum: Val, length: usize) -> Result<Val> {
    real_inverse(Complex::of(spectrum), length)
}

/// The inverse of [`rfft_2d`].
pub fn irfft_2d(spectrum: Val, [height, width]: [usize; 2]) -> Result<Val> {
    let columns_done = transform_columns(Complex::of(spectrum), Some(height), Direction::Inverse)?;
    real_inverse(columns_done, width)
}

fn has_kernel(length: usize) -> bool {
    length > 1 && length.is_power_of_two()
}

/// Gives the last axis this length.
pub fn crop_or_pad(x: Val, length: usize) -> Result<Val> {
    let axis = x.axis(-1)?;
    let missing = (-x.size(-1) + length).max(0);
    let padded = x.pad_axis(axis, x.cx.int(0), missing, 0.0)?;
    padded.narrow(axis, 0, length)
}

/// The top left corner of the DFT matrix of `length` points, with each column scaled.
fn dft_matrix(
    cx: Cx,
    shape: [usize; 2],
    length: usize,
    direction: Direction,
    column_scale: impl Fn(usize) -> f64,
) -> Complex {
    let sign = match direction {
        Direction::Forward => -1.0,
        Direction::Inverse => 1.0,
    };
    let [re, im] = [f64::cos, f64::sin].map(|wave| {
        cx.matrix(shape, |row, column| {
            let angle = sign * TAU * (row * column % length) as f64 / length as f64;
            wave(angle) * column_scale(column)
        })
    });
    Complex { re, im }
}

/// Transforms the last axis, whose size is the length unless one is given.
fn transform_rows(z: Complex, length: Option<usize>, direction: Direction) -> Result<Complex> {
    let length = match length {
        Some(length) => length,
        None => z.re.static_size(-1, "input")?,
    };
    let scale = match direction {
        Direction::Forward => 1.0,
        Direction::Inverse => 1.0 / length as f64,
    };
    let matrix = dft_matrix(z.re.cx, [length; 2], length, direction, |_| scale);
    let z = z.try_map(|part| crop_or_pad(part, length))?;
    z.times(matrix, |signal, weights| Ok(dense(signal, weights)))
}

fn transform_columns(z: Complex, length: Option<usize>, direction: Direction) -> Result<Complex> {
    let transposed = z.try_map(Val::transpose_matrices)?;
    transform_rows(transposed, length, direction)?.try_map(Val::transpose_matrices)
}

fn real_inverse(z: Complex, length: usize) -> Result<Val> {
    let cx = z.re.cx;
    let bins = length / 2 + 1;
    let z = z.try_map(|part| crop_or_pad(part, bins))?;
    if !has_kernel(length) {
        let matrix = dft_matrix(cx, [length, bins], length, Direction::Forward, |bin| {
            let copies = if has_mirror(bin, length) { 2.0 } else { 1.0 };
            copies / length as f64
        });
        return Ok(dense(z.re, matrix.re) + dense(z.im, matrix.im));
    }

    // LiteRT has no inverse kernel. But the Hartley transform is its own inverse up to a factor,
    // and follows from the forward Fourier transform.
    let mask = cx.matrix([1, bins], |_, bin| has_mirror(bin, length).into());
    let im = z.im * mask.flatten();
    let coefficients = hartley(Complex { re: z.re, im }, bins)?;
    let spectrum = Complex::of(rfft(coefficients, length)?);
    Ok(hartley(spectrum, bins)? * (1.0 / length as f64))
}

/// Whether a bin of a real signal's spectrum also stands for its mirror image. The constant and
/// Nyquist bins do not, and their imaginary parts are ignored.
fn has_mirror(bin: usize, length: usize) -> bool {
    bin != 0 && 2 * bin != length
}

/// The Hartley transform of a real signal, `re - im` over its whole spectrum, from the first half.
fn hartley(half: Complex, bins: usize) -> Result<Val> {
    let Complex { re, im } = half;
    let axis = re.axis(-1)?;
    let mirrored = (re + im).narrow(axis, 1, bins - 2)?;
    let second_half = mirrored.binary(Op::Reverse, re.cx.sizes(&[axis]));
    Ok(re.cx.concat(&[re - im, second_half], axis as i32))
}
