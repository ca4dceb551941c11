"""Converted models in TFLite Micro, in Vela, and as a C array."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from one_operator import run_here, schema
from operator_examples import EXAMPLES

EXAMPLE = Path(__file__).parents[1] / "example"
INT8 = ["--quantize", "int8", "--calibration", EXAMPLE / "calibration.npz", "--effort", "low"]
IMAGES = np.load(EXAMPLE / "samples.npz")["image"][:20, None].astype(np.float32)


def tflc(*arguments, status=0):
    done = subprocess.run([os.environ["TFLC"], *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr


def cpu_operators(model):
    """What Vela leaves for the CPU. It exits with 0 whatever it places."""
    vela = [
        sys.executable,
        "-m",
        "ethosu.vela",
        model,
        "--accelerator-config",
        "ethos-u55-128",
        "--output-dir",
        model.parent,
    ]
    subprocess.run(vela, capture_output=True, check=True)
    compiled = schema.ModelT.InitFromPackedBuf(model.with_name(f"{model.stem}_vela.tflite").read_bytes())
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    codes = [compiled.operatorCodes[operator.opcodeIndex] for operator in compiled.subgraphs[0].operators]
    return [names[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in codes if code.customCode != b"ethos-u"]


@pytest.mark.parametrize(("mode", "least_db"), [("none", 60), ("int8", 25), ("int16x8", 25), ("int4", 10)])
def test_micro_runs_the_example_as_our_interpreter_does(mode, least_db, tmp_path):
    model, outputs = tmp_path / "model.tflite", tmp_path / "outputs.npz"
    tflc(
        "convert",
        EXAMPLE / "model.pb",
        "-o",
        model,
        "--target",
        "micro",
        "--quantize",
        mode,
        *INT8[2:] * (mode != "none"),
    )
    actual = np.stack([run_here(model.read_bytes(), "micro", [image])[0] for image in IMAGES])
    expected = np.load(EXAMPLE / "expected.npz")["logits"][: len(IMAGES)]
    assert 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2)) > least_db
    if mode != "none":
        np.save(tmp_path / "images.npy", IMAGES)
        tflc("run", model, "--data", tmp_path / "images.npy", "--kernels", "micro", "-o", outputs)
        np.testing.assert_array_equal(np.load(outputs)["logits"], actual)


@pytest.mark.parametrize(("flags", "on_cpu"), [(["--io-type", "int8"], []), ([], ["QUANTIZE", "DEQUANTIZE"])])
def test_vela_places_all_but_float_ends(flags, on_cpu, tmp_path):
    messages = tflc(
        "convert", EXAMPLE / "model.pb", "-o", tmp_path / "model.tflite", "--target", "ethos-u", *INT8, *flags
    )
    assert cpu_operators(tmp_path / "model.tflite") == on_cpu
    assert ("--io-type int8" in messages) == bool(on_cpu)


def test_ethos_u_refuses_a_float_model(tmp_path):
    messages = tflc("convert", EXAMPLE / "model.pb", "-o", tmp_path / "model.tflite", "--target", "ethos-u", status=2)
    assert "--quantize" in messages


@pytest.mark.parametrize("name", os.environ.get("VELA_OPERATORS", "LOG_SOFTMAX SPACE_TO_DEPTH GATHER SQUARE").split())
def test_vela_places_what_is_rewritten_for_it(name, tmp_path):
    operator = EXAMPLES[name]("f32", 4)
    for output, values in zip(operator.outputs, operator.run("builtin"), strict=True):
        output.data = values
    (tmp_path / "float.tflite").write_bytes(operator.file())
    feeds = [value.stored() for value in operator.inputs if not value.constant]
    np.savez(tmp_path / "data.npz", **{f"input{i}": np.stack([feed, feed[::-1]]) for i, feed in enumerate(feeds)})
    flags = ["--quantize", "int8", "--calibration", tmp_path / "data.npz", "--io-type", "int8", "--target", "ethos-u"]
    tflc("convert", tmp_path / "float.tflite", "-o", tmp_path / "model.tflite", *flags)
    assert cpu_operators(tmp_path / "model.tflite") == []


@pytest.mark.parametrize("file", ["digits.c", "digits.h"])
def test_a_c_array_compiles_to_the_same_bytes(file, tmp_path):
    for output in [file, "digits.tflite"]:
        tflc("convert", EXAMPLE / "model.pb", "-o", tmp_path / output, "--target", "micro")
    (tmp_path / "main.c").write_text(f"""#include <stdio.h>
#include "{file}"
int main(void) {{ fwrite(digits_tflite, 1, digits_tflite_len, stdout); return (size_t)digits_tflite % 16; }}
""")
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    assert (
        subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
        == (tmp_path / "digits.tflite").read_bytes()
    )
    methods = re.findall(r"\.Add(\w+)\(\)", (tmp_path / file).read_text())
    assert methods == ["Add", "Conv2D", "DepthwiseConv2D", "FullyConnected", "MaxPool2D"]


def test_quantizing_keeps_associated_files(tmp_path):
    tflc("convert", EXAMPLE / "model.pb", "-o", tmp_path / "float.tflite")
    with zipfile.ZipFile(tmp_path / "float.tflite", "a") as archive:
        archive.writestr("labels.txt", "zero\none\n")
    tflc("convert", tmp_path / "float.tflite", "-o", tmp_path / "int8.tflite", *INT8)
    assert zipfile.ZipFile(tmp_path / "int8.tflite").read("labels.txt") == b"zero\none\n"
    assert run_here((tmp_path / "int8.tflite").read_bytes(), "xnnpack", [IMAGES[0]])[0].shape == (1, 10)
