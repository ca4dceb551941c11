"""`--runtime-library`, with the library that the ai-edge-litert wheel ships."""

import json
from pathlib import Path

import ai_edge_litert
import numpy as np
import pytest
from arena_cases import control_flow
from one_operator import Operand, run_here
from small_graphs import Graph, calls, floats, tflc

EXAMPLE = Path(__file__).parents[1] / "example"
LIBRARY = ["--runtime-library", next(Path(ai_edge_litert.__file__).parent.glob("libLiteRt.*"))]
INT8 = ["--quantize", "int8", "--calibration", EXAMPLE / "calibration.npz", "--effort", "low"]
SAMPLES = ["--data", EXAMPLE / "samples.npz"]


def run(model, folder, **inputs):
    (folder / "model.tflite").write_bytes(model)
    np.savez(folder / "inputs.npz", **inputs)
    return tflc("run", folder / "model.tflite", "--data", folder / "inputs.npz", "-o", folder / "out.npz", *LIBRARY)


def first_output(done, folder):
    assert done.returncode == 0, done.stderr
    return next(iter(np.load(folder / "out.npz").values()))


def aborting_model():
    """The int8 ADD aborts in its Prepare if the output's scale is this much smaller than the input's."""
    graph = Graph()
    x = graph.input(Operand("int8", (4,), 1.0))
    return graph.returns(graph.op("ADD", [x, x], Operand("int8", (4,), 2.0**-22), "Add"))


@pytest.mark.parametrize("flags", [[], INT8], ids=["float", "int8"])
def test_run_gives_what_the_wheel_gives(flags, tmp_path):
    tflc("convert", EXAMPLE / "model.pb", "-o", tmp_path / "digits.tflite", *flags)
    model = (tmp_path / "digits.tflite").read_bytes()
    images = np.load(EXAMPLE / "samples.npz")["image"][:5, None].astype(np.float32)
    done = run(model, tmp_path, image=images)
    expected = [run_here(model, "xnnpack", [image])[0] for image in images]
    np.testing.assert_array_equal(first_output(done, tmp_path), expected)
    assert "LiteRT takes" in done.stdout


@pytest.mark.parametrize(
    "comparison",
    [[], [*SAMPLES, "--reference", EXAMPLE / "model.pb"], [*SAMPLES, "--expected", EXAMPLE / "expected.npz"]],
    ids=["zeros", "reference", "expected"],
)
def test_check_measures_the_library(comparison, tmp_path):
    tflc("convert", EXAMPLE / "model.pb", "-o", tmp_path / "digits.tflite", *INT8, "--io-type", "int8")
    done = tflc("check", tmp_path / "digits.tflite", *comparison, *LIBRARY, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["latency"]["runs"] > 0
    assert report["latency"]["median_ms"] > 0
    if comparison:
        own = json.loads(tflc("check", tmp_path / "digits.tflite", *comparison, "--json").stdout)
        # XNNPACK rounds otherwise than the reference kernels, so equal figures would be the interpreter's.
        assert 0 < abs(report["outputs"][0]["sqnr_db"] - own["outputs"][0]["sqnr_db"]) < 2


def test_state_lasts_from_sample_to_sample(tmp_path):
    values = np.linspace(0, 1, 300, dtype=np.float32).reshape(3, 100)
    flags = np.array([[True], [False], [True]])
    expected = calls(control_flow(), "xnnpack", [list(sample) for sample in zip(values, flags, strict=True)])
    output = first_output(run(control_flow(), tmp_path, input0=values, input1=flags), tmp_path)
    np.testing.assert_allclose(output, [outputs[0] for outputs in expected], rtol=1e-6)


def test_dynamic_dimensions_follow_the_samples(tmp_path):
    graph = Graph()
    x = graph.input(floats(-1, 3))
    model = graph.returns(graph.op("CONCATENATION", [x, x], floats(-1, 3), "Concatenation"))
    values = np.arange(30, dtype=np.float32).reshape(2, 5, 3)
    output = first_output(run(model, tmp_path, input0=values), tmp_path)
    np.testing.assert_array_equal(output, np.concatenate([values, values], axis=1))


def test_an_output_that_litert_does_not_deliver_is_an_error_and_no_result(tmp_path):
    graph = Graph()
    model = graph.returns(graph.op("WHERE", [graph.input(Operand("bool", (4,)))], Operand("int64", (-1, 1))))
    done = run(model, tmp_path, input0=np.array([[True, False, True, True]]))
    assert done.returncode == 2
    assert "does not deliver" in done.stderr


def test_a_result_that_equals_the_filler_is_delivered(tmp_path):
    graph = Graph()
    x = graph.input(Operand("int8", (1,), 1.0))
    model = graph.returns(graph.op("MAXIMUM", [x, x], Operand("int8", (1,), 1.0)))
    values = np.array([[0xA5], [0x5A]], np.uint8).view(np.int8)
    np.testing.assert_array_equal(first_output(run(model, tmp_path, input0=values), tmp_path), values)


def test_a_crash_fails_the_check_and_leaves_tflc_alive(tmp_path):
    done = run(aborting_model(), tmp_path, input0=np.ones((1, 4), np.int8))
    assert done.returncode == 2
    assert "LiteRT crashes" in done.stderr
    assert not (tmp_path / "out.npz").exists()

    done = tflc("check", tmp_path / "model.tflite", *LIBRARY, "--json")
    assert done.returncode == 1
    [runtime] = [check for check in json.loads(done.stdout)["checks"] if check["name"] == "runtime"]
    assert "LiteRT crashes" in runtime["failures"][0]


def test_another_library_is_named_as_such(tmp_path):
    (tmp_path / "model.tflite").write_bytes(control_flow())
    other = next(Path(np.__file__).parents[1].glob("numpy.libs/libquadmath*"))
    done = tflc("check", tmp_path / "model.tflite", "--runtime-library", other)
    assert done.returncode == 2
    assert "lacks the function" in done.stderr
