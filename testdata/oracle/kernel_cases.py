"""Seeded models of one quantized operator each, over types, scales, shapes and options.

Run as a script, it records their outputs for `cargo test`: kernel_cases.py OUT [SEEDS [NAME_PREFIX]]
"""

import math
import struct
import sys
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from one_operator import Case, Operand, constant, run_here, serialize

BOTH, LITERT, BUILTIN = ("reference", "micro"), ("reference",), ("builtin",)
INT32 = 2
EIGHT, SIGNED, ALL = ("int8", "uint8"), ("int8", "int16"), ("int8", "uint8", "int16")


class Draw:
    """Random pieces of a case."""

    def __init__(self, name: str, seed: int) -> None:
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        #: The interpreter has other paths for large tensors. Seed 0 is recorded, so it stays small.
        self.large = seed % 3 == 2

    def count(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def extent(self, low: int, high: int) -> int:
        return self.count(low, 6 * high if self.large else high)

    def flag(self) -> bool:
        return bool(self.count(0, 1))

    def size(self, low: float, high: float) -> float:
        """Evenly spread in its logarithm. Some are powers of two, which make ties."""
        exponent = self.rng.uniform(math.log2(low), math.log2(high))
        return float(2.0 ** (round(exponent) if self.count(0, 3) == 0 else exponent))

    def result(self, dtype: str, span: float) -> Operand:
        """A tensor whose codes cover about `span`."""
        if dtype == "float32":
            return Operand(dtype)
        limits = np.iinfo(dtype)
        zero_point = 0 if dtype == "int16" else self.count(limits.min, limits.max)
        return Operand(dtype, (), span * self.size(0.5, 2) / 2**limits.bits, zero_point)

    def tensor(self, dtype: str, shape: tuple[int, ...], span: float = 8) -> Operand:
        if dtype == "float32":
            return Operand(dtype, shape, data=self.rng.normal(0.3, span / 4, shape).astype(dtype))
        limits = np.iinfo(dtype)
        data = self.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)
        return replace(self.result(dtype, span), shape=shape, data=data)

    def weights(self, dtype: str, shape: tuple[int, ...], axis: int | None, span: float = 1) -> Operand:
        if dtype in ("uint8", "float32"):
            return replace(self.tensor(dtype, shape, span), constant=True)
        top = {"int4": 7, "int8": 127, "int16": 32767}[dtype]
        scales = [span * self.size(0.25, 1) / top for _ in range(1 if axis is None else shape[axis])]
        data = self.rng.integers(-top, top + 1, shape).astype("int16" if dtype == "int16" else "int8")
        return Operand(dtype, shape, np.array(scales, np.float32), 0, axis or 0, data, constant=True)

    def blocks(self, rows: int, blocks: int) -> Operand:
        scales = constant(self.rng.uniform(0.01, 0.1, (rows, blocks)), "float16")
        return replace(self.weights("int4", (rows, 32 * blocks), None), scale=None, block_scales=scales)

    def bias(self, x: Operand, weights: Operand, count: int) -> Operand:
        if x.dtype == "float32":
            return constant(self.rng.normal(size=count), "float32")
        scale = np.float32(x.scale) * np.float32(weights.scale)
        values = self.rng.normal(size=count) / scale
        return replace(constant(values, "int64" if x.dtype == "int16" else "int32"), scale=scale)

    def image(self, dtype: str, channels: int, least: int = 1) -> Operand:
        return self.tensor(
            dtype, (self.count(1, 2), self.count(least, least + 4), self.count(least, least + 4), channels)
        )

    def activation(self) -> dict[str, Any]:
        return {"fusedActivationFunction": self.count(0, 3)}

    def window(self) -> dict[str, Any]:
        return {
            "padding": self.count(0, 1),
            "strideH": self.count(1, 3),
            "strideW": self.count(1, 3),
            **self.activation(),
        }


def on(dtype: str, micro: tuple[str, ...] = SIGNED) -> tuple[str, ...]:
    return BOTH if dtype in micro else LITERT


def split(types: str) -> tuple[str, str, tuple[str, ...]]:
    """`int16/int4` names the activations and the weights."""
    activations, weights = types.split("/")
    return activations, weights, BOTH if types in ("int8/int8", "int16/int8", "int8/int4") else LITERT


def convolution(depthwise: bool, draw: Draw, types: str) -> Case:
    dtype, stored, runtimes = split(types)
    most = 11 if draw.large else 3
    size, dilation = (draw.count(1, most), draw.count(1, most)), (draw.count(1, 2), draw.count(1, 2))
    fields = {**draw.window(), "dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    per_channel = draw.flag() or types == "float32/int8" and depthwise
    if depthwise:
        channels, fields["depthMultiplier"] = draw.extent(2, 12), draw.count(1, 2)
        count = channels * fields["depthMultiplier"]
        weights = draw.weights(stored, (1, *size, count), 3 if per_channel else None)
    else:
        groups, depth = (
            draw.count(1, 2) if dtype in SIGNED or (dtype == "float32" and per_channel) else 1,
            draw.count(1, 5),
        )
        channels, count = groups * depth, groups * draw.extent(2, 12)
        weights = draw.weights(stored, (count, *size, depth), 0 if per_channel else None)
    x = draw.tensor(dtype, (draw.count(1, 2), 2 * most - 1, 2 * most + draw.count(-1, 3), channels))
    op, options = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if depthwise else ("CONV_2D", "Conv2D")
    bias, span = draw.bias(x, weights, count), 30 if draw.count(0, 3) else draw.size(0.01, 3000)
    if dtype == "int16" and not depthwise and draw.flag():
        bias, runtimes = replace(bias, dtype="int32", data=np.asarray(bias.data, np.int32)), LITERT
        fields["quantizedBiasType"] = INT32
    return Case(op, [x, weights, bias], [draw.result(dtype, span)], options, fields, [], runtimes)


def transpose_conv(draw: Draw, types: str) -> Case:
    dtype, stored, runtimes = split(types)
    x, count, fields = draw.image(dtype, draw.count(1, 7)), draw.count(2, 9), draw.window()
    size = (draw.count(1, 4), draw.count(1, 4))
    weights = draw.weights(stored, (count, *size, x.shape[3]), 0 if draw.flag() else None)
    strides = (fields["strideH"], fields["strideW"])
    extent = [
        (n - 1) * s + k if fields["padding"] else n * s for n, s, k in zip(x.shape[1:], strides, size, strict=False)
    ]
    inputs = [constant([x.shape[0], *extent, count]), weights, x, draw.bias(x, weights, count)][: draw.count(3, 4)]
    return Case("TRANSPOSE_CONV", [*inputs], [draw.result(dtype, 30)], "TransposeConv", fields, [], runtimes)


def fully_connected(draw: Draw, types: str) -> Case:
    dtype, stored, runtimes = split(types)
    depth, count = 2 * draw.extent(1, 30) - (stored != "int4") * draw.count(0, 1), draw.count(2, 20)
    count *= 33 if draw.large else 1
    per_channel = draw.flag()
    x, weights = (
        draw.tensor(dtype, (draw.count(1, 9) if draw.flag() else 1, depth)),
        draw.weights(stored, (count, depth), 0 if per_channel else None),
    )
    fields = {**draw.activation(), "asymmetricQuantizeInputs": dtype == "float32" and draw.flag()}
    runtimes = LITERT if per_channel and stored == "int4" else runtimes
    bias = draw.bias(x, weights, count) if draw.count(0, 3) else None
    if bias and dtype == "int16" and draw.flag():
        bias, runtimes = replace(bias, dtype="int32", data=np.asarray(bias.data, np.int32)), LITERT
        fields["quantizedBiasType"] = INT32
    return Case("FULLY_CONNECTED", [x, weights, bias], [draw.result(dtype, 60)], "FullyConnected", fields, [], runtimes)


def blockwise(draw: Draw, _: str) -> Case:
    count, blocks = 4 * draw.count(1, 3), draw.count(1, 3)
    weights = draw.blocks(count, blocks)
    x = draw.tensor("float32", (draw.count(1, 4), 32 * blocks))
    fields = {"asymmetricQuantizeInputs": True}
    return Case(
        "FULLY_CONNECTED",
        [x, weights, draw.bias(x, weights, count)],
        [Operand("float32")],
        "FullyConnected",
        fields,
        [],
        BUILTIN,
    )


def batch_matmul(draw: Draw, types: str) -> Case:
    dtype, right_type = types.split("/")
    rows, depth, columns = draw.count(1, 8), draw.count(1, 11), draw.count(1, 18)
    fields = {"adjX": draw.flag(), "adjY": draw.flag(), "asymmetricQuantizeInputs": dtype == "float32" and draw.flag()}
    # With integer weights for floats, LiteRT mixes up the scales of rows if two batch axes exceed 1.
    outer = 2 if dtype == right_type else 1
    left = draw.tensor(dtype, (outer, draw.count(1, 2), *((depth, rows) if fields["adjX"] else (rows, depth))))
    shape = (1, *((columns, depth) if fields["adjY"] else (depth, columns)))
    channel_axis = 2 - fields["adjY"] if draw.flag() else None
    right = draw.tensor(dtype, shape) if dtype == right_type else draw.weights(right_type, shape, channel_axis)
    runtimes = BOTH if dtype == right_type else LITERT
    return Case("BATCH_MATMUL", [left, right], [draw.result(dtype, 200)], "BatchMatMul", fields, [], runtimes)


def embedding_lookup(draw: Draw, stored: str) -> Case:
    ids = replace(constant(draw.rng.integers(0, 9, 5)), constant=False)
    if stored == "blocks":
        return Case("EMBEDDING_LOOKUP", [ids, draw.blocks(9, draw.count(1, 3))], [Operand("float32")], runtimes=BUILTIN)
    return Case(
        "EMBEDDING_LOOKUP",
        [ids, draw.weights(stored, (9, 6), 0 if draw.flag() else None)],
        [Operand("float32")],
        runtimes=BUILTIN,
    )


def pair(draw: Draw, dtype: str) -> list[Operand]:
    shape = tuple(draw.count(2, 6) for _ in range(draw.count(2, 4)))
    shape = (*shape[:-2], 128, 65) if draw.large else shape
    other = shape if draw.flag() else tuple(n if draw.flag() else 1 for n in shape[draw.count(0, 1) :])
    return [draw.tensor(dtype, shape, draw.size(2, 16)), draw.tensor(dtype, other, draw.size(2, 16))]


def arithmetic(op: str, micro: tuple[str, ...], draw: Draw, dtype: str) -> Case:
    left, right = pair(draw, dtype)
    result = draw.result(dtype, 20 if op in ("ADD", "SUB", "PRELU", "DIV") else 100)
    if op == "DIV":
        assert right.data is not None
        right.data[right.data == right.zero_point] ^= 1
    if (op, dtype) == ("PRELU", "int16"):
        right = draw.tensor("int8", right.shape, 2)
    if op in ("PRELU", "SQUARED_DIFFERENCE"):
        return Case(op, [left, right], [result], runtimes=on(dtype, micro))
    fields = draw.activation() | ({"potScaleInt16": False} if op in ("ADD", "SUB") else {})
    return Case(op, [left, right], [result], op.title(), fields, [], on(dtype, micro))


def comparison(op: str, draw: Draw, dtype: str) -> Case:
    return Case(op, [*pair(draw, dtype)], [Operand("bool")], runtimes=on(dtype, ("int8",)))


def extreme(op: str, draw: Draw, dtype: str) -> Case:
    left, right = pair(draw, dtype)
    shared = partial(replace, scale=left.scale, zero_point=left.zero_point)
    return Case(op, [left, shared(right)], [shared(Operand(dtype))], runtimes=on(dtype))


def fixed_result(dtype: str, low: float, high: float) -> Operand:
    limits = np.iinfo(dtype)
    if dtype == "int16":
        return Operand(dtype, (), 2.0**-15)
    scale = (high - low) / 256
    return Operand(dtype, (), scale, min(limits.max, limits.min + round(-low / scale)))


def unary(op: str, micro: tuple[str, ...], draw: Draw, dtype: str) -> Case:
    x = draw.tensor(dtype, (256,), draw.size(1, 32))
    limits = np.iinfo(dtype)
    if dtype in EIGHT:
        x.data = np.arange(limits.min, limits.max + 1).astype(dtype)
    assert x.data is not None
    if op in ("SQRT", "RSQRT", "LOG"):
        x.data = np.maximum(x.data, x.zero_point + (op == "LOG" and x.zero_point < limits.max))
    ranges = {"LOGISTIC": (0, 1), "TANH": (-1, 1)}
    result = fixed_result(dtype, *ranges[op]) if op in ranges else draw.result(dtype, draw.size(4, 16))
    if op == "NEG":
        result = replace(x, data=None)
    options: dict[str, tuple[str, dict[str, Any]]] = {
        "LEAKY_RELU": ("LeakyRelu", {"alpha": draw.size(0.01, 2)}),
        "GELU": ("Gelu", {"approximate": draw.flag()}),
    }
    runtimes = ("builtin", "micro") if op == "ELU" else on(dtype, micro)
    return Case(op, [x], [result], *options.get(op, ("", {})), [], runtimes)


def normalization(op: str, micro: tuple[str, ...], draw: Draw, dtype: str) -> Case:
    x = draw.tensor(dtype, (draw.count(1, 9), draw.count(1, 40)), draw.size(1, 64))
    low, high = {"SOFTMAX": (0, 1), "LOG_SOFTMAX": (-16, 0), "L2_NORMALIZATION": (-1, 1)}[op]
    options: dict[str, tuple[str, dict[str, Any]]] = {
        "SOFTMAX": ("Softmax", {"beta": draw.size(0.5, 2)}),
        "L2_NORMALIZATION": ("L2Norm", {}),
    }
    return Case(op, [x], [fixed_result(dtype, low, high)], *options.get(op, ("", {})), [], on(dtype, micro))


def pool(op: str, draw: Draw, dtype: str) -> Case:
    x = draw.image(dtype, draw.extent(1, 9), 4)
    fields = {**draw.window(), "filterHeight": draw.count(1, 4), "filterWidth": draw.count(1, 4)}
    return Case(op, [x], [replace(x, data=None)], "Pool2D", fields, [], on(dtype))


def reduction(op: str, draw: Draw, dtype: str) -> Case:
    x = draw.image(dtype, draw.count(1, 6))
    axes = draw.rng.permutation(4)[: 1 if op == "REDUCE_PROD" else draw.count(1, 3)]
    spans = {"MEAN": 8, "SUM": 100, "REDUCE_PROD": 100}
    result = draw.result(dtype, spans[op]) if op in spans else replace(x, data=None)
    # LiteRT's reference SUM reads signed data as unsigned.
    runtimes = {"MEAN": on(dtype), "SUM": LITERT if dtype == "uint8" else ("micro",), "REDUCE_PROD": LITERT}
    return Case(
        op,
        [x, constant(axes)],
        [result],
        "Reducer",
        {"keepDims": draw.flag()},
        [],
        runtimes.get(op, on(dtype, ("int8",))),
    )


def resize(op: str, draw: Draw, dtype: str) -> Case:
    x, mode = draw.image(dtype, draw.count(1, 3)), draw.count(0, 2)
    fields = {"alignCorners": mode == 1, "halfPixelCenters": mode == 2}
    size = constant([draw.count(1, 11), draw.count(1, 11)])
    # Micro's nearest neighbour ignores half_pixel_centers.
    runtimes = on(dtype, ("int8",) if op == "RESIZE_BILINEAR" or mode < 2 else ())
    return Case(op, [x, size], [replace(x, data=None)], op.title().replace("_", ""), fields, [], runtimes)


def conversion(draw: Draw, types: str) -> Case:
    source, target = types.split("/")
    op = "DEQUANTIZE" if target == "float32" else "QUANTIZE"
    x, result = draw.tensor(source, (200,)), draw.result(target, 8)
    if source == "float32":
        x.data = (draw.rng.integers(-400, 400, 200) * result.scale / 2).astype(source)
    return Case(op, [x], [result], runtimes=LITERT if "uint8" in types else BOTH)


def retyped(draw: Draw, form: str) -> Case:
    """Operators whose result has another width than their operands."""
    if form == "SOFTMAX":
        return replace(normalization(form, ("int8",), draw, "int8"), outputs=[Operand("int16", (), 2.0**-16, -32768)])
    if form == "BATCH_MATMUL":
        return replace(batch_matmul(draw, "int8/int8"), outputs=[Operand("int32")], runtimes=LITERT)
    x = draw.tensor("int16", (50,))
    return Case(form, [x], [Operand("int32", (), x.scale * draw.size(0.01, 4))])


def concatenation(draw: Draw, dtype: str) -> Case:
    parts = [draw.tensor(dtype, (3, draw.count(1, 30))) for _ in range(3)]
    return Case("CONCATENATION", [*parts], [draw.result(dtype, 8)], "Concatenation", {"axis": 1}, [], LITERT)


def pad(draw: Draw, dtype: str) -> Case:
    x = draw.image(dtype, 2)
    return Case("PAD", [x, constant(draw.rng.integers(0, 2, (4, 2)))], [replace(x, data=None)], runtimes=on(dtype))


def moved(op: str, draw: Draw, dtype: str) -> Case:
    """Operators that pass codes on, and whose fill value or order could still go wrong."""
    x = draw.tensor(dtype, (2, 4, 6, 2))
    same, block = replace(x, data=None), constant([2, 2])
    mask = replace(constant(draw.rng.integers(0, 2, (6, 1)), "bool"), constant=False)
    cases = {
        "SPACE_TO_BATCH_ND": Case(op, [x, block, constant([[1, 1], [0, 2]])], [same]),
        "BATCH_TO_SPACE_ND": Case(op, [x, constant([2, 1]), constant([[1, 0], [0, 2]])], [same]),
        "MIRROR_PAD": Case(
            op, [x, constant([[0, 0], [1, 2], [2, 0], [0, 0]])], [same], "MirrorPad", {"mode": draw.count(0, 1)}
        ),
        "SELECT_V2": Case(op, [mask, x, replace(x, data=draw.tensor(dtype, x.shape).data)], [same]),
        "ARG_MAX": Case(op, [x, constant([draw.count(0, 3)])], [Operand("int32")], "ArgMax", {"outputType": INT32}),
    }
    # Micro's SPACE_TO_BATCH_ND pads with whatever its memory held.
    return replace(cases[op], runtimes=LITERT if op == "SPACE_TO_BATCH_ND" else on(dtype, ("int8",)))


def detection(draw: Draw, dtype: str) -> Case:
    count, classes, by_class = draw.extent(12, 30), draw.count(1, 4), draw.flag()
    # LiteRT leaves unused places as they were, so every place has to be filled, and it breaks ties in no fixed way.
    places = {
        "max_detections": draw.count(1, 3),
        "max_classes_per_detection": 1 if by_class else draw.count(1, classes),
    }
    columns = classes + draw.count(0, 1)
    codes = np.array([[draw.rng.choice(256, columns, replace=False) for _ in range(count)]], np.uint8)
    scores = Operand(dtype, codes.shape, 1 / 256, data=codes)
    codes = draw.rng.integers(40, 120, (count, 4), np.uint8)
    anchors = Operand(dtype, codes.shape, 1 / 128, data=codes, constant=True)
    if dtype == "float32":
        scores, anchors = (replace(x, scale=None, data=np.asarray(x.data, dtype) * x.scale) for x in (scores, anchors))
    fields = {"num_classes": classes, "use_regular_nms": by_class, "detections_per_class": draw.count(1, 3), **places}
    limits = {"nms_score_threshold": 0.1, "nms_iou_threshold": draw.size(0.25, 0.5)}
    limits |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs: list[Operand | None] = [draw.tensor(dtype, (1, count, draw.count(4, 5))), scores, anchors]
    return Case("TFLite_Detection_PostProcess", inputs, [Operand("float32")] * 4, "", {**fields, **limits}, [], BUILTIN)


def lstm(draw: Draw, types: str) -> Case:
    dtype, stored, form = types.split("/")
    full, quantized = form == "full", dtype != "float32"
    coupled, peephole, projection, norm = (full and draw.flag() for _ in range(4))
    batch, steps, depth, cells = draw.count(1, 3), draw.count(1, 5), draw.count(1, 7), draw.count(2, 9)
    width = cells if peephole or not projection else draw.count(2, 6)
    time_major = draw.flag()
    x = draw.tensor(dtype, (steps, batch, depth) if time_major else (batch, steps, depth), 4)
    result = replace(draw.result(dtype, 2), zero_point=draw.count(-20, 20) * (dtype == "int8"))
    small = "int16" if quantized else stored

    def gates(make: Callable[[int], Operand], present: bool = True, count: int = 4) -> list[Operand | None]:
        return [make(gate) if present and (gate > 0 or not coupled) else None for gate in range(count)]

    forward = gates(lambda _: draw.weights(stored, (cells, depth), None))
    hidden = replace(draw.result(dtype, 2), zero_point=0) if projection else result
    projector = draw.weights(stored, (width, cells), None) if projection else None
    cell = (
        Operand("int16", (batch, cells), 2.0 ** -draw.count(9, 13 if full else 12))
        if quantized
        else Operand(dtype, (batch, cells))
    )
    inputs = [
        x,
        *forward,
        *gates(lambda _: draw.weights(stored, (cells, width), None)),
        *gates(lambda _: draw.weights(small, (cells,), None), peephole, 3),
        *gates(lambda gate: draw.bias(x, forward[gate] or x, cells)),
        projector,
        draw.bias(hidden, projector, width) if projector and draw.flag() else None,
        replace(result, shape=(batch, width), variable=True),
        replace(cell, variable=True),
        *gates(lambda _: draw.weights("int16" if quantized else dtype, (cells,), None), norm),
    ]
    fields = {"fusedActivationFunction": 4, "timeMajor": time_major, "cellClip": draw.count(0, 1) * 0.9}
    fields |= {"projClip": draw.count(0, 1) * 0.7, "asymmetricQuantizeInputs": not quantized and draw.flag()}
    intermediates = (
        [*(Operand("int16", (0,), draw.size(2**-12, 2**-10)) for _ in range(4)), replace(hidden, shape=(0,))]
        if quantized
        else []
    )
    runtimes = BOTH if not full and dtype == stored else LITERT
    return Case(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result], "UnidirectionalSequenceLSTM", fields, intermediates, runtimes
    )


Maker = Callable[[Draw, str], Case]
WEIGHTED = ("int8/int8", "uint8/uint8", "int16/int8", "float32/int8", "float32/float32")
FOUR_BITS = ("int8/int4", "int16/int4")
FAMILIES: dict[str, tuple[Maker, tuple[str, ...]]] = {
    "CONV_2D": (partial(convolution, False), (*WEIGHTED, *FOUR_BITS, "float32/int4")),
    "DEPTHWISE_CONV_2D": (partial(convolution, True), (*WEIGHTED, "int8/int4")),
    "TRANSPOSE_CONV": (transpose_conv, WEIGHTED),
    "FULLY_CONNECTED": (fully_connected, (*WEIGHTED, *FOUR_BITS, "float32/int4")),
    "BLOCKWISE": (blockwise, ("int4",)),
    "BATCH_MATMUL": (batch_matmul, ("int8/int8", "int16/int16", "float32/int8", "float32/float32")),
    "EMBEDDING_LOOKUP": (embedding_lookup, ("int8", "int4", "blocks")),
    "CONVERT": (
        conversion,
        tuple(
            f"{a}/{b}"
            for a in (*ALL, "float32")
            for b in (*ALL, "float32")
            if {a, b} not in ({"float32"}, {"uint8", "int16"})
        ),
    ),
    "CONCATENATION": (concatenation, ("uint8",)),
    "PAD": (pad, ALL),
    "RETYPED": (retyped, ("SOFTMAX", "BATCH_MATMUL", "QUANTIZE")),
    "DETECTION": (detection, ("float32", "uint8")),
    "LSTM": (
        lstm,
        tuple(f"{t}/{form}" for t in ("int8/int8", "float32/float32", "float32/int8") for form in ("plain", "full")),
    ),
}
# Each row: the maker, the types that LiteRT has, and those that Micro has.
for maker, rows in [
    (
        arithmetic,
        [
            ("ADD SUB MUL", ALL, SIGNED),
            ("DIV", ALL, ("int8",)),
            ("PRELU", ALL, SIGNED),
            ("SQUARED_DIFFERENCE", ("int8",), ("int8",)),
        ],
    ),
    (normalization, [("SOFTMAX", ALL, SIGNED), ("LOG_SOFTMAX L2_NORMALIZATION", EIGHT, ("int8",))]),
    (
        unary,
        [
            ("RELU RELU6 LEAKY_RELU LOGISTIC TANH", ALL, SIGNED),
            ("GELU", ALL, ()),
            ("RELU_N1_TO_1 RELU_0_TO_1", EIGHT, ()),
        ],
    ),
    (
        unary,
        [
            ("HARD_SWISH", EIGHT, ("int8",)),
            ("ELU", ("int8",), ()),
            ("ABS RSQRT", SIGNED, SIGNED),
            ("NEG SQRT EXP LOG", SIGNED, ()),
        ],
    ),
]:
    FAMILIES |= {op: (partial(maker, op, micro), types) for ops, types, micro in rows for op in ops.split()}
for simple, ops, types in [
    (moved, "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND MIRROR_PAD SELECT_V2", ALL),
    (moved, "ARG_MAX", EIGHT),
    (comparison, "LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL", ALL),
    (extreme, "MAXIMUM MINIMUM", ALL),
    (pool, "AVERAGE_POOL_2D MAX_POOL_2D", ALL),
    (reduction, "MEAN SUM REDUCE_MAX REDUCE_MIN", ALL),
    (reduction, "REDUCE_PROD", SIGNED),
    (resize, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", ALL),
]:
    FAMILIES |= {op: (partial(simple, op), types) for op in ops.split()}

SHORTCUTS = {"MEAN", "SUM", "RELU", "RELU6", "ABS", "CONVERT", "ADD", "SUB", "LEAKY_RELU", "PRELU"}
NAMES = [f"{family}:{types}" for family, (_, variants) in FAMILIES.items() for types in variants]


def make(name: str, seed: int) -> Case:
    family, types = name.split(":")
    case = FAMILIES[family][0](Draw(name, seed), types)
    first, result = case.inputs[0], case.outputs[0]
    # Some kernels take a shortcut where the result has the scale of the input.
    if seed % 4 == 1 and family in SHORTCUTS and first and first.dtype == result.dtype:
        result.scale, result.zero_point = first.scale, first.zero_point
    return case


def run(case: Case, runtime: str) -> tuple[bytes, list[np.ndarray]]:
    """The model and its outputs. LiteRT works out the result shapes, which Micro takes from the file."""
    outputs = run_here(serialize(case), "builtin" if runtime == "micro" else runtime, case.feeds())
    model = serialize(case, [output.shape for output in outputs])
    return model, run_here(model, runtime, case.feeds()) if runtime == "micro" else outputs


def record(path: Path, seeds: int, prefix: str) -> None:
    """Per case: its label, the model, each input and each output, all preceded by their length."""
    with path.open("wb") as file:
        for name in (name for name in NAMES if name.startswith(prefix)):
            for seed in range(seeds):
                case = make(name, seed)
                for runtime in case.runtimes:
                    model, outputs = run(case, runtime)
                    arrays = [array.tobytes() for array in case.feeds() + outputs]
                    for blob in [f"{name} {seed} {runtime}".encode(), model, *arrays]:
                        file.write(struct.pack("<I", len(blob)) + blob)


if __name__ == "__main__":
    record(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1, "".join(sys.argv[3:]))
