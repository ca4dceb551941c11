"""What an application sees of a .tflite file in LiteRT: its ends, its layers' types and its results."""

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Details = dict[str, Any]


def behaviour(model: Path, by_signature: bool) -> dict[str, Any]:
    """TensorFlow's first converter writes no signatures, so applications find its tensors by name or position."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(model), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    ends: list[tuple[str, Details]] = []
    results = []
    if by_signature:
        for key in sorted(interpreter.get_signature_list()):
            runner = interpreter.get_signature_runner(key)
            inputs, outputs = runner.get_input_details(), runner.get_output_details()
            ends += [(f"{key}/{name}", tensor) for name, tensor in (inputs | outputs).items()]
            found = runner(**{name: sample(tensor) for name, tensor in inputs.items()})
            results += [real(found[name], tensor) for name, tensor in outputs.items()]
    else:
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        ends += [(tensor["name"], tensor) for tensor in inputs + outputs]
        for tensor in inputs:
            interpreter.set_tensor(tensor["index"], sample(tensor))
        interpreter.invoke()
        results += [real(interpreter.get_tensor(tensor["index"]), tensor) for tensor in outputs]
    return {
        "ends": [[name, t["dtype"].__name__, t["shape_signature"].tolist(), *t["quantization"]] for name, t in ends],
        "layers": layer_types(interpreter),
        "results": results,
    }


def sample(tensor: Details) -> np.ndarray:
    values = np.random.default_rng(0).uniform(-1, 1, tensor["shape"])
    scale, zero_point = tensor["quantization"]
    if scale:
        limits = np.iinfo(tensor["dtype"])
        values = np.clip(np.round(values / scale) + zero_point, limits.min, limits.max)
    return np.asarray(values).astype(tensor["dtype"])


def real(values: np.ndarray, tensor: Details) -> list[float]:
    scale, zero_point = tensor["quantization"]
    return [round((float(value) - zero_point) * (scale or 1), 5) for value in values.flat]


def layer_types(interpreter: Interpreter) -> list[str]:
    """For each dense layer, the type that it computes in and the type that its weights are stored in."""
    types = {tensor["index"]: tensor["dtype"].__name__ for tensor in interpreter.get_tensor_details()}
    operators = interpreter._get_ops_details()
    widened = {op["outputs"][0]: op["inputs"][0] for op in operators if op["op_name"] == "DEQUANTIZE"}
    return [
        f"{types[op['outputs'][0]]}, {types[widened.get(op['inputs'][1], op['inputs'][1])]}"
        for op in operators
        if op["op_name"] == "FULLY_CONNECTED"
    ]
