"""Reductions, scans, windows and sorting."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from .case import Function, bools, case, floats, ints

X = floats(3, 5, 6)
TIES = ints(3, 9, low=-2, high=3)

case("reduce/kinds", lambda x: (x.sum(1), x.max((0, 2)), x.min(), x.prod(2), x.var(1), x.std((1, 2), ddof=1)), X)
case("reduce/mean", lambda x: x.mean((1, 2), keepdims=True), X, max_operators=1, micro=True)
case("reduce/integers", lambda x: (x.sum(1), x.max(0), x.min(1), x.mean(1)), TIES)
case("reduce/booleans", lambda x: (x.any(1), x.all(0), x.sum(), x.max(1), jnp.argmax(x, 1)), bools(3, 2))
case("reduce/initial", lambda x, y: (lax.reduce(x, 1.0, lax.max, (1,)), lax.reduce(x, y, lax.add, (0,))), X, floats())
case("reduce/argmax", lambda x: jnp.argmax(x, 1), X, max_operators=1, micro=True)
case(
    "reduce/arg_ties", lambda x: (jnp.argmax(x, 1), jnp.argmin(x, 0), jnp.argmin(x * 1.0), jnp.argmax(x * 1.0, 1)), TIES
)
case("reduce/custom", lambda x: lax.reduce(x, 0.0, lambda a, b: jnp.sqrt(a * a + b * b), (0, 1)), X)
case("reduce/bits", lambda x: (lax.reduce(x, 0, lax.bitwise_xor, (1,)), lax.reduce(x, 0, lax.bitwise_or, (0,))), TIES)
case(
    "reduce/pair",
    lambda x, y: lax.reduce((x, y), (0.0, -np.inf), lambda a, b: (a[0] + b[0], lax.max(a[1], b[1])), (1,)),
    X,
    X,
)
case("reduce/norms", lambda x: (jnp.linalg.norm(x, axis=-1), jnp.median(x, 1), jnp.nanmean(x, 0)), X)
case("reduce/complex", lambda x: jnp.abs(jnp.exp(1j * x).sum(1)), X)

case("cumulative/sum", lambda x: lax.cumsum(x, 1, reverse=True), X, max_operators=1, micro=True)
case(
    "cumulative/kinds",
    lambda x: (lax.cumprod(x, 2), lax.cummax(x, 1), lax.cummin(x, 2, True), lax.cumlogsumexp(x, 1)),
    X,
)
case("cumulative/integers", lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 1), jnp.cumsum(x > 0)), TIES)
case("cumulative/associative", lambda x: lax.associative_scan(jnp.add, x, axis=1), X)


def pool(kind: str, window: tuple[int, ...], strides: tuple[int, ...], padding: Any, **options: Any) -> Function:
    initial, combine = {"max": (-np.inf, lax.max), "min": (np.inf, lax.min), "sum": (0.0, lax.add)}[kind]
    return lambda x: lax.reduce_window(x, initial, combine, window, strides, padding, **options)


IMAGE = floats(2, 7, 8, 3)
for kind in ["max", "min", "sum"]:
    count = 3 if kind == "min" else 1
    for padding in ["SAME", "VALID"]:
        function = pool(kind, (1, 3, 2, 1), (1, 2, 2, 1), padding)
        case(f"window/{kind}_{padding.lower()}", function, IMAGE, max_operators=count, micro=True)
    case(f"window/{kind}_explicit", pool(kind, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (2, -1), (0, 0)]), IMAGE)
    case(f"window/{kind}_channels_first", pool(kind, (1, 1, 2, 2), (1, 1, 2, 1), "SAME"), IMAGE)
    case(f"window/{kind}_all_axes", pool(kind, (2, 2, 3, 2), (1, 2, 1, 1), "SAME"), IMAGE)
    case(f"window/{kind}_1d", pool(kind, (1, 3, 1), (1, 2, 1), "SAME"), X, micro=True)
    case(f"window/{kind}_3d", pool(kind, (1, 2, 2, 2, 1), (1, 2, 2, 2, 1), "VALID"), floats(1, 4, 5, 4, 2))
    case(f"window/{kind}_dilated", pool(kind, (1, 2, 3), (1, 1, 2), "SAME", window_dilation=(1, 2, 2)), X)
    case(f"window/{kind}_spread", pool(kind, (1, 3, 2), (1, 1, 1), "VALID", base_dilation=(1, 2, 1)), X)
case("window/integers", lambda x: lax.reduce_window(x, 0, lax.add, (2, 3), (1, 2), "SAME"), TIES)
case("window/any", lambda x: lax.reduce_window(x, False, lax.bitwise_or, (1, 2), (1, 1), "SAME"), bools(3, 5))
case("window/exact_counts", lambda x: pool("sum", (7, 7), (1, 1), "SAME")(x * 1.0) == 13, bools(9, 9))


def average(x: Any, padding: str) -> Any:
    total = pool("sum", (1, 3, 3, 1), (1, 2, 2, 1), padding)
    return total(x) / total(jnp.ones((1, *x.shape[1:3], 1)))


for padding in ["SAME", "VALID"]:
    case(f"window/average_{padding.lower()}", lambda x, p=padding: average(x, p), IMAGE, max_operators=1, micro=True)

case("sort/values", lambda x: (jnp.sort(x), jnp.sort(x, 0), jnp.sort(x, 1, descending=True)), X)
case("sort/ties", lambda x: (jnp.argsort(x), jnp.argsort(x * 1.0, 0), jnp.argsort(x, descending=True)), TIES)
case("sort/extremes", lambda x: jnp.sort(x * np.int32(2**30)), ints(12, low=-2, high=2))
case("sort/small_types", lambda x, y: (jnp.sort(x), jnp.argsort(y)), ints(9, low=0, high=256, dtype="uint8"), bools(9))
case("sort/two_keys", lambda x, y, z: lax.sort((x, y * 1.0, z), num_keys=2), TIES, TIES, floats(3, 9))
case("sort/top_k", lambda x: lax.top_k(x, 3), X, max_operators=1)
case("sort/top_k_ties", lambda x: lax.top_k(x, 4), TIES)
case("sort/approximate", lambda x: (*lax.approx_max_k(x, 2), *lax.approx_min_k(x, 2, reduction_dimension=1)), X)
case(
    "sort/search",
    lambda x, y: tuple(jnp.searchsorted(jnp.sort(x), y, method=m) for m in ["scan", "compare_all"]),
    floats(9),
    floats(5),
)
case("sort/unique", lambda x: jnp.unique(x, size=6), TIES)
