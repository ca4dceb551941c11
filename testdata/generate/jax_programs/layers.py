"""Contractions and convolutions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .case import Function, case, floats, ints, weights

case("dot/dense", lambda x: jax.nn.relu(x @ weights(5, 4) + weights(4)), floats(2, 3, 5), max_operators=1, micro=True)
case(
    "dot/heads",
    lambda x: jnp.einsum("btd,dhk->bthk", x, weights(5, 2, 3)) + weights(2, 3),
    floats(1, 4, 5),
    max_operators=2,
)
case("dot/vectors", lambda x, y: (x @ x, y @ x, x @ y.T, jnp.outer(x, x), weights(3, 5) @ x), floats(5), floats(2, 5))
case("dot/batched", lambda x, y: x @ y, floats(2, 3, 4, 5), floats(2, 3, 5, 2), max_operators=1, micro=True)
case(
    "dot/odd_axes",
    lambda x, y: lax.dot_general(x, y, (([0, 3], [3, 1]), ([2], [0]))),
    floats(4, 3, 2, 5),
    floats(2, 5, 6, 4),
)
case("dot/highest", lambda x: jnp.dot(x, x.T, precision=lax.DotAlgorithmPreset.F32_F32_F32), floats(3, 4))
case(
    "dot/int8",
    lambda x: jnp.dot(x, x.T, preferred_element_type=jnp.int32),
    ints(3, 4, low=-128, high=128, dtype="int8"),
)
case("dot/complex", lambda x: jnp.abs(jnp.exp(1j * x) @ jnp.exp(2j * x).T), floats(3, 4))
QUERY = floats(1, 5, 4, 3)
KEY = floats(1, 5, 2, 3)
case(
    "dot/attention", lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True), QUERY, KEY, KEY, micro=True
)

LAYOUTS = {1: ("NWC", "WIO", "NWC"), 2: ("NHWC", "HWIO", "NHWC"), 3: ("NDHWC", "DHWIO", "NDHWC")}


def conv(
    kernel: tuple[int, ...], strides: tuple[int, ...], padding: Any, layout: Any = None, **options: Any
) -> Function:
    numbers = layout or LAYOUTS[len(strides)]
    return lambda x: lax.conv_general_dilated(
        x, weights(*kernel), strides, padding, dimension_numbers=numbers, **options
    )


IMAGE = floats(2, 7, 6, 4)
ONE_OPERATOR = {
    "same": conv((3, 3, 4, 2), (2, 2), "SAME"),
    "valid": conv((2, 3, 4, 2), (1, 2), "VALID"),
    "dilated": conv((3, 2, 4, 2), (1, 1), "SAME", rhs_dilation=(2, 3)),
    "depthwise": conv((3, 3, 1, 8), (1, 1), "SAME", feature_group_count=4),
    "grouped": conv((3, 3, 2, 6), (1, 1), "SAME", feature_group_count=2),
}
for name, function in ONE_OPERATOR.items():
    case(f"conv/{name}", function, IMAGE, max_operators=1, micro=True)
case("conv/explicit", conv((3, 3, 4, 2), (2, 2), [(1, 1), (3, -1)]), IMAGE, micro=True)
case("conv/same_lower", conv((2, 2, 4, 2), (1, 1), "SAME_LOWER"), IMAGE)
case("conv/channels_first", conv((3, 7, 3, 3), (1, 1), "SAME", ("NCHW", "OIHW", "NCHW")), IMAGE, max_operators=3)
case("conv/odd_layout", conv((2, 3, 3, 7), (1, 2), "SAME", ("WCHN", "HOWI", "CHNW")), IMAGE)
case("conv/batch_groups", conv((3, 3, 4, 6), (1, 1), "VALID", batch_group_count=2), IMAGE)
case("conv/1d", conv((3, 4, 2), (2,), [(2, 0)]), floats(2, 9, 4), micro=True)
case("conv/1d_depthwise", conv((3, 1, 4), (1,), "SAME", feature_group_count=4, rhs_dilation=(2,)), floats(2, 9, 4))
case("conv/3d", conv((2, 3, 2, 2, 3), (1, 2, 1), "SAME"), floats(1, 4, 5, 4, 2), max_operators=1)
case("conv/3d_grouped", conv((2, 2, 2, 1, 4), (1, 1, 1), [(1, 1)] * 3, feature_group_count=2), floats(1, 3, 3, 3, 2))
case("conv/0d", conv((4, 3), (), "VALID", ("NC", "IO", "NC")), floats(2, 4))
case("conv/computed_filter", lambda x, y: jnp.convolve(x, y), floats(9), floats(3))
case("conv/patches", lambda x: lax.conv_general_dilated_patches(x, (2, 2), (1, 1), "VALID"), floats(1, 2, 4, 4))
case(
    "conv/int8",
    lambda x: lax.conv(
        x, (weights(2, 2, 2, 2) * 200).astype(np.int8), (1, 1), "SAME", preferred_element_type=jnp.int32
    ),
    ints(1, 2, 4, 4, low=-128, high=128, dtype="int8"),
)

SMALL = floats(1, 3, 4, 2)
for size, stride in [(3, 2), (4, 2), (2, 2), (2, 3), (5, 3)]:
    for padding in ["SAME", "VALID"]:
        case(
            f"conv_transpose/{size}_by_{stride}_{padding.lower()}",
            lambda x, k=size, s=stride, p=padding: lax.conv_transpose(x, weights(k, k, 2, 3), (s, s), p) + weights(3),
            SMALL,
            micro=True,
        )
case(
    "conv_transpose/lean", lambda x: lax.conv_transpose(x, weights(4, 4, 2, 3), (2, 2), "SAME"), SMALL, max_operators=1
)
case("conv_transpose/explicit", conv((3, 3, 2, 3), (1, 1), [(1, 2), (4, -1)], lhs_dilation=(2, 3)), SMALL)
case(
    "conv_transpose/dilated",
    conv((3, 2, 2, 3), (1, 1), [(3, 3), (1, 1)], lhs_dilation=(2, 2), rhs_dilation=(2, 1)),
    SMALL,
)
case("conv_transpose/strided", conv((3, 3, 2, 3), (2, 1), [(1, 1), (1, 1)], lhs_dilation=(3, 2)), SMALL)
case(
    "conv_transpose/grouped",
    conv((3, 3, 1, 4), (1, 1), [(2, 1)] * 2, lhs_dilation=(2, 2), feature_group_count=2),
    SMALL,
)
case("conv_transpose/1d", lambda x: lax.conv_transpose(x, weights(3, 2, 3), (2,), "SAME"), floats(2, 5, 2))
case(
    "conv_transpose/3d",
    lambda x: lax.conv_transpose(x, weights(2, 3, 2, 2, 1), (2, 2, 1), "VALID"),
    floats(1, 2, 3, 3, 2),
)


def positive_definite(x: Any) -> Any:
    return x @ x.mT + 4 * jnp.eye(x.shape[-1])


SQUARE = floats(2, 3, 3)
COLUMNS = floats(2, 3, 2)
case("linalg/cholesky", lambda x: jnp.linalg.cholesky(positive_definite(x)), SQUARE)
case("linalg/solve", lambda x, y: (jnp.linalg.solve(x, y), jnp.linalg.inv(x)), SQUARE, COLUMNS, min_sqnr_db=80)
case("linalg/determinant", lambda x: (jnp.linalg.det(x), *jnp.linalg.slogdet(x)), floats(3, 4, 4), min_sqnr_db=80)
case("linalg/lu", lambda x: lax.linalg.lu(x), floats(2, 5, 5))
case(
    "linalg/triangular",
    lambda x, y: (
        lax.linalg.triangular_solve(positive_definite(x), y, left_side=True, lower=True),
        lax.linalg.triangular_solve(positive_definite(x), y.mT, transpose_a=True),
        lax.linalg.triangular_solve(x, y, left_side=True, unit_diagonal=True, transpose_a=True),
    ),
    SQUARE,
    COLUMNS,
)
