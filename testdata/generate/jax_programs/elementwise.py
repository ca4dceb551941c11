"""Arithmetic, logic, conversions and activations."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, nn
from jax.scipy import special

from .case import Function, bools, case, floats, ints


def each(*functions: Function) -> Function:
    return lambda x: tuple(function(x) for function in functions)


def each_pair(*functions: Function) -> Function:
    return lambda x, y: tuple(function(x, y) for function in functions)


X = floats(3, 8)
UNIT = floats(3, 8, low=-0.95, high=0.95)
POSITIVE = floats(3, 8, low=0.1, high=5)

case("math/basic", each(jnp.abs, jnp.negative, jnp.sign, jnp.exp, jnp.sin, jnp.cos, jnp.tanh, jnp.cbrt), X)
case("math/near_zero", each(jnp.expm1, jnp.log1p), floats(9, low=-1e-4, high=1e-4))
case("math/positive", each(jnp.log, jnp.sqrt, lax.rsqrt, jnp.log2, jnp.exp2, jnp.reciprocal), POSITIVE)
case("math/inverse", each(jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctan, jnp.arctanh), UNIT)
case("math/hyperbolic", each(jnp.sinh, jnp.cosh, jnp.arcsinh, lambda x: jnp.arccosh(x * x + 1.1)), X)
case("math/erf", each(special.erf, special.erfc), X)
case("math/special", each(special.gammaln, special.digamma, special.i0), POSITIVE, min_sqnr_db=80)
case("math/erfinv", each(special.erfinv), UNIT)
case("math/rounding", each(jnp.floor, jnp.ceil, jnp.trunc, jnp.round, lax.round), X)
case("math/ties", lambda i: (jnp.round(i / 2), lax.round(i / 2), lax.round(i * 0 + 0.49999997)), ints(20))
case("math/binary", each_pair(jnp.add, jnp.subtract, jnp.divide, jnp.maximum, jnp.minimum, jnp.arctan2), X, floats(8))
case("math/remainders", each_pair(lax.rem, jnp.remainder, jnp.floor_divide), floats(9, low=-9, high=9), floats(9))
case("math/powers", lambda x, y: (x**y, x**3, x**-2, x**0.5, 2.0**y), POSITIVE, X)
case("math/non_finite", lambda x: each(jnp.isfinite, jnp.isnan, jnp.isinf)(jnp.log(jnp.floor(x))), X)
case("math/clamp", lambda x, y: (lax.clamp(-1.0, x, 2.0), jnp.clip(x, y, 1.0)), X, X)
case("math/reduce_precision", lambda x: (lax.reduce_precision(x, 8, 7), lax.reduce_precision(x**13, 5, 10)), X)
case("math/logaddexp", each_pair(jnp.logaddexp, jnp.hypot), X, X)

case(
    "integers/division",
    each_pair(lax.div, lax.rem, jnp.floor_divide, jnp.remainder),
    ints(40),
    ints(40, low=-3, high=4),
)
case("integers/arithmetic", lambda x, y: (x * y - x, jnp.abs(x), jnp.sign(y), x**2, -x, x // 3), ints(9), ints(9))
case("integers/compare", each_pair(lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge), ints(30), ints(30))
case(
    "integers/logic", each_pair(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.max, lax.lt), bools(20), bools(20)
)
for dtype, low, high in [("int32", -(2**31), 2**31), ("uint32", 0, 2**32), ("int8", -128, 128), ("uint8", 0, 256)]:
    wide = ints(24, low=low, high=high, dtype=dtype)
    bitwise = each_pair(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lambda x, y: ~x, lax.add, lax.lt)
    shifts = each_pair(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    case(f"bits/logic_{dtype}", bitwise, wide, wide)
    case(f"bits/shifts_{dtype}", shifts, wide, ints(24, low=-1, high=36, dtype=dtype))
    case(f"bits/counts_{dtype}", each(lax.population_count, lambda x: lax.clz(x >> 3)), wide)
case("bits/bitcast", lambda x: (x.view(jnp.int32), lax.bitcast_convert_type(x, jnp.uint8)), X)
case("bits/threefry", lambda seed: jax.random.uniform(jax.random.key(seed), (5,)), ints())

case(
    "convert/saturating",
    lambda x: tuple(x.astype(t) for t in ["int32", "uint8", "int8", "bool"]),
    floats(30, low=-300, high=300),
)
case(
    "convert/integers", lambda x: tuple(x.astype(t) for t in ["float32", "uint8", "bool"]), ints(30, low=-300, high=300)
)
case("convert/bfloat16", lambda x: (x.astype(jnp.bfloat16) * 1.5).astype(jnp.float32), X, min_sqnr_db=40)
case("convert/int4_weights", lambda x: x * jnp.arange(-4, 4).astype(jnp.int4).astype(jnp.float32), X)


def complex_arithmetic(x: Any, y: Any) -> Any:
    z = lax.complex(x, y)
    w = jnp.exp(z * (0.5 + 0.25j)) / (jnp.conj(z) + 4) - z
    return jnp.abs(w), jnp.real(w), jnp.imag(-w), jnp.angle(w)


case("complex/arithmetic", complex_arithmetic, X, X)
for length in [16, 12]:
    case(f"fft/real_{length}", lambda x: jnp.abs(jnp.fft.rfft(x)), floats(3, length))
    case(f"fft/round_trip_{length}", lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * 2j), floats(3, length))
case("fft/complex", lambda x: (jnp.fft.fft(x).imag, jnp.fft.ifft2(x).real), floats(2, 5, 6))
case("fft/three_axes", lambda x: (jnp.fft.rfftn(x).real, jnp.fft.irfftn(jnp.fft.rfftn(x) ** 2)), floats(3, 4, 6))
case("fft/two_axes", lambda x: jnp.fft.rfft2(x).imag, floats(2, 4, 8))

WIDE = floats(4, 16, low=-8, high=8)
ACTIVATIONS: dict[str, tuple[Function, int]] = {
    "relu": (nn.relu, 1),
    "relu6": (nn.relu6, 1),
    "sigmoid": (nn.sigmoid, 1),
    "silu": (nn.silu, 2),
    "leaky_relu": (nn.leaky_relu, 1),
    "hard_swish": (nn.hard_swish, 1),
    "hard_sigmoid": (nn.hard_sigmoid, 2),
    "hard_tanh": (nn.hard_tanh, 1),
    "elu": (nn.elu, 1),
    "selu": (nn.selu, 3),
    "gelu_tanh": (nn.gelu, 1),
    "gelu_exact": (lambda x: nn.gelu(x, approximate=False), 1),
    "gelu_erf": (lambda x: x * (lax.erf(x / 2**0.5) + 1) / 2, 1),
    "softplus": (nn.softplus, 7),
    "mish": (nn.mish, 9),
    "log_sigmoid": (nn.log_sigmoid, 9),
    "softmax": (nn.softmax, 1),
    "softmax_first_axis": (lambda x: nn.softmax(x, axis=0), 3),
    "log_softmax": (nn.log_softmax, 1),
}
for name, (activation, count) in ACTIVATIONS.items():
    case(f"activation/{name}", each(activation), WIDE, max_operators=count, micro=True)
case("activation/softmax_of_vector", each(nn.softmax), floats(7), max_operators=1)
case("activation/others", each(nn.celu, nn.glu, nn.soft_sign, nn.squareplus, nn.standardize, nn.logsumexp), WIDE)
case("activation/masked_softmax", lambda x, mask: nn.softmax(x, where=mask.at[:, 0].set(True)), WIDE, bools(4, 16))
# These differ from an activation in one constant, and must not be taken for it.
case("activation/nearly_sigmoid", lambda x: (1 / (2 + jnp.exp(-x)), 2 / (1 + jnp.exp(-x)), 1 / (1 + jnp.exp(x))), WIDE)
case("activation/nearly_elu", lambda x: (jnp.where(x > 1, x, jnp.expm1(x)), nn.elu(x, 0.5)), WIDE)
case("activation/nearly_mean", lambda x: (x.sum(1) / 15, x.sum(0) / 16, (x * x).mean(1) - x.mean() ** 2), WIDE)
