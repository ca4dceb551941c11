"""The forms that tflc writes for LiteRT's speed have to compute what the plain ones do, with and without XNNPACK."""

import json

import numpy as np
import pytest
from one_operator import Case, Operand, constant, run, schema, serialize
from test_contract import tflc
from test_integer_limits import floats, sqnr_db, with_result

RNG = np.random.default_rng(0)
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def noise(*shape):
    return floats(RNG.normal(size=shape))


def weights(*shape):
    return constant(RNG.normal(size=shape), "float32")


def result():
    return [Operand("float32", (1, 1, 1, 1))]


def convolution(image, filters, stride=1, padding=SAME):
    options = {"strideW": stride, "strideH": stride, "padding": padding}
    return Case("CONV_2D", [noise(*image), weights(*filters), weights(filters[0])], result(), "Conv2D", options)


def depthwise(channels, window):
    inputs = [noise(1, 24, 24, channels), weights(1, window, window, channels), weights(channels)]
    options = {"strideW": 1, "strideH": 1, "depthMultiplier": 1}
    return Case("DEPTHWISE_CONV_2D", inputs, result(), "DepthwiseConv2D", options)


def transposed(window, stride, outputs):
    shape = constant([1, 24 * stride, 20 * stride, outputs])
    inputs = [shape, weights(outputs, window, window, 8), noise(1, 24, 20, 8), weights(outputs)]
    return Case("TRANSPOSE_CONV", inputs, result(), "TransposeConv", {"strideW": stride, "strideH": stride}, version=3)


def full_scale_dense(depth):
    """The data has the signs of the weights, and so gives the greatest possible sum."""
    signs = RNG.choice([-1.0, 1.0], (1, depth))
    inputs = [floats(signs), constant(np.vstack([signs, -signs]), "float32"), weights(2)]
    return Case("FULLY_CONNECTED", inputs, result(), "FullyConnected")


def mirror_pad():
    inputs = [noise(1, 32, 32, 16), constant([[0, 0], [2, 1], [1, 3], [0, 0]])]
    return Case("MIRROR_PAD", inputs, result(), "MirrorPad")


def converted(case, mode, folder, *flags):
    """The file's bytes, and what `inspect` says of it."""
    (folder / "float.tflite").write_bytes(serialize(case))
    np.savez(folder / "data.npz", input0=case.feeds()[0][None])
    out = folder / "out.tflite"
    options = ["--quantize", mode, "--effort", "low", "--calibration", folder / "data.npz", *flags]
    done = tflc("convert", folder / "float.tflite", "-o", out, *options)
    assert done.returncode == 0, done.stderr
    return out.read_bytes(), json.loads(tflc("inspect", out, "--json").stdout)


#: Each with an operator that only the fast form has.
INT8_FORMS = {
    "folded": (convolution((1, 40, 40, 1), (8, 5, 5, 1)), "RESHAPE"),
    "folded-to-one-channel": (convolution((1, 64, 64, 1), (1, 3, 3, 1)), "RESHAPE"),
    "folded-stride": (convolution((2, 130, 130, 3), (8, 3, 3, 3), 2, VALID), "RESHAPE"),
    "grouped": (depthwise(8, 7), "CONV_2D"),
    "subpixel": (transposed(2, 2, 1), "DEPTH_TO_SPACE"),
    "subpixel-overlapping": (transposed(4, 2, 3), "DEPTH_TO_SPACE"),
    "subpixel-uneven": (transposed(4, 3, 2), "DEPTH_TO_SPACE"),
    "gathers": (mirror_pad(), "GATHER"),
}


@pytest.mark.parametrize("name", INT8_FORMS)
def test_int8_form_gives_the_plain_one_s_results(name, tmp_path):
    case, marker = INT8_FORMS[name]
    case, _ = with_result(case)
    fast, report = converted(case, "int8", tmp_path, "--io-type", "int8")
    assert marker in report["operators"]
    plain, report = converted(case, "int8", tmp_path, "--io-type", "int8", "--runtime-version", "2.8")
    assert marker not in report["operators"]
    feeds = [RNG.integers(-128, 128, case.feeds()[0].shape, np.int8)]
    for runtime in ("xnnpack", "builtin"):
        [expected], [actual] = (run(model, runtime, feeds) for model in (plain, fast))
        assert np.abs(actual.astype(int) - expected).max() <= (runtime == "builtin"), runtime


INT32_SUMS = {
    "convolution": convolution((1, 16, 16, 16), (16, 3, 3, 16)),
    "folded": convolution((1, 1, 4096, 1), (1, 1, 64, 1), 2),
    "depthwise": depthwise(16, 3),
    "transposed": transposed(4, 2, 3),
    **{f"dense-{depth}": full_scale_dense(depth) for depth in (512, 1000, 2040)},
}


@pytest.mark.parametrize("name", INT32_SUMS)
def test_16x8_layer_with_int32_sums(name, tmp_path):
    case, expected = with_result(INT32_SUMS[name])
    fast, report = converted(case, "int16x8", tmp_path)
    assert "int64" not in report["constants"]
    assert "overflow" not in tflc("check", tmp_path / "out.tflite").stdout
    plain, _ = converted(case, "int16x8", tmp_path, "--runtime-version", "2.14")
    # Data beyond the calibrated range must saturate, and not wrap around.
    for feeds in (case.feeds(), [4 * case.feeds()[0]]):
        for runtime in ("xnnpack", "builtin"):
            [wanted], [actual] = (run(model, runtime, feeds) for model in (plain, fast))
            assert sqnr_db(wanted, actual) >= 70, runtime
    assert sqnr_db(expected, run(fast, "xnnpack", case.feeds())[0]) >= 35


@pytest.mark.parametrize("op", ["HARD_SWISH", "GELU", "RELU6", "ABS"])
def test_float_function_between_int8_values_is_right_as_a_table(op, tmp_path):
    data = np.linspace(-7, 7, 1 << 17).reshape(1, 64, 64, 32)
    case, _ = with_result(Case(op, [floats(data)], result(), "Gelu" if op == "GELU" else ""))
    model, report = converted(case, "int8", tmp_path, "--io-type", "int8")
    assert set(report["operators"]) == {"DEQUANTIZE", op, "QUANTIZE"}
    assert report["xnnpack"]["declined"] == []
    feeds = [np.resize(np.arange(-128, 128, dtype=np.int8), data.shape)]
    [fused], [stepwise] = (run(model, runtime, feeds) for runtime in ("xnnpack", "builtin"))
    assert np.abs(fused.astype(int) - stepwise).max() <= 1
