//! No node is converted while it has an attribute that the front end did not read.

use prost::Message;
use tflc_converter::import::{self, ImportOptions};
use tflc_schema::tensorflow::attr_value::Value;
use tflc_schema::tensorflow::{AttrEntry, AttrValue, GraphDef};

use crate::record::Record;
use crate::support::{convert, programs_folder};
use crate::text_graph::{
    assert_refused, attribute, function_attribute, identity_function, input_x, node, node_with,
    try_convert, try_convert_with,
};

fn unknown_attribute() -> String {
    attribute("surprise", "b: true")
}

fn call_graph(op: &str, extra_attribute: String) -> String {
    let attributes = [function_attribute("f", "same"), extra_attribute];
    input_x() + &node_with("y", op, &["x"], &attributes) + &identity_function("same")
}

#[test]
fn a_batch_function_is_checked_like_any_other_call() {
    let setting = attribute("max_batch_size", "i: 8");
    try_convert(call_graph("BatchFunction", setting)).unwrap();
    for op in ["BatchFunction", "PartitionedCall"] {
        assert_refused(call_graph(op, unknown_attribute()), &["`y`", "`surprise`"]);
    }
}

#[test]
fn a_node_that_only_runs_for_its_effect_is_checked() {
    let attributes = [unknown_attribute(), function_attribute("f", "same")];
    for op in ["NoOp", "Assert", "StatefulPartitionedCall"] {
        let graph = input_x()
            + &node_with("effect", op, &["x"], &attributes)
            + &node("y", "Relu", &["x", "^effect"])
            + &identity_function("same");
        assert_refused(graph, &["`effect`", "`surprise`"]);
    }
}

#[test]
fn an_attribute_that_a_function_leaves_to_its_caller_is_not_read_as_its_default() {
    let open = attribute("shape", "placeholder: 'size'");
    let graph = input_x() + &node_with("y", "PlaceholderWithDefault", &["x"], &[open]);
    assert_refused(graph, &["`y`", "`shape`"]);
}

#[test]
fn a_custom_operator_keeps_its_attributes() {
    let graph = input_x() + &node_with("y", "Mine", &["x"], &[unknown_attribute()]);
    let options = ImportOptions {
        allow_custom_ops: true,
        ..ImportOptions::default()
    };
    let file = try_convert_with(graph, &options).unwrap();
    assert!(file.windows(8).any(|bytes| bytes == b"surprise"));
}

#[test]
fn each_operator_of_a_tensorflow_1_loop_is_checked() {
    let record = Record::load("loop_grows_v1");
    let file = std::fs::read(programs_folder().join("loop_grows_v1/model.pb")).unwrap();
    let original = GraphDef::decode(&file[..]).unwrap();
    for op in "Enter Merge Switch LoopCond NextIteration Exit".split(' ') {
        let mut graph = original.clone();
        for node in graph.node.iter_mut().filter(|node| node.op == op) {
            let value = Some(Value::B(true));
            node.attr.push(AttrEntry {
                key: "surprise".into(),
                value: Some(AttrValue { value }),
            });
        }
        let model = import::parse(graph.encode_to_vec().into()).unwrap();
        let message = convert(&model, &record.options())
            .expect_err(op)
            .to_string();
        assert!(message.contains("`surprise`"), "{op}: {message}");
    }
}
