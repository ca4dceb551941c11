"""A small valid use of each builtin operator, for any element type and rank."""

from collections.abc import Callable
from typing import Any

import numpy as np
from one_operator import QUANTIZED, Operator, Value

Example = Callable[[str, int], Operator]
EXAMPLES: dict[str, Example] = {}
FIXED_GRIDS = {
    "SOFTMAX": {"q8": (1 / 256, -128), "qu8": (1 / 256, 0), "q16": (1 / 32768, 0)},
    "LOGISTIC": {"q8": (1 / 256, -128), "qu8": (1 / 256, 0), "q16": (1 / 32768, 0)},
    "TANH": {"q8": (1 / 128, 0), "qu8": (1 / 128, 128), "q16": (1 / 32768, 0)},
    "L2_NORMALIZATION": {"q8": (1 / 128, 0), "qu8": (1 / 128, 128), "q16": (1 / 32768, 0)},
    "LOG_SOFTMAX": {"q8": (1 / 16, 127), "qu8": (1 / 16, 255)},
}


def data(type: str, shape: Any, seed: int = 0) -> Value:
    """Ones and twos, which every type holds and whose sums and products stay small."""
    values = np.random.default_rng(seed).integers(1, 3, shape)
    return Value(type, values - 1 if type == "bool" else values)


def ints(values: Any) -> Value:
    return Value("i32", np.array(values), constant=True)


def fixed(value: Value) -> Value:
    value.constant = True
    return value


def add(names: str, inputs: Callable[[Value, int], list[Value]], table: str | None = None,
        results: str = "T", **options: Any) -> None:  # fmt: skip
    """`inputs` gets a tensor of size 2 on every axis, and its rank. In `results`, T is that tensor's type."""

    def example(name: str, type: str, rank: int) -> Operator:
        grid = FIXED_GRIDS.get(name, {}).get(type)
        outputs = [Value(type if t == "T" else t, np.zeros(()), grid=grid) for t in results.split()]
        version = 2 if name == "BROADCAST_TO" else 1
        return Operator(name, inputs(data(type, [2] * rank), rank), outputs, table, options, version)

    for name in names.split():
        EXAMPLES[name] = lambda type, rank, name=name: example(name, type, rank)  # type: ignore[misc]


def alone(x: Value, rank: int) -> list[Value]:
    return [x]


def other(x: Value, rank: int, seed: int = 1) -> Value:
    """Broadcasts against `x` along every second axis."""
    return data(x.type, [1 + (axis + seed) % 2 for axis in range(rank)], seed)


def pair(x: Value, rank: int) -> list[Value]:
    return [x, other(x, rank)]


def twins(x: Value, rank: int) -> list[Value]:
    return [x, data(x.type, x.data.shape, 1)]


def layer(x: Value, weights: list[int]) -> list[Value]:
    """The weights and bias of a layer with two output channels."""
    if x.type not in QUANTIZED:
        return [fixed(data(x.type, weights)), fixed(data(x.type, [2]))]
    w = Value("qu8" if x.type == "qu8" else "q8", data("i32", weights).data, constant=True)
    assert x.grid and w.grid
    return [w, Value("i64" if x.type == "q16" else "i32", data("i32", [2]).data, True, (x.grid[0] * w.grid[0], 0))]


def transpose_conv(x: Value, rank: int) -> list[Value]:
    weights, bias = layer(x, [2] + [1] * (rank - 2) + [2] if rank == 4 else [1, 1, 1, 2, 2])
    return [ints([2] * rank), weights, x, bias]


UNIT: dict[str, Any] = {"strideW": 1, "strideH": 1}
add("ABS NEG SQRT RSQRT SQUARE EXP LOG SIN COS FLOOR CEIL ROUND SIGN LOGICAL_NOT ZEROS_LIKE", alone)
add("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LOGISTIC TANH ELU HARD_SWISH LOG_SOFTMAX MATRIX_DIAG", alone)
add("GELU", alone, "Gelu")
add("LEAKY_RELU", alone, "LeakyRelu", alpha=0.5)
add("SOFTMAX", alone, "Softmax", beta=1.0)
add("L2_NORMALIZATION", alone, "L2Norm")
add("LOCAL_RESPONSE_NORMALIZATION", alone, "LocalResponseNormalization", radius=1, bias=1.0, alpha=1.0, beta=0.5)
add("ADD", pair, "Add", potScaleInt16=False)
add("SUB", pair, "Sub", potScaleInt16=False)
add("MUL", pair, "Mul")
add("DIV", pair, "Div")
add("MAXIMUM MINIMUM POW FLOOR_DIV FLOOR_MOD SQUARED_DIFFERENCE PRELU", pair)
add("LOGICAL_AND LOGICAL_OR BITWISE_XOR RIGHT_SHIFT", pair)
add("ATAN2 ADD_N STABLEHLO_AND", twins)
add("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", pair, results="bool")
add("SELECT", lambda x, r: [data("bool", [2] * r, 2), *twins(x, r)])
add("SELECT_V2", lambda x, r: [other(data("bool", []), r, 2), *pair(x, r)])
add("WHERE", lambda x, r: [Value(x.type, x.data % 2)], results="i64")
add("CAST", alone, results="f32")
add("DEQUANTIZE", alone, results="f32")
add("QUANTIZE", alone, results="q8")
add("REAL IMAG COMPLEX_ABS", alone, results="f32")
add("SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", lambda x, r: [x, ints([r // 2])], "Reducer")
add("ARG_MAX", lambda x, r: [x, ints(r // 2)], "ArgMax", "i32", outputType=2)
add("ARG_MIN", lambda x, r: [x, ints(r // 2)], "ArgMin", "i32", outputType=2)
add("CUMSUM", lambda x, r: [x, ints(0)], "Cumsum")
add("TOPK_V2", lambda x, r: [x, ints(1)], results="T i32")
add("UNIQUE", lambda x, r: [data(x.type, [5])], "Unique", "T i32")
add("BUCKETIZE", alone, "Bucketize", "i32", boundaries=[1.5])
add("SEGMENT_SUM", lambda x, r: [x, ints([0, 0])])
add("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD",
    lambda x, r: [x, ints([0, 0]), ints(1)])  # fmt: skip
add("SHAPE", alone, "Shape", "i32", outType=2)
add("RANK", alone, results="i32")
add("RANGE", lambda x, r: [Value(x.type, np.array(v), True) for v in (1, 5, 2)])
add("FILL", lambda x, r: [ints([2] * r), data(x.type, [])])
add("ONE_HOT", lambda x, r: [data("i32", [2] * (r - 1)), ints(3), data(x.type, []), Value(x.type, np.array(0))],
    "OneHot", axis=-1)  # fmt: skip
add("RESHAPE", lambda x, r: [x, ints([-1])])
add("SQUEEZE", lambda x, r: [other(x, r)], "Squeeze")
add("EXPAND_DIMS", lambda x, r: [data(x.type, [2] * (r - 1)), ints(0)])
add("BROADCAST_TO", lambda x, r: [other(x, r), ints([2] * r)])
add("TRANSPOSE", lambda x, r: [x, ints(list(range(r))[::-1])])
add("CONCATENATION", twins, "Concatenation", axis=-1)
add("PACK", lambda x, r: twins(data(x.type, [2] * (r - 1)), r), "Pack", valuesCount=2)
add("UNPACK", alone, "Unpack", "T T", num=2)
add("SPLIT", lambda x, r: [ints(r - 1), x], "Split", "T T", numSplits=2)
add("SPLIT_V", lambda x, r: [x, ints([1, 1]), ints(r - 1)], "SplitV", "T T", numSplits=2)
add("SLICE", lambda x, r: [x, ints([a % 2 for a in range(r)]), ints([-1] * r)])
add("STRIDED_SLICE", lambda x, r: [x, ints([a % 2 for a in range(r)]), ints([2] * r), ints([1] * r)], "StridedSlice")
add("GATHER", lambda x, r: [x, ints([1, 0])], "Gather")
add("GATHER_ND", lambda x, r: [x, ints([[1], [0]])])
add("EMBEDDING_LOOKUP", lambda x, r: [Value("i32", np.array([1, 0])), x])
add("SCATTER_ND", lambda x, r: [ints([[2], [0]]), x, ints([3] + [2] * (r - 1))])
add("SPARSE_TO_DENSE", lambda x, r: [ints([[1] * r]), ints([2] * r), data(x.type, [1]), Value(x.type, np.array(0))],
    "SparseToDense")  # fmt: skip
add("DYNAMIC_UPDATE_SLICE", lambda x, r: [*pair(x, r), ints([0] * r)])
add("MATRIX_SET_DIAG", lambda x, r: [x, data(x.type, [2] * (r - 1), 1)])
add("TILE", lambda x, r: [x, ints([1 + a % 2 for a in range(r)])])
add("PAD", lambda x, r: [x, ints([[a % 2, 0] for a in range(r)])])
add("PADV2", lambda x, r: [x, ints([[a % 2, 0] for a in range(r)]), fixed(data(x.type, []))])
add("MIRROR_PAD", lambda x, r: [x, ints([[a % 2, 0] for a in range(r)])], "MirrorPad")
add("REVERSE_V2", lambda x, r: [x, ints([r - 1])])
add("REVERSE_SEQUENCE", lambda x, r: [x, ints([2, 1])], "ReverseSequence", seqDim=1)
add("SPACE_TO_DEPTH", alone, "SpaceToDepth", blockSize=2)
add("DEPTH_TO_SPACE", lambda x, r: [data(x.type, [2] * (r - 1) + [4])], "DepthToSpace", blockSize=2)
add("SPACE_TO_BATCH_ND", lambda x, r: [x, ints([2] * (r - 2)), ints([[0, 0]] * (r - 2))])
add("BATCH_TO_SPACE_ND", lambda x, r: [x, ints([2] + [1] * (r - 3)), ints([[0, 0]] * (r - 2))])
add("RESIZE_BILINEAR", lambda x, r: [x, ints([4, 4])], "ResizeBilinear")
add("RESIZE_NEAREST_NEIGHBOR", lambda x, r: [x, ints([4, 4])], "ResizeNearestNeighbor")
add("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", alone, "Pool2D", filterWidth=2, filterHeight=2, **UNIT)
add("CONV_2D", lambda x, r: [x, *layer(x, [2, 1, 1, 2])], "Conv2D", **UNIT)
add("DEPTHWISE_CONV_2D", lambda x, r: [x, *layer(x, [1, 1, 1, 2])], "DepthwiseConv2D", depthMultiplier=1, **UNIT)
add("FULLY_CONNECTED", lambda x, r: [x, *layer(x, [2, 2])], "FullyConnected", keepNumDims=True)
add("TRANSPOSE_CONV", transpose_conv, "TransposeConv", **UNIT)
add("CONV_3D", lambda x, r: [x, *layer(x, [1, 1, 1, 2, 2])], "Conv3D", strideD=1, **UNIT)
add("CONV_3D_TRANSPOSE", transpose_conv, "Conv3D", strideD=1, **UNIT)
add("BATCH_MATMUL", lambda x, r: [x, Value(x.type, data("i32", [2] * r, 1).data % 2)], "BatchMatMul")
