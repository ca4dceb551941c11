"""`tflc tflite_convert` against what TensorFlow's tool made of the same command lines."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from behaviour import behaviour

FOLDER = Path(__file__).parent.parent / "tflite_convert"
RECORDED = json.loads((FOLDER / "recorded.json").read_text())
TFLC = Path(os.environ["TFLC"]).resolve()


@pytest.mark.parametrize("line", RECORDED)
def test_the_model_stands_in_for_tensorflows(line, tmp_path):
    model = tmp_path / "model.tflite"
    subprocess.run([TFLC, "tflite_convert", f"--output_file={model}", *line.split()], cwd=FOLDER, check=True)
    ours, theirs = behaviour(model, "--enable_v1_converter" not in line), RECORDED[line]

    if theirs["layers"] == ["float32, uint8"]:
        # Under float arithmetic, TensorFlow stores trained weights as uint8. We store what the flags ask for.
        assert ours["layers"] == ["float32, int8" if "--post_training_quantize" in line else "float32, float32"]
    else:
        assert ours["layers"] == theirs["layers"]
    for end, (name, dtype, shape, scale, zero_point) in zip(ours["ends"], theirs["ends"], strict=True):
        assert end[1:] == [dtype, shape, pytest.approx(scale), zero_point]
        # We name a SavedModel's tensors by their signature keys, and TensorFlow by its inner nodes.
        assert end[0] == name or "--enable_v1_converter --saved_model_dir" in line
    # Two roundings apart, in steps of the widest output range, unless nothing is quantized.
    is_float = theirs["layers"] == ["float32, float32"]
    for found, expected in zip(ours["results"], theirs["results"], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 if is_float else 2.1 * 11 / 255)
