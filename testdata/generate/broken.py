"""Trains a small transformer that sorts digits, and lets TensorFlow's converter break it.

usage: python testdata/generate/broken.py    (needs tensorflow and tf_keras)
Writes the frozen graph, its data and TensorFlow's int8 file to testdata/broken.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

FOLDER = Path(__file__).parent.parent / "broken"
LENGTH = 8
WIDTH = 24
PADDING = 10


def sequences(count: int, seed: int) -> dict[str, np.ndarray]:
    """Three to eight digits, and then padding, which the mask hides."""
    random = np.random.default_rng(seed)
    mask = np.arange(LENGTH) < random.integers(3, LENGTH + 1, (count, 1))
    digits = np.where(mask, random.integers(0, 10, (count, LENGTH)), PADDING)
    return {"digits": digits.astype(np.int32), "mask": mask.astype(np.float32)}


class Block(keras.layers.Layer):  # type: ignore[misc, unused-ignore]
    """Attention with one head, and then a dense layer."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        names = ("query", "key", "value", "hidden", "out")
        self.query, self.key, self.value, self.hidden, self.out = (keras.layers.Dense(WIDTH, name=n) for n in names)

    def call(self, x: tf.Tensor, penalty: tf.Tensor) -> tf.Tensor:
        scores = tf.matmul(self.query(x), self.key(x), transpose_b=True, name="scores") / WIDTH**0.5
        attention = tf.nn.softmax(tf.add(scores, penalty, name="masked"))
        x += tf.matmul(attention, self.value(x), name="mixed")
        return x + self.out(tf.nn.relu(self.hidden(x)))


class Sorter(keras.Model):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__(name="sorter")
        self.embedding = keras.layers.Embedding(PADDING + 1, WIDTH, name="embedding")
        self.places = self.add_weight("places", (LENGTH, WIDTH), initializer="random_normal")
        self.blocks = [Block("block1"), Block("block2")]
        self.head = keras.layers.Dense(PADDING + 1, name="head")

    def call(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        x = self.embedding(inputs["digits"]) + self.places
        penalty = tf.multiply(1 - tf.reshape(inputs["mask"], [-1, 1, LENGTH]), -1e9, name="penalty")
        for block in self.blocks:
            x = block(x, penalty)
        return self.head(x)


def main() -> None:
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    model, training = Sorter(), sequences(64 * 2000, seed=1)
    rate = keras.optimizers.schedules.CosineDecay(5e-3, 2000)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, steps_per_execution=100)
    model.fit(training, np.sort(training["digits"]), batch_size=64, verbose=0)

    specs = [tf.TensorSpec([1, LENGTH], array.dtype, name) for name, array in training.items()]
    call = tf.function(lambda digits, mask: model({"digits": digits, "mask": mask}))
    frozen = convert_variables_to_constants_v2(call.get_concrete_function(*specs))
    graph = frozen.graph.as_graph_def()
    next(node for node in graph.node if node.name == frozen.outputs[0].op.name).name = "sorted"
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "model.pb").write_bytes(graph.SerializeToString(deterministic=True))
    calibration, samples = sequences(100, seed=2), sequences(100, seed=3)
    for name, arrays in (("calibration", calibration), ("samples", samples)):
        np.savez_compressed(FOLDER / f"{name}.npz", digits=arrays["digits"], mask=arrays["mask"])

    converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(FOLDER / "model.pb"), [*training], ["sorted"])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([array[[i]] for array in calibration.values()] for i in range(100))
    (FOLDER / "tensorflow_int8.tflite").write_bytes(converter.convert())
    right = np.mean(np.argmax(model(samples), -1) == np.sort(samples["digits"]))
    print(f"the float model puts {right:.1%} of the digits in the right place")


if __name__ == "__main__":
    main()
