"""Those of NumPy's functions that are written with its others."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.internal import require
from pyptx.lang.primitive import evaluated
from pyptx.lang.reductions import factor, root_of_squares, sum_of_squares


@evaluated
def _indices(shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    return tuple(itertools.product(*map(range, shape)))


@evaluated
def _broadcast(shapes: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    return np.broadcast_shapes(*shapes)


def _index_rows(index: Any) -> tuple[Any, Any]:
    """The shape that arrays of indices have together, and the index at each place in it."""
    given = index if isinstance(index, tuple) else (index,)
    for part in given:
        is_usable = not (part is None or part is ... or isinstance(part, slice))
        require(is_usable, "an index with arrays can have only integers beside them", "index twice")
    parts = [np.array([part]) for part in given]
    for part in parts:
        hint = "use np.where: the result's shape must be known at compile time"
        require(part.dtype != np.bool_, "an array cannot be indexed with a mask", hint)
    shape = _broadcast(tuple([part.shape[1:] for part in parts]))
    columns = [np.broadcast_to(part, (1, *shape)).ravel() for part in parts]
    return shape, list(zip(*columns, strict=True))


def take(array: Any, index: Any) -> Any:
    shape, rows = _index_rows(index)
    taken = np.array([array[row] for row in rows])
    return taken.reshape(*shape, *taken.shape[1:])


def put(array: Any, index: Any, value: Any) -> None:
    shape, rows = _index_rows(index)
    rest = np.array([array[rows[0]]]).shape[1:]
    values = np.broadcast_to(np.array([value]), (1, *shape, *rest)).reshape(len(rows), *rest)
    for i in unroll(range(len(rows))):
        array[rows[i]] = values[i]


def atomically(function: Any, row: Any, operands: Any, order: Const[str], scope: Const[str]) -> Any:
    """Element by element."""
    sources = [np.broadcast_to(np.array([x]), (1, *row.shape))[0] for x in operands]
    olds = [
        function(row, index, *[x[index] for x in sources], order=order, scope=scope)
        for index in _indices(row.shape)
    ]
    return None if olds[0] is None else np.array(olds).reshape(row.shape)


def dot(a: Any, b: Any) -> Any:
    if not (hasattr(a, "ndim") or isinstance(a, (tuple, list))):
        return np.multiply(a, b)
    if not (hasattr(b, "ndim") or isinstance(b, (tuple, list))):
        return np.multiply(a, b)
    require(np.asarray(b).ndim <= 2, "np.dot takes up to two axes on its right", "use `@`")
    return np.matmul(a, b)


def inner(a: Any, b: Any) -> Any:
    return dot(a, np.asarray(b).T)


def vdot(a: Any, b: Any) -> Any:
    return np.conjugate(np.ravel(a)) @ np.ravel(b)


def product_by_sums(a: Any, b: Any) -> Any:
    """Where either is a vector."""
    from_left = a[:, None] if b.ndim == 2 else a
    sum_type = type(factor(a.dtype(0)) * factor(b.dtype(0)))
    terms = from_left.astype(sum_type) * b.astype(sum_type)
    return terms.sum(-b.ndim, dtype=sum_type)


def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def cross(a: Any, b: Any) -> Any:
    a, b = np.array(a), np.array(b)
    are_spatial = a.shape[-1] == 3 and b.shape[-1] == 3
    hint = "in two dimensions, write `a[0] * b[1] - a[1] * b[0]`"
    require(are_spatial, "incompatible dimensions for cross product: both must be 3", hint)
    after, before = [1, 2, 0], [2, 0, 1]
    return a[..., after] * b[..., before] - a[..., before] * b[..., after]


def trace(matrix: Any, offset: Const[int] = 0) -> Any:
    return np.diagonal(matrix, offset).sum(-1)


def var(
    array: Any, axis: Const[Any] = None, *, ddof: int = 0, keepdims: Const[bool] = False
) -> Any:
    array = np.array(array)
    squares = sum_of_squares(array - array.mean(axis, keepdims=True), axis, keepdims=keepdims)
    return squares / (array.size // getattr(squares, "size", 1) - ddof)


def std(
    array: Any, axis: Const[Any] = None, *, ddof: int = 0, keepdims: Const[bool] = False
) -> Any:
    return root_of_squares(var(array, axis, ddof=ddof, keepdims=keepdims))


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    is_near = np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)
    return (is_near & np.isfinite(b)) | np.equal(a, b)


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return np.all(isclose(np.asarray(a), np.asarray(b), rtol, atol))


def array_equal(a: Any, b: Any) -> Any:
    a, b = np.array(a), np.array(b)
    return a.shape == b.shape and (a == b).all()
