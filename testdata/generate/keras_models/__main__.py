"""Records models and their outputs from one release of Keras, into testdata/keras.zip.

usage: python -m keras_models ../keras.zip PACKAGE [--only REGEX] [--older]

PACKAGE is `keras` or `tf_keras`. To record an older release, put it first on PYTHONPATH and add
--older. The archive's other members are kept.
"""

import argparse
import importlib
import json
import logging
import os
import re
import sys
import tempfile
import traceback
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from . import functions, layers, old_files, optimized, sequences, structure  # noqa: F401
from .case import RECIPES, Case, Recipe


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


def record_calls(case: Case, model: Any) -> str:
    import tensorflow as tf

    calls = []
    for _ in range(case.call_count):
        tensors = [tf.constant(sample) for sample in case.samples]
        results = model(tensors if len(tensors) > 1 else tensors[0], training=False)
        names = [tensor._keras_history[0].name for tensor in case.inputs]
        outputs = map(describe, tf.nest.flatten(results))
        calls.append(
            {
                "signature": "serving_default",
                "inputs": dict(zip(names, map(describe, case.samples), strict=True)),
                "outputs": dict(zip(output_names(model), outputs, strict=True)),
            }
        )
    return json.dumps({"calls": calls}, allow_nan=False)


def record(recipe: Recipe, case: Case, suffixes: tuple[str, ...]) -> dict[str, bytes]:
    case.keras.backend.clear_session()
    case.keras.utils.set_random_seed(0)
    model = recipe.build(case)
    if isinstance(model, list):
        outputs = []
        for output in model:
            outputs.extend(output if isinstance(output, (list, tuple)) else [output])
        model = case.keras.Model(case.inputs if len(case.inputs) > 1 else case.inputs[0], outputs)
    if not case.keeps_weights:
        case.randomize(model)
    files = {}
    with tempfile.TemporaryDirectory() as folder:
        for suffix in suffixes:
            path = Path(folder) / f"model.{suffix}"
            model.save(str(path))
            if case.edit:
                case.edit(path)
            files[path.name] = path.read_bytes()
    files["record.json"] = record_calls(case, model).encode()
    return files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("package", choices=["keras", "tf_keras"])
    parser.add_argument("--only", default="")
    parser.add_argument("--older", action="store_true")
    options = parser.parse_args()
    os.environ["TF_USE_LEGACY_KERAS"] = str(int(options.package == "tf_keras"))
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    keras = importlib.import_module(options.package)
    major, minor = map(int, keras.__version__.split(".")[:2])

    members = {}
    if options.archive.exists():
        with zipfile.ZipFile(options.archive) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    failures = 0
    for recipe in RECIPES:
        name = f"{recipe.build.__name__}_{major}_{minor}"
        applies = recipe.since <= (major, minor) < recipe.until and re.search(options.only, name)
        if not applies or (options.older and not recipe.every_release):
            continue
        # Older releases of Keras 3 fail to write many of these models as HDF5.
        suffixes = ("keras",) if options.older else recipe.suffixes
        try:
            files = record(recipe, Case(keras, (major, minor)), suffixes)
        except (AttributeError, TypeError, ValueError):
            print(name, traceback.format_exc(limit=3)[-900:], file=sys.stderr)
            failures += 1
            continue
        members.update({f"{name}/{file}": content for file, content in files.items()})
    with zipfile.ZipFile(options.archive, "w") as archive:
        for name, content in sorted(members.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
