//! The flags of `tflite_convert`.
//!
//! The models that they make are compared with TensorFlow's in `testdata/oracle`.

use crate::sandbox::{Sandbox, assert_says};

const EXAMPLE: &str =
    "tflite_convert --graph_def_file=model.pb --output_file=out.tflite --input_arrays=image";

#[test]
fn plain_flags_give_the_file_of_convert() {
    let sandbox = Sandbox::new();
    let expected = sandbox.convert("model.pb --quantize dynamic");
    sandbox.write("out.tflite", "");
    let flags = "--output_arrays logits --input_shapes=1,20,20,1 --post_training_quantize";
    sandbox.expect(0, &format!("{EXAMPLE} {flags}"));
    assert!(sandbox.read("out.tflite") == expected);
}

#[test]
fn a_keras_file_is_taken() {
    let sandbox = Sandbox::new();
    let expected = sandbox.convert("model.keras");
    sandbox.write("out.tflite", "");
    sandbox.expect(
        0,
        "tflite_convert --keras_model_file=model.keras --output_file=out.tflite",
    );
    assert!(sandbox.read("out.tflite") == expected);
}

#[test]
fn a_flag_that_cannot_be_honoured_says_why() {
    let sandbox = Sandbox::new();
    for (flags, cause) in [
        ("--target_ops=TFLITE_BUILTINS_INT8", "--calibration"),
        ("--target_ops=EXPERIMENTAL_STABLEHLO_OPS", "StableHLO"),
        (
            "--inference_type=UINT8",
            "needs --mean_values and --std_dev_values",
        ),
        (
            "--inference_type=UINT8 --mean_values=1,2 --std_dev_values=1,2",
            "a number for each of `image`",
        ),
        (
            "--inference_type=UINT8 --mean_values=1 --std_dev_values=0",
            "must be positive",
        ),
        ("--input_shapes=1,20,20,1:1", "one shape for each"),
        ("--default_ranges_min=0", "--default_ranges_max"),
    ] {
        sandbox.expect_error(&format!("{EXAMPLE} {flags}"), cause);
    }
    let printed = sandbox.expect(0, &format!("{EXAMPLE} --reorder_across_fake_quant"));
    assert_says(&printed.stderr, "has no effect");
}

#[test]
fn graphs_are_drawn() {
    let sandbox = Sandbox::new();
    let folders = "--dump_graphviz_dir=phases --conversion_summary_dir=log";
    sandbox.expect(0, &format!("{EXAMPLE} {folders}"));
    let summary = sandbox.read_text("log/summary.txt");
    assert!(summary.starts_with("wrote out.tflite"));

    sandbox.expect(0, &format!("{EXAMPLE} --output_format=GRAPHVIZ_DOT"));
    for drawing in ["phases/1-import.dot", "out.tflite"] {
        assert!(sandbox.read_text(drawing).starts_with("digraph"));
    }
}
