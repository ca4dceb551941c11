"""Recurrent cells, random numbers, collectives and strings."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from .case import INDICES, Case, call, sweep


@sweep("LSTMBlockCell BlockLSTM BlockLSTMV2", 10)
def lstm(c: Case, op: str) -> Any:
    steps, batch, depth, cells = c.several(4, 1, 4)
    state = [c.operand([batch, cells], low=-1, high=1) for _ in range(2)]
    weights = [c.weights(shape) for shape in ([depth + cells, 4 * cells], [cells], [cells], [cells], [4 * cells])]
    options = {"use_peephole": c.chance()} | c.pick([{}, {"cell_clip": 0.5}, {"cell_clip": -1.0}])
    options |= {"forget_bias": 0.25} if op != "BlockLSTMV2" and c.chance() else {}
    if op == "LSTMBlockCell":
        return call(op, c.input([batch, depth], fixed=[1]), *state, *weights, **options)
    length = c.pick([steps, c.between(1, steps)])
    x = c.input([steps, batch, depth], fixed=[0, 2])
    results = call(op, c.parameter(length, "int64"), x, *state, *weights, **options)
    # Past the length, TensorFlow writes only the cell and output states.
    return results if length == steps else [results[1], results[6]]


@sweep("GRUBlockCell", 3)
def gru(c: Case, op: str) -> Any:
    weights = [c.weights(shape) for shape in ([5, 6], [5, 3], [6], [3])]
    return call(op, c.input([2, 2], fixed=[1]), c.input([2, 3], fixed=[1]), *weights)


@sweep("RandomUniform RandomStandardNormal", 6)
def random(c: Case, op: str) -> Any:
    """With seeds, the first run draws the same numbers in TensorFlow and LiteRT."""
    shape = c.shape(1, 3)
    seeds = {"seed": c.between(1, 99), "seed2": c.between(0, 99)}
    return call(op, c.parameter(shape), dtype=tf.float32, **seeds) + c.input(shape)


@sweep("Multinomial", 6)
def multinomial(c: Case, op: str) -> Any:
    count = c.parameter(c.between(1, 5), "int32")
    return call(op, c.input(c.shape(2, 2)), count, seed=c.between(1, 99), seed2=3, output_dtype=c.pick(INDICES))


@sweep("CollectiveReduce TPUReplicateMetadata", 1)
@sweep("CollectiveReduceV2 CrossReplicaSum XlaAllReduce XlaSharding TPUReplicatedInput TPUReplicatedOutput", 2)
def one_replica(c: Case, op: str) -> Any:
    x = c.input(c.shape(1))
    c.twin = tf.identity(x)
    if op == "CollectiveReduceV2":
        size, key = call("CollectiveAssignGroupV2", [[0]], 0, 1) if c.chance() else (1, 1)
        return call(op, x, size, key, 1, [], merge_op="Add", final_op="Div")
    if op == "CollectiveReduce":
        keys = {"group_size": 1, "group_key": 1, "instance_key": 1}
        return call(op, x, merge_op="Add", final_op="Id", subdiv_offsets=[0], **keys)
    if op == "TPUReplicateMetadata":
        with tf.control_dependencies([call(op, num_replicas=1)]):
            return tf.identity(x)
    if op == "XlaAllReduce":
        return gen_xla_ops.xla_all_reduce(x, [[0]], reduce_op="Mean", mode="CrossReplica")
    if op == "XlaSharding":
        return gen_xla_ops.xla_sharding(x)
    if op == "TPUReplicatedOutput":
        return call(op, x, num_replicas=1)
    return call(op, x, [[0]]) if op == "CrossReplicaSum" else call(op, [x])


@sweep("StringToNumber", 4)
def parse(c: Case, op: str) -> Any:
    dtype = c.pick(["float32", "int32", "int64"])
    words = ["-1.5e1", " 2", ".25"] if dtype == "float32" else ["-15", " 2", "007"]
    return call(op, words, out_type=dtype) + c.input([3], dtype)


@sweep("AsString", 14)
def print_numbers(c: Case, op: str) -> Any:
    dtype = c.pick(["float32", "float32", "int32", "int64", "bool"])
    widths: list[dict[str, Any]] = [{}, {"width": 9}, {"width": 7, "fill": "0"}]
    options = c.pick(widths) if dtype != "bool" else {}
    if dtype == "float32":
        options |= c.pick([{}, {"precision": 2}, {"scientific": True}, {"shortest": True}])
    words = call(op, c.values([4], dtype, -99, 99), **options)
    return tf.gather(words, c.feed(np.arange(4, dtype=np.int32)))
