//! `--target gpu` in `convert`, `check` and `inspect`.

use crate::graphs::{ECHO, FLOAT, attribute, unary};
use crate::sandbox::{Sandbox, assert_says, floats, items};

const PORTS: &str = "--input-node x=2x3 --output-node z";

/// A sandbox with `best.pbtxt`, which gives the int64 index of each row's maximum.
fn with_arg_max() -> Sandbox {
    let dtype = attribute("dtype", "type: DT_INT32");
    let value = attribute("value", "tensor { dtype: DT_INT32 int_val: 1 }");
    let graph = format!(
        r#"{ECHO}
        node {{ name: "axis" op: "Const" {dtype} {value} }}
        node {{ name: "z" op: "ArgMax" input: "y" input: "axis" {FLOAT} }}"#
    );
    let sandbox = Sandbox::new();
    sandbox.write("best.pbtxt", graph);
    sandbox
}

#[test]
fn the_gate_fails_a_file_until_it_is_converted_for_the_gpu() {
    let sandbox = Sandbox::new();
    sandbox.write("log.pbtxt", unary("LogSoftmax"));
    sandbox.expect(0, &format!("convert log.pbtxt -o cpu.tflite {PORTS}"));
    let report = sandbox.expect(1, "check cpu.tflite --target gpu").stdout;
    assert_says(&report, "`z` (LOG_SOFTMAX): stays on the CPU");

    sandbox.write("gpu.toml", "target = \"gpu\"");
    sandbox.convert("cpu.tflite --recipe gpu.toml");
    let report = sandbox.expect(0, "check out.tflite --target gpu").stdout;
    assert_says(&report, "the GPU does all of the computation");
}

#[test]
fn each_command_names_an_operator_that_stays_on_the_cpu() {
    let sandbox = with_arg_max();
    let convert = format!("convert best.pbtxt -o out.tflite {PORTS} --target gpu");
    assert_says(&sandbox.expect(0, &convert).stderr, "--int32-io");
    sandbox.expect(1, "check out.tflite --target gpu");
    for model in ["out.tflite", &format!("best.pbtxt {PORTS}")] {
        let report = sandbox.json(&format!("inspect {model} --target gpu"));
        let operators = items(&report["cpu_operators"]);
        assert_eq!(operators.len(), 1);
        assert_eq!(operators[0]["op"], "CAST");
    }

    sandbox.expect(0, &format!("{convert} --int32-io"));
    sandbox.expect(0, "check out.tflite --target gpu");
}

#[test]
fn samples_show_an_overflow_of_float16() {
    let sandbox = Sandbox::new();
    sandbox.write("square.pbtxt", unary("Square"));
    sandbox.write("large.npy", floats(&[1, 2, 3], &[300.0; 6]));
    let convert = format!("convert square.pbtxt -o out.tflite {PORTS} --target gpu");
    assert_says(&sandbox.expect(0, &convert).stderr, "without samples");
    let messages = sandbox.expect(0, &format!("{convert} --calibration large.npy"));
    assert_says(&messages.stderr, "overflow float16");
    assert!(!messages.stderr.contains("not used"));
}

#[test]
fn quantized_models_stay_on_the_gpu() {
    let sandbox = Sandbox::new();
    let flags = "model.pb --target gpu --calibration calibration.npz --max-samples 8 --effort low";
    for mode in ["fp16", "weight-only", "dynamic-int4", "int8"] {
        sandbox.convert(&format!("{flags} --quantize {mode} --min-sqnr none"));
        sandbox.expect(0, "check out.tflite --target gpu");
    }
    let convert = format!("convert -o out.tflite {flags} --quantize int16x8");
    sandbox.expect_error(&convert, "no layers with int16");
}
