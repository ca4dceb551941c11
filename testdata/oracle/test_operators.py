"""The recorded operator cases in LiteRT, with and without XNNPACK. `cargo test` runs them in the interpreter."""

import pytest
from operator_sweep import KERNELS, RECORDED, Sweep, load


@pytest.fixture(scope="module")
def sweep():
    return Sweep()


@pytest.mark.parametrize("case", load(RECORDED), ids=lambda case: case["name"])
def test_litert_agrees_with_tensorflow(case, sweep, tmp_path):
    assert sweep.failure(case, tmp_path, list(KERNELS)) is None


ONNX_CASES = [*load(RECORDED.with_name("onnx_operators.jsonl.gz")), *load(RECORDED.with_name("pytorch.jsonl.gz"))]


@pytest.mark.parametrize("case", ONNX_CASES, ids=lambda case: case["name"])
def test_litert_agrees_with_onnx_runtime(case, sweep, tmp_path):
    assert sweep.failure(case, tmp_path, list(KERNELS)) is None
