"""What tflc makes of MediaPipe's operators has to give MediaPipe's results in LiteRT, which lacks them."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from one_operator import run

FOLDERS = sorted((Path(__file__).parents[1] / "tflite_inputs").iterdir())


@pytest.mark.parametrize("runtime", ["xnnpack", "builtin"])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_builtins_give_what_mediapipe_gave(folder, runtime, tmp_path):
    model = tmp_path / "model.tflite"
    subprocess.run([os.environ["TFLC"], "convert", folder / "model.tflite", "-o", model], check=True)
    samples, expected = np.load(folder / "samples.npz")["x"], np.load(folder / "expected.npz")["y"]
    for sample, wanted in zip(samples, expected, strict=True):
        (found,) = run(model.read_bytes(), runtime, [sample])
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
