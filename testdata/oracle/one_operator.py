"""Builds models of a single operator and runs them in LiteRT and TFLite Micro.

`Operand` and `Case` say exactly what the file holds. `Value` and `Operator` are shorthand in real numbers.
"""

import faulthandler
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers
from tflite_micro.python.tflite_micro import runtime as micro

PLAIN = {
    "f32": "float32", "f16": "float16", "f64": "float64", "i8": "int8", "i16": "int16",
    "i32": "int32", "i64": "int64", "u8": "uint8", "u16": "uint16", "u32": "uint32",
    "u64": "uint64", "bool": "bool", "c64": "complex64",
}  # fmt: skip
QUANTIZED = {"q8": "int8", "qu8": "uint8", "q16": "int16"}
TYPES = PLAIN | QUANTIZED
Grid = tuple[float, int]


@dataclass
class Operand:
    """A tensor. One with `data` is fed at run time, unless it is `constant`."""

    dtype: str
    shape: tuple[int, ...] = ()
    scale: Any = None
    zero_point: int = 0
    axis: int = 0
    data: np.ndarray | None = None
    constant: bool = False
    variable: bool = False
    block_scales: "Operand | None" = None


@dataclass
class Case:
    op: str
    inputs: list[Operand | None]
    outputs: list[Operand]
    options: str = ""
    fields: dict[str, Any] = field(default_factory=dict)
    intermediates: list[Operand] = field(default_factory=list)
    #: The runtimes that have a correct kernel: see `run`.
    runtimes: tuple[str, ...] = ("reference", "micro")
    version: int = 1

    def feeds(self) -> list[np.ndarray]:
        return [x.data for x in self.inputs if x and x.data is not None and not x.constant]


def constant(values: Any, dtype: str = "int32") -> Operand:
    data = np.asarray(values, dtype)
    return Operand(dtype, data.shape, data=data, constant=True)


def stored_bytes(operand: Operand) -> np.ndarray:
    assert operand.data is not None
    if operand.dtype != "int4":
        return np.frombuffer(operand.data.tobytes(), np.uint8)
    nibbles = np.append(operand.data.ravel(), [0] * (operand.data.size % 2)).astype(np.int8).view(np.uint8) & 15
    return nibbles[0::2] | nibbles[1::2] << 4


def add_tensor(model: Any, operand: Operand | None) -> int:
    if operand is None:
        return -1
    tensor = schema.TensorT(shape=list(operand.shape), isVariable=operand.variable, hasRank=True)
    tensor.type = getattr(schema.TensorType, operand.dtype.upper())
    if operand.constant:
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(data=stored_bytes(operand)))
    if operand.scale is not None:
        scales = np.atleast_1d(np.float32(operand.scale)).tolist()
        zero_points = [operand.zero_point] * len(scales)
        tensor.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=zero_points, quantizedDimension=operand.axis
        )
    if operand.block_scales:
        block = operand.shape[-1] // operand.block_scales.shape[-1]
        details = schema.BlockwiseQuantizationT(add_tensor(model, operand.block_scales), -1, block)
        kind = schema.QuantizationDetails.BlockwiseQuantization
        tensor.quantization = schema.QuantizationParametersT(detailsType=kind, details=details)
    tensors = model.subgraphs[0].tensors
    tensor.name = f"t{len(tensors):02}"
    tensors.append(tensor)
    return len(tensors) - 1


def serialize(case: Case, output_shapes: list[tuple[int, ...]] | None = None) -> bytes:
    """An `op` that is no builtin is written as a custom operator, with `fields` as its options."""
    code = getattr(schema.BuiltinOperator, case.op, schema.BuiltinOperator.CUSTOM)
    custom = case.op if code == schema.BuiltinOperator.CUSTOM else None
    graph = schema.SubGraphT(tensors=[])
    model = schema.ModelT(version=3, subgraphs=[graph], buffers=[schema.BufferT()])
    model.operatorCodes = [schema.OperatorCodeT(min(code, 127), custom, case.version, code)]
    inputs = [add_tensor(model, x) for x in case.inputs]
    graph.inputs = [i for i, x in zip(inputs, case.inputs, strict=True) if x and x.data is not None and not x.constant]
    for position, index in enumerate(graph.inputs):
        graph.tensors[index].name = f"input{position}"
    graph.outputs = [add_tensor(model, x) for x in case.outputs]
    for index, shape in zip(graph.outputs, output_shapes or [], strict=False):
        graph.tensors[index].shape = list(shape)
    operator = schema.OperatorT(inputs=inputs, outputs=graph.outputs)
    operator.intermediates = [add_tensor(model, x) for x in case.intermediates]
    if custom:
        operator.customOptions = list(flexbuffers.Dumps(case.fields))
    elif case.options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{case.options}Options")
        operator.builtinOptions = getattr(schema, f"{case.options}OptionsT")(**case.fields)
    graph.operators = [operator]
    return pack(model)


@dataclass
class Value:
    """A tensor. `data` holds real numbers, whatever the type."""

    type: str
    data: np.ndarray
    constant: bool = False
    grid: Grid | None = None

    def __post_init__(self) -> None:
        self.data = np.asarray(self.data)
        default = {"q8": (1 / 16, 0), "qu8": (1 / 16, 128), "q16": (1 / 4096, 0)}
        self.grid = self.grid or default.get(self.type)

    def stored(self) -> np.ndarray:
        data = np.round(self.data / self.grid[0]) + self.grid[1] if self.grid else self.data
        return np.asarray(data).astype(TYPES[self.type])

    def operand(self) -> Operand:
        scale, zero_point = self.grid or (None, 0)
        return Operand(TYPES[self.type], self.data.shape, scale, zero_point, 0, self.stored(), self.constant)

    def real(self, stored: np.ndarray) -> np.ndarray:
        values = stored.real.astype(np.float64)
        return (values - self.grid[1]) * self.grid[0] if self.grid else values


@dataclass
class Operator:
    name: str
    inputs: list[Value]
    outputs: list[Value]
    table: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    version: int = 1

    def file(self) -> bytes:
        inputs, outputs = ([value.operand() for value in values] for values in (self.inputs, self.outputs))
        return serialize(Case(self.name, [*inputs], outputs, self.table or "", self.options, version=self.version))

    def run(self, runtime: str) -> list[np.ndarray] | None:
        """The real outputs, or None if the runtime refuses the model or dies."""
        feeds = [value.stored() for value in self.inputs if not value.constant]
        outputs = run(self.file(), runtime, feeds, len(self.outputs))
        return outputs and [value.real(stored) for value, stored in zip(self.outputs, outputs, strict=True)]


def pack(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def run(model: bytes, runtime: str, feeds: list[np.ndarray], outputs: int = 1) -> list[np.ndarray] | None:
    """Runs in `xnnpack`, `builtin`, `reference` or `micro`. None if that refuses the model or dies."""
    return _in_child(lambda: run_here(model, runtime, feeds, outputs))


def run_here(model: bytes, runtime: str, feeds: list[np.ndarray], outputs: int = 1) -> list[np.ndarray]:
    """As `run`, for a model that is known to work."""
    return _run_micro(model, feeds, outputs) if runtime == "micro" else _run_litert(model, runtime, feeds)


def _run_litert(model: bytes, runtime: str, feeds: list[np.ndarray]) -> list[np.ndarray]:
    resolver = {
        "xnnpack": OpResolverType.AUTO,
        "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "reference": OpResolverType.BUILTIN_REF,
    }[runtime]
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for details, feed in zip(interpreter.get_input_details(), feeds, strict=False):
        interpreter.set_tensor(details["index"], feed)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def _run_micro(model: bytes, feeds: list[np.ndarray], outputs: int) -> list[np.ndarray]:
    interpreter = micro.Interpreter.from_bytes(model, arena_size=1 << 22)
    for index, feed in enumerate(feeds):
        interpreter.set_input(feed, index)
    interpreter.invoke()
    return [interpreter.get_output(index) for index in range(outputs)]


def _in_child(work: Callable[[], list[np.ndarray]]) -> list[np.ndarray] | None:
    """Kernels abort on some models, so each runs in a process of its own."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            faulthandler.disable()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            with os.fdopen(writer, "wb") as pipe:
                pipe.write(pickle.dumps(work()))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        result = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(result) if result else None
