"""Inverses, solves, determinants and factorizations."""

from typing import Any

import numpy as np

from .case import INDICES, Case, call, sweep


def batch(c: Case) -> list[int]:
    return c.several(c.pick([0, 1, 1, 2]), 1, 3)


def regular(c: Case, shape: list[int]) -> np.ndarray:
    """Well-conditioned matrices that need pivoting. Some have zeros on their diagonal."""
    rows, columns = shape[-2:]
    small = c.values(shape, low=-0.5, high=0.5) * (c.rng.random(shape) < 0.7)
    signs = c.rng.choice([-3, 3], [*shape[:-1], 1])
    return np.asarray(small + signs * np.eye(rows, columns), np.float32)[..., c.rng.permutation(rows), :]


def matrices(c: Case, value: np.ndarray) -> Any:
    return c.feed(value, fixed=[-2, -1])


@sweep("MatrixInverse MatrixSolve", 20)
def solve(c: Case, op: str) -> Any:
    size, leading = c.pick([1, 2, 3, 4, 6, 12]), batch(c)
    a = regular(c, [*leading, size, size])
    if op == "MatrixInverse":
        return call(op, matrices(c, a), adjoint=c.chance())
    b = c.input([*leading, size, c.between(1, 3)])
    return call(op, matrices(c, a) if c.chance(0.8) else a, b, adjoint=c.chance())


@sweep("MatrixDeterminant LogMatrixDeterminant Lu", 14)
def determinant(c: Case, op: str) -> Any:
    size = c.between(1, 5)
    a = regular(c, [*batch(c), size, size])
    if op == "Lu":
        return call(op, matrices(c, a), output_idx_type=c.pick(INDICES))
    if op == "MatrixDeterminant" and c.chance(0.3):
        a[..., c.between(0, size - 1)] = 0
    return call(op, matrices(c, a))


@sweep("MatrixTriangularSolve", 24)
def triangular_solve(c: Case, op: str) -> Any:
    size, leading = c.between(1, 5), batch(c)
    a = c.values([*c.narrowed(leading), size, size], low=-1, high=1) + 3 * np.eye(size, dtype=np.float32)
    b = c.input([*c.narrowed(leading), size, c.between(1, 3)])
    return call(op, matrices(c, a), b, lower=c.chance(), adjoint=c.chance())


@sweep("Cholesky", 12)
def cholesky(c: Case, op: str) -> Any:
    """The upper triangle must not matter, so the matrices are not symmetric."""
    size = c.between(1, 5)
    a = c.values([*batch(c), size, size], low=-1, high=1) + (size + 1) * np.eye(size, dtype=np.float32)
    return call(op, matrices(c, a))


@sweep("MatrixSolveLs", 12)
def least_squares(c: Case, op: str) -> Any:
    leading, (rows, columns, sides) = batch(c), c.several(3, 1, 5)
    a = matrices(c, regular(c, [*leading, rows, columns]))
    return call(op, a, c.input([*leading, rows, sides]), np.float64(c.pick([0, 0.5])))


@sweep("Qr", 20)
def qr(c: Case, op: str) -> Any:
    return call(op, matrices(c, regular(c, batch(c) + c.several(2, 1, 5))), full_matrices=c.chance())


@sweep("Cross", 6)
def cross(c: Case, op: str) -> Any:
    shape, dtype = [*batch(c), 3], c.pick(["float32", "int32"])
    return call(op, c.input(shape, dtype), c.operand(shape, dtype))
