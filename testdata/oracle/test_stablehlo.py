"""The recorded JAX programs in LiteRT and in TFLite Micro. `cargo test` runs them in the interpreter."""

import pytest
from operator_sweep import KERNELS, RECORDED, Sweep, array, compare, load, tflc
from tflite_micro.python.tflite_micro import runtime

CASES = [case for case in load(RECORDED.with_name("stablehlo.jsonl.gz")) if "refusal" not in case]


@pytest.fixture(scope="module")
def sweep():
    return Sweep()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_litert_agrees_with_jax(case, sweep, tmp_path):
    assert sweep.failure(case, tmp_path, list(KERNELS)) is None


@pytest.mark.parametrize("case", [case for case in CASES if case.get("micro")], ids=lambda case: case["name"])
def test_micro_agrees_with_jax(case, tmp_path):
    (tmp_path / "model").write_bytes(bytes.fromhex(case["graph"]))
    ports = [f"--input-node={port['name']}={'x'.join(map(str, port['shape'])) or 'scalar'}" for port in case["inputs"]]
    ports += [f"--output-node={port['name']}" for port in case["outputs"]]
    tflc("convert", tmp_path / "model", "-o", tmp_path / "model.tflite", "--target", "micro", *ports)

    interpreter = runtime.Interpreter.from_file(str(tmp_path / "model.tflite"), arena_size=1 << 20)
    for index, port in enumerate(case["inputs"]):
        interpreter.set_input(array(port), index)
    interpreter.invoke()
    compare(case, [interpreter.get_output(index) for index in range(len(case["outputs"]))])
