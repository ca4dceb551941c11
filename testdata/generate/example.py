"""Trains the README's example, a small classifier of digits that this script draws.

usage: python testdata/generate/example.py    (needs tensorflow and tf_keras)
Writes the frozen graph, its data and TensorFlow's outputs to testdata/example.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

FOLDER = Path(__file__).parent.parent / "example"
SIZE = 20
# Each digit is one pen stroke through points "xy" of a grid 5 wide and 9 high.
STROKES = [
    "20 01 04 07 28 47 44 41 20",
    "12 20 28",
    "02 10 30 42 34 08 48",
    "01 20 42 24 46 28 07",
    "38 30 05 45",
    "40 00 04 23 45 37 28 07",
    "30 12 05 18 38 46 34 05",
    "00 40 24 18",
    "24 02 20 42 24 06 28 46 24",
    "43 14 02 10 30 43 36 18",
]


def draw(digit: int, random: np.random.Generator) -> np.ndarray:
    """The digit with a shaky pen, turned, stretched, moved and noisy, as pixels from 0 to 1."""
    points = np.array([[int(point[0]) - 2, int(point[1]) - 4] for point in STROKES[digit].split()], float)
    points += random.normal(0, 0.35, points.shape)
    angle = random.normal(0, 0.2)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    points = (points * random.uniform(1.2, 1.9, 2)) @ turn + SIZE / 2 + random.normal(0, 1, 2)
    pixels = np.stack(np.meshgrid(np.arange(SIZE), np.arange(SIZE)), -1)[:, :, None] + 0.5
    start, step = points[:-1], np.diff(points, axis=0)
    along = np.clip(((pixels - start) * step).sum(-1) / (step**2).sum(-1), 0, 1)
    distance = np.linalg.norm(pixels - start - along[..., None] * step, axis=-1).min(-1)
    ink = np.clip(random.uniform(0.9, 1.6) - distance, 0, 1) * random.uniform(0.6, 1)
    noisy = np.clip(ink + random.normal(0, 0.15, ink.shape), 0, 1)
    return (np.round(noisy * 255) / 255).astype(np.float32)[..., None]


def digits(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 10
    return np.stack([draw(int(label), random) for label in labels]), labels


def normalized(layer: keras.layers.Layer, x: tf.Tensor, relu: bool = True) -> tf.Tensor:
    x = keras.layers.BatchNormalization(momentum=0.9, name=f"{layer.name}_norm")(layer(x))
    return keras.layers.ReLU(6.0, name=f"{layer.name}_relu")(x) if relu else x


def network() -> keras.Model:
    """Two convolutions, one inverted residual block and a dense head."""
    layers = keras.layers
    image = keras.Input((SIZE, SIZE, 1))
    x = normalized(layers.Conv2D(12, 3, padding="same", use_bias=False, name="stem"), image)
    x = layers.MaxPool2D(name="pool")(x)
    x = normalized(layers.Conv2D(24, 3, strides=2, padding="same", use_bias=False, name="reduce"), x)
    y = normalized(layers.Conv2D(48, 1, use_bias=False, name="expand"), x)
    y = normalized(layers.DepthwiseConv2D(3, padding="same", use_bias=False, name="depthwise"), y)
    y = normalized(layers.Conv2D(24, 1, use_bias=False, name="project"), y, relu=False)
    x = layers.Flatten(name="flatten")(layers.Add(name="residual")([x, y]))
    return keras.Model(image, layers.Dense(10, name="head")(x), name="digits")


def main() -> None:
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    model = network()
    rate = keras.optimizers.schedules.CosineDecay(5e-3, 600)
    model.compile(keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*digits(9600, seed=1), batch_size=64, epochs=4, verbose=0)

    call = tf.function(lambda image: model(image, training=False))
    frozen = convert_variables_to_constants_v2(
        call.get_concrete_function(tf.TensorSpec([1, SIZE, SIZE, 1], tf.float32, "image"))
    )
    graph = frozen.graph.as_graph_def()
    next(node for node in graph.node if node.name == frozen.outputs[0].op.name).name = "logits"
    images, labels = digits(100, seed=3)
    logits = np.stack([frozen(tf.constant(image[None]))[0].numpy() for image in images])

    (FOLDER / "model.pb").write_bytes(graph.SerializeToString(deterministic=True))
    np.savez_compressed(FOLDER / "calibration.npz", image=digits(100, seed=2)[0])
    np.savez_compressed(FOLDER / "samples.npz", image=images)
    np.savez_compressed(FOLDER / "expected.npz", logits=logits)
    np.save(FOLDER / "labels.npy", labels.astype(np.uint8))
    print(f"top-1 on samples.npz: {np.mean(logits[:, 0].argmax(1) == labels):.0%}")


if __name__ == "__main__":
    main()
