//! `inspect`.

use serde_json::json;

use crate::faults::with_int8_model;
use crate::sandbox::{Sandbox, assert_says, testdata};

#[test]
fn it_counts_what_a_model_holds() {
    let sandbox = with_int8_model();
    // Each layer takes the number of its output positions times the number of its weights.
    let multiply_adds = 400 * 108 + 25 * (2592 + 1152 + 432 + 1152) + 6000;

    let graph = sandbox.json("inspect model.pb");
    assert_eq!(graph["multiply_adds"], multiply_adds);
    assert_eq!(graph["tensorflow_operators"]["Conv2D"], 4);
    assert_eq!(graph["blockers"], json!([]));

    let file = sandbox.json("inspect sound.tflite");
    assert_eq!(file["multiply_adds"], multiply_adds);
    assert_eq!(
        file["operators"]["CONV_2D"],
        json!({"count": 4, "version": 3})
    );
    let input = &file["signatures"][0]["inputs"][0];
    assert_eq!(input["shape"], json!([1, 20, 20, 1]));
}

#[test]
fn it_prints_the_graph() {
    let sandbox = with_int8_model();
    let dot = sandbox.expect(0, "inspect sound.tflite --dot").stdout;
    assert_eq!(dot.matches(" -> ").count(), 13);
    let ir = sandbox.expect(0, "inspect sound.tflite --ir").stdout;
    assert_says(&ir, "!quant.uniform<i8");
    assert_eq!(sandbox.json("inspect sound.tflite --dot")["dot"], dot);
}

#[test]
fn it_lists_what_blocks_a_conversion() {
    let sandbox = Sandbox::new();
    let graph = "
        node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
        node { name: 'y' op: 'Mystery' input: 'x' }";
    sandbox.write("blocked.pbtxt", graph);
    let arguments = "inspect blocked.pbtxt --input-node x=4";
    assert_eq!(sandbox.json(arguments)["blockers"][0]["node"], "y");
    assert_says(&sandbox.expect(0, arguments).stdout, "`y` (Mystery)");
}

#[test]
fn it_shows_the_state_between_calls() {
    let sandbox = Sandbox::new();
    let text = sandbox.expect(0, "inspect model.pb").stdout;
    assert_says(&text, "state between calls: none");

    let mut convert = sandbox.command("convert -o out.tflite");
    convert.arg(testdata("quantized/variable_as_running_mean/saved_model"));
    assert!(convert.output().unwrap().status.success());
    let report = sandbox.json("inspect out.tflite");
    assert_eq!(report["state"][0]["kind"], "resource_variable");
    let text = sandbox.expect(0, "inspect out.tflite").stdout;
    assert_says(&text, "to reset: make a new interpreter");
}

#[test]
fn it_says_what_xnnpack_declines() {
    let sandbox = with_int8_model();
    let text = sandbox.expect(0, "inspect model.pb").stdout;
    assert_says(&text, "XNNPACK takes every operator, in 1 partition");

    let convert = "convert model.pb -o wide.tflite --quantize int16x8 --effort low";
    sandbox.expect(0, &format!("{convert} --calibration calibration.npz"));
    let report = &sandbox.json("inspect wide.tflite")["xnnpack"];
    let declined = report["declined"].as_array().unwrap();
    let layer = declined.iter().find(|node| node["op"] == "CONV_2D");
    assert_eq!(layer.unwrap()["reason"], "it lacks the operator in int16");
    assert_eq!(
        sandbox.json("inspect sound.tflite")["xnnpack"]["partitions"],
        json!([1])
    );
    let for_micro = sandbox.json("inspect sound.tflite --target micro");
    assert!(for_micro.get("xnnpack").is_none());
}
