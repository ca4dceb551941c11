"""Programs whose shapes have symbolic dimensions."""

import jax
import jax.numpy as jnp
from jax import lax

from .case import case, floats, ints, weights
from .control import recurrent
from .layers import conv
from .reductions import average, pool

ROWS = floats(3, 4, symbolic="b, 4")
SEQUENCE = floats(2, 5, 4, symbolic="b, t, 4")
IMAGES = floats(2, 6, 6, 2, symbolic="b, 6, 6, 2")
ANY_SIZE = floats(1, 7, 6, 2, symbolic="1, h + 3, w + 3, 2")

case("symbolic/dense", lambda x: jax.nn.softmax(x @ weights(4, 3) + weights(3)), ROWS, max_operators=2, micro=True)
case("symbolic/softmax", lambda x: jax.nn.softmax(x), SEQUENCE, max_operators=1)
case("symbolic/mean", lambda x: x.mean(1), SEQUENCE, max_operators=1)
case("symbolic/flatten", lambda x: x.reshape(x.shape[0], -1), IMAGES, max_operators=1)
case("symbolic/first_token", lambda x: x[:, 0], SEQUENCE, max_operators=2)
case("symbolic/two_inputs", lambda x, y: (x * y, jnp.concatenate([x, y]), x @ y.T), ROWS, ROWS)
case(
    "symbolic/reshape",
    lambda x: (x.reshape(-1, 2), x.reshape(*x.shape[:2], 2, 2), x.mean(1), x.sum() / x.size),
    SEQUENCE,
)
case("symbolic/broadcast", lambda x: (jnp.ones_like(x), jnp.broadcast_to(x[:, :1], x.shape), jnp.tile(x, (2, 1))), ROWS)
case(
    "symbolic/slices",
    lambda x: (x[:, 1:], x[:, -1], x[:, ::2], x[:, ::-1], jnp.pad(x, ((0, 0), (1, x.shape[1]), (0, 0)))),
    SEQUENCE,
)
case("symbolic/positions", lambda x: x + jnp.sin(jnp.arange(x.shape[1])[:, None] * weights(4)), SEQUENCE)
case(
    "symbolic/attention",
    lambda x: jax.nn.dot_product_attention(*[x.reshape(*x.shape[:2], 2, 2)] * 3, is_causal=True),
    SEQUENCE,
)
case("symbolic/embedding", lambda i: jnp.take(weights(9, 4), i, 0), ints(2, 5, low=0, high=9, symbolic="b, t"))
case(
    "symbolic/gather",
    lambda x, i: (x[:, i], x[i], x.at[i].add(1), x.at[:, 0].set(2)),
    SEQUENCE,
    ints(3, low=-2, high=2),
)
case("symbolic/along", lambda x: jnp.take_along_axis(x, jnp.argmax(x, 1, keepdims=True), 1), SEQUENCE)
case("symbolic/dynamic_slice", lambda x, i: lax.dynamic_slice_in_dim(x, i, 2, 2), SEQUENCE, ints())
case("symbolic/ranking", lambda x: (*lax.top_k(x, 2), jnp.argsort(x, 0), jnp.argmax(x, 0)), ROWS)
case("symbolic/top_all", lambda x: lax.top_k(x.T, x.shape[0]), ROWS)
case("symbolic/cumsum", lambda x: (jnp.cumsum(x, 1), jnp.cumsum(x, 2), lax.cumsum(x, 0, reverse=True)), SEQUENCE)
case("symbolic/average", lambda x: average(x, "SAME"), IMAGES, max_operators=1)
case("symbolic/conv", conv((3, 3, 2, 2), (2, 2), "SAME"), ANY_SIZE)
case("symbolic/conv_transpose", lambda x: lax.conv_transpose(x, weights(3, 3, 2, 3), (2, 2), "SAME"), ANY_SIZE)
case("symbolic/pool", pool("max", (1, 3, 3, 1), (1, 2, 2, 1), "SAME"), ANY_SIZE)
case("symbolic/resize", lambda x: jax.image.resize(x, (x.shape[0], 12, 12, 2), "nearest"), IMAGES)
case("symbolic/scan", lambda x: recurrent(x, False), floats(5, 2, 3, symbolic="t, 2, 3"))
case("symbolic/cond", lambda x: lax.cond(x.sum() > 0, lambda: x + 1, lambda: jnp.zeros_like(x)), ROWS)
case("symbolic/fft", lambda x: jnp.abs(jnp.fft.rfft(x)), ROWS)
