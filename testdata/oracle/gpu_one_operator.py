"""What the GPU delegate's one-operator cases are written with, and the cases that cover every operator."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from gpu_delegate import Job
from one_operator import Operator, Value, pack, run_here
from operator_examples import EXAMPLES

Shape = Sequence[int]
#: A shape of each rank. The delegate treats the first axis as a batch, so it is not 1 here.
SHAPES: list[list[int]] = [[], [6], [3, 6], [2, 3, 6], [2, 3, 4, 6], [2, 3, 2, 2, 3]]
VERSIONED = """ABS ADD ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL CAST CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE DIV
EQUAL FLOOR_DIV GATHER GELU GREATER_EQUAL LESS LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NOT_EQUAL PACK
PAD PADV2 QUANTIZE RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SELECT SLICE SOFTMAX SPLIT STRIDED_SLICE SUB
TANH TILE TRANSPOSE TRANSPOSE_CONV UNPACK"""
TWICE = "with one tensor twice"
Options = dict[str, Any]
CASES: dict[str, Operator] = {}


@dataclass
class Tensor:
    """An operand whose values are drawn when it is added to a case. They are positive unless `signed`."""

    shape: Shape
    type: str = "f32"
    constant: bool = False
    signed: bool = True

    def draw(self, seed: int) -> Value:
        random = np.random.default_rng(seed)
        if self.type == "bool":
            return Value("bool", random.integers(0, 2, self.shape), self.constant)
        values = random.uniform(0.3, 3, self.shape) if self.type[0] in "fq" else random.integers(1, 9, self.shape)
        if self.signed and self.type[0] != "u":
            values = values * random.choice([-1, 1], self.shape)
        return Value(self.type, values, self.constant)


def const(shape: Shape, type: str = "f32") -> Tensor:
    return Tensor(shape, type, constant=True)


def describe(value: Value) -> str:
    if value.constant and value.type == "i32" and value.data.size <= 10:
        return str(value.data.tolist()).replace(" ", "")
    return "const_" * value.constant + "x".join([*map(str, value.data.shape), value.type])


def case(name: str, inputs: list[Tensor | Value], table: str | None = None, results: str = "", **options: Any) -> None:
    """`results` lists the types of the results. By default there is one, of the first drawn operand's type."""
    values = [x.draw(seed) if isinstance(x, Tensor) else x for seed, x in enumerate(inputs)]
    results = results or next(x.type for x in inputs if isinstance(x, Tensor))
    outputs = [Value(type, np.zeros(())) for type in results.split()]
    words = [name, *map(describe, values), *(f"{key}={value}" for key, value in options.items()), "to", outputs[0].type]
    CASES[" ".join(words)] = Operator(name, values, outputs, table, options, 2 if name == "BROADCAST_TO" else 1)


def every_operator() -> None:
    for name, example in EXAMPLES.items():
        for type in ["bool"] if "LOGICAL" in name or name in ("REDUCE_ANY", "REDUCE_ALL") else ["f32", "i32", "q8"]:
            CASES[f"{name} {type}"] = example(type, 5 if "3D" in name else 4)
    moves = "RESHAPE TRANSPOSE CONCATENATION SLICE STRIDED_SLICE GATHER PAD TILE SPLIT PACK UNPACK REVERSE_V2 CAST"
    for name, type in product([*moves.split(), "SELECT", "ADD", "EQUAL"], ["bool", "i64", "u8"]):
        CASES[f"{name} {type}"] = EXAMPLES[name](type, 4)
    for name in [
        "ABS",
        "ADD",
        "RESHAPE",
        "TRANSPOSE",
        "CONCATENATION",
        "SLICE",
        "SUM",
        "SOFTMAX",
        "BATCH_MATMUL",
        "PAD",
        "FULLY_CONNECTED",
    ]:
        CASES[f"{name} f32 rank 5"] = EXAMPLES[name]("f32", 5)


def repeated_operands() -> None:
    for name in ["ADD", "MUL", "SUB", "MAXIMUM", "EQUAL", "BATCH_MATMUL", "PACK", "CONCATENATION", "SELECT", "ADD_N"]:
        CASES[f"{name} {TWICE}"] = EXAMPLES[name]("f32", 3)


def repeat_last_operand(file: bytes) -> bytes:
    """Makes the operator take its last operand but one in the last place too."""
    model = schema.ModelT.InitFromPackedBuf(file)
    graph = model.subgraphs[0]
    operator = graph.operators[0]
    operator.inputs = [*operator.inputs[:-1], operator.inputs[-2]]
    graph.inputs = graph.inputs[:-1]
    return pack(model)


def versions() -> None:
    for name in VERSIONED.split():
        for version in range(2, 10):
            operator = EXAMPLES[name]("q8" if name == "DEQUANTIZE" else "f32", 4)
            operator.version = version
            CASES[f"{name} version {version}"] = operator


def job_for(name: str, operator: Operator) -> Job | None:
    """The case with the results of LiteRT's own kernels, unless they refuse it."""
    results = operator.run("builtin")
    if results is None or not all(np.isfinite(result).all() for result in results):
        return None
    for output, result in zip(operator.outputs, results, strict=True):
        output.data = result
    feeds = [value.stored() for value in operator.inputs if not value.constant]
    file = operator.file()
    if name.endswith(TWICE):
        file = repeat_last_operand(file)
        feeds.pop()
    job = Job(file, feeds, run_here(file, "builtin", feeds))
    if any(output.grid for output in operator.outputs):
        # The delegate computes quantized operators in float, and may round to the next integer.
        job.tolerance = 1 / max(1, np.abs(job.expected[0].astype(int)).max())
    return job
