"""Saves a model beside a record.json: how to convert it, and a series of calls with their results."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Arrays = dict[str, Any]
Recorder = Callable[[Path], None]
PROGRAMS: dict[str, Recorder] = {}
v1 = tf.compat.v1


def program(record: Recorder) -> Recorder:
    PROGRAMS[record.__name__] = record
    return record


def reseed() -> None:
    np.random.seed(0)
    tf.random.set_seed(0)


def floats(*shape: int) -> np.ndarray:
    """Short decimals, which keep the records small."""
    return np.asarray(np.random.uniform(-1, 1, shape)).round(2).astype(np.float32)


def ints(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def encode(value: Any) -> dict[str, Any]:
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        dtype, values = "string", [tf.compat.as_str(item) for item in array.flat]
    elif array.dtype.kind == "f":
        dtype, values = "float32", [float(f"{item:.6g}") for item in array.flat]  # type: ignore[misc]
    else:
        dtype, values = array.dtype.name, array.ravel().tolist()
    return {"dtype": dtype, "shape": array.shape, "values": values}


def call(inputs: Arrays, outputs: Arrays, signature: str = "serving_default") -> dict[str, Any]:
    return {
        "signature": signature,
        "inputs": {name: encode(value) for name, value in inputs.items()},
        "outputs": {name: encode(value) for name, value in outputs.items()},
    }


def write_record(folder: Path, model: str, calls: Sequence[dict[str, Any]], **options: Any) -> None:
    """Options: `outputs`, `constants` and `checkpoint` for converting; `has` and `lacks`, operators."""
    record = {"model": model, **options, "calls": calls}
    (folder / "record.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")


def run_session(session: Any, feeds: Sequence[Arrays], outputs: Sequence[str], pinned: Arrays) -> list[Any]:
    def tensors(feed: Arrays) -> Arrays:
        return {f"{name}:0": value for name, value in (feed | pinned).items()}

    return [call(feed, session.run({name: f"{name}:0" for name in outputs}, tensors(feed))) for feed in feeds]


def graph_program(feeds: Callable[[], list[Arrays]], **options: Any) -> Callable[[Callable[..., Any]], None]:
    """Registers a function from placeholders to results, as a frozen GraphDef.

    A dimension in which the feeds differ is left open. With `switches`, control flow takes
    TensorFlow 1's form. A `name` tells variants of one function apart.
    """
    name, switches = options.pop("name", None), options.pop("switches", False)

    def register(build: Callable[..., Any]) -> None:
        def record(folder: Path) -> None:
            samples, pinned = feeds(), options.get("constants", {})
            (v1.disable_control_flow_v2 if switches else v1.enable_control_flow_v2)()
            with tf.Graph().as_default() as graph, v1.Session() as session:
                v1.set_random_seed(0)
                inputs = {key: placeholder(key, [feed[key] for feed in samples]) for key in samples[0]}
                inputs |= {key: placeholder(key, [value]) for key, value in pinned.items()}
                results = tf.nest.flatten(build(**inputs))
                outputs = [tf.identity(result, f"y{i}").op.name for i, result in enumerate(results)]
                session.run([v1.global_variables_initializer(), v1.tables_initializer()])
                kept = outputs + [op.name for op in graph.get_collection(v1.GraphKeys.TABLE_INITIALIZERS)]
                frozen = graph.as_graph_def()
                if v1.global_variables():
                    frozen = v1.graph_util.convert_variables_to_constants(session, frozen, kept)
                calls = run_session(session, samples, outputs, pinned)
            v1.enable_control_flow_v2()
            (folder / "model.pb").write_bytes(frozen.SerializeToString(deterministic=True))
            write_record(folder, "model.pb", calls, outputs=outputs, **options)

        PROGRAMS[name or build.__name__] = record

    return register


def in_both_styles(feeds: Callable[[], list[Arrays]], **options: Any) -> Callable[[Callable[..., Any]], None]:
    """Registers a graph twice: with If and While, and with Switch and Merge."""

    def register(build: Callable[..., Any]) -> None:
        graph_program(feeds, **options)(build)
        graph_program(feeds, name=f"{build.__name__}_v1", switches=True, **options)(build)

    return register


def spec(name: str, values: Sequence[Any]) -> tf.TensorSpec:
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*map(np.shape, values), strict=True)]
    dtype = tf.string if np.asarray(values[0]).dtype.kind in "OSU" else np.asarray(values[0]).dtype
    return tf.TensorSpec(shape, tf.float32 if isinstance(values[0], float) else dtype, name)


def placeholder(name: str, values: Sequence[Any]) -> tf.Tensor:
    described = spec(name, values)
    return v1.placeholder(described.dtype, described.shape, name)


def record_saved_model(folder: Path, calls: Sequence[tuple[str, Arrays]], **options: Any) -> None:
    """Records what the SavedModel in `folder` does once it is loaded again."""
    loaded = tf.saved_model.load(str(folder / "saved_model"), ["serve"])
    results = []
    for key, feed in calls:
        outputs = loaded.signatures[key](**{name: tf.constant(value) for name, value in feed.items()})
        results.append(call(feed, outputs, key))
    (folder / "saved_model/fingerprint.pb").unlink(missing_ok=True)
    write_record(folder, "saved_model", results, **options)


def save_function(folder: Path, state: Any, function: Callable[..., Any], feeds: list[Arrays], **options: Any) -> None:
    """Saves `function`, which uses the variables and tables in `state`, as the one signature."""
    module = tf.Module()
    module.state = state
    specs = {name: spec(name, [feed[name] for feed in feeds]) for name in feeds[0]}
    signature = tf.function(function).get_concrete_function(**specs)
    tf.saved_model.save(module, str(folder / "saved_model"), signature, options.pop("save_options", None))
    record_saved_model(folder, [("serving_default", feed) for feed in feeds], **options)
