import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support import costly

import pyptx as px
from pyptx import nn

from .comparing import assert_near, compare, randn

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


def by_hand(q, k, v, seen=True, change=lambda scores: scores, kept=1):
    """The result and each query's lse, with zeros for a query that sees nothing."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = change(q @ k.mT / math.sqrt(q.shape[-1]))
    seen = torch.as_tensor(seen, device=q.device).expand(scores.shape)
    is_blind = ~seen.any(-1, keepdim=True)
    scores = scores.masked_fill(~seen, -torch.inf).masked_fill(is_blind, 0)
    weights = scores.softmax(-1).masked_fill(is_blind, 0)
    return weights * kept @ v, scores.logsumexp(-1).masked_fill(is_blind[..., 0], -torch.inf)


def inputs(where, queries, keys, head=32, dtype=BF16, batch=2, heads=4, value_head=None):
    make = partial(randn, where=where, dtype=dtype)
    q = make(batch, queries, heads, head).transpose(1, 2)
    return q, make(batch, 2, keys, head), make(batch, 2, keys, value_head or head)


def indices(where, queries, keys):
    return torch.arange(queries, device=where)[:, None], torch.arange(keys, device=where)


def test_causal_windows_with_shared_keys(any_generation):
    for queries, keys, offset, window in (
        (150, 170, 20, 70),
        (150, 90, -9, 400),
        (3, 0, 0, 1),
        (0, 5, 0, 1),
    ):
        i, j = indices(any_generation, queries, keys)
        compare(
            partial(nn.attention, causal=True, offset=offset, window=window, return_lse=True),
            partial(by_hand, seen=(j <= i + offset) & (j > i + offset - window)),
            *inputs(any_generation, queries, keys),
        )


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("head", "value_head", "dtype"),
    [
        (40, 40, F16),
        (64, 64, BF16),
        (96, 96, BF16),
        (128, 128, BF16),
        (192, 128, BF16),
        (256, 256, F16),
        (12, 5, F32),
    ],
)
def test_head_sizes(any_generation, head, value_head, dtype):
    given = inputs(any_generation, 130, 140, head, dtype, batch=1, value_head=value_head)
    compare(partial(nn.attention, return_lse=True), by_hand, *given)


@pytest.mark.thorough
def test_self_attention(any_generation):
    def theirs(qkv):
        q, k, v = qkv.unflatten(2, (8, 32)).transpose(1, 2).split([4, 2, 2], 1)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2)

    ours = partial(nn.self_attention, heads=4, key_heads=2, causal=True)
    compare(ours, theirs, randn(2, 140, 8 * 32, where=any_generation, dtype=BF16))


@pytest.mark.thorough
def test_functions_on_whole_tiles(any_generation):
    i, j = indices(any_generation, 256, 384)
    ours = partial(
        nn.attention,
        score=lambda value, b, h, i, j: value + (j - i) * (h + 1) * 0.01,
        mask=lambda b, h, i, j: (j <= i - 130) & (i - j < 200),
    )
    bias = (j - i) * torch.arange(1, 5, device=any_generation)[:, None, None] * 0.01
    theirs = partial(by_hand, seen=(j <= i - 130) & (i - j < 200), change=lambda x: x + bias)
    compare(ours, lambda *x: theirs(*x)[0], *inputs(any_generation, 256, 384, 128, batch=1))


def capped_with_bias(value, b, h, i, j, slopes, table, documents):
    return 5 * math.tanh(value / 5) - slopes[h] * abs(i - j) + table[(i - j) % len(table)]


def same_document(b, h, i, j, slopes, table, documents):
    return documents[b, i] == documents[b, j] and documents[b, i] >= 0


@pytest.mark.thorough
@pytest.mark.parametrize(("head", "settings"), [(64, {"causal": True, "offset": 9}), (128, {})])
def test_plain_attention_and_its_logarithms(any_generation, head, settings):
    make = partial(randn, where=any_generation, dtype=torch.bfloat16)
    i, j = (torch.arange(n, device=any_generation) for n in (140, 170))
    hidden = (j > i[:, None] + 9) & bool(settings)

    def theirs(q, k, v):
        scores = (q @ k.mT * head**-0.5).masked_fill(hidden, -torch.inf)
        return scores.softmax(-1) @ v, scores.logsumexp(-1)

    ours = partial(nn.attention, return_lse=True, **settings)
    compare(ours, theirs, make(1, 2, 140, head), make(1, 1, 170, head), make(1, 1, 170, head))


def test_score_and_mask_functions(any_generation):
    where = any_generation
    (i, j), documents = (
        indices(where, 200, 200),
        torch.zeros(2, 200, dtype=torch.int32, device=where),
    )
    documents[0, 130:], documents[1, 20:], documents[1, 190:] = 1, 2, -1
    seen = (documents[:, None, :, None] == documents[:, None, None]) & (documents >= 0)[
        :, None, None
    ]

    def ours(q, k, v, slopes, table):
        args = slopes, table, documents
        return nn.attention(q, k, v, score=capped_with_bias, mask=same_document, args=args)

    def theirs(q, k, v, slopes, table):
        bias = table[(i - j) % 7] - slopes[:, None, None] * (i - j).abs()
        return by_hand(q, k, v, seen, lambda x: 5 * torch.tanh(x / 5) + bias)[0]

    slopes = (0.05 * torch.rand(4, device=where)).requires_grad_()
    compare(ours, theirs, *inputs(where, 200, 200, dtype=F16), slopes, randn(7, where=where))


@pytest.mark.thorough
@pytest.mark.parametrize("causal", [False, True])
def test_packed_sequences(any_generation, causal):
    where = any_generation
    (i, j), starts = indices(where, 300, 300), torch.tensor([0, 7, 7, 200, 290], device=where)
    number = torch.bucketize(j, starts, right=True)
    seen = (number[:, None] == number) & (j < 290) & ((j <= i) | (not causal))
    ours = partial(nn.attention, causal=causal, starts=starts, return_lse=True)
    given = inputs(where, 300, 300, batch=1)
    compare(ours, partial(by_hand, seen=seen), *given)
    with pytest.raises(px.KernelError, match=r"`starts\[\d\]` cannot be"):
        nn.attention(*given, causal=causal, starts=starts.flip(0))
        px.synchronize()


@pytest.mark.thorough
def test_dropout_is_the_same_going_back(any_generation):
    where = any_generation
    q, k, v = inputs(where, 100, 64, 64, F16)
    ours = partial(nn.attention, dropout=0.25, seed=5)
    unit = torch.eye(64, device=where, dtype=F16).expand(2, 2, 64, 64).contiguous()
    kept = ours(0 * q, k, unit).detach() != 0  # with equal weights, each key shows in one column
    assert abs(kept.double().mean() - 0.75) < 0.01
    others = (
        kept.roll(1, 0),
        kept.roll(1, 1),
        kept.roll(1, 2),
        kept.roll(1, 3),
        ours(0 * q, k, unit, seed=6) != 0,
    )
    assert all(abs((kept & other).double().mean() - 0.75**2) < 0.015 for other in others)
    compare(ours, lambda *x: by_hand(*x, kept=kept / 0.75)[0], q, k, v)


@pytest.mark.thorough
def test_pytorchs_spelling(where):
    q, k, v = inputs(where, 20, 30, 16, F32)
    allowed, bias = torch.rand(2, 1, 20, 30, device=where) < 0.7, randn(4, 1, 30, where=where)
    for given, settings in [
        ((q, k, v, allowed), {}),
        ((q, k, v, bias), {"scale": -0.3}),
        ((q[0], k[0], v[0]), {"is_causal": True}),
    ]:
        ours, theirs = (x.scaled_dot_product_attention for x in (nn, F))
        compare(*(partial(f, enable_gqa=True, **settings) for f in (ours, theirs)), *given)
    results = []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        results.append(nn.scaled_dot_product_attention(q[:, :2], k, v, dropout_p=0.5))
    assert results[0].equal(results[1]) and not results[0].equal(results[2])


@pytest.mark.thorough
def test_a_few_queries_split_the_keys(any_generation):
    i, j = indices(any_generation, 3, 700)
    given = inputs(any_generation, 3, 700)
    ours = partial(nn.attention, return_lse=True)
    compare(partial(ours, causal=True, offset=600), partial(by_hand, seen=j <= i + 600), *given)
    compare(ours, by_hand, *given)


@pytest.mark.parametrize("page_length", [16, costly(40), costly(None)])
def test_paged_caches(any_generation, page_length):
    where, capacity = any_generation, 640
    q, k, v = (x.detach() for x in inputs(where, 2, capacity, batch=5))
    lengths, (i, j) = torch.tensor([333, 0, 1, 640, 80], device=where), indices(where, 2, capacity)
    exact = by_hand(q.double(), k.double(), v.double(), j < lengths[:, None, None, None] - 1 + i)
    cache = [x.masked_fill(j[:, None] >= lengths[:, None, None, None], torch.nan) for x in (k, v)]
    pages = None
    if page_length:
        order = torch.randperm(5 * capacity // page_length, device=where)
        cache = [
            x.unflatten(2, (-1, page_length)).transpose(1, 2).flatten(0, 1)[order] for x in cache
        ]
        pages = order.argsort().reshape(5, -1)
        pages[1] = -1  # it is not used
    for pair in zip(
        nn.paged_attention(q, *cache, pages, lengths, return_lse=True), exact, strict=True
    ):
        assert_near(*pair, 2e-2)
    with pytest.raises(px.KernelError, match=r"cannot have 641 keys|no page -1"):
        nn.paged_attention(q, *cache, pages, lengths + 1)
        px.synchronize()


X = torch.ones(1, 2, 4, 8)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: nn.attention(X, X, X[0]), "the shapes must be"),
        (lambda: nn.attention(X[:, :1], X, X), "must divide"),
        (lambda: nn.attention(*[torch.ones(1, 1, 2, 264)] * 3), "1 to 256"),
        (lambda: nn.attention(X, X, X, window=3), "need `causal`"),
        (lambda: nn.attention(X, X, X, dropout=0.1), "needs a `seed`"),
        (lambda: nn.attention(X, X, X, mask=X), "must be a function"),
        (lambda: nn.attention(X, X, X, scale=X), "`scale` must be a number"),
        (lambda: nn.attention(X, X, X, score=lambda x, i, j: x), "must take 5 arguments"),
        (lambda: nn.scaled_dot_product_attention(X, X, X, X), "does not broadcast"),
        (lambda: nn.paged_attention(X, X, X, None, 3), "must be an array"),
    ],
)
def test_refusals(cpu, call, text):
    with pytest.raises(px.LaunchError, match=text):
        call()


def test_a_mask_of_floats_is_refused(cpu):
    with pytest.raises(px.CompileError, match="`mask` must give a bool"):
        nn.attention(X, X, X, mask=lambda b, h, i, j: 0.0 if j <= i else -math.inf)


def test_meta_tensors(cpu):
    q = torch.empty(1, 2, 8, 32, device="meta")
    found = nn.attention(q, q, q)
    assert found.is_meta and found.shape == q.shape
