//! From an image file to a sample for one input: decode, crop, resize, and scale the pixels.

mod decode;
mod picture;
mod preprocessing;
mod scaling;

use std::path::Path;

use picture::{Picture, Pixel};
pub use scaling::Scaling;
use tflc_analysis::describe::TensorType;
use tflc_ir::{DType, Tensor, Type};

use super::layout::InputShape;
use super::{ChannelOrder, DataOptions, Resize};
use crate::{Error, Result};

/// How an input lays out an image. A dynamic height or width takes the size of each image.
#[derive(Debug, Clone, Copy)]
pub struct ImageLayout {
    has_batch: bool,
    height: Option<usize>,
    width: Option<usize>,
    /// 1 for grey, 3 for RGB and 4 for RGBA.
    pub channels: usize,
    channel_axis: ChannelAxis,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum ChannelAxis {
    Last,
    First,
    Absent,
}

impl ImageLayout {
    /// Finds the layout from the input's shape. Where two would match, channels come last.
    pub fn of(input: &InputShape) -> Option<Self> {
        if input.contains(&Some(0)) {
            return None;
        }
        let mut layout = match *input {
            // NHWC and NCHW.
            [
                None | Some(1),
                height,
                width,
                channels @ (None | Some(1 | 3 | 4)),
            ] => Self::batched(height, width, channels.unwrap_or(3), ChannelAxis::Last),
            [None | Some(1), Some(channels @ (1 | 3 | 4)), height, width] => {
                Self::batched(height, width, channels, ChannelAxis::First)
            }
            // HWC, NHW and CHW.
            [height, width, Some(channels @ (1 | 3 | 4))] => {
                Self::batched(height, width, channels, ChannelAxis::Last)
            }
            [None | Some(1), height, width] => Self::batched(height, width, 1, ChannelAxis::Absent),
            [Some(channels @ (3 | 4)), height, width] => {
                Self::batched(height, width, channels, ChannelAxis::First)
            }
            _ => return None,
        };
        if input.len() == 3 && layout.channel_axis != ChannelAxis::Absent {
            layout.has_batch = false;
        }
        Some(layout)
    }

    pub fn of_type(ty: &Type) -> Option<Self> {
        Self::of(&TensorType::of(ty).shape?)
    }

    pub fn is_nhwc(&self) -> bool {
        self.has_batch && self.channel_axis == ChannelAxis::Last
    }

    pub fn has_channels_first(&self) -> bool {
        self.channel_axis == ChannelAxis::First
    }

    fn batched(
        height: Option<usize>,
        width: Option<usize>,
        channels: usize,
        channel_axis: ChannelAxis,
    ) -> Self {
        Self {
            has_batch: true,
            height,
            width,
            channels,
            channel_axis,
        }
    }

    pub fn load(
        &self,
        path: &Path,
        options: &DataOptions,
        scaling: &Scaling,
        input_type: DType,
    ) -> Result<Tensor> {
        let file = std::fs::read(path).map_err(Error::io)?;
        let mut picture = decode::decode(&file)?;
        let width = self.width.unwrap_or(picture.width);
        let height = self.height.unwrap_or(picture.height);
        if options.resize == Some(Resize::Crop) {
            picture = picture.cropped(width, height);
        }
        let picture = picture.resized(width, height)?;

        let order = options.channel_order.unwrap_or(ChannelOrder::Rgb);
        let values = self.scaled_values(&picture, order, scaling);
        let shape = self.shape(height, width);
        // A quantized input takes integers of its own type as they are, but would quantize floats.
        let tensor = if matches!(scaling, Scaling::Integers { .. }) && input_type == DType::U8 {
            Tensor::from_vec(&shape, values.iter().map(|&value| value as u8).collect())
        } else {
            Tensor::from_vec(&shape, values)
        };
        tensor.map_err(Error::data)
    }

    /// The elements of the sample, in row-major order.
    fn scaled_values(&self, picture: &Picture, order: ChannelOrder, scaling: &Scaling) -> Vec<f32> {
        let pixel_count = picture.pixels.len();
        let mut values = vec![0.0; pixel_count * self.channels];
        for (position, &pixel) in picture.pixels.iter().enumerate() {
            for channel in 0..self.channels {
                let index = match self.channel_axis {
                    ChannelAxis::First => channel * pixel_count + position,
                    ChannelAxis::Last | ChannelAxis::Absent => position * self.channels + channel,
                };
                let level = self.level(pixel, channel, order);
                values[index] = scaling.apply(level, picture.white.into(), channel);
            }
        }
        values
    }

    /// The brightness of a pixel in one of the input's channels.
    fn level(&self, pixel: Pixel, channel: usize, order: ChannelOrder) -> f32 {
        let [r, g, b, a] = [pixel.r, pixel.g, pixel.b, pixel.a].map(f32::from);
        if self.channels == 1 {
            // These are the luma weights of ITU-R BT.601.
            return (0.299 * r + 0.587 * g + 0.114 * b).round();
        }
        match order {
            ChannelOrder::Rgb => [r, g, b, a][channel],
            ChannelOrder::Bgr => [b, g, r, a][channel],
        }
    }

    fn shape(&self, height: usize, width: usize) -> Vec<usize> {
        let mut shape = match self.channel_axis {
            ChannelAxis::Last => vec![height, width, self.channels],
            ChannelAxis::First => vec![self.channels, height, width],
            ChannelAxis::Absent => vec![height, width],
        };
        if self.has_batch {
            shape.insert(0, 1);
        }
        shape
    }
}
