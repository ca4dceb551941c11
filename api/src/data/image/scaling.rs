//! Chooses what an image's pixels become: `(pixel - mean) / std`, from the flags or from the model.
//!
//! Pixels in the wrong range ruin a model's answers. No comparison shows that, because the
//! reference gets the same wrong input. So there is no default.

use tflc_ir::tflite::metadata::{Normalization, input_normalization};
use tflc_ir::{DType, Module};

use super::preprocessing;
use crate::model::entry_graph;
use crate::{DataOptions, Error, Model, Monitor, Result, text};

const WHITE: f32 = 255.0;
/// No 8-bit pixel is divided by this much, but a 12-bit or a 16-bit one is.
const STD_OF_DEEP_PIXELS: f32 = 1000.0;

const USUAL_CHOICES: [&str; 5] = [
    "--mean 127.5 --std 127.5 gives -1 to 1, as MobileNet, Inception and ResNet V2 take",
    "--mean 0 --std 255 gives 0 to 1",
    "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375 is ImageNet's normalization, as in \
     torchvision",
    "--mean 103.939,116.779,123.68 --std 1 --channel-order bgr is Caffe's, as in VGG and Keras's \
     ResNet50",
    "--mean 0 --std 1 leaves pixels from 0 to 255",
];

#[derive(Debug, Clone, PartialEq)]
pub enum Scaling {
    /// An integer input takes the pixels as integers. An image with more levels is scaled to `max`.
    Integers { max: f32 },
    /// `(pixel - mean) / std`, after scaling the image so that a white pixel is `white`.
    ///
    /// A list has one value for each channel, or one for all. An empty list has no effect.
    Normalized {
        white: f32,
        mean: Vec<f32>,
        std: Vec<f32>,
    },
}

impl Scaling {
    /// The scaling for the one input of `module`, which is `model` after loading.
    pub fn choose(
        options: &DataOptions,
        module: &Module,
        model: &Model,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        if !options.has_pixel_scaling() {
            return Self::from_model(module, model, monitor);
        }
        if options.pixel_max.is_none() {
            check_units(&options.mean, &options.std)?;
        }
        let scaling = Self::Normalized {
            white: options.pixel_max.unwrap_or(WHITE),
            mean: options.mean.clone(),
            std: options.std.clone(),
        };
        let keeps_pixels =
            scaling.apply(0.0, WHITE, 0) == 0.0 && scaling.apply(WHITE, WHITE, 0) == WHITE;
        if !keeps_pixels && preprocessing::normalizes_pixels(model, module) {
            monitor.warn(
                "the model begins by normalizing pixels from 0 to 255, and --mean and --std do it \
                 once more",
            );
        }
        Ok(scaling)
    }

    fn from_model(module: &Module, model: &Model, monitor: &dyn Monitor) -> Result<Self> {
        let graph = entry_graph(module);
        let input = &graph.inputs()[0];
        match graph.dtype(input.value) {
            DType::U8 | DType::I32 | DType::I64 => return Ok(Self::Integers { max: WHITE }),
            DType::U16 => {
                let max = u16::MAX.into();
                return Ok(Self::Integers { max });
            }
            _ => {}
        }
        if let Some(stated) = input_normalization(module) {
            let reason = "the model's metadata says so";
            return Ok(Self::inferred(stated, reason, monitor));
        }
        if preprocessing::normalizes_pixels(model, module) {
            let reason = "the model normalizes pixels itself";
            return Ok(Self::inferred(Normalization::unchanged(), reason, monitor));
        }
        if let Some(usual) = preprocessing::scaling_of_quantized_input(graph, input.value) {
            let reason = "the input is quantized to that range";
            return Ok(Self::inferred(usual, reason, monitor));
        }

        let name = text::quote(&input.name);
        let cause =
            format!("the model does not say what range of pixels its input {name} was trained on");
        let mut error = Error::usage(cause);
        error = error.help("give --mean and --std, and it gets (pixel - mean) / std");
        for choice in USUAL_CHOICES {
            error = error.help(choice);
        }
        Err(error)
    }

    /// Takes a normalization that the model has revealed, and tells the user why.
    fn inferred(normalization: Normalization, reason: &str, monitor: &dyn Monitor) -> Self {
        let Normalization { mean, std } = normalization;
        monitor.note(&format!(
            "images get --mean {} --std {}, because {reason}",
            text::comma_separated(&mean),
            text::comma_separated(&std)
        ));
        Self::Normalized {
            white: WHITE,
            mean,
            std,
        }
    }

    /// Checks that the values are usable for an input with this many channels.
    pub fn validate(&self, channels: usize) -> Result<()> {
        let Self::Normalized { white, mean, std } = self else {
            return Ok(());
        };
        for (flag, values) in [("--mean", mean), ("--std", std)] {
            let count = values.len();
            if count > 1 && count != channels {
                let channels = text::count(channels, "channel");
                return Err(Error::usage(format!(
                    "{flag} has {count} values, but the input has {channels}"
                )));
            }
        }
        if !mean.iter().all(|mean| mean.is_finite()) || !std.iter().all(|std| std.is_normal()) {
            return Err(Error::usage(
                "--mean and --std must be finite, and --std must not be 0",
            ));
        }
        if !(white.is_normal() && *white > 0.0) {
            return Err(Error::usage(
                "--pixel-max must be a positive number, such as 1, 255 or 65535",
            ));
        }
        Ok(())
    }

    /// The same scaling for pixels from 0 to 255, with lists of one length. Integers have none.
    pub fn to_normalization(&self) -> Option<Normalization> {
        let Self::Normalized { white, mean, std } = self.clone() else {
            return None;
        };
        let given = Normalization { mean, std };
        let mut channels = given.mean.len().max(given.std.len());
        if given.is_uniform() {
            channels = 1;
        }
        let mut normalization = Normalization {
            mean: Vec::new(),
            std: Vec::new(),
        };
        for channel in 0..channels {
            let (mean, std) = given.of_channel(channel);
            normalization.mean.push(mean * (WHITE / white));
            normalization.std.push(std * (WHITE / white));
        }
        Some(normalization)
    }

    /// The input's value for one channel of a pixel, from an image in which white is `image_white`.
    pub fn apply(&self, pixel: f32, image_white: f32, channel: usize) -> f32 {
        match self {
            Self::Integers { max } => {
                let levels_per_integer = image_white / max.min(image_white);
                (pixel / levels_per_integer).round()
            }
            Self::Normalized { white, mean, std } => {
                let mean = mean.get(channel).or(mean.first()).unwrap_or(&0.0);
                let std = std.get(channel).or(std.first()).unwrap_or(&1.0);
                (pixel / (image_white / white) - mean) / std
            }
        }
    }
}

/// Refuses values that were meant for pixels of another range than 0 to 255.
fn check_units(mean: &[f32], std: &[f32]) -> Result<()> {
    const KEEP_VALUES: &str = "add --pixel-max 255 if the values are meant as they are";
    let has_small_mean = mean.iter().any(is_fraction) && mean.iter().all(|mean| mean.abs() <= 1.0);
    if has_small_mean || std.iter().any(is_fraction) {
        let cause = "these --mean and --std suit pixels from 0 to 1, as in PyTorch, but pixels \
                     run from 0 to 255 here";
        return Err(Error::usage(cause)
            .help("add --pixel-max 1 to scale pixels to that range first, or multiply both by 255")
            .help(KEEP_VALUES));
    }
    if mean.iter().any(|&mean| mean > WHITE) || std.iter().any(|&std| std >= STD_OF_DEEP_PIXELS) {
        let cause = "these --mean and --std suit 16-bit pixels, but pixels of every depth run \
                     from 0 to 255 here";
        return Err(Error::usage(cause)
            .help("add --pixel-max 65535 to keep the values of a 16-bit image")
            .help(KEEP_VALUES));
    }
    Ok(())
}

fn is_fraction(value: &f32) -> bool {
    *value != 0.0 && value.abs() < 1.0
}
