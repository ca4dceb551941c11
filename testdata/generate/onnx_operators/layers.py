"""Convolutions, pools, matrix products, normalizations and recurrent layers."""

from typing import Any

from .case import MICROSOFT, Case, sweep


def window(c: Case, kernel: list[int], dilates: bool) -> dict[str, Any]:
    rank = len(kernel)
    attributes = c.maybe(strides=c.several(rank, 1, 3))
    if c.chance(0.25):
        return attributes | {"auto_pad": c.pick(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilates and c.chance(0.3):
        attributes["dilations"] = c.several(rank, 1, 2)
    pads = [size // 2 for size in kernel * 2] if c.chance() else [c.between(0, size - 1) for size in kernel * 2]
    return attributes | c.maybe(pads=pads)


def image(c: Case, channels: int, rank: int, attributes: dict[str, Any]) -> str:
    """Where the amounts of automatic padding depend on the sizes, those are static."""
    needs_sizes = attributes.get("auto_pad", "").startswith("SAME") or "output_shape" in attributes
    shape = [c.between(1, 2), channels, *c.several(rank, 5, 9 - rank)]
    return c.input(shape, fixed=range(2, rank + 2) if needs_sizes else ())


@sweep("Conv ConvTranspose", 36)
@sweep("FusedConv", 6, MICROSOFT)
def convolution(c: Case, op: str) -> str:
    c.since("Conv")
    rank, groups, inputs, outputs = c.pick([1, 2, 2, 3]), c.pick([1, 1, 2, 3]), c.between(1, 2), c.between(1, 2)
    kernel = c.several(rank, 1, 3)
    attributes: dict[str, Any] = window(c, kernel, dilates=True) | c.maybe(kernel_shape=kernel) | {"group": groups}
    shape = [groups * outputs, inputs, *kernel]
    if op == "ConvTranspose":
        shape = [groups * inputs, outputs, *kernel]
        attributes |= c.maybe(output_padding=[c.between(0, step - 1) for step in attributes.get("strides", [1] * rank)])
    if "Fused" in op:
        name, parameters = c.pick([("Relu", []), ("LeakyRelu", [0.25]), ("Clip", [0.0, 6.0]), ("Tanh", [])])
        attributes |= {"activation": name} | ({"activation_params": parameters} if parameters else {})
    bias = c.weights([groups * outputs]) if c.chance() else ""
    return c.node(op, image(c, groups * inputs, rank, attributes), c.weights(shape), bias, **attributes)


@sweep("MaxPool AveragePool", 36)
@sweep("LpPool", 6)
def pool(c: Case, op: str) -> list[str]:
    opset, rank = c.since(op), c.pick([1, 2, 2, 3])
    kernel = c.several(rank, 1, 3)
    attributes = window(c, kernel, dilates=opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[op])
    if "auto_pad" in attributes:
        # ONNX Runtime pads by a negative amount where the stride exceeds the kernel.
        attributes["strides"] = [c.between(1, size) for size in kernel]
    elif opset >= (18 if op == "LpPool" else 10):
        attributes |= c.maybe(ceil_mode=1)
    if op == "AveragePool" and not {"dilations", "ceil_mode"} <= set(attributes):
        attributes |= c.maybe(count_include_pad=c.between(0, 1))
    count = 2 if op == "MaxPool" and opset >= 8 and c.chance(0.25) else 1
    return c.many(op, count, image(c, c.between(1, 3), rank, attributes), kernel_shape=kernel, **attributes)


@sweep("GlobalAveragePool GlobalMaxPool GlobalLpPool", 3)
def global_pool(c: Case, op: str) -> str:
    return c.node(op, c.input(c.shape(3, 5)))


@sweep("MaxUnpool", 2)
def max_unpool(c: Case, op: str) -> str:
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2]}
    return c.node(op, *c.many("MaxPool", 2, c.input([2, 2, 4, 6]), **attributes), **attributes)


@sweep("MatMul", 12)
@sweep("FusedMatMul", 6, MICROSOFT)
def matmul(c: Case, op: str) -> str:
    batch, (rows, inner, columns) = c.shape(0, 3), c.several(3, 1, 4)
    left, right = [*c.narrowed(batch), rows, inner], [*c.narrowed(batch), inner, columns]
    attributes = c.maybe(alpha=0.5, transA=1, transB=1) if "Fused" in op else {}
    for shape, flag in ((left, "transA"), (right, "transB")):
        if flag in attributes:
            shape[-2:] = shape[:-3:-1]
        elif c.chance(0.15):
            shape[:] = [inner]
    return c.node(op, c.input(left), c.input(right) if c.chance() else c.weights(right), **attributes)


@sweep("Gemm", 9)
@sweep("FusedGemm", 3, MICROSOFT)
def gemm(c: Case, op: str) -> str:
    c.since("Gemm")
    rows, inner, columns = c.several(3, 1, 4)
    attributes = c.maybe(alpha=0.5, beta=2.0, transA=c.between(0, 1), transB=c.between(0, 1))
    attributes |= {"activation": "LeakyRelu", "activation_alpha": 0.25} if "Fused" in op else {}
    left = [inner, rows] if attributes.get("transA") else [rows, inner]
    right = [columns, inner] if attributes.get("transB") else [inner, columns]
    bias = c.weights(c.narrowed([rows, columns])) if c.chance(0.8) else ""
    return c.node(op, c.input(left), c.weights(right), bias, **attributes)


@sweep("Einsum", 12)
def einsum(c: Case, op: str) -> str:
    equations = ["ij,jk", "bij,bjk->bik", "ji", "ii->i", "ij,jk,kl->il", "bi,ij,bj->b", "...ij, ...jk -> ...ik", "i,j"]
    equation = c.pick(equations)
    sizes = {letter: c.between(2, 4) for letter in "bijkl"}
    terms = equation.partition("->")[0].replace("...", "b").replace(" ", "").split(",")
    return c.node(op, *(c.input([sizes[letter] for letter in term]) for term in terms), equation=equation)


@sweep("BatchNormalization InstanceNormalization GroupNormalization", 4)
def channel_normalization(c: Case, op: str) -> str:
    c.since(op, 21 if op == "GroupNormalization" else 7)
    x = c.input([c.between(1, 2), 4, *c.several(c.between(op != "BatchNormalization", 3), 2, 4)])
    operands = [c.weights([4]), c.weights([4])]
    operands += [c.weights([4]), c.weights([4], 0.5, 2)] if op == "BatchNormalization" else []
    attributes = c.maybe(epsilon=0.25) | ({"num_groups": c.pick([1, 2, 4])} if op == "GroupNormalization" else {})
    return c.node(op, x, *operands, **attributes)


@sweep("LayerNormalization RMSNormalization", 5)
def layer_normalization(c: Case, op: str) -> list[str]:
    c.since(op)
    shape = c.several(c.between(1, 4), 2, 4)
    axis = c.axis(len(shape))
    bias = c.weights(shape[axis:]) if op == "LayerNormalization" and c.chance() else ""
    return c.many(op, 3 if bias else 1, c.input(shape), c.weights(shape[axis:]), bias, axis=axis, epsilon=0.125)


@sweep("MeanVarianceNormalization LpNormalization LRN", 3)
def other_normalization(c: Case, op: str) -> str:
    attributes = {
        "MeanVarianceNormalization": c.maybe(axes=[1, 2]),
        "LpNormalization": c.maybe(axis=c.axis(4), p=1),
        "LRN": c.maybe(alpha=0.5, beta=0.5, bias=2.0) | {"size": c.pick([3, 5])},
    }
    c.opset = 13
    return c.node(op, c.input([2, 6, 3, 3]), **attributes[op])


@sweep("LSTM GRU RNN", 18)
def recurrent(c: Case, op: str) -> list[str]:
    c.since(op)
    steps, batch, inputs, units = c.several(4, 1, 4)
    direction = c.pick(["forward", "reverse", "bidirectional"])
    count, gates = 1 + (direction == "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    operands = [
        c.input([steps, batch, inputs]),
        c.weights([count, gates * units, inputs]),
        c.weights([count, gates * units, units]),
        c.weights([count, 2 * gates * units]) if c.chance(0.8) else "",
        c.parameter(c.several(batch, 1, steps), "int32", 0.7) if c.chance(0.3) else "",
    ]
    states = 2 if op == "LSTM" else 1
    operands += [c.input([count, batch, units], low=-1, high=1) if c.chance() else "" for _ in range(states)]
    operands += [c.weights([count, 3 * units])] if op == "LSTM" and c.chance(0.2) else []
    attributes: dict[str, Any] = c.maybe(linear_before_reset=1) if op == "GRU" else {}
    if c.chance(0.15):
        attributes["clip"] = 0.75
    if op != "RNN" and c.chance(0.2):
        attributes["activations"] = ["HardSigmoid", "Softsign", "Tanh"][: gates - 1] * count
        attributes |= {"activation_alpha": [0.25] * count, "activation_beta": [0.5] * count}
    return c.many(op, 1 + states, *operands, hidden_size=units, direction=direction, **attributes)


@sweep("DeformConv", 4)
def deformable_convolution(c: Case, op: str) -> str:
    c.since(op)
    groups, offset_groups, stride = c.several(3, 1, 2)
    places = [(5 + 2 - 2) // stride + 1, (4 - 3) // stride + 1]
    offsets = c.input([2, offset_groups * 12, *places], low=-2, high=2)
    mask = c.input([2, offset_groups * 6, *places]) if c.chance() else ""
    operands = [c.input([2, 4, 5, 4], fixed=[1]), c.weights([2, 4 // groups, 2, 3]), offsets, c.weights([2]), mask]
    return c.node(op, *operands, group=groups, offset_group=offset_groups, strides=[stride] * 2, pads=[1, 0, 1, 0])


@sweep("Det", 1)
@sweep("Inverse", 1, MICROSOFT)
def linear_algebra(c: Case, op: str) -> str:
    return c.node(op, c.input([2, 3, 3], fixed=[1, 2]))


@sweep("ImageScaler", 1)
def image_scaler(c: Case, op: str) -> str:
    c.opset = 7
    return c.node(op, c.input([1, 3, 2, 2]), scale=0.5, bias=[1.0, 2.0, 3.0])
