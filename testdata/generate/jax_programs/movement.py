"""Broadcasts, reshapes, slices and padding."""

import jax
import jax.numpy as jnp
from jax import lax

from .case import bools, case, floats, ints

X = floats(3, 4, 5)

case("broadcast/outputs", lambda x: (jnp.broadcast_to(x, (2, 3, 4)), jnp.ones((2, 2)), x[None, :, None]), floats(3, 1))
case("broadcast/outer", lambda x, y: jnp.tanh(x[:, None] * y[None, :]), floats(3), floats(4), max_operators=4)
case("broadcast/scalar_only", lambda x: jnp.full((2, 3), x) * 2 + 1, floats())
case("broadcast/transposed", lambda x: jnp.broadcast_to(x, (2, 3, 4)).transpose(2, 0, 1) + 1, floats(4))
case("broadcast/repeat", lambda x: (jnp.repeat(x, 2, axis=1), jnp.tile(x, (2, 1, 2))), X, micro=True)
case("broadcast/constant_choice", lambda x: (jnp.where(True, 2.0, x), jnp.where(False, 2.0, x)), X)
case("broadcast/iota", lambda x: (jnp.tril(x), x + jnp.eye(4, 5), x * lax.broadcasted_iota("float32", (3, 4, 5), 1)), X)
case("broadcast/one_hot", lambda i: jax.nn.one_hot(i, 6), ints(2, 5, low=-1, high=8), micro=True)
case("reshape/chain", lambda x: x.transpose(2, 0, 1).reshape(10, 6)[None].swapaxes(1, 2), X, micro=True)
case("reshape/join", lambda x, y: (jnp.concatenate([x, y, x], 1), jnp.stack([x, y], -1)), X, X, micro=True)
case("reshape/split", lambda x: (*jnp.split(x, [1, 3], 2), *jnp.unstack(x)), X, micro=True)
case("reshape/empty", lambda x: (jnp.concatenate([x[:0], x]), x[:, :0].sum(1)), X)
case("slice/static", lambda x: (x[1:, :2], x[:, ::2, 1::3], x[-1], x[::-1, :, ::-2], jnp.flip(x)), X)
case("slice/roll", lambda x, i: (jnp.roll(x, 2, 2), jnp.roll(x, i, 1)), X, ints())
for index, start in enumerate([-9, 1, 7]):
    at = ints(low=start, high=start + 1)
    case(f"slice/dynamic_{index}", lambda x, i: (lax.dynamic_slice(x, (i, 1, i), (2, 2, 3)), x[i]), X, at, micro=True)
    case(f"slice/update_{index}", lambda x, y, i: lax.dynamic_update_slice(x, y, (i, 0, i)), X, floats(1, 4, 2), at)
case(
    "slice/unsigned_start",
    lambda x, i: lax.dynamic_slice(x, (i,), (2,)),
    ints(6),
    ints(low=2**31, high=2**32, dtype="uint32"),
)
case("pad/edges", lambda x: (jnp.pad(x, 1), jnp.pad(x, ((0, 0), (2, 0), (0, 1)), constant_values=1.5)), X, micro=True)
case("pad/interior", lambda x, y: lax.pad(x, y, [(0, 0, 1), (1, 2, 2), (-1, -2, 1)]), X, floats())
case("pad/negative", lambda x: lax.pad(x, 0.0, [(-1, 0, 0), (2, -5, 0), (0, -1, 0)]), X)
case(
    "pad/modes", lambda x: tuple(jnp.pad(x, 2, mode) for mode in ["reflect", "edge", "wrap", "symmetric"]), floats(4, 5)
)
case("pad/booleans", lambda x: jnp.pad(x, 1, constant_values=True), bools(3, 11))
case("pad/barrier", lambda x: lax.optimization_barrier((x, x + 1)), X)
for method in ["nearest", "bilinear", "cubic"]:
    case(f"resize/{method}", lambda x, m=method: jax.image.resize(x, (1, 8, 3, 2), m), floats(1, 4, 6, 2), micro=True)
for method in ["nearest", "bilinear"]:
    case(
        f"resize/{method}_up",
        lambda x, m=method: jax.image.resize(x, (2, 9, 8, 2), m),
        floats(2, 3, 4, 2),
        max_operators=1,
        micro=True,
    )
case("resize/by_repeating", lambda x: x.repeat(2, 1).repeat(3, 2), floats(2, 3, 4, 2), max_operators=1, micro=True)
case("resize/channels_first", lambda x: jax.image.resize(x, (1, 2, 5, 9), "bilinear"), floats(1, 2, 3, 4))
