"""Custom and Flex operators, compared with those that TensorFlow's converter writes."""

import os
import subprocess

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

tf = pytest.importorskip("tensorflow")
TFLC = os.environ.get("TFLC", "target/release/tflc")

FLEX = {
    "AdjustHue": ("float32", lambda x: tf.raw_ops.AdjustHue(images=x, delta=0.25) + 1),
    "AdjustSaturation": ("float32", lambda x: tf.raw_ops.AdjustSaturation(images=x[:, :3], scale=0.5)),
    "StringToNumber": ("string", lambda x: tf.strings.to_number(x, tf.int32) * 2),
    "StringSplitV2": ("string", lambda x: tf.raw_ops.StringSplitV2(input=x[0, 0], sep=",", maxsplit=2)),
}

ATTRIBUTES = """
    attr { key: "count" value { i: -70000 } }
    attr { key: "flag" value { b: true } }
    attr { key: "mode" value { s: "fast" } }
    attr { key: "names" value { list { s: "a" s: "bc" } } }
    attr { key: "rate" value { f: 0.1 } }
    attr { key: "sizes" value { list { i: 1 i: 300 } } }
    attr { key: "weights" value { list { f: 0.5 f: -2 } } }
    attr { key: "kind" value { type: DT_INT64 } }
"""
CUSTOM = f"""
    node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} }}
    node {{ name: "y" op: "Pair" input: "x" {ATTRIBUTES} }}
"""
CUSTOM_DEFINITION = """
    name: "Pair" input_arg { name: "x" type: DT_FLOAT }
    output_arg { name: "first" type: DT_FLOAT } output_arg { name: "second" type: DT_FLOAT }
    attr { name: "count" type: "int" } attr { name: "flag" type: "bool" } attr { name: "mode" type: "string" }
    attr { name: "names" type: "list(string)" } attr { name: "rate" type: "float" }
    attr { name: "sizes" type: "list(int)" } attr { name: "weights" type: "list(float)" }
    attr { name: "kind" type: "type" }
"""


def ours(path, *flags):
    subprocess.run([TFLC, "convert", path, "-o", path.with_suffix(".tflite"), *flags], check=True)
    return path.with_suffix(".tflite").read_bytes()


def only_custom_operator(content):
    """Its code, the types of its operands and results, and its options."""
    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    [operator] = [op for op in graph.operators if model.operatorCodes[op.opcodeIndex].customCode]
    types = [[graph.tensors[index].type for index in side] for side in (operator.inputs, operator.outputs)]
    return (
        model.operatorCodes[operator.opcodeIndex].customCode,
        types,
        flexbuffers.GetRoot(bytes(operator.customOptions)),
    )


def flex_node(options):
    op, node = options.AsVector
    node = tf.compat.v1.NodeDef.FromString(bytes(node.AsStringBytes))
    return op.AsString, node.op, len(node.input), dict(node.attr)


@pytest.mark.parametrize("op", FLEX)
def test_flex_operators_are_encoded_as_tensorflow_does(op, tmp_path):
    dtype, build = FLEX[op]
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(dtype, [2, 4, 3], "x")
        outputs = [tf.identity(y) for y in tf.nest.flatten(build(x))]
        converter = tf.compat.v1.lite.TFLiteConverter.from_session(session, [x], outputs)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        *expected, expected_options = only_custom_operator(converter.convert())
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    *actual, options = only_custom_operator(ours(tmp_path / "model.pb", "--allow-flex-ops"))
    assert actual == expected
    assert flex_node(options) == flex_node(expected_options)


def test_custom_operators_are_encoded_as_tensorflow_does(tmp_path):
    from tensorflow.lite.python.convert import register_custom_opdefs

    path = tmp_path / "model.pbtxt"
    path.write_text(CUSTOM)
    register_custom_opdefs([CUSTOM_DEFINITION])
    converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(path), ["x"], ["y", "y:1"], {"x": [2, 3]})
    converter.allow_custom_ops = True
    *expected, expected_options = only_custom_operator(converter.convert())
    flags = ["--allow-custom-ops", "--input-node=x=2x3", "--output-node=y", "--output-node=y:1"]
    *actual, options = only_custom_operator(ours(path, *flags))
    assert actual == expected
    assert options.Value == expected_options.Value


def test_litert_runs_the_detection_post_process(tmp_path):
    with tf.Graph().as_default() as graph:
        operands = [
            tf.compat.v1.placeholder("float32", [1, 2, size], name) for name, size in [("boxes", 4), ("scores", 3)]
        ]
        tf.identity_n([*operands, tf.constant([[0.5, 0.5, 1, 1], [5.5, 5.5, 1, 1]])], name="found")
    model = graph.as_graph_def()
    node = model.node[-1]
    node.op = "TFLite_Detection_PostProcess"
    node.attr.clear()
    for name, number in {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2}.items():
        node.attr[name].i = number
    for name in ["nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"]:
        node.attr[name].f = 0.5
    (tmp_path / "model.pb").write_bytes(model.SerializeToString())
    outputs = [f"--output-node=found:{index}" for index in range(4)]
    interpreter = Interpreter(model_content=ours(tmp_path / "model.pb", "--allow-custom-ops", *outputs))
    scores = np.array([[[0, 0.6, 0], [0, 0, 0.9]]], np.float32)
    found = interpreter.get_signature_runner()(boxes=np.zeros([1, 2, 4], np.float32), scores=scores)
    assert found["found:0"].tolist() == [[[5, 5, 6, 6], [0, 0, 1, 1]]]
    assert found["found:1"].tolist() == [[1, 0]]
