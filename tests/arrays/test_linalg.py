"""`np.linalg` in a thread, on ordinary matrices and on degenerate ones."""

import numpy as np
import pytest
from support import costly

import pyptx as px


@px.kernel
def each(function, matrices, *outs):
    if (i := px.global_idx.x) < len(matrices):
        for out, result in zip(outs, function(matrices[i]), strict=True):
            out[i] = result


def run(function, matrices, *shapes):
    outs = [px.zeros((len(matrices), *shape), matrices.dtype) for shape in shapes]
    each.over(len(matrices))(function, px.asarray(matrices), *outs)
    return [x.numpy().astype(float) for x in outs]


def awkward(rows, columns, dtype):
    """Random ones; and those of low rank, with equal or nearly equal values, huge and tiny."""
    random, side = np.random.default_rng(0), min(rows, columns)
    values = [random.normal(size=side) for _ in range(40)]
    values += [np.ones(side), np.zeros(side), 1 + 1e-6 * np.arange(side), 1e-3 ** np.arange(side)]
    values += [np.arange(side) < k for k in range(1, side)]
    turns = (np.linalg.qr(random.normal(size=(len(values), n, n))).Q for n in (rows, columns))
    left, right = (x[..., :side] for x in turns)
    plain = [np.eye(rows, columns), np.ones((rows, columns)), np.eye(rows, columns)[::-1]]
    matrices = np.concatenate([left * np.array(values)[:, None] @ right.mT, plain])
    return np.concatenate([matrices * scale for scale in (1, 1e-25, 1e25)]).astype(dtype)


def assert_small(errors, matrices, eps):
    sizes = abs(matrices).max((1, 2)).astype(float)
    assert (abs(errors).reshape(len(sizes), -1).max(1) <= 40 * eps * sizes).all()


def assert_orthogonal(matrices, eps):
    assert abs(matrices.mT @ matrices - np.eye(matrices.shape[-1])).max() < 40 * eps


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 3), "f4"), ((2, 2), "f4"), costly((4, 4), "f4"), costly((3, 3), "f8"), ((2, 3), "f4")],
)
def test_svd(device, shape, dtype):
    a, eps, (m, n) = awkward(*shape, dtype), np.finfo(dtype).eps, shape
    u, s, vh = run(lambda x: np.linalg.svd(x), a, (m, m), (min(shape),), (n, n))
    assert_small(s - np.linalg.svdvals(a.astype(float)), a, eps)
    assert_small(u * s[:, None] @ vh[:, :m] - a, a, eps)
    assert_orthogonal(u, eps)
    assert_orthogonal(vh, eps)


@pytest.mark.parametrize(("n", "dtype"), [(2, "f4"), (3, "f4"), costly(4, "f4"), costly(3, "f8")])
def test_eigh(device, n, dtype):
    given, eps = awkward(n, n, dtype), np.finfo(dtype).eps
    given[:48] = given[:48] @ given[:48].mT
    a = np.tril(given) + np.tril(given, -1).mT
    values, vectors = run(lambda x: np.linalg.eigh(x), given, (n,), (n, n))
    assert_small(values - np.linalg.eigvalsh(a.astype(float)), a, eps)
    assert_small(vectors * values[:, None] @ vectors.mT - a, a, eps)
    assert_orthogonal(vectors, eps)


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_systems(device, n):
    def solved(m):
        square = np.linalg.cholesky(m @ m.T + np.eye(n))
        return np.linalg.det(m), np.linalg.inv(m), np.linalg.solve(m, m[0]), square

    a = np.random.default_rng(1).normal(size=(50, n, n)).astype("f4")
    a[0] = np.eye(n)[::-1]  # which needs its rows swapped
    wanted = zip(*[solved(x.astype(float)) for x in a], strict=True)
    for found, expected in zip(run(solved, a, (), (n, n), (n,), (n, n)), wanted, strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-5)


def test_what_numpy_refuses_is_not_finite(device):
    def refused(m):
        return np.linalg.inv(m), np.linalg.eigvalsh(m * np.nan), np.linalg.svdvals(m * np.inf)

    for found in run(refused, np.ones((1, 2, 2), "f4"), (2, 2), (2,), (2,)):
        assert not np.isfinite(found).any()
