"""Convolutions, pools and normalizations."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .case import FLOATS, SIGNED, Case, call, sweep


class Layout:
    """Sweeps think in channels-last terms; this restates their operands and attributes in the drawn format."""

    def __init__(self, spatial: int, channels_first: bool) -> None:
        letters = "DHW"[-spatial:]
        self.channels_first = channels_first
        self.name = f"NC{letters}" if channels_first else f"N{letters}C"
        self.order = [0, spatial + 1, *range(1, spatial + 1)] if channels_first else list(range(spatial + 2))

    def arrange(self, items: list[Any]) -> list[Any]:
        return [items[axis] for axis in self.order]

    def window(self, sizes: list[int]) -> list[int]:
        return self.arrange([1, *sizes, 1])

    def padding(self, padding: str | list[list[int]]) -> dict[str, Any]:
        if isinstance(padding, str):
            return {"padding": padding}
        pairs = self.arrange([[0, 0], *padding, [0, 0]])
        return {"padding": "EXPLICIT", "explicit_paddings": [size for pair in pairs for size in pair]}


def in_any_layout(c: Case, shape: list[int], dtype: str, layer: Callable[[tf.Tensor, Layout], Any]) -> Any:
    """TensorFlow's CPU kernels are mostly channels-last, so a channels-first layer gets a transposed twin."""
    layout = Layout(len(shape) - 2, c.chance(0.3))
    x = c.input(layout.arrange(shape), dtype, fixed=[layout.order.index(len(shape) - 1)])
    if layout.channels_first:
        last = tf.transpose(x, [layout.order.index(axis) for axis in range(len(shape))])
        twin = tf.nest.flatten(layer(last, Layout(len(shape) - 2, False)))
        c.twin = [tf.transpose(twin[0], layout.order), *twin[1:]]
    return layer(x, layout)


def check_volume(sizes: list[int], kernel: list[int], strides: list[int], padding: object) -> None:
    """With SAME padding, TensorFlow's 3-D kernels for the CPU shift windows that leave two or more cells unread."""
    unread = [(size - 1) % stride + 1 - span for size, span, stride in zip(sizes, kernel, strides, strict=True)]
    if len(sizes) == 3 and padding == "SAME" and max(unread) > 1:
        raise ValueError("the kernel departs from the operator's definition")


def draw_padding(c: Case, explicit: bool, limit: int = 2) -> str | list[list[int]]:
    if explicit and c.chance(0.3):
        return [c.several(2, 0, limit), c.several(2, 0, limit)]
    return c.pick(["SAME", "VALID"])


@sweep("Conv2D", 70)
@sweep("DepthwiseConv2dNative Conv3D", 36)
def convolution(c: Case, op: str) -> Any:
    spatial, dtype = 3 if op == "Conv3D" else 2, c.pick(FLOATS)
    strides = c.several(spatial, 1, 3) if c.chance(0.6) else [1] * spatial
    dilations = c.several(spatial, 1, 2) if c.chance(0.3) else [1] * spatial
    depth, groups = c.between(1, 3), c.pick([1, 1, 1, 2, 3]) if op == "Conv2D" else 1
    kernel, padding = c.several(spatial, 1, 3), draw_padding(c, spatial == 2)
    weights = c.weights([*kernel, depth, groups * c.between(1, 3)], dtype)
    sizes = [(k - 1) * d + c.between(1, 7 - 2 * spatial + 2) for k, d in zip(kernel, dilations, strict=True)]
    if op == "DepthwiseConv2dNative":
        strides = [strides[0]] * 2
    check_volume(sizes, kernel, strides, padding)

    def layer(x: tf.Tensor, layout: Layout, weights: tf.Tensor = weights, rates: list[int] = dilations) -> Any:
        window = {"strides": layout.window(strides), "dilations": layout.window(rates)}
        return call(op, x, weights, data_format=layout.name, **window, **layout.padding(padding))

    shape = [c.between(1, 2), *sizes, depth * groups]
    if op == "Conv2D" or max(dilations) == 1:
        return in_any_layout(c, shape, dtype, layer)
    x, layout = c.input(shape, dtype, fixed=[-1]), Layout(spatial, False)
    c.twin = layer(x, layout, spread(weights, dilations), [1] * spatial)
    return layer(x, layout)


def spread(weights: tf.Tensor, dilations: list[int]) -> tf.Tensor:
    """The filter with zeros between its taps, for the CPU kernels that ignore or refuse dilations."""
    for axis, rate in enumerate(dilations):
        taps = tf.unstack(weights, axis=axis)
        size = (len(taps) - 1) * rate + 1
        weights = tf.stack([taps[i // rate] * (0 if i % rate else 1) for i in range(size)], axis)
    return weights


@sweep("Conv2DBackpropInput", 60)
@sweep("Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput", 20)
def transposed_convolution(c: Case, op: str) -> Any:
    spatial, depthwise = 3 if "3D" in op else 2, op.startswith("Depthwise")
    strides, kernel = c.several(spatial, 1, 3), c.several(spatial, 1, 6 - spatial)
    strides = [strides[0]] * 2 if depthwise else strides
    dilations = c.several(spatial, 1, 2) if c.chance(0.3) else [1] * spatial
    padding = draw_padding(c, spatial == 2)
    batch, depth, filters = c.between(1, 2), c.between(1, 3), c.between(1, 3)
    weights = c.weights([*kernel, depth, filters])
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    sizes = [span + c.between(0, 11 - 3 * spatial) for span in spans]
    check_volume(sizes, kernel, strides, padding)
    extra = [0] * spatial if isinstance(padding, str) else [sum(pair) for pair in padding]
    reach = [1] * spatial if padding == "SAME" else spans
    reduced = [(n + e - r) // s + 1 for n, e, r, s in zip(sizes, extra, reach, strides, strict=True)]
    layout = Layout(spatial, c.chance(0.25))
    shape = [batch, *reduced, depth * filters if depthwise else filters]
    x = c.input(layout.arrange(shape), fixed=[layout.order.index(spatial + 1)])

    def layer(x: tf.Tensor, layout: Layout, result: tf.Tensor, weights: tf.Tensor, rates: list[int]) -> Any:
        window = {"strides": layout.window(strides), "dilations": layout.window(rates)}
        return call(op, result, weights, x, data_format=layout.name, **window, **layout.padding(padding))

    last = tf.transpose(x, [layout.order.index(axis) for axis in range(spatial + 2)])
    result = [batch, *sizes, depth]
    twin = layer(last, Layout(spatial, False), tf.constant(result), spread(weights, dilations), [1] * spatial)
    c.twin = tf.transpose(twin, layout.order)
    if c.openness == "none":
        return layer(x, layout, c.parameter(layout.arrange(result), "int32", fed=0.2), weights, dilations)
    return layer(x, layout, tf.stack(layout.arrange([tf.shape(x)[0], *result[1:]])), weights, dilations)


@sweep("MaxPool AvgPool MaxPool3D AvgPool3D", 30)
@sweep("MaxPoolV2", 6)
def pool(c: Case, op: str) -> Any:
    spatial = 3 if "3D" in op else 2
    kernel, strides = c.several(spatial, 1, 3), c.several(spatial, 1, 3)
    padding = draw_padding(c, op == "MaxPool", min(kernel) - 1)
    shape = [c.between(1, 2), *(size + c.between(0, 10 - 2 * spatial) for size in kernel), c.between(1, 3)]
    check_volume(shape[1:-1], kernel, strides, padding)

    def layer(x: tf.Tensor, layout: Layout) -> Any:
        attributes = {"data_format": layout.name} | layout.padding(padding)
        if op == "MaxPoolV2":
            return call(op, x, layout.window(kernel), layout.window(strides), **attributes)
        return call(op, x, ksize=layout.window(kernel), strides=layout.window(strides), **attributes)

    return in_any_layout(c, shape, c.pick(FLOATS + (SIGNED if op == "MaxPool" else [])), layer)


@sweep("MaxPool.depth", 4)
def depth_pool(c: Case, op: str) -> Any:
    window = [1, 1, 1, c.between(2, 3)]
    return call(op, c.input([*c.several(3, 1, 3), 6], fixed=[3]), ksize=window, strides=window, padding="VALID")


@sweep("MaxPoolWithArgmax", 24)
def pool_with_argmax(c: Case, op: str) -> Any:
    kernel = c.several(2, 1, 3)
    shape = [c.between(1, 2), *(size + c.between(0, 4) for size in kernel), c.between(1, 3)]
    x = c.feed(c.values(shape).round() if c.chance() else c.values(shape), fixed=[3])
    window = {"ksize": [1, *kernel, 1], "strides": [1, *c.several(2, 1, 3), 1], "padding": draw_padding(c, False)}
    return call(op, x, include_batch_in_index=c.chance(), **window)


@sweep("ExtractImagePatches", 24)
def image_patches(c: Case, op: str) -> Any:
    x = c.input([c.between(1, 2), *c.several(2, 5, 7), c.between(1, 3)], c.pick([*SIGNED, "uint8"]), fixed=[3])
    window = {name: [1, *c.several(2, 1, high), 1] for name, high in [("ksizes", 3), ("strides", 3), ("rates", 2)]}
    return call(op, x, padding=draw_padding(c, False), **window)


@sweep("BiasAdd", 18)
@sweep("BiasAddV1", 3)
def bias_add(c: Case, op: str) -> Any:
    shape, dtype, first = c.shape(2, 5), c.pick(SIGNED), op == "BiasAdd" and c.chance()
    attributes = {"data_format": "NCHW"} if first else {}
    return call(op, c.input(shape, dtype), c.operand([shape[1 if first else -1]], dtype), **attributes)


@sweep("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", 16)
def batch_norm(c: Case, op: str) -> Any:
    shape = c.several(5 if op.endswith("3") and c.chance(0.25) else 4, 2, 3)
    training, factor = c.chance(), c.pick([1.0, 1.0, 0.25])
    statistics = [0] if training and factor == 1 else shape[-1:]
    operands = [c.weights(shape[-1:]), c.weights(shape[-1:]), c.weights(statistics), c.weights(statistics, low=0.1)]
    attributes = {"epsilon": c.pick([1e-4, 1e-3, 0.1]), "is_training": training, "exponential_avg_factor": factor}
    outputs = c.pick([1, 3])

    def layer(x: tf.Tensor, layout: Layout) -> Any:
        return call(op, x, *operands, data_format=layout.name, **attributes)[:outputs]

    return in_any_layout(c, shape, c.pick(["float32"] * 4 + ["float16"]), layer)


@sweep("BatchNormWithGlobalNormalization", 6)
def global_norm(c: Case, op: str) -> Any:
    shape, scaled = c.shape(4, 4), c.chance()
    x, variance = c.input(shape), c.weights(shape[-1:], low=0.1)
    mean, beta, gamma = (c.weights(shape[-1:]) for _ in range(3))
    c.twin = tf.nn.batch_normalization(x, mean, variance, beta, gamma if scaled else None, 0.01)
    return c.withdrawn(op, [x, mean, variance, beta, gamma], variance_epsilon=0.01, scale_after_normalization=scaled)


@sweep("LRN", 10)
def local_response(c: Case, op: str) -> Any:
    attributes = {"depth_radius": c.between(0, 5), "bias": 2.0, "alpha": 0.25, "beta": c.pick([0.5, 0.75, 1.0])}
    x = c.input([*c.several(3, 1, 3), c.between(1, 8)])
    return call(op, x, **{name: value for name, value in attributes.items() if c.chance(0.7)})


ACTIVATIONS = {
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "Elu": tf.nn.elu,
    "LeakyRelu": lambda x: tf.nn.leaky_relu(x, 0.3),
    "Tanh": tf.tanh,
    "Sigmoid": tf.sigmoid,
    "GeluExact": tf.nn.gelu,
    "GeluApproximate": lambda x: tf.nn.gelu(x, approximate=True),
}


@sweep("_FusedConv2D _FusedMatMul", 16)
def fused_layer(c: Case, op: str) -> Any:
    if op == "_FusedMatMul":
        x, weights = c.input([3, 4]), c.weights([4, 4])
        attributes: dict[str, Any] = {"transpose_b": c.chance()}
    else:
        x, weights = c.input([1, 5, 4, 2], fixed=[3]), c.weights([2, 3, 2, 4])
        attributes = {"strides": [1, *c.several(2, 1, 2), 1], "padding": draw_padding(c, False)}
    c.twin = call(op.removeprefix("_Fused"), x, weights, **attributes)
    if op == "_FusedConv2D" and c.chance(0.3):
        steps, extra = ["FusedBatchNorm"], [c.weights([4], low=0.1) for _ in range(4)]
        c.twin = tf.nn.batch_normalization(c.twin, extra[2], extra[3], extra[1], extra[0], 0.01)
    else:
        steps, extra = ["BiasAdd"], [c.weights([4])]
        c.twin += extra[0]
    if c.chance(0.8):
        steps.append(c.pick(list(ACTIVATIONS)))
        c.twin = ACTIVATIONS[steps[-1]](c.twin)
    inputs = [x, weights, extra] + ([[]] if op == "_FusedConv2D" else [])
    attributes |= {"num_args": len(extra)} if op == "_FusedConv2D" else {}
    return call(op, *inputs, fused_ops=steps, epsilon=0.01, leakyrelu_alpha=0.3, **attributes)


@sweep("_FusedBatchNormEx", 8)
def fused_batch_norm(c: Case, op: str) -> Any:
    shape, activation, training = c.several(4, 2, 3), c.pick(["Identity", "Relu"]), c.chance(0.3)
    operands = [c.input(shape), *(c.weights(shape[-1:], low=0.1) for _ in range(4))]
    side = [c.input(shape)] if c.chance() else []
    total = sum(side, call("FusedBatchNormV3", *operands, is_training=training)[0])
    c.twin = tf.nn.relu(total) if activation == "Relu" else total
    return call(op, *operands, side, activation_mode=activation, is_training=training)[0]


@sweep("MaxPool.wide AvgPool.wide MaxPool3D.wide AvgPool3D.wide", 8)
def wide_pool(c: Case, op: str) -> Any:
    """Windows and strides that may exceed the image."""
    spatial = 3 if "3D" in op else 2
    ksize, strides = ([1, *(c.pick([1, 2, 4, 11]) for _ in range(spatial)), 1] for _ in range(2))
    sizes, padding = c.several(spatial, 1, 6), draw_padding(c, False)
    check_volume(sizes, ksize[1:-1], strides[1:-1], padding)
    return call(op, c.input([c.between(1, 2), *sizes, 2], fixed=[-1]), ksize=ksize, strides=strides, padding=padding)


@sweep("Conv2D.wide DepthwiseConv2dNative.wide", 12)
def wide_convolution(c: Case, op: str) -> Any:
    """Filters that may exceed the image."""
    depth, stride = c.between(1, 3), c.between(1, 3)
    x, weights = c.input([1, *c.several(2, 1, 4), depth], fixed=[3]), c.weights([*c.several(2, 1, 4), depth, 2])
    dilations = [1, *c.several(2, 1, 3 if op == "Conv2D" else 1), 1]
    return call(op, x, weights, strides=[1, stride, stride, 1], dilations=dilations, padding=draw_padding(c, False))


@sweep("Conv3D.groups", 4)
def grouped_volume(c: Case, op: str) -> Any:
    x, weights = c.input([1, 3, 3, 3, 4], fixed=[4]), c.weights([2, 1, 2, 2, 6])
    window = {"strides": [1] * 5, "padding": draw_padding(c, False)}
    groups = zip(tf.split(x, 2, 4), tf.split(weights, 2, 4), strict=True)
    c.twin = tf.concat([call(op, *group, **window) for group in groups], 4)
    return call(op, x, weights, **window)


@sweep("FusedPadConv2D FusedResizeAndPadConv2D", 8)
def padded_convolution(c: Case, op: str) -> Any:
    options: dict[str, Any] = {"mode": c.pick(["REFLECT", "SYMMETRIC"]), "strides": [1, *c.several(2, 1, 2), 1]}
    operands = [c.input([1, 3, 4, 2], fixed=[3])]
    if "Resize" in op:
        operands.append(c.several(2, 3, 7))
        options["resize_align_corners"] = c.chance()
    operands += [[[0, 0], c.several(2, 0, 2), c.several(2, 0, 2), [0, 0]], c.weights([2, 3, 2, 3])]
    return call(op, *operands, padding=draw_padding(c, False), **options)


@sweep("MaxPoolGrad", 12)
def unpool(c: Case, op: str) -> Any:
    x = c.input([c.between(1, 2), *c.several(2, 3, 7), 2], fixed=[3])
    window: dict[str, Any] = {name: [1, *c.several(2, 1, 3), 1] for name in ["ksize", "strides"]}
    window["padding"] = draw_padding(c, False)
    pooled = call("MaxPool", x, **window)
    return call(op, x, pooled, pooled * 2, **window)


@sweep("Dilation2D", 10)
def dilation(c: Case, op: str) -> Any:
    x, taps = c.input([1, *c.several(2, 5, 7), 2], fixed=[3]), c.weights([*c.several(2, 1, 3), 2])
    window = {name: [1, *c.several(2, 1, 2), 1] for name in ["strides", "rates"]}
    return call(op, x, taps, padding=draw_padding(c, False), **window)
