"""The recorded Keras models have to give Keras's results in LiteRT too."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest
from test_programs import KERNELS, replay

MODELS = zipfile.ZipFile(Path(__file__).parents[1] / "keras.zip")
NAMES = [name for name in MODELS.namelist() if "/model." in name and not name.startswith(("lambda", "refused"))]


@pytest.mark.parametrize("name", NAMES)
def test_model(name, tmp_path):
    out = tmp_path / "model.tflite"
    command = [os.environ["TFLC"], "convert", MODELS.extract(name, tmp_path), "-o", out, "--quantize", "none"]
    # The two files of a case hold the same layers, so one has a dynamic batch and one a fixed batch.
    batch = ["--batch", "2"] if name.endswith(".keras") else []
    done = subprocess.run(command + batch, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    record = json.loads(MODELS.read(f"{Path(name).parent}/record.json"))
    for kernels in KERNELS:
        replay(out, record, kernels)
