"""A quantized decoder has to generate in LiteRT, token by token, without ever rounding its cache again."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from test_quantized import KERNELS, decode, encode, noise_ratio

MODELS = Path(__file__).parents[1] / "decoders"
NAMES = sorted(folder.name for folder in MODELS.iterdir())
# The input of each cache, and the outputs that feed it.
CACHES = {"past_k": ["present_k", "keys"], "past_v": ["present_v", "values"]}
PROMPT = 3


def convert(name, file, *flags):
    folder = MODELS / name
    command = [os.environ["TFLC"], "convert", folder / "saved_model", "-o", file, "--json", *flags]
    command += ["--calibration", folder / "calibration"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def caches_in(results):
    return {past: results[name] for past, names in CACHES.items() for name in names if name in results}


def empty_caches(inputs):
    return {
        name: encode(np.zeros(np.maximum(inputs[name]["shape_signature"], 0), "f"), inputs[name]) for name in CACHES
    }


def generate(interpreter, tokens):
    """Yields the logits for each token. The caches are fed back as they are, and their old entries must not change."""
    step, start = interpreter.get_signature_runner("decode"), 0
    caches = empty_caches(step.get_input_details())
    if "prefill" in interpreter.get_signature_list():
        prefill, start = interpreter.get_signature_runner("prefill"), PROMPT
        results = prefill(prompt=tokens[None, :PROMPT])
        caches = caches_in(results)
        yield from decode(results["logits"][0], prefill.get_output_details()["logits"])
    for position in range(start, len(tokens)):
        results = step(tokens=tokens[position].reshape(1, 1), position=np.array(position, np.int32), **caches)
        for name, present in caches_in(results).items():
            np.testing.assert_array_equal(present[:, :, :position], caches[name][:, :, :position])
        caches = caches_in(results)
        yield decode(results["logits"][0, 0], step.get_output_details()["logits"])


def sqnr_db(name, file):
    expected, ratios = np.load(MODELS / name / "expected.npz"), []
    for kernels in KERNELS:
        interpreter = Interpreter(str(file), experimental_op_resolver_type=kernels)
        logits = np.array([list(generate(interpreter, tokens)) for tokens in expected["tokens"]])
        ratios.append(noise_ratio(expected["logits"], logits, None))
    return -10 * np.log10(max(ratios))


def check_one_scale(summary):
    ports = [port for signature in summary["signatures"] for port in signature["inputs"] + signature["outputs"]]
    for past, names in CACHES.items():
        assert len({(port["scale"], port["zero_point"]) for port in ports if port["name"] in [past, *names]}) == 1


@pytest.mark.parametrize("io_type", ["float32", "int8"])
@pytest.mark.parametrize("name", NAMES)
def test_int8(name, io_type, tmp_path):
    file = tmp_path / "model.tflite"
    summary = convert(name, file, "--quantize", "int8", "--io-type", io_type)
    if io_type == "int8":
        check_one_scale(summary)
    assert sqnr_db(name, file) >= 24


@pytest.mark.parametrize(
    ("mode", "io_type", "effort"),
    [("int8", "int8", "low"), ("int8", "uint8", "normal"), ("int8", "int16", "normal"), ("int16x8", "int16", "normal")],
)
@pytest.mark.parametrize("name", ["prefill", "update_slice"])
def test_other_types(name, mode, io_type, effort, tmp_path):
    file = tmp_path / "model.tflite"
    check_one_scale(convert(name, file, "--quantize", mode, "--io-type", io_type, "--effort", effort))
    assert sqnr_db(name, file) >= 20


@pytest.mark.parametrize(("mode", "min_sqnr_db"), [("dynamic", 30), ("dynamic-int4", 12)])
@pytest.mark.parametrize("name", ["concatenate", "prefill", "update_slice"])
def test_dynamic_range(name, mode, min_sqnr_db, tmp_path):
    file = tmp_path / "model.tflite"
    convert(name, file, "--quantize", mode)
    assert sqnr_db(name, file) >= min_sqnr_db
