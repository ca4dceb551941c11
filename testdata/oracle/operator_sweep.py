"""Converts recorded operator cases, and compares LiteRT and `tflc run` with the source framework's outputs.

TFLC=target/release/tflc python testdata/oracle/operator_sweep.py /tmp/sweep.jsonl.gz --only '^Conv2D/'
"""

import argparse
import gzip
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Record = dict[str, Any]
RECORDED = Path(__file__).parents[1] / "operators.jsonl.gz"
TFLC = os.environ.get("TFLC", "target/release/tflc")
KERNELS = {"xnnpack": OpResolverType.AUTO, "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}
RUNNERS = [*KERNELS, "tflc"]
SECONDS = 20


class Failure(Exception):
    pass


def load(path: Path) -> list[Record]:
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def array(fields: Record) -> np.ndarray:
    if fields["dtype"] == "string":
        return np.array([word.encode() for word in fields["strings"]], bytes).reshape(fields["shape"])
    return np.frombuffer(bytes.fromhex(fields["hex"]), fields["dtype"]).reshape(fields["shape"])


def compare(case: Record, results: list[np.ndarray]) -> None:
    """Everything but finite floats has to match exactly."""
    for fields, actual in zip(case["outputs"], results, strict=True):
        expected, name = array(fields), fields["name"]
        if expected.shape != actual.shape:
            raise Failure(f"{name} has shape {actual.shape}, expected {expected.shape}")
        if expected.dtype.kind == "S":
            actual = actual.astype(bytes)
        elif expected.dtype != actual.dtype:
            raise Failure(f"{name} has type {actual.dtype}, expected {expected.dtype}")
        inexact = expected.dtype.kind in "fc"
        close = np.isfinite(expected) if inexact else np.zeros(expected.shape, bool)
        same = np.array_equal(expected[~close], actual[~close], equal_nan=inexact)
        if same and close.any():
            wanted = expected[close].astype(np.complex128)
            power, noise = (float(np.sum(np.abs(x) ** 2)) for x in (wanted, wanted - actual[close]))
            same = noise <= max(power, 1e-6) * 10 ** (-case["min_sqnr_db"] / 10)
        if not same:
            raise Failure(f"{name} is {actual.ravel()[:8].tolist()}, expected {expected.ravel()[:8].tolist()}")


def tflc(*words: object) -> None:
    done = subprocess.run([TFLC, *map(str, words)], capture_output=True, text=True, timeout=SECONDS, check=False)
    if done.returncode:
        raise Failure(f"status {done.returncode}: {done.stderr}")


def convert(case: Record, folder: Path) -> None:
    (folder / "model.pb").write_bytes(bytes.fromhex(case["graph"]))
    ports = [f"--{side}-node={port['name']}" for side in ("input", "output") for port in case[f"{side}s"]]
    tflc("convert", folder / "model.pb", "-o", folder / "model.tflite", "--quantize", "none", *ports)


def read_output(interpreter: Interpreter, tensor: Record) -> np.ndarray:
    """LiteRT's Python binding refuses to copy most tensors that have no elements."""
    if 0 in tensor["shape"]:
        return np.zeros(tensor["shape"], tensor["dtype"])
    return np.asarray(interpreter.get_tensor(tensor["index"]))


def run_litert(case: Record, folder: Path, kernels: str) -> None:
    interpreter = Interpreter(str(folder / "model.tflite"), experimental_op_resolver_type=KERNELS[kernels])
    inputs = list(zip(interpreter.get_input_details(), case["inputs"], strict=True))
    for tensor, fields in inputs:
        if list(tensor["shape"]) != fields["shape"]:
            interpreter.resize_tensor_input(tensor["index"], fields["shape"], strict=True)
    interpreter.allocate_tensors()
    for tensor, fields in inputs:
        interpreter.set_tensor(tensor["index"], array(fields))
    interpreter.invoke()
    compare(case, [read_output(interpreter, tensor) for tensor in interpreter.get_output_details()])


def run_ours(case: Record, folder: Path) -> None:
    if any(port["dtype"] == "string" for port in case["inputs"] + case["outputs"]) or not case["inputs"]:
        return  # Data files hold numbers. `cargo test` runs these cases.
    np.savez(folder / "in.npz", allow_pickle=False, **{port["name"]: array(port)[None] for port in case["inputs"]})
    tflc("run", folder / "model.tflite", "--data", folder / "in.npz", "-o", folder / "out.npz")
    with np.load(folder / "out.npz") as results:
        compare(case, [np.asarray(results[port["name"]][0]) for port in case["outputs"]])


def prepare_worker() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


def run_in_worker(case: Record, folder: Path, kernels: str) -> None:
    signal.alarm(SECONDS)
    try:
        run_litert(case, folder, kernels)
    finally:
        signal.alarm(0)


class Sweep:
    """Keeps LiteRT in a process of its own, because its kernels abort on what they cannot do."""

    def __init__(self) -> None:
        self.worker = ProcessPoolExecutor(1, initializer=prepare_worker)

    def run_litert(self, case: Record, folder: Path, kernels: str) -> None:
        try:
            self.worker.submit(run_in_worker, case, folder, kernels).result()
        except BrokenProcessPool:
            self.worker = ProcessPoolExecutor(1, initializer=prepare_worker)
            raise Failure("LiteRT died") from None

    def failure(self, case: Record, folder: Path, runners: Sequence[str] = RUNNERS) -> str | None:
        """The first step that fails, with the cause."""
        steps = {"convert": convert, "tflc": run_ours}
        steps |= {kernels: partial(self.run_litert, kernels=kernels) for kernels in KERNELS}
        for name in ["convert", *runners]:
            try:
                steps[name](case, folder)
            except (Failure, RuntimeError, ValueError, subprocess.TimeoutExpired) as error:
                return f"{name}: {' '.join(str(error).split())}"
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path, nargs="?", default=RECORDED)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose name matches")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave each case's files in a folder here")
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=RUNNERS)
    arguments = parser.parse_args()
    cases = [case for case in load(arguments.cases) if re.search(arguments.only, case["name"])]
    sweep, failed = Sweep(), 0
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases:
            folder = arguments.keep / case["name"] if arguments.keep else Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            if cause := sweep.failure(case, folder, arguments.runners):
                inputs = " ".join(f"{port['dtype']}{port['shape']}".replace(" ", "") for port in case["inputs"])
                print(f"{case['name']} ({inputs}) {cause}", flush=True)
                failed += 1
    print(f"{len(cases) - failed} of {len(cases)} cases pass")
    sys.exit(failed > 0 or not cases)


if __name__ == "__main__":
    main()
