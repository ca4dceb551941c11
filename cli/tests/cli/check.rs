//! `check`.

use crate::faults::{COMPARE, Fault, edit, with_int8_model};
use crate::graphs::{attribute, constant};
use crate::sandbox::{Sandbox, assert_says, floats, items, number};

/// The names of the checks that fail, for a model that has to fail some.
fn failed_checks(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let report = sandbox
        .expect(1, &format!("check {arguments} --json"))
        .json();
    let mut names = Vec::new();
    for check in items(&report["checks"]) {
        if check["passed"] == false {
            names.push(check["name"].as_str().unwrap().into());
        }
    }
    names
}

#[test]
fn a_file_that_is_no_library_cannot_check_a_model() {
    let sandbox = with_int8_model();
    let check = "check sound.tflite --runtime-library";
    sandbox.expect_error(&format!("{check} model.pb"), "as LiteRT fails");
    sandbox.expect_error(&format!("{check} missing.so"), "missing.so");
}

#[test]
fn a_reference_and_a_recording_give_the_same_figures() {
    let sandbox = with_int8_model();
    let budgets = "--min-sqnr 30 --min-agreement 98% --max-abs-error 1 --integer-only \
                   --target micro --max-size 30kB --max-arena 16KiB";
    let expected_sqnr = f64::from(sandbox.sqnr("sound.tflite"));
    for source in ["--reference model.pb", "--expected expected.npz"] {
        let arguments = format!("check sound.tflite --data samples.npz {source} {budgets}");
        let report = sandbox.json(&arguments);
        let sqnr = number(&report["outputs"][0]["sqnr_db"]);
        assert!((sqnr - expected_sqnr).abs() < 0.5, "{report}");
        assert_eq!(report["passed"], true);
        assert_eq!(report["samples"], 100);
    }
}

#[test]
fn every_failure_is_reported_in_every_format() {
    let sandbox = with_int8_model();
    edit(&sandbox, |graph| {
        Fault::WeightScale(-8.0).plant(graph, "digits/head/MatMul")
    });
    let text = sandbox.expect(1, "check edited.tflite").stdout;
    assert_says(&text, "digits/head/MatMul");

    edit(&sandbox, |graph| {
        Fault::ResultScale(0.125).plant(graph, "digits/stem/Conv2D")
    });
    let budgets =
        "--min-sqnr 20 --min-agreement 0.99 --max-abs-error 0.1 --max-size 1000 --max-arena 1000";
    let arguments = format!("edited.tflite {COMPARE} {budgets} --junit report.xml");
    let expected = [
        "valid",
        "max-size",
        "max-arena",
        "min-sqnr",
        "max-abs-error",
        "min-agreement",
    ];
    assert_eq!(failed_checks(&sandbox, &arguments), expected);
    let junit = sandbox.read_text("report.xml");
    assert_says(&junit, r#"tests="7" failures="6" errors="0""#);
}

#[test]
fn a_float_model_is_not_integer_only() {
    let sandbox = Sandbox::new();
    sandbox.convert("model.pb");
    let text = sandbox.expect(1, "check out.tflite --integer-only").stdout;
    assert_says(&text, "`digits/stem/Conv2D` (CONV_2D) computes in float");
}

#[test]
fn nan_and_empty_data_never_pass() {
    let sandbox = Sandbox::new();
    sandbox.convert("model.pb");
    sandbox.write("one.npy", floats(&[1, 20, 20, 1], &[0.5; 400]));
    sandbox.write("nan.npy", floats(&[1, 10], &[f32::NAN; 10]));
    let failed = failed_checks(&sandbox, "out.tflite --data one.npy --expected nan.npy");
    assert_eq!(failed, ["outputs"]);

    sandbox.write("none.npy", floats(&[0, 20, 20, 1], &[]));
    sandbox.expect_error(
        "check out.tflite --data none.npy --reference model.pb",
        "no samples",
    );
}

#[test]
fn what_cannot_be_checked_is_neither_passed_nor_failed() {
    let sandbox = with_int8_model();
    sandbox.write("short.npy", floats(&[1, 10], &[0.0; 10]));
    for (arguments, cause) in [
        ("model.pb", "a .tflite file is needed"),
        ("sound.tflite --min-sqnr 20", "needs outputs to compare"),
        ("sound.tflite --reference model.pb", "need --data"),
        (
            "sound.tflite --data samples.npz --expected short.npy",
            "1 are recorded",
        ),
        (
            "sound.tflite --data samples.npz --expected expected.npz --min-agreement 98",
            "between 0 and 1",
        ),
    ] {
        sandbox.expect_error(&format!("check {arguments}"), cause);
    }
}

#[test]
fn the_reference_is_cut_where_the_model_is() {
    let sandbox = Sandbox::new();
    let cut = "--output-node digits/pool/MaxPool";
    sandbox.convert(&format!("model.pb {cut}"));
    sandbox.expect(0, &format!("check out.tflite {COMPARE} --min-sqnr 100"));

    let arguments = format!("check out.tflite {COMPARE} {cut} --output-node logits");
    let text = sandbox.expect(1, &arguments).stdout;
    assert_says(&text, "lacks the reference's output `logits`");
}

const BUDGETS: &str = "
version = 1
reference = '../model.pb'
data = '../samples.npz'
max-samples = 4
min-sqnr = 80

[[model]]
file = '../out.tflite'

[[model]]
file = '../sound.tflite'
min-sqnr = 25
";

#[test]
fn a_budgets_file_gates_several_models() {
    let sandbox = with_int8_model();
    sandbox.convert("model.pb");
    sandbox.write("ci/budgets.toml", BUDGETS);
    let check = "check --budgets ci/budgets.toml";
    assert_says(&sandbox.expect(0, check).stdout, "2 of 2 models passed");

    // A flag adds to the file's budgets, and only the int8 model is this small.
    let text = sandbox
        .expect(1, &format!("{check} --max-size 30kB"))
        .stdout;
    assert_says(&text, "1 of 2 models passed");
    sandbox.expect(0, &format!("{check} --max-size 30kB sound.tflite"));

    // A model that cannot be checked does not stop the others.
    sandbox.write(
        "ci/budgets.toml",
        BUDGETS.replace("out.tflite", "lost.tflite"),
    );
    let text = sandbox
        .expect(2, &format!("{check} --junit report.xml"))
        .stdout;
    assert_says(&text, "sound.tflite: passed");
    assert_says(
        &sandbox.read_text("report.xml"),
        "<error message=\"cannot read",
    );
}

/// SSD's post-processing for two anchors, which is a custom operator in TFLite.
fn detection_graph() -> String {
    let mut options = attribute("max_classes_per_detection", "i: 1");
    for key in ["max_detections", "num_classes"] {
        options += &attribute(key, "i: 2");
    }
    for key in ["nms_score_threshold", "nms_iou_threshold"] {
        options += &attribute(key, "f: 0.5");
    }
    for key in ["y_scale", "x_scale", "h_scale", "w_scale"] {
        options += &attribute(key, "f: 0.5");
    }
    let float = attribute("dtype", "type: DT_FLOAT");
    let anchors = constant(
        "anchors",
        &[2, 4],
        &[0.5, 0.5, 1.0, 1.0, 5.5, 5.5, 1.0, 1.0],
    );
    format!(
        r#"node {{ name: "boxes" op: "Placeholder" {float} }}
           node {{ name: "scores" op: "Placeholder" {float} }}
           {anchors}
           node {{ name: "found" op: "TFLite_Detection_PostProcess"
                   input: ["boxes", "scores", "anchors"] {options} }}"#
    )
}

#[test]
fn every_command_takes_a_graph_with_the_detection_operator() {
    let sandbox = Sandbox::new();
    sandbox.write("ssd.pbtxt", detection_graph());
    let boxes = floats(&[1, 2, 4], &[0.0; 8]);
    let scores = floats(&[1, 2, 3], &[0.0, 0.6, 0.0, 0.0, 0.0, 0.9]);
    sandbox.write_npz("ssd.npz", &[("boxes", &boxes), ("scores", &scores)]);
    let model =
        "ssd.pbtxt --input-node boxes=1x2x4 --input-node scores=1x2x3 --output-node found:0";

    let found = sandbox.run(&format!("{model} --data ssd.npz"), "found:0");
    assert_eq!(found, [5.0, 5.0, 6.0, 6.0, 0.0, 0.0, 1.0, 1.0]);
    sandbox.expect(
        0,
        &format!("calibrate {model} --calibration ssd.npz -o ssd.stats"),
    );
    sandbox.convert(&format!(
        "{model} --allow-custom-ops --quantize int8 --ranges ssd.stats"
    ));
    sandbox.convert(&format!("{model} --allow-custom-ops"));
    let compare = "out.tflite --reference ssd.pbtxt --data ssd.npz";
    sandbox.expect(0, &format!("check {compare} --max-abs-error 0"));
    sandbox.expect(0, &format!("debug {compare}"));
}

#[test]
fn without_a_budget_a_ruined_model_fails_and_none_accepts_it() {
    let sandbox = with_int8_model();
    sandbox.expect(0, &format!("check sound.tflite {COMPARE}"));
    edit(&sandbox, |graph| {
        Fault::ScrambledFilter.plant(graph, "digits/head/MatMul")
    });
    let failed = failed_checks(&sandbox, &format!("edited.tflite {COMPARE}"));
    assert_eq!(failed, ["min-sqnr"]);
    sandbox.expect(0, &format!("check edited.tflite {COMPARE} --min-sqnr none"));
}

#[test]
fn convert_under_its_floor_exits_with_1_and_leaves_the_old_file() {
    let sandbox = with_int8_model();
    let before = sandbox.read("sound.tflite");
    let convert = "convert model.pb -o sound.tflite --quantize int8 \
                   --calibration calibration.npz --max-samples 4";
    let message = sandbox
        .expect(1, &format!("{convert} --min-sqnr 90"))
        .stderr;
    assert_says(&message, "the floor is 90 dB");
    assert!(sandbox.read("sound.tflite") == before);

    let report = sandbox.json(&format!("{convert} --min-sqnr none"));
    let output = &report["quantization"]["accuracy"]["outputs"][0];
    assert!(number(&output["worst_part_sqnr_db"]) > 25.0);
}
