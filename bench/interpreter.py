"""Times tflc's interpreter beside LiteRT with XNNPACK, and compares its outputs with LiteRT's reference kernels.

Each folder holds `model.pb`, and `calibration.npz` with one array per input and the samples along axis 0.
The model is converted in each mode first. TFLC names the binary.
"""

import argparse
import os
import resource
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

TFLC = os.environ.get("TFLC", "target/release/tflc")
EXAMPLE = Path(__file__).parents[1] / "testdata" / "example"
COLUMNS = [
    "Model",
    "Mode",
    "tflc, ms",
    "LiteRT, ms",
    "Ratio",
    "Two threads",
    "Outputs that differ",
    "Largest difference",
]
Arrays = dict[str, np.ndarray]


@dataclass
class Run:
    outputs: Arrays
    processor_seconds: float
    seconds: float


def run_litert(model: Path, feeds: Arrays, count: int, kernels: OpResolverType) -> tuple[Arrays, float]:
    """The outputs for the first samples, and the processor seconds that each took after a first run."""
    interpreter = Interpreter(str(model), experimental_op_resolver_type=kernels, num_threads=1)
    runner = interpreter.get_signature_runner()
    shapes = {name: details["shape"] for name, details in runner.get_input_details().items()}
    samples = [{name: feeds[name][index].reshape(shapes[name]) for name in shapes} for index in range(count)]
    rows = [runner(**samples[0])]
    start = time.process_time()
    rows += [runner(**sample) for sample in samples[1:]]
    seconds = (time.process_time() - start) / max(1, count - 1)
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}, seconds


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_tflc(model: Path, data: Path, count: int, threads: int) -> Run:
    """A whole process, on the first samples."""
    results = model.with_suffix(".npz")
    options = [f"--max-samples={count}", f"--threads={threads}", "--quiet"]
    used, start = children_seconds(), time.perf_counter()
    subprocess.run([TFLC, "run", model, "--data", data, "-o", results, *options], check=True)
    used, seconds = children_seconds() - used, time.perf_counter() - start
    return Run(dict(np.load(results)), used, seconds)


def time_per_sample(model: Path, data: Path, feeds: Arrays, count: int, rounds: int) -> tuple[float, float, float]:
    """Seconds for tflc and for LiteRT, and the gain from a second thread. Each takes its best round.

    A process with two samples stands for the start-up, which is subtracted.
    """
    times = []
    for _ in range(rounds):
        runs = [run_tflc(model, data, samples, threads) for threads in (1, 2) for samples in (2, count)]
        if any(array.tobytes() != runs[3].outputs[name].tobytes() for name, array in runs[1].outputs.items()):
            raise SystemExit(f"{model.stem}: two threads give other bytes than one")
        theirs = run_litert(model, feeds, count, OpResolverType.AUTO)[1]
        times.append([theirs, *(run.processor_seconds for run in runs[:2]), *(run.seconds for run in runs)])
    theirs, short, long, alone_short, alone_long, pair_short, pair_long = np.min(times, axis=0)
    return (long - short) / (count - 2), theirs, (alone_long - alone_short) / (pair_long - pair_short)


def measure(folder: Path, mode: str, scratch: Path, options: argparse.Namespace) -> list[str]:
    model, data, calibration = scratch / f"{mode}.tflite", scratch / "data.npz", folder / "calibration.npz"
    quantize = [] if mode == "float" else ["--quantize", mode, "--effort", "low", "--calibration", str(calibration)]
    subprocess.run([TFLC, "convert", folder / "model.pb", "-o", model, "--quiet", *quantize], check=True)
    count = max(options.timed, options.compared)
    feeds = {name: np.resize(array, (count, *array.shape[1:])) for name, array in np.load(calibration).items()}
    np.savez(data, allow_pickle=False, **feeds)

    ours, theirs, gain = time_per_sample(model, data, feeds, options.timed, options.rounds)
    actual = run_tflc(model, data, options.compared, 2).outputs
    expected = run_litert(model, feeds, options.compared, OpResolverType.BUILTIN_REF)[0]
    errors = np.concatenate([np.abs(actual[name].astype(np.float64) - expected[name]).ravel() for name in expected])
    times = [f"{1000 * ours:.3g}", f"{1000 * theirs:.3g}", f"{ours / theirs:.2f}", f"{gain:.2f}"]
    return [folder.name, mode, *times, f"{np.count_nonzero(errors)} of {errors.size}", f"{errors.max():.1g}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*", default=[EXAMPLE])
    parser.add_argument("--modes", default="float,int8")
    parser.add_argument("--timed", type=int, default=50, help="samples in a timed run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compared", type=int, default=2, help="samples for the slow reference kernels")
    options = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for folder in options.folders:
        for mode in options.modes.split(","):
            with tempfile.TemporaryDirectory() as scratch:
                print(f"| {' | '.join(measure(folder, mode, Path(scratch), options))} |", flush=True)


if __name__ == "__main__":
    main()
