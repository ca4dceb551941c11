"""Values that a consumer cannot see: masks, sentinels, flat tails and discarded lanes."""

import numpy as np
import tensorflow as tf

from .recording import Tensor, dense, floats, model, normal, prefix, random, uniform

LOWEST = np.finfo(np.float32).min


def scores(x: Tensor) -> Tensor:
    return tf.matmul(dense(x, 8), dense(x, 8), transpose_b=True) * 0.35


def attend(logits: Tensor, x: Tensor) -> Tensor:
    return tf.nn.softmax(logits) @ dense(x, 8)


@model(25, x=normal(6, 8), mask=prefix(6, np.int32))
def mask_of_lowest_float(x: Tensor, mask: Tensor) -> Tensor:
    """An integer mask becomes the lowest float32, as in Hugging Face's models."""
    return attend(scores(x) + (1.0 - tf.cast(mask, tf.float32)) * LOWEST, x)


@model(25, integer_only=True, x=normal(6, 8), mask=prefix(6, np.int32))
def mask_subtracted_in_integers(x: Tensor, mask: Tensor) -> Tensor:
    """BERT's mask of 10000, subtracted, with no float operator allowed for the cast."""
    return attend(scores(x) - 10000.0 * (1.0 - tf.cast(mask, tf.float32)), x)


@model(25, x=normal(6, 8), mask=prefix(6, np.bool_))
def mask_by_select(x: Tensor, mask: Tensor) -> Tensor:
    """A select puts minus infinity in the masked places."""
    return attend(tf.where(mask, scores(x), -np.inf), x)


@model(25, x=normal(6, 8))
def mask_constant_causal(x: Tensor) -> Tensor:
    """A constant triangle of -1e30 is added before the scores are scaled."""
    return attend((scores(x) + np.triu(np.full((6, 6), -1e30, np.float32), 1)) / 1.5, x)


@model(25, x=normal(6, 8))
def mask_blended(x: Tensor) -> Tensor:
    """GPT-2's form: the scores are multiplied by the mask, and 1e10 times its complement is subtracted."""
    keep: np.ndarray = np.tril(np.ones((6, 6), np.float32))
    return attend(scores(x) * keep - 1e10 * (1 - keep), x)


@model(25, x=normal(6, 8), bias=lambda: (prefix(6)() - 1) * 1e9)
def mask_as_input(x: Tensor, bias: Tensor) -> Tensor:
    """The caller gives the additive mask itself."""
    return attend(scores(x) + bias, x)


@model(25, x=normal(6, 8), mask=prefix(6))
def mask_of_whole_rows(x: Tensor, mask: Tensor) -> Tensor:
    """Two masks add up, some rows are masked as a whole, and their results are dropped later."""
    padding = (1.0 - tf.transpose(mask) * mask) * -1e9
    causal: np.ndarray = np.triu(np.full((6, 6), -1e9, np.float32), 1)
    return attend(scores(x) + padding + causal, x) * tf.transpose(mask)


@model(25, x=normal(6, 8), mask=prefix(6))
def mask_on_first_axis(x: Tensor, mask: Tensor) -> Tensor:
    """Attention pooling, whose softmax does not run along the last axis."""
    shares = tf.nn.softmax(dense(x, 3) + tf.transpose(1.0 - mask) * -1e9, axis=0)
    return tf.matmul(shares, x, transpose_a=True)


@model(25, x=normal(6, 8), mask=prefix(6))
def mask_before_spelt_out_softmax(x: Tensor, mask: Tensor) -> Tensor:
    """The softmax is an exponential and a division."""
    exponentials = tf.exp(scores(x) * 0.3 + (mask - 1.0) * 1e9)
    return (exponentials / tf.reduce_sum(exponentials, -1, keepdims=True)) @ dense(x, 8)


@model(25, x=normal(1, 8))
def mask_in_bias(x: Tensor) -> Tensor:
    """Two classes are banned by a huge bias, which fuses into the layer."""
    return tf.nn.softmax(dense(x, 6) + floats([0, -1e9, 0, 0, -1e9, 0]))


@model(25, x=normal(1, 8), mask=prefix(6))
def mask_before_sigmoid(x: Tensor, mask: Tensor) -> Tensor:
    """A gate is shut by a huge negative number."""
    return dense(tf.sigmoid(dense(x, 6) + (1.0 - mask) * -1e6), 4)


@model(28, x=normal(6, 8), mask=prefix(6))
def mask_before_maximum(x: Tensor, mask: Tensor) -> Tensor:
    """Max pooling over the valid steps of a sequence."""
    return dense(tf.reduce_max(dense(x, 8) + tf.transpose(1.0 - mask) * -1e9, 0, keepdims=True), 4)


@model(28, x=normal(6, 8), mask=prefix(6, np.bool_))
def sentinel_before_minimum(x: Tensor, mask: Tensor) -> Tensor:
    """The nearest of the valid points."""
    return tf.reduce_min(tf.where(mask, tf.abs(dense(x, 6)) + 1.0, 1e9), 1)


@model(30, x=normal(1, 5, 5, 4))
def sentinel_padding(x: Tensor) -> Tensor:
    """Max pooling over a border of the lowest float32."""
    padded = tf.pad(dense(x, 4), [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=LOWEST)
    return dense(tf.nn.max_pool2d(padded, 3, 2, "VALID"), 3)


@model(28, x=lambda: np.where(random.rand(1, 16) < 0.3, -9999, normal(1, 16)()).astype(np.float32))
def sentinel_in_input(x: Tensor) -> Tensor:
    """Missing readings are -9999, and are replaced by zero."""
    return dense(tf.where(tf.equal(x, -9999.0), 0.0, x), 6)


@model(28, x=normal(4, 8), mask=prefix(8, np.bool_))
def sentinel_before_top_k(x: Tensor, mask: Tensor) -> Tensor:
    """The two best of the valid scores."""
    return tf.math.top_k(tf.where(mask, dense(x, 8), -1e9), 2).values


@model(28, x=normal(1, 8))
def tails_of_tanh(x: Tensor) -> Tensor:
    """One channel saturates the activation by far."""
    return dense(tf.tanh(dense(x, 8) + floats([300, 0, 0, 0, 0, 0, 0, -200])), 4)


@model(28, x=normal(1, 8))
def tails_of_swish_and_gelu(x: Tensor) -> tuple[Tensor, ...]:
    """One channel lies far out where the activation is zero."""
    dead = floats([-400, 0, 0, 0, 0, 0, 0, 0])
    return tuple(dense(f(dense(x, 8) + dead), 4) for f in (tf.nn.silu, tf.nn.gelu, tf.nn.elu))


@model(28, x=normal(1, 8))
def tails_of_clip(x: Tensor) -> tuple[Tensor, ...]:
    """A clip, and a hard sigmoid, hide the outliers before them."""
    far = floats([500, 0, 0, 0, 0, 0, 0, -300])
    return tf.clip_by_value(dense(x, 8) + far, -2.0, 2.5), tf.nn.relu6(dense(x, 8) + far + 3.0) / 6.0


@model(25, x=normal(1, 16))
def lanes_of_root(x: Tensor) -> Tensor:
    """The root of a negative number is NaN, and an integer kernel would fail on it."""
    h = dense(x, 16)
    return dense(tf.where(h > 0.0, tf.sqrt(h), 0.5 * h), 6)


@model(25, x=normal(1, 16), count=lambda: random.randint(0, 4, (1, 16)).astype(np.float32))
def lanes_of_division(x: Tensor, count: Tensor) -> Tensor:
    """A division by zero yields infinity in the lanes that are dropped."""
    return dense(tf.where(count > 0.0, dense(x, 16) / count, 0.0), 6)


@model(25, x=normal(1, 16, scale=8))
def lanes_of_exponential(x: Tensor) -> Tensor:
    """ELU spelt out: the exponential is huge where it is not taken."""
    h = dense(x, 16)
    return dense(tf.where(h > 0.0, h * 0.1, tf.exp(h) - 1.0), 6)


@model(25, x=uniform(1, 16, low=-1, high=3))
def lanes_of_reciprocal_root(x: Tensor) -> Tensor:
    """The reciprocal root has a pole next to the lanes that are dropped."""
    return dense(tf.where(x > 0.5, tf.math.rsqrt(x), 1.41), 6)


@model(25, x=normal(1, 16))
def lanes_of_entropy(x: Tensor) -> Tensor:
    """The logarithm of zero is minus infinity, and times zero it is NaN."""
    p = tf.nn.relu(dense(x, 16))
    return dense(tf.where(p > 0.0, p * tf.math.log(p), 0.0), 6)


@model(30, x=lambda: np.where(random.rand(1, 7) < 0.3, random.choice([-1e30, 1e30]), normal(1, 7)()).astype(np.float32))
def sentinel_beyond_32_bits(x: Tensor) -> Tensor:
    """Quantizing these inputs overflows the kernel's 32-bit codes."""
    return dense(tf.tanh(x), 4)
