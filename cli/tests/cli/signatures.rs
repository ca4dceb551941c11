//! Calibration data for models with several signatures, and what the accuracy methods gain on
//! those and on shared weights, dynamic lengths, loops and state.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_says, floats, items, number};

const INT8: &str = "saved_model --quantize int8";
const BOTH: &str = "--calibration decode=decode.npz --calibration encode=encode.npz";

/// Holds a folder of `testdata/signatures`.
fn sandbox(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy(&format!("signatures/{name}"), "");
    sandbox
}

fn summary(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.json(&format!("convert -o out.tflite {arguments}"))["quantization"].take()
}

/// The SQNR of one signature of `out.tflite` against TensorFlow's results.
fn sqnr_db(sandbox: &Sandbox, key: &str) -> f64 {
    let data = format!("--data {key}.npz --expected {key}.npz --signature {key}");
    let report = sandbox.json(&format!("check out.tflite {data} --min-sqnr none"));
    number(&report["outputs"][0]["sqnr_db"])
}

#[test]
fn each_signature_is_calibrated_validated_and_measured() {
    let sandbox = sandbox("autoencoder");

    let summary = summary(
        &sandbox,
        &format!("{INT8} --integer-only --calibration calibration"),
    );

    assert_eq!(summary["samples"], 48 + 54);
    assert_says(&summary["notes"].to_string(), "on 16 held-out samples");
    let outputs = items(&summary["accuracy"]["outputs"]);
    for (output, key) in outputs.iter().zip(["decode", "encode"]) {
        assert_eq!(output["signature"], key);
        assert!(sqnr_db(&sandbox, key) > 30.0);
    }
    assert_eq!(outputs.len(), 2);
}

#[test]
fn keys_prefixes_and_input_names_give_the_same_model() {
    let sandbox = sandbox("autoencoder");
    let image = sandbox.array("encode.npz", "image").to_npy();
    let code = sandbox.array("decode.npz", "code").to_npy();
    sandbox.write_npz("named.npz", &[("image", &image), ("code", &code)]);
    sandbox.write_npz(
        "prefixed.npz",
        &[("encode/image", &image), ("decode/code", &code)],
    );
    sandbox.write("by_input/image.npy", &image);
    sandbox.write("by_input/code.npy", &code);
    sandbox.write("lr=0.1/a=b.npy", &image);
    let low = format!("{INT8} --effort low");

    let by_key = sandbox.convert(&format!("{low} {BOTH}"));

    for data in [
        "named.npz",
        "prefixed.npz",
        "by_input",
        "encode.npz --calibration decode.npz",
        "encode=lr=0.1/a=b.npy --calibration decode.npz",
        "lr=0.1/a=b.npy --calibration decode=decode.npz",
    ] {
        let model = sandbox.convert(&format!("{low} --calibration {data}"));
        assert!(model == by_key, "{data}");
    }
}

#[test]
fn an_array_goes_to_each_signature_that_it_fits() {
    let sandbox = sandbox("towers");
    let document = sandbox.array("document.npz", "x").to_npy();
    let query = sandbox.array("query.npz", "x").to_npy();
    sandbox.write_npz("both.npz", &[("x", &document), ("query/x", &query)]);
    let rows = sandbox.array("document.npz", "x").to_f32().unwrap();
    sandbox.write("rows.npy", floats(&[96, 32], &rows));

    let both = summary(&sandbox, &format!("{INT8} --calibration both.npz"));
    let unnamed = summary(&sandbox, &format!("{INT8} --calibration rows.npy"));
    let only_query = summary(&sandbox, &format!("{INT8} --calibration query.npz"));

    assert_eq!(both["samples"], 16 + 16);
    assert_eq!(unnamed["samples"], 96 / 6 + 96 / 2);
    assert_eq!(only_query["samples"], 16);
}

#[test]
fn max_samples_counts_for_each_signature() {
    let sandbox = sandbox("autoencoder");
    let limited = format!("{INT8} --calibration calibration --max-samples 12");

    assert_eq!(summary(&sandbox, &limited)["samples"], 24);
}

#[test]
fn an_unknown_key_names_the_valid_ones() {
    sandbox("autoencoder").expect_error(
        &format!("convert -o out.tflite {INT8} --calibration encoder=encode.npz"),
        "its signatures are `decode`, `encode`",
    );
}

#[test]
fn the_advice_for_a_signature_without_samples_can_be_followed() {
    let sandbox = sandbox("autoencoder");
    let half = format!("convert -o out.tflite {INT8} --calibration encode.npz");
    let advice = "add --calibration decode=PATH, where PATH holds samples of `code`, or convert \
                  the rest alone with --signature encode";

    assert_says(&sandbox.expect(0, &half).stderr, advice);
    for strict in ["--integer-only", "--io-type int8"] {
        sandbox.expect_error(&format!("{half} {strict}"), advice);
        for remedy in ["--calibration decode=decode.npz", "--signature encode"] {
            let followed = sandbox.expect(0, &format!("{half} {strict} {remedy}"));
            assert!(!followed.stderr.contains("warning"), "{}", followed.stderr);
        }
    }
}

#[test]
fn statistics_of_single_signatures_merge() {
    let sandbox = sandbox("autoencoder");
    let calibrate = "calibrate saved_model --calibration";
    sandbox.expect(
        0,
        &format!("{calibrate} encode.npz --signature encode -o encode.stats"),
    );
    let low = format!("{INT8} --effort low --integer-only");
    let without_decode = format!("convert -o out.tflite {low} --ranges encode.stats");
    sandbox.expect_error(
        &without_decode,
        "run `tflc calibrate` with --calibration decode=PATH",
    );
    sandbox.expect_error(
        &format!("{without_decode} --signature decode"),
        "another signature",
    );
    sandbox.expect(0, &format!("{calibrate} decode=decode.npz -o decode.stats"));

    let merged = sandbox.convert(&format!("{low} --ranges encode.stats decode.stats"));

    assert!(merged == sandbox.convert(&format!("{low} {BOTH}")));
}

#[test]
fn statistics_of_loops_with_one_name_merge() {
    let sandbox = sandbox("two_loops");
    for key in ["first", "second"] {
        let data = format!("--calibration calibration --signature {key}");
        sandbox.expect(0, &format!("calibrate saved_model {data} -o {key}.stats"));
    }

    let merged = summary(
        &sandbox,
        &format!("{INT8} --ranges first.stats second.stats"),
    );

    assert_eq!(merged["layers"], json!({"int8": 4}));
    assert!(sqnr_db(&sandbox, "first") > 18.0);
    assert!(sqnr_db(&sandbox, "second") > 18.0);
}

#[test]
fn check_run_and_debug_take_each_signature() {
    let sandbox = sandbox("autoencoder");
    sandbox.convert(&format!("{INT8} {BOTH}"));

    for (key, samples) in [("encode", 48), ("decode", 54)] {
        let data = format!("--data calibration --signature {key}");
        for command in ["check", "debug"] {
            let report = sandbox.json(&format!(
                "{command} out.tflite --reference saved_model {data}"
            ));
            assert_eq!(report["samples"], samples);
        }
        sandbox.run(&format!("out.tflite {data}"), "y");
        assert_eq!(sandbox.array("out.npz", "y").shape()[0], samples);
    }
    let other = "run out.tflite --data encode.npz -o out.npz";
    sandbox.expect_error(other, "choose that one with --signature encode");
}

#[test]
fn mixed_precision_meets_its_goal_in_each_signature() {
    let sandbox = sandbox("towers");
    let goal = "--quantize mixed --min-sqnr 25 --calibration calibration";

    sandbox.convert(&format!("saved_model {goal}"));

    assert!(sqnr_db(&sandbox, "query") > 24.0);
    assert!(sqnr_db(&sandbox, "document") > 24.0);
}

#[test]
fn samples_may_differ_in_shape_at_every_effort_and_in_every_command() {
    let sandbox = sandbox("dynamic_length");
    for mode in [
        "int4 --effort high",
        "dynamic-int4",
        "mixed --min-sqnr 15",
        "int16x8",
    ] {
        sandbox.convert(&format!(
            "saved_model --calibration calibration --quantize {mode}"
        ));
    }
    for command in ["check", "debug"] {
        let arguments = format!("{command} out.tflite --reference saved_model --data calibration");
        assert_eq!(sandbox.json(&arguments)["samples"], 48);
    }
}

/// Each group of methods has to gain in each signature, with the same bytes on any threads.
fn methods_pay(name: &str, keys: &[&str], flags: &str) {
    let sandbox = sandbox(name);
    // The error of the weights shows best in 4 bits. Layers without such a kernel take 8.
    for (mode, methods, min_gain_db) in [
        ("int8", "equalization = true", 3.0),
        ("int4", "rounding = true\nbias-correction = true", 0.3),
    ] {
        let low = "--calibration calibration --effort low --min-sqnr none";
        let plain = format!("saved_model --quantize {mode} {low} {flags}");
        sandbox.convert(&plain);
        let before: Vec<f64> = keys.iter().map(|key| sqnr_db(&sandbox, key)).collect();

        sandbox.write("recipe.toml", format!("[methods]\n{methods}\n"));
        let with_methods = format!("{plain} --recipe recipe.toml");
        let model = sandbox.convert(&format!("{with_methods} --threads 1"));
        assert!(model == sandbox.convert(&format!("{with_methods} --threads 3")));
        for (key, before_db) in keys.iter().zip(before) {
            let gain_db = sqnr_db(&sandbox, key) - before_db;
            assert!(gain_db > min_gain_db, "{methods}: {gain_db} dB in {key}");
        }
    }
}

const DEFAULT: &[&str] = &["serving_default"];

#[test]
fn methods_pay_with_several_signatures() {
    methods_pay("autoencoder", &["encode", "decode"], "");
}

#[test]
fn methods_pay_with_weights_that_signatures_share() {
    methods_pay("towers", &["query", "document"], "");
}

#[test]
fn methods_pay_with_attention_that_signatures_share() {
    methods_pay("shared_attention", &["short", "long"], "");
}

#[test]
fn methods_pay_with_weights_that_layers_share() {
    methods_pay("unrolled", DEFAULT, "");
}

#[test]
fn methods_pay_with_a_dynamic_length() {
    methods_pay("dynamic_length", DEFAULT, "");
}

#[test]
fn methods_pay_in_a_loop() {
    methods_pay("loop", DEFAULT, "");
}

#[test]
fn methods_pay_with_a_concatenation_before_shared_weights() {
    methods_pay("concatenated_state", DEFAULT, "");
}

#[test]
fn methods_pay_in_branches() {
    methods_pay("branches", DEFAULT, "");
}

#[test]
fn methods_pay_with_a_variable() {
    methods_pay("streaming", DEFAULT, "");
}

#[test]
fn methods_pay_in_a_fused_lstm() {
    methods_pay("lstm", DEFAULT, "--fuse-lstm");
}

#[test]
fn methods_pay_in_transposed_convolutions() {
    methods_pay("transposed_convolutions", DEFAULT, "");
}
