"""Ranges that were trained."""

import numpy as np
import tensorflow as tf

from .recording import Tensor, dense, floats, model, normal, weights


def snap(x: Tensor, low: float, high: float, bits: int = 8, narrow: bool = False) -> Tensor:
    return tf.quantization.fake_quant_with_min_max_vars(x, low, high, bits, narrow)


def trained(*shape: int, bits: int = 8) -> Tensor:
    values = weights(*shape)
    top = np.abs(values).reshape(-1, shape[-1]).max(0)
    return tf.quantization.fake_quant_with_min_max_vars_per_channel(values, -top, top, bits, True)


def layer(x: Tensor, units: int, bits: int = 8) -> Tensor:
    return x @ trained(x.shape[-1], units, bits=bits) + 0.3 * weights(units)


@model(25, mode="qat", integer_only=True, x=normal(4, 12))
def two_and_four_bits(x: Tensor) -> Tensor:
    """Few levels for weights and for the activations between layers."""
    h = snap(tf.nn.relu(layer(snap(x, -3, 3, 4), 12, bits=4)), 0, 2, 2)
    return snap(layer(h, 6, bits=2), -4, 4)


@model(40, mode="qat", integer_only=True, x=normal(4, 12))
def few_bits_at_the_ends(x: Tensor) -> tuple[Tensor, ...]:
    """Narrow, one-sided and coarse ranges as outputs."""
    return snap(x, -1, 1, 3, True), snap(x, 0.5, 2, 5), snap(x, -2, -0.5, 7), snap(snap(x, -3, 3, 4), -1, 2)


@model(50, mode="qat", x=normal(4, 12))
def sixteen_bits(x: Tensor) -> Tensor:
    """Symmetric, one-sided and 12-bit ranges."""
    h = snap(tf.nn.relu(layer(snap(x, -4, 4, 16, True), 12)), 0, 4, 16)
    return snap(layer(h, 6), -3, 5, 12)


@model(35, mode="qat", x=normal(4, 12))
def eight_and_sixteen_bits(x: Tensor) -> Tensor:
    """Widths change from layer to layer."""
    return snap(layer(snap(layer(snap(x, -4, 4), 12), -4, 4, 16), 6), -4, 4)


@model(30, mode="qat", x=normal(4, 12))
def weights_with_a_zero_point(x: Tensor) -> Tensor:
    """Old models train one lopsided range for all weights."""
    return snap(snap(x, -4, 4) @ snap(weights(12, 6), -0.4, 0.9), -4, 4)


@model(30, mode="qat", integer_only=True, x=normal(4, 8))
def conflicting_ranges(x: Tensor) -> tuple[Tensor, ...]:
    """One value has two ranges, and a concatenation has a third."""
    h = layer(snap(x, -4, 4), 8)
    a, b = snap(h, -1, 1), snap(h, -4, 4)
    return a, snap(layer(snap(tf.concat([a, b], 1), -3, 3), 4), -4, 4)


@model(30, mode="qat", integer_only=True, x=normal(1, 4, 4, 3))
def range_behind_data_movement(x: Tensor) -> Tensor:
    """The range of a layer's result is given only after pooling, padding and a concatenation."""
    x = snap(x, -4, 4)
    parts = [tf.nn.max_pool2d(tf.nn.conv2d(x, trained(3, 3, 3, 4), 1, "SAME"), 2, 2, "SAME") for _ in range(2)]
    return snap(tf.reshape(tf.pad(tf.concat(parts, -1), [[0, 0], [1, 0], [0, 0], [0, 0]]), [1, -1]), -3, 4)


@model(28, mode="qat", x=normal(1, 4, 4, 3))
def ranges_left_out(x: Tensor) -> tuple[Tensor, ...]:
    """Training tools put no range on pooling, sums before an activation, or the input of a fixed-range operator."""
    x = snap(x, -4, 4)
    pooled = tf.nn.avg_pool2d(tf.nn.conv2d(x, trained(1, 1, 3, 4), 1, "SAME"), 2, 2, "SAME")
    leaky = snap(tf.nn.leaky_relu(tf.nn.conv2d(x, trained(1, 1, 3, 4), 1, "SAME")), -1, 4)
    mean = tf.reduce_mean(leaky, [1, 2])
    return snap(pooled, -2, 2), tf.sigmoid(layer(mean, 4)), tf.nn.softmax(layer(mean, 4))


@model(30, mode="qat", x=normal(6, 4))
def activations_per_channel(x: Tensor) -> Tensor:
    """Each channel of an activation has its own range."""
    top = floats([0.5, 1, 2, 3])
    return snap(layer(tf.quantization.fake_quant_with_min_max_vars_per_channel(x, -top, top), 4), -3, 3)


@model(30, mode="qat", x=normal(1, 4, 4, 4))
def pairs_on_other_layers(x: Tensor) -> Tensor:
    """QuantizeAndDequantize, signed and unsigned, around a transposed and a depthwise convolution."""

    def pair(x: Tensor, low: float, high: float) -> Tensor:
        return tf.quantization.quantize_and_dequantize_v2(x, low, high, signed_input=low < 0, range_given=True)

    h = tf.nn.conv2d_transpose(pair(x, -4.0, 4.0), pair(weights(2, 2, 3, 4), -1.0, 1.0), [1, 8, 8, 3], 2)
    h = tf.nn.depthwise_conv2d(pair(tf.nn.relu(h), 0.0, 3.0), pair(weights(3, 3, 3, 2), -0.5, 0.5), [1] * 4, "VALID")
    return pair(h, -2.0, 2.0)


@model(28, x=normal(4, 8))
def partly_trained(x: Tensor) -> Tensor:
    """Calibration fills in the ranges that training left out."""
    return dense(snap(tf.nn.relu(layer(dense(x, 8), 8)), 0, 1.5), 4)
