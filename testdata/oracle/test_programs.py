"""The recorded programs have to give TensorFlow's results in LiteRT too."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

PROGRAMS = Path(os.environ.get("TFLC_PROGRAMS", Path(__file__).parents[1] / "programs"))
KERNELS = [OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES]


def array(recorded):
    dtype = np.bytes_ if recorded["dtype"] == "string" else recorded["dtype"]
    return np.array(recorded["values"], dtype).reshape(recorded["shape"])


def convert(folder, record, out):
    command = [os.environ["TFLC"], "convert", folder / record["model"], "-o", out]
    for name in record.get("outputs", []):
        command += ["--output-node", name]
    for name, value in record.get("constants", {}).items():
        command += ["--constant", f"{name}={json.dumps(value)}"]
    if "checkpoint" in record:
        command += ["--checkpoint", folder / record["checkpoint"]]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kernels", KERNELS, ids=["xnnpack", "builtin"])
@pytest.mark.parametrize("folder", sorted(PROGRAMS.iterdir()), ids=lambda folder: folder.name)
def test_program(folder, kernels, tmp_path):
    record = json.loads((folder / "record.json").read_text())
    convert(folder, record, tmp_path / "model.tflite")
    replay(tmp_path / "model.tflite", record, kernels)


def replay(model, record, kernels):
    interpreter = Interpreter(str(model), experimental_op_resolver_type=kernels)
    for call in record["calls"]:
        runner = interpreter.get_signature_runner(call["signature"])
        results = runner(**{name: array(call["inputs"][name]) for name in runner.get_input_details()})
        assert results.keys() == call["outputs"].keys()
        for name, recorded in call["outputs"].items():
            expected, actual = array(recorded), results[name]
            assert actual.shape == expected.shape, name
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, err_msg=name)
            else:
                assert actual.tolist() == expected.tolist(), name
