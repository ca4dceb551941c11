"""Converts TensorFlow graphs to quantized TFLite models, and runs, checks and debugs them.

A model is a path, or the bytes of a GraphDef or a .tflite file. Data is a path, an array or a dict of arrays with the
samples along axis 0, or a `representative_dataset`. Keyword arguments mean what the `tflc` command's flags mean.
"""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from . import _native, _samples
from ._native import Error, Warning
from ._options import CheckOptions, ConvertOptions, DebugOptions, Path, RunOptions, words

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Unpack

    from ._samples import Arrays, Data

__all__ = ["CheckReport", "DebugReport", "Error", "Warning", "check", "convert", "debug", "run"]
__version__ = _native.VERSION


@dataclass(frozen=True)
class CheckReport:
    """What `check` found. It is true if the model passed, and prints as the command's report."""

    passed: bool
    text: str
    #: The fields of `tflc check --json`.
    details: dict[str, Any] = field(repr=False)
    junit: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class DebugReport:
    """What `debug` found. It prints as the command's report."""

    text: str
    #: The fields of `tflc debug --json`, such as `layers` and `culprits`.
    details: dict[str, Any] = field(repr=False)
    html: str = field(repr=False)
    #: A recipe in TOML that should win back accuracy, if one was found.
    recipe: str | None

    def __str__(self) -> str:
        return self.text


def convert(
    model: Path | bytes,
    output: Path | None = None,
    *,
    calibration: Data | None = None,
    **options: Unpack[ConvertOptions],
) -> bytes:
    """Returns the .tflite file. It is also written to `output`, as a C array if that ends in .cc or .h."""
    data = None if calibration is None else _samples.source(calibration)
    return _native.convert(_model(model), data, None if output is None else os.fspath(output), words(options))


def run(model: Path | bytes, data: Data, **options: Unpack[RunOptions]) -> dict[str, NDArray[Any]]:
    """Returns an array for each output, in its own type, with the samples along a new axis 0."""
    files = _native.run(_model(model), _samples.source(data), words(options))
    return {name: _samples.decode(file) for name, file in files}


def check(
    candidate: Path | bytes,
    *,
    reference: Path | bytes | None = None,
    expected: Path | Arrays | None = None,
    data: Data | None = None,
    **options: Unpack[CheckOptions],
) -> CheckReport:
    """Validates a .tflite file, compares it on `data` with `reference` or `expected`, and applies the budgets.

    A model that fails gives a report that is false. `Error` means that it could not be checked.
    """
    if (reference is not None) + (expected is not None) != (data is not None):
        raise Error("a comparison needs `data`, and either `reference` or `expected`")
    passed, text, details, junit = _native.check(
        _model(candidate),
        None if reference is None else _model(reference),
        None if expected is None else _samples.whole(expected),
        None if data is None else _samples.source(data),
        words(options),
    )
    return CheckReport(passed, text, json.loads(details), junit)


def debug(
    candidate: Path | bytes, *, reference: Path | bytes, data: Data, **options: Unpack[DebugOptions]
) -> DebugReport:
    """Finds out, layer by layer, where a .tflite file loses accuracy against `reference`."""
    found = _native.debug(_model(candidate), _model(reference), _samples.source(data), words(options))
    text, details, html, recipe = found
    return DebugReport(text, json.loads(details), html, recipe)


def _model(model: Path | bytes) -> str | bytes:
    if isinstance(model, (bytes, bytearray, memoryview)):
        return bytes(model)
    if isinstance(model, (str, os.PathLike)):
        return os.fspath(model)
    raise TypeError(
        f"a model is a path or bytes, not {type(model).__name__}; "
        "call SerializeToString() on a GraphDef, or export a Keras model as a SavedModel"
    )
