"""Arithmetic, logic, activations and reductions."""

import numpy as np
from onnx import TensorProto

from .case import MICROSOFT, NUMBERS, Case, sweep

ACTIVATION_ATTRIBUTES: dict[str, dict[str, float | str]] = {
    "LeakyRelu": {"alpha": 0.3},
    "Elu": {"alpha": 1.5},
    "Celu": {"alpha": 2.0},
    "Selu": {"alpha": 1.5, "gamma": 0.75},
    "HardSigmoid": {"alpha": 0.25, "beta": 0.375},
    "ThresholdedRelu": {"alpha": 0.5},
    "Shrink": {"bias": 0.25, "lambd": 1.5},
    "Gelu": {"approximate": "tanh"},
    "Swish": {"alpha": 1.5},
}


@sweep("Abs Neg Sign Exp Erf Floor Ceil Round Sin Cos Atan Sinh Cosh Asinh Expm1 Identity IsNaN", 1)
@sweep("Relu Sigmoid Tanh HardSwish Softplus Softsign Mish", 1)
@sweep(" ".join(ACTIVATION_ATTRIBUTES), 3)
def unary(c: Case, op: str) -> str:
    c.since(op)
    return c.node(op, c.input(c.shape()), **c.maybe(**ACTIVATION_ATTRIBUTES.get(op, {})))


@sweep("Reciprocal Sqrt Log Log1p Tan Asin Acos Atanh", 1)
def unary_of_fractions(c: Case, op: str) -> str:
    c.since(op)
    return c.node(op, c.input(c.shape(), low=0.05, high=0.95))


@sweep("Acosh", 1)
def acosh(c: Case, op: str) -> str:
    return c.node(op, c.input(c.shape(), low=1))


@sweep("Add Sub Mul Equal Less Greater LessOrEqual GreaterOrEqual PRelu", 3)
def binary(c: Case, op: str) -> str:
    c.since(op)
    shape, dtype = c.shape(1), c.pick(NUMBERS)
    return c.node(op, c.input(shape, dtype), c.parameter(c.values(c.narrowed(shape), dtype), dtype, 0.5))


@sweep("Div Mod", 9)
def division(c: Case, op: str) -> str:
    c.since(op)
    shape, dtype = c.shape(), c.pick(NUMBERS)
    divisor = c.values(c.narrowed(shape), dtype, 1, 3) * c.pick([1, -1])
    attributes = {"fmod": c.between(0, 1)} if op == "Mod" else {}
    return c.node(op, c.input(shape, dtype, low=-9, high=9), c.parameter(divisor, dtype, 0.5), **attributes)


@sweep("Pow", 6)
def power(c: Case, op: str) -> str:
    c.since(op)
    exponent = c.parameter(c.pick([2, 3, 1, 0]), c.pick(NUMBERS))
    return c.node(op, c.input(c.shape(), c.pick(NUMBERS), low=1), exponent)


@sweep("Sum Mean Max Min", 3)
def variadic(c: Case, op: str) -> str:
    c.since(op, 8)
    shape = c.shape()
    return c.node(op, *(c.input(c.narrowed(shape)) for _ in range(c.between(1, 3))))


@sweep("GeGLU SwiGLU", 1)
def gated(c: Case, op: str) -> str:
    c.since(op)
    shape = c.shape(1)
    return c.node(op, c.input(shape), c.input(shape))


@sweep("And Or Xor Not", 1)
def logic(c: Case, op: str) -> str:
    shape = c.shape(1)
    return c.node(op, *(c.input(shape, "bool") for _ in range(1 if op == "Not" else 2)))


@sweep("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot", 2)
def bitwise(c: Case, op: str) -> str:
    shape, dtype = c.shape(1), c.pick(["int32", "uint8", "int64"])
    return c.node(op, *(c.input(shape, dtype, low=-99, high=99) for _ in range(1 if op == "BitwiseNot" else 2)))


@sweep("BitShift", 4)
def bit_shift(c: Case, op: str) -> str:
    shape, dtype = c.shape(1), c.pick(["uint8", "uint32"])
    return c.node(op, c.input(shape, dtype, high=99), c.input(shape, dtype), direction=c.pick(["LEFT", "RIGHT"]))


@sweep("BitCast", 1)
def bit_cast(c: Case, op: str) -> str:
    c.since(op)
    return c.node(op, c.input(c.shape(1)), to=TensorProto.INT32)


@sweep("Cast CastLike", 6)
def cast(c: Case, op: str) -> str:
    c.since(op, 9)
    types = {"float32": 1, "uint8": 2, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}
    x, to = c.input(c.shape(), c.pick(list(types)), low=0), c.pick(list(types))
    return c.node(op, x, to=types[to]) if op == "Cast" else c.node(op, x, c.constant(1, to))


@sweep("IsInf", 4)
def is_infinite(c: Case, op: str) -> str:
    x = c.feed(np.array([1, np.inf, -np.inf, np.nan, -3e38], np.float32))
    return c.node(op, x, **c.maybe(detect_positive=c.between(0, 1), detect_negative=c.between(0, 1)))


@sweep("Where", 4)
def where(c: Case, op: str) -> str:
    shape, dtype = c.shape(), c.pick(NUMBERS)
    condition = c.parameter(c.values(c.narrowed(shape), "bool"), "bool", 0.7)
    return c.node(op, condition, c.input(shape, dtype), c.input(c.narrowed(shape), dtype))


@sweep("Clip", 6)
def clip(c: Case, op: str) -> str:
    x, bounds = c.input(c.shape()), c.maybe(min=c.pick([0.0, -1.0, 2.0]), max=c.pick([6.0, 1.0]))
    if c.since(op) < 11:
        return c.node(op, x, **bounds)
    return c.node(op, x, *(c.parameter(bounds[end], "float32") if end in bounds else "" for end in ("min", "max")))


@sweep("Dropout", 3)
def dropout(c: Case, op: str) -> list[str]:
    return c.many(op, 1 if c.since(op) < 12 else 2, c.input(c.shape()))


@sweep("Softmax LogSoftmax Hardmax", 6)
def softmax(c: Case, op: str) -> str:
    c.since(op)
    shape = c.shape(2)
    return c.node(op, c.input(shape), **c.maybe(axis=c.axis(len(shape))))


@sweep("ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2", 4)
@sweep("ReduceSumSquare ReduceLogSum ReduceLogSumExp", 4)
def reduce(c: Case, op: str) -> list[str]:
    c.since(op)
    shape = c.shape(1, 5)
    x = c.input(shape, "float32" if "Log" in op else c.pick(NUMBERS), low=1 if "Log" in op else -2, high=2)
    axes = c.axes(len(shape)) or None
    return c.with_list(op, x, 13 if op == "ReduceSum" else 18, axes=axes, **c.maybe(keepdims=c.between(0, 1)))


@sweep("ArgMax ArgMin", 6)
def arg_extreme(c: Case, op: str) -> str:
    shape = c.shape(1)
    attributes = c.maybe(axis=c.axis(len(shape)), keepdims=c.between(0, 1))
    attributes |= c.maybe(select_last_index=1) if c.since(op) >= 12 else {}
    return c.node(op, c.node("Floor", c.input(shape, low=-1, high=1)), **attributes)


@sweep("CumSum CumProd", 4)
def scan(c: Case, op: str) -> str:
    c.since(op)
    shape = c.shape(1, 4)
    axis = c.axis(len(shape))
    x = c.input(shape, c.pick(NUMBERS), fixed=[axis])
    return c.node(op, x, c.constant(axis), **c.maybe(exclusive=c.between(0, 1), reverse=c.between(0, 1)))


@sweep("TopK", 9)
def top_k(c: Case, op: str) -> list[str]:
    shape = c.shape(1, 4)
    axis = c.axis(len(shape))
    x, k = c.input(shape, c.pick(NUMBERS)), c.between(1, shape[axis])
    if c.since(op) < 10:
        return c.many(op, 2, x, axis=axis, k=k)
    return c.many(op, 2, x, c.parameter([k]), axis=axis, **(c.maybe(largest=0) if c.opset > 10 else {}))


@sweep("RandomUniformLike RandomNormalLike Bernoulli", 1)
def random(c: Case, op: str) -> str:
    """The runtimes draw different numbers, so these have no spread."""
    x = c.input(c.shape(1), low=1, high=1)
    spread = {"RandomUniformLike": {"low": 2.0, "high": 2.0}, "RandomNormalLike": {"mean": 2.0, "scale": 1e-9}}
    c.needs_reference = True
    return c.node(op, x, **spread.get(op, {}))


@sweep("Gelu BiasGelu FastGelu QuickGelu", 2, MICROSOFT)
def fused_gelu(c: Case, op: str) -> str:
    shape = c.shape(1)
    has_bias = "Bias" in op or ("Fast" in op and c.chance())
    attributes = c.maybe(alpha=1.0) if "Quick" in op else {}
    return c.node(op, c.input(shape), c.weights(shape[-1:]) if has_bias else "", **attributes)
