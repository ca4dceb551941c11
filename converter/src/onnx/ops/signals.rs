//! Fourier transforms and windows. A last axis of size 2 holds a complex number's parts.

use std::f64::consts::TAU;

use tflc_ir::{DType, ensure};

use super::Node;
use super::integers::to_int32;
use super::lowering::{Lowering, one};
use super::movement::move_axis;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::complex::Complex;
use crate::builder::ops::fourier::{self, Direction};

pub const TABLE: &[Lowering] = &[
    one("DFT", dft),
    one("STFT", stft),
    one("HannWindow HammingWindow BlackmanWindow", window),
];

#[derive(Clone, Copy)]
struct Transform {
    length: usize,
    direction: Direction,
    /// Whether the spectrum has only the first half of its bins, as suits a real signal.
    is_onesided: bool,
}

impl Transform {
    /// Transforms the last axis of one or two parts, and returns the parts of the result.
    fn apply<'a>(self, parts: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
        let zeros = parts[0].scalar(0.0).fill_like(parts[0]);
        let z = Complex {
            re: parts[0],
            im: parts.get(1).copied().unwrap_or(zeros),
        };
        let result = match (self.is_onesided, self.direction) {
            (true, Direction::Inverse) => {
                return Ok(vec![fourier::irfft(z.joined(), self.length)?]);
            }
            (true, Direction::Forward) => {
                ensure!(
                    parts.len() == 1,
                    "only a real signal has a one-sided spectrum"
                );
                fourier::rfft(z.re, self.length)?
            }
            (false, direction) => {
                let fitted = z.try_map(|part| fourier::crop_or_pad(part, self.length))?;
                fourier::fft(fitted.joined(), direction)?
            }
        };
        let result = Complex::of(result);
        Ok(vec![result.re, result.im])
    }
}

/// The real part, and then the imaginary part if there is one.
fn parts(x: Val) -> Result<Vec<Val>> {
    match x.static_size(-1, "input")? {
        1 => Ok(vec![x.squeeze(vec![-1])]),
        _ => x.unstack(-1, 2),
    }
}

fn positive_length(length: i64) -> Result<usize> {
    ensure!(
        (1..=i32::MAX.into()).contains(&length),
        "its length cannot be {length}"
    );
    Ok(length as usize)
}

fn dft(node: Node) -> Result<Val> {
    let x = node.input(0);
    let axis = match node.optional_input(2) {
        Some(axis) => axis.int("axis")?,
        None => node.attr("axis", if node.opset < 20 { 1 } else { -2 }),
    };
    let axis = x.axis(axis)? as i64;
    let is_onesided = node.attr("onesided", false);
    let is_inverse = node.attr("inverse", false);
    let length = match node.optional_input(1) {
        Some(length) => length.int("length")?,
        None if is_onesided && is_inverse => 2 * (x.static_size(axis, "input")? as i64 - 1),
        None => x.static_size(axis, "input")? as i64,
    };
    let transform = Transform {
        length: positive_length(length)?,
        direction: if is_inverse {
            Direction::Inverse
        } else {
            Direction::Forward
        },
        is_onesided,
    };
    let results = transform.apply(&parts(move_axis(x, axis, -2)?)?)?;
    move_axis(node.cx.stack(&results, -1), -2, axis)
}

fn stft(node: Node) -> Result<Val> {
    let [signal, step] = node.inputs();
    let window = node.optional_input(2);
    let length = match (node.optional_input(3), window) {
        (Some(length), _) => length.int("frame length")?,
        (None, Some(window)) => window.static_size(0, "window")? as i64,
        (None, None) => signal.static_size(1, "signal")? as i64,
    };
    let transform = Transform {
        length: positive_length(length)?,
        direction: Direction::Forward,
        is_onesided: node.attr("onesided", true),
    };
    let step = to_int32(step).reshape(&[]);
    let frame_count = (signal.size(1) - transform.length) / step + 1;
    let starts = (frame_count.iota() * step).expand_dims(1);
    let indices = starts + node.cx.size(transform.length).iota();

    // PyTorch leaves out the last axis of a real signal.
    let mut frames = match signal.rank()? {
        2 => vec![signal],
        _ => parts(signal)?,
    };
    for part in &mut frames {
        let framed = part.gather(indices, 1);
        *part = window.map_or(framed, |window| framed * window);
    }
    Ok(node.cx.stack(&transform.apply(&frames)?, -1))
}

/// `a0 - a1 cos(angle) + a2 cos(2 angle)`, where the angle makes one turn.
fn window(node: Node) -> Result<Val> {
    let [a0, a1, a2] = match node.op {
        "HannWindow" => [0.5, 0.5, 0.0],
        "BlackmanWindow" => [0.42, 0.5, 0.08],
        _ if node.opset < 29 => [25.0 / 46.0, 21.0 / 46.0, 0.0],
        _ => [node.attr("alpha", 0.54), node.attr("beta", 0.46), 0.0f32],
    };
    let size = to_int32(node.input(0)).reshape(&[]);
    let period = if node.attr("periodic", true) {
        size
    } else {
        size - 1
    };
    let angles = size.iota().to_f32() * TAU / period.max(1).to_f32();
    let window = (angles * 2.0).cos() * a2 - angles.cos() * a1 + a0;
    Ok(window.cast(node.attr("output_datatype", DType::F32)))
}
