"""`attention`, and PyTorch's name for it."""

from __future__ import annotations

import inspect
import random
import sys
from types import FunctionType
from typing import NamedTuple

import pyptx as px
from pyptx.nn import machine
from pyptx.nn.attend import backward, decoding, forward
from pyptx.nn.attend.rules import Function, Rules
from pyptx.nn.support import FACTORS, INTEGERS, Checks, Tensor, autocast, with_vectors

_LONGEST = 1 << 30  # so that sums of lengths fit in 32 bits
_LEAST_SPLIT_KEYS = 256


class Options(NamedTuple):
    causal: bool
    offset: int
    window: int | None
    scale: float | None
    score: Function | None
    mask: Function | None
    dropout: float


@px.kernel
def _find_sequences(starts: px.Array, sequences: px.Array) -> None:
    """For each token, where its sequence starts and ends. Beyond all, that is empty."""
    i, low, high = px.global_idx.x, -1, len(starts)
    if i < len(sequences):
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if starts[middle] <= i else (low, middle)
        is_inside = low >= 0 and high < len(starts)
        sequences[i] = (starts[low], starts[high]) if is_inside else (i, i)
    if i < len(starts):
        before = starts[i - 1] if i else 0
        assert before <= starts[i] <= len(sequences), (
            f"attention: `starts[{i}]` cannot be {starts[i]}"
        )


def _check(
    check: Checks, q: px.Array, k: px.Array, options: Options, starts: Tensor, seed: Tensor
) -> None:
    check.require(q.shape[0] == k.shape[0], "the batches differ", "expand the keys", q, k)
    check.require(max(q.shape[2], k.shape[2]) < _LONGEST, "the sequence is too long", "split it")
    is_plain = options.offset == 0 and options.window is None
    check.require(
        options.causal or is_plain, "`offset` and `window` need `causal`", "or use `mask`"
    )
    check.require(
        options.window is None or options.window > 0, "`window` must be positive", "or None"
    )
    check.require(0 <= options.dropout <= 1, "`dropout` must be from 0 to 1", "check it")
    has_seed = seed is not None or not options.dropout
    check.require(has_seed, "dropout needs a `seed`", "pass another integer at each step")
    for name, function in ("score", options.score), ("mask", options.mask):
        check.require(
            function is None or callable(function),
            f"`{name}` must be a function",
            "pass arrays in `args`",
        )
    check.types(INTEGERS, starts=starts)
    fits = starts is None or (starts.ndim == 1 and q.shape[0] == 1 and q.shape[2] == k.shape[2])
    problem = "packed sequences need a batch of 1, a key for each query, and a vector of `starts`"
    check.require(fits, problem, "join them along their length", q, k, starts)


def _check_settings(options: Options, args: tuple[Tensor, ...]) -> None:
    check = Checks("attention")
    for name in "offset", "window", "scale", "dropout":
        is_number = not isinstance(getattr(options, name), px.Array)
        check.require(is_number, f"`{name}` must be a number", "read an array in `score` or `mask`")
    for name, first in ("score", "value, b, h, i, j"), ("mask", "b, h, i, j"):
        if isinstance(function := getattr(options, name), FunctionType):
            code, count = function.__code__, first.count(",") + 1 + len(args)
            most = count if code.co_flags & inspect.CO_VARARGS else code.co_argcount
            fits = code.co_argcount - len(function.__defaults__ or ()) <= count <= most
            hint = f"its parameters are ({first}), and then one for each of `args`"
            check.require(fits, f"`{name}` must take {count} arguments", hint)


def _unchanged(score: float, *_: object) -> float:
    return score


def _rules(
    q: px.Array,
    k: px.Array,
    args: tuple[Tensor, ...],
    options: Options,
    starts: Tensor,
    seed: Tensor,
) -> Rules:
    sequences = None if starts is None else px.empty((q.shape[2], 2), px.i32)
    if starts is not None:
        _find_sequences.over(max(q.shape[2], starts.shape[0]))(starts, sequences)
    scale = q.shape[3] ** -0.5 if options.scale is None else options.scale * 1.0
    return Rules(
        q.shape[2],
        k.shape[2],
        scale,
        max(min(options.offset, _LONGEST), -_LONGEST) if options.causal else None,
        None if options.window is None else min(options.window, 2 * _LONGEST),
        sequences,
        options.score or (None if scale > 0 else _unchanged),  # the quick path counts on that
        options.mask,
        args,
        options.dropout or None,
        seed if options.dropout else None,
    )


def _as_cache(q: px.Array, k: px.Array, v: px.Array, rules: Rules) -> decoding.Cache | None:
    """If it is a step of decoding, and there are many processors to share it."""
    others = rules.window, rules.sequences, rules.score, rules.mask, rules.dropout
    if (
        any(x is not None for x in others)
        or rules.key_count < _LEAST_SPLIT_KEYS
        or machine.current().is_cpu
    ):
        return None
    if q.shape[1] // k.shape[1] * rules.query_count > decoding.MOST_ROWS:
        return None
    length = rules.key_count if rules.offset is None else rules.query_count + rules.offset
    is_in_cache = 0 <= length <= rules.key_count
    return decoding.Cache(k, v, None, length, rules.offset is not None) if is_in_cache else None


@px.op
def _attention(
    q: px.Array,
    k: px.Array,
    v: px.Array,
    args: tuple[Tensor, ...],
    options: Options,
    starts: Tensor,
    seed: Tensor,
) -> tuple[px.Array, px.Array]:
    return _forward(q, k, v, args, options, starts, seed)


def _forward(
    q: px.Array,
    k: px.Array,
    v: px.Array,
    args: tuple[Tensor, ...],
    options: Options,
    starts: Tensor,
    seed: Tensor,
) -> tuple[px.Array, px.Array]:
    check = Checks("attention")
    _check_settings(options, args)
    decoding.check_heads(check, q, k, v)
    _check(check, q, k, options, starts, seed)
    (out, lse), rules = decoding.empty_results(q, v), _rules(q, k, args, options, starts, seed)
    if lse.size:
        q, k, v = (with_vectors(x) for x in (q, k, v))
        if cache := _as_cache(q, k, v, rules):
            decoding.launch(q, cache, rules.scale, out, lse)
        else:
            forward.launch(q, k, v, out, lse, rules)
    return out, lse


def _backward(
    gradients: tuple[px.Array, px.Array],
    results: tuple[px.Array, px.Array],
    inputs: tuple[px.Array, ...],
    outs: tuple[px.Array, ...],
    *rest: Tensor,
) -> tuple[Tensor, ...]:
    """It fills `outs`, and gives the gradients at all but the inputs."""
    rules, dout = _rules(inputs[0], inputs[1], *rest), with_vectors(gradients[0])
    readable = tuple(with_vectors(x) for x in inputs)
    return backward.launch(readable, results, (dout, gradients[1]), rules, outs), None, None, None


def _like(array: px.Array) -> px.Array:
    """With its heads and its length in the same order in memory."""
    batch, heads, length, head = array.shape
    if array.strides[1] > array.strides[2]:
        return px.empty(array.shape, array.dtype)
    return px.empty((batch, length, heads, head), array.dtype).transpose(0, 2, 1, 3)


@_attention.backward
def _(
    gradients: tuple[px.Array, px.Array],
    results: tuple[px.Array, px.Array],
    q: px.Array,
    k: px.Array,
    v: px.Array,
    *rest: Tensor,
) -> Tensor:
    outs = _like(q), _like(k), _like(v)
    return *outs, *_backward(gradients, results, (q, k, v), outs, *rest)


def _by_head(array: px.Array, heads: int) -> px.Array:
    (batch, length, width), dense = array.shape, array if array.is_contiguous else array.copy()
    return dense.reshape(batch, length, heads, width // heads).transpose(0, 2, 1, 3)


def _split_heads(qkv: px.Array, heads: tuple[int, int]) -> tuple[px.Array, ...]:
    own, shared = heads
    by_head = _by_head(qkv, own + 2 * shared)
    return by_head[:, :own], by_head[:, own : own + shared], by_head[:, own + shared :]


@px.op
def _self_attention(
    qkv: px.Array,
    heads: tuple[int, int],
    args: tuple[Tensor, ...],
    options: Options,
    starts: Tensor,
    seed: Tensor,
) -> tuple[px.Array, px.Array]:
    check = Checks("self_attention")
    check.types(FACTORS, qkv=qkv)
    fits = qkv.ndim == 3 and min(heads) > 0 and qkv.shape[2] % (heads[0] + 2 * heads[1]) == 0
    problem = "the shape must be (batch, length, (heads + 2 * key_heads) * head)"
    check.require(fits, problem, "check the numbers of heads", qkv)
    q, k, v = _split_heads(qkv, heads)
    out, lse = _forward(q, k, v, args, options, starts, seed)
    return out.transpose(0, 2, 1, 3).reshape(*qkv.shape[:2], q.shape[1] * q.shape[3]), lse


@_self_attention.backward
def _(
    gradients: tuple[px.Array, px.Array],
    results: tuple[px.Array, px.Array],
    qkv: px.Array,
    heads: tuple[int, int],
    *rest: Tensor,
) -> Tensor:
    out = px.empty(qkv.shape, qkv.dtype)
    parts = _split_heads(qkv, heads), _split_heads(out, heads)
    slopes, found = ((_by_head(x, heads[0]), lse) for x, lse in (gradients, results))
    return out, None, *_backward(slopes, found, *parts, *rest)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    offset: int = 0,
    window: int | None = None,
    scale: float | None = None,
    score: Function | None = None,
    mask: Function | None = None,
    args: tuple[Tensor, ...] = (),
    starts: Tensor = None,
    dropout: float = 0.0,
    seed: Tensor = None,
    return_lse: bool = False,
) -> Tensor:
    """`softmax(scale * q @ k.T) @ v`, on (batch, heads, length, head). Heads may share keys.

    If `causal`, query `i` sees the keys up to `i + offset`, or the last `window` of those. Each
    score becomes `score(value, b, h, i, j, *args)`, and counts only if `mask(b, h, i, j, *args)`.
    Packed sequence `n` runs from `starts[n]` to `starts[n + 1]`. A query without keys gives zeros.
    `return_lse` adds each query's `log(sum(exp(scores)))`, in f32.
    """
    options = Options(causal, offset, window, scale, score, mask, dropout)
    args = args if isinstance(args, tuple) else (args,)
    q, k, v = autocast(q), autocast(k), autocast(v)
    out, lse = _attention(q, k, v, args, options, starts, seed)
    return (out, lse) if return_lse else out


def self_attention(
    qkv: Tensor,
    heads: int,
    key_heads: int | None = None,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    score: Function | None = None,
    mask: Function | None = None,
    args: tuple[Tensor, ...] = (),
    starts: Tensor = None,
    dropout: float = 0.0,
    seed: Tensor = None,
) -> Tensor:
    """`attention` from one projection, whose last axis has the queries, then keys, then values.

    It takes (batch, length, width) and gives (batch, length, heads * head). The gradient is written
    in one piece, which saves joining three.
    """
    options = Options(causal, 0, window, scale, score, mask, dropout)
    args = args if isinstance(args, tuple) else (args,)
    counts = heads, heads if key_heads is None else key_heads
    return _self_attention(autocast(qkv), counts, args, options, starts, seed)[0]


def _element(array: px.Array, index: tuple[int, ...]) -> float:
    """Of an array that is broadcast."""
    last = index[len(index) - array.ndim :]
    return array[tuple([min(i, n - 1) for i, n in zip(last, array.shape, strict=True)])]  # type: ignore[no-any-return]


def _is_allowed(b: int, h: int, i: int, j: int, allowed: px.Array) -> float:
    return _element(allowed, (b, h, i, j))


def _plus_bias(score: float, b: int, h: int, i: int, j: int, bias: px.Array) -> float:
    return score + _element(bias, (b, h, i, j))


def _new_seed(model: Tensor) -> Tensor:
    """PyTorch's generator gives it, so that `torch.manual_seed` and checkpoints work."""
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.Tensor):
        return torch.randint(1 << 62, (), device=model.device)
    return random.getrandbits(62)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`attention` on 2 to 4 axes. Bools in `attn_mask` allow pairs, and floats are added."""
    check, rank = Checks("scaled_dot_product_attention"), len(query.shape)
    fits = 2 <= rank <= 4 and len(key.shape) == len(value.shape) == rank
    check.require(fits, "the three arrays must have the same 2 to 4 axes", "reshape them")
    q, k, v = (x[(None,) * (4 - rank)] for x in (query, key, value))
    is_alike = enable_gqa or k.shape[1] in (1, q.shape[1])
    check.require(is_alike, "the numbers of heads differ", "pass enable_gqa=True")
    score = mask = None
    if attn_mask is not None:
        shape = (*q.shape[:3], k.shape[2])[4 - rank :]
        pairs = zip(attn_mask.shape[::-1], shape[::-1], strict=False)
        fits = len(attn_mask.shape) <= rank and all(n in (1, length) for n, length in pairs)
        check.require(fits, "`attn_mask` does not broadcast to the scores", "check its shape")
        score, mask = (None, _is_allowed) if "bool" in str(attn_mask.dtype) else (_plus_bias, None)
    out = attention(
        q,
        k,
        v,
        causal=is_causal,
        scale=scale,
        score=score,
        mask=mask,
        args=() if attn_mask is None else (attn_mask,),
        dropout=dropout_p,
        seed=_new_seed(query) if dropout_p else None,
    )
    return out[(0,) * (4 - rank)]
