"""Resizing, cropping and box suppression."""

from typing import Any

import numpy as np
import tensorflow as tf

from .case import Case, call, sweep

PIXELS = ["float32"] * 5 + ["uint8", "int32", "int8"]


def image(c: Case, **options: Any) -> Any:
    return c.input([c.between(1, 2), *c.several(2, 1, 6), c.between(1, 3)], c.pick(PIXELS), high=99, **options)


@sweep("ResizeBilinear ResizeNearestNeighbor", 40)
@sweep("ResizeBicubic", 8)
def resize(c: Case, op: str) -> Any:
    convention = c.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    static = op == "ResizeBicubic"
    size = c.parameter(c.several(2, 1, 9), "int32", fed=0 if static else 0.3)
    return call(op, image(c, fixed=[1, 2] if static else []), size, **convention)


@sweep("ResizeArea", 4)
def resize_area(c: Case, op: str) -> Any:
    return call(op, image(c, fixed=[1, 2]), c.several(2, 1, 7), align_corners=c.chance(0.3))


@sweep("CropAndResize", 28)
def crop_and_resize(c: Case, op: str) -> Any:
    count, x = c.between(1, 4), image(c)
    boxes = c.feed(c.values([count, 4], low=-0.2, high=1.2) + np.float32(0.001), fixed=[1])
    batch = c.parameter(c.several(count, 0, len(c.feeds[x]) - 1), "int32", fed=0.5)
    options = {"method": c.pick(["bilinear", "bilinear", "nearest"]), "extrapolation_value": c.pick([0.0, -7.0])}
    return call(op, x, boxes, batch, c.parameter(c.several(2, 1, 4), "int32", fed=0.15), **options)


@sweep("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5", 12)
@sweep("NonMaxSuppression", 3)
def suppression(c: Case, op: str) -> Any:
    count, version = c.between(1, 12), int(op[-1]) if op[-1].isdigit() else 1
    corners = c.rng.random([count, 2], np.float32)
    boxes = np.concatenate([corners, corners + c.values([count, 2], low=0.3, high=1)], 1)
    scores = (c.rng.permutation(count) / count - c.pick([0, 0.3])).astype(np.float32)
    operands = [c.feed(boxes[:, c.pick([[0, 1, 2, 3], [2, 1, 0, 3]])], fixed=[1]), c.feed(scores)]
    operands.append(c.parameter(c.between(1, 14), "int32"))
    if version == 1:
        return call(op, *operands, iou_threshold=0.3)
    thresholds = [c.pick([0.1, 0.3, 0.5]), c.pick([-np.inf, 0.05, 0.31]), c.pick([0, 0.5])]
    operands += [c.parameter(value, "float32") for value in thresholds[: {2: 1, 5: 3}.get(version, 2)]]
    return call(op, *operands, **({"pad_to_max_output_size": c.chance()} if version > 3 else {}))


@sweep("AdjustContrastv2", 3)
def contrast(c: Case, op: str) -> Any:
    return call(op, c.input(c.shape(3, 5)), c.operand([]))


@sweep("RGBToHSV HSVToRGB", 8)
def colour_spaces(c: Case, op: str) -> Any:
    # Few levels, so that grey, black and ties between the colours occur.
    levels = c.pick([2, 4, 255])
    return call(op, c.feed((c.rng.integers(0, levels + 1, [*c.shape(1, 3), 3]) / levels).astype(np.float32)))


@sweep("CombinedNonMaxSuppression", 20)
def suppression_by_class(c: Case, op: str) -> Any:
    return combined_suppression(c, op, fixed=[0, 2])


def combined_suppression(c: Case, op: str, fixed: list[int]) -> Any:
    images, count, classes = c.between(1, 2), c.between(1, 9), c.between(1, 3)
    corners = c.rng.random([images, count, c.pick([1, classes]), 2], np.float32)
    boxes = np.concatenate([corners, corners + c.values(corners.shape, low=0.3, high=1)], 3)
    scores = (c.rng.permutation(images * count * classes) / 50).astype(np.float32).reshape(images, count, classes)
    operands = [c.feed(boxes, [*fixed, 3]), c.feed(scores, fixed)]
    operands += [c.parameter(c.between(1, 10), "int32", fed=0.15) for _ in range(2)]
    operands += [c.parameter(c.pick(values), "float32") for values in ([0.1, 0.3, 0.5], [-np.inf, 0.05, 0.21])]
    return call(op, *operands, pad_per_class=c.chance(), clip_boxes=c.chance())


@sweep("CombinedNonMaxSuppression.batch", 12)
def suppression_of_any_batch(c: Case, op: str) -> Any:
    c.openness = c.pick(["batch", "all"])
    return combined_suppression(c, op, fixed=[2])


@sweep("ScaleAndTranslate", 40)
def scale_and_translate(c: Case, op: str) -> Any:
    x = c.input([c.between(1, 2), *c.several(2, 1, 12), c.between(1, 3)], c.pick(["float32", "float32", "uint8"]))
    size, antialias = c.parameter(c.several(2, 1, 9), "int32", fed=0.15), c.chance(0.7)
    if c.chance():
        method = c.pick(["bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"])
        return tf.image.resize(x, size, method, antialias=antialias or method.startswith("bi"))
    scale, shift = (c.parameter(c.values([2], low=low, high=2), "float32") for low in (0.25, -2))
    kernel = c.pick(["box", "triangle", "lanczos1", "lanczos3", "keyscubic", "gaussian"])
    return call(op, x, size, scale, shift, kernel_type=kernel, antialias=antialias)
