"""The ways in which layers make up a model."""

from importlib import import_module
from typing import Any

from .case import Case, case


@case(every_release=True)
def sequential(c: Case) -> Any:
    L = c.layers
    layers = [L.Conv2D(2, 2, name="stem"), L.BatchNormalization(name="norm"), L.Flatten(name="flat")]
    layers += [L.Dense(3, "relu", name="hidden"), L.Dense(3, name="logits")]
    return c.keras.Sequential([c.floats(3, 3, 1, name="image"), *layers])


@case(every_release=True)
def nested(c: Case) -> Any:
    L = c.layers
    x = c.keras.Input((3,))
    frozen = L.BatchNormalization(trainable=False)(L.Dense(3, trainable=False)(x))
    hidden = L.BatchNormalization()(L.Dense(3, name="inside")(frozen))
    core = c.keras.Model(x, [hidden, L.Dense(3)(hidden)], name="core")
    empty = c.keras.Sequential([L.Dropout(0.1)])
    head = c.keras.Sequential([L.Dense(3), c.keras.Sequential([L.Dense(3), L.PReLU()])])
    first, second = core(empty(c.floats(3, name="a")))
    return [head(first), head(core(c.floats(3, name="b"))[1]), second]


@case(suffixes=("keras",), every_release=True)
def shared(c: Case) -> Any:
    """Keras 2 writes an HDF5 file of this model that it cannot load."""
    L = c.layers
    twice = L.Dense(3)
    x = c.keras.Input((3,))
    inner = c.keras.Model(x, L.Dense(3)(twice(x)))
    outer = twice(twice(c.floats(3)))
    return [L.Dense(2)(inner(outer)), outer]


@case()
def dictionaries(c: Case) -> Any:
    L = c.layers
    inputs = {name: c.keras.Input((3,), name=name) for name in ["z", "a"]}
    outputs = {"y": L.Dense(2)(inputs["z"]), "b": L.Subtract()([inputs["z"], inputs["a"]])}
    results = c.keras.Model(inputs, outputs)({"z": c.floats(3), "a": c.floats(3)})
    return [L.Concatenate()([results["y"], results["b"]])]


@case()
def trained(c: Case) -> Any:
    L = c.layers
    model = c.sequential(c.normal(2, 3), [L.Dense(2, dtype="float64"), L.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    model.train_on_batch(c.normal(2, 3), c.normal(2, 1))
    return model


@case(suffixes=("keras",))
def application_layers(c: Case) -> Any:
    package = f"{c.keras.__name__}.src.applications"
    convnext = import_module(f"{package}.convnext")
    inception = import_module(f"{package}.inception_resnet_v2")
    x = c.floats(2, 3)
    scaled = convnext.LayerScale(0.5, 3)(x)
    kept = convnext.StochasticDepth(0.5)(scaled)
    return [inception.CustomScaleLayer(0.3)([x, kept])]


@case()
def lambda_in_the_middle(c: Case) -> Any:
    L = c.layers
    doubled = L.Lambda(lambda x: x * 2, name="double")(L.Dense(3, name="before")(c.floats(3)))
    return [L.Dense(2, name="after")(doubled)]
