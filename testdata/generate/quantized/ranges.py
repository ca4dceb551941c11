"""Ranges that are empty, tiny, huge or uneven, and operators that must be expanded."""

import numpy as np
import tensorflow as tf

from .recording import Tensor, conv, dense, floats, model, normal, uniform, weights


@model(33, x=normal(1, 8))
def empty_range_everywhere(x: Tensor) -> tuple[Tensor, ...]:
    """A value that is always zero meets a sum, a product, a concatenation, a softmax and a mean."""
    zero, h = tf.nn.relu(dense(x, 8) - 20.0), dense(x, 8)
    return (
        h + zero,
        h * zero + h,
        tf.concat([zero, h], 1),
        tf.nn.softmax(zero),
        tf.reduce_mean(zero) + h,
        dense(zero, 4),
    )


@model(33, x=normal(1, 4, 4, 3))
def zero_weights(x: Tensor) -> tuple[Tensor, ...]:
    """A layer of zeros with a bias, and one without."""
    zeros: np.ndarray = np.zeros((1, 1, 3, 3), np.float32)
    return tf.nn.conv2d(x, zeros, 1, "SAME") + weights(3), tf.nn.conv2d(x, zeros, 1, "SAME") + conv(x, 3)


@model(35, x=uniform(1, 5, 5, 4))
def dead_channels(x: Tensor) -> tuple[Tensor, ...]:
    """Vanishing weights beside a large bias, in each kind of layer."""
    gain, bias = floats([1, 1e-9, 0, 1e-30]), floats([0.1, 2, -3, 1])
    depthwise = tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 1) * gain[:, None] / 2, [1] * 4, "SAME")
    transposed = tf.nn.conv2d_transpose(x, weights(2, 2, 4, 4) * gain[:, None], [1, 10, 10, 4], 2)
    return depthwise + bias, transposed + bias, tf.reshape(x, [25, 4]) @ (weights(4, 4) * gain) + bias


@model(33, x=normal(1, 8, scale=1e-7), big=normal(1, 8, scale=1e7))
def extreme_scales(x: Tensor, big: Tensor) -> tuple[Tensor, ...]:
    """Inputs of 1e-7 and of 1e7, apart and together."""
    return dense(x, 4), x @ weights(8, 4), dense(big, 4), x + big, x @ (1e7 * weights(8, 4))


@model(22, x=normal(1, 8), z=normal(1, 8, scale=0.01))
def cancelling_offset(x: Tensor, z: Tensor) -> Tensor:
    """A sum is far smaller than its terms, where the integer kernel would overflow."""
    return dense((x + z) - x, 4)


@model(30, x=normal(1, 8, mean=1000, scale=2))
def input_far_from_zero(x: Tensor) -> Tensor:
    """The model standardizes readings of about 1000 itself."""
    return dense(tf.nn.relu(dense((x - 1000.0) / 2.0, 8)), 4)


@model(30, x=lambda: normal(1, 4)() * floats([1, 1e3, 1e-2, 50]))
def input_of_uneven_features(x: Tensor) -> Tensor:
    """The model standardizes features of very different sizes itself."""
    return dense(tf.nn.relu(dense((x - floats([0, 30, 0, 5])) / floats([1, 1e3, 1e-2, 50]), 8)), 4)


@model(25, x=normal(6, 8))
def uneven_parts_split_again(x: Tensor) -> tuple[Tensor, ...]:
    """Boxes and scores are stacked, moved, and taken apart."""
    both = tf.transpose(tf.stack([500.0 * tf.sigmoid(dense(x, 4)), tf.sigmoid(dense(x, 4))], -1), [2, 0, 1])
    boxes, scores = tf.unstack(both)
    return boxes, dense(scores, 3)


@model(28, x=normal(6, 8))
def uneven_part_used_beside(x: Tensor) -> tuple[Tensor, ...]:
    """The small part of a concatenation is also an output, and feeds a layer."""
    small = dense(x, 4) * 0.01
    return tf.concat([dense(x, 4) * 300.0, small], 1), small, small @ weights(4, 3)


@model(25, integer_only=True, x=normal(6, 8))
def uneven_parts_in_integers(x: Tensor) -> tuple[Tensor, ...]:
    """The scores are cut out of the detections again, and float is no way out."""
    both = tf.concat([640.0 * tf.sigmoid(dense(x, 4)), tf.sigmoid(dense(x, 3))], 1)
    return both, tf.reduce_max(both[:, 4:], 1)


@model(25, x=normal(1, 8))
def uneven_parts_into_layer(x: Tensor) -> Tensor:
    """A layer's weights make up for the different sizes of the parts that it reads."""
    both = tf.concat([tf.nn.relu(dense(x, 4)) * 400.0, tf.tanh(dense(x, 4))], 1)
    return both @ (weights(8, 4) / floats([400] * 4 + [1] * 4)[:, None])


@model(28, integer_only=True, x=normal(1, 8))
def expansions(x: Tensor) -> tuple[Tensor, ...]:
    """Operators without an 8-bit kernel."""
    h = dense(x, 8)
    return tf.square(h), -tf.nn.relu(h) + h, h / weights(8).clip(0.5), tf.pow(h, 3.0), tf.add_n([h, x, h * x])


@model(35, mode="int16x8", integer_only=True, x=normal(1, 8))
def expansions_16x8(x: Tensor) -> tuple[Tensor, ...]:
    """Operators without a 16-bit kernel."""
    h = dense(x, 8)
    return h * tf.nn.relu6(h + 3.0) / 6.0, tf.nn.elu(h), tf.math.squared_difference(h, x), tf.clip_by_value(h, -1, 1)


@model(35, mode="int16x8", integer_only=True, x=normal(1, 4, 16))
def normalizations_16x8(x: Tensor) -> tuple[Tensor, ...]:
    """RMS norm, layer norm by division, L2 norm and log-softmax."""
    h = dense(x, 16)
    centred = h - tf.reduce_mean(h, -1, keepdims=True)
    rms = h * tf.math.rsqrt(tf.reduce_mean(tf.square(h), -1, keepdims=True) + 1e-6)
    layer = centred / tf.sqrt(tf.reduce_mean(centred**2, -1, keepdims=True) + 1e-5)
    return rms, layer, tf.math.l2_normalize(h, -1), tf.nn.log_softmax(h)


@model(33, mode="int16x8", integer_only=True, x=normal(1, 6, 16))
def transformer_16x8(x: Tensor) -> Tensor:
    """Attention, GELU and layer norm in 16 bits."""
    h = x + tf.nn.softmax(tf.matmul(dense(x, 8), dense(x, 8), transpose_b=True) / 3.0) @ dense(x, 16)
    mean, variance = tf.nn.moments(h, [2], keepdims=True)
    h = tf.nn.batch_normalization(h, mean, variance, weights(16), 1 + 0.2 * weights(16), 1e-12)
    return h + dense(tf.nn.gelu(dense(h, 16)), 16)


@model(28, x=normal(1, 4, 16))
def normalizations(x: Tensor) -> tuple[Tensor, ...]:
    """The same normalizations in 8 bits, with rows of different sizes."""
    h = dense(x, 16) * floats([1, 0.5, 2, 1])[:, None]
    mean, variance = tf.nn.moments(h, [2], keepdims=True)
    return dense((h - mean) * tf.math.rsqrt(variance + 1e-5), 4), tf.math.l2_normalize(h, -1), tf.nn.log_softmax(h)


@model(20, x=normal(1, 4))
def long_flat_softmax(x: Tensor) -> Tensor:
    """Every probability is near 1/600, below one step of the 8-bit kernel."""
    return tf.nn.softmax(tf.tile(dense(x, 6) * 0.3, [1, 100]))


@model(28, x=normal(1, 8))
def float_operators_between_layers(x: Tensor) -> tuple[Tensor, ...]:
    """Operators without any integer kernel."""
    h = dense(x, 8)
    return dense(tf.sin(h), 4), dense(tf.cumsum(h, 1), 4), dense(tf.nn.softplus(h), 4), dense(tf.nn.softsign(h), 4)


@model(25, x=normal(1, 8))
def divisions(x: Tensor) -> tuple[Tensor, ...]:
    """Divisors that are computed."""
    h = dense(x, 8)
    return h / (1.0 + tf.abs(dense(x, 8))), 1.0 / (2.0 + tf.tanh(h)), tf.abs(h) / tf.reduce_sum(tf.abs(h), 1)


@model(30, integer_only=True, x=uniform(1, 4, 4, 3, high=256, dtype=np.uint8))
def bytes_as_input(x: Tensor) -> Tensor:
    """Pixels arrive as uint8 and are cast."""
    return conv(tf.cast(x, tf.float32) / 127.5 - 1.0, 4)


@model(30, x=normal(1, 8, scale=1e-4))
def clamp_of_tiny_values(x: Tensor) -> Tensor:
    """At their own scale, the bound of 6 is more steps than 32 bits hold, and LiteRT refuses the model."""
    return x + tf.nn.relu6(x * (x @ weights(8, 8)))


@model(18, x=normal(4, 32, scale=1000))
def clipped_product(x: Tensor) -> Tensor:
    """Products lie far beyond their clip, where LiteRT's optimized kernel wraps."""
    return tf.clip_by_value((tf.abs(x) + 1000.0) * tf.tanh(x), -1.0, 1.0)


@model(30, x=normal(2, 8, scale=12))
def confident_log_softmax(x: Tensor) -> Tensor:
    """Log-probabilities fall below the 8-bit kernel's -16."""
    return tf.nn.log_softmax(dense(x, 8))
