"""Files that today's Keras cannot write, made by editing one that it can.

The recorded outputs are those of the model before the edit.
"""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import h5py

from .case import Case, case


@case(until=(3, 0), suffixes=("keras",))
def saved_on_windows(c: Case) -> Any:
    c.edit = use_backslashes
    return c.sequential(c.normal(2, 3, 2), [c.layers.LSTM(2), c.layers.Dense(2)])


def use_backslashes(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    edited = io.BytesIO()
    with h5py.File(io.BytesIO(members["model.weights.h5"])) as old, h5py.File(edited, "w") as new:
        names: list[str] = []
        old.visit(names.append)
        for name in names:
            if name.endswith("/vars"):
                group = new.create_group(name.removesuffix("/vars").replace("/", "\\"))
                old.copy(name, group, "vars")
    members["model.weights.h5"] = edited.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@case(until=(3, 0), suffixes=("h5",))
def from_keras_2_0(c: Case) -> Any:
    c.edit = as_keras_2_0
    gru = c.layers.GRU(2, reset_after=False, recurrent_activation="hard_sigmoid")
    gru._batch_input_shape = (None, 3, 2)
    model = c.keras.Sequential([gru, c.layers.BatchNormalization(), c.layers.Dense(2)])
    c.inputs = model.inputs
    c.samples = [c.normal(2, 3, 2)]
    return model


def as_keras_2_0(path: Path) -> None:
    """A Sequential was a bare list without an input layer, and GRU had no `reset_after`."""
    with h5py.File(path, "r+") as file:
        model = json.loads(file.attrs["model_config"])
        model["config"] = model["config"]["layers"][1:]
        for key in ["reset_after", "time_major"]:
            del model["config"][0]["config"][key]
        file.attrs["model_config"] = json.dumps(model).encode()
        file.attrs["keras_version"] = b"2.0.5"


@case(until=(3, 0), suffixes=("h5",))
def cudnn(c: Case) -> Any:
    c.edit = as_cudnn
    layers = [c.layers.LSTM(3, return_sequences=True), c.layers.GRU(2)]
    return c.sequential(c.normal(2, 3, 2), layers)


def as_cudnn(path: Path) -> None:
    """The cuDNN layers run only on a GPU, but Keras converts weights for them."""
    from tf_keras.src.layers import CuDNNGRU, CuDNNLSTM
    from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading

    with h5py.File(path, "r+") as file:
        model = json.loads(file.attrs["model_config"])
        for entry, kind in zip(model["config"]["layers"][1:], [CuDNNLSTM, CuDNNGRU], strict=True):
            layer = kind(**{key: entry["config"][key] for key in ["name", "units", "return_sequences"]})
            entry.update(class_name=kind.__name__, config=layer.get_config())
            group = file["model_weights"][layer.name]
            names = group.attrs["weight_names"]
            weights = preprocess_weights_for_loading(layer, [group[name][()] for name in names])
            for name, values in zip(names, weights, strict=True):
                del group[name]
                group[name] = values
        file.attrs["model_config"] = json.dumps(model)


@case(until=(3, 0), suffixes=("h5",))
def refused_weights(c: Case) -> Any:
    model = c.sequential(c.normal(2, 3), [c.layers.Dense(2)])
    c.edit = model.save_weights
    return model
