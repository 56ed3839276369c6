"""`np.linalg` for a thread's small matrices. Where NumPy would raise, the result is not finite."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.gradients import custom_jvp, stop_gradient
from pyptx.lang.internal import like, require
from pyptx.lang.primitive import evaluated
from pyptx.lang.reductions import BY_NAME, root_of_squares, sum_of_squares

_MAX_SIDE = 8
_MAX_COFACTOR_SIDE = 4
_MAX_SWEEPS = 30  # Jacobi's methods converge quadratically, mostly in under six
_as_float = BY_NAME["mean"].start


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def norm(
    x: Any, ord: Const[Any] = None, axis: Const[Any] = None, keepdims: Const[bool] = False
) -> Any:
    x = np.asarray(x)
    is_vector = isinstance(axis, int) or (axis is None and x.ndim == 1)
    if ord is None or ord == (2 if is_vector else "fro"):
        return root_of_squares(sum_of_squares(x, axis, keepdims=keepdims))
    is_known = is_vector and ord in (1, math.inf, -math.inf)
    require(is_known, f"there is no norm of order {ord} here", "use 2, 1 or inf for a vector")
    if ord == 1:
        return np.abs(x).sum(axis, keepdims=keepdims)
    return (np.max if ord > 0 else np.min)(np.abs(x), axis, keepdims=keepdims)


def _floats(array: Any) -> Any:
    """A copy, of a type that can be divided."""
    array = np.array(array)
    return array * _as_float(like(1, array.ravel()[0]), 0)


def _matrix(array: Any, is_square: Const[bool] = True) -> Any:
    matrix = _floats(array)
    require(matrix.ndim == 2, f"this needs one matrix, not {matrix.shape}", "index the others")
    if is_square:
        problem = "Last 2 dimensions of the array must be square"
        require(matrix.shape[0] == matrix.shape[1], problem, "check its shape")
    hint = "loop over a px.local array, or use a tile"
    require(max(matrix.shape) <= _MAX_SIDE, f"a side can be at most {_MAX_SIDE} here", hint)
    return matrix


def _real_matrix(array: Any, is_square: Const[bool] = True) -> Any:
    matrix = _matrix(array, is_square)
    is_complex = isinstance(matrix[0, 0], (complex, np.complexfloating))
    require(not is_complex, "this takes only real matrices", "work on the real and imaginary parts")
    return matrix


def det(a: Any) -> Any:
    m = _matrix(a)
    if len(m) == 1:
        return m[0, 0]
    if len(m) == 2:
        return m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0]
    if len(m) == 3:
        return m[0] @ np.cross(m[1], m[2])
    return _large_det(m)


@custom_jvp
def _large_det(given: Any) -> Any:
    sign = _eliminate(m := given.copy())
    return sign * np.diagonal(m).prod()


@_large_det.defjvp
def _(primals: Any, tangents: Any) -> Any:
    """The choice of pivots has no derivative where one is zero."""
    (m,), (change,) = primals, tangents
    value, sides = _large_det(m), range(len(m))
    if len(m) > _MAX_COFACTOR_SIDE:
        return value, value * (inv(m).T * change).sum()
    rest = [[k for k in sides if k != i] for i in sides]
    cofactors = [[(-1) ** (i + j) * det(m[rest[i]][:, rest[j]]) for j in sides] for i in sides]
    return value, (np.array(cofactors) * change).sum()


def _eliminate(m: Any) -> Any:
    """Make the leading square upper triangular, with partial pivoting. Gives the swaps' sign."""
    sign = like(1, m[0, 0].real)
    for k in unroll(range(len(m))):
        for i in unroll(range(k + 1, len(m))):
            swaps = abs(m[i, k]) > abs(m[k, k])
            upper, lower = m[k, k:].copy(), m[i, k:].copy()
            m[k, k:], m[i, k:] = np.where(swaps, lower, upper), np.where(swaps, upper, lower)
            sign = -sign if swaps else sign
        for i in unroll(range(k + 1, len(m))):
            ratio = m[i, k] / m[k, k] if m[k, k] != 0 else m[i, k]
            m[i, k + 1 :] -= ratio * m[k, k + 1 :]
    return sign


def solve(a: Any, b: Any) -> Any:
    matrix, sides = _matrix(a), np.array(b)
    n = len(matrix)
    problem = f"a matrix of {matrix.shape} cannot be solved for an array of {sides.shape}"
    require(len(sides) == n and sides.ndim <= 2, problem, "give a row for each of the matrix's")
    m = np.hstack([matrix, sides.reshape(n, -1)])
    _eliminate(m)
    for k in unroll(range(n - 1, -1, -1)):
        for j in unroll(range(k + 1, n)):
            m[k, n:] -= m[k, j] * m[j, n:]
        m[k, n:] *= 1 / m[k, k]
    return m[:, n:].reshape(sides.shape).copy()


def inv(a: Any) -> Any:
    matrix = _matrix(a)
    return solve(matrix, np.eye(len(matrix)))


def cholesky(a: Any) -> Any:
    m = np.tril(_real_matrix(a))
    for k in unroll(range(len(m))):
        for j in unroll(range(k)):
            m[k:, k] -= m[k:, j] * m[k, j]
        m[k:, k] /= np.sqrt(m[k, k])
    return m


def _identity_like(m: Any, n: Const[int]) -> Any:
    return np.eye(n) * like(1, m[0, 0])


def _unit_of(m: Any) -> Any:
    """A power of two near the largest element. Dividing by it keeps squares from overflowing."""
    largest = np.abs(m).max()
    return np.ldexp(like(1, largest), np.frexp(largest)[1] - 1) if largest > 0 else like(1, largest)


@evaluated
def _pairs(n: int) -> tuple[tuple[int, ...], ...]:
    return tuple(itertools.combinations(range(n), 2))


def _jacobi_turn(first: Any, second: Any, between: Any) -> tuple[Any, Any, Any]:
    """The cosine, the sine and the tangent that clear `between` in a symmetric 2 by 2 matrix."""
    half_gap = (second - first) / 2
    tangent = between / (half_gap + np.copysign(np.hypot(half_gap, between), half_gap))
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    return cosine, tangent * cosine, tangent


def _turn(a: Any, b: Any, cosine: Any, sine: Any) -> None:
    """Rotate two rows or columns in place."""
    a[:], b[:] = cosine * a - sine * b, sine * a + cosine * b


def _order_columns(keys: Any, *matrices: Any) -> None:
    """Sort `keys` upwards in place, and the matrices' columns with them."""
    for end in unroll(range(len(keys) - 1, 0, -1)):
        for i in unroll(range(end)):
            swaps = keys[i] > keys[i + 1]
            for array in (keys, *matrices):
                pair = array[..., i : i + 2]
                pair[...] = np.where(swaps, pair[..., ::-1], pair)


def _symmetric(a: Any, UPLO: Const[str]) -> Any:
    require(UPLO in ("L", "U"), f"`UPLO` cannot be {UPLO!r}", 'use "L" or "U"')
    half = np.tril(_real_matrix(a) if UPLO == "L" else _real_matrix(a).T)
    return half + np.tril(half, -1).T


def eigh(a: Any, UPLO: Const[str] = "L") -> EighResult:
    return EighResult(*_eigen(_symmetric(a, UPLO), True))


def eigvalsh(a: Any, UPLO: Const[str] = "L") -> Any:
    return _eigen(_symmetric(a, UPLO), False)[0]


@custom_jvp
def _eigen(given: Any, wants_vectors: Const[bool]) -> tuple[Any, Any]:
    """By Jacobi's rotations, which need no gap between the eigenvalues."""
    n, unit = len(given), _unit_of(given)
    m = given / unit
    vectors = _identity_like(m, n)
    negligible = np.finfo(m.dtype).eps / 16
    for _ in unroll(range(_MAX_SWEEPS), by=1):
        has_turned = False
        for p, q in _pairs(n):
            if abs(m[p, q]) > negligible:
                cosine, sine, tangent = _jacobi_turn(m[p, p], m[q, q], m[p, q])
                diagonal = m[p, p] - tangent * m[p, q], m[q, q] + tangent * m[p, q]
                _turn(m[:, p], m[:, q], cosine, sine)
                _turn(vectors[:, p], vectors[:, q], cosine, sine)
                m[p, p], m[q, q] = diagonal
                m[p, q] = m[q, p] = 0
                m[p], m[q] = m[:, p].copy(), m[:, q].copy()
                has_turned = True
        if not has_turned:
            break
    values = np.diag(m) * unit + _poison(given)
    _order_columns(values, vectors)
    return values, vectors


@_eigen.defjvp
def _(primals: Any, tangents: Any) -> Any:
    """The rotations end before their derivatives have converged, and may not even begin."""
    (m, wants_vectors), (change, _) = primals, tangents
    values, vectors = _eigen(m, True)  # a further derivative needs those of the vectors
    if wants_vectors:
        values = _parted(values)
    inner = vectors.T @ change @ vectors
    turn = inner * _over(values - values[:, None])
    return (values, vectors), (np.diag(inner), vectors @ turn)


def _parted(rising: Any) -> Any:
    """Equal values, moved apart by the root of the rounding error, and with the same sum.

    Their vectors have no derivative, but what is made of both, such as a matrix's logarithm, has
    one. That is a limit of differences over gaps, which this keeps from being 0 / 0.
    """
    gap = np.sqrt(np.finfo(rising.dtype).eps) * _unit_of(rising)
    upward, downward = rising.copy(), rising.copy()
    for i in unroll(range(1, len(rising))):
        upward[i] = max(upward[i], upward[i - 1] + gap)
        downward[-1 - i] = min(downward[-1 - i], downward[-i] - gap)
    return rising + stop_gradient((upward + downward) / 2 - rising)


def _over(gaps: Any) -> Any:
    return np.where(gaps == 0, gaps, 1 / gaps)


def _poison(m: Any) -> Any:
    """Zero, or NaN if an element is not finite. Comparisons would pass over such a one."""
    return (m * 0).sum()


def svd(a: Any, full_matrices: Const[bool] = True, compute_uv: Const[bool] = True) -> Any:
    m = _real_matrix(a, is_square=False)
    if m.shape[0] < m.shape[1]:
        right, values, left = _tall_svd(m.T.copy(), compute_uv)
    else:
        left, values, right = _tall_svd(m, compute_uv)
    if not compute_uv:
        return values
    kept = None if full_matrices else len(values)
    return SVDResult(left[:, :kept].copy(), values, right[:, :kept].T.copy())


def svdvals(a: Any) -> Any:
    return svd(a, compute_uv=False)


@custom_jvp
def _tall_svd(given: Any, wants_vectors: Const[bool]) -> tuple[Any, Any, Any]:
    """Jacobi's rotations make the columns orthogonal, and Givens's then take `U` out of them.

    So `U` is orthogonal whatever the rank.
    """
    (rows, columns), unit = given.shape, _unit_of(given)
    m = given / unit
    left, right = _identity_like(m, rows), _identity_like(m, columns)
    eps = np.finfo(m.dtype).eps
    for _ in unroll(range(_MAX_SWEEPS), by=1):
        has_turned = False
        for p, q in _pairs(columns):
            first, second, between = m[:, p] @ m[:, p], m[:, q] @ m[:, q], m[:, p] @ m[:, q]
            if abs(between) > eps * max(np.sqrt(first * second), eps * eps):
                cosine, sine, _ = _jacobi_turn(first, second, between)
                _turn(m[:, p], m[:, q], cosine, sine)
                _turn(right[:, p], right[:, q], cosine, sine)
                has_turned = True
        if not has_turned:
            break
    _order_columns(-sum_of_squares(m, 0), m, right)
    for k in unroll(range(columns)):
        for i in unroll(range(k + 1, rows)):
            if (length := np.hypot(m[k, k], m[i, k])) > eps * eps:
                cosine, sine = m[k, k] / length, -m[i, k] / length
                _turn(m[k], m[i], cosine, sine)
                _turn(left[:, k], left[:, i], cosine, sine)
        left[:, k] *= np.copysign(1, m[k, k])
    values = -np.abs(np.diag(m)) * unit + _poison(given)
    _order_columns(values, left, right)  # rounding may have swapped two that are nearly equal
    return left, -values, right


@_tall_svd.defjvp
def _(primals: Any, tangents: Any) -> Any:
    (m, wants_vectors), (change, _) = primals, tangents
    (left, values, right), n = _tall_svd(m, True), m.shape[1]
    if wants_vectors:
        values = -_parted(-values)
    inner = left.T @ change @ right
    square = inner[:n]
    both = (square + square.T) * _over(values - values[:, None]) / 2
    apart = (square - square.T) * _over(values + values[:, None]) / 2
    turn = both + apart
    if len(m) > n:  # the further columns of `left` turn only as far as they must
        below = inner[n:] / values
        corner = np.zeros((len(m) - n, len(m) - n), m.dtype)
        turn = np.vstack([np.hstack([turn, -below.T]), np.hstack([below, corner])])
    return (left, values, right), (left @ turn, np.diag(square), right @ (both - apart))
