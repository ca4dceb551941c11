"""Records what TensorFlow's tflite_convert makes of a set of command lines.

usage: python testdata/generate/tflite_convert.py    (needs tensorflow and ai-edge-litert)
Writes small models to testdata/tflite_convert, and into recorded.json, how each result behaves in LiteRT.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.lite.python import tflite_convert

TESTDATA = Path(__file__).resolve().parent.parent
FOLDER = TESTDATA / "tflite_convert"
sys.path.append(str(TESTDATA / "oracle"))
from behaviour import behaviour

UINT8 = "--mean_values=128 --std_dev_values=127"
INT8 = "--mean_values=-1 --std_dev_values=127.5"
GRAPH_FLAGS = {
    "float": [
        "",
        "--input_shapes=2,8,8,3",
        UINT8,
        "--inference_input_type=UINT8 --mean_values=127.5 --std_dev_values=127.5",
        f"--inference_type=UINT8 {UINT8}",
        f"--inference_type=QUANTIZED_UINT8 --default_ranges_min=-5 --default_ranges_max 6 {UINT8}",
        f"--inference_type=INT8 --default_ranges_min -5 --default_ranges_max=6 {INT8}",
        "--post_training_quantize",
        f"--quantize_weights --inference_type=UINT8 {UINT8}",
        "--post_training_quantize --quantize_to_float16",
        "--quantize_to_float16",
        "--allow_custom_ops=True --target_ops=TFLITE_BUILTINS,SELECT_TF_OPS --experimental_new_converter",
        "--output_format=tflite --drop_control_dependency --change_concat_input_ranges=false",
    ],
    "trained": [
        "",
        f"--inference_type=UINT8 {UINT8}",
        "--inference_type=uint8 --mean_values=0 --std_dev_values=255",
        f"--inference_type=INT8 {INT8}",
        f"--inference_type=UINT8 --inference_input_type=FLOAT {UINT8}",
        f"--inference_type=INT8 --inference_input_type=UINT8 {UINT8}",
        f"--inference_type=UINT8 --inference_input_type=INT8 {INT8}",
        f"--inference_input_type=UINT8 {UINT8}",
    ],
    "trained_input": [f"--inference_type=UINT8 {UINT8}", "--post_training_quantize"],
}
OTHER_LINES = [
    "--enable_v1_converter --graph_def_file=float.pb --input_arrays=features --input_shapes=1,64 --output_arrays=y",
    "--enable_v1_converter --graph_def_file=float.pb --input_arrays=x --output_arrays=y,features",
    (
        "--enable_v1_converter --graph_def_file=joined.pb --input_arrays=b,a --input_shapes=1,4:1,2 --output_arrays=y"
        " --inference_type=UINT8 --mean_values=0,128 --std_dev_values=255,64"
    ),
    "--saved_model_dir=saved_model",
    "--saved_model_dir=saved_model --saved_model_tag_set=serve --saved_model_signature_key=doubled",
    "--enable_v1_converter --saved_model_dir=saved_model",
    "--enable_v1_converter --saved_model_dir=saved_model --saved_model_signature_key=doubled",
]


def snapped(x: tf.Tensor, low: float, high: float, narrow: bool = False) -> tf.Tensor:
    """In a symmetric range of 256 levels, zero is a tie that TensorFlow's kernel and converter break differently."""
    return tf.quantization.fake_quant_with_min_max_vars(x, low, high, narrow_range=narrow)


def classifier(name: str) -> None:
    """A convolution and a dense layer: in float, with trained ranges, or with one for the input too."""
    random = np.random.default_rng(0)

    def ranged(x: tf.Tensor, low: float, high: float) -> tf.Tensor:
        return x if name == "float" else snapped(x, low, high)

    def weights(*shape: int) -> tf.Tensor:
        values = tf.constant(random.uniform(-0.4, 0.4, shape), tf.float32)
        return values if name == "float" else snapped(values, -0.4, 0.4, narrow=True)

    x = tf.compat.v1.placeholder(tf.float32, [None, 8, 8, 3], "x")
    x = tf.nn.conv2d(snapped(x, -2.0, 1.5) if name == "trained_input" else x, weights(3, 3, 3, 4), 1, "SAME")
    x = ranged(tf.nn.relu6(tf.nn.bias_add(x, [0.1, 0.2, -0.1, 0.0])), 0.0, 6.0)
    x = tf.reshape(tf.nn.avg_pool2d(x, 2, 2, "VALID"), [-1, 64], name="features")
    tf.identity(ranged(tf.matmul(x, weights(64, 20)), -3.0, 4.0), "y")


def joined(_name: str) -> None:
    a, b = (tf.compat.v1.placeholder(tf.float32, [None, None], name) for name in "ab")
    tf.identity(snapped(tf.concat([a, b], 1), -2.0, 1.5), "y")


def write_models() -> None:
    for name, build in [(name, classifier) for name in GRAPH_FLAGS] + [("joined", joined)]:
        with tf.Graph().as_default() as graph:
            build(name)
        Path(f"{name}.pb").write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))
    module = tf.Module()
    module.weights = tf.Variable([[1.0, -2.0], [0.5, 3.0], [0.25, 0.0]])
    x = tf.TensorSpec([None, 3], tf.float32, "x")
    signatures = {
        "serving_default": tf.function(lambda x: {"y": x @ module.weights}).get_concrete_function(x),
        "doubled": tf.function(lambda x: {"z": 2 * x @ module.weights}).get_concrete_function(x),
    }
    tf.saved_model.save(module, "saved_model", signatures)
    Path("saved_model/fingerprint.pb").unlink()


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    lines = [
        f"--enable_v1_converter --graph_def_file={name}.pb --input_arrays=x --output_arrays=y {flags}".strip()
        for name, choices in GRAPH_FLAGS.items()
        for flags in choices
    ]
    records = []
    with contextlib.chdir(FOLDER), tempfile.TemporaryDirectory() as scratch:
        write_models()
        output = Path(scratch) / "model.tflite"
        for line in lines + OTHER_LINES:
            sys.argv = ["tflite_convert", f"--output_file={output}", *line.split()]
            tflite_convert.run_main(None)
            records.append(f"{json.dumps(line)}: {json.dumps(behaviour(output, '--enable_v1_converter' not in line))}")
    (FOLDER / "recorded.json").write_text("{\n" + ",\n".join(records) + "\n}\n")


if __name__ == "__main__":
    main()
