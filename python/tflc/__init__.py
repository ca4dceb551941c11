"""Converts TensorFlow graphs to quantized TFLite models, and runs, checks and debugs them.

Each function does what the `tflc` command of its name does, and keyword arguments mean what the
command's flags mean. A model is a path, or the bytes of a model that is one file. Data is a
path, an array or a dict of arrays with the samples along axis 0, or a `representative_dataset`.
"""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING, Any

from . import _errors, _native, _samples
from ._native import Error, Warning
from ._options import (
    CalibrateOptions,
    CheckOptions,
    ConvertOptions,
    DebugOptions,
    DiffOptions,
    InspectOptions,
    Path,
    RunOptions,
    flag_values,
)
from ._reports import CheckReport, DebugReport, DiffReport, InspectReport

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, NDArray
    from typing_extensions import Unpack

    from ._samples import Arrays, Data

__all__ = [
    "CheckReport",
    "DebugReport",
    "DiffReport",
    "Error",
    "InspectReport",
    "Warning",
    "calibrate",
    "check",
    "convert",
    "debug",
    "diff",
    "inspect",
    "run",
]
__version__ = _native.VERSION

# `runtime_library` runs this package in a child process. The child looks for it where this one
# found it, and not in the working directory.
_WORKER = "import sys; sys.path[:1] = [sys.argv.pop(1)]; from tflc.__main__ import main; main()"
_PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_native.set_worker_command(sys.executable or "python3", ["-c", _WORKER, _PACKAGES])


def convert(
    model: Path | bytes,
    output: Path | Sequence[Path] | None = None,
    *,
    calibration: Data | None = None,
    **options: Unpack[ConvertOptions],
) -> bytes:
    """Returns the .tflite file.

    It is also written to `output`, or to each of a list. A name that ends in .cc or .h gets a
    C array.
    """
    data = None if calibration is None else _samples.source(calibration)
    outputs = [output] if isinstance(output, (str, os.PathLike)) else output or []
    paths = [os.fspath(path) for path in outputs]
    return _native.convert(_model(model), data, paths, flag_values(options))


def calibrate(
    model: Path | bytes,
    output: Path | None = None,
    *,
    calibration: Data,
    **options: Unpack[CalibrateOptions],
) -> bytes:
    """Returns the statistics of a float model's activations.

    They are also written to `output`, which a later `convert` takes in its `ranges`.
    """
    data = _samples.source(calibration)
    path = None if output is None else os.fspath(output)
    return _native.calibrate(_model(model), data, path, flag_values(options))


def run(
    model: Path | bytes,
    data: Data,
    **options: Unpack[RunOptions],
) -> dict[str, NDArray[Any]]:
    """Returns an array for each output, in its own type, with the samples along a new axis 0."""
    files = _native.run(_model(model), _samples.source(data), flag_values(options))
    return {name: _samples.decode(file) for name, file in files}


def check(
    candidate: Path | bytes,
    *,
    reference: Path | bytes | None = None,
    expected: Path | Arrays | None = None,
    data: Data | None = None,
    labels: Path | ArrayLike | None = None,
    **options: Unpack[CheckOptions],
) -> CheckReport:
    """Validates a .tflite file, compares it with `reference` or `expected`, and applies budgets.

    A model that fails gives a report that is false. `Error` means that it could not be checked.
    """
    comparisons = [given for given in (reference, expected) if given is not None]
    comparisons_needed = 0 if data is None else 1
    if len(comparisons) != comparisons_needed:
        message = "a comparison needs `data`, and either `reference` or `expected`"
        raise _errors.error("usage", message)
    if labels is not None and data is None:
        raise _errors.error("usage", "`labels` needs `data`, whose classes they are")
    report = _native.check(
        _model(candidate),
        None if reference is None else _model(reference),
        None if expected is None else _samples.recorded_outputs(expected),
        None if data is None else _samples.source(data),
        _samples.labels(labels),
        flag_values(options),
    )
    details = json.loads(report["json"])
    return CheckReport(details["passed"], report["text"], details, report["junit"])


def debug(
    candidate: Path | bytes,
    *,
    reference: Path | bytes,
    data: Data,
    labels: Path | ArrayLike | None = None,
    **options: Unpack[DebugOptions],
) -> DebugReport:
    """Finds out, layer by layer, where a .tflite file loses accuracy against `reference`."""
    report = _native.debug(
        _model(candidate),
        _model(reference),
        _samples.source(data),
        _samples.labels(labels),
        flag_values(options),
    )
    details = json.loads(report["json"])
    return DebugReport(report["text"], details, report["html"], details["recipe"])


def diff(
    before: Path | bytes,
    after: Path | bytes,
    *,
    data: Data | None = None,
    **options: Unpack[DiffOptions],
) -> DiffReport:
    """Compares two .tflite files. With `data`, it also measures how far the outputs moved."""
    samples = None if data is None else _samples.source(data)
    report = _native.diff(_model(before), _model(after), samples, flag_values(options))
    details = json.loads(report["json"])
    return DiffReport(details["identical"], report["text"], details)


def inspect(model: Path | bytes, **options: Unpack[InspectOptions]) -> InspectReport:
    """Describes a model's inputs, outputs, operators and costs, and what blocks its conversion."""
    report = _native.inspect(_model(model), flag_values(options))
    return InspectReport(report["text"], json.loads(report["json"]))


def _model(model: Path | bytes) -> str | bytes:
    if isinstance(model, (bytes, bytearray, memoryview)):
        return bytes(model)
    if isinstance(model, (str, os.PathLike)):
        return os.fspath(model)
    raise TypeError(
        f"a model is a path or bytes, not {type(model).__name__}; "
        "call SerializeToString() on a GraphDef or an ONNX model, save() on a Keras model, "
        "or torch.onnx.export() on a PyTorch one"
    )
