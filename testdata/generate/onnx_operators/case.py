"""How a sweep builds an ONNX graph, and how one case is run and recorded."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from draws import Draws, Shape, encode
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

MICROSOFT = "com.microsoft"
NUMBERS = ["float32"] * 4 + ["int32", "int64"]
ATTEMPTS = 40
# The newest opset for which ONNX Runtime has all kernels.
NEWEST = 24
SCHEMAS = onnx.defs.get_all_schemas_with_history()


def declare(name: str, dtype: Any, shape: Sequence[int | None] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Case(Draws):
    """One graph in the making. A tensor is its name."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self.opset = 18
        # ONNX's reference implementation stands in for an operator that ONNX Runtime lacks.
        self.needs_reference = False
        self.feeds: dict[str, np.ndarray] = {}
        self.inputs: list[onnx.ValueInfoProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.name_count = 0

    def since(self, op: str, first: int = 7) -> int:
        """Picks an opset in which the operator has just changed, or the newest."""

        versions = {max(schema.since_version, first) for schema in SCHEMAS if schema.name == op}
        self.opset = self.pick(sorted(version for version in versions if version <= NEWEST) or [max(versions)])
        self.needs_reference = self.opset > NEWEST
        return self.opset

    def name(self) -> str:
        self.name_count += 1
        return f"t{self.name_count}"

    def feed(self, value: np.ndarray, fixed: Iterable[int] = ()) -> str:
        name = self.name()
        self.feeds[name] = value
        self.inputs.append(declare(name, value.dtype, self.declared_shape(value.shape, fixed)))
        return name

    def input(self, shape: Shape, dtype: str = "float32", fixed: Iterable[int] = (), **bounds: float) -> str:
        return self.feed(self.values(shape, dtype, **bounds), fixed)

    def constant(self, value: Any, dtype: str = "int64") -> str:
        array = np.asarray(value, dtype)
        if self.chance(0.3):
            tensor = helper.make_tensor("", helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array.flatten())
        else:
            tensor = numpy_helper.from_array(array)
        if self.opset >= 9 and self.chance(0.2):
            return self.node("Constant", value=tensor)
        tensor.name = self.name()
        self.initializers.append(tensor)
        return tensor.name

    def parameter(self, value: Any, dtype: str = "int64", fed: float = 0.25) -> str:
        """A constant or, with probability `fed`, an input of a fixed shape."""
        array = np.asarray(value, dtype)
        return self.feed(array, range(array.ndim)) if self.chance(fed) else self.constant(array, dtype)

    def weights(self, shape: Shape, low: float = -1, high: float = 1) -> str:
        return self.constant(self.values(shape, low=low, high=high), "float32")

    def maybe(self, **attributes: Any) -> dict[str, Any]:
        """Most of the attributes, so that the defaults of the others are tested."""
        return {name: value for name, value in attributes.items() if self.chance(0.7)}

    def many(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        domain, _, op = op.rpartition(".")
        outputs = [self.name() for _ in range(count)]
        given = list(inputs)
        while given and not given[-1]:
            given.pop()
        self.nodes.append(helper.make_node(op, given, outputs, domain=domain, **attributes))
        return outputs

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.many(op, 1, *inputs, **attributes)[0]

    def with_list(self, op: str, x: str, since: int, count: int = 1, **lists: Any) -> list[str]:
        """An operator whose first keyword is an attribute before opset `since`, and an operand from then on."""
        (name, value), *others = lists.items()
        if value is None:
            return self.many(op, count, x, **dict(others))
        if self.opset < since:
            return self.many(op, count, x, **{name: value}, **dict(others))
        return self.many(op, count, x, self.constant(value), **dict(others))

    def nested(self, build: Callable[[], list[str]]) -> tuple[list[onnx.NodeProto], list[str]]:
        """The nodes that `build` adds, which are kept out of the graph, and its results."""
        outer, self.nodes = self.nodes, []
        results = build()
        nodes, self.nodes = self.nodes, outer
        return nodes, results

    def graph(self, build: Callable[..., list[str]], *inputs: onnx.ValueInfoProto) -> onnx.GraphProto:
        nodes, results = self.nested(lambda: build(*(value.name for value in inputs)))
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        return helper.make_graph(nodes, self.name(), inputs, outputs)

    def model(self, outputs: list[str]) -> onnx.ModelProto:
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "case", self.inputs, declared, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        opsets += [helper.make_opsetid("local", 1)] if self.functions else []
        return helper.make_model(graph, opset_imports=opsets, functions=self.functions, ir_version=10)


Build = Callable[[Case, str], str | list[str]]


@dataclass
class Sweep:
    name: str
    count: int
    build: Build


SWEEPS: list[Sweep] = []


def sweep(names: str, count: int, domain: str = "") -> Callable[[Build], Build]:
    """Registers `count` cases for each of the operators. The function returns their outputs."""

    def register(build: Build) -> Build:
        SWEEPS.extend(Sweep(f"{domain}.{name}".lstrip("."), count, build) for name in names.split())
        return build

    return register


def run(model: onnx.ModelProto, case: Case) -> list[Any]:
    if case.needs_reference:
        return list(ReferenceEvaluator(model).run(None, case.feeds))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, case.feeds))


def record(sweep: Sweep, index: int, seed: int) -> dict[str, Any]:
    """A draw that ONNX Runtime refuses, or that has an empty result, is repeated."""
    rng = np.random.default_rng([seed, zlib.crc32(sweep.name.encode()), index])
    refusal: Exception | None = None
    for _ in range(ATTEMPTS):
        case = Case(rng)
        results = sweep.build(case, sweep.name)
        outputs = [results] if isinstance(results, str) else results
        model = case.model(outputs)
        try:
            expected = run(model, case)
        except Exception as error:  # noqa: BLE001  (ONNX Runtime's errors have no common base class)
            refusal = error
            continue
        if all(np.size(value) for value in expected):
            return {
                "name": f"{sweep.name}/{index}",
                "graph": model.SerializeToString().hex(),
                "inputs": [encode(name, value) for name, value in case.feeds.items()],
                "outputs": [encode(name, value) for name, value in zip(outputs, expected, strict=True)],
                "min_sqnr_db": case.min_sqnr_db,
            }
    raise RuntimeError(f"no valid case for {sweep.name}: {refusal}")
