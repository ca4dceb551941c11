"""Measures what LiteRT's operators cost on one thread, and prints the table `quant/src/costs/measured.csv`.

A cell is the nanoseconds for one element, or for one multiply-add of a layer, and is empty if there is no such kernel.
`quant/src/costs/mod.rs` says which elements count. The rows in lower case are no single operators.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from operator_profile import declined_operators, fastest_calls, pack, seconds_of_empty_call

sys.path.append(str(Path(__file__).parents[1] / "testdata" / "oracle"))
from one_operator import Operand, add_tensor, constant
from operator_examples import FIXED_GRIDS

COLUMNS = [
    ("xnnpack", "float32"),
    ("xnnpack", "int8"),
    ("builtin", "float32"),
    ("builtin", "int8"),
    ("builtin", "int16"),
]
IMAGE = (1, 32, 32, 64)
ELEMENTS = 32 * 32 * 64
CHAIN = 100
SWEEPS = 10
RNG = np.random.default_rng(0)


@dataclass
class Step:
    """An operator in a chain. `operands` follow the result of the step before."""

    op: str
    dtype: str
    operands: list[Operand] = field(default_factory=list)
    options: Any = None
    #: The position of the result of the step before.
    position: int = 0
    results: int = 1


@dataclass
class Chain:
    source: Operand
    steps: list[Step]
    #: What its time is divided by.
    work: int = ELEMENTS


def tensor(dtype: str, shape: Sequence[int] = IMAGE, is_constant: bool = False) -> Operand:
    """Positive values, which every operator takes."""
    data = RNG.integers(1, 100, shape) / (64 if dtype == "float32" else 1)
    scale = None if dtype == "float32" else 1 / 64
    return Operand(dtype, tuple(shape), scale, data=data.astype(dtype), constant=is_constant)


def result(step: Step, shape: Sequence[int]) -> Operand:
    """LiteRT infers the shape, apart from that of a SLICE."""
    if step.op == "SLICE":
        shape = np.asarray(step.operands[1].data).tolist()
    if step.dtype not in ("int8", "int16"):
        return Operand(step.dtype, tuple(shape))
    fixed = FIXED_GRIDS.get(step.op, {}).get("q8" if step.dtype == "int8" else "q16")
    return Operand(step.dtype, tuple(shape), *(fixed or (1 / 64, 0)))


def load(chain: Chain, kernels: str) -> Interpreter:
    graph = schema.SubGraphT(tensors=[], operators=[])
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[graph], buffers=[schema.BufferT()])
    feed = {add_tensor(model, chain.source): chain.source.data}
    outputs = list(feed)
    for step in chain.steps:
        inputs = [add_tensor(model, operand) for operand in step.operands]
        feed |= {index: x.data for index, x in zip(inputs, step.operands, strict=True) if not x.constant}
        inputs.insert(step.position, outputs[0])
        outputs = [add_tensor(model, result(step, chain.source.shape)) for _ in range(step.results)]
        operator = schema.OperatorT(len(model.operatorCodes), inputs, outputs, builtinOptions=step.options)
        if step.options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(step.options).__name__[:-1])
        code = getattr(schema.BuiltinOperator, step.op)
        model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 1 + (step.op == "BROADCAST_TO"), code))
        graph.operators.append(operator)
    graph.inputs, graph.outputs = list(feed), outputs
    resolver = OpResolverType.AUTO if kernels == "xnnpack" else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=pack(model), experimental_op_resolver_type=resolver, num_threads=1)
    interpreter.allocate_tensors()
    for index, data in feed.items():
        interpreter.set_tensor(index, data)
    return interpreter


def simple(op: str, *operands: Any, options: Any = None, work: int = ELEMENTS, **step: int) -> Callable[[str], Chain]:
    """An operator on an image, with constant int32 operands."""
    constants = [constant(operand) for operand in operands]
    return lambda dtype: Chain(tensor(dtype), [Step(op, dtype, constants, options, **step)], work)


def binary(op: str, options: Any = None, work: int = ELEMENTS, result_type: str = "") -> Callable[[str], Chain]:
    return lambda dtype: Chain(tensor(dtype), [Step(op, result_type or dtype, [tensor(dtype)], options)], work)


def with_constant(op: str, shape: Sequence[int]) -> Callable[[str], Chain]:
    return lambda dtype: Chain(tensor(dtype), [Step(op, dtype, [tensor(dtype, shape, True)])])


def layer(
    op: str, weights: tuple[int, ...], options: Any, int16_bias: str = "int64", per_pixel: int = 0
) -> Callable[[str], Chain]:
    """The work is the multiply-adds, or else so much for each pixel."""

    def chain(dtype: str) -> Chain:
        axis = 3 if op == "DEPTHWISE_CONV_2D" else 0
        filters = tensor("float32" if dtype == "float32" else "int8", weights, True)
        bias = constant(np.zeros(weights[axis]), {"int8": "int32", "int16": int16_bias}.get(dtype, dtype))
        if dtype != "float32":
            filters.scale, filters.axis = np.full(weights[axis], 2.0**-12), axis
            bias.scale = filters.scale / 64
        step = Step(op, dtype, [filters, bias], options)
        if op == "TRANSPOSE_CONV":
            step.operands, step.position = [constant([1, 64, 64, weights[0]]), filters, bias], 2
        return Chain(tensor(dtype, (1, 32, 32, weights[-1])), [step], 32 * 32 * (per_pixel or int(np.prod(weights))))

    return chain


def single_row(dtype: str) -> Chain:
    options = schema.FullyConnectedOptionsT(quantizedBiasType=schema.TensorType.INT32)
    steps = layer("FULLY_CONNECTED", (512, 128), options, "int32")(dtype).steps
    return Chain(tensor(dtype, (1, 128)), steps, 512 * 128)


def conversion(source: str = "", target: str = "") -> Callable[[str], Chain]:
    op = "DEQUANTIZE" if target == "float32" else "QUANTIZE"
    return lambda dtype: Chain(tensor(source or dtype), [Step(op, target or dtype)])


def matrix_product(dtype: str) -> Chain:
    step = Step("BATCH_MATMUL", dtype, [tensor(dtype, (1, 32, 64, 64))], schema.BatchMatMulOptionsT())
    return Chain(tensor(dtype), [step], ELEMENTS * 64)


def lookup_table(dtype: str) -> Chain:
    return Chain(tensor(dtype), [Step("DEQUANTIZE", "float32"), Step("GELU", "float32"), Step("QUANTIZE", dtype)])


def tiny_operators(dtype: str) -> Chain:
    other = tensor(dtype, (2,), True)
    return Chain(tensor(dtype, (2,)), [Step("ADD", dtype, [other], ADD)] * CHAIN, CHAIN)


def tiny_partitions(dtype: str) -> Chain:
    chain = tiny_operators(dtype)
    chain.steps = [chain.steps[0], Step("REVERSE_V2", dtype, [constant([0])])] * CHAIN
    return chain


ADD = schema.AddOptionsT(potScaleInt16=False)
POOL = schema.Pool2DOptionsT(strideW=2, strideH=2, filterWidth=2, filterHeight=2)
CONV = schema.Conv2DOptionsT(strideW=1, strideH=1)
CONV_INT32 = schema.Conv2DOptionsT(strideW=1, strideH=1, quantizedBiasType=schema.TensorType.INT32)
DEPTHWISE = schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)
TRANSPOSED = schema.TransposeConvOptionsT(strideW=2, strideH=2)
PADDINGS = [[0, 0], [1, 1], [1, 1], [0, 0]]
UNARY = "ABS NEG SQUARE SQRT RSQRT EXP LOG RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU LOGISTIC TANH HARD_SWISH GELU"
ROWS: dict[str, Callable[[str], Chain]] = {
    "CONV_2D": layer("CONV_2D", (64, 3, 3, 64), CONV),
    "DEPTHWISE_CONV_2D": layer("DEPTHWISE_CONV_2D", (1, 3, 3, 64), DEPTHWISE),
    "TRANSPOSE_CONV": layer("TRANSPOSE_CONV", (64, 2, 2, 64), TRANSPOSED),
    "FULLY_CONNECTED": layer("FULLY_CONNECTED", (256, 64), schema.FullyConnectedOptionsT()),
    "BATCH_MATMUL": matrix_product,
    "layer with int32 sums": layer("CONV_2D", (256, 3, 3, 32), CONV_INT32, "int32"),
    "term of narrow int32 sums": layer("CONV_2D", (16, 5, 5, 16), CONV_INT32, "int32", per_pixel=25 * 16),
    "weight packed for int32 sums": single_row,
    "large depthwise window": layer("DEPTHWISE_CONV_2D", (1, 7, 7, 64), DEPTHWISE),
    "tap of a narrow convolution": layer("CONV_2D", (32, 5, 5, 1), CONV, per_pixel=2 * 25),
    "pixel of a transposed convolution": layer("TRANSPOSE_CONV", (16, 2, 2, 8), TRANSPOSED, per_pixel=4),
    "run of a GATHER": simple("GATHER", range(64), options=schema.GatherOptionsT(3)),
    "QUANTIZE": conversion(source="float32"),
    "DEQUANTIZE": conversion(target="float32"),
    "requantization from int8": conversion(source="int8"),
    "lookup table": lookup_table,
    "operator call": tiny_operators,
    "partition": tiny_partitions,
    **{op: simple(op) for op in UNARY.split()},
    "LEAKY_RELU": simple("LEAKY_RELU", options=schema.LeakyReluOptionsT(0.25)),
    "SOFTMAX": simple("SOFTMAX", options=schema.SoftmaxOptionsT(1.0)),
    "LOG_SOFTMAX": simple("LOG_SOFTMAX"),
    "L2_NORMALIZATION": simple("L2_NORMALIZATION", options=schema.L2NormOptionsT()),
    "ADD": binary("ADD", ADD),
    "SUB": binary("SUB", schema.SubOptionsT(potScaleInt16=False)),
    "MUL": binary("MUL", schema.MulOptionsT()),
    "DIV": binary("DIV", schema.DivOptionsT()),
    "SQUARED_DIFFERENCE": binary("SQUARED_DIFFERENCE"),
    "MAXIMUM": with_constant("MAXIMUM", ()),
    "MINIMUM": with_constant("MINIMUM", ()),
    "PRELU": with_constant("PRELU", (64,)),
    **{
        op: binary(op, result_type="bool")
        for op in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    },
    **{op: simple(op, [1, 2], options=schema.ReducerOptionsT()) for op in ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"]},
    "AVERAGE_POOL_2D": simple("AVERAGE_POOL_2D", options=POOL),
    "MAX_POOL_2D": simple("MAX_POOL_2D", options=POOL),
    "RESIZE_BILINEAR": simple("RESIZE_BILINEAR", [64, 64], options=schema.ResizeBilinearOptionsT(), work=4 * ELEMENTS),
    "RESIZE_NEAREST_NEIGHBOR": simple(
        "RESIZE_NEAREST_NEIGHBOR", [64, 64], options=schema.ResizeNearestNeighborOptionsT(), work=4 * ELEMENTS
    ),
    "RESHAPE": simple("RESHAPE", [1024, 64]),
    "TRANSPOSE": simple("TRANSPOSE", [0, 3, 1, 2]),
    "CONCATENATION": binary("CONCATENATION", schema.ConcatenationOptionsT(3), 2 * ELEMENTS),
    "SPLIT": simple("SPLIT", 3, options=schema.SplitOptionsT(2), position=1, results=2),
    "SLICE": simple("SLICE", [0, 0, 0, 0], [1, 32, 32, 32], work=ELEMENTS // 2),
    "STRIDED_SLICE": simple(
        "STRIDED_SLICE", [0] * 4, [1, 32, 32, 32], [1] * 4, options=schema.StridedSliceOptionsT(), work=ELEMENTS // 2
    ),
    "GATHER": simple("GATHER", range(32), options=schema.GatherOptionsT(1)),
    "TILE": simple("TILE", [1, 1, 2, 1], work=2 * ELEMENTS),
    "PAD": simple("PAD", PADDINGS),
    "MIRROR_PAD": simple("MIRROR_PAD", PADDINGS, options=schema.MirrorPadOptionsT()),
    "DEPTH_TO_SPACE": simple("DEPTH_TO_SPACE", options=schema.DepthToSpaceOptionsT(2)),
    "SPACE_TO_DEPTH": simple("SPACE_TO_DEPTH", options=schema.SpaceToDepthOptionsT(2)),
}
#: These rows have no meaning in some columns, where the kernels would abort or do something else.
ONLY = {
    "layer with int32 sums": [("builtin", "int16")],
    "term of narrow int32 sums": [("builtin", "int16")],
    "weight packed for int32 sums": [("builtin", "int16")],
    "lookup table": [("xnnpack", "int8")],
    "partition": COLUMNS[:2],
}


def measure(name: str, kernels: str, dtype: str, overhead: float) -> float:
    """Infinite if there is no such kernel."""
    if (kernels, dtype) not in ONLY.get(name, COLUMNS):
        return math.inf
    chain = ROWS[name](dtype)
    try:
        interpreter = load(chain, kernels)
        if kernels == "xnnpack" and name != "partition" and declined_operators(interpreter):
            return math.inf
        [seconds] = fastest_calls([interpreter], 3)
    except RuntimeError:
        return math.inf
    return max(seconds - overhead, 0) * 1e9 / chain.work


def main() -> None:
    overhead = seconds_of_empty_call()
    # Each cell is measured at several moments, so that a spell of other load does not distort it.
    sweeps = [[[measure(name, *column, overhead) for column in COLUMNS] for name in ROWS] for _ in range(SWEEPS)]
    print("operator", *(f"{kernels} {dtype}" for kernels, dtype in COLUMNS), sep=",")
    for name, row in zip(ROWS, np.min(sweeps, axis=0), strict=True):
        print(name, *("" if math.isinf(cell) else f"{float(f'{cell:.2g}'):g}" for cell in row), sep=",")


if __name__ == "__main__":
    main()
