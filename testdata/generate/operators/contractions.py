"""Matrix products in all their spellings."""

from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

from .case import FLOATS, Case, call, sweep

TYPES = [*FLOATS, "int32", "int64"]


def pair(c: Case, left: list[int], right: list[int], dtype: str) -> list[tf.Tensor]:
    if c.chance(0.15):
        return [tf.constant(c.values(left, dtype)), c.input(right, dtype)]
    return [c.input(left, dtype), c.operand(right, dtype)]


@sweep("MatMul BatchMatMulV2", 40)
@sweep("BatchMatMul BatchMatMulV3", 12)
@sweep("MatMul.empty BatchMatMulV2.empty", 8)
def matrix_product(c: Case, op: str) -> Any:
    if c.empty:
        c.openness = "none"  # XNNPACK cannot be resized to an empty product.
    rows, inner, columns = c.shape(3, 3) if c.empty else c.several(3, 1, 5)
    batch, flips = [] if op == "MatMul" else c.several(1, 1, 2) if c.empty else c.shape(0, 4), [c.chance(), c.chance()]
    batches = [batch, batch] if op == "BatchMatMul" else [c.narrowed(batch), c.narrowed(batch)]
    left = batches[0] + ([inner, rows] if flips[0] else [rows, inner])
    right = batches[1] + ([columns, inner] if flips[1] else [inner, columns])
    names = ["transpose_a", "transpose_b"] if op == "MatMul" else ["adj_x", "adj_y"]
    attributes: dict[str, Any] = dict(zip(names, flips, strict=True))
    dtype = c.pick(TYPES)
    if op == "BatchMatMulV3":
        dtype = c.pick(["float32", "int8"])
        attributes["Tout"] = "int32" if dtype == "int8" else dtype
    return call(op, *pair(c, left, right, dtype), **attributes)


EQUATIONS = """
    ij,jk->ik ij,kj->ki bij,bjk->bik abc,cd->abd abc,cde->abde abcd,cde->abe abcd,aecd->aceb aceb,aecd->abcd
    i,i-> i,j->ij ij,ij->ij ij,ij->i ij,j->i i,ij->j ij,kl->ik abc,bd->d ,ij->ji ...ij,...jk->...ik ...i,ij->...j
    a...b,b...->a... ...ab,...->... ij->ji ijk->j ii->i ii-> iji->ji ...ij->...ji ij,jj->ij i->ii abcde,edf->fcba
    bhqd,bhkd->bhqk abcdef,abcdfg->abcdeg
"""


@sweep("Einsum", 90)
def einsum(c: Case, op: str) -> Any:
    equation = c.pick(EQUATIONS.split())
    sizes = {letter: c.between(1, 3) for letter in sorted(set(equation))}
    batch, shapes = c.shape(0, 2), []
    for term in equation.partition("->")[0].split(","):
        before, ellipsis, after = term.partition("...")
        middle = c.narrowed(batch) if ellipsis else []
        shapes.append([sizes[letter] for letter in before] + middle + [sizes[letter] for letter in after])
    dtype = c.pick(TYPES)
    inputs = pair(c, shapes[0], shapes[1], dtype) if len(shapes) == 2 else [c.input(shapes[0], dtype)]
    return call(op, inputs, equation=equation)


@sweep("XlaDotV2", 20)
def dot_general(c: Case, _: str) -> Any:
    batch, inner = "ab"[: c.between(0, 2)], "cd"[: c.between(0, 2)]
    left = "".join(c.rng.permutation(list(batch + inner + "ef"[: c.between(1, 2)])))
    right = "".join(c.rng.permutation(list(batch + inner + "gh"[: c.between(0, 2)])))
    sizes = {letter: c.between(1, 3) for letter in "abcdefgh"}
    x, y = pair(c, [sizes[letter] for letter in left], [sizes[letter] for letter in right], "float32")
    free = "".join(letter for letter in left + right if letter in "efgh")
    c.twin = tf.einsum(f"{left},{right}->{batch}{free}", x, y)
    numbers = xla_data_pb2.DotDimensionNumbers(
        lhs_batch_dimensions=map(left.index, batch),
        rhs_batch_dimensions=map(right.index, batch),
        lhs_contracting_dimensions=map(left.index, inner),
        rhs_contracting_dimensions=map(right.index, inner),
    )
    return xla.dot_general(x, y, numbers, use_v2=True)


@sweep("SparseMatMul", 2)
def sparse_product(c: Case, op: str) -> Any:
    return call(op, *pair(c, [3, 3], [3, 3], "float32"), transpose_b=c.chance(), a_is_sparse=True)
