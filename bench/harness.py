"""What the benchmarks share: the binary, timing a process, and running a model in LiteRT."""

import os
import resource
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

TFLC = os.environ.get("TFLC", "target/release/tflc")
Arrays = dict[str, np.ndarray]


@dataclass
class Cost:
    """Of a whole process."""

    seconds: float
    processor_seconds: float


def run_tflc(words: Sequence[str | Path]) -> Cost:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([TFLC, *words, "--quiet"], check=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def run_litert(
    model: Path, feeds: Arrays, count: int, kernels: OpResolverType = OpResolverType.AUTO
) -> tuple[Arrays, list[float]]:
    """The outputs for the first samples, and the processor seconds that each took on one thread."""
    runner = Interpreter(str(model), experimental_op_resolver_type=kernels, num_threads=1).get_signature_runner()
    shapes = {name: details["shape"] for name, details in runner.get_input_details().items()}
    rows, seconds = [], []
    for index in range(count):
        sample = {name: feeds[name][index].reshape(shape) for name, shape in shapes.items()}
        start = time.process_time()
        rows.append(runner(**sample))
        seconds.append(time.process_time() - start)
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}, seconds


def print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(columns: Sequence[str]) -> None:
    print_row(columns)
    print("|---" * len(columns) + "|")
