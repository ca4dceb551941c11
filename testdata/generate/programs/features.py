"""The front of a recommender or a text model: tables, and sparse and ragged ids for embeddings."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from .recording import Arrays, call, floats, graph_program, ints, program, save_function, v1, write_record

lookup = tf.lookup.experimental


def longs(values: object) -> np.ndarray:
    return np.array(values, np.int64)


def padded_ids() -> list[Arrays]:
    """-1 pads the rows. One call has no id at all, and one has no padding."""
    return [{"x": longs(ids)} for ids in ([[1, 4, -1], [-1] * 3, [2, 2, 0]], [[-1] * 3] * 2, [[3, 0, 1]])]


@graph_program(padded_ids)
def embedding_of_sparse_ids(x: tf.Tensor) -> list[tf.Tensor]:
    ids, table = tf.sparse.from_dense(x + 1), tf.constant(floats(6, 2))
    weights = ids.with_values(tf.cast(ids.values, tf.float32) - 1.5)
    return [
        tf.nn.safe_embedding_lookup_sparse(table, ids, combiner="mean"),
        tf.nn.safe_embedding_lookup_sparse(table, ids, weights, combiner="sqrtn", default_id=3),
        tf.nn.safe_embedding_lookup_sparse(table, tf.sparse.expand_dims(ids, 1), combiner="sum"),
    ]


@graph_program(padded_ids)
def embedding_of_ragged_ids(x: tf.Tensor) -> list[tf.Tensor]:
    ids, table = tf.RaggedTensor.from_tensor(x, padding=-1), tf.constant(floats(6, 2))
    rows = tf.nn.embedding_lookup(table, ids)
    return [
        tf.reduce_sum(rows, axis=1),
        tf.concat([ids, ids[:, :1]], axis=1).to_tensor(9),
        rows.to_tensor(shape=[None, 2, 2]),
        tf.nn.safe_embedding_lookup_sparse(table, ids, combiner="mean"),
    ]


@program
def sparse_signature(folder: Path) -> None:
    """TensorFlow 1 keeps a sparse tensor under one key of a signature."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.sparse_placeholder(tf.float32, [None, 3], "x")
        y = tf.sparse.sparse_dense_matmul(x, floats(3, 2))
        v1.saved_model.simple_save(session, str(folder / "saved_model"), {"x": x}, {"y": y})
        feed = {"x": longs([[0, 2], [2, 0]]), "x_1": floats(2), "x_2": longs([3, 3])}
        result = session.run(y, {x: tuple(feed.values())})
    write_record(folder, "saved_model", [call(feed, {"y": result})])


@program
def tables_with_a_default_for_each_key(folder: Path) -> None:
    keys, values = longs([3, 7]), np.array([0.5, -2], np.float32)
    mutable, static = (
        lookup.MutableHashTable(tf.int64, tf.float32, 0.0),
        tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), 0.0),
    )
    vectors = lookup.MutableHashTable(tf.int64, tf.float32, [0.0, 1.0])
    mutable.insert(keys, values)
    vectors.insert(keys, floats(2, 2))

    def function(x: tf.Tensor, default: tf.Tensor) -> Arrays:
        find = tf.raw_ops.LookupTableFindV2
        return {
            "mutable": mutable.lookup(x, default),
            "static": find(table_handle=static.resource_handle, keys=x, default_value=default),
            "vectors": vectors.lookup(x, tf.stack([default, -default], -1)),
        }

    feeds = [{"x": longs(x), "default": floats(*np.shape(x))} for x in ([[7, 1], [2, 3]], [[0, 5]])]
    save_function(folder, [mutable, static, vectors], function, feeds)


@program
def tables_dense_and_of_vectors(folder: Path) -> None:
    tables = {
        "dense": lookup.DenseHashTable(tf.int64, tf.float32, 9.0, empty_key=0, deleted_key=-1, initial_num_buckets=8),
        "rows": lookup.DenseHashTable(tf.string, tf.float32, [1.0, 2.0], "", "$", initial_num_buckets=8),
        "pairs": lookup.DenseHashTable(tf.int64, tf.int64, 7, [0, 0], [-1, -1], initial_num_buckets=8),
        "vectors": lookup.MutableHashTable(tf.string, tf.float32, [0.0, -1.0, 1.0]),
    }
    tables["dense"].insert(longs([5, 2, 8]), floats(3))
    tables["dense"].remove(longs([2]))
    tables["rows"].insert(["cat", "dog"], floats(2, 2))
    tables["pairs"].insert(longs([[5, 5], [2, 8], [0, 8]]), longs([1, 2, 3]))
    tables["vectors"].insert(["dog", "eel"], floats(2, 3))

    def function(x: tf.Tensor, word: tf.Tensor) -> Arrays:
        queries = {"dense": x, "rows": word, "pairs": tf.stack([x, x[::-1]], 1), "vectors": word}
        sizes = tf.stack([table.size() for table in tables.values()])
        return {name: tables[name].lookup(keys) for name, keys in queries.items()} | {"sizes": sizes}

    save_function(folder, tables, function, [{"x": longs([2, 5, 8]), "word": np.array(["dog", "ant", "cat"])}])


@graph_program(lambda: [{"boxes": floats(n, 6, 1, 4), "scores": floats(n, 6, 2)} for n in (2, 1, 3)], has=["WHILE"])
def suppression_of_any_batch(boxes: tf.Tensor, scores: tf.Tensor) -> list[tf.Tensor]:
    return list(tf.image.combined_non_max_suppression(boxes, scores, 3, 4, 0.3, 0.0))


@graph_program(lambda: [{"x": floats(n, 7, 3), "n": ints([7, 4, 0][:n])} for n in (3, 1, 2)])
def ctc_decoding_of_any_batch(x: tf.Tensor, n: tf.Tensor) -> list[tf.Tensor]:
    (labels,), score = tf.nn.ctc_greedy_decoder(tf.transpose(x, [1, 0, 2]), n)
    return [tf.sparse.to_dense(labels, -1), score]


@graph_program(lambda: [{"x": np.random.normal(size=[14, 32, 3]).round(4).astype(np.float32)}])
def ctc_search_in_a_narrow_beam(x: tf.Tensor) -> list[tf.Tensor]:
    """For some of these sequences, TensorFlow's decoder finds other paths than the textbook's."""
    paths, scores = tf.nn.ctc_beam_search_decoder(x, tf.fill([32], 14), beam_width=3, top_paths=3)
    return [scores, *(tf.sparse.to_dense(path, -1) for path in paths)]
