"""One-operator cases for the shapes, options and operands that the GPU delegate treats differently."""

from collections.abc import Callable
from itertools import product

import numpy as np
from gpu_one_operator import CASES, SHAPES, Options, Shape, Tensor, case, const
from one_operator import Operator, Value
from operator_examples import EXAMPLES, ints

#: Makes a computed operand, or a constant one.
KINDS: list[Callable[[Shape], Tensor]] = [Tensor, const]


def elementwise() -> None:
    for name in [
        "ABS",
        "NEG",
        "FLOOR",
        "CEIL",
        "ROUND",
        "SIGN",
        "RELU",
        "RELU6",
        "RELU_N1_TO_1",
        "RELU_0_TO_1",
        "ELU",
        "HARD_SWISH",
        "TANH",
        "SIN",
    ]:
        case(name, [Tensor([3, 6])])
    case("ROUND", [Value("f32", np.array([0.5, 1.5, 2.5, -0.5, -2.5]))], results="f32")
    case("TANH", [Value("f32", np.array([-200.0, -50, 50, 200]))], results="f32")
    case("LOGISTIC", [Value("f32", np.array([-200.0, -50, 50, 200]))], results="f32")
    case("GELU", [Tensor([3, 6])], "Gelu", approximate=True)
    case("GELU", [Tensor([3, 6])], "Gelu", approximate=False)
    case("ABS", [Tensor([])])
    for exponent in [2, 3, 4, 7, -1, -2, [2, 3, 2, 3, 4, 5]]:
        CASES[f"POW by {exponent}"] = Operator(
            "POW", [Tensor([3, 6]).draw(0), Value("f32", np.array(exponent), True)], [Value("f32", np.zeros(()))]
        )
    case("POW", [Tensor([3, 5]), Value("f32", np.full([3, 5], 2))])
    for name, type in product(["DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MUL", "SUB"], ["f32", "i32"]):
        case(name, [Tensor([3, 6], type), Tensor([3, 6], type)])
    case("ATAN2", [Tensor([3, 6]), Tensor([3, 6])])
    case("ADD_N", [Tensor([3, 6])] * 3)
    for source, result in product(["f32", "i32", "bool", "u8", "i8"], ["f32", "i32", "bool", "u8", "i64"]):
        if source != result:
            case("CAST", [Tensor([3, 6], source)], results=result)
    for shape, alpha in [([2, 3, 4, 6], [6]), ([1, 3, 4, 6], [3, 4, 6]), ([2, 3, 4, 6], [1, 1, 6]), ([3, 6], [6]),
                         ([2, 3, 4, 6], [1]), ([2, 3, 4, 6], [3, 1, 1]), ([6], [6]), ([2, 3, 6], [3, 6])]:  # fmt: skip
        case("PRELU", [Tensor(shape), const(alpha)])


def broadcasts() -> None:
    pairs: list[tuple[Shape, Shape]] = [
        ([], []), ([6], []), ([6], [6]), ([6], [1]), ([3, 6], [6]), ([3, 6], [3, 6]), ([3, 6], [3, 1]),
        ([3, 6], [1, 6]), ([1, 6], [1, 6]), ([3, 1], [1, 6]), ([3, 1], [6]), ([3, 6], [1, 1, 1]), ([6], [1, 6]),
        ([2, 3, 6], [6]), ([2, 3, 6], [3, 6]), ([1, 3, 6], [3, 6]), ([2, 3, 6], [2, 3, 6]), ([1, 3, 6], [1, 3, 6]),
        ([2, 3, 6], [2, 1, 1]), ([2, 3, 6], [1, 3, 1]), ([2, 3, 1], [2, 1, 6]), ([2, 3, 4, 6], []),
        ([2, 3, 4, 6], [6]), ([2, 3, 4, 6], [4, 6]), ([2, 3, 4, 6], [3, 4, 6]), ([2, 3, 4, 6], [2, 3, 4, 6]),
        ([2, 3, 4, 6], [2, 1, 1, 6]), ([2, 3, 4, 6], [1, 3, 4, 1]), ([2, 3, 4, 6], [1, 3, 1, 6]),
        ([2, 1, 4, 1], [1, 3, 1, 6]), ([1, 3, 4, 1], [1, 1, 1, 6]), ([1, 3, 1, 6], [1, 1, 4, 6]),
    ]  # fmt: skip
    for a, b in pairs:
        for left, right in [(Tensor(a), Tensor(b)), (Tensor(a), const(b)), (const(a), Tensor(b)),
                            (Tensor(b), Tensor(a)), (const(b), Tensor(a))]:  # fmt: skip
            case("SUB", [left, right], "Sub")
        case("MUL", [Tensor(b), Tensor(a)], "Mul")
    for a, b in [pairs[index] for index in (1, 2, 4, 5, 6, 13, 16, 22, 25, 29)]:
        case("ADD", [Tensor(a, "i32"), const(b, "i32")], "Add")
        case("ADD", [Tensor(a), const(b)], "Add")
        case("LESS", [Tensor(a), Tensor(b)], results="bool")
        case("LESS", [Tensor(a), const(b)], results="bool")
        case("GREATER", [Tensor(a, "i32"), const(b, "i32")], results="bool")
        case("LOGICAL_AND", [Tensor(a, "bool"), const(b, "bool")])
    full = [2, 3, 4, 6]
    for shape in SHAPES[:5]:
        case("SELECT_V2", [Tensor(shape, "bool"), Tensor(shape), Tensor(shape)], results="f32")
        case("SELECT_V2", [Tensor(shape, "bool"), const(shape), Tensor(shape)], results="f32")
        case("SELECT_V2", [const(shape, "bool"), Tensor(shape), const([])], results="f32")
        case("SELECT_V2", [Tensor(shape, "bool"), const([]), const([])], results="f32")
        case("SELECT_V2", [Tensor(shape, "bool"), Tensor(full), const([])], results="f32")
    for shape in [[], [6], [4, 6], [2, 3, 4, 1], [1, 1, 4, 6], [2, 1, 1, 6], [1, 1, 1, 1]]:
        case("SELECT_V2", [Tensor(shape, "bool"), Tensor(full), Tensor(full)], results="f32")
        case("SELECT_V2", [Tensor(full, "bool"), Tensor(shape), Tensor(full)], results="f32")
    case("SELECT", [Tensor([2], "bool"), Tensor(full), Tensor(full)], results="f32")
    case("SELECT", [Tensor([3, 6], "bool"), Tensor([3, 6]), Tensor([3, 6])], results="f32")
    case("SELECT_V2", [Tensor(full, "bool"), Tensor(full, "i32"), const([], "i32")], results="i32")


def movement(shape: list[int]) -> None:
    rank = len(shape)
    x = Tensor(shape)
    last = [0] * (rank - 1)
    case("RESHAPE", [x, ints([2, -1])])
    case("TRANSPOSE", [x, ints(np.roll(range(rank), 1))])
    case("TILE", [x, ints([2] * rank)])
    case("SLICE", [x, ints([*last, 1]), ints([-1] * rank)])
    case("SLICE", [x, ints([size // 2 for size in shape]), ints([1] * rank)])
    for step, options in [(2, {}), (2, {"beginMask": 1, "endMask": 1}), (1, {"shrinkAxisMask": 1}),
                          (1, {"newAxisMask": 1}), (-1, {"endMask": 15})]:  # fmt: skip
        begin = [size // 2 for size in shape]
        case("STRIDED_SLICE", [x, ints(begin), ints(shape), ints([step] * rank)], "StridedSlice", "f32", **options)
    case("STRIDED_SLICE", [x, ints([*last, -3]), ints([*shape[:-1], -1]), ints([1] * rank)], "StridedSlice")
    case("STRIDED_SLICE", [x, ints([*last, 1]), ints([99] * rank), ints([1] * rank)], "StridedSlice")
    case("STRIDED_SLICE", [x, ints([0]), ints([1]), ints([1])], "StridedSlice")
    case("SOFTMAX", [x], "Softmax", beta=1.0)
    for axis in range(rank):
        amounts = ints([[1, 1 if shape[axis] < 3 else 2] if other == axis else [0, 0] for other in range(rank)])
        case("PAD", [x, amounts])
        case("MIRROR_PAD", [x, amounts], "MirrorPad")
        case("CONCATENATION", [x, x], "Concatenation", axis=axis)
        case("CONCATENATION", [const(shape), x], "Concatenation", axis=axis)
        case("PACK", [Tensor(shape[1:])] * 2, "Pack", valuesCount=2, axis=axis)
        case("UNPACK", [x], "Unpack", "f32 " * shape[axis], num=shape[axis], axis=axis)
        case("SPLIT", [ints(axis), x], "Split", "f32 " * shape[axis], numSplits=shape[axis])
        if shape[axis] > 1:
            case("SPLIT_V", [x, ints([1, shape[axis] - 1]), ints(axis)], "SplitV", "f32 f32", numSplits=2)
        case("REVERSE_V2", [x, ints([axis])])
        picks = np.array([1, 0, 1, 1, 0]) % shape[axis]
        case("GATHER", [x, ints(picks)], "Gather", axis=axis)
        case("GATHER", [x, Value("i32", picks)], "Gather", axis=axis)
        case("GATHER", [const(shape), Value("i32", picks)], "Gather", axis=axis)
        case("MEAN", [x, ints([axis])], "Reducer", keepDims=axis % 2 == 0)
        case("ARG_MAX", [Value("f32", x.draw(0).data - 4), ints(axis)], "ArgMax", "i32", outputType=2)
        case("CUMSUM", [x, ints(axis)], "Cumsum")


def indexing() -> None:
    image = Tensor([2, 3, 4, 6])
    amounts = ints([[0, 0], [1, 2], [2, 0], [0, 0]])
    case("PADV2", [image, amounts, const([])])
    case("PADV2", [image, amounts, Tensor([])])
    case("MIRROR_PAD", [image, amounts], "MirrorPad", mode=1)
    case("REVERSE_V2", [image, ints([1, 2])])
    for channels in [2, 3, 4, 5, 8]:
        case("REVERSE_V2", [Tensor([2, channels]), ints([1])])
        case("ARG_MAX", [Value("f32", -np.arange(1, channels + 1)[None]), ints(1)], "ArgMax", "i32", outputType=2)
        case("REDUCE_MAX", [Value("f32", -np.arange(1, channels + 1)[None]), ints([1])], "Reducer", "f32")
        case("REDUCE_MIN", [Tensor([2, channels], signed=False), ints([1])], "Reducer")
        case("REDUCE_PROD", [Tensor([2, channels]), ints([1])], "Reducer")
        case("REDUCE_ALL", [Value("bool", np.ones([2, channels])), ints([1])], "Reducer", "bool")
        case("SOFTMAX", [Value("f32", -200.0 - np.arange(channels)[None])], "Softmax", "f32", beta=1.0)
    for shape, k in [([1, 8], 1), ([1, 8], 8), ([1, 6], 2), ([3, 8], 2), ([1, 1, 1, 4096], 70), ([1, 3, 8], 4),
                     ([1, 2, 3, 8], 3), ([2, 2, 3, 8], 3), ([1, 1, 3, 4], 1), ([1, 1, 50, 100], 5)]:  # fmt: skip
        case("TOPK_V2", [Value("f32", -Tensor(shape, signed=False).draw(0).data), ints(k)], results="f32 i32")
    case("TOPK_V2", [Value("f32", np.array([[1, 3, 3, 0, 3, 1, 1, 3]])), ints(6)], results="f32 i32")
    case("DYNAMIC_UPDATE_SLICE", [image, Tensor([1, 2, 4, 6]), Value("i32", np.array([-1, 2, 0, 0]))])
    case("DYNAMIC_UPDATE_SLICE", [const([2, 3, 4, 6]), Tensor([1, 1, 4, 6]), Value("i32", np.array([1, 2, 0, 0]))])
    case("PACK", [const([3, 6]), Tensor([3, 6])], "Pack", valuesCount=2, axis=1)
    case("PACK", [const([6]), Tensor([6])], "Pack", valuesCount=2, axis=0)
    case("CONCATENATION", [const([3, 6], "i32"), Tensor([3, 6], "i32")], "Concatenation", axis=1)
    case("CONCATENATION", [const([3, 6], "bool"), Tensor([3, 6], "bool")], "Concatenation", axis=1)
    case("ADD_N", [Tensor([3, 6]), const([3, 6])])
    case("SUM", [image, ints([0, 1, 2, 3])], "Reducer")
    case("REDUCE_MAX", [image, ints([-1, 1])], "Reducer")
    case("SOFTMAX", [image], "Softmax", beta=0.5)
    case("CUMSUM", [image, ints(-1)], "Cumsum")
    case("CUMSUM", [image, ints(1)], "Cumsum", exclusive=True)
    case("CUMSUM", [image, ints(1)], "Cumsum", reverse=True)
    case("ARG_MAX", [image, ints(-1)], "ArgMax", "i64", outputType=4)
    case("ARG_MAX", [Value("f32", np.array([[1, 3, 3, 0, 3, 3], [2] * 6])), ints(1)], "ArgMax", "i32", outputType=2)
    case("ARG_MAX", [Value("f32", -np.arange(1, 7)[None]), ints(1)], "ArgMax", "i32", outputType=2)
    case("SLICE", [image, Value("i32", np.array([0, 1, 0, 0])), ints([1] * 4)])
    case("GATHER", [image, ints(1)], "Gather", axis=1)
    case("GATHER", [image, Value("i32", np.array([[1, 0], [2, 2]]))], "Gather", axis=1)
    case("GATHER", [image, Value("i32", np.array([[1, 0], [0, 2]]))], "Gather", axis=1, batchDims=1)
    case("GATHER", [image, Value("i32", np.array([1, 0]))], "Gather", axis=1, batchDims=1)
    case("GATHER", [image, Value("i64", np.array([1, 0]))], "Gather", axis=-1)
    case("GATHER", [image, Value("i32", np.array([2]))], "Gather", axis=-1)
    case("GATHER", [image, ints([2])], "Gather", axis=-1)
    case("GATHER", [const([9], "i32"), Value("i32", np.array([1, 8, 3]))], "Gather")
    for table in [const([9, 6]), const([9, 2, 3]), Tensor([9, 6])]:
        case("EMBEDDING_LOOKUP", [Value("i32", np.array([1, 8, 3])), table])
    for shape in [[], [1], [3], [1, 3], [2, 3], [1, 1, 3], [2, 3, 4]]:
        on_and_off = [const([]), const([])]
        case("ONE_HOT", [Tensor(shape, "i32", signed=False), ints(9), *on_and_off], "OneHot", "f32", axis=-1)
    for shape in SHAPES[1:5]:
        update = Tensor([size - 1 for size in shape])
        case("DYNAMIC_UPDATE_SLICE", [Tensor(shape), update, Value("i32", np.ones(len(shape)))])
    case("DYNAMIC_UPDATE_SLICE", [image, Tensor([1, 1, 4, 6]), ints([1, 1, 0, 0])])
    case("SPLIT", [ints(1), image], "Split", numSplits=1)
    case("CONCATENATION", [image], "Concatenation", axis=1)
    case("CONCATENATION", [Tensor([1, 3])] * 40, "Concatenation", axis=0)
    case("CONCATENATION", [Tensor([1, 3])] * 40, "Concatenation", axis=1)
    case("SPLIT", [ints(0), Tensor([40, 3])], "Split", "f32 " * 40, numSplits=40)
    case("SPLIT", [ints(1), Tensor([3, 40])], "Split", "f32 " * 40, numSplits=40)


def layers() -> None:
    unit: Options = {"strideW": 1, "strideH": 1}
    image = Tensor([2, 5, 4, 8])
    for padding, stride in product([0, 1], [1, 2]):
        window: Options = {"padding": padding, "strideW": stride, "strideH": stride}
        case("CONV_2D", [image, const([3, 3, 2, 8]), const([3])], "Conv2D", **window)
        case("DEPTHWISE_CONV_2D", [image, const([1, 3, 2, 16]), const([16])], "DepthwiseConv2D",
             depthMultiplier=2, **window)  # fmt: skip
        case("AVERAGE_POOL_2D", [image], "Pool2D", filterWidth=3, filterHeight=2, **window)
        case("MAX_POOL_2D", [image], "Pool2D", filterWidth=3, filterHeight=2, **window)
        for extra in range(stride):
            sizes = [5 * stride - extra, 4 * stride] if padding == 0 else [4 * stride + 3 + extra, 3 * stride + 2]
            operands: list[Tensor | Value] = [ints([2, *sizes, 3]), const([3, 3, 2, 8]), image, const([3])]
            case("TRANSPOSE_CONV", operands, "TransposeConv", **window)
    operands = [ints([2, 10, 8, 3]), const([3, 1, 1, 8]), image, const([3])]
    case("TRANSPOSE_CONV", operands, "TransposeConv", strideW=2, strideH=2)
    operands = [ints([2, 5, 4, 3]), const([3, 3, 2, 8]), image, const([3])]
    case("TRANSPOSE_CONV", operands, "TransposeConv", fusedActivationFunction=1, **unit)
    for weights in [[8, 3, 3, 4], [6, 3, 3, 4], [8, 1, 1, 2], [8, 3, 3, 1]]:
        case("CONV_2D", [image, const(weights), const(weights[:1])], "Conv2D", **unit)
    case("CONV_2D", [image, const([3, 3, 2, 8]), const([3])], "Conv2D", dilationHFactor=2, **unit)
    for kind, bias in product(KINDS, KINDS):
        case("CONV_2D", [image, kind([3, 3, 2, 8]), bias([3])], "Conv2D", **unit)
        case("DEPTHWISE_CONV_2D", [image, kind([1, 3, 2, 8]), bias([8])], "DepthwiseConv2D",
             depthMultiplier=1, **unit)  # fmt: skip
        case("FULLY_CONNECTED", [Tensor([3, 6]), kind([5, 6]), bias([5])], "FullyConnected")
    for shape, keep in product([*SHAPES[1:5], [1, 3, 6], [1, 3, 4, 6], [2, 3, 2], [2, 12]], [False, True]):
        case("FULLY_CONNECTED", [Tensor(shape), const([5, 6]), const([5])], "FullyConnected", keepNumDims=keep)
    for shape, keep in product([[1, 6], [3, 6], [1, 3, 6], [2, 3, 6]], [False, True]):
        case("FULLY_CONNECTED", [Tensor(shape), Tensor([5, 6])], "FullyConnected", keepNumDims=keep)
        case("FULLY_CONNECTED", [Tensor(shape), Tensor([5, 6]), const([5])], "FullyConnected", keepNumDims=keep)
    for size, kernel, stride in product([4, 5], [2, 3, 4, 5], [2, 3]):
        operands = [ints([1, size * stride, 1, 3]), const([3, kernel, 1, 4]), Tensor([1, size, 1, 4]), const([3])]
        case("TRANSPOSE_CONV", operands, "TransposeConv", strideW=1, strideH=stride)
    for weights in [[8, 3, 3, 4], [6, 3, 3, 4], [8, 1, 1, 2], [8, 3, 3, 1], [16, 3, 3, 1], [8, 3, 3, 2]]:
        case("CONV_2D", [Tensor([1, 5, 4, 8]), const(weights), const(weights[:1])], "Conv2D", **unit)
    case("DEPTH_TO_SPACE", [Tensor([1, 5, 4, 12])], "DepthToSpace", blockSize=2)
    case("SPACE_TO_DEPTH", [Tensor([1, 4, 6, 3])], "SpaceToDepth", blockSize=2)
    case("FULLY_CONNECTED", [const([3, 6]), Tensor([5, 6])], "FullyConnected")
    case("FULLY_CONNECTED", [Tensor([2, 3, 6]), Tensor([5, 6])], "FullyConnected", keepNumDims=True)
    batches: list[tuple[list[int], list[int]]] = [
        ([], []), ([2], [2]), ([1], [1]), ([2], []), ([], [2]), ([2], [1]), ([1], [2]), ([2, 3], [2, 3]),
        ([1, 3], [1, 3]), ([2, 3], [3]), ([1, 3], [3]), ([2, 3], [1, 1]), ([2, 1], [1, 3]), ([2, 3], []),
    ]  # fmt: skip
    for left, right in batches:
        case("BATCH_MATMUL", [Tensor([*left, 3, 6]), Tensor([*right, 6, 5])], "BatchMatMul")
        case("BATCH_MATMUL", [Tensor([*left, 3, 6]), const([*right, 6, 5])], "BatchMatMul")
    for batch, adj_x, adj_y in product([[], [2], [1, 2]], [False, True], [False, True]):
        for a, b in list(product(KINDS, KINDS))[:3]:
            case("BATCH_MATMUL", [a([*batch, 4, 4]), b([*batch, 4, 4])], "BatchMatMul", adjX=adj_x, adjY=adj_y)
    for name, new_size in product(["Bilinear", "NearestNeighbor"], [[10, 8], [7, 11], [3, 3], [1, 1]]):
        op = "RESIZE_BILINEAR" if name == "Bilinear" else "RESIZE_NEAREST_NEIGHBOR"
        variants: list[Options] = [{}, {"alignCorners": True}, {"halfPixelCenters": True}]
        for options in variants:
            case(op, [image, ints(new_size)], f"Resize{name}", **options)
    case("DEPTH_TO_SPACE", [image], "DepthToSpace", blockSize=2)
    case("DEPTH_TO_SPACE", [image], "DepthToSpace", blockSize=1)
    case("SPACE_TO_DEPTH", [Tensor([2, 4, 6, 3])], "SpaceToDepth", blockSize=2)


def unusual_operands() -> None:
    """Constants where data is expected, rare types, empty tensors, and one tensor in two places."""
    shape = [1, 3, 4, 6]
    for type in ["f32", "i32", "bool"]:
        for sizes in [*SHAPES[:5], [1]]:
            case("SELECT_V2", [const([], "bool"), const(sizes, type), const(sizes, type)], results=type)
        case("SELECT_V2", [Tensor(shape, "bool"), const(shape, type), Tensor(shape, type)], results=type)
        case("SELECT_V2", [Tensor([2, 3, 6], "bool"), const([2, 3, 6], type), const([], type)], results=type)
        case("GATHER", [const([5, 6], type), Value("i32", np.array([1, 4, 3]))], "Gather")
    case("SELECT_V2", [const([1, 1, 4, 6], "bool"), Tensor(shape), const([])], results="f32")
    case("SELECT_V2", [const([4, 6], "bool"), Tensor(shape), const([])], results="f32")
    case("SELECT_V2", [Tensor([1, 3, 1, 1], "bool"), Tensor(shape), const([1])], results="f32")
    case("SELECT_V2", [Tensor([3, 1], "bool"), Tensor([3, 6]), const([])], results="f32")
    case("SELECT_V2", [Tensor([1, 6], "bool"), Tensor([3, 6]), const([])], results="f32")
    case("SELECT", [Tensor([3], "bool"), Tensor([3, 6]), const([3, 6])], results="f32")
    case("ABS", [const(shape)])
    case("TRANSPOSE", [const([3, 6]), ints([0, 1])])
    case("TRANSPOSE", [Tensor([3, 6]), ints([0, 1])])
    case("TRANSPOSE", [Tensor([3, 6]), ints([-1, 0])])
    case("RESHAPE", [Tensor([3, 6]), ints([3, 6])])
    case("RESHAPE", [Tensor([1]), ints(np.zeros(0))])
    case("GATHER", [Tensor([5, 6]), Value("i32", np.array([[1, 4, 3]]))], "Gather")
    case("GATHER", [Tensor([5, 6]), ints([[1, 4, 3]])], "Gather")
    case("GATHER", [Tensor([5, 6]), Value("i64", np.array([1, 4, 3]), True)], "Gather")
    case("GATHER", [const([3000], "i32"), Value("i32", np.array([2999, 2051, 3]))], "Gather")
    case("CONCATENATION", [const([3, 0]), Tensor([3, 6])], "Concatenation", axis=1)
    case("CONCATENATION", [Tensor([1, 3])] * 300, "Concatenation", axis=0)
    case("SPLIT", [ints(0), Tensor([300, 3])], "Split", "f32 " * 300, numSplits=300)
    for sizes, k in [([9], 3), ([2, 2], 1), ([1, 3], 2), ([4, 3], 1), ([2, 4], 4), ([2, 2, 2, 4], 1), ([1, 2, 2, 2], 1),
                     ([2, 2, 2, 5], 1), ([3, 40], 9), ([1, 1, 4, 2], 2), ([2, 5], 2), ([1, 4], 2)]:  # fmt: skip
        case("TOPK_V2", [Tensor(sizes), ints(k)], results="f32 i32")
    case("ARG_MAX", [Tensor([1, 2, 7, 1], "i32"), ints(2)], "ArgMax", "i32", outputType=2)
    case("ARG_MAX", [Value("f32", -np.ones([3, 1])), ints(1)], "ArgMax", "i32", outputType=2)
    for name, type in product(["RESHAPE", "CAST", "ADD", "MAXIMUM"], ["f16", "qu8", "i8"]):
        CASES[f"{name} {type}"] = EXAMPLES[name](type, 4)
    for name in ["DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "MUL", "SUB"]:
        case(name, [Tensor([3, 6], "i32"), Value("i32", np.array(-3), True)])
        case(name, [Value("i32", np.array(167_772_173), True), Tensor([3, 6], "i32")])
    case("EQUAL", [Tensor([3, 6], "i32"), const([], "i32")], results="bool")
    case("EQUAL", [Tensor([1, 1, 3, 1], "i32"), const([1, 1, 1, 6], "i32")], results="bool")
    case("SUB", [const([2, 3, 4, 6], "i32"), Tensor([1, 3, 1, 6], "i32")], "Sub")
    case("ADD", [Tensor([3, 6]), Tensor([6])], "Add", fusedActivationFunction=1)
    case("PAD", [Tensor(shape), Value("i64", np.ones([4, 2]), True)])
    for amounts in [[[1, 1]] * 4, [[0, 0], [1, 1], [1, 1], [1, 1]], [[1, 1], [1, 1], [1, 1], [0, 0]]]:
        case("PAD", [Tensor(shape), ints(amounts)])
        case("MIRROR_PAD", [Tensor([2, 3, 4, 6]), ints(amounts)], "MirrorPad")
    for type in ["u8", "q8"]:
        case("CONCATENATION", [const([3, 6], type), Tensor([3, 6], type)], "Concatenation", axis=1)
        case("SELECT_V2", [Tensor([3, 6], "bool"), const([3, 6], type), Tensor([3, 6], type)], results=type)
        case("GATHER", [const([5, 6], type), Value("i32", np.array([1, 4, 3]))], "Gather")
        case("MAXIMUM", [Tensor([1, 3, 6], type), const([1, 3, 6], type)])
    for name in ["FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"]:
        CASES[f"{name} qu8"] = EXAMPLES[name]("qu8", 4)
    for kernel in [1, 2]:
        bias = Value("i32", np.zeros(3), True, (1 / 256, 0))
        case("CONV_2D", [Tensor(shape, "qu8"), const([3, kernel, 1, 6], "qu8"), bias], "Conv2D", strideW=1, strideH=1)
    for keep in [False, True]:
        case("FULLY_CONNECTED", [Tensor([2, 3, 4], "q8"), const([5, 4], "q8")], "FullyConnected", keepNumDims=keep)
    case("PADV2", [Tensor(shape, "q8"), ints([[0, 0], [1, 1], [0, 0], [0, 0]]), const([], "q8")])
    for name, numbers in [("RESHAPE", [6, 3]), ("TILE", [1, 2]), ("TRANSPOSE", [1, 0]), ("BROADCAST_TO", [3, 6]),
                        ("PAD", [[1, 1], [0, 0]]), ("SUM", [1]), ("REVERSE_V2", [1])]:  # fmt: skip
        case(name, [Tensor([3, 6]), Value("i32", np.array(numbers))], "Reducer" if name == "SUM" else None)
    case("STRIDED_SLICE", [Tensor([6]), Value("i32", np.array([1])), ints([4]), ints([1])], "StridedSlice")
    case("UNSORTED_SEGMENT_SUM", [Tensor([3, 6]), Value("i32", np.array([1, 0, 1])), ints(2)])
    case("SCATTER_ND", [Value("i32", np.array([[2], [0]])), Tensor([2, 6]), ints([3, 6])])
    case("SUM", [Tensor(shape), ints(np.zeros(0))], "Reducer")
    case("SUM", [Tensor(shape), ints(1)], "Reducer")
    case("LEAKY_RELU", [Tensor(shape)], "LeakyRelu", alpha=1.5)
    case("LEAKY_RELU", [Tensor(shape)], "LeakyRelu", alpha=-0.5)
    for dilation, stride in [(2, 1), (2, 2)]:
        window: Options = {
            "strideW": stride,
            "strideH": stride,
            "dilationHFactor": dilation,
            "dilationWFactor": dilation,
        }
        case("CONV_2D", [Tensor([1, 8, 7, 4]), const([3, 3, 2, 4]), const([3])], "Conv2D", **window)
        operands: list[Tensor | Value] = [Tensor([1, 8, 7, 4]), const([1, 3, 2, 4]), const([4])]
        case("DEPTHWISE_CONV_2D", operands, "DepthwiseConv2D", depthMultiplier=1, **window)
    for name in ["AVERAGE_POOL_2D", "MAX_POOL_2D"]:
        case(name, [Tensor([1, 2, 2, 4])], "Pool2D", filterWidth=5, filterHeight=5, strideW=3, strideH=3)
