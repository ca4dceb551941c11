"""Branches and loops."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .case import case, floats, ints, weights

X = floats(2, 3)

for index in [-1, 0, 1, 5]:
    at = ints(low=index, high=index + 1)
    case(f"branch/cond_{index}", lambda x, i: lax.cond(i > 0, lambda: (x * 2, x), lambda: (jnp.ones_like(x), x)), X, at)
    case(
        f"branch/switch_{index}",
        lambda x, i: lax.switch(i, [jnp.sin, jnp.abs, lambda y: y @ weights(3, 3)], x),
        X,
        at,
        micro=True,
    )
case("branch/select_n", lambda x, i: lax.select_n(i, x, -x, x * x), X, ints(2, 3, low=0, high=3))
case(
    "loop/while",
    lambda x: lax.while_loop(lambda s: jnp.abs(s[0]).sum() < 99, lambda s: (s[0] * 2, s[1] + 1), (x, 0)),
    X,
    micro=True,
)
case("loop/never_runs", lambda x: lax.while_loop(lambda y: y.sum() > 99, lambda y: y - 1, x), X)
case("loop/fori", lambda x, n: lax.fori_loop(0, n, lambda i, y: y.at[i % 2].add(x[0] * i), x), X, ints(low=3, high=6))
case("loop/map", lambda x: lax.map(lambda row: jax.nn.softmax(row), x), X)
case(
    "loop/vmapped",
    lambda x: jax.vmap(lambda y: lax.while_loop(lambda z: jnp.abs(z).sum() < 9, lambda z: z * 2, y))(x),
    X,
)
case("loop/checkpoint", lambda x: jax.checkpoint(jnp.tanh)(x), X)
case("loop/gradient", lambda x: jax.grad(lambda y: jnp.tanh(y @ weights(3, 2)).sum())(x), X)


def recurrent(x: Any, reverse: bool) -> Any:
    def step(state: Any, row: Any) -> Any:
        state = jnp.tanh(row @ weights(3, 4) + state @ weights(4, 4) + weights(4))
        return state, state

    return lax.scan(step, jnp.zeros((2, 4)), x, reverse=reverse)


def nested(x: Any) -> Any:
    def step(total: Any, row: Any) -> Any:
        inner = lax.fori_loop(0, 3, lambda i, y: lax.cond(row[i] > 0, lambda: y + row, lambda: y * 0.5), total)
        return inner, inner.sum()

    return lax.scan(step, x[0], x)


case("loop/scan", lambda x: recurrent(x, False), floats(5, 2, 3), micro=True)
case("loop/scan_reversed", lambda x: recurrent(x, True), floats(5, 2, 3))
case("loop/nested", nested, floats(4, 3))
case("loop/stacked_layers", lambda x: lax.scan(lambda y, w: (jnp.tanh(y @ w), None), x, weights(4, 3, 3))[0], X)
