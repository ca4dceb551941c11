//! How samples are chosen, and how images are prepared.

use crate::options::options;

options! {
    /// How samples are taken from files.
    #[command(next_help_heading = "Data")]
    pub struct DataOptions {
        /// Use only N samples, spread over the whole set
        #[arg(long, value_name = "N")]
        pub max_samples: Option<usize>,
        /// Subtracted from an image's pixels (0 to 255): one value, or one for each channel of the
        /// input
        #[arg(long, value_name = "M,..", value_delimiter = ',', allow_hyphen_values = true)]
        pub mean: Vec<f32>,
        /// Divides an image's pixels after that: one value, or one for each channel of the input
        #[arg(long, value_name = "S,..", value_delimiter = ',')]
        pub std: Vec<f32>,
        /// The value of a white pixel before --mean and --std, such as 1 for PyTorch's values
        /// (default: 255)
        #[arg(long, value_name = "VALUE")]
        pub pixel_max: Option<f32>,
        /// The order of colours that the model expects (default: rgb)
        #[arg(long, value_name = "ORDER")]
        pub channel_order: Option<ChannelOrder>,
        /// How an image gets the input's size (default: stretch)
        #[arg(long, value_name = "HOW")]
        pub resize: Option<Resize>,
    }
}

/// The order of an image's colours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum ChannelOrder {
    Rgb,
    Bgr,
}

/// How an image gets the input's size.
///
/// `Stretch` keeps all of it, and `Crop` its largest centred part of the input's proportions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[allow(missing_docs)]
pub enum Resize {
    Stretch,
    Crop,
}

impl DataOptions {
    pub(crate) fn has_pixel_scaling(&self) -> bool {
        !self.mean.is_empty() || !self.std.is_empty() || self.pixel_max.is_some()
    }

    /// These options for a model that takes RGB pixels as they are.
    pub(super) fn for_plain_pixels(&self) -> Self {
        Self {
            mean: vec![0.0],
            std: vec![1.0],
            pixel_max: None,
            channel_order: None,
            ..self.clone()
        }
    }

    pub(super) fn has_image_options(&self) -> bool {
        self.has_pixel_scaling() || self.channel_order.is_some() || self.resize.is_some()
    }
}
