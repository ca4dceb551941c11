"""Checks that ten times the nodes take at most 15 times as long, for four shapes of graph, in float and int8.

TFLC names the binary. Times are the process's processor seconds, the best of some runs.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import print_header, print_row, run_tflc

MOST_GROWTH = 15
WIDTH = 4
RANDOM = np.random.default_rng(0)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int | str | bytes) -> bytes:
    """One field of a protobuf message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def shape(*sizes: int) -> bytes:
    return b"".join(field(2, field(1, size)) for size in sizes)


FLOAT = field(6, 1)


def node(name: str, op: str, *inputs: str, **attributes: bytes) -> bytes:
    entries = [field(5, field(1, key) + field(2, value)) for key, value in attributes.items()]
    return field(1, name) + field(2, op) + b"".join([*(field(3, name) for name in inputs), *entries])


def constant(name: str, *sizes: int, least: float = -1) -> bytes:
    content = RANDOM.uniform(least, 1, sizes).astype(np.float32).tobytes()
    return node(name, "Const", dtype=FLOAT, value=field(8, field(1, 1) + field(2, shape(*sizes)) + field(4, content)))


def graph(nodes: list[bytes], result: str) -> bytes:
    ends = [node("x", "Placeholder", dtype=FLOAT, shape=field(7, shape(1, WIDTH))), node("y", "Identity", result)]
    return b"".join(field(1, each) for each in [*ends, *nodes])


def chain(count: int) -> bytes:
    """Dense layers with their own weights, biases and activations, one after another."""
    nodes, last = [], "x"
    for i in range(count // 5):
        # With negative biases the output would be zero, which leaves the quantizer nothing to improve.
        nodes += [constant(f"w{i}", WIDTH, WIDTH), constant(f"b{i}", WIDTH, least=0)]
        nodes += [node(f"m{i}", "MatMul", last, f"w{i}")]
        nodes += [node(f"a{i}", "BiasAdd", f"m{i}", f"b{i}"), node(last := f"r{i}", "Relu6", f"a{i}")]
    return graph(nodes, last)


def fan_out(count: int) -> bytes:
    """Layers that all read the input, and one sum of them all."""
    nodes, layers = [], range(count // 3)
    for i in layers:
        nodes += [
            constant(f"w{i}", WIDTH, WIDTH),
            node(f"m{i}", "MatMul", "x", f"w{i}"),
            node(f"t{i}", "Tanh", f"m{i}"),
        ]
    return graph([*nodes, node("sum", "AddN", *(f"t{i}" for i in layers))], "sum")


def shared_constant(count: int) -> bytes:
    """A chain in which every layer has the same weights and bias."""
    nodes, last = [constant("w", WIDTH, WIDTH), constant("b", WIDTH)], "x"
    for i in range(count // 3):
        nodes += [node(f"m{i}", "MatMul", last, "w"), node(f"a{i}", "AddV2", f"m{i}", "b")]
        nodes += [node(last := f"t{i}", "Tanh", f"a{i}")]
    return graph(nodes, last)


def deep_calls(count: int) -> bytes:
    """Each function computes a layer and calls the next."""

    def call(level: int, argument: str) -> bytes:
        return node("call", "PartitionedCall", argument, f=field(10, field(1, f"f{level}")))

    depth, functions = count // 4, []
    for i in range(depth):
        nodes = [constant("w", WIDTH, WIDTH), node("m", "MatMul", "x", "w:output:0"), node("t", "Tanh", "m:product:0")]
        nodes += [call(i + 1, "t:y:0") if i + 1 < depth else node("call", "Identity", "t:y:0")]
        signature = field(1, f"f{i}") + field(2, field(1, "x") + field(3, 1)) + field(3, field(1, "y") + field(3, 1))
        returned = field(4, field(1, "y") + field(2, "call:output:0"))
        functions.append(field(1, field(1, signature) + b"".join(field(3, each) for each in nodes) + returned))
    return graph([call(0, "x")], "call") + field(2, b"".join(functions))


GRAPHS: list[Callable[[int], bytes]] = [chain, fan_out, shared_constant, deep_calls]


def seconds(model: Path, flags: list[str], runs: int) -> float:
    return min(run_tflc(["convert", model, *flags]).processor_seconds for _ in range(runs))


def measure(folder: Path, options: argparse.Namespace) -> bool:
    samples, counts, linear = folder / "samples.npy", [options.nodes, 10 * options.nodes], True
    np.save(samples, RANDOM.uniform(-1, 1, (16, WIDTH)).astype(np.float32))
    modes = {"float": [], "int8": ["--quantize", "int8", "--calibration", str(samples)]}
    print_header(["Graph", "Mode", *(f"{count:,} nodes, s" for count in counts), "Growth"])
    for make in (make for make in GRAPHS if re.search(options.only, make.__name__)):
        models = [folder / f"{make.__name__}_{count}.pb" for count in counts]
        for model, count in zip(models, counts, strict=True):
            model.write_bytes(make(count))
        for mode, flags in modes.items():
            flags = [*flags, *options.flags.split(), "-o", str(folder / "model.tflite")]
            small, large = (seconds(model, flags, options.runs) for model in models)
            linear &= large <= MOST_GROWTH * small
            print_row([make.__name__, mode, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"])
    return linear


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000, help="the smaller size")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="regex on the graph's name")
    parser.add_argument("--flags", default="", help="more flags for tflc, as --flags='--effort low'")
    parser.add_argument("--keep", type=Path, help="leave the graphs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if measure(options.keep or Path(scratch), options) else 1


if __name__ == "__main__":
    sys.exit(main())
