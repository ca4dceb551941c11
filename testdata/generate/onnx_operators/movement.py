"""Shapes, data movement and indexing."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from .case import NUMBERS, Case, sweep

ANY = [*NUMBERS, "bool", "uint8"]
HUGE = 2**63 - 1


@sweep("Shape Size", 4)
def shape_of(c: Case, op: str) -> str:
    has_bounds = c.since(op) >= 15 and op == "Shape"
    return c.node(
        op, c.input(c.shape(2)), **(c.maybe(start=c.between(-3, 1), end=c.between(-1, 9)) if has_bounds else {})
    )


@sweep("Reshape", 6)
def reshape(c: Case, op: str) -> str:
    c.since(op)
    shape = c.shape(2)
    sizes = c.pick([[0, -1], [-1], [shape[0], 1, math.prod(shape[1:])], [0, 0, -1]])
    return c.node(op, c.input(shape, c.pick(ANY)), c.parameter(sizes))


@sweep("Flatten", 4)
def flatten(c: Case, op: str) -> str:
    shape = c.shape(1)
    return c.node(op, c.input(shape), **c.maybe(axis=c.between(-len(shape), len(shape))))


@sweep("Squeeze Unsqueeze", 5)
def squeeze(c: Case, op: str) -> list[str]:
    c.since(op)
    shape = c.shape(1, 5)
    axes = c.axes(len(shape), 1)
    kept = [1 if axis in axes or axis - len(shape) in axes else size for axis, size in enumerate(shape)]
    x = c.input(kept if op == "Squeeze" else shape[len(axes) :])
    return c.with_list(op, x, 13, axes=axes)


@sweep("Expand Tile", 6)
def repeat(c: Case, op: str) -> str:
    shape = c.shape(1, 4)
    if op == "Tile":
        return c.node(op, c.input(shape, c.pick(ANY)), c.parameter(c.several(len(shape), 1, 2)))
    return c.node(op, c.input(c.narrowed(shape), c.pick(ANY)), c.parameter(c.narrowed(shape) or [1]))


@sweep("ConstantOfShape EyeLike", 3)
def constants(c: Case, op: str) -> str:
    x = c.input(c.several(2, 1, 4))
    if op == "EyeLike":
        return c.node(op, x, **c.maybe(k=c.between(-1, 1), dtype=TensorProto.INT32))
    return c.node(op, c.node("Shape", x), **c.maybe(value=numpy_helper.from_array(c.values([1], c.pick(ANY)))))


@sweep("Range", 6)
def number_range(c: Case, op: str) -> str:
    dtype = c.pick(NUMBERS)
    numbers = [c.between(-3, 3), c.between(-9, 9), c.pick([1, 2, -1, -3])]
    return c.node(op, *(c.parameter(number, dtype, 0.4) for number in numbers))


@sweep("OneHot", 4)
def one_hot(c: Case, op: str) -> str:
    shape = c.shape(1, 3)
    indices = c.input(shape, "int64", low=-5, high=5)
    return c.node(op, indices, c.constant(4), c.constant([2, 5], "float32"), **c.maybe(axis=c.axis(len(shape) + 1)))


@sweep("Transpose", 3)
def transpose(c: Case, op: str) -> str:
    shape = c.shape(2)
    return c.node(op, c.input(shape, c.pick(ANY)), **c.maybe(perm=c.rng.permutation(len(shape)).tolist()))


@sweep("Concat", 3)
def concat(c: Case, op: str) -> str:
    shape, dtype = c.shape(1), c.pick(ANY)
    return c.node(op, *(c.input(shape, dtype) for _ in range(c.between(1, 3))), axis=c.axis(len(shape)))


@sweep("Split", 9)
def split(c: Case, op: str) -> list[str]:
    c.since(op)
    shape, lengths = c.shape(1, 4), c.several(c.between(1, 3), 1, 3)
    axis = c.axis(len(shape))
    shape[axis] = sum(lengths)
    if c.chance():
        return c.with_list(op, c.input(shape), 13, len(lengths), split=lengths, axis=axis)
    attributes = {"num_outputs": len(lengths)} if c.opset >= 18 else {}
    return c.many(op, len(lengths), c.input(shape), axis=axis, **attributes)


@sweep("Slice", 18)
def slices(c: Case, op: str) -> str:
    shape = c.several(c.between(1, 4), 3, 5)
    x, axes = c.input(shape, c.pick(ANY)), c.axes(len(shape), 1)
    steps = [c.pick([1, 1, 2, -1, -2]) if c.since(op) >= 10 else 1 for _ in axes]
    starts = [c.pick([0, 1, -2, -9] if step > 0 else [-1, 2, HUGE]) for step in steps]
    ends = [c.pick([HUGE, -1, 3, 99] if step > 0 else [-HUGE, 0, -9]) for step in steps]
    if c.opset < 10:
        return c.node(op, x, starts=starts, ends=ends, axes=axes)
    return c.node(op, x, c.parameter(starts), c.parameter(ends), c.constant(axes), c.constant(steps))


@sweep("Pad", 24)
def pad(c: Case, op: str) -> str:
    shape = c.several(c.between(1, 4), 3, 4)
    mode = c.pick(["constant", "reflect", "edge", *(["wrap"] if c.since(op) >= 19 else [])])
    axes = c.axes(len(shape), 1) if c.opset >= 18 and c.chance() else None
    pads = c.several(2 * len(axes or shape), -1 if mode == "constant" and c.chance() else 0, 2)
    if c.opset < 11:
        return c.node(op, c.input(shape), pads=pads, mode=mode, **c.maybe(value=1.5))
    value = c.parameter(1.5, "float32") if c.chance() else ""
    return c.node(op, c.input(shape), c.parameter(pads), value, c.constant(axes) if axes else "", mode=mode)


@sweep("CenterCropPad", 3)
def center_crop_pad(c: Case, op: str) -> str:
    return c.node(op, c.input([5, 4, 3]), c.constant(c.several(2, 1, 8)), axes=[0, -2])


@sweep("DepthToSpace SpaceToDepth", 4)
def blocks(c: Case, op: str) -> str:
    attributes = c.maybe(mode="CRD") if op == "DepthToSpace" else {}
    return c.node(op, c.input([c.between(1, 2), c.pick([4, 12]), 2, 4]), blocksize=2, **attributes)


@sweep("ReverseSequence", 2)
def reverse_sequence(c: Case, op: str) -> str:
    attributes = {"batch_axis": 0, "time_axis": 1} if c.chance() else {}
    return c.node(op, c.input([3, 3, 2]), c.parameter(c.several(3, 1, 3)), **attributes)


@sweep("Trilu", 4)
def triangle(c: Case, op: str) -> str:
    k = c.parameter(c.between(-2, 2)) if c.chance() else ""
    return c.node(op, c.input(c.shape(2, 4), c.pick(ANY)), k, **c.maybe(upper=0))


@sweep("Gather", 9)
def gather(c: Case, op: str) -> str:
    shape = c.shape(1, 4)
    axis = c.axis(len(shape))
    indices = c.values(c.shape(0, 2), "int64", -shape[axis], shape[axis] - 1)
    return c.node(op, c.input(shape, c.pick(ANY)), c.parameter(indices, c.pick(["int32", "int64"]), 0.4), axis=axis)


@sweep("GatherElements ScatterElements Scatter", 6)
def by_elements(c: Case, op: str) -> str:
    c.opset = 10 if op == "Scatter" else 18
    shape = c.shape(1, 4)
    axis = c.axis(len(shape))
    part = [c.between(1, size) for size in shape]
    # The indices along the axis are distinct, because the order of repeated writes is not defined.
    order = np.argsort(c.rng.random(part), axis)
    indices = c.parameter(order - shape[axis] * c.values(part, "bool"), fed=0.6)
    if op == "GatherElements":
        return c.node(op, c.input(shape), indices, axis=axis)
    attributes = c.maybe(reduction=c.pick(["add", "mul", "max", "min"])) if op != "Scatter" else {}
    return c.node(op, c.input(shape), indices, c.input(part), axis=axis, **attributes)


@sweep("GatherND ScatterND", 6)
def by_coordinates(c: Case, op: str) -> str:
    shape = c.several(c.between(2, 4), 2, 4)
    batch = c.between(0, 1) if op == "GatherND" else 0
    sizes = shape[batch : c.between(batch + 1, len(shape))]
    rows = np.stack(np.unravel_index(c.rng.permutation(math.prod(sizes))[:2], sizes), -1) - c.pick([0, 1]) * np.array(
        sizes
    )
    indices = c.parameter(np.broadcast_to(rows, [*shape[:batch], *rows.shape]), fed=0.6)
    if op == "GatherND":
        return c.node(op, c.input(shape), indices, batch_dims=batch)
    updates = c.input([2, *shape[len(sizes) :]])
    return c.node(op, c.input(shape), indices, updates, **c.maybe(reduction=c.pick(["add", "mul", "max", "min"])))


@sweep("TensorScatter", 3)
def tensor_scatter(c: Case, op: str) -> str:
    c.since(op)
    starts = c.parameter(c.several(2, 0, 3), fed=0.7)
    return c.node(op, c.input([2, 2, 5, 3]), c.input([2, 2, 2, 3]), starts, **c.maybe(mode="circular"))


@sweep("NonZero Compress", 3)
def selection(c: Case, op: str) -> str:
    shape = c.several(c.between(1, 3), 2, 4)
    if op == "NonZero":
        return c.node(op, c.input(shape, c.pick(["bool", "int32"])))
    return c.node(op, c.input(shape), c.input([2], "bool"), **c.maybe(axis=c.axis(len(shape))))


@sweep("Unique", 4)
def unique(c: Case, op: str) -> list[str]:
    return c.many(
        op, 4, c.input([3, 4], c.pick(["int64", "float32"]), low=0, high=2), **c.maybe(sorted=c.between(0, 1))
    )
