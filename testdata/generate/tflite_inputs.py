"""Writes small .tflite files as other converters make them, with the outputs of MediaPipe's own runtime.

usage: python testdata/generate/tflite_inputs.py    (needs mediapipe 0.10.14)
Each folder of testdata/tflite_inputs gets model.tflite, samples.npz and expected.npz.
"""

import shutil
import struct
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import mediapipe as mp
import numpy as np
from flatbuffers import flexbuffers
from mediapipe.tasks.metadata import schema_py_generated as schema

FOLDER = Path(__file__).resolve().parent.parent / "tflite_inputs"
SAME, VALID = 1, 2
GAMMA, BETA = [0.5, -2.0], [1.0, 0.25]
RANDOM = np.random.default_rng(0)
GRAPH = """
    input_stream: "matrix" output_stream: "floats"
    node {{ calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:resolver" }}
    node {{ calculator: "TensorConverterCalculator" input_stream: "MATRIX:matrix" output_stream: "TENSORS:x" }}
    node {{
        calculator: "InferenceCalculator" input_stream: "TENSORS:x" output_stream: "TENSORS:y"
        input_side_packet: "OP_RESOLVER:resolver"
        options {{ [mediapipe.InferenceCalculatorOptions.ext] {{ model_path: "{}" delegate {{ tflite {{}} }} }} }}
    }}
    node {{ calculator: "TensorsToFloatsCalculator" input_stream: "TENSORS:y" output_stream: "FLOATS:floats" }}
"""


def table(name: str, /, **fields: Any) -> Any:
    made = getattr(schema, f"{name}T")()
    vars(made).update(fields)
    return made


class Net:
    """A model with the one input `x`, which is a column because MediaPipe can feed that from Python."""

    def __init__(self, length: int) -> None:
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[0])
        self.model = table("Model", version=3, subgraphs=[self.graph], buffers=[table("Buffer")], operatorCodes=[])
        self.length, self.taken = length, 0
        self.tensor([1, length, 1, 1])

    def tensor(self, shape: Sequence[int], dtype: str = "float32") -> int:
        index, kind = len(self.graph.tensors), getattr(schema.TensorType, dtype.upper())
        self.graph.tensors.append(table("Tensor", shape=list(shape), type=kind, name=f"t{index}" if index else "x"))
        return index

    def buffer(self, content: bytes) -> int:
        self.model.buffers.append(table("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def constant(self, values: Any, dtype: str = "int32") -> int:
        array = np.asarray(values, dtype)
        index = self.tensor(array.shape, dtype)
        self.graph.tensors[index].buffer = self.buffer(array.tobytes())
        return index

    def weights(self, *shape: int, dtype: str = "float32") -> int:
        stored = self.constant(RANDOM.uniform(-1, 1, shape), dtype)
        return stored if dtype == "float32" else self.op("DEQUANTIZE", [stored], shape, version=3)

    def op(self, name: str, inputs: list[int], *shapes: Sequence[int], options: Any = None, version: int = 1) -> int:
        """Returns the first result. The others have the following indices."""
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        opcode = table("OperatorCode", deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version)
        outputs = [self.tensor(shape) for shape in shapes]
        operator = table("Operator", opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs)
        if code == schema.BuiltinOperator.CUSTOM:
            opcode.customCode, operator.customOptions = name, list(options or b"")
        elif options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
            operator.builtinOptions = options
        self.model.operatorCodes.append(opcode)
        self.graph.operators.append(operator)
        return outputs[0]

    def take(self, *shape: int, scale: float = 1) -> int:
        """The next elements of the input, in this shape."""
        count = int(np.prod(shape))
        bounds = [self.constant([0, self.taken, 0, 0]), self.constant([1, count, 1, 1])]
        self.taken += count
        part = self.op("RESHAPE", [self.op("SLICE", [0, *bounds], [1, count, 1, 1]), self.constant(shape)], shape)
        return self.op("MUL", [part, self.constant(scale, "float32")], shape, options=table("MulOptions"))

    def save(self, path: Path, output: int) -> list[int]:
        """Returns the output's shape."""
        self.graph.outputs = [output]
        self.graph.tensors[output].name = "y"
        self.model.metadata = [table("Metadata", name="notes", buffer=self.buffer(b"kept as it is"))]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(zipfile.ZipInfo("labels.txt"), "cat\ndog\n")
        return list(self.graph.tensors[output].shape)


def ints(*fields: int) -> bytes:
    return struct.pack(f"<{len(fields)}i", *fields)


def transposed_convolutions(net: Net) -> int:
    name, x = "Convolution2DTransposeBias", net.take(1, 4, 3, 2)
    x = net.op(name, [x, net.weights(3, 3, 4, 2), net.weights(3)], [1, 8, 5, 3], options=ints(SAME, 2, 2))
    weights = [net.weights(2, 2, 3, 3, dtype="float16"), net.weights(2, dtype="float16")]
    return net.op(name, [x, *weights], [1, 9, 11, 2], options=ints(VALID, 2, 1))


def pool_and_unpool(net: Net) -> int:
    x = net.take(1, 4, 6, 3)
    for height, width in [(2, 2), (2, 3)]:
        options, shape = ints(SAME, width, height, width, height, *[0] * 5), [1, 4 // height, 6 // width, 3]
        maxima = net.op("MaxPoolingWithArgmax2D", [x], shape, shape, options=options)
        x = net.op("MaxUnpooling2D", [net.op("TANH", [maxima], shape), maxima + 1], [1, 4, 6, 3], options=options)
    return x


def pool_indices(net: Net) -> int:
    shape, options = [1, 3, 5, 2], ints(SAME, 1, 2, 2, 3, *[0] * 5)
    maxima = net.op("MaxPoolingWithArgmax2D", [net.take(1, 5, 5, 2)], shape, shape, options=options)
    return net.op("ADD", [maxima, maxima + 1], shape, options=table("AddOptions"))


def resampler(net: Net) -> int:
    return net.op("Resampler", [net.take(2, 3, 4, 2), net.take(2, 3, 4, 2, scale=3)], [2, 3, 4, 2])


def crop_matrix(net: Net) -> int:
    builder = flexbuffers.Builder()
    settings = {"left_rotation_idx": 1, "right_rotation_idx": 4, "target_rotation_radians": 0.25}
    settings |= {"output_height": 3, "output_width": 5, "scale_x": 1.5, "scale_y": 1.25}
    with builder.Map():
        for key, value in settings.items():
            builder.Key(key)
            builder.Add(value)
        builder.TypedVectorFromElements("subset_idxs", [0, 1, 3, 4, 5])
    landmarks = net.op("ABS", [net.take(1, 6, 3, scale=5)], [1, 6, 3])
    return net.op("Landmarks2TransformMatrix", [landmarks], [1, 4, 4], options=builder.Finish(), version=2)


def cropped_image(net: Net) -> int:
    operands, options = [net.take(1, 6, 7, 2), crop_matrix(net)], {"output_height": 3, "output_width": 5}
    return net.op("TransformTensorBilinear", operands, [1, 3, 5, 2], options=flexbuffers.Dumps(options), version=2)


def moved_landmarks(net: Net) -> int:
    return net.op("TransformLandmarks", [net.take(1, 4, 3), crop_matrix(net)], [1, 4, 3], version=2)


def batch_norm(net: Net) -> int:
    operands = [net.take(2, 3, 4, 2), *(net.constant(values, "float32") for values in (GAMMA, BETA, [9, 9], [9, 9]))]
    options = flexbuffers.Dumps({"data_format": "NHWC", "epsilon": float(np.float32(0.001)), "is_training": True})
    return net.op("FusedBatchNormV3", operands, [2, 3, 4, 2], *[[2]] * 4, [1], options=options)


def normalize(_model: Path, samples: np.ndarray) -> np.ndarray:
    """Only MediaPipe's tasks register the batch norm, so its expected outputs come from its definition."""
    x = samples.reshape(len(samples), -1, 2)[:, :24]
    return np.asarray((x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.001) * GAMMA + BETA)


def batch_matmuls(net: Net) -> int:
    """The weights are plain, behind a TRANSPOSE, with a batch axis of 1, and in float16."""
    shape, plain, add = [1, 2, 64], table("BatchMatMulOptions"), table("AddOptions")
    x = net.op("BATCH_MATMUL", [net.take(1, 2, 32), net.weights(32, 64)], shape, options=plain)
    x = net.op("RELU", [net.op("ADD", [x, net.weights(64)], shape, options=add)], shape)
    transposed = net.op("TRANSPOSE", [net.weights(32, 64), net.constant([1, 0])], [64, 32])
    x = net.op("BATCH_MATMUL", [x, transposed], [1, 2, 32], options=plain)
    x = net.op("BATCH_MATMUL", [x, net.weights(1, 64, 32)], shape, options=table("BatchMatMulOptions", adjY=True))
    return net.op("BATCH_MATMUL", [x, net.weights(64, 32, dtype="float16")], [1, 2, 32], options=plain)


def run(model: Path, samples: np.ndarray) -> list[list[float]]:
    graph, results = mp.CalculatorGraph(graph_config=GRAPH.format(model)), []
    graph.observe_output_stream("floats", lambda _, packet: results.append(mp.packet_getter.get_float_list(packet)))
    graph.start_run()
    for time, sample in enumerate(samples):
        graph.add_packet_to_input_stream("matrix", mp.packet_creator.create_matrix(sample.reshape(-1, 1)).at(time))
    graph.close()
    return results


def record(build: Callable[[Net], int], oracle: Callable[[Path, np.ndarray], Any] = run) -> None:
    folder, net = FOLDER / build.__name__, Net(104)
    folder.mkdir(parents=True)
    shape = net.save(folder / "model.tflite", build(net))
    samples = np.asarray(RANDOM.integers(-64, 65, [8, 1, net.length, 1, 1]) / 64, np.float32)
    np.savez_compressed(folder / "samples.npz", x=samples)
    expected = np.array(oracle(folder / "model.tflite", samples), np.float32)
    np.savez_compressed(folder / "expected.npz", y=expected.reshape(-1, *shape))


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    for build in (transposed_convolutions, pool_and_unpool, pool_indices, resampler):
        record(build)
    for build in (crop_matrix, cropped_image, moved_landmarks, batch_matmuls):
        record(build)
    record(batch_norm, normalize)


if __name__ == "__main__":
    main()
