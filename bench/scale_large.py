"""Converts a SavedModel with 2.4 GB of weights, and checks the result in LiteRT against TensorFlow's.

It needs TensorFlow, ai-edge-litert, 5 GB of disk and 8 GB of memory. TFLC names the binary.
"""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import OpResolverType
from harness import run_litert, run_tflc

WIDTH, LAYERS = 8192, 9


def save(folder: Path, x: np.ndarray) -> np.ndarray:
    """Saves a stack of dense layers, and gives its result for `x`."""
    module = tf.Module()
    module.weights = [tf.Variable(tf.random.uniform([WIDTH, WIDTH], -0.03, 0.03, seed=i)) for i in range(LAYERS)]

    @tf.function(input_signature=[tf.TensorSpec(x.shape)])
    def serve(x: tf.Tensor) -> dict[str, tf.Tensor]:
        for weights in module.weights:
            x = tf.tanh(x @ weights)
        return {"y": x}

    tf.saved_model.save(module, str(folder), serve)
    return np.asarray(serve(x)["y"])


def main() -> None:
    x = np.random.default_rng(0).uniform(-1, 1, (1, WIDTH)).astype(np.float32)
    with tempfile.TemporaryDirectory() as scratch:
        saved, converted = Path(scratch, "saved_model"), Path(scratch, "model.tflite")
        expected = save(saved, x)
        cost = run_tflc(["convert", saved, "-o", converted])
        print(f"{converted.stat().st_size / 1e9:.2f} GB in {cost.seconds:.1f} s")
        for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
            actual = run_litert(converted, {"x": x}, 1, kernels)[0]["y"]
            sqnr_db = 10 * np.log10(np.sum(expected**2) / np.sum((expected - actual) ** 2))
            print(f"{kernels.name}: {sqnr_db:.0f} dB")
            if not sqnr_db >= 60:
                raise SystemExit("the converted model is wrong")


if __name__ == "__main__":
    main()
