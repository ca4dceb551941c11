//! From an image file to a sample for one input.

use std::path::Path;

use tflc_ir::{DType, Tensor};

use super::layout::Wanted;
use super::picture::Picture;
use super::{ChannelOrder, DataOptions, Resize};
use crate::{Error, Result};

/// How an input lays out an image.
#[derive(Debug, Clone, Copy)]
pub struct ImageLayout {
    has_batch: bool,
    height: Option<usize>,
    width: Option<usize>,
    channels: usize,
    channel_axis: ChannelAxis,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum ChannelAxis {
    Last,
    First,
    Absent,
}

impl ImageLayout {
    pub fn of(wanted: &Wanted) -> Option<Self> {
        let (has_batch, height, width, channels, channel_axis) = match *wanted {
            [None | Some(1), height, width, channels @ (None | Some(1 | 3 | 4))] => {
                (true, height, width, channels.unwrap_or(3), ChannelAxis::Last)
            }
            [None | Some(1), Some(channels @ (1 | 3 | 4)), height, width] => {
                (true, height, width, channels, ChannelAxis::First)
            }
            [height, width, Some(channels @ (1 | 3 | 4))] => (false, height, width, channels, ChannelAxis::Last),
            [None | Some(1), height, width] => (true, height, width, 1, ChannelAxis::Absent),
            [Some(channels @ (3 | 4)), height, width] => (false, height, width, channels, ChannelAxis::First),
            _ => return None,
        };
        (!wanted.contains(&Some(0))).then_some(Self { has_batch, height, width, channels, channel_axis })
    }

    pub fn check(&self, options: &DataOptions) -> Result<()> {
        for (flag, values) in [("--mean", &options.mean), ("--std", &options.std)] {
            if values.len() > 1 && values.len() != self.channels {
                let channels = crate::text::count(self.channels, "channel");
                return Err(Error::usage(format_args!(
                    "{flag} has {} values, but the input has {channels}",
                    values.len()
                )));
            }
        }
        let is_usable =
            options.mean.iter().all(|mean| mean.is_finite()) && options.std.iter().all(|std| std.is_normal());
        if is_usable { Ok(()) } else { Err(Error::usage("--mean and --std must be finite, and --std must not be 0")) }
    }

    /// Gives `(pixel - mean) / std`, or the plain bytes to a uint8 input when neither is set.
    pub fn load(&self, path: &Path, options: &DataOptions, input: DType) -> Result<Tensor> {
        let file = std::fs::read(path).map_err(|cause| Error::new(crate::ErrorKind::Io, cause))?;
        let mut picture = Picture::decode(&file)?;
        let (width, height) = (self.width.unwrap_or(picture.width), self.height.unwrap_or(picture.height));
        if options.resize == Some(Resize::Crop) {
            picture = picture.cropped(width, height);
        }
        let pixels = picture.resized(width, height)?.pixels;

        let is_bgr = options.channel_order == Some(ChannelOrder::Bgr);
        let byte = |index: usize| {
            let (pixel, channel) = match self.channel_axis {
                ChannelAxis::First => (pixels[index % pixels.len()], index / pixels.len()),
                _ => (pixels[index / self.channels], index % self.channels),
            };
            let (r, g, b) = (pixel.r, pixel.g, pixel.b);
            let byte = match self.channels {
                1 => (0.299 * f32::from(r) + 0.587 * f32::from(g) + 0.114 * f32::from(b)).round() as u8,
                _ if is_bgr => [b, g, r, pixel.a][channel],
                _ => [r, g, b, pixel.a][channel],
            };
            (byte, channel)
        };
        let bytes = (0..pixels.len() * self.channels).map(byte);
        let shape = self.shape(height, width);
        let tensor = if input == DType::U8 && !options.normalizes() {
            Tensor::from_vec(&shape, bytes.map(|(byte, _)| byte).collect())
        } else {
            let of = |values: &[f32], channel: usize| values.get(channel).or(values.first()).copied();
            let normalized = |(byte, channel)| {
                (f32::from(byte) - of(&options.mean, channel).unwrap_or(0.0)) / of(&options.std, channel).unwrap_or(1.0)
            };
            Tensor::from_vec(&shape, bytes.map(normalized).collect())
        };
        tensor.map_err(Error::data)
    }

    fn shape(&self, height: usize, width: usize) -> Vec<usize> {
        let shape = match self.channel_axis {
            ChannelAxis::Last => vec![1, height, width, self.channels],
            ChannelAxis::First => vec![1, self.channels, height, width],
            ChannelAxis::Absent => vec![1, height, width],
        };
        shape[usize::from(!self.has_batch)..].to_vec()
    }
}
