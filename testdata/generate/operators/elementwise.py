"""Activations, arithmetic, logic and casts."""

from typing import Any

import numpy as np
import tensorflow as tf

from .case import ANY, FLOATS, NUMBERS, SIGNED, Case, call, sweep

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]
DOMAINS = {
    "Sqrt": (0, 9),
    "Rsqrt": (0.1, 9),
    "Inv": (0.1, 9),
    "Reciprocal": (-9, -0.1),
    "Log": (0.1, 9),
    "Log1p": (-0.9, 9),
    "Tan": (-1.4, 1.4),
}
DOMAINS |= {"Asin": (-1, 1), "Acos": (-1, 1), "Atanh": (-0.95, 0.95), "Acosh": (1, 9), "Lgamma": (2.5, 30)}
SMOOTH = """Elu Selu Sigmoid Tanh Softplus Softsign Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Sin Cos Tan Atan
    Sinh Cosh Erf Erfc Asin Acos Asinh Acosh Atanh Lgamma"""


@sweep(SMOOTH, 5)
@sweep("Tanh.empty Exp.empty Erf.empty", 2)
def smooth(c: Case, op: str) -> Any:
    low, high = DOMAINS.get(op, (-4, 4))
    return call(op, c.input(c.shape(), c.pick(FLOATS), low=low, high=high))


@sweep("Expm1.scales Log1p.scales Sinh.scales Cosh.scales Atan.scales Erf.scales Erfc.scales", 1)
@sweep("Softplus.scales Softsign.scales Asinh.scales Atanh.scales Asin.scales", 1)
def at_one_scale(c: Case, op: str) -> Any:
    """Each magnitude is an output of its own, so that the large results cannot hide errors in the small."""
    scales: dict[str, list[float]] = {
        "Exp": [1e-6, 20],
        "Expm1": [1e-9, 1e-4, 20],
        "Sinh": [1e-9, 1e-4, 1e-2, 22],
        "Cosh": [22],
    }
    scales |= {"Erfc": [1e-5, 2], "Atanh": [1e-7, 1e-3], "Asin": [1e-7, 0.2]}
    results = []
    for scale in scales.get(op, [1e-9, 1e-5, 1e-2, 50, 1e6]):
        values = c.values([6], low=0 if op == "Log1p" else -4) * np.float32(scale)
        results.append(call(op, c.feed(values)) / np.float32(min(scale, 1)))
    return results


@sweep("Relu Relu6 Neg Abs Sign Square", 14)
def piecewise(c: Case, op: str) -> Any:
    return call(op, c.input(c.shape(), c.pick([*SIGNED, "uint8"]), low=-8, high=8))


@sweep("LeakyRelu", 8)
def leaky_relu(c: Case, op: str) -> Any:
    return call(op, c.input(c.shape(), c.pick(FLOATS)), alpha=c.pick([0.2, 0.2, 0.0, 0.5, 1.0, 2.0, -1.0]))


@sweep("Softmax LogSoftmax", 10)
@sweep("Softmax.empty", 3)
def softmax(c: Case, op: str) -> Any:
    return call(op, c.input(c.shape(1), c.pick(FLOATS), high=c.pick([4, 30])))


@sweep("Floor Ceil Round Rint", 6)
def rounding(c: Case, op: str) -> Any:
    values = (c.values(c.shape()) * 4).round() / 4
    return call(op, c.feed(np.asarray(values, c.pick([*FLOATS, "int32"]))))


@sweep("IsFinite IsNan IsInf", 6)
def classify(c: Case, op: str) -> Any:
    special = np.array([np.nan, np.inf, -np.inf, 0, 1.5, -3.4028235e38, 3.4028235e38], np.float32)
    return call(op, c.feed(np.asarray(c.rng.choice(special, [*c.shape(0, 4), 9]))))


def operands(c: Case, dtype: str, divisor: bool = False, **bounds: float) -> list[tf.Tensor]:
    shape = c.shape(0, 7)
    shapes = [shape, shape] if c.chance(0.3) else [c.narrowed(shape), c.narrowed(shape)]
    x, y = (c.values(shape, dtype, **bounds) for shape in shapes)
    if divisor:
        y = np.where(y == 0, np.asarray(3, dtype), y)
    if c.chance(0.2):
        return [tf.constant(x), c.feed(y)]
    return [c.feed(x), c.feed(y) if c.chance(0.6) else tf.constant(y)]


@sweep("Add AddV2 Sub Mul Maximum Minimum SquaredDifference", 22)
@sweep("Less LessEqual Greater GreaterEqual", 14)
@sweep("AddV2.empty Mul.empty Maximum.empty Less.empty", 4)
def binary(c: Case, op: str) -> Any:
    return call(op, *operands(c, c.pick([*NUMBERS, "float16", "float64"]), low=-100, high=100))


@sweep("Equal NotEqual", 22)
def equality(c: Case, op: str) -> Any:
    return call(op, *operands(c, c.pick([*ANY, "string", "string"]), low=0, high=1))


@sweep("Equal.incompatible NotEqual.incompatible", 1)
def incompatible(c: Case, op: str) -> Any:
    c.openness = "none"
    return call(op, c.input([2, 3]), c.input([4]), incompatible_shape_error=False)


@sweep("Div RealDiv FloorDiv FloorMod TruncateDiv Mod TruncateMod", 18)
def division(c: Case, op: str) -> Any:
    return call(op, *operands(c, c.pick(NUMBERS), divisor=True, low=-20, high=20))


@sweep("DivNoNan MulNoNan Xdivy Xlogy Xlog1py", 8)
def guarded(c: Case, op: str) -> Any:
    shape = c.shape(1)
    x = c.rng.choice(np.array([0, 1.5, -2, 3] + ([np.inf] if op == "MulNoNan" else []), np.float32), shape)
    y = np.asarray(c.rng.choice(np.array([0, 0, 0.5, 3], np.float32), c.narrowed(shape)))
    result = call(op, c.feed(x), c.parameter(y, "float32", fed=0.7))
    # LiteRT's own MUL and DIV give the largest finite number in place of an infinity.
    return tf.clip_by_value(result, -1e30, 1e30)


@sweep("Pow", 24)
def power(c: Case, op: str) -> Any:
    if c.chance(0.4):
        exponent = c.pick([-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 1.5])
        return call(op, c.input(c.shape(), low=0.1 if exponent % 1 or exponent < 0 else -4), float(exponent))
    return call(op, *operands(c, c.pick(SIGNED), low=0.1, high=3))


@sweep("Atan2", 12)
def atan2(c: Case, op: str) -> Any:
    return call(op, *operands(c, c.pick(FLOATS)))


@sweep("AddN", 14)
def add_n(c: Case, op: str) -> Any:
    shape, dtype = c.shape(), c.pick(NUMBERS)
    return call(op, [c.input(shape, dtype), *(c.operand(shape, dtype) for _ in range(c.between(0, 4)))])


@sweep("ClipByValue", 14)
def clip(c: Case, op: str) -> Any:
    shape, dtype = c.shape(), c.pick(NUMBERS)
    low, high = (c.operand(c.pick([[], shape]), dtype, low=a, high=a + 3) for a in (-3, 0))
    return call(op, c.input(shape, dtype), low, high)


@sweep("LogicalAnd LogicalOr", 10)
def logical(c: Case, op: str) -> Any:
    return call(op, *operands(c, "bool"))


@sweep("LogicalNot", 3)
def logical_not(c: Case, op: str) -> Any:
    return call(op, c.input(c.shape(), "bool"))


@sweep("Invert", 6)
def invert(c: Case, op: str) -> Any:
    return call(op, c.input(c.shape(), c.pick(INTEGERS), low=-100, high=100))


@sweep("BitwiseAnd BitwiseOr BitwiseXor", 14)
def bitwise(c: Case, op: str) -> Any:
    return call(op, *operands(c, c.pick(INTEGERS), low=-100, high=100))


@sweep("ApproximateEqual", 3)
def approximately_equal(c: Case, op: str) -> Any:
    shape = c.shape()
    return call(op, c.input(shape), c.operand(shape), tolerance=2.01)


@sweep("RightShift", 14)
def shift(c: Case, op: str) -> Any:
    shape, dtype = c.shape(), c.pick(INTEGERS[:3] + INTEGERS[4:])
    return call(op, c.input(shape, dtype, low=-100, high=100), c.operand(c.narrowed(shape), dtype, low=-1, high=9))


@sweep("Select SelectV2", 26)
@sweep("SelectV2.empty", 4)
def select(c: Case, op: str) -> Any:
    shape, dtype = c.shape(), c.pick(ANY)
    if op == "Select":
        shapes = [c.pick([shape, shape[:1], []]), shape, shape]
    else:
        shapes = [c.narrowed(shape) for _ in range(3)]
    return call(op, c.operand(shapes[0], "bool"), c.input(shapes[1], dtype), c.operand(shapes[2], dtype))


@sweep("Cast", 60)
@sweep("Cast.empty", 3)
def cast(c: Case, op: str) -> Any:
    types = [*INTEGERS, "float32", "float32", "float32", "bool", "float16", "float64", "complex64"]
    source, target = c.pick(types), c.pick(types)
    x = c.input(c.shape(), source, low=0 if target.startswith("u") else -9, high=9)
    if source == "complex64" and target.startswith("u"):
        raise ValueError("negative floats have no unsigned value")
    return call(op, x, DstT=target)


@sweep("Bitcast", 16)
def bitcast(c: Case, op: str) -> Any:
    source, target = c.pick([*INTEGERS, "float32"]), c.pick(INTEGERS)
    ratio = np.dtype(target).itemsize // np.dtype(source).itemsize
    return call(op, c.input(c.shape(0, 3) + [ratio] * (ratio > 1), source, fixed=[-1]), type=target)


@sweep("SigmoidGrad TanhGrad ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SqrtGrad RsqrtGrad SoftplusGrad", 3)
def gradient(c: Case, op: str) -> Any:
    shape = c.shape()
    return call(op, c.input(shape, low=0.1 if "qrt" in op else -8, high=8), c.input(shape, low=-8, high=8))


@sweep("Lgamma.reflected", 3)
def log_gamma(c: Case, op: str) -> Any:
    return call(op, c.feed(c.values([40]) + np.float32(0.004)))


@sweep("_UnaryOpsComposition", 3)
def composition(c: Case, op: str) -> Any:
    return call(op, c.input(c.shape()), op_names=[c.pick(["Abs", "Tanh", "Relu", "Sigmoid"]) for _ in range(3)])
