//! What becomes of ONNX graphs: their interface, their sizes, their weights and their blockers.

use prost::Message;
use serde_json::json;
use tflc_converter::Pipeline;
use tflc_converter::import::ModelFile;
use tflc_converter::import::{ImportOptions, InputSpec, import, parse};
use tflc_ir::{DType, GraphId, Module, Port};
use tflc_schema::onnx::GraphProto;

use crate::onnx_graph::{
    assert_refused, declared, floats, graph, int_attribute, ints, model, try_convert,
};
use crate::support::{convert, has_operator};

fn converted(graph: GraphProto, options: &ImportOptions) -> Module {
    try_convert(&model(graph), options).unwrap()
}

fn names(ports: &[Port]) -> Vec<&str> {
    ports.iter().map(|port| &*port.name).collect()
}

#[test]
fn all_blockers_are_listed_by_their_node_names() {
    let nodes = [
        "a = Mystery x",
        "b = Relu x",
        "c = Neg x x",
        "y = Sum a b c",
        "unused = Other x",
    ];
    let mut graph = graph(&[2], &nodes);
    graph.node[1].attribute.push(int_attribute("leak", 1));
    let expected = [
        "3 nodes",
        "Mystery is not supported: `node_a`",
        "the attribute `leak`, which tflc cannot convert: `node_b`",
        "the input `x`, which tflc cannot convert: `node_c`",
    ];
    assert_refused(&model(graph), &expected);
}

#[test]
fn a_need_is_traced_to_the_input() {
    let graph = graph(&[-1, 2], &["y = SplitToSequence x"]);
    assert_refused(&model(graph), &["`node_y`", "--input-node x=1x2"]);
}

#[test]
fn nodes_may_be_in_any_order() {
    let graph = graph(&[2], &["y = Exp a", "a = Sin x"]);
    assert!(has_operator(
        &converted(graph, &ImportOptions::default()),
        "SIN"
    ));
}

#[test]
fn an_input_with_an_initializer_is_a_constant_unless_it_is_named() {
    let mut graph = graph(&[2], &["y = Mul x w"]);
    graph.input.push(declared("w", &[2]));
    graph.initializer.push(floats("w", &[2], vec![2.0, 3.0]));
    let mut options = ImportOptions::default();
    let module = converted(graph.clone(), &options);
    assert_eq!(names(module.graph(GraphId::MAIN).inputs()), ["x"]);

    let name = "w".to_owned();
    options.inputs.push(InputSpec { name, shape: None });
    let module = converted(graph, &options);
    assert_eq!(names(module.graph(GraphId::MAIN).inputs()), ["w", "x"]);
}

#[test]
fn the_graph_is_cut_at_tensors_and_at_nodes() {
    let graph = graph(
        &[2, 3],
        &[
            "a = Transpose x",
            "b = Sin x",
            "c = Add a b",
            "y = Mystery c",
        ],
    );
    let options = ImportOptions {
        inputs: vec![InputSpec {
            name: "a".into(),
            shape: Some(vec![Some(2), Some(3)]),
        }],
        constants: vec![("node_b".into(), json!(0.5))],
        outputs: vec!["node_c:0".into()],
        ..ImportOptions::default()
    };
    let module = converted(graph, &options);
    let main = module.graph(GraphId::MAIN);
    assert_eq!(names(main.inputs()), ["a"]);
    assert_eq!(names(main.outputs()), ["node_c:0"]);
    assert_eq!(main.nodes().count(), 1);
}

/// `x.view(x.size(0) * factor, -1)`.
fn viewing_graph(batch: i64, factor: i64) -> GraphProto {
    let nodes = [
        "shape = Shape x",
        "batch = Gather shape first",
        "rows = Mul batch factor",
        "sizes = Concat rows rest",
        "y = Reshape x sizes",
    ];
    let mut graph = graph(&[batch, 4096], &nodes);
    graph.node[3].attribute.push(int_attribute("axis", 0));
    graph.initializer = vec![
        ints("first", &[0]),
        ints("factor", &[factor]),
        ints("rest", &[-1]),
    ];
    graph
}

fn has_int64(module: &Module) -> bool {
    let main = module.graph(GraphId::MAIN);
    let mut results = main.nodes().flat_map(|node| node.outputs.to_vec());
    results.any(|result| main.dtype(result) == DType::I64)
}

#[test]
fn shape_arithmetic_folds_away_or_becomes_int32() {
    let options = ImportOptions::default();
    let fixed = converted(viewing_graph(3, 2), &options);
    assert_eq!(fixed.graph(GraphId::MAIN).nodes().count(), 1);
    assert!(!has_int64(&converted(viewing_graph(-1, 2), &options)));
    // A size times a large number may need 64 bits.
    assert!(has_int64(&converted(viewing_graph(-1, 4096), &options)));
}

#[test]
fn tied_and_equal_weights_are_stored_once() {
    const SIZE: usize = 128;
    let values = Vec::from_iter((0..SIZE * SIZE).map(|index| index as f32));
    let nodes = [
        "turned = Transpose w",
        "a = MatMul x turned",
        "b = Sin a",
        "y = Gemm b copy",
    ];
    let mut graph = graph(&[1, SIZE as i64], &nodes);
    graph.node[3].attribute.push(int_attribute("transB", 1));
    for name in ["w", "copy"] {
        graph
            .initializer
            .push(floats(name, &[SIZE as i64; 2], values.clone()));
    }
    let file = parse(model(graph).encode_to_vec().into()).unwrap();
    let bytes = convert(&file, &ImportOptions::default()).unwrap();
    assert!(bytes.len() < 2 * size_of_val(&values[..]));

    // They are also never copied on their way.
    let ModelFile::Source(source) = &file else {
        panic!("an ONNX file is a source model");
    };
    let imported = import(source.as_ref(), &ImportOptions::default()).unwrap();
    let main = imported.module.graph(GraphId::MAIN);
    for node in main
        .nodes()
        .filter(|node| node.op.name() == "FULLY_CONNECTED")
    {
        let weights = main.constant(node.inputs[1]).unwrap().bytes();
        assert!(source.bytes().as_ptr_range().contains(&weights.as_ptr()));
    }
}

#[test]
fn the_example_becomes_plain_layers() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../testdata/example/model.onnx"
    );
    let file = tflc_converter::import::open(path.as_ref()).unwrap();
    let imported = Pipeline::default().import(&file, &ImportOptions::default());
    insta::assert_snapshot!(imported.unwrap().module.to_string());
}
