"""Records a small decoder with its key and value cache as inputs and outputs into testdata/decoders.

There is one folder for each way to keep the cache. It holds a SavedModel, a folder `calibration` with the calls of some
real runs, and `expected.npz` with other `tokens` and TensorFlow's `logits` for them.
Usage: python decoders.py
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from quantized.recording import Tensor, random, weights
from signatures import save
from tensorflow.compiler.tf2xla.python import xla

ROOT = Path(__file__).parents[1] / "decoders"
WORDS, WIDTH, HEADS, LENGTH, PROMPT = 32, 32, 2, 8, 3
DEPTH = WIDTH // HEADS
# Takes the cache, the new entries and the position of the first of them.
Update = Callable[[Tensor, Tensor, Tensor], Tensor]

random.seed(17)
TABLE, PLACES = 5 * weights(WORDS, WIDTH), weights(LENGTH, WIDTH)
QUERY, KEY, VALUE, OUTPUT, UP, DOWN, HEAD = (weights(WIDTH, WIDTH) for _ in range(7))


def normalize(x: Tensor) -> Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-5)


def split_heads(x: Tensor) -> Tensor:
    return tf.transpose(tf.reshape(x, [1, -1, HEADS, DEPTH]), [0, 2, 1, 3])


def decoder(update: Update, tokens: Tensor, position: Tensor, past_k: Tensor, past_v: Tensor) -> dict[str, Tensor]:
    places = position + tf.range(tf.shape(tokens)[1])
    x = tf.gather(TABLE, tokens) + tf.gather(PLACES, places)
    normal = normalize(x)
    # The keys are not centred on zero, so their best zero point is not 0.
    keys = update(past_k, split_heads(normal @ KEY + 1.0), position)
    values = update(past_v, split_heads(normal @ (2 * VALUE)), position)
    scores = tf.matmul(split_heads(normal @ QUERY), keys, transpose_b=True) / np.sqrt(DEPTH)
    is_future = tf.range(tf.shape(keys)[2])[None] > places[:, None]
    mixed = tf.nn.softmax(scores - 1e9 * tf.cast(is_future, tf.float32)) @ values
    x += tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [1, -1, WIDTH]) @ OUTPUT
    x += tf.nn.gelu(normalize(x) @ UP) @ DOWN
    return {"logits": normalize(x) @ HEAD, "present_k": keys, "present_v": values}


def concatenate(cache: Tensor, new: Tensor, _: Tensor) -> Tensor:
    return tf.concat([cache, new], 2)


def update_slice(cache: Tensor, new: Tensor, position: Tensor) -> Tensor:
    return tf.ensure_shape(xla.dynamic_update_slice(cache, new, tf.stack([0, 0, position, 0])), cache.shape)


def scatter(cache: Tensor, new: Tensor, position: Tensor) -> Tensor:
    return tf.tensor_scatter_nd_update(cache, [[0, head, position] for head in range(HEADS)], new[0, :, 0])


def select(cache: Tensor, new: Tensor, position: Tensor) -> Tensor:
    return tf.where(tf.equal(tf.range(LENGTH), position)[:, None], new, cache)


def blend(cache: Tensor, new: Tensor, position: Tensor) -> Tensor:
    mask = tf.one_hot(position, LENGTH)[:, None]
    return cache * (1.0 - mask) + new * mask


def trace_step(update: Update) -> Any:
    shape = [1, HEADS, None if update is concatenate else LENGTH, DEPTH]
    specs = [tf.TensorSpec([1, 1], tf.int32, "tokens"), tf.TensorSpec([], tf.int32, "position")]
    specs += [tf.TensorSpec(shape, tf.float32, name) for name in ("past_k", "past_v")]
    function = tf.function(lambda *inputs: decoder(update, *inputs), autograph=False)
    return function.get_concrete_function(*specs)


def trace_prefill(names: dict[str, str]) -> Any:
    def prefill(prompt: Tensor) -> dict[str, Tensor]:
        results = decoder(lambda _, new, __: new, prompt, tf.constant(0), None, None)
        return {names.get(name, name): result for name, result in results.items()}

    return tf.function(prefill, autograph=False).get_concrete_function(tf.TensorSpec([1, PROMPT], tf.int32, "prompt"))


def run(update: Update, tokens: np.ndarray) -> tuple[list[dict[str, np.ndarray]], np.ndarray]:
    """The inputs of each step of one sequence, and the logits."""
    empty = np.zeros([1, HEADS, 0 if update is concatenate else LENGTH, DEPTH], np.float32)
    # DynamicUpdateSlice runs only under XLA, and selecting gives the same.
    update = select if update is update_slice else update
    results: dict[str, Any] = {"present_k": empty, "present_v": empty}
    feeds, logits = [], []
    for position, token in enumerate(tokens):
        feed = {"tokens": token.reshape(1, 1), "position": np.array(position, np.int32)}
        feed |= {"past_k": np.array(results["present_k"]), "past_v": np.array(results["present_v"])}
        results = decoder(update, **feed)
        feeds.append(feed)
        logits.append(results["logits"][0, 0])
    return feeds, np.stack(logits)


def record(name: str, update: Update, prefill_names: dict[str, str] | None = None) -> None:
    random.seed(3)
    folder, functions = ROOT / name, {"decode": trace_step(update)}
    if prefill_names is not None:
        functions["prefill"] = trace_prefill(prefill_names)
    save(tf.Module(), functions, folder)

    runs = [run(update, tokens)[0] for tokens in random.randint(WORDS, size=(4, LENGTH)).astype(np.int32)]
    for position, feeds in enumerate(zip(*runs, strict=True)):
        arrays = {key: np.stack([feed[key] for feed in feeds]) for key in feeds[0]}
        if prefill_names is not None:
            arrays["prompt"] = random.randint(WORDS, size=(3, 1, PROMPT)).astype(np.int32)
        np.savez_compressed(folder / "calibration" / f"{position}.npz", allow_pickle=False, **arrays)
    tokens = random.randint(WORDS, size=(4, LENGTH)).astype(np.int32)
    logits = np.stack([run(update, sequence)[1] for sequence in tokens])
    np.savez_compressed(folder / "expected.npz", allow_pickle=False, tokens=tokens, logits=logits)


if __name__ == "__main__":
    for way in (concatenate, update_slice, scatter, select, blend):
        record(way.__name__, way)
    record("prefill", concatenate, {})
    record("prefill_with_other_names", concatenate, {"present_k": "keys", "present_v": "values"})
