"""Each weight is rounded to 16 bits before it multiplies a value, which bounds the error."""

import numpy as np
import pytest
from support import assert_rounded, costly, epsilon, normal

import pyptx as px
from pyptx import kernels


def check(q, k, v, offset=None, scale=None, layout=px.asarray):
    settings = {"causal": offset is not None, "offset": offset or 0, "scale": scale}
    result = kernels.attention(*map(layout, (q, k, v)), **settings)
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
        ((), 130, 77, 64, px.f16, None),
        costly((3,), 384, 384, 64, px.bf16, 0),
        ((), 200, 300, 128, px.f16, 100),
        costly((), 260, 100, 64, px.bf16, 0),
        costly((2,), 1, 1, 64, px.bf16, 0),
        ((2,), 0, 5, 64, px.bf16, None),
    ],
)
def test_attention(generation, batch, queries, keys, head, dtype, offset):
    lengths = enumerate((queries, keys, keys))
    check(*(normal(*batch, n, head, dtype=dtype, seed=i) for i, n in lengths), offset)


def test_shared_heads_large_scores_and_interleaved_heads(generation):
    q, k, v = (normal(2, n, 140, 64, dtype=px.f16, seed=i) for i, n in enumerate((4, 2, 2)))
    check(q, k, v, 0, 3.0, lambda x: px.asarray(x.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3))


@pytest.mark.parametrize(
    ("shapes", "settings", "message"),
    [
        (((4, 32), (4, 32)), {}, "64 or 128"),
        (((3, 4, 64), (2, 4, 64)), {}, "shapes must be"),
        (((4, 64), (0, 64)), {}, "no keys"),
        (((4, 64), (4, 64)), {"offset": 1}, "`offset`"),
        (((4, 64), (4, 64)), {"scale": -1}, "`scale`"),
    ],
)
def test_bad_arguments(cpu, shapes, settings, message):
    q, k = (px.zeros(shape, px.f16) for shape in shapes)
    with pytest.raises(px.LaunchError, match=message):
        kernels.attention(q, k, k, **settings)
