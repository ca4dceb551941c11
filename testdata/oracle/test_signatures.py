"""The accuracy methods have to pay in LiteRT on models with several signatures, shared weights, loops or state."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from test_quantized import KERNELS, decode, encode, noise_ratio

MODELS = Path(__file__).parents[1] / "signatures"
NAMES = sorted(folder.name for folder in MODELS.iterdir())
WEIGHT_METHODS = ["rounding", "weight-clipping", "bias-correction"]


def convert(name, file, *flags, methods=None):
    """With `methods`, only those run, and no fallback can hide a loss."""
    folder = MODELS / name
    command = [os.environ["TFLC"], "convert", folder / "saved_model", "-o", file, "--json", *flags]
    command += ["--calibration", folder / "calibration", *["--fuse-lstm"] * (name == "lstm")]
    if methods is not None:
        recipe = file.with_suffix(".toml")
        recipe.write_text("[methods]\n" + "".join(f"{method} = true\n" for method in methods))
        command += ["--recipe", recipe, "--effort", "low", "--min-sqnr", "none"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def sqnrs_db(name, file, kernels=KERNELS[0]):
    """The SQNR of each signature against TensorFlow, on samples that calibration has not seen."""
    interpreter = Interpreter(str(file), experimental_op_resolver_type=kernels)
    figures = []
    for key in interpreter.get_signature_list():
        runner, arrays = interpreter.get_signature_runner(key), np.load(MODELS / name / f"{key}.npz")
        [(port, details)] = runner.get_input_details().items()
        rows = []
        for sample in arrays[port]:
            rows.append(decode(runner(**{port: encode(sample, details)})["y"], runner.get_output_details()["y"]))
            if name == "lstm":
                interpreter.reset_all_variables()
        figures.append(-10 * np.log10(noise_ratio(arrays["y"], np.stack(rows), None)))
    return np.array(figures)


def gains_db(name, folder, mode, methods):
    plain, improved = folder / "plain.tflite", folder / "improved.tflite"
    convert(name, plain, "--quantize", mode, methods=[])
    convert(name, improved, "--quantize", mode, methods=methods)
    return sqnrs_db(name, improved) - sqnrs_db(name, plain)


@pytest.mark.parametrize("name", NAMES)
def test_equalization_pays(name, tmp_path):
    assert min(gains_db(name, tmp_path, "int8", ["equalization"])) >= 3


@pytest.mark.parametrize("name", NAMES)
def test_optimizing_weights_pays(name, tmp_path):
    # A transposed convolution has no kernel for 4 bits, and its 8-bit weights have less to gain.
    has_transposed = name in ("autoencoder", "transposed_convolutions")
    assert min(gains_db(name, tmp_path, "int4", WEIGHT_METHODS)) >= (0.3 if has_transposed else 3)


@pytest.mark.parametrize("mode", ["int8", "int4", "dynamic-int4"])
@pytest.mark.parametrize("name", ["towers", "unrolled", "shared_attention"])
def test_shared_weights_are_stored_once(name, mode, tmp_path):
    file = tmp_path / "model.tflite"
    convert(name, file, "--quantize", mode, methods=WEIGHT_METHODS + ["equalization"] * (mode != "dynamic-int4"))
    model = schema.ModelT.InitFromPackedBuf(file.read_bytes(), 0)
    # Only a matrix of 32 by 32 weights is this large.
    matrices = [buffer for buffer in model.buffers if buffer.data is not None and len(buffer.data) >= 512]
    assert len(matrices) == (4 if name == "shared_attention" else 2)


@pytest.mark.parametrize("io_type", ["float32", "int8"])
@pytest.mark.parametrize("name", ["autoencoder", "towers", "shared_attention"])
def test_every_signature_computes_in_integers(name, io_type, tmp_path):
    file = tmp_path / "model.tflite"
    summary = convert(name, file, "--quantize", "int8", "--io-type", io_type, "--integer-only")["quantization"]
    assert len({output["signature"] for output in summary["accuracy"]["outputs"]}) == 2
    for kernels in KERNELS:
        assert min(sqnrs_db(name, file, kernels)) >= 24
