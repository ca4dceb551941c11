"""Times the operators of a .tflite file one by one, and tells which of them XNNPACK declines.

LiteRT's Python API has no profiler, so each operator is cut out into a model of its own, and gets the operands that
it had in the whole model. That misses what XNNPACK gains by fusing operators and by leaving out copies.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

#: These need other graphs or variables, and so cannot run alone.
NOT_ALONE = {"WHILE", "IF", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}


@dataclass
class OperatorTime:
    name: str
    dtype: str
    shapes: str
    is_delegated: bool
    seconds: float


def fastest_calls(interpreters: list[Interpreter], calls: int) -> list[float]:
    """The least processor seconds of a call. The models take turns, so that other load hits all alike."""
    fastest = [math.inf] * len(interpreters)
    for _ in range(math.ceil(calls / 3)):
        for index, interpreter in enumerate(interpreters):
            # The first call of a turn finds the caches full of another model.
            for _ in range(3):
                start = time.thread_time()
                interpreter.invoke()
                fastest[index] = min(fastest[index], time.thread_time() - start)
    return fastest


def declined_operators(interpreter: Interpreter) -> Counter[str]:
    """The operators of the main graph that run outside the delegate, once the tensors are allocated."""
    operators = interpreter._get_ops_details()
    originals = [op for op in operators if op["op_name"] != "DELEGATE"]
    producers = {tensor: op for op in originals for tensor in op["outputs"] if tensor >= 0}
    partitions = operators[len(originals) :]
    walks = [(list(partition["outputs"]), set(partition["inputs"])) for partition in partitions]
    # An assignment has no result from which to walk back. XNNPACK takes those of its own types.
    delegated = set()
    for op in originals:
        if op["op_name"] == "ASSIGN_VARIABLE" and op["operand_types"][1] in (np.float32, np.int8, np.uint8):
            delegated.add(op["index"])
            walks.append((list(op["inputs"]), {tensor for partition in partitions for tensor in partition["inputs"]}))
    for pending, inputs in walks:
        while pending:
            tensor = pending.pop()
            producer = producers.get(tensor)
            if producer and tensor not in inputs and producer["index"] not in delegated:
                delegated.add(producer["index"])
                pending += list(producer["inputs"])
    return Counter(op["op_name"] for op in originals if op["index"] not in delegated)


def pack(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def cut_out(model: Any, operator: Any, whole: Interpreter, unpacked: set[int]) -> Interpreter:
    """One operator as a model, with its inputs set. The `unpacked` tensors become constants."""
    graph = schema.SubGraphT(tensors=[], inputs=[])
    alone = schema.ModelT(version=3, operatorCodes=model.operatorCodes, subgraphs=[graph], buffers=[schema.BufferT()])
    positions, feed = {-1: -1}, []
    intermediates = [] if operator.intermediates is None else list(operator.intermediates)
    for index in [*operator.inputs, *operator.outputs, *intermediates]:
        if index in positions:
            continue
        old = model.subgraphs[0].tensors[index]
        shape = whole._get_tensor_details(index, 0)["shape"]
        tensor = schema.TensorT(shape, old.type, 0, old.name, old.quantization, old.isVariable)
        positions[index] = len(graph.tensors)
        graph.tensors.append(tensor)
        if model.buffers[old.buffer].data is not None:
            tensor.buffer = len(alone.buffers)
            alone.buffers.append(model.buffers[old.buffer])
        elif index in unpacked:
            tensor.buffer = len(alone.buffers)
            alone.buffers.append(schema.BufferT(np.frombuffer(whole.get_tensor(index).tobytes(), np.uint8)))
        elif index in operator.inputs and not old.isVariable:
            feed.append(whole.get_tensor(index))
            graph.inputs.append(positions[index])
    copy = schema.OperatorT()
    vars(copy).update(vars(operator))
    copy.inputs = [positions[index] for index in operator.inputs]
    copy.outputs = graph.outputs = [positions[index] for index in operator.outputs]
    copy.intermediates = [positions[index] for index in intermediates]
    graph.operators = [copy]
    interpreter = Interpreter(model_content=pack(alone), num_threads=1)
    interpreter.allocate_tensors()
    for position, array in zip(graph.inputs, feed, strict=True):
        interpreter.set_tensor(position, array)
    return interpreter


def run_once(interpreter: Interpreter, feed: list[np.ndarray]) -> None:
    """Gives the inputs the shapes of `feed`, which stays in them for later calls."""
    for details, array in zip(interpreter.get_input_details(), feed, strict=True):
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), feed, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()


def run_keeping_tensors(file: Path, feed: list[np.ndarray]) -> Interpreter:
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    whole = Interpreter(str(file), experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=True)
    run_once(whole, feed)
    return whole


def seconds_of_empty_call() -> float:
    graph = schema.SubGraphT(tensors=[schema.TensorT([1])], inputs=[0], outputs=[0], operators=[])
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[graph], buffers=[schema.BufferT()])
    interpreter = Interpreter(model_content=pack(model))
    interpreter.allocate_tensors()
    return fastest_calls([interpreter], 300)[0]


def profile(file: Path, feed: list[np.ndarray], calls: int) -> list[OperatorTime]:
    """Of the main graph. `feed` has an array for each input."""
    model = schema.ModelT.InitFromPackedBuf(file.read_bytes())
    whole = run_keeping_tensors(file, feed)
    overhead = seconds_of_empty_call()
    times = []
    # XNNPACK dequantizes constants once, when it loads the model.
    unpacked: set[int] = set()
    tensors = model.subgraphs[0].tensors
    for operator, details in zip(model.subgraphs[0].operators, whole._get_ops_details(), strict=True):
        name = details["op_name"]
        if name == "DEQUANTIZE" and model.buffers[tensors[operator.inputs[0]].buffer].data is not None:
            unpacked.update(operator.outputs)
            continue
        if name in NOT_ALONE or name.startswith("HASHTABLE"):
            continue
        alone = cut_out(model, operator, whole, unpacked)
        seconds = max(fastest_calls([alone], min(calls, 9))[0] - overhead, 0.0)
        shown = [alone._get_tensor_details(index, 0) for index in alone._get_op_details(0)["inputs"][:2]]
        shown.append(alone.get_output_details()[0])
        shapes = ["x".join(map(str, tensor["shape"])) or "scalar" for tensor in shown]
        described = f"{', '.join(shapes[:-1])} to {shapes[-1]}"
        dtype = np.dtype(shown[-1]["dtype"]).name
        times.append(OperatorTime(name, dtype, described, not declined_operators(alone), seconds))
    return times
