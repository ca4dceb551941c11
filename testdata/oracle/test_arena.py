"""The arena that tflc computes and plans, in the tflite-micro wheel."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from arena_cases import control_flow, fits, tangle
from one_operator import Operand, _in_child, micro, run_here, schema
from small_graphs import Graph, tflc

EXAMPLE = Path(__file__).parents[1] / "example"
FOR_THE_WHEEL = ["--target", "micro", "--pointer-bits", "64", "--json"]
CALIBRATION = ["--calibration", EXAMPLE / "calibration.npz", "--effort", "low"]


def report(*arguments):
    done = tflc(*arguments, *FOR_THE_WHEEL)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def outputs_in(arena_bytes, model, samples):
    """The output of one call for each sample, with no reset between."""

    def work():
        interpreter = micro.Interpreter.from_bytes(model, arena_size=arena_bytes)
        outputs = []
        for sample in samples:
            for index, values in enumerate(sample):
                interpreter.set_input(values, index)
            interpreter.invoke()
            outputs.append(interpreter.get_output(0).copy())
        return outputs

    outputs = _in_child(work)
    assert outputs is not None
    return outputs


def convert_and_compare(model, samples, folder):
    """Returns the arenas before and after, once the converted file has given the same outputs in exactly its own."""
    (folder / "before.tflite").write_bytes(model)
    before = report("check", folder / "before.tflite")["arena"]
    after = report("convert", folder / "before.tflite", "-o", folder / "after.tflite")["arena"]
    converted = (folder / "after.tflite").read_bytes()
    expected = outputs_in(before["reference"]["bytes"], model, samples)
    np.testing.assert_allclose(outputs_in(after["reference"]["bytes"], converted, samples), expected, rtol=1e-5)
    assert not fits(converted, after["reference"]["bytes"] - 16)
    return before, after


@pytest.mark.parametrize("mode", ["none", "int8", "int16x8", "int4"])
def test_a_network_runs_in_its_arena_and_in_no_smaller_one(mode, tmp_path):
    calibration = [] if mode == "none" else CALIBRATION
    flags = ["--quantize", mode, *calibration]
    size = report("convert", EXAMPLE / "model.pb", "-o", tmp_path / "model.tflite", *flags)["arena_bytes"]
    model = (tmp_path / "model.tflite").read_bytes()
    image = np.load(EXAMPLE / "samples.npz")["image"][:1].astype(np.float32)
    [output] = outputs_in(size, model, [[image]])
    assert output.argmax() == run_here(model, "builtin", [image])[0].argmax()
    assert not fits(model, size - 16)


def test_an_int16_dense_layer_has_the_one_scale_that_cmsis_nn_takes(tmp_path):
    report("convert", EXAMPLE / "model.pb", "-o", tmp_path / "model.tflite", "--quantize", "int16x8", *CALIBRATION)
    model = schema.ModelT.InitFromPackedBuf((tmp_path / "model.tflite").read_bytes())
    graph = model.subgraphs[0]
    dense = schema.BuiltinOperator.FULLY_CONNECTED
    [layer] = [op for op in graph.operators if model.operatorCodes[op.opcodeIndex].builtinCode == dense]
    assert graph.tensors[layer.inputs[0]].type == schema.TensorType.INT16
    assert len(graph.tensors[layer.inputs[1]].quantization.scale) == 1


@pytest.mark.parametrize("seed", range(12))
def test_another_order_and_an_offline_plan_keep_the_outputs(seed, tmp_path):
    samples = [[np.random.default_rng(index).uniform(1, 2, 300).astype(np.float32)] for index in range(2)]
    before, after = convert_and_compare(tangle(seed), samples, tmp_path)
    assert after["reference"]["planned_bytes"] <= before["reference"]["planned_bytes"]


def test_a_tangle_gets_an_offline_plan_that_converting_again_drops(tmp_path):
    (tmp_path / "tangle.tflite").write_bytes(tangle(1, operators=40))
    assert report("convert", tmp_path / "tangle.tflite", "-o", tmp_path / "micro.tflite")["arena"]["has_offline_plan"]
    assert tflc("convert", tmp_path / "micro.tflite", "-o", tmp_path / "litert.tflite").returncode == 0
    entries = schema.ModelT.InitFromPackedBuf((tmp_path / "litert.tflite").read_bytes()).metadata
    assert b"OfflineMemoryAllocation" not in [entry.name for entry in entries]


def test_weights_with_one_trained_scale_cost_no_multipliers(tmp_path):
    graph = Graph()
    values = np.arange(-100, 100, dtype=np.int8).reshape(50, 4)
    weights = graph.tensor(Operand("int8", (50, 4), [0.5] * 50, data=values, constant=True))
    x = graph.input(Operand("int8", (1, 4), 0.25))
    model = graph.returns(
        graph.op("FULLY_CONNECTED", [x, weights, -1], Operand("int8", (1, 50), 1.0), "FullyConnected")
    )
    before, after = convert_and_compare(model, [[np.array([[1, -2, 3, 4]], np.int8)]], tmp_path)
    assert after["reference"]["persistent_bytes"] <= before["reference"]["persistent_bytes"] - 50 * 8


def test_vela_takes_a_file_without_an_offline_plan(tmp_path):
    """Vela copies a plan that it finds, though it changes the tensors."""
    graph = Graph()
    x = graph.input(Operand("int8", (1, 800), 1.0))
    x = graph.op("RESHAPE", [x, graph.constant([1, 10, 10, 8])], Operand("int8", (1, 10, 10, 8), 1.0))
    pool = {"strideW": 5, "strideH": 5, "filterWidth": 5, "filterHeight": 5}
    model = graph.returns(graph.op("MAX_POOL_2D", [x], Operand("int8", (1, 2, 2, 8), 1.0), "Pool2D", **pool))
    (tmp_path / "in.tflite").write_bytes(model)
    for flags in ([], ["--no-offline-plan"]):
        arena = report("convert", tmp_path / "in.tflite", "-o", tmp_path / "model.tflite", *flags)["arena"]
        assert arena["has_offline_plan"] == (not flags)
        vela = [sys.executable, "-m", "ethosu.vela", tmp_path / "model.tflite", "--output-dir", tmp_path]
        subprocess.run(vela, capture_output=True, check=True)
        checked = tflc("check", tmp_path / "model_vela.tflite", "--target", "micro")
        assert ("--no-offline-plan" in checked.stdout) == (not flags), checked.stdout + checked.stderr


def test_loops_branches_and_variables_keep_their_results(tmp_path):
    values = np.linspace(0, 1, 100, dtype=np.float32)
    samples = [[values, np.array([flag])] for flag in (True, False, True)]
    _, after = convert_and_compare(control_flow(), samples, tmp_path)
    assert after["resource_variables"] == 1


@pytest.mark.parametrize(("compiler", "extension"), [("cc", "c"), ("c++", "cc")])
def test_a_source_file_links_through_its_header(compiler, extension, tmp_path):
    outputs = ["-o", tmp_path / "digits.tflite", "-o", tmp_path / f"digits.{extension}"]
    size = report("convert", EXAMPLE / "model.pb", *outputs)["arena_bytes"]
    (tmp_path / f"main.{extension}").write_text("""#include <stdio.h>
#include "digits.h"
#include "digits.h"
int main(void) { fwrite(digits_tflite, 1, digits_tflite_len, stdout); printf("%d", DIGITS_TFLITE_ARENA_BYTES); }
""")
    sources = [f"main.{extension}", f"digits.{extension}"]
    subprocess.run([compiler, "-Wall", "-Werror", *sources, "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
    assert printed == (tmp_path / "digits.tflite").read_bytes() + str(size).encode()
