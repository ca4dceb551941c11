"""Outliers of transformers: strong tokens, huge channels, and logits with a large part in common."""

import numpy as np
import tensorflow as tf

from .recording import Tensor, dense, floats, model, normal, random, uniform, weights


def rms_norm(x: Tensor) -> Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)


@model(28, x=normal(1, 4, 16))
def strong_first_token(x: Tensor) -> tuple[Tensor, ...]:
    """The first token's neurons are 30 times as strong as the others', behind a GELU and behind a SwiGLU."""
    x = rms_norm(x)
    strengths = floats([30, 1, 1, 1])[:, None]
    neurons = tf.nn.gelu(rms_norm(dense(x, 32)) * strengths)
    gated = tf.nn.silu(rms_norm(dense(x, 32)) * strengths) * dense(x, 32)
    return rms_norm(dense(neurons, 16)), rms_norm(dense(gated, 16))


@model(25, ids=uniform(1, 4, high=4096, dtype=np.int32))
def tied_logits_with_common_part(ids: Tensor) -> Tensor:
    """The embedding table is the last layer's weights too, and all its rows share a large offset."""
    table = tf.constant(weights(8, 4096).T + floats([3] + [0] * 7))
    logits = tf.matmul(rms_norm(dense(tf.gather(table, ids), 8)), table, transpose_b=True)
    return tf.nn.log_softmax(logits)[..., :32]


@model(
    38,
    mode="dynamic",
    ids=uniform(1, 5, high=128, dtype=np.int32),
    calibration={"ids": uniform(1, 3, high=128, dtype=np.int32)},
)
def tied_table_with_huge_channel(ids: Tensor) -> Tensor:
    """One channel of the last layer's input is 50 times the others, and has small weights. The length is dynamic."""
    scales = np.ones(128, np.float32)
    scales[random.randint(128)] = 50
    table = tf.constant(weights(128, 128) / scales)
    hidden = rms_norm(tf.gather(table, ids) + 0.1) * scales
    return tf.matmul(hidden, table, transpose_b=True)


@model(42, x=normal(1, 64, 8, mean=1))
def head_on_a_mean_of_tokens(x: Tensor) -> Tensor:
    """The mean averages the noise of the first layer, so that of the head would be most of the error."""
    return dense(tf.reduce_mean(dense(x, 64), 1), 256)
