"""MediaPipe's own tasks load tflc's files, and give the source model's answers by name.

The models name the colour of each part of a picture, so a wrong normalization or order of colours changes their
answers. NumPy computes what the source models say.
"""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

# Later releases send usage metrics to Google, so .ci/requirements.txt pins one that has no network code.
mp = pytest.importorskip("mediapipe")
if mp.__version__ != "0.10.32":
    pytest.skip("needs the pinned release of mediapipe", allow_module_level=True)

TFLC = Path(os.environ.get("TFLC", "target/debug/tflc")).resolve()
SIZE, CELLS = 32, 4
CELL = SIZE // CELLS
# The colours are dull, so that a calibrated range is far from that of all pixels. The names are in sorted order.
COLOURS = {"blue": (70, 80, 170), "green": (80, 160, 70), "grey": (110, 110, 110), "red": (170, 70, 80)}
NAMES = list(COLOURS)
BOX_SCALES = [10.0, 8.0, 5.0, 4.0]


class Preprocessing(NamedTuple):
    mean: tuple
    std: tuple
    flags: str
    is_bgr: bool = False

    def apply(self, pixels):
        pixels = np.asarray(pixels, np.float64)
        return ((pixels[..., ::-1] if self.is_bgr else pixels) - self.mean) / self.std


PREPROCESSING = {
    "signed": Preprocessing((127.5,), (127.5,), "--mean 127.5 --std 127.5"),
    "imagenet": Preprocessing(
        (123.675, 116.28, 103.53),
        (58.395, 57.12, 57.375),
        "--pixel-max 1 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --fold-normalization",
    ),
    "caffe": Preprocessing((104, 117, 124), (1,), "--mean 104,117,124 --channel-order bgr --fold-normalization", True),
}
INT8 = "--quantize int8 --calibration photos"
# The steps from the source to the file. A second step quantizes the first one's file, and knows only its metadata.
MODES = {
    "float": [""],
    "int8": [INT8],
    "uint8_ports": [f"{INT8} --io-type uint8"],
    "requantized": ["", f"{INT8} --io-type uint8"],
}


class Graph:
    """A text GraphDef."""

    def __init__(self, shape=(1, SIZE, SIZE, 3), dtype="DT_FLOAT"):
        self.nodes = []
        self.add("Placeholder", name="input", T=None, dtype=f"type: {dtype}", shape=f"shape {{ {dims(shape)} }}")

    def add(self, op, *inputs, name=None, T="type: DT_FLOAT", **attributes):
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = name or f"{op}_{len(self.nodes)}"
        attributes = {"T": T, **attributes}
        text = " ".join(f"attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attributes.items() if value)
        self.nodes.append(f"node {{ name: '{name}' op: '{op}' input: {inputs} {text} }}")
        return name

    def constant(self, value):
        value = np.asarray(value)
        dtype, field = ("DT_FLOAT", "float_val") if value.dtype.kind == "f" else ("DT_INT32", "int_val")
        tensor = f"dtype: {dtype} tensor_shape {{ {dims(value.shape)} }} {field}: {value.ravel().tolist()}"
        return self.add("Const", T=None, dtype=f"type: {dtype}", value=f"tensor {{ {tensor} }}")

    def pointwise(self, x, weights, bias, name=None):
        product = self.add("Conv2D", x, weights[None, None], strides="list { i: [1, 1, 1, 1] }", padding="s: 'VALID'")
        return self.add("BiasAdd", product, bias, name=name)

    def cells(self):
        window = f"list {{ i: [1, {CELL}, {CELL}, 1] }}"
        return self.add("AvgPool", "input", ksize=window, strides=window, padding="s: 'VALID'")

    def cast(self, x, source, name=None):
        return self.add("Cast", x, name=name, T=None, SrcT=f"type: {source}", DstT="type: DT_FLOAT")

    def save(self, folder):
        (folder / "model.pbtxt").write_text("\n".join(self.nodes))


def dims(shape):
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def nearest_colour(preprocessing):
    """The weights and the bias of logits that fall with the squared distance from each colour."""
    colours = preprocessing.apply(list(COLOURS.values()))
    centre = colours.mean(0)
    offsets = colours - centre
    gain = 3 / (offsets**2).sum(1).max()
    return gain * offsets.T, -gain * (offsets @ centre + (offsets**2).sum(1) / 2)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def picture(random, main_class):
    """A grid of cells, of which so many have one colour that the picture's class is no near tie."""
    classes = random.permutation([main_class] * 13 + [0, 1, 3]).reshape(CELLS, CELLS)
    cells = np.array(list(COLOURS.values()))[classes] + random.integers(-8, 9, (CELLS, CELLS, 3))
    return (cells.repeat(CELL, 0).repeat(CELL, 1) + random.integers(-4, 5, (SIZE, SIZE, 3))).astype(np.uint8)


@pytest.fixture
def pictures(tmp_path):
    """Writes calibration data in class folders, and returns other pictures to test on."""
    from PIL import Image

    random = np.random.default_rng(0)
    for index in range(24):
        folder = tmp_path / "photos" / NAMES[index % 4]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(random, index % 4)).save(folder / f"{index}.png")
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    return [picture(random, index % 4) for index in range(8)]


def convert(folder, flags, steps=("",)):
    source = f"model.pbtxt {flags}"
    for index, step in enumerate(steps):
        command = [TFLC, "convert", *f"{source} {step} -o {index}.tflite".split()]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        assert "MediaPipe" not in done.stderr
        source = f"{index}.tflite"
    return mp.tasks.BaseOptions(model_asset_path=str(folder / source))


def image(pixels):
    return mp.Image(mp.ImageFormat.SRGB, pixels)


def tolerance(mode):
    return 1e-4 if mode == "float" else 0.03


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("preprocessing", PREPROCESSING.values(), ids=PREPROCESSING)
def test_image_classifier(tmp_path, pictures, preprocessing, mode):
    weights, bias = nearest_colour(preprocessing)
    graph = Graph()
    graph.add("Softmax", graph.add("Mean", graph.pointwise("input", weights, bias), [1, 2]), name="colour")
    graph.save(tmp_path)
    # Where the first step has calibration data, its folders name the classes.
    names = "--metadata" if MODES[mode][0] else "--class-names names.txt"
    base = convert(tmp_path, f"{names} {preprocessing.flags}", MODES[mode])

    vision = mp.tasks.vision
    with vision.ImageClassifier.create_from_options(vision.ImageClassifierOptions(base)) as classifier:
        for pixels in pictures:
            expected = softmax((preprocessing.apply(pixels) @ weights + bias).mean((0, 1)))
            categories = classifier.classify(image(pixels)).classifications[0].categories
            assert categories[0].category_name == NAMES[expected.argmax()]
            found = {category.category_name: category.score for category in categories}
            assert found == pytest.approx(dict(zip(NAMES, expected, strict=True)), abs=tolerance(mode))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("preprocessing", PREPROCESSING.values(), ids=PREPROCESSING)
def test_image_segmenter(tmp_path, pictures, preprocessing, mode):
    weights, bias = nearest_colour(preprocessing)
    graph = Graph()
    graph.pointwise("input", weights, bias, name="logits")
    graph.save(tmp_path)
    (tmp_path / "recipe.toml").write_text("[metadata]\nclass-names = 'names.txt'\nactivation = 'softmax'")
    base = convert(tmp_path, f"--recipe recipe.toml {preprocessing.flags}", MODES[mode])

    vision = mp.tasks.vision
    options = vision.ImageSegmenterOptions(base, output_category_mask=True)
    with vision.ImageSegmenter.create_from_options(options) as segmenter:
        assert segmenter.labels == NAMES
        for pixels in pictures:
            expected = softmax(preprocessing.apply(pixels) @ weights + bias)
            result = segmenter.segment(image(pixels))
            assert np.array_equal(result.category_mask.numpy_view().squeeze(), expected.argmax(-1))
            confidences = np.stack([mask.numpy_view().squeeze() for mask in result.confidence_masks], -1)
            assert np.abs(confidences - expected).max() < tolerance(mode)


def anchors():
    """One anchor inside each cell, as y, x, height and width. They are not square, so that swapped axes show."""
    centres = (np.arange(CELLS) + 0.5) / CELLS
    return np.array([[y, x, 0.2, 0.12] for y in centres for x in centres])


def decode(encodings):
    """Boxes as left, top, right and bottom."""
    steps, fixed = encodings / BOX_SCALES, anchors()
    centres, sizes = steps[:, :2] * fixed[:, 2:] + fixed[:, :2], np.exp(steps[:, 2:]) * fixed[:, 2:]
    return np.hstack([(centres - sizes / 2)[:, ::-1], (centres + sizes / 2)[:, ::-1]])


def end_with_anchors(graph, folder, encodings, logits):
    """MediaPipe decodes the boxes and suppresses overlaps. The outputs are not in its default order."""
    np.save(folder / "anchors.npy", anchors())
    keys = f"boxes = '{encodings}'\nscores = '{logits}'\nanchors = 'anchors.npy'\nbox-scales = {BOX_SCALES}"
    (folder / "recipe.toml").write_text(f"[metadata.detector]\n{keys}\nsigmoid = true")
    return f"--recipe recipe.toml --output-node {logits} --output-node {encodings}"


def end_with_operator(graph, folder, encodings, logits):
    """The custom operator of SSD models needs no recipe."""
    scales = {f"{axis}_scale": f"f: {scale}" for axis, scale in zip("yxhw", BOX_SCALES, strict=True)}
    counts = {"max_detections": "i: 16", "max_classes_per_detection": "i: 1", "num_classes": "i: 4"}
    thresholds = {"nms_score_threshold": "f: 0.01", "nms_iou_threshold": "f: 0.5"}
    operands = [encodings, graph.add("Sigmoid", logits), anchors()]
    graph.add("TFLite_Detection_PostProcess", *operands, name="found", T=None, **scales, **counts, **thresholds)
    return "--allow-custom-ops " + " ".join(f"--output-node found:{index}" for index in (2, 0, 3, 1))


def end_with_builtins(graph, folder, encodings, logits):
    """The model decodes its boxes itself, into torchvision's order."""
    fixed = anchors()
    to_yx, to_hw = np.eye(4)[:, :2] / BOX_SCALES[:2], np.eye(4)[:, 2:] / BOX_SCALES[2:]
    rows = graph.add("Reshape", encodings, [16, 4])
    centres = graph.add("AddV2", graph.add("Mul", graph.add("MatMul", rows, to_yx), fixed[:, 2:]), fixed[:, :2])
    halves = graph.add("Mul", graph.add("Exp", graph.add("MatMul", rows, to_hw)), fixed[:, 2:] / 2)
    corners = [graph.add("ReverseV2", graph.add(op, centres, halves), [1]) for op in ("Sub", "AddV2")]
    graph.add("Reshape", graph.add("ConcatV2", *corners, 1, N="i: 2"), [1, 16, 4], name="corners")
    graph.add("Sigmoid", graph.add("Max", logits, 2), name="best")
    # TensorFlow's detectors also add an offset to their classes in float, which int8 would round.
    positions = graph.cast(graph.add("ArgMax", logits, 2, output_type="type: DT_INT32"), "DT_INT32")
    graph.add("AddV2", positions, 4.0, name="kinds")
    (folder / "names.txt").write_text("\n".join(["unused"] * 4 + NAMES))
    graph.add("Sum", graph.cast(graph.add("Greater", "best", 0.3), "DT_BOOL"), 1, name="total")
    keys = "boxes = 'corners'\nscores = 'best'\nclasses = 'kinds'\ncount = 'total'\nbox-order = 'xyxy'"
    (folder / "recipe.toml").write_text(f"[metadata.detector]\n{keys}")
    return "--recipe recipe.toml " + " ".join(f"--output-node {name}" for name in ("total", "best", "kinds", "corners"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("preprocessing", ["signed", "imagenet"])
@pytest.mark.parametrize("end", [end_with_anchors, end_with_operator, end_with_builtins])
def test_object_detector(tmp_path, pictures, end, preprocessing, mode):
    preprocessing = PREPROCESSING[preprocessing]
    weights, bias = nearest_colour(preprocessing)
    graph = Graph()
    cells = graph.cells()
    logits = graph.add("Reshape", graph.pointwise(cells, weights, bias + 1), [1, 16, 4], name="logits")
    encodings = graph.add("Reshape", graph.pointwise(cells, weights / 4, bias / 4), [1, 16, 4], name="encodings")
    flags = end(graph, tmp_path, encodings, logits)
    graph.save(tmp_path)
    steps = MODES[mode]
    if end is not end_with_anchors:
        steps = [step.replace("--io-type", "--input-type") for step in steps]
    base = convert(tmp_path, f"{flags} --class-names names.txt {preprocessing.flags}", steps)

    # MediaPipe gives boxes in whole pixels, so it gets a picture that is large enough to show their errors.
    zoom = 15
    vision = mp.tasks.vision
    with vision.ObjectDetector.create_from_options(vision.ObjectDetectorOptions(base, max_results=16)) as detector:
        for pixels in pictures:
            means = preprocessing.apply(pixels).reshape(CELLS, CELL, CELLS, CELL, 3).mean((1, 3)).reshape(16, 3)
            expected = means @ weights + bias
            boxes, scores = decode(expected / 4), 1 / (1 + np.exp(-expected - 1))
            detections = detector.detect(image(pixels.repeat(zoom, 0).repeat(zoom, 1))).detections
            cells_found = set()
            for detection in detections:
                box, category = detection.bounding_box, detection.categories[0]
                corners = np.array([box.origin_x, box.origin_y, box.origin_x + box.width, box.origin_y + box.height])
                errors = np.abs(corners / (zoom * SIZE) - boxes).max(1)
                cell = errors.argmin()
                cells_found.add(cell)
                assert errors[cell] < (2 / (zoom * SIZE) if mode == "float" else 0.01)
                assert category.category_name == NAMES[scores[cell].argmax()]
                assert category.score == pytest.approx(scores[cell].max(), abs=tolerance(mode))
            assert len(cells_found) == 16


@pytest.mark.parametrize(
    ("tokens", "inputs", "ids"),
    [
        (["", "[UNK]", "good", "bad"], ["input"], [2, 1, 3, 0, 0, 0]),
        (["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad"], ["attention_mask", "input", "type"], [2, 4, 1, 5, 3, 0]),
    ],
    ids=["words", "bert"],
)
def test_text_classifier(tmp_path, tokens, inputs, ids):
    """The model gives its ids back as scores, with its mask and segments in higher digits."""
    graph = Graph((1, 6), "DT_INT32")
    total = graph.cast("input", "DT_INT32")
    factors = {"attention_mask": 10.0, "type": 100.0} if len(inputs) > 1 else {}
    for name, factor in factors.items():
        graph.add("Placeholder", name=name, T=None, dtype="type: DT_INT32", shape=f"shape {{ {dims((1, 6))} }}")
        total = graph.add("AddV2", total, graph.add("Mul", graph.cast(name, "DT_INT32"), factor))
    graph.save(tmp_path)
    (tmp_path / "vocabulary.txt").write_text("\n".join(tokens))
    base = convert(tmp_path, "--vocabulary vocabulary.txt " + " ".join(f"--input-node {name}" for name in inputs))

    text = mp.tasks.text
    with text.TextClassifier.create_from_options(text.TextClassifierOptions(base)) as classifier:
        categories = classifier.classify("good odd bad").classifications[0].categories
    found = [category.score for category in sorted(categories, key=lambda category: category.index)]
    assert found == [id + (10 if factors and id else 0) for id in ids]
