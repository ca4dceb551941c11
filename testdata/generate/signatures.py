"""Records models with several signatures, shared weights, loops or state into testdata/signatures.

Each folder holds a SavedModel, a folder `calibration` and, for each signature KEY, `KEY.npz` with other samples and
TensorFlow's results for them. The channels are uneven and the inputs correlated, as those of trained networks are.
Usage: python signatures.py [REGEX]
"""

import re
import shutil
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from quantized.recording import Tensor, random, weights

ROOT = Path(__file__).parents[1] / "signatures"
WIDTH = 32


@dataclass
class Signature:
    forward: Callable[[Tensor], Tensor]
    input: str
    # `None` is a dynamic length.
    shape: list[int | None]


def uneven(*shape: int, axis: int = -1, power: float = 1.0) -> np.ndarray:
    """Weights whose channels along one axis differ up to 16-fold. The power -1 makes up for that."""
    factors = np.resize([1.0, 0.5, 0.125, 0.0625], shape[axis]) ** power
    values = np.moveaxis(np.moveaxis(weights(*shape), axis, -1) * factors, -1, axis)
    return values.astype(np.float32)


def perceptron(inputs: int, outputs: int) -> Callable[[Tensor], Tensor]:
    first, bias = uneven(inputs, WIDTH), 0.1 * uneven(1, WIDTH)[0]
    second, offset = uneven(WIDTH, outputs, axis=0, power=-1), 0.1 * weights(outputs)
    return lambda x: tf.nn.relu(x @ first + bias) @ second + offset


def upsampling(channels: int, size: int) -> Callable[[Tensor], Tensor]:
    first, second = uneven(4, 4, 16, channels, axis=2), uneven(3, 3, 4, 16, power=-1)

    def forward(x: Tensor) -> Tensor:
        hidden = tf.nn.relu(tf.nn.conv2d_transpose(x, first, [1, 2 * size, 2 * size, 16], 2))
        return tf.nn.conv2d_transpose(hidden, second, [1, 4 * size, 4 * size, 4], 2)

    return forward


def autoencoder(_: tf.Module) -> dict[str, Signature]:
    first, second = uneven(3, 3, 4, 16), uneven(3, 3, 16, 8, axis=2, power=-1)

    def encode(image: Tensor) -> Tensor:
        return tf.nn.conv2d(tf.nn.relu(tf.nn.conv2d(image, first, 2, "SAME")), second, 2, "SAME")

    return {
        "encode": Signature(encode, "image", [1, 8, 8, 4]),
        "decode": Signature(upsampling(8, 2), "code", [1, 2, 2, 8]),
    }


def transposed_convolutions(_: tf.Module) -> dict[str, Signature]:
    return {"serving_default": Signature(upsampling(8, 4), "x", [1, 4, 4, 8])}


def towers(_: tf.Module) -> dict[str, Signature]:
    """Both signatures have the same layers, and an input of the same name."""
    shared = perceptron(WIDTH, WIDTH)
    return {
        "query": Signature(shared, "x", [2, WIDTH]),
        "document": Signature(lambda x: shared(2.0 * tf.tanh(x)), "x", [6, WIDTH]),
    }


def unrolled(_: tf.Module) -> dict[str, Signature]:
    step = perceptron(WIDTH, WIDTH)
    return {"serving_default": Signature(lambda x: step(tf.tanh(0.3 * step(x))), "x", [4, WIDTH])}


def attention() -> Callable[[Tensor], Tensor]:
    query, key = 0.5 * uneven(WIDTH, WIDTH), uneven(WIDTH, WIDTH, power=-1)
    value, output = uneven(WIDTH, WIDTH), uneven(WIDTH, WIDTH, axis=0, power=-1)

    def forward(x: Tensor) -> Tensor:
        def heads(matrix: np.ndarray) -> Tensor:
            projected = x @ matrix
            return tf.transpose(tf.reshape(projected, [1, tf.shape(projected)[1], 2, WIDTH // 2]), [0, 2, 1, 3])

        mixed = tf.nn.softmax(0.25 * tf.matmul(heads(query), heads(key), transpose_b=True)) @ heads(value)
        return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [1, tf.shape(x)[1], WIDTH]) @ output

    return forward


def dynamic_length(_: tf.Module) -> dict[str, Signature]:
    return {"serving_default": Signature(attention(), "x", [1, None, WIDTH])}


def shared_attention(_: tf.Module) -> dict[str, Signature]:
    shared = attention()
    return {"short": Signature(shared, "x", [1, 4, WIDTH]), "long": Signature(shared, "x", [1, 8, WIDTH])}


def loop(_: tf.Module) -> dict[str, Signature]:
    step = perceptron(WIDTH, WIDTH)

    def forward(x: Tensor) -> Tensor:
        return tf.scan(lambda state, row: tf.tanh(0.3 * step(state + row)), x, tf.zeros([1, WIDTH]))

    return {"serving_default": Signature(forward, "x", [6, 1, WIDTH])}


def two_loops(root: tf.Module) -> dict[str, Signature]:
    """The loops and their layers have the same names in both signatures."""
    return {key: loop(root)["serving_default"] for key in ("first", "second")}


def concatenated_state(_: tf.Module) -> dict[str, Signature]:
    """Each step concatenates a large input and a small state for one shared layer."""
    matrix = np.concatenate([weights(16, 16) / 16, weights(16, 16)])

    def forward(x: Tensor) -> Tensor:
        state = tf.tanh(x[0])
        for step in tf.unstack(16.0 * x[1:]):
            state = tf.tanh(tf.concat([step, state], 1) @ matrix)
        return state

    return {"serving_default": Signature(forward, "x", [4, 4, 16])}


def branches(_: tf.Module) -> dict[str, Signature]:
    first, second = perceptron(WIDTH, WIDTH), perceptron(WIDTH, WIDTH)

    def forward(x: Tensor) -> Tensor:
        # Signs are not rounded, so the quantized model takes the same branch.
        return tf.cond(tf.sign(x[0, 0]) > 0.0, lambda: first(x), lambda: second(x))

    return {"serving_default": Signature(forward, "x", [4, WIDTH])}


def streaming(root: tf.Module) -> dict[str, Signature]:
    root.frames = tf.Variable(tf.zeros([1, 4, 16]))
    layers = perceptron(64, 16)

    def forward(x: Tensor) -> Tensor:
        frames = tf.concat([root.frames[:, 2:], x], 1)
        root.frames.assign(frames)
        return layers(tf.reshape(frames, [1, 64]))

    return {"serving_default": Signature(forward, "x", [1, 2, 16])}


def lstm(root: tf.Module) -> dict[str, Signature]:
    first = uneven(16, WIDTH)
    layer = tf.keras.layers.LSTM(16, return_sequences=True)
    layer.build((1, 8, WIDTH))
    layer.set_weights([0.5 * uneven(WIDTH, 64, axis=0, power=-1), weights(16, 64), 0.1 * weights(64)])
    root.kept = [variable.value for variable in layer.weights]
    return {"serving_default": Signature(lambda x: layer(tf.nn.relu(x @ first)), "x", [1, 8, 16])}


def draw(shape: list[int | None], length: int, count: int) -> np.ndarray:
    """Smooth noise, in steps that compress well."""
    sizes = [count, *(size or length for size in shape)]
    noise = random.normal(size=np.prod(sizes) + 7)
    smooth = np.convolve(noise, np.ones(8) / np.sqrt(8), "valid").reshape(sizes)
    return (np.round(smooth * 64) / 64).astype(np.float32)


def trace(signature: Signature) -> Any:
    function = tf.function(lambda x: {"y": signature.forward(x)}, autograph=False)
    return function.get_concrete_function(tf.TensorSpec(signature.shape, tf.float32, signature.input))


def save(root: tf.Module, functions: dict[str, Any], folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "calibration").mkdir(parents=True)
    tf.saved_model.save(root, str(folder / "saved_model"), functions)
    (folder / "saved_model" / "fingerprint.pb").unlink()


def record(make: Callable[[tf.Module], dict[str, Signature]]) -> None:
    random.seed(zlib.crc32(make.__name__.encode()))
    root, folder = tf.Module(), ROOT / make.__name__
    signatures = make(root)
    functions = {key: trace(signature) for key, signature in signatures.items()}
    save(root, functions, folder)
    for file, length in enumerate([3, 5, 8]):
        arrays = {}
        # Each signature has another number of samples.
        for extra, (key, signature) in enumerate(signatures.items()):
            arrays[f"{key}/{signature.input}"] = draw(signature.shape, length, 16 + 2 * extra)
        np.savez_compressed(folder / "calibration" / f"{file}.npz", allow_pickle=False, **arrays)
    for key, signature in signatures.items():
        # These are a little quieter than the calibration data, so that no chance of clipping blurs a comparison.
        samples = 0.75 * draw(signature.shape, 6, 16)
        results = np.stack([functions[key](tf.constant(sample))["y"] for sample in samples])
        np.savez_compressed(folder / f"{key}.npz", allow_pickle=False, y=results, **{signature.input: samples})


MODELS = [
    autoencoder,
    branches,
    concatenated_state,
    dynamic_length,
    loop,
    lstm,
    shared_attention,
    streaming,
    towers,
    transposed_convolutions,
    two_loops,
    unrolled,
]

if __name__ == "__main__":
    for model in MODELS:
        if re.search(sys.argv[1] if len(sys.argv) > 1 else "", model.__name__):
            record(model)
