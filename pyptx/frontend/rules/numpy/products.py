"""Matrix products, and the functions of `np.linalg`."""

from __future__ import annotations

import functools
from functools import partial

import numpy as np

from pyptx.errors import CompileError
from pyptx.frontend.core.array_values import is_tile
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import NONE, Const, Value, View
from pyptx.frontend.rules.builtins import delegate
from pyptx.frontend.rules.numpy import elementwise, operands, shapes
from pyptx.frontend.tiles import building
from pyptx.ir import nodes as ir
from pyptx.lang import linalg, reductions, small_arrays


@rule(np.matmul, np.linalg.matmul)
def matmul(cx: Context, a: Value, b: Value, /, out: Value = NONE) -> Value:
    if _is_long_vector(a) and _is_long_vector(b):
        return cx.call_function(reductions.dot_of_views, a, b)
    a, b = operands.read_all(cx, [a, b])
    product = product_of_tiles(cx, a, b) if is_tile(a) or is_tile(b) else _of_small(cx, a, b)
    return elementwise.deliver(cx, product, out)


def _is_long_vector(value: Value) -> bool:
    is_vector = isinstance(value, View) and len(value.shape) == 1
    return is_vector and not isinstance(value.shape[0], ir.Constant)  # type: ignore[attr-defined]


def _of_small(cx: Context, a: Value, b: Value) -> Value:
    shape = shapes.product_shape(operands.shape_of(a), operands.shape_of(b))
    left, right = (operands.grid_of(cx, elementwise.call(cx, reductions.factor, x)) for x in (a, b))
    left, right = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
    rows, columns = np.broadcast_arrays(left[..., None, :], right.mT[..., None, :, :])
    depth, results = rows.shape[-1], []
    for row, column in zip(rows.reshape(-1, depth), columns.reshape(-1, depth), strict=True):
        terms = map(partial(cx.call_function, np.multiply), row, column)
        results.append(functools.reduce(partial(cx.call_function, np.add), terms))
    return operands.small_from(cx, np.fromiter(results, object).reshape(shape))


def product_of_tiles(cx: Context, a: Value, b: Value, tf32: bool = False) -> Value:
    if not (is_tile(a) and is_tile(b)):
        raise CompileError("a tile can be multiplied only by a tile", "use px.tile.load for both")
    left, right = operands.shape_of(a), operands.shape_of(b)
    if max(len(left), len(right)) > 2:
        raise CompileError("`@` takes tiles of one or two axes", "loop over the others")
    if left[-1] != right[0]:
        shapes.product_shape(left[-1:], right[:1])  # which refuses them in NumPy's words
    if len(left) == 1 or len(right) == 1:
        return cx.call_function(small_arrays.product_by_sums, a, b)
    if not building.can_multiply(cx, a, b):
        like = partial(elementwise.call, cx, reductions.factor_with)
        zero_a, zero_b = (cx.call(Const(operands.dtype_of(cx, x)), [], {}) for x in (a, b))
        a, b = like(a, zero_b), like(b, zero_a)
    return building.product(cx, a, b, tf32)


for _name in ("cross", "outer", "inner", "vdot", "isclose", "allclose", "array_equal"):
    delegate(getattr(np, _name), getattr(small_arrays, _name))
for _name in ("cross", "outer", "trace"):
    delegate(getattr(np.linalg, _name), getattr(small_arrays, _name))
for _name in ("norm", "det", "inv", "solve", "cholesky", "eigh", "eigvalsh", "svd", "svdvals"):
    delegate(getattr(np.linalg, _name), getattr(linalg, _name))
