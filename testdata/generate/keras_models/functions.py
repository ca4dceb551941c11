"""The functions that a functional model records in place of layers."""

from typing import Any

import numpy as np

from .case import Case, case

SHARED_UNARY = """abs negative sign square sqrt rsqrt exp expm1 log log1p sin cos tan sinh cosh tanh
    floor ceil round reciprocal erf sigmoid softplus log_sigmoid"""
SHARED_BINARY = "add subtract multiply divide maximum minimum divide_no_nan"
COMPARISONS = "equal not_equal less less_equal greater greater_equal"


def fractions(c: Case) -> Any:
    return c.given(c.rng.uniform(0.1, 0.9, (2, 3)).astype("float32"))


def operators(x: Any, y: Any) -> list[Any]:
    outputs = [x + y, 1 - x, x * 2.5, x / (y + 9), 3 / (y + 9), -x, abs(x), x**2, x // 0.3, x % 0.3]
    outputs += [x[:, 1], x[..., ::-1], x[:, None, 1:], x[:, -1, :2], x + np.array([1, 2, 3, 4], np.float32)]
    return outputs


@case(until=(3, 0), suffixes=("h5",))
def tf_elementwise(c: Case) -> Any:
    import tensorflow as tf

    a, b = fractions(c), fractions(c)
    x, y = c.floats(3, 4), c.floats(3, 4)
    outputs = [getattr(tf.math, name)(a) for name in f"{SHARED_UNARY} asin acos atan".split()]
    names = f"{SHARED_BINARY} pow squared_difference atan2"
    outputs += [getattr(tf.math, name)(a, b) for name in names.split()]
    outputs += [tf.cast(getattr(tf, name)(a, 0.5), tf.int32) for name in COMPARISONS.split()]
    names = "relu relu6 elu selu silu softsign gelu leaky_relu softmax log_softmax l2_normalize"
    outputs += [getattr(tf.nn, name)(x) for name in names.split()]
    outputs += [tf.clip_by_value(x, -0.5, 1), tf.where((x > 0) & ~(y > 0) | (x < -1), x, 2.0)]
    outputs += [tf.add_n([x, y, x]), tf.nn.softmax(x, 1), tf.nn.gelu(x, True), tf.identity(x)]
    return [*outputs, *operators(x, y), tf.zeros_like(x), tf.ones_like(x), tf.stop_gradient(x)]


@case(until=(3, 0))
def tf_arrays(c: Case) -> Any:
    import tensorflow as tf

    x, y, image = c.floats(3, 4), c.floats(3, 4), c.floats(4, 4, 4)
    names = ["sum", "mean", "max", "min", "prod", "std", "variance", "logsumexp"]
    outputs = [getattr(tf.math, f"reduce_{name}")(x, axis=1) for name in names]
    outputs += [tf.reduce_mean(x, [1, 2], True), tf.norm(x, axis=-1), tf.argmax(x, 1)]
    outputs += [tf.argmin(x, -1, tf.int32), tf.cumsum(x, 1, exclusive=True), tf.math.top_k(x, 2)]
    outputs += [tf.reshape(x, [tf.shape(x)[0], 2, -1]), tf.transpose(x, [0, 2, 1])]
    outputs += [tf.squeeze(tf.expand_dims(x, 1), 1), tf.concat([x, y], -1), tf.stack([x, y], 1)]
    outputs += [tf.split(x, 2, -1), tf.split(x, [1, -1], 1), tf.unstack(x, axis=1)]
    outputs += [tf.tile(x, [1, 2, 1]), tf.repeat(x, 2, 1), tf.reverse(x, [1]), tf.roll(x, 1, 2)]
    margins = [[0, 0], [1, 2], [0, 1]]
    outputs += [tf.pad(x, margins, constant_values=1), tf.pad(x, margins, "REFLECT")]
    outputs += [tf.gather(x, [2, 0], axis=1), tf.slice(x, [0, 1, 0], [-1, 2, 3])]
    outputs += [tf.matmul(x, y, transpose_b=True)]
    outputs += [tf.tensordot(x, c.normal(4, 2), 1), tf.one_hot(c.tokens(), 6)]
    outputs += [tf.nn.depth_to_space(image, 2), tf.nn.space_to_depth(image, 2)]
    outputs += [tf.image.resize(image, (3, 2)), tf.image.resize(image, (2, 3), "nearest")]
    outputs += [tf.nn.max_pool2d(image, 2, 2, "VALID"), tf.nn.avg_pool(image, 3, 2, "SAME")]
    outputs += [tf.nn.conv2d(image, c.normal(2, 2, 4, 1), 1, "SAME"), tf.nn.moments(x, [1])]
    return [*outputs, tf.nn.bias_add(x, c.normal(4)), tf.fill(tf.shape(x), 2.0)]


@case(until=(3, 0), suffixes=("h5",))
def tensorflow_op_layers(c: Case) -> Any:
    """TensorFlow 1.14 to 2.3 recorded each operator of the graph as a layer."""
    import tensorflow as tf
    from tf_keras.src.engine.base_layer import TensorFlowOpLayer

    x = c.floats(4, 4, 4)
    outputs: list[Any] = []

    def record(function: Any) -> Any:
        with tf.Graph().as_default():
            op = function(tf.compat.v1.placeholder(tf.float32, x.shape)).op
        constants = {}
        for index, operand in enumerate(op.inputs):
            if operand.op.type != "Placeholder":
                constants[index] = tf.get_static_value(operand)
        layer = TensorFlowOpLayer(op.node_def.SerializeToString(), f"{op.name}_{len(outputs)}", constants)
        traced = tf.function(lambda *operands: layer._make_op(list(operands)))
        layer.call = lambda operands: traced(*operands)
        return layer([x] * (len(op.inputs) - len(constants)))

    functions = [
        lambda x: 2.0 - x,
        lambda x: x / [1.0, 2.0, 3.0, 4.0],
        lambda x: x + x,
        lambda x: tf.nn.leaky_relu(x, 0.3),
        lambda x: tf.concat([x, x], 2),
        lambda x: tf.stack([x, x], 1),
        lambda x: tf.split(x, 2, 3)[0],
        lambda x: tf.split(x, [1, 3], 3)[0],
        lambda x: tf.reduce_mean(x, [1, 2], keepdims=True),
        lambda x: tf.reshape(x, [-1, 8, 8]),
        lambda x: tf.transpose(x, [0, 3, 1, 2]),
        lambda x: tf.expand_dims(x, 1),
        lambda x: x[:, 1, None, ..., ::2],
        lambda x: tf.gather(x, [1, 0], axis=3),
        lambda x: tf.cast(x, tf.int32),
        lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 0], [0, 0]], "SYMMETRIC"),
        lambda x: tf.nn.depth_to_space(x, 2),
        lambda x: tf.image.resize(x, (3, 2)),
        lambda x: tf.compat.v1.image.resize_bilinear(x, (3, 2), align_corners=True),
        lambda x: tf.matmul(x, x, adjoint_b=True),
    ]
    for function in functions:
        outputs.append(record(function))
    return outputs


@case(since=(3, 4), every_release=True)
def ops_operators(c: Case) -> Any:
    ops = c.keras.ops
    x, y = c.floats(3, 4), c.floats(3, 4)
    outputs = [ops.mean(x, 1), ops.reshape(x, (-1, 12)), ops.concatenate([x, y], -1)]
    return [*outputs, *operators(x, y), ops.cast(x, "int32") * 0.5, ops.expand_dims(x, 1)]


@case(since=(3, 0))
def ops_elementwise(c: Case) -> Any:
    ops = c.keras.ops
    a, b = fractions(c), fractions(c)
    x, y = c.floats(3, 4), c.floats(3, 4)
    names = f"{SHARED_UNARY} arcsin arccos arctan arcsinh arctanh log2 log10 exp2 trunc deg2rad"
    outputs = [getattr(ops, name)(a) for name in names.split()]
    names = f"{SHARED_BINARY} power arctan2 logaddexp hypot true_divide"
    outputs += [getattr(ops, name)(a, b) for name in names.split()]
    outputs += [ops.cast(getattr(ops, name)(a, 0.5), "int32") for name in COMPARISONS.split()]
    names = """relu relu6 elu selu silu softsign gelu leaky_relu softmax log_softmax hard_sigmoid
        hard_silu celu glu hard_tanh hard_shrink soft_shrink tanh_shrink squareplus sparse_plus
        sparse_sigmoid sparsemax normalize rms_normalization layer_normalization zeros_like
        ones_like stop_gradient copy nan_to_num"""
    outputs += [getattr(ops, name)(x) for name in names.split()]
    outputs += [ops.clip(x, -0.5, 1), ops.where((x > 0) & ~(y > 0) | (x < -1), x, 2.0)]
    outputs += [ops.threshold(x, 0.2, 3.0), ops.round(x * 1.01, 1), ops.full_like(x, 2)]
    outputs += [ops.cast(ops.logical_xor(x > 0, y > 0), "float32"), ops.softmax(x, 1)]
    return [*outputs, c.keras.activations.relu(x, 0.1, 1.0), ops.gelu(x, False)]


@case(since=(3, 0))
def ops_arrays(c: Case) -> Any:
    ops = c.keras.ops
    x, y, image = c.floats(3, 4), c.floats(3, 4), c.floats(4, 4, 4)
    names = "sum mean max min amax prod std var logsumexp argmax argmin cumsum cumprod average"
    names += " norm sort flip count_nonzero median"
    outputs = [getattr(ops, name)(x, axis=1) for name in names.split()]
    outputs += [ops.max(x, (1, 2), True), ops.argmax(x, -1, True), ops.argsort(x), ops.diff(x)]
    outputs += [ops.cast(ops.any(x > 1, -1), "int32"), ops.top_k(x, 2), ops.moments(x, [1])]
    outputs += [ops.transpose(x, [0, 2, 1]), ops.swapaxes(x, 1, 2), ops.moveaxis(image, 1, -1)]
    outputs += [ops.squeeze(ops.expand_dims(x, 1), 1), ops.stack([x, y], 1), ops.hstack([x, y])]
    outputs += [ops.split(x, 2, -1), ops.split(x, [1], 1), ops.unstack(x, axis=1)]
    outputs += [ops.tile(x, [2, 1]), ops.repeat(x, 2, 1), ops.roll(x, 1, 2), ops.append(x, y, 1)]
    margins = [[0, 0], [1, 2], [0, 1]]
    outputs += [ops.pad(x, margins, constant_values=1), ops.pad(x, margins, "reflect")]
    outputs += [ops.take(x, [2, -3], axis=1), ops.slice(x, [0, 1, 0], [2, 2, 3]), ops.tril(x)]
    outputs += [ops.take_along_axis(x, ops.argsort(y, 1), 1), ops.triu(x, 1)]
    outputs += [x @ ops.swapaxes(y, 1, 2), ops.einsum("bij,bkj->bik", x, y)]
    outputs += [ops.tensordot(x, c.normal(4, 2), 1), ops.dot(x, c.normal(4, 2))]
    outputs += [ops.one_hot(c.tokens(), 6), ops.broadcast_to(x[:, :1], (2, 3, 4))]
    outputs += [ops.image.resize(image, (3, 2)), ops.image.extract_patches(image, 2)]
    outputs += [ops.image.rgb_to_grayscale(image[..., :3]), ops.nn.depth_to_space(image, 2)]
    outputs += [ops.max_pool(image, 2), ops.average_pool(image, 3, 2, "same")]
    outputs += [ops.conv(image, c.normal(2, 2, 4, 1)), ops.depthwise_conv(x, c.normal(2, 4, 1))]
    return [*outputs, ops.dot_product_attention(image, image, image, is_causal=True)]


@case(since=(3, 0), suffixes=("keras",))
def ops_matrices(c: Case) -> Any:
    ops = c.keras.ops
    x, vector = c.floats(3, 3), c.floats(3)
    wave = c.floats(12)
    square = x @ ops.swapaxes(x, 1, 2) + np.eye(3, dtype="float32")
    outputs = [ops.inv(square), ops.det(square), ops.cholesky(square), ops.solve(square, x)]
    outputs += [ops.solve_triangular(square, x, True), ops.cross(vector, vector[:, ::-1])]
    outputs += [ops.diagonal(x, 1, 1, 2), ops.trace(x, 0, 1, 2), ops.extract_sequences(wave, 4, 3)]
    outputs += [ops.stft(wave, 6, 4, 8), ops.stft(wave, 5, 4, 8, "hamming", False), ops.rfft(wave)]
    return [*outputs, ops.fft((wave, wave)), ops.fft2((x, square)), ops.irfft((vector, vector))]


@case(since=(3, 0), suffixes=("keras",))
def ops_others(c: Case) -> Any:
    ops = c.keras.ops
    x, y, tokens = c.floats(3, 4, batch_size=2), c.floats(3, 4, batch_size=2), c.tokens()
    image = c.given(c.rng.uniform(size=(2, 3, 4, 3)).astype("float32"))
    outputs = [ops.fmod(x, 0.7), ops.heaviside(x, y), ops.cbrt(x), ops.ptp(x, 1), ops.fliplr(x)]
    outputs += [ops.bitwise_and(tokens, 6), ops.bitwise_or(tokens, 2), ops.bitwise_xor(tokens, 3)]
    outputs += [ops.cast(ops.isclose(x, y, atol=0.5), "int32"), ops.digitize(x, np.array([0, 1], np.float32))]
    outputs += [ops.cast(ops.saturate_cast(x * 200, "uint8"), "int32"), ops.multi_hot(tokens, 6)]
    outputs += [ops.slice_update(x, [0, 1, 0], y[:, :1]), ops.scatter_update(x, [[1], [0]], y)]
    outputs += [ops.segment_sum(x, np.array([2, 0], np.int32), 3), ops.outer(x[:, 0], y[:, 1])]
    outputs.append(ops.batch_normalization(x, c.normal(3), abs(c.normal(3)), 1, c.normal(3)))
    outputs += [ops.image.rgb_to_hsv(image), ops.image.hsv_to_rgb(image)]
    outputs.append(ops.image.pad_images(image, 1, 0, 0, target_width=5))
    outputs.append(ops.image.crop_images(image, 1, None, 0, 1, target_width=2))
    outputs.append(ops.separable_conv(image, c.normal(2, 2, 3, 1), c.normal(1, 1, 3, 2)))
    return [*outputs, ops.conv_transpose(image, c.normal(2, 2, 1, 3), 2)]
