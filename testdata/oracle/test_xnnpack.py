"""What `tflc inspect` predicts of XNNPACK, against the operators and partitions that the real delegate takes."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
from ai_edge_litert.interpreter import Interpreter
from one_operator import run
from operator_examples import EXAMPLES
from test_contract import example, feeds_of, tflc
from test_quantized import LAYERED, MODELS, convert

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from operator_profile import declined_operators


def assert_prediction_holds(file):
    done = tflc("inspect", file, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)["xnnpack"]
    interpreter = Interpreter(str(file))
    interpreter.allocate_tensors()
    predicted = Counter(node["op"] for node in report["declined"] if node["subgraph"] == 0)
    assert predicted == declined_operators(interpreter)
    assert report["partitions"][0] == sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())


@pytest.mark.parametrize("type", ["f32", "q8", "qu8", "q16", "i32"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_one_operator(name, type, tmp_path):
    operator = example(name, type, None, tmp_path)
    if run(operator.file(), "xnnpack", feeds_of(operator), len(operator.outputs)) is None:
        pytest.skip("LiteRT does not run it")
    (tmp_path / "model.tflite").write_bytes(operator.file())
    assert_prediction_holds(tmp_path / "model.tflite")


@pytest.mark.parametrize("name", sorted(folder.name for folder in MODELS.iterdir() if folder.is_dir()))
def test_whole_model(name, tmp_path):
    mode = json.loads((MODELS / name / "case.json").read_text()).get("mode", "int8")
    convert(name, mode, tmp_path / "model.tflite", "--effort", "low")
    assert_prediction_holds(tmp_path / "model.tflite")


@pytest.mark.parametrize("mode", ["fp16", "weight-only", "dynamic", "dynamic-int4", "uint8", "int16x8", "int4"])
@pytest.mark.parametrize("name", LAYERED)
def test_format_of_weights(name, mode, tmp_path):
    convert(name, mode, tmp_path / "model.tflite", "--effort", "low")
    assert_prediction_holds(tmp_path / "model.tflite")
