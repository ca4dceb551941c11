"""Plants faults in int8 models, and counts how often check, diff and debug find them.

usage: python bench/planted_faults.py FOLDER[=FILE.tflite]...    (needs numpy and ai-edge-litert; TFLC names the binary)

A folder holds model.pb, calibration.npz and samples.npz, as testdata/example does. Its model is converted to int8,
unless FILE gives another converter's result. The trials go through the kinds of fault and the models in turn.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from harness import TFLC

WEIGHTED = {getattr(schema.BuiltinOperator, name) for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")}
CALIBRATION = "calibration on wrongly normalized images"
# The gate allows this much less than the sound model has.
MARGIN_DB = 1.0


@dataclass
class Layer:
    """The tensors of a convolution or a dense layer, in a model that is being edited."""

    weights: schema.TensorT
    bias: schema.TensorT
    result: schema.TensorT
    buffers: list[schema.BufferT]


def scramble_filter(layer: Layer, dice: random.Random) -> None:
    buffer = layer.buffers[layer.weights.buffer]
    buffer.data = np.random.default_rng(dice.getrandbits(32)).permutation(np.frombuffer(bytes(buffer.data), np.uint8))


def shift_zero_point(layer: Layer, _: random.Random) -> None:
    """As when uint8 is taken for int8."""
    layer.result.quantization.zeroPoint = (layer.result.quantization.zeroPoint + 256) % 256 - 128


def multiply_scale(tensor: schema.TensorT, factor: float) -> None:
    tensor.quantization.scale = tensor.quantization.scale * np.float32(factor)


def rescale_bias(layer: Layer, dice: random.Random) -> None:
    """The bias keeps its real values, on a scale that kernels do not use."""
    factor, buffer = dice.choice([8, 1 / 8]), layer.buffers[layer.bias.buffer]
    codes = np.frombuffer(bytes(buffer.data), np.int32) / factor
    buffer.data = codes.round().clip(-(2**31), 2**31 - 1).astype(np.int32).view(np.uint8)
    multiply_scale(layer.bias, factor)


FAULTS: dict[str, Callable[[Layer, random.Random], None]] = {
    "scrambled filter": scramble_filter,
    "wrong zero point": shift_zero_point,
    "scale 8 times too small": lambda layer, dice: multiply_scale(dice.choice([layer.result, layer.weights]), 1 / 8),
    "scale 8 times too large": lambda layer, dice: multiply_scale(dice.choice([layer.result, layer.weights]), 8),
    "wrong bias scale": rescale_bias,
}


def tflc(*words: object) -> tuple[int, dict[str, Any]]:
    done = subprocess.run([TFLC, *map(str, words), "--json", "--quiet"], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(f"tflc {words[0]} failed: {done.stderr}")
    return done.returncode, json.loads(done.stdout)


class Subject:
    """A model, and its sound int8 file."""

    def __init__(self, argument: str, scratch: Path, options: argparse.Namespace) -> None:
        folder, _, given = argument.partition("=")
        self.folder, self.options = Path(folder), options
        self.sound = Path(given) if given else scratch / f"{self.folder.name}.tflite"
        self.data = ["--data", self.folder / "samples.npz", "--max-samples", options.samples]
        self.data += ["--reference", self.folder / "model.pb"]
        if not given:
            self.convert(self.folder / "calibration.npz", self.sound)
        status, report = tflc("check", self.sound, *self.data)
        if status:
            sys.exit(f"{self.sound} fails without a fault")
        self.sqnr_db = min(output["sqnr_db"] for output in report["outputs"])

    def convert(self, calibration: Path, out: Path) -> None:
        flags = ["--quantize", "int8", "--effort", self.options.effort, "--max-samples", self.options.calibration]
        tflc("convert", self.folder / "model.pb", "-o", out, "--calibration", calibration, *flags)

    def plant(self, fault: str, dice: random.Random, out: Path) -> str:
        """Writes the faulty file, and gives the name of the tensor that debug should blame."""
        if fault == CALIBRATION:
            return self.miscalibrate(dice, out)
        model = flatbuffer_utils.read_model_from_bytearray(bytearray(self.sound.read_bytes()))
        graph = model.subgraphs[0]
        weighted = [op for op in graph.operators if model.operatorCodes[op.opcodeIndex].builtinCode in WEIGHTED]
        chosen = dice.choice([op for op in weighted if len(op.inputs) == 3 and op.inputs[2] >= 0])
        weights, bias, result = (graph.tensors[index] for index in (*chosen.inputs[1:], chosen.outputs[0]))
        FAULTS[fault](Layer(weights, bias, result, model.buffers), dice)
        out.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
        return str(result.name.decode())

    def miscalibrate(self, dice: random.Random, out: Path) -> str:
        arrays = {
            name: array[: self.options.calibration] for name, array in np.load(self.folder / "calibration.npz").items()
        }
        name, images = max(arrays.items(), key=lambda item: item[1].size)
        unit = (images - images.min()) / (images.max() - images.min())
        arrays[name] = dice.choice([255 * unit, unit] if images.min() < 0 else [255 * unit, unit / 255])
        np.savez(out.with_suffix(".npz"), **arrays)
        self.convert(out.with_suffix(".npz"), out)
        return str(name)


def trial(subject: Subject, fault: str, seed: int, file: Path) -> list[bool]:
    """Whether check fails, diff shows the layer, and debug names it first."""
    tensor = subject.plant(fault, random.Random(seed), file)
    names = set(tensor.split(";"))
    status, _ = tflc("check", file, *subject.data, "--min-sqnr", subject.sqnr_db - MARGIN_DB)
    differs, diff = tflc("diff", subject.sound, file)
    _, debug = tflc("debug", file, *subject.data)
    first = debug["findings"][0] if debug["findings"] else {"name": "nothing", "cause": "no cause"}
    blamed = debug["layers"][first["layer"]] if debug["findings"] else {"name": "", "tensor": ""}
    if fault == CALIBRATION:
        is_shown = any(layer["op"] == "QUANTIZE" for layer in diff["layers"])
        is_named = first["name"] == tensor and first["cause"] == "calibration"
    else:
        is_shown = [layer["name"] in names for layer in diff["layers"]][:1] == [True]
        is_named = blamed["tensor"] == tensor or blamed["name"] in names
    found = [status == 1, differs == 1 and is_shown, is_named]
    marks = " ".join(
        f"{tool}:{'yes' if ok else 'NO'}" for tool, ok in zip(("check", "diff", "debug"), found, strict=True)
    )
    print(f"{seed:3} {marks} {subject.folder.name}, {fault} in {tensor.split(';')[0]}: ", end="")
    print(f"{subject.sqnr_db:.1f} -> {debug['sqnr_db']:.1f} dB, blamed {first['name']} ({first['cause']})", flush=True)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="FOLDER[=FILE.tflite]")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--samples", type=int, default=8, help="for check and debug")
    parser.add_argument("--calibration", type=int, default=32, help="how many samples to calibrate on")
    parser.add_argument("--effort", default="normal", help="of the conversions")
    options = parser.parse_args()
    faults = [*FAULTS, CALIBRATION]
    with tempfile.TemporaryDirectory() as scratch:
        subjects = [Subject(argument, Path(scratch), options) for argument in options.models]
        results = []
        for seed in range(options.seed, options.seed + options.trials):
            turn, kind = divmod(seed, len(faults))
            subject = subjects[(turn + kind) % len(subjects)]
            results.append(trial(subject, faults[kind], seed, Path(scratch) / "faulty.tflite"))
    failed, shown, named = np.sum(results, axis=0)
    print(f"of {options.trials} faults, {failed} fail check, diff shows {shown}, and debug names {named} first")
    return 0 if failed == shown == options.trials and named >= 0.9 * options.trials else 1


if __name__ == "__main__":
    sys.exit(main())
