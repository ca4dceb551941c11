//! Exact matrix products of quantized inputs and weights.
//!
//! The factors are bytes if the processor can multiply those without saturating, and otherwise
//! 16-bit integers. A byte cannot hold an input minus its zero point, so byte products use
//!
//! ```text
//! sum((x - zero_point) * w) = sum(x * w) - zero_point * sum(w)
//! ```

use std::ops::Range;

use super::conv::{Patches, add_transposed};
use super::gemm::{Factor, MatrixSizes, Output, Packed};
use super::lanes::{LEFT_BYTE_FLIP, left_byte};
use super::memory::Memory;
use super::simd::{Isa, vectorized};
use super::vector::map;
use super::window::Window;

/// An 8-bit input, signed or not. `(byte ^ flip) - zero_point` is the centered value of a byte.
#[derive(Clone, Copy)]
pub struct QuantizedBytes<'a> {
    pub bytes: &'a [u8],
    /// 0x80 for signed bytes, which makes them unsigned, and otherwise 0.
    pub flip: u8,
    /// The zero point after the flip.
    pub zero_point: u8,
}

impl<'a> QuantizedBytes<'a> {
    /// Plain `u8` values.
    pub fn unsigned(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            flip: 0,
            zero_point: 0,
        }
    }

    /// Plain `i8` values.
    pub fn signed(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            flip: 0x80,
            zero_point: 0x80,
        }
    }

    #[inline(always)]
    pub fn centered(self, byte: u8) -> i16 {
        i16::from(byte ^ self.flip) - i16::from(self.zero_point)
    }
}

/// How the rows of the left side lie in the input.
pub enum Geometry {
    /// A convolution, depthwise or not. A dense layer is one with a single tap.
    Forward(Window),
    /// A transposed convolution, given by the window of the forward convolution that it transposes.
    Transposed(Window),
    /// One product for each pair. The left matrices have the shape `[rows, depth]`.
    Batched {
        rows: usize,
        depth: usize,
        pairs: Vec<MatrixPair>,
    },
}

/// The indices of the two matrices of one product in a batch.
#[derive(Clone, Copy)]
pub struct MatrixPair {
    pub left: usize,
    pub right: usize,
}

/// Receives whole rows of sums, with the position of the first sum in the result.
pub type Sink<'a> = &'a mut dyn FnMut(usize, &[i32]);

/// Packed integer weights.
pub enum IntegerMatrices {
    Shorts(Packed<i16>),
    Bytes {
        packed: Packed<u8>,
        column_sums: Vec<i32>,
    },
}

impl IntegerMatrices {
    /// `weights` holds centered values of up to 9 bits.
    pub fn new(weights: &[i16], sizes: MatrixSizes) -> Self {
        let isa = Isa::best();
        if isa.multiplies_bytes() && all_fit_i8(weights) {
            Self::bytes(isa, weights, sizes)
        } else {
            Self::shorts(isa, weights, sizes)
        }
    }

    pub(super) fn shorts(isa: Isa, weights: &[i16], sizes: MatrixSizes) -> Self {
        Self::Shorts(Packed::from_runs(isa, weights, sizes))
    }

    pub(super) fn bytes(isa: Isa, weights: &[i16], sizes: MatrixSizes) -> Self {
        let mut bytes = vec![0; weights.len()];
        map(weights, &mut bytes, |weight| weight as u8);
        let depth = sizes.depth();
        let mut column_sums = Vec::new();
        for column in 0..sizes.count * sizes.columns {
            column_sums.push(wrapping_sum(&weights[column * depth..][..depth]));
        }
        Self::Bytes {
            packed: Packed::from_runs(isa, &bytes, sizes),
            column_sums,
        }
    }

    /// Hands all sums of a layer to `sink`, in order. They wrap at 32 bits.
    pub fn multiply(
        &self,
        geometry: &Geometry,
        input: QuantizedBytes,
        output_channels: usize,
        memory: &Memory,
        sink: Sink,
    ) {
        let bytes = input.bytes;
        match self {
            Self::Shorts(packed) => {
                let product = Product {
                    weights: packed,
                    offsets: &[],
                    padding: 0,
                    load: &|range, out| map(&bytes[range], out, move |x| input.centered(x)),
                    input_len: bytes.len(),
                    output_channels,
                    memory,
                };
                product.run(geometry, sink);
            }
            Self::Bytes {
                packed,
                column_sums,
            } => {
                let flip = input.flip ^ LEFT_BYTE_FLIP;
                let zero_point = input.zero_point ^ LEFT_BYTE_FLIP;
                let offsets: Vec<_> = column_sums
                    .iter()
                    .map(|sum| sum.wrapping_mul(-left_byte(zero_point)))
                    .collect();
                let product = Product {
                    weights: packed,
                    offsets: &offsets,
                    padding: zero_point,
                    load: &|range, out| map(&bytes[range], out, move |x| x ^ flip),
                    input_len: bytes.len(),
                    output_channels,
                    memory,
                };
                product.run(geometry, sink);
            }
        }
    }
}

/// The loop has no early exit, so that it vectorizes.
fn all_fit_i8(values: &[i16]) -> bool {
    let excess = values.iter().map(|&x| x ^ i16::from(x as i8));
    vectorized(
        #[inline(always)]
        || excess.fold(0, |all, bits| all | bits) == 0,
    )
}

fn wrapping_sum(values: &[i16]) -> i32 {
    vectorized(
        #[inline(always)]
        || {
            values
                .iter()
                .fold(0i32, |sum, &x| sum.wrapping_add(x.into()))
        },
    )
}

/// The part of a product that is the same for both types of factor.
struct Product<'a, T> {
    weights: &'a Packed<T>,
    /// What the sums of each column of each matrix start from. If it is empty, they start from 0.
    offsets: &'a [i32],
    /// The factor that stands for a real zero.
    padding: T,
    /// Converts a range of the input to factors.
    load: &'a dyn Fn(Range<usize>, &mut [T]),
    input_len: usize,
    output_channels: usize,
    memory: &'a Memory,
}

impl<T: Factor<Sum = i32>> Product<'_, T> {
    fn run(&self, geometry: &Geometry, sink: Sink) {
        let len = match geometry {
            Geometry::Forward(window) => window.padded_len(),
            _ => self.input_len,
        };
        // The kernel reads the last run to the end of its 32-bit word.
        let input = &mut self.memory.lend::<T>(len + T::PER_WORD);
        match geometry {
            Geometry::Forward(window) => {
                window.pad(input, self.padding, &mut |line, out| (self.load)(line, out));
                self.forward(window, input, sink);
            }
            Geometry::Transposed(window) => {
                (self.load)(0..len, input);
                self.transposed(window, input, sink);
            }
            Geometry::Batched { rows, depth, pairs } => {
                (self.load)(0..len, input);
                self.batched(*rows, *depth, pairs, input, sink);
            }
        }
    }

    fn forward(&self, window: &Window, padded: &[T], sink: Sink) {
        let channels = self.output_channels;
        let pixels = window.output_pixels();
        let block = self.weights.block_rows();
        let groups = channels / self.weights.columns();
        let patches = Patches::new(window, groups);
        let sums = &mut self.memory.lend(block.min(pixels) * channels);
        for first in (0..pixels).step_by(block) {
            let sums = &mut sums[..block.min(pixels - first) * channels];
            let out = Output {
                bias: self.offsets,
                ..Output::plain(sums, channels)
            };
            patches.multiply(padded, self.weights, first, out);
            sink(first * channels, sums);
        }
    }

    fn transposed(&self, window: &Window, input: &[T], sink: Sink) {
        // The window is that of the forward convolution, so its input is the result here.
        let input_channels = self.input_len / window.output_pixels().max(1);
        let mut sums = vec![0; window.input_pixels() * self.output_channels];
        add_transposed(
            window,
            input,
            input_channels,
            self.weights,
            self.offsets,
            &mut sums,
        );
        sink(0, &sums);
    }

    fn batched(&self, rows: usize, depth: usize, pairs: &[MatrixPair], input: &[T], sink: Sink) {
        let columns = self.output_channels;
        let sums = &mut self.memory.lend(rows * columns);
        for (index, pair) in pairs.iter().enumerate() {
            let left = &input[pair.left * rows * depth..];
            let out = Output {
                bias: self.offsets.get(pair.right * columns..).unwrap_or_default(),
                ..Output::plain(sums, columns)
            };
            self.weights
                .multiply_dense(pair.right, left, rows, depth, out);
            sink(index * sums.len(), sums);
        }
    }
}
