"""Models that are hard to quantize have to come close to TensorFlow's results in LiteRT."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

MODELS = Path(__file__).parents[1] / "quantized"
KERNELS = [OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES]
# The least SQNR of each mode, in dB, on the models that have every kind of layer.
FLOORS = {"fp16": 55, "weight-only": 35, "dynamic": 30, "dynamic-int4": 12, "uint8": 22, "int16x8": 33, "int4": 12}
# Minimum and maximum cannot serve these models.
NEED_METHODS = [
    "uneven_parts_into_layer",
    "strong_first_token",
    "tied_table_with_huge_channel",
    "head_on_a_mean_of_tokens",
]
LAYERED = ["convolutions", "products", "tied_embedding", "computed_weights", "image_block", "lstm_stacked"]


def case_of(name):
    return json.loads((MODELS / name / "case.json").read_text())


def convert(name, mode, out, *flags):
    folder, case = MODELS / name, case_of(name)
    model = folder / ("saved_model" if "signature" in case else "model.pb")
    command = [os.environ["TFLC"], "convert", model, "-o", out, "--json", *case.get("flags", []), *flags]
    command += [word for output in case["outputs"] for word in ("--output-node", output)]
    if mode != "qat":
        separate = folder / "calibration.npz"
        command += ["--quantize", mode, "--calibration", separate if separate.exists() else folder / "samples.npz"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["quantization"]


def encode(values, tensor):
    scale, zero_point = tensor["quantization"]
    if not scale:
        return values
    limits = np.iinfo(tensor["dtype"])
    return np.clip(np.round(values / scale) + zero_point, limits.min, limits.max).astype(tensor["dtype"])


def decode(codes, tensor):
    scale, zero_point = tensor["quantization"]
    return (codes.astype(np.float64) - zero_point) * (scale or 1.0)


def run(file, samples, kernels):
    interpreter = Interpreter(str(file), experimental_op_resolver_type=kernels)
    runner = interpreter.get_signature_runner()
    inputs, outputs = runner.get_input_details(), runner.get_output_details()
    for row in zip(*samples.values(), strict=True):
        results = runner(**{name: encode(np.array(x), inputs[name]) for name, x in zip(samples, row, strict=True)})
        yield {name: decode(codes, outputs[name]) for name, codes in results.items()}
        interpreter.reset_all_variables()


def noise_ratio(wanted, actual, channel_axis):
    """With a channel axis, that of the worst channel against its variation. A constant channel has to be near."""
    if channel_axis is None:
        return np.sum((actual - wanted) ** 2) / np.sum(wanted**2)
    channels = zip(np.moveaxis(wanted, channel_axis, 0), np.moveaxis(actual, channel_axis, 0), strict=True)
    return max(np.mean((got - channel) ** 2) / (np.var(channel) or 1.0) for channel, got in channels)


def worst_sqnr_db(name, file):
    samples, expected = (dict(np.load(MODELS / name / part)) for part in ("samples.npz", "expected.npz"))
    ratios = []
    for kernels in KERNELS:
        rows = list(run(file, samples, kernels))
        for output in (output for output, wanted in expected.items() if wanted.dtype.kind == "f"):
            wanted, actual = expected[output].astype(np.float64), np.stack([row[output] for row in rows])
            assert actual.shape == wanted.shape
            ratios.append(noise_ratio(wanted, actual, case_of(name).get("channel_axis")))
    return -10 * np.log10(np.max(ratios) + 1e-30)


@pytest.mark.parametrize("effort", ["low", "normal"])
@pytest.mark.parametrize("name", sorted(folder.name for folder in MODELS.iterdir()))
def test_own_mode(name, effort, tmp_path):
    case, file = case_of(name), tmp_path / "model.tflite"
    summary = convert(name, case["mode"], file, "--effort", effort, *["--integer-only"] * case["integer_only"])
    assert all(scheme.startswith("int") or scheme == "dynamic" for scheme in summary["layers"])
    is_within_reach = effort != "low" or name not in NEED_METHODS
    assert (worst_sqnr_db(name, file) >= case["min_sqnr_db"]) == is_within_reach


@pytest.mark.parametrize("mode", FLOORS)
@pytest.mark.parametrize("name", LAYERED)
def test_other_modes(name, mode, tmp_path):
    convert(name, mode, tmp_path / "model.tflite", "--effort", "low")
    assert worst_sqnr_db(name, tmp_path / "model.tflite") >= FLOORS[mode]


@pytest.mark.parametrize("io_type", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("mode", ["int8", "uint8", "int16x8"])
@pytest.mark.parametrize("name", ["odd_outputs", "loop_with_branch", "variable_as_ring_buffer"])
def test_io_types(name, mode, io_type, tmp_path):
    file = tmp_path / "model.tflite"
    convert(name, mode, file, "--effort", "low", "--io-type", io_type, "--integer-only")
    runner = Interpreter(str(file)).get_signature_runner()
    assert runner.get_input_details()["x"]["dtype"] == runner.get_output_details()["y0"]["dtype"] == np.dtype(io_type)
    assert worst_sqnr_db(name, file) >= 25


def test_beam_search_finds_the_same_paths_without_the_self_check(tmp_path):
    folder = MODELS.parent / "programs" / "ctc_search_in_a_narrow_beam"
    [call] = json.loads((folder / "record.json").read_text())["calls"]
    logits = np.reshape(np.float32(call["inputs"]["x"]["values"]), call["inputs"]["x"]["shape"])
    np.savez(tmp_path / "data.npz", x=logits[None])
    command = [os.environ["TFLC"], "convert", folder / "model.pb", "-o", tmp_path / "model.tflite", "--quantize=int8"]
    subprocess.run([*command, "--calibration", tmp_path / "data.npz", "--effort=low", "--min-sqnr=none"], check=True)
    results = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()(x=logits)
    assert np.allclose(results["y0"].ravel(), call["outputs"]["y0"]["values"], atol=1e-3)
    assert results["y1"].ravel().tolist() == call["outputs"]["y1"]["values"]
