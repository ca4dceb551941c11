//! Layers with quantized inputs.
//!
//! ```text
//! sum    = sum over k of (input[k] - input_zero_point) * (weight[k] - weight_zero_point)
//! result = requantize(sum + bias)
//! ```
//!
//! The sums are exact, so the results depend neither on the tiling nor on the processor. They equal
//! those of `conv.h`, `depthwise_conv.h`, `transpose_conv.h` and `fully_connected.h` in LiteRT's
//! `tflite/kernels/internal/reference/integer_ops`, and of `reference/batch_matmul.h`.

use tflc_ir::{DType, Op, Tensor, ensure};

use super::layer::Layer;
use crate::call::{Call, activation_clamp};
use crate::error::Result;
use crate::fixed::requantize::{Requantizer, Rounding};
use crate::flavor::Kernels;
use crate::math::depthwise::Depthwise;
use crate::math::integer::{Geometry, QuantizedBytes, Sink};
use crate::math::simd::widely_vectorized;
use crate::math::vector::map;
use crate::math::window::Window;
use crate::math::{Clamp, FLOAT_TO_INT_BIAS};
use crate::values::params::{QuantParams, to_i16s};
use crate::weights::{PackedWeights, Packing};

pub fn run(call: &Call, layer: &Layer, weights: &PackedWeights) -> Result<Tensor> {
    let input = call.params(layer.input_operand)?;
    let product = Product {
        call,
        layer,
        weights: &weights.packing,
    };
    let has_i32_sums = input.dtype != DType::I16 && call.input(1).dtype() != DType::I16;
    let requantizer = call.cached([1, layer.bias_operand], || {
        let mut requantizer = requantizer(call, layer)?;
        if has_i32_sums {
            requantizer = requantizer.for_i32_sums(product.sum_offset());
        }
        Ok(requantizer)
    })?;

    let mut out = call.output_buffer(call.dtype);
    let has_byte_results = call.dtype.size() == 1;
    if has_i32_sums {
        // Each block of sums is requantized while it is still in the cache.
        let bytes = layer.input.bytes();
        product.sums(input.wrap_bytes(&bytes), 0, &mut |start, sums| {
            if has_byte_results {
                requantizer.apply(sums, &mut out.bytes()[start..]);
            } else {
                requantizer.apply::<i16>(sums, &mut out.values()[start..]);
            }
        })?;
    } else {
        let sums = product.sums_i64(input)?;
        if has_byte_results {
            requantizer.apply_i64(&sums, out.bytes());
        } else {
            requantizer.apply_i64::<i16>(&sums, out.values());
        }
    }
    out.finish()
}

/// The factors follow `PopulateConvolutionQuantizationParams` and
/// `GetQuantizedConvolutionMultipler` in LiteRT's `tflite/kernels/kernel_util.cc`.
fn requantizer(call: &Call, layer: &Layer) -> Result<Requantizer> {
    let input = call.params(layer.input_operand)?;
    let output = call.result_params()?;
    let weight_scales = call.quant(1).map_or(&[][..], |quant| quant.scales());
    let is_per_tensor = weight_scales.len() == 1;
    ensure!(
        is_per_tensor || weight_scales.len() == layer.output_channels,
        "the weights need one scale, or one for each output channel"
    );

    let is_dense = matches!(call.op, Op::FullyConnected(_));
    let allows_i64_bias = layer.bias.is_none_or(|bias| bias.dtype() == DType::I64);
    let rounding = if is_dense && call.context.kernels == Kernels::Litert {
        Rounding::Float
    } else if input.dtype == DType::I16 && allows_i64_bias {
        Rounding::Int64
    } else {
        Rounding::Twice
    };
    // The kernels that predate per-channel scales multiply the input and weight scales in `f32`.
    let is_older_kernel =
        is_dense || input.dtype == DType::U8 || matches!(call.op, Op::BatchMatMul { .. });
    let multiplies_in_f32 = is_older_kernel && is_per_tensor && rounding != Rounding::Float;

    let mut factors = Vec::new();
    for &weight_scale in weight_scales.iter().cycle().take(layer.output_channels) {
        let sum_scale = if multiplies_in_f32 {
            f64::from(input.scale * weight_scale)
        } else {
            f64::from(input.scale) * f64::from(weight_scale)
        };
        factors.push(sum_scale / f64::from(output.scale));
    }
    let bias = layer.bias.map_or(Ok(Vec::new()), Tensor::to_i64s)?;
    let clamp = output.quantize_bounds(activation_clamp(call.op.activation()));
    Ok(Requantizer::new(
        rounding,
        factors,
        bias,
        output.zero_point,
        clamp,
    ))
}

/// The multiplication of a layer's input by its weights.
struct Product<'a> {
    call: &'a Call<'a>,
    layer: &'a Layer<'a>,
    weights: &'a Packing,
}

impl Product<'_> {
    /// By how much each value that [`Self::sums`] hands out exceeds the true sum.
    fn sum_offset(&self) -> i32 {
        match self.weights {
            Packing::Depthwise(_) => FLOAT_TO_INT_BIAS.to_bits() as i32,
            _ => 0,
        }
    }

    /// Multiplies an 8-bit input by one base-256 digit of the weights.
    fn sums(&self, input: QuantizedBytes, weight_digit: usize, sink: Sink) -> Result<()> {
        match (&self.layer.geometry, self.weights) {
            (geometry, Packing::Integers(digits)) => {
                let channels = self.layer.output_channels;
                let memory = self.call.context.memory;
                digits[weight_digit].multiply(geometry, input, channels, memory, sink);
                Ok(())
            }
            (Geometry::Forward(window), Packing::Depthwise(taps)) => {
                self.depthwise_sums(window, taps, input, sink)
            }
            _ => Err(self.call.unsupported()),
        }
    }

    /// The sums for 16-bit operands, which need more than 32 bits. They are put together from the
    /// products of base-256 digits, so that the 8-bit kernels can do the work.
    fn sums_i64(&self, input: QuantParams) -> Result<Vec<i64>> {
        let mut totals = vec![0; self.call.result_len()];
        if input.dtype != DType::I16 {
            let bytes = self.layer.input.bytes();
            self.accumulate(input.wrap_bytes(&bytes), 0, &mut totals)?;
            return Ok(totals);
        }
        let values = to_i16s(&self.layer.input)?;
        let zero_point = input.zero_point as i16;
        let mut low = vec![0; values.len()];
        let mut high = vec![0; values.len()];
        map(&values, &mut low, move |x| x.wrapping_sub(zero_point) as u8);
        map(&values, &mut high, move |x| {
            (x.wrapping_sub(zero_point) >> 8) as u8
        });
        // Only the high digit has a sign.
        self.accumulate(QuantizedBytes::unsigned(&low), 0, &mut totals)?;
        self.accumulate(QuantizedBytes::signed(&high), 1, &mut totals)?;
        Ok(totals)
    }

    /// Adds the products of one digit of the input with every digit of the weights to `totals`.
    fn accumulate(
        &self,
        input: QuantizedBytes,
        input_digit: usize,
        totals: &mut [i64],
    ) -> Result<()> {
        let offset = self.sum_offset();
        let weight_digits = match self.weights {
            Packing::Integers(digits) => digits.len(),
            _ => 1,
        };
        for weight_digit in 0..weight_digits {
            let shift = 8 * (input_digit + weight_digit);
            self.sums(input, weight_digit, &mut |start, sums| {
                add_shifted(&mut totals[start..], sums, offset, shift);
            })?;
        }
        Ok(())
    }

    /// Uses the float kernel, in which short sums of small integers are exact. Each sum starts at
    /// `FLOAT_TO_INT_BIAS`, so its bits can be read as an integer without a conversion.
    fn depthwise_sums(
        &self,
        window: &Window,
        taps: &[f32],
        input: QuantizedBytes,
        sink: Sink,
    ) -> Result<()> {
        /// This many sums stay in the first-level cache until the sink has read them.
        const BLOCK_LEN: usize = 4096;
        let memory = self.call.context.memory;
        let channels = self.layer.output_channels;
        let mut centered = memory.lend(input.bytes.len());
        map(input.bytes, &mut centered, move |byte| {
            f32::from(input.centered(byte))
        });
        let repeated = self.layer.repeat_channels(&centered, window)?;
        let floats = repeated.as_deref().unwrap_or(&centered);

        let window = Window {
            channels,
            ..*window
        };
        let bias = vec![FLOAT_TO_INT_BIAS; channels];
        let filter = Depthwise::new(&window, taps, bias, Clamp::NONE);
        let len = self.call.result_len();
        let line_len = window.width().output * channels;
        let block_len = BLOCK_LEN.next_multiple_of(line_len);
        let mut block = memory.lend(block_len.min(len));
        for start in (0..len).step_by(block_len) {
            let sums = &mut block[..block_len.min(len - start)];
            filter.lines(floats, start / line_len, sums);
            sink(start, bytemuck::cast_slice(sums));
        }
        Ok(())
    }
}

/// `totals += (sums - offset) << shift`.
fn add_shifted(totals: &mut [i64], sums: &[i32], offset: i32, shift: usize) {
    widely_vectorized(
        #[inline(always)]
        move || {
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total += i64::from(sum.wrapping_sub(offset)) << shift;
            }
        },
    );
}
