//! Where the kernels in `kernels/cmsis_nn` allocate otherwise than the reference kernels.
//!
//! The scratch sizes are those of the `*_get_buffer_size` functions in ARM-software/CMSIS-NN, as
//! GCC and Clang compile them, with Micro's default of `KERNELS_OPTIMIZED_FOR_SPEED`.

use tflc_schema::tflite::{BuiltinOperator as Builtin, TensorType};

use super::build::{MicroKernels, Record, WORD};
use super::kernels::{Kernel, Needs, product};
use crate::op::Lstm;

/// The Helium depthwise kernel takes this many channels at a time (`CH_IN_BLOCK_MVE`).
const MVE_CHANNEL_BLOCK: u64 = 124;
/// With more input channels, a transposed convolution runs as a convolution with reversed weights.
const REVERSED_CONV_CHANNELS: u64 = 16;

/// Turns the needs of the reference kernel into those of CMSIS-NN's.
pub fn adjust<'m>(kernel: Kernel<'m>, needs: &mut Needs<'m>) {
    let builtin = kernel.operator.builtin;
    if let Some(record) = op_data(builtin) {
        needs.op_data = Some(kernel.size_of(record));
    }
    let input = kernel.input(0);
    let is_int8 = input.is(TensorType::INT8);
    match builtin {
        Builtin::CONV_2D => convolution(input.is_int8_or_int16(), conv_scratch(kernel), needs),
        Builtin::DEPTHWISE_CONV_2D => {
            convolution(input.is_int8_or_int16(), depthwise_scratch(kernel), needs);
        }
        Builtin::FULLY_CONNECTED => fully_connected(kernel, needs),
        Builtin::TRANSPOSE_CONV if kernel.input(2).is(TensorType::INT8) => {
            needs.scratch = transpose_conv_scratch(kernel).to_vec();
        }
        Builtin::AVERAGE_POOL_2D => {
            needs.opened.extend([input, kernel.output()]);
            if input.is_int8_or_int16() && !has_mve(kernel) {
                needs.scratch.push(WORD * input.size(3));
            }
        }
        Builtin::BATCH_MATMUL if is_int8 && has_mve(kernel) => {
            needs.scratch.push(WORD * kernel.output().last_size());
        }
        Builtin::SVDF if is_int8 && has_mve(kernel) => {
            needs.persistent.push(WORD * kernel.input(1).size(0));
        }
        Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM if input.is_int8_or_int16() => {
            // Each of the eight weight matrices keeps its row sums, in the type of the biases.
            let sum_bytes = if is_int8 { WORD } else { 2 * WORD };
            needs.persistent = vec![sum_bytes * kernel.input(Lstm::CELL_STATE).last_size(); 8];
            needs.scratch.truncate(3);
        }
        _ => {}
    }
}

/// These kernels add fields to the reference kernel's struct. The sizes for 32 bits are measured,
/// and those for 64 bits are the wheel's with the same fields added.
fn op_data(builtin: Builtin) -> Option<Record> {
    Some(match builtin {
        Builtin::CONV_2D | Builtin::DEPTHWISE_CONV_2D => Record::with_pointers(60, 88),
        Builtin::TRANSPOSE_CONV => Record::with_pointers(76, 96),
        Builtin::FULLY_CONNECTED => Record::with_pointers(72, 104),
        Builtin::BATCH_MATMUL => Record::with_pointers(36, 56),
        Builtin::AVERAGE_POOL_2D | Builtin::MAX_POOL_2D => Record::plain(36),
        Builtin::SOFTMAX => Record::with_pointers(64, 88),
        Builtin::SVDF => Record::with_pointers(40, 48),
        Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM => Record::with_pointers(912, 1008),
        _ => return None,
    })
}

fn has_mve(kernel: Kernel) -> bool {
    kernel.build.kernels == MicroKernels::CmsisNnMve
}

/// A float layer has no multipliers here, and int4 weights are not unpacked.
fn convolution(is_quantized: bool, scratch_bytes: u64, needs: &mut Needs) {
    needs.scratch.clear();
    if !is_quantized {
        needs.persistent.clear();
    } else if scratch_bytes > 0 {
        needs.scratch.push(scratch_bytes);
    }
}

/// One spatial axis of a convolution.
#[derive(Clone, Copy)]
struct Axis {
    input: u64,
    filter: u64,
    output: u64,
    stride: u64,
    dilation: u64,
}

impl Axis {
    /// The height and the width.
    fn both_of(kernel: Kernel) -> [Self; 2] {
        let table = kernel.operator.table;
        let mut strides = [1, 1];
        let mut dilations = [1, 1];
        if let Some(options) = table.builtin_options_as_conv_2_doptions() {
            strides = [options.stride_h(), options.stride_w()];
            dilations = [options.dilation_h_factor(), options.dilation_w_factor()];
        } else if let Some(options) = table.builtin_options_as_depthwise_conv_2_doptions() {
            strides = [options.stride_h(), options.stride_w()];
            dilations = [options.dilation_h_factor(), options.dilation_w_factor()];
        }
        [0, 1].map(|index| Self {
            input: kernel.input(0).size(1 + index),
            filter: kernel.input(1).size(1 + index).max(1),
            output: kernel.output().size(1 + index).max(1),
            stride: strides[index].max(1) as u64,
            dilation: dilations[index].max(1) as u64,
        })
    }

    /// How far the windows reach past the input. It is negative if they leave a rest.
    fn overhang(self) -> i64 {
        let reach = (self.output - 1) * self.stride + (self.filter - 1) * self.dilation + 1;
        reach as i64 - self.input as i64
    }

    /// The padding before the first element.
    fn padding(self) -> u64 {
        self.overhang().max(0) as u64 / 2
    }

    fn is_pointwise(self) -> bool {
        self.filter == 1 && self.dilation == 1 && self.padding() == 0
    }
}

/// The buffer into which an int8 convolution copies its input patches: four rows of int8 for
/// Helium, and otherwise two rows of int16.
fn im2col_bytes(kernel: Kernel, patch: u64) -> u64 {
    let multiple = if has_mve(kernel) { 16 } else { 4 };
    4 * patch.next_multiple_of(multiple)
}

/// `arm_convolve_wrapper_s8_get_buffer_size`, and the same for `s16`.
fn conv_scratch(kernel: Kernel) -> u64 {
    let [height, width] = Axis::both_of(kernel);
    let channels = kernel.input(0).size(3);
    let patch = product(&[height.filter, width.filter, channels]);
    if kernel.input(0).is(TensorType::INT16) {
        return if has_mve(kernel) {
            8 * patch.next_multiple_of(8)
        } else {
            4 * patch
        };
    }
    let is_grouped = channels != kernel.input(1).size(3);
    if !is_grouped && height.is_pointwise() && width.is_pointwise() {
        return 0;
    }
    let is_one_row = height.input == 1 && height.filter == 1 && width.dilation == 1;
    if has_mve(kernel)
        && !is_grouped
        && is_one_row
        && (width.stride * channels).is_multiple_of(4)
        && let Some(pixels) = padded_edge_pixels(width)
    {
        return product(&[pixels, channels]);
    }
    im2col_bytes(kernel, patch)
}

/// Helium's 1xN convolution copies only the windows at the two ends of the row, unless those meet.
/// This is `arm_convolve_1_x_n_s8_get_buffer_size_mve`.
fn padded_edge_pixels(width: Axis) -> Option<u64> {
    let padding = width.padding();
    let asymmetry = width.overhang() % 2;
    let left_windows = padding.div_ceil(width.stride);
    let right_padding = (padding as i64 + asymmetry).unsigned_abs();
    let right_windows = right_padding.div_ceil(width.stride);
    if left_windows + right_windows > width.output {
        return None;
    }
    let right = if asymmetry == 0 {
        padding
    } else {
        right_windows
    };
    Some((width.filter + padding).max(width.filter - 1 + right))
}

/// `arm_depthwise_conv_wrapper_s8_get_buffer_size`, and the same for `s4`.
fn depthwise_scratch(kernel: Kernel) -> u64 {
    let input = kernel.input(0);
    if !input.is(TensorType::INT8) {
        return 0;
    }
    let axes = Axis::both_of(kernel);
    let window = axes[0].filter * axes[1].filter;
    let channels = kernel.output().size(3);
    let has_int8_weights = kernel.input(1).is(TensorType::INT8);
    if has_mve(kernel) && has_int8_weights && input.size(3) == 1 && channels > 1 {
        // With one input channel it runs as a plain convolution, on a transposed copy of the weights.
        let weights = product(&[window, channels]);
        let is_pointwise = axes.iter().all(|axis| axis.is_pointwise());
        let patches = if is_pointwise {
            0
        } else {
            im2col_bytes(kernel, window)
        };
        return weights + patches;
    }

    let is_dilated = axes.iter().any(|axis| axis.dilation != 1);
    if input.size(3) != channels || input.size(0) != 1 || is_dilated {
        return 0;
    }
    let is_3x3 = axes
        .iter()
        .all(|axis| axis.filter == 3 && axis.padding() <= 1);
    if has_mve(kernel) {
        4 * MVE_CHANNEL_BLOCK * window
    } else if is_3x3 && has_int8_weights {
        0
    } else {
        product(&[2, channels, window])
    }
}

fn fully_connected(kernel: Kernel, needs: &mut Needs) {
    needs.scratch.clear();
    let weights = kernel.input(1);
    if !kernel.input(0).is(TensorType::INT8) || weights.is(TensorType::INT4) {
        return;
    }
    let output = kernel.output();
    let one_word_per_channel = WORD * output.last_size();
    if output.shape.len() > 2 && weights.last_size().is_multiple_of(4) {
        // It runs as a 1x1 convolution, which wants a multiplier and a shift for each channel.
        if weights.scales <= 1 {
            needs.scratch.push(2 * one_word_per_channel);
        }
    } else if has_mve(kernel) {
        // Helium's kernel needs the weights' row sums, which it computes once if it can.
        if weights.is_constant && kernel.input(2).is_constant {
            needs.persistent.push(one_word_per_channel);
        } else {
            needs.scratch.push(one_word_per_channel);
        }
    }
}

/// `arm_transpose_conv_s8_get_buffer_size`, and the size of the reversed weights.
fn transpose_conv_scratch(kernel: Kernel) -> [u64; 2] {
    let table = kernel.operator.table;
    let options = table.builtin_options_as_transpose_conv_options();
    let stride_height = options.map_or(1, |options| options.stride_h().max(1)) as u64;
    let stride_width = options.map_or(1, |options| options.stride_w().max(1)) as u64;
    let weights = kernel.input(1);
    let data = kernel.input(2);
    if stride_height <= 2 && stride_width <= 2 && data.size(3) > REVERSED_CONV_CHANNELS {
        let patch = product(&[weights.size(1), weights.size(2), data.size(3)]);
        return [im2col_bytes(kernel, patch), weights.elements()];
    }
    // Otherwise it accumulates a few rows of the output at a time.
    let rows = weights.size(1).max(stride_height);
    let last_start = data.size(2).saturating_sub(1) * stride_width;
    let columns = last_start + weights.size(2).max(stride_height);
    [product(&[WORD, rows, columns, weights.size(0)]), 0]
}
