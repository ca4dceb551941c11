//! Quantized ONNX models, against what ONNX Runtime gives for them.

use std::collections::BTreeMap;

use crate::sandbox::{Sandbox, assert_says};

const AGAINST_RECORDING: &str = "--data samples.npz --expected expected.npz";

fn with_fixture(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy(&format!("onnx_quantized/{name}"), "");
    sandbox
}

/// The number of layers in each scheme, as in `2 dynamic, 2 float32`.
fn convert(sandbox: &Sandbox, flags: &str) -> String {
    let report = sandbox.json(&format!("convert model.onnx -o out.tflite {flags}"));
    let layers = report["quantization"]["layers"].clone();
    let layers: BTreeMap<String, usize> = serde_json::from_value(layers).unwrap();
    let counts = layers
        .iter()
        .map(|(scheme, count)| format!("{count} {scheme}"));
    Vec::from_iter(counts).join(", ")
}

fn check(sandbox: &Sandbox, min_sqnr: u32) {
    let command = format!("check out.tflite {AGAINST_RECORDING} --min-sqnr {min_sqnr}");
    sandbox.expect(0, &command);
}

/// With `--quantize none`, the scales are applied in float arithmetic, as ONNX defines them.
macro_rules! fixtures {
    ($($name:ident: $layers:literal, $min_sqnr:literal;)*) => {$(
        #[test]
        fn $name() {
            let sandbox = with_fixture(stringify!($name));
            assert_eq!(convert(&sandbox, ""), $layers);
            check(&sandbox, $min_sqnr);
            sandbox.convert("model.onnx --quantize none");
            check(&sandbox, $min_sqnr);
        }
    )*};
}

fixtures! {
    qdq_per_channel: "4 int8", 35;
    qdq_uint8: "4 int8", 35;
    qdq_int16: "3 int16", 60;
    qdq_decoder: "3 int8", 35;
    qdq_some_layers: "1 float32, 3 int8", 35;
    qdq_text: "5 int8", 35;
    qdq_from_training: "1 int8", 35;
    qoperator_per_channel: "4 int8", 35;
    qoperator_text: "1 dynamic, 4 int8", 35;
    qoperator_integer_input: "1 int8", 35;
    dynamic_convolutions: "2 dynamic, 2 float32", 35;
    dynamic_text: "3 dynamic, 2 float32", 30;
    dynamic_fused: "3 dynamic, 2 float32", 30;
    dynamic_lstm: "", 50;
    blocks_symmetric: "1 dynamic with int4 weights", 35;
    blocks_padded: "1 dynamic", 35;
    blocks_negative_scales: "2 dynamic, 3 float32", 30;
    blocks_zero_points: "2 dynamic, 3 float32", 30;
    blocks_qdq: "2 dynamic, 3 float32", 30;
}

#[test]
fn the_scales_are_those_of_the_source() {
    let sandbox = with_fixture("qdq_from_training");
    sandbox.convert("model.onnx");
    let ir = sandbox.expect(0, "inspect out.tflite --ir").stdout;
    assert_says(&ir, "1x40x!quant.uniform<i8:f32, 0.04>");
    assert_says(&ir, "{0.008, 0.008,");
}

#[test]
fn a_mode_quantizes_what_the_source_left_in_float() {
    let sandbox = with_fixture("qdq_some_layers");
    let flags = "--quantize int8 --calibration samples.npz --integer-only";
    assert_eq!(convert(&sandbox, flags), "4 int8");
    check(&sandbox, 30);
}

#[test]
fn a_channels_last_model_takes_data_of_the_source_model() {
    let sandbox = with_fixture("qoperator_per_channel");
    convert(&sandbox, "--layout nhwc");
    let ir = sandbox.expect(0, "inspect out.tflite --ir").stdout;
    assert_says(&ir, "1x12x12x3xf32");
    assert!(!ir.contains("TRANSPOSE"), "{ir}");
    check(&sandbox, 30);
    let against_source = "--data samples.npz --reference model.onnx";
    sandbox.expect(
        0,
        &format!("check out.tflite {against_source} --min-sqnr 30"),
    );
    sandbox.expect(0, &format!("debug out.tflite {against_source}"));
}

#[test]
fn a_channels_last_output_is_compared_with_a_channels_first_recording() {
    let sandbox = with_fixture("qoperator_integer_input");
    convert(&sandbox, "--layout nhwc");
    check(&sandbox, 30);
}
