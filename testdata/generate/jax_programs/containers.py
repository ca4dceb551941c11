"""One program in each version of the format, and in each kind of file that holds it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax
from jax._src.interpreters import mlir
from jax.experimental import jax2tf
from jaxlib.mlir.dialects import stablehlo

from .case import Input, Record, add, draw, export, floats, ints, record, record_function, tensor, weights
from .layers import conv
from .reductions import pool


def network(x: Any, i: Any) -> Any:
    """Uses the operators whose versions changed, regions of each kind, and constants of packed booleans."""
    y = pool("max", (1, 2, 2, 1), (1, 2, 2, 1), "VALID")(conv((3, 3, 2, 3), (1, 1), "SAME")(x)).reshape(4, 3)
    y = jnp.where(weights(4, 3) > 0, jnp.tanh(y @ weights(3, 3)), jnp.exp(y))
    y = lax.fori_loop(0, 2, lambda _, z: z.at[i].add(z[i]), y)
    return jnp.sort(y, 0), jnp.argmax(y, 1)


INPUTS = [floats(1, 4, 4, 2), ints(2, low=0, high=4)]


def in_version(version: str, exported: Any) -> bytes:
    with mlir.make_ir_context() as context:
        module = stablehlo.deserialize_portable_artifact(context, exported.mlir_module_serialized)
        return bytes(stablehlo.serialize_portable_artifact(module, version))


# MLIR's own format changed up to 0.15, and gather, scatter, dot_general and the functions changed later.
for version in ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "0.15.0", "1.0.0", "1.1.0", "1.6.0", "1.10.0", "1.17.0"]:
    add(f"version/{version}", partial(record_function, "version", network, INPUTS, partial(in_version, version)))
add("file/jax_export", partial(record_function, "version", network, INPUTS, lambda exported: exported.serialize()))


def for_two_platforms(_: Any) -> bytes:
    return bytes(export(network, INPUTS, platforms=["tpu", "cpu"]).mlir_module_serialized)


add("file/two_platforms", partial(record_function, "version", network, INPUTS, for_two_platforms))


def record_named_ports() -> Record:
    def function(batch: Any, scale: Any) -> Any:
        logits = batch["image"] * scale
        return {"logits": logits, "total": logits.sum(1)}

    image, scale = draw("named_ports", [floats(2, 3), floats(3)])
    exported = jax.export.export(jax.jit(function))({"image": image}, scale)
    outputs = [tensor(name, value) for name, value in function({"image": image}, scale).items()]
    return record(exported.mlir_module_serialized, {"batch_image": image, "scale": scale}, []) | {"outputs": outputs}


add("file/named_ports", record_named_ports)


def sharded(x: Any) -> Any:
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))
    return lax.with_sharding_constraint(x * 2, jax.NamedSharding(mesh, jax.P("data"))) + 1


add("file/sharded", partial(record_function, "sharded", sharded, [floats(2, 3)]))


def record_graph(function: Any, inputs: Sequence[Input], open_batch: bool = False, **expectations: Any) -> Record:
    """A GraphDef that calls JAX functions, with TensorFlow's outputs."""
    named = {f"x{index}": value for index, value in enumerate(draw("graph", inputs))}
    with tf.Graph().as_default() as graph:
        placeholders = []
        for name, value in named.items():
            shape = (None, *value.shape[1:]) if open_batch else value.shape
            placeholders.append(tf.compat.v1.placeholder(value.dtype, shape, name))
        results = tf.nest.flatten(function(*placeholders))
        outputs = [tf.identity(result, f"output_{index}") for index, result in enumerate(results)]
    with tf.compat.v1.Session(graph=graph) as session:
        session.run([variable.initializer for variable in graph.get_collection("variables")])
        values = session.run(outputs, dict(zip(placeholders, named.values(), strict=True)))
    return record(graph.as_graph_def().SerializeToString(), named, values, **expectations)


def dense(x: Any) -> Any:
    """The weights are operands of the node, and TensorFlow's own operator follows it."""
    layer = jax2tf.convert(lambda x, w, b: x @ w + b, polymorphic_shapes=["b, 4", None, None])
    return tf.nn.relu(layer(x, tf.constant(weights(4, 3)), tf.constant(weights(3))))


def written_back(x: Any) -> Any:
    """Keras on JAX passes its variables through the program, and assigns them what comes out."""
    scale = tf.Variable(weights(3))
    y, state = jax2tf.convert(lambda x, scale: (x @ weights(4, 3) * scale, scale))(x, scale)
    with tf.control_dependencies([scale.assign(state)]):
        return tf.identity(y)


def in_loop(x: Any) -> Any:
    step = jax2tf.convert(lambda y: jax.nn.softmax(y) * 3, with_gradient=False)
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, step(y)), (0, x))[1]


add("graph/network", lambda: record_graph(jax2tf.convert(network), INPUTS))
add(
    "graph/two_platforms",
    lambda: record_graph(jax2tf.convert(network, native_serialization_platforms=["tpu", "cpu"]), INPUTS),
)
add("graph/dense_any_batch", lambda: record_graph(dense, [floats(3, 4)], open_batch=True, max_operators=1, micro=True))
add("graph/in_loop", lambda: record_graph(in_loop, [floats(2, 4)]))
add("graph/written_back", lambda: record_graph(written_back, [floats(2, 4)], max_operators=1))
