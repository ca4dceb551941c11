"""Random operands for the operator sweeps, and how a tensor is recorded."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
Shape = Sequence[int]


class Draws:
    """The random choices of one case. A quarter of the cases leave dimensions of their inputs open."""

    def __init__(self, rng: np.random.Generator, empty: bool = False) -> None:
        self.rng = rng
        self.empty = empty
        self.min_sqnr_db = 80.0
        self.openness = self.pick(["none"] * 6 + ["batch", "all"])

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.rng.integers(len(options)))]

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.rng.random() < probability)

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def several(self, count: int, low: int, high: int) -> list[int]:
        return [self.between(low, high) for _ in range(count)]

    def shape(self, min_rank: int = 0, max_rank: int = 6) -> list[int]:
        rank = self.between(min_rank, max_rank if self.chance(0.4) else max(min_rank, min(max_rank, 4)))
        sizes = self.several(rank, 1, 5 if rank < 4 else 3 if rank < 6 else 2)
        if self.empty and sizes:
            sizes[self.axis(rank)] = 0
        return sizes

    def narrowed(self, shape: Shape) -> list[int]:
        """A shape that broadcasts to `shape`."""
        return [1 if self.chance(0.3) else size for size in shape[self.pick([0, self.between(0, len(shape))]) :]]

    def either_sign(self, axis: int, rank: int) -> int:
        return axis - rank if self.chance(0.35) else axis

    def axis(self, rank: int) -> int:
        return self.either_sign(self.between(0, rank - 1), rank)

    def axes(self, rank: int, at_least: int = 0) -> list[int]:
        chosen = self.rng.permutation(rank)[: self.between(at_least, rank)]
        return [self.either_sign(int(axis), rank) for axis in chosen]

    def values(self, shape: Shape, dtype: str = "float32", low: float = -4, high: float = 4) -> np.ndarray:
        """Floats lie on a grid of 1/64, which float16 holds exactly and which compresses well."""
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype == "string":
            # LiteRT's Python binding cannot pass an empty string as a scalar.
            words = np.array([b"" if shape else b"e", b"a", b"bc", "déf".encode()], object)
            return np.asarray(words[self.rng.integers(4, size=shape)], object)
        if dtype.startswith("complex"):
            return np.asarray(self.values(shape) + 1j * self.values(shape), dtype)
        if dtype.startswith("float"):
            return np.asarray(self.rng.integers(int(np.ceil(low * 64)), int(high * 64 + 1), shape) / 64, dtype)
        low = max(np.ceil(low), np.iinfo(dtype).min)
        return np.asarray(self.rng.integers(low, int(high) + 1, shape), dtype)

    def declared_shape(self, shape: Shape, fixed: Iterable[int]) -> list[int | None]:
        """The shape of an input, with None for each dynamic dimension. The `fixed` axes never are."""
        closed = {axis % len(shape) for axis in fixed if shape}
        opened = {"none": 0, "batch": 1, "all": len(shape)}[self.openness]
        return [None if axis < opened and axis not in closed else size for axis, size in enumerate(shape)]


def encode(name: str, value: Any) -> dict[str, Any]:
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    fields = {"name": name, "shape": array.shape}
    if array.dtype == object:
        return fields | {"dtype": "string", "strings": [word.decode() for word in array.flat]}
    # A converted model takes and gives every float type in single precision.
    array = array.astype({"f": np.float32, "c": np.complex64}.get(array.dtype.kind, array.dtype))
    return fields | {"dtype": array.dtype.name, "hex": array.tobytes().hex()}
