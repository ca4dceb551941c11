"""Measures in LiteRT the accuracy that each effort keeps, or with --ablate what each method adds.

Each folder holds `model.pb` and three files with one array per name and the samples along axis 0:
`calibration.npz` and `samples.npz` with inputs, and `expected.npz` with TensorFlow's outputs for the latter.
A classifier also has `labels.npy`. TFLC names the binary.
"""

import argparse
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

TFLC = os.environ.get("TFLC", "target/release/tflc")
METHODS = [
    "transformers",
    "attention-splitting",
    "equalization",
    "activation-clipping",
    "weight-clipping",
    "rounding",
    "bias-correction",
    "drift-correction",
    "sensitive-layers",
]
COLUMNS = ["Model", "Mode", "Effort", "Without", "SQNR, dB", "Top-1", "MB", "LiteRT, ms", "Processor, s", "Wall, s"]
Arrays = dict[str, np.ndarray]


def convert(folder: Path, model: Path, flags: list[str]) -> list[str]:
    """The processor and the wall seconds that the conversion took."""
    command = [TFLC, "convert", str(folder / "model.pb"), "--calibration", str(folder / "calibration.npz")]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([*command, "-o", str(model), "--quiet", *flags], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    processor = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return [f"{processor:.1f}", f"{time.perf_counter() - start:.1f}"]


def run_litert(model: Path, feeds: Arrays, count: int) -> tuple[Arrays, float]:
    """The outputs for the first samples, and the seconds of the fastest run."""
    runner = Interpreter(str(model), num_threads=1).get_signature_runner()
    shapes = {name: details["shape"] for name, details in runner.get_input_details().items()}
    rows, fastest = [], float("inf")
    for index in range(count):
        start = time.perf_counter()
        rows.append(runner(**{name: feeds[name][index].reshape(shape) for name, shape in shapes.items()}))
        fastest = min(fastest, time.perf_counter() - start)
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}, fastest


def sqnr_db(expected: np.ndarray, actual: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(10 * np.log10(np.sum(expected**2) / np.sum((expected - actual) ** 2)))


def score(folder: Path, model: Path, most: int) -> list[str]:
    feeds, expected = (dict(np.load(folder / name)) for name in ("samples.npz", "expected.npz"))
    count = min(most, len(next(iter(feeds.values()))))
    actual, seconds = run_litert(model, feeds, count)
    worst = min(sqnr_db(expected[name][:count], actual[name]) for name in expected)
    top1 = ""
    if (labels := folder / "labels.npy").exists():
        (scores,) = actual.values()
        top1 = f"{np.mean(scores.reshape(count, -1).argmax(1) == np.load(labels)[:count]):.1%}"
    return [f"{worst:.1f}", top1, f"{model.stat().st_size / 1e6:.2f}", f"{seconds * 1000:.1f}"]


def measure(folder: Path, flags: list[str], switched_off: list[str], most: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        model, recipe = Path(scratch) / "model.tflite", Path(scratch) / "recipe.toml"
        recipe.write_text("[methods]\n" + "".join(f"{method} = false\n" for method in switched_off))
        seconds = convert(folder, model, [*flags, "--recipe", str(recipe)])
        return score(folder, model, most) + seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--modes", default="int8")
    parser.add_argument("--efforts", default="low,normal,high")
    parser.add_argument("--ablate", nargs="?", const=",".join(METHODS), help="leave out each of these methods in turn")
    parser.add_argument("--flags", default="", help="more flags for tflc, as --flags=--integer-only")
    parser.add_argument("--samples", type=int, default=500, help="judge by at most this many")
    options = parser.parse_args()
    # The fallback would hide what a method does.
    variants = [["fallback"], *(["fallback", m] for m in options.ablate.split(","))] if options.ablate else [[]]
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for folder in options.folders:
        for mode in options.modes.split(","):
            for effort in options.efforts.split(","):
                for off in variants:
                    flags = ["--quantize", mode, "--effort", effort, *options.flags.split()]
                    row = [folder.name, mode, effort, "".join(off[1:]), *measure(folder, flags, off, options.samples)]
                    print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
