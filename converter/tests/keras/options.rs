//! Choosing a part of a model, the forms that the results take, and the forms of an archive.

use std::num::NonZeroUsize;

use insta::assert_snapshot;
use serde_json::json;
use tflc_converter::Pipeline;
use tflc_converter::import::{self, ImportOptions, InputSpec};
use tflc_ir::Module;
use zip::CompressionMethod;

use crate::fixtures::{convert, read, record, tests, unzip, zip};
use crate::support::{self, has_operator};

tests![
    layers_are_lowered_to_few_operators,
    a_cut_has_the_type_that_the_model_has_there,
    a_layer_in_a_nested_model_can_be_named,
    a_constant_replaces_an_input,
    a_cut_after_a_lambda_needs_only_a_shape,
    a_standard_lstm_is_fused_on_request,
    qat_gives_an_integer_model_without_calibration,
    an_archive_may_be_compressed_or_unzipped,
];

const SEQUENTIAL: &str = "sequential_3_16/model.keras";

fn input(name: &str, shape: Option<&[usize]>) -> InputSpec {
    InputSpec {
        name: name.into(),
        shape: shape.map(|sizes| sizes.iter().copied().map(Some).collect()),
    }
}

/// The inputs and then the outputs, each as `name shape`.
fn ports(module: &Module) -> Vec<String> {
    let graph = module.graph(module.signatures[0].graph);
    let ports = graph.inputs().iter().chain(graph.outputs());
    ports
        .map(|port| format!("{} {}", port.name, graph.shape(port.value)))
        .collect()
}

/// The IR of the part of a model that one output needs.
fn lowered(path: &str, output: &str) -> Module {
    let options = ImportOptions {
        outputs: vec![output.into()],
        batch: NonZeroUsize::new(1),
        keep_lstm_loops: true,
        ..ImportOptions::default()
    };
    let file = import::parse(read(path).into()).unwrap();
    Pipeline::default().import(&file, &options).unwrap().module
}

fn layers_are_lowered_to_few_operators() {
    assert_snapshot!("sequential", lowered(SEQUENTIAL, "logits"));
    assert_snapshot!("gru", lowered("recurrent_3_16/model.keras", "gru"));
    let attention = lowered("attention_3_16/model.keras", "multi_head_attention");
    assert_snapshot!("attention", attention);
}

fn a_cut_has_the_type_that_the_model_has_there() {
    let options = ImportOptions {
        inputs: vec![input("norm", None)],
        outputs: vec!["hidden".into(), "flat".into()],
        batch: NonZeroUsize::new(4),
        ..ImportOptions::default()
    };
    let module = convert(read(SEQUENTIAL), &options).unwrap();
    assert_eq!(ports(&module), ["norm 4x2x2x2", "hidden 4x3", "flat 4x8"]);
}

fn a_layer_in_a_nested_model_can_be_named() {
    let options = ImportOptions {
        outputs: vec!["core@1/inside".into(), "core@1:1".into()],
        ..ImportOptions::default()
    };
    let module = convert(read("nested_2_22/model.h5"), &options).unwrap();
    let ports = ports(&module);
    assert_eq!(ports[1..], ["core@1/inside ?x3", "core@1:1 ?x3"]);
}

fn a_constant_replaces_an_input() {
    let options = ImportOptions {
        constants: vec![("a".into(), json!([[1, 2, 3]]))],
        ..ImportOptions::default()
    };
    let module = convert(read("nested_3_16/model.keras"), &options).unwrap();
    assert_eq!(module.graphs[0].inputs().len(), 1);
    assert_eq!(ports(&module)[0], "b ?x3");
}

fn a_cut_after_a_lambda_needs_only_a_shape() {
    let options = ImportOptions {
        inputs: vec![input("double", Some(&[1, 3]))],
        ..ImportOptions::default()
    };
    let module = convert(read("lambda_in_the_middle_2_22/model.h5"), &options).unwrap();
    assert_eq!(ports(&module), ["double 1x3", "after 1x2"]);
}

fn a_standard_lstm_is_fused_on_request() {
    let path = "recurrent_3_16/model.keras";
    let options = ImportOptions {
        batch: NonZeroUsize::new(2),
        fuse_lstm: true,
        ..ImportOptions::default()
    };
    let module = convert(read(path), &options).unwrap();
    assert!(has_operator(&module, "UNIDIRECTIONAL_SEQUENCE_LSTM"));
    assert!(!has_operator(&module, "WHILE"));
    record(path).replay(&module).remove(0).unwrap();
}

fn qat_gives_an_integer_model_without_calibration() {
    let module = convert(read("qat_2_22/model.h5"), &ImportOptions::default()).unwrap();
    let graph = &module.graphs[0];
    let layers: Vec<_> = graph
        .nodes()
        .filter(|node| node.op.name().contains("CONV"))
        .collect();
    assert_eq!(layers.len(), 3);
    for layer in layers {
        assert_eq!(graph.dtype(layer.outputs[0]), tflc_ir::DType::I8);
    }
}

fn an_archive_may_be_compressed_or_unzipped() {
    let options = ImportOptions::default();
    let members = unzip(&read("lookup_3_16/model.keras"));
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in &members {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let compressed = import::parse(zip(&members, CompressionMethod::Deflated).into());
    let [from_zip, from_folder] = [compressed, import::open(folder.path())]
        .map(|file| support::convert(&file.unwrap(), &options).unwrap());
    assert!(from_zip == from_folder);
}
