//! Merges the options of a conversion with its recipe file.

use std::num::NonZeroUsize;
use std::path::Path;

use serde::Deserialize;
use tflc_converter::import::{ImportOptions, TfliteForm};
use tflc_quant::Recipe;

use crate::metadata::MetadataOptions;
use crate::options::validate_min_sqnr;
use crate::output::Guard;
use crate::{ConvertOptions, Data, Error, Mode, Model, Options, Result, arena, text};

/// What the options and the recipe file add up to.
#[derive(Default)]
pub struct Settings {
    /// All that the quantizer is told.
    pub recipe: Recipe,
    /// For the options that the quantizer also has, `recipe` holds the merged values.
    pub options: ConvertOptions,
    pub fuse_lstm: bool,
    /// The recipe's batch size. That of the model's options comes first.
    pub batch: Option<NonZeroUsize>,
    /// Present if metadata is to be written.
    pub metadata: Option<MetadataOptions>,
}

/// The keys of a recipe file that stand for model options.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct ModelKeys {
    fuse_lstm: bool,
    batch: Option<NonZeroUsize>,
}

/// A recipe's `metadata`, which is a table, or a switch like the flag.
#[derive(Deserialize)]
struct MetadataKey<T> {
    metadata: Option<T>,
}

impl Settings {
    pub fn new(options: &ConvertOptions) -> Result<Self> {
        let mut settings = match &options.recipe {
            Some(path) => Self::read(path)?,
            None => Self::default(),
        };
        settings.options = options.clone().or(settings.options);
        override_recipe(&mut settings.recipe, options);
        settings.metadata = MetadataOptions::merge(settings.metadata, options);

        validate_min_sqnr(settings.recipe.min_sqnr)?;
        let target = settings.recipe.target;
        arena::validate_flag("--pointer-bits", options.pointer_bits.is_some(), target)?;
        if options.write_recipe.is_some() && settings.recipe.mode != Some(Mode::Mixed) {
            return Err(Error::usage(
                "--write-recipe writes the choice of --quantize mixed",
            ));
        }
        Ok(settings)
    }

    fn read(path: &Path) -> Result<Self> {
        let text = text::read_file(path)?;
        let mut settings =
            Self::parse(&text).map_err(|cause| Error::usage(cause).about(path.display()))?;

        // Paths in a recipe are relative to its folder.
        let folder = path.parent().unwrap_or(path);
        let options = &mut settings.options;
        let mut paths = Vec::from_iter(options.ranges.iter_mut().chain(&mut options.dump_ir));
        paths.extend(
            settings
                .metadata
                .iter_mut()
                .flat_map(MetadataOptions::paths),
        );
        for relative in paths {
            *relative = folder.join(&relative);
        }
        Ok(settings)
    }

    fn parse(text: &str) -> Result<Self, tflc_quant::RecipeError> {
        let option_keys = ConvertOptions::recipe_keys();
        let mut own_keys: Vec<&str> = option_keys.iter().map(String::as_str).collect();
        own_keys.extend(["fuse-lstm", "batch", "metadata"]);

        let (recipe, options) = Recipe::parse_shared::<ConvertOptions>(text, &own_keys)?;
        let (_, model_keys) = Recipe::parse_shared::<ModelKeys>(text, &own_keys)?;
        let metadata = match Recipe::parse_shared::<MetadataKey<bool>>(text, &own_keys) {
            Ok((_, switch)) => (switch.metadata == Some(true)).then(MetadataOptions::default),
            Err(_) => {
                let (_, table) = Recipe::parse_shared::<MetadataKey<_>>(text, &own_keys)?;
                table.metadata
            }
        };
        Ok(Self {
            metadata,
            recipe,
            options,
            fuse_lstm: model_keys.fuse_lstm,
            batch: model_keys.batch,
        })
    }

    /// The model's own options, with those that the target and the recipe add.
    pub fn import_options(&self, model: &Model) -> ImportOptions {
        let has_mode = !matches!(self.recipe.mode, None | Some(Mode::None));
        let stays_float = !has_mode && self.recipe.rules.is_empty();
        ImportOptions {
            tflite_form: TfliteForm::Optimized {
                keep_float16: stays_float,
            },
            batch: model.options.batch.or(self.batch),
            target: self.recipe.target,
            fuse_lstm: self.fuse_lstm || model.options.fuse_lstm,
            allow_custom_ops: self.options.allow_custom_ops,
            allow_flex_ops: self.options.allow_flex_ops,
            ..model.options.clone()
        }
    }

    /// A guard that keeps outputs away from every file that the conversion reads.
    pub fn guard(&self, model: &Model, data: Option<&Data>) -> Guard {
        let mut inputs = model.files();
        if let Some(data) = data {
            inputs.extend(data.files());
        }
        inputs.extend(self.options.recipe.clone());
        inputs.extend(self.options.ranges.clone());
        if let Some(mut metadata) = self.metadata.clone() {
            inputs.extend(metadata.paths().into_iter().map(|path| path.clone()));
        }
        Guard::new(inputs)
    }
}

/// Passes the options that are set on to the quantizer.
fn override_recipe(recipe: &mut Recipe, options: &ConvertOptions) {
    recipe.mode = options.quantize.or(recipe.mode);
    recipe.effort = options.effort.unwrap_or(recipe.effort);
    recipe.min_sqnr = options.min_sqnr.or(recipe.min_sqnr);
    recipe.max_size = options.max_size.or(recipe.max_size);
    recipe.integer_only |= options.integer_only;
    recipe.target = options.target.unwrap_or(recipe.target);
    recipe.runtime_version = options.runtime_version.or(recipe.runtime_version);
    if let Some(input_type) = options.input_type.or(options.io_type) {
        recipe.input_type = input_type;
    }
    if let Some(output_type) = options.output_type.or(options.io_type) {
        recipe.output_type = output_type;
    }
}
