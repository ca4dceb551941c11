"""Records small networks that ONNX Runtime has quantized, with its results, into testdata/onnx_quantized.

Every model has the input `x` and the output `y`. It needs onnxruntime and onnx-ir.
Usage: python onnx_quantized.py [REGEX] [FOLDER]
"""

import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

SAMPLES = 6
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'


@dataclass
class Network:
    model: onnx.ModelProto
    samples: np.ndarray


def network(text: str, samples: np.ndarray, **constants: tuple[int, ...] | np.ndarray) -> Network:
    """A constant that is given by its shape gets random weights."""
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(HEADER + text)
    for name, value in constants.items():
        if isinstance(value, tuple):
            spread = 1.5 / np.sqrt(np.prod(value[1:]) if len(value) > 2 else value[0])
            value = random.normal(0, spread, value).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
    return Network(model, samples)


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).normal(size=(SAMPLES, *shape)).astype(np.float32)


def image_network() -> Network:
    text = """image (float[1, 3, 12, 12] x) => (float[1, 24] y) {
        stem = Conv<pads = [1, 1, 1, 1]>(x, w_stem, b_stem)
        active = Relu(stem)
        pooled = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(active)
        padded = Pad(pooled, pads)
        depthwise = Conv<group = 16>(padded, w_depthwise)
        gate = Sigmoid(depthwise)
        gated = Mul(depthwise, gate)
        sum = Add(gated, pooled)
        small = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(sum)
        leaky = LeakyRelu<alpha = 0.2>(small)
        large = Resize(leaky, "", scales)
        joined = Concat<axis = 1>(large, sum)
        head = Conv(joined, w_head, b_head)
        means = GlobalAveragePool(head)
        flat = Flatten(means)
        y = Gemm<transB = 1>(flat, w_dense, b_dense)
    }"""
    return network(
        text,
        noise(1, 3, 12, 12),
        w_stem=(16, 3, 3, 3),
        b_stem=(16,),
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        w_depthwise=(16, 1, 3, 3),
        scales=np.array([1, 1, 2, 2], np.float32),
        w_head=(48, 32, 1, 1),
        b_head=(48,),
        w_dense=(24, 48),
        b_dense=(24,),
    )


def decoder_network() -> Network:
    """It has a 1-D and a transposed convolution, a flatten before a dense layer, and a softmax."""
    text = """decoder (float[1, 4, 16] x) => (float[1, 6] y) {
        features = Conv<pads = [1, 1]>(x, w_sequence, b_sequence)
        active = Relu(features)
        image = Reshape(active, shape)
        larger = ConvTranspose<strides = [2, 2]>(image, w_up, b_up)
        flat = Flatten(larger)
        scores = MatMul(flat, w_dense)
        y = Softmax(scores)
    }"""
    shapes = {"w_sequence": (8, 4, 3), "b_sequence": (8,), "w_up": (8, 3, 2, 2), "b_up": (3,), "w_dense": (192, 6)}
    return network(text, noise(1, 4, 16), shape=np.array([1, 8, 4, 4]), **shapes)


def text_network() -> Network:
    text = """text (int64[1, length] x) => (float[1, length, 32] y) {
        embedded = Gather(table, x)
        normal = LayerNormalization(embedded, gain)
        product = MatMul(normal, w_query)
        query = Add(product, b_query)
        keys = Transpose<perm = [0, 2, 1]>(embedded)
        scores = MatMul(query, keys)
        shares = Softmax(scores)
        mixed = MatMul(shares, normal)
        y = MatMul(mixed, w_out)
    }"""
    ids = np.random.default_rng(1).integers(0, 20, (SAMPLES, 1, 5))
    gain = np.ones(64, np.float32)
    return network(text, ids, table=(20, 64), gain=gain, w_query=(64, 64), b_query=(64,), w_out=(64, 32))


def recurrent_network() -> Network:
    text = """recurrent (float[3, 1, 8] x) => (float[3, 2, 1, 6] y) {
        y = LSTM<hidden_size = 6, direction = "bidirectional">(x, w, r, b)
    }"""
    return network(text, noise(3, 1, 8), w=(2, 24, 8), r=(2, 24, 6), b=(2, 48))


def qat_network() -> Network:
    """PyTorch exports QAT with float weights, and before a transpose. Their lowest level is -128."""
    text = """qat (float[1, 40] x) => (float[1, 16] y) {
        x_integers = QuantizeLinear(x, x_scale, middle)
        x_real = DequantizeLinear(x_integers, x_scale, middle)
        w_integers = QuantizeLinear(w, w_scale, zero)
        w_real = DequantizeLinear(w_integers, w_scale, zero)
        w_columns = Transpose(w_real)
        product = MatMul(x_real, w_columns)
        y_integers = QuantizeLinear(product, x_scale, middle)
        clipped = Clip(y_integers, middle)
        y = DequantizeLinear(clipped, x_scale, middle)
    }"""
    scales = {"x_scale": np.array(0.04, np.float32), "w_scale": np.array(0.008, np.float32)}
    return network(text, noise(1, 40), w=(16, 40), middle=np.array(128, np.uint8), zero=np.array(0, np.int8), **scales)


def integer_network() -> Network:
    """Integers go in, and its weights have a zero point."""
    text = """integer (uint8[1, 2, 5, 5] x) => (float[1, 4, 3, 3] y) {
        integers = QLinearConv(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, x_zero)
        y = DequantizeLinear(integers, y_scale, x_zero)
    }"""
    random = np.random.default_rng(1)
    return network(
        text,
        random.integers(0, 256, (SAMPLES, 1, 2, 5, 5), np.uint8),
        w=random.integers(0, 256, (4, 2, 3, 3), np.uint8),
        x_scale=np.array(0.01, np.float32),
        w_scale=np.array(0.004, np.float32),
        y_scale=np.array(0.03, np.float32),
        x_zero=np.array(120, np.uint8),
        w_zero=np.array(135, np.uint8),
    )


def block_network(columns: int) -> Network:
    """The positive scales and the absent zero points that GPTQ gives."""
    text = f"""blocks (float[1, {columns}] x) => (float[1, 32] y) {{
        y = com.microsoft.MatMulNBits<K = {columns}, N = 32, bits = 4, block_size = 32>(x, w, scales)
    }}"""
    random = np.random.default_rng(1)
    scales = random.uniform(0.01, 0.1, 32 * 2).astype(np.float32)
    return network(text, noise(1, columns), w=random.integers(0, 256, (32, 2, 16), np.uint8), scales=scales)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, samples: np.ndarray) -> None:
        self.feeds = iter({"x": sample} for sample in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def static(source: Network, file: Path, **options: Any) -> None:
    quantization.quantize_static(source.model, file, Calibration(source.samples), **options)


def dynamic(source: Network, file: Path, **options: Any) -> None:
    quantization.quantize_dynamic(source.model, file, **options)


def dynamic_and_fused(source: Network, file: Path) -> None:
    """ONNX Runtime's optimizer fuses the pattern into operators of its own."""
    with tempfile.TemporaryDirectory() as folder:
        dynamic(source, Path(folder) / "unfused.onnx", per_channel=True)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(file)
        onnxruntime.InferenceSession(Path(folder) / "unfused.onnx", options, disabled_optimizers=["FusedMatMul"])


def blockwise(source: Network, file: Path, **options: Any) -> None:
    quantizer = MatMulNBitsQuantizer(source.model, block_size=32, **options)
    quantizer.process()
    onnx.save(quantizer.model.model, file)


def unchanged(source: Network, file: Path) -> None:
    onnx.save(source.model, file)


UINT8 = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
QOPERATOR = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
FIXTURES: dict[str, tuple[Callable[[], Network], Callable[[Network, Path], None]]] = {
    "qdq_per_channel": (image_network, partial(static, per_channel=True)),
    "qdq_uint8": (image_network, partial(static, **UINT8)),
    "qdq_int16": (decoder_network, partial(static, activation_type=QuantType.QInt16)),
    "qdq_decoder": (decoder_network, partial(static, per_channel=True)),
    "qdq_some_layers": (image_network, partial(static, op_types_to_quantize=["Conv"])),
    "qdq_text": (text_network, static),
    "qdq_from_training": (qat_network, unchanged),
    "qoperator_per_channel": (image_network, partial(static, per_channel=True, **QOPERATOR)),
    "qoperator_text": (text_network, partial(static, **QOPERATOR)),
    "qoperator_integer_input": (integer_network, unchanged),
    "dynamic_convolutions": (image_network, partial(dynamic, weight_type=QuantType.QUInt8)),
    "dynamic_text": (text_network, partial(dynamic, per_channel=True)),
    "dynamic_fused": (text_network, dynamic_and_fused),
    "dynamic_lstm": (recurrent_network, partial(dynamic, per_channel=True)),
    "blocks_symmetric": (partial(block_network, 64), unchanged),
    "blocks_padded": (partial(block_network, 40), unchanged),
    "blocks_negative_scales": (text_network, partial(blockwise, is_symmetric=True)),
    "blocks_zero_points": (text_network, partial(blockwise, is_symmetric=False)),
    "blocks_qdq": (text_network, partial(blockwise, is_symmetric=True, quant_format=QuantFormat.QDQ)),
}


def record(folder: Path, source: Network, quantize: Callable[[Network, Path], None]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    quantize(source, folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    # The optimizer would fuse QDQ pairs into kernels that saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    results = [session.run(["y"], {"x": sample})[0] for sample in source.samples]
    np.savez(folder / "samples.npz", x=source.samples)
    np.savez(folder / "expected.npz", y=np.stack(results))


def main() -> None:
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    root = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(__file__).parents[1] / "onnx_quantized"
    for name, (make, quantize) in FIXTURES.items():
        if re.search(pattern, name):
            record(root / name, make(), quantize)
            print(name, flush=True)


if __name__ == "__main__":
    main()
