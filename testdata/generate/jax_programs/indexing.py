"""Gathers and scatters. Most indices reach out of bounds, where each mode has a rule of its own."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .case import bools, case, floats, ints, weights

X = floats(5, 4, 6)
AT = ints(7, low=-7, high=8)

case("gather/rows", lambda x, i: (x[i], x[:, i], x[..., i]), X, AT, micro=True)
case("gather/embedding", lambda i: jnp.take(weights(9, 4), i, 0, mode="clip"), ints(2, 5), max_operators=3, micro=True)
case("gather/fill", lambda x, i: (jnp.take(x, i, 1), x.at[i].get(mode="fill", fill_value=7)), X, AT)
case("gather/points", lambda x, i, j: (x[i, j], x[i, :, j], x[:, i[:, None], j], x[i, j, i]), X, AT, AT)
case("gather/mixed", lambda x, i: (x[1:3, i, ::2], x[2, i], x[None, i, 1:]), X, AT)
case("gather/constant", lambda x: (x[np.array([3, 0, 3])], x[:, np.array([1]), np.array([2, 5])]), X)
for axis in range(3):
    case(f"gather/along_{axis}", lambda x, i, a=axis: jnp.take_along_axis(x, i, a), X, ints(5, 4, 6, low=-4, high=4))
case("gather/windows", lambda x, i: jax.vmap(lambda s: lax.dynamic_slice(x, s, (2, 3, 2)))(i), X, ints(4, 3))
case(
    "gather/batched",
    lambda x, i: jax.vmap(lambda r, s: lax.dynamic_slice_in_dim(r, s, 2, 1), (1, 0), 2)(x, i),
    X,
    ints(4),
)
case("gather/integers", lambda x, y, i: (x[i], y[i]), ints(5, 2), bools(5), ints(6, low=0, high=200, dtype="uint8"))
case("gather/diagonal", lambda x: (jnp.diagonal(x), jnp.trace(x), jnp.diag(x[0])), floats(4, 4))
case("gather/interpolate", lambda x: jnp.interp(x, np.linspace(-2, 2, 6), weights(6)), floats(9))
case(
    "gather/coordinates",
    lambda x, at: jax.scipy.ndimage.map_coordinates(x, list(at + 2), 1),
    floats(4, 5),
    floats(2, 6),
)

UPDATES = floats(7, 4, 6)
for mode in ["drop", "clip"]:
    for kind in ["add", "subtract", "multiply", "min", "max"]:
        case(f"scatter/{kind}_{mode}", lambda x, i, u, k=kind, m=mode: getattr(x.at[i], k)(u, mode=m), X, AT, UPDATES)
case("scatter/set", lambda x, i, u: x.at[i + np.array([0, 3, 1, 9])].set(u), X, ints(low=0, high=2), floats(4, 4, 6))
case("scatter/points", lambda x, i, j: (x.at[i, :, j].add(1.5), x.at[:, i, j].set(0), x.at[i, 1:3].max(1)), X, AT, AT)
case(
    "scatter/static",
    lambda x, u: (x.at[:, 0].set(u), x.at[1:3, :, 2].mul(2), x.at[::2].set(1)),
    X,
    floats(5, 6),
    micro=True,
)
for index, start in enumerate([2, 8]):
    at = ints(low=start, high=start + 1)
    case(
        f"scatter/one_{index}",
        lambda x, i: (x.at[i].set(1), x.at[:, i].add(2), x.at[i].apply(jnp.sin)),
        X,
        at,
        micro=True,
    )
case("scatter/batched", lambda x, i: jax.vmap(lambda row, at: row.at[at].add(1))(x, i), X, ints(5, 3, low=-5, high=5))
case(
    "scatter/windows",
    lambda x, u, i: jax.vmap(lambda row, new, at: lax.dynamic_update_slice(row, new, (at, 1)))(x, u, i),
    X,
    floats(5, 2, 3),
    ints(5),
)
case("scatter/segments", lambda x, i: (jax.ops.segment_sum(x, i, 5), jax.ops.segment_max(x, i, 5)), floats(7, 2), AT)
case("scatter/counts", lambda i: (jnp.bincount(i, length=6), jnp.zeros(6, bool).at[i].set(True)), AT)
case("scatter/nonzero", lambda x: jnp.nonzero(x > 0, size=6), floats(3, 4))
case("scatter/unique_apply", lambda x: x.at[np.array([0, 3])].apply(jnp.exp, unique_indices=True), X)
