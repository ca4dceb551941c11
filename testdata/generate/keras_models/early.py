"""Records models with the releases that need Python 3.7: Keras 2.0 to 2.3, and TensorFlow up to 2.3.

usage: python -m keras_models.early ../keras.zip keras|tensorflow|theano

`theano` is stand-alone Keras on that backend.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .recording import describe_call, update_archive

IS_THEANO = sys.argv[2] == "theano"
IS_STAND_ALONE = sys.argv[2] != "tensorflow"
os.environ["KERAS_BACKEND"] = "theano" if IS_THEANO else "tensorflow"
tf: Any = None if IS_THEANO else importlib.import_module("tensorflow")
keras: Any = importlib.import_module("keras") if IS_STAND_ALONE else tf.keras
L = keras.layers
Model = keras.models.Model
Sequential = keras.models.Sequential


def backbone() -> Any:
    x = L.Input((3,))
    return Model(x, L.Dense(3)(L.BatchNormalization()(L.Dense(3)(L.BatchNormalization()(L.Dense(3)(x))))))


def partly_frozen() -> Any:
    inner = backbone()
    for layer in inner.layers[:3]:
        layer.trainable = False
    x = L.Input((3,))
    return Model(x, L.Dense(2)(inner(x)))


def siamese() -> Any:
    inner = backbone()
    inner.trainable = False
    head = Sequential([L.Dense(3, input_shape=(3,)), L.BatchNormalization(), L.PReLU()])
    a, b = L.Input((3,)), L.Input((3,))
    return Model([a, b], [L.add([head(inner(a)), head(inner(b))]), L.dot([a, b], 1, normalize=True)])


def sequentials() -> Any:
    first = Sequential([L.Dense(3, input_shape=(3,)), L.Dense(3)])
    second = Sequential([L.Dense(3, input_shape=(3,))])
    x = L.Input((3,))
    return Model(x, L.Dense(2)(Sequential([first, second, L.Dense(2)])(x)))


def tagger() -> Any:
    layers = [L.Embedding(5, 3, mask_zero=True, input_length=4), L.Bidirectional(L.LSTM(2, return_sequences=True))]
    layers += [L.TimeDistributed(L.Dense(2)), L.GRU(2, return_sequences=True), L.SimpleRNN(2, return_sequences=True)]
    return Sequential(layers)


def translator() -> Any:
    a, b = L.Input((3, 2)), L.Input((4, 2))
    _, hidden, cell = L.LSTM(2, return_state=True)(a)
    return Model([a, b], L.LSTM(2, return_sequences=True)(b, initial_state=[hidden, cell]))


def convolutions() -> Any:
    layers = [L.ConvLSTM2D(2, 2, padding="same", input_shape=(2, 3, 3, 1)), L.ZeroPadding2D(), L.SeparableConv2D(2, 2)]
    layers += [L.LeakyReLU(), L.Conv2DTranspose(2, 3, strides=2, padding="same"), L.Cropping2D(1)]
    layers += [L.AveragePooling2D(3, 2, "same"), L.LocallyConnected2D(2, 2)]
    has_interpolation = not keras.__version__.startswith(("2.0", "2.1"))
    layers.append(L.UpSampling2D(interpolation="bilinear") if has_interpolation else L.UpSampling2D())
    layers += [L.Reshape((16, 2)), L.ZeroPadding1D(), L.Conv1D(2, 3, padding="causal", dilation_rate=2)]
    return Sequential([*layers, L.MaxPooling1D()])


def kernels() -> Any:
    """Each kind of kernel that Theano may mirror."""
    line, image, volume, film = L.Input((5, 2)), L.Input((4, 5, 2)), L.Input((3, 3, 3, 1)), L.Input((2, 3, 3, 1))
    outputs = [L.Conv1D(2, 3, padding="causal")(line), L.SeparableConv1D(2, 2)(line), L.Conv3D(2, 2)(volume)]
    outputs += [L.Conv2D(2, (2, 3), strides=2)(image), L.Conv2D(2, 3, padding="same")(image)]
    outputs += [L.Conv2D(2, 2, data_format="channels_first")(image), L.Conv2DTranspose(2, 2, strides=2)(image)]
    outputs += [L.DepthwiseConv2D(2, depth_multiplier=2)(image), L.SeparableConv2D(2, 2, depth_multiplier=2)(image)]
    outputs += [L.LocallyConnected2D(2, 2)(image), L.ConvLSTM2D(2, 3, padding="same")(film)]
    return Model([line, image, volume, film], outputs)


def graph_operators() -> Any:
    x = L.Input((2, 2, 4))
    y = tf.concat([tf.nn.relu6(x + 3.0) * x / 6.0, x[..., :2]], -1)
    a, b = tf.split(tf.reshape(y, [tf.shape(y)[0], 4, 6]), 2, -1)
    y = tf.nn.l2_normalize(a, -1) + tf.clip_by_value(b, 0.0, 1.0)
    y = tf.squeeze(tf.expand_dims(tf.matmul(y, y, transpose_b=True), 1), 1)
    return Model(x, L.LayerNormalization()(L.Attention()([y, tf.pow(tf.nn.softmax(y), 2)])))


def record(model: Any) -> dict[str, bytes]:
    rng = np.random.RandomState(0)
    for weight in model.weights:
        values = rng.normal(0, 0.5, keras.backend.int_shape(weight)).round(2)
        keras.backend.set_value(weight, abs(values) + 0.1 if "variance" in weight.name else values)
    inputs = [rng.normal(size=(2, *keras.backend.int_shape(x)[1:])).round(2).astype("float32") for x in model.inputs]
    if isinstance(model.layers[0], L.Embedding):
        inputs = [np.array([[0, 1, 2, 0], [3, 0, 4, 1]], keras.backend.dtype(model.inputs[0]))]
    outputs = model.predict(inputs)
    call = describe_call(model, inputs, outputs if isinstance(outputs, list) else [outputs])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.h5"
        model.save(str(path))
        return {"model.h5": path.read_bytes(), "record.json": json.dumps({"calls": [call]}, allow_nan=False).encode()}


def main() -> None:
    builders = [partly_frozen, siamese, sequentials, tagger, translator, convolutions]
    # TensorFlow 1.15 cannot save this model, because the name of one layer starts that of another.
    if tf and tf.__version__.startswith("2"):
        builders.append(graph_operators)
    if IS_THEANO:
        builders = [kernels]
    version = (keras if IS_STAND_ALONE else tf).__version__.split(".")
    files = {}
    for build in builders:
        if not IS_THEANO:
            keras.backend.clear_session()
        case = "_".join([build.__name__, sys.argv[2], *version[:2]])
        files.update({f"{case}/{name}": content for name, content in record(build()).items()})
    update_archive(Path(sys.argv[1]), files)


if __name__ == "__main__":
    main()
