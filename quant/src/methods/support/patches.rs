//! Draws a stratified sample of the input patches that a layer reads, and gathers them into
//! matrices `[patches, taps * channels]`.

use std::borrow::Cow;

use fastrand::Rng;
use tflc_ir::Tensor;
use tflc_ir::op::{Conv, Padding};

use super::geometry::{Block, Geometry};
use super::matrix::Matrix;

/// The positions of some patches, spread evenly over a layer's inputs for several samples.
pub struct PatchSample {
    geometry: Geometry,
    /// For each patch, the sample that it lies in.
    samples: Vec<usize>,
    /// For each patch, the pixel under each tap, or `None` in the padding.
    pixels: Vec<Option<usize>>,
}

impl PatchSample {
    pub fn new(geometry: Geometry, inputs: &[Tensor], max_patches: usize) -> Self {
        Self::drawn(geometry, inputs, max_patches, &mut Rng::with_seed(0))
    }

    /// As [`new`](Self::new), for a caller that needs other positions each time.
    pub fn drawn(
        geometry: Geometry,
        inputs: &[Tensor],
        max_patches: usize,
        random: &mut Rng,
    ) -> Self {
        let mut samples = Vec::new();
        let mut pixels = Vec::new();
        for (sample, input) in inputs.iter().enumerate() {
            let windows = Windows::new(&geometry, input.shape());
            let count = windows.count();
            let wanted = count.min(max_patches.div_ceil(inputs.len()));
            for stratum in 0..wanted {
                let start = stratum * count / wanted;
                let end = (stratum + 1) * count / wanted;
                let patch = random.u64(start as u64..end as u64);
                samples.push(sample);
                windows.append_pixels(patch as usize, &mut pixels);
            }
        }
        Self {
            geometry,
            samples,
            pixels,
        }
    }

    pub fn len(&self) -> usize {
        self.samples.len()
    }

    /// One matrix of the patches for each block, from the layer's input for each sample.
    ///
    /// Narrow blocks should be gathered together, so that each cache line is fetched once.
    pub fn gather(&self, inputs: &[Cow<[f32]>], blocks: &[Block]) -> Vec<Matrix> {
        let taps = self.geometry.taps();
        let channels = self.geometry.input_channels;
        let mut matrices: Vec<Matrix> = blocks
            .iter()
            .map(|block| Matrix::zeros(self.len(), taps * block.inputs.len()))
            .collect();
        let padding = vec![0.0; channels];
        let mut under_taps: Vec<&[f32]> = Vec::with_capacity(taps);
        for (patch, pixels) in self.pixels.chunks(taps).enumerate() {
            let input = &inputs[self.samples[patch]];
            under_taps.clear();
            under_taps.extend(pixels.iter().map(|pixel| match pixel {
                Some(pixel) => &input[pixel * channels..],
                None => &padding[..],
            }));
            for (block, matrix) in blocks.iter().zip(&mut matrices) {
                copy_channels(&under_taps, block, matrix.row_mut(patch));
            }
        }
        matrices
    }
}

#[inline]
fn copy_channels(under_taps: &[&[f32]], block: &Block, row: &mut [f32]) {
    // A depthwise block has one channel, for which a call to copy a slice would be slow.
    if block.inputs.len() == 1 {
        for (element, pixel) in row.iter_mut().zip(under_taps) {
            *element = pixel[block.inputs.start];
        }
    } else {
        for (elements, pixel) in row.chunks_exact_mut(block.inputs.len()).zip(under_taps) {
            elements.copy_from_slice(&pixel[block.inputs.clone()]);
        }
    }
}

/// Where the taps of each patch lie in one input.
struct Windows {
    batch: usize,
    vertical: Axis,
    horizontal: Axis,
}

/// How a kernel slides along one axis of an image.
struct Axis {
    taps: usize,
    stride: usize,
    dilation: usize,
    padding_before: usize,
    input_size: usize,
    output_size: usize,
    is_transposed: bool,
}

impl Windows {
    fn new(geometry: &Geometry, shape: &[usize]) -> Self {
        if let Some(conv) = geometry.conv
            && let &[batch, height, width, _] = shape
        {
            return Self {
                batch,
                vertical: Axis::new(geometry, conv, 0, height),
                horizontal: Axis::new(geometry, conv, 1, width),
            };
        }
        // Each row of a dense layer's input is an image of one pixel.
        let conv = Conv::new(Padding::Valid, [1, 1]);
        Self {
            batch: shape.iter().product::<usize>() / geometry.input_channels,
            vertical: Axis::new(geometry, conv, 0, 1),
            horizontal: Axis::new(geometry, conv, 1, 1),
        }
    }

    fn count(&self) -> usize {
        self.batch * self.vertical.output_size * self.horizontal.output_size
    }

    /// Appends the input pixel under each tap of a patch, or `None` in the padding.
    fn append_pixels(&self, patch: usize, pixels: &mut Vec<Option<usize>>) {
        let Self {
            vertical,
            horizontal,
            ..
        } = self;
        let output_x = patch % horizontal.output_size;
        let line = patch / horizontal.output_size;
        let output_y = line % vertical.output_size;
        let image = line / vertical.output_size;
        for tap_y in 0..vertical.taps {
            for tap_x in 0..horizontal.taps {
                let y = vertical.input_position(output_y, tap_y);
                let x = horizontal.input_position(output_x, tap_x);
                pixels.push(
                    y.zip(x).map(|(y, x)| {
                        (image * vertical.input_size + y) * horizontal.input_size + x
                    }),
                );
            }
        }
    }
}

impl Axis {
    fn new(geometry: &Geometry, conv: Conv, axis: usize, input_size: usize) -> Self {
        let taps = geometry.kernel[axis];
        let stride = conv.stride[axis];
        let dilation = conv.dilation[axis];
        let span = Padding::span(taps, dilation);
        let output_size = match (geometry.is_transposed, conv.padding) {
            (false, padding) => padding.output_size(input_size, span, stride),
            (true, Padding::Same) => input_size * stride,
            (true, Padding::Valid) => (input_size * stride + span).saturating_sub(stride),
        };
        let padded_size = if geometry.is_transposed {
            output_size
        } else {
            input_size
        };
        Self {
            taps,
            stride,
            dilation,
            padding_before: conv.padding.amounts(padded_size, span, stride)[0],
            input_size,
            output_size,
            is_transposed: geometry.is_transposed,
        }
    }

    fn input_position(&self, output: usize, tap: usize) -> Option<usize> {
        if self.is_transposed {
            // Each input adds to the outputs from `input * stride - padding` on.
            let offset = (output + self.padding_before).checked_sub(tap * self.dilation)?;
            let position = offset / self.stride;
            let is_hit = offset.is_multiple_of(self.stride) && position < self.input_size;
            return is_hit.then_some(position);
        }
        let padded = output * self.stride + tap * self.dilation;
        padded
            .checked_sub(self.padding_before)
            .filter(|&position| position < self.input_size)
    }
}

#[cfg(test)]
mod tests {
    use tflc_ir::Op;

    use super::*;
    use crate::methods::support::matrix::product;

    #[test]
    fn the_patches_of_a_transposed_convolution_give_its_result() {
        for (padding, size) in [(Padding::Same, 6), (Padding::Valid, 8)] {
            let conv = Conv::new(padding, [2, 2]);
            let geometry = Geometry {
                conv: Some(conv),
                kernel: [4, 4],
                is_transposed: true,
                ..Geometry::dense(2, 1)
            };
            let input = Tensor::from_vec(&[1, 3, 3, 2], Matrix::random(9, 2, 1).data).unwrap();
            let weights = Matrix::random(32, 1, 2);
            let filter = Tensor::from_vec(&[1, 4, 4, 2], weights.data.clone()).unwrap();
            let shape = Tensor::vector(vec![1, size, size, 1]);
            let operands = [Some(&shape), Some(&filter), Some(&input)];
            let expected = tflc_runtime::evaluate(&Op::TransposeConv(conv), &operands).unwrap();
            let expected = expected[0].values::<f32>().unwrap();

            let all = PatchSample::new(geometry, std::slice::from_ref(&input), usize::MAX);
            let patches = all.gather(&[input.values().unwrap()], &geometry.blocks(32));
            let actual = product(patches[0].view(), weights.view()).data;
            assert_eq!(actual.len(), expected.len());
            for (actual, expected) in actual.iter().zip(expected.iter()) {
                assert!((actual - expected).abs() < 1e-5);
            }
        }
    }
}
