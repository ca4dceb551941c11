"""Gradients, optimizers, and the updates of a part of a variable."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from .case import INDICES, Case, call, sweep
from .layers import Layout, check_volume, draw_padding, spread


def gradient(c: Case, shape: list[int], forward: Callable[[tf.Tensor], tf.Tensor]) -> Any:
    """The gradient of `forward` with respect to an input of this shape."""
    x = c.input(shape)
    result_shape = forward(tf.zeros(shape)).shape.as_list()
    if None in result_shape or 0 in result_shape:
        raise ValueError("the result has no usable shape")
    return tf.gradients(forward(x), x, c.input(result_shape))


@sweep("Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter", 24)
def filter_gradient(c: Case, op: str) -> Any:
    kernel, depth, padding = c.several(2, 1, 3), c.between(1, 3), draw_padding(c, True)
    strides = [c.between(1, 2)] * 2 if "Depthwise" in op else c.several(2, 1, 3)
    dilations = c.several(2, 1, 2) if c.chance(0.3) else [1, 1]
    shape = [c.between(1, 2), *((k - 1) * d + c.between(1, 4) for k, d in zip(kernel, dilations, strict=True)), depth]
    last, layout = Layout(2, False), Layout(2, c.chance(0.3))
    weights = tf.zeros([*kernel, depth, c.between(1, 3)])

    def forward(x: tf.Tensor) -> tf.Tensor:
        name = op.removesuffix("BackpropFilter")
        return call(name, x, spread(weights, dilations), strides=last.window(strides), **last.padding(padding))

    x, dy = c.input(shape, fixed=[3]), c.input(forward(tf.zeros(shape)).shape, fixed=[3])
    c.twin = tf.gradients(forward(x), weights, dy)
    window = {"strides": layout.window(strides), "dilations": layout.window(dilations)} | layout.padding(padding)
    x, dy = (tf.transpose(image, layout.order) for image in (x, dy))
    return call(op, x, weights.shape, dy, data_format=layout.name, **window)


@sweep("AvgPoolGrad AvgPool3DGrad MaxPoolGradV2", 12)
def pool_gradient(c: Case, op: str) -> Any:
    spatial = 3 if "3D" in op else 2
    kernel, strides, padding = c.several(spatial, 1, 3), c.several(spatial, 1, 3), draw_padding(c, False)
    shape = [c.between(1, 2), *(size + c.between(0, 3) for size in kernel), c.between(1, 3)]
    check_volume(shape[1:-1], kernel, strides, padding)
    ksize, strides = [1, *kernel, 1], [1, *strides, 1]
    if op == "MaxPoolGradV2":
        return gradient(c, shape, lambda x: call("MaxPoolV2", x, ksize, strides, padding=padding))
    return gradient(c, shape, lambda x: call(op.removesuffix("Grad"), x, ksize=ksize, strides=strides, padding=padding))


@sweep("ResizeBilinearGrad ResizeNearestNeighborGrad ResizeBicubicGrad", 12)
def resize_gradient(c: Case, op: str) -> Any:
    if "Bicubic" in op:
        c.openness = c.pick(["none", "batch"])
    size, options = c.several(2, 1, 7), c.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    return gradient(c, c.several(4, 1, 4), lambda x: call(op.removesuffix("Grad"), x, size, **options))


@sweep("FusedBatchNormGrad FusedBatchNormGradV3", 10)
def batch_norm_gradient(c: Case, op: str) -> Any:
    layout, training = Layout(2, c.chance(0.3)), c.chance()
    shape = c.several(4, 2, 3)
    x, dy = (c.input(layout.arrange(shape)) for _ in range(2))
    gamma, beta, mean, variance = (c.weights(shape[-1:], low=0.5) for _ in range(4))
    options = {"is_training": training, "data_format": layout.name, "epsilon": 0.01}
    y = call(op.replace("Grad", ""), x, gamma, beta, mean, variance, **options)[0]
    return tf.gradients(y, [x, gamma, beta], dy)


@sweep("SoftsignGrad ReciprocalGrad", 2)
def elementwise_gradient(c: Case, op: str) -> Any:
    shape = c.shape()
    return call(op, c.input(shape), c.input(shape))


def subscript(c: Case, shape: list[int]) -> tuple[Any, ...]:
    items: list[Any] = []
    for size in shape[: c.between(1, len(shape))]:
        start = c.between(0, size - 1)
        ranges = [slice(start, None), slice(None, start + 1), slice(None, None, 2), slice(start, None, -1)]
        items += [None] * c.chance(0.1) + [c.pick([start, start - size, slice(None), *ranges])]
    return (*items, ...) if c.chance(0.2) else tuple(items)


@sweep("StridedSliceGrad", 40)
def slice_gradient(c: Case, op: str) -> Any:
    shape = c.shape(1, 4)
    items = subscript(c, shape)
    return gradient(c, shape, lambda x: x[items])


@sweep("MirrorPadGrad", 8)
def mirror_gradient(c: Case, op: str) -> Any:
    shape, mode = c.shape(1, 4), c.pick(["REFLECT", "SYMMETRIC"])
    paddings = [c.several(2, 0, size - 1) for size in shape]
    return gradient(c, shape, lambda x: tf.pad(x, paddings, mode))


@sweep("SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad", 4)
@sweep("SparseSegmentSumGradV2 SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2", 4)
def bag_gradient(c: Case, op: str) -> Any:
    count = c.between(1, 6)
    ids = np.sort(c.values([count], "int32", 0, 3))
    return call(op, c.input([ids[-1] + 1, 3]), c.input([count], c.pick(INDICES), low=0), c.feed(ids), 6)


class Variables:
    """Variables of either generation, which get their values in the run that updates them."""

    def __init__(self, resources: bool) -> None:
        self.resources = resources
        self.handles: list[tf.Tensor] = []
        self.assignments: list[Any] = []

    def add(self, value: tf.Tensor, shape: list[int]) -> tf.Tensor:
        options = {"dtype": value.dtype, "shape": shape, "shared_name": f"v{len(self.handles)}"}
        handle = call("VarHandleOp" if self.resources else "VariableV2", **options)
        self.handles.append(handle)
        self.assignments.append(call("AssignVariableOp" if self.resources else "Assign", handle, value))
        return handle

    def after(self, update: Callable[[], Any], dtype: str = "float32") -> list[tf.Tensor]:
        with tf.control_dependencies(self.assignments):
            updated = update()
        with tf.control_dependencies([updated]):
            if self.resources:
                return [call("ReadVariableOp", handle, dtype=dtype) for handle in self.handles]
            return [tf.identity(handle) for handle in self.handles]


@sweep("ResourceStridedSliceAssign StridedSliceAssign", 14)
def assign_slice(c: Case, op: str) -> Any:
    shape, dtype = c.shape(1, 4), c.pick(["float32", "float32", "int32"])
    variables = Variables(op.startswith("Resource"))
    handle = variables.add(c.input(shape, dtype), shape)
    part = tf.zeros(shape)[subscript(c, shape)]
    masks = {name: part.op.get_attr(name) for name in part.op.node_def.attr if name.endswith("_mask")}
    value = c.input(part.shape.as_list(), dtype)
    return variables.after(lambda: call(op, handle, *part.op.inputs[1:], value, **masks), dtype)


SCATTERS = ["Update", "Add", "Sub", "Mul", "Div", "Max", "Min"]


@sweep(" ".join(f"{prefix}Scatter{kind}" for prefix in ("Resource", "") for kind in SCATTERS), 6)
def scatter_rows(c: Case, op: str) -> Any:
    shape, dtype = [5, *c.shape(0, 2)], c.pick(["float32", "float32", "int32"])
    variables = Variables(op.startswith("Resource"))
    handle = variables.add(c.input(shape, dtype, low=-40, high=40), shape)
    index_shape = c.shape(0, 2)
    rows = c.input(index_shape, c.pick(INDICES), low=0)
    updates = c.input(c.pick([[], index_shape + shape[1:], index_shape + shape[1:]]), dtype, low=1, high=2)
    return variables.after(lambda: call(op, handle, rows, updates), dtype)


@sweep(" ".join(f"ResourceScatterNd{kind}" for kind in SCATTERS if kind not in ("Mul", "Div")), 4)
def scatter_elements(c: Case, op: str) -> Any:
    variables, depth = Variables(True), c.between(1, 2)
    handle = variables.add(c.input([3, 3, 2]), [3, 3, 2])
    indices = c.input([4, depth], c.pick(INDICES), fixed=[1], low=0, high=2)
    updates = c.input([4, 3, 2] if depth == 1 else [4, 2])
    return variables.after(lambda: call(op, handle, indices, updates))


OPTIMIZERS = "GradientDescent ProximalGradientDescent Momentum KerasMomentum Adagrad AdagradV2 ProximalAdagrad"
OPTIMIZERS += " Adadelta RMSProp CenteredRMSProp Adam AdamWithAmsgrad AdaMax Ftrl FtrlV2"
FORMS = ["ResourceApply", "Apply", "ResourceSparseApply", "SparseApply"]
UPDATES = [form + name for name in OPTIMIZERS.split() for form in FORMS if op_def_registry.get(form + name)]


@sweep(" ".join(UPDATES), 4)
def optimizer(c: Case, op: str) -> Any:
    definition, variables = op_def_registry.get(op), Variables(op.startswith("Resource"))
    shape, is_sparse = [5, *c.shape(0, 2)], "Sparse" in op
    operands: list[Any] = []
    for argument in definition.input_arg:
        if argument.is_ref or argument.type == tf.resource.as_datatype_enum:
            # Sums of squares are positive, and greater than the square of the mean gradient.
            is_signed = argument.name in ("var", "m", "mg", "mom", "linear")
            low = -1 if is_signed else 2
            operands.append(variables.add(c.input(shape, fixed=range(len(shape)), low=low, high=low + 2), shape))
        elif argument.name in ("grad", "delta"):
            operands.append(c.input([3, *shape[1:]] if is_sparse else shape))
        elif argument.name == "indices":
            rows = c.rng.permutation(5)[:3].astype(c.pick(INDICES))
            operands.append(tf.unique(c.feed(rows[[0, 1, 0, 2]]))[0] if c.chance() else rows)
        elif argument.name == "lr_power":
            operands.append(c.parameter(c.pick([-0.5, -0.25]), "float32"))
        else:
            operands.append(c.parameter(c.between(1, 9) / 10, "float32"))
    flags = {attribute.name: c.chance() for attribute in definition.attr if attribute.type == "bool"}
    return variables.after(lambda: call(op, *operands, **flags))
