//! Layers with integer inputs. Sums are exact, so the results do not depend on the tiling or the processor.

use std::ops::Range;

use tflc_ir::{DType, Op, Tensor, ensure};

use super::weights::{Packing, Weights};
use super::{Geometry, Layer, repeat_channels};
use crate::call::Call;
use crate::fixed::requantize::{Requantizer, Rounding};
use crate::kernels::float_clamp;
use crate::kernels::quantized::codes;
use crate::math::conv::{Patches, add_transposed};
use crate::math::depthwise::Depthwise;
use crate::math::gemm::{Output, Packed};
use crate::math::vector::map;
use crate::math::window::Window;
use crate::math::{Clamp, scratch};
use crate::numbers::Number;
use crate::{Kernels, Result};

/// Writes a range of the input, as steps from its zero point that fit 9 bits.
type Source<'a> = &'a dyn Fn(Range<usize>, &mut [i16]);
/// Takes whole rows of sums, with the position of the first in the result.
type Sink<'a> = &'a mut dyn FnMut(usize, &mut [i32]);

pub fn run(call: &Call, layer: &Layer, weights: &Weights) -> Result<Tensor> {
    let (from, mut out) = (call.code(layer.input_operand)?, call.draft(call.dtype));
    // A product may also be asked for as its plain sums.
    let requantizer = (call.dtype != DType::I32).then(|| requantizer(call, layer)).transpose()?;
    let mut store = |start: usize, results: &[i32]| match call.dtype.size() {
        1 => map(results, &mut out.bytes()[start..], |code| code as u8),
        2 => map(results, &mut out.values()[start..], |code| code as i16),
        _ => out.values()[start..][..results.len()].copy_from_slice(results),
    };
    if from.dtype != DType::I16 && call.input(1).dtype() != DType::I16 {
        let bytes = layer.input.bytes();
        // Flipping the top bit of a signed byte adds 128 to it.
        let (flip, zero_point) =
            if from.dtype == DType::U8 { (0, from.zero_point) } else { (0x80, from.zero_point + 128) };
        let source = |range: Range<usize>, out: &mut [i16]| {
            map(&bytes[range], out, |byte| i16::from(byte ^ flip) - zero_point as i16)
        };
        sums(call, layer, weights, 0, &source, &mut |start, sums| {
            requantizer.iter().for_each(|requantizer| requantizer.apply(sums));
            store(start, sums);
        })?;
    } else {
        let steps: Vec<_> = codes(&layer.input)?.iter().map(|code| code.wrapping_sub(from.zero_point as i16)).collect();
        let totals = wide_sums(call, layer, weights, &steps)?;
        let mut results: Vec<_> = totals.iter().map(|&total| total as i32).collect();
        requantizer.iter().for_each(|requantizer| requantizer.apply_wide(&totals, &mut results));
        store(0, &results);
    }
    out.finish()
}

fn requantizer(call: &Call, layer: &Layer) -> Result<Requantizer> {
    let (from, to) = (call.code(layer.input_operand)?, call.result_code()?);
    let scales = call.quant(1).map_or(&[][..], |quant| quant.scales());
    ensure!(
        scales.len() == 1 || scales.len() == layer.channels,
        "the weights need one scale, or one for each output channel"
    );
    let (dense, litert) = (matches!(call.op, Op::FullyConnected(_)), call.context.kernels == Kernels::Litert);
    let rounding = match layer.bias.map(Tensor::dtype) {
        _ if dense && litert => Rounding::Exact,
        None | Some(DType::I64) if from.dtype == DType::I16 => Rounding::Wide,
        _ => Rounding::Twice,
    };
    // The kernels that predate per-channel scales multiply the first two in f32.
    let single_precision = rounding != Rounding::Exact
        && scales.len() == 1
        && (dense || from.dtype == DType::U8 || matches!(call.op, Op::BatchMatMul { .. }));
    let factor = |&scale: &f32| {
        let product =
            if single_precision { f64::from(from.scale * scale) } else { f64::from(from.scale) * f64::from(scale) };
        product / f64::from(to.scale)
    };
    let factors: Vec<_> = scales.iter().map(factor).cycle().take(layer.channels).collect();
    let bias = layer.bias.map_or(Ok(Vec::new()), Tensor::to_i64s)?;
    Ok(Requantizer::new(rounding, &factors, &bias, to.zero_point, to.clamp(float_clamp(call.op.activation()))))
}

/// The two digits of base 256, the low one first. Only the high one has a sign.
pub fn digits(values: &[i16]) -> [Vec<i16>; 2] {
    [values.iter().map(|value| value & 0xff).collect(), values.iter().map(|value| value >> 8).collect()]
}

/// Sums that outgrow 32 bits, put together from products of digits.
fn wide_sums(call: &Call, layer: &Layer, weights: &Weights, steps: &[i16]) -> Result<Vec<i64>> {
    let mut totals = vec![0i64; call.shape.iter().product()];
    let weight_digits = if let Packing::Integers(digits) = &weights.packing { digits.len() } else { 1 };
    for (input_digit, input) in digits(steps).iter().enumerate() {
        for weight_digit in 0..weight_digits {
            let shift = 8 * (input_digit + weight_digit);
            sums(
                call,
                layer,
                weights,
                weight_digit,
                &|range, out| out.copy_from_slice(&input[range]),
                &mut |start, sums| {
                    totals[start..].iter_mut().zip(sums).for_each(|(total, sum)| *total += i64::from(*sum) << shift);
                },
            )?;
        }
    }
    Ok(totals)
}

fn sums(call: &Call, layer: &Layer, weights: &Weights, digit: usize, source: Source, sink: Sink) -> Result<()> {
    match (&layer.geometry, &weights.packing) {
        (_, Packing::Integers(digits)) => product_sums(call, layer, &digits[digit], source, sink),
        (Geometry::Forward(window), Packing::Depthwise(taps)) => {
            depthwise_sums(call, layer, window, taps, source, sink)?
        }
        _ => return Err(call.unsupported()),
    }
    Ok(())
}

fn product_sums(call: &Call, layer: &Layer, packed: &Packed<i16>, source: Source, sink: Sink) {
    let (len, channels) = (call.shape.iter().product::<usize>(), layer.channels);
    let input_len =
        if let Geometry::Forward(window) = &layer.geometry { window.padded_len() } else { layer.input.len() };
    let buffer = &mut call.context.memory.shorts.borrow_mut();
    // An odd run reads one element past its end.
    let input = scratch(buffer, input_len + 1);
    match &layer.geometry {
        Geometry::Forward(window) => {
            window.pad(input, &mut |line, out| source(line, out));
            let patches = Patches::new(window, channels / packed.columns());
            let block = packed.block_rows() * channels;
            let mut sums = vec![0; block.min(len)];
            for start in (0..len).step_by(block) {
                let sums = &mut sums[..block.min(len - start)];
                patches.multiply(input, packed, start / channels, Output::plain(sums, channels));
                sink(start, sums);
            }
        }
        Geometry::Transposed(window) => {
            source(0..input_len, &mut input[..input_len]);
            let mut sums = vec![0; len];
            add_transposed(window, input, layer.input.shape()[layer.input.rank() - 1], packed, &mut sums);
            sink(0, &mut sums);
        }
        &Geometry::Batched { rows, depth, ref pairs } => {
            source(0..input_len, &mut input[..input_len]);
            let mut sums = vec![0; rows * channels];
            for (index, &[left, right]) in pairs.iter().enumerate() {
                packed.multiply_dense(
                    right,
                    &input[left * rows * depth..],
                    [rows, depth],
                    Output::plain(&mut sums, channels),
                );
                sink(index * rows * channels, &mut sums);
            }
        }
    }
}

/// Uses the float kernel, in which such short sums of small integers are exact.
fn depthwise_sums(call: &Call, layer: &Layer, window: &Window, taps: &[f32], source: Source, sink: Sink) -> Result<()> {
    const CACHED: usize = 4096;
    let buffer = &mut call.context.memory.floats.borrow_mut();
    let input = scratch(buffer, layer.input.len());
    let mut steps = [0; CACHED];
    for (index, out) in input.chunks_mut(CACHED).enumerate() {
        source(index * CACHED..index * CACHED + out.len(), &mut steps[..out.len()]);
        map(&steps, out, f32::from);
    }
    let repeated = repeat_channels(input, window, layer.channels)?;
    let window = &Window { channels: layer.channels, ..*window };
    let filter = Depthwise { window, weights: taps, bias: &vec![0.0; layer.channels], clamp: Clamp::NONE };
    let (len, line) = (call.shape.iter().product::<usize>(), window.axes[2].output * layer.channels);
    let block = CACHED.div_ceil(line) * line;
    let (mut floats, mut sums) = (vec![0.0; block], vec![0; block]);
    for start in (0..len).step_by(block) {
        let count = block.min(len - start);
        filter.lines(repeated.as_deref().unwrap_or(input), start / line, &mut floats[..count]);
        // Adding 1.5 * 2^52 leaves the integer in the low bits, which vectorises where a saturating cast does not.
        map(&floats[..count], &mut sums, |sum| (f64::from(sum) + 6_755_399_441_055_744.0).to_bits() as i32);
        sink(start, &mut sums[..count]);
    }
    Ok(())
}

/// Matrix products of plain integers, which only constants have.
pub fn unscaled(call: &Call, layer: &Layer) -> Result<Tensor> {
    let (left, right, columns) = (i128::read(&layer.input)?, i128::read(call.input(1))?, layer.channels);
    let (rows, depth, pairs, by_column) = match (call.op, &layer.geometry) {
        (Op::BatchMatMul { adj_y, .. }, Geometry::Batched { rows, depth, pairs }) => {
            (*rows, *depth, &pairs[..], *adj_y)
        }
        (Op::FullyConnected(_), Geometry::Forward(window)) if layer.bias.is_none() => {
            (window.axes[2].output, window.channels, &[[0, 0]][..], true)
        }
        _ => return Err(call.unsupported()),
    };
    let mut sums = Vec::new();
    for &[a, b] in pairs {
        for (row, column) in (0..rows * columns).map(|cell| (cell / columns, cell % columns)) {
            let weight = |step: usize| {
                right[b * depth * columns + if by_column { column * depth + step } else { step * columns + column }]
            };
            let terms = (0..depth).map(|step| left[(a * rows + row) * depth + step].wrapping_mul(weight(step)));
            sums.push(terms.fold(0, i128::wrapping_add));
        }
    }
    i128::write(call.dtype, call.shape, &sums)
}
