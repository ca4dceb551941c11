"""Small models that use each kernel of TFLite Micro, and the smallest arena in which each runs.

python testdata/oracle/arena_cases.py testdata/arenas.bin PROBES

records them for `cargo test`. The wheel gives the size for 64-bit pointers. The others come from the programs that
testdata/generate/micro_probe/build.py leaves in the folder PROBES.
"""

import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import kernel_cases
import numpy as np
from one_operator import Case, Operand, _in_child, constant, micro, pack, schema, serialize
from operator_examples import EXAMPLES
from small_graphs import Graph, floats

ALIGNMENT = 16
LARGE_ARENA = 1 << 20
PROBES = ("reference", "dsp", "mve")
Models = Iterator[tuple[str, bytes]]


def fits(model: bytes, arena_bytes: int) -> bool:
    """Whether the wheel allocates the model in this arena. It may crash in one that is too small."""
    variables = micro.count_resource_variables(model)
    config = micro._runtime.PythonInterpreterConfig.kAllocationRecording

    def allocate() -> list[np.ndarray]:
        micro._runtime.InterpreterWrapper(model, [], arena_bytes, variables, config, 0)
        return []

    return _in_child(allocate) is not None


def smallest_arena(fits_in: Callable[[int], bool]) -> int:
    """By bisection, in steps of the arena's alignment."""
    too_small = 0
    enough = 4096
    while not fits_in(enough):
        too_small = enough
        enough *= 2
    while enough - too_small > ALIGNMENT:
        middle = (too_small + enough) // 2
        if fits_in(middle):
            enough = middle
        else:
            too_small = middle
    return enough


def builtins() -> Models:
    """Each builtin in the first type that it takes, and in int8."""
    for name, example in EXAMPLES.items():
        for types in (["f32", "bool", "i32"], ["q8"]):
            for element_type in types:
                operator = example(element_type, 5 if "3D" in name else 4)
                if results := operator.run("builtin"):
                    for output, values in zip(operator.outputs, results, strict=True):
                        output.data = values
                    yield f"{name} {element_type}", operator.file()
                    break
    sizes = [Operand("int32", (2,), data=np.ones(2, np.int32)), constant([3, 1])]
    yield "BROADCAST_ARGS i32", serialize(Case("BROADCAST_ARGS", [*sizes], [Operand("int32", (2,))]))
    # LiteRT has no int8 kernels for these two.
    vector = Operand("int8", (9,), 1.0, data=np.ones(9, np.int8))
    yield "ADD_N q8", serialize(Case("ADD_N", [vector] * 5, [int8(9)]))
    yield "CUMSUM q8", serialize(Case("CUMSUM", [vector, constant(0)], [int8(9)], "Cumsum"))


def kernel_variants() -> Models:
    """The kernels whose buffers depend on their types, shapes and options."""
    families = ("CONV_2D", "_CONV", "FULLY", "MATMUL", "LSTM", "SOFTMAX", "MEAN", "SUM", "POOL", "DETECTION")
    for name in kernel_cases.NAMES:
        if any(family in name for family in families) and "uint8/" not in name:
            for seed in range(3):
                model, _ = kernel_cases.run(kernel_cases.make(name, seed), "builtin")
                yield f"{name} {seed}", model


def int8(*shape: int) -> Operand:
    return Operand("int8", shape, 1.0)


def wide_layer(name: str, image: list[int], weights: list[int], result: list[int], stride: int) -> bytes:
    """With many channels and few pixels, preparing a layer can take more memory than running it."""
    graph = Graph()
    channels = result[-1]
    axis = 3 if name == "DEPTHWISE_CONV_2D" else 0
    scales = [1.0] * channels
    filters = Operand("int8", tuple(weights), scales, axis=axis, data=np.ones(weights, np.int8), constant=True)
    bias = Operand("int32", (channels,), scales, data=np.zeros(channels, np.int32), constant=True)
    inputs = [graph.input(int8(*image)), graph.tensor(filters), graph.tensor(bias)]
    window = {"strideW": stride, "strideH": stride}
    if name == "TRANSPOSE_CONV":
        inputs = [graph.constant(result), inputs[1], inputs[0], inputs[2]]
    tables: dict[str, tuple[str, dict[str, int]]] = {
        "CONV_2D": ("Conv2D", window),
        "DEPTHWISE_CONV_2D": ("DepthwiseConv2D", {"depthMultiplier": channels // image[-1], **window}),
        "TRANSPOSE_CONV": ("TransposeConv", window),
        "FULLY_CONNECTED": ("FullyConnected", {"keepNumDims": True}),
    }
    table, options = tables[name]
    return graph.returns(graph.op(name, inputs, int8(*result), table, **options))


def wide_layers() -> Models:
    layers = [
        ("CONV_2D", [1, 1, 1, 2], [200, 1, 1, 2], [1, 1, 1, 200], 1),
        ("CONV_2D", [1, 9, 9, 40], [2, 3, 3, 40], [1, 9, 9, 2], 1),
        ("CONV_2D", [1, 1, 40, 64], [2, 1, 5, 64], [1, 1, 40, 2], 1),
        ("CONV_2D", [1, 1, 40, 64], [2, 1, 5, 64], [1, 1, 20, 2], 2),
        ("CONV_2D", [1, 1, 4, 200], [1, 1, 9, 200], [1, 1, 4, 1], 1),
        ("DEPTHWISE_CONV_2D", [1, 1, 1, 200], [1, 1, 1, 200], [1, 1, 1, 200], 1),
        ("DEPTHWISE_CONV_2D", [1, 9, 9, 16], [1, 3, 3, 16], [1, 9, 9, 16], 1),
        ("DEPTHWISE_CONV_2D", [1, 9, 9, 16], [1, 5, 5, 16], [1, 9, 9, 16], 1),
        ("DEPTHWISE_CONV_2D", [1, 20, 20, 1], [1, 5, 4, 8], [1, 10, 10, 8], 2),
        ("TRANSPOSE_CONV", [1, 1, 1, 2], [200, 1, 1, 2], [1, 1, 1, 200], 1),
        ("TRANSPOSE_CONV", [1, 8, 8, 20], [4, 3, 3, 20], [1, 16, 16, 4], 2),
        ("TRANSPOSE_CONV", [1, 8, 8, 4], [4, 3, 3, 4], [1, 24, 24, 4], 3),
        ("FULLY_CONNECTED", [1, 2], [200, 2], [1, 200], 1),
        ("FULLY_CONNECTED", [40, 4], [40, 4], [40, 40], 1),
        ("FULLY_CONNECTED", [1, 40, 4], [40, 4], [1, 40, 40], 1),
    ]
    for number, layer in enumerate(layers):
        yield f"wide {layer[0]} {number}", wide_layer(*layer)


def svdf(is_quantized: bool) -> bytes:
    def operand(dtype: str, *shape: int) -> Operand:
        if is_quantized:
            return Operand(dtype, shape, 1.0, data=np.ones(shape, dtype), constant=True)
        return Operand("float32", shape, data=np.ones(shape, np.float32), constant=True)

    data = operand("int8", 30, 4)
    data.constant = False
    state = operand("int16", 30, 3 * 16)
    state = Operand(state.dtype, state.shape, state.scale, variable=True)
    weights = [operand("int8", 16, 4), operand("int16", 16, 3), operand("int32", 8)]
    result = Operand(data.dtype, (30, 8), data.scale)
    return serialize(Case("SVDF", [data, *weights, state], [result], "SVDF", {"rank": 2}))


def control_flow() -> bytes:
    """A loop and a branch that share a subgraph, and a variable that another subgraph initializes."""
    main = Graph()
    setup, condition, body, other = (Graph(main) for _ in range(4))
    handle = Operand("resource")
    state = setup.op("VAR_HANDLE", [], handle, "VarHandle", container="", sharedName="state")
    setup.emit("ASSIGN_VARIABLE", [state, setup.constant(np.zeros(100), "float32")], [])
    total = condition.op("SUM", [condition.input(floats(100)), condition.constant([0])], floats(), "Reducer")
    condition.returns(condition.op("LESS", [total, condition.constant(-1, "float32")], Operand("bool")))
    body.returns(body.op("NEG", [body.op("EXP", [body.input(floats(100))], floats(100))], floats(100)))
    other.returns(other.op("ABS", [other.input(floats(100))], floats(100)))

    x = main.input(floats(100))
    flag = main.input(Operand("bool", (1,)))
    main.emit("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=setup.index)
    state = main.op("VAR_HANDLE", [], handle, "VarHandle", container="", sharedName="state")
    old = main.op("READ_VARIABLE", [state], floats(100))
    x = main.op("WHILE", [x], floats(100), "While", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    x = main.op("IF", [flag, x], floats(100), "If", thenSubgraphIndex=other.index, elseSubgraphIndex=body.index)
    x = main.op("ADD", [x, old], floats(100), "Add")
    main.emit("ASSIGN_VARIABLE", [state, x], [])
    return main.returns(x)


def tangle(seed: int, operators: int = 24) -> bytes:
    """A random graph of vectors with very different sizes and lifetimes. It has no dead operators."""
    random = np.random.default_rng(seed)
    graph = Graph()
    sizes = {graph.input(floats(300)): 300}
    unused = set(sizes)
    for _ in range(operators):
        first, second = (int(index) for index in random.choice(list(sizes)[-8:], 2))
        kind = random.integers(4)
        if kind == 0 and sizes[first] + sizes[second] < 3000:
            size = sizes[first] + sizes[second]
            result = graph.op("CONCATENATION", [first, second], floats(size), "Concatenation")
            unused.discard(second)
        elif kind == 1:
            size = sizes[first]
            folded = graph.op("RESHAPE", [first, graph.constant([1, size])], floats(1, size))
            result = graph.op("SUM", [folded, graph.constant([0])], floats(size), "Reducer")
        elif kind == 2:
            margin = int(random.integers(1, 900))
            size = sizes[first] + margin
            result = graph.op("PAD", [first, graph.constant([[margin, 0]])], floats(size))
        else:
            size = int(random.integers(1, sizes[first] + 1))
            begin = graph.constant([sizes[first] - size])
            result = graph.op("SLICE", [first, begin, graph.constant([size])], floats(size))
        sizes[result] = size
        unused = (unused - {first}) | {result}
    ends = []
    for index in sorted(unused):
        ends.append(graph.op("MEAN", [index, graph.constant([0])], floats(1), "Reducer", keepDims=True))
    total = ends[0]
    for end in ends[1:]:
        total = graph.op("ADD", [total, end], floats(1), "Add")
    return graph.returns(total)


def with_offline_plan(content: bytes) -> bytes:
    """Places the first tensor far up, and leaves the others to the greedy planner."""
    model = schema.ModelT.InitFromPackedBuf(content)
    count = len(model.subgraphs[0].tensors)
    words = np.array([0, 0, count, 40_000] + [-1] * (count - 1), np.int32)
    model.metadata = [schema.MetadataT("OfflineMemoryAllocation", len(model.buffers))]
    model.buffers.append(schema.BufferT(data=words.view(np.uint8)))
    return pack(model)


def graphs() -> Models:
    yield "SVDF f32", svdf(is_quantized=False)
    yield "SVDF q8", svdf(is_quantized=True)
    yield "control flow", control_flow()
    for seed in range(4):
        yield f"tangle {seed}", tangle(seed)
    yield "offline plan", with_offline_plan(tangle(0))


def models() -> Models:
    """All of the above that the wheel can allocate."""
    for family in (builtins, kernel_variants, wide_layers, graphs):
        for label, model in family():
            if fits(model, LARGE_ARENA):
                yield label, model


def probed_arena(probe: Path, model: bytes) -> int:
    """0 if those kernels refuse the model."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(model)
        file.flush()
        command = [str(probe), file.name, str(micro.count_resource_variables(model))]
        return int(subprocess.run(command, capture_output=True, check=True).stdout)


def record(path: Path, probes: Path) -> None:
    """Per case: its label, the model and four 32-bit sizes, each of the three preceded by its length."""
    with path.open("wb") as file:
        for label, model in models():
            sizes = [smallest_arena(partial(fits, model))]
            sizes += [probed_arena(probes / name, model) for name in PROBES]
            for blob in (label.encode(), model, struct.pack("<4I", *sizes)):
                file.write(struct.pack("<I", len(blob)) + blob)


if __name__ == "__main__":
    record(Path(sys.argv[1]), Path(sys.argv[2]))
