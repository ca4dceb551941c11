"""Declares cases, and records them in the format of `operators.jsonl.gz`."""

import inspect
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

# Source locations would put this machine's paths into the records.
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*")

Record = dict[str, Any]
Function = Callable[..., Any]
CASES: dict[str, Callable[[], Record]] = {}
MIN_SQNR_DB = 90


@dataclass
class Input:
    """Uniform random numbers from `low` up to `high`. `symbolic` is a shape such as `b, 3`."""

    shape: Sequence[int]
    dtype: str
    low: float
    high: float
    symbolic: str | None = None

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.dtype == "float32":
            return np.asarray(rng.uniform(self.low, self.high, self.shape), self.dtype)
        return np.asarray(rng.integers(int(self.low), int(self.high), self.shape)).astype(self.dtype)


def floats(*shape: int, low: float = -3, high: float = 3, symbolic: str | None = None) -> Input:
    return Input(shape, "float32", low, high, symbolic)


def ints(*shape: int, low: int = -9, high: int = 10, dtype: str = "int32", symbolic: str | None = None) -> Input:
    return Input(shape, dtype, low, high, symbolic)


def bools(*shape: int) -> Input:
    return Input(shape, "bool", 0, 2)


def weights(*shape: int) -> np.ndarray:
    """The same numbers for the same shape, in few enough digits to compress well."""
    return (np.random.default_rng(shape).integers(-16, 17, shape) / 32).astype(np.float32)


def draw(name: str, inputs: Sequence[Input]) -> list[np.ndarray]:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return [spec.draw(rng) for spec in inputs]


def tensor(name: str, value: Any) -> Record:
    array = np.asarray(value)
    return {"name": name, "shape": list(array.shape), "dtype": array.dtype.name, "hex": array.tobytes().hex()}


def record(model: bytes, inputs: dict[str, np.ndarray], outputs: Sequence[Any], **expectations: Any) -> Record:
    return {
        "graph": bytes(model).hex(),
        "inputs": [tensor(name, value) for name, value in inputs.items()],
        "outputs": [tensor(f"output_{index}", value) for index, value in enumerate(outputs)],
        "min_sqnr_db": MIN_SQNR_DB,
        **expectations,
    }


def export(function: Function, inputs: Sequence[Input], **options: Any) -> Any:
    scope = jax.export.SymbolicScope()
    specs = []
    for spec in inputs:
        shape = jax.export.symbolic_shape(spec.symbolic, scope=scope) if spec.symbolic else spec.shape
        specs.append(jax.ShapeDtypeStruct(shape, spec.dtype))
    return jax.export.export(jax.jit(function, keep_unused=True), **options)(*specs)


def record_function(
    name: str,
    function: Function,
    inputs: Sequence[Input],
    serialize: Callable[[Any], bytes] = lambda exported: exported.mlir_module_serialized,
    **expectations: Any,
) -> Record:
    values = draw(name, inputs)
    names = list(inspect.signature(function).parameters)
    if any(spec.symbolic for spec in inputs):
        # JAX records no names for the arguments of such a program.
        names = [f"arg{index}" for index in range(len(inputs))]
    named = dict(zip(names, values, strict=False))
    outputs = jax.tree.leaves(jax.jit(function)(*values))
    return record(serialize(export(function, inputs)), named, outputs, **expectations)


def add(name: str, make_record: Callable[[], Record]) -> None:
    assert name not in CASES, name
    CASES[name] = make_record


def case(name: str, function: Function, *inputs: Input, **expectations: Any) -> None:
    """A function that returns an array or a flat tuple of them.

    `max_operators` bounds the converted model's size. With `micro`, it has to convert for TFLite Micro too.
    """
    add(name, lambda: record_function(name, function, inputs, **expectations))
