//! Damaged ONNX files, the limits on them, and their external data.

use std::fs;
use std::path::Path;

use prost::Message;
use tflc_converter::import::{ImportOptions, ModelFile, open, parse};
use tflc_schema::onnx::attribute_proto::AttributeType;
use tflc_schema::onnx::tensor_proto::DataLocation;
use tflc_schema::onnx::{AttributeProto, FunctionProto, ModelProto, StringStringEntryProto};

use crate::onnx_graph::{assert_refused, floats, graph, model, node};
use crate::support::convert;

const WEIGHTS: [f32; 2] = [1.5, 2.5];

fn scaling_model() -> ModelProto {
    let mut graph = graph(&[2], &["y = Mul x w"]);
    graph.initializer.push(floats("w", &[2], WEIGHTS.to_vec()));
    model(graph)
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let whole = scaling_model().encode_to_vec();
    for length in 0..whole.len() {
        let file = parse(whole[..length].to_vec().into());
        assert!(!file.is_ok_and(|file| convert(&file, &ImportOptions::default()).is_ok()));
    }
    let half = parse(whole[..whole.len() / 2].to_vec().into());
    assert!(half.is_err_and(|error| error.to_string().contains("truncated")));
}

#[test]
fn malformed_graphs_are_refused_by_name() {
    let cycle = graph(&[2], &["a = Add x y", "y = Relu a"]);
    assert_refused(&model(cycle), &["cycle"]);
    let twice = graph(&[2], &["y = Relu x", "y = Neg x"]);
    assert_refused(&model(twice), &["two nodes", "`y`"]);
    let dangling = graph(&[2], &["y = Add x lost"]);
    assert_refused(&model(dangling), &["`node_y`", "`lost`"]);
    assert_refused(&model(graph(&[2], &[])), &["output `y`"]);

    let mut short = graph(&[2], &["y = Mul x w"]);
    short.initializer.push(floats("w", &[2], vec![1.0]));
    assert_refused(&model(short), &["`w`", "needs 8 bytes, but has 4"]);
}

#[test]
fn an_opset_outside_the_known_ones_is_refused() {
    for version in [6, 99] {
        let mut model = scaling_model();
        model.opset_import[0].version = version;
        assert_refused(&model, &[&format!("opset {version}"), "opset_version"]);
    }
}

#[test]
fn a_recursive_function_reaches_the_limit_on_nesting() {
    let mut model = model(graph(&[2], &["y = Again x"]));
    model.functions.push(FunctionProto {
        name: "Again".into(),
        input: vec!["x".into()],
        output: vec!["y".into()],
        node: vec![node("y = Again x")],
        ..FunctionProto::default()
    });
    assert_refused(&model, &["nest deeper", "64"]);
}

#[test]
fn deeply_nested_graphs_reach_the_limit_on_records() {
    let mut nested = graph(&[2], &[]);
    for _ in 0..40 {
        let mut outer = graph(&[2], &["y = If x"]);
        outer.node[0].attribute.push(AttributeProto {
            r#type: AttributeType::Graph.into(),
            g: Some(Box::new(nested)),
            ..AttributeProto::default()
        });
        nested = outer;
    }
    assert_refused(&model(nested), &["nest deeper", "100"]);
}

/// The scaling model, with its weights four bytes into the file at `location`.
fn with_external_data(location: &str) -> ModelProto {
    let mut model = scaling_model();
    let weights = &mut model.graph.as_mut().unwrap().initializer[0];
    weights.raw_data.clear();
    weights.data_location = DataLocation::External.into();
    for (key, value) in [("location", location), ("offset", "4"), ("length", "8")] {
        weights.external_data.push(StringStringEntryProto {
            key: key.into(),
            value: value.into(),
        });
    }
    model
}

fn write_data(path: &Path) {
    let numbers = [0.0, WEIGHTS[0], WEIGHTS[1]];
    fs::write(path, bytemuck::cast_slice(&numbers)).unwrap();
}

fn open_in(folder: &Path, location: &str) -> ModelFile {
    let path = folder.join("model.onnx");
    fs::write(&path, with_external_data(location).encode_to_vec()).unwrap();
    open(&path).unwrap()
}

fn convert_in(folder: &Path, location: &str) -> Result<Vec<u8>, String> {
    let file = open_in(folder, location);
    convert(&file, &ImportOptions::default()).map_err(|error| error.to_string())
}

#[test]
fn external_data_gives_the_same_file_as_embedded_data() {
    let embedded = parse(scaling_model().encode_to_vec().into()).unwrap();
    let expected = convert(&embedded, &ImportOptions::default()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("data")).unwrap();
    write_data(&folder.path().join("data/weights"));
    for location in ["data/weights", "./data/weights", "data\\weights"] {
        assert_eq!(convert_in(folder.path(), location).unwrap(), expected);
    }
}

#[test]
fn external_data_outside_the_folder_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    let outside = root.path().join("weights");
    fs::create_dir(&folder).unwrap();
    write_data(&outside);
    let mut locations = vec!["../weights", "..\\weights", outside.to_str().unwrap()];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        locations.push("link");
    }
    for location in locations {
        let message = convert_in(&folder, location).unwrap_err();
        assert!(message.contains("outside the model's folder"), "{message}");
    }
}

#[test]
#[cfg(unix)]
fn a_model_and_its_data_may_both_link_into_a_cache() {
    let cache = tempfile::tempdir().unwrap();
    let links = tempfile::tempdir().unwrap();
    write_data(&cache.path().join("2"));
    for (target, name) in [("1", "model.onnx"), ("2", "weights")] {
        std::os::unix::fs::symlink(cache.path().join(target), links.path().join(name)).unwrap();
    }
    convert_in(links.path(), "weights").unwrap();
}

#[test]
fn missing_or_short_external_data_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let missing = convert_in(folder.path(), "weights").unwrap_err();
    assert!(missing.contains("`weights`, which is no file"), "{missing}");
    fs::write(folder.path().join("weights"), [0; 6]).unwrap();
    let short = convert_in(folder.path(), "weights").unwrap_err();
    assert!(
        short.contains("byte 12") && short.contains("only 6"),
        "{short}"
    );
    assert_refused(&with_external_data("weights"), &["given as bytes"]);
}

#[test]
fn the_checksum_covers_external_data() {
    let folder = tempfile::tempdir().unwrap();
    let mut checksums = Vec::new();
    for byte in [1, 2] {
        fs::write(folder.path().join("weights"), [byte; 12]).unwrap();
        checksums.push(open_in(folder.path(), "weights").checksum(&ImportOptions::default()));
    }
    assert_ne!(checksums[0], checksums[1]);
}
