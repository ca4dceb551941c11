"""Runs what `--target gpu` writes in the real delegate. The tests are skipped without a Vulkan driver."""

import gzip
import json

import gpu_cases
import numpy as np
import pytest
from gpu_delegate import HAS_DRIVER, Job, judge
from one_operator import Operand, run_here
from small_graphs import Graph, checked, converted, floats, tflc

pytestmark = pytest.mark.skipif(not HAS_DRIVER, reason="needs a Vulkan driver in VK_ICD_FILENAMES")


def troubled_cases() -> dict[str, list[str]]:
    """The names of the recorded cases that the delegate refuses or miscomputes, by operator."""
    by_operator: dict[str, list[str]] = {}
    for row in map(json.loads, gzip.decompress(gpu_cases.RECORDING.read_bytes()).splitlines()):
        if row["outcome"] != "runs" and " version " not in row["name"]:
            by_operator.setdefault(row["name"].split()[0], []).append(row["name"])
    return by_operator


TROUBLED = troubled_cases()
MAKERS = gpu_cases.define_cases()


@pytest.mark.parametrize("operator", TROUBLED)
def test_the_delegate_runs_a_converted_operator_where_tflc_says(operator, tmp_path):
    jobs = {}
    predicted = {}
    for name in TROUBLED[operator]:
        job = MAKERS[name]()
        (tmp_path / "in.tflite").write_bytes(job.model)
        done = tflc("convert", tmp_path / "in.tflite", "-o", tmp_path / "out.tflite", "--target", "gpu")
        if done.returncode != 0:
            assert "would not run" in done.stderr, done.stderr
            continue
        job.model = (tmp_path / "out.tflite").read_bytes()
        jobs[name] = job
        predicted[name] = "cpu" if "stays on the CPU" in done.stderr else "runs"
    verdicts = dict(zip(jobs, judge(list(jobs.values())), strict=True))
    assert {name: verdict for name, verdict in verdicts.items() if verdict.outcome != predicted[name]} == {}


def layer_norm() -> bytes:
    graph = Graph()
    x = graph.input(floats(1, 4, 8))
    axis = graph.constant([2])
    mean = graph.op("MEAN", [x, axis], floats(1, 4, 1), "Reducer", keepDims=True)
    squares = graph.op("SQUARED_DIFFERENCE", [x, mean], floats(1, 4, 8))
    variance = graph.op("MEAN", [squares, axis], floats(1, 4, 1), "Reducer", keepDims=True)
    padded = graph.op("ADD", [variance, graph.constant(1e-3, "float32")], floats(1, 4, 1))
    inverse = graph.op("RSQRT", [padded], floats(1, 4, 1))
    return graph.returns(graph.op("MUL", [x, inverse], floats(1, 4, 8)))


def masked_softmax() -> bytes:
    graph = Graph()
    shape = floats(1, 4, 8)
    x = graph.input(shape)
    is_hidden = graph.op("LESS", [x, graph.constant(0, "float32")], Operand("bool", shape.shape))
    mask = graph.op("CAST", [is_hidden], shape)
    penalty = graph.op("MUL", [mask, graph.constant(-1e9, "float32")], shape)
    logits = graph.op("ADD", [x, penalty], shape)
    return graph.returns(graph.op("SOFTMAX", [logits], shape, "Softmax", beta=1.0))


@pytest.mark.parametrize(("build", "deviation"), [(layer_norm, 2000), (masked_softmax, 2)])
def test_a_model_that_overflows_float16_is_right_once_converted(build, deviation, tmp_path):
    x = np.random.default_rng(0).normal(0, deviation, (1, 4, 8)).astype(np.float32)
    np.save(tmp_path / "samples.npy", x)
    before = build()
    after = converted(before, tmp_path, "--target", "gpu", "--calibration", tmp_path / "samples.npy")
    expected = run_here(before, "builtin", [x])
    verdicts = judge([Job(model, [x], expected, float16=True, tolerance=0.01) for model in (before, after)])
    assert [verdict.outcome for verdict in verdicts] == ["wrong", "runs"]


def text_classifier() -> bytes:
    """An embedding, and dense layers on rows and on a sequence."""
    random = np.random.default_rng(0)
    graph = Graph()
    ids = graph.input(Operand("int32", (2, 3)))
    table = graph.constant(random.normal(size=(40, 64)), "float32")
    rows = graph.op("GATHER", [table, ids], floats(2, 3, 64), "Gather")
    weights = [graph.constant(random.normal(size=(64, 64)) / 8, "float32") for _ in range(2)]
    hidden = graph.op("FULLY_CONNECTED", [rows, weights[0], -1], floats(2, 3, 64), "FullyConnected", keepNumDims=True)
    bounded = graph.op("TANH", [hidden], floats(2, 3, 64))
    return graph.returns(graph.op("FULLY_CONNECTED", [bounded, weights[1], -1], floats(6, 64), "FullyConnected"))


@pytest.mark.parametrize("mode", ["fp16", "weight-only", "dynamic", "dynamic-int4", "int8", "uint8", "int4"])
def test_a_quantized_model_gives_on_the_gpu_what_it_gives_on_the_cpu(mode, tmp_path):
    ids = np.random.default_rng(1).integers(0, 40, (16, 2, 3), np.int32)
    np.save(tmp_path / "ids.npy", ids)
    flags = ["--quantize", mode, "--calibration", tmp_path / "ids.npy", "--min-sqnr", "none", "--effort", "low"]
    model = converted(text_classifier(), tmp_path, "--target", "gpu", *flags)
    assert checked(model, tmp_path, "--target", "gpu").returncode == 0
    [verdict] = judge([Job(model, [ids[0]], run_here(model, "builtin", [ids[0]]), tolerance=0.04)])
    assert verdict.outcome == "runs", verdict.detail
