"""Signatures that train: each call computes gradients, and lets an optimizer update the weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from .recording import PROGRAMS, Arrays, floats, ints, program, save_function


def dense_head(layers: Any) -> list[Any]:
    return [layers.Flatten(), layers.Dense(4, "gelu"), layers.LayerNormalization(), layers.Dense(3)]


def convolutional_head(layers: Any) -> list[Any]:
    return [
        layers.Conv2D(3, 3, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(6),
        layers.DepthwiseConv2D(2, activation="swish"),
        layers.AveragePooling2D(2, 1),
        layers.MaxPooling2D(2),
        layers.GlobalAveragePooling2D(),
        layers.Dense(3),
    ]


def embedding_head(layers: Any) -> list[Any]:
    return [layers.Embedding(6, 2), layers.Conv1D(3, 2, activation="tanh"), layers.GlobalMaxPooling1D()]


def fine_tuning(name: str, library: Any, head: Callable[[Any], list[Any]], make_optimizer: Callable[[], Any]) -> None:
    """Registers a few steps on batches of different sizes."""

    def record(folder: Path) -> None:
        library.utils.set_random_seed(0)
        feeds = []
        for size in (3, 2, 3, 4):
            x = ints(np.random.randint(6, size=[size, 4])) if head is embedding_head else floats(size, 4, 4, 2)
            feeds.append({"x": x, "label": ints(np.random.randint(3, size=size))})
        model, optimizer = library.Sequential(head(library.layers)), make_optimizer()
        model(feeds[0]["x"])
        if hasattr(optimizer, "build"):
            optimizer.build(model.trainable_variables)

        def train(x: tf.Tensor, label: tf.Tensor) -> Arrays:
            with tf.GradientTape() as tape:
                logits = model(x, training=True)
                loss = library.losses.SparseCategoricalCrossentropy(from_logits=True)(label, logits)
            variables = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
            return {"loss": loss, "after": model(x)}

        # The first trace creates the slots of the optimizers that have no `build`.
        graph = tf.function(train).get_concrete_function(**feeds[0]).graph
        state = list(graph.variables) if hasattr(optimizer, "build") else [model, optimizer]
        save_function(folder, state, train, feeds)

    PROGRAMS[name] = record


old = tf_keras.optimizers.legacy
fine_tuning("train_keras3_dense_sgd", keras, dense_head, lambda: keras.optimizers.SGD(0.1, 0.9, clipnorm=1.0))
fine_tuning("train_keras3_conv_adamw", keras, convolutional_head, lambda: keras.optimizers.AdamW(0.05, epsilon=1e-3))
fine_tuning("train_keras3_embedding_rmsprop", keras, embedding_head, lambda: keras.optimizers.RMSprop(0.05))
fine_tuning("train_keras2_conv_adam", tf_keras, convolutional_head, lambda: old.Adam(0.05, epsilon=1e-3))
fine_tuning("train_keras2_embedding_adagrad", tf_keras, embedding_head, lambda: old.Adagrad(0.2))


@program
def state_assigned_by_subscript(folder: Path) -> None:
    cache = tf.Variable(floats(4, 2))

    def function(x: tf.Tensor, n: tf.Tensor) -> Arrays:
        cache[n].assign(x)
        cache[1:3, 0].assign(x * cache[0])
        cache.scatter_mul(tf.IndexedSlices(tf.stack([x, x + 1]), [n, n]))
        return {"y": cache + 0}

    save_function(folder, cache, function, [{"x": floats(2), "n": ints(n)} for n in (2, 0, 3)])
