"""Each kind of weighted layer, with weights that are shared or computed."""

import numpy as np
import tensorflow as tf

from .recording import Tensor, conv, dense, model, normal, uniform, weights


@model(28, x=normal(1, 6, 6, 16))
def convolutions(x: Tensor) -> tuple[Tensor, ...]:
    """Grouped, dilated, depthwise and transposed, each with enough weights for the weight-only modes."""
    grouped = tf.nn.conv2d(x, weights(3, 3, 8, 16), 2, "SAME")
    dilated = tf.nn.conv2d(x, weights(3, 3, 16, 8), 1, "VALID", dilations=2)
    depthwise = tf.nn.depthwise_conv2d(x, weights(5, 5, 16, 3), [1] * 4, "VALID")
    return grouped, dilated, depthwise, tf.nn.conv2d_transpose(x[:, :2, :2], weights(3, 3, 8, 16), [1, 4, 4, 8], 2)


@model(28, x=normal(2, 3, 32))
def products(x: Tensor) -> tuple[Tensor, ...]:
    """Dense layers of even and odd width, and a batch of constant matrices."""
    h = tf.nn.relu(dense(x, 33))
    return dense(h, 33), x @ weights(2, 32, 17)


@model(28, ids=uniform(1, 5, high=40, dtype=np.int32))
def tied_embedding(ids: Tensor) -> tuple[Tensor, ...]:
    """One table is looked up and serves as the last layer's weights."""
    table = tf.constant(weights(40, 32) * 6)
    rows = tf.gather(table, ids)
    return rows, tf.matmul(tf.tanh(rows), table, transpose_b=True)


@model(28, a=normal(1, 8, scale=1e-3), b=normal(1, 8, scale=100))
def shared_by_towers(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    """One matrix serves two scales, transposed too, and is also added and an output."""
    matrix, bias = tf.constant(weights(8, 8)), tf.constant(weights(8))
    return a @ matrix + bias * 1e-3, b @ matrix + bias, tf.matmul(a, matrix, transpose_b=True) + bias, matrix + a


@model(28, x=normal(1, 4, 4, 3), style=normal(1, 8))
def computed_weights(x: Tensor, style: Tensor) -> tuple[Tensor, ...]:
    """A filter, a matrix and a bias that another layer computes."""
    filter_ = tf.reshape(dense(style, 12), [1, 1, 3, 4])
    biased = tf.nn.bias_add(tf.nn.conv2d(x, weights(1, 1, 3, 4), 1, "SAME"), dense(style, 4)[0])
    return tf.nn.conv2d(x, filter_, 1, "SAME"), tf.reshape(x, [16, 3]) @ filter_[0, 0], tf.nn.relu(biased)


@model(25, x=normal(1, 6, 6, 3))
def image_block(x: Tensor) -> Tensor:
    """Squeeze-excite, PReLU, pooling, resizing, padding and pixel shuffling."""
    h = conv(x, 8)
    h = tf.nn.relu(h) - 0.2 * weights(8) * tf.nn.relu(-h)
    h *= tf.sigmoid(conv(tf.reduce_mean(h, [1, 2], keepdims=True), 8, 1))
    low = tf.image.resize(tf.nn.leaky_relu(conv(tf.nn.avg_pool2d(h, 2, 2, "SAME"), 4)), [6, 6])
    h = tf.pad(tf.concat([h, low], -1), [[0, 0], [1, 1], [0, 0], [0, 0]], "REFLECT")
    return tf.nn.depth_to_space(conv(h, 4, 1), 2)


@model(30, x=normal(1, 8))
def odd_outputs(x: Tensor) -> tuple[Tensor, ...]:
    """An input, a constant and one value twice are outputs, beside a class index."""
    h = dense(x, 4)
    return x, tf.constant([1.0, 2.0]), h, h, tf.argmax(h, 1)
