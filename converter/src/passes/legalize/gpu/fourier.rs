//! Computes a real Fourier transform as a dense layer, because the GPU has no complex numbers.
//!
//! `re[k] = Σ x[n]·cos(2πkn/N)` and `im[k] = -Σ x[n]·sin(2πkn/N)`.

use std::f64::consts::TAU;

use tflc_ir::op::{Dense, Unary};
use tflc_ir::{Node, Op, ValueId};

use crate::passes::legalize::legalizer::{Legalizer, Replacement};
use crate::passes::legalize::slices::{self, AxisRange};

/// The most weights of one part of a transform. This allows 2,048 points, in twice 8 MB.
const MAX_WEIGHTS: usize = 2048 * 1025;

/// The most reshapes, slices and transposes between the transform and the operator that reads it.
const MAX_MOVES: usize = 8;

/// Replaces REAL, IMAG or COMPLEX_ABS of an RFFT2D of single rows.
pub fn by_matrix(ctx: &mut Legalizer, node: &Node) -> Replacement {
    let spectrum = node.inputs[0];
    if node.op != Op::Unary(Unary::ComplexAbs) {
        let is_real = node.op == Op::Unary(Unary::Real);
        let wave = if is_real { f64::cos } else { f64::sin };
        return Some(vec![part(ctx, spectrum, wave, MAX_MOVES)?]);
    }
    let mut squares = Vec::new();
    for wave in [f64::cos, f64::sin] {
        let component = part(ctx, spectrum, wave, MAX_MOVES)?;
        squares.push(ctx.op(Unary::Square, &[component])?);
    }
    let power = ctx.op(Op::ADD, &squares)?;
    ctx.emit(Unary::Sqrt, &[power])
}

/// The real part of `spectrum` for the cosine, and the imaginary part for the sine.
fn part(
    ctx: &mut Legalizer,
    spectrum: ValueId,
    wave: fn(f64) -> f64,
    moves_left: usize,
) -> Option<ValueId> {
    let producer = ctx.graph().producer(spectrum)?.clone();
    if producer.op == Op::Rfft2d {
        return transform(ctx, &producer, wave);
    }
    let moves_first_operand = producer.op.is_reshape()
        || matches!(producer.op, Op::Transpose | Op::Slice | Op::StridedSlice(_));
    if !moves_first_operand {
        return None;
    }
    let mut inputs = producer.inputs;
    inputs[0] = part(ctx, inputs[0], wave, moves_left.checked_sub(1)?)?;
    ctx.op(producer.op, &inputs)
}

fn transform(ctx: &mut Legalizer, rfft: &Node, wave: fn(f64) -> f64) -> Option<ValueId> {
    let x = rfft.inputs[0];
    let &[1, length] = &ctx.constant_ints(rfft.inputs[1])?[..] else {
        return None;
    };
    let length = usize::try_from(length).ok()?;
    let mut sizes = ctx.sizes(x)?;
    let [leading @ .., height, width] = &mut sizes[..] else {
        return None;
    };
    // The input is cropped to the length. The zeros that would pad it need no weights.
    *height = 1;
    *width = length.min(*width);
    let samples = *width;
    let row_count = leading.iter().product();
    let bins = length / 2 + 1;
    if samples.checked_mul(bins)? > MAX_WEIGHTS {
        return None;
    }

    let mut weights = Vec::new();
    for bin in 0..bins {
        for sample in 0..samples {
            let angle = -TAU * (bin * sample % length) as f64 / length as f64;
            weights.push(wave(angle) as f32);
        }
    }
    let weights = ctx.builder.matrix(bins, weights).ok()?;
    let cropped = slices::slice(ctx, x, &AxisRange::whole(&sizes))?;
    let rows = ctx.reshape(cropped, [row_count, samples])?;
    let product = ctx.op(Op::FullyConnected(Dense::default()), &[rows, weights])?;
    ctx.reshape(product, ctx.dims(rfft.outputs[0])?)
}
