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

fixtures! {}

#[test]
fn the_scales_are_those_of_the_source() {
    let sandbox = with_fixture("qdq_from_training");
    sandbox.convert("model.onnx");
    let ir = sandbox.expect(0, "inspect out.tflite --ir").stdout;
    assert_says(&ir, "0.04:0");
    assert_says(&ir, "0.008");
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
