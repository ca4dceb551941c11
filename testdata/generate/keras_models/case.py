"""What a case builds its model with, in whichever release of Keras is being recorded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

BATCH = 2
FORMATS = ("channels_last", "channels_first")
Shape = Sequence[int | None]


class Case:
    def __init__(self, keras: Any, release: tuple[int, int]) -> None:
        self.keras = keras
        self.layers = keras.layers
        self.release = release
        self.is_keras_3 = release >= (3, 0)
        self.rng = np.random.default_rng(0)
        self.inputs: list[Any] = []
        self.samples: list[Any] = []
        self.call_count = 1
        self.keeps_weights = False
        self.edit: Callable[[Path], None] | None = None

    def given(self, sample: Any, shape: Shape | None = None, **options: Any) -> Any:
        """An input that is fed `sample`. `shape` may leave dimensions dynamic."""
        dtype = "string" if sample.dtype.kind == "U" else sample.dtype.name
        shape = shape or sample.shape[1:]
        self.inputs.append(self.keras.Input(shape, dtype=dtype, **options))
        self.samples.append(sample)
        return self.inputs[-1]

    def normal(self, *shape: int) -> Any:
        return self.rng.normal(size=shape).round(2).astype("float32")

    def floats(self, *shape: int, **options: Any) -> Any:
        return self.given(self.normal(BATCH, *shape), **options)

    def tokens(self, second_row: Sequence[int] = (2, 0, 5, 1, 0)) -> Any:
        """Two sequences in which 0 is padding."""
        return self.given(np.array([[0, 3, 1, 4, 0], second_row], "int32"))

    def masked(self, second_row: Sequence[int] = (2, 0, 5, 1, 0)) -> Any:
        return self.layers.Embedding(6, 4, mask_zero=True)(self.tokens(second_row))

    def sequential(self, sample: Any, layers: list[Any]) -> Any:
        return self.keras.Sequential([self.given(sample), *layers])

    def randomize(self, model: Any) -> None:
        for weight in model.weights:
            values = weight.numpy()
            if values.dtype.kind == "f":
                values = self.normal(*values.shape) / 2 if values.shape else np.float32(0.7)
                is_positive = "variance" in weight.name or "stddev" in weight.name
                weight.assign(abs(values) + 0.1 if is_positive else values)


@dataclass
class Recipe:
    """`build` returns a model, or the outputs of one. It is tried in `since` to `until`."""

    build: Callable[[Case], Any]
    since: tuple[int, int]
    until: tuple[int, int]
    suffixes: tuple[str, ...]
    every_release: bool


RECIPES: list[Recipe] = []


def case(
    since: tuple[int, int] = (2, 0),
    until: tuple[int, int] = (4, 0),
    suffixes: tuple[str, ...] = ("h5", "keras"),
    every_release: bool = False,
) -> Callable[[Callable[[Case], Any]], None]:
    """`every_release` marks a case whose file or meaning differs between minor releases."""

    def register(build: Callable[[Case], Any]) -> None:
        RECIPES.append(Recipe(build, since, until, suffixes, every_release))

    return register
