//! `tflite_convert`: a conversion with the options of TensorFlow's tool of that name.

mod quantization;

use std::path::{Path, PathBuf};

use crate::convert::{Converter, claim_files};
use crate::inspect::to_dot;
use crate::output::{Draft, Pending};
use crate::{ConvertOptions, Model, Monitor, Result, WrittenModel};

/// The options of TensorFlow's `tflite_convert`, apart from those that choose the model.
#[derive(Debug, Clone)]
pub struct TfliteConvertOptions {
    /// What the output file holds.
    pub output_format: OutputFormat,
    /// The type that real numbers are computed in.
    pub inference_type: InferenceType,
    /// The type of the model's inputs and outputs.
    pub inference_input_type: InferenceType,
    /// For each input, the integer that stands for 0: `real = (integer - mean) / std_dev`.
    pub mean_values: Vec<f64>,
    /// For each input, the reciprocal of its scale.
    pub std_dev_values: Vec<f64>,
    /// The lower end of the range of activations that have none from quantization-aware training.
    pub default_ranges_min: Option<f32>,
    /// The upper end of that range.
    pub default_ranges_max: Option<f32>,
    /// Asks for dynamic-range quantization, and overrides the inference types.
    pub post_training_quantize: bool,
    /// With `post_training_quantize`, stores the weights as float16 instead.
    pub quantize_to_float16: bool,
    /// Writes unknown operators as custom operators.
    pub allow_custom_ops: bool,
    /// Writes TensorFlow operators that have no builtin form as Flex operators.
    pub allow_flex_ops: bool,
    /// A folder for a drawing of the graph after each phase.
    pub dump_graphviz_dir: Option<PathBuf>,
    /// A folder for those drawings, and for the summary.
    pub conversion_summary_dir: Option<PathBuf>,
}

/// What the output file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[cfg_attr(feature = "clap", value(rename_all = "SCREAMING_SNAKE_CASE"))]
#[allow(missing_docs)]
pub enum OutputFormat {
    Tflite,
    GraphvizDot,
}

/// A type that real numbers are held in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[cfg_attr(feature = "clap", value(rename_all = "UPPER"))]
#[allow(missing_docs)]
pub enum InferenceType {
    Float,
    Int8,
    #[cfg_attr(feature = "clap", value(alias = "QUANTIZED_UINT8"))]
    Uint8,
}

/// Converts as TensorFlow's tool does. There is no summary if the output is a drawing.
pub fn tflite_convert(
    model: &Model,
    output: &Path,
    options: &TfliteConvertOptions,
    monitor: &dyn Monitor,
) -> Result<Pending<Option<WrittenModel>>> {
    let convert_options = ConvertOptions {
        allow_custom_ops: options.allow_custom_ops,
        allow_flex_ops: options.allow_flex_ops,
        ..ConvertOptions::default()
    };
    let mut drawing_folders = Vec::from_iter(&options.dump_graphviz_dir);
    drawing_folders.extend(&options.conversion_summary_dir);

    let mut converter = Converter::new(model, None, &convert_options, monitor)?;
    let files = claim_files(&[output.into()], &mut converter.guard, monitor)?;
    converter.pipeline.keep_modules = !drawing_folders.is_empty();
    let converted = converter.import().and_then(|mut module| {
        // What the options mean depends on the graph, so the recipe is chosen after the import.
        converter.settings.recipe = quantization::prepare(options, &mut module, monitor)?;
        converter.finish(module)
    });
    for folder in drawing_folders {
        converter.dump_phases(folder, "dot", to_dot)?;
    }
    let conversion = converted?;

    if options.output_format == OutputFormat::GraphvizDot {
        let drawing = Draft::of_text(output, &to_dot(&conversion.module))?;
        return Ok(Pending::new(None, vec![drawing]));
    }
    let (written, mut drafts) = conversion.into_drafts(&files)?;
    if let Some(folder) = &options.conversion_summary_dir {
        let path = folder.join("summary.txt");
        converter.guard.claim(&path)?;
        drafts.push(Draft::of_text(&path, &written.to_string())?);
    }
    Ok(Pending::new(Some(written), drafts))
}
