//! The flags of TensorFlow's `tflite_convert`, spelt and parsed as that tool does.

use std::path::PathBuf;

use clap::{ArgGroup, ValueEnum};
use tflc_api::tflite_convert::{InferenceType, OutputFormat};

const EXAMPLES: &str = "\
Examples:
  tflc tflite_convert --saved_model_dir=saved_model --output_file=model.tflite
  tflc tflite_convert --graph_def_file=qat.pb --output_file=model.tflite --input_arrays=image \\
      --output_arrays=logits --inference_type=UINT8 --mean_values=128 --std_dev_values=127";

const WITHOUT_EFFECT: &str = "Accepted, and without effect";

/// Convert with the flags of TensorFlow's tflite_convert
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, rename_all = "snake_case")]
// Like Python's argparse, this takes any prefix of a flag, and the last of a repeated flag.
#[command(infer_long_args = true, args_override_self = true)]
#[command(group = ArgGroup::new("source").required(true))]
#[group(skip)]
pub struct Args {
    /// The file to write
    #[arg(long, value_name = "FILE")]
    pub output_file: PathBuf,
    /// A frozen GraphDef, binary or text
    #[arg(long, value_name = "FILE", group = "source")]
    pub graph_def_file: Option<PathBuf>,
    /// A SavedModel
    #[arg(long, value_name = "DIR", group = "source")]
    pub saved_model_dir: Option<PathBuf>,
    /// A Keras model, as .h5 or .keras
    #[arg(long, value_name = "FILE", group = "source")]
    pub keras_model_file: Option<PathBuf>,
    /// The tags of the SavedModel's MetaGraph (default: serve)
    #[arg(long, value_name = "A,B")]
    pub saved_model_tag_set: Option<String>,
    /// The signatures to convert (default: all, or with --enable_v1_converter, serving_default)
    #[arg(long, value_name = "A,B")]
    pub saved_model_signature_key: Option<String>,
    /// Convert only one signature by default. The flags of both converters are taken with or
    /// without this
    #[arg(long)]
    pub enable_v1_converter: bool,
    /// The inputs
    #[arg(long, value_name = "A,B")]
    pub input_arrays: Option<String>,
    /// The shapes of --input_arrays, as in 1,224,224,3:1,10
    #[arg(long, value_name = "SHAPES", allow_hyphen_values = true)]
    #[arg(requires = "input_arrays")]
    pub input_shapes: Option<String>,
    /// The outputs
    #[arg(long, value_name = "A,B")]
    pub output_arrays: Option<String>,
    /// What --output_file holds
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub output_format: Option<OutputFormat>,

    /// The type that real numbers are computed in, with the graph's ranges from
    /// quantization-aware training (QAT)
    #[arg(long, value_name = "TYPE", ignore_case = true, default_value = "FLOAT")]
    pub inference_type: InferenceType,
    /// The type of the model's inputs and outputs (default: the inference type)
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    pub inference_input_type: Option<InferenceType>,
    /// For each quantized input, the integer that stands for 0: real = (integer - mean) / std_dev
    #[arg(long, value_name = "M,..", allow_hyphen_values = true)]
    #[arg(requires = "std_dev_values")]
    pub mean_values: Option<String>,
    /// For each quantized input, the reciprocal of its scale
    #[arg(long, value_name = "S,..", requires = "mean_values")]
    pub std_dev_values: Option<String>,
    /// The lower end of every range that QAT has not set
    #[arg(long, value_name = "MIN", allow_negative_numbers = true)]
    #[arg(requires = "default_ranges_max")]
    pub default_ranges_min: Option<f32>,
    /// The upper end of every range that QAT has not set
    #[arg(long, value_name = "MAX", allow_negative_numbers = true)]
    #[arg(requires = "default_ranges_min")]
    pub default_ranges_max: Option<f32>,
    /// Store weights as int8, and quantize activations at run time
    #[arg(long, alias = "quantize_weights")]
    pub post_training_quantize: bool,
    /// With --post_training_quantize, store weights as float16 instead
    #[arg(long)]
    pub quantize_to_float16: bool,

    /// Write unknown operators as custom operators
    #[arg(long, value_name = "BOOL", ignore_case = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub allow_custom_ops: Option<Switch>,
    /// The kinds of operators that the runtime has
    #[arg(long, value_name = "SET,..", value_delimiter = ',')]
    pub target_ops: Vec<OperatorSet>,
    /// Draw the graph into this folder after each phase
    #[arg(long, value_name = "DIR")]
    pub dump_graphviz_dir: Option<PathBuf>,
    /// Write the summary, and a drawing of the graph after each phase, into this folder
    #[arg(long, value_name = "DIR")]
    pub conversion_summary_dir: Option<PathBuf>,

    /// The graph is drawn after each phase, not after each rewrite
    #[arg(long, requires = "dump_graphviz_dir", help_heading = WITHOUT_EFFECT)]
    pub dump_graphviz_video: bool,
    /// Operators that the graph's nodes describe need no definition
    #[arg(long, value_name = "OPDEFS", help_heading = WITHOUT_EFFECT)]
    custom_opdefs: Option<String>,
    /// With SELECT_TF_OPS, any TensorFlow operator without a builtin form is written as a Flex
    /// operator
    #[arg(long, value_name = "A,B", help_heading = WITHOUT_EFFECT)]
    experimental_select_user_tf_ops: Option<String>,
    /// Control dependencies are always dropped, unless they order the uses of a variable or table
    #[arg(long, help_heading = WITHOUT_EFFECT)]
    drop_control_dependency: bool,
    /// Fake quantization is only moved where that leaves the results as they are
    #[arg(long, help_heading = WITHOUT_EFFECT)]
    pub reorder_across_fake_quant: bool,
    /// QAT ranges are kept; the operands of a concatenation are requantized where they differ
    #[arg(long, value_name = "BOOL", ignore_case = true, help_heading = WITHOUT_EFFECT)]
    pub change_concat_input_ranges: Option<Switch>,
    /// There is only one converter
    #[arg(long, value_name = "BOOL", ignore_case = true, help_heading = WITHOUT_EFFECT)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub experimental_new_converter: Option<Switch>,
    /// There is only one quantizer
    #[arg(long, value_name = "BOOL", ignore_case = true, help_heading = WITHOUT_EFFECT)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub experimental_new_quantizer: Option<Switch>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    True,
    False,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum OperatorSet {
    TfliteBuiltins,
    SelectTfOps,
    TfliteBuiltinsInt8,
    #[value(name = "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8")]
    Int16x8,
    ExperimentalStablehloOps,
}
