"""The installed package, beside the command that comes with it."""

import itertools
import json
import logging
import multiprocessing
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tflc
from tflc import _options

EXAMPLE = Path(__file__).parents[2] / "testdata" / "example"
MODEL = EXAMPLE / "model.pb"
CALIBRATION = EXAMPLE / "calibration.npz"
SAMPLES = EXAMPLE / "samples.npz"
COMMAND = Path(sys.executable).with_name("tflc")
IMAGES = np.load(CALIBRATION)["image"][:12]
FAST = {"quantize": "int8", "effort": "low"}


def command(*words, status=0):
    """Runs the installed `tflc` command, which has to end with `status`."""
    done = subprocess.run([COMMAND, *map(str, words)], check=False, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """The path of the int8 model that the command makes from IMAGES."""
    path = tmp_path_factory.mktemp("command") / "model.tflite"
    images = path.with_name("images.npy")
    np.save(images, IMAGES)
    flags = ["--calibration", images, "--quantize=int8", "--effort=low"]
    command("convert", MODEL, "-o", path, *flags)
    return path


def representative_dataset():
    """An endless generator that overwrites one buffer, so each sample has to be copied."""
    reused = np.empty_like(IMAGES[:1])
    for image in itertools.cycle(IMAGES):
        reused[0] = image
        yield [reused]


@pytest.mark.parametrize(
    "calibration",
    [
        IMAGES,
        np.asfortranarray(IMAGES, np.float64),
        {"image": IMAGES},
        list(IMAGES),
        representative_dataset,
        representative_dataset(),
        lambda: ({"image": image[None]} for image in IMAGES),
        lambda: (("serving_default", {"image": image[None]}) for image in IMAGES),
        [[IMAGES[:8]], [IMAGES[8:]]],
    ],
    ids=lambda calibration: type(calibration).__name__,
)
def test_every_form_of_data_gives_the_bytes_of_the_command(calibration, quantized):
    model = tflc.convert(MODEL, calibration=calibration, max_samples=12, **FAST)
    assert model == quantized.read_bytes()


def test_an_onnx_file_gives_the_bytes_of_the_command(tmp_path):
    path = EXAMPLE / "model.onnx"
    command("convert", path, "-o", tmp_path / "model.tflite", "--layout=nhwc")
    expected = (tmp_path / "model.tflite").read_bytes()
    assert tflc.convert(path, layout="nhwc") == expected
    assert tflc.convert(path.read_bytes(), layout="nhwc") == expected


def test_a_keras_file_is_converted_from_its_path_or_its_bytes():
    path = EXAMPLE / "model.keras"
    model = tflc.convert(path, batch=1)
    assert model == tflc.convert(path.read_bytes(), batch=1)
    assert tflc.run(model, IMAGES)["logits"].shape == (12, 1, 10)


@pytest.mark.parametrize("form", [Path, str, np.load, lambda path: list(np.load(path)["image"])])
def test_max_samples_spreads_over_data_of_known_length(form, tmp_path):
    command("run", MODEL, "--data", CALIBRATION, "--max-samples=3", "-o", tmp_path / "out.npz")
    logits = tflc.run(MODEL, form(CALIBRATION), max_samples=3)["logits"]
    np.testing.assert_array_equal(logits, np.load(tmp_path / "out.npz")["logits"])
    assert not np.array_equal(logits, tflc.run(MODEL, IMAGES[:3])["logits"])


def test_images_need_their_scaling():
    pictures = EXAMPLE.parent / "images" / "pictures"
    with pytest.raises(tflc.Error, match="--mean 127.5 --std 127.5"):
        tflc.run(MODEL, pictures)
    with pytest.raises(tflc.Error, match="as in PyTorch"):
        tflc.run(MODEL, pictures, mean=0.5, std=0.5)
    as_in_pytorch = tflc.run(MODEL, pictures, mean=0.5, std=0.5, pixel_max=1)["logits"]
    as_in_keras = tflc.run(MODEL, pictures, mean=127.5, std=127.5)["logits"]
    np.testing.assert_allclose(as_in_pytorch, as_in_keras, atol=1e-3)


def test_options_mean_what_their_flags_do(tmp_path):
    from_command = tmp_path / "command.tflite"
    flags = ["--quantize=int8", "--calibration", CALIBRATION, "--max-samples=10", "--integer-only"]
    flags += ["--input-node=image=1x20x20x1", "--output-node=logits", "--io-type=int8"]
    command("convert", MODEL, "-o", from_command, *flags)

    from_python = tmp_path / "python.tflite"
    model = tflc.convert(
        MODEL.read_bytes(),
        from_python,
        quantize="int8",
        calibration=CALIBRATION,
        max_samples=10,
        integer_only=True,
        inputs={"image": (1, 20, 20, 1)},
        outputs=["logits"],
        io_type="int8",
        threads=1,
    )
    assert model == from_python.read_bytes() == from_command.read_bytes()


def test_labels_may_be_an_array_or_a_file():
    model = tflc.convert(MODEL)
    labels = MODEL.with_name("labels.npy")
    compared = {"reference": MODEL, "data": MODEL.with_name("samples.npz"), "max_samples": 20}
    from_file = tflc.check(model, labels=labels, max_accuracy_drop=0, **compared)
    from_list = tflc.debug(model, labels=np.load(labels).tolist(), **compared)
    assert from_file.passed
    assert from_file.details["accuracy"] == from_list.details["accuracy"]
    assert from_file.details["accuracy"]["candidate"]["top1"] > 0.8


AUTOENCODER = EXAMPLE.parent / "signatures" / "autoencoder"


def keyed_samples():
    """All samples of one signature, and then those of the other without end."""
    for image in np.load(AUTOENCODER / "encode.npz")["image"]:
        yield "encode", {"image": image}
    for code in itertools.cycle(np.load(AUTOENCODER / "decode.npz")["code"]):
        yield "decode", {"code": code}


def test_samples_may_name_their_signature(tmp_path):
    model, path = AUTOENCODER / "saved_model", tmp_path / "model.tflite"
    flags = [f"--calibration={key}={AUTOENCODER / key}.npz" for key in ("encode", "decode")]
    command("convert", model, "-o", path, "--quantize=int8", "--effort=low", *flags)
    pairs = list(itertools.islice(keyed_samples(), 32))

    assert tflc.convert(model, calibration=pairs, **FAST) == path.read_bytes()
    first = tflc.convert(model, calibration=pairs[:12] + pairs[16:28], **FAST)
    assert tflc.convert(model, calibration=keyed_samples, max_samples=12, **FAST) == first
    assert tflc.run(path, pairs, signatures=["encode"])["y"].shape == (16, 1, 2, 2, 8)
    with pytest.raises(tflc.Error, match="its signatures are `decode`, `encode`"):
        tflc.convert(model, calibration=[("encoder", pairs[0][1])], **FAST)


def test_a_constant_may_be_an_array():
    graph = b"""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "c" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "Mul" input: "x" input: "c"
               attr { key: "T" value { type: DT_FLOAT } } }"""
    constants = {"c": np.array([2.0, 5.0])}
    outputs = tflc.run(graph, [[np.ones((3, 2))]], inputs={"x": [None, 2]}, constants=constants)
    assert outputs["y"].tolist() == [[[2, 5]] * 3]


def test_run_gives_tensorflows_outputs():
    logits = tflc.run(MODEL, SAMPLES)["logits"]
    np.testing.assert_allclose(logits, np.load(EXAMPLE / "expected.npz")["logits"], atol=1e-4)


def test_check_reports_as_the_command_does(quantized):
    options = {"max_samples": 5, "min_sqnr": 20, "max_size": "1kB"}
    report = tflc.check(quantized, reference=MODEL, data=SAMPLES, **options)
    assert not report
    assert "max-size" in str(report)
    assert "<testsuite" in report.junit

    flags = ["--reference", MODEL, "--data", SAMPLES]
    flags += ["--max-samples=5", "--min-sqnr=20", "--max-size=1kB"]
    printed = command("check", quantized, *flags, "--json", status=1).stdout
    assert report.details | {"version": 1} == json.loads(printed)


def test_check_takes_recorded_outputs(quantized):
    expected = EXAMPLE / "expected.npz"
    assert tflc.check(quantized.read_bytes(), expected=expected, data=SAMPLES, min_sqnr=20)


def test_saved_statistics_give_the_model_of_their_samples(quantized, tmp_path):
    path = tmp_path / "images.stats"
    assert tflc.calibrate(MODEL, path, calibration=IMAGES) == path.read_bytes()
    assert tflc.convert(MODEL, ranges=[path], **FAST) == quantized.read_bytes()


def test_inspect_reports_as_the_command_does(quantized):
    report = tflc.inspect(quantized, layers=True)
    assert str(report) == command("inspect", quantized, "--layers").stdout
    printed = command("inspect", quantized, "--json").stdout
    assert report.details | {"version": 1} == json.loads(printed)
    assert tflc.inspect(quantized, dot=True).details["dot"].startswith("digraph")


def test_diff_tells_a_float_model_from_its_quantized_form(quantized):
    assert tflc.diff(quantized, quantized.read_bytes()).identical
    report = tflc.diff(tflc.convert(MODEL), quantized, data=IMAGES[:2])
    assert not report.identical
    assert report.details["samples"] == 2
    assert "they differ" in str(report)


def test_debug_finds_a_ruined_layer(tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('[[rule]]\nname = "*/reduce/*"\nrange = [0, 0.5]\n')
    model = tflc.convert(MODEL, calibration=IMAGES, recipe=recipe, min_sqnr="none", **FAST)
    report = tflc.debug(model, reference=MODEL, data=IMAGES[:4])
    assert "reduce" in report.details["culprits"][0] and "<html" in report.html


def test_errors_carry_the_commands_message(tmp_path):
    with pytest.raises(tflc.Error) as raised:
        tflc.convert(MODEL, outputs=["logit"])
    failed = command("convert", MODEL, "-o", tmp_path / "out", "--output-node=logit", status=2)
    assert failed.stderr == f"error: {raised.value}\n"
    with pytest.raises(tflc.Error, match="sample 1 of `image`: it holds NaN"):
        tflc.convert(MODEL, calibration=[IMAGES[0], IMAGES[1] * np.nan], **FAST)
    with pytest.raises(ZeroDivisionError):
        tflc.convert(MODEL, calibration=(1 / 0 for _ in IMAGES), **FAST)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("usage", lambda: tflc.convert(MODEL, quantize="int7")),
        ("usage", lambda: tflc.check(MODEL, reference=MODEL)),
        ("model", lambda: tflc.convert(MODEL, outputs=["logit"])),
        ("data", lambda: tflc.run(MODEL, np.zeros((2, 3)))),
        ("io", lambda: tflc.inspect(EXAMPLE / "absent.pb")),
        ("goal_missed", lambda: tflc.convert(MODEL, calibration=IMAGES, min_sqnr=90, **FAST)),
    ],
)
def test_errors_carry_their_kind(kind, call):
    with pytest.raises(tflc.Error) as raised:
        call()
    assert raised.value.kind == kind


def test_an_output_never_replaces_the_model(tmp_path):
    model = tmp_path / "model.pb"
    model.write_bytes(MODEL.read_bytes())
    with pytest.raises(tflc.Error, match="is also an input"):
        tflc.convert(model, model)


def test_warnings_and_notes_reach_python(caplog):
    caplog.set_level(logging.INFO, "tflc")
    with pytest.warns(tflc.Warning, match="only 2") as caught:
        tflc.convert(MODEL, calibration=IMAGES[:2], **FAST)
    assert caught[0].filename == __file__ and "`logits`" in caplog.text


OTHER_REQUIRED_ARGUMENTS = {
    "convert": {},
    "calibrate": {"calibration": IMAGES},
    "run": {"data": IMAGES},
    "check": {},
    "debug": {"reference": MODEL, "data": IMAGES},
    "diff": {"after": MODEL},
    "inspect": {},
}


@pytest.mark.parametrize("name", OTHER_REQUIRED_ARGUMENTS)
def test_the_typed_keywords_are_those_that_are_taken(name):
    """An option that is added in Rust fails here until `_options.py` has its type."""
    with pytest.raises(TypeError) as raised:
        getattr(tflc, name)(MODEL, nonsense=1, **OTHER_REQUIRED_ARGUMENTS[name])
    taken = re.search("the options are (.*)", str(raised.value))[1].split(", ")
    assert set(taken) == getattr(_options, f"{name.title()}Options").__optional_keys__


def test_ctrl_c_ends_a_call_that_leaves_the_gil_free(tmp_path):
    """The timer's thread can only send the signal if the call lets it run."""
    many = np.zeros((40_000, 20, 20, 1), np.uint8)
    many[0] = 1
    data = tmp_path / "many.npy"
    np.save(data, many)
    # A shell's background jobs ignore the signal, and Python then sets no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        tflc.convert(MODEL, tmp_path / "out.tflite", quantize="int8", calibration=data, threads=1)
    assert not (tmp_path / "out.tflite").exists()


def test_a_forked_process_can_convert():
    expected = tflc.convert(MODEL, quantize="dynamic")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(tflc.convert, [MODEL], {"quantize": "dynamic"}).get(60) == expected


def test_the_manuals_examples_run(tmp_path):
    page = (EXAMPLE.parents[1] / "docs" / "python.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=tmp_path, check=True)
    assert (tmp_path / "int8.tflite").exists()


def test_a_library_is_loaded_in_a_child_process(tmp_path, monkeypatch):
    """The child must not take a module in the working directory for this package."""
    (tmp_path / "tflc.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tflc.Error, match="as LiteRT fails"):
        tflc.check(tflc.convert(MODEL), runtime_library=MODEL)


def test_litert_runs_a_model_and_reports_its_latency(caplog):
    package = Path(pytest.importorskip("ai_edge_litert").__file__).parent
    library = next(package.glob("libLiteRt.*"))
    model = tflc.convert(MODEL)
    report = tflc.check(model, reference=MODEL, data=IMAGES, min_sqnr=60, runtime_library=library)
    assert report
    assert report.details["latency"]["median_ms"] > 0
    with caplog.at_level(logging.INFO, "tflc"):
        logits = tflc.run(model, IMAGES, runtime_library=library)["logits"]
    np.testing.assert_allclose(logits, tflc.run(model, IMAGES)["logits"], atol=1e-4)
    assert "LiteRT takes" in caplog.text


def test_convert_writes_each_output(tmp_path):
    model = tflc.convert(MODEL, [tmp_path / "m.tflite", tmp_path / "m.cc"], target="micro")
    assert (tmp_path / "m.tflite").read_bytes() == model
    assert "M_TFLITE_ARENA_BYTES" in (tmp_path / "m.h").read_text()
