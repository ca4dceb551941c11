"""Quantized ONNX models have to give ONNX Runtime's results in LiteRT, up to the kernels' rounding."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

FIXTURES = sorted((Path(__file__).parents[1] / "onnx_quantized").iterdir())
KERNELS = [OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES]
MIN_SQNR_DB = 25


@pytest.mark.parametrize("kernels", KERNELS, ids=["xnnpack", "builtin"])
@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_fixture(folder, kernels, tmp_path):
    model = tmp_path / "model.tflite"
    subprocess.run([os.environ["TFLC"], "convert", folder / "model.onnx", "-o", model], check=True)
    runner = Interpreter(str(model), experimental_op_resolver_type=kernels).get_signature_runner()
    actual = np.stack([runner(x=sample)["y"] for sample in np.load(folder / "samples.npz")["x"]])
    expected = np.load(folder / "expected.npz")["y"]
    assert actual.shape == expected.shape
    assert np.sum((actual - expected) ** 2) <= np.sum(expected**2) / 10 ** (MIN_SQNR_DB / 10)
