"""Sparse and ragged tensors, and CTC decoding."""

from typing import Any

import numpy as np
import tensorflow as tf

from .case import INDICES, Case, call, sweep

VALUES = ["float32", "float32", "int32", "int64"]


def mask(c: Case, shape: list[int]) -> np.ndarray:
    return np.asarray(c.rng.random(shape) < c.pick([0, 0.3, 0.3, 0.6, 0.6, 1]))


def sparse(c: Case, shape: list[int], dtype: str = "float32", ordered: bool = True, low: int = -4) -> list[tf.Tensor]:
    """Indices, values and shape. They are inputs, or else come from a dense tensor, and may then be empty."""
    present = mask(c, shape)
    if ordered and (c.chance() or not present.any()):
        indices = tf.where(c.feed(present))
        dense = c.input(shape, dtype, low=low)
        return [indices, tf.gather_nd(dense, indices), tf.shape(dense, tf.int64)]
    present.flat[0] |= not present.any()
    listed = np.argwhere(present) if ordered else c.rng.permutation(np.argwhere(present))
    return [c.feed(listed, fixed=[1]), c.input([len(listed)], dtype, low=low), c.parameter(shape, "int64")]


def sizes(c: Case, low: int = 1, high: int = 3) -> list[int]:
    return c.several(c.between(low, high), 1, 4)


@sweep("SparseReshape", 16)
def reshape(c: Case, op: str) -> Any:
    shape = sizes(c)
    indices, _, dense_shape = sparse(c, shape)
    new_shape = c.pick([shape, [-1], [-1, shape[-1]], shape[::-1], [shape[0], 1, -1]])
    return call(op, indices, dense_shape, c.parameter(new_shape, "int64"))


@sweep("SparseReorder", 12)
def reorder(c: Case, op: str) -> Any:
    return call(op, *sparse(c, sizes(c), c.pick(VALUES), ordered=c.chance(0.3)))


@sweep("SparseFillEmptyRows", 24)
def fill_empty_rows(c: Case, op: str) -> Any:
    dtype = c.pick(VALUES)
    return call(op, *sparse(c, sizes(c), dtype, ordered=c.chance(0.7)), c.parameter(7, dtype))


@sweep("SparseSlice", 14)
def sparse_slice(c: Case, op: str) -> Any:
    shape = sizes(c)
    box = [c.parameter(c.several(len(shape), low, low + 2), "int64") for low in (0, 1)]
    return call(op, *sparse(c, shape, c.pick(VALUES)), *box)


@sweep("SparseConcat", 12)
def concat(c: Case, op: str) -> Any:
    shape, parts = sizes(c), []
    axis = c.axis(len(shape))
    for _ in range(c.between(2, 3)):
        shape[axis] = c.between(1, 3)
        parts.append(sparse(c, list(shape)))
    return call(op, *map(list, zip(*parts, strict=True)), concat_dim=axis)


@sweep("SparseTensorDenseMatMul", 20)
def matmul(c: Case, op: str) -> Any:
    (rows, inner, columns), flips = c.several(3, 1, 4), [c.pick([1, -1]) for _ in range(2)]
    a, b = sparse(c, [rows, inner][:: flips[0]]), c.operand([inner, columns][:: flips[1]])
    return call(op, *a, b, adjoint_a=flips[0] < 0, adjoint_b=flips[1] < 0)


@sweep("SparseTensorDenseAdd SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv", 8)
def with_dense(c: Case, op: str) -> Any:
    shape = sizes(c)
    return call(op, *sparse(c, shape), c.operand(c.narrowed(shape) if "Cwise" in op else shape, low=1))


@sweep("SparseReduceSum SparseReduceMax", 12)
def reduce(c: Case, op: str) -> Any:
    shape = sizes(c)
    return call(op, *sparse(c, shape), c.axes(len(shape), 1), keep_dims=c.chance())


@sweep("SparseBincount", 12)
def sparse_bincount(c: Case, op: str) -> Any:
    indices, values, shape = sparse(c, sizes(c, 1, 2), c.pick(INDICES), low=0)
    weights = tf.cast(values, tf.float32) + 0.5 if c.chance() else tf.zeros([0])
    return call(op, indices, values, shape, tf.constant(4, values.dtype), weights, binary_output=c.chance(0.3))


@sweep("CTCGreedyDecoder", 30)
def ctc(c: Case, op: str) -> Any:
    steps, batch, classes = c.between(1, 8), c.between(1, 3), c.between(2, 4)
    scores, blank = c.values([steps, batch, classes]), c.pick([-1, -1, 0, -2, 1])
    if c.chance(0.2):
        scores[..., blank] = 9
    lengths = c.feed(np.array(c.several(batch, 0, steps), np.int32)) if c.chance() else [steps] * batch
    results = call(op, c.feed(scores), lengths, merge_repeated=c.chance(0.7), blank_index=blank)
    return [*results, call("SparseToDense", results[0], results[2], results[1], np.int64(-1))]


def ragged(c: Case, levels: int, inner: list[int], dtype: str = "float32", by_ids: bool = False) -> tf.RaggedTensor:
    """Some rows are empty. Half of the tensors take their values from a mask, and may have none."""
    index_type, lengths = c.pick(INDICES), [c.several(c.between(1, 4), 0, 3)]
    for _ in range(levels - 1):
        if not any(lengths[-1]):
            lengths[-1][0] = 1
        lengths.append(c.several(sum(lengths[-1]), 0, 3))
    count = sum(lengths[-1])
    if count > 0 and c.chance():
        result = c.input([count, *inner], dtype, fixed=range(1, len(inner) + 1), low=0)
    else:
        candidates = c.input([count + 1, *inner], dtype, fixed=range(1, len(inner) + 1), low=0)
        result = tf.boolean_mask(candidates, c.feed(np.arange(count + 1) > 0))
    for level in reversed(lengths):
        if by_ids and any(level):
            ids = c.feed(np.repeat(np.arange(len(level), dtype=index_type), level))
            result = tf.RaggedTensor.from_value_rowids(result, ids, len(level), validate=False)
        else:
            splits = c.feed(np.cumsum([0, *level], dtype=index_type))
            result = tf.RaggedTensor.from_row_splits(result, splits, validate=False)
    return result


@sweep("RaggedTensorToTensor", 40)
def to_dense(c: Case, op: str) -> Any:
    levels, inner, dtype = c.between(1, 2), sizes(c, 0, 2), c.pick(VALUES)
    x = ragged(c, levels, inner, dtype, by_ids=c.chance(0.4))
    shape = [c.pick([None, c.between(1, 5)]) for _ in range(levels + 1)] + inner
    default = c.operand(inner[c.between(0, len(inner)) :], dtype) if c.chance() else None
    return x.to_tensor(default, shape=c.pick([None, shape]))


@sweep("RaggedTensorToSparse", 14)
def to_sparse(c: Case, op: str) -> Any:
    x = ragged(c, c.between(1, 2), sizes(c, 0, 2))
    return call(op, list(x.nested_row_splits), x.flat_values)


@sweep("RaggedGather", 16)
def gather(c: Case, op: str) -> Any:
    x = ragged(c, c.between(1, 2), sizes(c, 0, 1), c.pick(VALUES))
    rows = tf.gather(x, c.input(sizes(c, 1, 2), "int32", low=0) % tf.cast(x.nrows(), tf.int32))
    return [*rows.nested_row_splits, rows.flat_values]


@sweep("RaggedRange", 14)
def ranges(c: Case, op: str) -> Any:
    dtype, rows = c.pick(VALUES), c.between(1, 4)
    starts, limits = c.input(c.pick([[], [rows]]), dtype), c.input([rows], dtype)
    shapes: list[list[int]] = [[], [rows]]
    steps = c.parameter(c.rng.choice([-2, 1, 3], c.pick(shapes)), dtype)
    return call(op, starts, limits, steps, Tsplits=c.pick(INDICES))


@sweep("RaggedFillEmptyRows RaggedBincount", 8)
def ragged_rows(c: Case, op: str) -> Any:
    x = ragged(c, 1, [], "int64").with_row_splits_dtype(tf.int64)
    if op == "RaggedBincount":
        return call(op, x.row_splits, x.values, np.int64(4), tf.zeros([0]), binary_output=c.chance())
    return call(op, x.value_rowids(), x.values, x.nrows(), np.int64(9))


@sweep("CTCBeamSearchDecoder", 60)
def beam_search(c: Case, op: str) -> Any:
    """Narrow beams lose sequences at every step. The scores are off the grid, so that no two paths tie."""
    steps, batch, classes, width = c.between(2, 14), c.between(1, 3), c.between(2, 6), c.pick([1, 2, 3, 5, 8, 20])
    scores = c.rng.normal(0, c.pick([0.5, 1, 3]), [steps, batch, classes]).astype(np.float32)
    lengths = c.feed(np.array(c.several(batch, 1, steps), np.int32)) if c.chance() else [steps] * batch
    paths = c.between(1, min(width, 3))
    return call(op, c.feed(scores), lengths, beam_width=width, top_paths=paths, merge_repeated=c.chance())


@sweep("SparseSplit", 10)
def split(c: Case, op: str) -> Any:
    shape = sizes(c)
    axis = c.axis(len(shape))
    return call(op, np.int64(axis), *sparse(c, shape), num_split=c.between(1, shape[axis]))


@sweep("SparseAdd", 16)
def add(c: Case, op: str) -> Any:
    shape, dtype = sizes(c), c.pick(VALUES)
    return call(op, *sparse(c, shape, dtype), *sparse(c, shape, dtype), c.parameter(c.pick([0, 2]), dtype))


@sweep("SparseSoftmax", 10)
def softmax(c: Case, op: str) -> Any:
    return call(op, *sparse(c, sizes(c, 2, 3), ordered=c.chance(0.7)))
