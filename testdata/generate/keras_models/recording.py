"""Writes recordings to the archive. This also has to run in Python 3.7."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any

import numpy as np


def describe(array: Any) -> dict[str, Any]:
    array = np.asarray(array)
    values = array.ravel().tolist()
    dtype = array.dtype.name
    if array.dtype.kind in "UO":
        dtype = "string"
        values = [value.decode() if isinstance(value, bytes) else value for value in values]
    elif array.dtype.kind == "f":
        dtype = "float32"
        values = [float(f"{value:.7g}") for value in values]
    return {"dtype": dtype, "shape": array.shape, "values": values}


def describe_call(model: Any, inputs: list[Any], outputs: list[Any]) -> dict[str, Any]:
    input_names = [tensor._keras_history[0].name for tensor in model.inputs]
    return {
        "signature": "serving_default",
        "inputs": {name: describe(inputs[index]) for index, name in enumerate(input_names)},
        "outputs": {name: describe(outputs[index]) for index, name in enumerate(output_names(model))},
    }


def output_names(model: Any) -> list[str]:
    """Keras 2 numbers the outputs that come from one layer, and Keras 3 repeats its name."""
    names: list[str] = []
    for output in model.outputs:
        layer = output._keras_history[0].name
        name = layer
        count = 0
        while name in names:
            count += 1
            name = f"{layer}_{count}"
        names.append(name)
    return names


def update_archive(path: Path, files: dict[str, bytes]) -> None:
    """The archive's other members are kept."""
    members = {}
    if path.exists():
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in sorted({**members, **files}.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
