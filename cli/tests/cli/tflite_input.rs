//! `.tflite` files of other converters as the input of a conversion, and `--batch`.
//!
//! The expected outputs in `testdata/tflite_inputs` come from MediaPipe's own runtime, except for
//! those of the batch norm.

use std::io::{Cursor, Read};

use serde_json::json;
use tflc_ir::{DType, Op};

use crate::graphs::{FLOAT, attribute, constant};
use crate::sandbox::{Sandbox, assert_says, floats};

const AGAINST_RECORD: &str = "--data samples.npz --expected expected.npz --min-sqnr";

fn with_model(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy(&format!("tflite_inputs/{name}"), "");
    sandbox
}

fn read(file: Vec<u8>) -> tflc_ir::Module {
    tflc_ir::tflite::read(file.into()).unwrap()
}

fn becomes_builtins(name: &str) {
    let sandbox = with_model(name);
    let module = read(sandbox.convert("model.tflite"));
    let mut nodes = module.graphs[0].nodes();
    assert!(!nodes.any(|node| matches!(node.op, Op::Custom { .. })));
    sandbox.expect(0, &format!("check out.tflite {AGAINST_RECORD} 90"));
    // The commands that only run a model take the original too.
    sandbox.expect(0, &format!("check model.tflite {AGAINST_RECORD} 90"));
}

macro_rules! mediapipe_tests {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            becomes_builtins(stringify!($name));
        }
    )*};
}

mediapipe_tests! {
    transposed_convolutions pool_and_unpool pool_indices resampler crop_matrix cropped_image
    moved_landmarks batch_norm
}

#[test]
fn inspect_shows_the_custom_operators_that_a_file_has() {
    let printed = with_model("resampler").expect(0, "inspect model.tflite");
    assert_says(&printed.stdout, "Resampler");
}

#[test]
fn an_operator_that_has_no_builtin_form_stays_with_a_note() {
    let sandbox = with_model("pool_and_unpool");
    let mut file = sandbox.read("model.tflite");
    // The options of the 2x2 pools end with their activation, which becomes RELU.
    let options = [1u32, 2, 2, 2, 2, 0].map(u32::to_le_bytes).concat();
    let start = file.windows(options.len()).position(|at| at == options);
    file[start.unwrap() + 20] = 1;
    sandbox.write("model.tflite", file);
    let printed = sandbox.expect(0, "convert model.tflite -o out.tflite");
    assert_says(&printed.stderr, "stays the custom operator");
    assert_says(&printed.stderr, "it has a fused activation");
}

#[test]
fn products_with_constant_weights_get_four_bits() {
    let sandbox = with_model("batch_matmuls");
    let module = read(sandbox.convert("model.tflite --quantize dynamic-int4"));
    let graph = &module.graphs[0];
    let mut weight_types = Vec::new();
    for node in graph.nodes() {
        assert!(!matches!(node.op, Op::BatchMatMul { .. }) && node.op != Op::ADD);
        if matches!(node.op, Op::FullyConnected(_)) {
            weight_types.push(graph.dtype(node.inputs[1]));
        }
    }
    assert_eq!(weight_types, [DType::I4; 4]);
    sandbox.expect(0, &format!("check out.tflite {AGAINST_RECORD} 12"));
}

#[test]
fn float16_weights_stay_unless_the_model_is_quantized() {
    let sandbox = with_model("batch_matmuls");
    let module = read(sandbox.convert("model.tflite"));
    let mut nodes = module.graphs[0].nodes();
    assert!(nodes.any(|node| node.op == Op::Dequantize));
    sandbox.expect(0, &format!("check out.tflite {AGAINST_RECORD} 90"));
}

#[test]
fn int8_keeps_the_metadata_and_the_appended_files() {
    let sandbox = with_model("transposed_convolutions");
    sandbox.expect(
        0,
        "calibrate model.tflite --calibration samples.npz -o a.stats",
    );
    for source in ["--calibration samples.npz", "--ranges a.stats"] {
        let file = sandbox.convert(&format!("model.tflite --quantize int8 {source}"));
        sandbox.expect(0, &format!("check out.tflite {AGAINST_RECORD} 25"));

        let mut archive = zip::ZipArchive::new(Cursor::new(&file)).unwrap();
        let mut labels = String::new();
        let mut entry = archive.by_name("labels.txt").unwrap();
        entry.read_to_string(&mut labels).unwrap();
        assert_eq!(labels, "cat\ndog\n");
        let metadata = read(file.clone()).metadata;
        assert!(metadata.contains(&("notes".into(), "kept as it is".into())));
    }
}

/// Holds `rows.pbtxt`, which reshapes its input of the shape `?x2` to `new_shape` and scales it.
fn with_dynamic_batch(new_shape: [i32; 2]) -> Sandbox {
    let dtype = attribute("dtype", "type: DT_FLOAT");
    let shape = attribute("shape", "shape { dim { size: -1 } dim { size: 2 } }");
    let sizes = format!(
        "tensor {{ dtype: DT_INT32 tensor_shape {{ dim {{ size: 2 }} }} int_val: {new_shape:?} }}"
    );
    let sizes = attribute("value", &sizes);
    let graph = [
        format!(r#"node {{ name: "x" op: "Placeholder" {dtype} {shape} }}"#),
        format!(r#"node {{ name: "sizes" op: "Const" {sizes} }}"#),
        format!(r#"node {{ name: "rows" op: "Reshape" input: ["x", "sizes"] {FLOAT} }}"#),
        constant("factor", &[], &[2.0]),
        format!(r#"node {{ name: "y" op: "Mul" input: ["rows", "factor"] {FLOAT} }}"#),
    ];
    let sandbox = Sandbox::new();
    sandbox.write("rows.pbtxt", graph.concat());
    sandbox.write("dynamic.tflite", sandbox.convert("rows.pbtxt"));
    sandbox
}

fn output_sizes(file: Vec<u8>) -> Option<Vec<usize>> {
    let graph = &read(file).graphs[0];
    graph.shape(graph.outputs()[0].value).sizes()
}

#[test]
fn batch_fixes_the_first_dimension_of_a_graph_and_of_a_file() {
    let sandbox = with_dynamic_batch([-1, 1]);
    assert_eq!(output_sizes(sandbox.read("dynamic.tflite")), None);
    sandbox.write("x.npy", floats(&[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    for model in ["rows.pbtxt", "dynamic.tflite"] {
        for target in ["litert", "micro"] {
            let file = sandbox.convert(&format!("{model} --batch 3 --target {target}"));
            assert_eq!(output_sizes(file), Some(vec![6, 1]));
            let found = sandbox.run("out.tflite --data x.npy", "y");
            assert_eq!(found, [2.0, 4.0, 6.0, 8.0, 10.0, 12.0]);
        }
        sandbox.expect(
            0,
            &format!("check out.tflite --reference {model} --data x.npy"),
        );
        let report = sandbox.json(&format!("inspect {model} --batch 3"));
        assert_eq!(report["signatures"][0]["inputs"][0]["shape"], json!([3, 2]));
    }
}

#[test]
fn a_recipe_may_hold_the_batch_and_the_flag_overrides_it() {
    let sandbox = with_dynamic_batch([-1, 1]);
    sandbox.write("recipe.toml", "batch = 2");
    let file = sandbox.convert("rows.pbtxt --recipe recipe.toml");
    assert_eq!(output_sizes(file), Some(vec![4, 1]));
    let file = sandbox.convert("rows.pbtxt --recipe recipe.toml --batch 5");
    assert_eq!(output_sizes(file), Some(vec![10, 1]));

    sandbox.write("recipe.toml", "\nbatch = 0");
    sandbox.expect_error(
        "convert rows.pbtxt -o out.tflite --recipe recipe.toml",
        "line 2",
    );
    sandbox.expect_error("convert rows.pbtxt -o out.tflite --batch 0", "--batch");
}

#[test]
fn a_batch_that_the_model_cannot_take_is_refused() {
    let sandbox = with_dynamic_batch([1, 4]);
    sandbox.expect_error("convert rows.pbtxt -o out.tflite --batch 3", "`rows`");
    for batch in [3, u32::MAX] {
        let arguments = format!("convert dynamic.tflite -o out.tflite --batch {batch}");
        sandbox.expect_error(&arguments, "does not take a batch of");
    }
}

#[test]
fn batch_says_when_an_input_keeps_its_own() {
    let sandbox = with_model("resampler");
    for model in ["model.pb", "model.tflite"] {
        let printed = sandbox.expect(0, &format!("convert {model} -o out.tflite --batch 4"));
        assert_says(&printed.stderr, "whose first dimension is fixed at 1");
    }
}
