"""Turns samples, in any form that people hold them, into the .npy files of the native module.

NumPy is imported on first use, so that the `tflc` command starts without it.
"""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import TypeAlias

    from numpy.typing import ArrayLike, NDArray

    from ._native import _Sample as Sample
    from ._options import Path

    Arrays: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
    Data: TypeAlias = Path | Arrays | Iterable[Any] | Callable[[], Iterable[Any]]
    NpyFiles: TypeAlias = list[tuple[str | None, bytes]]


def source(data: Data) -> str | NpyFiles | Iterable[Sample]:
    """Returns a path, arrays with the samples along axis 0, or one sample after the other."""
    if isinstance(data, (str, os.PathLike)):
        return os.fspath(data)
    if isinstance(data, Mapping) or hasattr(data, "__array__"):
        return _encode(data)
    samples: Any = data() if callable(data) else data
    encoded = map(_encode_sample, samples)
    # `max_samples` can only spread over samples that are known to end.
    return list(encoded) if isinstance(samples, Sequence) else encoded


def recorded_outputs(arrays: Path | Arrays) -> NpyFiles:
    """Returns all the arrays of a file, of a dict, or a single array."""
    import numpy as np

    if isinstance(arrays, (str, os.PathLike)):
        with open(arrays, "rb") as file:
            return _encode(np.load(file))
    return _encode(arrays if isinstance(arrays, Mapping) else [arrays])


def labels(classes: Path | ArrayLike | None) -> str | bytes | None:
    """Returns a path, or the .npy file of an array."""
    if isinstance(classes, (str, os.PathLike)):
        return os.fspath(classes)
    return None if classes is None else _to_npy(classes)


def decode(file: bytes) -> NDArray[Any]:
    import numpy as np

    array: NDArray[Any] = np.load(io.BytesIO(file))
    return array


def _encode_sample(sample: Any) -> Sample:
    """A `representative_dataset` may yield `(signature key, inputs)`."""
    match sample:
        case (str() as key, Mapping() as inputs):
            return {"key": key, "files": _encode(inputs)}
        case _:
            return {"key": None, "files": _encode(sample)}


def _encode(arrays: Any) -> NpyFiles:
    """Takes one array, a dict of arrays by name, or a list of arrays in order."""
    if isinstance(arrays, Mapping):
        return [(name, _to_npy(array)) for name, array in arrays.items()]
    if not isinstance(arrays, (list, tuple)):
        arrays = [arrays]
    return [(None, _to_npy(array)) for array in arrays]


def _to_npy(value: Any) -> bytes:
    import numpy as np

    array = np.asarray(value)
    # TensorFlow hands out strings as Python objects, which could only be saved as a pickle.
    if array.dtype == object and all(isinstance(item, (bytes, str)) for item in array.flat):
        array = np.array(array.tolist())
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()
