//! The `[metadata]` table of a recipe, and the flags that override its keys.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use crate::{ChannelOrder, ConvertOptions, DataOptions};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct MetadataOptions {
    pub(super) name: Option<String>,
    pub(super) description: Option<String>,
    pub(super) version: Option<String>,
    pub(super) author: Option<String>,
    #[serde(alias = "licence")]
    pub(super) license: Option<String>,
    /// Further files to pack, such as a model card.
    pub(super) files: Vec<PathBuf>,

    #[serde(deserialize_with = "one_or_more_numbers")]
    mean: Vec<f32>,
    #[serde(deserialize_with = "one_or_more_numbers")]
    std: Vec<f32>,
    pixel_max: Option<f32>,
    channel_order: Option<ChannelOrder>,
    pub fold_normalization: bool,
    pub(super) sample_rate: Option<NonZeroU32>,
    pub(super) audio_channels: Option<NonZeroU32>,
    pub(super) vocabulary: Option<PathBuf>,
    /// The regular expression at which text is split into the vocabulary's words.
    pub(super) delimiters: Option<String>,

    pub(super) class_names: Option<PathBuf>,
    pub(super) activation: Option<Activation>,
    pub(super) detector: Option<DetectorOptions>,
    /// These two are keyed by the names of the model's tensors.
    pub(super) inputs: BTreeMap<String, InputOptions>,
    pub(super) outputs: BTreeMap<String, OutputOptions>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InputOptions {
    pub name: Option<String>,
    pub description: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct OutputOptions {
    pub name: Option<String>,
    pub description: Option<String>,
    pub class_names: Option<PathBuf>,
    pub min_score: Option<f32>,
}

/// What an application applies to a segmenter's output.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activation {
    None,
    Sigmoid,
    Softmax,
}

/// Which output of a detector holds what, and how its boxes are written.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct DetectorOptions {
    pub boxes: String,
    pub scores: String,

    // These are for a model that does its own non-maximum suppression.
    pub classes: Option<String>,
    pub count: Option<String>,
    pub box_order: Option<BoxOrder>,
    pub box_units: Option<BoxUnits>,

    // These are for a model that gives a box and scores for each anchor.
    pub anchors: Option<PathBuf>,
    /// The divisors of a box's y, x, height and width.
    pub box_scales: Option<[f32; 4]>,
    pub exponential_sizes: Option<bool>,
    pub sigmoid: Option<bool>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BoxOrder {
    /// Top, left, bottom, right, as in TensorFlow.
    Yxyx,
    /// Left, top, right, bottom, as in torchvision.
    Xyxy,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BoxUnits {
    Ratio,
    Pixel,
}

impl MetadataOptions {
    /// The recipe's table under the flags. Gives `None` if neither asks for metadata.
    pub fn merge(table: Option<Self>, flags: &ConvertOptions) -> Option<Self> {
        let has_flag = flags.metadata
            || flags.fold_normalization
            || flags.class_names.is_some()
            || flags.vocabulary.is_some();
        if table.is_none() && !has_flag {
            return None;
        }
        let mut options = table.unwrap_or_default();
        options.fold_normalization |= flags.fold_normalization;
        options.class_names = flags.class_names.clone().or(options.class_names);
        options.vocabulary = flags.vocabulary.clone().or(options.vocabulary);
        options.take_image_flags(&flags.image_options);
        Some(options)
    }

    /// Lets `--mean`, `--std`, `--pixel-max` and `--channel-order` win over the recipe.
    pub fn take_image_flags(&mut self, flags: &DataOptions) {
        // The three numbers only make sense together.
        if flags.has_pixel_scaling() {
            self.mean.clone_from(&flags.mean);
            self.std.clone_from(&flags.std);
            self.pixel_max = flags.pixel_max;
        }
        self.channel_order = flags.channel_order.or(self.channel_order);
    }

    /// How the source model takes its images, as far as the user has said.
    pub(super) fn image_options(&self) -> DataOptions {
        DataOptions {
            mean: self.mean.clone(),
            std: self.std.clone(),
            pixel_max: self.pixel_max,
            channel_order: self.channel_order,
            ..DataOptions::default()
        }
    }

    /// The paths of all the files that the options name.
    pub fn paths(&mut self) -> Vec<&mut PathBuf> {
        let mut paths = Vec::from_iter(&mut self.files);
        paths.extend(&mut self.class_names);
        paths.extend(&mut self.vocabulary);
        for output in self.outputs.values_mut() {
            paths.extend(&mut output.class_names);
        }
        if let Some(detector) = &mut self.detector {
            paths.extend(&mut detector.anchors);
        }
        paths
    }
}

fn one_or_more_numbers<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<f32>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a number, or a list of numbers")]
    enum Numbers {
        One(f32),
        More(Vec<f32>),
    }
    Ok(match Numbers::deserialize(input)? {
        Numbers::One(number) => vec![number],
        Numbers::More(numbers) => numbers,
    })
}
