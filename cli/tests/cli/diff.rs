//! `diff`.

use serde_json::{Value, json};
use tflc_ir::op::Activation;

use crate::faults::{Fault, edit, layer, strip_names, with_int8_model};
use crate::sandbox::{Sandbox, assert_says, items, number};

const LAYER: &str = "digits/expand/Conv2D";

/// The JSON report on two models that have to differ.
fn differences(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox
        .expect(1, &format!("diff {arguments} --json"))
        .json()
}

#[test]
fn other_names_are_no_difference_and_hide_none() {
    let sandbox = with_int8_model();
    edit(&sandbox, strip_names);
    let diff = sandbox.json("diff sound.tflite edited.tflite");
    assert_eq!(diff["unchanged_layers"], 11);

    edit(&sandbox, |graph| {
        Fault::ScrambledFilter.plant(graph, LAYER);
        strip_names(graph);
    });
    let arguments = "edited.tflite sound.tflite --data samples.npz --max-samples 4";
    let diff = differences(&sandbox, arguments);
    assert_eq!(diff["layers"][0]["name"], LAYER);
    assert_eq!(diff["unchanged_layers"], 10);
    assert!(number(&diff["outputs"][0]["sqnr_db"]) < 10.0);
}

#[test]
fn changed_values_and_scales_are_described() {
    let sandbox = with_int8_model();
    let heading = format!("1 changed, 0 added, 0 removed, 10 the same\n  ~ {LAYER}");
    for (fault, description) in [
        (Fault::ScrambledFilter, "weights: values moved by"),
        (Fault::ZeroPoint, "result: zero point -128 -> 64"),
        (Fault::ResultScale(8.0), "(8.00 times)"),
        (
            Fault::BiasScale(0.125),
            "bias: 48 of 48 scales changed (0.125 times)",
        ),
    ] {
        edit(&sandbox, |graph| fault.plant(graph, LAYER));
        let text = sandbox.expect(1, "diff sound.tflite edited.tflite").stdout;
        assert_says(&text, &heading);
        assert_says(&text, description);
    }
}

#[test]
fn changed_names_options_and_wiring_are_described() {
    let sandbox = with_int8_model();
    edit(&sandbox, |graph| {
        graph.rename_input(0, "pixels");
        let conv = layer(graph, LAYER);
        graph.set_op(conv.id, conv.op.with_activation(Activation::None).unwrap());
        let sum = layer(graph, "digits/residual/add");
        graph.set_input(sum.id, 0, sum.inputs[1]);
    });
    let text = sandbox.expect(1, "diff sound.tflite edited.tflite").stdout;
    assert_says(&text, "input `image` is now `pixels`");
    assert_says(&text, "Relu6> -> CONV_2D<");
    assert_says(&text, "`digits/reduce/Conv2D` -> `digits/project/Conv2D`");
}

#[test]
fn a_float_model_aligns_with_its_integer_form() {
    let sandbox = with_int8_model();
    sandbox.convert("model.pb");
    let diff = differences(&sandbox, "out.tflite sound.tflite");

    // The two layers that do not pair are the QUANTIZE and the DEQUANTIZE.
    let layers = items(&diff["layers"]);
    let paired = layers.iter().filter(|layer| layer["change"] == "changed");
    assert_eq!(paired.count(), 9);
    assert_eq!(layers.len(), 11);
    assert_eq!(diff["minimum_runtime"], json!(["1.5", "2.10"]));
    assert_eq!(diff["interface"], json!([]));
}

#[test]
fn rotated_weights_are_not_compared_one_by_one() {
    let sandbox = Sandbox::new();
    sandbox.copy("quantized/tied_table_with_huge_channel", "tied");
    let plain = sandbox.convert("tied/model.pb --quantize dynamic --effort low");
    sandbox.write("plain.tflite", plain);
    sandbox.convert("tied/model.pb --quantize dynamic");
    let diff = differences(&sandbox, "plain.tflite out.tflite");
    assert!(diff.to_string().contains("rotated in one model"), "{diff}");
}

#[test]
fn equalization_is_not_a_change_of_the_weights() {
    let sandbox = with_int8_model();
    let recipe = "quantize = 'int8'\neffort = 'low'\n[methods]\nequalization = true";
    sandbox.write("equalize.toml", recipe);
    sandbox.convert("model.pb --recipe equalize.toml --calibration calibration.npz");
    let diff = differences(&sandbox, "sound.tflite out.tflite");

    let mut has_equalized_weights = false;
    for layer in items(&diff["layers"]) {
        for detail in items(&layer["details"]) {
            let is_equalization = detail["kind"] == "equalization";
            has_equalized_weights |= is_equalization && detail["part"] == "weights";
            if is_equalization || detail["kind"] == "values" {
                assert!(number(&detail["relative_change"]) < 0.03, "{detail}");
            }
        }
    }
    assert!(has_equalized_weights);
}
