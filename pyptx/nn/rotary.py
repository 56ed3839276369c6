"""`rope`: rotary position embeddings (Su and others, 2021)."""

from __future__ import annotations

import pyptx as px
from pyptx import cuda, tile
from pyptx.nn.support import FLOATS, INTEGERS, Checks, Tensor, ceil_div

_THREADS = 128
_PAIRS = 1024  # that a block turns, if there are that many for one token

Halves = tuple[px.Array, px.Array]  # the first of each pair, and the second


@px.kernel(max_threads=_THREADS)
def _rotate(
    x: Halves,
    cos: px.Array,
    sin: px.Array,
    positions: px.Array | None,
    sign: px.Const[int],
    out: Halves,
    shape: px.Const[tuple[int, int]],
) -> None:
    """A block takes some heads of one token, which share their angles."""
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    b, i = divmod(px.block_idx.x, x[0].shape[2])
    place = i
    if positions is not None:
        place = int(
            positions[i] if positions.ndim == 1 else positions[min(b, len(positions) - 1), i]
        )
    assert 0 <= place < len(cos), f"rope: there are no angles for position {place}"
    wide, corner = px.f64 if x[0].dtype == px.f64 else px.f32, (px.block_idx.y * shape[0], 0)
    c, s = (tile.load(table[place], 0, shape[1]).astype(wide) for table in (cos, sin))
    first, second = (tile.load(half[b, :, i], corner, shape).astype(wide) for half in x)
    tile.store(out[0][b, :, i], corner, first * c - second * s * sign)
    tile.store(out[1][b, :, i], corner, second * c + first * s * sign)


def _halves(array: px.Array, pairs: int, interleaved: bool) -> Halves:
    if interleaved:
        return array[..., : 2 * pairs : 2], array[..., 1 : 2 * pairs : 2]
    return array[..., :pairs], array[..., pairs : 2 * pairs]


def _rotated(
    x: px.Array,
    cos: px.Array,
    sin: px.Array,
    positions: px.Array | None,
    interleaved: bool,
    sign: int,
) -> px.Array:
    (batch, heads, length, head), pairs = x.shape, int(cos.shape[1])
    out = px.empty((batch, length, heads, head), x.dtype).transpose(0, 2, 1, 3)
    if head > 2 * pairs:
        out[..., 2 * pairs :] = x[..., 2 * pairs :]
    if pairs and heads:
        shape = min(int(heads), ceil_div(_PAIRS, pairs)), pairs
        given, made = _halves(x, pairs, interleaved), _halves(out, pairs, interleaved)
        launch = _rotate[(batch * length, ceil_div(heads, shape[0])), _THREADS]
        launch(given, cos, sin, positions, sign, made, shape)
    return out


@px.op
def _rope(
    x: px.Array, cos: px.Array, sin: px.Array, positions: px.Array | None, interleaved: bool
) -> px.Array:
    check = Checks("rope")
    check.types(FLOATS, x=x, cos=cos, sin=sin)
    check.types(INTEGERS, positions=positions)
    fits = x.ndim == 4 and cos.ndim == 2 and cos.shape == sin.shape
    problem = "the shapes must be (batch, heads, length, head), and twice (positions, head / 2)"
    hint = "give one angle for each pair"
    check.require(fits and 2 * cos.shape[1] <= x.shape[3], problem, hint, x, cos, sin)
    batch, _, length, _ = x.shape
    if positions is None:
        check.require(length <= cos.shape[0], "there are too few angles", "add rows", x, cos)
    else:
        fits = positions.shape in ((length,), (1, length), (batch, length))
        problem = "`positions` must be (length,) or (batch, length)"
        check.require(fits, problem, "check its shape", x, positions)
    return _rotated(x, cos, sin, positions, interleaved, 1)


@_rope.backward
def _(dy: px.Array, y: px.Array, x: px.Array, *rest: Tensor) -> Tensor:
    cos, sin, positions, interleaved = rest
    return _rotated(dy, cos, sin, positions, interleaved, -1), None, None, None, None


def rope(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor = None, *, interleaved: bool = False
) -> Tensor:
    """Turn each pair in a head of `x`, of shape (batch, heads, length, head), by its own angle.

    `cos` and `sin` have a row for each position, and a column for each pair. Token `i` is at
    `positions[i]`, `positions[b, i]`, or else `i`. With n columns, pair `j` is elements `j` and
    `j + n`, or if `interleaved`, `2 * j` and the next. Elements from `2 * n` on stay as they are.
    The angles get no gradient.
    """
    return _rope(x, cos, sin, positions, interleaved)
