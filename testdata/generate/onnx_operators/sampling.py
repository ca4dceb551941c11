"""Resizing, sampling, boxes and signals."""

from typing import Any

import numpy as np

from .case import Case, sweep

MAPPINGS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@sweep("Resize", 72)
@sweep("Upsample", 4)
def resize(c: Case, op: str) -> str:
    opset, rank = c.since(op), c.pick([1, 2, 2, 2, 3])
    shape = [c.between(1, 2), 2, *c.several(rank, 2, 7 - rank)]
    choices = [2.0, 3.0, 1.5] + ([0.5, 0.75, 1.0] if op == "Resize" else [])
    scales = [1.0, 1.0] + [c.pick(choices) for _ in range(rank)]
    attributes: dict[str, Any] = {"mode": c.pick(["nearest", "linear"])}
    if opset < 9:
        return c.node(op, c.input(shape), scales=scales, **attributes)
    if opset < 11:
        return c.node(op, c.input(shape), c.constant(scales, "float32"), **attributes)
    if c.chance(0.2):
        attributes |= {"mode": "cubic"} | c.maybe(cubic_coeff_a=-0.5, exclude_outside=1)
    if opset >= 18 and attributes["mode"] != "nearest" and c.chance(0.3):
        attributes["antialias"] = 1
    attributes |= c.maybe(coordinate_transformation_mode=c.pick(MAPPINGS))
    attributes |= c.maybe(nearest_mode=c.pick(["floor", "floor", "ceil", "round_prefer_ceil"]))
    x = c.input(shape, fixed=range(2, rank + 2) if "antialias" in attributes else ())
    nothing = c.constant([], "float32") if opset < 13 else ""
    if c.chance():
        return c.node(op, x, nothing, c.constant(scales, "float32"), **attributes)
    leading = c.node("Slice", c.node("Shape", x), c.constant([0]), c.constant([2]))
    sizes = c.node("Concat", leading, c.constant(c.several(rank, 2, 9)), axis=0)
    return c.node(op, x, nothing, nothing, sizes, **attributes)


@sweep("GridSample", 24)
def grid_sample(c: Case, op: str) -> str:
    is_old = c.since(op) < 20
    mode = c.pick(["bilinear", "nearest", "bicubic"] if is_old else ["linear", "nearest", "cubic"])
    rank = 3 if not is_old and mode != "cubic" and c.chance(0.3) else 2
    attributes = c.maybe(padding_mode=c.pick(["border", "reflection"]), align_corners=c.between(0, 1))
    grid = c.values([2, *c.several(rank, 2, 3), rank], low=-1.75, high=1.75) + np.float32(1 / 256)
    return c.node(op, c.input([2, 2, *c.several(rank, 2, 4)]), c.feed(grid), mode=mode, **attributes)


@sweep("AffineGrid", 3)
def affine_grid(c: Case, op: str) -> str:
    c.since(op)
    rank = c.between(2, 3)
    size = c.parameter([2, 1, *c.several(rank, 2, 4)])
    return c.node(op, c.input([2, rank, rank + 1]), size, **c.maybe(align_corners=c.between(0, 1)))


def boxes(c: Case, shape: list[int]) -> np.ndarray:
    corners = c.values([*shape, 2], low=-1, high=5)
    return np.concatenate([corners, corners + c.values([*shape, 2], low=0.5, high=6)], -1)


@sweep("RoiAlign", 9)
def roi_align(c: Case, op: str) -> str:
    attributes = c.maybe(output_height=2, output_width=3, sampling_ratio=c.between(0, 2), spatial_scale=0.75)
    attributes |= c.maybe(mode=c.pick(["avg", "avg", "max"]))
    attributes |= c.maybe(coordinate_transformation_mode="output_half_pixel") if c.since(op) >= 16 else {}
    images = c.input([3], "int64", low=0, high=1)
    return c.node(op, c.input([2, 2, 7, 6]), c.feed(boxes(c, [3])), images, **attributes)


@sweep("NonMaxSuppression", 9)
def non_max_suppression(c: Case, op: str) -> str:
    images, classes = c.several(2, 1, 2)
    scores = c.input([images, classes, 12], fixed=[0, 1], low=0, high=1)
    limit = c.constant([c.pick([3, 2**63 - 1])])
    thresholds = [c.parameter([0.25], "float32"), c.constant([0.375], "float32") if c.chance() else ""]
    return c.node(op, c.feed(boxes(c, [images, 12])), scores, limit, *thresholds, **c.maybe(center_point_box=1))


@sweep("Col2Im", 4)
def columns_to_image(c: Case, op: str) -> str:
    sizes, block = np.array([5, 4]), np.array([2, 3])
    stride, pad = c.between(1, 2), c.between(0, 1)
    places = int(np.prod((sizes + 2 * pad - block) // stride + 1))
    x = c.input([2, 12, places])
    return c.node(op, x, c.constant(sizes), c.constant(block), strides=[stride] * 2, pads=[pad] * 4)


@sweep("DFT", 9)
def dft(c: Case, op: str) -> str:
    parts, axis = c.between(1, 2), c.between(1, 2)
    x = c.input([2, c.pick([4, 5]), c.pick([6, 8]), parts], fixed=[1, 2, 3])
    length = c.constant(c.pick([4, 7, 16])) if c.chance(0.3) else ""
    attributes = c.maybe(onesided=1) if parts == 1 else c.maybe(inverse=1)
    if c.since(op) < 20:
        return c.node(op, x, length, axis=axis, **attributes)
    return c.node(op, x, length, c.constant(axis), **attributes)


@sweep("STFT", 6)
def stft(c: Case, op: str) -> str:
    length = c.pick([8, 10])
    window = c.weights([length]) if c.chance() else ""
    signal = c.input([2, 30, 1], fixed=[2])
    return c.node(op, signal, c.constant(c.between(2, 5)), window, c.constant(length), **c.maybe(onesided=0))


@sweep("HannWindow HammingWindow BlackmanWindow", 2)
def window_function(c: Case, op: str) -> str:
    return c.node(op, c.parameter(c.between(4, 9), fed=0.5), **c.maybe(periodic=0))
