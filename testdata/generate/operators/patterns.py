"""What TensorFlow's Python functions expand to: the groups of operators that fusion has to get right."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .case import SIGNED, Case, sweep

ACTIVATIONS: list[Callable[[tf.Tensor], tf.Tensor]] = [
    tf.identity,
    tf.nn.relu,
    tf.nn.relu6,
    tf.nn.silu,
    tf.nn.gelu,
    lambda x: tf.nn.gelu(x, approximate=True),
    lambda x: tf.minimum(1.0, tf.maximum(x, -1.0)),
    lambda x: tf.clip_by_value(x, 0, 1),
    lambda x: tf.clip_by_value(tf.nn.relu(x), 0, 6),
    lambda x: x * tf.nn.relu6(x + 3) / 6,
    lambda x: tf.nn.relu6(x + 3) * (1 / 6) * x,
    lambda x: tf.maximum(0.1 * x, x),
    lambda x: tf.maximum(x, x * 1.5),
    lambda x: x * tf.tanh(tf.nn.softplus(x)),
]


@sweep("activation", 50)
def activation(c: Case, _: str) -> Any:
    return c.pick(ACTIVATIONS)(c.input(c.shape(), low=-8, high=8))


@sweep("prelu", 16)
def prelu(c: Case, _: str) -> Any:
    shape = c.shape(1, 5)
    x, slope = c.input(shape), c.weights(c.narrowed(shape))
    return c.pick([tf.nn.relu(x) + -slope * tf.nn.relu(-x), tf.nn.relu(x) + slope * (x - tf.abs(x)) * 0.5])


@sweep("arithmetic_relu", 30)
def arithmetic_relu(c: Case, _: str) -> Any:
    shape, dtype = c.shape(0, 7), c.pick(SIGNED)
    operator = c.pick([tf.add, tf.subtract, tf.multiply, tf.compat.v1.div])
    x, y = c.input(c.narrowed(shape), dtype, low=-9, high=9), c.operand(c.narrowed(shape), dtype, low=1)
    return c.pick([tf.nn.relu, tf.nn.relu6])(operator(x, y))


def epilogue(c: Case, y: tf.Tensor, channels: int) -> tf.Tensor:
    """Some of the steps that follow a layer."""
    if c.chance():
        y += c.weights([channels])
    if c.chance():
        y = tf.nn.batch_normalization(y, *(c.weights([channels], low=0.1) for _ in range(4)), 1e-3)
    if c.chance(0.3):
        y *= c.weights(c.pick([[], [channels], [1, channels]]))
    return c.pick(ACTIVATIONS[:3] * 4 + ACTIVATIONS)(y)


@sweep("convolution", 70)
def convolution(c: Case, _: str) -> Any:
    spatial, depth = c.pick([1, 2, 2, 2, 3]), c.between(1, 3)
    x = c.input([c.between(1, 2), *c.several(spatial, 5, 9 - spatial), depth], fixed=[-1])
    if c.chance(0.3):
        x = tf.pad(x, [[0, 0], *(c.several(2, 0, 2) for _ in range(spatial)), [0, 0]])
    window = {c.pick(["strides", "dilations"]): c.several(spatial, 1, 2), "padding": c.pick(["SAME", "VALID"])}
    return epilogue(c, tf.nn.convolution(x, c.weights([*c.several(spatial, 1, 3), depth, 3]), **window), 3)


@sweep("atrous", 40)
def atrous(c: Case, _: str) -> Any:
    x, padding = c.input([c.between(1, 2), *c.several(2, 7, 9), 2], fixed=[3]), c.pick(["SAME", "VALID"])
    weights, rates = c.weights([*c.several(2, 1, 3), 2, 2]), c.several(2, 1, 3)
    layers = [
        lambda: tf.nn.atrous_conv2d(x, weights, rates[0], padding),
        lambda: tf.compat.v1.nn.convolution(x, weights, padding, dilation_rate=rates),
        lambda: tf.compat.v1.nn.convolution(x[:, 0], weights[0], padding, dilation_rate=rates[:1]),
        lambda: tf.nn.depthwise_conv2d(x, weights[..., :1], [1] * 4, padding, dilations=rates),
        lambda: tf.nn.separable_conv2d(x, weights, c.weights([1, 1, 4, 2]), [1] * 4, padding, dilations=rates),
        lambda: tf.nn.pool(x, [2, 2], "MAX", dilations=rates),
    ]
    return epilogue(c, c.pick(layers)(), 2)


@sweep("deconvolution", 24)
def deconvolution(c: Case, _: str) -> Any:
    spatial, stride, kernel = c.between(1, 3), c.between(1, 3), c.between(1, 3)
    x, padding = c.input([c.between(1, 2), *c.several(spatial, 1, 3), 2], fixed=[-1]), c.pick(["SAME", "VALID"])
    sizes = tf.unstack(tf.shape(x))
    extra = max(kernel - stride, 0) if padding == "VALID" else 0
    shape = tf.stack([sizes[0], *(size * stride + extra for size in sizes[1:-1]), 3])
    return epilogue(
        c, tf.nn.conv_transpose(x, c.weights([kernel] * spatial + [3, 2]), [*tf.unstack(shape)], stride, padding), 3
    )


@sweep("dense", 30)
def dense(c: Case, _: str) -> Any:
    shape = c.shape(1, 5)
    x, weights = c.input(shape, fixed=[-1]), c.weights([shape[-1], 3])
    layers = [
        lambda: tf.tensordot(x, weights, 1),
        lambda: tf.matmul(x, weights),
        lambda: tf.matmul(tf.reshape(x, [-1, shape[-1]]), weights),
        lambda: tf.einsum("...i,ij->...j", x, weights),
    ]
    return epilogue(c, c.pick(layers)(), 3)


@sweep("normalization", 40)
def normalization(c: Case, _: str) -> Any:
    shape = c.shape(1, 5)
    x, axes = c.input(shape), c.pick([[-1], c.axes(len(shape), 1)])
    layers = [
        lambda: tf.nn.l2_normalize(x, axes, c.pick([1e-12, 1e-3, 4.0])),
        lambda: tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), 0.5, 2.0, 0.1),
        lambda: tf.nn.softmax(x, axes[0]),
        lambda: tf.nn.log_softmax(x, axes[0]),
        lambda: tf.reduce_logsumexp(x, axes),
        lambda: tf.norm(x, axis=axes[0]),
    ]
    return c.pick(layers)()


@sweep("helper", 60)
def helper(c: Case, _: str) -> Any:
    x = c.input([c.between(1, 2), *c.several(3, 2, 4)], fixed=[3])
    size = c.parameter(c.between(1, 4), "int32", fed=0.7)
    functions = [
        lambda: tf.eye(size, c.pick([None, 3]), c.pick([None, [2], [2, 1, 2]]), c.pick(["float32", "int32"])),
        lambda: tf.reshape(tf.reshape(x, [-1, 1, x.shape[3]]) * tf.ones([1, 2, 1]), [-1]),
        lambda: tf.repeat(x, c.between(1, 3), c.between(0, 3)),
        lambda: tf.sqrt(tf.nn.avg_pool2d(tf.square(x), 2, c.between(1, 2), "SAME")),
        lambda: tf.image.resize(x, tf.shape(x)[1:3] * 2, c.pick(["bilinear", "nearest"])),
        lambda: tf.image.per_image_standardization(x),
        lambda: tf.image.resize_with_crop_or_pad(x, 3, 3),
        lambda: tf.boolean_mask(x, x[..., 0] > 0),
        lambda: tf.sequence_mask(tf.argmax(x, 3), c.pick([None, 4])),
        lambda: tf.argsort(x, c.axis(4)),
        lambda: tf.nn.embedding_lookup(c.weights([4, 3]), tf.argmin(x, 3)),
        lambda: tf.transpose(tf.squeeze(x[..., :1], 3)),
        lambda: tf.meshgrid(tf.range(size), tf.shape(x)),
        lambda: tf.math.count_nonzero(tf.nn.relu(x), c.axis(4)),
        lambda: tf.linspace(x[0, 0, 0], x[0, 0, 1], 4),
        lambda: tf.signal.frame(x, 2, 1, pad_end=c.chance(), axis=c.between(1, 3)),
        lambda: tf.signal.overlap_and_add(x, c.between(1, 2)),
        lambda: tf.signal.dct(x),
        lambda: tf.linalg.trace(x),
    ]
    return c.pick(functions)()
