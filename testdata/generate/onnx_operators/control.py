"""Control flow, sequences, local functions, and shape arithmetic as exporters write it."""

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from .case import Case, declare, sweep


@sweep("If", 6)
def conditional(c: Case, op: str) -> list[str]:
    x, y = c.input([2, 3]), c.input([3])
    condition = c.parameter(c.values(c.pick([[], [1]]), "bool"), "bool", 0.7)
    then = c.graph(lambda: [c.node("Add", x, y), c.node("Shape", x)])
    otherwise = c.graph(lambda: [c.node("Mul", x, c.weights([3])), c.node("Shape", c.node("Transpose", x))])
    return c.many(op, 2, condition, then_branch=then, else_branch=otherwise)


def loop_inputs(c: Case) -> list:
    return [declare(c.name(), "int64", []), declare(c.name(), "bool", [])]


@sweep("Loop", 15)
def loop(c: Case, op: str) -> list[str]:
    x, stops_early, grows = c.input([2, 3], low=0.5, high=1), c.chance(), c.chance(0.3)

    def body(index: str, condition: str, total: str, rows: str) -> list[str]:
        total = c.node("Add", total, c.node("Mul", x, c.node("Cast", index, to=TensorProto.FLOAT)))
        is_small = c.node("Less", c.node("ReduceSum", total, keepdims=0), c.constant(20, "float32"))
        rows = c.node("Concat", rows, total, axis=0) if grows else c.node("Tanh", rows)
        return [is_small if stops_early else c.node("Identity", condition), total, rows, c.node("Neg", total)]

    count = "" if stops_early and c.chance() else c.parameter(c.pick([1, 4, 20]), fed=0.4)
    variables = [declare(c.name(), "float32", None) for _ in range(2)]
    graph = c.graph(body, *loop_inputs(c), *variables)
    return c.many(op, 3, count, c.constant(True, "bool"), x, x, body=graph)


@sweep("Scan", 9)
def scan(c: Case, op: str) -> list[str]:
    def body(state: str, row: str) -> list[str]:
        state = c.node("Tanh", c.node("Add", state, row))
        return [state, c.node("Neg", state)]

    axis = c.between(0, 1)
    shape = [c.pick([4, 18]), 3][:: -1 if axis else 1]
    attributes = c.maybe(scan_input_directions=[1], scan_output_directions=[1], scan_output_axes=[-1])
    graph = c.graph(body, declare(c.name(), "float32", [3]), declare(c.name(), "float32", [3]))
    operands = [c.input([3], fixed=[0]), c.input(shape, fixed=[1 - axis])]
    return c.many(op, 2, *operands, body=graph, num_scan_inputs=1, scan_input_axes=[axis], **attributes)


@sweep("SplitToSequence", 9)
def sequences(c: Case, op: str) -> list[str]:
    x = c.input([2, 5], fixed=[1])
    split = c.pick([lambda: "", lambda: c.constant(2), lambda: c.constant([1, 3, 1])])()
    parts = c.node(op, x, split, axis=1, **({} if split else c.maybe(keepdims=0)))
    last = c.node("SequenceAt", parts, c.parameter(-1))
    parts = c.node("SequenceInsert", c.node("SequenceErase", parts, c.constant(1)), last, c.constant(0))
    if c.chance():
        body = c.graph(lambda part: [c.node("Relu", part)], declare(c.name(), "float32", None))
        parts = c.node("SequenceMap", parts, body=body)
    return [last, c.node("SequenceLength", parts), c.node("ConcatFromSequence", parts, axis=-1)]


@sweep("SequenceInsert", 9)
def list_in_loop(c: Case, op: str) -> str:
    """As TorchScript writes a list that a loop appends to."""
    x = c.input([4, 2, 3])

    def body(index: str, condition: str, items: str) -> list[str]:
        return [c.node("Identity", condition), c.node(op, items, c.node("Gather", x, index))]

    first = c.node("SequenceEmpty") if c.chance() else c.node("SequenceConstruct", c.input([2, 3]))
    graph = c.graph(body, *loop_inputs(c), helper.make_tensor_sequence_value_info(c.name(), TensorProto.FLOAT, None))
    items = c.node("Loop", c.parameter(c.between(1, 4), fed=0.6), c.constant(True, "bool"), first, body=graph)
    return c.node("ConcatFromSequence", items, axis=c.between(0, 1), new_axis=c.between(0, 1))


@sweep("Optional", 1)
def optional(c: Case, op: str) -> list[str]:
    wrapped = c.node(op, c.input([3]))
    return [c.node("OptionalHasElement", wrapped), c.node("OptionalGetElement", wrapped)]


@sweep("Function", 4)
def function(c: Case, _: str) -> str:
    def leaky() -> list[str]:
        y = c.node("LeakyRelu", "x")
        c.nodes[-1].attribute.append(helper.make_attribute_ref("alpha", AttributeProto.FLOAT))
        c.nodes[-1].attribute[0].ref_attr_name = "slope"
        return [y]

    opsets = [helper.make_opsetid("", c.opset), helper.make_opsetid("local", 1)]
    nodes, results = c.nested(leaky)
    default = [helper.make_attribute("slope", 0.5)]
    c.functions.append(helper.make_function("local", "Leaky", ["x"], results, nodes, opsets, attribute_protos=default))
    nodes, results = c.nested(lambda: [c.node("Add", c.node("local.Leaky", "x", **c.maybe(slope=0.25)), "y")])
    c.functions.append(helper.make_function("local", "Block", ["x", "y"], results, nodes, opsets))
    x = c.input([2, 3])
    return c.node("local.Block", c.node("local.Block", x, c.weights([3])), x)


@sweep("Constant", 3)
def constant(c: Case, op: str) -> str:
    values = numpy_helper.from_array(c.values([2]))
    indices = numpy_helper.from_array(np.array(c.pick([[1, 5], [[0, 1], [1, 2]]])))
    sparse = c.node(op, sparse_value=helper.make_sparse_tensor(values, indices, [2, 3]))
    half = c.node("Cast", c.constant(c.values([3]), c.pick(["float16", "float64"])), to=TensorProto.FLOAT)
    return c.node("Sum", c.input([2, 3]), sparse, half, c.node(op, value_floats=[1.0, 2.0, 3.0]))


@sweep("Sizes", 6)
def shape_arithmetic(c: Case, _: str) -> list[str]:
    """PyTorch's `view`, `expand` and `arange`, and a product that needs 64 bits."""
    c.openness = c.pick(["batch", "all"])
    x = c.input([2, 3, 4])
    shape = c.node("Shape", x)
    batch, length, width = (c.node("Gather", shape, c.constant([axis])) for axis in (0, 1, -1))
    viewed = c.node("Reshape", x, c.node("Concat", c.node("Mul", batch, length), c.constant([-1]), axis=0))
    wanted = c.node("Concat", batch, c.constant([-1]), c.node("Div", width, c.constant([2])), axis=0)
    ones = c.node("ConstantOfShape", c.node("Shape", wanted), value=numpy_helper.from_array(np.array([1])))
    is_kept = c.node("Equal", wanted, c.node("Mul", ones, c.constant(-1)))
    expanded = c.node("Expand", c.weights([1, 5, 1]), c.node("Where", is_kept, ones, wanted))
    positions = c.node("Range", c.constant(0), c.node("Squeeze", length, c.constant([0])), c.constant(1))
    return [viewed, expanded, positions, c.node("Mul", shape, c.constant(2**30))]


@sweep("LoopOverRows", 1)
def loop_over_rows(c: Case, _: str) -> str:
    """As tf2onnx writes CropAndResize: the index is a vector, and bounds are sliced out of a tensor."""
    x, rows = c.input([4, 3]), c.input([3], "int64", low=0, high=3)

    def body(index: str, condition: str) -> list[str]:
        start = c.node("Slice", rows, index, c.node("Add", index, c.constant([1])))
        row = c.node("Slice", x, start, c.node("Add", start, c.constant([1])), c.constant([0]))
        return [
            c.node("Identity", condition),
            c.node("Concat", c.node("Cast", index, to=1), c.node("Squeeze", row, c.constant([0])), axis=0),
        ]

    c.inputs[-1] = declare(rows, "int64", [None])
    graph = c.graph(body, declare(c.name(), "int64", [1]), declare(c.name(), "bool", []))
    return c.node("Loop", c.node("Size", rows), c.constant(True, "bool"), body=graph)
