"""Each weight is rounded to 16 bits before it multiplies a value, which bounds the error."""

import numpy as np
import pytest
from support import assert_rounded, costly, epsilon, normal

import pyptx as px
from pyptx import kernels


def check(q, k, v, offset=None, scale=None, layout=px.asarray):
    settings = {"causal": offset is not None, "offset": offset or 0, "scale": scale}
    assert_right(kernels.attention(*map(layout, (q, k, v)), **settings), q, k, v, offset, scale)


def assert_right(result, q, k, v, offset=None, scale=None):
    q, k, v = (x.astype(float) for x in (q, k, v))
    if q.ndim > 2:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    if offset is not None:
        scores = np.where(np.tri(*scores.shape[-2:], offset, bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    assert_rounded(result, weights @ v, epsilon(result.dtype) * 0.6 * (weights @ abs(v)))


@pytest.mark.parametrize(
    ("batch", "queries", "keys", "head", "dtype", "offset"),
    [
        costly((5,), 128, 384, 128, px.bf16, None),
        costly((), 130, 77, 64, px.f16, None),
        ((), 130, 177, 64, px.f16, 40),
        costly((3,), 384, 384, 64, px.bf16, 0),
        costly((), 200, 300, 128, px.f16, 100),
        costly((), 260, 100, 64, px.bf16, 0),
        costly((2,), 1, 1, 64, px.bf16, 0),
        ((2,), 0, 5, 64, px.bf16, None),
    ],
)
def test_attention(generation, batch, queries, keys, head, dtype, offset):
    lengths = enumerate((queries, keys, keys))
    check(*(normal(*batch, n, head, dtype=dtype, seed=i) for i, n in lengths), offset)


def test_logarithms_of_the_sums(generation):
    q, k, v = (normal(2, 130, 64, dtype=px.f16, seed=i) for i in range(3))
    lse = px.full((2, 131), 7, px.f32)
    assert_right(kernels.attention(q, k, v, causal=True, lse=lse[:, :130]), q, k, v, 0)
    weights = np.tril(np.exp(q.astype(float) @ k.astype(float).mT / 8))
    np.testing.assert_allclose(lse.numpy(), np.c_[np.log(weights.sum(-1)), [7, 7]], atol=1e-4)


def test_shared_heads_large_scores_and_interleaved_heads(generation):
    q, k, v = (normal(2, n, 140, 64, dtype=px.f16, seed=i) for i, n in enumerate((4, 2, 2)))
    check(q, k, v, 0, 3.0, lambda x: px.asarray(x.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3))


@pytest.mark.parametrize("dtype", [px.f16, costly(px.bf16)])
def test_scores_of_every_size(generation, dtype):
    """Each score is exact in f32: a row's own large level, plus a small integer for the key."""
    q, k, v = np.zeros((60, 64), dtype), np.zeros((300, 64), dtype), normal(300, 64, dtype=dtype)
    levels = 1.5 * 2.0 ** np.arange(-14, 16)
    q[:, 0], k[:, 0] = np.r_[levels, -levels], 1.25 * 2**15
    q[:, 1], k[:, 1] = abs(q[:, 0]) < 2**8, np.round(normal(300) * 3)
    for scale in (None, 0.3, 77.0, 1e20, 1e-60):
        rows = q if (scale or 0) < 1e3 else q[20:30]
        check(rows, k, v, scale=scale)


@pytest.mark.parametrize(
    ("dtype", "size"), [(px.f16, 1e3), (px.f16, 1e4), costly(px.bf16, 1e5), costly(px.bf16, 1e18)]
)
def test_far_apart_scores_choose_one_key(generation, dtype, size):
    q, k = ((normal(n, 64) * size).astype(dtype) for n in (60, 300))
    check(q, k, normal(300, 64, dtype=dtype, seed=1))


def halves(batch, queries, keys, head):
    lengths = enumerate((queries, keys, keys))
    return [normal(*batch, n, head, dtype=px.f16, seed=i) for i, n in lengths]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("batch", "queries", "offset"), [((), 1, 9), ((), 70, 100), costly((3,), 130, 0)]
)
def test_what_no_query_sees_does_not_count(generation, batch, queries, offset, bad):
    (q, k, v), used = halves(batch, queries, 300, 128), queries + offset
    k[..., used:, :] = v[..., used:, :] = bad
    result = kernels.attention(q, k, v, causal=True, offset=offset)
    assert_right(result, q, k[..., :used, :], v[..., :used, :], offset)


def test_a_bad_key_reaches_only_those_who_see_it_and_a_bad_value_only_its_column(generation):
    q, k, v = halves((), 90, 140, 128)
    bad_k, bad_v = k.copy(), v.copy()
    bad_k[120, 7] = bad_v[100, 0] = np.nan
    result = kernels.attention(q, bad_k, bad_v, causal=True, offset=50).numpy()
    assert np.isnan(result[70:]).all() and np.isnan(result[50:, 0]).all()
    assert_right(result[:70, 1:], q[:70], k, v[:, 1:], 50)


def test_infinite_scores(generation):
    q, k, v = halves((), 60, 300, 64)
    q[0, 0], q[1:, 0] = -1, 1
    k[:130, 0] = k[170:, 0] = -np.inf
    result = kernels.attention(q, k, v).numpy()
    assert np.isnan(result[0]).all()  # its scores are +inf
    assert_right(result[1:], q[1:], k[130:170], v[130:170])
    k[:, 0] = -np.inf
    assert (kernels.attention(q, k, v).numpy()[1:] == 0).all()


def test_scaled_scores_beyond_f32_are_not_taken_for_hidden_ones(generation):
    q, k, v = (np.full((n, 64), 1e4, px.f16) for n in (60, 70, 70))
    assert np.isnan(kernels.attention(q, k, v, scale=1e30).numpy()).all()


@pytest.mark.parametrize(
    ("shapes", "settings", "message"),
    [
        (((4, 32), (4, 32)), {}, "64 or 128"),
        (((3, 4, 64), (2, 4, 64)), {}, "shapes must be"),
        (((4, 64), (0, 64)), {}, "no keys"),
        (((4, 64), (4, 64)), {"offset": 1}, "`offset`"),
        (((4, 64), (4, 64)), {"scale": -1}, "`scale`"),
        (((4, 64), (4, 64)), {"scale": 1e39}, "`scale`"),
    ],
)
def test_bad_arguments(cpu, shapes, settings, message):
    q, k = (px.zeros(shape, px.f16) for shape in shapes)
    with pytest.raises(px.LaunchError, match=message):
        kernels.attention(q, k, k, **settings)
