//! Translates the flags of `tflite_convert` into the library's options, errors and warnings.

use std::path::Path;

use tflc_api::tflite_convert::{InferenceType, OutputFormat, TfliteConvertOptions};
use tflc_api::{Error, Input, ModelOptions, Result, parse_shape};

use super::flags::{Args, OperatorSet, Switch};

/// The signature that TensorFlow's first converter takes if none is named.
const V1_DEFAULT_SIGNATURE: &str = "serving_default";

pub fn model_path(args: &Args) -> Result<&Path> {
    let sources = [
        &args.graph_def_file,
        &args.saved_model_dir,
        &args.keras_model_file,
    ];
    let path = sources.into_iter().find_map(Option::as_deref);
    path.ok_or_else(|| Error::usage("no model is named"))
}

pub fn model_options(args: &Args) -> Result<ModelOptions> {
    let mut options = ModelOptions::default();
    options.inputs = inputs(args)?;
    options.outputs = split_list(&args.output_arrays);
    // TensorFlow ignores a SavedModel's flags when it is given a GraphDef.
    if args.graph_def_file.is_none() {
        options.tags = split_list(&args.saved_model_tag_set);
        options.signatures = split_list(&args.saved_model_signature_key);
        if options.signatures.is_empty() && args.enable_v1_converter {
            options.signatures.push(V1_DEFAULT_SIGNATURE.into());
        }
    }
    Ok(options)
}

fn inputs(args: &Args) -> Result<Vec<Input>> {
    let names = split_list(&args.input_arrays);
    let shapes: Vec<&str> = match args.input_shapes.as_deref() {
        None | Some("") => vec![""; names.len()],
        Some(shapes) => shapes.split(':').collect(),
    };
    if shapes.len() != names.len() {
        return Err(Error::usage(
            "--input_shapes needs one shape for each of --input_arrays, with colons between them",
        ));
    }
    let mut inputs = Vec::new();
    for (name, shape) in names.into_iter().zip(shapes) {
        // An empty shape leaves the graph's own.
        let shape = match shape {
            "" => None,
            text => Some(parse_shape(text)?),
        };
        inputs.push(Input::new(name, shape));
    }
    Ok(inputs)
}

pub fn conversion_options(args: &Args) -> Result<TfliteConvertOptions> {
    for &set in &args.target_ops {
        check_operator_set(set)?;
    }
    // Only an integer model uses these lists, so they may hold anything for the others.
    let mut mean_values = Vec::new();
    let mut std_dev_values = Vec::new();
    if asks_for_integers(args) && !args.post_training_quantize {
        mean_values = parse_numbers(&args.mean_values)?;
        std_dev_values = parse_numbers(&args.std_dev_values)?;
    }
    Ok(TfliteConvertOptions {
        output_format: args.output_format.unwrap_or(OutputFormat::Tflite),
        inference_type: args.inference_type,
        inference_input_type: args.inference_input_type.unwrap_or(args.inference_type),
        mean_values,
        std_dev_values,
        default_ranges_min: args.default_ranges_min,
        default_ranges_max: args.default_ranges_max,
        post_training_quantize: args.post_training_quantize,
        quantize_to_float16: args.quantize_to_float16,
        allow_custom_ops: args.allow_custom_ops == Some(Switch::True),
        allow_flex_ops: args.target_ops.contains(&OperatorSet::SelectTfOps),
        dump_graphviz_dir: args.dump_graphviz_dir.clone(),
        conversion_summary_dir: args.conversion_summary_dir.clone(),
    })
}

fn check_operator_set(set: OperatorSet) -> Result<()> {
    let mode = match set {
        OperatorSet::TfliteBuiltins | OperatorSet::SelectTfOps => return Ok(()),
        OperatorSet::TfliteBuiltinsInt8 => "int8 --integer-only",
        OperatorSet::Int16x8 => "int16x8",
        OperatorSet::ExperimentalStablehloOps => {
            return Err(Error::usage(
                "--target_ops cannot be honoured: tflc writes no StableHLO operators",
            ));
        }
    };
    let cause = "this --target_ops needs calibration data, for which tflite_convert has no flag";
    let help = format!("run `tflc convert MODEL -o FILE --quantize {mode} --calibration DATA`");
    Err(Error::usage(cause).help(help))
}

fn asks_for_integers(args: &Args) -> bool {
    let input_type = args.inference_input_type.unwrap_or(args.inference_type);
    args.inference_type != InferenceType::Float || input_type != InferenceType::Float
}

/// A warning for each flag whose user expects something else than what tflc does.
pub fn warnings(args: &Args) -> Vec<&'static str> {
    let mut warnings = Vec::new();
    if args.quantize_to_float16 && !args.post_training_quantize {
        warnings.push("--quantize_to_float16 has no effect without --post_training_quantize");
    }
    if args.post_training_quantize && asks_for_integers(args) {
        warnings.push(
            "--post_training_quantize keeps activations in float, and overrides the inference \
             types",
        );
    }
    if args.target_ops == [OperatorSet::SelectTfOps] {
        warnings.push(
            "--target_ops has no TFLITE_BUILTINS, but builtin operators are used wherever they \
             exist",
        );
    }
    if args.dump_graphviz_video {
        warnings.push(
            "--dump_graphviz_video has no effect: the graph is drawn after each phase, not after \
             each rewrite",
        );
    }
    if args.reorder_across_fake_quant {
        warnings.push(
            "--reorder_across_fake_quant has no effect: the results stay those of the trained \
             graph",
        );
    }
    if args.change_concat_input_ranges == Some(Switch::True) {
        warnings.push("--change_concat_input_ranges has no effect: QAT ranges are kept");
    }
    if args.experimental_new_converter == Some(Switch::False)
        || args.experimental_new_quantizer == Some(Switch::False)
    {
        warnings.push("tflc has no older converter or quantizer to fall back on");
    }
    warnings
}

/// The items of a comma-separated list, without the empty ones.
fn split_list(list: &Option<String>) -> Vec<String> {
    let list = list.as_deref().unwrap_or_default();
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(String::from)
        .collect()
}

fn parse_numbers(list: &Option<String>) -> Result<Vec<f64>> {
    let mut numbers = Vec::new();
    for item in split_list(list) {
        match item.parse::<f64>() {
            Ok(number) if number.is_finite() => numbers.push(number),
            _ => {
                return Err(Error::usage(format!(
                    "`{item}` in --mean_values or --std_dev_values is not a number"
                )));
            }
        }
    }
    Ok(numbers)
}
