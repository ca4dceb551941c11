"""Operators that rearrange, cut, join and pad tensors."""

from typing import Any

import numpy as np
import tensorflow as tf

from .case import ANY, INDICES, NUMBERS, Case, call, sweep


@sweep("Transpose", 30)
@sweep("Transpose.empty", 4)
def transpose(c: Case, op: str) -> Any:
    shape = c.shape(0, 7)
    return call(op, c.input(shape, c.pick(ANY)), c.parameter(c.rng.permutation(len(shape))))


@sweep("ConcatV2", 30)
@sweep("Concat", 6)
@sweep("ConcatV2.empty", 4)
def concat(c: Case, op: str) -> Any:
    shape, dtype = c.shape(1, 7), c.pick(ANY)
    axis, parts = c.axis(len(shape)), []
    for index in range(c.between(2, 4)):
        shape[axis] = c.between(0 if index and c.openness == "none" else 1, 3)
        parts.append(c.operand(shape, dtype) if index else c.input(shape, dtype))
    return call(op, axis, parts) if op == "Concat" else call(op, parts, c.parameter(axis, fed=0))


@sweep("Pack", 22)
@sweep("Pack.empty", 3)
def pack(c: Case, op: str) -> Any:
    shape, dtype = c.shape(), c.pick(ANY)
    parts = [c.input(shape, dtype), *(c.operand(shape, dtype) for _ in range(c.between(0, 3)))]
    return call(op, parts, axis=c.axis(len(shape) + 1))


@sweep("Unpack", 20)
def unpack(c: Case, op: str) -> Any:
    shape = c.shape(1)
    axis = c.axis(len(shape))
    return call(op, c.input(shape, c.pick(ANY)), num=shape[axis], axis=axis)


@sweep("Split", 22)
@sweep("Split.empty", 3)
def split(c: Case, op: str) -> Any:
    shape, count = c.shape(1, 5), c.between(1, 3)
    axis = c.axis(len(shape))
    shape[axis] *= count
    return call(op, c.parameter(axis, "int32", fed=0.2), c.input(shape, c.pick(ANY)), num_split=count)


@sweep("SplitV", 24)
def split_unevenly(c: Case, op: str) -> Any:
    shape, sizes = c.shape(1, 5), [c.between(1, 3), *c.several(c.between(0, 3), 0, 3)]
    axis = c.axis(len(shape))
    shape[axis] = sum(sizes)
    if c.chance():
        sizes[c.axis(len(sizes))] = -1
    x, where = c.input(shape, c.pick(ANY)), c.parameter(axis, "int32", fed=0.15)
    return call(op, x, c.parameter(sizes), where, num_split=len(sizes))


@sweep("Slice", 32)
def cut(c: Case, op: str) -> Any:
    shape, index = c.shape(1, 7), c.pick(INDICES)
    begin = [c.between(0, size - 1) for size in shape]
    sizes = [c.pick([-1, c.between(1, size - start)]) for size, start in zip(shape, begin, strict=True)]
    return call(op, c.input(shape, c.pick([*ANY, "string"])), c.parameter(begin, index), c.parameter(sizes, index))


@sweep("StridedSlice", 110)
def strided_slice(c: Case, op: str) -> Any:
    shape, index = [size + 1 for size in c.shape(1, 5)] if c.chance(0.9) else c.shape(6, 7), c.pick(INDICES)
    kinds = [c.pick(["range"] * 3 + ["shrink_axis"]) for _ in range(c.between(1, len(shape)))]
    for kind in ["new_axis", "new_axis", "ellipsis"]:
        if c.chance(0.25):
            kinds.insert(c.between(0, len(kinds)), kind)
    masks = {f"{name}_mask": 0 for name in ["begin", "end", "ellipsis", "new_axis", "shrink_axis"]}
    rows = []
    for position, kind in enumerate(kinds):
        for name in [name for name in ["begin", "end"] if c.chance(0.35)] + [kind] * (kind != "range"):
            masks[f"{name}_mask"] |= 1 << position
        if kind == "shrink_axis":
            start = c.between(-2, 1)
            rows.append([start, c.pick([start + 1, 0]), 1])
        else:
            ends, stride = [c.pick([0, 0, 1, -9, -2]), c.pick([2, 3, -1, 9, 2**31 - 1])], c.pick([1, 1, 1, 2, -1, -2])
            rows.append([*(ends if stride > 0 else ends[::-1]), stride])
    fed = c.pick([0, 0, 0.7])
    bounds = [c.parameter(column, index, fed) for column in np.transpose(rows)]
    return call(op, c.input(shape, c.pick([*ANY, "string"])), *bounds, **masks)


@sweep("Tile", 22)
@sweep("Tile.empty", 3)
def tile(c: Case, op: str) -> Any:
    shape = c.shape(0, 5)
    return call(op, c.input(shape, c.pick([*ANY, "string"])), c.parameter(c.several(len(shape), 1, 2)))


@sweep("Pad PadV2 MirrorPad", 26)
@sweep("Pad.empty PadV2.empty", 4)
def pad(c: Case, op: str) -> Any:
    shape, dtype, mode = c.shape(1), c.pick(ANY), c.pick(["REFLECT", "SYMMETRIC"])
    limits = [min(2, size - (mode == "REFLECT")) if op == "MirrorPad" else 1 for size in shape]
    operands = [c.input(shape, dtype), c.parameter([c.several(2, 0, c.pick([0, n, n])) for n in limits])]
    operands += [c.operand([], dtype)] if op == "PadV2" else []
    return call(op, *operands, **({"mode": mode} if op == "MirrorPad" else {}))


@sweep("ReverseV2", 26)
@sweep("ReverseV2.empty", 3)
def reverse(c: Case, op: str) -> Any:
    shape = c.shape(1)
    return call(op, c.input(shape, c.pick(ANY)), c.parameter(c.axes(len(shape)), fed=0.2))


@sweep("Reverse", 3)
def reverse_by_mask(c: Case, op: str) -> Any:
    shape = c.shape(1)
    return call(op, c.input(shape), c.values([len(shape)], "bool"))


@sweep("ReverseSequence", 16)
def reverse_sequence(c: Case, op: str) -> Any:
    shape = c.shape(2, 5)
    batch, time = (int(axis) for axis in c.rng.permutation(len(shape))[:2])
    lengths = c.parameter(c.several(shape[batch], 0, shape[time]), fed=0.5)
    return call(op, c.input(shape, c.pick(ANY)), lengths, seq_dim=time, batch_dim=batch)


@sweep("Roll", 28)
def roll(c: Case, op: str) -> Any:
    shape = c.shape(1, 5)
    axes = [c.axis(len(shape)) for _ in range(c.between(1, 3))]
    shifts = c.several(len(axes), -7, 7)
    count: Any = c.pick([0, slice(None), slice(None)])
    return call(op, c.input(shape, c.pick(ANY)), c.parameter(shifts[count]), c.parameter(axes[count], fed=0.15))


@sweep("SpaceToBatchND BatchToSpaceND", 26)
def space_and_batch(c: Case, op: str) -> Any:
    block, rest = c.several(c.pick([1, 2, 2, 2, 3]), 1, 3), c.several(c.pick([0, 1, 1, 1, 2]), 1, 2)
    cells, edges = c.several(len(block), 2, 3), [c.several(2, 0, size // 2) for size in block]
    shape = [int(np.prod(block)), *cells]
    if op == "SpaceToBatchND":
        shape = [c.between(1, 2), *(n * size - sum(edge) for n, size, edge in zip(cells, block, edges, strict=True))]
    x = c.input(shape + rest, c.pick(NUMBERS))
    return call(op, x, c.parameter(block, fed=0.2), c.parameter(edges, fed=0.2))


@sweep("SpaceToBatch BatchToSpace", 3)
def square_space_and_batch(c: Case, op: str) -> Any:
    return call(op, c.input([4, 3, 2, 2]), c.parameter([[1, 0], [1, 1]]), block_size=2)


@sweep("SpaceToDepth DepthToSpace", 16)
def space_and_depth(c: Case, op: str) -> Any:
    block, (batch, height, width, depth), dtype = c.between(2, 3), c.several(4, 1, 2), c.pick(ANY)
    shape = [batch, height * block, width * block, depth]
    if op == "DepthToSpace":
        shape = [batch, height, width, depth * block * block]
    if c.chance(0.7):
        return call(op, c.input(shape, dtype), block_size=block)
    x = c.input([shape[axis] for axis in (0, 3, 1, 2)], dtype)
    c.twin = tf.transpose(call(op, tf.transpose(x, [0, 2, 3, 1]), block_size=block), [0, 3, 1, 2])
    return call(op, x, block_size=block, data_format="NCHW")


@sweep("StridedSlice.masks", 40)
def slice_with_any_masks(c: Case, op: str) -> Any:
    """Masks with bits beyond the bounds, and ranges that may be empty."""
    shape = c.several(c.between(1, 4), 2, 4)
    count, fed = c.between(1, len(shape)), c.pick([0, 1])
    strides = [c.pick([1, 1, 1, 2, -1]) for _ in range(count)]
    bounds = [c.parameter(bound, "int32", fed) for bound in (c.several(count, -2, 1), c.several(count, -4, 5), strides)]
    masks = {f"{name}_mask": c.pick([0, 0, -1, c.between(1, 15)]) for name in ["begin", "end", "shrink_axis"]}
    return call(op, c.input(shape, c.pick([*ANY, "string", "complex64"])), *bounds, **masks)


@sweep("Slice.nothing", 6)
def cut_nothing(c: Case, op: str) -> Any:
    return call(op, c.input([3, 2, 4]), c.parameter([1, 2, 0], "int32"), c.parameter([c.pick([0, 1]), -1, 2], "int32"))


@sweep("Transpose.negative", 4)
def transpose_from_the_end(c: Case, op: str) -> Any:
    shape = c.shape(2, 4)
    return call(op, c.input(shape), c.parameter(c.rng.permutation(len(shape)) - len(shape), fed=0.5))


@sweep("Transpose.complex ConcatV2.complex Pack.complex GatherV2.complex Pad.complex Tile.complex", 1)
def move_complex(c: Case, op: str) -> Any:
    z = c.input([2, 3], "complex64")
    operands = {"Transpose": [z, [1, 0]], "ConcatV2": [[z, z], 1], "Pack": [[z, z]], "GatherV2": [z, [1, 1, 0], 1]}
    return call(op, *(operands | {"Pad": [z, [[0, 1], [2, 0]]], "Tile": [z, [2, 1]]})[op])


@sweep("ConjugateTranspose", 3)
def conjugate_transpose(c: Case, op: str) -> Any:
    return call(op, c.input([2, 3, 2], c.pick(["float32", "complex64"])), [2, 0, 1])


@sweep("TensorStridedSliceUpdate", 6)
def update_slice(c: Case, op: str) -> Any:
    dtype, stride = c.pick(NUMBERS), c.pick([2, -2])
    bounds = [[1, 0], [2, 0], [1, stride]]
    masks = {"begin_mask": 2, "end_mask": 2, "shrink_axis_mask": 1}
    return call(op, c.input([3, 4, 2], dtype), *bounds, c.operand(c.pick([[2, 2], [2], []]), dtype), **masks)
