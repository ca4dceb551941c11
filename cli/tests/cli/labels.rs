//! Top-1 accuracy in `check` and `debug`.
//!
//! The models hand their inputs on as scores, so that each test knows every answer.

use crate::graphs::{ECHO, FLOAT, constant, with_tiny_graphs};
use crate::sandbox::{Sandbox, assert_says, floats, items, npy, number};

const CHECK: &str = "check out.tflite --reference exact.pbtxt --data x.npy";

/// The reference picks 0, 0, 1, 1, 2, 2, 2, 0. The candidate adds 0.5 to class 1, so that it picks
/// that for the samples 1, 5 and 7.
const SCORES: [[f32; 3]; 8] = [
    [2.0, 0.0, 0.0],
    [1.0, 0.8, 0.0],
    [0.0, 2.0, 0.0],
    [0.0, 1.0, 0.5],
    [0.0, 0.0, 2.0],
    [0.0, 0.9, 1.0],
    [0.0, 0.0, 1.0],
    [1.0, 0.7, 0.0],
];
const LABELS: [u8; 8] = [0, 0, 1, 1, 2, 2, 2, 1];

/// `z = op(x + offsets)`.
fn shifted(offsets: &[f32], op: &str) -> String {
    let offsets = constant("offsets", &[offsets.len()], offsets);
    format!(
        r#"{ECHO} {offsets}
        node {{ name: "sum" op: "AddV2" input: "y" input: "offsets" {FLOAT} }}
        node {{ name: "z" op: "{op}" input: "sum" {FLOAT} }}"#
    )
}

fn with_biased_model(input_shape: &str) -> Sandbox {
    let sandbox = with_tiny_graphs();
    sandbox.write("exact.pbtxt", shifted(&[0.0], "Identity"));
    sandbox.write("biased.pbtxt", shifted(&[0.0, 0.5, 0.0], "Identity"));
    sandbox.convert(&format!("biased.pbtxt --input-node x={input_shape}"));
    sandbox.write("x.npy", floats(&[8, 3], SCORES.as_flattened()));
    sandbox.write("y.npy", npy("|u1", false, &[8], &LABELS));
    sandbox
}

fn write_class_folders(sandbox: &Sandbox, names: [&str; 3]) {
    for (sample, scores) in SCORES.iter().enumerate() {
        let folder = names[usize::from(LABELS[sample])];
        sandbox.write(
            format!("set/{folder}/{sample}.npy"),
            floats(&[1, 3], scores),
        );
    }
}

#[track_caller]
fn assert_two_lost_and_one_gained(report: &serde_json::Value) {
    let accuracy = &report["accuracy"];
    assert_eq!(accuracy["reference"]["correct"], 7, "{accuracy:#}");
    assert_eq!(accuracy["candidate"]["correct"], 6);
    assert_eq!(accuracy["lost"], 2);
    assert_eq!(accuracy["gained"], 1);
    assert_eq!(accuracy["drop_points"], 12.5);
}

#[test]
fn the_drop_is_measured_and_gated_at_any_batch_size() {
    for shape in ["1x3", "?x3", "4x3"] {
        let sandbox = with_biased_model(shape);
        let check = format!("{CHECK} --labels y.npy --max-accuracy-drop");
        assert_two_lost_and_one_gained(&sandbox.json(&format!("{check} 12.5")));
        let printed = sandbox.expect(1, &format!("{check} 12%")).stdout;
        assert_says(&printed, "falls from 87.50% to 75.00%, by 12.50 points");
        // These are the ends that Wilson's formula gives for 7 of 8.
        assert_says(&printed, "reference  87.50% (52.91 to 97.76)");
    }
}

#[test]
fn labels_may_be_floats_one_hot_rows_or_names() {
    let sandbox = with_biased_model("1x3");
    sandbox.write("names.txt", "c\nb\na\n");
    let as_floats = floats(&[8, 1], &LABELS.map(f32::from));
    let one_hot = LABELS.map(|label| [0, 1, 2].map(|class| f32::from(class == label)));
    let names = LABELS.map(|label| b'c' - label);
    for file in [
        as_floats,
        floats(&[8, 3], one_hot.as_flattened()),
        npy("|S1", false, &[8], &names),
    ] {
        sandbox.write("y.npy", file);
        let flags = "--labels y.npy --class-names names.txt --max-accuracy-drop 20";
        assert_two_lost_and_one_gained(&sandbox.json(&format!("{CHECK} {flags}")));
    }
}

#[test]
fn fewer_samples_keep_their_own_labels() {
    let sandbox = with_biased_model("1x3");
    // These are the reference's own answers, so any choice of samples has to score 100%.
    sandbox.write("y.npy", npy("|u1", false, &[8], &[0, 0, 1, 1, 2, 2, 2, 0]));
    let flags = "--labels y.npy --max-samples 3 --min-sqnr none";
    let report = sandbox.json(&format!("{CHECK} {flags}"));
    assert_eq!(report["accuracy"]["samples"], 3);
    assert_eq!(report["accuracy"]["reference"]["top1"], 1.0);
}

#[test]
fn subfolders_are_classes_in_sorted_order_or_by_name() {
    let check = "check out.tflite --reference exact.pbtxt --data set --max-accuracy-drop 20";
    let sandbox = with_biased_model("1x3");
    write_class_folders(&sandbox, ["Zebra", "ant", "bee"]);
    assert_two_lost_and_one_gained(&sandbox.json(check));

    let sandbox = with_biased_model("1x3");
    write_class_folders(&sandbox, ["sea_lion", "ant", "bee"]);
    sandbox.expect_error(check, "near chance for 3 classes");
    sandbox.write("names.txt", "\u{feff}Sea Lion\r\nant\r\nbee\r\n");
    assert_two_lost_and_one_gained(&sandbox.json(&format!("{check} --class-names names.txt")));
}

#[test]
fn subfolders_that_are_no_classes_stop_only_a_budget() {
    let sandbox = with_biased_model("1x3");
    write_class_folders(&sandbox, ["day", "night", "night"]);
    let check = "check out.tflite --reference exact.pbtxt --data set --min-sqnr none";
    assert!(sandbox.json(check)["accuracy"].is_null());
    let cause = "the data has 2 subfolders, but the model has 3 classes";
    sandbox.expect_error(&format!("{check} --max-accuracy-drop 1"), cause);
}

#[test]
fn labels_that_do_not_fit_are_refused() {
    let sandbox = with_biased_model("1x3");
    let check = format!("{CHECK} --max-accuracy-drop 1");
    sandbox.expect_error(&check, "needs the true classes");
    for (file, cause) in [
        (floats(&[7], &[0.0; 7]), "there are 7 labels for 8 samples"),
        (floats(&[8], &[3.0; 8]), "there is a label 3"),
        (floats(&[8], &[-1.0; 8]), "is -1, which is no class"),
        (floats(&[8], &[f32::NAN; 8]), "is NaN, which is no class"),
        (floats(&[8, 3], &[0.3; 24]), "nor a one-hot row"),
        (b"cat\ndog\n".to_vec(), "--class-names a text file"),
    ] {
        sandbox.write("y.npy", file);
        sandbox.expect_error(&format!("{check} --labels y.npy"), cause);
    }
}

#[test]
fn a_single_sigmoid_or_logit_is_a_classifier() {
    let sandbox = with_tiny_graphs();
    sandbox.write("x.npy", floats(&[4, 1], &[-3.0, -0.2, 0.3, 2.0]));
    sandbox.write("y.npy", npy("|b1", false, &[4], &[0, 0, 1, 1]));
    for (op, shape) in [("Sigmoid", "1x1"), ("Sigmoid", "4x1"), ("Identity", "1x1")] {
        sandbox.write("exact.pbtxt", shifted(&[0.0], op));
        sandbox.write("biased.pbtxt", shifted(&[0.5], op));
        sandbox.convert(&format!("biased.pbtxt --input-node x={shape}"));
        let check = "check out.tflite --reference exact.pbtxt --data x.npy --labels y.npy";
        let report = sandbox.json(&format!("{check} --max-accuracy-drop 25"));
        assert_eq!(report["accuracy"]["reference"]["top1"], 1.0, "{op}");
        assert_eq!(report["accuracy"]["candidate"]["top1"], 0.75, "{op}");
        if op == "Sigmoid" {
            assert_eq!(report["outputs"][0]["agreement"], 0.75);
        }
    }
}

#[test]
fn a_budgets_file_names_labels_relative_to_itself() {
    let sandbox = with_biased_model("1x3");
    let budgets = "reference = '../exact.pbtxt'\ndata = '../x.npy'\nlabels = '../y.npy'\n\
                   max-accuracy-drop = 10";
    sandbox.write("ci/budgets.toml", budgets);
    let printed = sandbox.expect(1, "check out.tflite --budgets ci/budgets.toml --json");
    assert_two_lost_and_one_gained(&printed.json());
}

#[test]
fn debug_lists_the_samples_whose_answer_changed() {
    let sandbox = with_biased_model("1x3");
    let report = sandbox.json("debug out.tflite --reference exact.pbtxt --data x.npy");
    let changed = items(&report["changed_samples"]);
    let samples: Vec<f64> = changed.iter().map(|it| number(&it["sample"])).collect();
    assert_eq!(samples, [1.0, 5.0, 7.0]);
    assert_eq!(changed[1]["reference"]["class"], 2);
    assert_eq!(changed[1]["candidate"]["class"], 1);

    write_class_folders(&sandbox, ["ant", "bee", "cat"]);
    let printed = sandbox.expect(0, "debug out.tflite --reference exact.pbtxt --data set");
    let line = printed.stdout.lines().find(|line| line.contains("5.npy"));
    let words: Vec<&str> = line.unwrap().split_whitespace().skip(1).collect();
    assert_eq!(words, ["cat", "(1.00)", "bee", "(1.40)", "cat"]);
}

#[test]
fn the_summary_has_a_row_for_each_model() {
    let sandbox = with_biased_model("1x3");
    let budgets = "reference = 'exact.pbtxt'\ndata = 'x.npy'\nlabels = 'y.npy'\n\
                   max-accuracy-drop = 10\n\
                   [[model]]\nfile = 'out.tflite'\n[[model]]\nfile = 'gone.tflite'";
    sandbox.write("budgets.toml", budgets);
    sandbox.expect(2, "check --budgets budgets.toml --summary summary.md");
    let page = sandbox.read_text("summary.md");
    assert_says(&page, "| ` out.tflite ` | **FAILED**: max-accuracy-drop |");
    assert_says(&page, "| 75.00% (reference 87.50%) |");
    assert_says(&page, "| ` gone.tflite ` | **NOT CHECKED** |");
}
