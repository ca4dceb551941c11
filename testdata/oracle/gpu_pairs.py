"""Models of two operators in a row, because the GPU delegate merges neighbours, and not always rightly."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from gpu_delegate import Job
from one_operator import Operand, Operator, Value, pack, run_here
from operator_examples import ints
from small_graphs import Graph

#: Makes an operator whose first computed operand is the given image.
Step = Callable[[Value], Operator]
UNIT = {"strideW": 1, "strideH": 1}


def floats(*shape: int, constant: bool = True) -> Value:
    return Value("f32", np.random.default_rng(sum(shape)).uniform(-2, 2, shape), constant)


def operator(name: str, inputs: list[Value], table: str | None = None, **options: Any) -> Operator:
    return Operator(name, inputs, [Value("f32", np.zeros(()))], table, options)


def depth(x: Value) -> int:
    return int(x.data.shape[-1])


def convolution(x: Value, filters: int = 8, groups: int = 1, padding: int = 1) -> Operator:
    weights = floats(filters, 2, 2, max(1, depth(x) // groups))
    return operator("CONV_2D", [x, weights, floats(filters)], "Conv2D", padding=padding, **UNIT)


def depthwise(x: Value, multiplier: int = 1) -> Operator:
    operands = [x, floats(1, 2, 2, depth(x) * multiplier), floats(depth(x) * multiplier)]
    return operator("DEPTHWISE_CONV_2D", operands, "DepthwiseConv2D", depthMultiplier=multiplier, padding=1, **UNIT)


def dense(x: Value, units: int = 8) -> Operator:
    return operator("FULLY_CONNECTED", [x, floats(units, depth(x)), floats(units)], "FullyConnected", keepNumDims=True)


def transposed(x: Value) -> Operator:
    _, height, width, channels = x.data.shape
    operands = [ints([1, height + 1, width + 1, 8]), floats(8, 2, 2, channels), x, floats(8)]
    return operator("TRANSPOSE_CONV", operands, "TransposeConv", padding=1, **UNIT)


def pool(name: str) -> Step:
    return lambda x: operator(name, [x], "Pool2D", filterWidth=2, filterHeight=2, padding=1, **UNIT)


def with_constant(name: str, *shape: int) -> Step:
    return lambda x: operator(name, [x, floats(*shape)])


def margins(channels: int = 0) -> Value:
    return ints([[0, 0], [0, 0], [0, 0], [0, channels]] if channels else [[0, 0], [1, 1], [1, 2], [0, 0]])


def join_zeros(x: Value) -> Operator:
    zeros = Value("f32", np.zeros_like(x.data[:, :1]), True)
    return operator("CONCATENATION", [x, zeros], "Concatenation", axis=1)


LAYERS: dict[str, Step] = {
    "CONV_2D": convolution,
    "CONV_2D same": lambda x: convolution(x, padding=0),
    "CONV_2D grouped": lambda x: convolution(x, groups=2),
    "CONV_2D to one channel": lambda x: convolution(x, filters=1),
    "DEPTHWISE_CONV_2D": depthwise,
    "DEPTHWISE_CONV_2D doubling": lambda x: depthwise(x, 2),
    "FULLY_CONNECTED": dense,
    "FULLY_CONNECTED to one channel": lambda x: dense(x, 1),
    "TRANSPOSE_CONV": transposed,
    "AVERAGE_POOL_2D": pool("AVERAGE_POOL_2D"),
    "MAX_POOL_2D": pool("MAX_POOL_2D"),
}
PADS: dict[str, Step] = {
    "PAD": lambda x: operator("PAD", [x, margins()]),
    "PAD of channels": lambda x: operator("PAD", [x, margins(4)]),
    "PADV2": lambda x: operator("PADV2", [x, margins(), floats()]),
    "PADV2 of channels": lambda x: operator("PADV2", [x, margins(4), floats()]),
    "MIRROR_PAD": lambda x: operator("MIRROR_PAD", [x, margins()], "MirrorPad"),
    "CONCATENATION with zeros": join_zeros,
}
ARITHMETIC: dict[str, Step] = {
    "ADD scalar": with_constant("ADD"),
    "ADD vector": with_constant("ADD", 8),
    "ADD column": lambda x: operator("ADD", [x, floats(1, x.data.shape[1], 1, 1)]),
    "ADD computed": lambda x: operator("ADD", [x, floats(*x.data.shape, constant=False)]),
    "ADD computed vector": lambda x: operator("ADD", [x, floats(1, 1, 1, max(8, depth(x)), constant=False)]),
    "MUL scalar": with_constant("MUL"),
    "MUL vector": with_constant("MUL", 8),
    "SUB vector": with_constant("SUB", 8),
}


def joined(first: bytes, second: bytes) -> bytes:
    """One model, in which the result of the first takes the place of the second's first input."""
    model = schema.ModelT.InitFromPackedBuf(first)
    other = schema.ModelT.InitFromPackedBuf(second)
    graph = model.subgraphs[0]
    appended = other.subgraphs[0]
    indices = {appended.inputs[0]: graph.outputs[0]}
    for index, tensor in enumerate(appended.tensors):
        if index not in indices:
            indices[index] = len(graph.tensors)
            tensor.name = b"second_" + tensor.name
            tensor.buffer += len(model.buffers)
            graph.tensors.append(tensor)
    node = appended.operators[0]
    node.inputs = [indices[index] for index in node.inputs]
    node.outputs = [indices[index] for index in node.outputs]
    node.opcodeIndex = 1
    graph.operators.append(node)
    graph.inputs = [*graph.inputs, *(indices[index] for index in appended.inputs[1:])]
    graph.outputs = node.outputs
    model.buffers += other.buffers
    model.operatorCodes += other.operatorCodes
    return pack(model)


def job_for(steps: tuple[Step, Step], channels: int) -> Job | None:
    """None if LiteRT's own kernels refuse the shapes."""
    value = floats(1, 3, 4, channels, constant=False)
    feeds = [value.stored()]
    files = []
    for step in steps:
        made = step(value)
        results = made.run("builtin")
        if results is None:
            return None
        feeds += [other.stored() for other in made.inputs if not other.constant and other is not value]
        made.outputs[0].data = results[0]
        files.append(made.file())
        value = Value("f32", results[0])
    file = joined(*files)
    return Job(file, feeds, run_here(file, "builtin", feeds))


def pairs() -> Iterator[tuple[str, tuple[Step, Step], int]]:
    """The name, the steps and the input's channels of each case."""
    groups = [(PADS, LAYERS, 8), (PADS, ARITHMETIC, 4), (LAYERS, ARITHMETIC, 8), (ARITHMETIC, LAYERS, 8),
              (ARITHMETIC, LAYERS, 1), (ARITHMETIC, ARITHMETIC, 1)]  # fmt: skip
    for firsts, seconds, channels in groups:
        for first, second in product(firsts, seconds):
            yield f"{first}, then {second}, from {channels} channels", (firsts[first], seconds[second]), channels


#: The options table, the options and the result's shape of operators that can take a 1x3x3 tensor twice.
REPEATERS: dict[str, tuple[str, dict[str, Any], tuple[int, ...]]] = {
    "ADD": ("", {}, (1, 3, 3)),
    "MUL": ("", {}, (1, 3, 3)),
    "SUB": ("", {}, (1, 3, 3)),
    "CONCATENATION": ("Concatenation", {"axis": 1}, (1, 6, 3)),
    "PACK": ("Pack", {"valuesCount": 2, "axis": 1}, (1, 2, 3, 3)),
    "BATCH_MATMUL": ("BatchMatMul", {}, (1, 3, 3)),
}


def repeating_job(name: str, through_reshape: bool) -> Job:
    """The delegate removes a reshape that keeps the layout, after which both operands are one tensor."""
    table, options, shape = REPEATERS[name]
    value = floats(1, 3, 3, constant=False)
    graph = Graph()
    x = graph.input(value.operand())
    other = graph.op("RESHAPE", [x, graph.constant([1, 3, 3])], value.operand()) if through_reshape else x
    file = graph.returns(graph.op(name, [x, other], Operand("float32", shape), table, **options))
    return Job(file, [value.stored()], run_here(file, "builtin", [value.stored()]))
