"""Measures what old releases of TensorFlow Lite really run, and holds `min_runtime_version` against that.

Each model is converted once. It has to give today's LiteRT's outputs, with and without XNNPACK, on every release from the
one that its metadata names. With --pin it is converted for each release with --runtime-version instead. Each Python
needs one wheel of tflite-runtime or tensorflow-cpu:

TFLC=target/release/tflc python testdata/oracle/old_releases.py old-*/bin/python --only '^kernel/FULLY'
"""

import argparse
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import kernel_cases
import numpy as np
import operator_sweep
from one_operator import TYPES, schema, serialize
from operator_examples import EXAMPLES, data
from wheel_worker import pack_array, unpack_array

TFLC = os.environ.get("TFLC", "target/release/tflc")
WORKER = Path(__file__).with_name("wheel_worker.py")
NETWORKS = Path(__file__).parents[1] / "quantized"
PROGRAMS = Path(__file__).parents[1] / "programs"
CALIBRATED = ["int8", "uint8", "int16x8", "int4"]
MODES = ["none", "fp16", "weight-only", "dynamic", "dynamic-int4", *CALIBRATED]
# The Python bindings of old releases cannot be fed uint16.
FORMS = [(type, 4) for type in TYPES if type != "u16"]
FORMS += [(type, rank) for type in ("f32", "q8", "q16") for rank in (1, 2, 3, 5, 6, 7)]
BROADCASTING = ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "SQUARED_DIFFERENCE", "POW", "PRELU", "LESS", "SELECT_V2"]
PATTERNS = ["same", "scalar", "trailing", "leading"]
KERNEL_SEEDS = 12
#: Releases round differently, so outputs agree if they are this many steps apart, or have this SQNR.
MAX_STEPS = 2
MIN_SQNR_DB = 24

Release = tuple[int, ...]


@dataclass
class Source:
    """A model as `tflc convert` takes it, and one input for it."""

    #: A file or folder, or the content of a file with this suffix.
    model: Path | bytes
    suffix: str
    feeds: dict[str, np.ndarray]
    flags: list[str] = field(default_factory=list)
    mode: str | None = None


@dataclass
class Converted:
    name: str
    model: bytes
    feeds: list[np.ndarray]
    minimum: Release
    quantized_outputs: list[bool]


def example_source(op: str, type: str, rank: int) -> Source | None:
    try:
        operator = EXAMPLES[op](type, rank)
    except (ValueError, IndexError):
        return None
    # Kernels that ignore quantization can look right with a zero point of 0.
    for value in operator.inputs + operator.outputs:
        if value.grid == (1 / 16, 0) and not value.constant:
            value.grid = (1 / 16, -20)
    feeds = [value.stored() for value in operator.inputs if not value.constant]
    return Source(operator.file(), ".tflite", {f"input{index}": feed for index, feed in enumerate(feeds)})


def kernel_source(name: str, seed: int) -> Source:
    case = kernel_cases.make(name, seed)
    feeds = {f"input{index}": feed for index, feed in enumerate(case.feeds())}
    # Without this flag, the conversion would go through float, and its own kernel would not be measured.
    flags = ["--integer-only"] if name == "CONVERT:int8/int16" else []
    return Source(serialize(case), ".tflite", feeds, flags)


def broadcast_source(op: str, type: str, rank: int, pattern: str) -> Source:
    """The example of a binary operator, whose second operand broadcasts in a simpler way or not at all."""
    operator = EXAMPLES[op](type, rank)
    shape = {"same": [2] * rank, "scalar": [], "trailing": [2], "leading": [2] + [1] * (rank - 1)}[pattern]
    operator.inputs[-1] = data(type, shape, seed=1)
    feeds = {f"input{index}": value.stored() for index, value in enumerate(operator.inputs)}
    return Source(operator.file(), ".tflite", feeds)


def dense_source(types: str, keep_dims: bool, seed: int) -> Source:
    """A dense layer whose data has two batch dimensions."""
    case = kernel_cases.make(f"FULLY_CONNECTED:{types}", seed)
    rows = case.inputs[0]
    assert rows and rows.data is not None
    values = np.stack([rows.data, rows.data[:, ::-1]])
    case.inputs[0] = replace(rows, shape=values.shape, data=values)
    case.fields["keepNumDims"] = keep_dims
    return Source(serialize(case), ".tflite", {"input0": values})


def recorded_source(case: dict[str, Any], mode: str) -> Source | None:
    feeds = {port["name"]: operator_sweep.array(port) for port in case["inputs"]}
    if mode != "none" and not any(feed.dtype == np.float32 for feed in feeds.values()):
        return None
    flags = [f"--{side}-node={port['name']}" for side in ("input", "output") for port in case[f"{side}s"]]
    return Source(bytes.fromhex(case["graph"]), ".pb", feeds, flags, mode)


def network_source(folder: Path, mode: str) -> Source:
    case = json.loads((folder / "case.json").read_text())
    feeds = {name: np.asarray(samples[0]) for name, samples in np.load(folder / "samples.npz").items()}
    flags = [f"--output-node={name}" for name in case["outputs"]]
    return Source(folder / "model.pb", ".pb", feeds, flags, mode)


def program_source(folder: Path, mode: str) -> Source | None:
    """The first call of a model with control flow or state."""
    record = json.loads((folder / "record.json").read_text())
    call = record["calls"][0]
    feeds = {}
    for name, fields in call["inputs"].items():
        dtype = np.bytes_ if fields["dtype"] == "string" else fields["dtype"]
        feeds[name] = np.array(fields["values"], dtype).reshape(fields["shape"])
    if "checkpoint" in record or len({call["signature"] for call in record["calls"]}) > 1:
        return None
    flags = [f"--output-node={name}" for name in record.get("outputs", [])]
    flags += [f"--constant={name}={json.dumps(value)}" for name, value in record.get("constants", {}).items()]
    return Source(folder / record["model"], "", feeds, flags, mode)


def sources() -> Iterator[tuple[str, Callable[[], Source | None]]]:
    for op in EXAMPLES:
        for type, rank in FORMS:
            yield f"example/{op}/{type}/{rank}", partial(example_source, op, type, rank)
    for name, seed in product(kernel_cases.NAMES, range(KERNEL_SEEDS)):
        # Releases order detections with equal scores differently.
        if not name.startswith("DETECTION"):
            yield f"kernel/{name}/{seed}", partial(kernel_source, name, seed)
    for op, type, rank, pattern in product(BROADCASTING, ["f32", "i32", "q8", "qu8", "q16"], [5, 6], PATTERNS):
        yield f"broadcast/{op}/{type}/{rank}/{pattern}", partial(broadcast_source, op, type, rank, pattern)
    for types, keep_dims, seed in product(
        kernel_cases.FAMILIES["FULLY_CONNECTED"][1], [False, True], range(KERNEL_SEEDS)
    ):
        yield f"dense/{types}/{keep_dims=}/{seed}", partial(dense_source, types, keep_dims, seed)
    for case in operator_sweep.load(operator_sweep.RECORDED):
        for mode in ["none", "int8", "int16x8"]:
            yield f"recorded/{mode}/{case['name']}", partial(recorded_source, case, mode)
    for folder, mode in product(sorted(PROGRAMS.iterdir()), ["none", "dynamic", "int8"]):
        yield f"program/{folder.name}/{mode}", partial(program_source, folder, mode)
    for model in sorted(NETWORKS.glob("*/model.pb")):
        for mode in MODES:
            yield f"network/{model.parent.name}/{mode}", partial(network_source, model.parent, mode)


def parse_release(text: str) -> Release:
    return tuple(int(number) for number in text.split(".")[:2])


def format_release(release: Release) -> str:
    return ".".join(map(str, release))


def convert(name: str, source: Source, folder: Path, release: Release | None) -> Converted | None:
    """Gives None if tflc refuses the model."""
    path = source.model
    if isinstance(path, bytes):
        content, path = path, folder / f"source{source.suffix}"
        path.write_bytes(content)
    command = [TFLC, "convert", str(path), "-o", str(folder / "out.tflite"), *source.flags]
    if source.mode:
        command += ["--quantize", source.mode, "--effort", "low"]
    if source.mode in CALIBRATED:
        np.savez(folder / "data.npz", allow_pickle=False, **{key: feed[None] for key, feed in source.feeds.items()})
        command += ["--calibration", str(folder / "data.npz")]
    if release:
        command += ["--runtime-version", format_release(release)]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        return None
    content = (folder / "out.tflite").read_bytes()
    model = schema.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    inputs = [graph.Tensors(graph.Inputs(index)).Name().decode() for index in range(graph.InputsLength())]
    outputs = [graph.Tensors(graph.Outputs(index)).Quantization() for index in range(graph.OutputsLength())]
    minimum = model.Buffers(model.Metadata(0).Buffer()).DataAsNumpy().tobytes().decode()
    return Converted(
        name=name,
        model=content,
        feeds=[source.feeds[key] for key in inputs],
        minimum=parse_release(minimum),
        quantized_outputs=[bool(parameters and parameters.ScaleLength()) for parameters in outputs],
    )


def run_worker(python: str, models: list[Converted], kernels: list[bool]) -> Any:
    """Runs each model once for each entry of `kernels`, which says whether to use XNNPACK."""
    jobs = [
        {"model": model.model, "feeds": [pack_array(feed) for feed in model.feeds], "xnnpack": xnnpack}
        for model in models
        for xnnpack in kernels
    ]
    done = subprocess.run([python, WORKER], input=pickle.dumps(jobs), capture_output=True, check=True)
    return pickle.loads(done.stdout)


def release_of(python: str) -> Release:
    return parse_release(run_worker(python, [], [])["version"])


def difference(expected: np.ndarray, actual: np.ndarray, quantized: bool) -> str | None:
    if expected.shape != actual.shape:
        return f"shape {actual.shape} instead of {expected.shape}"
    if np.array_equal(expected, actual):
        return None
    if expected.dtype.kind not in "fc" and not quantized:
        return "other values"
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(np.complex128)
    errors = np.abs(wanted - actual[finite])
    if errors.max(initial=0) <= (MAX_STEPS if quantized else 1e-5):
        return None
    sqnr_db = 10 * np.log10((np.sum(np.abs(wanted) ** 2) + 1e-30) / np.sum(errors**2))
    return None if sqnr_db >= MIN_SQNR_DB else f"wrong values ({sqnr_db:.0f} dB)"


def fault(model: Converted, expected: Any, outcome: Any) -> str | None:
    if isinstance(outcome, str):
        return outcome[:160]
    for wanted, actual, quantized in zip(expected, outcome, model.quantized_outputs, strict=True):
        if cause := difference(unpack_array(wanted), unpack_array(actual), quantized):
            return cause
    return None


def faults_on(python: str, models: list[Converted], expected: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Gives each model's name and what went wrong, leaving out the models that today's LiteRT does not run."""
    models = [model for model in models if not isinstance(expected[model.name], str)]
    outcomes = run_worker(python, models, [False, True])["outcomes"]
    for model, builtin, xnnpack in zip(models, outcomes[0::2], outcomes[1::2], strict=True):
        if cause := fault(model, expected[model.name], builtin):
            yield model.name, cause
        elif cause := fault(model, expected[model.name], xnnpack):
            yield model.name, f"with XNNPACK, {cause}"


def convert_all(chosen: dict[str, Source], release: Release | None) -> list[Converted]:
    with tempfile.TemporaryDirectory() as folder:
        models = [convert(name, source, Path(folder), release) for name, source in chosen.items()]
    return [model for model in models if model]


def outputs_today(models: list[Converted]) -> dict[str, Any]:
    outcomes = run_worker(sys.executable, models, [False])["outcomes"]
    return {model.name: outcome for model, outcome in zip(models, outcomes, strict=True)}


def choose(pattern: str) -> dict[str, Source]:
    made = {name: make() for name, make in sources() if re.search(pattern, name)}
    return {name: source for name, source in made.items() if source}


def measure(pythons: list[str], chosen: dict[str, Source], pin: bool) -> dict[str, dict[Release, str]]:
    """For each model that fails on a release that should run it, what goes wrong on each such release."""
    found: dict[str, dict[Release, str]] = defaultdict(dict)
    models = [] if pin else convert_all(chosen, None)
    expected = outputs_today(models)
    for release, python in sorted((release_of(python), python) for python in pythons):
        if pin:
            models = convert_all(chosen, release)
            expected = outputs_today(models)
        promised = [model for model in models if model.minimum <= release]
        print(f"release {format_release(release)}: running {len(promised)} models", file=sys.stderr)
        for name, cause in faults_on(python, promised, expected):
            found[name][release] = cause
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pythons", nargs="+")
    parser.add_argument("--only", default="", metavar="REGEX", help="measure the models whose name matches")
    parser.add_argument("--pin", action="store_true", help="convert for each release with --runtime-version")
    arguments = parser.parse_args()
    found = measure(arguments.pythons, choose(arguments.only), arguments.pin)
    for name, causes in sorted(found.items()):
        print(f"{name} [{' '.join(map(format_release, causes))}] {causes[max(causes)]}")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
