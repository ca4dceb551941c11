"""Graphs that a runtime gets wrong. `check` has to name them, and `convert` has to write a form that is right."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from one_operator import Operand, run
from small_graphs import KERNELS, Graph, call, calls, checked, converted, floats, operator_count, tflc

X = np.random.default_rng(0).uniform(1, 2, (2, 6)).astype(np.float32)


def assert_litert_gives(model, sample, expected):
    for kernels in KERNELS:
        for (actual,) in calls(model, kernels, [sample, sample]):
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)


def view(graph, name, x):
    if name == "BITCAST":
        return graph.op("BITCAST", [graph.op("BITCAST", [x], Operand("int32", (2, 6)))], floats(2, 6))
    if name == "SQUEEZE":
        return graph.op("SQUEEZE", [x], floats(2, 6), "Squeeze")
    if name == "EXPAND_DIMS":
        return graph.op("EXPAND_DIMS", [x, graph.constant(0)], floats(1, 2, 6))
    return graph.op("RESHAPE", [x, graph.constant([1, 2, 6])], floats(1, 2, 6))


def changed(graph, name, x):
    shape = graph.table.tensors[x].shape
    if name == "SOFTMAX":
        return graph.op(name, [x], floats(*shape), "Softmax", beta=1.0)
    if name == "DYNAMIC_UPDATE_SLICE":
        update = graph.constant(np.full([1] * len(shape), 9), "float32")
        return graph.op(name, [x, update, graph.constant([0] * len(shape))], floats(*shape))
    if name in ("ADD", "SUB", "MUL", "DIV"):
        return graph.op(name, [graph.constant(3, "float32"), x], floats(*shape), name.title())
    return graph.op(name, [x], floats(*shape))


def shared_tensor(producer, viewer, changer, read_later=True):
    """The tensor that `producer` gives is changed through a view, and read once more."""
    graph = Graph()
    shared = changed(graph, producer, graph.op("ABS", [graph.input(floats(2, 6))], floats(2, 6)))
    other = shared if read_later else graph.op("NEG", [shared], floats(2, 6))
    result = changed(graph, changer, view(graph, viewer, shared))
    return graph.returns(graph.op("SUB", [result, other], floats(*graph.table.tensors[result].shape), "Sub"))


@pytest.mark.parametrize(
    ("producer", "viewer", "changer", "read_later"),
    [
        *[("ADD", "RESHAPE", name, True) for name in ["ADD", "SUB", "MUL", "DIV", "SOFTMAX", "DYNAMIC_UPDATE_SLICE"]],
        *[("MUL", name, "SUB", True) for name in ["SQUEEZE", "EXPAND_DIMS", "BITCAST"]],
        ("SOFTMAX", "RESHAPE", "MUL", True),
        ("TANH", "RESHAPE", "MUL", True),
        ("ADD", "RESHAPE", "TANH", True),
        ("ADD", "RESHAPE", "MUL", False),
    ],
)
def test_check_knows_when_litert_overwrites_a_tensor(producer, viewer, changer, read_later, tmp_path):
    original = shared_tensor(producer, viewer, changer, read_later)
    (expected,) = run(original, "xnnpack", [X])
    (actual,) = run(original, "builtin", [X])
    is_overwritten = not np.allclose(actual, expected, 1e-4)
    assert is_overwritten == (read_later and "TANH" not in (producer, changer))
    assert checked(original, tmp_path).returncode == int(is_overwritten)

    model = converted(original, tmp_path)
    # This SQUEEZE changes no shape. It is removed, and then nothing needs a copy.
    added = -1 if viewer == "SQUEEZE" else is_overwritten
    assert operator_count(model) == operator_count(original) + added
    assert_litert_gives(model, [X], expected)
    assert checked(model, tmp_path).returncode == 0


def int8(*shape, scale=1 / 16):
    return Operand("int8", shape, scale)


@pytest.mark.parametrize("name", ["ADD", "MUL"])
@pytest.mark.parametrize("neighbour", ["TANH before", "TANH after", "ABS after"])
def test_check_knows_when_xnnpack_drops_a_rank(name, neighbour, tmp_path):
    graph = Graph()
    x = graph.input(int8(2, 4))
    unary, place = neighbour.split()
    if place == "before":
        x = graph.op(unary, [x], int8(2, 4, scale=1 / 128))
    number = graph.tensor(Operand("int8", (1, 1, 1), 1 / 16, data=np.int8([[[9]]]), constant=True))
    x = graph.op(name, [number, x], int8(1, 2, 4), name.title())
    if place == "after":
        x = graph.op(unary, [x], int8(1, 2, 4, scale=1 / 128))
    original = graph.returns(x)
    sample = [np.arange(8, dtype=np.int8).reshape(2, 4)]
    is_dropped = run(original, "xnnpack", sample)[0].shape != (1, 2, 4)
    assert is_dropped == (unary == "TANH")
    assert checked(original, tmp_path).returncode == int(is_dropped)

    model = converted(original, tmp_path)
    assert operator_count(model) == 2 + is_dropped
    (actual,) = run(model, "xnnpack", sample)
    assert actual.shape == (1, 2, 4)
    np.testing.assert_allclose(actual, run(original, "builtin", sample)[0], atol=1)


def test_the_inverse_root_of_zero_is_infinite(tmp_path):
    graph = Graph()
    original = graph.returns(graph.op("RSQRT", [graph.input(floats(2))], floats(2)))
    assert "XNNPACK gives NaN" in checked(original, tmp_path).stdout
    assert_litert_gives(converted(original, tmp_path), [np.float32([0, 4])], np.float32([np.inf, 0.5]))


def test_a_normalization_keeps_its_inverse_root(tmp_path):
    graph = Graph()
    variance = graph.op("ADD", [graph.input(floats(2)), graph.constant(1e-5, "float32")], floats(2), "Add")
    model = converted(graph.returns(graph.op("RSQRT", [variance], floats(2))), tmp_path)
    assert "NaN" not in checked(model, tmp_path).stdout
    assert "RSQRT" in tflc("inspect", "--ir", tmp_path / "out.tflite").stdout


def windows(row, kernel, stride, dilation, is_same):
    """The cells under each tap of each window along a row. Those in the padding are NaN."""
    span = (kernel - 1) * dilation + 1
    steps = -(-(len(row) if is_same else len(row) - span + 1) // stride)
    before = max((steps - 1) * stride + span - len(row), 0) // 2
    positions = np.arange(steps)[:, None] * stride + np.arange(kernel) * dilation - before
    return np.where((positions >= 0) & (positions < len(row)), row[positions.clip(0, len(row) - 1)], np.nan)


def assert_mended(original, image, expected, target, folder):
    assert checked(original, folder, "--target", target).returncode == 1
    model = converted(original, folder, "--target", target)
    assert_litert_gives(model, [image], expected)
    if target == "micro":
        np.testing.assert_allclose(run(model, "micro", [image])[0], expected, 1e-5, 1e-6)


@pytest.mark.parametrize("target", ["litert", "micro"])
@pytest.mark.parametrize(
    ("name", "length", "kernel", "stride", "dilation", "is_same"),
    [
        ("CONV_2D", 7, 2, 1, 32768, True),
        ("CONV_2D", 7, 1, 40000, 40000, False),
        ("CONV_2D", 70000, 3, 32768, 1, True),
        ("CONV_2D", 20005, 5, 1, 20000, True),
        ("DEPTHWISE_CONV_2D", 40005, 2, 2, 40000, False),
        ("DEPTHWISE_CONV_2D", 70000, 2, 65537, 1, False),
    ],
)
def test_convolutions_take_long_steps(name, length, kernel, stride, dilation, is_same, target, tmp_path):
    row = np.random.default_rng(0).uniform(1, 2, length).astype(np.float32)
    weights = np.arange(1.0, kernel + 1)
    expected = np.nan_to_num(windows(row, kernel, stride, dilation, is_same)) @ weights
    graph = Graph()
    operands = [graph.input(floats(1, 1, length, 1)), graph.constant(weights.reshape(1, 1, -1, 1), "float32")]
    operands.append(graph.constant([0], "float32"))
    options = {"padding": int(not is_same), "strideH": 1, "strideW": stride, "dilationWFactor": dilation}
    table = "Conv2D" if name == "CONV_2D" else "DepthwiseConv2D"
    options |= {} if name == "CONV_2D" else {"depthMultiplier": 1}
    original = graph.returns(graph.op(name, operands, floats(1, 1, len(expected), 1), table, **options))
    assert_mended(original, row.reshape(1, 1, -1, 1), expected.reshape(1, 1, -1, 1), target, tmp_path)


@pytest.mark.parametrize("target", ["litert", "micro"])
def test_a_transposed_convolution_takes_a_long_stride(target, tmp_path):
    graph = Graph()
    operands = [graph.constant([1, 1, 40002, 1]), graph.constant([[[[1], [2]]]], "float32")]
    operands.append(graph.input(floats(1, 1, 2, 1)))
    options = {"padding": 1, "strideH": 1, "strideW": 40000}
    original = graph.returns(graph.op("TRANSPOSE_CONV", operands, floats(1, 1, 40002, 1), "TransposeConv", **options))
    expected = np.zeros((1, 1, 40002, 1))
    expected[0, 0, [0, 1, 40000, 40001], 0] = [3, 6, 5, 10]
    assert_mended(original, np.float32([[[[3], [5]]]]), expected, target, tmp_path)


@pytest.mark.parametrize("target", ["litert", "micro"])
@pytest.mark.parametrize(("name", "reduce"), [("MAX_POOL_2D", np.nanmax), ("AVERAGE_POOL_2D", np.nanmean)])
@pytest.mark.parametrize(("length", "stride"), [(5, 2), (50000, 49000)])
def test_pools_take_a_long_padding(name, reduce, length, stride, target, tmp_path):
    row = -(np.arange(length, dtype=np.float32) % 7 + 1)
    expected = reduce(windows(row.astype(float), 70001, stride, 1, True), axis=1)
    graph = Graph()
    options = {"strideH": 1, "strideW": stride, "filterHeight": 1, "filterWidth": 70001}
    x = graph.input(floats(1, 1, length, 1))
    original = graph.returns(graph.op(name, [x], floats(1, 1, len(expected), 1), "Pool2D", **options))
    assert_mended(original, row.reshape(1, 1, -1, 1), expected.reshape(1, 1, -1, 1), target, tmp_path)


def growing_variable(dtype, scale, read_shape):
    """Appends its input to a variable, and returns the variable."""
    main = Graph()
    setup = Graph(main)
    handle = Operand("resource")
    start = setup.tensor(Operand(dtype, (1,), scale, data=np.ones(1, dtype), constant=True))
    setup.emit("ASSIGN_VARIABLE", [setup.op("VAR_HANDLE", [], handle, "VarHandle", sharedName="v"), start], [])

    x = main.input(Operand(dtype, (2,), scale))
    main.emit("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=setup.index)
    variable = main.op("VAR_HANDLE", [], handle, "VarHandle", sharedName="v")
    old = main.op("READ_VARIABLE", [variable], Operand(dtype, read_shape, scale))
    new = main.op("CONCATENATION", [old, x], Operand(dtype, (-1,), scale), "Concatenation")
    main.emit("ASSIGN_VARIABLE", [variable, new], [])
    return main.returns(new)


@pytest.mark.parametrize(("dtype", "scale"), [("float32", None), ("int32", None), ("int8", 0.5)])
def test_a_variable_may_grow(dtype, scale, tmp_path):
    original = growing_variable(dtype, scale, (-1,))
    samples = [[np.array([step, -step], dtype)] for step in range(40)]
    assert calls(original, "builtin", samples[:2])[1][0].shape != (5,)
    assert checked(original, tmp_path).returncode == 1

    model = converted(original, tmp_path)
    assert checked(model, tmp_path).returncode == 0
    expected = np.concatenate([[1], *(x for (x,) in samples)])
    for kernels in KERNELS:
        np.testing.assert_array_equal(calls(model, kernels, samples)[-1][0], expected)


@pytest.mark.parametrize("lengths", [[0, 6], [2, 0, 4], [0, 1, 0, 5]])
@pytest.mark.parametrize(("dtype", "scale"), [("float32", None), ("int8", 0.5)])
def test_micro_takes_a_split_with_empty_parts(lengths, dtype, scale, tmp_path):
    graph = Graph()
    operands = [graph.input(Operand(dtype, (2, 6), scale)), graph.constant(lengths), graph.constant(1)]
    types = [Operand(dtype, (2, length), scale) for length in lengths]
    parts = graph.emit("SPLIT_V", operands, types, "SplitV", numSplits=len(lengths))
    original = graph.returns(
        graph.op("CONCATENATION", parts[::-1], Operand(dtype, (2, 6), scale), "Concatenation", axis=1)
    )
    x = np.arange(12, dtype=dtype).reshape(2, 6)
    assert run(original, "micro", [x]) is None
    assert checked(original, tmp_path, "--target", "micro").returncode == 1

    model = converted(original, tmp_path, "--target", "micro")
    for runtime in ["micro", *KERNELS]:
        np.testing.assert_array_equal(run(model, runtime, [x])[0], run(original, "builtin", [x])[0])


@pytest.mark.parametrize(("height", "width"), [(2, 2), (1, 2), (2, 1)])
def test_a_filter_as_large_as_the_image_is_right_on_two_threads(height, width, tmp_path):
    graph = Graph()
    image = np.arange(1, height * width + 1, dtype=np.float32).reshape(1, height, width, 1)
    operands = [graph.input(floats(*image.shape)), graph.constant(np.ones_like(image), "float32")]
    operands.append(graph.constant([0], "float32"))
    options = {"padding": 0, "strideH": 1, "strideW": 1}
    original = graph.returns(graph.op("CONV_2D", operands, floats(*image.shape), "Conv2D", **options))
    # SAME pads after the image, so each result sums the cells below and to the right of its own.
    expected = image[:, ::-1, ::-1].cumsum(1).cumsum(2)[:, ::-1, ::-1]

    def on_two_threads(model):
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels, num_threads=2)
        interpreter.allocate_tensors()
        return call(interpreter, [image])[0]

    assert not np.allclose(on_two_threads(original), expected)
    assert checked(original, tmp_path).returncode == 1
    np.testing.assert_allclose(on_two_threads(converted(original, tmp_path)), expected)


def test_an_int64_that_does_not_fit_a_32_bit_kernel_stops_the_run(tmp_path):
    graph = Graph()
    times = Operand("int64", (2,))
    original = graph.returns(graph.op("FLOOR_DIV", [graph.input(times), graph.constant(1000, "int64")], times))
    model = converted(original, tmp_path)
    for kernels in KERNELS:
        ((seconds,),) = calls(model, kernels, [[np.int64([2_000_000_500, -1])]])
        assert seconds.tolist() == [2_000_000, -1]
        assert calls(model, kernels, [[np.int64([1_800_000_000_000, 0])]]) is None


@pytest.mark.parametrize("name", ["MUL", "DIV"])
def test_a_product_with_zero_keeps_its_shape(name, tmp_path):
    graph = Graph()
    zeros = graph.op(name, [graph.constant(0, "float32"), graph.input(floats(6))], floats(6), name.title())
    ones = graph.op("EXP", [zeros], floats(6))
    original = graph.returns(graph.op("MAXIMUM", [graph.constant([0.5], "float32"), ones], floats(6)))
    assert calls(original, "xnnpack", [[X[0]]])[0][0].shape == (1,)
    assert "scalar zero" in checked(original, tmp_path).stdout
    assert_litert_gives(converted(original, tmp_path), [X[0]], np.ones(6))


def test_a_table_that_reads_its_source_twice_keeps_its_rank(tmp_path):
    graph = Graph()
    x = graph.op("ABS", [graph.input(int8(2, 4))], int8(2, 4))
    number = graph.tensor(Operand("int8", (1, 1, 1), 1 / 16, data=np.int8([[[9]]]), constant=True))
    shifted = graph.op("ADD", [number, x], int8(1, 2, 4), "Add")
    original = graph.returns(graph.op("MUL", [shifted, x], int8(1, 2, 4), "Mul"))
    sample = [np.arange(8, dtype=np.int8).reshape(2, 4)]
    assert run(original, "xnnpack", sample)[0].shape == (2, 4)
    assert checked(original, tmp_path).returncode == 1
    assert run(converted(original, tmp_path), "xnnpack", sample)[0].shape == (1, 2, 4)


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("size", [1e6, 1e10])
def test_a_16_bit_sigmoid_takes_huge_values(name, size, tmp_path):
    values = np.linspace(-size, size, 12, dtype=np.float32).reshape(2, 6)
    graph = Graph()
    coarse = graph.returns(
        graph.op(name, [graph.input(Operand("int16", (2, 6), size / 32767))], Operand("int16", (2, 6), 1 / 32768))
    )
    (results,) = run(coarse, "builtin", [np.int16(values / size * 32767)])
    assert not np.array_equal(results > 30000, values > 0)
    assert checked(coarse, tmp_path).returncode == 1

    graph = Graph()
    x = graph.op("ABS", [graph.input(floats(2, 6))], floats(2, 6))
    # The product needs the whole range of `x`, so the two readers share one coarse scale.
    original = graph.returns(graph.op("MUL", [x, graph.op(name, [x], floats(2, 6))], floats(2, 6), "Mul"))
    np.save(tmp_path / "x.npy", values[None])
    flags = ["--quantize", "int16x8", "--integer-only", "--calibration", tmp_path / "x.npy", "--min-sqnr", "none"]
    (actual,) = run(converted(original, tmp_path, *flags), "builtin", [values])
    np.testing.assert_allclose(actual, np.abs(values), 1e-2)
