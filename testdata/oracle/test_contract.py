"""The contract's tables and the rewrites for a target, against the runtimes, one operator at a time.

What tflc writes has to run and be right, and what it refuses must not have run as it was.
CONTRACT_SHARE=1 tries every combination instead of a seeded fiftieth.
"""

import functools
import os
import random
import subprocess

import numpy as np
import pytest
from one_operator import QUANTIZED, TYPES, pack, run, schema
from operator_examples import EXAMPLES

TFLC = os.environ["TFLC"]
RUNTIMES = {"litert": ["xnnpack", "builtin"], "micro": ["micro"]}
FORMS = [(type, None) for type in TYPES] + [(type, rank) for type in ("f32", "q8") for rank in (1, 2, 3, 5, 6, 7, 8, 9)]


def some(combinations):
    share = float(os.environ.get("CONTRACT_SHARE", "0.02"))
    return sorted(random.Random(0).sample(combinations, round(share * len(combinations))), key=str)


def tflc(*arguments):
    return subprocess.run([TFLC, *map(str, arguments)], capture_output=True, text=True, check=False)


def feeds_of(operator):
    return [value.stored() for value in operator.inputs if not value.constant]


@functools.cache
def litert_results(name, type, rank):
    return EXAMPLES[name](type, rank).run("builtin")


def plain_results(name, type, rank, folder):
    """What LiteRT computes in a plain type, or our interpreter at a rank that LiteRT does not take."""
    exact = type not in QUANTIZED and np.dtype(TYPES[type]).kind in "iu"
    for plain in ["bool"] if type == "bool" else ["i32"] * exact + ["f32", "i32", "bool", "c64", "q8"]:
        if results := litert_results(name, plain, rank):
            return results
    if rank < 5:
        return None
    operator = EXAMPLES[name]("f32", rank)
    (folder / "plain.tflite").write_bytes(operator.file())
    np.savez(folder / "in.npz", **{f"input{i}": feed[None] for i, feed in enumerate(feeds_of(operator))})
    done = tflc("run", folder / "plain.tflite", "--data", folder / "in.npz", "-o", folder / "out.npz")
    return None if done.returncode else [array[0] for array in np.load(folder / "out.npz").values()]


def example(name, type, rank, folder):
    rank = rank or (5 if "3D" in name else 4)
    try:
        operator = EXAMPLES[name](type, rank)
    except (ValueError, IndexError):
        pytest.skip("the operator has no such rank")
    results = plain_results(name, type, rank, folder) or pytest.skip("the operator has no such form")
    for output, values in zip(operator.outputs, results, strict=True):
        output.data = values
    if name == "CAST" and type in QUANTIZED:
        pytest.skip("CAST reads the stored integers")
    # Kernels that ignore quantization can look right with a zero point of 0.
    weights = operator.inputs[1:2] if "CONV" in name or "FULLY" in name else []
    for value in operator.inputs + operator.outputs:
        if value.grid == (1 / 16, 0) and not any(value is other for other in weights):
            value.grid = (1 / 16, -20)
    return operator


def is_right(operator, model, runtime):
    results = run(model, runtime, feeds_of(operator), len(operator.outputs))
    if results is None:
        return False
    for output, stored in zip(operator.outputs, results, strict=True):
        expected, step = output.real(output.stored()), output.grid[0] if output.grid else 0
        if output.grid:
            limits = np.iinfo(stored.dtype)
            expected = np.clip(output.data, *output.real(np.array([limits.min, limits.max])))
        tolerance = max(2.5 * step, 0.02 * bool(step), 2e-3)
        if stored.size != expected.size or not np.allclose(
            output.real(stored).ravel(), expected.ravel(), 2e-3, tolerance
        ):
            return False
    return True


def convert(operator, folder, *flags):
    (folder / "in.tflite").write_bytes(operator.file())
    done = tflc("convert", folder / "in.tflite", "-o", folder / "out.tflite", *flags)
    assert done.returncode in (0, 2), done.stderr
    return (None if done.returncode else (folder / "out.tflite").read_bytes()), done.stderr


@pytest.mark.parametrize(
    ("name", "type", "rank", "target"), some([(n, *f, t) for n in EXAMPLES for f in FORMS for t in RUNTIMES])
)
def test_a_model_is_right_or_truly_refused(name, type, rank, target, tmp_path):
    if (type, target) == ("u16", "micro"):
        pytest.skip("the wheel cannot be fed uint16")
    operator = example(name, type, rank, tmp_path)
    model, messages = convert(operator, tmp_path, "--target", target)
    if model:
        assert [runtime for runtime in RUNTIMES[target] if not is_right(operator, model, runtime)] == [], (
            "written wrong"
        )
    elif type in ("f32", "i32", "q8", "bool") and "has rank" not in messages:
        # The tables are cautious with other types, and with ranks that work for some shapes only.
        assert not all(is_right(operator, operator.file(), runtime) for runtime in RUNTIMES[target]), messages


@pytest.mark.parametrize(("name", "rank"), some([(name, rank) for name in EXAMPLES for rank in (None, 2, 5, 6)]))
def test_rewrites_for_an_old_release_are_right(name, rank, tmp_path):
    operator = example(name, "f32", rank, tmp_path)
    model, _ = convert(operator, tmp_path, "--runtime-version", "1.15")
    if model:
        assert is_right(operator, model, "builtin")
        written = schema.ModelT.InitFromPackedBuf(model)
        release = bytes(written.buffers[written.metadata[0].buffer].data).rstrip(b"\0").decode()
        assert tuple(map(int, release.split("."))) <= (1, 15, 0)


@pytest.mark.parametrize("name", some(list(EXAMPLES)))
def test_check_knows_the_registered_versions(name, tmp_path):
    operator = example(name, "f32", None, tmp_path)
    for operator.version in range(16):
        (tmp_path / "in.tflite").write_bytes(operator.file())
        empty = schema.ModelT.InitFromPackedBuf(operator.file())
        empty.subgraphs = [schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])]
        report = tflc("check", tmp_path / "in.tflite").stdout
        if "kernel" not in report:
            assert ("declares version" in report) == (run(pack(empty), "builtin", []) is None), report


def regridded(name, type, scale, folder):
    """An example whose result has this scale, and whose data are zeros, which every scale holds."""
    operator = example(name, type, None, folder)
    for value in operator.inputs + operator.outputs:
        if not value.constant or value.type in ("i32", "i64"):
            value.data = np.zeros_like(value.data)
    operator.outputs[0].grid = (scale, operator.outputs[0].grid[1])
    return operator


@pytest.mark.parametrize(
    ("name", "type", "limit"),
    [
        ("CONV_2D", "q8", 2**-16),
        ("FULLY_CONNECTED", "q8", 2**-16),
        ("ADD", "q8", 2**-23),
        ("SUB", "q8", 2**-23),
        ("ADD", "q16", 2**-26),
        ("SQUARED_DIFFERENCE", "q8", 2**-20),
        ("HARD_SWISH", "q8", 2**-11),
    ],
)
def test_check_fails_from_the_scale_at_which_litert_does(name, type, limit, tmp_path):
    for scale, fails in [(limit * 1.1, False), (limit * 0.9 if name == "HARD_SWISH" else limit, True)]:
        operator = regridded(name, type, scale, tmp_path)
        (tmp_path / "in.tflite").write_bytes(operator.file())
        assert tflc("check", tmp_path / "in.tflite").returncode == int(fails)
        assert all(is_right(operator, operator.file(), runtime) for runtime in RUNTIMES["litert"]) != fails
