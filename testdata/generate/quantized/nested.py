"""Branches, loops, variables and recurrent layers."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from .recording import Forward, Tensor, dense, model, normal, uniform, weights


@model(25, x=normal(1, 8))
def branches_of_different_ranges(x: Tensor) -> Tensor:
    """Both branches have a layer, and their results differ in size."""
    h = dense(x, 8)
    return dense(tf.cond(x[0, 0] > 0.0, lambda: 4.0 * dense(h, 8), lambda: tf.sigmoid(dense(h, 8))), 4)


@model(25, x=normal(1, 8))
def branch_never_taken(x: Tensor) -> Tensor:
    """No sample reaches one branch."""
    h = dense(x, 8)
    return dense(tf.cond(tf.reduce_max(x) > 50.0, lambda: dense(h, 8), lambda: tf.nn.relu(dense(h, 8))), 4)


@model(25, integer_only=True, x=normal(1, 8), flag=lambda: uniform()() > 0.5)
def branch_that_passes_through(x: Tensor, flag: Tensor) -> Tensor:
    """One branch gives its operand back, and a second result is constant."""
    h = dense(x, 8)
    a, b = tf.cond(flag, lambda: (h, tf.ones([1, 8])), lambda: (dense(h, 8), tf.tanh(h)))
    return a + b


@model(22, x=normal(5, 1, 4))
def loop_over_steps(x: Tensor) -> Tensor:
    """A recurrent cell writes each step into a list."""
    w, u = weights(4, 6), 0.5 * weights(6, 6)
    return dense(tf.scan(lambda h, step: tf.tanh(step @ w + h @ u), x, tf.zeros([1, 6])), 3)


@model(22, x=normal(1, 6))
def loop_with_float_counter(x: Tensor) -> Tensor:
    """The number of rounds depends on a float that has to stay exact."""

    return tf.while_loop(lambda t, h: t < 0.6, lambda t, h: (t + 0.1, h + 0.1 * tf.tanh(dense(h, 6))), (0.0, x))[1]


@model(22, x=normal(1, 6), rounds=uniform(high=4, dtype=np.int32))
def loop_with_branch(x: Tensor, rounds: Tensor) -> Tensor:
    """Zero or more rounds, with a branch inside and a growing value."""

    def body(i: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        return i + 1, tf.cond(i % 2 == 0, lambda: h + dense(h, 6), lambda: tf.nn.relu(h) * 1.5)

    return tf.while_loop(lambda i, h: i < rounds, body, (0, x))[1]


@model(28, stateful=True, x=normal(1, 1, 4))
def variable_as_ring_buffer(root: tf.Module) -> Forward:
    """A streaming layer keeps its last frames."""
    root.frames = tf.Variable(tf.zeros([1, 3, 4]))

    def forward(x: Tensor) -> Tensor:
        frames = tf.concat([root.frames[:, 1:], dense(x, 4)], 1)
        root.frames.assign(frames)
        return dense(tf.reshape(frames, [1, 12]), 4)

    return forward


@model(25, stateful=True, x=normal(1, 4))
def variable_as_running_mean(root: tf.Module) -> Forward:
    """One variable accumulates, and another counts the calls."""
    root.total, root.calls = tf.Variable(tf.ones([1, 4])), tf.Variable(0.0)
    return lambda x: dense(root.total.assign_add(tf.nn.relu(dense(x, 4))) / root.calls.assign_add(1.0), 3)


def keras(root: tf.Module, shape: tuple[int, ...], *layers: Callable[[Tensor], Tensor]) -> Forward:
    network = tf.keras.Sequential([tf.keras.Input(shape, batch_size=1), *layers])
    root.kept = [variable.value for variable in network.weights]
    return lambda x: network(x)


@model(22, stateful=True, x=normal(1, 10, 4))
def lstm_stacked(root: tf.Module) -> Forward:
    """Two layers, the first in both directions."""
    layers = tf.keras.layers
    return keras(
        root, (10, 4), layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.LSTM(6), layers.Dense(3)
    )


@model(25, stateful=True, x=normal(1, 40, 3, mean=1))
def lstm_with_large_cell(root: tf.Module) -> Forward:
    """Open gates let the cell grow for many steps."""
    bias = tf.keras.initializers.Constant(2.0)
    return keras(
        root, (40, 3), tf.keras.layers.LSTM(6, return_sequences=True, bias_initializer=bias, unit_forget_bias=False)
    )


@model(22, stateful=True, x=normal(1, 6, 4))
def gru(root: tf.Module) -> Forward:
    """No builtin exists, so the cell is a loop's body."""
    return keras(root, (6, 4), tf.keras.layers.GRU(6), tf.keras.layers.Dense(3))
