"""Compares conversions of the Keras applications from `.keras` files.

For each network it gives tflc's number of operators from the `.keras` file and from the SavedModel, and tflc's time
beside that of Keras's loading plus TensorFlow's converter. The weights are random. It fails if the `.keras` file gives
more operators, or is converted less than 50 times faster. It needs tensorflow and keras. TFLC names the binary.

tflc's time is that of its whole process. The peer's leaves out Python's start-up and imports.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from harness import print_header, print_row, run_tflc

NETWORKS = ["MobileNetV2", "MobileNetV3Large", "EfficientNetB0", "DenseNet121", "ConvNeXtTiny"]
MIN_SPEEDUP = 50
RUNS = 5


def save(name: str, folder: Path) -> None:
    """Files that are already there are kept."""
    if (folder / "saved_model").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    model = getattr(keras.applications, name)(weights=None, input_shape=(224, 224, 3))
    # Fresh biases and normalizations are neutral, and would be removed.
    rng = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign_add(rng.uniform(0, 0.01, weight.shape).astype(weight.dtype))
    model.save(folder / "model.keras")
    # Normalization sees its new weights only once the model has been loaded.
    model = keras.models.load_model(folder / "model.keras")
    with contextlib.redirect_stdout(io.StringIO()):
        model.export(str(folder / "saved_model"))


def operator_count(model: Path, out: Path) -> int:
    run_tflc(["convert", model, "-o", out])
    root = schema.Model.GetRootAs(out.read_bytes())
    return sum(root.Subgraphs(index).OperatorsLength() for index in range(root.SubgraphsLength()))


def peer_seconds(model: Path, out: Path) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        out.write_bytes(tf.lite.TFLiteConverter.from_keras_model(keras.models.load_model(model)).convert())
    return time.perf_counter() - start


def compare(name: str, folder: Path, is_timed: bool) -> bool:
    save(name, folder)
    model, out = folder / "model.keras", folder / "out.tflite"
    from_keras = operator_count(model, out)
    from_saved_model = operator_count(folder / "saved_model", out)
    if not is_timed:
        print_row([name, from_keras, from_saved_model, "", "", ""])
        return from_keras <= from_saved_model
    own = min(run_tflc(["convert", model, "-o", out]).seconds for _ in range(RUNS))
    peer = peer_seconds(model, out)
    print_row([name, from_keras, from_saved_model, f"{own:.3f} s", f"{peer:.1f} s", f"{peer / own:.0f}"])
    return from_keras <= from_saved_model and peer / own >= MIN_SPEEDUP


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--folder", type=Path, help="keep the models here, for the next run")
    parser.add_argument("--counts-only", action="store_true", help="time nothing")
    options = parser.parse_args()
    print_header(["Network", "Operators from .keras", "From the SavedModel", "tflc", "Keras and TensorFlow", "Ratio"])
    with tempfile.TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch)
        passed = [compare(name, root / name, not options.counts_only) for name in options.networks]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
