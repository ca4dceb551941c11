"""Times conversions beside TensorFlow's converter and AI Edge Quantizer.

Each folder holds a frozen `model.pb` whose inputs have fixed shapes, and for int8 a `calibration.npz` with one array per
input and the samples along axis 0. It needs tensorflow and ai-edge-quantizer. TFLC names the binary.

tflc's time is that of its whole process. A peer's leaves out Python's start-up and imports.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import quantizer, recipe
from harness import TFLC, print_header, print_row, run_tflc

SIGNATURE = "serving_default"
Work = Callable[[], object]


@dataclass
class Model:
    graph: Path
    calibration: Path
    inputs: dict[str, list[int]]
    outputs: list[str]

    @staticmethod
    def open(folder: Path, scratch: Path) -> "Model":
        """Takes the interface from tflc's summary, since TensorFlow's converter has to be told it."""
        command = [TFLC, "convert", str(folder / "model.pb"), "-o", str(scratch), "--json", "--quiet"]
        [interface] = json.loads(subprocess.check_output(command))["signatures"]
        inputs = {end["name"]: end["shape"] for end in interface["inputs"]}
        outputs = [end["name"] for end in interface["outputs"]]
        return Model(folder / "model.pb", folder / "calibration.npz", inputs, outputs)

    def samples(self) -> list[dict[str, np.ndarray]]:
        with np.load(self.calibration) as arrays:
            columns = [arrays[name].reshape(-1, *shape) for name, shape in self.inputs.items()]
        return [dict(zip(self.inputs, row, strict=True)) for row in zip(*columns, strict=True)]


def with_tflc(model: Model, out: Path, effort: str | None) -> None:
    flags = ["--quantize", "int8", "--calibration", str(model.calibration), "--effort", effort] if effort else []
    run_tflc(["convert", model.graph, "-o", out, *flags])


def with_tensorflow(model: Model, out: Path, int8: bool) -> None:
    ends = (list(model.inputs), model.outputs, model.inputs)
    converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(model.graph), *ends)
    if int8:
        rows = [list(sample.values()) for sample in model.samples()]
        converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: rows
    out.write_bytes(converter.convert())


def with_ai_edge_quantizer(model: Model, out: Path) -> None:
    """It starts from TensorFlow's float model, and needs a signature, which that lacks."""
    with_tensorflow(model, out, int8=False)
    tree = flatbuffer_utils.read_model(str(out))
    sides = ((model.inputs, tree.subgraphs[0].inputs), (model.outputs, tree.subgraphs[0].outputs))
    maps = [[schema.TensorMapT(name, int(i)) for name, i in zip(*side, strict=True)] for side in sides]
    tree.signatureDefs = [schema.SignatureDefT(*maps, SIGNATURE)]
    job = quantizer.Quantizer(flatbuffer_utils.convert_object_to_bytearray(tree), recipe.static_wi8_ai8())
    ranges = job.calibrate({SIGNATURE: model.samples()}, num_threads=os.cpu_count())
    out.with_suffix(".int8").write_bytes(job.quantize(ranges, enable_progress_report=False).quantized_model)


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def seconds_apart(work: Work) -> float:
    """In a forked process, so that a peer keeps its imports but nothing of an earlier conversion."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(seconds, [work])


def median_seconds(work: Work, out: Path) -> float:
    times = []
    for _ in range(3):
        out.unlink(missing_ok=True)
        times.append(seconds(work))
    return sorted(times)[1]


def float_row(model: Model, out: Path) -> dict[str, float]:
    ours = median_seconds(partial(with_tflc, model, out, None), out)
    copy = median_seconds(partial(shutil.copyfile, model.graph, out), out)
    theirs = seconds_apart(partial(with_tensorflow, model, out, False))
    return {"tflc, s": ours, "TensorFlow, s": theirs, "Times faster": theirs / ours, "Times a copy": ours / copy}


def int8_row(model: Model, out: Path) -> dict[str, float]:
    low, normal = (median_seconds(partial(with_tflc, model, out, effort), out) for effort in ("low", "normal"))
    peers = {
        "TensorFlow, s": seconds_apart(partial(with_tensorflow, model, out, True)),
        "AI Edge Quantizer, s": seconds_apart(partial(with_ai_edge_quantizer, model, out)),
    }
    best = min(peers.values())
    return {
        "low, s": low,
        "normal, s": normal,
        **peers,
        "low, times faster": best / low,
        "normal, times faster": best / normal,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["float", "int8"])
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args()
    for index, folder in enumerate(options.folders):
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "model.tflite")
            row = (float_row if options.mode == "float" else int8_row)(Model.open(folder, out), out)
        if index == 0:
            print_header(["Model", *row])
        print_row([folder.name, *(f"{value:.3g}" for value in row.values())])


if __name__ == "__main__":
    main()
