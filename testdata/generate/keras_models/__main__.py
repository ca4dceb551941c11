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
from pathlib import Path
from typing import Any

from . import arrays, functions, layers, old_files, optimized, quantized, sequences, signals, structure  # noqa: F401
from .case import RECIPES, Case, Recipe
from .recording import describe_call, update_archive


def record_calls(case: Case, model: Any) -> str:
    import tensorflow as tf

    calls = []
    for _ in range(case.call_count):
        tensors = [tf.constant(sample) for sample in case.samples]
        results = model(tensors if len(tensors) > 1 else tensors[0], training=False)
        calls.append(describe_call(model, case.samples, tf.nest.flatten(results)))
    return json.dumps({"calls": calls}, allow_nan=False)


def record(recipe: Recipe, case: Case, suffixes: tuple[str, ...]) -> dict[str, bytes]:
    case.keras.backend.clear_session()
    case.keras.utils.set_random_seed(0)
    model = recipe.build(case)
    if isinstance(model, list):
        outputs: list[Any] = []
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
    update_archive(options.archive, members)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
