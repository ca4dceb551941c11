"""Measures in LiteRT the accuracy that each effort keeps, or with --ablate what each method adds.

Each folder holds `model.pb` or `model.onnx`, and three files with one array per name and the samples along axis 0:
`calibration.npz` and `samples.npz` with inputs, and `expected.npz` with the original's outputs for the latter.
A classifier also has `labels.npy`. A language model has the input `ids` and the output `logits`, and its quality is
its perplexity over the original's. TFLC names the binary.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import print_header, print_row, run_litert, run_tflc

METHODS = [
    "transformers",
    "token-scaling",
    "vocabulary",
    "rotation",
    "attention-splitting",
    "wide-loops",
    "head-dithering",
    "equalization",
    "activation-clipping",
    "weight-clipping",
    "rounding",
    "bias-correction",
    "drift-correction",
    "sensitive-layers",
]
COLUMNS = ["Model", "Mode", "Effort", "Without", "SQNR, dB", "Quality", "MB", "LiteRT, ms", "Processor, s", "Wall, s"]


def sqnr_db(expected: np.ndarray, actual: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(10 * np.log10(np.sum(expected**2) / np.sum((expected - actual) ** 2)))


def perplexity(logits: np.ndarray, ids: np.ndarray) -> float:
    """Each token's logits are judged by the token after it."""
    losses = []
    for scores, words in zip(logits, ids, strict=True):
        rows = scores.reshape(words.size, -1)[:-1].astype(np.float64)
        chosen = rows[np.arange(len(rows)), words.ravel()[1:]]
        losses.append(np.logaddexp.reduce(rows, axis=1) - chosen)
    return float(np.exp(np.mean(losses)))


def score(folder: Path, model: Path, most: int) -> list[str]:
    feeds, expected = (dict(np.load(folder / name)) for name in ("samples.npz", "expected.npz"))
    count = min(most, len(next(iter(feeds.values()))))
    actual, seconds = run_litert(model, feeds, count)
    worst = min(sqnr_db(expected[name][:count], actual[name]) for name in expected)
    quality = ""
    if (labels := folder / "labels.npy").exists():
        (scores,) = actual.values()
        quality = f"{np.mean(scores.reshape(count, -1).argmax(1) == np.load(labels)[:count]):.1%}"
    elif list(feeds) == ["ids"] and list(expected) == ["logits"]:
        ids = feeds["ids"][:count]
        quality = f"{perplexity(actual['logits'], ids) / perplexity(expected['logits'][:count], ids):.3f}"
    return [f"{worst:.1f}", quality, f"{model.stat().st_size / 1e6:.2f}", f"{min(seconds) * 1000:.1f}"]


def measure(folder: Path, flags: list[str], switched_off: list[str], most: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        model, recipe = Path(scratch) / "model.tflite", Path(scratch) / "recipe.toml"
        recipe.write_text("[methods]\n" + "".join(f"{method} = false\n" for method in switched_off))
        data = ["--calibration", str(folder / "calibration.npz"), "--recipe", str(recipe)]
        source = next(path for name in ("model.pb", "model.onnx") if (path := folder / name).exists())
        cost = run_tflc(["convert", source, "-o", model, *data, *flags])
        return [*score(folder, model, most), f"{cost.processor_seconds:.1f}", f"{cost.seconds:.1f}"]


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
    print_header(COLUMNS)
    for folder in options.folders:
        for mode in options.modes.split(","):
            for effort in options.efforts.split(","):
                for off in variants:
                    flags = ["--quantize", mode, "--effort", effort, *options.flags.split()]
                    row = [folder.name, mode, effort, "".join(off[1:]), *measure(folder, flags, off, options.samples)]
                    print_row(row)


if __name__ == "__main__":
    main()
