"""Exports small PyTorch networks with both exporters, and records ONNX Runtime's outputs.

usage: python testdata/generate/pytorch_exports.py    (needs torch, torchvision, onnxscript and onnxruntime)
Writes testdata/pytorch.jsonl.gz, and the manual's example testdata/example/model.onnx.
"""

import gzip
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
from draws import encode
from torch import Tensor, nn
from torch.nn import functional

TESTDATA = Path(__file__).parent.parent


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect"), nn.BatchNorm2d(8), nn.Hardswish())
        self.down = nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.GroupNorm(2, 8))
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.PReLU(8), nn.PixelShuffle(2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        y = functional.interpolate(self.down(x), size=x.shape[2:], mode="bilinear")
        gate = functional.adaptive_avg_pool2d(y, 1).sigmoid()
        return self.up(torch.cat([x, y * gate], 1)).softmax(1)


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(20, 8)
        self.positions = nn.Embedding(32, 8)
        self.project = nn.Linear(8, 24)
        self.norm = nn.LayerNorm(8)

    def forward(self, ids: Tensor) -> Tensor:
        batch, length = ids.shape
        x = self.embedding(ids) + self.positions(torch.arange(length)).expand(batch, -1, -1)
        heads = [part.view(batch, length, 2, 4).transpose(1, 2) for part in self.project(x).chunk(3, -1)]
        attended = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2], is_causal=True)
        x = self.norm(x + functional.gelu(attended.transpose(1, 2).flatten(2)))
        return x[:, -1] @ self.embedding.weight.T


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Conv1d(3, 4, 3, padding=2, dilation=2)
        self.lstm = nn.LSTM(4, 3, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(6, 2, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.gru(self.lstm(self.features(x).transpose(1, 2))[0])[0].log_softmax(-1)


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(3, 5, 4, 4)

    def forward(self, x: Tensor) -> Tensor:
        rows = self.head(x)[0].flatten(1).T.sigmoid()
        boxes = torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4]], 1) * 8
        boxes = boxes[torchvision.ops.nms(boxes, rows[:, 4], 0.6)]
        return torchvision.ops.roi_align(x, [boxes], 2, sampling_ratio=2, aligned=True)


class Windows(nn.Module):
    """Shifts, cuts and writes back windows, as Swin does."""

    def forward(self, x: Tensor) -> Tensor:
        y = torch.roll(functional.pad(x, (0, 1, 1, 0)), (1, -1), (2, 3)).clone()
        y[:, :1, ::2] = y[:, 1:2, ::2] * 2
        first, second, third = y.unbind(1)
        return torch.einsum("bij,bkj->bik", first, second).tril() + third.amax((1, 2), keepdim=True)


def export(network: nn.Module, example: Tensor, dynamic: list[int], dynamo: bool) -> bytes:
    """The file, without the notes in which the exporter records paths and source lines."""
    options: dict[str, Any] = {"dynamic_axes": {"image": {axis: f"size{axis}" for axis in dynamic}}}
    if dynamo:
        options = {"dynamic_shapes": (dict.fromkeys(dynamic, torch.export.Dim.AUTO),), "verbose": False}
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        torch.onnx.export(
            network.eval(), (example,), path, input_names=["image"], output_names=["logits"], dynamo=dynamo, **options
        )
        model = onnx.load(path)
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return bytes(model.SerializeToString())


def record(name: str, model: bytes, x: Tensor) -> str:
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"image": x.numpy()})
    ports = {"inputs": [encode("image", x.numpy())], "outputs": [encode("logits", expected)]}
    return json.dumps({"name": name, "graph": model.hex(), "min_sqnr_db": 80} | ports) + "\n"


def record_networks() -> None:
    cases = [
        (Segmenter(), torch.randn(2, 3, 12, 16), [0, 2, 3]),
        (LanguageModel(), torch.randint(20, (2, 5)), [0, 1]),
        (Tagger(), torch.randn(2, 3, 6), [2]),
        (Detector(), torch.randn(1, 3, 16, 16) * 3, [2, 3]),
        (Windows(), torch.randn(2, 3, 5, 4), [0, 3]),
    ]
    lines = []
    for network, x, dynamic in cases:
        for exporter in ("torchscript", "dynamo"):
            for shapes, axes in (("static", []), ("dynamic", dynamic)):
                model = export(network, x, axes, exporter == "dynamo")
                lines.append(record(f"{type(network).__name__}/{exporter}/{shapes}", model, x))
    (TESTDATA / "pytorch.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


def train_example() -> None:
    """Learns the digits of the README's example, whose calibration samples count from 0 to 9 in turn."""
    images = torch.from_numpy(np.load(TESTDATA / "example/calibration.npz")["image"]).reshape(-1, 1, 20, 20)
    labels = torch.arange(len(images)) % 10
    layers = [
        nn.Conv2d(1, 8, 3, 2, 1),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, 2, 1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(400, 10),
    ]
    network = nn.Sequential(*layers)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
    (TESTDATA / "example/model.onnx").write_bytes(export(network, images[:1], [], dynamo=True))


if __name__ == "__main__":
    torch.manual_seed(0)
    record_networks()
    train_example()
