//! What the StableHLO front end does with options and with damaged files, and the IR that it gives.
//!
//! `testdata/generate/jax_programs` has the source of each program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use fastrand::Rng;
use libtest_mimic::Trial;
use serde_json::json;
use tflc_converter::Pipeline;
use tflc_converter::import::{ImportOptions, InputSpec, ModelFile, parse};
use tflc_ir::{GraphId, Module, Port};

use crate::case::{Case, read_cases};

/// The programs whose IR after fusion is kept as a snapshot.
const SNAPSHOTS: &[&str] = &[
    "activation/gelu_exact",
    "activation/selu",
    "activation/softmax_first_axis",
    "activation/softplus",
    "conv_transpose/3_by_2_same",
    "dot/heads",
    "flax/layer_norm",
    "flax/residual_any_batch",
    "gather/embedding",
    "loop/scan",
    "resize/bilinear_up",
    "scatter/add_drop",
    "sort/two_keys",
    "text/quantized_dense",
    "window/average_same",
];

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| read_cases("stablehlo.jsonl.gz"));

pub fn trials() -> Vec<Trial> {
    let tests: [(&str, fn()); 8] = [
        (
            "ports_have_the_names_of_the_source",
            ports_have_the_names_of_the_source,
        ),
        ("any_tensor_can_be_a_port", any_tensor_can_be_a_port),
        (
            "inputs_can_be_ordered_and_pinned",
            inputs_can_be_ordered_and_pinned,
        ),
        (
            "only_symbolic_sizes_can_be_chosen",
            only_symbolic_sizes_can_be_chosen,
        ),
        (
            "a_graph_counts_the_operators_that_it_calls",
            a_graph_counts_the_operators_that_it_calls,
        ),
        ("truncated_files_say_so", truncated_files_say_so),
        (
            "text_and_newer_files_name_the_way_out",
            text_and_newer_files_name_the_way_out,
        ),
        ("damaged_files_cause_no_panic", damaged_files_cause_no_panic),
    ];
    let mut trials = Vec::new();
    for (name, test) in tests {
        trials.push(Trial::test(format!("stablehlo::{name}"), move || {
            test();
            Ok(())
        }));
    }
    for case in CASES.iter() {
        let name = format!("agrees_with_jax::{}", case.name);
        trials.push(Trial::test(name, || Ok(case.replay()?)));
    }
    for &name in SNAPSHOTS {
        trials.push(Trial::test(
            format!("stablehlo::snapshot::{name}"),
            move || {
                let module = import(name, &ImportOptions::default()).unwrap();
                insta::assert_snapshot!(name.replace('/', "_"), module, name);
                Ok(())
            },
        ));
    }
    trials
}

fn file(name: &str) -> Vec<u8> {
    let case = CASES.iter().find(|case| case.name == name);
    case.unwrap().model().to_vec()
}

fn import_bytes(bytes: Vec<u8>, options: &ImportOptions) -> Result<Module, String> {
    let file = parse(bytes.into()).map_err(|error| error.to_string())?;
    let imported = Pipeline::default().import(&file, options);
    Ok(imported.map_err(|error| error.to_string())?.module)
}

fn import(name: &str, options: &ImportOptions) -> Result<Module, String> {
    import_bytes(file(name), options)
}

/// The inputs and outputs as text, such as `x: 2x3 -> y: 2`.
fn interface(module: &Module) -> String {
    let graph = module.graph(GraphId::MAIN);
    let sides = [graph.inputs(), graph.outputs()].map(|ports: &[Port]| {
        let texts = ports
            .iter()
            .map(|port| format!("{}: {}", port.name, graph.shape(port.value)));
        texts.collect::<Vec<_>>().join(", ")
    });
    sides.join(" -> ")
}

fn with_input(name: &str, shape: Option<&[usize]>) -> ImportOptions {
    let input = InputSpec {
        name: name.into(),
        shape: shape.map(|sizes| sizes.iter().copied().map(Some).collect()),
    };
    ImportOptions {
        inputs: vec![input],
        ..ImportOptions::default()
    }
}

fn ports_have_the_names_of_the_source() {
    let module = import("file/named_ports", &ImportOptions::default()).unwrap();
    assert_eq!(
        interface(&module),
        "batch_image: 2x3, scale: 3 -> logits: 2x3, total: 2"
    );
    assert_eq!(module.signatures[0].key, "serving_default");
}

fn any_tensor_can_be_a_port() {
    let mut options = with_input("Network/Conv_0/add", None);
    options.outputs = vec!["Network/Dense_0/add".into()];
    let module = import("flax/residual", &options);
    // The residual connection still reads the model's own input.
    assert_eq!(
        interface(&module.unwrap()),
        "Network/Conv_0/add: 1x8x8x4, x: 1x8x8x4 -> Network/Dense_0/add: 1x3"
    );

    options.outputs = vec!["Network/Dense_0/ad".into()];
    let error = import("flax/residual", &options).unwrap_err();
    assert!(
        error.contains("did you mean `Network/Dense_0/add`"),
        "{error}"
    );
}

fn inputs_can_be_ordered_and_pinned() {
    let module = import("file/named_ports", &with_input("scale", None)).unwrap();
    assert!(interface(&module).starts_with("scale: 3, batch_image: 2x3 ->"));

    let options = ImportOptions {
        constants: vec![("scale".into(), json!([1.0, 2.0, 3.0]))],
        outputs: vec!["total".into()],
        ..ImportOptions::default()
    };
    let module = import("file/named_ports", &options).unwrap();
    assert_eq!(interface(&module), "batch_image: 2x3 -> total: 2");
}

fn only_symbolic_sizes_can_be_chosen() {
    let module = import("symbolic/dense", &with_input("arg0", Some(&[7, 4]))).unwrap();
    assert_eq!(interface(&module), "arg0: 7x4 -> output_0: 7x3");

    let error = import("symbolic/dense", &with_input("arg0", Some(&[7, 5]))).unwrap_err();
    assert!(
        error.contains("was exported with the shape ?x4, not 7x5"),
        "{error}"
    );

    // The height was exported as `h + 3`, with `h` at least 1.
    let error = import("symbolic/pool", &with_input("arg0", Some(&[1, 3, 6, 2]))).unwrap_err();
    assert!(error.contains("Expected value >= 1"), "{error}");
}

fn a_graph_counts_the_operators_that_it_calls() {
    let Ok(ModelFile::Source(model)) = parse(file("graph/network").into()) else {
        panic!("the file is no source model");
    };
    let counts = model.operator_counts(&ImportOptions::default()).unwrap();
    assert_eq!(counts["XlaCallModule"], 1);
    assert_eq!(counts["stablehlo.convolution"], 1);
}

fn truncated_files_say_so() {
    for name in ["version/0.9.0", "version/1.17.0"] {
        let whole = file(name);
        for length in 4..whole.len() {
            let error = parse(whole[..length].to_vec().into()).err().unwrap();
            assert!(
                error.to_string().contains("is truncated"),
                "{length}: {error}"
            );
        }
    }
}

fn text_and_newer_files_name_the_way_out() {
    let options = ImportOptions::default();
    let text = b"module @jit_f {\n  func.func public @main(".to_vec();
    let error = import_bytes(text, &options).unwrap_err();
    assert!(
        error.contains("MLIR as text") && error.contains("jax.export"),
        "{error}"
    );

    let mut newer = file("dot/dense");
    let position = newer.windows(6).position(|name| name == b"add_v1").unwrap();
    newer[position + 5] = b'7';
    let error = import_bytes(newer, &options).unwrap_err();
    assert!(
        error.contains("vhlo.add_v7") && error.contains("update tflc"),
        "{error}"
    );
}

/// Set `TFLC_ROUNDS` to damage each file more often.
fn damaged_files_cause_no_panic() {
    let rounds: u64 = std::env::var("TFLC_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    let mut panicked = Vec::new();
    for (index, case) in (0..).zip(CASES.iter()) {
        let whole = case.model();
        for round in 0..rounds {
            let mut rng = Rng::with_seed(round << 32 | index);
            let mut damaged = whole.to_vec();
            // A small step keeps an index valid more often than a random byte would.
            let byte = &mut damaged[rng.usize(..whole.len())];
            *byte = byte.wrapping_add_signed([-4, -2, -1, 1, 2, 4][rng.usize(..6)]);
            if catch_unwind(AssertUnwindSafe(|| {
                case.convert_file(damaged.into()).is_ok()
            }))
            .is_err()
            {
                panicked.push(format!("{} in round {round}", case.name));
            }
        }
    }
    assert!(panicked.is_empty(), "these caused a panic: {panicked:?}");
}
