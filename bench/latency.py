"""Times quantized models beside their float form, in LiteRT with XNNPACK on one thread.

A folder holds a model named `model.*` or `saved_model`, and `calibration.npz` with one array per input and the
samples along axis 0. It is converted to float and in each mode. TFLC names the binary.
With --data, the arguments are .tflite files instead, and the first is the one to compare with.
"""

import argparse
import math
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from harness import Arrays, print_header, print_row, run_tflc
from operator_profile import OperatorTime, declined_operators, fastest_calls, profile, run_once

COLUMNS = ["Model", "Mode", "ms", "Over float", "SQNR, dB", "Partitions", "Outside XNNPACK"]
PROFILE_COLUMNS = ["Operator", "Type", "XNNPACK", "Count", "ms", "Slowest", "Its ms"]


@dataclass
class Loaded:
    """A model that is ready to run, and its outputs for the first sample."""

    mode: str
    file: Path
    feed: list[np.ndarray]
    interpreter: Interpreter
    outputs: list[np.ndarray]


def first_sample(interpreter: Interpreter, samples: Arrays) -> list[np.ndarray]:
    """In the order of the model's inputs. An input with a dynamic dimension gets the shape of the sample."""
    ports = interpreter.get_signature_runner().get_input_details()
    keys = {details["index"]: key for key, details in ports.items()}
    feed = []
    for details in interpreter.get_input_details():
        array = samples[keys[details["index"]]]
        if array[0].size == math.prod(details["shape"]):
            sample = array[0].reshape(details["shape"])
        else:
            sample = array[:1] if array.ndim == len(details["shape"]) else array[0]
        feed.append(np.asarray(sample, details["dtype"]))
    return feed


def load(mode: str, file: Path, samples: Arrays) -> Loaded:
    interpreter = Interpreter(str(file), num_threads=1)
    feed = first_sample(interpreter, samples)
    run_once(interpreter, feed)
    outputs = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
    return Loaded(mode, file, feed, interpreter, outputs)


def worst_sqnr_db(expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
    worst = math.inf
    for wanted, got in zip(expected, actual, strict=True):
        if wanted.dtype.kind == "f" and wanted.shape == got.shape and np.any(wanted != got):
            signal, noise = (np.sum(np.square(x, dtype=np.float64)) for x in (wanted, wanted - got))
            worst = min(worst, 10 * np.log10(signal / noise))
    return worst


def print_profile(title: str, times: list[OperatorTime]) -> None:
    groups: dict[tuple[str, str, bool], list[OperatorTime]] = defaultdict(list)
    for operator in times:
        groups[operator.name, operator.dtype, operator.is_delegated].append(operator)
    print(f"\n{title}, with each operator of the main graph run alone:\n")
    print_header(PROFILE_COLUMNS)
    for group in sorted(groups.values(), key=lambda group: -sum(operator.seconds for operator in group)):
        slowest = max(group, key=lambda operator: operator.seconds)
        total = sum(operator.seconds for operator in group)
        kind = [slowest.name, slowest.dtype, "yes" if slowest.is_delegated else "no"]
        print_row([*kind, len(group), f"{1000 * total:.3f}", slowest.shapes, f"{1000 * slowest.seconds:.3f}"])


def compare(name: str, files: dict[str, Path], data: Path, options: argparse.Namespace) -> None:
    samples = dict(np.load(data))
    models = [load(mode, file, samples) for mode, file in files.items()]
    seconds = fastest_calls([model.interpreter for model in models], options.calls)
    for model, own in zip(models, seconds, strict=True):
        partitions = sum(op["op_name"] == "DELEGATE" for op in model.interpreter._get_ops_details())
        outside = ", ".join(f"{count} {op}" for op, count in declined_operators(model.interpreter).most_common())
        sqnr_db = worst_sqnr_db(models[0].outputs, model.outputs)
        times = [f"{1000 * own:.3g}", f"{own / seconds[0]:.2f}"]
        print_row([name, model.mode, *times, f"{sqnr_db:.1f}", partitions, outside])
    if options.profile:
        for model in models:
            print_profile(f"{name} in {model.mode}", profile(model.file, model.feed, options.calls))
        print()


def convert(folder: Path, modes: list[str], scratch: Path) -> dict[str, Path]:
    source = next(iter(folder.glob("model.*")), folder / "saved_model")
    files = {mode: scratch / f"{mode}.tflite" for mode in ["float", *modes]}
    for mode, file in files.items():
        quantize = [] if mode == "float" else ["--quantize", mode, "--calibration", str(folder / "calibration.npz")]
        run_tflc(["convert", source, "-o", file, *quantize])
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--modes", default="int8")
    parser.add_argument("--data", type=Path, help="samples for the .tflite files")
    parser.add_argument("--calls", type=int, default=30, help="each model takes the least time of so many calls")
    parser.add_argument("--profile", action="store_true", help="also time each operator")
    options = parser.parse_args()
    print_header(COLUMNS)
    if options.data:
        compare(options.data.parent.name, {str(file): file for file in options.paths}, options.data, options)
        return
    for folder in options.paths:
        with tempfile.TemporaryDirectory() as scratch:
            files = convert(folder, options.modes.split(","), Path(scratch))
            compare(folder.name, files, folder / "calibration.npz", options)


if __name__ == "__main__":
    main()
