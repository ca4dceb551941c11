"""The less common functions that `keras.ops` takes from NumPy."""

from typing import Any

import numpy as np

from .case import Case, case


@case(since=(3, 16), suffixes=("keras",))
def ops_statistics(c: Case) -> Any:
    ops = c.keras.ops
    sample = c.normal(2, 3, 5)
    sample[0, 1] = -1
    x = c.given(sample)
    gaps = ops.log(x)
    outputs = []
    for name in ["sum", "prod", "max", "min", "mean", "var", "std", "argmax", "argmin", "median"]:
        function = getattr(ops, f"nan{name}")
        outputs += [function(gaps, axis=-1), function(gaps, axis=1, keepdims=True), function(gaps)]
    outputs += [ops.nancumsum(gaps, axis=1), ops.nancumprod(gaps, axis=2), ops.nanmedian(gaps, axis=(0, 2))]
    for method in ("linear", "lower", "higher", "midpoint", "nearest"):
        outputs += [ops.quantile(x, 0.3, axis=2, method=method), ops.nanquantile(gaps, 0.7, axis=2, method=method)]
    outputs += [ops.quantile(x, [0.2, 1.0], axis=1, keepdims=True), ops.quantile(gaps, 0.5, axis=1)]
    outputs += [ops.percentile(x, 40.0, axis=(1, 2)), ops.nanpercentile(gaps, 40.0, axis=1)]
    outputs += [ops.fmax(gaps, x), ops.fmin(x, gaps)]
    return [ops.nan_to_num(y, nan=99.0) if y.dtype == "float32" else y for y in outputs]


@case(since=(3, 16), suffixes=("keras",))
def ops_numbers(c: Case) -> Any:
    ops = c.keras.ops
    x = c.given(np.array([[0.0, -0.0, 1.5], [-2.25, 0.3, -0.1]], np.float32))
    y = c.floats(3)
    n = c.given(np.array([[0, 1, 2], [3, 5, 1]], np.int32))
    outputs = [getattr(ops, name)(x) for name in ["signbit", "sinc", "real", "imag", "conj", "conjugate", "isreal"]]
    outputs += [ops.angle(y), ops.isposinf(1 / x), ops.isneginf(1 / x), ops.copysign(y, x), ops.logaddexp2(x, y)]
    outputs += [ops.ldexp(y, n), ops.float_power(n, 1.5), ops.left_shift(n - 2, n), ops.bitwise_left_shift(n, 3)]
    outputs += [
        ops.isin(n, np.array([1, 5], np.int32)),
        ops.isin(n, n + 2, invert=True),
        ops.allclose(x, y),
        ops.allclose(x, x),
    ]
    outputs += [ops.select([x > 1, y > 0], [x, y], 7.0), ops.psnr(x, y, 2.0), ops.in_top_k(n[:, 2], y, 2)]
    return [*outputs, ops.searchsorted(ops.sort(y[0]), x), ops.searchsorted(ops.sort(n[0]), n, side="right")]


@case(since=(3, 16), suffixes=("keras",))
def ops_arrays(c: Case) -> Any:
    ops = c.keras.ops
    x, m = c.floats(4, 6, batch_size=2), c.floats(3, batch_size=2)
    v = m[0]
    outputs = [ops.rot90(x, k, (1, 2)) for k in (1, 2, -1)]
    outputs += [ops.vstack([m, m]), ops.dstack([m, m]), ops.dstack([x, x]), ops.column_stack([m, m[:, 0]])]
    outputs += [*ops.hsplit(x, 2), *ops.vsplit(x, 2), *ops.dsplit(x, [1, 4]), *ops.array_split(x, 4, axis=2)]
    outputs += [ops.diag(v, 1), ops.diag(m, 1), ops.diagflat(m, -1), *ops.meshgrid(v, x[0, 0])]
    outputs += [*ops.meshgrid(v, x[0, 0], indexing="ij"), ops.kron(m, x[0]), ops.inner(m, m), ops.vdot(m, m)]
    outputs += [ops.vander(v), ops.vander(v, 2, True), ops.trapezoid(x, dx=0.5, axis=1), ops.cdist(x, x + 1)]
    outputs += [ops.corrcoef(x[0]), ops.cov(x[0])]
    square = ops.matmul(x, ops.swapaxes(x, 1, 2)) + np.eye(4, dtype="float32")
    outputs += [*ops.slogdet(x[..., :4]), ops.logdet(square), *ops.qr(x[..., :3])]
    outputs += [ops.linalg.matrix_power(square / 4, n) for n in (0, 5, -2)]
    outputs.append(ops.linalg.cholesky_inverse(ops.cholesky(square)))
    ids = np.array([1, 0, 1, 0], np.int32)
    return outputs + [getattr(ops, f"segment_{name}")(x[0], ids, 2) for name in ("max", "min", "prod")]
