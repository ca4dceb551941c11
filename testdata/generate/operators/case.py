"""What a sweep draws its operands from, and how one case is run in TensorFlow and recorded."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from draws import Draws, Shape, encode
from tensorflow.python.framework import op_def_library, op_def_registry

# Repeats are weights.
FLOATS = ["float32"] * 8 + ["float16", "float64"]
INDICES = ["int32", "int32", "int64"]
SIGNED = ["float32"] * 4 + ["int32", "int32", "int64", "int16", "int8"]
NUMBERS = [*SIGNED, "uint8", "uint32"]
ANY = [*NUMBERS, "bool", "bool"]

ATTEMPTS = 60


class Case(Draws):
    """One graph in the making."""

    def __init__(self, rng: np.random.Generator, empty: bool) -> None:
        super().__init__(rng, empty)
        self.feeds: dict[tf.Tensor, np.ndarray] = {}
        self.twin: Any = None
        self.stand_ins: dict[str, tuple[str, dict[str, Any]]] = {}

    def feed(self, value: np.ndarray, fixed: Iterable[int] = ()) -> tf.Tensor:
        """A placeholder for `value`, whose `fixed` axes are never open."""
        shape = self.declared_shape(value.shape, fixed)
        dtype = tf.string if value.dtype == object else value.dtype
        placeholder = tf.compat.v1.placeholder(dtype, shape, f"x{len(self.feeds)}")
        self.feeds[placeholder] = value
        if value.dtype == np.float16:
            self.min_sqnr_db = 45
        return placeholder

    def input(self, shape: Shape, dtype: str = "float32", fixed: Iterable[int] = (), **bounds: float) -> tf.Tensor:
        return self.feed(self.values(shape, dtype, **bounds), fixed)

    def operand(self, shape: Shape, dtype: str = "float32", **bounds: float) -> tf.Tensor:
        """A constant or an input."""
        value = self.values(shape, dtype, **bounds)
        return self.feed(value) if self.chance() else tf.constant(value)

    def weights(self, shape: Shape, dtype: str = "float32", low: float = -1, high: float = 1) -> tf.Tensor:
        return self.parameter(self.values(shape, dtype, low, high), dtype)

    def parameter(self, value: Any, dtype: str | None = None, fed: float = 0.3) -> tf.Tensor:
        """A constant or, with probability `fed`, an input of a fixed shape. By default of an index type."""
        array = np.asarray(value, object if dtype == "string" else dtype or self.pick(INDICES))
        return self.feed(array, range(array.ndim)) if self.chance(fed) else tf.constant(array)

    def withdrawn(self, op: str, inputs: list[tf.Tensor], **attributes: Any) -> list[tf.Tensor]:
        """The first result of an operator that today's TensorFlow refuses to build. Needs a twin."""
        stand_in = tf.identity_n(inputs)[0]
        self.stand_ins[stand_in.op.name] = (op, attributes | {"T": stand_in.dtype})
        return [stand_in]


Build = Callable[[Case, str], Any]


@dataclass
class Sweep:
    name: str
    count: int
    build: Build


SWEEPS: list[Sweep] = []


def sweep(names: str, count: int) -> Callable[[Build], Build]:
    """Registers `count` cases for each of the operators. The function returns their outputs.

    A suffix after a dot tells apart sweeps of one operator. With `.empty`, drawn shapes have no elements.
    Where TensorFlow has no CPU kernel, it also sets `case.twin` to an equivalent that gives the expected values.
    """

    def register(build: Build) -> Build:
        SWEEPS.extend(Sweep(name, count, build) for name in names.split())
        return build

    return register


def call(op: str, *inputs: Any, **attributes: Any) -> Any:
    """A raw operator, with its inputs by position."""
    definition = op_def_registry.get(op)
    names = [argument.name for argument in definition.input_arg]
    defaulted = [attribute.name for attribute in definition.attr if attribute.HasField("default_value")]
    inferred = {name for arg in definition.input_arg for name in (arg.type_attr, arg.type_list_attr, arg.number_attr)}
    attributes = {name: None for name in defaulted if name not in inferred} | attributes
    return op_def_library.apply_op(op, op.lstrip("_"), **dict(zip(names, inputs, strict=True)), **attributes)


def replace_stand_ins(graph: tf.compat.v1.GraphDef, case: Case) -> None:
    for node in graph.node:
        if node.name in case.stand_ins:
            node.op, attributes = case.stand_ins[node.name]
            for attribute in op_def_registry.get(node.op).attr:
                if attribute.name in attributes:
                    value = op_def_library.value_to_attr_value(attributes[attribute.name], attribute.type, node.op)
                    node.attr[attribute.name].CopyFrom(value)


def strip_defaults(graph: tf.compat.v1.GraphDef) -> None:
    for node in graph.node:
        for attribute in op_def_registry.get(node.op).attr:
            if attribute.HasField("default_value") and node.attr.get(attribute.name) == attribute.default_value:
                del node.attr[attribute.name]


def run(sweep: Sweep, case: Case) -> dict[str, Any]:
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.place_pruned_graph = True
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with tf.Graph().as_default() as graph:
        results = tf.nest.flatten(sweep.build(case, sweep.name.partition(".")[0]))
        outputs = [tf.identity(result, f"y{index}") for index, result in enumerate(results)]
        names = [output.op.name for output in outputs]
        model = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), names)
        with tf.compat.v1.Session(config=config) as session:
            expected = session.run(outputs if case.twin is None else tf.nest.flatten(case.twin), case.feeds)
    replace_stand_ins(model, case)
    if case.chance():
        strip_defaults(model)
    used = {node.name for node in model.node}
    return {
        "graph": model.SerializeToString(deterministic=True).hex(),
        "inputs": [encode(x.op.name, value) for x, value in case.feeds.items() if x.op.name in used],
        "outputs": [encode(name, value) for name, value in zip(names, expected, strict=True)],
        "min_sqnr_db": case.min_sqnr_db,
    }


def record(sweep: Sweep, index: int, seed: int) -> dict[str, Any]:
    """Draws until TensorFlow accepts the case, so that sweeps need not know which kernels it has."""
    for attempt in range(ATTEMPTS):
        rng = np.random.default_rng([seed, zlib.crc32(sweep.name.encode()), index, attempt])
        try:
            return {"name": f"{sweep.name}/{index}"} | run(sweep, Case(rng, sweep.name.endswith(".empty")))
        except (tf.errors.OpError, TypeError, ValueError) as error:
            refusal = error
    raise RuntimeError(f"TensorFlow refuses every draw of {sweep.name}") from refusal
